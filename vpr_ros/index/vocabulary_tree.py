"""Image retrieval with inverted files over a vocabulary that may grow as images arrive."""

from array import array

import numpy as np

from vpr_ros.index.arrays import grown, highest
from vpr_ros.index.held_descriptors import HeldDescriptors
from vpr_ros.index.postings import COUNT_BITS, MAX_FEATURES, MAX_IMAGES, Postings, most_voted
from vpr_ros.index.scoring import Scoring
from vpr_ros.index.vocabulary import ROOT, Vocabulary

# Smaller trees seldom exceed a budget, and the decision's weights were fitted without votes.
_VOTE_FROM = 10_000  # images
_VOTES_PER_SCORE = 7  # Voting reads this many postings in the time that scoring takes for one.
_SPARE_IMAGES = 100  # on a short list, beyond those asked for: votes ignore counts and norms

# Changing a weight means reading the node's whole list, so insertions change few of them.
_SWEEP = 200  # nodes that each insertion checks in rotation, besides those that the image passes
_WEIGHT_TOLERANCE = 0.1  # Insertions keep a weight about this close to its exact value.
_REFRESH_NODES = 1000  # at a time, since a list takes ten times its memory while it is reweighed

# A leaf at level 0, 1 or deeper splits at this many times `split_at`. The top levels steer every
# later descriptor, so they wait for a larger sample.
_SAMPLE_FACTORS = (16, 4, 1)


