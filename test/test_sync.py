import numpy as np
import pytest
from bag_writing import at, depth, fix, grey, info, ns, odom, serialized, tf

from vpr_ros.core.frame import Fix
from vpr_ros.io.calibration.rectification import counts_as_rectified
from vpr_ros.io.pairing.sync import Synchronizer
from vpr_ros.simulation import messages


def fed(*pairs, **options):
    sync = Synchronizer(0.02, {0: False}, **options)
    for role, msg in pairs:
        sync.add(role, msg)
    return sync


def test_the_nearest_depth_within_the_tolerance_is_paired():
    sync = fed(
        ("depth", depth(0.985, metres=1)),
        ("depth", depth(1.005, metres=2)),
        ("depth", depth(1.1, metres=3)),
    )
    assert sync.frame(grey(1)).depth()[0, 0] == 2
    assert sync.frame(grey(1), camera=1).depth is None
    assert sync.frame(grey(1.06)).depth is None
    assert sync.counts == {"unpaired_depth": 1}
    assert "+0.040 s" in sync.problems["depth"]
    assert sync.frame(grey(1.1)).depth
    assert not sync.problems


def test_odometry_is_interpolated_but_not_extrapolated():
    sync = fed(("odom", odom(1.0, 1)), ("odom", odom(1.2, 2, yaw=0.4)))
    np.testing.assert_allclose(sync.frame(grey(1.05)).odom_T_base, at(1.25, yaw=0.1), atol=1e-9)
    np.testing.assert_allclose(sync.frame(grey(1.21)).odom_T_base, at(2, yaw=0.4), atol=1e-9)
    assert sync.frame(grey(1.3)).odom_T_base is None
    assert (sync.odometry.odom_frame, sync.odometry.base_frame) == ("odom", "base")


@pytest.mark.parametrize("later", [odom(4, 3.1), odom(1.2, 0), odom(1.2, 90), odom(1.2, 3, yaw=3)])
def test_odometry_is_not_interpolated_across_a_gap_or_a_reset(later):
    sync = fed(("odom", odom(1, 3)), ("odom", later))
    assert sync.frame(grey(1.1)).odom_T_base is None


def test_mounting_follows_the_tree_and_is_never_a_default():
    sync = fed(("odom", odom(1, 0)), ("tf_static", tf(0, "/body", "/base", at(-1))))
    assert sync.frame(grey(1)).base_T_camera is None
    assert sync.counts["no_mounting"] == 1
    assert "'base' to 'camera'" in sync.problems["tf_static"]
    sync.add("tf_static", tf(0, "head", "camera", at(0.5)))
    sync.add("tf", tf(0.9, "body", "head", at(0, 0, 1)))
    assert sync.missing(grey(1), ["tf_static"]) == {"tf_static"}
    sync.add("tf", tf(1.1, "body", "head", at(0, 0, 1, yaw=1)))
    np.testing.assert_allclose(
        sync.frame(grey(1)).base_T_camera, at(1, 0, 1, yaw=0.5) @ at(0.5), atol=1e-9
    )


def test_the_mounting_parameter_is_for_the_main_camera():
    sync = fed(("odom", odom(1, 0)), mountings={0: at(3)})
    assert sync.frame(grey(1)).base_T_camera[0, 3] == 3
    assert sync.frame(grey(1), camera=1).base_T_camera is None


def test_a_cycle_in_tf_ends_the_look_up():
    sync = fed(
        ("tf_static", tf(0, "a", "camera", at(1))),
        ("tf_static", tf(0, "camera", "a", at(1))),
        base_frame="b",
    )
    assert sync.frame(grey(1)).base_T_camera is None


def test_depth_in_another_frame_is_used_only_if_tf_puts_it_at_the_image():
    sync = fed(("depth", depth(1, frame="ir")))
    assert sync.frame(grey(1)).depth is None
    sync.add("tf_static", tf(0, "camera", "ir", at(0.0)))
    assert sync.frame(grey(1)).depth
    sync.add("tf_static", tf(0, "camera", "ir", at(0.015)))
    assert sync.frame(grey(1)).depth is None
    assert "registered" in sync.problems["depth"]


