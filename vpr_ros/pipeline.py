"""image → keyframe? → describe → retrieve → verify → filter over time → closures, and into the map.

The node, the evaluator and the command line all drive this one object. It knows image stamps, never the wall clock.
"""

import secrets
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometer
from vpr_ros.core.timing import Stopwatch
from vpr_ros.decision.candidates import SAME_PLACE
from vpr_ros.decision.decider import Detector
from vpr_ros.decision.search import WORD_CANDIDATES
from vpr_ros.execution.libraries import tune_process
from vpr_ros.features.appearance import MIN_STEP
from vpr_ros.features.describer import Describer
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.selection import Selected, Selector
from vpr_ros.features.view import View
from vpr_ros.maps import poses
from vpr_ros.maps.place_map import PlaceMap, Ranking
from vpr_ros.result import Result

_MIN_TRAVEL = (
    6.0  # However slow the robot, a keyframe stays recent until the view has moved on this far.
)


class Pipeline:
    def __init__(self, config: Config) -> None:
        tune_process()
        self.config = config
        self.describer = Describer(config)
        self.overlap = config.thread_count() > 1  # whether local features run beside the network
        self.places = PlaceMap(config, self.describer.signature)
        if config.localize_only and poses.is_outdated(self.places.file) and poses.can_optimize():
            poses.optimize(self.places.file)
        self._selector = Selector(config, self.describer.mask)
        self._helper = ThreadPoolExecutor(1, "local features")
        self.session = Session(0, 0, config.robot)  # until the first keyframe
        self._odometer: Odometer | None = None
        self._detectors: dict[int, Detector] = {}
        self._unstored = 0  # keyframes that were only localized; their ids follow the map's

    def process(self, frame: Frame) -> Result:
        """After an error, the map is sound and the next frame can follow."""
        selected = self._selector.select(frame)
        return self._try_keyframe(selected) if isinstance(selected, Selected) else selected

    def process_batch(self, frames: Sequence[Frame]) -> list[Result]:
        """Like `process` for each frame, but the network sees all their keyframes at once."""
        entries = [self._selector.select(frame) for frame in frames]
        chosen = [entry for entry in entries if isinstance(entry, Selected)]
        watch = Stopwatch()
        tokens = iter(
            self.describer.tokens([s.image for s in chosen], [s.frame.camera for s in chosen])
            if chosen
            else ()
        )
        watch.lap("network")
        share_ms = watch.ms["network"] / max(len(chosen), 1)
        return [
            self._try_keyframe(e, next(tokens), share_ms) if isinstance(e, Selected) else e
            for e in entries
        ]

    def _try_keyframe(
        self, selected: Selected, tokens: np.ndarray | None = None, spent_ms: float = 0
    ) -> Result:
        try:
            return self._process_keyframe(selected, tokens, spent_ms)
        except BaseException:
            self._helper.submit(
                lambda: None
            ).result()  # The local features may still be at work on this frame.
            # The detector remembers the keyframe, and might close a loop with it although the map never got it.
            self._detectors.pop(selected.frame.camera, None)
            raise

    def _process_keyframe(
        self, selected: Selected, tokens: np.ndarray | None, spent_ms: float
    ) -> Result:
        watch, frame, image = Stopwatch(), selected.frame, selected.image
        if selected.odometer is not self._odometer:
            self._start_session(selected.odometer)
        before = self._first_recent(selected.moving_ns)
        if frame.camera not in self._detectors:
            self._detectors[frame.camera] = Detector(self.config, self.places)

        has_time = self.overlap and tokens is None and self.describer.network_is_slow
        local = self._helper.submit(self._describe_locally, selected, before, has_time)
        if not self.overlap:
            local.result()
        if tokens is None:
            tokens = self.describer.tokens([image], [frame.camera], lambda: not local.done())[0]
        appearance = (
            None if tokens is None else self.describer.appearance(image, frame.camera, tokens)
        )
        features, detail, by_words, local_ms = local.result()
        step = appearance.step if appearance else max(selected.change**2, MIN_STEP)
        self.describer.fixed_parts[frame.camera].learn(step)
        keyframe = self._new_keyframe(selected, step)
        view = View(features, appearance.patches if appearance else None)
        watch.lap("describe")

        descriptor = appearance.descriptor if appearance else None
        result = self._detectors[frame.camera].query(keyframe, view, descriptor, by_words, before)
        watch.lap("detect")

        if not self.config.localize_only:
            keyframe.has_view = not _is_redundant(result, view)
            jpeg = cv2.imencode(".jpg", image)[1].tobytes() if self.config.store_images else None
            self.places.add(keyframe, view, descriptor, jpeg)
            self._recent.append((selected.moving_ns, sum(self._travel.values()), keyframe.id))
            for closure in result.closures:
                self.places.file.add_closure(closure)
        else:
            self._unstored += 1
        watch.lap("store")

        result.detail, result.ms = (
            detail,
            selected.watch.ms["select"] + spent_ms + sum(watch.ms.values()),
        )
        result.image = selected.working
        del watch.ms["detect"]
        result.stage_ms = {**selected.watch.ms, **local_ms, **result.stage_ms, **watch.ms}
        return result

    def _describe_locally(
        self, selected: Selected, before: int, has_time: bool
    ) -> tuple[LocalFeatures, str, Ranking, dict[str, float]]:
        """Runs beside the network, on the other core."""
        watch = Stopwatch()
        features, detail = self.describer.local_features(
            selected.frame, selected.grey, selected.working
        )
        watch.lap("features")
        by_words = self.places.by_words(features, WORD_CANDIDATES, before, selected.frame.fix)
        watch.lap("tree")
        if has_time:
            self._detectors[selected.frame.camera].prepare(features, by_words)
        return features, detail, by_words, watch.ms

    def _start_session(self, odometer: Odometer) -> None:
        uid, robot, file = secrets.randbits(63), self.config.robot, self.places.file
        self.session = (
            Session(len(file.sessions), uid, robot)
            if self.config.localize_only
            else file.add_session(uid, robot)
        )
        self._odometer, self._detectors = odometer, {}
        self._recent: deque[tuple[int, float, int]] = deque()
        self._travel: dict[int, float] = {}
        self.describer.start_session()

    def _first_recent(self, moving_ns: int) -> int:
        """The id from which keyframes are too recent to be matched."""
        while self._recent:
            then_ns, then_travel, oldest = self._recent[0]
            moved_on = sum(self._travel.values()) - then_travel >= _MIN_TRAVEL
            if moving_ns - then_ns <= self.config.exclude_recent_s * 1e9 or not moved_on:
                return oldest
            self._recent.popleft()
        return len(self.places.keyframes)

    def _new_keyframe(self, selected: Selected, step: float) -> Keyframe:
        frame, mounting = selected.frame, selected.frame.base_T_camera
        if selected.after_gap and step > 0.4:
            step += SAME_PLACE  # The camera may have gone anywhere, so no track may cross here unchecked.
        self._travel[frame.camera] = travel = self._travel.get(frame.camera, 0.0) + step
        odometry = None
        if selected.reading and frame.odom_T_base is not None and mounting is not None:
            odometry = selected.odometer.at_keyframe(
                frame.camera, travel, frame.odom_T_base @ mounting, selected.reading
            )
        number = len(self.places.keyframes) + self._unstored
        identity = number, self.session, frame.camera, frame.frame_id, frame.stamp_ns
        return Keyframe(*identity, travel, odometry, mounting, frame.fix)

    def relocalize(self) -> None:
        """Forget where the robot is, and look again at the next frame."""
        self._selector.take_next()
        for detector in self._detectors.values():
            detector.forget_position()

    def close(self) -> None:
        self._helper.shutdown()
        self.places.close()


def _is_redundant(result: Result, view: View) -> bool:
    """Whether the map already holds much the same view. A place seen in other light is not."""
    matches = [closure.match for closure in result.closures if closure.query is result.keyframe]
    return any(
        candidate.agreement >= 0.5 or candidate.inliers >= max(60, 0.2 * len(view.features.points))
        for candidate in result.candidates
        if candidate.keyframe in matches
    )
