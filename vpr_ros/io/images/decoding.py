"""Decoding of Image and CompressedImage messages, of ROS 1 or 2, without cv_bridge.

Video has a state, so its packets go through video_stream.py first.
"""

import io
import struct
import warnings
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.images import zstd_image
from vpr_ros.io.images.image_size import MAX_PIXELS, check_size
from vpr_ros.io.images.rvl import decode_rvl
from vpr_ros.io.images.video_packets import is_video
from vpr_ros.io.images.video_stream import Picture

DEPTH_ENCODINGS = ("16uc1", "mono16", "32fc1")

_FILE_FORMATS = ["JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP"]
_MM_PER_M = 1000
_SATURATED_DEPTH = 65535
# A compressedDepth message starts with its format, and the scale and offset of its quantization.
_DEPTH_HEADER = struct.Struct("<iff")

# The range that is stretched to 8 bits leaves out the extremes, so that a few dead or hot pixels
# do not set it. To save time, it is taken from a grid of about this many rows.
_STRETCH_PERCENTILES = [0.1, 99.9]
_STRETCH_SAMPLES_PER_SIDE = 100
# Nor does anything far from the bulk of the image count, such as a flame before a thermal camera.
_BULK_PERCENTILES = [10, 90]
_FAR_SPANS = 3  # of the bulk. The highlights of ordinary scenes lie nearer.
# That holds only if the bulk shows something, unlike the dark around a lamp's beam.
_MIN_BULK_SHARE = 0.1  # of the least span
_MIN_BULK_STEPS = 5  # between neighbouring pixels. The bulk of mere noise spans under 3.
# An integer image is never amplified, so that the noise of a dark frame stays dark. A float image
# has no known scale, and its floor only prevents a division by zero.
_LEAST_INTEGER_SPAN = 255
_LEAST_FLOAT_SPAN = 1e-6


@dataclass(frozen=True)
class _PixelFormat:
    element: str  # NumPy's code for the type of one channel
    channels: int
    conversion: int | None = None  # OpenCV's, to BGR; None if the pixels are grey or BGR already


def _formats_with(bits: int) -> dict[str, _PixelFormat]:
    """The encodings that exist in both 8 and 16 bits."""
    element = f"u{bits // 8}"
    return {
        f"mono{bits}": _PixelFormat(element, 1),
        f"{bits}uc1": _PixelFormat(element, 1),
        f"bgr{bits}": _PixelFormat(element, 3),
        f"{bits}uc3": _PixelFormat(element, 3),
        f"rgb{bits}": _PixelFormat(element, 3, cv2.COLOR_RGB2BGR),
        f"bgra{bits}": _PixelFormat(element, 4, cv2.COLOR_BGRA2BGR),
        f"{bits}uc4": _PixelFormat(element, 4, cv2.COLOR_BGRA2BGR),
        f"rgba{bits}": _PixelFormat(element, 4, cv2.COLOR_RGBA2BGR),
        # OpenCV names a Bayer pattern by its second row, ROS by its first.
        f"bayer_rggb{bits}": _PixelFormat(element, 1, cv2.COLOR_BayerBG2BGR),
        f"bayer_bggr{bits}": _PixelFormat(element, 1, cv2.COLOR_BayerRG2BGR),
        f"bayer_gbrg{bits}": _PixelFormat(element, 1, cv2.COLOR_BayerGR2BGR),
        f"bayer_grbg{bits}": _PixelFormat(element, 1, cv2.COLOR_BayerGB2BGR),
    }


