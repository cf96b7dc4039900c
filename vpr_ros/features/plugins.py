"""A user's own global descriptor: a torch.export file or a Python entry point."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from os.path import expanduser
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from vpr_ros.core.errors import ConfigError
from vpr_ros.features.weights import file_hash

GROUP = "vpr_ros.descriptors"
_TRIAL_IMAGE = np.full((240, 320, 3), 128, np.uint8)
_LONGEST_CAUSE = 300  # characters; torch's errors can print a whole graph
_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


class GlobalDescriptor(Protocol):
    """What an entry point in GROUP returns when it is called with the device, "cpu" or "cuda"."""

    weights_hash: str  # changes whenever the vectors would; a map records it

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """One vector, of a fixed length, for an (H, W, 3) uint8 image."""


class ExportedDescriptor:
    """A program that takes (1, 3, H, W) RGB from 0 to 1, at the size that it was exported with."""

    def __init__(self, path: Path, device: str) -> None:
        import torch
        from torch.export.passes import move_to_device_pass

        self.weights_hash = file_hash(path)
        self._device = device
        with _no_unpickling():
            program = torch.export.load(path)

        nodes = {node.name: node for node in program.graph.nodes}
        image_node = nodes[program.graph_signature.user_inputs[0]]
        _, _, height, width = image_node.meta["val"].shape
        self._size = (int(width), int(height))
        self._module = move_to_device_pass(program, device).module()

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        import torch

        small = cv2.resize(rgb, self._size, interpolation=cv2.INTER_AREA)
        planes = torch.from_numpy(small).to(self._device).permute(2, 0, 1)
        with torch.inference_mode():
            vector = self._module(planes[None].contiguous() / 255)
        return vector.float().cpu().numpy()


@contextmanager
def _no_unpickling() -> Iterator[None]:
    """Otherwise torch would unpickle any object in the archive."""
    before = os.environ.get(_WEIGHTS_ONLY)
    os.environ[_WEIGHTS_ONLY] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_WEIGHTS_ONLY]
        else:
            os.environ[_WEIGHTS_ONLY] = before


def load_descriptor(name: str, device: str) -> GlobalDescriptor:
    installed = {point.name: point for point in entry_points(group=GROUP)}
    if name not in installed and not name.endswith(".pt2"):
        known = ", ".join(["dinov2", "none", *installed])
        raise ConfigError(
            f"parameter global_descriptor must be a .pt2 file or one of {known}, not {name!r}"
        )

    descriptor: GlobalDescriptor
    try:
        if name in installed:
            create = installed[name].load()
            descriptor = create(device)
        else:
            descriptor = ExportedDescriptor(Path(expanduser(name)), device)
        if not descriptor.weights_hash or not np.isfinite(descriptor(_TRIAL_IMAGE)).all():
            raise ValueError("it needs a weights_hash, and vectors that are finite")
    except Exception as error:  # A user's code can raise anything.
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
        raise ConfigError(f"global_descriptor {name} does not work: {cause}") from error
    return descriptor
