"""How kernels are compiled, and how they see parts of a flat array."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Row: TypeAlias = Any
"""One element of a structured array. Kernels read and write its fields as attributes."""
Rows: TypeAlias = NDArray[Any]
"""A structured array."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Callers allocate every buffer, so kernels need no reference counts (`_nrt`), which would
# otherwise cost more than the arithmetic of a small layer.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: _Function) -> _Function:
    """Compile a function whose arithmetic runs exactly as written."""
    return cast(_Function, numba.njit(fastmath=False, **_OPTIONS)(function))


def vector_kernel(function: _Function) -> _Function:
    """Compile a loop over a layer, whose sums may be reordered to use vector instructions."""
    return cast(_Function, numba.njit(fastmath={"contract", "reassoc"}, **_OPTIONS)(function))


def counted_kernel(function: _Function) -> _Function:
    """Compile with reference counts, without which numba neither returns a view nor calls BLAS."""
    return cast(_Function, numba.njit(fastmath=False, **_OPTIONS | {"_nrt": True})(function))


def dense(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """`values` in C order and writable: any other kind of array would be compiled for anew."""
    array = np.asarray(values, dtype)
    return array if array.flags.carray else array.copy()


def _view(_: Any, array: Any, start: Any, shape: Any) -> Any:
    result = numba.types.Array(array.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(array)(context, builder, arguments[0])
        extents = cgutils.unpack_tuple(builder, arguments[2])
        strides = [whole.itemsize]
        for extent in extents[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        part = context.make_array(result)(context, builder)
        data = builder.gep(whole.data, [arguments[1]])
        context.populate_array(
            part, data=data, shape=extents, strides=strides, itemsize=whole.itemsize, meminfo=None
        )
        return part._getvalue()

    return result(array, numba.types.intp, shape), generate


view: Any = intrinsic(_view)
"""In a kernel, `view(a, start, shape)` is `a.ravel()[start:][:size].reshape(shape)` at no cost."""


@kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
