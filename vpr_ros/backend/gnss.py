"""Bends a solved pose graph towards the GNSS positions of its keyframes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.backend.optimizer import Optimizer, import_gtsam
from vpr_ros.core.earth import FittedTie, fit_tie
from vpr_ros.core.frame import Fix
from vpr_ros.core.transforms import apply, inverse

# Cauchy's loss halves the weight of a position that is so many sigmas off. It narrows in turns,
# since at first the graph's own drift makes every position look like a stray.
_LOSS_WIDTHS = (100.0, 10.0, 2.0)
_FREE_SIGMA = 1e3  # metres, for what nothing is known of, such as a position's height
_LEVEL_SIGMA = 1e-4  # holds the first keyframe's height and tilt

Poses = dict[Hashable, np.ndarray]  # map_T_camera


@dataclass(frozen=True)
class Pull:
    """A GNSS position in the map's frame."""

    key: Hashable
    position: np.ndarray
    sigma_m: float

    def factor(self, optimizer: Optimizer, loss_width: float = _LOSS_WIDTHS[-1]) -> Any:
        gtsam = import_gtsam()
        noise = gtsam.noiseModel.Diagonal.Sigmas([self.sigma_m, self.sigma_m, _FREE_SIGMA])
        robust = gtsam.noiseModel.Robust(gtsam.noiseModel.mEstimator.Cauchy(loss_width), noise)
        return gtsam.GPSFactor(optimizer.number(self.key), self.position, robust)


@dataclass(frozen=True)
class Bent:
    poses: Poses
    pulls: list[Pull]  # none if the positions say nothing, or contradict the graph


def bent(poses: Poses, edges: list[Edge], anchor: Hashable, fixes: Mapping[Hashable, Fix]) -> Bent:
    """z must be up. The keyframe `anchor` keeps its pose, so the frame stays what it was."""
    keys = [key for key in fixes if key in poses]
    if not keys:
        return Bent(poses, [])

    def fitted_to(solved: Poses) -> FittedTie:
        return fit_tie(np.array([solved[key][:2, 3] for key in keys]), [fixes[key] for key in keys])

    first = fitted_to(poses)
    if not first.has_heading:
        return Bent(poses, [])
    local_xyz = np.pad(first.local_xy, [(0, 0), (0, 1)])

    def pulls_in(map_T_local: np.ndarray) -> list[Pull]:
        return list(map(Pull, keys, apply(map_T_local, local_xyz), first.sigmas_m.tolist()))

    map_T_local = inverse(first.tie.local_T_map.matrix)
    solved = _solved(poses, edges, anchor, pulls_in(map_T_local))
    if fitted_to(solved).fault:
        return Bent(poses, [])
    back = poses[anchor] @ inverse(solved[anchor])
    return Bent({key: back @ pose for key, pose in solved.items()}, pulls_in(back @ map_T_local))


def _solved(poses: Poses, edges: list[Edge], anchor: Hashable, pulls: list[Pull]) -> Poses:
    """The whole graph may slide and turn on the floor."""
    gtsam = import_gtsam()
    optimizer = Optimizer(poses, anchors={})
    sigmas = np.array([_FREE_SIGMA, _FREE_SIGMA, _LEVEL_SIGMA, _LEVEL_SIGMA, _LEVEL_SIGMA, 1])
    held = Edge(None, anchor, poses[anchor], np.diag(sigmas**2))
    noise = gtsam.noiseModel.Gaussian.Covariance(held.gtsam_covariance())
    level = gtsam.PriorFactorPose3(optimizer.number(anchor), gtsam.Pose3(held.a_T_b), noise)

    solution = optimizer.guess(poses)
    for width in _LOSS_WIDTHS:
        factors = [pull.factor(optimizer, width) for pull in pulls]
        solution = optimizer.solve(edges, solution, [level, *factors])
    return {key: optimizer.pose(key, solution) for key in poses}
