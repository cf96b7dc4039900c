"""A video file as a recording. Stamps count from its first frame."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame
from vpr_ros.io.images.decoding import check_size
from vpr_ros.io.options import DEFAULT_FPS, InputOptions, Recording

# FFmpeg plays a text file as a video with this codec.
_TEXT_FOURCC = int.from_bytes(b"ansi", "little")


class VideoRecording(Recording):
    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path = path
        self._options = options
        self._notes: list[str] = []

        video = self._open()
        try:
            self._check_playable(video)
            self._stated_count = int(max(video.get(cv2.CAP_PROP_FRAME_COUNT), 0))
            stated_fps = video.get(cv2.CAP_PROP_FPS)
        finally:
            video.release()

        fps = stated_fps if stated_fps > 0 else options.fps or DEFAULT_FPS
        self._period_ns = round(NS_PER_S / fps)
        if self._stated_count and not options.is_trimmed:
            self.frame_count = self._stated_count

    @property
    def notes(self) -> list[str]:
        return self._notes

    def frames(self) -> Iterator[Frame]:
        video = self._open()
        stamp_ns = -self._period_ns
        count = 0
        found_any = False
        try:
            while video.grab():
                stamp_ns = self._stamp_after(stamp_ns, video) if count else 0
                count += 1
                if self._options.includes(stamp_ns):
                    found_any = True
                    _, pixels = video.retrieve()
                    yield Frame(stamp_ns, image=partial(np.asarray, pixels))
                elif found_any:
                    return
        finally:
            video.release()

        if not found_any:
            raise self._options.nothing_in_range(stamp_ns)
        if count < self._stated_count - 1:
            note = f"{self.path.name} ends after {count} of its {self._stated_count} frames"
            self._notes = [note]

    def _stamp_after(self, previous_ns: int, video: "cv2.VideoCapture") -> int:
        """The stamp that the video states, or one period on if that does not advance."""
        stated_us = round(video.get(cv2.CAP_PROP_POS_MSEC) * 1000)
        stated_ns = stated_us * 1000
        return stated_ns if stated_ns > previous_ns else previous_ns + self._period_ns

    def _check_playable(self, video: "cv2.VideoCapture") -> None:
        fourcc = int(video.get(cv2.CAP_PROP_FOURCC)) if video.isOpened() else 0
        is_text = self.path.suffix.lower() == ".txt" or fourcc == _TEXT_FOURCC
        if is_text or not video.isOpened():
            raise InputError(
                f"{self.path} is not a bag (.mcap, .db3, .bag), a folder of images "
                "or a readable video"
            )

        width = int(video.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
        check_size(width, height)
        if not video.grab():
            raise InputError(f"{self.path} holds no frame that can be decoded")

    def _open(self) -> "cv2.VideoCapture":
        return cv2.VideoCapture(str(self.path.resolve()))