class VocabularyTree:
    """Scores are 1 - |q - d|^p / 2 for the weighted, normalized node histograms q and d: 0 to 1.

    A node's entropy weight is ln(N / Ni), where Ni of the N images pass it. Each image's norm is
    corrected whenever a weight changes, so scores are exact for the weights in force and the nodes
    that a query reads.
    """

    def __init__(
        self, vocabulary: Vocabulary, scoring: Scoring, split_at: int | None, budget: float = np.inf
    ) -> None:
        """A leaf splits when it holds `split_at` descriptors; None keeps the vocabulary fixed.

        A query scores at most `budget` postings. It leaves out its commonest nodes, which cost most
        and say least. A large tree leaves out fewer: several times as many postings vote for a
        short list of images, and only those images are scored.
        """
        self.vocabulary = vocabulary
        self.scoring = scoring
        self._split_at = split_at
        self._budget = budget
        self._images = 0
        self._lists = [array("I") for _ in range(len(vocabulary))]
        self._seen_in = np.zeros(len(vocabulary), np.int32)  # Ni
        self._weights = np.zeros(len(vocabulary))
        self._norms = np.zeros(1)  # for each image, to the power p
        self._slots = np.zeros(1, np.int32)  # for each image; scratch space of _sum_by_image
        self._held = HeldDescriptors()

    def __len__(self) -> int:
        return self._images

    @property
    def weights(self) -> np.ndarray:
        return self._weights[: len(self.vocabulary)]

    def add(self, descriptors: np.ndarray) -> None:
        """Index the next image, by its first MAX_FEATURES descriptors. The first image is 0."""
        if self._images == MAX_IMAGES:
            raise OverflowError(f"a vocabulary tree holds at most {MAX_IMAGES} images")
        image = self._images
        self._images += 1
        self._norms = grown(self._norms, self._images)
        self._slots = grown(self._slots, self._images)

        descriptors = descriptors[:MAX_FEATURES]
        paths = self.vocabulary.paths(descriptors)
        listed = self._post(image, paths)
        sweep = np.arange(image * _SWEEP, (image + 1) * _SWEEP) % len(self.vocabulary)
        leaves = paths.max(axis=1)  # A child's number is higher than its parent's.
        split_or_new = self._grow(image, descriptors, leaves)

        due = np.sort(np.concatenate([listed, sweep, split_or_new]))
        is_first = np.diff(due, prepend=-1) > 0
        self._reweigh(due[is_first], _WEIGHT_TOLERANCE)

    def _post(self, image: int, paths: np.ndarray) -> np.ndarray:
        """Enter an image in the lists of its nodes. Returns those that are not stopped."""
        nodes, counts = _histogram(paths)
        was_listed = ~self._stopped(nodes)
        self._seen_in[nodes] += 1
        listed = ~self._stopped(nodes)
        self._unlist(nodes[was_listed & ~listed])

        nodes = nodes[listed]
        counts = counts[listed]
        self._append(nodes, image << COUNT_BITS | counts)
        weighted_counts = counts * self._weights[nodes]
        self._norms[image] = (weighted_counts**self.scoring.norm).sum()
        return nodes

    def _append(self, nodes: np.ndarray, postings: np.ndarray) -> None:
        for node, posting in zip(nodes.tolist(), postings.tolist(), strict=True):
            self._lists[node].append(posting)

    def refresh(self) -> None:
        """Bring every weight to exactly ln(N / Ni) at once."""
        nodes = np.arange(len(self.vocabulary))
        for start in range(0, len(nodes), _REFRESH_NODES):
            self._reweigh(nodes[start : start + _REFRESH_NODES], tolerance=0)

    def search(
        self,
        descriptors: np.ndarray,
        k: int,
        before: int = MAX_IMAGES,
        allowed: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best k of the first `before` images, and their scores.

        An image that shares no weighted node with the query is left out, like one whose entry in
        `allowed` is false.
        """
        nodes, counts = _histogram(self.vocabulary.paths(descriptors[:MAX_FEATURES]))
        has_weight = self._weights[nodes] > 0
        nodes = nodes[has_weight]
        if not len(nodes):
            return np.zeros(0, int), np.zeros(0)
        query = counts[has_weight] * self._weights[nodes]
        query /= np.linalg.norm(query, self.scoring.norm)

        read = self._rarest(nodes, self._budget)
        if len(read) < len(nodes) and self._images >= _VOTE_FROM:
            read = self._rarest(nodes, _VOTES_PER_SCORE * self._budget)
            postings = self._short_listed(nodes[read], k + _SPARE_IMAGES, before, allowed)
        else:
            postings = self._postings(nodes[read])
        terms = self.scoring.terms(postings, self._norms, query[read], self._weights[nodes[read]])
        images, sums = self._sum_by_image(postings.images, terms)

        found = np.flatnonzero((sums > 0) & (images < before))
        if allowed is not None:
            found = found[allowed[images[found]]]
        images = images[found]
        norms = self._norms[images] ** (1 / self.scoring.norm)
        scores = sums[found] / norms
        best = highest(scores, k)
        return images[best], scores[best]

    def _rarest(self, nodes: np.ndarray, budget: float) -> np.ndarray:
        """The places in `nodes` of the rarest ones, whose lists together fit the budget."""
        seen_in = self._seen_in[nodes]
        rarest_first = np.argsort(seen_in, kind="stable")
        fits = np.cumsum(seen_in[rarest_first]) <= budget
        return np.sort(rarest_first[fits])

    def _short_listed(
        self, nodes: np.ndarray, count: int, before: int, allowed: np.ndarray | None
    ) -> Postings:
        """The nodes' postings, for the `count` images that pass the greatest weight of them."""
        postings = self._postings(nodes)
        votes = postings.votes(self._weights[nodes], self._images)[:before]
        if allowed is not None:
            votes *= allowed[: len(votes)]
        return postings.of_images(most_voted(votes, count))

    def _sum_by_image(self, images: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Images, and the sum of each one's terms. Entries with a sum of 0 are filler."""
        if len(images) >= self._images:
            sums = np.bincount(images, weights=terms)
            return np.arange(len(sums)), sums
        # Sum at the place of one of each image's postings, so that no array as long as the
        # database is made or read through.
        self._slots[images] = np.arange(len(images), dtype=np.int32)
        sums = np.bincount(self._slots[images], weights=terms)
        return images[: len(sums)], sums

    def _postings(self, nodes: np.ndarray) -> Postings:
        return Postings.join([self._lists[node] for node in nodes.tolist()])

    def _stopped(self, nodes: np.ndarray) -> np.ndarray:
        return self.scoring.stops(self._seen_in[nodes], self.vocabulary.is_leaf(nodes))

    def _unlist(self, stopped: np.ndarray) -> None:
        """Take stopped nodes out of the images' norms, and empty their lists."""
        if len(stopped):
            self._reweigh(stopped, tolerance=0)
            for node in stopped.tolist():
                del self._lists[node][:]

    def _exact_weights(self, nodes: np.ndarray) -> np.ndarray:
        seen_in = self._seen_in[nodes]
        if self.scoring.weighted:
            weights = np.log(max(self._images, 1) / np.maximum(seen_in, 1))
        else:
            weights = np.ones(len(nodes))
        return np.where(self._stopped(nodes) | (seen_in == 0), 0.0, weights)

    def _reweigh(self, nodes: np.ndarray, tolerance: float) -> None:
        """Correct the weights that are off by more than `tolerance`, and the norms with them."""
        old = self._weights[nodes]
        new = self._exact_weights(nodes)
        turns_on_or_off = (new == 0) != (old == 0)
        stale = turns_on_or_off | (np.abs(new - old) > tolerance)

        power = self.scoring.norm
        postings = self._postings(nodes[stale])
        change = new[stale] ** power - old[stale] ** power
        np.add.at(self._norms, postings.images, postings.counts**power * postings.repeat(change))
        self._weights[nodes[stale]] = new[stale]

    def _grow(self, image: int, descriptors: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Keep the descriptors at their leaves, and split those that are full.

        Returns the nodes that were split and their children, which all need new weights.
        """
        if self._split_at is None:
            return np.zeros(0, int)
        first_new = len(self.vocabulary)
        leaves, held = self._hold(leaves, descriptors, np.full(len(leaves), image))
        factors = np.take(_SAMPLE_FACTORS, self.vocabulary.level(leaves), mode="clip")
        full = np.unique(leaves[held >= self._split_at * factors])
        for leaf in full.tolist():
            self._split(leaf, dimension=descriptors.shape[1])
        self._unlist(full[self._stopped(full)])
        return np.concatenate([full, np.arange(first_new, len(self.vocabulary))])

    def _hold(
        self, leaves: np.ndarray, descriptors: np.ndarray, images: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep descriptors at those leaves that may still split. Returns them and their counts."""
        may_split = self.vocabulary.level(leaves) < self.vocabulary.depth
        leaves = leaves[may_split]
        return leaves, self._held.add(leaves, descriptors[may_split], images[may_split])

    def _split(self, leaf: int, dimension: int) -> None:
        """Give a leaf children, and pass its descriptors and their images on to them."""
        descriptors, images = self._held.pop(leaf, dimension)
        first_child = len(self.vocabulary)
        children = self.vocabulary.split(leaf, descriptors)
        self._hold(children, descriptors, images)

        size = len(self.vocabulary)
        self._seen_in = grown(self._seen_in, size)
        self._weights = grown(self._weights, size)
        self._lists.extend(array("I") for _ in range(first_child, size))

        # Each pair of child and image is counted as one number.
        pairs, counts = np.unique(children * MAX_IMAGES + images, return_counts=True)
        pair_children, pair_images = np.divmod(pairs, MAX_IMAGES)
        self._append(pair_children, pair_images << COUNT_BITS | counts)
        self._seen_in[first_child:size] = [len(postings) for postings in self._lists[first_child:]]

    def state(self) -> dict[str, np.ndarray]:
        """The arrays that `restore` takes. Maps store them by name."""
        return {
            **self.vocabulary.state(),
            "postings": np.frombuffer(b"".join(self._lists), np.uint32),
            "lengths": np.array([len(postings) for postings in self._lists]),
            "seen_in": self._seen_in[: len(self.vocabulary)],
            "weights": self.weights,
            "norms": self._norms[: self._images],
            **self._held.state(),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Continue from the `state` of a tree with the same scoring, but for its limits.

        If other limits have stopped other nodes, the state is of no use and this tree stays empty.
        """
        vocabulary = Vocabulary.from_state(state)
        is_leaf = vocabulary.is_leaf(np.arange(len(vocabulary)))
        stopped = self.scoring.stops(state["seen_in"], is_leaf)
        lacks_postings = state["lengths"] < state["seen_in"]
        if lacks_postings[~stopped].any() or state["weights"][stopped].any():
            return

        self.vocabulary = vocabulary
        lists = np.split(state["postings"], np.cumsum(state["lengths"])[:-1])
        self._lists = [array("I", postings.tobytes()) for postings in lists]
        self._seen_in = state["seen_in"]
        self._weights = state["weights"]
        self._norms = state["norms"]
        self._images = len(self._norms)
        self._slots = np.zeros(self._images, np.int32)
        self._held = HeldDescriptors.from_state(state)


def _histogram(paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes on these paths, and how many of the paths pass each."""
    return np.unique(paths[paths != ROOT], return_counts=True)
