"""`vpr retrieve` in the protocol of Schubert et al.'s tutorial, on two passes of one route.

The image with the same number must match, and those near it are ignored.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.passes import compared, passes_of, scored
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.evaluation.truth.labels import HARD, SOFT, WRONG
from vpr_ros.retrieval.extraction import Extraction
from vpr_ros.retrieval.method import DEFAULT, Method

_IGNORED_WITHIN = 8  # images, as in the tutorial


def run(setup: Setup) -> None:
    header = ["Sequence", "Area", "Recall at 100% precision", "Recall@1"]
    print_table(header, (_row(setup, folder) for folder in setup.recordings))


def _row(setup: Setup, folder: Path) -> list[object]:
    passes = passes_of(folder, setup.recordings[folder])
    rows, columns = np.indices(passes.labels.shape)
    apart = abs(rows - columns)
    labels = np.select([apart == 0, apart <= _IGNORED_WITHIN], [HARD, SOFT], WRONG)

    method = Method.parse(DEFAULT)
    extraction = Extraction(setup.config, method.needs)
    comparer, labels = compared(replace(passes, labels=labels), extraction, setup.config)
    retrieval = scored(comparer.similarity(method), labels)
    curve = retrieval.curves["multi_match"].figures()
    at_one = retrieval.recall_at_k["recall_at_k"]["1"]
    return [folder.name, curve["area"], curve["recall_at_100_precision"], at_one]
