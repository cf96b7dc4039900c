"""From a retraction to the map, the pose graph, the run's files and their score."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from paths import ROOT
from retracting import decide_and_retract
from run_folders import write_csv, write_run
from sequences import rows, simulated

from vpr_ros import LoopDetector
from vpr_ros.core.errors import InputError
from vpr_ros.decision.decider import Decider
from vpr_ros.evaluation import TruthOptions, evaluate_run, summary
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.merge import merge
from vpr_ros.tools.offline import OfflineRun


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(Decider, "decide", decide_and_retract)
    return shutil.copy(ROOT / "test/maps/format_2.vpr", tmp_path / "map")


def test_a_run_keeps_a_retracted_closure_in_its_table_and_nowhere_else(stored, tmp_path):
    with LoopDetector(map_path=stored) as detector:
        run = OfflineRun(detector)
        run.feed(simulated()[40:44])
        run.write(OutputFolder(tmp_path / "run", RUN_FILES, []), "", [])
    table = rows(tmp_path / "run/closures.csv")
    retracted = [row for row in table if row["retracted"] == "1"]
    assert list(table[0])[-3:] == ["covariance", "probability", "retracted"]
    assert 0 < len(retracted) == len(run.retractions) < len(table) == len(run.closures)
    assert all(0 < float(row["probability"]) <= 1 for row in table)
    assert list(rows(tmp_path / "run/candidates.csv")[0])[-2:] == ["score", "probability"]

    lines = [line.split() for line in (tmp_path / "run/graph.g2o").read_text().splitlines()]
    edges = {(line[1], line[2]) for line in lines if line[0].startswith("EDGE")}
    for row in table:
        is_in_graph = (row["match_keyframe"], row["query_keyframe"]) in edges
        assert is_in_graph == (row["retracted"] == "0" and row["pose_kind"] == "metric")
    with closing(MapFile(stored, writable=False)) as file:
        assert file.retracted_count == len(retracted)
        assert file.closure_count == 4 + len(table) - len(retracted)


def test_the_poses_that_a_retracted_closure_shaped_are_made_anew(stored):
    with LoopDetector(map_path=stored) as detector:
        for frame in simulated()[40:43]:
            detector.process(frame)
        detector.optimize()
        assert len(detector.places.file.poses) == 11
        elsewhere = replace(simulated()[43], image=simulated()[20].image, depth=None)
        assert detector.process(elsewhere).retractions
        assert len(detector.places.file.poses) == 8


def test_a_merge_counts_only_the_closures_that_stand(stored, tmp_path):
    found = merge([stored, ROOT / "test/maps/format_1.vpr"], tmp_path / "both")
    with closing(MapFile(tmp_path / "both", writable=False)) as file:
        assert file.retracted_count
        assert file.closure_count == 4 + 4 + found


def test_a_retracted_closure_still_counts_as_false(tmp_path):
    stamps = [10**18 + n * 10**11 for n in range(6)]
    truth = write_csv(tmp_path / "truth.csv", "query_stamp_ns,match_stamp_ns", [stamps[4::-4]])
    folder = write_run(tmp_path / "run", stamps)

    def scored(*marks):
        pairs = [(4, 0), (5, 1), (5, 2)]
        table = [[stamps[q], stamps[m], mark] for (q, m), mark in zip(pairs, marks, strict=True)]
        write_csv(folder / "closures.csv", "query_stamp_ns,match_stamp_ns,retracted", table)
        return evaluate_run(folder, str(truth), TruthOptions(), None)

    assert evaluate_run(folder, str(truth), TruthOptions(), None)["retracted_closures"] == 0
    metrics = scored(1, 1, 0)
    assert (metrics["false_closures"], metrics["retracted_closures"]) == (2, 2)
    assert "2 of them retracted, 1 of those false" in summary(metrics)
    with pytest.raises(InputError, match="retracted must be 0 or 1"):
        scored(1, "maybe", 0)
