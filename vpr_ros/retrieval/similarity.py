"""Runs the steps of a method."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vpr_ros.config import Config
from vpr_ros.features.appearance import quantize, unit
from vpr_ros.maps.place_map import new_tree
from vpr_ros.retrieval import descriptors, refinement, vectors
from vpr_ros.retrieval.decisions import Decisions, decide
from vpr_ros.retrieval.extraction import ImageSet
from vpr_ros.retrieval.method import Method
from vpr_ros.retrieval.proving import is_proven


@dataclass(frozen=True)
class _Described:
    """Both sets by one descriptor, and how its descriptions compare."""

    database: Any
    queries: Any
    compare: Callable[[Any, Any], np.ndarray] = vectors.cosines

    def each(self, step: Callable[[np.ndarray], np.ndarray]) -> "_Described":
        return replace(self, database=step(self.database), queries=step(self.queries))


class Comparer:
    """Compares the usable images of two sets. Methods with the same descriptor share its work."""

    def __init__(self, database: ImageSet, queries: ImageSet, config: Config) -> None:
        self.database = database
        self.queries = queries
        self._config = config
        self._described = functools.cache(self._describe)

    def similarity(self, method: Method) -> np.ndarray:
        sizes = method.sizes
        described = [self._prepared(name, method) for name in method.descriptors]
        matrix = refinement.combined([_across(each, method) for each in described])

        if "intra" in method:
            in_database = [each.compare(each.database, each.database) for each in described]
            in_queries = [each.compare(each.queries, each.queries) for each in described]
            matrix = refinement.with_neighbours(
                matrix,
                refinement.combined(in_database),
                refinement.combined(in_queries),
                sizes["intra"],
            )
        if "rerank" in method:
            matrix = refinement.reranked(matrix, *self.local_patches, sizes["rerank"])
        if "seqslam" in method:
            matrix = refinement.seqslam(matrix, sizes["seqslam"])
        return matrix.astype(np.float32, copy=False)

    def decisions(
        self, method: Method, similarity: np.ndarray, threshold: float | None = None
    ) -> Decisions:
        """With the step `verify`, a closure must be convincing, and then be proven."""
        if "verify" not in method:
            return decide(similarity, threshold)
        decisions = decide(similarity, threshold, self.local_patches)
        of_database, of_queries = self.local_patches
        is_closure = decisions.is_closure.copy()
        for query in np.flatnonzero(is_closure):
            match = decisions.best[query]
            is_closure[query] = is_proven(
                replace(self.queries.views[query], patches=of_queries[query]),
                replace(self.database.views[match], patches=of_database[match]),
            )
        return replace(decisions, is_closure=is_closure)

    @functools.cached_property
    def local_patches(self) -> tuple[np.ndarray, np.ndarray]:
        """The database's and the queries', without their set's mean, as local matching wants."""
        database, queries = vectors.centred_sets(self.database.patches, self.queries.patches)
        return quantize(database), quantize(queries)

    def _prepared(self, name: str, method: Method) -> _Described:
        described = self._described(name, method.sizes[name])
        return described if name == "tree" else _after_vector_steps(described, method)

    def _describe(self, name: str, size: int) -> _Described:
        database = self.database
        queries = self.queries
        if name == "tree":
            return _Described(database.words, queries.words, self._tree_scores)
        if name == "thumbnails":
            return _Described(database.thumbnails, queries.thumbnails, vectors.negated_differences)
        if name == "plugin":
            return _Described(database.plugin, queries.plugin).each(unit)

        patches = _Described(database.patches, queries.patches)
        if name == "vlad":
            words = descriptors.vlad_words(database.patches, size)
            return patches.each(lambda each: unit(descriptors.vlad(each, words)))
        aggregate = {"grid": descriptors.grid, "hdc": descriptors.hdc}[name]
        return patches.each(lambda each: unit(aggregate(each)))

    def _tree_scores(self, database: list[np.ndarray], queries: list[np.ndarray]) -> np.ndarray:
        tree, _ = new_tree(self._config)
        for words in database:
            tree.add(words)
        tree.refresh()

        matrix = np.zeros((len(database), len(queries)), np.float32)
        for query, words in enumerate(queries):
            found, scores = tree.search(words, len(database))
            matrix[found, query] = scores
        return matrix


def _after_vector_steps(described: _Described, method: Method) -> _Described:
    sizes = method.sizes
    everything = np.concatenate([described.database, described.queries])
    if "standardize" in method:
        described = described.each(lambda each: vectors.standardized(each, everything))
    if "clusters" in method:
        described = described.each(
            lambda each: vectors.standardized_by_cluster(each, everything, sizes["clusters"])
        )
    if "pca" in method:
        reduced = vectors.principal_components(described.database, described.queries, sizes["pca"])
        described = _Described(*reduced, described.compare)
    if "random" in method:
        described = described.each(lambda each: vectors.randomly_projected(each, sizes["random"]))
    if "sequence" in method:
        described = described.each(lambda each: vectors.sequences(each, sizes["sequence"]))
    return described


def _across(described: _Described, method: Method) -> np.ndarray:
    has_vectors = isinstance(described.database, np.ndarray)
    if "classifier" in method and has_vectors:
        return vectors.cosines(vectors.place_classifiers(described.database), described.queries)
    return described.compare(described.database, described.queries)
