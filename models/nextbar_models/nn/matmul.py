"""The product of two small matrices, and the transpose of one.

A layer fits in the cache, so BLAS's packing and dispatch cost more than they save. Here a tile
of the product stays in vector registers while the operands are read where they lie.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from nextbar_models.compiled import INTERPRETED, Float32s, Integers, kernel

_emit: Any = cgutils  # which has no annotations
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:  # numba compiles for this processor unless it is told of another
    _FEATURES = binding.get_host_cpu_features().flatten()
_LANES = 16 if "+avx512f" in _FEATURES else 8
# A tile is so many rows by two vectors. With the operands, six fill the registers of AVX2.
_ROWS = 8 if _LANES == 16 else 6
_FEW_ROWS = 4  # of the tiles that finish a product where whole ones would overhang
_SQUARE = 8  # the side of a block that is transposed in registers
_LINE = 16  # floats in a cache line
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_INDEX = ir.IntType(64)
_FUSED = ("contract",)


def _spread(builder: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    blank = ir.VectorType(value.type, _LANES)(ir.Undefined)
    first = builder.insert_element(blank, value, _INDEX(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), _LANES)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = _emit.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments)


class _Strip:
    """Emits reads and writes of one vector's width of columns, in row-major matrices."""

    def __init__(self, builder: Any, column: Any, width: Any, partial: bool) -> None:
        self._builder, self._column, self._width = builder, column, width
        lanes = ir.VectorType(ir.IntType(32), _LANES)(list(range(_LANES)))
        left = builder.trunc(builder.sub(width, column), ir.IntType(32))
        everything = ir.VectorType(ir.IntType(1), _LANES)([1] * _LANES)
        inside = builder.icmp_signed("<", lanes, _spread(builder, left))
        self._mask = inside if partial else everything

    def read(self, matrix: Any, row: Any) -> Any:
        arguments = (*self._place(matrix, row), _VECTOR(None))
        return _call(self._builder, f"llvm.masked.load.v{_LANES}f32.p0", _VECTOR, *arguments)

    def write(self, matrix: Any, row: Any, value: Any) -> None:
        arguments = (value, *self._place(matrix, row))
        _call(self._builder, f"llvm.masked.store.v{_LANES}f32.p0", ir.VoidType(), *arguments)

    def _place(self, matrix: Any, row: Any) -> tuple[Any, Any, Any]:
        offset = self._builder.add(self._builder.mul(row, self._width), self._column)
        return self._builder.gep(matrix.data, [offset]), ir.IntType(32)(4), self._mask


