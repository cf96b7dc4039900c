"""Rigid transforms as 4x4 matrices.

Six-vectors and covariances put translation first, as ROS does.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation


def rigid(rotation: np.ndarray, translation: np.ndarray | Sequence[float]) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3] = rotation
    pose[:3, 3] = translation
    return pose


def from_xyz_quat(values: np.ndarray | Sequence[float]) -> np.ndarray:
    """The transform of (x, y, z, qx, qy, qz, qw). Raises ValueError on a zero quaternion."""
    return rigid(Rotation.from_quat(values[3:]).as_matrix(), values[:3])


def to_xyz_quat(pose: np.ndarray) -> list[float]:
    return pose[:3, 3].tolist() + _quaternion(pose[:3, :3])


def _quaternion(rotation: np.ndarray) -> list[float]:
    """x, y, z and w. For one matrix, SciPy is far slower."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    # Each row is the quaternion times one of its components. The longest is the most exact.
    rows = [
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    ]
    longest = rows[max(range(4), key=lambda n: rows[n][n])]
    length = math.hypot(*longest)
    return [value / length for value in longest]


def inverse(pose: np.ndarray) -> np.ndarray:
    rotation = pose[:3, :3].T
    return rigid(rotation, -rotation @ pose[:3, 3])


def between(world_T_a: np.ndarray, world_T_b: np.ndarray) -> np.ndarray:
    """Return a_T_b."""
    return inverse(world_T_a) @ world_T_b


def apply(a_T_b: np.ndarray, points_in_b: np.ndarray) -> np.ndarray:
    """Map (N, 3) points from frame b into frame a."""
    rotation = a_T_b[:3, :3]
    return points_in_b @ rotation.T + a_T_b[:3, 3]


def distance_m(pose: np.ndarray) -> float:
    return float(np.linalg.norm(pose[:3, 3]))


def angle_rad(pose: np.ndarray) -> float:
    cosine = (np.trace(pose[:3, :3]) - 1) / 2
    return float(np.arccos(np.clip(cosine, -1, 1)))


def interpolate(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    start_rotation = start[:3, :3]
    turn = Rotation.from_matrix(start_rotation.T @ end[:3, :3]).as_rotvec()
    rotation = start_rotation @ Rotation.from_rotvec(fraction * turn).as_matrix()

    from_start = (1 - fraction) * start[:3, 3]
    from_end = fraction * end[:3, 3]
    return rigid(rotation, from_start + from_end)


def flattened(pose: np.ndarray) -> np.ndarray:
    """Without its height, roll and pitch."""
    yaw = np.arctan2(pose[1, 0], pose[0, 0])
    return rigid(Rotation.from_rotvec([0, 0, yaw]).as_matrix(), [*pose[:2, 3], 0])


def on_floor(map_T_camera: np.ndarray, base_T_camera: np.ndarray | None) -> np.ndarray:
    """Moved so that the camera's base has no height, roll or pitch, if its mounting is known."""
    if base_T_camera is None:
        return map_T_camera
    return flattened(map_T_camera @ inverse(base_T_camera)) @ base_T_camera


def skew(vector: np.ndarray) -> np.ndarray:
    """The matrix of the cross product with `vector`."""
    x, y, z = vector
    return np.array(
        [
            [0.0, -z, y],
            [z, 0.0, -x],
            [-y, x, 0.0],
        ]
    )


def perturb(pose: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """Move a pose by a six-vector as in ROS: along and about the fixed axes of its parent frame."""
    turn, _ = cv2.Rodrigues(np.array(delta[3:], float))  # for one vector, faster than SciPy
    translation = pose[:3, 3] + delta[:3]
    return rigid(turn @ pose[:3, :3], translation)


def difference(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The six-vector with which `perturb` turns `pose` into `other`."""
    shift = other[:3, 3] - pose[:3, 3]
    *axis, cosine = _quaternion(other[:3, :3] @ pose[:3, :3].T)  # of half the angle
    sine = math.hypot(*axis)
    angle = math.copysign(2 * math.atan2(sine, abs(cosine)), cosine)
    return np.array([*shift, *(angle * each / (sine or 1) for each in axis)])


def diagonal_covariance(translation_variance: float, rotation_variance: float) -> np.ndarray:
    """The 6x6 covariance of a pose that is equally uncertain along and about every axis."""
    return np.diag([translation_variance] * 3 + [rotation_variance] * 3)


def compose_covariance(
    a_T_b: np.ndarray, b_T_c: np.ndarray, covariance: np.ndarray, c_T_d: np.ndarray
) -> np.ndarray:
    """The covariance of a_T_b @ b_T_c @ c_T_d, given that of b_T_c. The other two are exact."""
    arm = b_T_c[:3, :3] @ c_T_d[:3, 3]
    lever = np.eye(6)
    lever[:3, 3:] = -skew(arm)
    jacobian = np.kron(np.eye(2), a_T_b[:3, :3]) @ lever
    return jacobian @ covariance @ jacobian.T