def test_missing_ends_when_waiting_is_of_no_use():
    roles = {"camera_info", "depth", "odom"}
    assert fed().missing(grey(1), roles) == roles
    sync = fed(("camera_info", info(0)), ("depth", depth(0.9)), ("odom", odom(0.99, 1)))
    assert sync.missing(grey(1), roles) == {"depth", "odom"}
    sync.add("depth", depth(1.1))
    sync.add("odom", odom(1.01, 1))
    assert sync.missing(grey(1), roles) == set()
    assert sync.frame(grey(500)).calibration.size == (32, 24)


def test_a_fast_camera_waits_for_its_own_depth():
    sync = fed(("depth", depth(0.968)), ("depth", depth(0.984)))
    assert sync.missing(grey(1), ["depth"]) == {"depth"}
    sync.add("depth", depth(0.999))
    assert not sync.missing(grey(1), ["depth"])


def test_a_jump_back_in_time():
    sync = fed(*[("odom", odom(100 + i / 100, 7)) for i in range(5)])
    assert sync.missing(grey(1), ["odom"]) == {"odom"}
    sync.add("odom", odom(1, 2))
    assert sync.frame(grey(1)).odom_T_base[0, 3] == 2
    assert sync.frame(grey(100)).odom_T_base is None


def test_buffers_drop_their_oldest():
    sync = fed(*[("depth", depth(i / 10)) for i in range(100)])
    assert sync.frame(grey(0)).depth is None
    assert sync.frame(grey(9.9)).depth


def test_a_zero_stamp_becomes_the_time_of_arrival():
    sync = fed()
    image = grey(0)
    image.header = messages.header(0, "camera")
    assert sync.frame(image, arrival_ns=ns(3)).stamp_ns == ns(3)
    assert sync.counts["zero_stamp"] == 1


def test_malformed_messages_are_counted():
    lost = odom(1, 0)
    lost.pose.pose.position.x = np.nan
    unknown = info(1)
    unknown.d[0] = 0.1
    unknown.distortion_model = "omni"

    sync = fed(
        ("odom", lost),
        ("camera_info", unknown),
        ("fix", fix(1, np.nan)),
        ("tf", grey(1)),
    )
    assert sync.counts == {"bad_odom": 1, "bad_camera_info": 1, "bad_fix": 1, "bad_tf": 1}
    assert "omni" in sync.problems["camera_info"]


def test_fixes():
    sync = fed(("fix", fix(1, 47)), ("fix", fix(1.4, 48, status=-1)))
    assert sync.frame(grey(1.4)).fix == Fix(47, 8, 3)
    assert sync.frame(grey(4)).fix is None


def test_rectified_by_name():
    assert counts_as_rectified("/left/image_rect_color/compressed", "auto")
    assert not counts_as_rectified("/rect/image_raw", "auto")


@pytest.mark.ros
def test_rclpy_messages_give_the_same_frame():
    from nav_msgs.msg import Odometry
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import CameraInfo, Image, NavSatFix

    def real(msg, msgtype):
        return deserialize_message(serialized(msg), msgtype)

    sync = fed(
        ("camera_info", real(info(1), CameraInfo)),
        ("depth", real(depth(1, 2), Image)),
        ("odom", real(odom(1, 4), Odometry)),
        ("fix", real(fix(1, 47), NavSatFix)),
    )
    frame = sync.frame(real(grey(1, 9), Image))
    assert frame.image()[0, 0] == 9
    assert frame.depth()[0, 0] == 2
    assert frame.odom_T_base[0, 3] == 4
    assert frame.calibration.size == (32, 24)
    assert frame.fix == Fix(47, 8, 3)
