from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vpr_ros.config import Config
from vpr_ros.core.errors import ConfigError
from vpr_ros.features.appearance import DESCRIPTOR_SIZE, projection, quantize, unit
from vpr_ros.index import vocabulary_tree
from vpr_ros.index.descriptor_index import EXACT_UP_TO, DescriptorIndex
from vpr_ros.index.postings import most_voted
from vpr_ros.index.scoring import Scoring
from vpr_ros.index.vocabulary import Vocabulary
from vpr_ros.index.vocabulary_tree import VocabularyTree
from vpr_ros.maps.place_map import new_tree


def random_images(seed, count=25):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 256, (rng.integers(0, 60), 6), np.uint8) for _ in range(count)]


def histogram(vocabulary, descriptors):
    """Walks each descriptor down the tree on its own, from the stored centres."""
    state = vocabulary.state()
    counts = np.zeros(len(vocabulary))
    for descriptor in descriptors.astype(int):
        node = 0
        while state["split_of"][node]:
            split = state["split_of"][node] - 1
            distances = ((state["centres"][split] - descriptor) ** 2).sum(1)
            node = split * vocabulary.branching + 1 + distances.argmin()
            counts[node] += 1
    return counts


def dense_scores(vocabulary, weights, norm, images, query):
    vectors = np.array([histogram(vocabulary, image) * weights for image in [query, *images]])
    lengths = np.linalg.norm(vectors, norm, axis=1, keepdims=True)
    vectors /= np.maximum(lengths, 1e-12)
    distances = (np.abs(vectors[1:] - vectors[0]) ** norm).sum(1)
    both_have_words = lengths[1:, 0] * lengths[0] > 0
    return np.where(both_have_words, 1 - distances / 2, 0)


def sparse_scores(tree, query):
    images, found = tree.search(query, len(tree))
    scores = np.zeros(len(tree))
    scores[images] = found
    return scores


scorings = st.builds(
    Scoring,
    norm=st.sampled_from([1, 2]),
    weighted=st.booleans(),
    leaf_limit=st.sampled_from([6, 99]),
    inner_limit=st.sampled_from([0, 8, 99]),
)


@given(st.integers(0, 999), scorings, st.integers(2, 5), st.integers(1, 5), st.booleans())
def test_scores_equal_a_dense_computation(seed, scoring, branching, depth, grows):
    query, *images = random_images(seed)
    if grows:
        vocabulary = Vocabulary(branching, depth, 6)
    else:
        vocabulary = Vocabulary.train(np.concatenate(images), branching, depth)
    tree = VocabularyTree(vocabulary, scoring, 6 if grows else None)
    for image in images:
        tree.add(image)
    expected = dense_scores(vocabulary, tree.weights, scoring.norm, images, query)
    assert sparse_scores(tree, query) == pytest.approx(expected, abs=1e-6)

    seen_in = sum(histogram(vocabulary, image) > 0 for image in images)
    limits = np.where(vocabulary.state()["split_of"] == 0, scoring.leaf_limit, scoring.inner_limit)
    weights = np.log(len(images) / np.maximum(seen_in, 1)) if scoring.weighted else 1
    is_listed = (seen_in > 0) & (seen_in <= np.minimum(limits, scoring.leaf_limit))
    weights = np.where(is_listed, weights, 0)
    assert tree.weights == pytest.approx(weights, abs=0.4)

    tree.refresh()
    expected = dense_scores(vocabulary, weights, scoring.norm, images, query)
    assert sparse_scores(tree, query) == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 999), st.integers(0, 150))
