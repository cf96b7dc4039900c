"""Rigid transforms as 4x4 matrices. Six-vectors and covariances put translation first, as ROS does."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation


def rigid(rotation: np.ndarray, translation: np.ndarray | Sequence[float]) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def from_xyz_quat(values: np.ndarray | Sequence[float]) -> np.ndarray:
    """The transform of (x, y, z, qx, qy, qz, qw). Raises ValueError on a zero quaternion."""
    return rigid(Rotation.from_quat(values[3:]).as_matrix(), values[:3])


def to_xyz_quat(pose: np.ndarray) -> list[float]:
    return [*pose[:3, 3].tolist(), *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()]


def inverse(pose: np.ndarray) -> np.ndarray:
    return rigid(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def between(world_T_a: np.ndarray, world_T_b: np.ndarray) -> np.ndarray:
    """Return a_T_b."""
    return inverse(world_T_a) @ world_T_b


def apply(a_T_b: np.ndarray, points_in_b: np.ndarray) -> np.ndarray:
    return points_in_b @ a_T_b[:3, :3].T + a_T_b[:3, 3]


def distance_m(pose: np.ndarray) -> float:
    return float(np.linalg.norm(pose[:3, 3]))


def angle_rad(pose: np.ndarray) -> float:
    return float(np.arccos(np.clip((np.trace(pose[:3, :3]) - 1) / 2, -1, 1)))


def interpolate(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    turn = Rotation.from_matrix(start[:3, :3].T @ end[:3, :3]).as_rotvec()
    rotation = start[:3, :3] @ Rotation.from_rotvec(fraction * turn).as_matrix()
    return rigid(rotation, (1 - fraction) * start[:3, 3] + fraction * end[:3, 3])


def skew(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def perturb(pose: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """Move a pose by a six-vector in the ROS convention: along and about the fixed axes of its parent frame."""
    return rigid(
        Rotation.from_rotvec(delta[3:]).as_matrix() @ pose[:3, :3], pose[:3, 3] + delta[:3]
    )


def difference(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The six-vector with which `perturb` turns `pose` into `other`."""
    turn = Rotation.from_matrix(other[:3, :3] @ pose[:3, :3].T).as_rotvec()
    return np.concatenate([other[:3, 3] - pose[:3, 3], turn])


def compose_covariance(
    a_T_b: np.ndarray, b_T_c: np.ndarray, covariance: np.ndarray, c_T_d: np.ndarray
) -> np.ndarray:
    """The covariance of a_T_b @ b_T_c @ c_T_d, given that of b_T_c and taking the other two as exact."""
    lever = np.eye(6)
    lever[:3, 3:] = -skew(b_T_c[:3, :3] @ c_T_d[:3, 3])
    jacobian = np.kron(np.eye(2), a_T_b[:3, :3]) @ lever
    return jacobian @ covariance @ jacobian.T
