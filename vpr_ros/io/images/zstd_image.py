"""Unpacks the messages of zstd_image_transport: an Image's fields, and then its packed pixels.

In spite of its name, the released plugin packs with gzip, and reads zlib too. A change that has
been proposed for it packs with Zstandard.
"""

import struct
import zlib
from dataclasses import dataclass, replace

import zstandard

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.images.image_size import check_size

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_FIELDS = struct.Struct("<IIBII")  # height, width, is_bigendian, step, and the encoding's length
_MAX_ENCODING_LENGTH = 64  # ROS's longest has 12 letters.
_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32
_MAX_PIXEL_BYTES = 8  # four channels of 16 bits
_MAX_PADDING_BYTES = 4096  # Drivers align a row to a page at most.
_MAX_BYTES = 2**29  # The largest image fits, but not millions of rows of padding.
_DAMAGED = "the zstd image is damaged or cut short"


@dataclass(frozen=True)
class ZstdImage:
    """It has the fields of an Image."""

    height: int
    width: int
    is_bigendian: int
    step: int
    encoding: str
    data: bytes | memoryview


def read_fields(data: memoryview) -> ZstdImage:
    """Its `data` is still packed."""
    if len(data) < _FIELDS.size:
        raise BadMessage(_DAMAGED)
    height, width, is_bigendian, step, length = _FIELDS.unpack_from(data)
    if length > _MAX_ENCODING_LENGTH:
        raise BadMessage(_DAMAGED)
    end = _FIELDS.size + length
    encoding = bytes(data[_FIELDS.size : end]).decode(errors="replace")
    return ZstdImage(height, width, is_bigendian, step, encoding, data[end:])


def unpack(data: memoryview) -> ZstdImage:
    """No more is unpacked than an image of the stated size can need."""
    image = read_fields(data)
    check_size(image.width, image.height)
    longest_row = image.width * _MAX_PIXEL_BYTES
    most_bytes = (image.step or longest_row) * image.height * 3 // 2  # as NV12 needs
    if image.step > longest_row + _MAX_PADDING_BYTES or most_bytes > _MAX_BYTES:
        raise BadMessage(f"a step of {image.step} does not suit a width of {image.width}")

    try:
        if image.data[: len(ZSTD_MAGIC)] == ZSTD_MAGIC:
            pixels = zstandard.ZstdDecompressor().stream_reader(image.data).read(most_bytes)
        else:
            pixels = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(image.data, most_bytes)
    except (zlib.error, zstandard.ZstdError):
        raise BadMessage(_DAMAGED) from None
    return replace(image, data=pixels)
