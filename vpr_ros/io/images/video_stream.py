"""Turns one topic's H.264 or H.265 packets into pictures, for bags and for the live node.

A group is a key picture and those that depend on it. Once one of them is missing or damaged, the
rest of the group is refused, although the decoder would make up something for each.
"""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.io.images import video_packets
from vpr_ros.io.images.image_size import MAX_PIXELS, check_size
from vpr_ros.io.images.video_pace import Pace, Packet
from vpr_ros.io.images.video_packets import Coding, H264Reader, H265Reader
from vpr_ros.io.pairing.timeline import stamp_ns

_NO_START = "the video has not yet had a key picture with the codec's parameters"
_LOST = "a video packet was lost, so there is no picture until the next key picture"
_DAMAGED = "a video packet was lost or damaged, so there is no picture until the next key picture"
_PAUSED = "video packets may have been lost in a pause, so the next key picture is awaited"

_MAX_IN_DECODER = 32  # twice as many pictures as either standard lets it hold back
_MAX_PARAMETER_SETS = 16  # A stream seldom has more than three.
_COUNTED_SHARE = 0.75  # Stamps jitter, so a pause may seem to hold only this share of its pictures.


def import_av() -> ModuleType:
    try:
        import av
    except ImportError:
        raise ConfigError(
            "H.264 and H.265 need PyAV, which the extra vpr_ros[video] brings: pip install av"
        ) from None
    return av


@dataclass(frozen=True)
class Picture:
    """What became of a packet. It takes the place of an image message."""

    header: Any
    arrival_ns: int
    frame: Any = None  # PyAV's
    fault: str = ""  # why there is no frame

    @property
    def size_bytes(self) -> int:
        return sum(plane.buffer_size for plane in self.frame.planes) if self.frame else 0

    def pixels(self) -> np.ndarray:
        """uint8 BGR. Raises BadMessage."""
        if self.frame is None:
            raise BadMessage(self.fault)
        return np.ascontiguousarray(self.frame.to_ndarray(format="bgr24"))


