"""Reads what H.264 and H.265 packets say about themselves, without decoding them.

A packet is a message with one coded picture. It consists of units, each behind a start code. Most
pictures are coded as changes to earlier ones. Decoding can begin only at an entry.

FFmpeg alone cannot do this job: after a lost H.264 packet it returns wrong pictures, and neither
raises an error nor marks them.
"""

import re
from dataclasses import dataclass
from typing import Any

from vpr_ros.core.errors import BadMessage

_START_CODE = b"\x00\x00\x01"
_VIDEO_FORMAT = re.compile(r"[hx]\.?26[45]|hevc|\bavc", re.IGNORECASE)
_HEADER_BYTES = 1024  # of a unit, within which all that is read here lies

# The types of units, from table 7-1 of each standard.
_H264_SLICE = 1
_H264_IDR_SLICE = 5
_H264_SEI = 6
_H264_SPS = 7
_H264_PPS = 8
_H265_SLICES = range(32)
_H265_SKIPPED_LEADING = (8, 9)
_H265_ENTRIES = range(16, 22)
_H265_PARAMETER_SETS = (32, 33, 34)
_H265_SPS_HEADER = b"\x42\x01"

_H264_B_SLICE = 1
_H264_I_SLICE = 2
_H264_SLICE_KINDS = 5
_H264_RECOVERY_POINT = 6  # a kind of SEI message
_H264_PROFILES_WITHOUT_CHROMA_FORMAT = (66, 77, 88)
_H264_CHROMA_444 = 3
_H264_COUNTER_BITS = range(4, 17)
_H265_USUAL_CYCLE = 256  # of the counter that orders its pictures


@dataclass(frozen=True)
class Header:
    stamp: Any
    frame_id: str


@dataclass(frozen=True)
class Coding:
    """How a picture depends on the others."""

    is_entry: bool
    is_key: bool  # an entry that is a whole picture at once, and not only after some more
    is_leading: bool = False  # It follows a key picture, but needs those before that.
    is_open: bool = False  # an H.264 entry after which pictures may still name earlier ones
    follows_loss: bool = False  # A picture that others need is missing before it.


def is_video(msg: Any) -> bool:
    """Whether a message of any image transport is a packet."""
    if hasattr(msg, "step"):
        return False
    if hasattr(msg, "encoding") or hasattr(msg, "timestamp"):
        return True
    return bool(_VIDEO_FORMAT.search(msg.format))


def header_of(msg: Any) -> Any:
    """A CompressedVideo has the fields of a header, but not the header."""
    return Header(msg.timestamp, msg.frame_id) if hasattr(msg, "timestamp") else msg.header


def units_of(msg: Any) -> list[bytes]:
    """Raises BadMessage if the packet is of another codec, or empty."""
    before, *units = bytes(msg.data).split(_START_CODE)
    units = [unit for unit in units if len(unit) > 1]
    if not units or before.strip(b"\x00"):
        label = msg.encoding if hasattr(msg, "encoding") else msg.format
        raise BadMessage(f"a video packet in {label!r} is not H.264 or H.265 with start codes")
    return units


def joined(units: list[bytes]) -> bytes:
    return b"".join(_START_CODE + unit for unit in units)


def codec_of(units: list[bytes]) -> str:
    """FFmpeg's name for the codec whose parameters are among the units; "" if none are.

    The message's own label does not tell: Foxglove's plugin calls every codec h264.
    """
    for unit in units:
        if unit.startswith(_H265_SPS_HEADER):
            return "hevc"
        if _h264_type(unit) == _H264_SPS:
            return "h264"
    return ""


class H265Reader:
    """Each picture lists those that it needs, so the decoder itself notices a loss."""

    cycle = _H265_USUAL_CYCLE

    def is_parameter_set(self, unit: bytes) -> bool:
        return unit[0] >> 1 in _H265_PARAMETER_SETS

    def read(self, units: list[bytes]) -> Coding | None:
        """None for a packet without a picture."""
        for unit in units:
            kind = unit[0] >> 1
            if kind in _H265_SLICES:
                is_key = kind in _H265_ENTRIES
                return Coding(is_key, is_key, is_leading=kind in _H265_SKIPPED_LEADING)
        return None


