"""A hierarchical k-means quantizer for local descriptors (Nistér and Stewénius, 2006)."""

import zipfile
from collections import deque
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from vpr_ros.core.atomic import new_file
from vpr_ros.core.errors import ConfigError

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
        members = (_nearest(data, centres) == np.arange(k)[:, None]).astype(np.float32)
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, members @ data / np.maximum(sizes, 1), centres)
    return centres.round().astype(np.uint8)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - 0.5 * (centres * centres).sum(1)).argmax(1)


class Vocabulary:
    """Node 0 is the root. The children made by the n-th split are nodes n * k + 1 to n * k + k."""

    def __init__(self, branching: int, depth: int, dimension: int) -> None:
        self.branching, self.depth = branching, depth
        self.splits = 0
        # Whole numbers under 256: their distances are exact in float32, so every machine picks the same child.
        self._centres = np.zeros((1, branching, dimension), np.float32)
        self._split_of = np.zeros(
            1, np.int32
        )  # per node: 1 + the split that made its children, or 0 for a leaf
        self._level = np.zeros(1, np.uint8)
        self._latest: tuple[bytes, int, np.ndarray] | None = None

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
        question = descriptors.tobytes(), self.splits
        if (
            not self._latest or self._latest[:2] != question
        ):  # An image is searched for, then inserted.
            self._latest = *question, self._descend(descriptors)
        return self._latest[2]

    def _descend(self, descriptors: np.ndarray) -> np.ndarray:
        paths = np.zeros((len(descriptors), self.depth), np.int32)
        descriptors = descriptors.astype(np.float32).reshape(
            len(descriptors), self._centres.shape[2]
        )
        faiss.omp_set_num_threads(1)  # OpenMP keeps this for each calling thread.
        rows, nodes = np.arange(len(descriptors)), np.zeros(len(descriptors), np.int32)
        for level in range(self.depth):
            inner = ~self.is_leaf(nodes)
            rows, nodes = rows[inner], nodes[inner]
            nodes = paths[rows, level] = self._child(self._split_of[nodes] - 1, descriptors[rows])
        return paths

    def _child(self, splits: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
        rows = splits[:, None] * self.branching + np.arange(self.branching, dtype=np.int64)
        distances = np.empty(rows.shape, np.float32)
        arrays = map(faiss.swig_ptr, (distances, descriptors, self._centres, rows))
        faiss.fvec_L2sqr_by_idx(
            *arrays, descriptors.shape[1], *rows.shape
        )  # reads the centres where they lie
        return rows[:, 0] + 1 + distances.argmin(1)

    def split(self, leaf: int, descriptors: np.ndarray, iterations: int = 3) -> np.ndarray:
        """Give a leaf children that cluster `descriptors`, and return the child of each."""
        first, split = len(self), self.splits
        self.splits += 1
        self._centres = grown(self._centres, self.splits)
        self._split_of, self._level = (
            grown(self._split_of, len(self)),
            grown(self._level, len(self)),
        )
        self._centres[split] = kmeans(descriptors, self.branching, iterations)
        self._split_of[leaf] = self.splits
        self._level[first : len(self)] = self._level[leaf] + 1
        return first + _nearest(descriptors.astype(np.float32), self._centres[split])

    @staticmethod
    def train(descriptors: np.ndarray, branching: int, depth: int) -> "Vocabulary":
        vocabulary = Vocabulary(branching, depth, descriptors.shape[1])
        waiting = deque([(ROOT, descriptors, 0)])
        while waiting:
            node, members, level = waiting.popleft()
            if level < depth and len(members) > branching:
                children = vocabulary.split(node, members, iterations=8)
                waiting.extend(
                    (child, members[children == child], level + 1) for child in np.unique(children)
                )
        return vocabulary

    def state(self) -> dict[str, np.ndarray]:
        return {
            "depth": np.array(self.depth),
            "centres": self._centres[: self.splits].astype(np.uint8),
            "split_of": self._split_of[: len(self)],
            "level": self._level[: len(self)],
        }

    @staticmethod
    def from_state(state: dict[str, np.ndarray]) -> "Vocabulary":
        splits, branching, dimension = state["centres"].shape
        vocabulary = Vocabulary(branching, int(state["depth"]), dimension)
        vocabulary.splits = splits
        vocabulary._centres = state["centres"].astype(np.float32, order="C")
        vocabulary._split_of, vocabulary._level = state["split_of"], state["level"]
        split_of = vocabulary._split_of
        if len(split_of) != len(vocabulary) or not 0 <= split_of.min() <= split_of.max() <= splits:
            raise ValueError("its nodes do not fit its centres")  # FAISS would read past them.
        return vocabulary

    def save(self, path: Path, features: str) -> None:
        with new_file(path) as draft, draft.open("wb") as file:
            arrays: dict[str, Any] = {"features": np.array(features), **self.state()}
            np.savez(file, **arrays)

    @staticmethod
    def load(path: Path, features: str) -> "Vocabulary":
        try:
            with np.load(path, allow_pickle=False) as file:
                trained_on, vocabulary = str(file["features"]), Vocabulary.from_state(dict(file))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ConfigError(
                f"vocabulary: {path} is not a readable file from `vpr vocab train` ({error})"
            ) from error
        if trained_on != features:
            raise ConfigError(
                f"vocabulary: {path} was trained on {trained_on}, but local_features is {features}"
            )
        return vocabulary
