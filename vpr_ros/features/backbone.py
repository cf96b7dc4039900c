"""Loads DINOv2, and finds the fastest device and number format that give right results here.

In int8 it needs no torch, whose import would take most of a start.
"""

import ctypes
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors import SafetensorError

from vpr_ros.core.errors import ConfigError, one_line
from vpr_ros.features import int8
from vpr_ros.features.appearance import unit
from vpr_ros.features.checkpoint import Checkpoint, read_checkpoint
from vpr_ros.features.weights import file_hash, find_weights

Network = Callable[[np.ndarray], np.ndarray]

_MIN_AGREEMENT = 0.9  # the mean cosine between a choice's tokens and float32's
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.precision} on {self.device}"


REFERENCE = Choice("cpu", "float32")


class Backbone:
    def __init__(
        self, weights: str = "", device: str = "auto", precision: str = "auto", threads: int = 1
    ) -> None:
        choices = _choices(device, precision)
        path = find_weights(weights)
        self.weights_hash = file_hash(path)
        try:
            checkpoint = read_checkpoint(path)
        except (SafetensorError, ValueError, TypeError) as error:
            raise ConfigError(
                f"weights: cannot run {path} as DINOv2-small: {one_line(error)}"
            ) from error
        choice, self._network = _first_that_works(choices, checkpoint, threads)
        self.device = choice.device
        self.precision = choice.precision

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(patches, TOKEN_SIZE) float32 tokens of a grey or BGR image."""
        return self._network(image)


def _choices(device: str, precision: str) -> list[Choice]:
    """What the two parameters allow on this machine, fastest first."""
    if device == "cuda" and not has_gpu():
        import torch

        reason = "finds no usable GPU or driver" if torch.version.cuda else "was built without CUDA"
        raise ConfigError(f"parameter device is cuda, but torch {torch.__version__} {reason}")
    if device == "cuda" and precision == "int8":
        raise ConfigError("parameter precision is int8, which needs device cpu")

    choices = []
    if device != "cpu" and precision != "int8" and has_gpu():
        formats = ["float16", "float32"] if precision == "auto" else [precision]
        choices += [Choice("cuda", name) for name in formats]
    if device != "cuda":
        automatic = ["int8", "float32"] if int8.is_fast_here() else ["float32"]
        formats = automatic if precision == "auto" else [precision]
        choices += [Choice("cpu", name) for name in formats]
    return choices


def has_gpu() -> bool:
    """torch is asked only where there is a driver: NVIDIA's, or AMD's, which it also calls CUDA."""
    if not Path("/dev/kfd").exists():
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return False
    import torch

    return torch.cuda.is_available()


def _first_that_works(
    choices: list[Choice], checkpoint: Checkpoint, threads: int
) -> tuple[Choice, Network]:
    fault = ""
    for choice in choices:
        if fault:
            _log.warning("%s; trying %s", fault, choice)
        try:
            network = _network(checkpoint, choice, threads)
            if _is_right(network(_test_image()), checkpoint, choice, threads):
                return choice, network
            fault = f"the network gives wrong results in {choice}"
        except Exception as error:  # Drivers and compilers fail with every kind of exception.
            fault = f"the network does not run in {choice}: {one_line(error)}"
    raise ConfigError(f"parameters device and precision: {fault}")


def _network(checkpoint: Checkpoint, choice: Choice, threads: int) -> Network:
    if choice.precision == "int8":
        return int8.Int8Network(checkpoint)
    from vpr_ros.features.engine import Engine

    return Engine(checkpoint, choice.device, choice.precision, threads)


def _is_right(tokens: np.ndarray, checkpoint: Checkpoint, choice: Choice, threads: int) -> bool:
    """`tokens` are the test image's. Of int8, only the products differ between processors."""
    if choice.precision == "int8":
        return bool(np.isfinite(tokens).all()) and int8.products_are_right()
    expected = _network(checkpoint, REFERENCE, threads)(_test_image())
    return bool((unit(tokens) * unit(expected)).sum(-1).mean() >= _MIN_AGREEMENT)


def _test_image() -> np.ndarray:
    """Coloured blocks of three sizes, at a camera's resolution so that resizing is tested too."""
    rng = np.random.default_rng(0)
    layers = []
    for rows, columns in ((3, 4), (9, 12), (30, 40)):
        blocks = rng.integers(0, 256, (rows, columns, 3), np.uint8)
        layers.append(cv2.resize(blocks, (640, 480), interpolation=cv2.INTER_NEAREST))
    return np.mean(layers, axis=0).astype(np.uint8)
