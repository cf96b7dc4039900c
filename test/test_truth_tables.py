"""Truth tables as other programs write them: with gaps, with w first, and with altitude."""

from dataclasses import replace

import numpy as np
import pytest
from bag_writing import fix, grey, ns, write_bag
from scipy.spatial.transform import Rotation

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import TruthOptions, load_truth
from vpr_ros.evaluation.truth.labels import HARD, SOFT, UNKNOWN, WRONG

STAMPS = [ns(i) for i in range(6)]
TURNS = Rotation.from_euler("zx", [(25 * i, 80) for i in range(6)], degrees=True)
FLOORS_M = [0, 0, 4, 4, 8, 8]  # all above one spot


def from_text(tmp_path, text, stamps=STAMPS, **options):
    (tmp_path / "truth.txt").write_text(text)
    return load_truth(str(tmp_path / "truth.txt"), stamps, None, TruthOptions(**options))


def labels_with_first(truth):
    count = len(truth.frames.queries)
    return truth.labels(np.arange(count), np.zeros(count, int)).tolist()


def turning(row, stamps=STAMPS):
    quaternions = [dict(zip("xyzw", each, strict=True)) for each in TURNS.as_quat()]
    rows = zip(stamps, quaternions, strict=True)
    return "".join(row.format(t=stamp, **quaternion) + "\n" for stamp, quaternion in rows)


@pytest.mark.parametrize("tail", [",", ",0.1,0,0,", ",0.1,0,0"])
@pytest.mark.parametrize("stamps", [STAMPS, [i * 10**9 for i in range(200, 206)]])
def test_vins_puts_w_first(tmp_path, tail, stamps):
    truth = from_text(tmp_path, turning("{t},1,2,3,{w},{x},{y},{z}" + tail, stamps), stamps)
    rotations = truth.camera_track.at(np.array(stamps))[:, :3, :3]
    np.testing.assert_allclose(rotations, TURNS.as_matrix(), atol=1e-9)
    assert "VINS" in truth.notes[0]


@pytest.mark.parametrize("order", ["wxyz", "xyzw"])
def test_an_unclear_order_scores_places_but_no_poses(tmp_path, order):
    text = turning("{t},1,2,3," + ",".join(f"{{{axis}}}" for axis in order))
    truth = from_text(tmp_path, text, max_error_deg=5)
    assert labels_with_first(truth) == [HARD, HARD, SOFT, SOFT, WRONG, WRONG]
    assert truth.camera_track is None
    assert truth.max_error_deg is None
    assert "--quaternion-order" in truth.notes[0]
    with pytest.raises(InputError, match="--truth-format"):
        from_text(tmp_path, text, truth_T_camera=(0, 0, 0, 0, 0, 0, 1))

    for answer in (
        {"quaternion_order": order},
        {"truth_format": "vins" if order[0] == "w" else "tum"},
    ):
        told = from_text(tmp_path, text, **answer).camera_track
        np.testing.assert_allclose(told.poses[:, :3, :3], TURNS.as_matrix(), atol=1e-9)


@pytest.mark.parametrize(
    ("row", "gap"),
    [
        ("{s} {x} 0 0 0 0 0 1", "{s}" + " NaN" * 7),
        ("{s},{x},0,0,0,0,0,1", "{s},,,,,,,"),
        ("{s} {x} 0 0", "{s} nan nan nan"),
    ],
)
def test_only_a_short_run_of_nan_is_bridged(tmp_path, row, gap):
    lost = {0, 1, 20, *range(55, 66)}
    rows = [
        (gap if i in lost else row).format(s=f"{1_700_000_000 + i / 20:.2f}", x=i / 20)
        for i in range(101)
    ]
    truth = from_text(tmp_path, "\n".join(rows))
    xs = truth.track.positions_at(np.array(STAMPS))[:, 0]
    np.testing.assert_allclose(xs, [np.nan, 1, 2, np.nan, 4, 5])
    assert "2 of the 6 images have no true position" in truth.notes[0]


@pytest.mark.parametrize(
    ("row", "gap"), [("1 0 0 {x} 0 1 0 0 0 0 1 0", "nan " * 12), ("{x} 0", "NaN NaN")]
)
def test_nan_in_a_table_without_stamps(tmp_path, row, gap):
    rows = [gap if i == 2 else row.format(x=0.3 * i) for i in range(6)]
    truth = from_text(tmp_path, "\n".join(rows))
    assert labels_with_first(truth) == [HARD, HARD, UNKNOWN, HARD, SOFT, SOFT]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,ins_status,latitude,longitude,altitude", "{t},GOOD,51.7,-1.2,{up}"),
        ("lat,lon,altitude_sigma,Alt (ft)", "51.7,-1.2,9,{feet}"),
        ("GPSLatitude,GPSLongitude,GPSAltitude", "51.7,-1.2,{up}"),
        ("lat,lon,z", "51.7,-1.2,{up}"),
        ("time,northing,easting,velocity_down,down", "{t},7,8,0,-{up}"),
        ("east,north,up", "7,8,{up}"),
        ("east,north,height", "7,8,{up}"),
    ],
)
def test_altitude_tells_floors_apart(tmp_path, header, row):
    levels = zip(STAMPS, np.add(FLOORS_M, 110), strict=True)
    text = "\n".join([header, *(row.format(t=t, up=up, feet=up / 0.3048) for t, up in levels)])
    truth = from_text(tmp_path, text)
    assert labels_with_first(truth) == [HARD, HARD, SOFT, SOFT, WRONG, WRONG]
    heights_m = truth.track.poses[:, 2, 3]
    np.testing.assert_allclose(heights_m - heights_m[0], FLOORS_M, atol=1e-6)
    assert "6 images lie above or below others, by up to 8.0 m" in truth.notes[0]
    assert "--ignore-altitude" in truth.notes[0]
    assert labels_with_first(from_text(tmp_path, text, ignore_altitude=True)) == [HARD] * 6


def test_an_images_height_is_no_altitude(tmp_path):
    truth = from_text(tmp_path, "x,y,width,height\n" + "1,2,640,480\n1,2,480,640\n" * 3)
    assert labels_with_first(truth) == [HARD] * 6


def test_altitude_that_is_noise_or_incomplete_is_left_out(tmp_path):
    altitudes = np.random.default_rng(0).normal(110, 5, 51)
    rows = [f"{ns(i / 10)},51.7,-1.2,{altitude}" for i, altitude in enumerate(altitudes)]
    noisy = from_text(tmp_path, "\n".join(["time,lat,lon,alt", *rows]))
    incomplete = from_text(tmp_path, "lat,lon,alt\n" + "51.7,-1.2,0\n51.7,-1.2,9\n51.7,-1.2,\n" * 2)
    for truth, cause in ((noisy, "it has a noise of"), (incomplete, "2 positions have none")):
        assert labels_with_first(truth) == [HARD] * 6
        assert truth.notes[0].startswith(f"altitude is left out, as {cause}")


def test_the_altitude_of_a_topic(tmp_path):
    records = []
    for t, altitude in enumerate([0, 0, np.nan, 8, 8, 8]):
        records += [
            ("/image", t, grey(t)),
            ("/gps", t, replace(fix(t, 47), altitude=float(altitude))),
            ("/flat", t, replace(fix(t, 47), altitude=np.nan)),
        ]
    path = write_bag(tmp_path / "bag", records)
    truth = load_truth("/gps", STAMPS, path)
    assert labels_with_first(truth) == [HARD, HARD, SOFT, WRONG, WRONG, WRONG]
    assert labels_with_first(load_truth("/flat", STAMPS, path)) == [HARD] * 6
