"""Decodes RVL, from Wilson's "Fast Lossless Depth Image Compression", as compressedDepth packs it.

The data is a list of numbers: a count of unknown pixels, a count of known ones, and for each known
one its difference from the last; then the same again. A number takes as many half bytes as it
needs. Each holds three bits, the lowest first, and a fourth that says whether more follow.
"""

import struct

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.images.image_size import check_size

_SIZE = struct.Struct("<II")  # width and height
_WORD_BYTES = 4
_MORE = 0b1000
_DIGIT = 0b0111
_DIGIT_BITS = 3
_MAX_DIGITS = 9  # enough to count the pixels of the largest image
_MAX_BYTES_PER_PIXEL = 3  # A difference of 16 bits and a sign takes six half bytes.
_MAX_EXTRA_BYTES = 12  # for the first two counts, and to fill the last word
_DAMAGED = "the RVL depth image is damaged or cut short"


def decode_rvl(data: memoryview) -> np.ndarray:
    """Return uint16 (H, W)."""
    if len(data) < _SIZE.size:
        raise BadMessage(_DAMAGED)
    width, height = _SIZE.unpack_from(data)
    check_size(width, height)
    pixel_count = width * height
    most_bytes = _MAX_BYTES_PER_PIXEL * pixel_count + _MAX_EXTRA_BYTES
    numbers = _numbers(data[_SIZE.size :][:most_bytes])

    starts = _run_starts(numbers, pixel_count)
    counts_at = np.column_stack([starts, starts + 1]).ravel()
    end = starts[-1] + 2 + numbers[starts[-1] + 1]
    if end > len(numbers):
        raise BadMessage(_DAMAGED)
    folded = np.delete(numbers[:end], counts_at)
    differences = (folded >> 1) ^ -(folded & 1)  # The lowest bit is the sign.

    is_known = np.repeat(np.tile([False, True], len(starts)), numbers[counts_at])
    pixels = np.zeros(pixel_count, np.uint16)
    pixels[is_known] = np.cumsum(differences.astype(np.uint16), dtype=np.uint16)
    return pixels.reshape(height, width)


def _numbers(data: memoryview) -> np.ndarray:
    """The half bytes fill little-endian words from the top down."""
    words = np.frombuffer(data, "<u4", count=len(data) // _WORD_BYTES)
    octets = words.astype(">u4").view(np.uint8)
    halves = np.zeros(2 * len(octets) + 1, np.uint8)  # The extra one precedes the first number.
    halves[1::2] = octets >> 4
    halves[2::2] = octets & 0xF

    # Each number is read backwards from its last half byte, all of them at once.
    before = np.flatnonzero(halves[1:] < _MORE)
    numbers = halves[1:][before].astype(np.int32)
    longer = np.flatnonzero(halves[before] >= _MORE)
    at = before[longer]
    for _ in range(_MAX_DIGITS - 1):
        numbers[longer] = numbers[longer] << _DIGIT_BITS | halves[at] & _DIGIT
        goes_on = np.flatnonzero(halves[at - 1] >= _MORE)
        longer = longer[goes_on]
        at = at[goes_on] - 1
    if len(longer):
        raise BadMessage(_DAMAGED)
    return numbers


def _run_starts(numbers: np.ndarray, pixel_count: int) -> np.ndarray:
    """Where each pair of counts is. Only the pair before it can tell."""
    values = numbers.data  # gives Python's integers, which add faster than NumPy's
    last = len(numbers) - 1
    starts = []
    at = 0
    left = pixel_count
    while left > 0 and at < last:
        known = values[at + 1]
        length = values[at] + known
        if not length:
            break
        starts.append(at)
        left -= length
        at += 2 + known
    if left:
        raise BadMessage(_DAMAGED)
    return np.array(starts)
