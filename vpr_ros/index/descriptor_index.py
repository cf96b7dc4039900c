"""Nearest global descriptors in FAISS, from the first keyframe to the millionth, with nothing to train."""

from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np

from vpr_ros.features.appearance import DESCRIPTOR_SIZE, projection, unit
from vpr_ros.index.vocabulary import grown

EXACT_UP_TO = 4096
_BITS = 512
_SHORTLIST = (400, 1200)  # for each half of the index: one row in 200, within these limits
_SHARD = 32768  # Rows are kept in blocks, so that growing never copies the database.


class DescriptorIndex:
    """Scans the int8 descriptors while they are few; later scans their sign bits and re-ranks the best exactly."""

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
            offset = self._count % _SHARD
            if offset == 0:
                self._shards.append(np.empty((_SHARD, DESCRIPTOR_SIZE), np.int8))
            rows, descriptors = descriptors[: _SHARD - offset], descriptors[_SHARD - offset :]
            self._shards[-1][offset : offset + len(rows)] = rows
            if self._count < EXACT_UP_TO:
                self._exact.add(unit(rows[: EXACT_UP_TO - self._count]))
            self._codes = grown(self._codes, self._count + len(rows))
            self._codes[self._count : self._count + len(rows)] = _signs(rows)
            self._count += len(rows)

    def search(self, descriptor: np.ndarray, k: int, before: int) -> tuple[np.ndarray, np.ndarray]:
        """The best k of the first `before` rows, and their cosine similarities."""
        faiss.omp_set_num_threads(1)  # OpenMP keeps this for each calling thread.
        if before <= EXACT_UP_TO:
            among = faiss.IDSelectorRange(0, int(before))
            scores, rows = self._exact.search(
                unit(descriptor)[None], k, params=faiss.SearchParameters(sel=among)
            )
            return rows[rows >= 0], scores[rows >= 0]
        signs, count = _signs(descriptor[None]), int(np.clip(before // 400, *_SHORTLIST))

        def scan(start: int, end: int) -> np.ndarray:
            faiss.omp_set_num_threads(1)
            return self.best_of(
                descriptor,
                start + faiss.knn_hamming(signs, self._codes[start:end], count, "mc")[1][0],
                4 * k,
            )[0]

        rows = np.concatenate(list(self._map(scan, (0, before // 2), (before // 2, before))))
        # Keyframes come in sequence, so the neighbours of a good match catch most of what the bits miss.
        return self.best_of(descriptor, (rows[:, None] + np.arange(-2, 3)).clip(0, before - 1), k)

    def best_of(
        self, descriptor: np.ndarray, rows: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = np.unique(rows)
        groups = np.split(
            rows % _SHARD, np.searchsorted(rows, np.arange(1, len(self._shards)) * _SHARD)
        )
        stored = np.concatenate(
            [shard[group] for shard, group in zip(self._shards, groups, strict=True)], dtype="f4"
        )
        scores = stored @ unit(descriptor) / np.sqrt(np.einsum("nd,nd->n", stored, stored).clip(1))
        best = np.argsort(-scores, kind="stable")[:k]
        return rows[best], scores[best]


def _signs(descriptors: np.ndarray) -> np.ndarray:
    return np.packbits(
        descriptors.astype(np.float32) @ projection(DESCRIPTOR_SIZE, _BITS) > 0, axis=1
    )
