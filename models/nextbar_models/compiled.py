"""How kernels are compiled, and how they see parts of a flat array.

With NUMBA_DISABLE_JIT=1 they run as plain Python, slowly, so that a debugger can step into them.
"""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic, typeof_impl
from numpy.typing import ArrayLike, DTypeLike, NDArray

Float32s: TypeAlias = NDArray[np.float32]
Float64s: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Row: TypeAlias = Any
"""One element of a structured array. Kernels read and write its fields as attributes."""
Rows: TypeAlias = NDArray[Any]
"""A structured array."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

INTERPRETED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]

# numba checks a cached kernel against its own file alone, though it holds copies of the kernels
# and constants that it uses from others. So a checksum of them all goes into each kernel's name,
# which names its cache file.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))


def kernel(function: _Function) -> _Function:
    """Compile a function whose arithmetic runs exactly as written."""
    return _compile(function)


def vector_kernel(function: _Function) -> _Function:
    """Compile a loop over a layer, whose sums may be reordered to use vector instructions."""
    return _compile(function, fastmath={"contract", "reassoc"}, forceinline=True)


def counted_kernel(function: _Function) -> _Function:
    """Compile with reference counts, without which numba does not return a view."""
    return _compile(function, _nrt=True)


def inlined(function: _Function) -> _Function:
    """Compile a function as part of each caller, whose arithmetic it takes.

    numba optimises a kernel anew with all that it calls, so each level of calls above a large
    loop costs up to a second of compiling. This takes a level away.
    """
    return _compile(function, inline="always")


def _compile(function: _Function, **overrides: Any) -> _Function:
    if INTERPRETED:
        return cast(_Function, _interpreted(function))
    function.__qualname__ += f"_{_SOURCES:08x}"
    # Callers allocate every buffer, so kernels need no reference counts (`_nrt`). With them, an
    # iteration of `Fast` or `SGD` on an 8-16-2 network takes about 15% longer.
    options: Any = {"fastmath": False, "_nrt": False, **overrides}
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    if "inline" in options:  # numba inlines only its own dispatchers
        return cast(_Function, numba.njit(cache=True, **options)(function))
    return cast(_Function, _Kernel(function, options))


class _Kernel:
    """A function that is compiled in one form for Python to call, and in another for kernels.

    Most are only called by kernels. Their form needs no code to unpack Python's objects, and is
    cached only as part of its callers.
    """

    def __init__(self, function: Callable[..., Any], options: Any) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options

    def __call__(self, *arguments: Any) -> Any:
        return self._for_python(*arguments)

    @functools.cached_property
    def _for_python(self) -> Any:
        options = self._options | {"forceinline": False}
        return numba.njit(cache=True, nogil=True, **options)(self._function)

    @functools.cached_property
    def for_kernels(self) -> Any:
        options = self._options | {"no_cpython_wrapper": True}
        return numba.njit(**options)(self._function)


@typeof_impl.register(_Kernel)
def _type_of_kernel(value: _Kernel, context: Any) -> Any:
    return typeof_impl(value.for_kernels, context)


def _interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as numba would run it: fields are attributes, and overflow is silent."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(_with_attributes, arguments))

    return run


def _with_attributes(value: Any) -> Any:
    structured = isinstance(value, np.ndarray | np.void) and value.dtype.names
    return value.view(_record_type(value.dtype)) if structured else value


@functools.cache
def _record_type(dtype: Any) -> Any:
    """The same layout, made of `np.record` at every depth."""
    if dtype.subdtype:
        return np.dtype((_record_type(dtype.base), dtype.shape))
    if not dtype.names:
        return dtype
    formats, offsets = zip(
        *((_record_type(kind), at) for kind, at in dtype.fields.values()), strict=True
    )
    fields = {"names": dtype.names, "formats": formats, "offsets": offsets}
    return np.dtype((np.record, cast(Any, fields | {"itemsize": dtype.itemsize})))


def struct(**fields: Any) -> np.dtype[np.void]:
    """An aligned structured type. A field is a type, or a pair of a type and a shape."""
    return np.dtype(list(fields.items()), align=True)


def dense(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """`values` in C order and writable: any other kind of array would be compiled for anew."""
    array = np.asarray(values, dtype)
    return array if array.flags.carray else array.copy()


def aligned_zeros(count: int) -> Float32s:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    room = np.zeros(count + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:count]


def _view(_: Any, array: Any, start: Any, shape: Any) -> Any:
    result = numba.types.Array(array.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(array)(context, builder, arguments[0])
        extents = [builder.extract_value(arguments[2], axis) for axis in range(len(shape))]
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


def _numpy_view(array: Any, start: int, shape: tuple[int, ...]) -> Any:
    strides = np.empty(shape, array.dtype).strides
    return np.lib.stride_tricks.as_strided(array.ravel()[start:], shape, strides)


view: Any = _numpy_view if INTERPRETED else intrinsic(_view)
"""In a kernel, `view(a, start, shape)` is `a.ravel()[start:][:size].reshape(shape)` at no cost."""


@kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
