import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vpr_ros.core.errors import ConfigError
from vpr_ros.features.appearance import DESCRIPTOR_SIZE, projection, quantize, unit
from vpr_ros.index.descriptor_index import EXACT_UP_TO, DescriptorIndex
from vpr_ros.index.vocabulary import Vocabulary
from vpr_ros.index.vocabulary_tree import Scoring, VocabularyTree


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
