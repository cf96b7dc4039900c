import itertools

import numpy as np
import pytest

from vpr_ros.features.appearance import GRID, PATCH_SIZE, quantize, unit
from vpr_ros.matching.patches import agreements, compare_patches

CELLS = list(itertools.product(*map(range, GRID)))


def are_within(first, second, cells):
    return np.abs(np.subtract(first, second)).max() <= cells


def centred(view):
    is_visible = view.any(1)
    return unit(unit(view) - unit(view[is_visible]).mean(0)) * is_visible[:, None]


def one_pair_at_a_time(query, match):
    similarity = centred(query) @ centred(match).T
    moves = {}
    for patch, row in enumerate(similarity):
        partner = row.argmax()
        if row.max() > 0 and similarity[:, partner].argmax() == patch:
            moves[CELLS[patch]] = np.subtract(CELLS[partner], CELLS[patch])

    total = 0
    for cell, move in moves.items():
        around = [other for other in CELLS if other != cell and are_within(other, cell, 2)]
        matched = [other for other in around if other in moves]
        alike = [other for other in matched if are_within(moves[other], move, 1)]
        total += len(alike) / len(around)
    return total / query.any(1).sum()


def test_agreements_count_the_neighbours_that_moved_alike():
    rng = np.random.default_rng(0)
    scene = rng.standard_normal((*GRID, PATCH_SIZE))
    seen = [
        scene,
        np.roll(scene, 3, 1) + 3 * rng.standard_normal(scene.shape),
        np.roll(scene, 2, 0),
        scene[:, ::-1],
    ]
    query, *matches, mirrored = (quantize(view.reshape(len(CELLS), -1)) for view in [scene, *seen])
    query[:20] = 0  # masked
    *compared, of_mirrored = compare_patches(query, [*matches, mirrored])
    found = [each.agreement for each in compared]
    assert found == pytest.approx([one_pair_at_a_time(query, match) for match in matches], abs=1e-5)
    assert agreements(query, matches) == pytest.approx(found)
    assert min(found) > 0.1
    assert of_mirrored.mirrored == pytest.approx(found[0], abs=1e-5)
    assert of_mirrored.mirrored > 3 * of_mirrored.agreement


def test_likeness_follows_a_shift_and_sees_what_does_not_match():
    rng = np.random.default_rng(1)
    scene, shifted, elsewhere = rng.standard_normal((3, *GRID, PATCH_SIZE))
    shifted[:, :-5] = scene[:, 5:]
    elsewhere[2:8, 1:8] = scene[2:8, 4:11]  # a poster on a third of the view
    query, *matches = (quantize(v.reshape(len(CELLS), -1)) for v in (scene, shifted, elsewhere))
    whole, poster = compare_patches(query, matches)
    assert whole.likeness == pytest.approx(1, abs=0.02)
    assert whole.contradicted == 0
    assert poster.contradicted > 0.5
    assert poster.likeness < 0.3

    on_the_poster = np.zeros(GRID, bool)
    on_the_poster[2:8, 4:11] = True
    (on_a_bare_wall,) = compare_patches(query, matches[1:], on_the_poster.ravel())
    assert on_a_bare_wall.contradicted == 0
