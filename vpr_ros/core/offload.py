"""Lets a GPU take over single steps.

A step marks itself with `offloadable`. Within `offloaded`, its stand-in runs in its place, so that
no stage has to pass a device on. The stand-ins are in `vpr_ros.gpu`.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
StandIns = Mapping[Callable, Callable]  # by the step that each replaces

_in_force: ContextVar[StandIns] = ContextVar("stand-ins")


def offloadable(step: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    @functools.wraps(step)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        chosen = _in_force.get({}).get(run, step)
        return chosen(*args, **kwargs)

    return run


@contextmanager
def offloaded(stand_ins: StandIns) -> Iterator[None]:
    token = _in_force.set(stand_ins)
    try:
        yield
    finally:
        _in_force.reset(token)
