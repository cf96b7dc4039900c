"""What the detector reports for each frame."""

from dataclasses import dataclass, field

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.decision.relocalization import Localization
from vpr_ros.features.view import View
from vpr_ros.filter.measurements import Measurements
from vpr_ros.maps.places import Ranking
from vpr_ros.matching.candidates import Candidate


@dataclass(frozen=True)
class Result:
    """Of a rig's frames at one moment, one gets the candidates, closures and localization."""

    stamp_ns: int
    camera: int
    outcome: Outcome
    detail: str = ""  # why an image or one of its other streams could not be used
    keyframe: Keyframe | None = None
    descriptor: np.ndarray | None = None
    view: View | None = None
    image: np.ndarray | None = None  # the grey working image that the view's points lie in
    before: int = 0  # Keyframes from this id on were too recent to be matched.
    # What the global descriptor and the vocabulary tree have each found by themselves.
    by_descriptor: Ranking = field(default_factory=dict)
    by_words: Ranking = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)  # best first, once they are measured
    compared_with: list[Keyframe] = field(default_factory=list)  # for each of those: of a rig's
    # Also those of earlier keyframes, which were waiting for this one to confirm them.
    closures: list[Closure] = field(default_factory=list)
    # Closures of earlier results that the images since have contradicted.
    retractions: list[Closure] = field(default_factory=list)
    measurements: Measurements | None = None  # what the decision was made from
    localization: Localization | None = None
    faults: list[Fault] = field(default_factory=list)  # of the sensors, at this keyframe
    stage_ms: dict[str, float] = field(default_factory=dict)
    ms: float = 0.0  # without decoding


@dataclass(frozen=True)
class Located:
    """An image that was only looked up in the map."""

    keyframe: Keyframe  # which the map does not have
    localization: Localization
