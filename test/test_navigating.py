"""The commands of docs/navigating.md, in a simulated warehouse with drifting odometry."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from bag_writing import T0, at, write_bag
from pages import Page
from paths import ROOT
from scipy.spatial import KDTree
from sequences import CALIBRATION, rows

from vpr_ros import simulation
from vpr_ros.cli.main import main
from vpr_ros.core import transforms as tf
from vpr_ros.io.grid_files import FREE, OCCUPIED, UNKNOWN, read_grid
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps.map_file import MapFile
from vpr_ros.simulation import messages
from vpr_ros.tools.grid.occupancy import GridOptions, Occupancy

pytestmark = pytest.mark.slow
MANUAL = (ROOT / "docs/navigating.md").read_text()
MOUNTING = simulation.camera_mounting()
SITE_T_WORLD = at(100, 51.5, yaw=np.pi / 2)  # The route starts at x = -1.5.
WAREHOUSE = simulation.Warehouse(aisles=2, different_share=1)
STAMPS, ROUTE = simulation.aisle_route([0, 1, 0])
LATER = slice(8, 70)  # of the route
COVERED = range(14, 24)  # of the later drive's frames


def test_the_driven_way_is_free_where_no_beam_comes_back():
    """But not the way over which the robot was carried."""
    route = np.array([[0, 0], [1, 0], [2, 0], [8, 0]], float)
    grid = Occupancy([route], GridOptions(0.05, 1, (0.15, 1.5))).grid()
    along = grid.pixels[len(grid.pixels) // 2]
    x_m = grid.x_m + 0.05 * np.arange(len(along))
    assert (along[(x_m > 0) & (x_m < 2)] == FREE).all()
    assert (along[(x_m > 2.5) & (x_m < 7.5)] == UNKNOWN).all()


def vpr(*words):
    return main([str(word) for word in words])


def scan(stamp_ns, metres):
    """What the middle row of a depth image shows, as a level scanner at the camera would."""
    angles = np.linspace(-0.6, 0.6, 200)
    columns = np.rint(metres.shape[1] / 2 - 0.5 - CALIBRATION.matrix[0, 0] * np.tan(angles))
    ranges = (metres[len(metres) // 2, columns.astype(int)] / np.cos(angles)).astype(np.float32)
    fields = (angles[0], angles[-1], angles[1] - angles[0], 0.0, 0.0, 0.1, 30.0, ranges, ranges[:0])
    return messages.message("sensor_msgs/LaserScan", messages.header(stamp_ns, "laser"), *fields)


def record(path, stamps, poses, elsewhere=()):
    """The frames `elsewhere` show another world."""
    base = messages.header(stamps[0], "base_link")
    records = [
        ("/tf_static", stamps[0], messages.tf(base, "camera", MOUNTING)),
        ("/tf_static", stamps[0], messages.tf(base, "laser", at(*MOUNTING[:3, 3]))),
    ]
    other = simulation.Warehouse(aisles=2, seed=5) if elsewhere else None
    odometry = simulation.drifting_odometry(poses)
    for number, (stamp, pose) in enumerate(zip(stamps, poses, strict=True)):
        world = other if number in elsewhere else WAREHOUSE
        image, metres = world.render(pose @ MOUNTING, CALIBRATION)
        head = messages.header(stamp, "camera")
        moved = messages.odometry(messages.header(stamp, "odom"), "base_link", odometry[number])
        records += [
            ("/odom", stamp, moved),
            ("/scan", stamp, scan(stamp, metres)),
            ("/camera/camera_info", stamp, messages.camera_info(head, CALIBRATION)),
            ("/camera/depth/compressedDepth", stamp, messages.compressed_depth(head, metres)),
            ("/camera/image/compressed", stamp, messages.compressed_image(head, image)),
        ]
    write_bag(path, [(topic, (stamp - T0) / 1e9, message) for topic, stamp, message in records])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    record(folder / "monday", STAMPS, ROUTE)
    later_stamps = STAMPS[LATER] + 10**12
    later = ROUTE[LATER] @ at(0.2, 0.1)
    record(folder / "tuesday", later_stamps, later, COVERED)
    write_tum(folder / "tuesday.txt", later_stamps, SITE_T_WORLD @ later @ MOUNTING)
    (folder / "points.csv").write_text(re.search(r"```csv\n(.*?)```", MANUAL, re.S)[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in re.findall(r"^vpr (.*)", MANUAL, re.M):
            assert vpr(*shlex.split(command, comments=True)) == 0, command
    return folder


def cells(grid, level):
    """Their middles, in the simulated world."""
    row, column = np.nonzero(grid.pixels[::-1] == level)
    xy = (np.column_stack([column, row]) + 0.5) * grid.resolution_m + [grid.x_m, grid.y_m]
    return tf.apply(tf.inverse(SITE_T_WORLD), np.pad(xy, [(0, 0), (0, 1)]))[:, :2]


def true_walls():
    """Points along the foot of each upright face."""
    faces = [*WAREHOUSE._ends, *(face for each in WAREHOUSE._aisles.values() for face in each)]
    shares = np.linspace(0, 1, 200)[:, None]
    return np.vstack([f.origin[:2] + shares * f.across[:2] for f in faces if f.down[2]])


def check_grid(grid):
    misses_m, _ = KDTree(true_walls()).query(cells(grid, OCCUPIED))
    assert np.mean(misses_m <= 0.15) >= 0.95
    assert len(misses_m) > 1000
    assert KDTree(cells(grid, OCCUPIED)).query(ROUTE[:, :2, 3])[0].min() > 0.5
    assert KDTree(cells(grid, FREE)).query(ROUTE[:, :2, 3])[0].max() < 0.1
    assert KDTree(cells(grid, UNKNOWN)).query([9, 1.5])[0] < 0.1  # inside a rack


def check_survey(site, capsys):
    capsys.readouterr()
    assert vpr("map", "survey", site / "site.vpr", "--against", site / "tuesday", "--json") == 0
    survey = json.loads(capsys.readouterr().out)
    assert not survey["bends"]
    (stretch,) = survey["to_map_again"]
    assert stretch["length_m"] == pytest.approx(6, abs=1.5)
    changed = {n for place in survey["places"] if place["changed"] for n in place["keyframes"]}
    covered = {LATER.start + n for n in COVERED}
    assert covered <= changed
    assert changed.isdisjoint(range(45, 85))


def check_trial(site):
    metrics = json.loads((site / "located/metrics.json").read_text())
    assert 0.7 < metrics["localized_share"] < 0.85
    assert metrics["longest_outage_s"] == pytest.approx(5.5, abs=1)
    assert metrics["median_error_m"] < 0.15
    assert metrics["largest_jump_m"] < 0.3
    assert not any("another frame" in note for note in metrics["notes"])
    text = Page((site / "located/report.html").read_text()).text
    assert text.index("Time localized") < text.index("Median error")
    assert "metric" in {row["pose_kind"] for row in rows(site / "located/localization.csv")}


def check_alignment(site, capsys):
    """The new frame outlasts an optimization, and points that do not fit are refused."""
    again = shutil.copy(site / "site.vpr", site / "again.vpr")
    assert vpr("map", "poses", again) == 0
    with closing(MapFile(again, writable=False)) as file:
        position = file.poses[file.keyframes[20]].map_T_camera[:3, 3]
    assert position == pytest.approx((SITE_T_WORLD @ ROUTE[20] @ MOUNTING)[:3, 3], abs=0.1)

    (site / "wrong.csv").write_text("keyframe,x,y\n0,0,0\n20,14,0\n")
    wrong = ("--points", site / "wrong.csv", "--out", site / "no.vpr")
    assert vpr("map", "align", site / "drive.vpr", *wrong) != 0
    assert "do not fit" in capsys.readouterr().err
    assert not (site / "no.vpr").exists()


def check_labels(site):
    """A name at the route's start covers keyframes to one side only."""
    assert (
        vpr("map", "label", site / "drive.vpr", "Dock", "--keyframe", 0, "--out", site / "1") == 0
    )
    assert vpr("map", "label", site / "1", "Tür 1", "--keyframe", 20, "--out", site / "2") == 0
    (site / "named.csv").write_text("label;x;y\nDock;100;50\nTür 1;100;60\n", "utf-8-sig")
    assert vpr("map", "align", site / "2", "--points", site / "named.csv", "--out", site / "3") == 0
    with closing(MapFile(site / "3", writable=False)) as file:
        position = file.poses[file.keyframes[0]].map_T_camera[:3, 3]
    assert position == pytest.approx((SITE_T_WORLD @ ROUTE[0] @ MOUNTING)[:3, 3], abs=0.1)


