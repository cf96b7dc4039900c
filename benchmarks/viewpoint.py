"""Does aggregation that ignores position recognize a place from the side, or from the far end?"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.passes import Passes, compared, passes_of
from training.variations import left_part, right_part
from vpr_ros import simulation
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core import transforms
from vpr_ros.core.frame import Frame
from vpr_ros.evaluation.truth.labels import HARD, SOFT, WRONG
from vpr_ros.retrieval.extraction import Extraction
from vpr_ros.retrieval.method import Method
from vpr_ros.retrieval.similarity import Comparer
from vpr_ros.simulation.warehouse import AISLE_SPACING_M, Warehouse

_METHODS = ("grid+standardize", "hdc+standardize", "vlad+standardize", "hdc+vlad+standardize")

_AISLES = 4
_SPOTS_X_M = np.arange(4, 14.1, 0.5)  # along each aisle, clear of its ends
_SAME_PLACE_M = 1.5  # between the spots that two views aim at
_SECOND_PASS_BESIDE_M = 0.2  # so that no view repeats
_IMAGE_SIZE = (320, 240)


@dataclass(frozen=True)
class _Views:
    """Two passes that aim at the same spots. A heading of 0 runs along the aisle."""

    first_heading_deg: float
    second_heading_deg: float
    distance_m: float  # from the camera to its spot, along the aisle


_SIMULATED = {
    "same direction": _Views(0, 0, distance_m=2.5),
    "70° to the side": _Views(55, 125, distance_m=0.8),  # Both face the same rack.
    "opposite direction": _Views(0, 180, distance_m=2.5),
}


def run(setup: Setup) -> None:
    print("\nThe share of revisits whose best match is right, hard or soft.")
    print_table(["Input", "View", "By chance", *_METHODS], _rows(setup))


def _rows(setup: Setup) -> Iterator[list[object]]:
    compare = partial(
        compared, extraction=Extraction(setup.config, {"patches"}), config=setup.config
    )
    for folder, recording in setup.recordings.items():
        passes = passes_of(folder, recording)
        comparer, labels = compare(passes)
        yield [folder.name, "as recorded", *_shares(comparer, labels)]
        yield [folder.name, "without the hard pairs", *_shares(comparer, labels, labels == HARD)]
        yield [folder.name, "shifted", *_shares(*compare(_shifted(passes)))]
        yield [folder.name, "mirrored", *_shares(*compare(_mirrored(passes)))]

    warehouse = Warehouse(_AISLES, different_share=1.0)
    for name, views in _SIMULATED.items():
        yield ["simulated aisles", name, *_shares(*compare(_simulated(warehouse, views)))]


def _shares(
    comparer: Comparer, labels: np.ndarray, hidden: np.ndarray | bool = False
) -> list[float]:
    """That of chance, and then that of each method. Hidden pairs cannot be chosen."""
    is_open = ~np.broadcast_to(hidden, labels.shape)
    is_right = (labels >= SOFT) & is_open
    asked = np.flatnonzero((labels == HARD).any(axis=0) & is_right.any(axis=0))
    shares = [float(np.mean(is_right.sum(axis=0)[asked] / is_open.sum(axis=0)[asked]))]
    for text in _METHODS:
        similarity = np.where(is_open, comparer.similarity(Method.parse(text)), -np.inf)
        shares.append(float(is_right[similarity.argmax(axis=0)[asked], asked].mean()))
    return shares


def _edited(frames: Sequence[Frame], edit: Callable[[np.ndarray], np.ndarray]) -> list[Frame]:
    def load(frame: Frame) -> np.ndarray:
        return edit(frame.image())

    return [Frame(frame.stamp_ns, partial(load, frame)) for frame in frames]


def _shifted(passes: Passes) -> Passes:
    """The database looks to the left, and the queries to the right."""
    database = _edited(passes.database, left_part)
    return Passes(database, _edited(passes.queries, right_part), passes.labels)


def _mirrored(passes: Passes) -> Passes:
    """Left and right change places, as they do for a robot that drives the other way."""
    return replace(passes, queries=_edited(passes.queries, lambda image: cv2.flip(image, 1)))


def _simulated(warehouse: Warehouse, views: _Views) -> Passes:
    spots = np.array(list(itertools.product(_SPOTS_X_M, np.arange(_AISLES) * AISLE_SPACING_M)))
    calibration = simulation.pinhole(*_IMAGE_SIZE)

    def image(spot: np.ndarray, heading_deg: float, beside_m: float) -> np.ndarray:
        behind_m = views.distance_m * (1 if heading_deg < 90 else -1)
        position = np.array([spot[0] - behind_m, spot[1] + beside_m, 0])
        turn = Rotation.from_euler("z", heading_deg, degrees=True).as_matrix()
        world_T_camera = transforms.rigid(turn, position) @ simulation.camera_mounting()
        return warehouse.render(world_T_camera, calibration)[0]

    def one_pass(heading_deg: float, beside_m: float) -> list[Frame]:
        loaders = (partial(image, spot, heading_deg, beside_m) for spot in spots)
        return [Frame(number, loader) for number, loader in enumerate(loaders)]

    apart_m = np.linalg.norm(spots[:, None] - spots, axis=-1)
    return Passes(
        database=one_pass(views.first_heading_deg, 0),
        queries=one_pass(views.second_heading_deg, -_SECOND_PASS_BESIDE_M),
        labels=np.where(apart_m <= _SAME_PLACE_M, HARD, WRONG),
    )
