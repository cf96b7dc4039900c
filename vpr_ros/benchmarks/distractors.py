"""Keyframes of places that do not exist, with the statistics of real ones."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
from scipy.signal import lfilter

from vpr_ros.benchmarks.common import Setup
from vpr_ros.core.errors import InputError
from vpr_ros.features.appearance import quantize, unit
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.result import Result


def real_keyframes(setup: Setup) -> list[Result]:
    results = []
    for recording in setup.recordings.values():
        with LoopDetector(**asdict(setup.config)) as detector:
            results += [
                r for r in map(detector.process, recording.frames()) if r.descriptor is not None
            ]
    if not any(result.closures for result in results):
        raise InputError("this benchmark needs a global descriptor, and an input with a loop")
    return results


def split(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """The keyframes to store, and as queries those that closed a loop and were no other's match."""
    closures = [closure for result in results for closure in result.closures]
    asking = {closure.query for closure in closures} - {closure.match for closure in closures}
    return [r for r in results if r.keyframe not in asking], [
        r for r in results if r.keyframe in asking
    ]


def descriptors(real: np.ndarray, block: int = 1000) -> Iterator[np.ndarray]:
    """Blocks of a Gaussian sequence with the covariance of the real descriptors, and their correlation in time."""
    rng, real = np.random.default_rng(0), unit(real)
    variances, axes = np.linalg.eigh(real.T @ real / len(real))
    colouring = (axes * np.sqrt(variances.clip(0))).T
    memory = float((real[1:] * real[:-1]).sum(1).mean())
    while True:
        noise = lfilter(
            [1.0], [1.0, -memory], rng.standard_normal((block, len(axes)), np.float32), axis=0
        )
        yield quantize(noise.astype(np.float32) @ colouring)


def views(real: list[View]) -> Iterator[View]:
    """Real features from all images at random, a quarter of each replaced by another's; real patches, scrambled."""
    rng, pool = np.random.default_rng(0), np.concatenate([view.features.points for view in real])
    codes, quarter = np.ascontiguousarray(pool["code"]), pool["code"].shape[1] // 4
    while True:
        model = real[rng.integers(len(real))]
        assert model.patches is not None
        points = model.features.points.copy()
        points["code"] = codes[rng.integers(len(pool), size=len(points))]
        part = slice(start := quarter * rng.integers(4), start + quarter)
        points["code"][:, part] = codes[rng.integers(len(pool), size=len(points)), part]
        yield View(LocalFeatures(points), model.patches[:, rng.permutation(model.patches.shape[1])])
