"""Harder versions of a sequence, to show how much margin the default settings leave."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.frame import Frame
from vpr_ros.io.options import Recording

VARIED_UP_TO = 450  # frames; varying a longer sequence would take most of a benchmark's time

# The numbers below were simply chosen, to make the test sequences harder.
_JPEG_QUALITY = 75
_DARK_WHITE = 70  # the grey level that white is darkened to
_DARK_GAMMA = 1.5
_DARK_NOISE = 2  # standard deviation, in grey levels
_WIDTH_PER_BLUR = 160  # the image's width over the blur's standard deviation

_PART_WIDTH = 0.65  # of an image, so that its left and its right part share about half their view

_MAX_ROLL_DEG = 75  # to either side
_ROLL_PERIOD_S = 37  # no multiple of any lap

_HEIGHT_PER_BODY = 5  # the image's height over that of the robot's body
_BODY_CELLS = (8, 48)  # rows and columns of random colours
_CAPTION_MARGIN_PX = 5
_HEIGHT_PER_CAPTION = 8  # the image's height over the distance from its top to the caption's foot
_WIDTH_PER_FONT_SCALE = 400
_WIDTH_PER_STROKE = 250

# The length of a stretch that is kept or left out, in frames. It grows with a long sequence.
_REGULAR_STRETCHES = 12  # in the whole sequence
_SHORTEST_REGULAR_STRETCH = 8
_SHORTEST_RANDOM_STRETCH = 5
_RANDOM_STRETCH_LIMIT = 14  # exclusive; it holds unless the next gives more
_FRAMES_PER_RANDOM_LIMIT = 14  # the sequence's length over the limit
# Which half of a trial with random holes loses every other frame. One entry is drawn.
_THINNED_HALVES = ("none", "none", "none", "second", "first")


@dataclass(frozen=True)
class Shot:
    """A frame as it is played, and which frame of which sequence it shows."""

    frame: Frame
    sequence: str
    source_ns: int


Variation = Callable[[list[Shot]], list[Shot]]
Edit = Callable[[np.ndarray, int], np.ndarray]  # takes an image, and a seed for any noise


def shots_of(recording: Recording, sequence: str) -> list[Shot]:
    """The recording as it is, under the name `sequence`."""
    return [Shot(frame, sequence, frame.stamp_ns) for frame in recording.frames()]


def halves(shots: list[Shot]) -> tuple[list[Shot], list[Shot]]:
    middle = len(shots) // 2
    return shots[:middle], shots[middle:]


def edited(shots: list[Shot], edit: Edit) -> list[Shot]:
    """Only the images are kept.

    Calibration and odometry would no longer fit, and would make the task easier.
    """

    def edited_frame(frame: Frame) -> Frame:
        return Frame(frame.stamp_ns, lambda: edit(frame.image(), frame.stamp_ns))

    return [replace(shot, frame=edited_frame(shot.frame)) for shot in shots]


def images_only(shots: list[Shot]) -> list[Shot]:
    return edited(shots, lambda image, _: image)


def saved_again(shots: list[Shot]) -> list[Shot]:
    """As JPEG, which nobody would see, and which must change no result. The sensors are kept."""

    def load(frame: Frame) -> np.ndarray:
        _, jpeg = cv2.imencode(".jpg", frame.image(), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        return cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED)

    return [
        replace(shot, frame=replace(shot.frame, image=partial(load, shot.frame))) for shot in shots
    ]


def _second_half_edited(shots: list[Shot], edit: Edit) -> list[Shot]:
    first, second = halves(shots)
    return images_only(first) + edited(second, edit)


def played_at(shot: Shot, stamp_ns: int) -> Shot:
    """Only the image is kept."""
    return replace(shot, frame=Frame(stamp_ns, shot.frame.image))


def _reversed(shots: list[Shot]) -> list[Shot]:
    first_ns = shots[0].frame.stamp_ns
    last_ns = shots[-1].frame.stamp_ns
    return [played_at(shot, first_ns + last_ns - shot.frame.stamp_ns) for shot in reversed(shots)]


def _thinned(shots: list[Shot]) -> list[Shot]:
    return images_only(shots[::2])


def _mirror(image: np.ndarray, _seed: int) -> np.ndarray:
    return cv2.flip(image, 1)


def left_part(image: np.ndarray, _seed: int = 0) -> np.ndarray:
    return image[:, : round(_PART_WIDTH * image.shape[1])].copy()


def right_part(image: np.ndarray, _seed: int = 0) -> np.ndarray:
    return image[:, -round(_PART_WIDTH * image.shape[1]) :].copy()


def _shifted(shots: list[Shot]) -> list[Shot]:
    """The first half looks to the left, and the second to the right."""
    first, second = halves(shots)
    return edited(first, left_part) + edited(second, right_part)


def _darken(image: np.ndarray, seed: int) -> np.ndarray:
    dark = _DARK_WHITE * (image / 255) ** _DARK_GAMMA
    noise = np.random.default_rng(seed).normal(0, _DARK_NOISE, image.shape)
    return np.clip(dark + noise, 0, 255).astype(np.uint8)


def _blur(image: np.ndarray, _seed: int) -> np.ndarray:
    sigma_px = image.shape[1] / _WIDTH_PER_BLUR
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def _roll(image: np.ndarray, stamp_ns: int) -> np.ndarray:
    height, width = image.shape[:2]
    phase = 2 * np.pi * stamp_ns / NS_PER_S / _ROLL_PERIOD_S
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), _MAX_ROLL_DEG * np.sin(phase), 1)
    return cv2.warpAffine(image, turn, (width, height))


def _overlay(image: np.ndarray, _seed: int) -> np.ndarray:
    """A richly textured robot body over the bottom fifth, and a caption."""
    image = image.copy()
    height, width, *channels = image.shape

    body_height = height // _HEIGHT_PER_BODY
    cells = np.random.default_rng(0).integers(0, 256, (*_BODY_CELLS, *channels), np.uint8)
    image[-body_height:] = cv2.resize(cells, (width, body_height), interpolation=cv2.INTER_NEAREST)

    cv2.putText(
        image,
        "CAM 01 FRONT REC",
        org=(_CAPTION_MARGIN_PX, height // _HEIGHT_PER_CAPTION),
        fontFace=cv2.FONT_HERSHEY_SIMPLEX,
        fontScale=width / _WIDTH_PER_FONT_SCALE,
        color=(255, 255, 255),
        thickness=max(width // _WIDTH_PER_STROKE, 1),
    )
    return image


def _with_holes(shots: list[Shot]) -> list[Shot]:
    """Stretches of the first half are missing, so the second often leaves the map and returns."""
    stretch = max(len(shots) // _REGULAR_STRETCHES, _SHORTEST_REGULAR_STRETCH)
    first, second = halves(shots)
    kept = []
    for start in range(0, len(first), 2 * stretch):
        kept += first[start : start + stretch]
    return images_only(kept + second)


def with_random_holes(shots: list[Shot], seed: int) -> list[Shot]:
    """Played in either direction, with holes of random lengths in the first half.

    At times one of the halves is also thinned.
    """
    rng = np.random.default_rng(seed)
    if rng.random() < 0.5:
        shots = _reversed(shots)

    middle = len(shots) // 2
    length_limit = max(_RANDOM_STRETCH_LIMIT, len(shots) // _FRAMES_PER_RANDOM_LIMIT)
    is_kept = np.ones(len(shots), bool)
    keeps_stretch = rng.random() < 0.5
    start = 0
    while start < middle:
        length = int(rng.integers(_SHORTEST_RANDOM_STRETCH, length_limit))
        end = min(start + length, middle)
        is_kept[start:end] = keeps_stretch
        keeps_stretch = not keeps_stretch
        start = end

    thinned_half = _THINNED_HALVES[rng.integers(len(_THINNED_HALVES))]
    if thinned_half == "first":
        is_kept[:middle:2] = False
    elif thinned_half == "second":
        is_kept[middle::2] = False
    return images_only(list(itertools.compress(shots, is_kept)))


def joined(sequences: list[list[Shot]]) -> list[Shot]:
    """Unrelated sequences end to end, as one run, with a second between them."""
    shots: list[Shot] = []
    for part in sequences:
        shift_ns = 0
        if shots:
            start_ns = shots[-1].frame.stamp_ns + NS_PER_S
            shift_ns = start_ns - part[0].frame.stamp_ns
        shots += [played_at(shot, shot.frame.stamp_ns + shift_ns) for shot in part]
    return shots


VARIATIONS: dict[str, Variation] = {
    "mirrored": partial(edited, edit=_mirror),
    "reversed": _reversed,
    "darkened": partial(_second_half_edited, edit=_darken),
    "blurred": partial(_second_half_edited, edit=_blur),
    "rolled": partial(_second_half_edited, edit=_roll),
    "shifted": _shifted,
    "thinned": _thinned,
    "overlay": partial(edited, edit=_overlay),
    "holes": _with_holes,
}
