"""The descriptors that a growing vocabulary keeps at each leaf, until the leaf splits."""

from collections import defaultdict

import numpy as np

_IMAGE_NUMBER = np.dtype("<u4")


class HeldDescriptors:
    """For each leaf, a run of records. A record is a uint8 descriptor, then its image's number."""

    def __init__(self) -> None:
        self._by_leaf: dict[int, bytearray] = defaultdict(bytearray)

    def add(self, leaves: np.ndarray, descriptors: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Keep each descriptor at its leaf. Returns how many each of `leaves` then holds."""
        image_bytes = images.astype(_IMAGE_NUMBER)[:, None].view(np.uint8)
        records = np.hstack([descriptors, image_bytes])
        record_size = records.shape[1]
        records_as_bytes = records.view(f"V{record_size}")[:, 0].tolist()

        runs = [self._by_leaf[leaf] for leaf in leaves.tolist()]
        for run, record in zip(runs, records_as_bytes, strict=True):
            run += record
        sizes = np.fromiter(map(len, runs), int, count=len(runs))
        return sizes // record_size

    def pop(self, leaf: int, dimension: int) -> tuple[np.ndarray, np.ndarray]:
        """Remove a leaf's (N, dimension) descriptors, and return them with their images."""
        run = np.frombuffer(self._by_leaf.pop(leaf), np.uint8)
        records = run.reshape(-1, dimension + _IMAGE_NUMBER.itemsize)
        image_bytes = records[:, dimension:].copy()
        return records[:, :dimension], image_bytes.view(_IMAGE_NUMBER)[:, 0]

    def state(self) -> dict[str, np.ndarray]:
        """The runs end to end, and a row for each with its leaf and its size in bytes."""
        sizes = [(leaf, len(run)) for leaf, run in self._by_leaf.items()]
        return {
            "held": np.frombuffer(b"".join(self._by_leaf.values()), np.uint8),
            "held_sizes": np.array(sizes, int).reshape(-1, 2),
        }

    @staticmethod
    def from_state(state: dict[str, np.ndarray]) -> "HeldDescriptors":
        leaves, sizes = state["held_sizes"].T
        runs = np.split(state["held"], np.cumsum(sizes))[:-1]
        held = HeldDescriptors()
        for leaf, run in zip(leaves.tolist(), runs, strict=True):
            held._by_leaf[leaf] = bytearray(run.data)
        return held
