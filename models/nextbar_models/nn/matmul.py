"""The product of two small matrices.

A layer fits in the cache, so BLAS's packing and dispatch cost more than they save. Here a tile
of the product stays in vector registers while the operands are read where they lie.
"""

from typing import Any

import numba
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from nextbar_models.compiled import INTERPRETED, Float32s, kernel

_emit: Any = cgutils  # which has no annotations
_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
_ROWS = 6  # by two vectors: with the operands, that fills the sixteen registers of AVX2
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


def _tile(vectors: int, partial: bool) -> Any:
    """An intrinsic that fills `_ROWS` rows of the product, so many vectors wide."""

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
        # Rows past the end repeat the last one, which spares a second kind of tile.
        rows = [builder.add(top, _INDEX(n)) for n in range(_ROWS)]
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


_wide_tile, _edge_tile = _tile(2, partial=False), _tile(1, partial=True)


@kernel
def multiply(left: Float32s, right: Float32s, product: Float32s, transposed: bool) -> None:
    """The first rows of left · right, or of leftᵀ · right: as many as `product` has."""
    if INTERPRETED:
        product[:] = (left.T if transposed else left)[: len(product)] @ right
        return
    down, across = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    height, width = product.shape
    edge = width - width % (2 * _LANES)
    for top in range(0, height, _ROWS):
        for column in range(0, edge, 2 * _LANES):
            _wide_tile(left, right, product, down, across, top, column)
        for column in range(edge, width, _LANES):
            _edge_tile(left, right, product, down, across, top, column)
