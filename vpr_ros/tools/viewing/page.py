"""A map as one page with nothing to fetch. page.js draws it from the JSON that is made here."""

import hashlib
import itertools
import json
import math
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2

from vpr_ros.core.closure import Closure
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.io.grid_files import Grid
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.survey.bends import bends_of
from vpr_ros.tools.viewing.output import output_folder
from vpr_ros.tools.viewing.pictures import pictures_of
from vpr_ros.tools.viewing.plans import Plan, plans_of
from vpr_ros.tools.viewing.summary import SessionSummary, listed, printable, summarize_sessions

if TYPE_CHECKING:
    from vpr_ros.tools.survey.surveying import Survey

# With the limit on pictures, these keep a page under about 30 MB.
_MAX_ROUTE_POINTS = 30_000  # beside the ends of closures and of stretches
_MAX_CLOSURES = 50_000
_MAX_LABELS = 2000
_MAX_NOTED_BENDS = 10
_MAX_TEXT = 200  # characters


class _KeyframeRow(NamedTuple):
    id: int
    session: int
    seconds: float  # since its session began
    zone: int  # in the page's list of zones
    waypoint: int
    lane: int  # its chain's place in the graph
    travel: float
    stretch: int  # A line joins the keyframes of a stretch.
    plan: int | None
    x: float | None
    y: float | None
    heading: float | None
    flags: list[str]  # the survey's, for its place


class _ClosureRow(NamedTuple):
    rank: int  # 1 is the most doubtful
    id: int
    query: int
    match: int
    probability: float | None
    inliers: int
    kind: str


def write_page(
    file: MapFile,
    path: Path,
    images_from: int = 1,
    survey: "Survey | None" = None,
    grid: Grid | None = None,
) -> list[str]:
    """Returns notes on what the page leaves out. `images_from` is a closure's rank."""
    last_rank = max(file.closure_count, 1)
    if not 1 <= images_from <= last_rank:
        raise InputError(f"--images-from must be from 1 to {last_rank}, not {images_from}")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the page, such as {path / 'map.html'}")
    out = output_folder(file, path.parent, [path.name])

    content = _content(file, images_from, survey)
    content["grid"] = _grid(grid, content["plans"]) if grid else None
    with out.replacing() as draft:
        (draft / path.name).write_text(_html(content), encoding="utf-8")
    return content["notes"]


def _html(content: dict[str, Any]) -> str:
    here = Path(__file__).parent
    script = "".join(
        (here / name).read_text("utf-8") for name in ("route.js", "site.js", "page.js")
    )
    template = Template((here / "page.html").read_text("utf-8"))
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Without "<", no name can end the element that holds the JSON.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    return template.substitute(script=script, script_hash=script_hash, data=data)


def _grid(grid: Grid, plans: list[dict[str, Any]]) -> dict[str, Any]:
    if not plans or plans[0]["axes"] != ["x", "y"]:
        raise InputError("a grid needs a map with poses in a frame whose z is up")
    _, png = cv2.imencode(".png", grid.pixels)
    pose = {"x": grid.x_m, "y": grid.y_m, "yaw": grid.yaw_rad}
    return {"png": b64encode(png.tobytes()).decode(), "resolution": grid.resolution_m, **pose}


def _content(file: MapFile, images_from: int, survey: "Survey | None") -> dict[str, Any]:
    closures = file.closures_by_id()
    sessions = summarize_sessions(file, closures.values())
    ranked = _ranked(closures)
    pictures = pictures_of(file, [closures[row.id] for row in ranked[images_from - 1 :]])
    pictured = range(images_from, images_from + pictures.closure_count)
    rows = [row for row in ranked if row.rank <= _MAX_CLOSURES or row.rank in pictured]

    labels = _first_labels(file.labels)
    needed = {row.query for row in rows} | {row.match for row in rows} | set(labels)
    plans = plans_of(file)
    zones = sorted({keyframe.zone for keyframe in file.keyframes} | {""})
    keyframes = _keyframe_rows(
        file, sessions, plans, zones, needed, survey.flags() if survey else {}
    )

    bends = survey.bends if survey else bends_of(file)
    notes = _notes_on_poses(file) + [bend.text for bend in bends[:_MAX_NOTED_BENDS]]
    if len(keyframes) < len(file.keyframes):
        notes.append(
            f"the route is drawn through {len(keyframes)} of {len(file.keyframes)} keyframes"
        )
    if len(labels) < len(file.labels):
        notes.append(f"the page has {len(labels)} of {len(file.labels)} labels")
    notes += _notes_on_closures(ranked, len(rows), pictured)
    if pictures.jpegs and not any(pictures.jpegs.values()):
        notes.append("there are no images: the map has format 1, or was made without them")

    return {
        "title": _short(file.database.path.name if file.database.path else "Map"),
        "totals": (
            f"Sessions: {len(sessions)}. Keyframes and waypoints: {len(file.keyframes)}. "
            f"Closures: {len(closures)}, and {file.retracted_count} retracted that are not shown."
        ),
        "notes": notes,
        "sessions": [_session_cells(session) for session in sessions],
        "zones": [_short(zone) for zone in zones],
        "labels": labels,
        "plans": [{"name": plan.name, "axes": plan.axes} for plan in plans],
        "keyframes": {"columns": _KeyframeRow._fields, "rows": keyframes},
        "closures": {"columns": _ClosureRow._fields, "rows": rows},
        "bending": [number for bend in bends for number in bend.closures],
        "survey": survey.lines() if survey else [],
        "pictures": pictures.jpegs,
        "imagesFrom": images_from,
    }


