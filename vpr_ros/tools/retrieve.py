"""Runs methods of retrieval on a database and queries."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame
from vpr_ros.evaluation.image_sets import ImageSets
from vpr_ros.evaluation.matches import Matches
from vpr_ros.evaluation.retrieval_files import Retrieved
from vpr_ros.io.options import Recording
from vpr_ros.retrieval.extraction import Extraction, ImageSet
from vpr_ros.retrieval.method import Method
from vpr_ros.retrieval.similarity import Comparer

_NOTED_FAULTS = 5  # images of a set; more would bury the summary


class Retriever:
    def __init__(
        self,
        sets: ImageSets,
        methods: Sequence[Method],
        config: Config,
        read: Callable[[Recording], Iterable[Frame]],
    ) -> None:
        """Reads both sets with `read`, once for all the methods."""
        frames = sets.frames
        extraction = Extraction(config, set().union(*(method.needs for method in methods)))
        database = extraction(read(sets.database), frames.database)
        notes = _notes(sets.database, database, frames.database_names)
        queries = extraction(read(sets.queries), frames.queries)
        notes += _notes(sets.queries, queries, frames.query_names)

        self._frames = frames
        self._comparer = Comparer(database, queries, config)
        self.info: dict[str, Any] = {
            "database": str(sets.database.path.absolute()),
            "input": str(sets.queries.path.absolute()),
            "notes": notes,
            "device": extraction.device,
        }

    def retrieve(self, method: Method, threshold: float | None = None) -> Retrieved:
        comparer = self._comparer
        of_usable = comparer.similarity(method)
        decisions = comparer.decisions(method, of_usable, threshold)

        rows = comparer.database.usable
        columns = comparer.queries.usable
        shape = (len(self._frames.database), len(self._frames.queries))
        similarity = np.full(shape, np.nan, np.float32)
        similarity[np.ix_(rows, columns)] = of_usable
        best = Matches(columns, rows[decisions.best], of_usable.max(axis=0))
        return Retrieved(self._frames, similarity, decisions.threshold, best, decisions.is_closure)


def _notes(recording: Recording, images: ImageSet, names: Sequence[str]) -> list[str]:
    """Raises InputError if no image is usable."""
    faults = [f"{names[number]} is left out: {why}" for number, why in images.faults.items()]
    if not len(images.usable):
        raise InputError(f"{recording.path} has no usable image: {faults[0]}")
    notes = [*recording.notes, *faults[:_NOTED_FAULTS]]
    if len(faults) > _NOTED_FAULTS:
        notes.append(f"in all, {len(faults)} images of {recording.path} are left out")
    return notes
