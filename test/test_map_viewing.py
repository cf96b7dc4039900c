"""`vpr map info`, `show` and `export`, read by Chromium, evo and GTSAM."""

import base64
import csv
import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from paths import DATA, ROOT
from scipy.spatial.transform import Rotation

from vpr_ros.cli.main import main
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import between, rigid
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import StoredPose
from vpr_ros.tools.viewing import export, page, pictures

ROBOT = "</script><img src=x onerror=alert(1)>\nsessions: 99\x1b[2J"
ZONE = '=HYPERLINK("x")\r=1+1'
LABEL = "@<b>dock</b> $data\u202e"
NOON_NS = 1_709_294_400 * 10**9  # 2024-03-01 12:00 UTC
MOUNTING = rigid(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]), [0, 0, 0])
LAP = 12  # keyframes, round a circle of 5 m radius


def on_circle(step):
    angle = 2 * np.pi * step / LAP
    heading = Rotation.from_euler("z", angle + np.pi / 2).as_matrix()
    return rigid(heading, [5 * np.cos(angle), 5 * np.sin(angle), 0]) @ MOUNTING


def new_map(path):
    return closing(MapFile(path, True, {"local_features": "sift"}))


def add_lap(file, start_ns, robot="", has_odometry=True, view=None, jpeg=None, **fields):
    session = file.add_session(100 - len(file.sessions), robot)
    lap = []
    for step in range(LAP):
        odometry = Odometry(on_circle(step), 0, 2.6 * step, 2.6) if has_odometry else None
        stamp_ns = start_ns + step * 10**9
        keyframe = Keyframe(len(file.keyframes), session, 0, "cam", stamp_ns, step, odometry)
        lap.append(replace(keyframe, **fields))
        file.add_keyframe(lap[-1], view, jpeg=jpeg)
    return lap


def place(file, lap, map_T_odom=None, is_external=False):
    turn = np.eye(4) if map_T_odom is None else map_T_odom
    file.set_poses({k: StoredPose(turn @ on_circle(n), is_external) for n, k in enumerate(lap)})


