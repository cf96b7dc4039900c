"""The report's plots, as PNG. Each is None if the run has nothing to show in it."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from vpr_ros.evaluation.metrics import aligned
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.truth import index_of

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d5281b", "#999999"
_CELLS = 450  # along each side of the similarity picture


def precision_recall(scoring: Scoring) -> bytes | None:
    if not scoring.retrieval or not scoring.retrieval.curves:
        return None
    axes = _axes("Recall", "Precision")
    for (name, curve), colour in zip(scoring.retrieval.curves.items(), (BLUE, ORANGE), strict=True):
        step = len(curve.recall) // 20_000 + 1
        label = f"{name.replace('_', ' ')} (area {curve.figures()['area']:.3f})"
        axes.plot(
            np.append(0, curve.recall[::step]),
            np.append(1, curve.precision[::step]),
            color=colour,
            label=label,
        )
    if (verdicts := scoring.verdicts) and verdicts.scored.any():
        recall = scoring.found(verdicts.right).sum() / scoring.is_revisit.sum()
        axes.plot(
            recall,
            verdicts.right.sum() / verdicts.scored.sum(),
            "*",
            ms=13,
            c=GREEN,
            label="accepted closures",
        )
    axes.set(xlim=(0, 1.03), ylim=(0, 1.03))
    axes.legend(loc="lower left")
    return _png(axes)


def similarity(scoring: Scoring) -> bytes:
    run = scoring.run
    height, width = len(run.frames.queries), len(run.frames.database)
    shape = min(height, _CELLS), min(width, _CELLS)
    rows, columns = np.arange(height) * shape[0] // height, np.arange(width) * shape[1] // width
    scores = np.full(shape, -np.inf)
    if run.descriptors is not None and run.frames.single_session and len(run.descriptors[0]):
        stamps, descriptors = run.descriptors
        sides = (run.frames.queries, rows), (run.frames.database, columns)
        sampled = [side[np.unique(cells, return_index=True)[1]] for side, cells in sides]
        a, b = (
            descriptors[index_of(stamps, wanted, 2**62)].astype(np.float32) for wanted in sampled
        )
        scores = a @ b.T
    elif run.candidates is not None:
        np.maximum.at(
            scores,
            (rows[run.candidates.queries], columns[run.candidates.matches]),
            run.candidates.scores,
        )
    true = np.zeros(shape, bool)
    for query in np.flatnonzero(scoring.is_revisit)[:: height // 5000 + 1]:
        true[rows[query], columns[scoring.revisited(query)]] = True

    axes, extent = _axes("Matched frame", "Query frame"), (-0.5, width - 0.5, height - 0.5, -0.5)
    if len(known := scores[np.isfinite(scores)]):
        low, high = np.percentile(known, [30 if run.descriptors else 5, 99.9])
        margin = 0.1 * (high - low) + 1e-9  # so that the lowest score is not white, like no score
        picture = axes.imshow(
            np.ma.masked_invalid(scores), "Greys", vmin=low - margin, vmax=high, extent=extent
        )
        axes.figure.colorbar(picture, ax=axes, label="Similarity", shrink=0.8)
    y, x = (np.argwhere(true) + 0.5).T * np.array([[height / shape[0]], [width / shape[1]]]) - 0.5
    axes.plot(x, y, "s", ms=4.5, mew=0, c=ORANGE, label="true revisits")
    axes.set(xlim=extent[:2], ylim=extent[2:])
    if run.closures is not None and (verdicts := scoring.verdicts):
        matches, queries, false = (
            run.closures.matches,
            run.closures.queries,
            verdicts.scored & ~verdicts.right,
        )
        axes.plot(
            matches[verdicts.right],
            queries[verdicts.right],
            ".",
            ms=2.5,
            c=BLUE,
            label="right closures",
        )
        axes.plot(matches[false], queries[false], "x", c=RED, label="false closures")
    axes.set_aspect("auto")
    axes.grid(False)
    axes.legend(loc="upper right")
    return _png(axes)


def routes(scoring: Scoring) -> list[tuple[str, bytes]]:
    """The route from above with its closures: before and after optimization, or else the true one."""
    run, track = scoring.run, scoring.truth.track
    true = None if track is None else track.at(run.frames.queries)[:, :3, 3]
    paths = {}
    for name, (stamps, poses) in run.trajectories.items():
        fitted = None if track is None else aligned(poses[:, :3, 3], track.at(stamps)[:, :3, 3])
        title = (
            "After optimization" if name == "trajectory" else "Before optimization: odometry alone"
        )
        paths[title] = stamps, poses[:, :3, 3] if fitted is None else fitted
    if not paths and track is not None:
        stamps = np.union1d(run.frames.queries, run.frames.database)
        paths["True route"], true = (stamps, track.at(stamps)[:, :3, 3]), None
    pictures = []
    for title, (stamps, positions) in paths.items():
        reference = next(iter(paths.values()))[1] if true is None else true
        plane = np.sort(
            np.argsort(np.nanstd(reference, axis=0), kind="stable")[1:]
        )  # drop the flattest axis
        plane = np.array([0, 1]) if np.nanstd(reference[:, 2]) == 0 else plane
        axes = _axes(*(f"{'xyz'[axis]} (m)" for axis in plane))
        if true is not None:
            axes.plot(*true[:, plane].T, c=GREY, ls="--", label="truth")
        axes.plot(*positions[:, plane].T, c=BLUE, label="route")
        if run.closures is not None and (verdicts := scoring.verdicts):
            ends = (
                run.frames.queries[run.closures.queries],
                run.frames.database[run.closures.matches],
            )
            pairs = np.column_stack([index_of(stamps, end, 10**9) for end in ends])
            for mask, colour, kind in (
                (verdicts.right, GREEN, "right"),
                (verdicts.scored & ~verdicts.right, RED, "false"),
            ):
                lines = positions[:, plane][pairs[mask & (pairs >= 0).all(axis=1)]]
                if len(lines):
                    axes.add_collection(LineCollection(list(lines), colors=colour, zorder=3))
                    axes.plot(
                        *lines[:, 0].T, ".", ms=4, c=colour, zorder=3, label=f"{kind} closures"
                    )
        axes.set_aspect("equal", "datalim")
        axes.legend()
        pictures.append((title, _png(axes)))
    return pictures


def latency(scoring: Scoring) -> bytes | None:
    times = {stage: ms for stage, ms in scoring.run.times_ms.items() if np.isfinite(ms).any()}
    if not times:
        return None
    axes = _axes("Frame", "Time (ms)")
    for stage, ms in times.items():
        axes.plot(ms, ".", ms=3, label=stage.replace("_", " "))
    axes.set_ylim(bottom=0)
    axes.legend(markerscale=3, ncol=2)
    return _png(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.6, 4.3), constrained_layout=True).subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    return axes


def _png(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    axes.figure.canvas.print_figure(buffer, format="png", dpi=140, metadata={"Software": None})
    return buffer.getvalue()
