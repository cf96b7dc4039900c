"""Compares a query with its candidates: all by their patches, and a few by their points too."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.covisibility import stayed_in_sight
from vpr_ros.decision.search import WORD_CANDIDATES, Retrieved
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.places import Places, Ranking
from vpr_ros.maps.topology import SAME_PLACE, Topology
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS, guided_matches
from vpr_ros.matching.patches import PROMISING_AGREEMENT, compare_patches, textured
from vpr_ros.matching.verification import verify

# These numbers only share out the time. Points cost ten times what patches do, and guided points
# half as much as the network.
_GOOD_AGREEMENT = 0.1
_GUIDED_ON_TRACK = 0.02  # the least agreement, where a likely track goes on
_GUIDED_OFF_TRACK = 0.06
_CLOSE_RIVAL = 0.5  # of the best agreement
_WORDS_STAND_OUT = 1.25  # the best word score over the last
_WORDS_WITHOUT_PATCHES = 3  # candidates that are verified where nothing else ranks them

_verify = functools.lru_cache(2)(verify)  # holds what `prepare` has found


def prepare(features: LocalFeatures, by_words: Ranking, places: Places, is_following: bool) -> None:
    """Verify ahead what `compare` will ask for. This needs no patches, and changes no result."""
    for keyframe in _best_by_words(by_words, is_following):
        _verify(features, places.view(keyframe).features)


def compare(
    query: Query, retrieved: Retrieved, earlier: Sequence[Query], topology: Topology
) -> list[Candidate]:
    """The candidates as measured, best first. `earlier` holds the camera's latest queries."""
    if not retrieved.candidates:
        return []
    candidates = _with_patches(query, retrieved.candidates)
    candidates.sort(key=lambda candidate: (-candidate.agreement, -candidate.word_score))

    # The patches tell what has stayed in sight before any points are spent on it.
    has_patches = query.view.patches is not None
    if has_patches:
        candidates = _with_covisibility(query, candidates, earlier)

    chosen = _worth_verifying(query, candidates, retrieved, topology)
    candidates = [
        _verified(query, each) if each.keyframe in chosen else each for each in candidates
    ]
    candidates.sort(key=lambda candidate: -candidate.quality)
    if not has_patches:
        return _with_covisibility(query, candidates, earlier)

    hopeful = _worth_guiding(candidates, retrieved.expected)
    return [_guided(query, each) if each is hopeful else each for each in candidates]


def _with_covisibility(
    query: Query, candidates: list[Candidate], earlier: Sequence[Query]
) -> list[Candidate]:
    has_stayed = stayed_in_sight(query, candidates, earlier)
    return [
        replace(candidate, stayed_in_sight=stayed)
        for candidate, stayed in zip(candidates, has_stayed, strict=True)
    ]


def _with_patches(query: Query, candidates: list[Candidate]) -> list[Candidate]:
    patches = [each.view.patches for each in candidates if each.view.patches is not None]
    if query.view.patches is None:
        return list(candidates)
    can_tell = textured(query.view.features.points["xy"], query.view.size)
    matches = compare_patches(query.view.patches, patches, can_tell)
    return [replace(each, patches=match) for each, match in zip(candidates, matches, strict=True)]


def _verified(query: Query, candidate: Candidate) -> Candidate:
    return replace(candidate, verification=_verify(query.view.features, candidate.view.features))


def _guided(query: Query, candidate: Candidate) -> Candidate:
    return replace(candidate, guided=guided_matches(query.view, candidate.view))


def _worth_verifying(
    query: Query, ranked: list[Candidate], retrieved: Retrieved, topology: Topology
) -> set[Keyframe]:
    """The best by the patches, by the words and by the track, and the best of another place."""
    is_following = bool(retrieved.expected)
    chosen = _best_by_words(retrieved.by_words, is_following)
    chosen += [each.keyframe for each in ranked if each.keyframe in retrieved.expected][:1]
    if query.view.patches is None:
        return {*chosen, *list(retrieved.by_words)[:_WORDS_WITHOUT_PATCHES]}

    ranked = [each for each in ranked if not each.stayed_in_sight]
    if not ranked:
        return set()
    # A recent keyframe is often the best, and must not keep an older one from its turn.
    best = next((each for each in ranked if each.keyframe.id < query.before), ranked[0])
    if is_following or best.agreement >= PROMISING_AGREEMENT:
        chosen.append(best.keyframe)
    (offsets,) = topology.offsets([best.keyframe], [each.keyframe for each in ranked])
    needed = np.clip(_CLOSE_RIVAL * best.agreement, PROMISING_AGREEMENT, _GOOD_AGREEMENT)
    rivals = itertools.compress(ranked, np.abs(offsets) > SAME_PLACE)
    chosen += [rival.keyframe for rival in rivals if rival.agreement >= needed][:1]
    return set(chosen)


def _best_by_words(by_words: Ranking, is_following: bool) -> list[Keyframe]:
    """A rolled or blurred image may have only its words left."""
    scores = list(by_words.values())
    stands_out = len(scores) < WORD_CANDIDATES or scores[0] > _WORDS_STAND_OUT * scores[-1]
    return list(by_words)[:1] if is_following or stands_out else []


def _worth_guiding(ranked: list[Candidate], expected: list[Keyframe]) -> Candidate | None:
    """The likely match, if the descriptors have failed on all."""
    left = [candidate for candidate in ranked if not candidate.stayed_in_sight]
    if any(candidate.inliers >= FAILED_BELOW_INLIERS for candidate in left):
        return None
    on_track = [each for each in left if each.keyframe in expected]
    hopeful = [each for each in on_track if each.agreement >= _GUIDED_ON_TRACK]
    hopeful += [each for each in left if each.agreement >= _GUIDED_OFF_TRACK]
    return next(iter(hopeful), None)
