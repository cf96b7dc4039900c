"""A hierarchical k-means quantizer for local descriptors (Nistér and Stewénius, 2006)."""

import zipfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.atomic import new_file
from vpr_ros.core.compiled import Bytes2, Bytes3, Ints1, compiled, helper
from vpr_ros.core.errors import ConfigError
from vpr_ros.index.arrays import grown

ROOT = 0
# Rounds of k-means. A frame waits for an online split, while training has time for more.
_ONLINE_ITERATIONS = 3
_TRAINING_ITERATIONS = 8
_ONE_SPLIT = np.ones(1, np.int32)


def kmeans(points: np.ndarray, k: int, iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """(k, D) uint8 centres of (N, D) uint8 points, and the nearest centre of each point."""
    centres = cluster_centres(points, k, iterations).round().astype(np.uint8)
    return centres, _descend(points, centres[None], _ONE_SPLIT, 1)[:, 0].astype(int) - 1


def cluster_centres(points: np.ndarray, k: int, iterations: int) -> np.ndarray:
    """(k, D) centres of (N, D) points, by deterministic Lloyd iterations.

    For the few points of a leaf, a call to FAISS costs more than these do.
    """
    data = points.astype(np.float32)
    seeds = np.linspace(0, len(data) - 1, k).astype(int)
    centres = data[seeds]
    clusters = np.arange(k)[:, None]
    for _ in range(iterations):
        membership = (nearest_centre(data, centres) == clusters).astype(np.float32)  # (k, N)
        sizes = membership.sum(axis=1, keepdims=True)
        means = membership @ data / np.maximum(sizes, 1)
        centres = np.where(sizes > 0, means, centres)
    return centres


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each point p, the centre c with the least |p - c|², which is the most p·c - |c|² / 2."""
    squared_lengths = (centres * centres).sum(axis=1)
    closeness = points @ centres.T - 0.5 * squared_lengths
    return closeness.argmax(axis=1)


@compiled
def _descend(descriptors: Bytes2, centres: Bytes3, split_of: Ints1, depth: int) -> np.ndarray:
    paths = np.zeros((len(descriptors), depth), np.int32)  # filled with ROOT
    for level in range(depth):
        for row in range(len(descriptors)):
            parent = paths[row, level - 1] if level else ROOT
            split = split_of[parent] - 1
            if split >= 0 and (parent != ROOT or not level):
                child = _nearest_child(descriptors[row], centres[split])
                paths[row, level] = 1 + split * centres.shape[1] + child
    return paths


@helper
def _nearest_child(descriptor: np.ndarray, centres: np.ndarray) -> int:
    nearest = 0
    least = np.float32(np.inf)
    for child in range(len(centres)):
        squares = np.float32(0)  # It is exact, as it stays under 2**24.
        for n in range(len(descriptor)):
            difference = np.float32(descriptor[n]) - np.float32(centres[child, n])
            squares += difference * difference
        if squares < least:
            nearest, least = child, squares
    return nearest


@dataclass(frozen=True)
class _Descent:
    """The paths that some descriptors took, when the vocabulary had this many splits."""

    descriptors: bytes
    splits: int
    paths: np.ndarray


class Vocabulary:
    """A tree of cluster centres, in which each split gives a leaf k = `branching` children.

    Node 0 is the root. Split n, counted from 0, makes the nodes n * k + 1 to n * k + k.
    """

    def __init__(self, branching: int, depth: int, dimension: int) -> None:
        self.branching = branching
        self.depth = depth
        self.splits = 0
        # Each split's children's centres. In whole numbers, all machines pick the same child.
        self._centres = np.zeros((1, branching, dimension), np.uint8)
        # For each node, 1 + the split that made its children, or 0 for a leaf.
        self._split_of = np.zeros(1, np.int32)
        self._level = np.zeros(1, np.uint8)
        # An image is searched for and then inserted, so the same paths are asked for twice.
        self._latest: _Descent | None = None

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
        """The (N, depth) nodes that (N, D) uint8 descriptors pass below the root.

        A path that ends early is padded with ROOT.
        """
        if descriptors.shape[1] != self._centres.shape[2]:
            raise ValueError(f"the vocabulary has no descriptors of {descriptors.shape[1]} numbers")
        content = descriptors.tobytes()
        latest = self._latest
        if latest is None or latest.descriptors != content or latest.splits != self.splits:
            paths = _descend(descriptors, self._centres, self._split_of, self.depth)
            latest = _Descent(content, self.splits, paths)
            self._latest = latest
        return latest.paths

    def split(
        self, leaf: int, descriptors: np.ndarray, iterations: int = _ONLINE_ITERATIONS
    ) -> np.ndarray:
        """Give a leaf children that cluster `descriptors`, and return the child of each."""
        first_child = len(self)
        split = self.splits
        self.splits += 1
        self._centres = grown(self._centres, self.splits)
        self._split_of = grown(self._split_of, len(self))
        self._level = grown(self._level, len(self))

        self._centres[split], children = kmeans(descriptors, self.branching, iterations)
        self._split_of[leaf] = 1 + split
        self._level[first_child : len(self)] = self._level[leaf] + 1
        return first_child + children

    @staticmethod
    def train(descriptors: np.ndarray, branching: int, depth: int) -> "Vocabulary":
        vocabulary = Vocabulary(branching, depth, descriptors.shape[1])
        waiting = deque([(ROOT, descriptors)])
        while waiting:
            node, members = waiting.popleft()
            if vocabulary.level(node) >= depth or len(members) <= branching:
                continue
            children = vocabulary.split(node, members, _TRAINING_ITERATIONS)
            for child in np.unique(children):
                waiting.append((child, members[children == child]))
        return vocabulary

    def state(self) -> dict[str, np.ndarray]:
        """The arrays that `from_state` takes. Maps and vocabulary files store them by name."""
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
        vocabulary._centres = state["centres"].astype(np.uint8, order="C")
        vocabulary._split_of = state["split_of"]
        vocabulary._level = state["level"]
        if not vocabulary._nodes_fit_centres():
            raise ValueError("its nodes do not fit its centres")  # A descent would read past them.
        return vocabulary

    def _nodes_fit_centres(self) -> bool:
        if len(self._split_of) != len(self):
            return False
        return bool(self._split_of.min() >= 0 and self._split_of.max() <= self.splits)

    def save(self, path: Path, features: str) -> None:
        with new_file(path) as draft, draft.open("wb") as file:
            arrays: dict[str, Any] = {"features": np.array(features), **self.state()}
            np.savez(file, **arrays)

    @staticmethod
    def load(path: Path, features: str) -> "Vocabulary":
        try:
            with np.load(path, allow_pickle=False) as file:
                trained_on = str(file["features"])
                vocabulary = Vocabulary.from_state(dict(file))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ConfigError(
                f"vocabulary: {path} is not a readable file from `vpr vocab train` ({error})"
            ) from error
        if trained_on != features:
            raise ConfigError(
                f"vocabulary: {path} was trained on {trained_on}, but local_features is {features}"
            )
        return vocabulary
