"""`vpr map push`, `pull` and `join`, and `info` of a store."""

import argparse
import json
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.core.errors import InputError
from vpr_ros.core.passwords import is_store

if TYPE_CHECKING:
    from vpr_ros.core.keyframe import Session


def register(commands: Any) -> None:
    push = commands.add_parser("push", help="copy a map's sessions to a fleet store, and join them")
    push.add_argument("file", type=map_file)
    push.add_argument("store", type=_address, help="postgresql://…")
    push.add_argument("--no-join", action="store_true", help="only copy")
    push.set_defaults(run=_push)

    pull = commands.add_parser("pull", help="copy sessions from a fleet store to a new map")
    pull.add_argument("store", type=_address, help="postgresql://…")
    pull.add_argument("--out", type=map_file, required=True, metavar="FILE", help="the new map")
    pull.add_argument(
        "--session",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="as `vpr map info STORE` numbers them; may be repeated (default: all)",
    )
    pull.add_argument(
        "--robot", action="append", default=[], metavar="NAME", help="all sessions of this robot"
    )
    pull.add_argument(
        "--keep-frame",
        action="store_true",
        help="also copy the other sessions' routes, without views, to stay in the store's frame",
    )
    pull.set_defaults(run=_pull)

    join = commands.add_parser(
        "join", help="close loops between the sessions of a fleet store, and update its poses"
    )
    join.add_argument("store", type=_address, help="postgresql://…")
    join.set_defaults(run=_join)


def _address(text: str) -> str:
    if not is_store(text):
        raise argparse.ArgumentTypeError("a store's address starts with postgresql://")
    return text


def map_file(text: str) -> Path:
    if is_store(text):
        raise argparse.ArgumentTypeError(
            "a map file belongs here: `vpr map pull` makes one of a store"
        )
    return Path(text)


def _push(args: argparse.Namespace) -> int:
    from vpr_ros.fleet.store.connection import connected
    from vpr_ros.fleet.store.push import Push
    from vpr_ros.maps.map_file import MapFile

    with closing(MapFile(args.file, writable=False)) as file, connected(args.store) as connection:
        pushed = Push(connection, file).catch_up()
    print(f"{pushed.keyframes} new keyframes and {pushed.changes} other changes in {args.store}")
    return 0 if args.no_join else _join(args)


def _join(args: argparse.Namespace) -> int:
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.fleet.join import join
    from vpr_ros.maps.poses import can_optimize

    tune_process()
    print(f"{join(args.store)} new closures between its sessions")
    if not can_optimize():
        print("Note: the store's poses need GTSAM: pip install gtsam", file=sys.stderr)
    return 0


def _pull(args: argparse.Namespace) -> int:
    from vpr_ros.fleet.store import rows, schema
    from vpr_ros.fleet.store.connection import connected
    from vpr_ros.fleet.store.pull import pull

    with connected(args.store) as connection:
        schema.read_signature(connection, {})
        schema.allow_for_size(connection)
        sessions = list(rows.read_sessions(connection).values())
        uids = _chosen(sessions, args.session, args.robot)
        pull(connection, args.out, uids, args.keep_frame)
    if len(uids) < len(sessions) and not args.keep_frame:
        note = "this map has a frame of its own; --keep-frame gives it the store's"
        print(f"Note: {note}", file=sys.stderr)
    print(f"{len(uids)} of {len(sessions)} sessions are in {args.out}")
    return 0


def _chosen(sessions: list["Session"], numbers: list[int], robots: list[str]) -> list[int]:
    """Their uids."""
    for number in numbers:
        if not 0 <= number < len(sessions):
            raise InputError(f"the store has no session {number}, but {len(sessions)} from 0 on")
    for robot in robots:
        if all(session.robot != robot for session in sessions):
            raise InputError(f"the store has no session of a robot {robot!r}")
    return [
        session.uid
        for session in sessions
        if session.number in numbers or session.robot in robots or not (numbers or robots)
    ]


def info(args: argparse.Namespace) -> int:
    from vpr_ros.fleet.store.summary import summarize

    facts, sessions = summarize(args.file)
    if args.json:
        print(json.dumps(facts | {"by_session": sessions}, indent=2))
        return 0
    for name, value in facts.items():
        print(f"{name}: {value}")
    for session in sessions:
        number = session.pop("number")
        print(f"session {number}:", ", ".join(f"{k} {value!r}" for k, value in session.items()))
    return 0
