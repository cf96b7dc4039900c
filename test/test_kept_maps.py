"""A node without map_path keeps its drive."""

import shutil
from contextlib import closing

import pytest
from paths import ROOT
from sequences import simulated

from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running

SOUND = ROOT / "test/maps/format_2.vpr"
TREE_ALONE = {"global_descriptor": "none"}


def drive(folder, count=2, crashes=False):
    from vpr_ros.maps.kept import KeptMaps

    maps = KeptMaps(folder, count)
    shutil.copy(SOUND, maps.path)
    if not crashes:
        maps.tidy()
    return maps.path


def test_only_the_last_few_of_its_own_are_kept(tmp_path):
    from vpr_ros.maps.kept import KeptMaps, release

    users = shutil.copyfile(SOUND, tmp_path / "0000_users.vpr")
    labelled = drive(tmp_path, crashes=True)
    with closing(MapFile(labelled, writable=True)) as file:
        file.set_labels({file.keyframes[0]: "dock"})
    named = drive(tmp_path)
    (tmp_path / "link").symlink_to(named)
    release(tmp_path / "link")
    (tmp_path / "link").unlink()
    in_use = KeptMaps(tmp_path, 2).path
    with closing(MapFile(in_use, True, {"local_features": "sift"})):
        own = [drive(tmp_path, crashes=n == 1) for n in range(4)]
        for _ in range(3):  # Runs without an image push out no drive.
            idle = KeptMaps(tmp_path, 2)
            MapFile(idle.path, True, {"local_features": "sift"}).close()
            idle.tidy()
    assert sorted(tmp_path.glob("*.vpr")) == [users, labelled, named, in_use, *own[2:]]
    assert len(list(tmp_path.iterdir())) == 6 + 3  # with the marks of those that are its own


@pytest.mark.ros
def test_the_drive_outlives_ctrl_c(peer, tmp_path, monkeypatch, capfd):
    from sensor_msgs.msg import Image

    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    with running("loop_closure", TREE_ALONE, peer.remap):
        peer.connect(image=Image)
        peer.play(simulated()[:3])
        status = peer.next_status()
    (path,) = tmp_path.rglob("*.vpr")
    assert status["map"] == str(path)
    assert f"The map is in {path}" in capfd.readouterr().err
    with closing(MapFile(path, writable=False)) as file:
        assert file.view_count == 3


@pytest.mark.ros
def test_without_a_home_to_write_in_it_works_and_warns(peer, tmp_path, monkeypatch):
    (tmp_path / "vpr_ros").touch()
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    with running("loop_closure", TREE_ALONE, peer.remap):
        peer.until_it_says("the map is lost at exit")
