"""The compact form of a view's patches and points. It loses nothing.

Bytes of one kind lie together, so that Zstandard can give each kind a code of its own.
"""

import numpy as np
import zstandard

from vpr_ros.core.errors import BadMessage
from vpr_ros.features.local import point_type

_LEVEL = 1  # The bytes hardly repeat, so a longer search would find nothing more.
_NUMBER_BYTES = point_type(0).itemsize  # of a point without its code
_MALFORMED = "a keyframe's view is damaged"


def pack(patches: np.ndarray, points: np.ndarray) -> bytes:
    """One frame: the patches, the first byte of every point, the second and so on, the codes."""
    rows = np.frombuffer(points.tobytes(), np.uint8).reshape(len(points), points.itemsize)
    parts = [patches, rows[:, :_NUMBER_BYTES].T, _regrouped(points["code"])]

    compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
    stream = compressor.compressobj(sum(part.nbytes for part in parts))
    blocks = []
    for part in parts:
        blocks.append(stream.compress(part.tobytes()))
        blocks.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    return b"".join(blocks) + stream.flush()


def unpack(frame: bytes, patch_bytes: int, point_count: int, code_bytes: int) -> bytes:
    """The bytes of the patches and then of the points. Raises BadMessage."""
    codes_start = patch_bytes + point_count * _NUMBER_BYTES
    try:
        # The size comes first, since a small frame may stand for gigabytes.
        if zstandard.frame_content_size(frame) != codes_start + point_count * code_bytes:
            raise BadMessage(_MALFORMED)
        data = zstandard.decompress(frame)
    except zstandard.ZstdError as error:
        raise BadMessage(_MALFORMED) from error

    values = np.frombuffer(data, np.uint8)
    numbers = values[patch_bytes:codes_start].reshape(_NUMBER_BYTES, point_count)
    codes = values[codes_start:].reshape(point_count, code_bytes)
    return data[:patch_bytes] + np.hstack([numbers.T, _regrouped(codes)]).tobytes()


def _regrouped(codes: np.ndarray) -> np.ndarray:
    """Swaps the low four bits of the first half with the high four of the second, or back again.

    A byte of a SIFT code then holds two cells that touch, and so are much alike.
    """
    first, second = np.hsplit(codes, 2)
    return np.hstack([first & 0xF0 | second >> 4, first * np.uint8(16) | second & 0x0F])
