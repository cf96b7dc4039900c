"""`vpr retrieve` and `vpr compare` as a researcher runs them, and each stage's own figures."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from pages import Page
from paths import DATA, ROOT
from run_folders import benchmark
from sequences import allowed_pairs, real_frames, rows, simulated
from sklearn.metrics import auc, precision_recall_curve

from vpr_ros.cli.main import main
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import comparison, image_sets
from vpr_ros.retrieval.method import STEPS, Method

HASH_PLUGIN = """
import zlib
import numpy as np

class Descriptor:
    weights_hash = "hash"
    def __init__(self, device): pass
    def __call__(self, rgb): return np.random.default_rng(zlib.crc32(rgb.tobytes())).normal(size=64)
"""


def vpr(*words):
    return main([str(word) for word in words])


def retrieve(database, queries, out, *options):
    return vpr("retrieve", "--database", database, "--queries", queries, "--out", out, *options)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def write_images(folder, frames, names=None):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        cv2.imwrite(str(folder / (names[number] if names else f"{number}.bmp")), frame.image())
    return folder


def pairs(path):
    return {(Path(row["query_file"]).name, Path(row["match_file"]).name) for row in rows(path)}


@pytest.fixture(scope="module")
def laps(tmp_path_factory):
    """Twelve places of a simulated lap, and the same places in the next lap."""
    root = tmp_path_factory.mktemp("laps")
    return (
        write_images(root / "day", simulated()[:12]),
        write_images(root / "night", simulated()[40:52]),
    )


@pytest.fixture
def hash_plugin(tmp_path, monkeypatch):
    about = tmp_path / "hashing-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: hashing\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[vpr_ros.descriptors]\nhash = hashing:Descriptor\n")
    (tmp_path / "hashing.py").write_text(HASH_PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    return ["-p", "global_descriptor:=hash"]


def test_the_detector_credits_a_descriptor_only_with_its_own_ranking(tmp_path, hash_plugin):
    images = write_images(tmp_path / "images", simulated())
    np.save(tmp_path / "truth.npy", np.subtract.outer(np.arange(52), np.arange(52)) == 40)
    truth = ["--truth", tmp_path / "truth.npy", "--tolerance-frames", 0]
    assert vpr("evaluate", images, *truth, "--out", tmp_path / "run", *hash_plugin) == 0

    found = metrics(tmp_path / "run")
    assert found["retrieval"]["stage"] == "descriptor"
    assert found["retrieval"]["recall_at_k"]["1"] < 0.4
    assert found["stages"]["tree"]["recall_at_k"]["1"] > 0.9
    assert found["stages"]["verified"]["recall_at_k"]["1"] > 0.9
    assert found["method"] == "detector global_descriptor:=hash"
    ranks = {row["rank"] for row in rows(tmp_path / "run/descriptor_ranking.csv")}
    assert "10" in ranks  # or recall@10 would be that of fewer


def test_retrieval_shows_a_plugged_in_descriptor_as_it_is(laps, tmp_path, hash_plugin):
    from hashing import Descriptor

    assert retrieve(*laps, tmp_path / "run", "--truth", "same-index", *hash_plugin) == 0

    def described(folder):
        images = [cv2.imread(str(folder / f"{number}.bmp"))[..., ::-1] for number in range(12)]
        vectors = np.array([Descriptor("cpu")(image) for image in images])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    expected = described(laps[0]) @ described(laps[1]).T
    assert np.allclose(np.load(tmp_path / "run/similarity.npy"), expected, atol=1e-5)
    assert metrics(tmp_path / "run")["false_closures"] == 0


def test_the_manual_leads_from_two_folders_to_a_page_of_three_methods(laps, monkeypatch, capsys):
    manual = (ROOT / "docs/evaluating.md").read_text()
    (command,) = re.findall(r"^vpr retrieve (?:.*\\\n)*.*", manual, re.M)
    monkeypatch.chdir(laps[0].parent)
    assert vpr(*shlex.split(command.replace("\\\n", " "), comments=True)[1:]) == 0

    page = Path(re.search(r"Page: (.*)", capsys.readouterr().out)[1])
    runs = [path.parent for path in page.parent.glob("*/report.html")]
    shown = Page(page.read_text())
    assert len(runs) == 3
    assert all(run.name in shown.text for run in runs)
    assert shown.sources == ["data:image/png;b"] * 2
    assert all(metrics(run)["retrieval"]["recall_at_k"]["1"] > 0.9 for run in runs)


def test_shuffled_queries_give_the_same_closures_by_name(laps, tmp_path):
    database, queries = laps
    order = np.random.default_rng(0).permutation(12)
    shuffled = tmp_path / "shuffled"
    shuffled.mkdir()
    for place, number in enumerate(order):
        shutil.copy(queries / f"{number}.bmp", shuffled / f"{place}.bmp")
    assert retrieve(database, queries, tmp_path / "a") == 0
    assert retrieve(database, shuffled, tmp_path / "b") == 0

    in_order = np.load(tmp_path / "a/similarity.npy")
    assert np.allclose(np.load(tmp_path / "b/similarity.npy"), in_order[:, order], atol=1e-4)
    expected = {(f"{place}.bmp", f"{number}.bmp") for place, number in enumerate(order)}
    assert pairs(tmp_path / "b/closures.csv") == expected

    assert not (tmp_path / "b/metrics.json").exists()
    assert Page((tmp_path / "b/report.html").read_text()).sources.count("data:image/jpeg;") == 24

    # Scored afterwards by a matrix, whose neighbouring cells have nothing to do with each other.
    np.save(tmp_path / "truth.npy", np.eye(12, dtype=bool)[:, order])
    assert vpr("score", tmp_path / "b", "--truth", tmp_path / "truth.npy", "--min-recall", 1) == 0
    assert metrics(tmp_path / "b")["truth"]["tolerance_frames"] == 0
    assert Page((tmp_path / "b/report.html").read_text()).sources.count("data:image/jpeg;") == 24


def test_decisions_follow_the_threshold_and_names_are_truth_and_text(tmp_path):
    names = [f"@{500000 + 40 * n}.00@4000000.00@<b>&,;$x$@.png" for n in range(12)]
    database = write_images(tmp_path / "database", simulated()[:12], names)
    queries = write_images(tmp_path / "queries", simulated()[40:52], names)
    out = tmp_path / "out"
    assert retrieve(database, queries, out, "--method", "thumbnails", "--threshold", -1) == 0

    similarity = np.load(out / "similarity.npy")
    is_match = similarity >= -1
    assert 0 < is_match.sum() < is_match.size
    expected = {(names[query], names[match]) for match, query in np.argwhere(is_match)}
    assert pairs(out / "multi_matches.csv") == expected
    best = {(name, names[match]) for name, match in zip(names, similarity.argmax(0), strict=True)}
    assert pairs(out / "best_matches.csv") == best
    assert pairs(out / "closures.csv") == best & expected

    multi = metrics(out)["at_threshold"]["multi_match"]
    assert multi["recall"] == np.trace(is_match) / 12
    assert multi["false"] == is_match.sum() - np.trace(is_match)
    assert f"Match: {names[3]}" in Page((out / "report.html").read_text()).text


def test_unusable_images_keep_their_place_and_count_as_misses(laps, tmp_path, capsys):
    database, queries = (shutil.copytree(folder, tmp_path / folder.name) for folder in laps)
    (queries / "2.bmp").write_bytes(b"cut off")
    cv2.imwrite(str(queries / "5.bmp"), np.zeros((60, 80), np.uint8))
    cv2.imwrite(str(database / "5.bmp"), np.zeros((60, 80), np.uint8))
    options = ["--method", "tree", "--truth", "same-index"]
    assert retrieve(database, queries, tmp_path / "out", *options) == 0

    is_unknown = np.isnan(np.load(tmp_path / "out/similarity.npy"))
    assert np.flatnonzero(is_unknown.all(axis=0)).tolist() == [2, 5]
    assert np.flatnonzero(is_unknown.all(axis=1)).tolist() == [5]
    assert metrics(tmp_path / "out")["retrieval"]["recall_at_k"]["1"] == pytest.approx(10 / 12)
    assert "night/5.bmp is left out: it is blank" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--method", "plugin"], "needs your model"),
        (["--method", "grid", "-p", "global_descriptor:=none"], "needs the network"),
        (["--method", "grid", "-p", "global_descriptor:=mine.pt2"], "would go unused"),
        (["--max-false", "0"], "--max-false needs --truth"),
        (["--threshold", "nan"], "must be a number"),
        (["--threshold", "1e300"], "must be a number"),
        (["--truth", "names"], "position"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(
    laps, tmp_path, capsys, options, cause
):
    assert retrieve(*laps, tmp_path / "out", *options) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_set_past_the_limit_is_refused_unread(laps, tmp_path, capsys):
    for number in range(image_sets.MAX_IMAGES + 1):
        (tmp_path / f"{number}.jpg").touch()
    assert retrieve(tmp_path, laps[1], tmp_path / "out") == 2
    assert "the limit for a set is 20,000" in capsys.readouterr().err


@pytest.mark.parametrize(
    "method, counts, cause",
    [
        ("grid", (20_000, 6_000), "120,000,000 pairs"),
        ("grid+intra", (20_000, 10), "400,000,000 pairs"),
        ("hdc+sequence", (20_000, 1_000), "430,080,000 numbers"),
    ],
)
def test_a_method_that_would_not_fit_in_memory_is_refused(method, counts, cause):
    Method.parse("hdc+pca+sequence").check_fits(20_000, 5_000)
    with pytest.raises(InputError, match=cause):
        Method.parse(method).check_fits(*counts)


def test_sequences_follow_the_route_whichever_way_it_runs(laps, tmp_path):
    """Names that start with a position sort from west to east, and this route zigzags."""
    easts = 500_000 + 40 * np.random.default_rng(0).permutation(12)
    names = [f"@{east}.00@4000000.00@@@@@{n}@@@@@@@@.bmp" for n, east in enumerate(easts)]
    database = write_images(tmp_path / "database", simulated()[:12], names)
    queries = write_images(tmp_path / "queries", simulated()[40:52], names)
    assert retrieve(database, queries, tmp_path / "a", "--method", "thumbnails+sequence") == 0
    assert retrieve(*laps, tmp_path / "b", "--method", "thumbnails+sequence") == 0

    order = np.argsort(easts)
    expected = np.load(tmp_path / "b/similarity.npy")[np.ix_(order, order)]
    assert np.allclose(np.load(tmp_path / "a/similarity.npy"), expected, atol=1e-4)


def test_an_earlier_runs_page_does_not_pass_for_this_ones(laps, tmp_path):
    options = ["--truth", "same-index", "--method", "thumbnails"]
    assert retrieve(*laps, tmp_path / "out", *options, "--method", "thumbnails+pca2") == 0
    assert (tmp_path / "out/comparison.html").exists()
    assert retrieve(*laps, tmp_path / "out", *options) == 0
    assert not (tmp_path / "out/comparison.html").exists()


def test_compare_keeps_a_verified_ranking_out_of_the_descriptors_mean():
    def run(stage, at_one):
        retrieval = {"stage": stage, "recall_at_k": {"1": at_one}}
        return comparison.Scored(Path(stage), {"retrieval": retrieval})

    table = comparison.table_of_runs([run("descriptor", 0.25), run("verified", 1.0)])
    assert [row[-1] for row in table[1:3]] == ["descriptor", "verified"]
    assert [float(row[1]) for row in table[1:]] == [0.25, 1, 0.25, 0.25, 0.25]


def test_compare_gives_each_methods_mean_best_and_worst_over_data_sets(laps, tmp_path, capsys):
    options = ["--method", "thumbnails", "--method", "thumbnails+pca2", "--truth", "same-index"]
    assert retrieve(*laps, tmp_path / "there", *options) == 0
    assert retrieve(*laps[::-1], tmp_path / "back", *options) == 0
    runs = sorted(tmp_path.glob("*/thumbnails*"))
    capsys.readouterr()
    assert vpr("compare", *runs, "--out", tmp_path / "page.html") == 0

    areas = [metrics(run)["retrieval"]["multi_match"]["area"] for run in runs if "pca" in run.name]
    lines = capsys.readouterr().out.splitlines()
    found = [float(line.split("|")[-3]) for line in lines if line.startswith("| thumbnails+pca2")]
    assert found == pytest.approx([np.mean(areas), max(areas), min(areas)], abs=1e-3)
    # Two plots for each data set, and two over both.
    assert len(Page((tmp_path / "page.html").read_text()).sources) == 6

    (tmp_path / "mine.html").write_text("my own")
    assert vpr("compare", *runs, "--out", tmp_path / "mine.html") == 2
    assert (tmp_path / "mine.html").read_text() == "my own"


@pytest.mark.data
def test_a_bag_is_a_set_too(tmp_path):
    bag = DATA / "rtabmap_samples/bag"
    queries = write_images(tmp_path / "queries", real_frames("rtabmap_samples")[7:9])
    assert retrieve(bag, queries, tmp_path / "out", "--method", "thumbnails") == 0
    assert pairs(tmp_path / "out/best_matches.csv") == {("0.bmp", "bag#7"), ("1.bmp", "bag#8")}


@pytest.mark.data
@pytest.mark.slow
def test_gardens_point_beats_hdc_delf_under_the_tutorials_protocol(tmp_path):
    frames = real_frames("gardens_night")
    day = write_images(tmp_path / "day", frames[:200])
    night = write_images(tmp_path / "night", frames[200:])
    protocol = ["--truth", "same-index", "--hard-frames", 0, "--tolerance-frames", 8]
    assert retrieve(day, night, tmp_path / "out", *protocol, "--max-false", 0) == 0

    similarity = np.load(tmp_path / "out/similarity.npy")
    apart = abs(np.subtract.outer(np.arange(200), np.arange(199)))
    counts = (apart == 0) | (apart > 8)
    precision, recall, _ = precision_recall_curve(apart[counts] == 0, similarity[counts])
    best = np.where(counts, similarity, -np.inf).argmax(axis=0)
    expected = [auc(recall, precision), recall[precision == 1].max(), np.mean(best == range(199))]

    found = metrics(tmp_path / "out")
    curve = found["retrieval"]["multi_match"]
    at_one = found["retrieval"]["recall_at_k"]["1"]
    assert [curve["area"], curve["recall_at_100_precision"], at_one] == pytest.approx(expected)
    assert all(np.greater(expected, [0.74, 0.36, 0.85]))
    assert found["recall"] > 0.25
    drawn = found["precision_by_recall"]["multi_match"]
    assert auc(np.linspace(0, 1, 101), drawn) == pytest.approx(curve["area"], abs=0.01)


@pytest.mark.data
@pytest.mark.slow
def test_one_wing_of_a_building_is_not_taken_for_its_twin(tmp_path):
    frames = real_frames("courthouse")
    first, second = frames[:124], frames[124:]
    sets = write_images(tmp_path / "first", first), write_images(tmp_path / "second", second)
    assert retrieve(*sets, tmp_path / "out") == 0

    closures = {
        (second[int(Path(query).stem)].stamp_ns, first[int(Path(match).stem)].stamp_ns)
        for query, match in pairs(tmp_path / "out/closures.csv")
    }
    assert len(closures) >= 10
    assert closures <= allowed_pairs("courthouse")


@pytest.mark.data
@pytest.mark.slow
def test_the_table_of_methods_has_every_step():
    printed = benchmark("methods", DATA / "rtabmap_samples")

    table = re.findall(r"^\| ([a-z0-9+]+) \| \S+ \S+ (\S+) \|", printed, re.M)
    recall_at_one = {method: float(recall) for method, recall in table}
    named = set(re.findall("[a-z]+", " ".join(recall_at_one)))
    assert named == set(STEPS) - {"plugin"}
    assert recall_at_one["grid"] > 0.8 > recall_at_one["thumbnails"]


@pytest.mark.data
@pytest.mark.slow
def test_look_alike_floors_and_mirror_images_are_no_closures(tmp_path):
    floors = real_frames("tower_floors")
    route = real_frames("gardens_night")[:40]
    mirrored = [replace(each, image=lambda of=each: of.image()[:, ::-1]) for each in route]
    database = write_images(tmp_path / "database", floors[:213] + route)
    queries = write_images(tmp_path / "queries", floors[227:] + mirrored)
    assert retrieve(database, queries, tmp_path / "out") == 0
    assert not pairs(tmp_path / "out/closures.csv")