def test_a_budget_leaves_out_the_commonest_words(seed, budget):
    query, *images = random_images(seed)
    vocabulary = Vocabulary(3, 4, 6)
    tree = VocabularyTree(vocabulary, Scoring(), split_at=6, budget=budget)
    for image in images:
        tree.add(image)
    counts = np.array([histogram(vocabulary, image) for image in [query, *images]])
    seen_in = (counts[1:] > 0).sum(0)
    vectors = counts * tree.weights
    vectors /= np.maximum(vectors.sum(1, keepdims=True), 1e-12)
    read = sorted(np.flatnonzero(vectors[0]), key=lambda node: seen_in[node])
    while seen_in[read].sum() > budget:
        read.pop()
    expected = np.minimum(vectors[1:], vectors[0])[:, read].sum(1)
    assert sparse_scores(tree, query) == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 999), st.integers(0, 30), st.sampled_from([1, 2]), st.integers(0, 30))
def test_a_large_tree_scores_the_images_that_share_most_words(seed, budget, norm, before):
    query, *images = random_images(seed)
    vocabulary = Vocabulary(3, 4, 6)
    tree = VocabularyTree(vocabulary, Scoring(norm), split_at=6, budget=budget)
    for image in images:
        tree.add(image)
    allowed = np.random.default_rng(seed).random(len(images)) < 0.7
    with patch.multiple(vocabulary_tree, _VOTE_FROM=0, _VOTES_PER_SCORE=7, _SPARE_IMAGES=0):
        found, scores = tree.search(query, 3, before, allowed)

    counts = np.array([histogram(vocabulary, image) for image in [query, *images]])
    seen_in = (counts[1:] > 0).sum(0)
    vectors = counts * tree.weights
    vectors /= np.maximum(np.linalg.norm(vectors, norm, axis=1, keepdims=True), 1e-12)
    read = sorted(np.flatnonzero(vectors[0]), key=lambda node: seen_in[node])
    is_over_budget = seen_in[read].sum() > budget
    while seen_in[read].sum() > 7 * budget:
        read.pop()
    combine = np.minimum if norm == 1 else np.multiply
    expected = combine(vectors[1:], vectors[0])[:, read].sum(1)
    assert scores == pytest.approx(expected[found], abs=1e-6)
    assert scores.tolist() == sorted(scores, reverse=True)

    shared_weight = (counts[1:, read] > 0) @ tree.weights[read]
    merit = shared_weight if is_over_budget else expected
    merit[~allowed] = 0
    merit[before:] = 0
    best = np.sort(merit[merit > 0])[-3:]
    assert np.sort(merit[found]) == pytest.approx(best, rel=0.01, abs=0.02)  # Votes are rounded.


def test_votes_find_a_place_that_shares_only_commoner_words(monkeypatch):
    words = np.arange(256, dtype=np.uint8)[:, None]
    vocabulary = Vocabulary.train(np.repeat(words, 2, axis=0), 16, 2)
    tree = VocabularyTree(vocabulary, Scoring(inner_limit=0), split_at=None, budget=20)
    rare = words[:20]
    common = words[20:60]
    for word in [*rare, *common]:
        tree.add(word[None])
    tree.add(common)
    tree.refresh()
    place = len(tree) - 1
    assert place not in tree.search(words[:60], len(tree))[0]

    monkeypatch.setattr(vocabulary_tree, "_VOTE_FROM", len(tree))
    found, scores = tree.search(words[:60], 1)
    assert found == [place]
    common_weight = len(common) * np.log(len(tree) / 2)
    rare_weight = len(rare) * np.log(len(tree))
    assert scores == pytest.approx([common_weight / (common_weight + rare_weight)])


@given(st.integers(0, 999), st.integers(0, 500), st.integers(1, 20), st.sampled_from([2, 9, 2**16]))
def test_the_most_voted_are_those_of_a_full_sort(seed, image_count, count, ceiling):
    votes = np.random.default_rng(seed).integers(0, ceiling, image_count, np.uint16)
    found = most_voted(votes, count)
    assert len(set(found)) == len(found)
    assert votes[found].tolist() == sorted(votes[votes > 0], reverse=True)[:count]


