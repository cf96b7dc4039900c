"""A robot with several cameras in the simulated warehouse."""

import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from vpr_ros import simulation
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.frame import Frame
from vpr_ros.core.transforms import angle_rad, between, distance_m, rigid
from vpr_ros.decision.relocalization import State
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.topology import StoredPose
from vpr_ros.result import Result
from vpr_ros.simulation.warehouse import AISLE_LENGTH_M, Warehouse, aisle_route

FRONT_AND_REAR = (0, 180)
ALL_AROUND = (0, 90, 180, 270)

_CALIBRATION = simulation.pinhole(320, 240)
_DAY_NS = 86_400 * NS_PER_S
_BESIDE = rigid(np.eye(3), (0.2, 0.2, 0))  # the second visit, from the first
_VIDEO_HZ = 30
_VIDEO_STEP_M = 1 / _VIDEO_HZ  # at 1 m/s
_VIDEO_FRAMES = 450
_ROUNDS = 5  # in which one camera and four take turns, since a shared machine has busy spells
# A closure is false if its metric pose errs by more, or if without one its ends lie further apart.
_MAX_ERROR_M = 0.3
_MAX_ERROR_RAD = np.radians(5)
_MAX_APART_M = 2.9  # less than from one aisle to the next
_REVISIT_M = 0.7
_LOCALIZED_M = 0.05


@dataclass(frozen=True)
class Drive:
    moments: list[list[Frame]]
    world_T_base: dict[int, np.ndarray]  # by stamp

    def camera_pose(self, stamp_ns: int, camera: int) -> np.ndarray:
        return self.world_T_base[stamp_ns] @ self.moments[0][camera].base_T_camera

    def is_false(self, closure: Closure) -> bool:
        ends = (closure.match, closure.query)
        truth = between(*(self.camera_pose(end.stamp_ns, end.camera) for end in ends))
        if closure.pose.kind is not PoseKind.METRIC:
            return distance_m(truth) > _MAX_APART_M
        error = between(truth, closure.pose.match_T_query)
        return distance_m(error) > _MAX_ERROR_M or angle_rad(error) > _MAX_ERROR_RAD


@dataclass(frozen=True)
class Closed:
    share: float  # of the revisits
    false: int


def drive(
    world: Warehouse,
    stamps_ns: np.ndarray,
    world_T_base: np.ndarray,
    yaws_deg: Sequence[float],
    has_depth: bool = True,
) -> Drive:
    """With odometry that drifts. An image is rendered when it is first needed."""
    odometry = simulation.drifting_odometry(world_T_base)
    mountings = [simulation.camera_mounting(yaw_deg) for yaw_deg in yaws_deg]
    truth = dict(zip(stamps_ns.tolist(), world_T_base, strict=True))

    def frame(stamp_ns: int, odom_T_base: np.ndarray, camera: int) -> Frame:
        pose = truth[stamp_ns] @ mountings[camera]
        render = functools.cache(lambda: world.render(pose, _CALIBRATION))
        return Frame(
            stamp_ns=stamp_ns,
            image=lambda: render()[0],
            camera=camera,
            calibration=_CALIBRATION,
            depth=(lambda: render()[1]) if has_depth else None,
            odom_T_base=odom_T_base,
            base_T_camera=mountings[camera],
        )

    cameras = range(len(mountings))
    timed = zip(truth, odometry, strict=True)
    return Drive([[frame(*each, camera) for camera in cameras] for each in timed], truth)


def driven_back(config: Config, world: Warehouse, yaws_deg: Sequence[float], depth: bool) -> Closed:
    """Aisle 0 is driven eastwards, and after two others westwards."""
    stamps_ns, poses = aisle_route([0, 1, 2, 0])
    route = drive(world, stamps_ns, poses, yaws_deg, depth)
    with LoopDetector(**asdict(config)) as detector:
        results = [each for moment in route.moments for each in detector.process_rig(moment)]
    closures = [closure for result in results for closure in result.closures]

    x, y = poses[:, :2, 3].T
    is_westwards = poses[:, 0, 0] < 0
    is_revisit = is_westwards & (abs(y) < _REVISIT_M) & (x > 0) & (x < AISLE_LENGTH_M)
    closed_ns = [each.query.stamp_ns for each in closures if not route.is_false(each)]
    share = np.isin(stamps_ns[is_revisit], closed_ns).mean()
    return Closed(share, sum(map(route.is_false, closures)))


def map_and_visit(world: Warehouse, yaws_deg: Sequence[float]) -> tuple[Drive, Drive]:
    """The visit comes a day later, and runs beside the mapped route."""
    stamps_ns, poses = aisle_route([0])
    mapped = drive(world, stamps_ns, poses, yaws_deg)
    return mapped, drive(world, stamps_ns + _DAY_NS, _BESIDE @ poses, yaws_deg)


