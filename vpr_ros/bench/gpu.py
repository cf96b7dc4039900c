"""The network on CUDA beside the CPU: their speed, and how closely they agree."""

from dataclasses import dataclass

import numpy as np
import torch

from vpr_ros.bench.harness import Setup, print_table, spread, time_call
from vpr_ros.features.appearance import Standardizer, unit
from vpr_ros.features.backbone import REFERENCE, Backbone, Choice

_THREADS = 3  # as many as the detector gives the network by default, where it has the cores
_OTHERS = (Choice("cpu", "auto"), Choice("cuda", "float32"), Choice("cuda", "float16"))


@dataclass(frozen=True)
class _Described:
    """Each list has an entry for each image."""

    choice: Choice
    times_ms: list[float]
    descriptors: list[np.ndarray]


def run(setup: Setup) -> None:
    images = [frame.image() for frame in setup.recordings[setup.first_input].frames()]
    others = [_describe(setup.config.weights, choice, images) for choice in _OTHERS]
    reference = _describe(setup.config.weights, REFERENCE, images)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, images of {images[0].shape}")
    print(
        "\nMedian / 99th percentile in ms, from a decoded image to its tokens in host memory. "
        "Cosines are between the descriptor and the first row's."
    )
    header = ["Network", "ms", "Times as fast", "Median cosine", "Least"]
    print_table(header, (_row(each, reference) for each in (reference, *others)))


def _describe(weights: str, choice: Choice, images: list[np.ndarray]) -> _Described:
    backbone = Backbone(weights, choice.device, choice.precision, _THREADS)
    backbone(images[0])  # records the graph for this image size
    standardize = Standardizer()
    described = _Described(Choice(backbone.device, backbone.precision), [], [])
    for image in images:
        tokens, elapsed_ms = time_call(backbone, image)
        appearance = standardize(tokens, np.ones(len(tokens), bool))
        described.times_ms.append(elapsed_ms)
        described.descriptors.append(unit(appearance.descriptor))
    return described


def _row(described: _Described, reference: _Described) -> list[object]:
    cosines = np.multiply(described.descriptors, reference.descriptors).sum(-1)
    speed_up = np.median(reference.times_ms) / np.median(described.times_ms)
    figures = [speed_up, np.median(cosines), cosines.min()]
    return [described.choice, spread(described.times_ms), *map(float, figures)]
