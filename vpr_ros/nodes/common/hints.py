"""RViz's 2D pose estimate, on initialpose."""

from typing import Any

from vpr_ros.backend.fusion import Estimate
from vpr_ros.core.errors import BadMessage
from vpr_ros.io.pairing.tf_tree import frame_name
from vpr_ros.nodes.common.conversions import to_checked_matrices


def checked_hint(message: Any, map_frame: str) -> Estimate:
    """Raises BadMessage."""
    frame = frame_name(message.header.frame_id)
    if frame != map_frame:
        raise BadMessage(f"initialpose is in {frame!r}: make {map_frame} RViz's fixed frame")
    try:
        return Estimate(*to_checked_matrices(message.pose))
    except BadMessage as error:
        raise BadMessage(f"initialpose is ignored: {error}") from error
