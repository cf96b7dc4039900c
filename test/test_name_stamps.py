from datetime import datetime, timedelta

import numpy as np
import pytest

from vpr_ros.io.folders.name_stamps import stamps_in_names
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording

SECOND = 10**9
NEW_YEAR_S = 1_704_067_200  # 2024-01-01 00:00:00 UTC
ELAPSED_MS = [0, 50, 350, 1050, 1500, 2000, 9950, 10_000, 61_250]
IDS = np.random.default_rng(0).integers(10**9, 25 * 10**8, 40)


def names_of(form, elapsed_ms=ELAPSED_MS):
    names = []
    for i, ms in enumerate(elapsed_ms):
        ns = NEW_YEAR_S * SECOND + ms * 10**6
        date = datetime(2024, 1, 1) + timedelta(milliseconds=ms)
        numbers = {"s": ns / SECOND, "ms": ns // 10**6, "us": ns // 1000, "ns": ns}
        parts = {"sec": ns // SECOND, "nsec": ns % SECOND, "milli": ms % 1000}
        names.append(form.format(i=i, date=date, age_ms=ms, age_s=ms / 1000, **numbers, **parts))
    return names


def stamps(recording):
    return [frame.stamp_ns for frame in recording.frames()]


@pytest.mark.parametrize(
    "form",
    [
        "{s:.6f}.png",
        "{s}.png",
        "{ms}.jpg",
        "{us}.JPG",
        "{ns}.png",
        "cam0_{ns}_left.png",
        "{i:06d}_{s:.3f}.png",
        "frame{sec}_{nsec:09d}.png",
        "{sec}_{nsec}.png",
        "{sec}.{nsec}.png",
        "img_{i:05d}_c0_{us}us.jpg",
        "n015-2018-07-24-11-22-45+0800__CAM_FRONT__{us}.jpg",
        "PXL_{date:%Y%m%d_%H%M%S}{milli:03d}.jpg",
        "{date:%Y-%m-%dT%H:%M:%S.%f}Z.png",
        "{date:%Y-%m-%d_%H-%M-%S}-{milli:03d}.png",
        "{date:%Y%m%d%H%M%S%f}.png",
        "@0456079.79@5430005.2{i}@32@U@@@{us}@@@@@@@@.jpg",
    ],
)
def test_dates_in_every_form(form):
    found = stamps_in_names(names_of(form))
    assert found.stamps_ns == [NEW_YEAR_S * SECOND + ms * 10**6 for ms in ELAPSED_MS]


@pytest.mark.parametrize(
    "form", ["{age_s:.6f}.png", "t{age_s:.3f}_{i}.png", "clip2_{age_ms}ms.jpg", "{age_s}s.jpg"]
)
def test_times_from_the_start(form):
    assert stamps_in_names(names_of(form)).stamps_ns == [ms * 10**6 for ms in ELAPSED_MS]


def test_nanoseconds_from_the_start_are_known_by_their_rate():
    uptimes = [2_000 * SECOND + i * 50_000_000 + i % 3 for i in range(20)]
    assert stamps_in_names([f"{ns}.png" for ns in uptimes]).stamps_ns == uptimes


@pytest.mark.parametrize(
    "form",
    ["IMG_{date:%Y%m%d_%H%M%S}_{i}.jpg", "{date:%Y%m%d_%H%M%S}_{i:03d}.jpg", "{sec}_{i}.jpg"],
)
def test_images_that_share_a_second_divide_it(form):
    elapsed_ms = list(range(0, 3000, 250))
    found = stamps_in_names(names_of(form, elapsed_ms))
    assert found.stamps_ns == [NEW_YEAR_S * SECOND + ms * 10**6 for ms in elapsed_ms]


@pytest.mark.parametrize(
    "names",
    [
        [f"{i:010d}.png" for i in range(40)],
        [f"{10**12 + i}.png" for i in range(40)],
        [f"frame_{i * 1000}.png" for i in range(40)],
        [f"{number}.jpg" for number in IDS],
        [f"20240101_120000_{i:03d}.jpg" for i in range(40)],
        [f"20240101_120000_{i * 10:03d}.jpg" for i in range(40)],
        [f"run_{NEW_YEAR_S + i // 20 * 600}_{i % 20 * 5:03d}.jpg" for i in range(40)],
        [f"20240101_12{i // 20}000_{i % 20:04d}.jpg" for i in range(40)],
        [f"20240101_{i:06d}.jpg" for i in range(200)],
        [f"{i // 4}.{i % 4}.jpg" for i in range(40)],
        [f"x_{i * 1.5:.3f}_y_2.000.jpg" for i in range(40)],
        [f"{51.76 + i / 1e5:.6f}_-1.260000.jpg" for i in range(40)],
        [f"@{456000 + i * 1.5:.3f}@5430000@.jpg" for i in range(40)],
        [f"{side}_{NEW_YEAR_S + i}.5.png" for side in ("left", "right") for i in range(20)],
    ],
)
def test_numbers_that_are_no_stamps(names):
    assert stamps_in_names(names) is None


def test_a_folder_is_ordered_by_its_stamps_unless_fps_is_given(tmp_path):
    for name in ("1704067200.5.png", "1704067200.25.png", "1704067203.0.png"):
        (tmp_path / name).touch()
    recording = open_recording(tmp_path)
    assert [ns - NEW_YEAR_S * SECOND for ns in stamps(recording)] == [25e7, 5e8, 3e9]
    assert "as seconds since 1970, which span 2.8 s" in recording.notes[0]

    for fps in (1, 2):
        recording = open_recording(tmp_path, InputOptions(fps=fps))
        assert stamps(recording) == [0, SECOND / fps, 2 * SECOND / fps]
        assert "the stamps in the names are not used" in recording.notes[0]


def test_a_stray_file_is_named(tmp_path):
    for name in ("mask.png", *names_of("{us}.png", range(0, 1200, 100))):
        (tmp_path / name).touch()
    recording = open_recording(tmp_path)
    assert stamps(recording)[:2] == [0, SECOND]
    assert recording.notes[0].startswith("mask.png has no stamp in its name")
