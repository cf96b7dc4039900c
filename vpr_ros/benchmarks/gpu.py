"""The network on CUDA: its speed, and how closely it agrees with the CPU."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from vpr_ros.benchmarks.common import MS_PER_S, Setup, print_table, spread, time_call
from vpr_ros.execution.libraries import tune_process
from vpr_ros.features.appearance import Standardizer, unit
from vpr_ros.features.backbone import Backbone

_THREADS = 4  # for the work on the CPU; simply chosen
_LARGE_BATCHES = (16, 64)  # images; `vpr detect --batch` uses the first
_WARM_UP_CALLS = 10  # The first calls include CUDA's own set-up.
_TIMED_CALLS = 300  # enough for a 99th percentile


def run(setup: Setup) -> None:
    tune_process()
    recording = setup.recordings[setup.first_input]
    images = [frame.image() for frame in recording.frames()]
    gpu = Backbone(setup.config.weights, "cuda", threads=_THREADS)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {gpu.precision}, "
        f"images of {images[0].shape}"
    )

    _print_speed(gpu, images)
    _print_agreement(setup.config.weights, gpu, images)


def _print_speed(gpu: Backbone, images: list[np.ndarray]) -> None:
    standardize = Standardizer()
    patch_count = gpu(images[:1]).shape[1]
    all_usable = np.ones(patch_count, bool)

    def describe(batch: Sequence[np.ndarray]) -> object:
        return standardize(gpu(batch)[0], all_usable)

    print(
        "\nMedian / 99th percentile in ms, "
        "from a decoded image in host memory to the result in host memory."
    )
    rows = [
        _speed_row("to patch tokens", gpu, images, batch_size=1),
        _speed_row("to the descriptor", describe, images, batch_size=1),
    ]
    for batch_size in _LARGE_BATCHES:
        rows.append(_speed_row("to patch tokens", gpu, images, batch_size))
    print_table(["Step", "Batch", "ms", "Images a second"], rows)


def _speed_row(
    step: str,
    work: Callable[[Sequence[np.ndarray]], object],
    images: list[np.ndarray],
    batch_size: int,
) -> list[object]:
    endless = itertools.cycle(images)
    times_ms = []
    for number in range(_WARM_UP_CALLS + _TIMED_CALLS):
        batch = list(itertools.islice(endless, batch_size))
        _, elapsed_ms = time_call(work, batch)
        if number >= _WARM_UP_CALLS:
            times_ms.append(elapsed_ms)

    images_per_s = MS_PER_S * batch_size / float(np.mean(times_ms))
    return [step, batch_size, spread(times_ms), round(images_per_s)]


def _print_agreement(weights: str, gpu: Backbone, images: list[np.ndarray]) -> None:
    on_gpu = _unit_descriptors(gpu, images)
    rows = []
    for precision in ("float32", "auto"):
        cpu = Backbone(weights, "cpu", precision, threads=_THREADS)
        on_cpu = _unit_descriptors(cpu, images)
        cosines = [float(a @ b) for a, b in zip(on_gpu, on_cpu, strict=True)]
        rows.append([cpu.precision, float(np.median(cosines)), min(cosines)])
    print_table(["CPU precision", "Median cosine with the GPU's descriptor", "Least"], rows)


def _unit_descriptors(backbone: Backbone, images: list[np.ndarray]) -> list[np.ndarray]:
    standardize = Standardizer()
    descriptors = []
    for image in images:
        (tokens,) = backbone([image])
        all_usable = np.ones(len(tokens), bool)
        appearance = standardize(tokens, all_usable)
        descriptors.append(unit(appearance.descriptor))
    return descriptors
