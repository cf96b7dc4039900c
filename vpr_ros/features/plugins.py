"""A user's own global descriptor: a torch.export file or a Python entry point."""

import os
from importlib.metadata import entry_points
from os.path import expanduser
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from vpr_ros.core.errors import ConfigError
from vpr_ros.features.weights import file_hash

GROUP = "vpr_ros.descriptors"


class GlobalDescriptor(Protocol):
    """An entry point in GROUP is called with the device, "cpu" or "cuda", and returns one of these."""

    weights_hash: str  # changes whenever the vectors would; a map records it

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """One vector, of a fixed length, for an (H, W, 3) uint8 image."""


class ExportedDescriptor:
    """A program that takes (1, 3, H, W) RGB from 0 to 1, at the size that it was exported with."""

    def __init__(self, path: Path, device: str) -> None:
        import torch
        from torch.export.passes import move_to_device_pass

        self.weights_hash, self._device = file_hash(path), device
        os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = (
            "1"  # Otherwise torch would unpickle any object in the archive.
        )
        program = torch.export.load(path)
        name = program.graph_signature.user_inputs[0]
        shape = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape
        self._size = int(shape[3]), int(shape[2])
        self._module = move_to_device_pass(program, device).module()

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        import torch

        image = torch.from_numpy(cv2.resize(rgb, self._size, interpolation=cv2.INTER_AREA)).to(
            self._device
        )
        with torch.inference_mode():
            return (
                self._module(image.permute(2, 0, 1)[None].contiguous() / 255).float().cpu().numpy()
            )


def load_descriptor(name: str, device: str) -> GlobalDescriptor:
    installed = {point.name: point for point in entry_points(group=GROUP)}
    if name not in installed and not name.endswith(".pt2"):
        known = ", ".join(["dinov2", "none", *installed])
        raise ConfigError(
            f"parameter global_descriptor must be a .pt2 file or one of {known}, not {name!r}"
        )
    try:
        descriptor: GlobalDescriptor = (
            installed[name].load()(device)
            if name in installed
            else ExportedDescriptor(Path(expanduser(name)), device)
        )
        if (
            not descriptor.weights_hash
            or not np.isfinite(descriptor(np.full((240, 320, 3), 128, np.uint8))).all()
        ):
            raise ValueError("it needs a weights_hash, and vectors that are finite")
    except Exception as error:  # A user's code can raise anything.
        raise ConfigError(
            f"global_descriptor {name} does not work: {' '.join(str(error).split())[:300]}"
        ) from error
    return descriptor
