"""One file of a bag: MCAP, SQLite or ROS 1.

Each is streamed, and a file that is cut off is read up to the cut.
"""

import heapq
import io
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.data_stream import ReadDataStream
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from rosbags.rosbag1 import reader as rosbag1
from rosbags.typesys.msg import normalize_msgtype

from vpr_ros.io.bags.unpacking import MAX_UNPACKED_BYTES, unpack

TF_TYPE = "tf2_msgs/msg/TFMessage"
_TF_TYPE_BEFORE_TF2 = "tf/msg/tfMessage"
_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_MCAP_PREFIX_BYTES = 9  # A record starts with its kind and its length.


class Topic(NamedTuple):
    name: str
    msgtype: str  # as in ROS 2: sensor_msgs/msg/Image
    ros1: bool = False  # how its messages are serialized in the bag

    @property
    def short_type(self) -> str:
        """The type without its package, such as Image."""
        return self.msgtype.split("/")[-1]


class Record(NamedTuple):
    topic: Topic
    arrival_ns: int
    data: bytes  # the serialized message


class Storage(ABC):
    """A bag format.

    A subclass reads by the file's index, or by a scan if the recorder did not get to write one.
    Its three methods may raise any error where the file is damaged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cut_off = False
        self.has_huge_chunk = False
        self.counts: Counter[Topic] = Counter()
        self._indexed = False
        with suppress(Exception):  # the libraries raise errors of any type on a damaged index
            self.counts = self._count_by_index()
            self._indexed = True
        if not self._indexed:
            records = self._until_damage(self._scan())
            self.counts = Counter(record.topic for record in records)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.has_huge_chunk:
            limit = f"the limit of {MAX_UNPACKED_BYTES >> 20} MiB"
            notes.append(f"{self.path.name} has a chunk above {limit}, whose messages are left out")
        if self.cut_off:
            notes.append(f"{self.path.name} is cut off or damaged, and was read up to that point")
        return notes

    def records(self, names: Collection[str]) -> Iterator[Record]:
        """The messages on the topics with these names."""
        if not any(topic.name in names for topic in self.counts):
            return
        records = self._read_by_index(names) if self._indexed else self._scan()
        for record in self._until_damage(records):
            if record.topic.name in names:
                yield record

    def _until_damage(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            yield from records
        except PermissionError:
            raise
        except Exception:
            self.cut_off = True

    @abstractmethod
    def _count_by_index(self) -> Counter[Topic]:
        """Count the messages of each topic that has any. Raise if there is no usable index."""

    @abstractmethod
    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        """Yield the messages of these topics, in order of arrival."""

    @abstractmethod
    def _scan(self) -> Iterator[Record]:
        """Yield every message in the file's order, without using the index."""


class McapStorage(Storage):
    def _count_by_index(self) -> Counter[Topic]:
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if not summary or not summary.statistics or not summary.chunk_indexes:
            raise LookupError("no index")

        counts: Counter[Topic] = Counter()
        for key, count in summary.statistics.channel_message_counts.items():
            channel = summary.channels[key]
            schema = summary.schemas.get(channel.schema_id)
            counts[_mcap_topic(schema, channel)] += count
        return +counts  # without the topics that have no messages

    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        """Chunks may overlap in time. mcap's own readers would unpack one of any size."""
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
            assert summary
            topics = {
                key: _mcap_topic(summary.schemas.get(channel.schema_id), channel)
                for key, channel in summary.channels.items()
                if channel.topic in names
            }
            waiting: list[_Waiting] = []
            for index in sorted(summary.chunk_indexes, key=lambda each: each.message_start_time):
                channels = index.message_index_offsets  # empty if the recorder did not list them
                if channels and topics.keys().isdisjoint(channels):
                    continue
                while waiting and waiting[0].arrival_ns < index.message_start_time:
                    yield heapq.heappop(waiting).record

                file.seek(index.chunk_start_offset + _MCAP_PREFIX_BYTES)
                for number, each in enumerate(self._unpacked(Chunk.read(ReadDataStream(file)))):
                    if isinstance(each, Message) and each.channel_id in topics:
                        record = Record(topics[each.channel_id], each.log_time, each.data)
                        entry = _Waiting(each.log_time, index.chunk_start_offset, number, record)
                        heapq.heappush(waiting, entry)
            yield from (each.record for each in sorted(waiting))

    def _scan(self) -> Iterator[Record]:
        schemas: dict[int, Schema] = {}
        topics: dict[int, Topic] = {}
        with _WholeReads(io.FileIO(self.path)) as file:
            for outer in StreamReader(file, emit_chunks=True).records:
                for each in self._unpacked(outer) if isinstance(outer, Chunk) else [outer]:
                    if isinstance(each, Schema):
                        schemas[each.id] = each
                    elif isinstance(each, Channel):
                        topics[each.id] = _mcap_topic(schemas.get(each.schema_id), each)
                    elif isinstance(each, Message):
                        yield Record(topics[each.channel_id], each.log_time, each.data)

    def _unpacked(self, chunk: Chunk) -> list[McapRecord]:
        if chunk.uncompressed_size > MAX_UNPACKED_BYTES:
            self.has_huge_chunk = True
            return []
        data = unpack(chunk.compression, chunk.data, chunk.uncompressed_size)
        return breakup_chunk(replace(chunk, compression="", data=data))


