"""The first blocks of DINOv2-small, for inference at one input size.

Written against torch alone: importing transformers takes seconds of start-up, and its modules can
be neither fused nor stopped early. A test holds the output to transformers' own.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.appearance import GRID, TOKEN_SIZE
from vpr_ros.features.int8 import Int8Linear

BLOCKS = 8  # Of 12. Later blocks say more about what kind of place this is, and less about which.

# These are fixed by the way the network was trained.
PATCH_PX = 14
_HEADS = 6
_NORM_EPSILON = 1e-6
_BGR_MEAN = (0.406, 0.456, 0.485)
_BGR_STD = (0.225, 0.224, 0.229)

_ROWS, _COLUMNS = GRID
INPUT_SIZE = (_COLUMNS * PATCH_PX, _ROWS * PATCH_PX)  # width, height
_TOKENS = 1 + _ROWS * _COLUMNS  # the class token and the patches

Layer = Callable[[Tensor], Tensor]


def is_used(name: str) -> bool:
    """Whether the checkpoint's tensor of this name is needed."""
    parts = name.split(".")
    if parts[0] == "encoder":
        return int(parts[2]) < BLOCKS  # encoder.layer.<number>
    return parts[0] == "embeddings"


@dataclass(frozen=True)
class _Block:
    """One transformer block. Its layers take the tokens as the rows of one matrix."""

    attend: Layer  # gives the queries, keys and values
    mix: Layer  # joins the heads' outputs
    expand: Layer
    contract: Layer

    def __call__(self, x: Tensor) -> Tensor:
        """Updates (_TOKENS, TOKEN_SIZE) tokens in place."""
        x += self.mix(_attention(self.attend(_norm(x))))

        hidden = torch.ops.aten.gelu_.default(self.expand(_norm(x)))
        x += self.contract(hidden)
        return x


@dataclass(frozen=True)
class _BlockWeights:
    """Reads one block from the checkpoint, and folds constant factors into its linear layers."""

    checkpoint: Mapping[str, Tensor]
    number: int

    def after_norm(self, norm: str, *layers: str) -> tuple[Tensor, Tensor]:
        """The weight and bias of `layers` as one, with the gain and bias of the norm before."""
        weight = torch.cat([self._get(f"{layer}.weight") for layer in layers])
        bias = torch.cat([self._get(f"{layer}.bias") for layer in layers])
        norm_gain = self._get(f"{norm}.weight")
        norm_bias = self._get(f"{norm}.bias")
        return weight * norm_gain, bias + weight @ norm_bias

    def scaled(self, scale: str, layer: str) -> tuple[Tensor, Tensor]:
        """The weight and bias of `layer`, with the layer scale that follows it."""
        factor = self._get(f"{scale}.lambda1")
        weight = self._get(f"{layer}.weight")
        bias = self._get(f"{layer}.bias")
        return weight * factor[:, None], bias * factor

    def _get(self, name: str) -> Tensor:
        return self.checkpoint[f"encoder.layer.{self.number}.{name}"]


class Dinov2:
    def __init__(self, weights: Mapping[str, Tensor], device: str, precision: str) -> None:
        self._device = device
        self._int8 = precision == "int8"
        self.dtype: torch.dtype = torch.float32 if self._int8 else getattr(torch, precision)
        checkpoint = {name: tensor.float() for name, tensor in weights.items()}

        # For a whole row of pixels, since torch is slow to repeat three numbers.
        self._mean = torch.tensor(_BGR_MEAN * INPUT_SIZE[0], device=device)
        self._kernel = self._to_device(_patch_kernel(checkpoint))

        positions = checkpoint["embeddings.position_embeddings"][0]
        patch_bias = checkpoint["embeddings.patch_embeddings.projection.bias"]
        self._positions = self._to_device(_resized_to_grid(positions[1:]) + patch_bias)
        self._class_token = self._to_device(checkpoint["embeddings.cls_token"][0] + positions[0])

        self._blocks = [self._block(_BlockWeights(checkpoint, number)) for number in range(BLOCKS)]

    def _block(self, weights: _BlockWeights) -> Layer:
        attention = [f"attention.attention.{name}" for name in ("query", "key", "value")]
        return _Block(
            attend=self._layer(*weights.after_norm("norm1", *attention)),
            mix=self._layer(*weights.scaled("layer_scale1", "attention.output.dense")),
            expand=self._layer(*weights.after_norm("norm2", "mlp.fc1")),
            contract=self._layer(*weights.scaled("layer_scale2", "mlp.fc2")),
        )

    def _layer(self, weight: Tensor, bias: Tensor) -> Layer:
        if self._int8:
            return Int8Linear(weight, bias, _TOKENS)
        weight = self._to_device(weight)
        bias = self._to_device(bias)
        return lambda x: functional.linear(x, weight, bias)

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device, self.dtype)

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
        """(_TOKENS, TOKEN_SIZE) tokens: the class token, then the patches'."""
        pixels = (image.flatten(1) / 255 - self._mean).to(self.dtype)
        pixels = pixels.reshape(_ROWS, PATCH_PX, _COLUMNS, PATCH_PX * 3)
        patches = pixels.transpose(1, 2).reshape(_ROWS * _COLUMNS, -1)

        patch_tokens = functional.linear(patches, self._kernel) + self._positions
        return torch.cat([self._class_token, patch_tokens])


def _attention(projected: Tensor) -> Tensor:
    """From each token's query, key and value, to (_TOKENS, TOKEN_SIZE)."""
    heads_shape = (1, _TOKENS, 3, _HEADS, TOKEN_SIZE // _HEADS)
    heads_first = (2, 0, 3, 1, 4)
    if projected.is_cuda or projected.dtype != torch.float32:
        query, key, value = projected.view(heads_shape).permute(heads_first).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value)
        return attended.transpose(1, 2).reshape(-1, TOKEN_SIZE)

    # The same with NumPy's views, which unlike torch's do not give up the GIL and wait for it.
    heads = projected.numpy().reshape(heads_shape).transpose(heads_first)
    query, key, value = map(torch.from_numpy, heads)
    attended = functional.scaled_dot_product_attention(query, key, value)
    return torch.from_numpy(attended.numpy().swapaxes(1, 2).reshape(-1, TOKEN_SIZE))


def _patch_kernel(checkpoint: Mapping[str, Tensor]) -> Tensor:
    """The patch embedding as a matrix on a patch's BGR pixels, with _BGR_STD divided out."""
    rgb = checkpoint["embeddings.patch_embeddings.projection.weight"]
    bgr_last = rgb.flip(1).permute(0, 2, 3, 1)
    return (bgr_last / torch.tensor(_BGR_STD)).flatten(1)


def _resized_to_grid(positions: Tensor) -> Tensor:
    """(patches, TOKEN_SIZE) position embeddings for GRID, from those for the square of training."""
    side = round(len(positions) ** 0.5)
    square = positions.T.reshape(1, -1, side, side)
    grid = functional.interpolate(square, GRID, mode="bicubic")
    return grid.flatten(2)[0].T


def _norm(x: Tensor) -> Tensor:
    """Without a gain and a bias, torch takes a loop that is twice as slow."""
    gain, bias = _ones_and_zeros(x.device, x.dtype)
    return torch.layer_norm(x, (TOKEN_SIZE,), gain, bias, _NORM_EPSILON)


@functools.cache
def _ones_and_zeros(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    ones = torch.ones(TOKEN_SIZE, device=device, dtype=dtype)
    return ones, torch.zeros_like(ones)
