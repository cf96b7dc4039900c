"""Harder versions of a sequence, to show how much margin the default settings leave."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vpr_ros.core.frame import Frame


@dataclass(frozen=True)
class Shot:
    """A frame as it is played, and which frame of which sequence it shows."""

    frame: Frame
    sequence: str
    source_ns: int


Variation = Callable[[list[Shot]], list[Shot]]


def _edited(shots: list[Shot], edit: Callable[[np.ndarray, int], np.ndarray]) -> list[Shot]:
    """Only the images are kept: calibration and odometry would no longer fit, and would make the task easier."""

    def one(frame: Frame) -> Frame:
        return Frame(frame.stamp_ns, lambda: edit(frame.image(), frame.stamp_ns))

    return [replace(shot, frame=one(shot.frame)) for shot in shots]


def _bare(shots: list[Shot]) -> list[Shot]:
    return _edited(shots, lambda image, _: image)


def _second_half(edit: Callable[[np.ndarray, int], np.ndarray]) -> Variation:
    return lambda shots: _bare(shots[: len(shots) // 2]) + _edited(shots[len(shots) // 2 :], edit)


def _reversed(shots: list[Shot]) -> list[Shot]:
    mirror_ns = shots[0].frame.stamp_ns + shots[-1].frame.stamp_ns
    return [
        replace(s, frame=Frame(mirror_ns - s.frame.stamp_ns, s.frame.image)) for s in shots[::-1]
    ]


def _darken(image: np.ndarray, seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).normal(0, 2, image.shape)
    return np.clip(70 * (image / 255) ** 1.5 + noise, 0, 255).astype(np.uint8)


def _overlay(image: np.ndarray, _: int) -> np.ndarray:
    """A richly textured robot body over the bottom fifth, and a caption."""
    image, (height, width) = image.copy(), image.shape[:2]
    body = np.random.default_rng(0).integers(0, 256, (8, 48, *image.shape[2:]), np.uint8)
    image[-(height // 5) :] = cv2.resize(
        body, (width, height // 5), interpolation=cv2.INTER_NEAREST
    )
    cv2.putText(
        image,
        "CAM 01 FRONT REC",
        (5, height // 8),
        0,
        width / 400,
        (255, 255, 255),
        max(width // 250, 1),
    )
    return image


def _with_holes(shots: list[Shot]) -> list[Shot]:
    """Stretches of the first half are missing, so the second keeps leaving the map and coming back."""
    stretch = max(len(shots) // 12, 8)
    return _bare(
        [shot for n, shot in enumerate(shots) if n >= len(shots) // 2 or n // stretch % 2 == 0]
    )


def with_random_holes(shots: list[Shot], seed: int) -> list[Shot]:
    """Played in either direction, with holes of random lengths in the first half, and one half at times thinned."""
    rng, half = np.random.default_rng(seed), len(shots) // 2
    shots = _reversed(shots) if rng.random() < 0.5 else shots
    kept, is_kept, start = np.ones(len(shots), bool), rng.random() < 0.5, 0
    while start < half:
        end = start + int(rng.integers(5, max(14, len(shots) // 14)))
        kept[start : min(end, half)], is_kept, start = is_kept, not is_kept, end
    kept[
        [slice(0), slice(0), slice(0), slice(half, None, 2), slice(0, half, 2)][rng.integers(5)]
    ] = False
    return _bare(list(itertools.compress(shots, kept)))


def joined(sequences: list[list[Shot]]) -> list[Shot]:
    """Unrelated sequences end to end, as one run."""
    shots: list[Shot] = []
    for part in sequences:
        shift_ns = shots[-1].frame.stamp_ns + 10**9 - part[0].frame.stamp_ns if shots else 0
        shots += [
            replace(shot, frame=Frame(shot.frame.stamp_ns + shift_ns, shot.frame.image))
            for shot in part
        ]
    return shots


VARIATIONS: dict[str, Variation] = {
    "mirrored": lambda shots: _edited(shots, lambda image, _: cv2.flip(image, 1)),
    "reversed": _reversed,
    "darkened": _second_half(_darken),
    "blurred": _second_half(lambda image, _: cv2.GaussianBlur(image, (0, 0), image.shape[1] / 160)),
    "thinned": lambda shots: _bare(shots[::2]),
    "overlay": lambda shots: _edited(shots, _overlay),
    "holes": _with_holes,
}
