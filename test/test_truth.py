import cv2
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from bag_writing import at, fix, grey, head, ns, odom, tf, write_bag
from paths import DATA

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import TruthOptions, load_truth
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.truth.labels import HARD, SOFT, UNKNOWN, WRONG
from vpr_ros.evaluation.truth.loading import truth_for
from vpr_ros.io.recording import open_recording
from vpr_ros.io.trajectories import read_trajectory, write_tum
from vpr_ros.simulation.messages import message

STAMPS = [ns(i) for i in range(6)]
XS = [0, 10, 20, 0.5, 13, 40]  # frame 3 is back at frame 0, and frame 4 is near frame 1


def labels(truth, *pairs):
    return truth.labels(*np.array(pairs).T).tolist()


def all_labels(truth):
    return truth.labels(*np.tril_indices(len(truth.frames.queries), -1))


def from_text(tmp_path, text, stamps=STAMPS, **options):
    (tmp_path / "truth.txt").write_bytes(text.encode())
    return load_truth(str(tmp_path / "truth.txt"), stamps, None, TruthOptions(**options))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{s} {x} 7 0 0 0 0 1"),
        ("", "1 0 0 {x} 0 1 0 0 0 0 1 7"),
        ("", "{ns},{x},7,0,1,0,0,0" + ",0" * 9),
        ("", "{i}.jpg {x} 7"),
        ("", "{i} {x} 7"),
        ("", "{x} 7"),
        ("", "{s} {x} 7 1"),
        ("\ufeffMy walk;;\r\n;;\r\nImage;North (m);East (m)\r\n", "{i}.jpg;7;{comma}\r"),
        ("x,y,timestamp\n", "{x},7,{s}"),
        ("Latitude,Longitude\n", "{latitude},8"),
    ],
)
def test_every_form_of_positions(tmp_path, header, row):
    rows = [
        row.format(
            i=i,
            x=x,
            s=ns(i) // 10**9,
            ns=ns(i),
            comma=str(x).replace(".", ","),
            latitude=47 + x / 111_170,
        )
        for i, x in enumerate(XS)
    ]
    truth = from_text(tmp_path, header + "\n".join(rows))
    assert labels(truth, (3, 0), (4, 1), (5, 2)) == [HARD, SOFT, WRONG]
    assert sorted(truth.hard_matches(3)) == [0, 3]
    assert truth.settings["route_extent_m"] == 40


def test_positions_are_matched_to_a_folder_by_name(tmp_path):
    for name in ("a", "b", "c"):
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.zeros((4, 4), np.uint8))
    (tmp_path / "where.csv").write_text(
        "file,x,y\nc.png,0,0\nother.png,9,9\nb.png,50,0\nimages\\a.png,0,0.2\n"
    )
    truth = load_truth(str(tmp_path / "where.csv"), STAMPS[:3], tmp_path)
    assert labels(truth, (2, 0), (2, 1)) == [HARD, WRONG]


def test_headings_limits_and_gaps(tmp_path):
    yaws = np.radians([0, 20, 60, 120])
    write_tum(tmp_path / "poses.txt", STAMPS[:4], [at(0, yaw=yaw) for yaw in yaws])
    truth = load_truth(str(tmp_path / "poses.txt"), STAMPS)
    assert labels(truth, (1, 0), (2, 0), (3, 0), (5, 0)) == [HARD, SOFT, WRONG, UNKNOWN]
    assert "2 of the 6 images" in truth.notes[0]

    any_heading = TruthOptions(heading_deg=180)
    lenient = load_truth(str(tmp_path / "poses.txt"), STAMPS, None, any_heading)
    assert labels(lenient, (3, 0)) == [HARD]

    interpolated = truth.track.at(np.array([ns(0.25)]))[0]
    np.testing.assert_allclose(interpolated, at(0, yaw=np.radians(5)), atol=1e-8)


def test_a_wide_route_gets_outdoor_limits(tmp_path):
    rows = "".join(f"{10 * x},0\n" for x in XS)
    truth = from_text(tmp_path, "x,y\n" + rows)
    assert truth.settings["radius_m"] == 5


def test_a_clock_offset_is_an_error_until_it_is_given(tmp_path):
    text = "".join(f"{i} {x} 0 0 0 0 0 1\n" for i, x in enumerate(XS))
    with pytest.raises(
        InputError, match=r"covers 0 of the 6 images: it runs from 0\.000 to 5\.000 s"
    ):
        from_text(tmp_path, text)
    assert labels(from_text(tmp_path, text, time_offset_s=1.7e9), (3, 0)) == [HARD]


