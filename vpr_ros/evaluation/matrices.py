"""Reads a matrix from a .mat, .npy, image or text file."""

from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.folders import IMAGE_SUFFIXES
from vpr_ros.io.images import decompress
from vpr_ros.io.tables import Table

MAX_ENTRIES = 400_000_000
BINARY_SUFFIXES = (".mat", ".npy", *IMAGE_SUFFIXES)


def read_matrix(path: Path) -> np.ndarray:
    suffix = path.suffix.lower()
    if suffix not in BINARY_SUFFIXES:
        return matrix_of(Table(path))
    try:
        if suffix == ".npy":
            matrix = np.load(path, mmap_mode="r", allow_pickle=False)
        elif suffix == ".mat":
            matrix = _read_mat(path)
        else:
            matrix = decompress(path.read_bytes())
            matrix = matrix if matrix.ndim == 2 else matrix.max(axis=2)
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file: save it with -v7") from None
    except (
        BadMessage,
        ValueError,
        TypeError,
        EOFError,
        IndexError,
        OSError,
        scipy.io.matlab.MatReadError,
    ) as error:
        raise InputError(
            f"{path} cannot be read as a matrix: {str(error).split('. ')[0]}"
        ) from None
    if getattr(matrix, "ndim", 0) != 2 or matrix.dtype.kind not in "biuf" or not matrix.size:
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


def _read_mat(path: Path) -> np.ndarray:
    listed = scipy.io.whosmat(str(path))
    shapes = {
        name: shape
        for name, shape, kind in listed
        if len(shape) == 2 and min(shape) > 1 and kind != "char"
    }
    if len(shapes) != 1:
        raise InputError(f"{path} must hold one matrix, but holds {', '.join(shapes) or 'none'}")
    ((name, shape),) = shapes.items()
    _check_size(path, shape)
    matrix = scipy.io.loadmat(str(path), variable_names=[name])[name]
    return matrix.astype(np.float32).toarray() if scipy.sparse.issparse(matrix) else matrix


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    if shape[0] * shape[1] > MAX_ENTRIES:
        raise InputError(
            f"{path} is {shape[0]}x{shape[1]}, above the limit of {MAX_ENTRIES:,} entries"
        )
