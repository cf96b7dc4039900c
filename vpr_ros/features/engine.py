"""Runs DINOv2 on one device, in one number format."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import cv2
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from vpr_ros.features.cuda_graph import CudaGraph
from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2

_CACHED_GRAPHS = 8  # Each pair of batch size and image shape needs its own.
_BATCH_GROWTH = 4  # Batches are filled up to 1, 4, 16... images, so that few graphs serve all.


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
    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(B, patches, TOKEN_SIZE) float32 tokens of grey or BGR images."""
        with self.torch_threads():
            return self._on_gpu(images) if self.device == "cuda" else self._on_cpu(images)

    def _on_gpu(self, images: Sequence[np.ndarray]) -> np.ndarray:
        shapes = {image.shape for image in images}
        if len(shapes) > 1:
            return np.concatenate([self._on_gpu([image]) for image in images])
        graph = self._graph(_graph_batch(len(images)), images[0].shape)
        return graph(images)[: len(images)]

    def _on_cpu(self, images: Sequence[np.ndarray]) -> np.ndarray:
        # One at a time: a batch would share its int8 scales, and each result depend on the others.
        tokens = []
        for image in images:
            batch = torch.from_numpy(_resized(image))[None]
            tokens.append(self._network(batch).numpy())
        return np.concatenate(tokens)


def _graph_batch(images: int) -> int:
    batch = 1
    while batch < images:
        batch *= _BATCH_GROWTH
    return batch


def _resized(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, INPUT_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small
