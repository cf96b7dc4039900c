import shutil
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest
from bag_writing import (
    T0,
    at,
    depth,
    grey,
    info,
    ns,
    odom,
    raw_image,
    robot_records,
    serialized,
    tf,
    write_bag,
)
from mcap.writer import Writer as McapWriter
from paths import DATA

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.bags.bag import typestore
from vpr_ros.io.options import InputOptions
from vpr_ros.io.pairing.sync import Synchronizer
from vpr_ros.io.recording import open_recording
from vpr_ros.simulation import messages


def check_robot_frames(frames, indices):
    assert [frame.stamp_ns for frame in frames] == [ns(i / 10) for i in indices]
    for i, frame in zip(indices, frames, strict=True):
        assert frame.image()[0, 0] == i
        assert frame.depth()[0, 0] == pytest.approx(1 + i / 10)
        assert frame.odom_T_base[0, 3] == pytest.approx(5 + i / 10)
        assert frame.base_T_camera[1, 3] == pytest.approx(0.1)
        assert frame.calibration.size == (32, 24)


def topics_of(tmp_path, topics, **options):
    path = tmp_path / "bag"
    if not path.exists():
        write_bag(path, [(name, 0, msg) for name, msg in topics.items()])
    recording = open_recording(path, InputOptions(**options))
    return {key: topic.name for key, topic in recording.topics.items()}


@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        *[("mcap", mode) for mode in (None, "FILE", "MESSAGE", "STORAGE")],
        *[("sqlite3", mode) for mode in (None, "FILE", "MESSAGE")],
        *[("ros1", mode) for mode in (None, "LZ4", "BZ2")],
    ],
)
def test_every_format_gives_the_same_frames(tmp_path, kind, compression):
    path = write_bag(tmp_path / "bag", robot_records(12), kind, compression)
    path = path.rename(path.with_stem("my bag #1?"))
    recording = open_recording(path)
    for _ in range(2):
        check_robot_frames(list(recording.frames()), range(12))
    assert (recording.frame_count, recording.notes) == (12, [])
    if path.is_dir():
        (path / "metadata.yaml").unlink()
        for bare in (path, *path.iterdir()):
            check_robot_frames(list(open_recording(bare).frames()), range(12))


def test_a_split_bag_is_read_in_natural_order(tmp_path):
    (tmp_path / "split").mkdir()
    for part, start in ((2, 0), (10, 10)):
        source = write_bag(tmp_path / f"part_{part}", robot_records(10, start))
        shutil.copy(next(source.glob("*.mcap")), tmp_path / f"split/bag_{part}.mcap")
    check_robot_frames(list(open_recording(tmp_path / "split").frames()), range(20))


@pytest.mark.parametrize(
    ("kind", "compression"), [("mcap", None), ("sqlite3", None), ("ros1", None), ("ros1", "LZ4")]
)
@pytest.mark.parametrize("whole_pages", [False, True])
def test_a_cut_off_bag_is_read_up_to_the_cut(tmp_path, kind, compression, whole_pages):
    records = [("/image", i, grey(i, i, size=(200, 300))) for i in range(60)]
    path = write_bag(tmp_path / "bag", records, kind, compression)
    file = path if path.is_file() else next(f for f in path.iterdir() if f.suffix != ".yaml")
    size = file.stat().st_size * 2 // 3
    size = size // 4096 * 4096 if whole_pages else size | 1
    file.write_bytes(file.read_bytes()[:size])

    recording = open_recording(path)
    levels = [frame.image()[0, 0] for frame in recording.frames()]
    assert 15 < len(levels) < 60
    assert levels == list(range(len(levels)))
    assert recording.frame_count == len(levels)
    assert "cut off" in recording.notes[0]


def test_a_ros1_bag_whose_last_chunk_was_never_closed(tmp_path):
    records = [("/image", i, grey(i, i)) for i in range(5)]
    path = write_bag(tmp_path / "bag", records, "ros1")
    data = bytearray(path.read_bytes())

    # A killed recorder has written neither the position of the index nor the size of the chunk.
    index = data.index(b"index_pos=") + len(b"index_pos=")
    data[index : index + 8] = bytes(8)
    chunk_at = len(b"#ROSBAG V2.0\n")
    for _ in ("header", "data"):
        chunk_at += 4 + struct.unpack_from("<I", data, chunk_at)[0]
    chunk_size_at = chunk_at + 4 + struct.unpack_from("<I", data, chunk_at)[0]
    (chunk_size,) = struct.unpack_from("<I", data, chunk_size_at)
    data[chunk_size_at : chunk_size_at + 4] = bytes(4)
    killed = tmp_path / "killed.bag.active"
    killed.write_bytes(data[: chunk_size_at + chunk_size - 10])

    levels = [frame.image()[0, 0] for frame in open_recording(killed).frames()]
    assert levels == [0, 1, 2, 3]


