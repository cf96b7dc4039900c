import numpy as np
import pytest

from vpr_ros.core.errors import InputError
from vpr_ros.simulation import Warehouse, aisle_route, camera_mounting, pinhole

CAMERA = pinhole(160, 120)


@pytest.fixture(scope="module")
def identical():
    return Warehouse(aisles=2)


def differing_share(warehouse, x, yaw_deg):
    """Of the pixels, between the same spot in aisles 0 and 1."""
    images = []
    for y in (0, 3):
        world_T_base = np.eye(4)
        world_T_base[:2, 3] = (x, y)
        image, _ = warehouse.render(world_T_base @ camera_mounting(yaw_deg), CAMERA)
        images.append(image.astype(int))
    return np.mean(abs(images[0] - images[1]).max(axis=2) > 10)


def test_aisles_are_as_alike_as_asked_and_their_ends_differ(identical):
    assert differing_share(identical, x=7, yaw_deg=90) == 0
    assert differing_share(identical, x=3, yaw_deg=0) < 0.03
    assert differing_share(identical, x=19, yaw_deg=0) > 0.8
    assert 0.1 < differing_share(Warehouse(aisles=2, different_share=0.3), x=3, yaw_deg=0) < 0.5


def test_a_route_stays_clear_of_the_racks_and_sees_no_holes(identical):
    stamps, poses = aisle_route([0, 1, 1, 0], eastwards=[True, True, False, True])
    steps_m = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    assert (np.diff(stamps) > 0).all()
    assert steps_m.max() < 0.51
    for world_T_base in poses[::13]:
        _, depth = identical.render(world_T_base @ camera_mounting(), CAMERA)
        assert np.isfinite(depth).mean() > 0.999
        assert np.nanmin(depth) > 0.5


def test_a_repeat_runs_beside_the_first_pass():
    _, poses = aisle_route([0, 1, 0])
    is_midway = abs(poses[:, 0, 3] - 9) < 0.25
    assert poses[is_midway, 1, 3] == pytest.approx([0, 3, 0.2])
    assert poses[is_midway, 0, 0] == pytest.approx([1, -1, 1])


def test_nonsense_is_refused():
    with pytest.raises(InputError, match="different_share"):
        Warehouse(different_share=2)
    with pytest.raises(InputError, match="a direction for each"):
        aisle_route([0, 1], eastwards=[True])
