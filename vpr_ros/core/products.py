"""Matrix products within compiled functions, of floats or of bytes.

A *quad* is four bytes in one int32. Processors multiply two quads and add up the four products in
one step, so bytes take a quarter of the time of floats. NumPy has no such product, and torch's
needs the GIL between any two steps.
"""

import numpy as np

from vpr_ros.core.compiled import helper

# A product's rows and columns must be multiples of these.
ROWS = 8
COLUMNS = 48
MAX_RIGHT_BYTE = 127  # Arm takes both sides as signed.
# AVX2 sums in 16 bits over a run of so many quads: their first two bytes' products in one sum, and
# those of the last two in another. The values must keep each within MAX_RUN_SUM.
RUN = 8
MAX_RUN_SUM = 2**15 - 1


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out = left @ right, for float32 or for quads. The rows of the last two are contiguous.

    The left quads hold signed bytes, and the right ones 0 to MAX_RIGHT_BYTE, in whole runs.
    This body states the result; in compiled code, `product_tiles` takes its place.
    """
    if left.dtype == np.int32:
        left = left.copy().view(np.int8).astype(np.int32)
        right = right.T.copy().view(np.int8).T
    out[:] = left @ right


@helper
def invert_3x3(matrix: np.ndarray, out: np.ndarray) -> None:
    """By Cramer's rule. LAPACK takes longer to be called than this does."""
    for row in range(3):
        up, down = (row + 1) % 3, (row + 2) % 3
        for column in range(3):
            left, right = (column + 1) % 3, (column + 2) % 3
            diagonal = matrix[up, left] * matrix[down, right]
            out[column, row] = diagonal - matrix[up, right] * matrix[down, left]
    determinant = matrix[0, 0] * out[0, 0] + matrix[0, 1] * out[1, 0] + matrix[0, 2] * out[2, 0]
    for row in range(3):
        for column in range(3):
            out[row, column] /= determinant
