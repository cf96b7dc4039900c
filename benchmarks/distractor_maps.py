"""Map files of any size, whose places do not exist: simulated laps with distractors as views."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks import distractors
from benchmarks.laps import laps
from vpr_ros.bench.harness import Setup
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.describer import Describer
from vpr_ros.maps.place_map import PlaceMap


class DistractorMaps:
    def __init__(self, setup: Setup) -> None:
        self._config = setup.config
        self._real = distractors.real_keyframes(setup)
        self._signature = Describer(setup.config).signature

    def write(self, path: Path, size: int) -> None:
        """With odometry and closures, but not yet optimized."""
        blocks = distractors.descriptors(distractors.descriptors_of(self._real))
        descriptors = itertools.chain.from_iterable(blocks)
        views = distractors.views(distractors.views_of(self._real))
        route = laps(size)

        config = replace(self._config, map_path=str(path))
        with closing(PlaceMap(config, self._signature)) as places:
            session = places.file.add_session(uid=size, robot="distractors")
            for n, odometry in enumerate(route.odometry):
                keyframe = Keyframe(n, session, 0, "", n * NS_PER_S, float(n), odometry)
                places.add(keyframe, next(views), next(descriptors))
                places.update_tree()

            by_id: dict[object, Keyframe] = dict(enumerate(places.keyframes))
            for edge in route.closures:
                pose = RelativePose(PoseKind.METRIC, edge.a_T_b, edge.covariance)
                closure = Closure(by_id[edge.b], by_id[edge.a], 1.0, 100, pose, probability=1.0)
                places.file.add_closure(closure)
