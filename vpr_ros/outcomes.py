"""What the pipeline reports for each frame."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from vpr_ros.maps.keyframe import Closure, Keyframe, View
from vpr_ros.relocalization import Localization
from vpr_ros.retrieval.candidates import Candidate


class Outcome(str, Enum):
    CLOSURE = "closure"
    UNCONFIRMED = "unconfirmed"  # matches an earlier place, and waits for the next keyframes to agree
    UNVERIFIED = "unverified"  # on a confirmed loop, but this image does not match well enough
    AMBIGUOUS = "ambiguous"  # matches several places about equally
    ODOMETRY_CONFLICT = "odometry_conflict"  # matches a place that odometry puts too far away
    NEW_PLACE = "new_place"
    NO_CANDIDATES = "no_candidates"  # the map is empty, or all of it is recent
    STATIONARY = "stationary"
    BLANK = "blank"
    BAD_IMAGE = "bad_image"
    REPEATED_STAMP = "repeated_stamp"
    OUT_OF_ORDER = "out_of_order"
    DROPPED = "dropped"  # by an overloaded node
    FAILED = "failed"  # an error stopped this frame; the node goes on with the next


@dataclass
class Result:
    stamp_ns: int
    camera: int
    outcome: Outcome
    detail: str = ""  # why an image or one of its other streams could not be used
    keyframe: Keyframe | None = None
    descriptor: np.ndarray | None = None
    view: View | None = None
    image: np.ndarray | None = None  # the grey working image that the view's points lie in
    before: int = 0  # keyframes from this id on were too recent to be matched
    candidates: list[Candidate] = field(default_factory=list)  # best first
    closures: list[Closure] = field(default_factory=list)  # also those of earlier keyframes that were waiting
    localization: Localization | None = None
    stage_ms: dict[str, float] = field(default_factory=dict)
    ms: float = 0.0  # without decoding
