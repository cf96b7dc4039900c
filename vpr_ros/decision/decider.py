"""Decides, for one stream of keyframes, which of them close a loop."""

from collections import deque

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import Stopwatch
from vpr_ros.decision import acceptance
from vpr_ros.decision.closing import Closer
from vpr_ros.decision.relocalization import Relocalizer
from vpr_ros.decision.search import Search
from vpr_ros.decision.sequence_filter import MAX_WAITING, Query, SequenceFilter
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap, Ranking
from vpr_ros.matching.verification import Verification
from vpr_ros.result import Result


class Detector:
    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config, self._search = config, Search(config, places)
        self._recent: deque[Query] = deque(maxlen=MAX_WAITING + 8)
        self._closer = Closer(config, places, self._search, self._recent)
        self._foreseen: dict[Keyframe, Verification] = {}
        self.forget_position()

    def forget_position(self) -> None:
        self.filter = SequenceFilter(self._config.min_evidence)
        self._relocalizer = Relocalizer(self._config.min_evidence)

    def prepare(self, features: LocalFeatures, by_words: Ranking) -> None:
        """Do part of the next `query`'s work, for a caller that has a core to spare until the patches are ready."""
        self._foreseen = self._search.foresee(features, by_words, self.filter.leaders())

    def query(
        self,
        keyframe: Keyframe,
        view: View,
        descriptor: np.ndarray | None,
        by_words: Ranking,
        before: int,
    ) -> Result:
        """Match a keyframe against those with an id under `before`."""
        watch, config, leaders = Stopwatch(), self._config, self.filter.leaders()
        step = (
            min(max(keyframe.travel - self._recent[-1].keyframe.travel, 0), 1)
            if self._recent
            else 1.0
        )
        query, self._foreseen = Query(keyframe, view, descriptor, step, before, self._foreseen), {}
        query.candidates = self._search.gather(query, by_words, leaders)
        watch.lap("retrieve")

        self._search.measure(query, by_words, leaders, self._recent)
        self._recent.append(query)
        watch.lap("verify")

        is_lost = all(track.evidence < config.min_evidence / 2 for track in leaders)
        self.filter.update(
            query,
            [acceptance.geometry_evidence(config, query, c, is_lost) for c in query.candidates],
        )
        outcome, track = acceptance.choose(config, keyframe, self.filter.tracks)
        watch.lap("filter")

        closures = self._closer.close(track) if track else []
        own = next((closure for closure in closures if closure.query is keyframe), None)
        if track and own:
            closures += self._closer.other_passes(track)
        elif track:
            outcome = Outcome.UNVERIFIED if query.is_too_far else Outcome.ODOMETRY_CONFLICT
        watch.lap("pose")

        return Result(
            keyframe.stamp_ns,
            keyframe.camera,
            outcome if query.candidates else Outcome.NO_CANDIDATES,
            keyframe=keyframe,
            descriptor=descriptor,
            view=view,
            before=before,
            candidates=sorted(query.candidates, key=lambda candidate: -candidate.quality),
            closures=closures,
            localization=self._relocalizer.update(
                keyframe, self.filter.tracks, own, outcome is Outcome.AMBIGUOUS
            ),
            stage_ms=watch.ms,
        )
