"""The model, on measurements that are given. No image and no map takes part."""

import itertools

import numpy as np
import pytest
from measured import Pair, amply, by_day, by_night, closed, queries_of

from training import fitting, judging
from training.trials import Recorded, Trial
from vpr_ros.config import Config
from vpr_ros.core.errors import InputError
from vpr_ros.filter import replay, smoother, weights
from vpr_ros.filter.cues import AGAINST, NAMES
from vpr_ros.filter.likelihood import Odds

NEW_PLACES = [[]] * 10


def loop(length, make=by_day, start=50, **changes):
    return [[make(start + n, **changes)] for n in range(length)]


def random_odds(rng, before, after):
    change = rng.random((1, 2, 2))
    return Odds(
        leave=rng.random((1, 2, 1)),
        change=change / change.sum(1),
        leap=rng.random((1, 2, 1)),
        paces=rng.random((2, before, after)),
        leaps=rng.random((2, before, after)),
        entry=rng.random((1, 2, after)),
        likelihood=3 * rng.random((1, 2, after)),
    )


def weight_of_move(odds, start, end):
    """A state is None, which is off the map, or (direction, kind, candidate)."""
    leaves = 1 if start is None else odds.leave[0, start[1], 0]
    if end is None:
        return leaves
    direction, kind, candidate = end
    weight = leaves * odds.entry[0, kind, candidate]
    if start is not None:
        turn = 0.99 if start[0] == direction else 0.01
        leap = odds.leap[0, kind, 0]
        move = ((1 - leap) * odds.paces + leap * odds.leaps)[direction, start[2], candidate]
        weight += (1 - leaves) * turn * odds.change[0, kind, start[1]] * move
    return weight * odds.likelihood[0, kind, candidate]


@pytest.mark.parametrize("sizes", [(2, 1, 3), (2, 0, 2), (1, 2, 2)])
def test_the_smoother_sums_over_every_path(sizes):
    rng = np.random.default_rng(sizes)
    steps = [random_odds(rng, *pair) for pair in itertools.pairwise((0, *sizes))]
    expected = [np.zeros((2, 2, size)) for size in sizes]
    total = 0
    for path in itertools.product(*([None, *np.ndindex(2, 2, size)] for size in sizes)):
        weight = np.prod(list(map(weight_of_move, steps, (None, *path), path)))
        total += weight
        for marginal, state in zip(expected, path, strict=True):
            if state is not None:
                marginal[state] += weight

    _, *beliefs = itertools.accumulate(steps, smoother.forward, initial=smoother.off_the_map(2))
    for belief, marginal in zip(smoother.backward(beliefs, steps), expected[::-1], strict=True):
        assert belief.on_map == pytest.approx(marginal / total)


def test_one_image_closes_a_loop_only_with_ample_proof():
    assert closed([*NEW_PLACES, [amply(50)], *NEW_PLACES]) == {10: 50}
    doubts = [
        [by_day(50, agreement=0.9, inliers=600)],
        [amply(50, coverage=0.5)],
        [amply(50, contradicted=0.35)],
        [amply(50, mirrored=0.3)],
        [amply(50, is_copy=True)],
        [amply(50, prior_sigmas=3)],
        [amply(50), amply(300, confirmed=260)],
        [amply(50), Pair(300, agreement=0.19, inliers=np.nan, confirmed=np.nan)],
        [amply(50, is_small=True)],
    ]
    for candidates in doubts:
        assert not closed([*NEW_PLACES, candidates, *NEW_PLACES])


def test_nearly_ample_proof_does_not_add_up_at_a_crawl():
    nearly = {"confirmed": 200, "coverage": 0.8, "contradicted": 0.24}
    frames = [[amply(50 + n / 10 + near, **nearly) for near in (0, -0.5, 0.5)] for n in range(10)]
    assert not closed([[], *frames], step=0.1, spacing=0.5)


def test_a_loop_closes_within_four_keyframes():
    assert closed(NEW_PLACES + loop(4))
    found = closed(NEW_PLACES + loop(12) + NEW_PLACES)
    assert found.items() <= {(10 + n, 50 + n) for n in range(12)}
    assert len(found) >= 10


def test_a_route_closes_in_both_directions_and_without_inliers():
    for frames in (loop(25, by_night), loop(25, by_night)[::-1]):
        assert len(closed(NEW_PLACES + frames)) >= 20


@pytest.mark.parametrize("step", [1, 0.5, 0.2, 0.1])
def test_more_frames_of_the_same_short_glimpse_are_no_more_evidence(step):
    def along(travel):
        spots = np.arange(0, travel, step)
        return [[by_day(50 + spot + near) for near in (0, -0.5, 0.5)] for spot in spots]

    assert not closed([[], *along(1)], step=step, spacing=0.5)
    assert closed([[], *along(5)], step=step, spacing=0.5)


@pytest.mark.parametrize(
    ("length", "changes"),
    [
        (4, {"is_copy": True, "agreement": 0.8, "likeness": 0.9, "confirmed": 500}),
        (30, {"stayed_in_sight": True}),
        (30, {"prior_sigmas": 4.5}),
        (30, {"contradicted": 0.42, "coverage": 0.6}),
        (30, {"confirmed": 80, "contradicted": 0.32, "coverage": 0.35}),
        (30, {"mirrored": 0.6}),
    ],
    ids=["old buffers", "never out of sight", "a prior", "one object", "one floor", "a mirror"],
)
def test_evidence_against_outweighs_many_inliers(length, changes):
    assert not closed(NEW_PLACES + loop(length, **changes) + NEW_PLACES)


