"""From mapping to a localized robot that survives restarts and being carried, on a real flight."""

import os
import signal
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
from paths import DATA
from scipy.spatial.transform import Rotation
from sequences import SECOND, real_frames
from test_installed_ros import launched, needs_launch

from vpr_ros.core import transforms as tf
from vpr_ros.io.recording import open_recording
from vpr_ros.io.trajectories import read_trajectory
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running

pytestmark = pytest.mark.slow
EUROC = DATA / "euroc_v101"
needs_data = pytest.mark.skipif(not EUROC.is_dir(), reason="the real sequences are missing")
MAPPED = 60  # frames
MOMENT_NS = SECOND // 1000
ELSEWHERE = tf.from_xyz_quat([4, -3, 0, 0, 0, 0.6, 0.8])  # the new odometry's frame


class Processes:
    """The two nodes, each started by itself. The robot's pose is read from its topic."""

    def __init__(self, peer, settings):
        self.peer = peer
        self._settings = {"loop_closure": settings | {"localize_only": True}, "localization": {}}
        self._stacks = {name: ExitStack() for name in self._settings}
        self._processes = {}
        for name in self._settings:
            self._start(name)

    def _start(self, name):
        node = running(name, self._settings[name], self.peer.remap)
        self._processes[name] = self._stacks[name].enter_context(node)

    def restart(self, name):
        self._processes[name].kill()
        self._stacks[name].close()
        self._start(name)

    def map_T_base(self, robot):
        from vpr_ros.nodes.common.conversions import to_matrix

        return to_matrix(robot.poses[-1].pose.pose)

    def close(self):
        for stack in self._stacks.values():
            stack.close()


class Launched:
    """relocalization.launch.py. The robot's pose is read from tf."""

    def __init__(self, peer, settings):
        from tf2_msgs.msg import TFMessage

        self.peer = peer
        self._heard = peer.listen(TFMessage, "tf", qos=1)
        self._arguments = [f"{name}:={value}" for name, value in settings.items()]
        self._arguments += [f"namespace:={peer.namespace}", "tf:=tf", "publish_tf:=true"]
        self._stack = ExitStack()
        self._launch = self._stack.enter_context(launched("relocalization", *self._arguments))

    def restart(self, name):
        """Launch starts localization_node again. Without the detector it ends, as systemd needs."""
        search = ["pgrep", "-P", str(self._launch.pid), "-f", f"{name}_node"]
        os.kill(int(subprocess.check_output(search)), signal.SIGKILL)
        if name == "loop_closure":
            assert self._launch.wait(60) != 0
            self._launch = self._stack.enter_context(launched("relocalization", *self._arguments))

    def map_T_base(self, robot):
        self._heard.clear()
        self.peer.until(lambda: len(self._heard) >= 2)  # The first may have been waiting.
        (message,) = self._heard[-1].transforms
        assert (message.header.frame_id, message.child_frame_id) == ("map", "odom")
        t = message.transform.translation
        q = message.transform.rotation
        return tf.from_xyz_quat([t.x, t.y, t.z, q.x, q.y, q.z, q.w]) @ robot.odom_T_base

    def close(self):
        self._stack.close()


class Robot:
    """Shows the flight's stereo pairs in any order, on a clock of its own."""

    def __init__(self, peer):
        from geometry_msgs.msg import PoseWithCovarianceStamped
        from nav_msgs.msg import Odometry
        from sensor_msgs.msg import CameraInfo, Image
        from vpr_ros.msg import RelocalizationHypotheses

        self.peer = peer
        self.poses = peer.listen(PoseWithCovarianceStamped, "localized_pose")
        self.has_had_a_fix = False
        self._hypotheses = peer.listen(RelocalizationHypotheses, "relocalization")
        self.odom_T_base = None
        self.stamp_ns = 0
        self._infos = {
            message.role: message.cdr()
            for message in next(open_recording(EUROC / "bag").steps())
            if message.role.endswith("camera_info")
        }
        peer.advertise(**{"right/image": Image, "right/camera_info": CameraInfo})
        peer.advertise(image=Image, camera_info=CameraInfo, odom=Odometry)

    def connect_to_both_nodes(self):
        self.peer.connect()
        self.peer.until_heard_by("localization_node", "odom")

    def until_the_nodes_have_met(self, frame):
        """DDS may take seconds to connect a detector in place of one that was killed."""

        def is_silent():
            return "detector is silent" in self.peer.next_status("localization_node")["message"]

        def is_heard():
            self.show(frame, self.odom_T_base)
            return not is_silent()

        self.peer.until(is_silent)
        self.peer.until(is_heard)

    def show(self, frame, odom_T_base):
        from graph import image_message, odometry_message

        self.stamp_ns += SECOND
        self.odom_T_base = odom_T_base
        for role, data in self._infos.items():
            self.peer.publish(role.replace("right_", "right/"), bytes(data))
        self.peer.publish("odom", odometry_message(self.stamp_ns, odom_T_base))
        self.peer.publish("right/image", image_message(self.stamp_ns, frame.right_image()))
        self.peer.publish("image", image_message(self.stamp_ns, frame.image()))
        self._until_stamped(self.peer.outcomes, self.stamp_ns)

    def localize(self, frame, odom_T_base):
        """Show a frame. From the first fix on, wait for a pose that is made after its own."""
        from graph import odometry_message

        self.show(frame, odom_T_base)
        outcome = self.peer.outcomes[-1]
        if outcome.is_keyframe:
            found = self._until_stamped(self._hypotheses, self.stamp_ns)
            self.has_had_a_fix |= found.state == found.LOCALIZED
        if self.has_had_a_fix:
            later_ns = self.stamp_ns + MOMENT_NS
            self.peer.publish("odom", odometry_message(later_ns, odom_T_base))
            self._until_stamped(self.poses, later_ns)

    def _until_stamped(self, heard, stamp_ns):
        from vpr_ros.nodes.common.conversions import to_ns

        self.peer.until(lambda: heard and to_ns(heard[-1].header.stamp) == stamp_ns)
        return heard[-1]


