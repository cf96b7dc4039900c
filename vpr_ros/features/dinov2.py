"""The first blocks of DINOv2-small, for inference at one input size.

Written against torch alone: importing transformers takes seconds of start-up, and its modules can be neither fused
nor stopped early. A test holds the output to transformers' own.
"""

import warnings
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.appearance import GRID, TOKEN_SIZE

BLOCKS = 8  # Of 12. Later blocks say more about what kind of place this is, and less about which.
PATCH_PX = 14
INPUT_SIZE = (GRID[1] * PATCH_PX, GRID[0] * PATCH_PX)  # width, height
_HEADS = 6
_BGR_MEAN, _BGR_STD = (0.406, 0.456, 0.485), (0.225, 0.224, 0.229)

Layer = Callable[[Tensor], Tensor]


def is_used(name: str) -> bool:
    """Whether the checkpoint's tensor of this name is needed."""
    parts = name.split(".")
    return parts[0] == "embeddings" or (parts[0] == "encoder" and int(parts[2]) < BLOCKS)


def _int8_layer(weight: Tensor, bias: Tensor) -> Layer:
    scales = (weight.abs().amax(1) / 127).clamp(min=1e-12).double()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # torch deprecates quantized tensors; none is as fast on AVX2.
        quantized = torch.quantize_per_channel(weight, scales, torch.zeros(len(scales)).long(), 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(quantized, bias)
    return lambda x: torch.ops.quantized.linear_dynamic(x, packed, True)


class Dinov2:
    def __init__(self, weights: Mapping[str, Tensor], device: str, precision: str) -> None:
        self._device, self._int8 = device, precision == "int8"
        self.dtype: torch.dtype = torch.float32 if self._int8 else getattr(torch, precision)
        w = {name: tensor.float() for name, tensor in weights.items()}

        kernel = w["embeddings.patch_embeddings.projection.weight"].flip(1).permute(0, 2, 3, 1) / torch.tensor(_BGR_STD)
        self._mean = torch.tensor(_BGR_MEAN, device=device)
        self._kernel = kernel.flatten(1).to(device, self.dtype)
        positions = w["embeddings.position_embeddings"][0]
        side = round((len(positions) - 1) ** 0.5)
        grid = functional.interpolate(positions[1:].T.reshape(1, -1, side, side), GRID, mode="bicubic")
        offsets = grid.flatten(2)[0].T + w["embeddings.patch_embeddings.projection.bias"]
        self._positions = offsets.to(device, self.dtype)
        self._class_token = (w["embeddings.cls_token"] + positions[0]).to(device, self.dtype)
        self._blocks = [self._block(w, number) for number in range(BLOCKS)]

    def _block(self, w: Mapping[str, Tensor], number: int) -> list[Layer]:
        """Four linear layers, with the norms' and layer scales' factors folded in."""

        def get(*names: str) -> Tensor:
            return torch.cat([w[f"encoder.layer.{number}.{name}"] for name in names])

        def after_norm(norm: str, *layers: str) -> tuple[Tensor, Tensor]:
            weight, bias = get(*(f"{n}.weight" for n in layers)), get(*(f"{n}.bias" for n in layers))
            return weight * get(f"{norm}.weight"), bias + weight @ get(f"{norm}.bias")

        def scaled(scale: str, layer: str) -> tuple[Tensor, Tensor]:
            factor = get(f"{scale}.lambda1")
            return get(f"{layer}.weight") * factor[:, None], get(f"{layer}.bias") * factor

        layers = [
            after_norm("norm1", *(f"attention.attention.{name}" for name in ("query", "key", "value"))),
            scaled("layer_scale1", "attention.output.dense"),
            after_norm("norm2", "mlp.fc1"),
            scaled("layer_scale2", "mlp.fc2"),
        ]
        return [_int8_layer(*layer) if self._int8 else self._layer(*layer) for layer in layers]

    def _layer(self, weight: Tensor, bias: Tensor) -> Layer:
        weight, bias = weight.to(self._device, self.dtype), bias.to(self._device, self.dtype)
        return lambda x: functional.linear(x, weight, bias)

    def __call__(self, images: Tensor, before_layer: Callable[[], None] = lambda: None) -> Tensor:
        """(B, H, W, 3) BGR images of INPUT_SIZE, 0 to 255, to (B, patches, TOKEN_SIZE) layer-normed float32 tokens."""
        batch = len(images)
        pixels = (images / 255 - self._mean).to(self.dtype).reshape(batch, GRID[0], PATCH_PX, GRID[1], PATCH_PX * 3)
        patches = pixels.transpose(2, 3).reshape(batch, GRID[0] * GRID[1], -1)
        x = functional.linear(patches, self._kernel) + self._positions
        x = torch.cat([self._class_token.expand(batch, -1, -1), x], 1)
        for attend, mix, expand, contract in self._blocks:
            before_layer()
            heads = attend(_norm(x)).view(batch, -1, 3, _HEADS, TOKEN_SIZE // _HEADS).permute(2, 0, 3, 1, 4)
            x += mix(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
            before_layer()
            x += contract(functional.gelu(expand(_norm(x))))
        return _norm(x[:, 1:].float())


def _norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, (TOKEN_SIZE,), eps=1e-6)
