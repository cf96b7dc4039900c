"""The first blocks of DINOv2-small, for inference at one input size.

Written against torch alone: importing transformers takes seconds of start-up, and its modules can be neither fused
nor stopped early. A test holds the output to transformers' own.
"""

import warnings
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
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


class _Int8Layer(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        scales = (weight.abs().amax(1) / 127).clamp(min=1e-12).double()
        quantized = torch.quantize_per_channel(weight, scales, torch.zeros(len(scales)).long(), 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(quantized, bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic(x, self.packed, True)


class _Block(nn.Module):
    def __init__(self, *layers: Layer) -> None:
        super().__init__()
        self.attend, self.mix, self.expand, self.contract = layers

    def forward(self, x: Tensor) -> Tensor:
        heads = self.attend(_norm(x)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        x += self.mix(functional.scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).flatten(2))
        x += self.contract(functional.gelu(self.expand(_norm(x))))
        return x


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

    def _block(self, w: Mapping[str, Tensor], number: int) -> Layer:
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
        if not self._int8:
            return _Block(*(self._layer(*layer) for layer in layers))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch deprecates quantized tensors and tracing; nothing else is as fast.
            block = _Block(*(_Int8Layer(*layer) for layer in layers))
            # Traced, a block takes the GIL once, and no longer waits for the local features at every operation.
            return torch.jit.trace(block, torch.ones(1, 2, TOKEN_SIZE), check_trace=False)

    def _layer(self, weight: Tensor, bias: Tensor) -> Layer:
        weight, bias = weight.to(self._device, self.dtype), bias.to(self._device, self.dtype)
        return lambda x: functional.linear(x, weight, bias)

    def __call__(self, images: Tensor, before_block: Callable[[], None] = lambda: None) -> Tensor:
        """(B, H, W, 3) BGR images of INPUT_SIZE, 0 to 255, to (B, patches, TOKEN_SIZE) layer-normed float32 tokens."""
        batch = len(images)
        pixels = (images / 255 - self._mean).to(self.dtype).reshape(batch, GRID[0], PATCH_PX, GRID[1], PATCH_PX * 3)
        patches = pixels.transpose(2, 3).reshape(batch, GRID[0] * GRID[1], -1)
        x = functional.linear(patches, self._kernel) + self._positions
        x = torch.cat([self._class_token.expand(batch, -1, -1), x], 1)
        for block in self._blocks:
            before_block()
            x = block(x)
        return _norm(x[:, 1:].float())


def _norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, (TOKEN_SIZE,), eps=1e-6)
