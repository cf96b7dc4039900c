"""Loads DINOv2, and finds the fastest device and number format that give right results here."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from vpr_ros.core.errors import ConfigError, one_line
from vpr_ros.features import int8
from vpr_ros.features.appearance import unit
from vpr_ros.features.dinov2 import is_used
from vpr_ros.features.engine import Engine
from vpr_ros.features.weights import file_hash, find_weights

# The mean cosine between a choice's tokens and float32's. int8, the coarsest, reaches 0.96.
_MIN_AGREEMENT = 0.9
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
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name) for name in filter(is_used, file.keys())}
            reference = Engine(tensors, REFERENCE.device, REFERENCE.precision, threads)
            expected = reference(_test_image())
        except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise ConfigError(
                f"weights: cannot run {path} as DINOv2-small: {one_line(error)}"
            ) from error
        self._engine = _first_that_works(choices, tensors, threads, expected)
        self.device = self._engine.device
        self.precision = self._engine.precision

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(patches, TOKEN_SIZE) float32 tokens of a grey or BGR image."""
        return self._engine(image)

    def torch_threads(self) -> AbstractContextManager:
        """Within this block, torch computes on the threads that it is allowed."""
        return self._engine.torch_threads()


def _choices(device: str, precision: str) -> list[Choice]:
    """What the two parameters allow on this machine, fastest first."""
    if device == "cuda" and not torch.cuda.is_available():
        reason = "finds no usable GPU or driver" if torch.version.cuda else "was built without CUDA"
        raise ConfigError(f"parameter device is cuda, but torch {torch.__version__} {reason}")
    if device == "cuda" and precision == "int8":
        raise ConfigError("parameter precision is int8, which needs device cpu")

    choices = []
    if device != "cpu" and precision != "int8" and torch.cuda.is_available():
        formats = ["float16", "float32"] if precision == "auto" else [precision]
        choices += [Choice("cuda", name) for name in formats]
    if device != "cuda":
        automatic = ["int8", "float32"] if int8.is_fast_here() else ["float32"]
        formats = automatic if precision == "auto" else [precision]
        choices += [Choice("cpu", name) for name in formats]
    return choices


def _first_that_works(
    choices: list[Choice], tensors: Mapping[str, torch.Tensor], threads: int, expected: np.ndarray
) -> Engine:
    """`expected` holds the tokens that float32 on the CPU gives for the test image."""
    fault = ""
    for choice in choices:
        if fault:
            _log.warning("%s; trying %s", fault, choice)
        try:
            engine = Engine(tensors, choice.device, choice.precision, threads)
            tokens = engine(_test_image())
        except Exception as error:  # Drivers and torch's builds fail with every kind of exception.
            fault = f"the network does not run in {choice}: {one_line(error)}"
            continue
        agreement = float((unit(tokens) * unit(expected)).sum(-1).mean())
        if agreement >= _MIN_AGREEMENT:
            return engine
        fault = (
            f"the network gives wrong results in {choice}: "
            f"their cosine with {REFERENCE} is {agreement:.2f}"
        )
    raise ConfigError(f"parameters device and precision: {fault}")


def _test_image() -> np.ndarray:
    """Coloured blocks of three sizes, at a camera's resolution so that resizing is tested too."""
    rng = np.random.default_rng(0)
    layers = []
    for rows, columns in ((3, 4), (9, 12), (30, 40)):
        blocks = rng.integers(0, 256, (rows, columns, 3), np.uint8)
        layers.append(cv2.resize(blocks, (640, 480), interpolation=cv2.INTER_NEAREST))
    return np.mean(layers, axis=0).astype(np.uint8)
