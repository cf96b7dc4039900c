"""How much of the view is new, from corners that are followed through a small copy of the video."""

import cv2
import numpy as np

from vpr_ros.features.masks import resize_mask

# Enough corners to read a share from, and far enough apart that they cover the view.
_CORNERS = 60
_CORNER_SPACING_PX = 16
_CORNER_QUALITY = 0.005  # of the strongest, so that a lamp does not outshine the rest
_MIN_CORNERS = 12  # With fewer, the view is too bare to be followed.
# With these, a corner is found within about a tenth of the view from where it is expected.
_WINDOW_PX = (13, 13)
_PYRAMID_LEVELS = 2
_ENOUGH = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.05)  # steps; the last one in px
_MIN_SHIFT_RESPONSE = 0.1  # Unrelated images reach about this by chance.
_FIXED_PX = 1.0  # A corner that never moves further may be on the robot, and cannot leave.
_MAX_RETURN_ERROR_PX = 1.5  # A corner that is followed back must end where it started.
# Local brightness is taken out over this distance, so that a change of exposure loses no corner.
_BRIGHTNESS_PX = (41, 41)
_MID_GREY = 128


class Corners:
    """The corners of one image, and where they are now."""

    def __init__(self, working: np.ndarray, mask: np.ndarray | None) -> None:
        self._image = _small(working)
        if mask is not None:
            mask = resize_mask(mask, self._image.shape[::-1])
        found = cv2.goodFeaturesToTrack(
            self._image, _CORNERS, _CORNER_QUALITY, _CORNER_SPACING_PX, mask=mask
        )
        self._first = np.zeros((0, 2), np.float32) if found is None else found[:, 0]
        self._count = len(self._first)
        self._marked = self._first
        self._now = self._first
        self._has_moved = np.zeros(self._count, bool)

    def follow(self, working: np.ndarray) -> None:
        image = _small(working)
        kept = np.zeros(len(self._now), bool)
        if len(kept) and image.shape == self._image.shape:
            shift = _common_shift(self._image, image)
            moved, is_found = _flow(self._image, image, self._now, shift)
            returned, has_returned = _flow(image, self._image, moved, -shift)
            is_same = np.linalg.norm(returned - self._now, axis=1) < _MAX_RETURN_ERROR_PX
            is_inside = ((moved >= 0) & (moved < image.shape[::-1])).all(axis=1)
            kept = is_found & has_returned & is_same & is_inside
            self._now = moved
        self._image = image
        self._first = self._first[kept]
        self._marked = self._marked[kept]
        self._now = self._now[kept]
        moved_px = np.linalg.norm(self._now - self._first, axis=1)
        self._has_moved = self._has_moved[kept] | (moved_px > _FIXED_PX)

    def new_share(self) -> float:
        """From 0 to 1. Corners leave the view, or draw together as the camera backs away."""
        if self._now is self._first:
            return 0.0
        if len(self._now) < _MIN_CORNERS:
            return 1.0
        gone = self._count - len(self._now)
        moving = self._has_moved
        gone_share = gone / max(gone + moving.sum(), _MIN_CORNERS)
        if moving.sum() < _MIN_CORNERS:
            return float(gone_share)
        area_share = self._now[moving].var(axis=0).sum() / self._first[moving].var(axis=0).sum()
        return float(max(gone_share, 1 - area_share))

    def mark(self) -> None:
        self._marked = self._now

    def shift(self) -> float:
        """How far the corners have moved since `mark`, as a share of the image's width."""
        if not len(self._now):
            return 0.0
        distances_px = np.linalg.norm(self._now - self._marked, axis=1)
        return float(distances_px.mean() / self._image.shape[1])


def _small(working: np.ndarray) -> np.ndarray:
    half = cv2.pyrDown(working)
    return cv2.addWeighted(half, 1, cv2.blur(half, _BRIGHTNESS_PX), -1, _MID_GREY)


def _common_shift(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How the whole image has moved, as when the camera turns."""
    halves = [cv2.pyrDown(image).astype(np.float32) - _MID_GREY for image in (before, after)]
    shift, response = cv2.phaseCorrelate(*halves)
    return 2 * np.array(shift, np.float32) * (response > _MIN_SHIFT_RESPONSE)


def _flow(
    before: np.ndarray, after: np.ndarray, xy: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the (N, 2) points have gone, and whether each was found."""
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        before,
        after,
        xy,
        xy + shift,
        winSize=_WINDOW_PX,
        maxLevel=_PYRAMID_LEVELS,
        criteria=_ENOUGH,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return moved, status[:, 0] > 0