def check_second_session(site, capsys):
    """A grid takes the recordings of several, and says so if one is missing."""
    both = shutil.copy(site / "site.vpr", site / "both.vpr")
    assert vpr("detect", site / "tuesday", "--map", both, "--out", site / "added") == 0
    assert vpr("map", "grid", both, site / "tuesday", "--out", site / "whole") == 0
    assert "1 of the map's 2 sessions" in capsys.readouterr().out
    assert vpr("map", "grid", both, site / "tuesday", site / "monday", "--out", site / "whole") == 0
    assert "sessions" not in capsys.readouterr().out
    assert KDTree(cells(read_grid(site / "whole"), FREE)).query(ROUTE[:, :2, 3])[0].max() < 0.1


def check_offset(site, capsys):
    """A robot that is always in the wrong aisle looks like truth in another frame."""
    aside = at(3) @ SITE_T_WORLD @ ROUTE[LATER] @ at(0.2, 0.1) @ MOUNTING
    write_tum(site / "aside.txt", STAMPS[LATER] + 10**12, aside)
    trial = ("--map", site / "site.vpr", "--truth", site / "aside.txt", "--out", site / "aside")
    assert vpr("localize", site / "tuesday", *trial) == 0
    (offset_m,) = re.findall(r"Offset, fitted away: (\S+) m", capsys.readouterr().out)
    assert float(offset_m) == pytest.approx(3, abs=0.15)


