"""The faults of a map's sessions, as rows of its table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vpr_ros.core.fault import Effect, Fault, FaultKind, Lens
from vpr_ros.core.keyframe import Chain, Session
from vpr_ros.maps import tables
from vpr_ros.maps.database import Database, Statement


def read_faults(database: Database, sessions: Sequence[Session]) -> list[Fault]:
    """Raises IndexError, TypeError or ValueError if a row is damaged."""
    if not database.read("SELECT name FROM sqlite_master WHERE name = 'faults'"):
        return []
    rows = database.read("SELECT * FROM faults ORDER BY rowid")
    return [fault_of(sessions[session].uid, cells) for session, *cells in rows]


def fault_of(session_uid: int, cells: Sequence[Any]) -> Fault:
    """`cells` are those of a row, after the session."""
    camera, kind, text, since_ns, until_ns, axes, *numbers = cells
    focal_ratio, distortion, depth_ratio, is_depth_absurd, *sigmas = numbers
    effect = Effect(
        Lens(float(focal_ratio), float(distortion)),
        np.nan if depth_ratio is None else float(depth_ratio),
        bool(is_depth_absurd),
        tables.to_matrix(axes, side=3),
        *map(float, sigmas),
    )
    return Fault(FaultKind(kind), text, effect, (session_uid, camera), since_ns, until_ns)


def by_chain(faults: Sequence[Fault]) -> dict[Chain, list[Fault]]:
    chains = sorted({fault.chain for fault in faults})
    return {chain: [fault for fault in faults if fault.chain == chain] for chain in chains}


def replacing(session: Session, camera: int, faults: Sequence[Fault]) -> list[Statement]:
    """What makes these the faults of one camera in one session."""
    query = "DELETE FROM faults WHERE session = ? AND camera = ?"
    inserts = [tables.insert("faults", fault_row(session.number, fault)) for fault in faults]
    return [Statement(query, [session.number, camera]), *inserts]


def fault_row(session: int, fault: Fault) -> tuple:
    effect = fault.effect
    return (
        session,
        fault.camera,
        fault.kind.value,
        fault.text,
        fault.since_ns,
        fault.until_ns,
        tables.to_blob(effect.stated_R_true),
        effect.lens.focal_ratio,
        effect.lens.distortion,
        None if np.isnan(effect.depth_ratio) else effect.depth_ratio,
        effect.is_depth_absurd,
        effect.sigma_m,
        effect.sigma_rad,
        effect.shift_share,
        effect.turn_share,
    )
