import numpy as np
import pytest
from bag_writing import at
from hypothesis import given
from hypothesis import strategies as st
from paths import DATA

from vpr_ros.core.errors import InputError
from vpr_ros.io.trajectories import read_trajectory, write_tum

STAMP = 1403715524907143168


@given(stamps=st.lists(st.integers(0, 4 * 10**18), min_size=1, max_size=4))
def test_tum_keeps_every_nanosecond(tmp_path_factory, stamps):
    path = tmp_path_factory.mktemp("tum") / "poses.txt"
    poses = [at(i, -2, 3, yaw=i) for i in range(len(stamps))]
    write_tum(path, stamps, poses)
    read_stamps, read_poses = read_trajectory(path)
    assert read_stamps.tolist() == stamps
    np.testing.assert_allclose(read_poses, poses, atol=1e-8)


@pytest.mark.parametrize(
    "text",
    [
        "1403715524.907143168  1.5 2 3\t0 0 0.6 0.8\n",
        "1403715524,907143168 1,5 2 3 0 0 0,6 0,8\n",
        "1403715524.907143168, 1.5, 2, 3, 0, 0, 0.6, 0.8\n",
        "1403715524907143168,1.5,2,3,0.8,0,0,0.6" + ",0" * 9,
        "1403715524907143168,1.5,2,3,0.8,0,0,0.6,\n",
        "1403715524907143168,1.5,2,3,0.8,0,0,0.6,0.1,0,0,\n",
        "1403715523,,,,,,,\n" + "nan," * 7 + "nan\n1403715524.907143168,1.5,2,3,0,0,0.6,0.8\n",
        "1403715524.907143168 1.5 2 3 0 0 0.6 0.8\n1403715525 -nan(ind) -inf 0 0 0 0 1\n",
        (
            "\ufeffRun 3;;\r\n;;\r\nTime;X;Y;Z;QW;QX;QY;QZ;\r\n"
            "1403715524,907143168;1,5;2;3;0,8;0;0;0,6;\r\n;;;\r\n"
        ),
        (
            '"qx","qy","qz","qw","x","y","z","stamp_ns"\n'
            '"0","0","0.6","0.8","1,5","2","3","1403715524907143168"\n'
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "poses.csv").write_bytes(text.encode())
    stamps, poses = read_trajectory(tmp_path / "poses.csv")
    assert stamps.tolist() == [STAMP]
    np.testing.assert_allclose(poses[0], at(1.5, 2, 3, yaw=2 * np.arcsin(0.6)), atol=1e-9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "no rows of numbers"),
        (b"1403715524907143168,1.5,2,3,0,0,0.6,0.8\n", "could be tum .* or vins .*--poses-format"),
        (b"1 2 3\n", "3 columns"),
        (b"1 0 0 0 0 0 0 1\n2 0 0\n", "line 2: too few"),
        (b"1 0 0 0 0 0 0 1\n2 n/a 0 0 0 0 0 1\n", "line 2: 'n/a'"),
        (b"1 0 0 0 0 0 0 0\n", "unit length"),
        (b"1.40372E+18,0,0,0,0,0,0,1\n", "lost digits"),
        (b"1e30 0 0 0 0 0 0 1\n", "too large"),
        (b"1 0 0 0 0 1 0 0 0 0 1 0\n", "needs times.txt"),
        ("1 0 0 0 0 0 0 1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_name_their_fault(tmp_path, text, cause):
    (tmp_path / "poses.txt").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        read_trajectory(tmp_path / "poses.txt")


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "count", "second_stamp", "loading"),
    [
        ("KITTI_00_gt.txt", 4541, 103735900, {"usecols": (3, 7, 11)}),
        (
            "V102_groundtruth_head.csv",
            299,
            1403715524912143104,
            {"usecols": (1, 2, 3), "delimiter": ","},
        ),
        ("freiburg1_xyz-groundtruth.txt", 3000, 1305031098675800000, {"usecols": (1, 2, 3)}),
        ("georeferenced.tum", 1000, 1706282471398386717, {"usecols": (1, 2, 3)}),
    ],
)
def test_real_trajectories(name, count, second_stamp, loading):
    stamps, poses = read_trajectory(DATA / "ground_truth" / name)
    assert (len(stamps), stamps[1]) == (count, second_stamp)
    np.testing.assert_array_equal(
        poses[:, :3, 3], np.loadtxt(DATA / "ground_truth" / name, **loading)
    )
