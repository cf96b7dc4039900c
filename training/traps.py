"""Things that look like a loop and are none, made from any sequence."""

from dataclasses import replace

import cv2
import numpy as np

from training.variations import VARIATIONS, Shot, joined, played_at
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.frame import Frame

# A pair is the range of a uniform draw. The numbers were simply chosen.
_ROUTE_FRAMES = 40  # more than are too recent to be matched
_POSTER_FRAMES = (5, 10)
_POSTER_SHARE = (0.25, 0.5)  # of the view, when it is nearest
_POSTER_FIRST_SIZE = 0.65  # of its side when it is nearest
_POSTER_SWEEP = 0.2  # of the view's width
_LEADER_FRAMES = 80
_LEADER_SHARE = (0.08, 0.3)
_LEADER_SWAY = 0.08  # of the view's width, and of the leader's size
_LEADER_PERIOD_FRAMES = (15, 40)
_JITTER = 0.012  # of the view's sides
_SLOW_FRAMES = 50
_SLOW_INTERVAL_S = (4, 10)
_STALE_FRAMES = (2, 5)
_AFTER_STALE_FRAMES = 10
MIN_FRAMES = _ROUTE_FRAMES + _STALE_FRAMES[1]  # that a sequence needs for these traps


def poster(first: list[Shot], second: list[Shot], picture: np.ndarray, seed: int) -> list[Shot]:
    """One picture hangs on two unrelated routes."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(*_POSTER_FRAMES))
    share = rng.uniform(*_POSTER_SHARE)
    routes = []
    for shots, start in ((first, count), (second, _ROUTE_FRAMES // 2)):
        route = shots[:_ROUTE_FRAMES]
        for number, nearness in enumerate(np.linspace(0, 1, count), start):
            centre = rng.normal((0.5 + _POSTER_SWEEP * (0.5 - nearness), 0.5), _JITTER)
            size = share**0.5 * (_POSTER_FIRST_SIZE + (1 - _POSTER_FIRST_SIZE) * nearness)
            route[number] = _with_picture(route[number], picture, centre, size)
        routes.append(route)
    return joined(routes)


def mirror_image(shots: list[Shot]) -> list[Shot]:
    """A route, and then a wing that is its mirror image."""
    route = shots[:_ROUTE_FRAMES]
    name = mirrored_name(route[0].sequence)
    mirrored = [replace(shot, sequence=name) for shot in VARIATIONS["mirrored"](route)]
    return joined([route, mirrored])


def mirrored_name(sequence: str) -> str:
    return f"{sequence}, mirrored"


def leader(shots: list[Shot], picture: np.ndarray, seed: int) -> list[Shot]:
    """Something travels ahead of the camera."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(*_LEADER_SHARE) ** 0.5
    periods = rng.uniform(*_LEADER_PERIOD_FRAMES, size=2)
    led = []
    for number, shot in enumerate(shots[:_LEADER_FRAMES]):
        aside, nearer = _LEADER_SWAY * np.sin(2 * np.pi * number / periods)
        centre = rng.normal((0.5 + aside, 0.5), _JITTER)
        led.append(_with_picture(shot, picture, centre, size * (1 + nearer)))
    return led


def slow(shots: list[Shot], seed: int) -> list[Shot]:
    """The camera takes so long that what it still sees is no longer recent by the clock."""
    interval_ns = int(np.random.default_rng(seed).integers(*_SLOW_INTERVAL_S)) * NS_PER_S
    return [played_at(shot, n * interval_ns) for n, shot in enumerate(shots[:_SLOW_FRAMES])]


def stale_frames(shots: list[Shot], seed: int) -> list[Shot]:
    """The driver delivers a few old buffers, in place of what the camera sees."""
    count = int(np.random.default_rng(seed).integers(*_STALE_FRAMES))
    played = [played_at(shot, n * NS_PER_S) for n, shot in enumerate(shots)]
    for number in range(count):
        late = played[_ROUTE_FRAMES + number]
        stale = Frame(late.frame.stamp_ns, played[number].frame.image)
        played[_ROUTE_FRAMES + number] = replace(late, frame=stale)
    return played[: _ROUTE_FRAMES + count + _AFTER_STALE_FRAMES]


def _with_picture(shot: Shot, picture: np.ndarray, centre: np.ndarray, size: float) -> Shot:
    """`centre` and `size` are shares of the view's sides. Only the image is kept."""

    def load() -> np.ndarray:
        image = _in_colour(shot.frame.image()).copy()
        sides = np.array(image.shape[1::-1])
        width, height = np.rint(size * sides).astype(int)
        left, top = np.clip(np.rint((centre - size / 2) * sides), 0, sides - (width, height))
        area = np.s_[int(top) : int(top) + height, int(left) : int(left) + width]
        image[area] = cv2.resize(_in_colour(picture), (width, height), interpolation=cv2.INTER_AREA)
        return image

    return replace(shot, frame=Frame(shot.frame.stamp_ns, load))


def _in_colour(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image