def test_messages_in_the_write_ahead_log_are_read(tmp_path):
    path = write_bag(tmp_path / "bag", [("/image", 0, grey(0))], "sqlite3")
    database = sqlite3.connect(next(path.glob("*.db3")))
    database.execute("PRAGMA journal_mode=WAL")
    database.execute(
        "INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)",
        (ns(1), serialized(grey(1))),
    )
    database.commit()
    shutil.copytree(path, tmp_path / "killed")
    database.close()
    frames = open_recording(tmp_path / "killed").frames()
    assert [frame.stamp_ns for frame in frames] == [ns(0), ns(1)]


@pytest.mark.parametrize("chunked", [True, False])
def test_a_long_bag_streams(tmp_path, chunked):
    with (tmp_path / "long.mcap").open("wb") as file:
        writer = McapWriter(file, use_chunking=chunked)
        writer.start()
        channel = writer.register_channel(
            "/image", "cdr", writer.register_schema("sensor_msgs/msg/Image", "", b"")
        )
        for i in range(200):
            image = raw_image(
                messages.header(ns(i), "camera"), np.zeros((500, 500), np.uint8), "mono8"
            )
            writer.add_message(channel, ns(i), serialized(image), ns(i))
        writer.finish()
    tracemalloc.start()
    recording = open_recording(tmp_path / "long.mcap")
    count = sum(1 for _ in recording.frames())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (count, recording.notes) == (200, [])
    assert peak < 12e6  # of 50 MB


def test_start_is_inclusive_and_end_exclusive(tmp_path):
    path = write_bag(tmp_path / "bag", robot_records(90))
    check_robot_frames(
        list(open_recording(path, InputOptions(start_s=7.3, end_s=7.6)).frames()), [73, 74, 75]
    )
    with pytest.raises(InputError, match=r"span 8\.900 s"):
        list(open_recording(path, InputOptions(start_s=20)).frames())
    with pytest.raises(InputError, match="less than --end"):
        InputOptions(start_s=2, end_s=1)


def test_a_looped_recording_pairs_in_both_rounds(tmp_path):
    once = robot_records(50)
    again = [(topic, t + 5.4, msg) for topic, t, msg in once]
    path = write_bag(tmp_path / "bag", once + again)
    check_robot_frames(list(open_recording(path).frames()), [*range(50)] * 2)


@pytest.mark.parametrize("kind", ["mcap", "ros1"])
def test_republished_steps_give_the_same_frames_without_waiting(tmp_path, kind):
    recording = open_recording(write_bag(tmp_path / "bag", robot_records(), kind))
    expected_roles = {role for role, _ in recording.topics} - {"image"}
    sync = Synchronizer(0.02, {})

    def republished(message):
        msgtype = recording.topics[message.role, 0].msgtype
        return typestore().deserialize_cdr(message.cdr(), msgtype)

    frames = []
    for *companions, last in recording.steps():
        for message in companions:
            sync.add(message.role, republished(message), message.camera)
        image = republished(last)
        assert not sync.missing(image, expected_roles)
        frames.append(sync.frame(image))
    check_robot_frames(frames, range(30))


