"""The service ~/locate."""

from functools import partial
from typing import Any

from vpr_ros.core.camera import Calibration
from vpr_ros.core.frame import Frame
from vpr_ros.io.images.decoding import decode_depth, decode_image
from vpr_ros.io.pairing.tf_tree import frame_name
from vpr_ros.io.pairing.timeline import stamp_ns
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.nodes.common import conversions
from vpr_ros.nodes.loop_closure.inputs.host import image_of


def locate(detector: LoopDetector, request: Any, main_camera: Frame | None) -> Any:
    """The RelocalizationHypotheses for a request. `main_camera` is that camera's latest frame."""
    config = detector.config
    image = image_of(request)
    frame_id = frame_name(image.header.frame_id)
    is_rectified = detector.calibrator.rectified == "yes"
    calibration = None
    topic = None
    mounting = config.mountings().get(0)
    if main_camera and frame_id and frame_id == main_camera.frame_id:
        is_rectified = main_camera.is_rectified
        calibration = None if config.calibration else main_camera.calibration
        mounting = main_camera.base_T_camera
        topic = main_camera.topic

    has_depth = len(request.depth.data) > 0
    frame = Frame(
        stamp_ns=stamp_ns(image.header),
        image=partial(decode_image, image),
        frame_id=frame_id,
        calibration=Calibration.from_camera_info(request.camera_info, is_rectified) or calibration,
        is_rectified=is_rectified,
        depth=partial(decode_depth, request.depth, config.depth_scale) if has_depth else None,
        base_T_camera=mounting,
        zone=request.zone,
        topic=topic,
    )
    located = detector.locate_frame(frame)
    return conversions.hypotheses_message(located.keyframe, located.localization, config.map_frame)
