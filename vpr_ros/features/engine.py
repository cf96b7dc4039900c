"""Runs DINOv2 on one device, in one number format."""

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager

import cv2
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from vpr_ros.features.cuda_graph import CudaGraph
from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2

_CACHED_GRAPHS = 8  # Each image shape needs its own.


class Engine:
    def __init__(
        self, tensors: Mapping[str, torch.Tensor], device: str, precision: str, threads: int
    ) -> None:
        self.device = device
        self.precision = precision
        self._threads = threads
        self._openmp = ThreadpoolController().select(user_api="openmp")
        with self.torch_threads():
            self._network = Dinov2(tensors, device, precision)
        record_graph = functools.partial(CudaGraph, self._network)
        self._graph = functools.lru_cache(_CACHED_GRAPHS)(record_graph)

    def torch_threads(self) -> AbstractContextManager:
        """Within this block, torch computes on the threads that it is allowed.

        OpenMP keeps the number for each calling thread. torch.set_num_threads would change it for
        the whole host program, and start a spinning thread at each call.
        """
        torch.get_num_threads()  # A thread's first call into torch resets the number.
        return self._openmp.limit(limits=self._threads)

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(patches, TOKEN_SIZE) float32 tokens of a grey or BGR image.

        There are no batches, since an image would be rounded differently in each.
        """
        with self.torch_threads():
            if self.device == "cuda":
                return self._graph(image.shape)(image)
            return self._network(torch.from_numpy(_resized(image))).numpy()


def _resized(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, INPUT_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small