def _tile(row_count: int, vectors: int, partial: bool) -> Any:
    """An intrinsic that fills so many rows of the product, so many vectors wide."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, product = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:3], arguments[:3], strict=True)
        )
        down, across, top, column = arguments[3:]
        depth = builder.extract_value(right.shape, 0)
        height, width = _emit.unpack_tuple(builder, product.shape)
        columns = [builder.add(column, _INDEX(n * _LANES)) for n in range(vectors)]
        strips = [_Strip(builder, first, width, partial) for first in columns]
        # Rows past the end repeat the last one, which spares a tile of every height.
        rows = [builder.add(top, _INDEX(n)) for n in range(row_count)]
        last = builder.sub(height, _INDEX(1))
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        totals = [[_emit.alloca_once_value(builder, _VECTOR(None)) for _ in strips] for _ in rows]
        with _emit.for_range(builder, depth) as loop:
            values = [strip.read(right, loop.index) for strip in strips]
            for row, row_totals in zip(rows, totals, strict=True):
                offset = builder.add(builder.mul(row, down), builder.mul(loop.index, across))
                factor = _spread(builder, builder.load(builder.gep(left.data, [offset])))
                for value, total in zip(values, row_totals, strict=True):
                    term = builder.fmul(factor, value, flags=_FUSED)
                    builder.store(builder.fadd(builder.load(total), term, flags=_FUSED), total)
        for row, row_totals in zip(rows, totals, strict=True):
            for strip, total in zip(strips, row_totals, strict=True):
                strip.write(product, row, builder.load(total))

    def tile(
        _: Any, left: Any, right: Any, product: Any, down: Any, across: Any, top: Any, column: Any
    ) -> Any:
        return numba.void(left, right, product, *[numba.int64] * 4), generate

    return intrinsic(tile)


_wide_tile, _edge_tile = _tile(_ROWS, 2, partial=False), _tile(_ROWS, 1, partial=True)
_short_tile = _tile(_FEW_ROWS, 2, partial=False)


@kernel
def multiply(left: Float32s, right: Float32s, product: Float32s, transposed: np.bool) -> None:
    """The first rows of left · right, or of leftᵀ · right: as many as `product` has."""
    if INTERPRETED:
        product[:] = (left.T if transposed else left)[: len(product)] @ right
        return
    down, across = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    height, width = product.shape
    edge = width - width % (2 * _LANES)
    top = 0
    while top < height:
        short = height - top <= _FEW_ROWS or _ROWS < height - top <= 2 * _FEW_ROWS
        for column in range(0, edge, 2 * _LANES):
            if short:
                _short_tile(left, right, product, down, across, top, column)
            else:
                _wide_tile(left, right, product, down, across, top, column)
        top += _FEW_ROWS if short else _ROWS
    for top in range(0, height, _ROWS):
        for column in range(edge, width, _LANES):
            _edge_tile(left, right, product, down, across, top, column)


# Each round pairs the rows that lie so far apart, and deals the lanes of a pair into two new rows.
_ROUNDS = (
    (2, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def _square(_: Any, rows: Any, chosen: Any, columns: Any, first: Any, column: Any) -> Any:
    """An intrinsic that transposes the block at the `first` chosen row and at `column`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, indices, target = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:3], arguments[:3], strict=True)
        )
        top, left = arguments[3:]
        vector, lanes = (ir.VectorType(kind, _SQUARE) for kind in (ir.FloatType(), ir.IntType(32)))

        def place(matrix: Any, row: Any, start: Any) -> Any:
            offset = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), start)
            return builder.bitcast(builder.gep(matrix.data, [offset]), vector.as_pointer())

        block = []
        for n in range(_SQUARE):
            row = builder.load(builder.gep(indices.data, [builder.add(top, _INDEX(n))]))
            block.append(builder.load(place(source, row, left), align=4))
        for apart, *deals in _ROUNDS:
            block = [
                builder.shuffle_vector(
                    block[n & ~apart], block[n | apart], lanes(list(deals[bool(n & apart)]))
                )
                for n in range(_SQUARE)
            ]
        for n, values in enumerate(block):
            builder.store(values, place(target, builder.add(left, _INDEX(n)), top), align=4)

    return numba.void(rows, chosen, columns, numba.int64, numba.int64), generate


_transpose_square: Any = intrinsic(_square)


@kernel
def transpose(rows: Float32s, chosen: Integers, columns: Float32s) -> None:
    """Make the first chosen rows the columns of `columns`: as many as it has."""
    width, count = columns.shape
    if INTERPRETED or width < _SQUARE or count < _SQUARE:
        for n in range(count):
            row = rows[chosen[n]]
            for i in range(width):
                columns[i, n] = row[i]
        return
    for first in range(0, count, _SQUARE):  # the last blocks overlap the ones before
        top = first if first + _SQUARE < count else count - _SQUARE
        for column in range(0, width, _SQUARE):
            left = column if column + _SQUARE < width else width - _SQUARE
            _transpose_square(rows, chosen, columns, top, left)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        read, second_level, is_data = map(ir.IntType(32), (0, 2, 1))
        place = builder.gep(data, [arguments[1]])
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, read, second_level, is_data)

    return numba.void(array, numba.int64), generate


_prefetch_element: Any = intrinsic(_prefetch)


@kernel
def prefetch(rows: Float32s, chosen: Integers) -> None:
    """Start the chosen rows on their way from memory, without waiting for them."""
    if not INTERPRETED:
        width = rows.shape[1]
        for row in chosen:
            for column in range(0, width + _LINE - 1, _LINE):
                _prefetch_element(rows, row * width + column)