@pytest.mark.parametrize(
    "text",
    [
        f"query_stamp_ns,match_stamp_ns,hard\n{ns(3)},{ns(0)},1\n{ns(4)},{ns(1)},0\n",
        (
            "\ufeffLoops;;\r\n"
            "Hard;Match Stamp (ns);QUERY_STAMP_NS\r\n"
            ";;\r\n"
            f"TRUE;{ns(0)};{ns(3)}\r\n"
            f"0;{ns(1)};{ns(4)}\r\n"
        ),
        "1700000000.0000004 1700000003.0 1\n1700000001.0 1700000004.0 0\n",
        "0 3 1\n4 1 0\n",
        "hard,query,match\n-,frame,frame\n1,3,0\n0,4,1\n",
        "query,match,hard\n3,0,yes\n4,1,no\n",
    ],
)
def test_every_form_of_pair_list(tmp_path, text):
    assert labels(from_text(tmp_path, text), (3, 0), (4, 1), (4, 0)) == [HARD, SOFT, WRONG]


@pytest.mark.parametrize("form", ["npy", "mat", "sparse.mat", "png", "txt", "csv"])
def test_every_form_of_matrix(tmp_path, form):
    path = tmp_path / f"loops.{form}"
    matrix = np.zeros((6, 6))
    matrix[0, 4] = 1
    picture = (255 * (matrix + matrix.T)).astype(np.uint8)
    writers = {
        "npy": lambda: np.save(path, matrix.astype(bool)),
        "mat": lambda: scipy.io.savemat(path, {"truth": matrix.T, "n": 6}),
        "sparse.mat": lambda: scipy.io.savemat(path, {"truth": scipy.sparse.csc_matrix(matrix)}),
        "png": lambda: cv2.imwrite(str(path), picture),
        "txt": lambda: np.savetxt(path, matrix),
        "csv": lambda: np.savetxt(path, matrix, "%d", ";"),
    }
    writers[form]()

    truth = load_truth(str(path), STAMPS, None, TruthOptions(tolerance_frames=1))
    assert labels(truth, (4, 0), (5, 1), (3, 0)) == [HARD, SOFT, SOFT]
    assert labels(truth, (4, 2), (2, 0), (3, 5)) == [WRONG, WRONG, WRONG]
    with pytest.raises(InputError, match="6x6 matrix, but there are 5 images"):
        load_truth(str(path), STAMPS[:5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows of numbers"),
        ("query,match\n6,1\n", "names frame 6, but there are 6 images"),
        ("query_stamp,match_stamp\n3.0,1.0\n", "not among the images"),
        ("query,match,hard\n3,1,2\n", "line 2: hard must be 0 or 1"),
        ("0.5 1\n2.5 1\n", "2 rows and no stamps, but there are 6 images"),
        ("query,match\n#REF!,1\n4,1\n", "line 2: '#REF!'"),
        ("image,x,y\na1.jpg,n/a,2\na2.jpg,1,2\n", "line 2: 'n/a'"),
        ("x,y\n1.5,2\n1,5,2\n", "line 3: 3 values under a header of 2"),
        ("image,x,y\n" + "a1.jpg,,2\n" * 6, "no row with a complete position"),
        ("1 2\n" * 6, "could be pairs or xy"),
        ("1 2 3 4 5 6\n", "fit no known layout"),
        ("lat,lon\n" + "470,8\n" * 6, "out of range"),
    ],
)
def test_truth_that_does_not_fit(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        from_text(tmp_path, text)


def test_files_that_are_no_loop_matrix(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]), allow_pickle=True)
    np.save(tmp_path / "scores.npy", np.random.default_rng(0).random((6, 6)))
    (tmp_path / "broken.mat").write_bytes(b"MATLAB")
    for name, cause in (
        ("objects.npy", "cannot be read"),
        ("scores.npy", "0 and 1"),
        ("broken.mat", "cannot be read"),
    ):
        with pytest.raises(InputError, match=cause):
            load_truth(str(tmp_path / name), STAMPS)


