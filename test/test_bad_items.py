"""One bad message, chunk, cell or file spoils no more than itself."""

import os
import sqlite3
import struct
import tracemalloc
import zlib
from contextlib import closing
from dataclasses import replace

import cv2
import lz4.frame
import numpy as np
import pytest
import zstandard
from bag_writing import T0, depth, grey, head, ns, raw_image, robot_records, serialized, write_bag
from mcap.reader import SeekingReader
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from sequences import SECOND, make_case, rows, score, simulated

from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.io.images.decoding import decode_image
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording
from vpr_ros.simulation import messages


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hot_spot", {}),
        ("hot_spot", {"start": 20, "floor": 30000, "hot": 100}),
        ("nv24", {}),
        ("foreign_type", {}),
        ("foreign_type", {"kind": "other_msgs/msg/CameraInfo"}),
        ("simulation_from_zero", {}),
        ("simulation_from_zero", {"zero": 50}),
        ("unstamped_camera", {}),
        ("fix_at_zero", {}),
        ("fix_at_zero", {"wrong": (48.2, 11.5)}),
    ],
    ids=str,
)
def test_a_shared_case_gives_its_sequences_result(name, options, tmp_path):
    case = make_case(tmp_path, name, **options)
    assert main(["detect", str(case / "bag"), "--out", str(tmp_path / "run")]) == 0
    found = score(case, tmp_path / "run/closures.csv")
    assert found["false"] == 0
    assert min(found["recall"], found.get("metric_recall", 1)) >= 0.9
    assert "out_of_order" not in {row["outcome"] for row in rows(tmp_path / "run/frames.csv")}


def stamped(message, stamp_ns):
    return replace(message, header=messages.header(stamp_ns, "camera"))


def stamps_of(path, **options):
    return [frame.stamp_ns for frame in open_recording(path, InputOptions(**options)).frames()]


def test_a_simulation_keeps_its_zero_and_a_missing_stamp_joins_its_clock(tmp_path):
    stamps = [0, SECOND, 2 * SECOND, 0, 4 * SECOND]
    records = [("/image", n, stamped(grey(n), stamp)) for n, stamp in enumerate(stamps)]
    bag = write_bag(tmp_path / "bag", records)
    assert stamps_of(bag) == [n * SECOND for n in range(5)]
    assert stamps_of(bag, end_s=2) == [0, SECOND]
    assert len(stamps_of(bag, start_s=2)) == 3


def test_a_first_image_without_a_stamp_joins_the_clock_of_the_next(tmp_path):
    stamps = [0, 501 * SECOND, 502 * SECOND]
    records = [("/image", n, stamped(grey(n), stamp)) for n, stamp in enumerate(stamps)]
    assert stamps_of(write_bag(tmp_path / "bag", records))[0] == 500 * SECOND


def test_depth_without_stamps_is_paired_by_arrival(tmp_path):
    records = []
    for n in range(5):
        records.append(("/cam/image", n, stamped(grey(n), 0)))
        records.append(("/cam/depth/image", n + 0.01, stamped(depth(n, 1 + n), 0)))
    frames = open_recording(write_bag(tmp_path / "bag", records)).frames()
    assert [(f.stamp_ns, f.depth()[0, 0]) for f in frames] == [(ns(n), 1 + n) for n in range(5)]


@pytest.mark.ros
def test_the_node_pairs_depth_without_stamps(peer, tmp_path):
    from graph import camera_info_message, image_message
    from sensor_msgs.msg import CameraInfo, Image
    from sequences import CALIBRATION

    from vpr_ros.features.view import View
    from vpr_ros.maps.map_file import MapFile
    from vpr_ros.nodes.common.processes import running

    frame = simulated()[0]
    # The tolerance covers any delay of a busy machine.
    settings = {"global_descriptor": "none", "sync_wait_s": 5.0, "sync_tolerance_s": 1.0}
    with running("loop_closure", settings | {"map_path": tmp_path / "map"}, peer.remap):
        peer.connect(image=Image, depth=Image, camera_info=CameraInfo)
        peer.publish("camera_info", camera_info_message(CALIBRATION))
        peer.publish("depth", image_message(0, frame.depth(), "32FC1"))
        peer.publish("image", image_message(0, frame.image()))
        peer.until(lambda: peer.outcomes)
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        points = View.from_bytes(file.view_bytes(file.keyframes[0])).features.points
    assert np.isfinite(points["inverse_depth"]).mean() > 0.5


def scene():
    return cv2.cvtColor(simulated()[3].image(), cv2.COLOR_BGR2GRAY)


@pytest.mark.parametrize("noise", [0, 8, 200])
def test_a_small_lit_part_of_a_dark_image_keeps_its_contrast(noise):
    pixels = np.random.default_rng(0).normal(1000, noise, (900, 1100)).astype(np.uint16)
    pixels[:240, :320] += 200 * scene().astype(np.uint16)
    assert decode_image(raw_image(head(0), pixels, "mono16"))[:240, :320].std() > scene().std() / 2


