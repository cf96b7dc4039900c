"""Reads the first blocks of DINOv2-small, and folds its constant factors into its linear layers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors import safe_open

from vpr_ros.features.appearance import GRID, TOKEN_SIZE
from vpr_ros.features.resizing import by_area

BLOCKS = 8  # Of 12. Later blocks say more about what kind of place this is, and less about which.

# These are fixed by the way the network was trained.
PATCH_PX = 14
HEADS = 6
HIDDEN_SIZE = 4 * TOKEN_SIZE
NORM_EPSILON = 1e-6
_BGR_MEAN = np.array([0.406, 0.456, 0.485], np.float32)
_BGR_STD = np.array([0.225, 0.224, 0.229], np.float32)

INPUT_SIZE = (GRID[1] * PATCH_PX, GRID[0] * PATCH_PX)  # width, height
TOKENS = 1 + GRID[0] * GRID[1]  # the class token and the patches
MID_GREY = 128  # It is taken from each pixel, which keeps half-precision sums small.

_Reader = Callable[[str], np.ndarray]


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray  # (outputs, inputs)
    bias: np.ndarray


@dataclass(frozen=True)
class Block:
    """`attend` and `expand` take tokens that are normalized, without a gain or a bias."""

    attend: Linear  # gives the queries, keys and values
    mix: Linear  # joins the heads' outputs
    expand: Linear
    contract: Linear


@dataclass(frozen=True)
class Checkpoint:
    """All in float32."""

    embedding: np.ndarray  # (TOKEN_SIZE, a patch's BGR pixels), for pixels less MID_GREY
    offsets: np.ndarray  # (TOKENS, TOKEN_SIZE), added to the embedded patches; first the class's
    blocks: list[Block]


def read_checkpoint(path: Path) -> Checkpoint:
    """Raises SafetensorError or ValueError."""
    with safe_open(path, "np") as file:

        def reader(prefix: str) -> _Reader:
            return lambda name: file.get_tensor(f"{prefix}.{name}").astype(np.float32, copy=False)

        blocks = [_block(reader(f"encoder.layer.{number}")) for number in range(BLOCKS)]
        return Checkpoint(*_embedding(reader("embeddings")), blocks)


def resized(image: np.ndarray) -> np.ndarray:
    """A grey or BGR image as the network takes it: BGR, of INPUT_SIZE."""
    small = by_area(image, INPUT_SIZE)
    return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small


def _embedding(read: _Reader) -> tuple[np.ndarray, np.ndarray]:
    rgb_first = read("patch_embeddings.projection.weight").reshape(-1, 3, PATCH_PX, PATCH_PX)
    kernel = rgb_first[:, ::-1].transpose(0, 2, 3, 1) / (255 * _BGR_STD)
    of_mid_grey = (kernel * (MID_GREY - 255 * _BGR_MEAN)).sum((1, 2, 3))

    positions = read("position_embeddings").reshape(-1, TOKEN_SIZE)
    of_class = read("cls_token").ravel() + positions[0]
    of_patches = _on_grid(positions[1:]) + read("patch_embeddings.projection.bias") + of_mid_grey
    return kernel.reshape(TOKEN_SIZE, -1), np.vstack([of_class, of_patches])


def _on_grid(positions: np.ndarray) -> np.ndarray:
    """(patches, TOKEN_SIZE) position embeddings for GRID, from those for the square of training."""
    side = round(len(positions) ** 0.5)
    squares = positions.T.reshape(-1, side, side).copy()
    planes = [cv2.resize(each, GRID[::-1], interpolation=cv2.INTER_CUBIC) for each in squares]
    return np.reshape(planes, (TOKEN_SIZE, -1)).T


def _block(read: _Reader) -> Block:
    def layer(name: str, outputs: int, inputs: int) -> Linear:
        weight = read(f"{name}.weight")
        if weight.shape != (outputs, inputs):
            raise ValueError(f"{name} has the shape {weight.shape}")
        return Linear(weight, read(f"{name}.bias"))

    def after_norm(norm: str, *layers: Linear) -> Linear:
        weight = np.concatenate([each.weight for each in layers])
        bias = np.concatenate([each.bias for each in layers]) + weight @ read(f"{norm}.bias")
        weight *= read(f"{norm}.weight")
        return Linear(weight, bias)

    def scaled(scale: str, linear: Linear) -> Linear:
        factor = read(f"{scale}.lambda1")
        return Linear(linear.weight * factor[:, None], linear.bias * factor)

    names = [f"attention.attention.{name}" for name in ("query", "key", "value")]
    return Block(
        attend=after_norm("norm1", *(layer(name, TOKEN_SIZE, TOKEN_SIZE) for name in names)),
        mix=scaled("layer_scale1", layer("attention.output.dense", TOKEN_SIZE, TOKEN_SIZE)),
        expand=after_norm("norm2", layer("mlp.fc1", HIDDEN_SIZE, TOKEN_SIZE)),
        contract=scaled("layer_scale2", layer("mlp.fc2", TOKEN_SIZE, HIDDEN_SIZE)),
    )
