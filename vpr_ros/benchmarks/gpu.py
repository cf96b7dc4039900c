"""The network on CUDA: its speed, and how closely it agrees with the CPU."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from vpr_ros.benchmarks.common import Setup, print_table, spread
from vpr_ros.execution.libraries import tune_process
from vpr_ros.features.appearance import Appearance, Standardizer, unit
from vpr_ros.features.backbone import Backbone


def run(setup: Setup) -> None:
    tune_process()
    images = [frame.image() for frame in next(iter(setup.recordings.values())).frames()]
    gpu = Backbone(setup.config.weights, "cuda", threads=4)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {gpu.precision}, images of {images[0].shape}"
    )
    standardize, usable = Standardizer(), np.ones(gpu(images[:1]).shape[1], bool)
    print(
        "\nMedian / 99th percentile in ms, from a decoded image in host memory to the result in host memory."
    )
    rows: list[list[object]] = [["to patch tokens", 1, *_timed(gpu, images, 1)]]
    rows.append(
        [
            "to the descriptor",
            1,
            *_timed(lambda batch: standardize(gpu(batch)[0], usable), images, 1),
        ]
    )
    rows += [["to patch tokens", batch, *_timed(gpu, images, batch)] for batch in (16, 64)]
    print_table(["Step", "Batch", "ms", "Images a second"], rows)

    ours, rows = _describe(gpu, images), []
    for precision in ("float32", "auto"):
        cpu = Backbone(setup.config.weights, "cpu", precision, threads=4)
        pairs = zip(ours, _describe(cpu, images), strict=True)
        cosines = [float(unit(a.descriptor) @ unit(b.descriptor)) for a, b in pairs]
        rows.append([cpu.precision, float(np.median(cosines)), min(cosines)])
    print_table(["CPU precision", "Median cosine with the GPU's descriptor", "Least"], rows)


def _timed(
    work: Callable[[Sequence[np.ndarray]], object], images: list[np.ndarray], batch: int
) -> tuple[str, int]:
    times = []
    for number in range(310):
        chosen = [images[(number * batch + offset) % len(images)] for offset in range(batch)]
        started = time.perf_counter()
        work(chosen)
        times.append(1e3 * (time.perf_counter() - started))
    return spread(times[10:]), round(1e3 * batch / float(np.mean(times[10:])))


def _describe(backbone: Backbone, images: list[np.ndarray]) -> list[Appearance]:
    standardize = Standardizer()
    return [
        standardize(tokens, np.ones(len(tokens), bool))
        for image in images
        for tokens in backbone([image])
    ]
