"""The network on a GPU, as one recorded launch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch

from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2


class CudaGraph:
    """Upload, resizing, network and download for one batch shape, recorded once and replayed as a single launch."""

    def __init__(self, network: Dinov2, batch: int, shape: tuple[int, ...]) -> None:
        height, width = shape[:2]
        self._network = network
        self._input = torch.empty((batch, *shape), dtype=torch.uint8, pin_memory=True)
        self._slots, self._copiers = (
            self._input.numpy(),
            ThreadPoolExecutor(torch.get_num_threads()),
        )
        self._rows, self._columns = (
            _resampling(height, INPUT_SIZE[1]),
            _resampling(width, INPUT_SIZE[0]),
        )
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            self._output = torch.empty(self._tokens().shape, pin_memory=True)
        stream.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._output.copy_(self._tokens(), non_blocking=True)

    def _tokens(self) -> torch.Tensor:
        images = self._input.to("cuda", non_blocking=True)
        planes = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
        small = (
            self._rows
            @ planes.to(torch.float16, memory_format=torch.contiguous_format)
            @ self._columns.T
        )
        return self._network(small.permute(0, 2, 3, 1).expand(-1, -1, -1, 3))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        copy = (
            map if len(images) == 1 else self._copiers.map
        )  # One core cannot feed the GPU with a batch.
        list(copy(np.copyto, self._slots, images))
        self._graph.replay()
        torch.cuda.current_stream().synchronize()
        return self._output.clone().numpy()


def _resampling(source: int, target: int) -> torch.Tensor:
    """The (target, source) matrix that resizes as OpenCV does on the CPU, so that both see the same picture."""
    matrix = cv2.resize(
        np.eye(source, dtype=np.float32), (source, target), interpolation=cv2.INTER_AREA
    )
    return torch.from_numpy(matrix).to("cuda", torch.float16)
