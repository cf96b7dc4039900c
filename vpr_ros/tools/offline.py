"""Runs the detector over a recording, and writes a run folder."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from vpr_ros.backend.g2o import write_g2o
from vpr_ros.config import INPUT_PARAMETERS, Config
from vpr_ros.core import parameters
from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import InputError, StoreError
from vpr_ros.core.frame import Frame
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import between, compose_covariance, on_floor
from vpr_ros.decision.relocalization import Localization
from vpr_ros.features.appearance import unit
from vpr_ros.filter import replay
from vpr_ros.filter.measurements import Measurements
from vpr_ros.io.options import Recording
from vpr_ros.io.output_folder import OutputFolder
from vpr_ros.io.pairing.moments import moments_of
from vpr_ros.io.results import FrameRow, LocalizationRow, Ranked, RunFiles, closure_row, end_of
from vpr_ros.io.trajectories import write_tum
from vpr_ros.keyframes.selection import Selector, Skipped
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps import poses
from vpr_ros.result import Result
from vpr_ros.tools.batch import SecondPass
from vpr_ros.tools.read_ahead import ReadAhead

_NOTED_FAULTS = 5  # kinds; more would bury the summary
_OUTAGE_WAITS_S = (1, 3, 6)  # after frames that a store has failed: enough for it to restart
# These differ from one data set or machine to the next, and so do not make another method.
_OF_THE_INSTALLATION = (
    *INPUT_PARAMETERS,
    "calibration",
    "kept_maps",
    "mask",
    "map_path",
    "robot",
    "store",
    "threads",
    "weights",
)


def check_usable(recording: Recording) -> None:
    """Refuse a recording without one usable image, before the network loads or a map is made."""
    selector = Selector(Config(), masks={})
    cause = ""
    for frame in recording.frames():
        (selection,) = selector.select([frame])
        if not isinstance(selection, Skipped):
            return
        if not cause:
            cause = selection.detail or f"the first is {selection.outcome.value}"
    raise InputError(f"{recording.path} has no usable image: {cause or 'there are none'}")


def method_name(config: Config) -> str:
    """Runs with the same name are one method to `vpr compare`."""
    defaults = asdict(Config())
    changed = [
        f"{name}:={value}"
        for name, value in asdict(config).items()
        if value != defaults[name] and name not in _OF_THE_INSTALLATION
    ]
    return " ".join(["detector", *changed])


def frequent_problems(counts: Counter[str]) -> list[str]:
    """Notes on why frames, or some of their streams, could not be used."""
    return [f"{count} frames: {problem}" for problem, count in counts.most_common(_NOTED_FAULTS)]


class OfflineRun:
    def __init__(
        self, detector: LoopDetector, batch: bool = False, keeps_measurements: bool = False
    ) -> None:
        """With `batch`, later frames may add closures to earlier ones, and retract them."""
        self.detector = detector
        self.files = RunFiles()
        self.keyframes: list[Keyframe] = []
        self.closures: list[Closure] = []  # with those that were retracted
        self.retractions: list[Closure] = []
        self.outage: StoreError | None = None
        self._config = detector.config
        self._map_stamps_ns = self._read_map_stamps()  # A store may be gone by the end.
        self._descriptors: dict[int, np.ndarray] = {}  # by stamp
        self._base_T_main = self._config.mountings().get(0)
        self._faults: Counter[str] = Counter()
        self._second_pass = SecondPass(detector.config, detector.places) if batch else None
        self._measurements: list[Measurements] | None = [] if keeps_measurements else None

    def feed(self, frames: Iterable[Frame], camera_count: int = 1) -> None:
        """If a store stays away, this ends early, and `outage` says why."""
        failures = 0  # in a row
        ahead = ReadAhead(self.detector)
        for moment in ahead.moments(moments_of(frames, camera_count)):
            if moment[0].camera == 0 and moment[0].base_T_camera is not None:
                self._base_T_main = moment[0].base_T_camera
            try:
                results = self.detector.process_rig(moment)
            except StoreError as error:
                for frame in moment:
                    self.record(Result(frame.stamp_ns, frame.camera, Outcome.FAILED, str(error)))
                failures += 1
                if failures > len(_OUTAGE_WAITS_S):
                    self.outage = error
                    break
                time.sleep(_OUTAGE_WAITS_S[failures - 1])
                continue
            for result in ahead.follow(results):
                self.record(result)
            if any(result.localization for result in results):
                failures = 0
        self.finish()

    def finish(self) -> None:
        if not self._second_pass:
            return
        self.closures += self._second_pass.closures()
        retracted = self._retracted_ids()
        standing = [each for each in self.closures if id(each) not in retracted]
        self.retractions += poses.retract_untenable(self.detector.places.file, standing)

    def _retracted_ids(self) -> set[int]:
        """A retraction is the very Closure that an earlier result held."""
        return {id(closure) for closure in self.retractions}

    def record(self, result: Result) -> None:
        stamp_ns = result.stamp_ns
        keyframe = result.keyframe
        end = end_of(keyframe) if keyframe else None
        outcome = result.outcome.value
        row = FrameRow(stamp_ns, result.camera, outcome, result.ms, result.stage_ms, end)
        self.files.frames.append(row)

        ranked = [
            Ranked(each.keyframe.stamp_ns, each.score, each.probability)
            for each in result.candidates
        ]
        self.files.add_ranking("verified", stamp_ns, ranked)
        for stage, ranking in (("descriptor", result.by_descriptor), ("tree", result.by_words)):
            ranked = [Ranked(match.stamp_ns, score) for match, score in ranking.items()]
            self.files.add_ranking(stage, stamp_ns, ranked)
        self.closures += result.closures
        self.retractions += result.retractions

        if result.detail:
            self._faults[result.detail] += 1
        if keyframe:
            self.keyframes.append(keyframe)
        if self._second_pass:
            self._second_pass.record(result)
        if self._measurements is not None and result.measurements:
            self._measurements.append(result.measurements)
        if result.descriptor is not None:
            self._descriptors[stamp_ns] = result.descriptor
        if self._config.localize_only and keyframe and result.localization:
            to_main = self._to_main_camera(keyframe)
            self.files.localizations.append(
                _localization_row(stamp_ns, result.localization, to_main)
            )

    def _to_main_camera(self, keyframe: Keyframe) -> np.ndarray | None:
        """camera_T_main, or None if the mountings are not known."""
        if keyframe.camera == 0:
            return np.eye(4)
        if keyframe.base_T_camera is None or self._base_T_main is None:
            return None
        return between(keyframe.base_T_camera, self._base_T_main)

    def write(self, out: OutputFolder, source: str, notes: list[str]) -> list[str]:
        """Returns the notes for the user, with the run's own added."""
        notes = notes + self._notes()
        info = {
            "input": source,
            "method": method_name(self._config),
            "notes": notes,
            "exclude_recent_s": self._config.exclude_recent_s,
            "device": self.detector.device,
        }
        retracted = self._retracted_ids()
        self.files.closures = [closure_row(each, id(each) in retracted) for each in self.closures]
        with out.replacing() as folder:
            self.files.write(folder, parameters.to_yaml(self._config, "loop_closure_node"), info)
            if self._measurements is not None:
                replay.save(self._measurements, folder / "measurements.npz")
            if self._descriptors:
                self._write_descriptors(folder)
            if self._config.localize_only:
                self._write_map_stamps(folder)
            if self._has_trajectory():
                self._write_trajectories(folder)
        return notes

    def _notes(self) -> list[str]:
        notes = self.detector.notes + frequent_problems(self._faults)
        notes += [fault.note for fault in self.detector.faults]
        notes += self._notes_on_earlier_sessions()
        if self._has_trajectory() and not poses.can_optimize():
            notes.append("trajectory.txt and the map's poses need GTSAM: pip install gtsam")
        return notes

    def _notes_on_earlier_sessions(self) -> list[str]:
        own = {keyframe.session for keyframe in self.keyframes}
        faults_near = self.detector.searched.faults_near
        matches = {each.match for each in self.closures if each.match.session not in own}
        faulty = {
            match.session.number
            for match in matches
            if any(fault.covers(match) for fault in faults_near(match))
        }
        return [
            f"closures with session {number} of the map are less exact: `vpr map info` says why"
            for number in sorted(faulty)
        ]

    def _has_trajectory(self) -> bool:
        has_odometry = any(keyframe.odometry for keyframe in self.keyframes)
        return has_odometry and not self._config.localize_only

    def _write_descriptors(self, folder: Path) -> None:
        stamps_ns = np.array(list(self._descriptors))
        descriptors = unit(np.array(list(self._descriptors.values()))).astype(np.float16)
        np.savez(folder / "descriptors.npz", stamps_ns=stamps_ns, descriptors=descriptors)

    def _read_map_stamps(self) -> list[int]:
        return list(self.detector.searched.stamps_ns()) if self._config.localize_only else []

    def _write_map_stamps(self, folder: Path) -> None:
        if not self.outage:
            with suppress(StoreError):
                self._map_stamps_ns = self._read_map_stamps()  # A store may have grown.
        with (folder / "map_stamps.txt").open("w") as file:
            file.writelines(f"{stamp_ns}\n" for stamp_ns in self._map_stamps_ns)

    def _write_trajectories(self, folder: Path) -> None:
        """Both are those of the main camera."""
        odometry = {
            keyframe: keyframe.odometry.odom_T_camera
            for keyframe in self.keyframes
            if keyframe.odometry and keyframe.camera == 0
        }
        _write_trajectory(folder / "odometry.txt", odometry)

        file = self.detector.places.file
        graph = poses.pose_graph(file)
        initial = graph.initial_poses()
        if odometry and list(odometry)[-1].id not in initial:
            # Nothing ties this run to the map, so it gets a frame of its own.
            graph = poses.pose_graph(file, self.keyframes)
            initial = graph.initial_poses()
        edges = graph.odometry + graph.weighed_closures()
        placed_edges = [edge for edge in edges if edge.a in initial and edge.b in initial]
        write_g2o(folder / "graph.g2o", initial, placed_edges)

        if poses.can_optimize():
            optimized = graph.optimize()
            placed = {each: optimized[each.id] for each in odometry if each.id in optimized}
            if self._config.planar:
                placed = {each: on_floor(pose, each.base_T_camera) for each, pose in placed.items()}
            _write_trajectory(folder / "trajectory.txt", placed)


def _write_trajectory(path: Path, trajectory: dict[Keyframe, np.ndarray]) -> None:
    write_tum(path, [keyframe.stamp_ns for keyframe in trajectory], trajectory.values())


def _localization_row(
    stamp_ns: int, localization: Localization, camera_T_main: np.ndarray | None
) -> LocalizationRow:
    state = localization.state.value
    if not localization.hypotheses:
        return LocalizationRow(stamp_ns, state, None, 0.0, None)
    best = localization.hypotheses[0]
    row = LocalizationRow(stamp_ns, state, best.stamp_ns, best.probability, None, best.label)
    if best.map_T_camera is None or camera_T_main is None:
        return row
    return replace(
        row,
        map_T_camera=best.map_T_camera @ camera_T_main,
        is_metric=best.is_metric,
        covariance=compose_covariance(np.eye(4), best.map_T_camera, best.covariance, camera_T_main),
    )
