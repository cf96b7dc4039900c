"""Runs DINOv2 on the best device and number format that this machine has."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from threadpoolctl import ThreadpoolController

from vpr_ros.errors import ConfigError
from vpr_ros.features.dinov2 import INPUT_SIZE, Dinov2, is_used
from vpr_ros.features.weights import file_hash, find_weights


def choose_device(device: str) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        reason = "finds no usable GPU or driver" if torch.version.cuda else "was built without CUDA"
        raise ConfigError(f"parameter device is cuda, but torch {torch.__version__} {reason}")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def choose_precision(precision: str, device: str) -> str:
    has_int8 = device == "cpu" and torch.backends.quantized.engine in ("x86", "fbgemm")
    if precision == "int8" and not has_int8:
        raise ConfigError("parameter precision is int8, which needs device cpu on an x86 processor with AVX2")
    if precision != "auto":
        return precision
    if device == "cuda":
        return "float16"
    return "int8" if has_int8 else "float32"


class Backbone:
    def __init__(self, weights: str = "", device: str = "auto", precision: str = "auto", threads: int = 1) -> None:
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        self._threads = threads
        self._set_threads: Callable[[int], object] = torch.set_num_threads
        if self.precision == "int8":
            # torch's own call starts a spinning thread each time, for pools that the int8 layers do not use.
            torch.set_num_threads(1)
            openmp = ThreadpoolController().select(user_api="openmp")
            self._set_threads = lambda count: openmp.limit(limits=count)
        self._set_threads(threads)
        path = find_weights(weights)
        self.weights_hash = file_hash(path)
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name) for name in filter(is_used, file.keys())}
            self._network = Dinov2(tensors, self.device, self.precision)
            self._graph = functools.lru_cache(8)(functools.partial(_CudaGraph, self._network))
            self([np.zeros((*INPUT_SIZE[::-1], 3), np.uint8)])  # The first call is slow, and shows a wrong shape.
        except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"weights: cannot run {path} as DINOv2-small on {self.device}: {reason}") from error

    @torch.inference_mode()
    def __call__(self, images: Sequence[np.ndarray], core_is_taken: Callable[[], bool] = lambda: False) -> np.ndarray:
        """(B, patches, TOKEN_SIZE) float32 tokens of grey or BGR images. Leaves one core alone while it is taken."""
        if self.device == "cuda" and len({image.shape for image in images}) == 1:
            return self._graph(len(images), images[0].shape)(images)
        if self.device == "cuda":
            return np.concatenate([self([image]) for image in images])

        def claim_cores() -> None:
            if (free := max(self._threads - core_is_taken(), 1)) != torch.get_num_threads():
                self._set_threads(free)

        claim_cores()
        # One at a time: int8 scales are shared within a batch, and a result must not depend on its company.
        return np.concatenate(
            [self._network(torch.from_numpy(_resized(image))[None], claim_cores).numpy() for image in images]
        )


def _resized(image: np.ndarray) -> np.ndarray:
    small = cv2.resize(image, INPUT_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small


class _CudaGraph:
    """Upload, resizing, network and download for one batch shape, recorded once and replayed as a single launch."""

    def __init__(self, network: Dinov2, batch: int, shape: tuple[int, ...]) -> None:
        height, width = shape[:2]
        self._network = network
        self._input = torch.empty((batch, *shape), dtype=torch.uint8, pin_memory=True)
        self._slots, self._copiers = self._input.numpy(), ThreadPoolExecutor(torch.get_num_threads())
        self._rows, self._columns = _resampling(height, INPUT_SIZE[1]), _resampling(width, INPUT_SIZE[0])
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
        small = self._rows @ planes.to(torch.float16, memory_format=torch.contiguous_format) @ self._columns.T
        return self._network(small.permute(0, 2, 3, 1).expand(-1, -1, -1, 3))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        copy = map if len(images) == 1 else self._copiers.map  # One core cannot feed the GPU with a batch.
        list(copy(np.copyto, self._slots, images))
        self._graph.replay()
        torch.cuda.current_stream().synchronize()
        return self._output.clone().numpy()


def _resampling(source: int, target: int) -> torch.Tensor:
    """The (target, source) matrix that resizes as OpenCV does on the CPU, so that both see the same picture."""
    matrix = cv2.resize(np.eye(source, dtype=np.float32), (source, target), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(matrix).to("cuda", torch.float16)
