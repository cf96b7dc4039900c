"""The detector as its users hold it: a Python program, the node and the command line alike."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import InputError, MapError, VprError
from vpr_ros.core.fault import Fault
from vpr_ros.core.frame import Fix, Frame, Key, Loader
from vpr_ros.core.libraries import LibraryThreads
from vpr_ros.core.parameters import build
from vpr_ros.core.passwords import is_store
from vpr_ros.core.timing import Stopwatch
from vpr_ros.decision.relocalization import Hypothesis
from vpr_ros.io import arrays
from vpr_ros.keyframes.budget import Budget
from vpr_ros.keyframes.selection import Skipped
from vpr_ros.maps import poses
from vpr_ros.maps.opening import MapOpener, open_file
from vpr_ros.matching.candidates import Hint
from vpr_ros.pipeline import Pipeline
from vpr_ros.poses.refining import optimize_and_refine
from vpr_ros.result import Located, Result

# Optimizing more keyframes would delay a frame or the exit. They wait for `optimize` or `save`.
_OPTIMIZE_UNASKED_UP_TO = 20_000
_REFINE_UNASKED_UP_TO = 400  # views, at the exit, for which `ros2 launch` allows five seconds


@dataclass(frozen=True)
class _Moment:
    """What a caller has given for all cameras alike, as yet unchecked."""

    stamp_ns: Any
    key: Any
    odom_T_base: Any
    odom_covariance: Any


class LoopDetector:
    """Finds loop closures in a stream of images, and keeps a map of them. See docs/python.md.

    Calls from several threads take turns. Close it, or use it in a `with` block, so that the last
    keyframes reach the map.
    """

    def __init__(self, **parameters: Any) -> None:
        """Takes the parameters of loop_closure_node. Raises ConfigError or MapError."""
        self.config = build(Config, {name: _plain(value) for name, value in parameters.items()})
        self.budget = Budget(self.config.cpu_share)
        self._mountings = self.config.mountings()
        self._turn = threading.RLock()
        self._library_threads = LibraryThreads()
        self._is_closed = False
        with self._working():
            self.pipeline = Pipeline(self.config, _map_opener(self.config))
        self.places = self.pipeline.places
        self.searched = self.pipeline.searched
        self.calibrator = self.pipeline.calibrator
        self._earlier_sessions = {session.uid for session in self.places.file.sessions}
        # Also a detector that is dropped, or left open at exit, writes its map and lets go of it.
        self._close_pipeline = weakref.finalize(self, self.pipeline.close)

        is_outdated = poses.is_outdated(self.places.file)
        self._optimized_revision = None if is_outdated else self.places.file.graph_revision
        self._refined_revision = self._optimized_revision
        if self.config.localize_only:
            self.optimize(refine=False)

    @property
    def device(self) -> str:
        """Where the network runs, and in which number format."""
        return self.pipeline.describer.device

    @property
    def faults(self) -> list[Fault]:
        """What is or was wrong with the sensors since this detector was made. It never waits."""
        faults = self.places.file.faults
        return [fault for fault in faults if fault.session_uid not in self._earlier_sessions]

    @property
    def notes(self) -> list[str]:
        """What the images' calibration lacks so far, and what is assumed of it. It never waits."""
        return self.calibrator.notes

    @property
    def map_warning(self) -> str:
        """Why the map cannot keep to the parameter max_map_mb, or else empty. It never waits."""
        limit = None if self.config.localize_only else self.places.limit
        return limit.warning if limit else ""

    @property
    def store_problem(self) -> str:
        """Why the store that it searches does not answer, or else empty. It never waits."""
        return self.searched.problem

    def add(
        self,
        image: np.ndarray,
        stamp_ns: int,
        key: Key | None = None,
        *,
        calibration: Calibration | np.ndarray | None = None,
        depth: np.ndarray | None = None,
        odom_T_base: np.ndarray | None = None,
        odom_covariance: np.ndarray | None = None,
        base_T_camera: np.ndarray | None = None,
        camera: int = 0,
        fix: Fix | None = None,
        zone: str | None = None,
    ) -> Result:
        """Match the next image against the map, and add it. Raises InputError.

        Args:
            image: uint8, grey (H, W) or BGR (H, W, 3), as OpenCV holds it.
            stamp_ns: when it was taken.
            key: your own name for it. An image with a key always becomes a keyframe.
            calibration: a Calibration, or the 3x3 camera matrix of an image without distortion.
            depth: (H, W), registered to the image: float metres or uint16 millimetres, unless the
                parameter depth_scale gives another unit.
            odom_T_base: 4x4, the robot's pose by its odometry.
            odom_covariance: 6x6, of odom_T_base, as in nav_msgs/Odometry.
            base_T_camera: 4x4, the camera's optical frame on the robot. Odometry needs it, unless
                the parameter camera_mounting gives it.
            camera: which of the robot's cameras took it.
            fix: a GNSS position.
            zone: the floor or building, if it is known. Different zones never match.
        """
        frame = _frame(image, calibration, self._depth(depth, calibration), camera, fix, zone)
        moment = _Moment(stamp_ns, key, odom_T_base, odom_covariance)
        return self.process(self._at(moment, frame, base_T_camera))

    def add_rig(
        self,
        images: Sequence[np.ndarray | None],
        stamp_ns: int,
        key: Key | None = None,
        *,
        calibrations: Sequence[Calibration | np.ndarray | None] | None = None,
        depths: Sequence[np.ndarray | None] | None = None,
        odom_T_base: np.ndarray | None = None,
        odom_covariance: np.ndarray | None = None,
        mountings: Sequence[np.ndarray | None] | None = None,
        fix: Fix | None = None,
        zone: str | None = None,
    ) -> Result:
        """Like `add`, for the images that all of a robot's cameras took at one moment.

        Each list has an entry for each camera, which may be None. `mountings` holds base_T_camera.
        The result is that of the camera which speaks for the moment.
        """
        moment = _Moment(stamp_ns, key, odom_T_base, odom_covariance)
        cameras = arrays.by_camera(
            images, calibrations=calibrations, depths=depths, mountings=mountings
        )
        frames = []
        for camera, (image, lens, depth, mounting) in cameras.items():
            frame = _frame(image, lens, self._depth(depth, lens), camera, fix, zone)
            frames.append(self._at(moment, frame, mounting))
        results = self.process_rig(frames)
        return max(results, key=lambda each: (bool(each.localization), bool(each.keyframe)))

    def _at(self, moment: _Moment, frame: Frame, base_T_camera: Any) -> Frame:
        if base_T_camera is None:
            base_T_camera = self._mountings.get(frame.camera)
        if moment.odom_T_base is not None and base_T_camera is None:
            raise InputError(
                "odom_T_base needs base_T_camera; for poses of the camera itself, give np.eye(4)"
            )
        if moment.odom_covariance is not None and moment.odom_T_base is None:
            raise InputError("odom_covariance needs odom_T_base")
        return replace(
            frame,
            stamp_ns=arrays.checked_stamp(moment.stamp_ns),
            key=arrays.checked_key(moment.key),
            odom_T_base=arrays.checked_transform(moment.odom_T_base, "odom_T_base"),
            odom_covariance=arrays.checked_covariance(moment.odom_covariance),
            base_T_camera=arrays.checked_transform(base_T_camera, "base_T_camera"),
        )

    def locate(
        self,
        image: np.ndarray,
        *,
        calibration: Calibration | np.ndarray | None = None,
        depth: np.ndarray | None = None,
        camera: int = 0,
        fix: Fix | None = None,
        zone: str | None = None,
    ) -> list[Hypothesis]:
        """Where in the map an image was taken, most probable first. It changes nothing."""
        frame = _frame(image, calibration, self._depth(depth, calibration), camera, fix, zone)
        return self.locate_frame(frame).localization.hypotheses

    def locate_frame(self, frame: Frame) -> Located:
        """Like `locate`, with the state too."""
        with self._working():
            return self.pipeline.locate(self.calibrator.calibrated(frame, keeps_own=True))

    def _depth(self, depth: Any, calibration: Any) -> Loader | None:
        if depth is not None and calibration is None and not self.config.calibration:
            raise InputError("depth needs a calibration")
        return arrays.depth_loader(depth, self.config.depth_scale)

    def process(self, frame: Frame) -> Result:
        """Like `add`, for a frame whose images are decoded only if they are needed."""
        (result,) = self._process([frame], rig=frame.camera)
        return result

    def process_rig(self, frames: Sequence[Frame]) -> list[Result]:
        """Like `add_rig`, for the frames of one moment. Each gets a result."""
        return self._process(frames, rig=0)

    def _process(self, frames: Sequence[Frame], rig: int) -> list[Result]:
        frames = [self.calibrator.calibrated(frame) for frame in frames]
        stopwatch = Stopwatch()
        spending = self.budget.spending(frames[0].stamp_ns, frames[0].camera)
        with self._turn, spending as has_time, stopwatch.running():
            self._check_open()
            selections = self.pipeline.selector.select(frames, has_time)
            is_skipped = all(isinstance(each, Skipped) for each in selections)
            with nullcontext() if is_skipped else self._working():
                pose_count = len(self.places.file.poses)
                results = self.pipeline.process(frames, selections, rig)
                # A retraction takes away the poses that its closure has shaped.
                if len(self.places.file.poses) < pose_count and self._is_quick_to_optimize():
                    self.optimize(refine=False)
        return _with_times(results, stopwatch)

    def _is_quick_to_optimize(self) -> bool:
        return len(self.places.keyframes) <= _OPTIMIZE_UNASKED_UP_TO

    def relocalize(self, near: tuple[float, float] | None = None, sigma_m: float = 0.5) -> None:
        """Forget where the camera is, and look at the next image even if nothing has moved.

        `near` is the base's x and y in the map, to within `sigma_m`. It tells look-alikes apart.
        """
        hint = None
        if near is not None:
            if np.shape(near) != (2,) or not np.isfinite([*near, sigma_m]).all():
                raise InputError("near must be a finite x and y, and sigma_m finite")
            hint = Hint(float(near[0]), float(near[1]), float(sigma_m))
        with self._working():
            self.pipeline.relocalize(hint)

    def optimize(self, refine: bool = True) -> None:
        """Bring the map's poses up to date with its odometry and closures, if GTSAM is there.

        With `refine`, a bundle adjustment of its poses and landmarks follows.
        """
        with self._working():
            file = self.places.file
            if not poses.can_optimize():
                return
            if refine and file.graph_revision != self._refined_revision:
                optimize_and_refine(file)
                self._refined_revision = file.graph_revision
            elif file.graph_revision != self._optimized_revision:
                poses.optimize(file)
            self._optimized_revision = file.graph_revision
            if self.config.planar:
                poses.flatten(file)

    def save(self, path: str | os.PathLike) -> None:
        """Copy the map, scratch or not, to a path that must be new. Raises MapError."""
        if is_store(self.config.map_path):
            raise MapError("a store cannot be saved from here: `vpr map pull` copies it to a file")
        with self._working():
            self.optimize()
            self.places.file.database.save_as(Path(expanduser(path)))

    def close(self) -> None:
        """Raises MapError if the latest keyframes could not be written."""
        with self._turn:
            if self._is_closed:
                return
            try:
                if self.config.map_path and self._is_quick_to_optimize():
                    is_small = self.places.view_count <= _REFINE_UNASKED_UP_TO
                    self.optimize(refine=is_small and not self.config.localize_only)
            finally:
                with self._working():
                    self._is_closed = True
                    self._close_pipeline()
        problem = self.places.file.database.problem
        if problem:
            raise MapError(problem)

    def __enter__(self) -> "LoopDetector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._turn, self._library_threads.held_to_one():
            self._check_open()
            yield

    def _check_open(self) -> None:
        if self._is_closed:
            raise VprError("the detector is closed")


