"""Every step of `vpr retrieve`, on sequences with two passes."""

from dataclasses import dataclass

import numpy as np

from benchmarks.passes import compared, passes_of, scored
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.evaluation.truth.labels import HARD, WRONG
from vpr_ros.retrieval.extraction import Extraction
from vpr_ros.retrieval.method import DEFAULT, Method
from vpr_ros.retrieval.similarity import Comparer

_METHODS = (
    "thumbnails",
    "thumbnails+seqslam",
    "tree",
    "grid",
    "grid+standardize",
    "grid+clusters",
    "grid+standardize+pca32",
    "grid+standardize+random128",
    "grid+standardize+sequence",
    "grid+standardize+classifier",
    "grid+standardize+intra",
    "grid+standardize+rerank",
    "grid+standardize+seqslam",
    "hdc+standardize",
    "vlad+standardize",
    "hdc+vlad+standardize",
    "hdc+vlad+standardize+classifier",
    DEFAULT,
)
_WITH_A_PLUGIN = ("plugin", "plugin+standardize")


@dataclass(frozen=True)
class _Figures:
    ranking: tuple[float, float, float]  # area, recall at 100% precision, and recall@1
    recall: float  # of the closures
    false_closures: int


def run(setup: Setup) -> None:
    has_plugin = setup.config.global_descriptor not in ("dinov2", "none")
    methods = [Method.parse(text) for text in _METHODS + (_WITH_A_PLUGIN if has_plugin else ())]
    extraction = Extraction(setup.config, set().union(*(method.needs for method in methods)))

    columns = []
    for folder, recording in setup.recordings.items():
        comparer, labels = compared(passes_of(folder, recording), extraction, setup.config)
        columns.append([_figures(method, comparer, labels) for method in methods])

    print(
        "\nEach cell has the multi-match curve's area, its recall at 100% precision, and recall@1. "
        "The last column has the closures' mean recall, and how many are false."
    )
    header = ["Method", *(folder.name for folder in setup.recordings), "Mean", "Closures"]
    print_table(header, map(_row, methods, zip(*columns, strict=True)))


def _figures(method: Method, comparer: Comparer, labels: np.ndarray) -> _Figures:
    similarity = comparer.similarity(method)
    retrieval = scored(similarity, labels)
    curve = retrieval.curves["multi_match"].figures()
    at_one = retrieval.recall_at_k["recall_at_k"]["1"]

    decisions = comparer.decisions(method, similarity)
    is_wrong = labels[decisions.best, np.arange(labels.shape[1])] == WRONG
    is_revisit = (labels == HARD).any(axis=0)
    return _Figures(
        ranking=(curve["area"], curve["recall_at_100_precision"], at_one),
        recall=float((decisions.is_closure & ~is_wrong)[is_revisit].mean()),
        false_closures=int((decisions.is_closure & is_wrong).sum()),
    )


def _row(method: Method, by_sequence: tuple[_Figures, ...]) -> list[object]:
    rankings = [figures.ranking for figures in by_sequence]
    rankings.append(np.mean(rankings, axis=0))
    cells = [" ".join(f"{value:.2f}" for value in ranking) for ranking in rankings]
    recall = np.mean([figures.recall for figures in by_sequence])
    false_closures = sum(figures.false_closures for figures in by_sequence)
    return [method, *cells, f"{recall:.2f}, {false_closures}"]
