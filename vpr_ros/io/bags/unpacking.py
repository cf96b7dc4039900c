"""Unpacks a chunk or a message of a bag, within a limit on the memory that this takes."""

import bz2
import io

import lz4.frame
import zstandard

MAX_UNPACKED_BYTES = 2**29  # Recorders make chunks of about 1 MB, or of one larger message.

_OPENERS = {"zstd": zstandard.open, "lz4": lz4.frame.open, "bz2": bz2.open}
_PIECE_BYTES = 2**20


def unpack(compression: str, data: bytes, max_bytes: int = MAX_UNPACKED_BYTES) -> bytes:
    """Raises ValueError beyond `max_bytes`, and errors of any type for damaged data."""
    if compression in ("", "none"):
        return data
    pieces = []
    size = 0
    with _OPENERS[compression](io.BytesIO(data), "rb") as stream:
        while piece := stream.read(_PIECE_BYTES):
            pieces.append(piece)
            size += len(piece)
            if size > max_bytes:
                raise ValueError(f"it unpacks to more than {max_bytes} bytes")
    return b"".join(pieces)
