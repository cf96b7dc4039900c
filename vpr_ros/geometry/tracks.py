"""Follows matched points over several views, and triangulates each once from all that see it.

A landmark is kept as (u, v, 1 / z) in the first view that sees it, which also serves a distant one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from vpr_ros.features.local import LocalFeatures
from vpr_ros.geometry.bundle import INLIER_ERROR, measured_sigmas, on_unit_plane, point_covariances

_ITERATIONS = 5
_MIN_DEPTH_RATIO = 1e-3  # prevents a division by zero

# For two views by their numbers, (N, 2) rows of the points that match.
Matches = Mapping[tuple[int, int], np.ndarray]


@dataclass(frozen=True)
class Sightings:
    """An entry for each point of each view, in the order of the views."""

    landmark: np.ndarray
    view: np.ndarray
    row: np.ndarray  # among the view's points
    values: np.ndarray  # (N, 3): the ray and the inverse depth, which may be NaN
    sigmas: np.ndarray  # (N, 3)

    def only(self, chosen: np.ndarray) -> "Sightings":
        """With the landmarks numbered anew."""
        _, landmark = np.unique(self.landmark[chosen], return_inverse=True)
        others = (self.view, self.row, self.values, self.sigmas)
        return Sightings(landmark, *(each[chosen] for each in others))

    def matched(self) -> "Sightings":
        """Of the landmarks that several views see."""
        return self.only(self.counts[self.landmark] > 1)

    @property
    def first(self) -> np.ndarray:
        """For each landmark, the entry of its first sighting."""
        return np.unique(self.landmark, return_index=True)[1]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.landmark)


@dataclass(frozen=True)
class Landmarks:
    """An entry for each landmark."""

    view: np.ndarray  # the first that sees it
    rays: np.ndarray  # (L, 2), in that view
    inverse_depths: np.ndarray
    inverse_depth_sigmas: np.ndarray
    is_sound: np.ndarray  # It lies in front, and no sighting contradicts it.

    def has_depth_within(self, share: float) -> np.ndarray:
        return self.is_sound & (self.inverse_depth_sigmas < share * self.inverse_depths)

    def positions(self, world_T_views: np.ndarray) -> np.ndarray:
        """(L, 3), and NaN for those that are not sound."""
        in_view = (
            on_unit_plane(self.rays) / np.where(self.is_sound, self.inverse_depths, np.nan)[:, None]
        )
        poses = world_T_views[self.view]
        return np.einsum("lij,lj->li", poses[:, :3, :3], in_view) + poses[:, :3, 3]


def follow(views: Sequence[LocalFeatures], matches: Matches) -> Sightings:
    """A point without a match is a landmark by itself."""
    counts = [len(each.points) for each in views]
    starts = np.cumsum([0, *counts])
    links = [pairs + starts[list(ends)] for ends, pairs in matches.items()]
    one, other = np.vstack([np.zeros((0, 2), int), *links]).T
    graph = coo_matrix((np.ones(len(one)), (one, other)), (starts[-1], starts[-1]))
    _, landmark = connected_components(graph, directed=False)

    view = np.repeat(np.arange(len(views)), counts)
    values = [np.column_stack([each.points["ray"], each.points["inverse_depth"]]) for each in views]
    sigmas = [measured_sigmas(each.points, each.focal_px) for each in views]
    row = np.arange(len(view)) - starts[view]
    return Sightings(landmark, view, row, np.vstack(values).astype(float), np.vstack(sigmas))


def triangulate(sightings: Sightings, world_T_views: np.ndarray) -> Landmarks:
    """By Gauss-Newton steps for all landmarks at once. The (V, 4, 4) poses count as exact."""
    first = sightings.first
    own = sightings.landmark
    first_view = sightings.view[first]
    seen_T_first = np.linalg.inv(world_T_views)[sightings.view] @ world_T_views[first_view[own]]
    # A landmark as a view sees it is `slopes @ point + offsets`, divided by its depth in the first.
    slopes = seen_T_first[:, :3][:, :, [0, 1, 3]]
    offsets = seen_T_first[:, :3, 2]

    weights = np.nan_to_num(np.isfinite(sightings.values) / sightings.sigmas)
    measured = np.nan_to_num(sightings.values)
    totals = coo_matrix(
        (np.ones(len(own)), (own, np.arange(len(own)))), (len(first), len(own))
    ).tocsr()
    points = measured[first]
    for _ in range(_ITERATIONS):
        predicted, derivatives = _project(points[own], slopes, offsets)
        residuals = weights * (predicted - measured)
        jacobians = weights[..., None] * derivatives
        information = totals @ (jacobians.swapaxes(1, 2) @ jacobians).reshape(-1, 9)
        covariances = point_covariances(information.reshape(-1, 3, 3))
        gradients = totals @ np.einsum("nri,nr->ni", jacobians, residuals)
        points -= np.einsum("lij,lj->li", covariances, gradients)

    is_contradicted = totals @ ((residuals**2).sum(1) > INLIER_ERROR) > 0
    sigmas = np.sqrt(np.abs(covariances[:, 2, 2]))
    is_sound = ~is_contradicted & (points[:, 2] > 0)
    return Landmarks(first_view, points[:, :2], points[:, 2], sigmas, is_sound)


def _project(
    points: np.ndarray, slopes: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) rays and inverse depths in each sighting's view, and their (N, 3, 3) derivatives."""
    in_view = np.einsum("nij,nj->ni", slopes, points) + offsets
    scale = 1 / np.maximum(in_view[:, 2:], _MIN_DEPTH_RATIO)
    predicted = np.column_stack([in_view[:, :2], points[:, 2]]) * scale

    by_numerator = slopes.copy()
    by_numerator[:, 2] = (0, 0, 1)
    by_depth = predicted[:, :, None] * slopes[:, 2:]
    return predicted, (by_numerator - by_depth) * scale[..., None]
