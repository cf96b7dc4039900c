"""Runs DINOv2 in torch, on one device and in one number format."""

import functools
from contextlib import AbstractContextManager

import cv2
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from vpr_ros.features.checkpoint import INPUT_SIZE, Checkpoint, resized
from vpr_ros.features.cuda_graph import Recorded, Shape, TensorFunction
from vpr_ros.features.dinov2 import Dinov2


class TorchThreads:
    def __init__(self, count: int) -> None:
        self._count = count
        self._openmp = ThreadpoolController().select(user_api="openmp")

    def __call__(self) -> AbstractContextManager:
        """Within this block, torch computes on the threads that it is allowed.

        OpenMP keeps the number for each calling thread. torch.set_num_threads would change it for
        the whole host program, and start a spinning thread at each call.
        """
        torch.get_num_threads()  # A thread's first call into torch resets the number.
        return self._openmp.limit(limits=self._count)


class Engine:
    def __init__(self, checkpoint: Checkpoint, device: str, precision: str, threads: int) -> None:
        self._device = device
        self._threads = TorchThreads(threads)
        with self._threads():
            self._network = Dinov2(checkpoint, device, precision)
        self._on_gpu = Recorded(functools.partial(_with_resizing, self._network), device)

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(patches, TOKEN_SIZE) float32 tokens of a grey or BGR image."""
        with self._threads():
            if self._device == "cuda":
                (tokens,) = self._on_gpu(image)
                return tokens
            return self._network(torch.from_numpy(resized(image))).numpy()


def _with_resizing(network: Dinov2, shape: Shape) -> TensorFunction:
    """The network on the GPU, for images of (H, W) grey or (H, W, 3) BGR pixels."""
    rows, columns = (torch.from_numpy(each).to("cuda", torch.float16) for each in resampling(shape))

    def tokens(image: torch.Tensor) -> list[torch.Tensor]:
        is_grey = image.ndim == 2
        planes = image[None] if is_grey else image.permute(2, 0, 1)  # (channels, H, W)
        planes = planes.to(torch.float16, memory_format=torch.contiguous_format)
        small = rows @ planes @ columns.T
        bgr = small.permute(1, 2, 0).expand(-1, -1, 3)
        return [network(bgr)]

    return tokens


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
