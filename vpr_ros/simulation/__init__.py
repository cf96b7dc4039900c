"""A simulated loop and a warehouse with true poses, for the demo, tests and benchmarks."""

from vpr_ros.simulation.demo import write_demo
from vpr_ros.simulation.route import camera_mounting, drifting_odometry, pinhole, route, stereo_pair
from vpr_ros.simulation.warehouse import Warehouse, aisle_route
from vpr_ros.simulation.world import World

__all__ = [
    "Warehouse",
    "World",
    "aisle_route",
    "camera_mounting",
    "drifting_odometry",
    "pinhole",
    "route",
    "stereo_pair",
    "write_demo",
]
