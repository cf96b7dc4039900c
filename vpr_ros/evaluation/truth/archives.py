"""Truth in NumPy's files: Patch-NetVLAD's positions, and VPR-Bench's pickles, which are refused."""

import shlex
import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.truth.labels import Track, position_track

_MAX_UNPACKED_BYTES = 2**29  # bounds the memory; it allows 30 million positions
_HEADER_BYTES = 128  # of a .npy file; they hold the type of its entries
_OBJECT_TYPE = b"'|O'"
_PICKLE_START = b"\x80"
# For the user to run. A row of VPR-Bench's truth is a query's number and a list of its matches.
_CONVERSION = (
    "import sys, numpy; rows = numpy.load(sys.argv[1], allow_pickle=True, encoding='latin1'); "
    "print('query,match'); [print(int(q), int(m), sep=',') for q, ms in rows for m in ms]"
)


@dataclass(frozen=True)
class Archive:
    track: Track
    radius_m: float | None  # within which two images show the same place


def read_archive(path: Path, frames: Frames) -> Archive:
    """The rows are the images in order. A single session is the database and then the queries."""
    arrays = _read_arrays(path)
    database = _positions(arrays, "utmDb", path)
    queries = _positions(arrays, "utmQ", path)
    if database.shape[1] != queries.shape[1]:
        raise InputError(f"{path}: utmDb and utmQ differ in their number of columns")

    if frames.single_session:
        fits = len(database) + len(queries) == len(frames.queries)
        images = f"{len(frames.queries)} images in one recording"
    else:
        fits = len(database) == len(frames.database) and len(queries) == len(frames.queries)
        images = f"{len(frames.database)} and {len(frames.queries)}"
    if not fits:
        raise InputError(
            f"{path} has positions for {len(database)} database and {len(queries)} query images, "
            f"but there are {images}"
        )
    track = position_track(frames.all_stamps, np.vstack([database, queries]), is_by_image=True)
    return Archive(track, _radius_m(arrays, path))


def refuse_pickle(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if _OBJECT_TYPE in header or header.startswith(_PICKLE_START):
        raise InputError(
            f"{path} cannot be read, as it is a pickle, and loading one can run any code. "
            "If it is VPR-Bench's truth and you trust it, convert it to a pair list:\n"
            f'python3 -c "{_CONVERSION}" {shlex.quote(str(path))} > truth.csv'
        )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 20} MiB")
        with np.load(path, allow_pickle=False) as file:
            if "utmDb" not in file or "utmQ" not in file:
                held = ", ".join(file.files) or "nothing"
                raise ValueError(f"it must hold utmDb and utmQ, but holds {held}")
            names = [name for name in ("utmDb", "utmQ", "posDistThr") if name in file]
            return {name: np.asarray(file[name], float) for name in names}
    except (BadZipFile, ValueError, TypeError, EOFError, OSError, MemoryError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as truth: {error}") from None


def _positions(arrays: dict[str, np.ndarray], name: str, path: Path) -> np.ndarray:
    """(N, 1 to 3). NetVLAD's own files have a column for each image, and are turned."""
    positions = arrays[name]
    if positions.ndim == 1:
        positions = positions[:, None]
    if positions.ndim == 2 and positions.shape[1] > 3:
        positions = positions.T
    if positions.ndim != 2 or not 1 <= positions.shape[1] <= 3:
        raise InputError(f"{path}: {name} must be of shape (images, 2), not {arrays[name].shape}")
    return positions


def _radius_m(arrays: dict[str, np.ndarray], path: Path) -> float | None:
    radius_m = arrays.get("posDistThr")
    if radius_m is None:
        return None
    if radius_m.size != 1 or not 0 <= radius_m.item() < np.inf:
        raise InputError(f"{path}: posDistThr must be one distance, of 0 or more")
    return float(radius_m.item())
