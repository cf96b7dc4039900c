"""Keyframes of places that do not exist, with the statistics of real ones."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
from scipy.signal import lfilter

from vpr_ros.bench.harness import Setup
from vpr_ros.core.errors import InputError
from vpr_ros.features.appearance import quantize, unit
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.result import Result

_BLOCK_ROWS = 1000  # descriptors drawn at a time, so that few are in memory at once
_CODE_PARTS = 4  # One of so many parts of a feature's code is replaced, so that it is no copy.


def real_keyframes(setup: Setup) -> list[Result]:
    """The keyframes that have a descriptor, from a run of its own on each recording."""
    results = []
    for recording in setup.recordings.values():
        with LoopDetector(**asdict(setup.config)) as detector:
            for frame in recording.frames():
                result = detector.process(frame)
                if result.descriptor is not None:
                    results.append(result)

    if not any(result.closures for result in results):
        raise InputError("this benchmark needs a global descriptor, and an input with a loop")
    return results


def split(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """The keyframes to store, and as queries those that closed a loop and were no other's match."""
    closures = [closure for result in results for closure in result.closures]
    closing = {closure.query for closure in closures}
    matched = {closure.match for closure in closures}
    query_keyframes = closing - matched

    stored = [result for result in results if result.keyframe not in query_keyframes]
    queries = [result for result in results if result.keyframe in query_keyframes]
    return stored, queries


def descriptors_of(results: list[Result]) -> np.ndarray:
    """One row for each keyframe."""
    return np.array([result.descriptor for result in results])


def views_of(results: list[Result]) -> list[View]:
    return [result.view for result in results if result.view]


def descriptors(real: np.ndarray) -> Iterator[np.ndarray]:
    """Endless blocks of a Gaussian sequence, with one descriptor in each row.

    It has the covariance of the rows of `real`, and their correlation from one row to the next.
    """
    rng = np.random.default_rng(0)
    real = unit(real)

    covariance = real.T @ real / len(real)
    variances, axes = np.linalg.eigh(covariance)
    deviations = np.sqrt(variances.clip(0))
    colouring = (axes * deviations).T

    neighbour_cosines = (real[1:] * real[:-1]).sum(axis=1)
    correlation = float(neighbour_cosines.mean())

    while True:
        white = rng.standard_normal((_BLOCK_ROWS, len(axes)), np.float32)
        # Each row is its own noise, plus `correlation` times the row before.
        correlated = lfilter([1.0], [1.0, -correlation], white, axis=0)
        yield quantize(correlated.astype(np.float32) @ colouring)


def views(real: list[View]) -> Iterator[View]:
    """Endless views, each with the layout of a real one.

    Its features are real ones from all images at random, with a quarter of each replaced by
    another's. Its patches are the real view's, with their channels scrambled.
    """
    rng = np.random.default_rng(0)
    all_points = np.concatenate([view.features.points for view in real])
    codes = np.ascontiguousarray(all_points["code"])
    part_length = codes.shape[1] // _CODE_PARTS

    while True:
        model = real[rng.integers(len(real))]
        points = model.features.points.copy()
        sources = rng.integers(len(codes), size=len(points))
        points["code"] = codes[sources]

        start = part_length * rng.integers(_CODE_PARTS)
        part = slice(start, start + part_length)
        donors = rng.integers(len(codes), size=len(points))
        points["code"][:, part] = codes[donors, part]

        assert model.patches is not None
        channels = rng.permutation(model.patches.shape[1])
        yield View(LocalFeatures(points), model.patches[:, channels])
