"""Decoding of Image and CompressedImage messages, of ROS 1 or 2, without cv_bridge."""

import io
import re
import struct
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image

from vpr_ros.core.errors import BadMessage

MAX_PIXELS = 40_000_000  # 8K video has 33 million

# encoding: element type, channels, conversion to grey or BGR
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    "yuv422": ("u1", 2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2BGR_YUY2),
    "nv12": ("u1", 1, cv2.COLOR_YUV2BGR_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2BGR_NV21),
    "16sc1": ("i2", 1, None),
    "32fc1": ("f4", 1, None),
} | {
    name.format(bits): (f"u{bits // 8}", channels, conversion)
    for bits in (8, 16)
    for name, channels, conversion in [
        ("mono{}", 1, None),
        ("{}uc1", 1, None),
        ("bgr{}", 3, None),
        ("{}uc3", 3, None),
        ("rgb{}", 3, cv2.COLOR_RGB2BGR),
        ("bgra{}", 4, cv2.COLOR_BGRA2BGR),
        ("{}uc4", 4, cv2.COLOR_BGRA2BGR),
        ("rgba{}", 4, cv2.COLOR_RGBA2BGR),
        # OpenCV names a Bayer pattern by its second row, ROS by its first.
        ("bayer_rggb{}", 1, cv2.COLOR_BayerBG2BGR),
        ("bayer_bggr{}", 1, cv2.COLOR_BayerRG2BGR),
        ("bayer_gbrg{}", 1, cv2.COLOR_BayerGR2BGR),
        ("bayer_grbg{}", 1, cv2.COLOR_BayerGB2BGR),
    ]
}


def encoding_of(msg: Any) -> str:
    """The lower-case encoding; of a compressed image, the one that it had before compression."""
    return (msg.encoding if hasattr(msg, "encoding") else msg.format.split(";")[0]).strip().lower()


def decode_image(msg: Any) -> np.ndarray:
    """Return uint8 grey (H, W) or BGR (H, W, 3), which may share the message's memory: do not write to it."""
    encoding = encoding_of(msg)
    if hasattr(msg, "encoding"):
        return _to_8_bits(_convert(_raw_pixels(msg), _LAYOUTS[encoding][2]))
    if "compresseddepth" in msg.format.lower():
        raise BadMessage("a compressedDepth message holds depth, not a picture")
    pixels = decompress(_payload(msg), cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels.ndim == 2 and encoding.startswith("bayer") and encoding in _LAYOUTS:
        pixels = _convert(pixels, _LAYOUTS[encoding][2])
    elif pixels.ndim == 3 and re.search(r"compressed rgb", msg.format):
        pixels = _convert(pixels, cv2.COLOR_RGB2BGR)
    return _to_8_bits(pixels)


def decode_file(data: bytes) -> np.ndarray:
    """Like `decode_image`, for the contents of an image file."""
    return _to_8_bits(decompress(data))


def decode_depth(msg: Any) -> np.ndarray:
    """Return float32 metres, NaN where unknown."""
    encoding = encoding_of(msg)
    if hasattr(msg, "encoding"):
        if encoding not in ("16uc1", "mono16", "32fc1"):
            raise BadMessage(f"depth must be 16UC1, mono16 or 32FC1, not {msg.encoding!r}")
        return depth_in_metres(_raw_pixels(msg))
    data = _payload(msg)
    if "compresseddepth" not in msg.format.lower():
        return depth_in_metres(decompress(data))
    if "rvl" in msg.format.lower():
        raise BadMessage(
            "RVL depth is not supported: set the compressedDepth publisher's format to png"
        )
    pixels = decompress(data[12:])  # after the format and two quantization parameters
    if encoding != "32fc1":
        return depth_in_metres(pixels)
    scale, offset = struct.unpack_from("<ff", data, 4)
    with np.errstate(all="ignore"):
        return depth_in_metres(
            np.where(pixels > 0, scale / (pixels.astype(np.float32) - offset), 0).astype(np.float32)
        )


def depth_in_metres(pixels: np.ndarray, units_per_m: float = 1000) -> np.ndarray:
    """Convert uint16 units or float32 metres."""
    if pixels.ndim != 2 or pixels.dtype not in (np.uint16, np.float32):
        raise BadMessage("depth must have one channel of 16-bit integers or 32-bit floats")
    metres = pixels.astype(np.float32)
    if pixels.dtype == np.uint16:
        metres /= units_per_m
        metres[pixels == 65535] = np.nan  # saturated
    metres[~(np.isfinite(metres) & (metres > 0))] = np.nan
    return metres


def decompress(data: bytes | memoryview, flags: int = 0) -> np.ndarray:
    """Decode JPEG, PNG and the like at their own bit depth, having checked the size in their header."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            size = Image.open(
                io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP"]
            ).size
    except Image.DecompressionBombError:
        raise BadMessage(f"the image is above the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError):
        raise BadMessage(
            f"the {len(data)} bytes of image data are not JPEG, PNG, BMP, PNM, TIFF or WebP"
        ) from None
    check_size(*size)
    try:
        pixels = cv2.imdecode(
            np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | flags
        )
    except cv2.error:
        pixels = None
    if pixels is None:
        raise BadMessage("the compressed image is damaged or cut short")
    return pixels


def check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise BadMessage(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise BadMessage(f"a {width}x{height} image is above the limit of {MAX_PIXELS:,} pixels")


def _payload(msg: Any) -> memoryview:
    return memoryview(msg.data).cast("B") if len(msg.data) else memoryview(b"")


def _raw_pixels(msg: Any) -> np.ndarray:
    encoding, width, height = encoding_of(msg), int(msg.width), int(msg.height)
    if encoding not in _LAYOUTS:
        raise BadMessage(f"image encoding {msg.encoding!r} is not supported")
    check_size(width, height)
    element, channels, _ = _LAYOUTS[encoding]
    dtype = np.dtype((">" if msg.is_bigendian else "<") + element)
    rows = height * 3 // 2 if encoding.startswith("nv") else height
    row_bytes, data = width * channels * dtype.itemsize, _payload(msg)
    step = int(msg.step) or row_bytes
    if step < row_bytes:
        raise BadMessage(
            f"a row of {width} {msg.encoding} pixels needs {row_bytes} bytes, but step is {step}"
        )
    if len(data) < step * rows:
        raise BadMessage(
            f"a {width}x{height} {msg.encoding} image needs {step * rows} bytes, but has {len(data)}"
        )
    lines = np.frombuffer(data, np.uint8, step * rows).reshape(rows, step)[:, :row_bytes]
    pixels = np.ascontiguousarray(lines).view(dtype).astype(dtype.newbyteorder("="), copy=False)
    return pixels.reshape(rows, width, channels) if channels > 1 else pixels


def _convert(pixels: np.ndarray, conversion: int | None) -> np.ndarray:
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise BadMessage(
            f"a size of {pixels.shape[1]}x{pixels.shape[0]} does not suit the image's encoding"
        ) from None


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Stretch the range in use: 12-bit and thermal cameras fill a small part of 16 bits."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0, copy=False)
    stride = max(1, min(values.shape[:2]) // 100)
    low, high = map(float, np.percentile(values[::stride, ::stride], [0.1, 99.9]))
    least_span = (
        1e-6 if pixels.dtype.kind == "f" else 255
    )  # so that the noise of a dark frame is not amplified
    values -= low
    return cv2.convertScaleAbs(
        np.maximum(values, 0, out=values), alpha=255 / max(high - low, least_span)
    )