def test_a_mounting_on_tf(tmp_path):
    records = [("/tf", t, tf(t, "base", "camera", at(t))) for t in np.arange(0.03, 9, 0.1)]
    records += [("/image", t + 0.1, grey(t)) for t in (1, 7)]
    path = write_bag(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
    frames = open_recording(path, InputOptions(base_frame="base")).frames()
    assert [frame.base_T_camera[0, 3] for frame in frames] == pytest.approx([1, 7])


def test_faults_are_passed_through_and_noted(tmp_path):
    unstamped = grey(0)
    unstamped.header = messages.header(0, "camera")
    images = [
        grey(1),
        grey(1),
        ("sensor_msgs/msg/Image", serialized(grey(2))[:40]),
        unstamped,
        grey(0.5),
    ]
    records = [("/image", i, msg) for i, msg in enumerate(images)]
    records.append(("/depth", 5, depth(900)))
    recording = open_recording(write_bag(tmp_path / "bag", records))
    frames = list(recording.frames())
    assert [(frame.stamp_ns - T0) / 1e9 for frame in frames] == [1, 1, 2, 3, 0.5]
    with pytest.raises(BadMessage, match="damaged"):
        frames[2].image()
    assert "1 images had no stamp" in recording.notes[0]
    assert "/depth was not used" in recording.notes[1]


def test_realsense_topics(tmp_path):
    topics = {"/odom": odom(0, 0), "/ground_truth/odom": odom(0, 0)}
    for name, msg in (
        ("color", grey(0)),
        ("infra1", grey(0)),
        ("infra2", grey(0)),
        ("depth", depth(0)),
    ):
        topics |= {f"/camera/{name}/image_raw": msg, f"/camera/{name}/camera_info": info(0)}
    topics["/camera/aligned_depth_to_color/image_raw"] = depth(0)
    with pytest.raises(
        InputError, match=r"--image-topic: /camera/color/image_raw, /camera/infra1/image_raw$"
    ):
        topics_of(tmp_path, topics)
    assert topics_of(tmp_path, topics, image_topics=("camera/color/image_raw",)) == {
        ("image", 0): "/camera/color/image_raw",
        ("camera_info", 0): "/camera/color/camera_info",
        ("depth", 0): "/camera/aligned_depth_to_color/image_raw",
        ("odom", 0): "/odom",
    }
    stereo = topics_of(
        tmp_path, topics, image_topics=("/camera/infra1/image_raw",), odom_topic="none"
    )
    assert stereo["right_camera_info", 0] == "/camera/infra2/camera_info"
    assert ("odom", 0) not in stereo
    assert stereo["depth", 0] == "/camera/depth/image_raw"


def test_topic_choices(tmp_path):
    jpeg = messages.compressed_image(grey(0).header, np.zeros((8, 8, 3), np.uint8))
    topics = {
        "/depth_camera/image": grey(0),
        "/depth_camera/image/compressed": jpeg,
        "/a": odom(0, 0),
        "/b": odom(0, 0),
    }
    with pytest.raises(InputError, match="--odom-topic: /a, /b, or none"):
        topics_of(tmp_path, topics)
    with pytest.raises(InputError, match=r"--odom-topic /c: .* it has /a, /b"):
        topics_of(tmp_path, topics, odom_topic="/c")
    assert topics_of(tmp_path, topics, odom_topic="/b") == {
        ("image", 0): "/depth_camera/image",
        ("odom", 0): "/b",
    }


def test_several_cameras(tmp_path):
    records = [
        (f"/{side}/image", t, grey(t, frame=side)) for t in (0, 1) for side in ("front", "rear")
    ]
    path = write_bag(tmp_path / "bag", [("/rear/camera_info", 0, info(0)), *records])
    options = InputOptions(image_topics=("/front/image", "/rear/image"))
    frames = open_recording(path, options).frames()
    found = [(frame.camera, frame.frame_id, bool(frame.calibration)) for frame in frames]
    assert found == [(0, "front", False), (1, "rear", True)] * 2


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag", "a.mcap.zstd", "a.mp4"])
@pytest.mark.parametrize("content", [b"", b"not a bag" * 50])
def test_files_that_are_no_bags(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="not a bag"):
        open_recording(tmp_path / name)


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "count", "streams"),
    [
        ("rtabmap_samples", 84, set()),
        ("lip6_outdoor", 1063, set()),
        ("gardens_night", 399, set()),
        ("corridor", 222, set()),
        ("no_loops", 511, set()),
        ("kitti00", 567, {"calibration", "odom_T_base", "base_T_camera"}),
        (
            "euroc_v101",
            100,
            {"calibration", "odom_T_base", "base_T_camera", "right_image", "right_calibration"},
        ),
        ("hololens", 187, {"calibration", "odom_T_base", "base_T_camera", "depth"}),
    ],
)
def test_real_sequences_open_without_options(name, count, streams):
    recording = open_recording(DATA / name / "bag")
    found = [
        {key for key, value in vars(frame).items() if value is not None}
        for frame in recording.frames()
    ]
    always = {
        "stamp_ns",
        "image",
        "camera",
        "frame_id",
        "zone",
        "odom_before",
        "odom_start_ns",
        "dropped_before",
        "is_rectified",
        "topic",
    }
    covariance = {"odom_covariance"} if "odom_T_base" in streams else set()
    right = {"right_topic"} if "right_image" in streams else set()
    assert found == [streams | always | covariance | right] * count
    assert not recording.notes


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bagel/mcap_zstd", "no images, only /rosout"),
        ("ctu/raw.bag", "--image-topic"),
        ("ctu/compressedDepth.bag", "only depth images"),
        ("evo/nav2_turtlebot.mcap", "no images"),
        ("evo/tf_example", "no images"),
        ("rosbag2/empty_bag", "no messages"),
        ("rosbag2/mcap_wbag_split", "no images"),
        ("rosbag2/sqlite3_talker", "no images"),
    ],
)
def test_other_peoples_bags_are_refused_in_one_line(name, cause):
    with pytest.raises(InputError, match=f"^.*{cause}.*$"):
        open_recording(DATA / "bags" / name)


@pytest.mark.data
def test_real_images_whose_data_is_too_short():
    options = InputOptions(image_topics=("/test/sensor_msgs/image",))
    frame = next(open_recording(DATA / "bags/rosbags-rs/test_bag_mcap", options).frames())
    with pytest.raises(BadMessage, match="bytes, but has"):
        frame.image()


def test_a_stray_stamp_does_not_end_a_trimmed_run(tmp_path):
    stamps_s = [0, 9000, *range(1, 150)]
    records = [("/image", i, grey(t)) for i, t in enumerate(stamps_s)]
    frames = open_recording(write_bag(tmp_path / "bag", records), InputOptions(end_s=2)).frames()
    assert [frame.stamp_ns for frame in frames] == [ns(0), ns(1)]
