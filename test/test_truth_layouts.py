"""Each layout is written here as its own documentation describes it, and must give one track."""

from datetime import datetime, timedelta, timezone

import cv2
import numpy as np
import pytest
from bag_writing import ns
from scipy.spatial.transform import Rotation

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import TruthOptions, load_truth
from vpr_ros.io.recording import open_recording
from vpr_ros.tools.external_poses import load_trajectory

COUNT = 8
STAMPS = np.array([ns(i) + 123_456_000 * i for i in range(COUNT)])
TURNS = Rotation.random(COUNT, random_state=0)
PLACES = np.random.default_rng(0).uniform(-5, 5, (COUNT, 3))
# The optical frame's x is right, y down and z forward.
FORWARD_RIGHT_DOWN = TURNS * Rotation.from_matrix([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
LAT_LON = PLACES[:, [1, 0]] / (111_190, 74_625) + (48, 11)


def fields(i):
    def spaced(values):
        return " ".join(f"{value:.9f}" for value in values)

    inverse = TURNS[i].inv()
    time = datetime.fromtimestamp(0, timezone.utc) + timedelta(microseconds=int(STAMPS[i]) // 1000)
    return {
        "i": i,
        "ns": STAMPS[i],
        "us": STAMPS[i] // 1000,
        "sec": STAMPS[i] // 10**9,
        "nsec": STAMPS[i] % 10**9,
        "s": f"{STAMPS[i] // 10**9}.{STAMPS[i] % 10**9:09d}",
        "utc": time.isoformat().replace("+00:00", "Z"),
        "xyz": spaced(PLACES[i]),
        "mm": spaced(1000 * PLACES[i]),
        "unscaled": spaced(PLACES[i] / 0.97),
        "xyzw": spaced(TURNS[i].as_quat()),
        "wxyz": spaced(np.roll(TURNS[i].as_quat(), 1)),
        "rpy": spaced(TURNS[i].as_euler("ZYX")[::-1]),
        "ned": spaced(FORWARD_RIGHT_DOWN[i].as_quat()),
        "inverse": spaced([*np.roll(inverse.as_quat(), 1), *-inverse.apply(PLACES[i])]),
        "lat": f"{LAT_LON[i, 0]:.9f}",
        "lon": f"{LAT_LON[i, 1]:.9f}",
        "up": 500 + PLACES[i, 2],
    }


def written(tmp_path, header, row, delimiter=" ", name="truth.txt", footer="", rows=range(COUNT)):
    lines = [row.format(**fields(i)).replace(" ", delimiter) for i in rows]
    (tmp_path / name).write_text(header + "\n".join(lines) + footer)
    return str(tmp_path / name)


def assert_true_poses(poses):
    np.testing.assert_allclose(poses[:, :3, 3], PLACES, atol=1e-6)
    np.testing.assert_allclose(poses[:, :3, :3], TURNS.as_matrix(), atol=1e-6)


COLMAP_HEADER = """# Image list with two lines of data per image:
#   IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID, NAME
#   POINTS2D[] as (X, Y, POINT3D_ID)
# Number of images: 8, mean observations per image: 4
"""
POINTS = "\n" + "2362.39 248.498 58396 1784.7 268.254 -1 " * 2


@pytest.mark.parametrize(
    ("header", "row", "delimiter"),
    [
        ("#sec,nsec,x,y,z,qx,qy,qz,qw\n", "{sec} {nsec} {xyz} {xyzw}", ","),
        ("stamp.sec;stamp.nanosec;x;y;z;qw;qx;qy;qz\n", "{sec} {nsec} {xyz} {wxyz}", ";"),
        ("", "{sec} {nsec} {xyz} {xyzw}", " "),
        ("time,X [mm],Y [mm],Z [mm],qx,qy,qz,qw\n", "{s} {mm} {xyzw}", ","),
        ("time,TX,TY,TZ,QX,QY,QZ,QW\ns,mm,mm,mm,,,,\n", "{s} {mm} {xyzw}", ","),
        ("when posx_mm posy_mm posz_mm a b c d\n", "{s} {mm} {xyzw}", " "),
        ("ts,x,y,z,qw,qx,qy,qz\n", "{ns} {xyz} {wxyz}", ","),
        ("x,y,z,qx,qy,qz,qw\n", "{xyz} {xyzw}", ","),
        (COLMAP_HEADER, "{i} {inverse} 1 cam/{us}.jpg" + POINTS, " "),
        ("", "{i} {inverse} 1 my walk/{us}.jpg\n", " "),
        ("", "query/{us}.png {inverse}", " "),
        ("", "{xyz} {ned}", " "),
        ("# timestamp tx ty tz qx qy qz qw\n# positions in metres\n", "{s} {xyz} {xyzw}", " "),
        ("# format: time [s] x [mm] y [mm] z [mm] qx qy qz qw\n", "{s} {mm} {xyzw}", " "),
        ("time,sigma_pos_x,sigma_pos_y,x,y,z,qx,qy,qz,qw\n", "{s} 1 1 {xyz} {xyzw}", ","),
        ("timestamp,qw,qx,qy,qz,x,y,z,camera_id,frame\n", "{s} {wxyz} {xyz} 1 left", ","),
        ("time,x,y,z,qx,qy,qz,qw,scale,lost\n", "{s} {xyz} {xyzw} 1.5 0", ","),
        ("Time,stamp.secs,stamp.nsecs,x,y,z,qx,qy,qz,qw\n", "{s} 0 0 {xyz} {xyzw}", ","),
        ("time_sec,time_nsec,x,y,z,qx,qy,qz,qw\n", "{s} {ns} {xyz} {xyzw}", ","),
        (
            "# frame_id, t_x, t_y, t_z, q_x, q_y, q_z, w, scale, fusion_quality, v3\n",
            "{ns} {unscaled} {xyzw} 0.97 1 0",
            ",",
        ),
    ],
)
def test_layouts_of_whole_poses(tmp_path, header, row, delimiter):
    truth = load_truth(written(tmp_path, header, row, delimiter), STAMPS)
    assert truth.camera_track.stamps.tolist() == STAMPS.tolist()
    assert_true_poses(truth.camera_track.poses)


@pytest.mark.parametrize(
    ("header", "row", "name", "cause"),
    [
        ("", "{ns},{unscaled},{xyzw},0.97,2,0", "4seasons", "vins .* or 4seasons"),
        ("name,qw,qx,qy,qz,tx,ty,tz\n", "{us}.png,{inverse}", "hloc", "named or hloc"),
    ],
)
def test_two_conventions_for_one_table_need_a_name(tmp_path, header, row, name, cause):
    path = written(tmp_path, header, row, ",")
    with pytest.raises(InputError, match=cause):
        load_truth(path, STAMPS)
    assert_true_poses(load_truth(path, STAMPS, None, TruthOptions(truth_format=name)).track.poses)


def test_a_unit_for_only_some_axes_is_refused(tmp_path):
    with pytest.raises(InputError, match="give one to each"):
        load_truth(written(tmp_path, "time x_mm y_mm z\n", "{s} {mm}"), STAMPS)


def test_4seasons_is_known_by_its_files_name(tmp_path):
    path = written(tmp_path, "", "{ns} {unscaled} {xyzw} 0.97 2 0", ",", "GNSSPoses.txt")
    assert_true_poses(load_truth(path, STAMPS).track.poses)


def test_a_row_without_a_fix_ends_early(tmp_path):
    last = f"\n{fields(COUNT - 1)['s']},none,,"
    row = "{s},good,{lat},{lon}"
    path = written(tmp_path, "time,status,lat,lon\n", row, footer=last, rows=range(COUNT - 1))
    assert "1 of the 8 images have no true position" in load_truth(path, STAMPS).notes[0]


def test_nclt_tracks_the_body(tmp_path):
    path = written(tmp_path, "", "{us} {xyz} {rpy}", ",")
    truth = load_truth(path, STAMPS)
    assert truth.camera_track is None
    assert "--truth-to-camera" in truth.notes[-1]
    assert_true_poses(truth.track.at(STAMPS))


def test_gpx(tmp_path):
    start = '<gpx xmlns="http://www.topografix.com/GPX/1/1"><wpt lat="1" lon="2"/><trk><trkseg>'
    point = '<trkpt lat="{lat}" lon="{lon}"><ele>{up}</ele><time>{utc}</time></trkpt>'
    end = '<trkpt lat="3" lon="4"/></trkseg></trk></gpx>'
    path = written(tmp_path, start, point, name="walk.GPX", footer=end, rows=range(COUNT - 1))
    poses = load_truth(path, STAMPS[:-1]).track.poses
    offsets = poses[:, :3, 3] - poses[0, :3, 3]
    np.testing.assert_allclose(offsets, (PLACES - PLACES[0])[:-1], atol=0.01)

    for footer, cause in (
        ("", "cannot be read as GPX"),
        ("<trkpt><time>x</time></trkpt>" + end, "'lat'"),
    ):
        with pytest.raises(InputError, match=cause):
            load_truth(written(tmp_path, start, point, name="bad.gpx", footer=footer), STAMPS)


@pytest.mark.parametrize(
    ("row", "metres", "degrees"),
    [
        ("{s} {lat} {lon} {up}", "stamp-xyz", "stamp-latlonalt"),
        ("{lat} {lon} {up}", "xyz", "latlonalt"),
    ],
)
def test_degrees_without_a_header_are_never_taken_for_metres(tmp_path, row, metres, degrees):
    path = written(tmp_path, "", row)
    with pytest.raises(InputError, match=f"could be {metres} .* or {degrees} .*--truth-format"):
        load_truth(path, STAMPS)
    options = TruthOptions(truth_format=degrees, ignore_altitude=True)
    offsets = load_truth(path, STAMPS, None, options).track.poses[:, :2, 3]
    np.testing.assert_allclose(offsets, (PLACES - PLACES[0])[:, :2], atol=0.01)


def test_degrees_under_the_names_x_and_y_get_a_note(tmp_path):
    truth = load_truth(written(tmp_path, "x y\n", "{lon} {lat}"), STAMPS)
    assert "if it is in degrees" in truth.notes[0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("kitti", "has 8 columns, and kitti has"), ("tmu", "one of pairs"), ("named", "no header")],
)
def test_a_format_that_does_not_fit(tmp_path, name, cause):
    path = written(tmp_path, "", "{s} {xyz} {xyzw}")
    with pytest.raises(InputError, match=cause):
        load_truth(path, STAMPS, None, TruthOptions(truth_format=name))


def test_a_reconstruction_is_tied_to_a_folder_by_name(tmp_path):
    """Its images are in any order, and it lacks those that were not registered."""
    folder = tmp_path / "images"
    folder.mkdir()
    for i in range(COUNT + 1):
        cv2.imwrite(str(folder / f"view_{i}.png"), np.zeros((4, 4), np.uint8))
    recording = open_recording(folder)
    stamps = [frame.stamp_ns for frame in recording.frames()]
    row = "{i} {inverse} 1 view_{i}.png\n"
    path = written(tmp_path, COLMAP_HEADER, row, rows=reversed(range(COUNT)))

    truth = load_truth(path, stamps, folder)
    assert_true_poses(truth.camera_track.poses[:COUNT])
    assert "1 of the 9 images have no true position" in truth.notes[-1]

    trajectory = load_trajectory(path, None, recording=recording)
    assert trajectory.stamps_ns.tolist() == stamps[:COUNT]
    assert_true_poses(trajectory.poses)
    with pytest.raises(InputError, match="has no stamps"):
        load_trajectory(path, None)


def test_external_poses_take_the_same_layouts(tmp_path):
    for row in ("{sec} {nsec} {xyz} {xyzw}", "{us}.png {inverse}"):
        trajectory = load_trajectory(written(tmp_path, "", row), None)
        assert trajectory.stamps_ns.tolist() == STAMPS.tolist()
        assert_true_poses(trajectory.poses)
    unclear = written(tmp_path, "", "{ns} {xyz} {wxyz}", ",")
    assert_true_poses(load_trajectory(unclear, "vins").poses)
