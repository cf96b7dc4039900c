from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from vpr_ros.evaluation.curves import Curve, expected_hits

PROPOSAL = st.tuples(st.integers(0, 4).map(float), st.booleans())  # few scores, so many ties


def has_a_right_one(pairs):
    return any(right for _, right in pairs)


@given(st.lists(PROPOSAL, min_size=1, max_size=40).filter(has_a_right_one))
def test_the_curve_is_that_of_scikit_learn(pairs):
    scores, right = map(np.array, zip(*pairs, strict=True))
    curve = Curve.of(scores, right, right.sum())
    precision, recall, thresholds = metrics.precision_recall_curve(right, scores)
    # scikit-learn lists the points the other way round, and adds one at recall 0.
    np.testing.assert_allclose(curve.precision, precision[-2::-1])
    np.testing.assert_allclose(curve.recall, recall[-2::-1])
    np.testing.assert_array_equal(curve.thresholds, thresholds[::-1])
    figures = curve.figures()
    assert figures["average_precision"] == pytest.approx(
        metrics.average_precision_score(right, scores)
    )
    assert figures["recall_at_100_precision"] == recall[precision == 1].max()
    precision[-1] = precision[-2]
    assert figures["area"] == pytest.approx(metrics.auc(recall, precision))


def test_scores_that_are_all_the_same_have_the_area_of_chance():
    assert Curve.of(np.ones(50), np.arange(50) < 2, 2).figures()["area"] == 2 / 50


def test_recall_at_a_precision_and_unproposed_positives():
    right = np.array([True] * 9 + [False] + [True] * 10 + [False])
    figures = Curve.of(-np.arange(21.0), right, 38).figures()
    assert figures["recall_at_99_precision"] == 9 / 38
    assert figures["recall_at_95_precision"] == 0.5

    empty = Curve.of(np.zeros(0), np.zeros(0, bool), 3)
    assert empty.figures()["area"] == 0


@given(st.lists(PROPOSAL, min_size=1, max_size=5), st.integers(1, 8))
def test_recall_at_k_is_the_mean_over_all_orders_of_ties(pairs, k):
    hits = []
    for order in permutations(pairs):
        ranked = sorted(order, key=lambda pair: -pair[0])
        hits.append(has_a_right_one(ranked[:k]))

    scores, right = map(np.array, zip(*pairs, strict=True))
    queries = np.ones(len(pairs), int)
    assert expected_hits(queries, scores, right, k) == pytest.approx([0, np.mean(hits)])
