"""A replay that works ahead on another core gives the results of one frame at a time."""

import threading
from dataclasses import replace

from sequences import SECOND, simulated

from vpr_ros import LoopDetector
from vpr_ros.core.errors import BadMessage
from vpr_ros.io.results import closure_cells, closure_row
from vpr_ros.tools.offline import OfflineRun


def replayed(frames, threads):
    with LoopDetector(threads=threads) as detector:
        run = OfflineRun(detector)
        run.feed(frames)
    closures = [closure_cells(closure_row(each, is_retracted=False)) for each in run.closures]
    return [row.outcome for row in run.files.frames], closures


def watched(frames, decoders):
    """Each frame notes the thread that decodes it."""

    def load(frame):
        decoders.append(threading.current_thread())
        return frame.image()

    return [replace(frame, image=lambda frame=frame: load(frame)) for frame in frames]


def broken():
    raise BadMessage("too short")


def test_the_outcomes_and_closures_are_the_same_also_with_damaged_messages():
    frames = list(simulated())
    frames[20] = replace(frames[20], image=broken)
    frames[30] = replace(frames[30], depth=broken)
    decoders = []
    outcomes, closures = replayed(watched(frames, decoders), threads=2)

    assert (outcomes, closures) == replayed(frames, threads=1)
    assert outcomes[20] == "bad_image"
    assert len(closures) >= 10
    assert len(decoders) == len(frames)
    assert len(set(decoders)) == 2


def test_video_is_not_read_ahead_since_most_of_it_is_never_decoded():
    video = [replace(frame, stamp_ns=n * SECOND // 30) for n, frame in enumerate(simulated())]
    decoders = []
    replayed(watched(video, decoders), threads=2)
    assert set(decoders) == {threading.main_thread()}
