"""Another SLAM system as the host: KISS-ICP tracks a depth camera, and vpr_ros closes its loops.

    python kiss_icp_loops.py my_bag out
    evo_ape tum groundtruth.txt out/before.txt --align
    evo_ape tum groundtruth.txt out/after.txt --align

The bag needs images, camera_info, and depth of the images' size. Both trajectories hold the
camera's optical frame, in TUM format.
"""

import argparse
import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import gtsam
import numpy as np
from kiss_icp.config import KISSConfig
from kiss_icp.kiss_icp import KissICP

import vpr_ros

# These only read the bag and write the results. A host has its own ways to do that.
from vpr_ros.core.frame import Frame
from vpr_ros.io.recording import open_recording
from vpr_ros.io.trajectories import write_tum

MAX_RANGE_M = 8.0  # about as far as a depth camera sees
VOXEL_M = MAX_RANGE_M / 100  # KISS-ICP's own rule
FIRST_GUESS_ERROR_M = 0.1  # KISS-ICP starts at 2 m, which suits a car and spans a whole room.
PIXEL_STRIDE = 4  # More points would only fall into the same voxels.
# KISS-ICP gives no covariance. This is about its error from one frame to the next.
STEP_SIGMA_RAD = 0.01
STEP_SIGMA_M = 0.02


@dataclass
class Run:
    """A keyframe's key is its place in the first two lists."""

    stamps_ns: list[int] = field(default_factory=list)
    odom_T_cameras: list[np.ndarray] = field(default_factory=list)
    closures: dict[tuple[int, int], vpr_ros.RelativePose] = field(default_factory=dict)


def kiss_icp() -> KissICP:
    config = KISSConfig(
        data={"max_range": MAX_RANGE_M, "deskew": False},
        mapping={"voxel_size": VOXEL_M},
        adaptive_threshold={"initial_threshold": FIRST_GUESS_ERROR_M},
        registration={"max_num_threads": 1},  # Threads would make each run a little different.
    )
    return KissICP(config)


def point_cloud(depth: np.ndarray, calibration: vpr_ros.Calibration) -> np.ndarray:
    """(N, 3) points in the optical frame, from (H, W) metres."""
    height, width = depth.shape
    if (width, height) != calibration.size:
        raise vpr_ros.InputError("the depth must have the size of the image")
    rows, columns = np.mgrid[:height:PIXEL_STRIDE, :width:PIXEL_STRIDE].reshape(2, -1)
    on_plane = calibration.normalize(np.column_stack([columns, rows]))
    rays = np.column_stack([on_plane, np.ones(len(on_plane))])
    points = rays * depth[rows, columns, None]
    return points[np.isfinite(points).all(axis=1)]


def motion_by_odometry(previous: Frame, frame: Frame) -> np.ndarray | None:
    """previous_T_camera, if the bag has odometry and the camera's mounting."""
    if any(each.odom_T_base is None or each.base_T_camera is None for each in (previous, frame)):
        return None
    odom_T_previous = previous.odom_T_base @ previous.base_T_camera
    odom_T_camera = frame.odom_T_base @ frame.base_T_camera
    return np.linalg.inv(odom_T_previous) @ odom_T_camera


def track(frames: Iterable[Frame], detector: vpr_ros.LoopDetector, use_odometry: bool) -> Run:
    host = kiss_icp()
    run = Run()
    previous = None
    for frame in frames:
        if frame.depth is None or frame.calibration is None:
            continue
        depth = frame.depth()

        # KISS-ICP expects the last motion again. Frames that are far apart need a better guess.
        if use_odometry and previous is not None:
            guess = motion_by_odometry(previous, frame)
            if guess is not None:
                host.last_delta = guess
        host.register_frame(point_cloud(depth, frame.calibration), timestamps=np.empty(0))
        previous = frame

        result = detector.add(
            frame.image(),
            frame.stamp_ns,
            key=len(run.stamps_ns),
            calibration=frame.calibration,
            depth=depth,
            odom_T_base=host.last_pose,
            base_T_camera=np.eye(4),  # The host's poses are those of the camera itself.
        )
        run.stamps_ns.append(frame.stamp_ns)
        run.odom_T_cameras.append(host.last_pose)

        for closure in result.closures:
            if closure.pose.kind is vpr_ros.PoseKind.METRIC:
                run.closures[closure.match_key, closure.query_key] = closure.pose
        for closure in result.retractions:
            run.closures.pop((closure.match_key, closure.query_key), None)
    return run


def closure_noise(pose: vpr_ros.RelativePose) -> gtsam.noiseModel.Base:
    """Ours is translation first, in the match's axes. GTSAM's is rotation first, in the query's."""
    query_R_match = pose.match_T_query[:3, :3].T
    zeros = np.zeros((3, 3))
    jacobian = np.block([[zeros, query_R_match], [query_R_match, zeros]])
    return gtsam.noiseModel.Gaussian.Covariance(jacobian @ pose.covariance @ jacobian.T)


def optimize(run: Run) -> list[np.ndarray]:
    """The corrected pose of each keyframe. The first stays where it is."""
    poses = [gtsam.Pose3(matrix) for matrix in run.odom_T_cameras]
    initial = gtsam.Values()
    for key, pose in enumerate(poses):
        initial.insert(key, pose)

    graph = gtsam.NonlinearFactorGraph()
    graph.add(gtsam.NonlinearEqualityPose3(0, poses[0]))
    step_noise = gtsam.noiseModel.Diagonal.Sigmas(np.repeat([STEP_SIGMA_RAD, STEP_SIGMA_M], 3))
    for key, (start, end) in enumerate(itertools.pairwise(poses)):
        graph.add(gtsam.BetweenFactorPose3(key, key + 1, start.between(end), step_noise))
    for (match_key, query_key), pose in run.closures.items():
        measured = gtsam.Pose3(pose.match_T_query)
        graph.add(gtsam.BetweenFactorPose3(match_key, query_key, measured, closure_noise(pose)))

    solution = gtsam.LevenbergMarquardtOptimizer(graph, initial).optimize()
    return [solution.atPose3(key).matrix() for key in range(len(poses))]


def main() -> None:
    parser = argparse.ArgumentParser(description="Close the loops of KISS-ICP.")
    parser.add_argument("bag", type=Path)
    parser.add_argument("out", type=Path, help="folder for before.txt and after.txt")
    parser.add_argument("--no-odometry", action="store_true", help="give KISS-ICP only the depth")
    args = parser.parse_args()

    frames = open_recording(args.bag).frames()
    with vpr_ros.LoopDetector() as detector:
        run = track(frames, detector, use_odometry=not args.no_odometry)
    if not run.stamps_ns:
        raise vpr_ros.InputError(f"no image of {args.bag} has both depth and camera_info")

    args.out.mkdir(parents=True, exist_ok=True)
    write_tum(args.out / "before.txt", run.stamps_ns, run.odom_T_cameras)
    write_tum(args.out / "after.txt", run.stamps_ns, optimize(run))
    print(f"{len(run.stamps_ns)} keyframes, {len(run.closures)} metric closures")


if __name__ == "__main__":
    try:
        main()
    except vpr_ros.VprError as error:
        sys.exit(f"error: {error}")