def _map_opener(config: Config) -> MapOpener:
    is_pushing = config.store and not config.localize_only
    if not is_pushing and not is_store(config.map_path):
        return open_file
    # Imported only here, so that a detector on a file loads none of the fleet's code.
    from vpr_ros.fleet.store.opening import open_with_store

    return open_with_store


def _frame(
    image: Any, calibration: Any, depth: Loader | None, camera: Any, fix: Any, zone: Any
) -> Frame:
    load_image = arrays.image_loader(image)
    return Frame(
        stamp_ns=0,
        image=load_image,
        camera=arrays.checked_camera(camera),
        calibration=arrays.checked_calibration(calibration, image),
        depth=depth,
        fix=arrays.checked_fix(fix),
        zone=arrays.checked_zone(zone),
    )


def _plain(value: Any) -> Any:
    """A parameter as a YAML file would give it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _with_times(results: list[Result], stopwatch: Stopwatch) -> list[Result]:
    """A moment's keyframes share its time. Decoding is not counted as the detector's work."""
    charged = [each for each in results if each.keyframe] or results
    stage_ms = {stage: ms / len(charged) for stage, ms in stopwatch.stage_ms.items()}
    decode_ms = stage_ms.get("decode", 0.0)
    stage_ms["select"] -= decode_ms
    ms = stopwatch.total_ms / len(charged) - decode_ms
    timed = {each.camera: replace(each, stage_ms=stage_ms, ms=ms) for each in charged}
    return [timed.get(each.camera, each) for each in results]
