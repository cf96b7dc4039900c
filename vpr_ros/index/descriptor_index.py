"""Nearest global descriptors in FAISS, from the first keyframe to the millionth, untrained."""

from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np

from vpr_ros.features.appearance import DESCRIPTOR_SIZE, projection, unit
from vpr_ros.index.arrays import grown

_SHARD = 32768  # Rows are kept in blocks of this many, so that growing never copies the database.

# The numbers below trade time for recall, which `python -m benchmarks index` measures.
EXACT_UP_TO = 4096  # rows
_BITS = 512  # sign bits of a row
# Each half of the index gives a shortlist by sign bits: one row in this many, within limits.
_SHORTLIST_ONE_IN = 200
_MIN_SHORTLIST = 400
_MAX_SHORTLIST = 1200
_FINALISTS_PER_RESULT = 4  # rows that each half passes on, for each one that is asked for
# Keyframes come in sequence, so the neighbours of a good match catch most of what the bits miss.
_NEIGHBOURS = np.arange(-2, 3)


class DescriptorIndex:
    """Finds the rows that are most like a descriptor.

    It scans the int8 descriptors while they are few. Later it scans their sign bits, and ranks the
    best again exactly.
    """

    def __init__(self, threads: int = 2) -> None:
        self._map = ThreadPoolExecutor(2, "index").map if threads > 1 else map
        self._count = 0
        self._shards: list[np.ndarray] = []
        self._codes = np.zeros((0, _BITS // 8), np.uint8)
        self._exact = faiss.IndexFlatIP(DESCRIPTOR_SIZE)

    def __len__(self) -> int:
        return self._count

    def add(self, descriptors: np.ndarray) -> None:
        """Append (N, DESCRIPTOR_SIZE) int8 rows."""
        while len(descriptors):
            room = _SHARD - self._count % _SHARD
            self._add_within_shard(descriptors[:room])
            descriptors = descriptors[room:]

    def _add_within_shard(self, descriptors: np.ndarray) -> None:
        offset = self._count % _SHARD
        if offset == 0:
            self._shards.append(np.empty((_SHARD, DESCRIPTOR_SIZE), np.int8))
        self._shards[-1][offset : offset + len(descriptors)] = descriptors

        exact_room = EXACT_UP_TO - self._count
        if exact_room > 0:
            self._exact.add(unit(descriptors[:exact_room]))

        end = self._count + len(descriptors)
        self._codes = grown(self._codes, end)
        self._codes[self._count : end] = _signs(descriptors)
        self._count = end

    def search(
        self, descriptor: np.ndarray, k: int, before: int, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best k of the first `before` rows, and their cosine similarities.

        `allowed` says for each row whether it may be found.
        """
        faiss.omp_set_num_threads(1)  # OpenMP keeps this for each calling thread.
        if allowed is not None:
            return self._search_among(descriptor, k, np.flatnonzero(allowed[:before]))
        if before <= EXACT_UP_TO:
            return self._search_exactly(descriptor, k, before)
        return self._search_by_signs(descriptor, k, self._codes[:before], rows=None)

    def _search_among(
        self, descriptor: np.ndarray, k: int, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(rows) <= EXACT_UP_TO:
            return self.best_of(descriptor, rows, k)
        return self._search_by_signs(descriptor, k, self._codes.take(rows, axis=0), rows)

    def _search_exactly(
        self, descriptor: np.ndarray, k: int, before: int
    ) -> tuple[np.ndarray, np.ndarray]:
        among = faiss.IDSelectorRange(0, int(before))
        parameters = faiss.SearchParameters(sel=among)
        scores, rows = self._exact.search(unit(descriptor)[None], k, params=parameters)
        found = rows >= 0  # FAISS pads with -1.
        return rows[found], scores[found]

    def _search_by_signs(
        self, descriptor: np.ndarray, k: int, codes: np.ndarray, rows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`codes` are those of the sorted `rows`, or else of the first rows."""
        signs = _signs(descriptor[None])
        half = len(codes) // 2
        length = int(np.clip(half // _SHORTLIST_ONE_IN, _MIN_SHORTLIST, _MAX_SHORTLIST))

        def rows_at(places: np.ndarray) -> np.ndarray:
            return places if rows is None else rows[places]

        def finalists_among(part: slice) -> np.ndarray:
            faiss.omp_set_num_threads(1)
            _, nearest = faiss.knn_hamming(signs, codes[part], length, "mc")
            shortlist = rows_at(part.start + nearest[0])
            best, _ = self.best_of(descriptor, shortlist, _FINALISTS_PER_RESULT * k)
            return best if rows is None else np.searchsorted(rows, best)

        halves = [slice(0, half), slice(half, len(codes))]
        finalists = np.concatenate(list(self._map(finalists_among, halves)))
        with_neighbours = (finalists[:, None] + _NEIGHBOURS).clip(0, len(codes) - 1)
        return self.best_of(descriptor, rows_at(with_neighbours), k)

    def best_of(
        self, descriptor: np.ndarray, rows: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best k of `rows`, which may repeat, and their cosine similarities."""
        rows = np.unique(rows)
        stored = self._read(rows)
        squared_lengths = np.einsum("nd,nd->n", stored, stored).clip(min=1)
        scores = stored @ unit(descriptor) / np.sqrt(squared_lengths)
        best = np.argsort(-scores, kind="stable")[:k]
        return rows[best], scores[best]

    def _read(self, sorted_rows: np.ndarray) -> np.ndarray:
        """The descriptors of these rows, in float32."""
        shard_starts = np.arange(1, len(self._shards)) * _SHARD
        cuts = np.searchsorted(sorted_rows, shard_starts)
        offsets_by_shard = np.split(sorted_rows % _SHARD, cuts)
        parts = [
            shard[offsets] for shard, offsets in zip(self._shards, offsets_by_shard, strict=True)
        ]
        return np.concatenate(parts, dtype=np.float32)


def _signs(descriptors: np.ndarray) -> np.ndarray:
    """The packed signs of each descriptor along _BITS random directions."""
    projected = descriptors.astype(np.float32) @ projection(DESCRIPTOR_SIZE, _BITS)
    return np.packbits(projected > 0, axis=1)
