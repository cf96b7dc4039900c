"""The network on a GPU, as one recorded launch."""

import threading

import cv2
import numpy as np
import torch

from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2

_RECORDING = threading.Lock()  # torch can record only one graph at a time in a process.


class CudaGraph:
    """Upload, resizing, network and download for one image shape.

    They are recorded once, and replayed as a single launch.
    """

    def __init__(self, network: Dinov2, shape: tuple[int, ...]) -> None:
        """`shape` is (H, W) for grey, or (H, W, 3) for BGR."""
        self._network = network
        with _RECORDING:
            self._input = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
            self._rows, self._columns = (
                torch.from_numpy(matrix).to("cuda", torch.float16) for matrix in resampling(shape)
            )
            self._record()

    def _record(self) -> None:
        # One ordinary run warms the stream up, and gives the output's shape.
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            self._output = torch.empty(self._tokens().shape, pin_memory=True)
        stream.synchronize()

        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._output.copy_(self._tokens(), non_blocking=True)

    def _tokens(self) -> torch.Tensor:
        image = self._input.to("cuda", non_blocking=True)
        is_grey = image.ndim == 2
        planes = image[None] if is_grey else image.permute(2, 0, 1)  # (channels, H, W)
        small = self._resized(planes)
        bgr = small.permute(1, 2, 0).expand(-1, -1, 3)
        return self._network(bgr)

    def _resized(self, planes: torch.Tensor) -> torch.Tensor:
        planes = planes.to(torch.float16, memory_format=torch.contiguous_format)
        return self._rows @ planes @ self._columns.T

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(patches, TOKEN_SIZE) float32 tokens."""
        np.copyto(self._input.numpy(), image)
        self._graph.replay()
        torch.cuda.current_stream().synchronize()
        return self._output.numpy().copy()


def resampling(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """`rows @ plane @ columns.T` resizes as OpenCV does, so that the GPU sees the CPU's image."""
    height, width = shape[:2]
    input_width, input_height = INPUT_SIZE
    # If either axis grows, OpenCV interpolates along both. Doubling the columns has that effect.
    repeats = 2 if height < input_height or width < input_width else 1

    def matrix(source: int, target: int) -> np.ndarray:
        identity = np.eye(source, dtype=np.float32)
        resized = cv2.resize(identity, (repeats * source, target), interpolation=cv2.INTER_AREA)
        return resized[:, ::repeats].copy()

    return matrix(height, input_height), matrix(width, input_width)
