"""The experiments of Nistér and Stewénius (2006), on images that show each object four times."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core.libraries import tune_process
from vpr_ros.features.local import Extractor, LocalFeatures, to_grey, working_image
from vpr_ros.index.postings import MAX_IMAGES
from vpr_ros.index.scoring import Scoring
from vpr_ros.index.vocabulary import Vocabulary
from vpr_ros.index.vocabulary_tree import VocabularyTree
from vpr_ros.maps.place_map import SPLIT_AT, TREE_FEATURES

_VIEWS_PER_OBJECT = 4
_LEAVES_ONLY = Scoring(leaf_limit=MAX_IMAGES, inner_limit=0)  # and no stop list


@dataclass(frozen=True)
class _Experiment:
    """A vocabulary's shape (k and L in the paper), and what is tried on it beside _LEAVES_ONLY."""

    branching: int
    depth: int
    other_scorings: dict[str, Scoring] = field(default_factory=dict)


_OTHER_NORM_AND_WEIGHTS = {
    "L2, weights, leaves": replace(_LEAVES_ONLY, norm=2),
    "L1, no weights, leaves": replace(_LEAVES_ONLY, weighted=False),
}
_ALL_LEVELS = {"L1, weights, all levels": replace(_LEAVES_ONLY, inner_limit=MAX_IMAGES)}
_EXPERIMENTS = {
    "sift": [
        _Experiment(branching=10, depth=4, other_scorings=_OTHER_NORM_AND_WEIGHTS),
        _Experiment(branching=10, depth=2),
        _Experiment(branching=10, depth=3),
        _Experiment(branching=10, depth=5, other_scorings=_ALL_LEVELS),
        # About as many leaves as the first, with fewer and with more branches.
        _Experiment(branching=3, depth=8),
        _Experiment(branching=22, depth=3),
    ],
    "mser": [_Experiment(branching=10, depth=4)],
    "orb": [_Experiment(branching=10, depth=4)],
}
# The defaults of the parameters tree_branching and tree_depth.
_ONLINE_BRANCHING = 10
_ONLINE_DEPTH = 5


def run(setup: Setup) -> None:
    tune_process()
    print(
        "\nScore: how many of an object's 4 images are among the top 4 for one of them. "
        "Trained on these same images."
    )
    print_table(["Features", "k", "L", "Leaves", "Scoring", "Score"], _rows(setup))


def _rows(setup: Setup) -> Iterator[list[object]]:
    images = [working_image(to_grey(frame.image())) for frame in setup.frames()]
    for kind, experiments in _EXPERIMENTS.items():
        extract = Extractor(kind, TREE_FEATURES)
        descriptor_sets = [LocalFeatures(extract(image)).descriptors for image in images]

        for experiment in experiments:
            for name, tree in _trained_trees(experiment, descriptor_sets):
                yield _row(kind, name, tree, descriptor_sets)

        if kind == "sift":
            dimension = descriptor_sets[0].shape[1]
            vocabulary = Vocabulary(_ONLINE_BRANCHING, _ONLINE_DEPTH, dimension)
            tree = VocabularyTree(vocabulary, Scoring(), SPLIT_AT)
            yield _row(kind, "the default: grown online", tree, descriptor_sets)


def _trained_trees(
    experiment: _Experiment, descriptor_sets: list[np.ndarray]
) -> Iterator[tuple[str, VocabularyTree]]:
    """An empty tree for each scoring, with its name. They share one fixed vocabulary."""
    descriptors = np.concatenate(descriptor_sets)
    vocabulary = Vocabulary.train(descriptors, experiment.branching, experiment.depth)
    scorings = {"L1, weights, leaves": _LEAVES_ONLY, **experiment.other_scorings}
    for name, scoring in scorings.items():
        yield name, VocabularyTree(vocabulary, scoring, split_at=None)


def _row(
    kind: str, name: str, tree: VocabularyTree, descriptor_sets: list[np.ndarray]
) -> list[object]:
    for descriptors in descriptor_sets:
        tree.add(descriptors)
    tree.refresh()

    vocabulary = tree.vocabulary
    score = _score(tree, descriptor_sets)
    return [kind, vocabulary.branching, vocabulary.depth, vocabulary.leaf_count, name, score]


def _score(tree: VocabularyTree, descriptor_sets: list[np.ndarray]) -> float:
    right_counts = []
    for number, descriptors in enumerate(descriptor_sets):
        found, _ = tree.search(descriptors, _VIEWS_PER_OBJECT)
        shown_object = number // _VIEWS_PER_OBJECT
        found_objects = found // _VIEWS_PER_OBJECT
        right_counts.append(np.count_nonzero(found_objects == shown_object))
    return float(np.mean(right_counts))