def close_loop(file, query, match, probability):
    match_T_query = between(on_circle(match.travel), on_circle(query.travel))
    pose = RelativePose(PoseKind.METRIC, match_T_query, 1e-4 * np.eye(6))
    closure = Closure(query, match, 0.8, 50, pose, probability)
    file.add_closure(closure)
    return closure


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Sessions 0 to 2 are tied, and 2 ran while 0 did. 3 has only odometry, 4 none, 5 nothing."""
    folder = tmp_path_factory.mktemp("site")
    with closing(MapFile(shutil.copy(ROOT / "test/maps/format_2.vpr", folder / "a"), False)) as old:
        view = View.from_bytes(old.view_bytes(old.keyframes[0]))
    view = replace(view, grey=GreyImage.of(np.full((300, 400), 90, np.uint8), None))
    red = cv2.imencode(".jpg", np.full((480, 640, 3), (0, 0, 255), np.uint8))[1].tobytes()

    with new_map(folder / "site.vpr") as file:
        first = add_lap(file, NOON_NS, ROBOT, view=view, zone=ZONE, base_T_camera=MOUNTING)
        second = add_lap(file, 5 * 10**9, view=view, jpeg=red, zone="-1", key="+cmd")
        third = add_lap(file, NOON_NS + 10**9)
        add_lap(file, NOON_NS + 10**12)
        add_lap(file, NOON_NS + 10**13, has_odometry=False)
        file.add_session(1, "")
        file.retract(close_loop(file, second[0], first[0], 0.5))
        close_loop(file, second[1], first[1], 0.9999)
        close_loop(file, second[3], first[2], 0.991)
        close_loop(file, third[4], first[4], 0.995)
        for lap in (first, second, third):
            place(file, lap)
        file.set_labels({first[2]: LABEL})
    return folder / "site.vpr"


def vpr(*arguments):
    return main(["map", *map(str, arguments)])


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def shown(path, out, *options):
    assert vpr("show", path, "--out", out, *options) == 0
    content = json.loads(re.search(r'application/json">(.*?)</script>', out.read_text("utf-8"))[1])
    for name in ("keyframes", "closures"):
        table = content[name]
        content[name] = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    return content


def test_info_lists_each_session(site, capsys):
    assert vpr("info", site, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["sessions"], facts["keyframes"], facts["waypoints"]) == (6, 24, 36)
    assert facts["labels"] == {LABEL: [2]}

    sessions = facts["by_session"]
    assert [each["tied"] for each in sessions] == [True] * 3 + [False] * 3
    assert [each["date"] for each in sessions[:2]] == ["2024-03-01T12:00:00Z", None]
    assert [each["extent_m"] for each in sessions] == [[10, 10, 0]] * 4 + [None] * 2
    assert (sessions[0]["robot"], sessions[0]["zones"]) == (ROBOT, [ZONE])
    assert sessions[0]["duration_s"] == 11
    assert "no closure" in sessions[3]["why_not_tied"]
    assert "neither odometry" in sessions[4]["why_not_tied"]


def test_names_forge_no_lines(site, capsys):
    assert vpr("info", site) == 0
    lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() for line in lines)
    assert [line for line in lines if line.startswith("sessions:")] == ["sessions: 6"]
    assert any(line.startswith("session 1: no date (its clock starts at 5.0 s)") for line in lines)
    assert lines[-1] == f"label {LABEL!r}: keyframes 2"


def test_the_page_has_the_doubtful_closures_first_with_their_ids_and_images(site, tmp_path):
    content = shown(site, tmp_path / "page.html")
    closures = [(each["id"], each["probability"]) for each in content["closures"]]
    assert closures == [(3, 0.991), (4, 0.995), (2, 0.9999)]

    def colour(keyframe):
        jpeg = base64.b64decode(content["pictures"][str(keyframe)])
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).mean(axis=(0, 1))

    assert colour(LAP + 3) == pytest.approx([0, 0, 255], abs=4)
    assert colour(2) == pytest.approx([90] * 3, abs=4)
    plans = {each["session"]: each["plan"] for each in content["keyframes"]}
    assert plans == {0: 0, 1: 0, 2: 0, 3: 1, 4: None}


@pytest.mark.parametrize(
    ("degrees", "axes"), [(0, ["x", "y"]), (90, ["x", "z"]), (180, ["x", "-y"]), (125, [])]
)
def test_the_route_is_seen_from_above_in_any_frame(tmp_path, degrees, axes):
    turn = rigid(Rotation.from_euler("x", degrees, degrees=True).as_matrix(), [0, 0, 0])
    with new_map(tmp_path / "map") as file:
        place(file, add_lap(file, 0, base_T_camera=MOUNTING), turn, is_external=True)
    content = shown(tmp_path / "map", tmp_path / "page.html")
    points = [(each["x"], each["y"]) for each in content["keyframes"]]
    assert np.allclose(points, [on_circle(step)[:2, 3] for step in range(LAP)], atol=0.01)
    assert content["plans"][0]["axes"] == axes


def test_a_page_says_what_it_leaves_out(site, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_MAX_ROUTE_POINTS", 5)
    monkeypatch.setattr(page, "_MAX_CLOSURES", 1)
    monkeypatch.setattr(pictures, "_MAX_BYTES", 1)
    content = shown(site, tmp_path / "page.html", "--images-from", 3)
    assert [each["id"] for each in content["closures"]] == [3, 2]
    assert set(content["pictures"]) == {"1", "13"}
    assert {1, 2, 13, 15} < {each["id"] for each in content["keyframes"]}
    notes = " ".join(content["notes"])
    for part in ("14 of 60 keyframes", "1 most doubtful of 3", "rank 3 to 3"):
        assert part in notes
    assert vpr("show", site, "--out", tmp_path / "page.html", "--images-from", 4) == 2


class Rendered(HTMLParser):
    def __init__(self, dom):
        super().__init__()
        self.sources = []
        self.text = ""
        self.feed(dom)

    def handle_starttag(self, tag, attributes):
        self.sources += [value[:15] for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        if self.lasttag != "script":
            self.text += text


@pytest.mark.tool
def test_the_page_in_a_browser(site, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    page = tmp_path / "page.html"
    assert vpr("show", site, "--out", page) == 0
    command = [browser, "--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    dom = subprocess.check_output([*command, "--dump-dom", page.as_uri()], text=True, timeout=120)

    rendered = Rendered(dom)
    assert rendered.sources == ["data:image/jpeg"] * 5
    assert re.findall(r"Closure (\d+), probability", rendered.text) == ["3", "4", "2"]
    assert "A waypoint" in rendered.text
    assert "From above: x runs to the right" in rendered.text  # The drawing ends with this.
    for name in (ROBOT, ZONE, LABEL):
        assert repr(name)[1:-1] in rendered.text


@pytest.fixture(scope="module")
def exported(site):
    assert vpr("export", site, "--out", site.parent / "export") == 0
    return site.parent / "export"


def test_sessions_that_overlap_in_time_are_not_mixed(exported):
    whole = np.loadtxt(exported / "trajectory.txt")
    assert list(whole[:, 0]) == [*range(5, 17), *range(NOON_NS // 10**9, NOON_NS // 10**9 + LAP)]
    assert np.allclose(whole[:, 1:4], [on_circle(step)[:3, 3] for step in range(2 * LAP)])
    assert sorted(path.name for path in exported.glob("*_session_*")) == [
        "odometry_session_3.txt",
        *(f"trajectory_session_{number}.txt" for number in range(3)),
    ]


def test_the_tables_have_standing_closures_and_no_formulas(exported):
    closures = rows_of(exported / "closures.csv")
    ends = [(row["id"], row["query_keyframe"], row["match_keyframe"]) for row in closures]
    assert ends == [("2", "13", "1"), ("3", "15", "2"), ("4", "28", "4")]

    keyframes = rows_of(exported / "keyframes.csv")
    assert len(keyframes) == 5 * LAP
    assert keyframes[2]["zone"] == '\'=HYPERLINK("x")\\r=1+1'
    assert keyframes[2]["label"].startswith("'@")
    assert (keyframes[LAP]["zone"], keyframes[LAP]["key"]) == ("-1", "'+cmd")
    assert (keyframes[0]["x"], keyframes[-1]["x"]) == ("5.000000", "")


def test_gtsam_reads_the_graph(exported):
    gtsam = pytest.importorskip("gtsam")
    graph, values = gtsam.readG2o(str(exported / "graph.g2o"), True)
    assert (values.size(), graph.size()) == (3 * LAP, 3 * (LAP - 1) + 3)
    assert graph.error(values) < 1e-6
    assert np.allclose(values.atPose3(LAP + 3).matrix(), on_circle(3))


@pytest.mark.tool
def test_evo_reads_the_trajectories_of_two_cameras_with_repeated_stamps(tmp_path):
    evo = shutil.which("evo_traj") or pytest.skip("evo is not installed")
    with new_map(tmp_path / "map") as file:
        lap = add_lap(file, NOON_NS)
        for changes in ({"stamp_ns": NOON_NS + 1}, {"camera": 1}, {"stamp_ns": NOON_NS - 10**9}):
            lap.append(replace(lap[0], id=len(lap), odometry=None, **changes))
            file.add_keyframe(lap[-1], None)
        place(file, lap, is_external=True)
    assert vpr("export", tmp_path / "map", "--out", tmp_path) == 0
    assert np.loadtxt(tmp_path / "trajectory_session_0_camera_1.txt").shape == (8,)

    command = [evo, "tum", tmp_path / "trajectory.txt", "--full_check"]
    environment = os.environ | {"HOME": str(tmp_path)}  # evo writes its settings there.
    output = subprocess.check_output(command, env=environment, text=True)
    assert re.search(r"nr. of poses\s+13\n", output)
    assert re.search(r"timestamps\s+ok\n", output)
    assert re.search(r"quaternions\s+ok\n", output)


def test_an_export_without_poses_says_so_and_leaves_no_earlier_ones(site, tmp_path, capsys):
    with new_map(tmp_path / "map") as file:
        add_lap(file, 0, has_odometry=False)
    out = tmp_path / "out"
    assert vpr("export", site, "--out", out) == 0
    assert "leaves out sessions 2, whose stamps overlap" in capsys.readouterr().out
    assert vpr("export", tmp_path / "map", "--out", out) == 0
    assert "Note: the map has no poses" in capsys.readouterr().out
    assert sorted(path.name for path in out.glob("[!.]*")) == ["closures.csv", "keyframes.csv"]


def test_a_map_that_is_being_written(tmp_path, capsys):
    pytest.importorskip("gtsam")
    with new_map(tmp_path / "map") as file:
        assert shown(tmp_path / "map", tmp_path / "empty.html")["keyframes"] == []
        add_lap(file, NOON_NS)
        assert file.database.commit(patience_ms=5000)
        assert len(shown(tmp_path / "map", tmp_path / "page.html")["keyframes"]) == LAP
        assert vpr("export", tmp_path / "map", "--out", tmp_path / "out") == 0
        add_lap(file, 0)
    assert len(np.loadtxt(tmp_path / "out/trajectory.txt")) == LAP

    assert vpr("info", tmp_path / "map") == 0
    output = capsys.readouterr().out
    for part in ("sessions: 2\n", "poses: 0\n", "has not been optimized"):
        assert part in output


@pytest.mark.parametrize(
    "released",
    [
        ROOT / "test/maps/format_1.vpr",
        pytest.param(DATA / "maps/format_1_euroc.vpr", marks=pytest.mark.data),
    ],
)
def test_format_1_is_shown_and_exported_as_it_is(released, tmp_path):
    path = shutil.copyfile(released, tmp_path / "map")
    closures = shown(path, tmp_path / "page.html")["closures"]
    assert {each["probability"] for each in closures} == {None}
    inliers = [each["inliers"] for each in closures]
    assert inliers == sorted(inliers)
    assert vpr("export", path, "--out", tmp_path / "out") == 0
    assert len(rows_of(tmp_path / "out/closures.csv")) == len(closures)
    assert path.read_bytes() == released.read_bytes()


@pytest.mark.parametrize(
    ("command", "out", "mine"),
    [
        ("show", "page.html", "page.html"),
        ("show", "map", "notes"),
        ("show", "map-wal", "notes"),
        ("show", ".", "notes"),
        ("export", ".", "trajectory.txt"),
        ("export", ".", "trajectory_session_1.txt"),
        ("export", ".", "run.json"),
        ("export", "map", "notes"),
    ],
)
def test_a_users_files_are_never_replaced(site, tmp_path, command, out, mine):
    shutil.copy(site, tmp_path / "map")
    (tmp_path / mine).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert vpr(command, tmp_path / "map", "--out", tmp_path / out) == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_export_that_fails_leaves_nothing(site, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(export, "write_g2o", full_disk)
    assert vpr("export", site, "--out", tmp_path) == 2
    assert not list(tmp_path.iterdir())


def test_a_stores_password_is_not_repeated(tmp_path, capsys):
    assert vpr("show", "postgresql://me:secret@/maps", "--out", tmp_path / "page.html") == 2
    assert "secret" not in capsys.readouterr().err
