"""In a replay, decodes later frames and runs the network on them while earlier ones are decided.

Neither depends on any other frame, so the closures are those of one frame at a time. Local features
stay behind: they need the GIL so often that a replay would gain nothing.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np

from vpr_ros.core.frame import Frame, Loader
from vpr_ros.features.pictures import load_pictures
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.result import Result

_AHEAD = 3  # moments. They even out the keyframes that take long to decide.
# Most frames of a video are never decoded. Only after so many keyframes in a row is one expected.
_IN_A_ROW = 3


class ReadAhead:
    def __init__(self, detector: LoopDetector) -> None:
        self._calibrator = detector.calibrator
        self._describer = detector.pipeline.describer
        config = detector.config
        self._is_allowed = config.thread_count() > 1 and not config.cpu_share
        self._in_a_row = 0
        self._thread = ThreadPoolExecutor(1, "read ahead")

    def moments(self, moments: Iterable[list[Frame]]) -> Iterator[list[Frame]]:
        """The same moments, of which some have their work begun."""
        coming = iter(moments)
        begun: deque[list[Frame]] = deque()
        try:
            while True:
                if self._is_allowed and self._in_a_row >= _IN_A_ROW:
                    for moment in islice(coming, 1 + _AHEAD - len(begun)):
                        begun.append([self._begin(frame) for frame in moment])
                current = begun.popleft() if begun else next(coming, None)
                if current is None:
                    return
                yield current
        finally:
            self._thread.shutdown(cancel_futures=True)

    def follow(self, results: Sequence[Result]) -> None:
        """Takes what became of each moment."""
        are_keyframes = all(result.keyframe for result in results)
        self._in_a_row = self._in_a_row + 1 if are_keyframes else 0

    def _begin(self, frame: Frame) -> Frame:
        """An error is raised where the result is asked for, as it would be without this."""
        frame = replace(
            frame,
            image=self._started(frame.image),
            depth=frame.depth and self._started(frame.depth),
            right_image=frame.right_image and self._started(frame.right_image),
        )
        if not self._describer.has_network_on_cpu:
            return frame
        calibrated = self._calibrator.calibrated(frame)

        def tokens() -> np.ndarray:
            found = self._describer.tokens(load_pictures(calibrated))
            assert found is not None
            return found

        return replace(frame, tokens=self._started(tokens))

    def _started(self, load: Loader) -> Loader:
        return self._thread.submit(load).result
