"""Runs DINOv2 on one device, in one number format."""

import functools
from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from vpr_ros.features.cuda_graph import CudaGraph
from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2

_CACHED_GRAPHS = 8  # Each pair of batch size and image shape needs its own.


class Engine:
    def __init__(
        self, tensors: Mapping[str, torch.Tensor], device: str, precision: str, threads: int
    ) -> None:
        self.device = device
        self.precision = precision
        self._threads = threads
        self._set_threads: Callable[[int], object] = torch.set_num_threads
        if precision == "int8":
            # torch's own call starts a spinning thread each time, for pools that the int8 layers do not use.
            torch.set_num_threads(1)
            openmp = ThreadpoolController().select(user_api="openmp")
            self._set_threads = lambda count: openmp.limit(limits=count)
        self._set_threads(threads)
        self._network = Dinov2(tensors, device, precision)
        self._graph = functools.lru_cache(_CACHED_GRAPHS)(
            functools.partial(CudaGraph, self._network)
        )

    @torch.inference_mode()
    def __call__(
        self, images: Sequence[np.ndarray], core_is_taken: Callable[[], bool] = lambda: False
    ) -> np.ndarray:
        """(B, patches, TOKEN_SIZE) float32 tokens of grey or BGR images. Leaves one core alone while it is taken."""
        if self.device == "cuda" and len({image.shape for image in images}) == 1:
            return self._graph(len(images), images[0].shape)(images)
        if self.device == "cuda":
            return np.concatenate([self([image]) for image in images])

        def claim_cores() -> None:
            free = max(self._threads - core_is_taken(), 1)
            if free != torch.get_num_threads():
                self._set_threads(free)

        claim_cores()
        # One at a time: int8 scales are shared within a batch, and a result must not depend on its company.
        tokens = [
            self._network(torch.from_numpy(_resized(image))[None], claim_cores) for image in images
        ]
        return torch.cat(tokens).numpy()


def _resized(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, INPUT_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small
