"""Your own back end: turn loop_closures into GTSAM factors between base poses."""

import gtsam
import numpy as np
import rclpy
from geometry_msgs.msg import Pose
from rclpy.node import Node
from vpr_ros.msg import LoopClosure


def pose3(pose: Pose) -> gtsam.Pose3:
    p, q = pose.position, pose.orientation
    return gtsam.Pose3(gtsam.Rot3.Quaternion(q.w, q.x, q.y, q.z), np.array([p.x, p.y, p.z]))


class Backend(Node):
    def __init__(self) -> None:
        super().__init__("my_backend")
        self.graph = gtsam.NonlinearFactorGraph()
        self.create_subscription(LoopClosure, "loop_closures", self.on_closure, 100)

    def on_closure(self, closure: LoopClosure) -> None:
        match, query = closure.match, closure.query
        if closure.pose_kind != LoopClosure.POSE_METRIC or not (
            match.has_mounting and query.has_mounting
        ):
            return
        match_T_query, base_T_query = pose3(closure.match_t_query.pose), pose3(query.base_t_camera)
        # ROS has translation first, along the parent's axes. GTSAM has rotation first, along the child's.
        to_gtsam = np.kron([[0, 1], [1, 0]], match_T_query.rotation().matrix().T)
        jacobian = base_T_query.AdjointMap() @ to_gtsam
        covariance = jacobian @ np.reshape(closure.match_t_query.covariance, (6, 6)) @ jacobian.T
        measured = pose3(match.base_t_camera).compose(match_T_query).compose(base_T_query.inverse())
        noise = gtsam.noiseModel.Gaussian.Covariance(covariance)
        # Use your own keys here: those of your poses at closure.match_stamp and closure.header.stamp.
        self.graph.add(
            gtsam.BetweenFactorPose3(match.id.keyframe, query.id.keyframe, measured, noise)
        )


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(Backend())