@pytest.mark.parametrize(("level", "share"), [(60_000, 0.003), (60_000, 0.08), (0, 0.05)])
def test_something_very_hot_or_cold_leaves_the_rest_its_contrast(level, share):
    pixels = 22_000 + 2 * scene().astype(np.uint16)
    plain = decode_image(raw_image(head(0), pixels, "mono16")).astype(int)
    count = round(share * pixels.size)
    pixels.flat[:count] = level
    spotted = decode_image(raw_image(head(0), pixels, "mono16"))
    assert np.abs(spotted - plain).flat[count:].max() <= 4


@pytest.mark.parametrize("padding", [0, 5])
def test_nv24(padding):
    bgr = np.random.default_rng(0).integers(80, 170, (6, 8, 3), np.uint8)
    yuv = np.pad(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV), ((0, 0), (0, padding), (0, 0)))
    data = np.r_[yuv[..., 0].ravel(), yuv[..., 1:].ravel()]
    image = messages.message("sensor_msgs/Image", head(0), 6, 8, "nv24", 0, 8 + padding, data)
    assert decode_image(image) == pytest.approx(bgr.astype(int), abs=2)
    with pytest.raises(BadMessage, match="needs"):
        decode_image(replace(image, data=data[:-1]))


def with_huge_chunk(path, compression, has_index, is_honest):
    """Three images in a chunk each. The second chunk unpacks to 2 GB."""
    zeros = [bytes(2**24)] * 128
    if compression is CompressionType.ZSTD:
        packer = zstandard.ZstdCompressor(1).compressobj(2**31)
        bomb = b"".join(map(packer.compress, zeros)) + packer.flush()
    else:
        packer = lz4.frame.LZ4FrameCompressor()
        bomb = packer.begin() + b"".join(map(packer.compress, zeros)) + packer.flush()

    # The second message makes room for the bomb, which then takes its place in the file.
    messages = [serialized(grey(0)), np.random.default_rng(0).bytes(len(bomb)), serialized(grey(2))]
    with path.open("w+b") as file:
        writer = McapWriter(file, chunk_size=500, compression=compression)
        writer.start()
        schema = writer.register_schema("sensor_msgs/msg/Image", "ros2msg", b"")
        channel = writer.register_channel("/image", "cdr", schema)
        for n, message in enumerate(messages):
            writer.add_message(channel, ns(n), message, ns(n))
        writer.finish()

        file.seek(0)
        chunk = SeekingReader(file).get_summary().chunk_indexes[1]
        file.seek(chunk.chunk_start_offset + chunk.chunk_length - chunk.compressed_size)
        file.write(bomb)
        if is_honest:
            file.seek(chunk.chunk_start_offset + struct.calcsize("<BQQQ"))  # to the unpacked size
            file.write(struct.pack("<Q", 2**31))
        if not has_index:
            file.truncate(file.seek(-30, os.SEEK_END))
    return path


@pytest.mark.parametrize(
    ("compression", "has_index", "is_honest"),
    [
        (CompressionType.ZSTD, True, True),
        (CompressionType.ZSTD, False, True),
        (CompressionType.ZSTD, True, False),
        (CompressionType.LZ4, False, False),
    ],
)
def test_a_huge_chunk_is_never_unpacked(compression, has_index, is_honest, tmp_path):
    path = with_huge_chunk(tmp_path / "bag.mcap", compression, has_index, is_honest)
    tracemalloc.start()
    try:
        recording = open_recording(path)
        stamps = [frame.stamp_ns for frame in recording.frames()]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**29
    assert stamps == ([T0, ns(2)] if is_honest else [T0])
    assert ("above the limit" if is_honest else "damaged") in recording.notes[0]


def test_a_huge_mask_is_refused_by_its_header(tmp_path):
    png = bytearray(cv2.imencode(".png", np.full((8, 8), 255, np.uint8))[1])
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "mask.png").write_bytes(png)
    with pytest.raises(ConfigError, match=r"mask.*9000x9000 image is above the limit"):
        LoopDetector(mask=tmp_path / "mask.png", global_descriptor="none")


@pytest.mark.parametrize("value", ["-5", "1e300", "'x'", "x'ff01'", "CAST(x'fffe' AS TEXT)"])
@pytest.mark.parametrize(
    "cell", ["topics.name", "topics.type", "messages.timestamp", "messages.data"]
)
def test_a_damaged_cell_of_a_db3_file_leaves_the_other_images(cell, value, tmp_path):
    (file,) = write_bag(tmp_path / "bag", robot_records(6), "sqlite3").glob("*.db3")
    table, column = cell.split(".")
    with closing(sqlite3.connect(file)) as database, database:
        row = "(SELECT id FROM topics WHERE name = '/odom')" if table == "topics" else "3"
        database.execute(f"UPDATE {table} SET {column} = {value} WHERE id = {row}")
    assert {ns(n / 10) for n in range(1, 6)} <= set(stamps_of(file))