# By encoding, in lower case.
_PIXEL_FORMATS = {
    "yuv422": _PixelFormat("u1", 2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": _PixelFormat("u1", 2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": _PixelFormat("u1", 2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": _PixelFormat("u1", 2, cv2.COLOR_YUV2BGR_YUY2),
    "nv12": _PixelFormat("u1", 1, cv2.COLOR_YUV2BGR_NV12),
    "nv21": _PixelFormat("u1", 1, cv2.COLOR_YUV2BGR_NV21),
    "nv24": _PixelFormat("u1", 1, cv2.COLOR_YUV2BGR),
    "16sc1": _PixelFormat("i2", 1),
    "32fc1": _PixelFormat("f4", 1),
    **_formats_with(bits=8),
    **_formats_with(bits=16),
}
# In these, rows of colour follow those of brightness: so many rows in all for each of the image.
_ROWS_PER_ROW = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}


def encoding_of(msg: Any) -> str:
    """The lower-case encoding; of a compressed image, the one that it had before compression."""
    if is_zstd(msg):
        msg = zstd_image.read_fields(_payload(msg))
    encoding = msg.encoding if _is_raw(msg) else msg.format.split(";")[0]
    return encoding.strip().lower()


def is_zstd(msg: Any) -> bool:
    return not _is_raw(msg) and msg.format.strip().lower() == "zstd"


def decode_image(msg: Any) -> np.ndarray:
    """Return uint8 grey (H, W) or BGR (H, W, 3).

    The result may share the message's memory: do not write to it.
    """
    if isinstance(msg, Picture):
        return msg.pixels()
    msg = _unpacked(msg)
    encoding = encoding_of(msg)
    if _is_raw(msg):
        pixels = _raw_pixels(msg)
        return _to_8_bits(_convert(pixels, _PIXEL_FORMATS[encoding].conversion))

    if "compresseddepth" in msg.format.lower():
        raise BadMessage("a compressedDepth message holds depth, not a picture")
    pixels = decompress(_payload(msg), cv2.IMREAD_IGNORE_ORIENTATION)
    is_bayer = encoding.startswith("bayer") and encoding in _PIXEL_FORMATS
    # ROS 2's plugin turns a mosaic into grey for JPEG, and says so. PNG and ROS 1 keep the mosaic.
    if pixels.ndim == 2 and is_bayer and "compressed mono" not in msg.format:
        pixels = _convert(pixels, _PIXEL_FORMATS[encoding].conversion)
    elif pixels.ndim == 3 and "compressed rgb" in msg.format:
        pixels = _convert(pixels, cv2.COLOR_RGB2BGR)
    return _to_8_bits(pixels)


def decode_file(data: bytes) -> np.ndarray:
    """Like `decode_image`, for the contents of an image file."""
    return _to_8_bits(decompress(data))


def decode_depth(msg: Any, depth_scale: float = 0.0) -> np.ndarray:
    """Return float32 metres, NaN where unknown."""
    msg = _unpacked(msg)
    encoding = encoding_of(msg)
    if _is_raw(msg):
        if encoding not in DEPTH_ENCODINGS:
            raise BadMessage(f"depth must be 16UC1, mono16 or 32FC1, not {msg.encoding!r}")
        return depth_in_metres(_raw_pixels(msg), depth_scale)

    data = _payload(msg)
    if "compresseddepth" not in msg.format.lower():
        return depth_in_metres(decompress(data), depth_scale)
    decode = decode_rvl if "rvl" in msg.format.lower() else decompress
    pixels = decode(data[_DEPTH_HEADER.size :])
    if encoding != "32fc1":
        return depth_in_metres(pixels, depth_scale)

    # Float depth is stored as quantized inverse depth, with 0 for unknown.
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        metres = scale / (pixels.astype(np.float32) - offset)
        metres = np.where(pixels > 0, metres, 0)
        return depth_in_metres(metres.astype(np.float32), depth_scale)


def depth_in_metres(
    pixels: np.ndarray, depth_scale: float = 0.0, units_per_m: float = _MM_PER_M
) -> np.ndarray:
    """`depth_scale` is metres for each unit. At 0, floats are metres and uint16 `units_per_m`."""
    if pixels.ndim != 2 or pixels.dtype not in (np.uint16, np.float32):
        raise BadMessage("depth must have one channel of 16-bit integers or 32-bit floats")
    metres = pixels.astype(np.float32)
    if depth_scale:
        metres *= depth_scale
    elif pixels.dtype == np.uint16:
        metres /= units_per_m
    if pixels.dtype == np.uint16:
        is_saturated = pixels == _SATURATED_DEPTH
        if is_saturated.any() and is_saturated.sum() == np.count_nonzero(pixels):
            raise BadMessage(
                f"every depth is {_SATURATED_DEPTH}: its unit is too small for 16 bits, or "
                "nothing is in range"
            )
        metres[is_saturated] = np.nan
    is_known = np.isfinite(metres) & (metres > 0)
    metres[~is_known] = np.nan
    return metres


def decompress(data: bytes | memoryview, flags: int = 0) -> np.ndarray:
    """Decode JPEG, PNG and the like at their own bit depth. `flags` are for cv2.imdecode."""
    width, height = _size_in_header(data)
    check_size(width, height)

    flags |= cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise BadMessage("the compressed image is damaged or cut short")
    return pixels


def _size_in_header(data: bytes | memoryview) -> tuple[int, int]:
    """The width and height of a compressed image, read without decoding it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Image.open(io.BytesIO(data), formats=_FILE_FORMATS).size
    except Image.DecompressionBombError:
        raise BadMessage(f"the image is above the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError):
        raise BadMessage(
            f"the {len(data)} bytes of image data are not JPEG, PNG, BMP, PNM, TIFF or WebP"
        ) from None


def _unpacked(msg: Any) -> Any:
    """The message itself, or the Image that is packed in it."""
    if isinstance(msg, Picture) or is_video(msg):
        raise BadMessage("a video packet holds neither depth nor a picture that stands alone")
    return zstd_image.unpack(_payload(msg)) if is_zstd(msg) else msg


def _is_raw(msg: Any) -> bool:
    """Whether this is an Image, and not a CompressedImage."""
    return hasattr(msg, "encoding")


def _payload(msg: Any) -> memoryview:
    return memoryview(msg.data).cast("B") if len(msg.data) else memoryview(b"")


def _raw_pixels(msg: Any) -> np.ndarray:
    """The pixels of an Image in this machine's byte order, without the padding of its rows."""
    encoding = encoding_of(msg)
    width = int(msg.width)
    height = int(msg.height)
    if encoding not in _PIXEL_FORMATS:
        raise BadMessage(f"image encoding {msg.encoding!r} is not supported")
    check_size(width, height)

    pixel_format = _PIXEL_FORMATS[encoding]
    channels = pixel_format.channels
    byte_order = ">" if msg.is_bigendian else "<"
    dtype = np.dtype(byte_order + pixel_format.element)
    rows = int(height * _ROWS_PER_ROW.get(encoding, 1))
    row_bytes = width * channels * dtype.itemsize

    data = _payload(msg)
    step = int(msg.step) or row_bytes
    total_bytes = step * rows
    if step < row_bytes:
        raise BadMessage(
            f"a row of {width} {msg.encoding} pixels needs {row_bytes} bytes, but step is {step}"
        )
    if len(data) < total_bytes:
        raise BadMessage(
            f"a {width}x{height} {msg.encoding} image needs {total_bytes} bytes, "
            f"but has {len(data)}"
        )

    padded = np.frombuffer(data, np.uint8, count=total_bytes).reshape(rows, step)
    if encoding == "nv24":
        colour = padded[height:].reshape(height, step, 2)
        return np.dstack([padded[:height, :width], colour[:, :width]])
    pixels = np.ascontiguousarray(padded[:, :row_bytes]).view(dtype)
    pixels = pixels.astype(dtype.newbyteorder("="), copy=False)
    return pixels.reshape(rows, width, channels) if channels > 1 else pixels


def _convert(pixels: np.ndarray, conversion: int | None) -> np.ndarray:
    if conversion is None:
        return pixels
    try:
        return cv2.cvtColor(pixels, conversion)
    except cv2.error:
        height, width = pixels.shape[:2]
        raise BadMessage(f"a size of {width}x{height} does not suit the image's encoding") from None


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Stretch the range in use: 12-bit and thermal cameras fill a small part of 16 bits."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0, copy=False)

    stride = max(1, min(values.shape[:2]) // _STRETCH_SAMPLES_PER_SIDE)
    least_span = _LEAST_FLOAT_SPAN if pixels.dtype.kind == "f" else _LEAST_INTEGER_SPAN
    sample = _without_far_values(values, stride, least_span)
    low, high = map(float, np.percentile(sample, _STRETCH_PERCENTILES))
    span = max(high - low, least_span)

    values -= low
    np.maximum(values, 0, out=values)
    return cv2.convertScaleAbs(values, alpha=255 / span)


def _without_far_values(values: np.ndarray, stride: int, least_span: float) -> np.ndarray:
    """A sample of the image."""
    sample = values[::stride, ::stride]
    low, high = map(float, np.percentile(sample, _BULK_PERCENTILES))
    steps = np.abs(np.diff(values[::stride], axis=1))[:, ::stride]
    usual_step = float(np.median(steps)) if steps.size else 0.0
    if high - low <= max(_MIN_BULK_SHARE * least_span, _MIN_BULK_STEPS * usual_step):
        return sample
    reach = _FAR_SPANS * max(high - low, least_span)
    return sample[(sample >= low - reach) & (sample <= high + reach)]
