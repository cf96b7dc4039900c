"""Compiles hot loops with Numba. They run without the GIL, so threads really work side by side.

A function marked `compiled` is compiled once, for the types in its annotations, and kept on disk.
It may call the `helper`s of its own file, and what `products` has. Numba's cache would miss a
change to any other file, so tuned numbers from elsewhere must come as arguments.
"""

import functools
import logging
import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import numpy as np

Function = TypeVar("Function", bound=Callable)


@dataclass(frozen=True)
class _Array:
    """An argument is made contiguous and of this type, and cannot be written to."""

    dtype: str
    dimensions: int


Flags1 = Annotated[np.ndarray, _Array("bool", 1)]
Bytes2 = Annotated[np.ndarray, _Array("uint8", 2)]
Bytes3 = Annotated[np.ndarray, _Array("uint8", 3)]
SignedBytes2 = Annotated[np.ndarray, _Array("int8", 2)]
SignedBytes3 = Annotated[np.ndarray, _Array("int8", 3)]
Ints1 = Annotated[np.ndarray, _Array("int32", 1)]
Ints2 = Annotated[np.ndarray, _Array("int32", 2)]
Ints3 = Annotated[np.ndarray, _Array("int32", 3)]
Floats1 = Annotated[np.ndarray, _Array("float32", 1)]
Floats2 = Annotated[np.ndarray, _Array("float32", 2)]
Floats3 = Annotated[np.ndarray, _Array("float32", 3)]
Doubles1 = Annotated[np.ndarray, _Array("float64", 1)]
Doubles2 = Annotated[np.ndarray, _Array("float64", 2)]
Doubles3 = Annotated[np.ndarray, _Array("float64", 3)]

# Sums may be reordered, which lets them use vectors. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}
_SLOW_LOAD_S = 2.0
_log = logging.getLogger(__name__)

_turn = threading.RLock()
_new_helpers: list[Callable] = []
_loaders: list[Callable[[], Callable]] = []


def helper(function: Function) -> Function:
    """Compiled functions may call it. From Python it stays as it is, and so takes tensors too."""
    _new_helpers.append(function)
    return function


def compiled(function: Function) -> Function:
    """Its arguments are numbers, the arrays above, or named tuples of such arrays."""
    kinds = get_type_hints(function, include_extras=True)
    del kinds["return"]
    dtypes = [get_args(kind)[1].dtype if get_args(kind) else None for kind in kinds.values()]
    load = functools.cache(lambda: _load(function, list(kinds.values())))
    _loaders.append(load)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        pairs = zip(arguments, dtypes, strict=True)
        return load()(*[_converted(value, dtype) if dtype else value for value, dtype in pairs])

    return run  # type: ignore[return-value]


def _converted(array: np.ndarray, dtype: str) -> np.ndarray:
    return array.astype(dtype, order="C", casting="same_kind", copy=False)


def load_all() -> None:
    """Load the compiled functions of every imported module now, so that no frame waits for one."""
    notice = threading.Timer(_SLOW_LOAD_S, _log.info, ["compiling for this processor, only once"])
    notice.start()
    try:
        for load in _loaders:
            load()
    finally:
        notice.cancel()


def _load(function: Callable, kinds: list[Any]) -> Callable:
    # Imported only here, since commands that compute nothing should not wait for Numba.
    import numba.extending

    from vpr_ros.core import product_tiles, products

    with _turn:
        while _new_helpers:
            numba.extending.register_jitable(**_OPTIONS)(_new_helpers.pop())

        # The name is that of the file in Numba's cache.
        shared = (products.__file__, product_tiles.__file__, __file__)
        checksum = zlib.crc32(b"".join(Path(each).read_bytes() for each in shared))
        function.__qualname__ = f"{function.__name__}_{checksum:x}"
        signature = tuple(map(_numba_type, kinds))
        try:
            return numba.njit(signature, nogil=True, cache=True, **_OPTIONS)(function)
        except (RuntimeError, OSError):  # Neither the package nor the home folder can be written.
            return numba.njit(signature, nogil=True, **_OPTIONS)(function)


def _numba_type(kind: Any) -> Any:
    import numba

    if get_args(kind):
        _, array = get_args(kind)
        element = numba.from_dtype(np.dtype(array.dtype))
        return numba.types.Array(element, array.dimensions, "C", readonly=True)
    if issubclass(kind, tuple):
        fields = get_type_hints(kind, include_extras=True).values()
        return numba.types.BaseTuple.from_types(list(map(_numba_type, fields)), kind)
    return numba.typeof(kind())
