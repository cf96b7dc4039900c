"""What the robot's scanner, or its depth or stereo cameras, saw from each of its poses."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.transforms import apply
from vpr_ros.features import depth
from vpr_ros.features.local import to_grey
from vpr_ros.features.masks import read_mask, resize_mask
from vpr_ros.features.pictures import Pictures, load_pictures
from vpr_ros.features.registration import from_beside
from vpr_ros.features.stereo_reading import read_as_shown
from vpr_ros.geometry.bundle import on_unit_plane
from vpr_ros.io.bags.bag import Bag
from vpr_ros.io.calibration.calibrator import Calibrator
from vpr_ros.io.options import Recording
from vpr_ros.io.pairing.tf_tree import TfTree
from vpr_ros.tools.grid.route import Route

# These numbers are chosen.
_DEPTH_SAMPLES = (240, 90)  # columns and rows: a few centimetres apart on a wall within range
_STEREO_POINTS = 3000
_STEREO_QUALITY = 0.002  # of the strongest corner
_STEREO_SPACING_PX = 4
_MAX_STEREO_SIGMA_M = 0.1
_TF_TOLERANCE_NS = 200_000_000


@dataclass(frozen=True)
class Sweep:
    """The points that a sensor saw from one pose, in the map's frame."""

    origin: np.ndarray  # the sensor's position
    points: np.ndarray  # (N, 3)
    floor_z: float | None  # the height of the base; None for a scanner, which sees only obstacles


def camera_sweeps(
    recording: Recording, route: Route, config: Config, problems: Counter[str]
) -> Iterator[Sweep]:
    """At the keyframes. `problems` counts why others gave none."""
    keyframes = {(each.stamp_ns, each.camera): each for each in route.keyframes}
    masks = {camera: read_mask(path) for camera, path in config.masks().items()}
    calibrator = Calibrator(config)
    for frame in recording.frames():
        keyframe = keyframes.pop((frame.stamp_ns, frame.camera), None)
        if keyframe is None:
            continue
        try:
            pictures = read_as_shown(load_pictures(calibrator.calibrated(frame)), calibrator)
            in_camera = _points(pictures, masks.get(frame.camera))
        except BadMessage as error:
            problems[str(error)] += 1
            continue
        map_T_base = route.map_T_bases[keyframe]
        map_T_camera = map_T_base @ keyframe.base_T_camera
        yield Sweep(map_T_camera[:3, 3], apply(map_T_camera, in_camera), map_T_base[2, 3])


def _points(pictures: Pictures, mask: np.ndarray | None) -> np.ndarray:
    """(N, 3) in the optical frame. Raises BadMessage."""
    frame = pictures.frame
    calibration = frame.calibration
    if calibration is None or not (frame.depth or (frame.right_image and frame.right_calibration)):
        raise BadMessage("there is no calibration, or neither depth nor a right image")
    depth.check_size(calibration, pictures.grey.shape)

    size = pictures.grey.shape[::-1]
    xy = _sampled(size) if frame.depth else _corners(pictures.grey)
    if mask is not None:
        columns, rows = np.rint(xy).astype(int).T
        xy = xy[resize_mask(mask, size)[rows, columns] > 0]
    rays = calibration.normalize(depth.rescale(xy, size, calibration.size))
    has_ray = np.isfinite(rays).all(axis=1)
    xy, rays = xy[has_ray], rays[has_ray]
    if not len(xy):
        return np.zeros((0, 3))

    if frame.depth and frame.depth_sensor:
        inverse_depths, _ = from_beside(rays, frame.depth(), frame.depth_sensor)
    elif frame.depth:
        inverse_depths, _ = depth.from_depth_image(xy, size, frame.depth())
    else:
        assert frame.right_image and frame.right_calibration
        images = (pictures.grey, to_grey(frame.right_image()))
        calibrations = (calibration, frame.right_calibration)
        inverse_depths, sigmas = depth.from_stereo(xy, size, images, calibrations)
        inverse_depths[sigmas > _MAX_STEREO_SIGMA_M * inverse_depths**2] = np.nan
    is_known = inverse_depths > 0
    return on_unit_plane(rays[is_known]) / inverse_depths[is_known, None]


def _sampled(size: tuple[int, int]) -> np.ndarray:
    axes = [np.linspace(0, side - 1, n) for side, n in zip(size, _DEPTH_SAMPLES, strict=True)]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


def _corners(grey: np.ndarray) -> np.ndarray:
    found = cv2.goodFeaturesToTrack(grey, _STEREO_POINTS, _STEREO_QUALITY, _STEREO_SPACING_PX)
    return np.zeros((0, 2)) if found is None else found[:, 0]


def scan_sweeps(
    bag: Bag, topic: str, route: Route, base_frame: str, problems: Counter[str]
) -> Iterator[Sweep]:
    """tf must join the scanner to `base_frame`, or to the main camera."""
    tree = TfTree()
    on_tf = bag.names("TFMessage")
    static = [name for name in on_tf if name.endswith("tf_static")]
    for message in bag.messages(static):
        with suppress(BadMessage):
            tree.add(message.decode(), static=True)

    for message in bag.messages({topic, *on_tf} - {*static}):
        try:
            if message.topic.name != topic:
                tree.add(message.decode(), static=False)
                continue
            scan = message.decode()
            stamp_ns = message.own_stamp_ns or message.arrival_ns
            map_T_base = route.at(stamp_ns)
            if map_T_base is not None:
                mounting = _mounting(tree, scan.header.frame_id, base_frame, route, stamp_ns)
                map_T_scanner = map_T_base @ mounting
                yield Sweep(map_T_scanner[:3, 3], apply(map_T_scanner, _returns(scan)), None)
        except BadMessage as error:
            problems[str(error)] += 1


def _mounting(tree: TfTree, name: str, base_frame: str, route: Route, stamp_ns: int) -> np.ndarray:
    """base_T_scanner. Raises BadMessage."""
    camera = route.keyframes[0]
    for known, base_T_known in ((camera.frame_id, camera.base_T_camera), (base_frame, np.eye(4))):
        known_T_scanner = tree.lookup(known, name, stamp_ns, _TF_TOLERANCE_NS)
        if known_T_scanner is not None:
            return base_T_known @ known_T_scanner
    raise BadMessage(f"tf joins the scanner's frame {name!r} to neither the camera nor the base")


def _returns(scan: Any) -> np.ndarray:
    """A beam without one may have met glass or black paint, and so clears nothing."""
    ranges = np.asarray(scan.ranges, float)
    angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
    is_valid = (ranges > max(scan.range_min, 0)) & (ranges < scan.range_max) & np.isfinite(angles)
    ranges, angles = ranges[is_valid], angles[is_valid]
    return np.column_stack([ranges * np.cos(angles), ranges * np.sin(angles), 0 * ranges])


def scan_topic(bag: Bag | None, wish: str) -> str:
    """The wish is as for any topic option. Empty if the cameras are to be used."""
    names = bag.names("LaserScan") if bag else []
    if wish.lower() == "none":
        return ""
    fitting = [name for name in names if wish.strip("/") in ("", name.strip("/"))]
    if len(fitting) > 1 or (wish and not fitting):
        raise InputError(f"choose with --scan-topic among: {', '.join([*names, 'none'])}")
    return fitting[0] if fitting else ""
