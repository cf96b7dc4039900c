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
from vpr_ros.io.folders.file_names import is_image_name
from vpr_ros.io.folders.layouts import read_layout
from vpr_ros.io.folders.plain import image_files, in_route_order
from vpr_ros.io.images.image_files import load_image
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.recording import find_bag, open_recording

MAX_IMAGES = 20_000  # in a set, whose patches then take 1.4 GB of memory


@dataclass(frozen=True)
class ImageSets:
    frames: Frames
    database: Recording
    queries: Recording


class FileList(Recording):
    """Image files in the order of their route if their names tell it, or else as given."""

    def __init__(self, path: Path, names: Sequence[str], stamps_ns: np.ndarray) -> None:
        self.path = path
        self.frame_count = len(names)
        self._stamps_ns = dict(zip(map(Path, names), stamps_ns.tolist(), strict=True))

    @property
    def notes(self) -> list[str]:
        return []

    def frames(self) -> Iterator[Frame]:
        for file in in_route_order(list(self._stamps_ns)):
            yield Frame(self._stamps_ns[file], partial(load_image, file))


@dataclass(frozen=True)
class _Listing:
    names: tuple[str, ...]
    stamps_ns: np.ndarray
    is_plain: bool = False  # a folder of nothing but images


def open_sets(database: Path, queries: Path, options: InputOptions) -> ImageSets:
    """An image is named by its absolute path, or by that of its bag or video, # and its number."""
    in_database = _listing(database, options)
    in_queries = _listing(queries, options)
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
        alone = named_sets([], list(map(str, files)))
        return _Listing(alone.query_names, alone.queries, is_plain=True)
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