class VideoStream:
    """Give it every packet in the order of sending. Each that has a picture yields one Picture."""

    def __init__(self) -> None:
        self._av = import_av()
        self._codec = ""
        self._decoder: Any = None  # from an entry until a fault
        self._reader: H264Reader | H265Reader = H264Reader()
        self._pace = Pace()
        # Some encoders send the codec's parameters only once, or in a packet of their own.
        self._parameters: deque[bytes] = deque(maxlen=_MAX_PARAMETER_SETS)
        self._are_parameters_sent = False
        self._waiting: dict[int, Packet] = {}  # those in the decoder, by their number
        self._arrivals_ns: deque[int] = deque()  # Pictures get them in turn, so that they rise.
        self._ready: list[Picture] = []

        self._number = 0
        self._group = 0
        self._spoiled_group = 0  # the latest
        self._fault = _NO_START  # what spoiled it
        self._since_key: int | None = None  # pictures; None before the first one after an entry
        self._shortest_group: int | None = None  # in pictures, of those that were seen whole
        self._has_stamps_in_order = True

    def add(self, msg: Any, arrival_ns: int) -> list[Picture]:
        """The pictures that are now ready. With B-frames, they are those of earlier packets."""
        header = video_packets.header_of(msg)
        packet = Packet(header, stamp_ns(header) or arrival_ns, getattr(msg, "pts", None))
        self._arrivals_ns.append(arrival_ns)
        try:
            self._add(packet, video_packets.units_of(msg))
        except BadMessage as error:
            self._stop(_DAMAGED)
            self._answer(packet, fault=str(error))
        return self._take_ready()

    def finish(self) -> list[Picture]:
        """The pictures that the decoder still holds."""
        self._stop(_NO_START)
        return self._take_ready()

    def _add(self, packet: Packet, units: list[bytes]) -> None:
        self._read_parameters(units)
        if not self._codec:
            raise BadMessage(_NO_START)
        coding = self._reader.read(units)
        if coding is None:
            self._arrivals_ns.pop()
            self._are_parameters_sent &= not any(map(self._reader.is_parameter_set, units))
            return

        if coding.follows_loss or self._group == self._spoiled_group:
            self._stop(_LOST)
            if not coding.is_entry:
                raise BadMessage(self._fault)
            self._start(coding)
        elif coding.is_key:
            self._group += 1
        self._decode(packet, coding, units)

    def _read_parameters(self, units: list[bytes]) -> None:
        codec = video_packets.codec_of(units)
        if codec and codec != self._codec:
            self._stop(_NO_START)
            self._codec = codec
            self._reader = H264Reader() if codec == "h264" else H265Reader()
            self._parameters.clear()
        for unit in filter(self._reader.is_parameter_set, units):
            if unit in self._parameters:
                self._parameters.remove(unit)
            self._parameters.append(unit)

    def _start(self, entry: Coding) -> None:
        self._group += 1
        self._are_parameters_sent = False
        self._decoder = self._av.CodecContext.create(self._codec, "r")
        self._decoder.thread_count = 1  # More would delay pictures, and errors too.
        self._decoder.options = {
            "max_pixels": str(MAX_PIXELS),
            # Stop at any fault, unless harmless ones are due. Damaged pictures are marked anyway.
            "err_detect": "0" if entry.is_open else "explode",
        }

    def _decode(self, packet: Packet, coding: Coding, units: list[bytes]) -> None:
        if not self._are_parameters_sent:
            units = [*self._parameters, *units]
            self._are_parameters_sent = True
        coded = self._av.Packet(video_packets.joined(units))
        self._number += 1
        coded.pts = self._number  # The decoder hands it on to the packet's picture.
        try:
            frames = self._decoder.decode(coded)
        except self._av.FFmpegError:
            if self._decoder.width:
                check_size(self._decoder.width, self._decoder.height)
            raise BadMessage(_DAMAGED) from None

        if any(packet.stamp_ns < other.stamp_ns for other in self._waiting.values()):
            self._has_stamps_in_order = False
        group = self._group - 1 if coding.is_leading else self._group
        if group == self._spoiled_group:
            self._answer(packet, fault=self._fault)
        else:
            self._waiting[self._number] = replace(packet, group=group, is_key=coding.is_key)
        for frame in frames:
            self._show(frame)
        if len(self._waiting) > _MAX_IN_DECODER:
            self._answer(self._waiting.pop(min(self._waiting)), fault=self._fault)

    def _stop(self, fault: str) -> None:
        """Wait for the next entry."""
        if self._decoder:
            self._empty_decoder(is_cut=fault != _NO_START)
        if self._group != self._spoiled_group:
            self._spoiled_group = self._group
            self._fault = fault

    def _empty_decoder(self, is_cut: bool) -> None:
        # Of a cut stream with stamps in the order of sending, the last pictures' own are missing.
        if not (is_cut and self._deals_stamps()):
            with suppress(self._av.FFmpegError):
                for frame in self._decoder.decode(None):
                    self._show(frame)
        self._decoder = None
        for packet in self._waiting.values():
            self._answer(packet, fault=_DAMAGED)
        self._waiting.clear()
        self._since_key = None
        self._pace.interrupt()

    def _show(self, frame: Any) -> None:
        if frame.pts not in self._waiting:
            return
        packet = self._take_waiting(frame.pts)
        missing = self._pace.missing_before(packet)
        may_hide_loss = not packet.is_key and missing >= self._least_traceless_loss()
        if packet.is_key and self._since_key is not None:
            length = self._since_key + 1
            self._shortest_group = min(self._shortest_group or length, length)
        self._since_key = 0 if packet.is_key else (self._since_key or 0) + 1

        if packet.group > self._spoiled_group and (frame.is_corrupt or may_hide_loss):
            self._spoiled_group = packet.group
            self._fault = _DAMAGED if frame.is_corrupt else _PAUSED

        if packet.group <= self._spoiled_group:
            self._answer(packet, fault=self._fault)
        else:
            self._answer(packet, frame)

    def _least_traceless_loss(self) -> float:
        """Both codecs count from each key picture on, in cycles.

        If the rest of a group is lost, and as much of the next as had come of this one, the numbers
        go on as if nothing were missing. That is as long as a group, or else as a cycle.
        """
        cycle = self._reader.cycle
        if_next_was_key = (self._since_key or 0) % cycle + 1
        usual_group = self._shortest_group or 0
        return max(if_next_was_key, _COUNTED_SHARE * min(usual_group, cycle))

    def _deals_stamps(self) -> bool:
        """Whether pictures are reordered, while their packets are stamped as they are sent."""
        is_running = self._since_key is not None
        return is_running and self._has_stamps_in_order and self._decoder.has_b_frames

    def _take_waiting(self, number: int) -> Packet:
        """The packet whose picture is shown now. Those that it has passed will have none."""
        packet = self._waiting.pop(number)
        passed = [key for key, other in self._waiting.items() if other.stamp_ns < packet.stamp_ns]
        passed.sort(key=lambda key: self._waiting[key].stamp_ns)
        if passed and self._deals_stamps():
            first = self._waiting[passed[0]]
            self._waiting[passed[0]] = _with_stamp_of(first, packet)
            return _with_stamp_of(packet, first)
        for key in passed:
            if key < number:
                self._answer(self._waiting.pop(key), fault=self._fault)
        return packet

    def _answer(self, packet: Packet, frame: Any = None, fault: str = "") -> None:
        self._ready.append(Picture(packet.header, self._arrivals_ns.popleft(), frame, fault))

    def _take_ready(self) -> list[Picture]:
        ready = self._ready
        self._ready = []
        return ready


def _with_stamp_of(packet: Packet, other: Packet) -> Packet:
    return replace(packet, header=other.header, stamp_ns=other.stamp_ns)
