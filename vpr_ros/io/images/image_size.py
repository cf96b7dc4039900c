"""The limit that every decoder checks before it takes memory for an image."""

from vpr_ros.core.errors import BadMessage

MAX_PIXELS = 40_000_000  # 8K video has 33 million


def check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise BadMessage(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise BadMessage(f"a {width}x{height} image is above the limit of {MAX_PIXELS:,} pixels")
