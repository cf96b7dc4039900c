"""Sorts a bag's image topics into cameras and depth, and picks one transport of each.

A stream is what a driver publishes under one name. A bag may hold it in several transports.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.bags.bag import Bag
from vpr_ros.io.images import transports, video_packets
from vpr_ros.io.images.decoding import (
    DEPTH_ENCODINGS,
    decode_depth,
    decode_image,
    encoding_of,
    is_zstd,
)

_SAMPLE_SIZE = 8  # first messages of each topic; a driver's very first may be blank
# A transport is complete if it has this share of the fullest one's images. A recorder does not
# subscribe to all at the same instant.
_COMPLETE_SHARE = 0.98

_DEPTH_NAME = re.compile("depth|disparity")
_RANGING_WORDS = "stereo|tof|range|distance"  # depthai-ros has stereo/image_raw and tof/image_raw.
# What else comes as one channel of 16 or 32 bits.
_OTHER_WORDS = (
    r"thermal\w*|lwir|flir|boson|lepton|temperature|n?ir|infra(red)?\d?|mono\d*|left|right|"
    r"disp|confidence|amplitude|intensity|reflec\w*|signal|mask|labels?|segmentation"
)
# Depth cameras measure between these. A thermal camera's hundredths of a kelvin read as 29 m.
_NEAREST_M = 0.1
_FURTHEST_MEDIAN_M = 20
_LEAST_UNKNOWN_SHARE = 0.001  # more than a camera's dead pixels
# Depth leaves a gap between unknown and the nearest value, of at least this many of its smallest
# steps. The brightness of a camera goes down to black step by step.
_LEAST_GAP_STEPS = 20
_STRAY_PERCENT = 0.1  # of the values may be nearer all the same


@dataclass(frozen=True)
class ImageTopics:
    cameras: list[str]  # one topic for each stream
    depths: list[str]  # likewise, with disparity
    all: list[str]  # those two first, and then the other transports


@dataclass(frozen=True)
class _Sample:
    """The start of a topic."""

    name: str
    messages: list[Any]  # those that are not empty
    count: float  # of such messages in the whole topic, estimated

    @property
    def is_video(self) -> bool:
        return any(map(video_packets.is_video, self.messages))

    @property
    def loss(self) -> int:
        """The lower, the closer to what the driver published, and then the cheaper to read."""
        if self.is_video:
            return 3
        if all(hasattr(msg, "step") for msg in self.messages):
            return 0
        return 1 if any(map(is_zstd, self.messages)) else 2

    @property
    def encodings(self) -> set[str]:
        encodings = set()
        for msg in [] if self.is_video else self.messages:
            with suppress(BadMessage):
                encodings.add(encoding_of(msg))
        return encodings

    @property
    def frame_ids(self) -> set[str]:
        return {video_packets.header_of(msg).frame_id for msg in self.messages}

    def has_pictures(self) -> bool:
        return self._can(video_packets.units_of if self.is_video else decode_image)

    def has_depth(self) -> bool:
        return not self.is_video and self._can(decode_depth)

    def _can(self, decode: Callable[[Any], object]) -> bool:
        for msg in self.messages:
            with suppress(BadMessage):
                decode(msg)
                return True
        return False


def sort_image_topics(bag: Bag) -> ImageTopics:
    names = bag.names("Image", "CompressedImage", "FFMPEGPacket", "CompressedVideo")
    streams: dict[str, list[_Sample]] = defaultdict(list)
    for name in names:
        streams[transports.base_topic(name)].append(_sample(bag, name))

    depth_streams = [base for base in streams if _is_named_depth(base, streams[base])]
    others = [base for base in streams if base not in depth_streams]
    unnamed = [base for base in others if _looks_like_depth(base, streams[base])]
    if unnamed != others:  # Without a camera beside it, it is more likely one itself.
        depth_streams += unnamed

    cameras = []
    depths = []
    for base, samples in streams.items():
        if base in depth_streams:
            depths.append(_best(samples, _Sample.has_depth).name)
        else:
            cameras.append(_best(samples, _Sample.has_pictures))
    chosen = [each.name for each in cameras if not _is_video_of_another(each, cameras)]
    rest = [name for name in names if name not in chosen + depths]
    return ImageTopics(chosen, depths, chosen + depths + rest)


def is_video_topic(bag: Bag, name: str) -> bool:
    msgtype = bag.topics[name].msgtype
    if msgtype == transports.COMPRESSED_IMAGE:
        return _sample(bag, name).is_video
    return msgtype in transports.VIDEO_TYPES


def has_word(name: str, pattern: str) -> bool:
    words = re.split(r"[/_]", name.lower())
    return any(re.fullmatch(pattern, word) for word in words)


def _sample(bag: Bag, name: str) -> _Sample:
    first = list(itertools.islice(bag.messages([name]), _SAMPLE_SIZE))
    messages = []
    for message in first:
        with suppress(BadMessage):
            messages.append(message.decode())
    messages = [msg for msg in messages if len(msg.data)]
    return _Sample(name, messages, bag.counts[name] * len(messages) / max(len(first), 1))


def _best(samples: list[_Sample], is_usable: Callable[[_Sample], bool]) -> _Sample:
    """Of the transports that can be read and are complete, the one that loses least."""
    if len(samples) > 1:
        samples = list(filter(is_usable, samples)) or samples
    most = max(sample.count for sample in samples)
    complete = [sample for sample in samples if sample.count >= _COMPLETE_SHARE * most]
    return min(complete, key=lambda sample: sample.loss)


def _is_video_of_another(video: _Sample, cameras: list[_Sample]) -> bool:
    """As /camera/video is of /camera/image_raw: in its namespace, and in its frame."""

    def namespace(sample: _Sample) -> str:
        return transports.base_topic(sample.name).rpartition("/")[0]

    homes = (namespace(video), transports.base_topic(video.name))
    return video.is_video and any(
        namespace(other) in homes and other.frame_ids == video.frame_ids
        for other in cameras
        if namespace(other) and not other.is_video
    )


def _is_named_depth(base: str, samples: list[_Sample]) -> bool:
    """The name alone is not enough: /depth_camera/image_raw is in colour."""
    if all(sample.name.endswith("compressedDepth") for sample in samples):
        return True
    for part in reversed(base.lower().split("/")):  # The last part says most.
        if _DEPTH_NAME.search(part):
            break
        if has_word(part, _OTHER_WORDS) and not has_word(part, "left|right"):
            return False
    else:
        return False

    encodings = set().union(*(sample.encodings for sample in samples))
    if not any(sample.messages for sample in samples) or encodings.intersection(DEPTH_ENCODINGS):
        return True
    return any(sample.has_depth() for sample in samples)


def _looks_like_depth(base: str, samples: list[_Sample]) -> bool:
    """The encoding alone is not enough: a thermal camera is 16UC1 too."""
    last_parts = "/".join(base.split("/")[-2:])
    if has_word(last_parts, _OTHER_WORDS):
        return False
    is_ranging = has_word(last_parts, _RANGING_WORDS)
    encodings = {"16uc1", "32fc1", "mono16"} if is_ranging else {"16uc1", "32fc1"}
    candidates = [sample for sample in samples if sample.encodings & encodings]
    if not candidates:
        return False

    votes = []
    for msg in _best(candidates, _Sample.has_depth).messages:
        with suppress(BadMessage):
            metres = decode_depth(msg)
            if not np.isnan(metres).all():
                votes.append(_has_values_of_depth(metres, needs_holes=not is_ranging))
    return 2 * sum(votes) > len(votes) if votes else is_ranging


def _has_values_of_depth(metres: np.ndarray, needs_holes: bool) -> bool:
    known = metres[~np.isnan(metres)]
    if needs_holes and len(known) > (1 - _LEAST_UNKNOWN_SHARE) * metres.size:
        return False
    nearest_m, median_m = np.percentile(known, [_STRAY_PERCENT, 50])
    steps_m = np.diff(np.unique(known))
    gap_m = _LEAST_GAP_STEPS * steps_m.min() if len(steps_m) else 0
    return bool(nearest_m >= max(_NEAREST_M, gap_m) and median_m <= _FURTHEST_MEDIAN_M)
