"""Writes a pose graph as a g2o file."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.core.transforms import to_xyz_quat

# g2o's rotation error is the quaternion's vector part, which is half the angle.
_HALF_ANGLE = np.diag([1, 1, 1, 0.5, 0.5, 0.5])
_UPPER_TRIANGLE = np.triu_indices(6)


def write_g2o(path: Path, poses: Mapping[Hashable, np.ndarray], edges: Iterable[Edge]) -> None:
    lines = [_line("VERTEX_SE3:QUAT", key, *to_xyz_quat(pose)) for key, pose in poses.items()]
    lines += [_edge_line(edge) for edge in edges]
    path.write_text("".join(lines))


def _edge_line(edge: Edge) -> str:
    information = np.linalg.inv(_HALF_ANGLE @ edge.local_covariance() @ _HALF_ANGLE)
    upper_triangle = information[_UPPER_TRIANGLE].tolist()
    return _line("EDGE_SE3:QUAT", edge.a, edge.b, *to_xyz_quat(edge.a_T_b), *upper_triangle)


def _line(*fields: object) -> str:
    return " ".join(map(str, fields)) + "\n"
