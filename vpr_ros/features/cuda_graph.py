"""The network on a GPU, as one recorded launch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch

from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2


class CudaGraph:
    """Upload, resizing, network and download for one batch shape.

    They are recorded once, and replayed as a single launch.
    """

    def __init__(self, network: Dinov2, batch: int, shape: tuple[int, ...]) -> None:
        """`shape` is that of one image: (H, W) for grey, or (H, W, 3) for BGR."""
        self._network = network
        self._input = torch.empty((batch, *shape), dtype=torch.uint8, pin_memory=True)
        self._slots = self._input.numpy()  # the same memory, one slot for each image
        self._copiers = ThreadPoolExecutor(torch.get_num_threads())

        height, width = shape[:2]
        input_width, input_height = INPUT_SIZE
        self._rows = _resampling(height, input_height)
        self._columns = _resampling(width, input_width)

        # One ordinary run warms the stream up, and gives the output's shape.
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            self._output = torch.empty(self._tokens().shape, pin_memory=True)
        stream.synchronize()

        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._output.copy_(self._tokens(), non_blocking=True)

    def _tokens(self) -> torch.Tensor:
        images = self._input.to("cuda", non_blocking=True)
        is_grey = images.ndim == 3
        planes = images[:, None] if is_grey else images.permute(0, 3, 1, 2)  # (B, channels, H, W)
        small = self._resized(planes)
        bgr = small.permute(0, 2, 3, 1).expand(-1, -1, -1, 3)
        return self._network(bgr)

    def _resized(self, planes: torch.Tensor) -> torch.Tensor:
        planes = planes.to(torch.float16, memory_format=torch.contiguous_format)
        return self._rows @ planes @ self._columns.T

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(batch, patches, TOKEN_SIZE) float32 tokens. Those beyond `images` mean nothing."""
        if len(images) == 1:
            np.copyto(self._slots[0], images[0])
        else:
            # One core cannot feed the GPU with a batch. The list waits for all the copies.
            list(self._copiers.map(np.copyto, self._slots, images))
        self._graph.replay()
        torch.cuda.current_stream().synchronize()
        return self._output.clone().numpy()


def _resampling(source: int, target: int) -> torch.Tensor:
    """The (target, source) matrix that resizes as OpenCV does, so the GPU sees the CPU's image."""
    identity = np.eye(source, dtype=np.float32)
    matrix = cv2.resize(identity, (source, target), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(matrix).to("cuda", torch.float16)
