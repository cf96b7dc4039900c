"""Simulated video. A frame is rendered only if it is decoded."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.frame import Frame
from vpr_ros.core.transforms import between, distance_m
from vpr_ros.simulation.route import START_NS, camera_mounting, drifting_odometry, pinhole, route
from vpr_ros.simulation.textures import mural
from vpr_ros.simulation.world import ROUTE_RADIUS_M, World

RATE_HZ = 30
LAP_M = 2 * np.pi * ROUTE_RADIUS_M
_SIZE = (320, 240)
_SCREEN_PX = (50, 40, 270, 200)  # left, top, right and bottom: nearly half of the view
_SLIDE_FRAMES = 5
_NOISE_LEVELS = 2
# A closure is false beyond these: the error of a metric pose, or the distance without one.
_MAX_ERROR_M = 0.3
_MAX_APART_M = 3.0

Truth = dict[int, np.ndarray]  # world_T_camera, by stamp


def loop_video(world: World, speed_m_s: float, laps: float) -> tuple[list[Frame], Truth]:
    """The frames, with odometry that drifts, and their true poses."""
    _, world_T_base = route(laps, frames_per_lap=round(RATE_HZ * LAP_M / speed_m_s))
    base_T_camera = camera_mounting()
    truth = world_T_base @ base_T_camera
    calibration = pinhole(*_SIZE)
    frames = [
        Frame(
            stamp_ns=_stamp_ns(number),
            image=partial(_image, world, truth[number]),
            calibration=calibration,
            odom_T_base=odom_T_base,
            base_T_camera=base_T_camera,
        )
        for number, odom_T_base in enumerate(drifting_odometry(world_T_base))
    ]
    return frames, {frame.stamp_ns: pose for frame, pose in zip(frames, truth, strict=True)}


def is_false(closure: Closure, truth: Truth) -> bool:
    match_T_query = between(truth[closure.match.stamp_ns], truth[closure.query.stamp_ns])
    if closure.pose.kind is PoseKind.METRIC:
        return distance_m(between(match_T_query, closure.pose.match_T_query)) > _MAX_ERROR_M
    return distance_m(match_T_query) > _MAX_APART_M


def parked_video(world: World, seconds: float) -> Iterator[Frame]:
    """A robot stands before a screen that shows six new pictures a second."""
    _, (world_T_base,) = route(laps=1, frames_per_lap=1)
    base_T_camera = camera_mounting()
    scene = _image(world, world_T_base @ base_T_camera)
    for number in range(round(seconds * RATE_HZ)):
        yield Frame(
            stamp_ns=_stamp_ns(number),
            image=partial(_with_screen, scene, number),
            odom_T_base=np.eye(4),
            base_T_camera=base_T_camera,
        )


def _stamp_ns(number: int) -> int:
    return START_NS + number * NS_PER_S // RATE_HZ


def _image(world: World, world_T_camera: np.ndarray) -> np.ndarray:
    image, _ = world.render(world_T_camera, pinhole(*_SIZE))
    return image


def _with_screen(scene: np.ndarray, number: int) -> np.ndarray:
    left, top, right, bottom = _SCREEN_PX
    rng = np.random.default_rng(number // _SLIDE_FRAMES)
    slide = mural(rng, (2, 1.5), px_per_m=110, shapes_per_m2=35)
    image = scene.copy()
    image[top:bottom, left:right] = cv2.resize(slide, (right - left, bottom - top))
    noise = np.random.default_rng(number).normal(0, _NOISE_LEVELS, image.shape)
    return np.clip(image + noise, 0, 255).astype(np.uint8)
