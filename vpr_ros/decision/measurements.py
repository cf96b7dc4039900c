"""All that deciding needs to know about one query, as numbers. No image or map is needed after."""

import functools
from dataclasses import dataclass

import numpy as np

from vpr_ros.maps.topology import SAME_PLACE

_NEAR = 0.2  # Candidates with more nearness all lie around the camera, whatever their chains say.

# What is measured between a query and one candidate.
PAIR = np.dtype(
    [
        ("stamp_ns", "<i8"),  # the candidate's
        ("spacing", "<f4"),  # travel from one keyframe of the map to the next, around it
        ("agreement", "<f4"),
        ("likeness", "<f4"),
        ("top_likeness", "<f4"),
        ("mirrored", "<f4"),
        ("is_verified", "?"),  # Its local features were compared. If not, the next three are 0.
        ("inliers", "<f4"),
        ("roll_rad", "<f4"),
        ("extent", "<f4"),
        # Points that the patches guided: those looked for, or 0, and those that fit one motion.
        ("guided_points", "<f4"),
        ("guided_inliers", "<f4"),
        ("is_copy", "?"),  # The camera has delivered this very picture before.
        ("stayed_in_sight", "?"),  # ever since it was stored
        # By how many standard deviations odometry misses it. NaN if odometry cannot say.
        ("odometry_sigmas", "<f4"),
        # From 0 to 1: odometry alone puts the two at one spot, too exactly for it to be a twin.
        ("nearness", "<f4"),
    ]
)


@dataclass(frozen=True, eq=False)
class Measurements:
    stamp_ns: int
    camera: int
    is_first: bool  # of its camera in a session
    step: float  # travel since the previous query; SAME_PLACE or more if it may be anywhere
    has_patches: bool  # False with the vocabulary tree alone
    is_lost_start: bool  # A robot in a given map has only this image to go by.
    # What the previous keyframe shares with the query: as much as this light and texture give.
    neighbour_inliers: int
    neighbour_agreement: float
    # The best agreement with a place that the camera has passed too lately for it to be a match.
    passed_agreement: float
    pairs: np.ndarray  # (N,) of PAIR
    # Signed travel along the map, and inf where nothing joins two keyframes.
    offsets: np.ndarray  # (N, N): from each candidate to each other
    moves: np.ndarray  # (M, N): from each candidate of the previous query to each of these

    @functools.cached_property
    def is_same_place(self) -> np.ndarray:
        """(N, N) bool: whether two candidates show one place, and so are no rivals."""
        is_near = self.pairs["nearness"] > _NEAR
        return (np.abs(self.offsets) <= SAME_PLACE) | np.outer(is_near, is_near)
