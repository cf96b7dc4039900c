"""What can become of a frame."""

from enum import Enum


class Outcome(str, Enum):
    CLOSURE = "closure"
    UNCONFIRMED = "unconfirmed"  # matches an earlier place, and waits for the next keyframes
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
    OVER_BUDGET = "over_budget"  # left out, to keep to the parameter cpu_share
    DROPPED = "dropped"  # by an overloaded node
    FAILED = "failed"  # an error stopped this frame; the node goes on with the next
