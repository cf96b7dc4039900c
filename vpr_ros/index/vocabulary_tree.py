"""Image retrieval with inverted files over a vocabulary that may grow as images arrive."""

from array import array
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from vpr_ros.index.vocabulary import ROOT, Vocabulary, grown

COUNT_BITS = (
    10  # A posting is one uint32: the image's number, then how many of its features pass the node.
)
MAX_FEATURES = 2**COUNT_BITS - 1
MAX_IMAGES = 2 ** (32 - COUNT_BITS)
_SWEEP = 200  # Nodes whose weight is checked in turn at each insertion, besides those that the image touches.
_STALE = 0.1  # Insertions keep a weight about this close to ln(N / Ni).


@dataclass(frozen=True)
class Scoring:
    norm: int = 1  # 1 or 2
    weighted: bool = True  # entropy weights, or 1 for every node
    leaf_limit: int = 4000  # stop list: a node seen in more images than this counts for nothing
    inner_limit: int = 100  # a stricter one for inner nodes; 0 scores leaves alone


class VocabularyTree:
    """Scores are 1 - |q - d|^p / 2 for the weighted, normalized node histograms q and d: 0 to 1.

    Each image's norm is corrected whenever a weight changes, so scores are exact for the weights in force and the
    nodes that a query reads.
    """

    def __init__(
        self, vocabulary: Vocabulary, scoring: Scoring, split_at: int | None, budget: float = np.inf
    ) -> None:
        """A leaf splits when it holds `split_at` descriptors; None keeps the vocabulary fixed.

        A query reads at most `budget` postings. It leaves out its commonest nodes, which cost most and say least.
        """
        self.vocabulary, self.scoring, self._split_at, self._budget = (
            vocabulary,
            scoring,
            split_at,
            budget,
        )
        self._images = 0
        self._lists = [array("I") for _ in range(len(vocabulary))]
        self._seen_in = np.zeros(len(vocabulary), np.int32)  # Ni
        self._weights = np.zeros(len(vocabulary))
        self._norms = np.zeros(1)  # per image, to the power p
        self._slots = np.zeros(1, np.int32)  # scratch, per image
        self._held = defaultdict[int, bytearray](
            bytearray
        )  # per leaf that may split: descriptors with their images

    def __len__(self) -> int:
        return self._images

    @property
    def weights(self) -> np.ndarray:
        return self._weights[: len(self.vocabulary)]

    def add(self, descriptors: np.ndarray) -> None:
        """Index the next image. Images are numbered from 0, and the first MAX_FEATURES descriptors count."""
        if self._images == MAX_IMAGES:
            raise OverflowError(f"a vocabulary tree holds at most {MAX_IMAGES} images")
        image, descriptors = self._images, descriptors[:MAX_FEATURES]
        self._images += 1
        self._norms, self._slots = (
            grown(self._norms, self._images),
            grown(self._slots, self._images),
        )
        paths = self.vocabulary.paths(descriptors)
        nodes, counts = np.unique(paths[paths != ROOT], return_counts=True)
        was_listed = ~self._stopped(nodes)
        self._seen_in[nodes] += 1
        listed = ~self._stopped(nodes)
        self._unlist(nodes[was_listed & ~listed])
        nodes, counts = nodes[listed], counts[listed]
        for node, posting in zip(
            nodes.tolist(), (image << COUNT_BITS | counts).tolist(), strict=True
        ):
            self._lists[node].append(posting)
        self._norms[image] = ((counts * self._weights[nodes]) ** self.scoring.norm).sum()

        sweep = np.arange(image * _SWEEP, (image + 1) * _SWEEP) % len(self.vocabulary)
        due = np.sort(np.concatenate([nodes, sweep, self._grow(image, descriptors, paths.max(1))]))
        self._reweigh(due[np.diff(due, prepend=-1) > 0], _STALE)

    def refresh(self) -> None:
        """Bring every weight to exactly ln(N / Ni) at once."""
        self._reweigh(np.arange(len(self.vocabulary)), 0)

    def search(
        self, descriptors: np.ndarray, k: int, before: int = MAX_IMAGES
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best k of the first `before` images that share a weighted node with the query, and their scores."""
        paths = self.vocabulary.paths(descriptors[:MAX_FEATURES])
        nodes, counts = np.unique(paths[paths != ROOT], return_counts=True)
        nodes, counts = nodes[self._weights[nodes] > 0], counts[self._weights[nodes] > 0]
        if not len(nodes):
            return np.zeros(0, int), np.zeros(0)
        weights = self._weights[nodes]
        query = counts * weights / np.linalg.norm(counts * weights, self.scoring.norm)
        rarest = np.argsort(self._seen_in[nodes], kind="stable")
        read = np.sort(rarest[np.cumsum(self._seen_in[nodes[rarest]]) <= self._budget])
        query, weights = query[read], weights[read]
        images, stored, lengths = self._postings(nodes[read])
        # Each image's norm is divided out after the sum, and the rest is done in place: these arrays are long.
        if self.scoring.norm == 1:
            terms = self._norms.take(images)
            terms *= np.repeat(query / weights, lengths)
            np.minimum(terms, stored, out=terms)
            terms *= np.repeat(weights, lengths)
        else:
            terms = np.repeat(query * weights, lengths) * stored
        if len(images) >= self._images:
            sums = np.bincount(images, terms)
            images = np.arange(len(sums))
        else:  # Sum in the slot of one of each image's postings, so that no array as long as the database is touched.
            self._slots[images] = np.arange(len(images), dtype=np.int32)
            sums = np.bincount(self._slots[images], terms)
        found = np.flatnonzero((sums > 0) & (images[: len(sums)] < before))
        images, scores = (
            images[found],
            sums[found] / self._norms[images[found]] ** (1 / self.scoring.norm),
        )
        best = np.argpartition(-scores, k)[:k] if len(found) > k else np.arange(len(found))
        best = best[np.argsort(-scores[best], kind="stable")]
        return images[best], scores[best]

    def _postings(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The images and counts of the nodes' lists, end to end, and each list's length."""
        lists = [self._lists[node] for node in nodes.tolist()]
        postings = np.frombuffer(b"".join(lists), np.uint32)
        lengths = np.fromiter(map(len, lists), int, len(lists))
        return np.right_shift(postings, COUNT_BITS, dtype=np.intp), postings & MAX_FEATURES, lengths

    def _stopped(self, nodes: np.ndarray) -> np.ndarray:
        seen_in, inner = self._seen_in[nodes], ~self.vocabulary.is_leaf(nodes)
        return (seen_in > self.scoring.leaf_limit) | (inner & (seen_in > self.scoring.inner_limit))

    def _unlist(self, stopped: np.ndarray) -> None:
        if len(stopped):
            self._reweigh(stopped, 0)
            for node in stopped.tolist():
                del self._lists[node][:]

    def _reweigh(self, nodes: np.ndarray, tolerance: float) -> None:
        seen_in = self._seen_in[nodes]
        target = (
            np.log(max(self._images, 1) / np.maximum(seen_in, 1)) if self.scoring.weighted else 1.0
        )
        target = np.where(self._stopped(nodes) | (seen_in == 0), 0.0, target)
        stale = (np.abs(target - self._weights[nodes]) > tolerance) | (
            (target == 0) != (self._weights[nodes] == 0)
        )
        nodes, target, p = nodes[stale], target[stale], self.scoring.norm
        images, counts, lengths = self._postings(nodes)
        np.add.at(
            self._norms,
            images,
            counts**p * np.repeat(target**p - self._weights[nodes] ** p, lengths),
        )
        self._weights[nodes] = target

    def _grow(self, image: int, descriptors: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Keep the descriptors at their leaves, and split those that are full. Returns the nodes to reweigh."""
        if self._split_at is None:
            return np.zeros(0, int)
        first_new = len(self.vocabulary)
        tag = np.frombuffer(image.to_bytes(4, "little"), np.uint8)
        records = np.hstack([descriptors, np.tile(tag, (len(descriptors), 1))])
        leaves, held = self._hold(leaves, records)
        # The top levels steer every later descriptor, so they wait for a larger sample.
        capacity = self._split_at * np.take([16, 4, 1], self.vocabulary.level(leaves), mode="clip")
        full = np.unique(leaves[held >= capacity])
        for leaf in full.tolist():
            self._split(
                leaf, np.frombuffer(self._held.pop(leaf), np.uint8).reshape(-1, records.shape[1])
            )
        self._unlist(full[self._stopped(full)])
        return np.concatenate([full, np.arange(first_new, len(self.vocabulary))])

    def _hold(self, leaves: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns those of the leaves that may still split, and how many records each now holds."""
        splittable, width = self.vocabulary.level(leaves) < self.vocabulary.depth, records.shape[1]
        stores = [self._held[leaf] for leaf in leaves[splittable].tolist()]
        for store, record in zip(
            stores, records[splittable].view(f"V{width}")[:, 0].tolist(), strict=True
        ):
            store += record
        return leaves[splittable], np.fromiter(map(len, stores), int, len(stores)) // width

    def _split(self, leaf: int, records: np.ndarray) -> None:
        first = len(self.vocabulary)
        children = self.vocabulary.split(leaf, records[:, :-4])
        self._hold(children, records)
        size = len(self.vocabulary)
        self._seen_in, self._weights = grown(self._seen_in, size), grown(self._weights, size)
        self._lists.extend(array("I") for _ in range(size - first))
        images = records[:, -4:].copy().view("<u4")[:, 0]
        pairs, counts = np.unique(children.astype(np.int64) << 32 | images, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self._lists[pair >> 32].append((pair & 0xFFFFFFFF) << COUNT_BITS | count)
        self._seen_in[first:size] = [len(postings) for postings in self._lists[first:]]

    def state(self) -> dict[str, np.ndarray]:
        nodes = len(self.vocabulary)
        return {
            **self.vocabulary.state(),
            "postings": np.frombuffer(b"".join(self._lists), np.uint32),
            "lengths": np.array([len(postings) for postings in self._lists]),
            "seen_in": self._seen_in[:nodes],
            "weights": self.weights,
            "norms": self._norms[: self._images],
            "held": np.frombuffer(b"".join(self._held.values()), np.uint8),
            "held_sizes": np.array(
                [(leaf, len(held)) for leaf, held in self._held.items()], int
            ).reshape(-1, 2),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Continue from the `state` of a tree with the same scoring."""
        self.vocabulary = Vocabulary.from_state(state)
        lists = np.split(state["postings"], np.cumsum(state["lengths"])[:-1])
        self._lists = [array("I", postings.tobytes()) for postings in lists]
        self._seen_in, self._weights, self._norms = (
            state["seen_in"],
            state["weights"],
            state["norms"],
        )
        self._images, self._slots = len(self._norms), np.zeros(len(self._norms), np.int32)
        leaves, sizes = state["held_sizes"].T
        held = np.split(state["held"], np.cumsum(sizes))[:-1]
        self._held = defaultdict(
            bytearray, zip(leaves.tolist(), (bytearray(part.data) for part in held), strict=True)
        )
