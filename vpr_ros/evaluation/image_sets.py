"""The database and the queries of `vpr retrieve`: folders of images, bags or videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame
from vpr_ros.evaluation.frames import Frames, first_occurrences
from vpr_ros.evaluation.image_names import named_sets
from vpr_ros.io.file_names import is_image_name
from vpr_ros.io.folders import read_layout
from vpr_ros.io.image_files import load_image
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.plain_folder import image_files
from vpr_ros.io.recording import find_bag, open_recording

# All descriptors and all similarities are in memory at once. At these limits, that takes 8 GB.
MAX_IMAGES = 20_000  # in a set
MAX_PAIRS = 100_000_000


@dataclass(frozen=True)
class ImageSets:
    frames: Frames
    database: Recording
    queries: Recording


class FileList(Recording):
    """Image files in the order given, whatever their stamps."""

    def __init__(self, path: Path, names: Sequence[str], stamps_ns: np.ndarray) -> None:
        self.path = path
        self.frame_count = len(names)
        self._stamped_names = list(zip(stamps_ns.tolist(), names, strict=True))

    @property
    def notes(self) -> list[str]:
        return []

    def frames(self) -> Iterator[Frame]:
        for stamp_ns, name in self._stamped_names:
            yield Frame(stamp_ns, partial(load_image, Path(name)))


@dataclass(frozen=True)
class _Listing:
    names: tuple[str, ...]
    stamps_ns: np.ndarray
    is_plain: bool = False  # Its stamps are only its numbers.


def open_sets(database: Path, queries: Path, options: InputOptions) -> ImageSets:
    """An image is named by its absolute path, or by that of its bag or video, # and its number."""
    in_database = _listing(database, options)
    in_queries = _listing(queries, options)
    pairs = len(in_database.names) * len(in_queries.names)
    if pairs > MAX_PAIRS:
        raise InputError(
            f"{database} and {queries} make {pairs:,} pairs of images; the limit is {MAX_PAIRS:,}"
        )

    if in_database.is_plain and in_queries.is_plain:
        frames = named_sets(in_database.names, in_queries.names)
    else:
        frames = Frames(
            queries=in_queries.stamps_ns,
            database=in_database.stamps_ns,
            single_session=False,
            query_names=in_queries.names,
            database_names=in_database.names,
        )
    return sets_of(frames, database, queries, options)


def sets_of(frames: Frames, database: Path, queries: Path, options: InputOptions) -> ImageSets:
    """For images that have been listed already. Those that have gone since cannot be loaded."""

    def recording(path: Path, names: Sequence[str], stamps_ns: np.ndarray) -> Recording:
        if path.exists() and _is_recording(path):
            return open_recording(path, options)
        return FileList(path, names, stamps_ns)

    return ImageSets(
        frames=frames,
        database=recording(database, frames.database_names, frames.database),
        queries=recording(queries, frames.query_names, frames.queries),
    )


def _is_recording(path: Path) -> bool:
    return bool(find_bag(path)) if path.is_dir() else not is_image_name(path.name)


def _listing(path: Path, options: InputOptions) -> _Listing:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    path = path.absolute()
    if _is_recording(path):
        recording = open_recording(path, options)
        _check_count(path, recording.frame_count or 0)
        stamps_ns = [frame.stamp_ns for frame in recording.frames()]
        return _stamped(path, [f"{path}#{number}" for number in range(len(stamps_ns))], stamps_ns)

    files = image_files(path) if path.is_dir() else [path]
    _check_count(path, len(files))
    images = read_layout(path).images if path.is_dir() else []
    if {image.path for image in images} <= set(files):
        return _Listing(tuple(map(str, files)), np.arange(len(files)) * 10**9, is_plain=True)
    names = [str(image.path) for image in images]
    return _stamped(path, names, [image.stamp_ns for image in images])


def _stamped(path: Path, names: list[str], stamps: list[int]) -> _Listing:
    """Of images with the same stamp, the first is kept."""
    _check_count(path, len(names))
    if not names:
        raise InputError(f"{path} holds no images")
    stamps_ns = np.array(stamps, np.int64)
    kept = first_occurrences(stamps_ns)
    return _Listing(tuple(names[index] for index in kept), stamps_ns[kept])


def _check_count(path: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{path} has {count:,} images; the limit for a set is {MAX_IMAGES:,}")
