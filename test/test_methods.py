"""Each step of a retrieval method, against a library or a plain loop."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import median_abs_deviation, norm
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler, normalize

from vpr_ros.config import Config
from vpr_ros.core.errors import ConfigError
from vpr_ros.features.appearance import GRID, PATCH_SIZE, projection, quantize, unit
from vpr_ros.maps.place_map import new_tree
from vpr_ros.retrieval import descriptors, refinement, vectors
from vpr_ros.retrieval.decisions import decide
from vpr_ros.retrieval.extraction import ImageSet
from vpr_ros.retrieval.method import ON_SIMILARITIES, ON_VECTORS, Method
from vpr_ros.retrieval.similarity import Comparer

ROWS, COLUMNS = GRID


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def patches(images, seed=0):
    return unit(noise(images, ROWS * COLUMNS, PATCH_SIZE, seed=seed))


def cosines(a, b):
    return 1 - cdist(a, b, "cosine")


def test_the_grid_averages_patches_under_six_gaussian_windows():
    (image,) = patches(1)
    cells = []
    for cell_row, cell_column in itertools.product(range(2), range(3)):
        total = np.zeros(PATCH_SIZE)
        for row, column in itertools.product(range(ROWS), range(COLUMNS)):
            down = norm.pdf((row + 0.5) / ROWS * 2, cell_row + 0.5, 0.4)
            across = norm.pdf((column + 0.5) / COLUMNS * 3, cell_column + 0.5, 0.4)
            total += down * across * image[row * COLUMNS + column]
        cells.append(total)
    assert np.allclose(descriptors.grid(image[None]), normalize(cells).ravel(), atol=1e-5)


def test_hdc_binds_each_patch_to_its_position_and_bundles_them():
    (image,) = patches(1)
    codes = descriptors.position_codes()
    spread = projection(PATCH_SIZE, codes.shape[1])
    expected = sum((patch @ spread) * code for patch, code in zip(image, codes, strict=True))
    assert np.allclose(descriptors.hdc(image[None]), expected, atol=1e-5)


def test_position_codes_agree_as_much_as_their_shares_of_the_anchors_overlap():
    codes = descriptors.position_codes()[:COLUMNS]  # the first row
    anchors = (np.arange(COLUMNS) + 0.5) / COLUMNS * 4
    expected = (1 - abs(anchors[:, None] - anchors)).clip(min=0)
    assert np.allclose(codes @ codes.T / codes.shape[1], expected, atol=0.06)


def test_vlad_sums_residuals_and_ignores_position():
    images = patches(3)
    words = descriptors.vlad_words(images, 4)
    residuals = np.zeros((4, PATCH_SIZE))
    for patch in images[0]:
        word = np.linalg.norm(words - patch, axis=1).argmin()
        residuals[word] += patch - words[word]

    plain, reversed_ = descriptors.vlad(np.array([images[0], images[0, ::-1]]), words)
    assert np.allclose(plain, normalize(residuals).ravel(), atol=1e-5)
    assert np.allclose(reversed_, plain, atol=1e-5)


def test_vlads_words_are_those_of_k_means_in_any_order_of_the_images():
    centres = unit(noise(3, PATCH_SIZE, seed=1))
    images = centres[np.arange(ROWS * COLUMNS) * 3 // (ROWS * COLUMNS)] + 0.2 * patches(4)
    words = descriptors.vlad_words(images, 3)
    expected = KMeans(3, n_init=3, random_state=0).fit(np.vstack(images)).cluster_centers_
    assert cdist(words, expected).min(axis=0).max() < 1e-4
    assert np.array_equal(descriptors.vlad_words(images[::-1], 3), words)


def test_thumbnails_are_normalized_patch_by_patch_and_compared_by_absolute_differences():
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 64), np.uint8)
    expected = images.astype(float)
    for image, top, left in itertools.product(expected, range(0, 32, 8), range(0, 64, 8)):
        patch = image[top : top + 8, left : left + 8]
        patch[:] = (patch - patch.mean()) / patch.std()

    first, second = (descriptors.thumbnail(image.repeat(3, 0).repeat(3, 1)) for image in images)
    assert np.allclose(first, expected[0].ravel(), atol=1e-5)
    found = vectors.negated_differences(first[None], second[None])
    assert found == pytest.approx(-abs(expected[0] - expected[1]).mean(), rel=1e-5)


def test_a_large_set_is_standardized_as_a_scaler_does():
    group = 3 * noise(2000, 6) + np.arange(6)
    expected = StandardScaler().fit_transform(group) / 1.1  # Each deviation has a tenth added.
    assert np.allclose(vectors.standardized(group, group), expected, atol=0.02)


def test_a_set_of_one_image_keeps_its_direction():
    everything = noise(50, 40)
    alone = vectors.standardized(everything[:1], everything)
    assert cosines(alone, vectors.standardized(everything, everything)).argmax() == 0


def test_each_cluster_of_conditions_is_standardized_by_itself():
    is_night = np.random.default_rng(1).random(300) < 0.3
    mixed = noise(300, 8) + 6 * is_night[:, None]
    found = vectors.standardized_by_cluster(mixed, mixed, 2)
    for members in (is_night, ~is_night):
        assert np.allclose(found[members], vectors.standardized(mixed[members], mixed))


def test_pca_is_fitted_on_the_database_alone():
    database = noise(40, 12) * np.arange(1, 13)
    queries = noise(5, 12, seed=1) + 3
    oracle = PCA(4).fit(database)
    found, found_queries = vectors.principal_components(database, queries, 4)
    expected = oracle.transform(database) @ oracle.transform(queries).T  # whatever the axes' signs
    assert np.allclose(found @ found_queries.T, expected, atol=1e-2)


def test_a_random_projection_keeps_distances():
    points = noise(20, 2048)
    projected = vectors.randomly_projected(points, 512)
    assert projected.shape == (20, 512)
    assert np.allclose(pdist(projected) / pdist(points), (512 / 2048) ** 0.5, rtol=0.12)


def test_a_sequence_descriptor_scores_the_mean_along_the_diagonal():
    database = unit(noise(12, 30))
    queries = unit(noise(9, 30, seed=1))
    single = cosines(database, queries)
    found = vectors.cosines(vectors.sequences(database, 3), vectors.sequences(queries, 3))
    assert found[7, 4] == pytest.approx(np.trace(single[6:9, 3:6]) / 3, abs=1e-5)
    assert found[0, 8] == pytest.approx((single[0, 7] + single[0, 8] + single[1, 8]) / 3, abs=1e-5)


@pytest.mark.parametrize("shape", [(15, 40), (40, 15)])
def test_each_places_classifier_is_a_ridge_regression(shape):
    database = unit(noise(*shape))
    oracle = Ridge(alpha=10, fit_intercept=False).fit(database, np.eye(len(database)))
    assert np.allclose(vectors.place_classifiers(database), oracle.coef_, atol=1e-6)


def test_combined_descriptors_count_alike_whatever_their_scale():
    wide = 50 * noise(30, 20) - 7
    narrow = noise(30, 20, seed=1)
    expected = sum(each / median_abs_deviation(each, axis=None) for each in (wide, narrow))
    ratios = refinement.combined([wide, narrow]) / expected
    assert np.allclose(ratios, np.median(ratios), rtol=1e-3)


def test_refinement_averages_over_the_most_similar_images_of_each_set():
    database = noise(7, 5)
    queries = noise(6, 5, seed=1)
    across = cosines(database, queries)

    def weights(images, index):
        nearest = np.argsort(cdist(images[[index]], images, "cosine")[0])[1:3]
        return [(index, 0.5), (nearest[0], 0.25), (nearest[1], 0.25)]

    found = refinement.with_neighbours(
        across, cosines(database, database), cosines(queries, queries), 2
    )
    for row, column in np.ndindex(across.shape):
        pairs = itertools.product(weights(database, row), weights(queries, column))
        expected = sum(a * b * across[i, j] for (i, a), (j, b) in pairs)
        assert found[row, column] == pytest.approx(expected, abs=1e-6)


def test_reranking_finds_the_same_arrangement_but_only_among_the_best_few():
    database = quantize(patches(12))
    similarity = np.linspace(1, 0, 12, dtype=np.float32)[:, None].repeat(2, axis=1)
    found = refinement.reranked(similarity, database, database[[3, 9]], count=5)
    assert found[:, 0].argmax() == 3
    assert found[:, 1].argmax() < 5
    assert np.array_equal(found[5:], similarity[5:])

    deviation = median_abs_deviation(similarity, axis=None, scale="normal")
    assert found[3, 0] - similarity[3, 0] == pytest.approx(deviation / 0.01, rel=1e-3)


def test_seqslam_takes_the_best_line_through_locally_normalized_scores():
    similarity = noise(50, 30)

    def enhanced(row, column):
        around = similarity[row - 10 : row + 11, column]
        return (similarity[row, column] - around.mean()) / around.std()

    found = refinement.seqslam(similarity, 11)
    for row, column in ((20, 8), (30, 22)):
        lines = [
            np.mean([enhanced(row + round(speed * step), column + step) for step in range(-5, 6)])
            for speed in (0.8, 0.9, 1.0, 1.1, 1.2)
        ]
        assert found[row, column] == pytest.approx(max(lines), abs=1e-4)


def test_the_automatic_threshold_is_passed_by_chance_once_in_a_million():
    similarity = 0.2 + 0.05 * noise(400, 300)
    similarity[np.arange(200), np.arange(200)] = 0.9
    decisions = decide(similarity)
    assert decisions.threshold == pytest.approx(norm.isf(1e-6, 0.2, 0.05), rel=0.01)
    assert decisions.is_closure.tolist() == [True] * 200 + [False] * 100
    assert not decide(similarity, threshold=0.95).is_closure.any()


def test_verification_overrules_the_similarity_both_ways():
    database = quantize(patches(30))
    queries = np.array([database[4], quantize(patches(1, seed=1))[0]])
    similarity = 0.01 * noise(30, 2)
    similarity[4] = 0.03, 0.9
    assert decide(similarity).is_closure.tolist() == [False, True]
    assert decide(similarity, patches=(database, queries)).is_closure.tolist() == [True, False]


def image_set(numbers, seed):
    """Noisy views of numbered places."""

    def seen(places):
        return places[numbers] + 0.1 * places.std() * noise(*places[numbers].shape, seed=seed)

    words = np.random.default_rng(2).integers(0, 256, (24, 150, 128), np.uint8)
    return ImageSet(
        usable=np.arange(len(numbers)),
        patches=unit(seen(patches(24, seed=3))),
        plugin=seen(noise(24, 64, seed=4)),
        thumbnails=seen(noise(24, 2048, seed=5)),
        words=list(words[numbers]),
    )


def test_the_trees_scores_are_the_overlaps_of_weighted_histograms():
    database = image_set(range(24), seed=6)
    found = Comparer(database, database, Config()).similarity(Method.parse("tree"))

    tree, _ = new_tree(Config())
    for words in database.words:
        tree.add(words)
    vocabulary = tree.vocabulary
    paths = [vocabulary.paths(words).ravel() for words in database.words]
    counts = np.array([np.bincount(path, minlength=len(vocabulary))[1:] for path in paths])
    seen_in = np.count_nonzero(counts, axis=0).clip(min=1)
    histograms = normalize(counts * np.log(len(counts) / seen_in), "l1")
    assert np.allclose(found, 1 - cdist(histograms, histograms, "cityblock") / 2, atol=1e-5)


@pytest.fixture(scope="module")
def comparer():
    return Comparer(image_set(range(24), seed=6), image_set(range(4, 20), seed=7), Config())


@pytest.mark.parametrize("step", [*ON_VECTORS, *ON_SIMILARITIES])
@pytest.mark.parametrize("descriptor", ["grid", "hdc+vlad", "thumbnails", "plugin+tree"])
def test_every_step_works_on_every_descriptor(comparer, descriptor, step):
    alone = comparer.similarity(Method.parse(descriptor))
    found = comparer.similarity(Method.parse(f"{descriptor}+{step}{'16' * (step == 'random')}"))
    assert np.array_equal(found, alone) == (step == "verify")
    assert np.mean(found.argmax(axis=0) == np.arange(4, 20)) >= 0.8


@pytest.mark.parametrize("step", [*ON_VECTORS, *ON_SIMILARITIES])
@pytest.mark.filterwarnings("error")
def test_one_image_in_each_set_gives_a_number(step):
    comparer = Comparer(image_set([0], seed=6), image_set([0], seed=6), Config())
    found = comparer.similarity(Method.parse(f"hdc+vlad+thumbnails+tree+{step}"))
    assert np.isfinite(found).all()


def test_a_method_has_one_spelling():
    assert str(Method.parse("PCA64 + vlad32+standardize")) == "vlad+standardize+pca64"


@pytest.mark.parametrize(
    "text, cause",
    [
        ("netvlad", "unknown step 'netvlad'; there are grid, hdc"),
        ("grid+", "unknown step ''"),
        ("seqslam", "needs a descriptor"),
        ("grid+pca+random", "not both"),
        ("grid+pca8+pca9", "twice"),
        ("grid3", "takes no number"),
        ("vlad0", "from 1 to 128"),
        ("tree+pca", "the tree gives only scores"),
    ],
)
def test_a_wrong_method_is_refused_with_its_cause(text, cause):
    with pytest.raises(ConfigError, match=cause):
        Method.parse(text)