class H264Reader:
    """The decoder hides a loss by repeating a picture, so their counter is followed here."""

    def __init__(self) -> None:
        self._counter_bits = _H264_COUNTER_BITS.start
        self._has_separate_planes = False
        self._counter = 0  # frame_num of the last picture that others may need
        self._may_be_leading = False

    @property
    def cycle(self) -> int:
        """After this many pictures, the counter repeats."""
        return 1 << self._counter_bits

    def is_parameter_set(self, unit: bytes) -> bool:
        return _h264_type(unit) in (_H264_SPS, _H264_PPS)

    def read(self, units: list[bytes]) -> Coding | None:
        """Give it every packet in turn. None for one without a picture. Raises BadMessage."""
        is_recovery_point = False
        for unit in units:
            kind = _h264_type(unit)
            if kind == _H264_SPS:
                self._read_sequence_parameters(_Bits(unit))
            elif kind == _H264_SEI:
                is_recovery_point |= _has_recovery_point(_Bits(unit))
            elif kind in (_H264_SLICE, _H264_IDR_SLICE):
                return self._read_slice(unit, is_recovery_point)
        return None

    def _read_sequence_parameters(self, bits: "_Bits") -> None:
        profile = bits.take(8)
        bits.take(16)  # constraints and level
        bits.number()  # its id
        self._has_separate_planes = False
        if profile not in _H264_PROFILES_WITHOUT_CHROMA_FORMAT:
            is_444 = bits.number() == _H264_CHROMA_444
            self._has_separate_planes = is_444 and bool(bits.take(1))
            bits.number()  # the depth of brightness
            bits.number()  # and of colour
            bits.take(1)  # whether it may be lossless
            if bits.take(1):
                _skip_scaling_lists(bits, count=12 if is_444 else 8)
        counter_bits = _H264_COUNTER_BITS.start + bits.number()
        if counter_bits not in _H264_COUNTER_BITS:
            raise BadMessage("a video packet is damaged")
        self._counter_bits = counter_bits

    def _read_slice(self, unit: bytes, is_recovery_point: bool) -> Coding:
        bits = _Bits(unit)
        bits.number()  # its first block
        kind = bits.number() % _H264_SLICE_KINDS
        bits.number()  # the id of its parameters
        if self._has_separate_planes:
            bits.take(2)
        counter = bits.take(self._counter_bits)

        is_idr = _h264_type(unit) == _H264_IDR_SLICE
        follows_loss = not is_idr and counter != (self._counter + 1) % self.cycle
        is_needed_by_others = unit[0] >> 5 != 0
        if is_needed_by_others:
            self._counter = counter

        is_key = is_idr or (is_recovery_point and kind == _H264_I_SLICE)
        is_leading = self._may_be_leading and kind == _H264_B_SLICE
        self._may_be_leading = is_leading or (is_key and not is_idr)
        return Coding(is_idr or is_recovery_point, is_key, is_leading, not is_idr, follows_loss)


def _h264_type(unit: bytes) -> int:
    return unit[0] & 0x1F


def _has_recovery_point(bits: "_Bits") -> bool:
    """An SEI unit is a list of messages: each a kind, a length and as many bytes."""
    while bits.left >= 16:
        if bits.take(8) == _H264_RECOVERY_POINT:
            return True
        bits.take(min(8 * bits.take(8), bits.left))
    return False


def _skip_scaling_lists(bits: "_Bits", count: int) -> None:
    """Each is a list of signed differences, which ends early at a scale of 0."""
    for index in range(count):
        if not bits.take(1):
            continue
        scale = 8
        for _ in range(16 if index < 6 else 64):
            code = bits.number()
            scale += (code + 1) // 2 if code % 2 else -code // 2
            if scale % 256 == 0:
                break


class _Bits:
    """The start of an H.264 unit, after the byte that gives its type."""

    def __init__(self, unit: bytes) -> None:
        # The encoder puts a 3 behind two zeros, so that no start code appears by chance.
        data = unit[1:_HEADER_BYTES].replace(b"\x00\x00\x03", b"\x00\x00")
        self._value = int.from_bytes(data, "big")
        self.left = 8 * len(data)

    def take(self, count: int) -> int:
        if count > self.left:
            raise BadMessage("a video packet is cut short")
        self.left -= count
        taken, self._value = divmod(self._value, 1 << self.left)
        return taken

    def number(self) -> int:
        """An Exp-Golomb code: as many zeros as there are bits after the first 1."""
        zeros = self.left - self._value.bit_length()
        return self.take(2 * zeros + 1) - 1