def test_same_index():
    options = TruthOptions(hard_frames=1, tolerance_frames=1)
    first = [ns(i) for i in range(20)]
    at_once = [ns(20 + i) for i in range(20)]
    after_a_pause = [ns(80 + i) for i in range(19)]
    for second in (at_once, after_a_pause):
        truth = load_truth("same-index", first + second, None, options)
        assert labels(truth, (25, 5), (25, 6), (25, 7)) == [HARD, HARD, SOFT]
        assert labels(truth, (25, 8), (19, 0)) == [WRONG, WRONG]

    against_map = load_truth("same-index", first, None, options, map_stamps_ns=first[::3])
    assert against_map.hard_matches(6).tolist() == [2]
    with pytest.raises(InputError, match="equal length"):
        load_truth("same-index", [*first, ns(90), ns(91)])


@pytest.mark.parametrize("kind", ["mcap", "ros1"])
def test_topics(tmp_path, kind):
    records = [("/tf_static", 0, tf(0, "base", "camera", at(0, 2)))]
    for t, x in enumerate(XS):
        pose = message("geometry_msgs/PoseStamped", head(t), odom(t, x).pose.pose)
        topics = {
            "/image": grey(t),
            "/true": odom(t, x),
            "/pose": pose,
            "/gps": fix(t, 47 + x / 111_170),
            "/tf": tf(t, "map", "base", at(x)),
        }
        records += [(name, t, msg) for name, msg in topics.items()]
    path = write_bag(tmp_path / "bag", records, kind)
    frames = Frames(np.array(STAMPS), np.array(STAMPS))

    for spec, is_camera in (
        ("/true", True),
        ("/tf:map:base", True),
        ("pose", False),
        ("/gps", False),
    ):
        truth = truth_for(spec, frames, path, TruthOptions(), "camera")
        assert labels(truth, (3, 0), (4, 1), (5, 2)) == [HARD, SOFT, WRONG], spec
        assert truth.track.is_camera == is_camera
        assert truth.track.poses[0, 1, 3] == (2 if is_camera else 0)
    for spec, cause in (
        ("/image", "/gps, /pose"),
        ("/tf", "two frames"),
        ("/tf:map:arm", "it has base, camera, map"),
    ):
        with pytest.raises(InputError, match=cause):
            load_truth(spec, STAMPS, path)


@pytest.mark.data
@pytest.mark.parametrize(
    ("sequence", "name", "tolerance"),
    [("rtabmap_samples", "samples_GT.bmp", 2), ("lip6_outdoor", "Lip6OutdoorGroundTruth.mat", 10)],
)
def test_the_authors_matrices_agree_with_the_pair_lists(sequence, name, tolerance):
    stamps = [frame.stamp_ns for frame in open_recording(DATA / sequence).frames()]
    matrix = load_truth(
        str(DATA / "ground_truth" / name), stamps, None, TruthOptions(tolerance_frames=tolerance)
    )
    np.testing.assert_array_equal(
        all_labels(matrix), all_labels(load_truth(str(DATA / sequence), stamps))
    )


@pytest.mark.data
def test_real_matrices_agree_with_real_positions():
    folder = DATA / "ground_truth"
    for matrix, positions, count, radius in (
        ("groundTruth_KITTI00.mat", "KITTI_00_gt.txt", 4541, 25),
        ("NewCollegeGroundTruth.mat", "NewCollege_ImageCollectionCoordinates.txt", 2146, 25),
    ):
        stamps = np.arange(count) * 10**9
        options = TruthOptions(radius_m=radius, heading_deg=180)
        loops = load_truth(str(folder / matrix), stamps, None, options)
        near = load_truth(str(folder / positions), stamps, None, options)
        pairs = [(query, match) for query in range(count) for match in loops.hard_matches(query)]
        # New College has NaN positions.
        known = [label for label in labels(near, *pairs) if label != UNKNOWN]
        assert len(known) > 10_000
        assert known.count(HARD) > 0.95 * len(known)


@pytest.mark.data
def test_real_timed_truth():
    for name in ("V102_groundtruth_head.csv", "freiburg1_xyz-groundtruth.txt", "georeferenced.tum"):
        stamps, poses = read_trajectory(DATA / "ground_truth" / name)
        truth = load_truth(str(DATA / "ground_truth" / name), stamps[::7])
        np.testing.assert_array_equal(truth.track.at(stamps[::7]), poses[::7])

    bag = DATA / "bags/evo/nav2_turtlebot.mcap"
    stamps = np.arange(935, 960) * 10**9
    by_topic = load_truth("/odom", stamps, bag).track.at(stamps)
    by_tf = load_truth("/tf:odom:base_link", stamps, bag).track.at(stamps)
    np.testing.assert_allclose(by_topic, by_tf, atol=0.02)
