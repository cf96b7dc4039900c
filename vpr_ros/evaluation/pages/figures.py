"""The report's plots, as PNG. Each is None if the run has nothing to show in it."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from vpr_ros.evaluation.frames import first_occurrences, index_of
from vpr_ros.evaluation.metrics import aligned
from vpr_ros.evaluation.run import Descriptors, Run
from vpr_ros.evaluation.scoring import Scoring

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d5281b"
GREY = "#999999"

# More than this would take longer to draw, and would not show at the size of a plot.
_MAX_CURVE_POINTS = 20_000
_MAX_DRAWN_REVISITS = 5000
_CELLS = 450  # along each side of the similarity picture

# The grey scale spans these percentiles of the scores; they are a matter of looks.
_PALEST_OF_ALL_PAIRS = 30
_PALEST_OF_CANDIDATES = 5
_DARKEST = 99.9
_GREY_MARGIN = 0.1  # of the scale, so that the lowest score is not white, like no score
_MIN_GREY_MARGIN = 1e-9  # for scores that are all equal

AXIS_END = 1.03  # a little past 1, so that a line at 1 is not hidden by the frame
_ANY_GAP_NS = 2**62  # takes the nearest stamp, however far it is
_MAX_POSE_GAP_NS = 10**9  # a closure is drawn only if the route has a pose this near to each end


@dataclass(frozen=True)
class _Grid:
    """The cells of the similarity picture. Several frames may share a row or a column."""

    shape: tuple[int, int]
    rows: np.ndarray  # the row of each query
    columns: np.ndarray  # the column of each database frame


@dataclass(frozen=True)
class _Route:
    title: str
    stamps: np.ndarray
    positions: np.ndarray  # (N, 3) in metres


def precision_recall(scoring: Scoring) -> bytes | None:
    if not scoring.retrieval or not scoring.retrieval.curves:
        return None

    axes = new_axes("Recall", "Precision")
    curves = scoring.retrieval.curves
    for (name, curve), colour in zip(curves.items(), (BLUE, ORANGE), strict=True):
        step = len(curve.recall) // _MAX_CURVE_POINTS + 1
        recalls = np.append(0, curve.recall[::step])
        precisions = np.append(
            curve.precision[:1] if len(curve.precision) else 1, curve.precision[::step]
        )
        area = curve.figures()["area"]
        label = f"{name.replace('_', ' ')} (area {area:.3f})"
        axes.plot(recalls, precisions, color=colour, label=label)

    verdicts = scoring.verdicts
    if verdicts and verdicts.scored.any():
        recall = scoring.found(verdicts.right).sum() / scoring.is_revisit.sum()
        precision = verdicts.right.sum() / verdicts.scored.sum()
        axes.plot(recall, precision, "*", ms=13, c=GREEN, label="accepted closures")

    axes.set(xlim=(0, AXIS_END), ylim=(0, AXIS_END))
    axes.legend(loc="lower left")
    return as_png(axes)


def similarity(scoring: Scoring) -> bytes:
    """The scores of queries against database frames, under the true revisits and the closures."""
    run = scoring.run
    height = len(run.frames.queries)
    width = len(run.frames.database)
    grid = _grid(height, width)
    x_limits = (-0.5, width - 0.5)
    y_limits = (height - 0.5, -0.5)

    axes = new_axes("Matched frame", "Query frame")
    _draw_scores(axes, run, grid, extent=(*x_limits, *y_limits))
    _draw_revisits(axes, scoring, grid)
    axes.set(xlim=x_limits, ylim=y_limits)

    verdicts = scoring.verdicts
    if run.closures is not None and verdicts and verdicts.scored.any():
        pairs = np.column_stack([run.closures.matches, run.closures.queries])
        axes.plot(*pairs[verdicts.right].T, ".", ms=2.5, c=BLUE, label="right closures")
        axes.plot(*pairs[verdicts.false].T, "x", c=RED, label="false closures")

    axes.set_aspect("auto")
    axes.grid(False)
    if axes.lines:
        axes.legend(loc="upper right")
    return as_png(axes)


def routes(scoring: Scoring) -> dict[str, bytes]:
    """The route from above with its closures, by title.

    It is shown before and after optimization. If the run has no trajectory, the true one is shown.
    """
    frames = scoring.run.frames
    track = scoring.truth.track
    shown = _estimated_routes(scoring)
    true_positions = None
    if track is not None and shown:
        true_positions = track.positions_at(frames.queries)
    elif track is not None:
        stamps = np.union1d(frames.queries, frames.database)
        shown = [_Route("True route", stamps, track.positions_at(stamps))]
    if not shown:
        return {}

    plane = _widest_plane(shown[0].positions if true_positions is None else true_positions)
    x_name, y_name = ("xyz"[axis] for axis in plane)
    pictures = {}
    for route in shown:
        axes = new_axes(f"{x_name} (m)", f"{y_name} (m)")
        if true_positions is not None:
            axes.plot(*true_positions[:, plane].T, c=GREY, ls="--", label="truth")
        points = route.positions[:, plane]
        style = "." if frames.database_names else "-"  # Sets of files may be in any order.
        axes.plot(*points.T, style, c=BLUE, label="route")
        _draw_closures_on_route(axes, scoring, route.stamps, points)
        axes.set_aspect("equal", "datalim")
        axes.legend()
        pictures[route.title] = as_png(axes)
    return pictures


def latency(scoring: Scoring) -> bytes | None:
    times_ms = scoring.run.measured_times_ms()
    if not times_ms:
        return None

    axes = new_axes("Frame", "Time (ms)")
    for stage, ms in times_ms.items():
        axes.plot(ms, ".", ms=3, label=stage.replace("_", " "))
    axes.set_ylim(bottom=0)
    axes.legend(markerscale=3, ncol=2)
    return as_png(axes)


def _grid(height: int, width: int) -> _Grid:
    row_count = min(height, _CELLS)
    column_count = min(width, _CELLS)
    return _Grid(
        shape=(row_count, column_count),
        rows=np.arange(height) * row_count // height,
        columns=np.arange(width) * column_count // width,
    )


def _cell_scores(run: Run, grid: _Grid) -> np.ndarray:
    """A score for each cell: from the descriptors, or else its best candidate's, or else -inf."""
    descriptors = run.descriptors
    if descriptors is not None and run.frames.single_session and len(descriptors.stamps):
        of_rows = _one_for_each_cell(descriptors, run.frames.queries, grid.rows)
        of_columns = _one_for_each_cell(descriptors, run.frames.database, grid.columns)
        return of_rows @ of_columns.T

    scores = np.full(grid.shape, -np.inf)
    for ranked in list(run.rankings.values())[:1]:
        cells = (grid.rows[ranked.queries], grid.columns[ranked.matches])
        np.maximum.at(scores, cells, ranked.scores)
    return scores


