"""Your own back end: turn loop_closures into GTSAM factors between base poses."""

import gtsam
import numpy as np
import rclpy
from geometry_msgs.msg import Pose
from rclpy.node import Node
from vpr_ros.msg import LoopClosure


def pose3(pose: Pose) -> gtsam.Pose3:
    q = pose.orientation
    rotation = gtsam.Rot3.Quaternion(q.w, q.x, q.y, q.z)
    translation = np.array([pose.position.x, pose.position.y, pose.position.z])
    return gtsam.Pose3(rotation, translation)


def ros_to_gtsam(pose: gtsam.Pose3) -> np.ndarray:
    """The 6x6 matrix that takes an error of this pose from ROS's convention to GTSAM's.

    ROS has translation first, along the parent's axes. GTSAM has rotation first, along the child's.
    """
    child_R_parent = pose.rotation().matrix().T
    zeros = np.zeros((3, 3))
    return np.block([[zeros, child_R_parent], [child_R_parent, zeros]])


def ends_of(closure: LoopClosure) -> tuple[int, ...]:
    """What a closure and its retraction have in common."""
    match = closure.match.id
    query = closure.query.id
    return match.session_uid, match.keyframe, query.session_uid, query.keyframe


class Backend(Node):
    def __init__(self) -> None:
        super().__init__("my_backend")
        self.graph = gtsam.NonlinearFactorGraph()
        self.create_subscription(LoopClosure, "loop_closures", self.on_closure, 100)
        self.create_subscription(LoopClosure, "loop_retractions", self.on_retraction, 100)
        self.slots: dict[tuple[int, ...], int] = {}  # where each closure's factor is in the graph
        self.retracted: set[tuple[int, ...]] = set()

    def on_retraction(self, closure: LoopClosure) -> None:
        # Two topics keep no order between them, so the closure may yet be on its way.
        ends = ends_of(closure)
        self.retracted.add(ends)
        if ends in self.slots:
            self.graph.remove(self.slots.pop(ends))

    def on_closure(self, closure: LoopClosure) -> None:
        match = closure.match
        query = closure.query
        ends = ends_of(closure)
        if ends in self.retracted or ends in self.slots:
            return
        if closure.pose_kind not in (LoopClosure.POSE_METRIC, LoopClosure.POSE_COARSE):
            return
        if not (match.has_mounting and query.has_mounting):
            return

        # The closure links two cameras. Their mountings carry it to the robot's base.
        match_T_query = pose3(closure.match_t_query.pose)
        base_T_match = pose3(match.base_t_camera)
        base_T_query = pose3(query.base_t_camera)
        measured = base_T_match.compose(match_T_query).compose(base_T_query.inverse())

        ros_covariance = np.reshape(closure.match_t_query.covariance, (6, 6))
        jacobian = base_T_query.AdjointMap() @ ros_to_gtsam(match_T_query)
        noise = gtsam.noiseModel.Gaussian.Covariance(jacobian @ ros_covariance @ jacobian.T)

        # Use your own keys here: those of your poses at closure.match_stamp and at
        # closure.header.stamp.
        factor = gtsam.BetweenFactorPose3(match.id.keyframe, query.id.keyframe, measured, noise)
        self.slots[ends] = self.graph.size()
        self.graph.add(factor)


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(Backend())
