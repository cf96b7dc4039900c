"""In a replay, decodes and describes later frames while earlier ones are decided.

Only what depends on no other frame is done ahead, so the closures are those of one at a time.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame, Loader
from vpr_ros.core.offload import offloaded
from vpr_ros.core.timing import Stopwatch, timed
from vpr_ros.features.pictures import load_pictures
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.result import Result

_AHEAD_PER_THREAD = 3  # moments. They even out the keyframes that take long to decide.
# Most frames of a video are never decoded. Only after so many keyframes in a row is one expected.
_IN_A_ROW = 3


class _Job:
    """One frame, and the work that is done on it ahead."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.stopwatch = Stopwatch()
        self.done: Future[None] = Future()


class ReadAhead:
    def __init__(self, detector: LoopDetector) -> None:
        self._detector = detector
        self._threads = 1 if detector.config.cpu_share else detector.config.thread_count()
        self._in_a_row = 0
        self._waiting: deque[_Job] = deque()
        self._current: list[_Job] = []
        self._turn = threading.Lock()  # A video's frames must be decoded in their order.

    def moments(self, moments: Iterable[list[Frame]]) -> Iterator[list[Frame]]:
        """The same moments, of which some have a part of their work done."""
        if self._threads == 1:
            yield from moments
            return
        coming = iter(moments)
        begun: deque[list[_Job]] = deque()
        others = ThreadPoolExecutor(self._threads - 1, "read ahead")
        try:
            while True:
                if self._in_a_row >= _IN_A_ROW:
                    for moment in islice(coming, _AHEAD_PER_THREAD * self._threads - len(begun)):
                        begun.append([self._begin(frame, others) for frame in moment])
                self._current = begun.popleft() if begun else []
                current = [self._finished(job) for job in self._current] or next(coming, [])
                if not current:
                    return
                yield current
        finally:
            others.shutdown(cancel_futures=True)

    def follow(self, results: Sequence[Result]) -> list[Result]:
        """Takes what became of the latest moment, and adds the time that was spent ahead."""
        are_keyframes = all(result.keyframe for result in results)
        self._in_a_row = self._in_a_row + 1 if are_keyframes else 0
        if not self._current:
            return list(results)
        return list(map(_charged, results, self._current))

    def _begin(self, frame: Frame, others: ThreadPoolExecutor) -> _Job:
        job = _Job(frame)
        self._waiting.append(job)
        others.submit(self._do_next)
        return job

    def _finished(self, job: _Job) -> Frame:
        """Rather than wait for it, this thread works on the next."""
        while self._waiting and not job.done.done():
            self._do_next()
        job.done.result()
        return job.frame

    def _do_next(self) -> None:
        with self._turn:
            if not self._waiting:
                return
            job = self._waiting.popleft()
            with job.stopwatch.running(), timed("decode"):
                job.frame = _decoded(job.frame)
        pipeline = self._detector.pipeline
        try:
            # A bad image is reported when its turn comes.
            with job.stopwatch.running(), offloaded(pipeline.stand_ins), suppress(BadMessage):
                pictures = load_pictures(pipeline.calibrator.calibrated(job.frame))
                with timed("describe"):
                    pipeline.describer.work_ahead(pictures)
        except Exception as error:
            job.done.set_exception(error)
        else:
            job.done.set_result(None)


def _decoded(frame: Frame) -> Frame:
    return replace(
        frame,
        image=_loaded(frame.image),
        depth=frame.depth and _loaded(frame.depth),
        right_image=frame.right_image and _loaded(frame.right_image),
        done_ahead={},
    )


def _loaded(load: Loader) -> Loader:
    """An error is raised where the result is asked for, as it would be without this."""
    outcome: Future[np.ndarray] = Future()
    try:
        outcome.set_result(load())
    except Exception as error:
        outcome.set_exception(error)
    return outcome.result


def _charged(result: Result, job: _Job) -> Result:
    """As in the node, features and the tree cost nothing while the network runs beside them."""
    if not result.keyframe:
        return result
    ahead_ms = job.stopwatch.stage_ms
    stage_ms = {stage: ms + ahead_ms.get(stage, 0) for stage, ms in result.stage_ms.items()}
    network_ms = ahead_ms.get("describe", 0) - ahead_ms.get("features", 0)
    overlap_ms = min(network_ms, stage_ms.get("features", 0) + stage_ms.get("tree", 0))
    if "describe" in stage_ms:
        stage_ms["describe"] -= overlap_ms
    ms = result.ms + job.stopwatch.total_ms - ahead_ms["decode"] - overlap_ms
    return replace(result, stage_ms=stage_ms, ms=ms)