def map_T_world(path, truth):
    """The rigid fit of the map's keyframes to their true positions."""
    with closing(MapFile(path, writable=False)) as file:
        mapped = np.array([file.poses[each].map_T_camera[:3, 3] for each in file.keyframes])
    true = truth[: len(mapped), :3, 3]
    turn, _ = Rotation.align_vectors(mapped - mapped.mean(0), true - true.mean(0))
    return tf.rigid(turn.as_matrix(), mapped.mean(0) - turn.apply(true.mean(0)))


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(Processes, marks=[pytest.mark.ros, pytest.mark.data]),
        pytest.param(Launched, marks=[needs_launch, needs_data]),
    ],
)
def test_the_whole_story(kind, peer, tmp_path):
    from vpr_ros.srv import SaveMap

    frames = real_frames("euroc_v101")
    mounting = frames[0].base_T_camera
    settings = {"camera_mounting": " ".join(map(str, tf.to_xyz_quat(mounting))), "sync_wait_s": 3.0}
    path = tmp_path / "site.vpr"
    robot = Robot(peer)
    with running("loop_closure", settings, peer.remap):
        peer.connect()
        for frame in frames[:MAPPED]:
            robot.show(frame, frame.odom_T_base)
        assert peer.call(SaveMap, "save_map", path=str(path)).success
        peer.forget()

    _, cameras = read_trajectory(EUROC / "groundtruth.txt")
    truth = map_T_world(path, cameras) @ cameras @ tf.inverse(mounting)

    with closing(kind(peer, settings | {"map_path": path})) as nodes:

        def errors_m(numbers):
            """Drive on from where odometry stands, through these frames."""
            offset = robot.odom_T_base @ tf.inverse(frames[numbers[0]].odom_T_base)
            errors = []
            for n in numbers:
                robot.localize(frames[n], offset @ frames[n].odom_T_base)
                errors.append(np.inf)
                if robot.has_had_a_fix:
                    estimate = nodes.map_T_base(robot)
                    errors[-1] = tf.distance_m(tf.between(truth[n], estimate))
            return errors

        robot.connect_to_both_nodes()
        for stranger in real_frames("rtabmap_samples")[:3]:
            pair = SimpleNamespace(image=stranger.image, right_image=stranger.image)
            robot.localize(pair, ELSEWHERE)
        assert not robot.has_had_a_fix and not robot.poses

        held = errors_m(range(60, 72))
        assert np.isfinite(held[5:]).all()

        for name, parked in (("localization", 71), ("loop_closure", 77)):
            peer.forget(f"{name}_node")
            if kind is Launched and name == "loop_closure":  # The launch ends with its detector.
                peer.forget("localization_node")
                robot.has_had_a_fix = False
            nodes.restart(name)
            robot.connect_to_both_nodes()
            if kind is Processes and name == "loop_closure":
                robot.until_the_nodes_have_met(frames[parked])
            held += errors_m(range(parked, parked + 7))
        assert np.median(held) < 0.1

        if not robot.has_had_a_fix:  # The last frames lie off the map, so it goes back first.
            errors_m(range(60, 72))
        carried = errors_m(range(10, 22))
        assert 1 < carried[0] < np.inf
        assert max(carried[-3:]) < 0.15, [each.outcome for each in peer.outcomes[-len(carried) :]]
    print(f"median {np.median(held):.3f} m; after being carried {np.round(carried, 2)}")