class _Waiting(NamedTuple):
    """Sorts by arrival, and then as in the file."""

    arrival_ns: int
    chunk_offset: int
    number: int
    record: Record


class _WholeReads(io.BufferedReader):
    """Raises on a short read, which mcap would take for a whole record."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise EOFError
        return data


def _mcap_topic(schema: Schema | None, channel: Channel) -> Topic:
    msgtype = ""
    if schema and channel.message_encoding in ("cdr", "ros1"):
        msgtype = normalize_msgtype(schema.name)
    return Topic(channel.topic, msgtype, ros1=channel.message_encoding == "ros1")


class SqliteStorage(Storage):
    def _connect(self) -> tuple[sqlite3.Connection, dict[int, Topic]]:
        """Return the open database, and its topics by id."""
        # A killed recorder leaves its last messages in a write-ahead log, which `immutable` would
        # ignore.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        uri = f"{self.path.resolve().as_uri()}?{mode}"
        database = sqlite3.connect(uri, uri=True, check_same_thread=False)

        # This makes SQLite accept a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema=ON")

        database.text_factory = partial(bytes.decode, errors="replace")
        rows = database.execute("SELECT id, printf('%s', name), printf('%s', type) FROM topics")
        topics = {key: Topic(name, msgtype) for key, name, msgtype in rows}
        return database, topics

    def _count_by_index(self) -> Counter[Topic]:
        database, topics = self._connect()
        with closing(database):
            (page_bytes,) = database.execute("PRAGMA page_size").fetchone()
            if self.path.stat().st_size % page_bytes:
                raise LookupError("the last page is incomplete")
            rows = database.execute("SELECT topic_id FROM messages ORDER BY timestamp")
            return Counter(topics[key] for (key,) in rows)

    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        return self._select(order="timestamp", names=names)

    def _scan(self) -> Iterator[Record]:
        yield from self._select(order="id", names=None)
        self.cut_off = True

    def _select(self, order: str, names: Collection[str] | None) -> Iterator[Record]:
        database, topics = self._connect()
        keys = [key for key, topic in topics.items() if names is None or topic.name in names]
        key_list = ",".join(str(int(key)) for key in keys)
        query = (
            # A damaged cell may have any type. Cast, it spoils no more than its own message.
            "SELECT topic_id, CAST(ifnull(timestamp, 0) AS INTEGER), "
            "CAST(ifnull(data, '') AS BLOB) FROM messages "
            f"WHERE topic_id IN ({key_list}) ORDER BY {order}"
        )
        with closing(database):
            for key, arrival_ns, data in database.execute(query):
                yield Record(topics[key], arrival_ns, data)


def _ros1_topic(name: str, msgtype: str) -> Topic:
    if msgtype == _TF_TYPE_BEFORE_TF2:
        msgtype = TF_TYPE
    return Topic(name, msgtype, ros1=True)


class Ros1Storage(Storage):
    def _count_by_index(self) -> Counter[Topic]:
        counts: Counter[Topic] = Counter()
        with rosbag1.Reader(self.path) as reader:
            for connection in reader.connections:
                topic = _ros1_topic(connection.topic, connection.msgtype)
                counts[topic] += connection.msgcount
        return +counts  # without the topics that have no messages

    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        with rosbag1.Reader(self.path) as reader:
            compressions = {function: name for name, function in rosbag1.decompressors.items()}
            for position, chunk in reader.chunks.items():
                within_limit = partial(unpack, compressions[chunk.decompressor])
                reader.chunks[position] = chunk._replace(decompressor=within_limit)

            wanted = [connection for connection in reader.connections if connection.topic in names]
            for connection, arrival_ns, data in reader.messages(wanted):
                topic = _ros1_topic(connection.topic, connection.msgtype)
                yield Record(topic, arrival_ns, data)

    def _scan(self) -> Iterator[Record]:
        self.cut_off = True
        with self.path.open("rb") as file:
            if file.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
                yield from self._scan_records(file, topics={})

    def _scan_records(self, stream: BinaryIO, topics: dict[int, Topic]) -> Iterator[Record]:
        """Read the records of a file or a chunk, and enter each connection in `topics`."""
        while stream.read(1):
            stream.seek(-1, io.SEEK_CUR)
            header = rosbag1.Header.read(stream)
            kind = header.get_uint8("op")
            size = rosbag1.read_uint32(stream)

            if kind == rosbag1.RecordType.CHUNK and header.get_string("compression") == "none":
                continue  # its records follow in place, even if its size was never filled in
            if kind == rosbag1.RecordType.CONNECTION:
                stream.seek(-4, io.SEEK_CUR)  # its data is another header, which starts at `size`
                connection = rosbag1.Header.read(stream)
                msgtype = normalize_msgtype(connection.get_string("type"))
                topic = _ros1_topic(header.get_string("topic"), msgtype)
                topics[header.get_uint32("conn")] = topic
                continue

            data = rosbag1.read_bytes(stream, size)
            if kind == rosbag1.RecordType.CHUNK:
                chunk = unpack(header.get_string("compression"), data)
                yield from self._scan_records(io.BytesIO(chunk), topics)
            elif kind == rosbag1.RecordType.MSGDATA:
                topic = topics[header.get_uint32("conn")]
                yield Record(topic, header.get_time("time"), data)
