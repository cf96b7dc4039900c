"""`products.multiply` for Numba: each tile of the result is summed in vector registers.

Numba's own loops keep such sums in memory, and do not find the instructions for quads.
"""

import itertools
import platform
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic, overload

from vpr_ros.core.products import RUN, multiply

_BYTE, _WORD = ir.IntType(8), ir.IntType(32)
_SHORTS = ir.VectorType(ir.IntType(16), 16)

# Takes vectors of sums, left values and right values, and returns the sums with their products.
_Step = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]


def _call(builder: ir.IRBuilder, name: str, returned: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returned, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _floats(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, left, right, sums)


def _vnni(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return _call(builder, name, sums.type, sums, right, left)


def _avx2(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """Each lane holds two sums of 16 bits, until `_widened` joins them."""
    as_bytes = (builder.bitcast(each, ir.VectorType(_BYTE, 32)) for each in (right, left))
    pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, *as_bytes)
    return builder.bitcast(builder.add(builder.bitcast(sums, _SHORTS), pairs), sums.type)


def _widened(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    shorts = builder.bitcast(sums, _SHORTS)
    return _call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, shorts, _SHORTS([1] * 16))


def _arm(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """In assembler, since LLVM refuses the instruction for a processor that it does not know."""
    binding.initialize_native_asmparser()
    kind = ir.FunctionType(sums.type, [sums.type] * 3)
    code = ".arch armv8.2-a+dotprod\nsdot $0.4s, $2.16b, $3.16b"
    return builder.asm(kind, code, "=w,0,w,w", [sums, left, right], side_effect=False)


def _anywhere(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    def byte(quads: ir.Value, shift: int) -> ir.Value:
        at_the_top = builder.shl(quads, sums.type([shift] * sums.type.count))
        return builder.ashr(at_the_top, sums.type([24] * sums.type.count))

    for shift in (0, 8, 16, 24):
        sums = builder.add(sums, builder.mul(byte(left, shift), byte(right, shift)))
    return sums


@dataclass(frozen=True)
class _Processor:
    lanes: int  # of 32 bits in a vector
    # A tile's sums must leave a few of the 16 or 32 registers free.
    rows: int
    vectors: int  # in a row
    quads: _Step


def _this_processor() -> _Processor:
    chosen = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512vnni" in features:
        return _Processor(lanes=16, rows=8, vectors=3, quads=_vnni)
    if "+avxvnni" in features:
        return _Processor(lanes=8, rows=4, vectors=3, quads=_vnni)
    if "+avx2" in features:
        return _Processor(lanes=8, rows=4, vectors=2, quads=_avx2)
    if platform.machine() == "aarch64":
        has_quads = "asimddp" in Path("/proc/cpuinfo").read_text()
        return _Processor(lanes=4, rows=8, vectors=3, quads=_arm if has_quads else _anywhere)
    return _Processor(lanes=4, rows=4, vectors=2, quads=_anywhere)


_PROCESSOR = _this_processor()
_TILE_ROWS = _PROCESSOR.rows
_TILE_COLUMNS = _PROCESSOR.vectors * _PROCESSOR.lanes
HAS_FAST_QUADS = _PROCESSOR.quads is not _anywhere


@overload(multiply, strict=False)
def _multiply(left: Any, right: Any, out: Any) -> Callable:
    def by_tiles(left: Any, right: Any, out: Any) -> None:
        for column in range(0, out.shape[1], _TILE_COLUMNS):
            for row in range(0, out.shape[0], _TILE_ROWS):
                _tile(left, right, out, row, column)  # type: ignore[call-arg]

    return by_tiles


@intrinsic
def _tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> tuple[Any, Callable]:
    return numba.void(left, right, out, row, column), _write_tile


def _write_tile(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list) -> None:
    *arrays, first_row, first_column = arguments
    left, right, out = (
        _Matrix(context, builder, kind, array)
        for kind, array in zip(signature.args, arrays, strict=False)
    )
    step = _floats if signature.args[0].dtype == numba.float32 else _PROCESSOR.quads
    rows = [builder.add(first_row, first_row.type(each)) for each in range(_TILE_ROWS)]
    starts = range(0, _TILE_COLUMNS, _PROCESSOR.lanes)
    columns = [builder.add(first_column, first_column.type(each)) for each in starts]
    places = list(itertools.product(rows, columns))
    zeros = out.vector(None)
    sums = [cgutils.alloca_once_value(builder, zeros) for _ in places]

    def with_products(before: list[ir.Value], inner: ir.Value) -> list[ir.Value]:
        left.prefetch_below(first_row, inner)
        of_right = [builder.load(right.vector_at(inner, each), align=4) for each in columns]
        after: list[ir.Value] = []
        for row in rows:
            of_left = left.repeated(row, inner)
            for values in of_right:
                after.append(step(builder, before[len(after)], of_left, values))
        return after

    if step is _avx2:
        length = right.height.type(RUN)
        with cgutils.for_range(builder, builder.udiv(right.height, length)) as run:
            first = builder.mul(run.index, length)
            of_run = [zeros] * len(places)
            for within in range(RUN):
                of_run = with_products(of_run, builder.add(first, first.type(within)))
            for total, part in zip(sums, of_run, strict=True):
                builder.store(builder.add(builder.load(total), _widened(builder, part)), total)
    else:
        with cgutils.for_range(builder, right.height) as inner:
            after = with_products([builder.load(total) for total in sums], inner.index)
            for total, value in zip(sums, after, strict=True):
                builder.store(value, total)

    for (row, column), total in zip(places, sums, strict=True):
        builder.store(builder.load(total), out.vector_at(row, column), align=4)


class _Matrix:
    """Writes the code that reaches an array's elements."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> None:
        self._array = context.make_array(kind)(context, builder, value)
        self._at = lambda *at: cgutils.get_item_pointer(context, builder, kind, self._array, at)
        self._builder = builder
        self.height = builder.extract_value(self._array.shape, 0)
        self.vector = ir.VectorType(context.get_data_type(kind.dtype), _PROCESSOR.lanes)

    def vector_at(self, row: ir.Value, column: ir.Value) -> ir.Value:
        return self._builder.bitcast(self._at(row, column), self.vector.as_pointer())

    def repeated(self, row: ir.Value, column: ir.Value) -> ir.Value:
        """One element, in every lane."""
        element = self._builder.load(self._at(row, column))
        in_first_lane = self._builder.insert_element(self.vector(None), element, _WORD(0))
        first_lanes = ir.VectorType(_WORD, _PROCESSOR.lanes)(None)
        return self._builder.shuffle_vector(in_first_lane, in_first_lane, first_lanes)

    def prefetch_below(self, row: ir.Value, column: ir.Value) -> None:
        """Over all columns, this asks memory for the next tile of a contiguous matrix."""
        builder = self._builder
        next_row = builder.add(row, row.type(_TILE_ROWS))
        address = self._at(next_row, row.type(0))
        address = builder.gep(address, [builder.mul(column, column.type(_TILE_ROWS))])
        options = [_WORD(each) for each in (0, 3, 1)]  # to be read, kept near, and no code
        address = builder.bitcast(address, _BYTE.as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *options)
