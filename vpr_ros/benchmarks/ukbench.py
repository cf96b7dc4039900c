"""The experiments of Nistér and Stewénius (2006), on images that show each object four times."""

from collections.abc import Iterator

import numpy as np

from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.execution.libraries import tune_process
from vpr_ros.features.local import Extractor, LocalFeatures, to_grey, working_image
from vpr_ros.index.vocabulary import Vocabulary
from vpr_ros.index.vocabulary_tree import MAX_IMAGES, Scoring, VocabularyTree
from vpr_ros.maps.place_map import SPLIT_AT, TREE_FEATURES

_LEAVES_ONLY = Scoring(leaf_limit=MAX_IMAGES, inner_limit=0)


def run(setup: Setup) -> None:
    tune_process()
    print(
        "\nScore: how many of an object's 4 images are among the top 4 for one of them. Trained on these same images."
    )
    print_table(["Features", "k", "L", "Leaves", "Scoring", "Score"], _experiments(setup))


def _experiments(setup: Setup) -> Iterator[list[object]]:
    images = [working_image(to_grey(frame.image())) for frame in setup.frames()]
    for kind in ("sift", "mser", "orb"):
        extract = Extractor(kind, TREE_FEATURES)
        sets = [LocalFeatures(extract(image)).descriptors for image in images]
        shapes = (
            [(10, 4), (10, 2), (10, 3), (10, 5), (3, 8), (22, 3)] if kind == "sift" else [(10, 4)]
        )
        for k, depth in shapes:
            vocabulary = Vocabulary.train(np.concatenate(sets), k, depth)
            variants = {"L1, weights, leaves": _LEAVES_ONLY}
            if (kind, k, depth) == ("sift", 10, 4):
                variants["L2, weights, leaves"] = Scoring(2, True, MAX_IMAGES, 0)
                variants["L1, no weights, leaves"] = Scoring(1, False, MAX_IMAGES, 0)
            if (kind, k, depth) == ("sift", 10, 5):
                variants["L1, weights, all levels"] = Scoring(1, True, MAX_IMAGES, MAX_IMAGES)
            for name, scoring in variants.items():
                yield [
                    kind,
                    k,
                    depth,
                    vocabulary.leaf_count,
                    name,
                    _score(VocabularyTree(vocabulary, scoring, None), sets),
                ]
        if kind == "sift":
            tree = VocabularyTree(Vocabulary(10, 5, sets[0].shape[1]), Scoring(), SPLIT_AT)
            score = _score(tree, sets)
            yield [kind, 10, 5, tree.vocabulary.leaf_count, "the default: grown online", score]


def _score(tree: VocabularyTree, sets: list[np.ndarray]) -> float:
    for descriptors in sets:
        tree.add(descriptors)
    tree.refresh()
    return float(
        np.mean(
            [
                (tree.search(query, 4)[0] // 4 == number // 4).sum()
                for number, query in enumerate(sets)
            ]
        )
    )
