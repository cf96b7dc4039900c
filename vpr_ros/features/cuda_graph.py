"""Runs a function of tensors on NumPy arrays: on a GPU, as one recorded launch and one wait."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, ...]
# It may not wait for the device, so no shape or branch in it may depend on its inputs' values.
TensorFunction = Callable[..., Sequence[Tensor]]

_CACHED_SHAPES = 8  # Each camera may have its own.
# torch records one graph at a time, and all graphs share one stream and its scratch memory.
_TURN = threading.Lock()


class Recorded:
    def __init__(self, build: Callable[[Shape], TensorFunction], device: str) -> None:
        """`build` makes the function for one shape of the first array, which fixes the others'.

        On the CPU that function is simply called, which lets tests run it without a GPU.
        """
        runner = _Graph if device == "cuda" else _Plain
        self._for_shape = functools.lru_cache(_CACHED_SHAPES)(lambda shape: runner(build(shape)))

    @torch.inference_mode()
    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        with _TURN:
            return self._for_shape(arrays[0].shape)(arrays)


class _Plain:
    def __init__(self, function: TensorFunction) -> None:
        self._function = function

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [torch.from_numpy(array.copy()) for array in arrays]
        return [output.numpy() for output in self._function(*inputs)]


class _Graph:
    """The upload, the function and the download, recorded at the first call."""

    def __init__(self, function: TensorFunction) -> None:
        self._function = function  # The graph reads the constants that this keeps alive.
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[np.ndarray] = []
        self._outputs: list[np.ndarray] = []

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        stream = _stream()
        with torch.cuda.stream(stream):
            if self._graph is None:
                self._graph = self._record(arrays)
            for pinned, array in zip(self._inputs, arrays, strict=True):
                np.copyto(pinned, array)
            self._graph.replay()
        stream.synchronize()
        return [output.copy() for output in self._outputs]

    def _record(self, arrays: Sequence[np.ndarray]) -> "torch.cuda.CUDAGraph":
        inputs = [torch.from_numpy(array.copy()).pin_memory() for array in arrays]

        def compute() -> Sequence[Tensor]:
            return self._function(*(each.to("cuda", non_blocking=True) for each in inputs))

        # One ordinary run warms the stream up, and gives the outputs' shapes.
        torch.cuda.synchronize()
        outputs = [each.contiguous().cpu().pin_memory() for each in compute()]

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=_stream(), capture_error_mode="thread_local"):
            for pinned, result in zip(outputs, compute(), strict=True):
                pinned.copy_(result, non_blocking=True)
        self._inputs = [each.numpy() for each in inputs]
        self._outputs = [each.numpy() for each in outputs]
        return graph


@functools.cache
def _stream() -> "torch.cuda.Stream":
    return torch.cuda.Stream()


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """With zeros up to `count` rows, so that one graph serves any number of them."""
    result = np.zeros((count, *rows.shape[1:]), rows.dtype)
    result[: len(rows)] = rows
    return result
