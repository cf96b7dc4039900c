"""The file names of the images that are scored, and how a table's names are matched to them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.evaluation.frames import Frames, index_of
from vpr_ros.io.folders.file_names import name_parts
from vpr_ros.io.folders.layouts import read_layout
from vpr_ros.io.folders.name_stamps import stamps_in_names
from vpr_ros.io.folders.plain import read_plain_folder
from vpr_ros.io.recording import find_bag

_MAX_SPACING_ERROR = 0.01  # of a step; evenly spaced stamps are only rounded to nanoseconds


class NameIndex:
    """Finds a name among others, whatever its case, its suffix and the folders above it."""

    def __init__(self, names: Sequence[str]) -> None:
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            for ending in _endings(name):
                self._by_ending[ending].append(index)

    def find(self, name: str) -> list[int]:
        """The names that have the most of their last folders in common with this one."""
        for ending in _endings(name):
            if ending in self._by_ending:
                return self._by_ending[ending]
        return []


def named_sets(database_names: Sequence[str], query_names: Sequence[str]) -> Frames:
    """Two sets of image files, in the order given. A name should include its folder.

    No two images get the same stamp: they have those in their names, or else are a second apart.
    """
    names = [*database_names, *query_names]
    named = stamps_in_names(names)
    if named and len(set(named.stamps_ns)) == len(names):
        stamps = np.array(named.stamps_ns, np.int64)
    else:
        stamps = np.arange(len(names), dtype=np.int64) * NS_PER_S
    return Frames(
        queries=stamps[len(database_names) :],
        database=stamps[: len(database_names)],
        single_session=False,
        query_names=tuple(query_names),
        database_names=tuple(database_names),
    )


def with_names(frames: Frames, folder: Path | None, map_folder: Path | None = None) -> Frames:
    """Add the names that are missing, where the images came from these folders."""
    step_ns = _even_step_ns(frames.queries)
    query_names = frames.query_names or _names_at(folder, frames.queries, step_ns)
    if frames.single_session:
        return replace(frames, query_names=query_names, database_names=query_names)
    database_names = frames.database_names or _names_at(map_folder, frames.database, step_ns)
    return replace(frames, query_names=query_names, database_names=database_names)


def _names_at(folder: Path | None, stamps: np.ndarray, step_ns: float) -> tuple[str, ...]:
    """The files that a run knows by these stamps; none unless the folder has them all.

    Images without stamps, or read with --fps, were `step_ns` apart from a stamp of 0.
    """
    if not folder or not folder.is_dir() or find_bag(folder):
        return ()
    layout = read_layout(folder)
    files = [image.path for image in layout.images]
    indices = index_of(np.array([image.stamp_ns for image in layout.images]), stamps)

    if not layout.has_stamps or (indices < 0).any():
        files = read_plain_folder(folder, fps=1.0).files or files
        steps = stamps / step_ns
        indices = steps.round().astype(np.int64)
        is_even = np.allclose(steps, indices, rtol=0, atol=_MAX_SPACING_ERROR)
        if len(stamps) == len(files):
            indices = np.arange(len(files))
        elif not is_even or indices.min() < 0 or indices.max() >= len(files):
            return ()
    return tuple(str(files[index].absolute()) for index in indices)


def _even_step_ns(stamps: np.ndarray) -> float:
    return float(np.ptp(stamps)) / (len(stamps) - 1) if len(stamps) > 1 else NS_PER_S


def _endings(name: str) -> list[tuple[str, ...]]:
    """From the whole path down to the file alone."""
    parts = name_parts(name.lower())
    return [tuple(parts[start:]) for start in range(len(parts))]