def _ranked(closures: Mapping[int, Closure]) -> list[_ClosureRow]:
    """The doubtful ones first. Those without a probability come last."""

    def certainty(number: int) -> tuple[float, int]:
        closure = closures[number]
        is_known = not math.isnan(closure.probability)
        return (closure.probability if is_known else math.inf), closure.inliers

    rows = []
    for rank, number in enumerate(sorted(closures, key=certainty), 1):
        closure = closures[number]
        row = _ClosureRow(
            rank=rank,
            id=number,
            query=closure.query.id,
            match=closure.match.id,
            probability=None if math.isnan(closure.probability) else round(closure.probability, 6),
            inliers=closure.inliers,
            kind=closure.pose.kind.value,
        )
        rows.append(row)
    return rows


def _first_labels(labels: Mapping[Keyframe, str]) -> dict[int, str]:
    """By keyframe id. Each name has a keyframe before any has a second."""
    one_of_each = {name: keyframe for keyframe, name in labels.items()}
    in_order = dict.fromkeys([*one_of_each.values(), *labels])
    return {each.id: _short(labels[each]) for each in itertools.islice(in_order, _MAX_LABELS)}


def _keyframe_rows(
    file: MapFile,
    sessions: list[SessionSummary],
    plans: list[Plan],
    zones: list[str],
    needed: set[int],
    flags: Mapping[int, list[str]],
) -> list[_KeyframeRow]:
    """Chain by chain: those whose ids are `needed`, and enough others to draw the route."""
    plan_of = {keyframe: number for number, plan in enumerate(plans) for keyframe in plan.points}
    zone_numbers = {zone: number for number, zone in enumerate(zones)}
    stride = math.ceil(len(file.keyframes) / _MAX_ROUTE_POINTS)
    lanes: dict[tuple[int, int], int] = {}

    rows = []
    for number, stretch in enumerate(_stretches(file.keyframes, plan_of)):
        for position, keyframe in enumerate(stretch):
            if position % stride and keyframe is not stretch[-1] and keyframe.id not in needed:
                continue
            plan = plan_of.get(keyframe)
            point = None if plan is None else plans[plan].points[keyframe]
            start_ns = sessions[keyframe.session.number].start_ns or 0
            row = _KeyframeRow(
                id=keyframe.id,
                session=keyframe.session.number,
                seconds=round(to_seconds(keyframe.stamp_ns - start_ns), 1),
                zone=zone_numbers[keyframe.zone],
                waypoint=int(not file.has_view(keyframe)),
                lane=lanes.setdefault(keyframe.chain, len(lanes)),
                travel=round(keyframe.travel, 1),
                stretch=number,
                plan=plan,
                x=point[0] if point else None,
                y=point[1] if point else None,
                heading=None if plan is None else plans[plan].headings[keyframe],
                flags=flags.get(keyframe.id, []),
            )
            rows.append(row)
    return rows


def _stretches(keyframes: list[Keyframe], plan_of: Mapping[Keyframe, int]) -> list[list[Keyframe]]:
    """Runs of one chain on one plan. No line may cross a place where odometry broke."""

    def stretch(keyframe: Keyframe) -> tuple:
        segment = keyframe.odometry.segment if keyframe.odometry else None
        return keyframe.chain, plan_of.get(keyframe), segment

    in_order = sorted(keyframes, key=lambda each: (each.session.number, each.camera, each.id))
    return [list(members) for _, members in itertools.groupby(in_order, stretch)]


def _session_cells(session: SessionSummary) -> Iterable[object]:
    return [
        session.number,
        session.date_text,
        session.duration_text,
        _short(session.robot),
        _short(listed(session.zones)),
        session.keyframes,
        session.waypoints,
        session.extent_text,
        "yes" if session.tied else f"no: {session.why_not_tied}",
    ]


def _notes_on_poses(file: MapFile) -> list[str]:
    missing_count = len(file.keyframes) - len(file.poses)
    if not file.poses:
        return ["the map has no poses, so only the page's graph shows all sessions together"]
    if missing_count:
        return [f"{missing_count} keyframes have no pose in the map's frame. The graph shows them"]
    return []


def _notes_on_closures(ranked: list[_ClosureRow], listed_count: int, pictured: range) -> list[str]:
    notes = []
    if listed_count < len(ranked):
        notes.append(f"the page has the {_MAX_CLOSURES} most doubtful of {len(ranked)} closures")
    if len(pictured) < len(ranked):
        notes.append(
            f"the page has images for the closures of rank {pictured[0]} to {pictured[-1]}, of "
            f"{len(ranked)}. For others, use --images-from RANK"
        )
    unknown_count = sum(row.probability is None for row in ranked)
    if unknown_count:
        notes.append(
            f"{unknown_count} closures from format 1 have no probability. They come after any "
            "others, those with the fewest inliers first"
        )
    return notes


def _short(text: str) -> str:
    return printable(text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "…")
