"""Lets the sensors of a recording check each other, without the network and without a map."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from vpr_ros.config import Config
from vpr_ros.core.fault import Fault, FaultKind
from vpr_ros.core.keyframe import Chain, Session
from vpr_ros.decision.session import OpenSession
from vpr_ros.features.describer import Describer
from vpr_ros.health.audit import Audit
from vpr_ros.io.calibration.calibrator import Calibrator
from vpr_ros.io.options import Recording
from vpr_ros.keyframes.selection import Selector, Skipped
from vpr_ros.matching.candidates import Query
from vpr_ros.tools.offline import frequent_problems


@dataclass(frozen=True)
class SensorReport:
    keyframe_count: int
    is_cut_short: bool
    faults: list[Fault]
    ruled_out: set[FaultKind]  # for every camera
    notes: list[str]  # on the calibration, and on streams that could not be used


def check_sensors(recording: Recording, config: Config, max_keyframes: int | None) -> SensorReport:
    calibrator = Calibrator(config)
    describer = Describer(replace(config, global_descriptor="none", fleet_topic=""))
    selector = Selector(config, describer.masks)
    sessions: dict[int, OpenSession] = {}
    audits: dict[Chain, Audit] = defaultdict(Audit)
    problems: Counter[str] = Counter()

    count = 0
    is_cut_short = False
    for frame in map(calibrator.calibrated, recording.frames()):
        if count == max_keyframes:
            is_cut_short = True
            break
        (selected,) = selector.select([frame])
        if isinstance(selected, Skipped):
            problems[selected.detail] += 1
            continue

        calibrator.observe(frame, selected.pictures.grey.shape)
        number = selected.session_number
        if number not in sessions:
            sessions[number] = OpenSession(Session(number, number, ""), config.exclude_recent_s)
        points = describer.points(selected.pictures)
        description = describer.combine(selected.pictures, selected.change, None, points)
        steps = [description.step]
        (keyframe,) = sessions[number].new_keyframes(count, [selected], steps, rig=frame.camera)
        audits[keyframe.chain].follow_odometry(frame)
        audits[keyframe.chain].observe(Query(keyframe, description.view, None, before=0))
        problems[description.fault] += 1
        count += 1

    ruled_out = set(FaultKind)
    for audit in audits.values():
        audit.judge()
        ruled_out &= audit.ruled_out
    del problems[""]
    return SensorReport(
        keyframe_count=count,
        is_cut_short=is_cut_short,
        faults=[fault for audit in audits.values() for fault in audit.faults],
        ruled_out=ruled_out,
        notes=recording.notes + calibrator.notes + frequent_problems(problems),
    )
