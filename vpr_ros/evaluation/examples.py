"""The pairs of images that the report shows: false closures and missed revisits."""

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.scoring import Scoring, Verdicts
from vpr_ros.io.options import Recording

# The images are embedded in the report, so these three keep its file small.
MISSES_SHOWN = 12
_THUMBNAIL_PX = 280  # the longer side
_JPEG_QUALITY = 75

Thumbnails = dict[tuple[int, int], bytes]  # JPEG data, by stamp and camera


@dataclass(frozen=True)
class Shot:
    """One image of an example."""

    frame: int  # its number among the queries, or in the database
    stamp_ns: int
    camera: int = 0
    in_map: bool = False  # if so, the recording does not hold the image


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
    count = min(len(missed), MISSES_SHOWN)
    chosen = np.linspace(0, len(missed) - 1, count).round().astype(int)

    frames = scoring.run.frames
    examples = []
    for frame in missed[chosen]:
        true_matches = np.sort(scoring.revisited(frame))
        middle = true_matches[len(true_matches) // 2]
        query = _query_shot(frames, frame)
        outcome = scoring.run.outcome_at.get(query.stamp_ns)
        reason = f"Outcome: {outcome}" if outcome else ""
        examples.append(Example(query, _match_shot(frames, middle), reason))
    return examples


def thumbnails(examples: list[Example], recording: Recording | None) -> Thumbnails:
    """The examples' images, from one pass over the recording."""
    wanted = set()
    for example in examples:
        for shot in (example.query, example.match):
            if not shot.in_map:
                wanted.add((shot.stamp_ns, shot.camera))
    if not recording or not wanted:
        return {}

    found = {}
    for frame in recording.frames():
        key = (frame.stamp_ns, frame.camera)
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
    return Shot(int(query), int(frames.queries[query]), int(camera))


def _match_shot(frames: Frames, match: int, camera: int = 0) -> Shot:
    in_map = not frames.single_session or int(match) >= len(frames.queries)
    return Shot(int(match), int(frames.database[match]), int(camera), in_map)
