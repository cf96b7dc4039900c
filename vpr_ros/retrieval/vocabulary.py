"""A hierarchical k-means quantizer for local descriptors (Nistér and Stewénius, 2006)."""

import zipfile
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.errors import ConfigError

ROOT = 0


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """`array` with room for at least `length` rows. New rows are zero."""
    if length <= len(array):
        return array
    larger = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def kmeans(points: np.ndarray, k: int, iterations: int) -> np.ndarray:
    """Deterministic Lloyd iterations. A call to FAISS costs more than these do for the few points of a leaf."""
    data = points.astype(np.float32)
    centres = data[np.linspace(0, len(data) - 1, k).astype(int)]
    for _ in range(iterations):
        nearest = (data @ centres.T - 0.5 * (centres * centres).sum(1)).argmax(1)
        members = (nearest == np.arange(k)[:, None]).astype(np.float32)
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, members @ data / np.maximum(sizes, 1), centres)
    return centres.round().astype(np.uint8)


def _half_squares(centres: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", centres, centres, dtype=np.float32) / 2


class Vocabulary:
    """Node 0 is the root. The children made by the n-th split are nodes n * k + 1 to n * k + k."""

    def __init__(self, branching: int, depth: int, dimension: int) -> None:
        self.branching, self.depth = branching, depth
        self.splits = 0
        self._centres = np.zeros((1, branching, dimension), np.uint8)
        self._half_squares = _half_squares(self._centres)
        self._split_of = np.zeros(1, np.int32)  # per node: 1 + the split that made its children, or 0 for a leaf
        self._level = np.zeros(1, np.uint8)

    def __len__(self) -> int:
        return 1 + self.splits * self.branching

    @property
    def leaf_count(self) -> int:
        return len(self) - self.splits

    def is_leaf(self, nodes: np.ndarray) -> np.ndarray:
        return self._split_of[nodes] == 0

    def level(self, nodes: np.ndarray | int) -> np.ndarray:
        return self._level[nodes]

    def paths(self, descriptors: np.ndarray) -> np.ndarray:
        """(N, depth) nodes that (N, D) uint8 descriptors pass below the root; ROOT pads a path that ends early."""
        paths = np.zeros((len(descriptors), self.depth), np.int32)
        descriptors = descriptors.astype(np.float32)
        rows, nodes = np.arange(len(descriptors)), np.zeros(len(descriptors), np.int32)
        for level in range(self.depth):
            inner = ~self.is_leaf(nodes)
            rows, nodes = rows[inner], nodes[inner]
            nodes = paths[rows, level] = self._child(self._split_of[nodes] - 1, descriptors[rows])
        return paths

    def _child(self, splits: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
        # Sums of products of bytes are exact in float32, so every machine picks the same child.
        products = (self._centres[splits].astype(np.float32) @ descriptors[..., None])[..., 0]
        return splits * self.branching + 1 + (products - self._half_squares[splits]).argmax(1)

    def split(self, leaf: int, descriptors: np.ndarray, iterations: int = 3) -> np.ndarray:
        """Give a leaf children that cluster `descriptors`, and return the child of each."""
        first, split = len(self), self.splits
        self.splits += 1
        self._centres, self._half_squares = grown(self._centres, self.splits), grown(self._half_squares, self.splits)
        self._split_of, self._level = grown(self._split_of, len(self)), grown(self._level, len(self))
        self._centres[split] = kmeans(descriptors, self.branching, iterations)
        self._half_squares[split] = _half_squares(self._centres[split])
        self._split_of[leaf] = self.splits
        self._level[first : len(self)] = self._level[leaf] + 1
        products = descriptors.astype(np.float32) @ self._centres[split].astype(np.float32).T
        return first + (products - self._half_squares[split]).argmax(1)

    @staticmethod
    def train(descriptors: np.ndarray, branching: int, depth: int) -> "Vocabulary":
        vocabulary = Vocabulary(branching, depth, descriptors.shape[1])
        waiting = deque([(ROOT, descriptors, 0)])
        while waiting:
            node, members, level = waiting.popleft()
            if level < depth and len(members) > branching:
                children = vocabulary.split(node, members, iterations=8)
                waiting.extend((child, members[children == child], level + 1) for child in np.unique(children))
        return vocabulary

    def state(self) -> dict[str, np.ndarray]:
        return {
            "depth": np.array(self.depth),
            "centres": self._centres[: self.splits],
            "split_of": self._split_of[: len(self)],
            "level": self._level[: len(self)],
        }

    @staticmethod
    def from_state(state: dict[str, np.ndarray]) -> "Vocabulary":
        splits, branching, dimension = state["centres"].shape
        vocabulary = Vocabulary(branching, int(state["depth"]), dimension)
        vocabulary.splits = splits
        vocabulary._centres, vocabulary._split_of = state["centres"], state["split_of"]
        vocabulary._level, vocabulary._half_squares = state["level"], _half_squares(state["centres"])
        return vocabulary

    def save(self, path: Path, features: str) -> None:
        with open(path, "xb") as file:
            arrays: dict[str, Any] = {"features": np.array(features), **self.state()}
            np.savez(file, **arrays)

    @staticmethod
    def load(path: Path, features: str) -> "Vocabulary":
        try:
            with np.load(path, allow_pickle=False) as file:
                trained_on, vocabulary = str(file["features"]), Vocabulary.from_state(dict(file))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ConfigError(f"vocabulary: {path} is not a readable file from `vpr vocab train` ({error})") from error
        if trained_on != features:
            raise ConfigError(f"vocabulary: {path} was trained on {trained_on}, but local_features is {features}")
        return vocabulary
