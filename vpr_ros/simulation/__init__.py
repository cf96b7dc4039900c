"""A simulated loop with true poses, for the demo, tests and benchmarks."""

from vpr_ros.simulation.demo import write_demo
from vpr_ros.simulation.route import camera_mounting, drifting_odometry, pinhole, route, stereo_pair
from vpr_ros.simulation.world import World

__all__ = [
    "World",
    "camera_mounting",
    "drifting_odometry",
    "pinhole",
    "route",
    "stereo_pair",
    "write_demo",
]
