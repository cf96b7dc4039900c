"""What every kind of recording is asked for, and what it offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vpr_ros.core.durations import to_seconds
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame

DEFAULT_FPS = 1.0  # of images without stamps, which are mostly spaced like keyframes


@dataclass(frozen=True)
class InputOptions:
    """A topic is "" for automatic, or "none" for off."""

    start_s: float = 0.0  # from the first image, inclusive
    end_s: float | None = None  # exclusive
    image_topics: tuple[str, ...] = ()  # one for each camera
    camera_info_topic: str = ""
    depth_topic: str = ""
    right_topic: str = ""
    odom_topic: str = ""
    fix_topic: str = ""
    zone_topic: str = ""
    fps: float | None = None  # of a plain folder; None takes the stamps in its names, if any
    tolerance_s: float = 0.02  # between the stamps of an image and of what is paired with it
    rectified: str = "auto"  # or "yes" or "no"
    base_frame: str = ""
    odom_frame: str = ""  # of odometry on tf
    mountings: Mapping[int, np.ndarray] = field(default_factory=dict)  # base_T_camera, by camera
    depth_scale: float = 0.0  # metres for each unit; 0 for the usual unit of the format

    def __post_init__(self) -> None:
        end_s = math.inf if self.end_s is None else self.end_s
        if not 0 <= self.start_s < end_s:
            raise InputError(
                f"--start ({self.start_s}) must be at least 0, and less than --end ({self.end_s})"
            )
        if self.fps is not None and not 1e-3 <= self.fps <= 1e6:
            raise InputError(f"--fps must be between 0.001 and 1000000, not {self.fps}")
        if self.rectified not in ("auto", "yes", "no"):
            raise InputError(f"rectified must be auto, yes or no, not {self.rectified!r}")

    @property
    def is_trimmed(self) -> bool:
        return self.start_s > 0 or self.end_s not in (None, math.inf)

    def includes(self, elapsed_ns: int) -> bool:
        """An image that is stamped before the first one counts as at the start."""
        seconds = to_seconds(max(elapsed_ns, 0))
        return self.start_s <= seconds and (self.end_s is None or seconds < self.end_s)

    def nothing_in_range(self, duration_ns: int) -> InputError:
        span_s = to_seconds(duration_ns)
        return InputError(
            f"no image lies between --start and --end: the images span {span_s:.3f} s"
        )


class Recording(ABC):
    """A source of frames. Each kind of recording is a subclass."""

    path: Path
    camera_count = 1
    frame_count: int | None = None  # None if it is not known before reading

    @abstractmethod
    def frames(self) -> Iterator[Frame]:
        """Every image in recorded order, from the start at each call.

        The loader of a bad image raises BadMessage.
        """

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What the user should know about this input.

        The list is complete once `frames` has been read to its end.
        """
