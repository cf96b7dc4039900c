"""The account of what two views share, on points whose truth is known."""

import numpy as np
import pytest

from vpr_ros.matching.proof import prove

SIZE = np.array([400, 300])


def proof_of(is_same, shift=(0, 0), parallax_px=0):
    """`is_same` says, from a point's place in the query, whether the match shows the same there."""
    rng = np.random.default_rng(0)
    query = rng.random((600, 2)) * SIZE
    match = query + shift + parallax_px * np.sin(query[:, ::-1] / 80)
    is_found = is_same(query) & ((match >= 0) & (match < SIZE)).all(1)
    match[~is_found] = rng.random(((~is_found).sum(), 2)) * SIZE

    numbers = np.arange(len(query))
    most_alike = np.column_stack([numbers, np.where(is_found, numbers, rng.permutation(numbers))])
    return prove(query, match, most_alike[is_found][::3], most_alike), is_found.sum()


def everywhere(xy):
    return np.ones(len(xy), bool)


@pytest.mark.parametrize("changes", [{}, {"shift": (160, 0)}, {"parallax_px": 30}])
def test_a_revisit_confirms_its_whole_overlap(changes):
    proof, found = proof_of(everywhere, **changes)
    assert proof.confirmed == pytest.approx(found, rel=0.05)
    assert proof.coverage > 0.9


def test_a_poster_confirms_only_its_share_of_the_view():
    proof, found = proof_of(lambda xy: (np.abs(xy - SIZE / 2) < (110, 85)).all(1))
    assert proof.confirmed == pytest.approx(found, rel=0.1)
    assert 0.25 < proof.coverage < 0.5
