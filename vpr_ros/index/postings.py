"""The inverted lists that a query reads, and the short list of images that they vote for."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csc_matrix

from vpr_ros.index.arrays import highest

# Each node has a list of postings, one for each image that passes it, in the order of the images.
# A posting is one uint32: the image's number, then COUNT_BITS for how many of the image's features
# pass the node.
COUNT_BITS = 10
MAX_FEATURES = 2**COUNT_BITS - 1
MAX_IMAGES = 2 ** (32 - COUNT_BITS)

_VOTE = np.uint16  # so small that the votes of a million images stay in the processor's cache
_GROUPS_PER_PLACE = 4  # With so many, the images of a short list seldom share a group.


@dataclass(frozen=True)
class Postings:
    """The lists of some nodes, end to end."""

    packed: np.ndarray
    lengths: np.ndarray  # of each node's list

    @staticmethod
    def join(lists: Sequence[array]) -> "Postings":
        packed = np.frombuffer(b"".join(lists), np.uint32)
        return Postings(packed, np.fromiter(map(len, lists), int, count=len(lists)))

    @cached_property
    def images(self) -> np.ndarray:
        return np.right_shift(self.packed, COUNT_BITS, dtype=np.intp)

    @property
    def counts(self) -> np.ndarray:
        return self.packed & MAX_FEATURES

    def repeat(self, per_node: np.ndarray) -> np.ndarray:
        """Each node's value, once for each of its postings."""
        return np.repeat(per_node, self.lengths)

    def votes(self, weights: np.ndarray, image_count: int) -> np.ndarray:
        """For each image, the sum of the weights of the lists that hold it, in whole units."""
        # Rounding up adds less than 1 for each list, so even an image in all cannot overflow.
        room = np.iinfo(_VOTE).max - len(weights)
        units = np.ceil(weights / weights.sum() * room).astype(_VOTE)

        images = (self.packed >> COUNT_BITS).view(np.int32)
        bounds = np.append(0, np.cumsum(self.lengths))
        ones = np.ones(len(images), _VOTE)
        holds = csc_matrix((ones, images, bounds), shape=(image_count, len(weights)))
        return holds @ units

    def of_images(self, images: np.ndarray) -> "Postings":
        """The same lists with only these images, which are found by bisection. No list is empty."""
        images = np.sort(images).astype(np.uint32)
        lowest_postings = images << COUNT_BITS
        ends = np.cumsum(self.lengths)
        starts = ends - self.lengths

        # For each list and image, where its posting would be. No search ends past the last one.
        places = np.empty((len(ends), len(images)), np.intp)
        for row, start, end in zip(places, starts.tolist(), ends.tolist(), strict=True):
            row[:] = self.packed[start : end - 1].searchsorted(lowest_postings)
        nearest = self.packed[places + starts[:, None]]
        is_there = nearest >> COUNT_BITS == images
        return Postings(nearest[is_there], is_there.sum(axis=1))


def most_voted(votes: np.ndarray, count: int) -> np.ndarray:
    """The `count` images with most votes, or all that have any."""
    # To spare a partition of all the votes: if `count` groups each hold an image with some number
    # of votes, then no image with fewer is wanted.
    groups = _GROUPS_PER_PLACE * count
    in_whole_rows = len(votes) - len(votes) % groups
    best_of_group = votes[:in_whole_rows].reshape(-1, groups).max(axis=0, initial=1)
    enough = np.sort(best_of_group)[-count]

    images = np.flatnonzero(votes >= enough)
    return images[highest(votes[images].astype(int), count)]
