"""The thread between a node's callbacks and its detector. It needs no ROS."""

import queue
import threading

import pytest

from vpr_ros.nodes.loop_closure.worker import Worker

LIMIT_S = 30  # Only a test that fails waits this long.


class Rig:
    """A worker whose item "bad" raises, and whose item "held" lasts until it is released."""

    def __init__(self):
        self.processed = queue.SimpleQueue()
        self.errors = queue.SimpleQueue()
        self.is_holding = threading.Event()
        self.release = threading.Event()
        self.worker = Worker(self._process, queue_size=3, on_error=self.errors.put)

    def _process(self, item):
        if item == "bad":
            raise ValueError("a bad item")
        if item == "held":
            self.is_holding.set()
            assert self.release.wait(LIMIT_S)
        self.processed.put(item)

    def hold(self):
        """Keep the worker busy, so that whatever is put next has to wait."""
        self.worker.put(lane=9, item="held")
        assert self.is_holding.wait(LIMIT_S)

    def next_items(self, count):
        return [self.processed.get(timeout=LIMIT_S) for _ in range(count)]


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.release.set()
    rig.worker.stop()


def test_an_item_that_raises_is_reported_and_the_next_is_processed(rig):
    rig.worker.put(0, "bad")
    rig.worker.put(0, "good")

    assert rig.next_items(1) == ["good"]
    assert str(rig.errors.get_nowait()) == "a bad item"
    assert rig.errors.empty()


def test_a_job_that_raises_fails_its_future(rig):
    failed = rig.worker.submit(lambda: 1 / 0)
    succeeded = rig.worker.submit(lambda: 42)

    with pytest.raises(ZeroDivisionError):
        failed.result(LIMIT_S)
    assert succeeded.result(LIMIT_S) == 42
    assert rig.errors.get_nowait() is failed.exception()


def test_a_full_lane_drops_its_oldest_item(rig):
    rig.hold()
    dropped = [rig.worker.put(0, item) for item in "abcde"]
    assert dropped == [None, None, None, "a", "b"]
    assert rig.worker.put(1, "in another lane") is None

    rig.release.set()
    assert set(rig.next_items(5)) == {"held", "c", "d", "e", "in another lane"}


def test_lanes_take_turns(rig):
    rig.hold()
    for item in ("a1", "a2", "a3"):
        rig.worker.put(0, item)
    for item in ("b1", "b2"):
        rig.worker.put(1, item)

    rig.release.set()
    assert rig.next_items(6) == ["held", "a1", "b1", "a2", "b2", "a3"]


def test_stop_finishes_the_item_in_hand_and_drops_the_rest(rig, monkeypatch):
    rig.hold()
    rig.worker.put(0, "waiting")
    join = threading.Thread.join

    def release_and_join(thread):
        """The item stays in hand until stop() has begun to wait for it."""
        rig.release.set()
        join(thread, LIMIT_S)

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "join", release_and_join)
        rig.worker.stop()

    assert rig.processed.get_nowait() == "held"
    assert rig.processed.empty()
