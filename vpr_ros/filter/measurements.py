"""All that deciding needs to know about one query, as numbers. No image or map is needed after."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.maps.topology import SAME_PLACE

_NEAR = 0.2  # Candidates with more nearness all lie around the camera, whatever their chains say.

# What is measured between a query and one candidate. What has not been measured is NaN.
PAIR = np.dtype(
    [
        ("stamp_ns", "<i8"),  # the candidate's
        ("is_recent", "?"),  # too recent for a closure
        ("spacing", "<f4"),  # travel from one keyframe of the map to the next, around it
        ("is_small", "?"),  # One of the two images is too small to be checked by its points.
        ("stayed_in_sight", "?"),  # ever since it was stored
        # By the patches: see PatchMatch.
        ("agreement", "<f4"),
        ("likeness", "<f4"),
        ("contradicted", "<f4"),
        ("mirrored", "<f4"),
        # By the local features: see Verification and Proof.
        ("inliers", "<f4"),
        ("roll_rad", "<f4"),
        ("confirmed", "<f4"),
        ("coverage", "<f4"),
        ("is_copy", "?"),  # The camera has delivered this very picture before.
        # By points that the patches guided: those looked for, and those that fit one motion.
        ("guided_points", "<f4"),
        ("guided_inliers", "<f4"),
        ("relighting", "<f4"),
        # By anything but the images: see Prior.
        ("prior_sigmas", "<f4"),
        ("nearness", "<f4"),
    ]
)


@dataclass(frozen=True, eq=False)
class Measurements:
    stamp_ns: int
    camera: int  # or the first of a rig
    is_first: bool  # of its camera in a session
    step: float  # travel since the previous query; SAME_PLACE or more if it may be anywhere
    is_lost_start: bool  # A robot in a given map has only this image to go by.
    pairs: np.ndarray  # (N,) of PAIR
    # Signed travel along the map, and inf where nothing joins two keyframes.
    offsets: np.ndarray  # (N, N): from each candidate to each other
    moves: np.ndarray  # (M, N): from each candidate of the previous query to each of these
    seen_by: np.ndarray | None = None  # (N,): of a rig, the camera that each was compared with

    def only(self, rows: np.ndarray) -> "Measurements":
        offsets = self.offsets[np.ix_(rows, rows)]
        moves = self.moves[:, rows]
        return replace(self, pairs=self.pairs[rows], offsets=offsets, moves=moves, seen_by=None)

    @functools.cached_property
    def is_same_place(self) -> np.ndarray:
        """(N, N) bool: whether two candidates show one place, and so are no rivals."""
        is_near = self.pairs["nearness"] > _NEAR
        return (np.abs(self.offsets) <= SAME_PLACE) | np.outer(is_near, is_near)
