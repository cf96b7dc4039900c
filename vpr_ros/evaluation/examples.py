"""The pairs of images that the report shows: false closures and missed revisits."""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.io.recording import Recording

MISSES_SHOWN = 12
_THUMBNAIL_PX = 280


class Shot(NamedTuple):
    frame: int  # its number among the queries, or in the database
    stamp_ns: int
    camera: int = 0
    in_map: bool = False


class Example(NamedTuple):
    query: Shot
    match: Shot
    reason: str


def false_closures(scoring: Scoring) -> list[Example]:
    verdicts, closures = scoring.verdicts, scoring.run.closures
    if verdicts is None or closures is None:
        return []
    examples = []
    for i in np.flatnonzero(verdicts.scored & ~verdicts.right):
        metres = f"{verdicts.error_m[i]:.2f} m and " if np.isfinite(verdicts.error_m[i]) else ""
        off = f"Right place, but the pose is {metres}{verdicts.error_deg[i]:.1f}° off"
        reason = (
            f"{off if verdicts.right_place[i] else 'Wrong place'}; score {closures.scores[i]:.3g}"
        )
        examples.append(
            _example(
                scoring, closures.queries[i], closures.matches[i], reason, *closures.cameras[i]
            )
        )
    return examples


def misses(scoring: Scoring) -> list[Example]:
    """Spread evenly over the missed revisits, each beside a frame that it should have matched."""
    if scoring.verdicts is None:
        return []
    missed = np.flatnonzero(scoring.is_revisit & ~scoring.found(scoring.verdicts.right))
    examples = []
    for query in missed[
        np.linspace(0, len(missed) - 1, min(len(missed), MISSES_SHOWN)).round().astype(int)
    ]:
        matches = np.sort(scoring.revisited(query))
        outcome = scoring.run.outcome_at.get(int(scoring.run.frames.queries[query]))
        examples.append(
            _example(
                scoring, query, matches[len(matches) // 2], f"Outcome: {outcome}" if outcome else ""
            )
        )
    return examples


def thumbnails(
    examples: list[Example], recording: Recording | None
) -> dict[tuple[int, int], bytes]:
    """JPEG data by stamp and camera, from one pass over the recording."""
    wanted = {
        (shot.stamp_ns, shot.camera)
        for example in examples
        for shot in example[:2]
        if not shot.in_map
    }
    found = {}
    for frame in recording.frames() if recording and wanted else []:
        if (key := (frame.stamp_ns, frame.camera)) in wanted:
            wanted.remove(key)
            with suppress(BadMessage):
                image = frame.image()
                scale = min(1, _THUMBNAIL_PX / max(image.shape[:2]))
                size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
                small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
                found[key] = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[
                    1
                ].tobytes()
        if not wanted:
            break
    return found


def _example(
    scoring: Scoring, query: int, match: int, reason: str, camera: int = 0, match_camera: int = 0
) -> Example:
    frames = scoring.run.frames
    in_map = not frames.single_session or int(match) >= len(frames.queries)
    shot = Shot(int(query), int(frames.queries[query]), int(camera))
    return Example(
        shot, Shot(int(match), int(frames.database[match]), int(match_camera), in_map), reason
    )