def write_map(config: Config, route: Drive, path: Path) -> None:
    """With its true poses."""
    with LoopDetector(**asdict(replace(config, map_path=str(path)))) as detector:
        for moment in route.moments:
            detector.process_rig(moment)
        file = detector.places.file
        truth = {each: route.camera_pose(each.stamp_ns, each.camera) for each in file.keyframes}
        file.set_poses({each: StoredPose(pose, is_external=True) for each, pose in truth.items()})


def errors_m(config: Config, path: Path, visit: Drive, covered: int | None) -> np.ndarray:
    """Of the position at each moment in an aisle, and NaN where there is none."""
    black = np.zeros(_CALIBRATION.size[::-1], np.uint8)
    errors = []
    localizing = replace(config, map_path=str(path), localize_only=True)
    with LoopDetector(**asdict(localizing)) as detector:
        for moment in visit.moments:
            frames = [
                replace(each, image=black.copy) if each.camera == covered else each
                for each in moment
            ]
            results = detector.process_rig(frames)
            if 0 < visit.world_T_base[moment[0].stamp_ns][0, 3] < AISLE_LENGTH_M:
                errors.append(_error_m(results, visit))
    return np.array(errors)


def _error_m(results: list[Result], visit: Drive) -> float:
    for result in results:
        if result.localization and result.localization.state is State.LOCALIZED:
            found = result.localization.hypotheses[0].map_T_camera
            assert found is not None
            return distance_m(between(visit.camera_pose(result.stamp_ns, result.camera), found))
    return np.nan


def run(setup: Setup) -> None:
    world = Warehouse(aisles=3, different_share=1.0)
    header = ["Cameras", "Depth", "Revisits closed, driven the other way", "False"]
    print_table(header, _reversals(setup.config, world))

    mapped, visit = map_and_visit(world, ALL_AROUND)
    path = setup.scratch / "rig.vpr"
    write_map(setup.config, mapped, path)
    header = ["Covered, of four", "Localized within 5 cm", "Largest error, m"]
    print_table(header, _coverings(setup.config, path, visit))

    print(f"\nProcessor time in s for {_VIDEO_FRAMES // _VIDEO_HZ} s of video, without decoding.")
    print_table(["", "One camera", "Four", "Ratio"], _costs(setup, world))


def _reversals(config: Config, world: Warehouse) -> Iterator[list[object]]:
    cases = [("Front", (0,), True), *(("Front and rear", FRONT_AND_REAR, n) for n in (True, False))]
    for name, yaws_deg, has_depth in cases:
        closed = driven_back(config, world, yaws_deg, has_depth)
        yield [name, "yes" if has_depth else "no", closed.share, closed.false]


def _coverings(config: Config, path: Path, visit: Drive) -> Iterator[list[object]]:
    for name, covered in {"None": None, "Front": 0, "Left": 1, "Rear": 2, "Right": 3}.items():
        errors = errors_m(config, path, visit, covered)
        yield [name, np.mean(errors <= _LOCALIZED_M), np.nanmax(errors)]


def _costs(setup: Setup, world: Warehouse) -> Iterator[list[object]]:
    _, poses = aisle_route([0], step_m=_VIDEO_STEP_M)
    stamps_ns = _DAY_NS + np.arange(_VIDEO_FRAMES) * NS_PER_S // _VIDEO_HZ
    first = drive(world, stamps_ns, poses[:_VIDEO_FRAMES], ALL_AROUND)
    second = drive(world, stamps_ns + _DAY_NS, _BESIDE @ poses[:_VIDEO_FRAMES], ALL_AROUND)
    for name, video in {"Mapping": first, "Localizing": second}.items():
        times_s = np.zeros((_ROUNDS, 2))
        for number, column in np.ndindex(times_s.shape):
            count = len(ALL_AROUND) if column else 1
            path = setup.scratch / f"video_{number}_{count}.vpr"
            config = replace(setup.config, map_path=str(path), localize_only=video is second)
            moments = [moment[:count] for moment in video.moments]
            times_s[number, column] = _processor_s(config, moments)
        one_s, four_s = times_s.mean(0)
        yield [name, one_s, four_s, four_s / one_s]


def _processor_s(config: Config, moments: list[list[Frame]]) -> float:
    for moment in moments:
        for frame in moment:
            frame.image()
    with LoopDetector(**asdict(config)) as detector:
        started_s = time.process_time()
        for moment in moments:
            detector.process_rig(moment)
        return time.process_time() - started_s