@pytest.mark.parametrize(
    ("stored_limit", "limit", "serves"),
    [(50, 99, True), (99, 50, True), (3, 3, True), (3, 99, False), (99, 3, False)],
)
def test_a_state_serves_any_limit_that_stops_the_same_words(stored_limit, limit, serves):
    images = random_images(0)
    stored, built, restored = (
        VocabularyTree(Vocabulary(3, 4, 6), Scoring(leaf_limit=each), split_at=6)
        for each in (stored_limit, limit, limit)
    )
    for image in images:
        stored.add(image)
        built.add(image)
    restored.restore(stored.state())
    assert len(restored) == (len(images) if serves else 0)

    for image in images[len(restored) :]:
        restored.add(image)
    expected = sparse_scores(built, images[3])
    assert expected.any()
    assert sparse_scores(restored, images[3]).tolist() == expected.tolist()


def test_the_default_tree_looks_for_the_cache_that_maps_of_format_1_hold():
    _, settings = new_tree(Config())
    assert settings == ["Scoring(norm=1, weighted=True, leaf_limit=4000, inner_limit=100)", "10^5"]


def test_a_restored_tree_goes_on_as_the_original_does():
    images = random_images(0, 60)
    original = VocabularyTree(Vocabulary(3, 4, 6), Scoring(), split_at=6)
    restored = VocabularyTree(Vocabulary(3, 4, 6), Scoring(), split_at=6)
    for image in images[:20]:
        original.add(image)
    restored.restore({name: array.copy() for name, array in original.state().items()})
    for image in images[20:]:
        original.add(image)
        restored.add(image)
    assert original.vocabulary.leaf_count > 50
    expected = sparse_scores(original, images[3])
    assert sparse_scores(restored, images[3]).tolist() == expected.tolist()
    assert restored.search(images[3], 1)[0] == [3]
    assert max(restored.search(images[30], 5, before=25)[0]) < 25


def test_a_vocabulary_file_is_checked(tmp_path):
    descriptors = np.concatenate(random_images(1))
    vocabulary = Vocabulary.train(descriptors, 4, 3)
    vocabulary.save(tmp_path / "words", "sift")
    loaded = Vocabulary.load(tmp_path / "words", "sift")
    assert (loaded.paths(descriptors) == vocabulary.paths(descriptors)).all()
    with pytest.raises(ConfigError, match="trained on sift"):
        Vocabulary.load(tmp_path / "words", "orb")
    (tmp_path / "cut").write_bytes((tmp_path / "words").read_bytes()[:300])
    with pytest.raises(ConfigError, match="not a readable"):
        Vocabulary.load(tmp_path / "cut", "sift")
    np.savez(
        tmp_path / "few.npz",
        features="sift",
        **vocabulary.state() | {"centres": np.zeros((2, 4, 6), np.uint8)},
    )
    with pytest.raises(ConfigError, match="do not fit"):
        Vocabulary.load(tmp_path / "few.npz", "sift")


@pytest.mark.parametrize("count", [50, EXACT_UP_TO + 1, 40_000])
def test_the_index_finds_what_an_exact_search_does(count):
    rng = np.random.default_rng(count)
    stored = quantize(rng.standard_normal((count, DESCRIPTOR_SIZE), np.float32))
    index = DescriptorIndex()
    for part in np.array_split(stored, 7):
        index.add(part)
    directions = unit(stored)
    for row in rng.integers(0, count, 10):
        query = quantize(directions[row] + 1.5 * unit(rng.standard_normal(DESCRIPTOR_SIZE)))
        rows, scores = index.search(query, 5, count)
        assert rows[0] == (directions @ unit(query)).argmax() == row
        assert scores == pytest.approx(directions[rows] @ unit(query), abs=1e-5)
        assert (index.search(query, 5, row)[0] < row).sum() == min(5, row)


def test_the_projection_that_stored_maps_depend_on_is_orthonormal():
    matrix = projection(384, 128)
    assert matrix.T @ matrix == pytest.approx(np.eye(128), abs=1e-5)