def _one_for_each_cell(
    descriptors: Descriptors, stamps: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """The descriptors nearest in time to the first frame of each row or column."""
    wanted = stamps[first_occurrences(cells)]
    nearest = index_of(descriptors.stamps, wanted, _ANY_GAP_NS)
    return descriptors.vectors[nearest].astype(np.float32)


def _draw_scores(
    axes: Axes, run: Run, grid: _Grid, extent: tuple[float, float, float, float]
) -> None:
    scores = _cell_scores(run, grid)
    known = scores[np.isfinite(scores)]
    if not len(known):
        return

    palest = _PALEST_OF_ALL_PAIRS if run.descriptors else _PALEST_OF_CANDIDATES
    low, high = np.percentile(known, [palest, _DARKEST])
    margin = _GREY_MARGIN * (high - low) + _MIN_GREY_MARGIN
    masked = np.ma.masked_invalid(scores)
    picture = axes.imshow(masked, "Greys", vmin=low - margin, vmax=high, extent=extent)
    axes.figure.colorbar(picture, ax=axes, label="Similarity", shrink=0.8)


def _draw_revisits(axes: Axes, scoring: Scoring, grid: _Grid) -> None:
    height = len(grid.rows)
    width = len(grid.columns)
    if not scoring.is_revisit.any():
        return
    step = height // _MAX_DRAWN_REVISITS + 1
    has_revisit = np.zeros(grid.shape, bool)
    for query in np.flatnonzero(scoring.is_revisit)[::step]:
        has_revisit[grid.rows[query], grid.columns[scoring.revisited(query)]] = True

    # The axes count frames, so each cell's centre is scaled to them.
    rows, columns = np.nonzero(has_revisit)
    row_count, column_count = grid.shape
    x = (columns + 0.5) * (width / column_count) - 0.5
    y = (rows + 0.5) * (height / row_count) - 0.5
    axes.plot(x, y, "s", ms=4.5, mew=0, c=ORANGE, label="true revisits")


def _estimated_routes(scoring: Scoring) -> list[_Route]:
    """The run's trajectories, each aligned to the truth if that is possible."""
    titles = {"odometry": "Before optimization: odometry alone", "optimized": "After optimization"}
    track = scoring.truth.track
    estimated = []
    for name, trajectory in scoring.run.trajectories.items():
        fitted = None
        if track is not None:
            fitted = aligned(trajectory.positions, track.positions_at(trajectory.stamps))
        positions = trajectory.positions if fitted is None else fitted
        estimated.append(_Route(titles[name], trajectory.stamps, positions))
    return estimated


def _widest_plane(positions: np.ndarray) -> np.ndarray:
    """The two axes along which (N, 3) positions spread most; x and y if z is constant."""
    if np.nanstd(positions[:, 2]) == 0:
        return np.array([0, 1])
    flattest_first = np.argsort(np.nanstd(positions, axis=0), kind="stable")
    return np.sort(flattest_first[1:])


def _draw_closures_on_route(
    axes: Axes, scoring: Scoring, stamps: np.ndarray, points: np.ndarray
) -> None:
    """Join the two ends of each closure. The route has one of the (N, 2) points for each stamp."""
    frames = scoring.run.frames
    closures = scoring.run.closures
    verdicts = scoring.verdicts
    if closures is None or verdicts is None:
        return

    query_points = index_of(stamps, frames.queries[closures.queries], _MAX_POSE_GAP_NS)
    match_points = index_of(stamps, frames.database[closures.matches], _MAX_POSE_GAP_NS)
    ends = np.column_stack([query_points, match_points])
    on_route = (ends >= 0).all(axis=1)
    for mask, colour, label in (
        (verdicts.right, GREEN, "right closures"),
        (verdicts.false, RED, "false closures"),
    ):
        lines = points[ends[mask & on_route]]
        if len(lines):
            axes.add_collection(LineCollection(list(lines), colors=colour, zorder=3))
            axes.plot(*lines[:, 0].T, ".", ms=4, c=colour, zorder=3, label=label)


def new_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.6, 4.3), constrained_layout=True).subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    return axes


def as_png(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    axes.figure.canvas.print_figure(buffer, format="png", dpi=140, metadata={"Software": None})
    return buffer.getvalue()
