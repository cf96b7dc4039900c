"""Runs the pipeline over a recording and writes a run folder."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from vpr_ros.apps.batch import look_both_ways
from vpr_ros.backend.g2o import write_g2o
from vpr_ros.config import Config
from vpr_ros.core import parameters
from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.appearance import unit
from vpr_ros.features.selection import Selector
from vpr_ros.io.output_folder import OutputFolder
from vpr_ros.io.recording import Recording
from vpr_ros.io.results import ClosureRow, End, FrameRow, RunFiles
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.pipeline import Pipeline
from vpr_ros.result import Result

_BATCH = 16


def check_usable(recording: Recording) -> None:
    """Refuse a recording without one usable image, before the network loads or a map is made."""
    selector, cause = Selector(Config(), None), ""
    for frame in recording.frames():
        result = selector.select(frame)
        if not isinstance(result, Result):
            return
        cause = cause or result.detail or f"the first is {result.outcome.value}"
    raise InputError(f"{recording.path} has no usable image: {cause or 'there are none'}")


class OfflineRun:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.files = pipeline, RunFiles()
        self.keyframes: dict[
            Keyframe, int
        ] = {}  # each with the id from which others were too recent for it
        self.closures: list[Closure] = []
        self._descriptors: dict[int, np.ndarray] = {}
        self._problems: Counter[str] = Counter()

    def feed(self, frames: Iterable[Frame], batch: bool = False) -> None:
        for result in self._results(iter(frames), batch):
            self.record(result)
        if batch:
            self.closures += look_both_ways(
                self.pipeline.config, self.pipeline.places, self.keyframes, self.closures
            )

    def _results(self, frames: Iterator[Frame], batch: bool) -> Iterator[Result]:
        if batch and self.pipeline.describer.device.startswith("cuda"):
            while chunk := list(itertools.islice(frames, _BATCH)):
                yield from self.pipeline.process_batch(chunk)
        else:
            yield from map(self.pipeline.process, frames)

    def record(self, result: Result) -> None:
        files, stamp_ns, keyframe = self.files, result.stamp_ns, result.keyframe
        end = _end(keyframe) if keyframe else None
        files.frames.append(
            FrameRow(stamp_ns, result.camera, result.outcome.value, result.ms, result.stage_ms, end)
        )
        files.add_candidates(
            stamp_ns, ((c.keyframe.stamp_ns, c.score) for c in result.candidates[:10])
        )
        self.closures += result.closures
        self._problems.update(filter(None, [result.detail]))
        if keyframe:
            self.keyframes[keyframe] = result.before
        if result.descriptor is not None:
            self._descriptors[stamp_ns] = result.descriptor
        if self.pipeline.config.localize_only and (found := result.localization):
            best = found.hypotheses[0] if found.hypotheses else None
            match_ns, pose = (best.keyframe.stamp_ns, best.map_T_camera) if best else (None, None)
            files.fixes.append(
                (stamp_ns, found.state.value, match_ns, best.probability if best else 0.0, pose)
            )

    def write(self, out: OutputFolder, source: str, notes: list[str]) -> list[str]:
        """Returns the notes for the user, with the run's own added."""
        with out.replacing() as folder:
            return self._write(folder, source, notes)

    def _write(self, out: Path, source: str, notes: list[str]) -> list[str]:
        config, file = self.pipeline.config, self.pipeline.places.file
        notes = notes + [
            f"{count} frames: {cause}" for cause, count in self._problems.most_common(5)
        ]
        has_odometry = (
            any(keyframe.odometry for keyframe in self.keyframes) and not config.localize_only
        )
        if has_odometry and not poses.can_optimize():
            notes.append("trajectory.txt and the map's poses need GTSAM: pip install gtsam")

        self.files.closures = [
            ClosureRow(
                _end(c.query), _end(c.match), c.score, c.inliers, c.pose.kind.value, *_matrices(c)
            )
            for c in self.closures
        ]
        info = {"input": source, "notes": notes, "exclude_recent_s": config.exclude_recent_s}
        settings = parameters.to_yaml(config, "loop_closure_node")
        self.files.write(out, settings, {**info, "device": self.pipeline.describer.device})
        if self._descriptors:
            descriptors = unit(np.array(list(self._descriptors.values()))).astype(np.float16)
            np.savez(
                out / "descriptors.npz",
                stamps_ns=np.array(list(self._descriptors)),
                descriptors=descriptors,
            )
        if config.localize_only:
            (out / "map_stamps.txt").write_text("".join(f"{k.stamp_ns}\n" for k in file.keyframes))
        elif has_odometry:
            self._write_trajectories(out, file)
        return notes

    def _write_trajectories(self, out: Path, file: MapFile) -> None:
        main = {k: k.odometry for k in self.keyframes if k.odometry and k.camera == 0}
        write_tum(
            out / "odometry.txt",
            [k.stamp_ns for k in main],
            [o.odom_T_camera for o in main.values()],
        )
        graph = poses.pose_graph(file)
        if not all(keyframe.id in graph.initial_poses() for keyframe in list(main)[-1:]):
            graph = poses.pose_graph(
                file, list(self.keyframes)
            )  # Nothing ties this run to the map: it has its own frame.
        initial = graph.initial_poses()
        write_g2o(
            out / "graph.g2o",
            initial,
            [e for e in graph.odometry + graph.closures if {e.a, e.b} <= initial.keys()],
        )
        if poses.can_optimize():
            optimized = graph.optimize()
            placed = [keyframe for keyframe in main if keyframe.id in optimized]
            write_tum(
                out / "trajectory.txt",
                [k.stamp_ns for k in placed],
                [optimized[k.id] for k in placed],
            )


def _end(keyframe: Keyframe) -> End:
    return End(keyframe.stamp_ns, keyframe.id, keyframe.session.number, keyframe.camera)


def _matrices(closure: Closure) -> tuple[np.ndarray, np.ndarray]:
    return closure.pose.match_T_query, closure.pose.covariance
