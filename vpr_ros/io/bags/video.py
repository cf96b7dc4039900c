"""The video topics of a bag, as if each picture had been recorded by itself."""

import heapq
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.bags.bag import Bag, BagMessage
from vpr_ros.io.images.video_stream import Picture, VideoStream
from vpr_ros.io.pairing.timeline import stamp_ns


@dataclass(frozen=True)
class PictureMessage(BagMessage):
    """It has no serialized form."""

    picture: Picture = field(kw_only=True)

    def decode(self) -> Any:
        return self.picture

    @property
    def size_bytes(self) -> int:
        return self.picture.size_bytes

    @property
    def own_stamp_ns(self) -> int:
        return stamp_ns(self.picture.header)


def messages_and_pictures(
    bag: Bag, names: Collection[str], videos: Collection[str]
) -> Iterator[BagMessage]:
    """The messages of these topics in order of arrival, with pictures for those that are `videos`.

    Each video is read by itself, so that a picture that its decoder holds back keeps its place.
    """
    streams = [bag.messages([name for name in names if name not in videos])]
    streams += [_pictures(bag, name) for name in videos]
    return heapq.merge(*streams, key=lambda message: message.arrival_ns)


def _pictures(bag: Bag, name: str) -> Iterator[BagMessage]:
    def as_message(picture: Picture) -> BagMessage:
        return PictureMessage(bag.topics[name], picture.arrival_ns, b"", picture=picture)

    video = VideoStream()
    for message in bag.messages([name]):
        try:
            packet = message.decode()
        except BadMessage:
            yield message  # It fails again where it is used, like any damaged image.
            continue
        yield from map(as_message, video.add(packet, message.arrival_ns))
    yield from map(as_message, video.finish())