def check_bend(site, capsys):
    """Closures that fold one aisle onto the next are named, and removed by one id."""
    folded = shutil.copy(site / "site.vpr", site / "folded.vpr")
    with closing(MapFile(folded, writable=True)) as file:
        sound = file.closures()
        for step in range(3):
            query, match = file.keyframes[70 + step], file.keyframes[10 + step]
            file.add_closure(replace(sound[-1], query=query, match=match))
    capsys.readouterr()
    assert vpr("map", "show", folded, "--out", site / "folded.html") == 0
    (group,) = re.findall(r"--group (\d+)", capsys.readouterr().out)
    assert vpr("map", "remove", folded, "--group", group, "--out", site / "mended.vpr") == 0
    with closing(MapFile(site / "mended.vpr", writable=False)) as file:
        assert (file.closure_count, file.retracted_count) == (len(sound), 3)


@pytest.mark.tool
def test_from_a_bag_to_a_grid_a_survey_and_a_trial(site, capsys):
    """One test, so that parallel workers do not each map the site."""
    check_grid(read_grid(site / "grid"))
    by_depth = (site / "monday", "--scan-topic", "none", "--out", site / "by_depth")
    assert vpr("map", "grid", site / "site.vpr", *by_depth) == 0
    check_grid(read_grid(site / "by_depth"))
    check_trial(site)
    check_survey(site, capsys)
    check_alignment(site, capsys)
    check_labels(site)
    check_second_session(site, capsys)
    check_offset(site, capsys)
    check_bend(site, capsys)

    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    command = [browser, "--headless", "--no-sandbox", f"--user-data-dir={site / 'profile'}"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    page = (site / "survey.html").as_uri()
    dom = subprocess.check_output([*command, "--dump-dom", page], text=True, timeout=120)
    assert "<p>Have a look-alike" in dom
    assert '<p id="legend">From above' in dom
