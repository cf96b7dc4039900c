"""The images that are scored. Each is known by its stamp, in integer nanoseconds."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.durations import NS_PER_S

STAMP_TOLERANCE_NS = 10**6  # other programs print stamps to the micro- or millisecond


@dataclass(frozen=True)
class Frames:
    """Stamps in recorded order. In a single session the database is the queries."""

    queries: np.ndarray
    database: np.ndarray
    single_session: bool = True
    # The images' files, one for each stamp, or none if they are not known.
    query_names: tuple[str, ...] = ()
    database_names: tuple[str, ...] = ()

    @property
    def all_stamps(self) -> np.ndarray:
        """Of a single session, or of the database and then the queries."""
        if self.single_session:
            return self.queries
        return np.concatenate([self.database, self.queries])

    @property
    def all_names(self) -> tuple[str, ...]:
        """In the order of `all_stamps`; none unless all are known."""
        if self.single_session:
            return self.query_names
        are_known = self.database_names and self.query_names
        return (*self.database_names, *self.query_names) if are_known else ()

    @property
    def share_stamps(self) -> bool:
        """Whether there are two sets, and a stamp may belong to either."""
        return not self.single_session and bool(np.isin(self.database, self.queries).any())


def index_of(stamps: np.ndarray, wanted: np.ndarray, tolerance_ns: int = 0) -> np.ndarray:
    """Where the stamp nearest to each wanted one first occurs, or -1 if none is near enough."""
    values, first_index = np.unique(stamps, return_index=True)
    if not len(values):
        return np.full(len(wanted), -1)

    before, after = neighbours(values, wanted)
    gap_before = abs(values[before] - wanted)
    gap_after = abs(values[after] - wanted)
    nearest = np.where(gap_before <= gap_after, before, after)
    is_near = np.minimum(gap_before, gap_after) <= tolerance_ns
    return np.where(is_near, first_index[nearest], -1)


def neighbours(sorted_stamps: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the stamps before and after each wanted one, kept within the array."""
    after = np.searchsorted(sorted_stamps, wanted).clip(max=len(sorted_stamps) - 1)
    before = (after - 1).clip(min=0)
    return before, after


def first_occurrences(values: np.ndarray) -> np.ndarray:
    """The rising indices at which a value occurs for the first time."""
    _, first_index = np.unique(values, return_index=True)
    return np.sort(first_index)


def distinct(stamps: np.ndarray) -> np.ndarray:
    """The stamps without repeats, in the order given."""
    return stamps[first_occurrences(stamps)]


def span(stamps: np.ndarray) -> str:
    """The time that the stamps cover, in words for a message."""
    start_s = stamps.min() / NS_PER_S
    end_s = stamps.max() / NS_PER_S
    return f"from {start_s:.3f} to {end_s:.3f} s"
