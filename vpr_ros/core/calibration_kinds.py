"""The kinds of camera file, each under a key by which it is known. The first that is there counts.

The launch files ask this too, in a Python that has none of the readers' libraries.
"""

CALIBRATION_KINDS = {
    "cam0": "Kalibr",
    "intrinsics": "EuRoC",
    "k": "camera_info",
    "K": "camera_info",
    "camera_matrix": "ROS or RTAB-Map",
    "Camera1.fx": "ORB-SLAM3",
    "Camera.fx": "ORB-SLAM3",
    "Camera": "stella_vslam",
    "cam0_calib": "VINS-Fusion",
    "projection_parameters": "VINS",
}
