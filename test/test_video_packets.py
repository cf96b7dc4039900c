"""H.264 and H.265 in messages. Each picture must be the one that FFmpeg plays at its stamp."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from bag_writing import T0, depth, head, info, ns, odom, serialized, write_bag
from mcap.writer import Writer as McapWriter
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from transport_writing import (
    PERIOD_S,
    STREAMS,
    as_compressed,
    as_ffmpeg,
    as_foxglove,
    encoded,
    played,
)

from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.io.images import image_size, video_packets, video_stream
from vpr_ros.io.images.transports import FFMPEG_PACKET
from vpr_ros.io.images.video_stream import VideoStream
from vpr_ros.io.options import InputOptions
from vpr_ros.io.pairing.timeline import stamp_ns
from vpr_ros.io.recording import open_recording

ALL = list(range(40))


def pictures_of(messages):
    video = VideoStream()
    pictures = [each for msg in messages for each in video.add(msg, arrival_ns=0)]
    return pictures + video.finish()


def checked(kind, loaders, period_s=PERIOD_S):
    """The numbers of the pictures that can be loaded. `loaders` are each with its stamp."""
    numbers = []
    for stamp, load in loaders:
        number = round((stamp - T0) / 1e9 / period_s)
        try:
            pixels = load()
        except BadMessage:
            continue
        assert np.array_equal(pixels, played(kind)[number]), number
        numbers.append(number)
    return numbers


def shown(kind, messages):
    pictures = pictures_of(messages)
    return checked(kind, [(stamp_ns(each.header), each.pixels) for each in pictures])


def read(kind, bag, **options):
    frames = open_recording(bag, InputOptions(**options)).frames()
    return checked(kind, [(frame.stamp_ns, frame.image) for frame in frames])


def records(messages, topic="/camera/video"):
    return [(topic, index * PERIOD_S, msg) for index, msg in enumerate(messages)]


@pytest.mark.parametrize("kind", STREAMS)
def test_each_picture_has_its_own_stamp(kind):
    assert shown(kind, map(as_foxglove, encoded(kind))) == ALL


@pytest.mark.parametrize("kind", ["h264 b-frames", "h264 open groups", "h265 b-frames"])
def test_stamps_in_the_order_of_sending_are_dealt_in_the_order_of_showing(kind):
    packets = [replace(each, number=index) for index, each in enumerate(encoded(kind))]
    assert shown(kind, map(as_foxglove, packets)) == ALL


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_that_starts_between_key_pictures(kind):
    first = {"h264 long groups": 33, "h264 gradual refresh": 14}.get(kind, 10)
    messages = [as_foxglove(each) for each in encoded(kind)[3:]]
    assert shown(kind, messages) == ALL[first:]
    pictures = pictures_of(messages)
    assert len(pictures) == len(messages)
    assert "key picture" in pictures[0].fault


@pytest.mark.parametrize("kind", STREAMS)
def test_after_a_loss_there_is_no_picture_until_the_next_key(kind):
    """Ten packets are a whole group, and after sixteen H.264's counter repeats."""
    packets = encoded(kind)
    losses = [(first, 1) for first in range(5, 13)] + [(6, 10), (10, 10), (5, 16), (11, 10)]
    for first, count in losses:
        numbers = shown(kind, map(as_foxglove, packets[:first] + packets[first + count :]))
        assert numbers[:5] == ALL[:5]
        assert numbers[-5:] == ALL[-5:]
        assert numbers == sorted(numbers)


def test_a_picture_that_the_camera_skipped_is_no_loss():
    packets = [replace(each, number=each.number + (each.number > 5)) for each in encoded("h264")]
    assert not any(each.fault for each in pictures_of(map(as_foxglove, packets)))


@pytest.mark.parametrize("kind", ["h264", "h265"])
def test_a_pause_that_is_much_shorter_than_a_group_is_no_loss(kind):
    """The camera skips three pictures directly after a key picture."""
    packets = [replace(each, number=each.number + 3 * (each.number > 20)) for each in encoded(kind)]
    assert not any(each.fault for each in pictures_of(map(as_foxglove, packets)))


def test_a_camera_that_is_slow_to_start_loses_nothing():
    packets = [
        replace(each, number=each.number + 7 * (each.number > 0)) for each in encoded("h264")
    ]
    assert not any(each.fault for each in pictures_of(map(as_foxglove, packets)))


def test_a_pause_is_no_loss_where_the_packets_are_counted():
    messages = [as_ffmpeg(each) for each in encoded("h264")]
    for msg in messages[5:]:
        msg.header = head(60 + msg.pts * PERIOD_S)
    assert not any(each.fault for each in pictures_of(messages))


@pytest.mark.parametrize("data", [b"", b"junk", encoded("h264")[13].data[:40]], ids=range(3))
def test_a_damaged_packet_spoils_the_rest_of_its_group(data):
    packets = list(encoded("h264"))
    packets[13] = replace(packets[13], data=data)
    assert shown("h264", map(as_foxglove, packets)) == ALL[:13] + ALL[20:]


@pytest.mark.parametrize("kind", ["h264", "h265"])
def test_parameters_that_come_once_in_a_packet_of_their_own(kind):
    reader = video_packets.H264Reader() if kind == "h264" else video_packets.H265Reader()

    def part(coded, is_parameters):
        units = video_packets.units_of(as_foxglove(coded))
        units = [unit for unit in units if reader.is_parameter_set(unit) == is_parameters]
        return as_foxglove(replace(coded, data=video_packets.joined(units)))

    packets = encoded(kind)
    messages = [part(packets[0], True), *(part(each, False) for each in packets)]
    assert len(pictures_of(messages)) == len(packets)
    assert shown(kind, messages[:14] + messages[15:]) == ALL[:13] + ALL[20:]