@pytest.mark.parametrize("changes", [{"guided_inliers": 0}, {"relighting": 0.1}])
def test_a_layout_closes_nothing_without_guided_points_or_in_the_same_light(changes):
    assert not closed(NEW_PLACES + loop(60, by_night, **changes))


def test_a_track_coasts_over_an_image_that_shows_nothing_but_gives_it_no_closure():
    frames = loop(30, by_night)
    frames[20] = [Pair(70, agreement=0.005)]
    assert {19, 20, 21} - closed(frames).keys() == {20}


def test_a_recent_match_is_no_closure():
    assert not closed(NEW_PLACES + loop(8, is_recent=True))


def test_matches_that_jump_about_the_map_close_nothing():
    assert not closed([[by_day(100 * (n * 7 % 9), confirmed=90, coverage=0.6)] for n in range(30)])


def test_a_slightly_better_view_of_one_twin_never_adds_up_to_certainty():
    frames = [[by_day(50 + n), by_day(300 + n, agreement=0.16, confirmed=140)] for n in range(60)]
    assert not closed(NEW_PLACES + frames)


@pytest.mark.parametrize(("sigmas", "closes_between"), [(np.nan, False), (6, True)])
def test_only_odometry_tells_twins_apart(sigmas, closes_between):
    twins = [[by_day(56 + n), by_day(300 + n, prior_sigmas=sigmas)] for n in range(15)]
    found = closed(loop(6) + twins + loop(6, start=71))
    assert len(found) >= 10
    assert max(found.values()) < 100
    assert (12 in found) is closes_between


@pytest.mark.parametrize(("sigmas", "is_retracted"), [(6, True), (1, False)])
def test_a_young_loop_is_retracted_if_its_track_turns_out_to_be_a_twin(sigmas, is_retracted):
    weak = {"confirmed": 130, "coverage": 0.7}
    frames = NEW_PLACES + loop(4, **weak) + loop(12, start=54, prior_sigmas=sigmas, **weak)
    replayed = replay.replay(queries_of(frames), Config())
    assert replayed.accepted
    assert set(replayed.retracted) == set(replayed.accepted if is_retracted else [])


def test_both_parameters_make_closures_rarer():
    frames = NEW_PLACES + loop(6)
    assert closed(frames)
    assert not closed(frames, Config(min_evidence=30))
    assert len(closed(frames, Config(min_inliers=200))) < len(closed(frames))


def test_no_cue_speaks_the_wrong_way_for_a_revisit(tmp_path):
    shipped = weights.shipped()
    signs = np.where(np.isin(NAMES, AGAINST), -1, 1)
    assert (shipped.is_revisit * signs * shipped.evidence >= 0).all()
    weights.write(shipped, tmp_path / "copy.json")
    assert weights.read(tmp_path / "copy.json").evidence == pytest.approx(shipped.evidence)


def test_stored_measurements_give_the_same_probabilities(tmp_path):
    queries = queries_of(NEW_PLACES + loop(5))
    replay.save(queries, tmp_path / "run.npz")
    before = replay.replay(queries, Config())
    after = replay.replay(replay.load(tmp_path / "run.npz"), Config())
    assert all(map(np.array_equal, before.probabilities, after.probabilities))
    assert len(after.accepted) == len(before.accepted) > 0

    (tmp_path / "cut.npz").write_bytes((tmp_path / "run.npz").read_bytes()[:500])
    with pytest.raises(InputError, match="does not hold measurements"):
        replay.load(tmp_path / "cut.npz")


def test_the_calibration_error_is_the_mean_gap_of_its_bins():
    probabilities = [0.05] * 6 + [0.95, 1.0, 0.9, 0.95]
    is_right = [False] * 6 + [True, True, True, False]
    judged = judging.Judged(0, 0, 0, probabilities, is_right)
    assert judging.calibration_error(judged) == pytest.approx(0.6 * 0.05 + 0.4 * 0.2)


@pytest.mark.slow
def test_fitting_learns_what_gives_a_look_alike_away():
    def record(is_revisit, **changes):
        queries = queries_of((NEW_PLACES + loop(10, **changes)) * 12)
        is_right = [is_revisit & (query.pairs["inliers"] > 0) for query in queries]
        revisits = frozenset(q.stamp_ns for q, r in zip(queries, is_right, strict=True) if any(r))
        return Recorded(Trial(f"made {is_revisit}", "", list), queries, is_right, revisits)

    records = [record(True), record(False, confirmed=110, coverage=0.7)]
    guess = weights.read(fitting.FIRST_GUESS)
    assert judging.judge(records[1], Config(), guess).false_closures > 50
    fitter = fitting.Fitter(records)
    assert judging.judge(records[1], Config(), fitter.without("made False")).false_closures > 50
    fitted = fitter.without()
    true, false = (judging.judge(each, Config(), fitted) for each in records)
    assert true.coverage > 0.7
    assert false.false_closures == 0


def test_leaving_an_environment_out_takes_its_other_sequences_and_borrowed_pictures_along():
    poster = Trial("corridor", "poster", list, borrows_from=("tower_revisited",))
    assert poster.shows("corridor")
    assert poster.shows("tower_floors")
    assert not poster.shows("courthouse")
