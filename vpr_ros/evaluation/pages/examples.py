"""The pairs of images that the report shows: false closures, misses and best matches."""

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.scoring import Scoring, Verdicts
from vpr_ros.evaluation.truth.labels import HARD, SOFT, UNKNOWN, WRONG
from vpr_ros.io.options import Recording

# The images are embedded in the report, so these keep its file small.
MISSES_SHOWN = 12
BEST_MATCHES_SHOWN = 500
_THUMBNAIL_PX = 280  # the longer side
_JPEG_QUALITY = 75
_VERDICTS = {HARD: "Right, ", SOFT: "Near enough, ", WRONG: "Wrong, ", UNKNOWN: ""}

Thumbnails = dict[tuple[bool, int, int], bytes]  # JPEG data, by the key of a Shot


@dataclass(frozen=True)
class Shot:
    """One image of an example."""

    frame: int  # its number among the queries, or in the database
    stamp_ns: int
    camera: int = 0
    in_map: bool = False  # if so, the queries' recording does not hold the image
    name: str = ""  # of its file, if that is known

    @property
    def key(self) -> tuple[bool, int, int]:
        return self.in_map, self.stamp_ns, self.camera


@dataclass(frozen=True)
class Example:
    query: Shot
    match: Shot
    reason: str


def false_closures(scoring: Scoring) -> list[Example]:
    verdicts = scoring.verdicts
    closures = scoring.run.closures
    if verdicts is None or closures is None:
        return []

    frames = scoring.run.frames
    examples = []
    for i in np.flatnonzero(verdicts.false).tolist():
        query_camera, match_camera = closures.cameras[i]
        query = _query_shot(frames, closures.queries[i], query_camera)
        match = _match_shot(frames, closures.matches[i], match_camera)
        reason = f"{_fault(verdicts, i)}; score {closures.scores[i]:.3g}"
        examples.append(Example(query, match, reason))
    return examples


def misses(scoring: Scoring) -> list[Example]:
    """Spread evenly over the missed revisits, each beside a frame that it should have matched."""
    if scoring.verdicts is None:
        return []

    found = scoring.found(scoring.verdicts.right)
    missed = np.flatnonzero(scoring.is_revisit & ~found)

    frames = scoring.run.frames
    examples = []
    for frame in missed[_evenly(len(missed), MISSES_SHOWN)]:
        true_matches = np.sort(scoring.revisited(frame))
        middle = true_matches[len(true_matches) // 2]
        query = _query_shot(frames, frame)
        outcome = scoring.run.outcome_at.get(query.stamp_ns)
        reason = f"Outcome: {outcome}" if outcome else ""
        examples.append(Example(query, _match_shot(frames, middle), reason))
    return examples


def best_matches(scoring: Scoring) -> list[Example]:
    """Queries from all over a retrieval, each beside its most similar database image."""
    run = scoring.run
    if not run.ranks_every_query or run.closures is None:
        return []
    (ranking,) = run.rankings.values()
    by_score = np.argsort(-ranking.scores, kind="stable")
    _, first = np.unique(ranking.queries[by_score], return_index=True)
    shown = by_score[first[_evenly(len(first), BEST_MATCHES_SHOWN)]]
    labels = scoring.labels(ranking.queries[shown], ranking.matches[shown])

    examples = []
    for i, label in zip(shown.tolist(), labels.tolist(), strict=True):
        query = _query_shot(run.frames, ranking.queries[i])
        decision = "accepted" if query.frame in run.closures.queries else "not accepted"
        reason = f"{_VERDICTS[label]}{decision}; similarity {ranking.scores[i]:.3g}".capitalize()
        examples.append(Example(query, _match_shot(run.frames, ranking.matches[i]), reason))
    return examples


def _evenly(total: int, limit: int) -> np.ndarray:
    """At most `limit` indices, from the first to the last."""
    return np.linspace(0, total - 1, min(total, limit)).round().astype(int)


def thumbnails(
    examples: list[Example], queries: Recording | None, database: Recording | None
) -> Thumbnails:
    """The examples' images, from one pass over each recording."""
    shots = [shot for example in examples for shot in (example.query, example.match)]
    found = {}
    for in_map, recording in ((False, queries), (True, database)):
        wanted = {shot.key for shot in shots if shot.in_map == in_map}
        for frame in recording.frames() if recording and wanted else ():
            key = (in_map, frame.stamp_ns, frame.camera)
            if key in wanted:
                wanted.remove(key)
                with suppress(BadMessage):
                    found[key] = _small_jpeg(frame.image())
            if not wanted:
                break
    return found


def _small_jpeg(image: np.ndarray) -> bytes:
    height, width = image.shape[:2]
    scale = min(1, _THUMBNAIL_PX / max(height, width))
    size = [max(1, round(side * scale)) for side in (width, height)]
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return jpeg.tobytes()


def _fault(verdicts: Verdicts, closure: int) -> str:
    if not verdicts.right_place[closure]:
        return "Wrong place"
    error = f"{verdicts.error_deg[closure]:.1f}°"
    if np.isfinite(verdicts.error_m[closure]):
        error = f"{verdicts.error_m[closure]:.2f} m and {error}"
    return f"Right place, but the pose is {error} off"


def _query_shot(frames: Frames, query: int, camera: int = 0) -> Shot:
    name = frames.query_names[query] if frames.query_names else ""
    return Shot(int(query), int(frames.queries[query]), int(camera), name=name)


def _match_shot(frames: Frames, match: int, camera: int = 0) -> Shot:
    in_map = not frames.single_session or int(match) >= len(frames.queries)
    name = frames.database_names[match] if frames.database_names else ""
    return Shot(int(match), int(frames.database[match]), int(camera), in_map, name)
