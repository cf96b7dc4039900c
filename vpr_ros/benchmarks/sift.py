"""Our SIFT beside OpenCV's: the time for an image, and what the whole pipeline finds with each."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.apps.offline import OfflineRun
from vpr_ros.benchmarks.accuracy import read_pairs
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.core.closure import PoseKind
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.evaluation import TruthOptions
from vpr_ros.evaluation.evaluate import evaluate
from vpr_ros.evaluation.run import read_run
from vpr_ros.features.local import Extractor, to_grey, working_image
from vpr_ros.io.options import Recording
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.loop_detector import LoopDetector

# Half of OpenCV's default. Ours accepts faint blobs too, so the two then find about as many.
_OPENCV_CONTRAST_THRESHOLD = 0.02
_MS_PER_S = 1e3


class _OpenCvSift(Extractor):
    """OpenCV's detector and descriptor, between our own equalizing and RootSIFT packing."""

    def __init__(self, count: int) -> None:
        super().__init__("sift", count)
        self._limited = cv2.SIFT_create(count, contrastThreshold=_OPENCV_CONTRAST_THRESHOLD)
        self._unlimited = cv2.SIFT_create(contrastThreshold=_OPENCV_CONTRAST_THRESHOLD)

    def detect(self, equalized: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        # OpenCV applies its limit before the mask, which would leave it fewer features than ours.
        detector = self._limited if mask is None else self._unlimited
        keypoints, descriptors = detector.detectAndCompute(equalized, mask)
        return self.strongest_points(keypoints, descriptors)


@dataclass(frozen=True)
class _Extraction:
    """One extractor's work on one image."""

    ms: float
    features: int


@dataclass(frozen=True)
class _Accuracy:
    recall: float | None  # None for a recording without revisits
    false_closures: int
    metric_closures: int


def run(setup: Setup) -> None:
    for folder in setup.recordings:
        read_pairs(folder)  # Refuses a folder without a pair list, before anything slow starts.
    setup = replace(setup, config=replace(setup.config, local_features="sift"))

    print("\nTime and features are medians for an image. The rest is for the whole pipeline.")
    header = [
        "Sequence",
        "SIFT",
        "Time, ms",
        "Features",
        "Recall",
        "False closures",
        "Metric closures",
    ]
    print_table(header, _rows(setup))


def _rows(setup: Setup) -> Iterator[list[object]]:
    count = setup.config.max_features
    extractors = {"ours": Extractor("sift", count), "OpenCV's": _OpenCvSift(count)}
    for folder, recording in setup.recordings.items():
        extractions = _time_in_turns(extractors, recording)
        for name, extractor in extractors.items():
            median_ms = np.median([extraction.ms for extraction in extractions[name]])
            median_features = np.median([extraction.features for extraction in extractions[name]])
            accuracy = _accuracy(setup, folder, extractor)
            yield [
                folder.name,
                name,
                f"{median_ms:.1f}",
                round(median_features),
                "-" if accuracy.recall is None else accuracy.recall,
                accuracy.false_closures,
                accuracy.metric_closures,
            ]


def _time_in_turns(
    extractors: dict[str, Extractor], recording: Recording
) -> dict[str, list[_Extraction]]:
    """Each image goes to each extractor in turn, so that a busy spell does not hit just one."""
    extractions: dict[str, list[_Extraction]] = {name: [] for name in extractors}
    turns = list(extractors)
    for image in _working_images(recording):
        for name in turns:
            started = time.perf_counter()
            points = extractors[name](image)
            elapsed_ms = _MS_PER_S * (time.perf_counter() - started)
            extractions[name].append(_Extraction(elapsed_ms, len(points)))
        turns.reverse()  # The second finds the image in the cache.

    if not any(extractions.values()):
        raise InputError(f"{recording.path} has no usable image")
    return extractions


def _working_images(recording: Recording) -> Iterator[np.ndarray]:
    for frame in recording.frames():
        try:
            image = frame.image()
        except BadMessage:
            continue  # The pipeline skips it too.
        yield working_image(to_grey(image))


def _accuracy(setup: Setup, folder: Path, extractor: Extractor) -> _Accuracy:
    run_folder = setup.scratch / "run"
    with LoopDetector(**asdict(setup.config)) as detector:
        detector.pipeline.describer.extractor = extractor
        offline = OfflineRun(detector)
        offline.feed(setup.recordings[folder].frames())
        offline.write(OutputFolder(run_folder, RUN_FILES), str(folder), [])

    metrics = evaluate(read_run(run_folder), str(folder / "truth.csv"), TruthOptions(), None, None)
    kinds = [closure.pose.kind for closure in offline.closures]
    return _Accuracy(
        recall=metrics["recall"],
        false_closures=metrics["false_closures"],
        metric_closures=kinds.count(PoseKind.METRIC),
    )