def test_the_size_and_the_codec_may_change():
    packets = encoded("h264")[:10] + encoded("h264", 10, (48, 32)) + encoded("h265")[:10]
    packets = [replace(each, number=index) for index, each in enumerate(packets)]
    widths = [each.pixels().shape[1] for each in pictures_of(map(as_foxglove, packets))]
    assert widths == [96] * 10 + [48] * 10 + [96] * 10


@pytest.mark.parametrize("kind", ["h264", "h265"])
def test_a_picture_above_the_limit_is_refused(kind, monkeypatch):
    for module in (image_size, video_stream):
        monkeypatch.setattr(module, "MAX_PIXELS", 5000)
    pictures = pictures_of(map(as_foxglove, encoded(kind)))
    assert "96x64 image is above the limit" in pictures[0].fault
    assert not any(each.frame for each in pictures)


def test_another_codec_is_named():
    av1 = replace(encoded("h264")[0], data=b"\x12\x00\x0a\x0b" * 9)
    (picture,) = pictures_of([as_ffmpeg(av1, "libsvtav1")])
    assert "'libsvtav1' is not H.264 or H.265" in picture.fault


def test_without_pyav_the_extra_is_named(tmp_path, monkeypatch):
    bag = write_bag(tmp_path / "bag", records(map(as_foxglove, encoded("h264"))))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ConfigError, match=r"vpr_ros\[video\]"):
        read("h264", bag)


@pytest.mark.parametrize(
    ("kind", "wrap", "label", "storage"),
    [
        ("h264", as_foxglove, "h264", "mcap"),
        ("h265", as_foxglove, "h264", "ros1"),  # as the plugin labels it
        ("h264", as_compressed, "h264", "sqlite3"),
        ("h265 b-frames", as_compressed, "H.265", "mcap"),
        ("h265", as_compressed, "bgr8; hevc compressed", "mcap"),
        ("h264 b-frames", as_ffmpeg, "h264_nvenc", "sqlite3"),
        ("h265", as_ffmpeg, "libx264", "mcap"),  # depthai-ros's default, whatever the codec
        ("h265", as_ffmpeg, "hevc;yuv420p;bgr8;rgb8", "ros1"),
    ],
)
def test_bags(tmp_path, kind, wrap, label, storage):
    messages = [wrap(each, label) for each in encoded(kind)]
    bag = write_bag(tmp_path / "bag", records(messages), storage)
    assert read(kind, bag) == ALL
    assert read(kind, bag, start_s=1.35, end_s=2.25) == ALL[14:23]


@pytest.mark.parametrize("tail", ["", "\nuint64 pts\nuint8 flags"])
def test_the_earlier_layouts_of_ffmpeg_packet(tmp_path, tail):
    store = get_typestore(Stores.ROS2_HUMBLE)
    fields = "std_msgs/Header header\nuint8[] data\nint32 img_width\nint32 img_height\n"
    store.register(get_types_from_msg(f"{fields}string encoding{tail}", FFMPEG_PACKET))
    with (tmp_path / "bag.mcap").open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        schema = writer.register_schema(FFMPEG_PACKET, "", b"")
        channel = writer.register_channel("/image/ffmpeg", "cdr", schema)
        for new in map(as_ffmpeg, encoded("h264")):
            values = [new.header, new.data, new.width, new.height, new.encoding]
            old = store.types[FFMPEG_PACKET](*values, *([new.pts, new.flags] if tail else []))
            data = bytes(store.serialize_cdr(old, FFMPEG_PACKET))
            writer.add_message(channel, ns(new.pts), data, 0)
        writer.finish()
    assert read("h264", tmp_path / "bag.mcap") == ALL


def test_a_message_that_is_cut_off_in_the_bag(tmp_path):
    messages = [as_foxglove(each) for each in encoded("h264")]
    messages[13] = (messages[13].__msgtype__, serialized(messages[13])[:30])
    assert read("h264", write_bag(tmp_path / "bag", records(messages))) == ALL[:13] + ALL[20:]


def test_slow_stereo_video_with_b_frames_is_paired(tmp_path):
    """At 1 Hz, the decoder holds a picture back for longer than other messages are kept."""
    rows = []
    for side, kind in (("left", "h264 b-frames"), ("right", "h265")):
        for second, coded in enumerate(encoded(kind)):
            rows.append((f"/{side}/image_compressed", second, as_compressed(coded, period_s=1)))
    for second in ALL:
        rows.append(("/odom", second, odom(second, second + 1)))
        rows.append(("/left/depth", second, depth(second, second + 1)))
        rows.append(("/left/camera_info", second, info(second)))
    bag = write_bag(tmp_path / "bag", sorted(rows, key=lambda row: row[1]))

    frames = list(open_recording(bag).frames())
    assert checked("h264 b-frames", [(each.stamp_ns, each.image) for each in frames], 1) == ALL
    assert checked("h265", [(each.stamp_ns, each.right_image) for each in frames], 1) == ALL
    assert [each.odom_T_base[0, 3] - 1 for each in frames] == ALL
    assert [each.depth()[0, 0] - 1 for each in frames] == ALL
    assert all(each.calibration for each in frames)
