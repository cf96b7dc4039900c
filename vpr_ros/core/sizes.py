"""Sizes of files, as users type and read them."""

import math
import re

from vpr_ros.core.errors import InputError

BYTES_PER_MB = 1_000_000
_PREFIXES = "kmgt"
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?(?:b|bytes?)?", re.ASCII)


def parse_size(text: str) -> int:
    """In bytes. MB and M count in thousands, and MiB in 1024s."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match or not math.isfinite(float(match[1])):
        raise InputError(f"{text!r} is not a size such as 200MB, 1.5G or 64MiB")
    number, prefix, is_binary = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    base = 1024 if is_binary else 1000
    return round(float(number) * base**power)


def size_text(size_bytes: int) -> str:
    """Rounded up, so that a file fits in the size that is printed for it."""
    hundredths = math.ceil(100 * size_bytes / BYTES_PER_MB)
    return f"{hundredths / 100:.2f} MB"
