"""The survey's findings, on real and simulated maps."""

from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from bag_writing import at
from sequences import CALIBRATION, SECOND, real_frames, run, shot, simulated, still

from vpr_ros import simulation
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.editing import remove
from vpr_ros.tools.survey.surveying import survey_of

pytestmark = pytest.mark.slow


def surveyed(frames, folder):
    run(frames, map_path=folder / "map")
    with closing(MapFile(folder / "map", writable=False)) as file:
        return survey_of(file)


@pytest.mark.data
@pytest.mark.parametrize(
    ("sequence", "count", "least", "most"),
    [("tower_floors", None, 0.5, 1), ("lip6_outdoor", 450, 0, 0.05)],
)
def test_floors_have_look_alikes_and_a_street_has_none(sequence, count, least, most, tmp_path):
    places = surveyed(real_frames(sequence)[:count], tmp_path).places
    assert least <= np.mean([bool(place.look_alikes) for place in places]) <= most
    for place in places:
        assert all(place.number in places[other].look_alikes for other in place.look_alikes)


def test_a_lap_in_one_direction_and_then_in_both(tmp_path):
    lap = simulated()[:40]
    assert all(place.one_direction for place in surveyed(lap, tmp_path).places)
    back = [
        shot(
            lap[-1].stamp_ns + n * SECOND, frame.odom_T_base @ at(0, yaw=np.pi), frame.base_T_camera
        )
        for n, frame in enumerate(lap[::-1], 1)
    ]
    (tmp_path / "both").mkdir()
    assert not any(place.one_direction for place in surveyed(lap + back, tmp_path / "both").places)

    floors = [replace(each, zone="1") for each in lap] + [replace(each, zone="2") for each in back]
    (tmp_path / "floors").mkdir()
    assert all(place.one_direction for place in surveyed(floors, tmp_path / "floors").places)


def two_aisles(different_share):
    warehouse = simulation.Warehouse(aisles=2, different_share=different_share)
    mounting = simulation.camera_mounting()
    for stamp, pose in zip(*simulation.aisle_route([0, 1], [True, True]), strict=True):
        image, _ = warehouse.render(pose @ mounting, CALIBRATION)
        sensors = {"odom_T_base": pose, "base_T_camera": mounting, "calibration": CALIBRATION}
        yield still(stamp / SECOND, image, **sensors)


def share_alike(survey):
    return np.mean([bool(place.look_alikes) for place in survey.places])


def test_aisles_that_share_only_their_racks_are_no_look_alikes(tmp_path):
    assert share_alike(surveyed(two_aisles(different_share=1), tmp_path)) < 0.1


def test_identical_aisles_are_look_alikes_though_closures_have_joined_them(tmp_path):
    survey = surveyed(two_aisles(different_share=0), tmp_path)
    assert share_alike(survey) > 0.4

    report = remove(tmp_path / "map", tmp_path / "mended", groups=[b.id for b in survey.bends])
    assert any("mapped again" in note for note in report.notes)
    with closing(MapFile(tmp_path / "mended", writable=False)) as file:
        assert share_alike(survey_of(file)) > 0.4


def test_a_bare_stretch_is_measured(tmp_path):
    def bare(frame):
        image = cv2.GaussianBlur(frame.image(), (0, 0), 25)
        return replace(frame, image=lambda: image)

    lap = simulated()[:40]
    survey = surveyed([*lap[:10], *map(bare, lap[10:30]), *lap[30:]], tmp_path)
    (stretch,) = survey.blind_stretches
    assert stretch.first_keyframe == pytest.approx(10, abs=5)
    assert stretch.seconds == pytest.approx((lap[30].stamp_ns - lap[10].stamp_ns) / SECOND, rel=0.4)
