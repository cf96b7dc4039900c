"""A video file as a recording. Stamps count from its first frame."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame
from vpr_ros.io.images import check_size
from vpr_ros.io.options import InputOptions, Recording


class VideoRecording(Recording):
    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path, self._options = path, options
        self._notes: list[str] = []
        video = self._open()
        try:
            fourcc = int(video.get(cv2.CAP_PROP_FOURCC)) if video.isOpened() else 0
            is_text = path.suffix.lower() == ".txt" or fourcc == int.from_bytes(
                b"ansi", "little"
            )  # FFmpeg plays it
            if is_text or not video.isOpened():
                raise InputError(
                    f"{path} is not a bag (.mcap, .db3, .bag), a folder of images or a readable video"
                )
            check_size(
                int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
            )
            if not video.grab():
                raise InputError(f"{path} holds no frame that can be decoded")
            self._stated_count = int(max(video.get(cv2.CAP_PROP_FRAME_COUNT), 0))
            self._period_ns = round(
                1e9 / (fps if (fps := video.get(cv2.CAP_PROP_FPS)) > 0 else options.fps)
            )
        finally:
            video.release()
        self.frame_count = None if options.is_trimmed else self._stated_count or None

    @property
    def notes(self) -> list[str]:
        return self._notes

    def frames(self) -> Iterator[Frame]:
        video, stamp, count, found = self._open(), -self._period_ns, 0, False
        try:
            while video.grab():
                stated = round(video.get(cv2.CAP_PROP_POS_MSEC) * 1000) * 1000
                stamp = 0 if not count else stated if stated > stamp else stamp + self._period_ns
                count += 1
                if self._options.includes(stamp):
                    found = True
                    yield Frame(stamp, partial(np.asarray, video.retrieve()[1]))
                elif found:
                    return
        finally:
            video.release()
        if not found:
            raise self._options.nothing_in_range(stamp)
        if count < self._stated_count - 1:
            self._notes = [
                f"{self.path.name} ends after {count} of its {self._stated_count} frames"
            ]

    def _open(self) -> "cv2.VideoCapture":
        return cv2.VideoCapture(str(self.path.resolve()))
