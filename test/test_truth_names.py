"""Truth that goes by the images' names, and truth for a database and queries."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from bag_writing import at, fix, ns, odom, tf, write_bag

from vpr_ros.core.errors import InputError
from vpr_ros.core.geodesy import degrees_of_utm
from vpr_ros.evaluation import TruthOptions, load_truth
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.image_names import named_sets
from vpr_ros.evaluation.truth.labels import HARD, SOFT, WRONG
from vpr_ros.evaluation.truth.loading import truth_for
from vpr_ros.io.folders.file_names import names_hold_positions
from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording

DATABASE_X = [0, 100, 200]
QUERY_X = [203, 2]
RIGHT = [[WRONG, WRONG, HARD], [HARD, WRONG, WRONG]]  # a row for each query
SETS = named_sets(["day/0.jpg", "day/1.jpg", "day/2.jpg"], ["night/0.jpg", "night/1.jpg"])


def at_name(east, north=0, zone="32@U", number="", heading=""):
    return f"@{east:010.2f}@{north:010.2f}@{zone}@@@{number}@@{heading}@@@@@@.jpg"


def table_of(spec, frames, recording_path=None, **options):
    truth = truth_for(str(spec), frames, recording_path, TruthOptions(**options))
    shape = (len(frames.queries), len(frames.database))
    queries, matches = np.indices(shape).reshape(2, -1)
    return truth.labels(queries, matches).reshape(shape).tolist()


def folder_of(path, xs):
    path.mkdir()
    for number, x in enumerate(xs):
        (path / at_name(x, number=number)).touch()
    return path


def stamps_of(folder, **options):
    return [frame.stamp_ns for frame in open_recording(folder, InputOptions(**options)).frames()]


def test_which_names_hold_positions():
    assert names_hold_positions(["a@b/@1.5@-2@.jpg", "@0@7.png", at_name(3)])
    assert not names_hold_positions([at_name(3), "icon@2x.png"])
    assert not names_hold_positions([])


def test_two_sets_are_scored_at_25_metres():
    frames = named_sets([at_name(x) for x in (24, 26, 100)], [at_name(0)])
    assert table_of("names", frames) == [[HARD, WRONG, WRONG]]
    assert table_of("names", frames, radius_m=30) == [[HARD, HARD, WRONG]]

    room = named_sets([at_name(x) for x in (0.5, 3, 9)], [at_name(0)])
    assert table_of("names", room) == [[HARD, SOFT, WRONG]]
    with pytest.raises(InputError, match=r"day/0\.jpg has no position in its name"):
        table_of("names", SETS)


def test_headings_count_if_every_name_has_one():
    database = [at_name(x, heading=heading) for x, heading in ((5, 350), (5, 180), (90, 10))]
    assert table_of("names", named_sets(database, [at_name(0, heading=10)])) == [
        [HARD, SOFT, WRONG]
    ]
    assert table_of("names", named_sets(database, [at_name(0)])) == [[HARD, HARD, WRONG]]


def test_utm_zones():
    # The Eiffel Tower, and the Sydney Opera House.
    metres = np.array([[448_252, 5_411_933], [334_901, 6_252_289]])
    degrees = degrees_of_utm(metres, np.array([31, 56]), np.array([True, False]))
    np.testing.assert_allclose(degrees, [[48.8582, 2.2945], [-33.8568, 151.2153]], atol=2e-5)

    # On the equator, two zones meet 333,978.56 m from the middle of each.
    query = at_name(833_970, zone="31@N")
    database = [at_name(166_030, zone="32@N"), at_name(833_970, zone="32@N")]
    database.append(at_name(833_970, 9_999_990, zone="31@M"))
    assert table_of("names", named_sets(database, [query])) == [[HARD, WRONG, HARD]]


@pytest.mark.parametrize("options", [{}, {"fps": 3}, {"fps": 0.5, "start_s": 2}])
def test_one_folder_is_read_along_its_route(tmp_path, options):
    xs = [30, 20, 0, 10, 20.5]
    folder = folder_of(tmp_path / "images", xs)
    stamps = stamps_of(folder, **options)
    for spec, recording_path in (("names", folder), (str(folder), None)):
        truth = load_truth(spec, stamps, recording_path)
        assert truth.track.poses[:, 0, 3].tolist() == xs[-len(stamps) :]
        assert truth.settings["radius_m"] == 1


def test_the_folders_give_the_names_of_a_map_or_a_matrix(tmp_path):
    database = folder_of(tmp_path / "database", [0, 50, 100, 200])
    queries = folder_of(tmp_path / "queries", QUERY_X)
    keyframes = np.array(stamps_of(database))[[0, 2, 3]]
    localized = Frames(np.array(stamps_of(queries)), keyframes, single_session=False)
    assert table_of(database, localized, queries) == RIGHT
    assert table_of(tmp_path, localized, queries) == RIGHT
    with pytest.raises(InputError, match="give the folder that it was made from"):
        table_of("names", localized, queries)

    (tmp_path / "similarity.npy").touch()
    matrix = Frames(np.arange(4, 6), np.arange(4), single_session=False)
    west_to_east = [[HARD, WRONG, WRONG, WRONG], [WRONG, WRONG, WRONG, HARD]]
    assert table_of(tmp_path, matrix, tmp_path / "similarity.npy") == west_to_east


@pytest.mark.parametrize(
    "text",
    [
        "query,match\n0,2\n1,0\n",
        "query_name,database_name\n1.jpg,0.jpg\n0.jpg,2.jpg\n",
        "query/1.png db/0.png\nquery/0.png db/2.png\n",
        "x,y,file\n2,0,night/1.jpg\n203,0,night/0.jpg\n0,0,day/0\n100,0,day/1\n200,0,set\\day\\2\n",
        "0.jpg 0 0\n1.jpg 100 0\n2.jpg 200 0\n1.jpg 2 0\n0.jpg 203 0\n",
        "x,y\n0,0\n100,0\n200,0\n203,0\n2,0\n",
    ],
)
@pytest.mark.parametrize("shares_stamps", [False, True])
def test_tables_for_two_sets(tmp_path, text, shares_stamps):
    frames = replace(SETS, queries=SETS.database[:2]) if shares_stamps else SETS
    (tmp_path / "truth.csv").write_text(text)
    assert table_of(tmp_path / "truth.csv", frames) == RIGHT


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.jpg 0 0\n1.jpg 100 0\n2.jpg 200 0\n", "which row is that of night/0.jpg"),
        ("0.jpg 0 0\n1.jpg 100 0\n", "no position for 1 images, such as 2.jpg"),
        ("a.jpg b.jpg\n", "not among the images"),
        ("day/0.jpg night/1.jpg\n", "'day/0.jpg' is of the other set"),
    ],
)
def test_names_that_do_not_fit(tmp_path, text, cause):
    (tmp_path / "truth.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        table_of(tmp_path / "truth.csv", SETS)


@pytest.mark.parametrize(
    ("digits", "text"),
    [(1, "query_file,match_file\n1,3\n2,1\n"), (3, "query,match\n001,003\n002,001\n")],
)
def test_names_that_look_like_frame_numbers(tmp_path, digits, text):
    names = [f"{number:0{digits}}.jpg" for number in (1, 2, 3)]
    frames = named_sets([f"day/{name}" for name in names], [f"night/{name}" for name in names[:2]])
    (tmp_path / "truth.csv").write_text(text)
    assert table_of(tmp_path / "truth.csv", frames) == RIGHT


@pytest.mark.parametrize("spec", ["/true", "/tf:map:base", "/gps"])
def test_a_topic_is_read_from_the_bag_of_each_set(tmp_path, spec):
    def bag(name, start, xs):
        records = []
        for t, x in enumerate(xs, start):
            records.append(("/true", t, odom(t, x)))
            records.append(("/tf", t, tf(t, "map", "base", at(x))))
            records.append(("/gps", t, fix(t, 47 + x / 111_170)))
        return write_bag(tmp_path / name, records)

    frames = Frames(np.array([ns(50), ns(51)]), np.array([ns(0), ns(1), ns(2)]), False)
    paths = {"recording_path": bag("b", 50, QUERY_X), "database_path": bag("a", 0, DATABASE_X)}
    truth = truth_for(spec, frames, options=TruthOptions(), **paths)
    assert truth.labels(*np.indices((2, 3)).reshape(2, -1)).reshape(2, 3).tolist() == RIGHT


def test_same_index_and_trajectories_for_two_sets(tmp_path):
    seconds = [1_700_000_000 + t for t in (0, 1, 7, 101, 100)]
    frames = named_sets([f"{s}000.png" for s in seconds[:3]], [f"{s}000.png" for s in seconds[3:]])
    rows = [f"{s} {x} 0 0 0 0 0 1" for s, x in zip(seconds, DATABASE_X + QUERY_X, strict=True)]
    (tmp_path / "poses.txt").write_text("\n".join(rows))
    assert table_of(tmp_path / "poses.txt", frames) == RIGHT

    aligned = table_of("same-index", frames, hard_frames=0, tolerance_frames=0)
    assert aligned == [[HARD, WRONG, WRONG], [WRONG, HARD, WRONG]]
    assert "have 3 and 2 images" in truth_for("same-index", frames, None, TruthOptions()).notes[0]


def test_patch_netvlads_positions(tmp_path):
    path = tmp_path / "truth.npz"
    database = np.array([(584_000.0 + x, 4_476_000) for x in DATABASE_X])
    queries = np.array([(584_000.0 + x, 4_476_000) for x in QUERY_X])
    np.savez(path, utmDb=database, utmQ=queries, posDistThr=25)
    assert table_of(path, SETS) == RIGHT
    assert load_truth(str(path), SETS.all_stamps).hard_matches(4).tolist() == [0, 4]
    with pytest.raises(InputError, match="3 database and 2 query images, but there are 2 and 2"):
        table_of(path, named_sets(["a", "b"], ["c", "d"]))

    np.savez(path, utmDb=database, utmQ=queries, posDistThr=2.5)
    assert table_of(path, SETS) == [[WRONG] * 3, RIGHT[1]]
    assert table_of(path, SETS, radius_m=3) == RIGHT

    np.savez(path, utmDb=database.astype(object), utmQ=queries)
    with pytest.raises(InputError, match="allow_pickle=False"):
        table_of(path, SETS)
    np.savez(path, positions=database)
    with pytest.raises(InputError, match="must hold utmDb and utmQ, but holds positions"):
        table_of(path, SETS)


def test_the_error_for_vpr_benchs_pickle_converts_it(tmp_path):
    path = tmp_path / "ground truth.npy"
    np.save(path, np.array([[0.0, [2]], [1, np.array([0])]], object))
    with pytest.raises(InputError, match="it is a pickle") as refusal:
        table_of(path, SETS)

    command = str(refusal.value).splitlines()[-1].replace("python3", sys.executable, 1)
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert table_of(tmp_path / "truth.csv", SETS) == RIGHT
