"""A bag as a whole: its files, topics and messages.

metadata.yaml is not needed, as the files say all that it does.
"""

import re
import shutil
import struct
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.bags.storage import TF_TYPE, McapStorage, Ros1Storage, SqliteStorage, Storage, Topic
from vpr_ros.io.bags.unpacking import MAX_UNPACKED_BYTES
from vpr_ros.io.images.transports import COMPRESSED_VIDEO, FFMPEG_PACKET
from vpr_ros.io.images.zstd_image import ZSTD_MAGIC

# The bag formats, by file suffix.
_STORAGES: dict[str, type[Storage]] = {
    ".mcap": McapStorage,
    ".db3": SqliteStorage,
    ".bag": Ros1Storage,
}

# Four bytes come before a header's stamp in both serializations: ROS 1's sequence number, or the
# CDR header, whose second byte gives the byte order. The stamp takes eight.
_STAMP_START = 4
_STAMP_END = 12

# The fields of the types that are not in every ROS. Older bags do not carry their definitions.
_DATA_FIRST = "std_msgs/Header header, uint8[] data, int32 width, int32 height, string encoding"
_FIELDS = {
    TF_TYPE: "geometry_msgs/TransformStamped[] transforms",
    COMPRESSED_VIDEO: (
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format"
    ),
    FFMPEG_PACKET: (
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, "
        "uint8 flags, bool is_bigendian, uint8[] data"
    ),
    f"{FFMPEG_PACKET}DataFirst": f"{_DATA_FIRST}, uint64 pts, uint8 flags",
    f"{FFMPEG_PACKET}WithoutPts": _DATA_FIRST,
}
# The types that have had several layouts under one name. A message fits only its own.
_LAYOUTS = {FFMPEG_PACKET: [name for name in _FIELDS if name.startswith(FFMPEG_PACKET)]}
_MISFIT = (SerdeError, AssertionError, IndexError, ValueError, struct.error)


def natural_key(path: Path) -> list[int | str]:
    """Sorts 2.png before 10.png."""
    parts = re.split(r"([0-9]+)", path.name.lower())  # text and numbers in turn
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def bag_files(path: Path) -> list[Path]:
    """The storage files at a path, in order; none if it is not a bag."""
    folder = path.parent if path.name == "metadata.yaml" else path
    if folder.is_dir():
        files = [file for file in folder.iterdir() if file.is_file()]
        files = [file for file in files if not file.name.startswith(".")]
    else:
        files = [path]
    files = [file for file in files if _storage_of(file)]

    # A recorder that was killed while compressing leaves both forms of a file.
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    return sorted(files, key=natural_key)


def _storage_of(file: Path) -> type[Storage] | None:
    name = file.name.lower().removesuffix(".zstd").removesuffix(".active")
    return _STORAGES.get(Path(name).suffix)


@cache
def typestore(ros1: bool = False) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, fields in _FIELDS.items():
        if name not in store.types:
            store.register(get_types_from_msg(fields.replace(", ", "\n"), name))
    return store


@dataclass(frozen=True)
class BagMessage:
    """A serialized message. `role` and `camera` are set once its topic's use is known."""

    topic: Topic
    arrival_ns: int
    data: bytes
    role: str = ""
    camera: int = 0
    stand_in_ns: int = 0  # for a stamp that it lacks

    def cdr(self) -> bytes:
        """The ROS 2 serialization. Raises BadMessage."""
        if not self.topic.ros1:
            return self.data
        try:
            return bytes(typestore().ros1_to_cdr(self.data, self.topic.msgtype))
        except SerdeError as error:
            raise BadMessage(f"a message on {self.topic.name} is damaged") from error

    def decode(self) -> Any:
        """Raises BadMessage."""
        store = typestore(self.topic.ros1)
        deserialize = store.deserialize_ros1 if self.topic.ros1 else store.deserialize_cdr
        for layout in _LAYOUTS.get(self.topic.msgtype, [self.topic.msgtype]):
            with suppress(*_MISFIT):
                return deserialize(self.data, layout)
        raise BadMessage(f"a message on {self.topic.name} is damaged")

    @property
    def size_bytes(self) -> int:
        return len(self.data)

    @property
    def stamp_ns(self) -> int:
        return self.own_stamp_ns or self.stand_in_ns

    @property
    def own_stamp_ns(self) -> int:
        """The stamp of a message that starts with a header, read without decoding the message."""
        if len(self.data) < _STAMP_END:
            return 0
        is_little_endian = self.topic.ros1 or self.data[1] != 0
        layout = "<iI" if is_little_endian else ">iI"
        seconds, nanoseconds = struct.unpack_from(layout, self.data, _STAMP_START)
        return seconds * NS_PER_S + nanoseconds


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._storages: list[Storage] = []
        for file in bag_files(path):
            storage_class = _storage_of(file)
            if storage_class:
                self._storages.append(storage_class(self._unpacked(file)))
        if not self._storages:
            *others, last = _STORAGES
            raise InputError(f"{path} is not a bag: it has no {', '.join(others)} or {last} file")

        self.counts: Counter[str] = Counter()
        self.topics: dict[str, Topic] = {}  # only those that have messages
        for storage in self._storages:
            for topic, count in storage.counts.items():
                self.counts[topic.name] += count
                self.topics[topic.name] = topic

        if not self.topics:
            if any(storage.cut_off for storage in self._storages):
                raise InputError(f"{path} is damaged, or is not a bag")
            raise InputError("; ".join([f"{path} holds no messages", *self.notes]))

    @property
    def notes(self) -> list[str]:
        return [note for storage in self._storages for note in storage.notes]

    def names(self, *msgtypes: str) -> list[str]:
        """The topics of these types, given without their package. Another's are left out."""
        return sorted(
            name
            for name, topic in self.topics.items()
            if topic.short_type in msgtypes and topic.msgtype in typestore(topic.ros1).types
        )

    def messages(self, names: Collection[str]) -> Iterator[BagMessage]:
        for storage in self._storages:
            for topic, arrival_ns, data in storage.records(names):
                if not topic.ros1 and data[:4] == ZSTD_MAGIC:
                    data = _unpacked_message(data)
                yield BagMessage(topic, arrival_ns, data)

    def _unpacked(self, file: Path) -> Path:
        """The file itself, or if it is compressed, a plain copy that lasts as long as this bag."""
        if file.suffix != ".zstd":
            return file
        folder = tempfile.mkdtemp(prefix="vpr_bag_")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        target = Path(folder, file.stem)

        # A file that is cut short shows that when its copy is read.
        with file.open("rb") as source, target.open("wb") as sink, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(source, sink)
        return target


def _unpacked_message(data: bytes) -> bytes:
    """What cannot be unpacked stays as it is, and fails to decode like any damaged message."""
    with suppress(zstandard.ZstdError):
        if zstandard.frame_content_size(data) <= MAX_UNPACKED_BYTES:
            return zstandard.decompress(data, MAX_UNPACKED_BYTES)
    return data
