"""The first blocks of DINOv2-small, for inference at one input size.

Written against torch alone: importing transformers takes seconds of start-up, and its modules can be neither fused
nor stopped early. A test holds the output to transformers' own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.appearance import GRID, TOKEN_SIZE
from vpr_ros.features.int8 import Int8Linear

BLOCKS = 8  # Of 12. Later blocks say more about what kind of place this is, and less about which.
PATCH_PX = 14
INPUT_SIZE = (GRID[1] * PATCH_PX, GRID[0] * PATCH_PX)  # width, height
_HEADS = 6
_TOKENS = 1 + GRID[0] * GRID[1]  # the class token and the patches
_BGR_MEAN, _BGR_STD = (0.406, 0.456, 0.485), (0.225, 0.224, 0.229)

Layer = Callable[[Tensor], Tensor]


def is_used(name: str) -> bool:
    """Whether the checkpoint's tensor of this name is needed."""
    parts = name.split(".")
    return parts[0] == "embeddings" or (parts[0] == "encoder" and int(parts[2]) < BLOCKS)


@dataclass(frozen=True)
class _Block:
    """One transformer block. Its linear layers take the tokens of all images as the rows of one matrix."""

    attend: Layer
    mix: Layer
    expand: Layer
    contract: Layer

    def __call__(self, x: Tensor) -> Tensor:
        """Updates (B * _TOKENS, TOKEN_SIZE) tokens in place."""
        heads = self.attend(_norm(x)).view(-1, _TOKENS, 3, _HEADS, TOKEN_SIZE // _HEADS)
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value)
        x += self.mix(attended.transpose(1, 2).reshape(-1, TOKEN_SIZE))
        x += self.contract(functional.gelu(self.expand(_norm(x))))
        return x


class Dinov2:
    def __init__(self, weights: Mapping[str, Tensor], device: str, precision: str) -> None:
        self._device, self._int8 = device, precision == "int8"
        self.dtype: torch.dtype = torch.float32 if self._int8 else getattr(torch, precision)
        w = {name: tensor.float() for name, tensor in weights.items()}

        kernel = w["embeddings.patch_embeddings.projection.weight"].flip(1).permute(
            0, 2, 3, 1
        ) / torch.tensor(_BGR_STD)
        self._mean = torch.tensor(_BGR_MEAN, device=device)
        self._kernel = kernel.flatten(1).to(device, self.dtype)
        positions = w["embeddings.position_embeddings"][0]
        side = round((len(positions) - 1) ** 0.5)
        grid = functional.interpolate(
            positions[1:].T.reshape(1, -1, side, side), GRID, mode="bicubic"
        )
        offsets = grid.flatten(2)[0].T + w["embeddings.patch_embeddings.projection.bias"]
        self._positions = offsets.to(device, self.dtype)
        self._class_token = (w["embeddings.cls_token"] + positions[0]).to(device, self.dtype)
        self._blocks = [self._block(w, number) for number in range(BLOCKS)]

    def _block(self, w: Mapping[str, Tensor], number: int) -> Layer:
        """Four linear layers, with the norms' and layer scales' factors folded in."""

        def get(*names: str) -> Tensor:
            return torch.cat([w[f"encoder.layer.{number}.{name}"] for name in names])

        def after_norm(norm: str, *layers: str) -> tuple[Tensor, Tensor]:
            weight, bias = (
                get(*(f"{n}.weight" for n in layers)),
                get(*(f"{n}.bias" for n in layers)),
            )
            return weight * get(f"{norm}.weight"), bias + weight @ get(f"{norm}.bias")

        def scaled(scale: str, layer: str) -> tuple[Tensor, Tensor]:
            factor = get(f"{scale}.lambda1")
            return get(f"{layer}.weight") * factor[:, None], get(f"{layer}.bias") * factor

        layers = [
            after_norm(
                "norm1", *(f"attention.attention.{name}" for name in ("query", "key", "value"))
            ),
            scaled("layer_scale1", "attention.output.dense"),
            after_norm("norm2", "mlp.fc1"),
            scaled("layer_scale2", "mlp.fc2"),
        ]
        return _Block(*(self._layer(weight, bias) for weight, bias in layers))

    def _layer(self, weight: Tensor, bias: Tensor) -> Layer:
        if self._int8:
            return Int8Linear(weight, bias, _TOKENS)
        weight, bias = weight.to(self._device, self.dtype), bias.to(self._device, self.dtype)
        return lambda x: functional.linear(x, weight, bias)

    def __call__(self, images: Tensor, before_block: Callable[[], None] = lambda: None) -> Tensor:
        """(B, H, W, 3) BGR images of INPUT_SIZE, 0 to 255, to (B, patches, TOKEN_SIZE) layer-normed float32 tokens."""
        batch = len(images)
        pixels = (
            (images / 255 - self._mean)
            .to(self.dtype)
            .reshape(batch, GRID[0], PATCH_PX, GRID[1], PATCH_PX * 3)
        )
        patches = pixels.transpose(2, 3).reshape(batch, GRID[0] * GRID[1], -1)
        x = functional.linear(patches, self._kernel) + self._positions
        x = torch.cat([self._class_token.expand(batch, -1, -1), x], 1).flatten(0, 1)
        for block in self._blocks:
            before_block()
            x = block(x)
        return _norm(x.view(batch, _TOKENS, TOKEN_SIZE)[:, 1:].float())


def _norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, (TOKEN_SIZE,), eps=1e-6)
