"""Reads a matrix from a .mat, .npy, image or text file."""

from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.folders.file_names import IMAGE_SUFFIXES
from vpr_ros.io.images.decoding import decompress
from vpr_ros.io.tables.table import Table

MAX_ENTRIES = 400_000_000  # bounds the memory; it allows 20,000 images against each other
_BINARY_SUFFIXES = (".mat", ".npy", *IMAGE_SUFFIXES)
_NUMBER_KINDS = "biuf"  # NumPy's booleans, signed and unsigned integers, and floats
_READ_ERRORS = (
    BadMessage,
    ValueError,
    TypeError,
    EOFError,
    IndexError,
    OSError,
    scipy.io.matlab.MatReadError,
)


def is_binary(path: Path) -> bool:
    """Whether the suffix is that of a matrix that is not text."""
    return path.suffix.lower() in _BINARY_SUFFIXES


def read_matrix(path: Path) -> np.ndarray:
    if not is_binary(path):
        return matrix_of(Table(path))

    try:
        matrix = _read_binary(path)
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file: save it with -v7") from None
    except _READ_ERRORS as error:
        first_sentence = str(error).split(". ")[0]
        raise InputError(f"{path} cannot be read as a matrix: {first_sentence}") from None

    is_2d = getattr(matrix, "ndim", 0) == 2
    if not is_2d or matrix.dtype.kind not in _NUMBER_KINDS or not matrix.size:
        raise InputError(f"{path} does not hold a two-dimensional matrix of numbers")
    _check_size(path, matrix.shape)
    return matrix


def matrix_of(table: Table) -> np.ndarray:
    def row(cells: list[str]) -> np.ndarray:
        if len(cells) != table.width:
            raise ValueError(f"{len(cells)} values, where the first row has {table.width}")
        return np.array([cell.replace(",", ".") for cell in cells], float)

    if not len(table):
        raise InputError(f"{table.path} has no rows of numbers")
    return np.array(list(table.rows(row)))


def _read_binary(path: Path) -> np.ndarray:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return np.load(path, mmap_mode="r", allow_pickle=False)
    if suffix == ".mat":
        return _read_mat(path)
    image = decompress(path.read_bytes())
    return image if image.ndim == 2 else image.max(axis=2)


def _read_mat(path: Path) -> np.ndarray:
    """The file's one matrix. Scalars, vectors and text beside it are passed over."""
    shapes = {}
    for name, shape, kind in scipy.io.whosmat(str(path)):
        if len(shape) == 2 and min(shape) > 1 and kind != "char":
            shapes[name] = shape
    if len(shapes) != 1:
        raise InputError(f"{path} must hold one matrix, but holds {', '.join(shapes) or 'none'}")

    name, shape = shapes.popitem()
    _check_size(path, shape)
    matrix = scipy.io.loadmat(str(path), variable_names=[name])[name]
    if scipy.sparse.issparse(matrix):
        return matrix.astype(np.float32).toarray()
    return matrix


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    rows, columns = shape
    if rows * columns > MAX_ENTRIES:
        raise InputError(f"{path} is {rows}x{columns}, above the limit of {MAX_ENTRIES:,} entries")
