"""Which nodes of a vocabulary tree count, and what each adds to an image's score."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.index.postings import Postings


@dataclass(frozen=True)
class Scoring:
    """Maps store this record's repr, to tell whether their cached tree is still valid."""

    norm: int = 1  # 1 or 2
    weighted: bool = True  # entropy weights, or 1 for every node
    leaf_limit: int = 20_000  # stop list: a node seen in more images than this counts for nothing
    inner_limit: int = 100  # a stricter one for inner nodes; 0 scores leaves alone

    def stops(self, seen_in: np.ndarray, is_leaf: np.ndarray) -> np.ndarray:
        """Which nodes are too common to count."""
        over_inner_limit = ~is_leaf & (seen_in > self.inner_limit)
        return over_inner_limit | (seen_in > self.leaf_limit)

    def terms(
        self, postings: Postings, norms: np.ndarray, query: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Each posting's part of its image's score, times that image's norm.

        The part is min(q, d) under the L1 norm, and q * d under L2. These arrays are long, so the
        work is done in place, and the norm is divided out only after the sum.
        """
        if self.norm != 1:
            return postings.repeat(query * weights) * postings.counts
        terms = norms.take(postings.images)
        terms *= postings.repeat(query / weights)
        np.minimum(terms, postings.counts, out=terms)
        terms *= postings.repeat(weights)
        return terms
