"""The motions that the camera saw beside those of odometry, and how far the two differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core.odometry import flat_up, off_the_floor
from vpr_ros.core.transforms import distance_m
from vpr_ros.geometry.joint_fit import FittedMotion
from vpr_ros.health.samples import MAX_DEPTH_MISFIT, Sample

# What sound odometry and a sound mounting may differ from the images by, in one motion. In its
# turn, that is a fixed part, a share of the turn, and the drift of wheels without a gyroscope.
_TURN_SIGMA_RAD = np.radians(0.3)
_TURN_SIGMA_SHARE = 0.03
_DRIFT_RAD_PER_M = 0.007
_MAX_DRIFT_RAD = np.radians(1.5)  # Odometry in too small a unit would otherwise excuse any turn.
_DIRECTION_SIGMA = 0.05
# The direction of a short move is vague: this share of the distance to the scene is noise.
_SHIFT_SIGMA_SHARE = 0.004
_TILT_RAD = 0.3  # that a body with flat odometry may have, as on a ramp
_HALF_WEIGHT_SIGMAS = 2
FROZEN_M = 1e-6  # Odometry that moves less has not moved at all, in whatever unit.
_MIN_LENGTH = 1e-9  # prevents a division by zero


@dataclass(frozen=True)
class Moves:
    """M motions, each along the axes of the camera at its start."""

    turns: np.ndarray  # (M, 3) rotation vectors
    shifts: np.ndarray  # (M, 3)

    @staticmethod
    def of(poses: Sequence[np.ndarray] | np.ndarray) -> "Moves":
        stacked = np.array(poses)
        return Moves(Rotation.from_matrix(stacked[:, :3, :3]).as_rotvec(), stacked[:, :3, 3])

    @property
    def angles(self) -> np.ndarray:
        return np.linalg.norm(self.turns, axis=1)

    @property
    def lengths(self) -> np.ndarray:
        return np.linalg.norm(self.shifts, axis=1)

    @property
    def directions(self) -> np.ndarray:
        return self.shifts / np.maximum(self.lengths, _MIN_LENGTH)[:, None]

    def in_axes(self, old_R_new: np.ndarray) -> "Moves":
        """A reflection also reverses the sense of a turn."""
        return Moves(np.linalg.det(old_R_new) * self.turns @ old_R_new, self.shifts @ old_R_new)


@dataclass(frozen=True)
class Comparison:
    samples: list[Sample]
    seen: Moves  # Its shifts are shares of the distance to the scene.
    driven: Moves
    scenes_m: np.ndarray  # (M,): that distance by depth; NaN where depth had no part
    turn_sigmas: np.ndarray  # (M,)
    direction_sigmas: np.ndarray  # (M,)

    def with_driven(self, driven: Moves) -> "Comparison":
        return replace(self, driven=driven)

    def on_the_floor(self) -> "Comparison":
        """Without what the camera saw of height and tilt. It is itself unless odometry is flat."""
        ups = [flat_up(each.start, each.end) for each in self.samples]
        if any(up is None for up in ups):
            return self
        changes = np.hstack([self.seen.shifts, self.seen.turns])
        left_out = off_the_floor(changes, np.array(ups))
        shifts, turns = np.hsplit(changes - left_out, 2)
        seen = Moves(turns, shifts)

        # The body's own tilt is unknown, so some of what is left out belongs on the floor. And as
        # the body rocks, it swings the camera about its base.
        rises, tilts = (np.linalg.norm(each, axis=1) for each in np.hsplit(left_out, 2))
        mountings = (each.start.base_T_camera for each in self.samples)
        arms_m = np.array([distance_m(each) for each in mountings if each is not None])
        swings = tilts * arms_m / np.maximum(self.driven.lengths, FROZEN_M)
        lengths = np.maximum(seen.lengths, _MIN_LENGTH)
        own_sigmas = self.direction_sigmas * self.seen.lengths / lengths
        direction_sigmas = np.linalg.norm([own_sigmas, swings, _TILT_RAD * rises / lengths], axis=0)
        return replace(
            self,
            seen=seen,
            turn_sigmas=np.hypot(self.turn_sigmas, _TILT_RAD * tilts),
            direction_sigmas=direction_sigmas,
        )

    @property
    def turn_errors(self) -> np.ndarray:
        return np.linalg.norm(self.seen.turns - self.driven.turns, axis=1)

    @property
    def direction_errors(self) -> np.ndarray:
        """Chords between unit vectors, which are about radians."""
        return np.linalg.norm(self.seen.directions - self.driven.directions, axis=1)

    @property
    def misses(self) -> np.ndarray:
        """(2, M): the errors of turn and of direction, in standard deviations."""
        by_turn = self.turn_errors / self.turn_sigmas
        return np.array([by_turn, self.direction_errors / self.direction_sigmas])

    @property
    def weights(self) -> np.ndarray:
        """(2, M): 1 for a turn or a direction that agrees, and near 0 for one that is far off."""
        return 1 / (1 + (self.misses / _HALF_WEIGHT_SIGMAS) ** 2)

    @property
    def costs(self) -> np.ndarray:
        return -np.log(self.weights).sum(0)


def compare(samples: Sequence[Sample]) -> Comparison | None:
    """Of the samples that have odometry and a reliable motion. None if there are none."""
    usable = [each for each in samples if each.is_reliable and each.driven is not None]
    if not usable:
        return None
    motions = [best_motion(each) for each in usable]
    driven = Moves.of([each.driven for each in usable if each.driven is not None])
    fitted = Moves.of([motion.a_T_b for motion in motions])
    covariances = np.array([motion.covariance for motion in motions])

    nearness = []
    scenes_m = []
    for sample, motion in zip(usable, motions, strict=True):
        nearness.append(max(np.median(motion.inverse_depths[sample.inliers]), _MIN_LENGTH))
        scenes_m.append(sample.scene_m / nearness[-1] if motion is sample.by_depth else np.nan)
    seen = Moves(fitted.turns, fitted.shifts * np.array(nearness)[:, None])

    drift_rad = np.minimum(_DRIFT_RAD_PER_M * driven.lengths, _MAX_DRIFT_RAD)
    turn_variances = np.linalg.eigvalsh(covariances[:, 3:, 3:])[:, -1]
    turn_variances += _TURN_SIGMA_RAD**2 + (_TURN_SIGMA_SHARE * seen.angles) ** 2 + drift_rad**2

    across = np.eye(3) - fitted.directions[:, :, None] * fitted.directions[:, None]
    sideways = np.linalg.eigvalsh(across @ covariances[:, :3, :3] @ across)[:, -1]
    direction_variances = sideways / np.maximum(fitted.lengths, _MIN_LENGTH) ** 2
    direction_variances += (_SHIFT_SIGMA_SHARE / np.maximum(seen.lengths, _MIN_LENGTH)) ** 2
    direction_variances += _DIRECTION_SIGMA**2
    sigmas = np.sqrt([turn_variances, direction_variances])
    return Comparison(usable, seen, driven, np.array(scenes_m), *sigmas)


def best_motion(sample: Sample) -> FittedMotion:
    if sample.by_depth and sample.depth_misfit < MAX_DEPTH_MISFIT:
        return sample.by_depth
    return sample.by_images
