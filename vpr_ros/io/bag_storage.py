"""One file of a bag: MCAP, SQLite or ROS 1. Each streams, and reads a cut-off file up to the cut."""

import io
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.reader import NonSeekingReader, SeekingReader
from mcap.records import Channel, Schema
from rosbags.rosbag1 import reader as rosbag1
from rosbags.typesys.msg import normalize_msgtype

TF_TYPE = "tf2_msgs/msg/TFMessage"


class Topic(NamedTuple):
    name: str
    msgtype: str  # as in ROS 2: sensor_msgs/msg/Image
    ros1: bool = False  # how its messages are serialized in the bag


Record = tuple[Topic, int, bytes]  # topic, time of arrival in ns, serialized message


class Storage(ABC):
    """Subclasses read by the file's index, and by a scan where the recorder did not get to write one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cut_off = False
        self.counts: Counter[Topic] = Counter()
        self._indexed = False
        with suppress(Exception):  # the libraries raise errors of any type on a damaged index
            self.counts, self._indexed = self._count_by_index(), True
        if not self._indexed:
            self.counts = Counter(topic for topic, _, _ in self._until_damage(self._scan()))

    def records(self, names: Collection[str]) -> Iterator[Record]:
        if any(topic.name in names for topic in self.counts):
            records = self._read_by_index(names) if self._indexed else self._scan()
            yield from (record for record in self._until_damage(records) if record[0].name in names)

    def _until_damage(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            yield from records
        except PermissionError:
            raise
        except Exception:
            self.cut_off = True

    @abstractmethod
    def _count_by_index(self) -> Counter[Topic]: ...

    @abstractmethod
    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]: ...

    @abstractmethod
    def _scan(self) -> Iterator[Record]: ...


class McapStorage(Storage):
    def _count_by_index(self) -> Counter[Topic]:
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if not summary or not summary.statistics or not summary.chunk_indexes:
            raise LookupError("no index")
        counts: Counter[Topic] = Counter()
        for key, count in summary.statistics.channel_message_counts.items():
            channel = summary.channels[key]
            counts[_mcap_topic(summary.schemas.get(channel.schema_id), channel)] += count
        return +counts

    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for schema, channel, message in SeekingReader(file).iter_messages(list(names)):
                yield _mcap_topic(schema, channel), message.log_time, message.data

    def _scan(self) -> Iterator[Record]:
        with _WholeReads(io.FileIO(self.path)) as file:
            for schema, channel, message in NonSeekingReader(file).iter_messages(
                log_time_order=False
            ):
                yield _mcap_topic(schema, channel), message.log_time, message.data


class _WholeReads(io.BufferedReader):
    """mcap would take the part of a record before the cut for all of it."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise EOFError
        return data


def _mcap_topic(schema: Schema | None, channel: Channel) -> Topic:
    readable = schema and channel.message_encoding in ("cdr", "ros1")
    msgtype = normalize_msgtype(schema.name) if schema and readable else ""
    return Topic(channel.topic, msgtype, channel.message_encoding == "ros1")


class SqliteStorage(Storage):
    def _connect(self) -> tuple[sqlite3.Connection, dict[int, Topic]]:
        # A killed recorder leaves its last messages in a write-ahead log, which `immutable` would ignore.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        database = sqlite3.connect(
            f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False
        )
        database.execute(
            "PRAGMA writable_schema=ON"
        )  # accept a file that is shorter than its header says
        rows = database.execute("SELECT id, name, type FROM topics")
        return database, {key: Topic(name, msgtype) for key, name, msgtype in rows}

    def _count_by_index(self) -> Counter[Topic]:
        database, topics = self._connect()
        with closing(database):
            if self.path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise LookupError("the last page is incomplete")
            rows = database.execute("SELECT topic_id FROM messages ORDER BY timestamp")
            return Counter(topics[key] for (key,) in rows)

    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        return self._select("timestamp", names)

    def _scan(self) -> Iterator[Record]:
        yield from self._select("id", None)
        self.cut_off = True

    def _select(self, order: str, names: Collection[str] | None) -> Iterator[Record]:
        database, topics = self._connect()
        keys = ",".join(
            str(int(key)) for key, topic in topics.items() if names is None or topic.name in names
        )
        with closing(database):
            query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({keys}) ORDER BY {order}"
            for key, arrival_ns, data in database.execute(query):
                yield topics[key], arrival_ns, data


def _ros1_topic(name: str, msgtype: str) -> Topic:
    return Topic(
        name, TF_TYPE if msgtype == "tf/msg/tfMessage" else msgtype, True
    )  # its name before tf2


class Ros1Storage(Storage):
    def _count_by_index(self) -> Counter[Topic]:
        counts: Counter[Topic] = Counter()
        with rosbag1.Reader(self.path) as reader:
            for connection in reader.connections:
                counts[_ros1_topic(connection.topic, connection.msgtype)] += connection.msgcount
        return +counts

    def _read_by_index(self, names: Collection[str]) -> Iterator[Record]:
        with rosbag1.Reader(self.path) as reader:
            for connection, arrival_ns, data in reader.messages(
                [c for c in reader.connections if c.topic in names]
            ):
                yield _ros1_topic(connection.topic, connection.msgtype), arrival_ns, data

    def _scan(self) -> Iterator[Record]:
        self.cut_off = True
        with self.path.open("rb") as file:
            if file.read(13) == b"#ROSBAG V2.0\n":
                yield from self._scan_records(file, {})

    def _scan_records(self, stream: BinaryIO, topics: dict[int, Topic]) -> Iterator[Record]:
        while stream.read(1):
            stream.seek(-1, io.SEEK_CUR)
            header = rosbag1.Header.read(stream)
            kind, size = header.get_uint8("op"), rosbag1.read_uint32(stream)
            if kind == rosbag1.RecordType.CHUNK and header.get_string("compression") == "none":
                continue  # its records follow in place, even if its size was never filled in
            if kind == rosbag1.RecordType.CONNECTION:
                stream.seek(-4, io.SEEK_CUR)
                msgtype = normalize_msgtype(rosbag1.Header.read(stream).get_string("type"))
                topics[header.get_uint32("conn")] = _ros1_topic(header.get_string("topic"), msgtype)
                continue
            data = rosbag1.read_bytes(stream, size)
            if kind == rosbag1.RecordType.CHUNK:
                chunk = rosbag1.decompressors[header.get_string("compression")](data)
                yield from self._scan_records(io.BytesIO(chunk), topics)
            elif kind == rosbag1.RecordType.MSGDATA:
                yield topics[header.get_uint32("conn")], header.get_time("time"), data
