"""A robot that no longer knows where it is says so, and is not given map -> odom."""

import numpy as np
import pytest
from sequences import SECOND

from vpr_ros.core import transforms as tf
from vpr_ros.nodes.common.processes import running

TIGHT = 1e-4 * np.eye(6)


class Robot:
    """Drives along x at 1 Hz, with a fix at the start."""

    def __init__(self):
        from vpr_ros.backend.fusion import Estimate, Fusion
        from vpr_ros.backend.standing import Watch

        self.fusion = Fusion(planar=True)
        self.watch = Watch(max_sigma_m=1.5)
        self.now_ns = 0
        self.x_m = 0.0
        self.drive(1, 0)
        assert self.standing().state == "waiting"
        assert not self.standing().may_drive
        self.fusion.correct(self.now_ns, Estimate(np.eye(4), TIGHT), is_measured=True)
        self.watch.take_localization(self.now_ns, np.eye(4))

    def drive(self, seconds, speed_m_s, silent=""):
        for _ in range(seconds):
            self.now_ns += SECOND
            self.x_m += speed_m_s
            if silent != "camera":
                self.watch.hear_camera(self.now_ns, self.fusion.estimate, is_from_host=False)
            if silent != "odometry":
                self.fusion.move(self.now_ns, tf.rigid(np.eye(3), [self.x_m, 0, 0]))
                self.watch.odometry_ns = self.now_ns
        return self.standing()

    def standing(self):
        return self.watch.standing(self.now_ns, self.fusion.estimate)


def test_without_fixes_it_coasts_and_is_then_lost():
    robot = Robot()
    standings = [robot.drive(seconds, 1) for seconds in (5, 10, 32)]
    assert [each.state for each in standings] == ["localized", "coasting", "lost"]
    assert [each.may_drive for each in standings] == [True, True, False]
    assert standings[-1].fix_age_s == 47
    assert "beyond max_sigma_m" in standings[-1].causes[0]


@pytest.mark.parametrize("sensor", ["camera", "odometry"])
def test_a_silent_sensor_stops_it_until_it_is_back(sensor):
    robot = Robot()
    silent = robot.drive(4, 0, silent=sensor)
    assert not silent.may_drive
    assert sensor in silent.causes[0]
    assert robot.drive(1, 0).state == "localized"


def test_a_host_may_be_silent_only_while_the_robot_stays_near():
    robot = Robot()
    robot.watch.hear_camera(robot.now_ns, robot.fusion.estimate, is_from_host=True)
    assert robot.drive(50, 0, silent="camera").may_drive
    assert not robot.drive(4, 1, silent="camera").may_drive


def test_a_parked_robot_needs_no_fix_unless_it_looks_and_finds_none():
    robot = Robot()
    assert robot.drive(50, 0).state == "localized"
    robot.watch.has_missed = True
    assert robot.standing().state == "coasting"


@pytest.mark.ros
@pytest.mark.slow
def test_the_node_reports_its_state(peer):
    from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
    from graph import odometry_message
    from nav_msgs.msg import Odometry
    from vpr_ros.msg import FrameOutcome, RelocalizationHypotheses, RelocalizationHypothesis

    from vpr_ros.nodes.common import qos
    from vpr_ros.nodes.common.conversions import header, with_covariance

    node = "localization_node"
    reports = peer.listen(DiagnosticArray, "/diagnostics")
    stamps_ns = [SECOND]

    def until_it_says(text, outcome="stationary"):
        """Meanwhile, the camera and odometry keep sending."""

        def has_said():
            stamps_ns.append(stamps_ns[-1] + SECOND // 50)
            peer.publish("odom", odometry_message(stamps_ns[-1], np.eye(4)))
            peer.publish("frame_outcomes", FrameOutcome(outcome=outcome))
            own = [each.status[0] for each in reports]
            own = [each for each in own if each.name == f"{peer.namespace}/{node}"]
            return next((each for each in own if text in each.message), None)

        reports.clear()
        status = peer.until(has_said, limit_s=40)
        return status.level, {entry.key: entry.value for entry in status.values}

    best = RelocalizationHypothesis(map_t_base=with_covariance(np.eye(4), TIGHT))
    best.pose_kind = best.POSE_METRIC
    with running("localization", {}, peer.remap):
        peer.advertise(qos.latched(1), relocalization=RelocalizationHypotheses)
        peer.advertise(odom=Odometry, frame_outcomes=FrameOutcome)
        peer.until_heard_by(node, "odom", "relocalization")
        assert until_it_says("no fix yet")[0] == DiagnosticStatus.WARN

        fix = RelocalizationHypotheses(header=header(stamps_ns[-1], "map"), hypotheses=[best])
        fix.state = fix.LOCALIZED
        peer.publish("relocalization", fix)
        level, values = until_it_says("localized")
        assert level == DiagnosticStatus.OK
        assert 0 < float(values["sigma_m"]) < 0.1
        assert 0 <= float(values["fix_age_s"]) < 60

        for outcome in ("repeated_stamp", "blank"):
            level, values = until_it_says("camera or the detector is silent", outcome)
            assert (level, values["state"]) == (DiagnosticStatus.ERROR, "lost")
            until_it_says("localized")
