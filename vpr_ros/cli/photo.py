"""`vpr localize PHOTO`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vpr_ros.config import Config
    from vpr_ros.decision.relocalization import Hypothesis


def locate(path: Path, config: "Config") -> int:
    from vpr_ros.core.frame import Frame
    from vpr_ros.io.images.image_files import load_image
    from vpr_ros.loop_detector import LoopDetector

    image = load_image(path)
    with LoopDetector(**asdict(config)) as detector:
        frame = Frame(0, lambda: image, base_T_camera=config.mountings().get(0))
        localization = detector.locate_frame(frame).localization

    print(f"{localization.state.value}; not in the map: probability {localization.not_in_map:.3f}")
    for hypothesis in localization.hypotheses:
        keyframe = hypothesis.keyframe
        place = f"session {keyframe.session.number}, keyframe {keyframe.id}"
        if hypothesis.label:
            place = f"{hypothesis.label!r}, {place}"
        print(f"probability {hypothesis.probability:.3f}: {place}, stamp {keyframe.stamp_ns}")
        print(f"  {_pose_text(hypothesis)}")
    if not config.calibration:
        print("Note: a measured pose needs the photo's calibration: -p calibration:=camera.yaml")
    return 0


def _pose_text(hypothesis: "Hypothesis") -> str:
    from vpr_ros.core.transforms import to_xyz_quat

    if hypothesis.map_T_camera is None:
        return "the map has no pose there"
    numbers = " ".join(f"{value:.4f}" for value in to_xyz_quat(hypothesis.map_T_camera))
    kind = "measured pose" if hypothesis.is_metric else "only the keyframe's pose"
    return f"{kind} (the camera's x y z qx qy qz qw): {numbers}"
