"""The first blocks of DINOv2-small in torch, for inference at one input size.

Written against torch alone: importing transformers takes seconds of start-up, and its modules can
be neither fused nor stopped early. A test holds the output to transformers' own.
"""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.appearance import GRID, TOKEN_SIZE
from vpr_ros.features.checkpoint import (
    HEADS,
    MID_GREY,
    NORM_EPSILON,
    PATCH_PX,
    TOKENS,
    Block,
    Checkpoint,
    Linear,
)


class _Block:
    """One transformer block. Its layers take the tokens as the rows of one matrix."""

    def __init__(self, block: Block, device: str, dtype: torch.dtype) -> None:
        def layer(linear: Linear) -> functools.partial[Tensor]:
            weight = _tensor(linear.weight, device, dtype)
            bias = _tensor(linear.bias, device, dtype)
            return functools.partial(functional.linear, weight=weight, bias=bias)

        self._attend = layer(block.attend)
        self._mix = layer(block.mix)
        self._expand = layer(block.expand)
        self._contract = layer(block.contract)

    def __call__(self, x: Tensor) -> Tensor:
        x = x + self._mix(_attention(self._attend(_norm(x))))
        return x + self._contract(functional.gelu(self._expand(_norm(x))))


class Dinov2:
    def __init__(self, checkpoint: Checkpoint, device: str, precision: str) -> None:
        dtype = getattr(torch, precision)
        self._embedding = _tensor(checkpoint.embedding, device, dtype)
        self._offsets = _tensor(checkpoint.offsets, device, dtype)
        self._blocks = [_Block(block, device, dtype) for block in checkpoint.blocks]

    def __call__(self, image: Tensor) -> Tensor:
        """(patches, TOKEN_SIZE) layer-normed float32 tokens.

        `image` is an (H, W, 3) BGR image of INPUT_SIZE, with values from 0 to 255.
        """
        x = self._embed(image)
        for block in self._blocks:
            x = block(x)
        patch_tokens = x[1:]
        return _norm(patch_tokens.float())

    def _embed(self, image: Tensor) -> Tensor:
        """(TOKENS, TOKEN_SIZE) tokens: the class token, then the patches'."""
        rows, columns = GRID
        pixels = image.to(self._embedding.dtype) - MID_GREY
        pixels = pixels.reshape(rows, PATCH_PX, columns, PATCH_PX * 3)
        patches = pixels.transpose(1, 2).reshape(rows * columns, -1)
        embedded = functional.linear(patches, self._embedding)
        return functional.pad(embedded, (0, 0, 1, 0)) + self._offsets


def _tensor(array: np.ndarray, device: str, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(array).to(device, dtype)


def _attention(projected: Tensor) -> Tensor:
    """From each token's query, key and value, to (TOKENS, TOKEN_SIZE)."""
    query, key, value = projected.view(1, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4).unbind()
    attended = functional.scaled_dot_product_attention(query, key, value)
    return attended.transpose(1, 2).reshape(-1, TOKEN_SIZE)


def _norm(x: Tensor) -> Tensor:
    """Without a gain and a bias, torch takes a loop that is twice as slow."""
    gain, bias = _ones_and_zeros(x.device, x.dtype)
    return torch.layer_norm(x, (TOKEN_SIZE,), gain, bias, NORM_EPSILON)


@functools.cache
def _ones_and_zeros(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    ones = torch.ones(TOKEN_SIZE, device=device, dtype=dtype)
    return ones, torch.zeros_like(ones)
