"""What a SIMT kernel imports. The vendor's `asc_xyz` is `asc.xyz`.

A kernel is written for one thread, in Python's syntax with C's semantics. The functions here are
signatures that the compiler recognises; they do not run on the host.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np

from histostory.errors import InputError
from histostory.frontends.python import host
from histostory.frontends.python.source import DeviceFunction, Dim3
from histostory.frontends.python.source import builtin as _builtin
from histostory.ir import types
from histostory.ir.types import WARP
from histostory.runtime.kernels import DEFAULT_LAUNCH_BOUNDS, Kernel
from histostory.runtime.python_source import PythonSource

# fmt: off
__all__ = [  # noqa: RUF022
    "kernel", "function", "struct", "Array", "ubuf", "local", "unroll",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
    "bfloat16", "float8_e4m3", "float8_e5m2",
    "float2", "float4", "int2", "int4", "half2", "bfloat16x2",
    "threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize",
    "syncthreads", "threadfence", "threadfence_block",
    "atomic_add", "atomic_sub", "atomic_min", "atomic_max", "atomic_exch", "atomic_cas",
    "atomic_and", "atomic_or", "atomic_xor", "atomic_inc", "atomic_dec",
    "ldca", "ldcg", "stwt", "stcg", "dcci_single", "dcci_entire",
    "laneid", "shfl", "shfl_up", "shfl_down", "shfl_xor", "ballot", "all", "any", "activemask",
    "reduce_add", "reduce_min", "reduce_max", "popc", "ffs", "clz", "bitcast", "fma", "rsqrt",
]
# fmt: on

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])
_N = TypeVar("_N", bound=float)


@overload
def kernel(body: Callable[..., None], /) -> Kernel: ...
@overload
def kernel(*, launch_bounds: int = ...) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(body: Any = None, /, *, launch_bounds: int = DEFAULT_LAUNCH_BOUNDS) -> Any:
    """Make a kernel. The bound is the most threads in a block, and caps each one's registers."""
    if body is None:
        return lambda body: Kernel(PythonSource(body), launch_bounds)
    return Kernel(PythonSource(body), launch_bounds)


def function(body: _F, /) -> _F:
    """Make a device function, which kernels and other device functions can call."""
    return cast(_F, DeviceFunction(body))


def struct(fields: Mapping[str, Any], align: int | None = None) -> Any:
    """A record type with C layout. Without `align`, its alignment is its widest field's.

    A field is a type, another record, or `(type, length)` for an array.
    """
    return host.struct(fields, align)


class Array(Protocol):
    """An array in GM, in UB or of the thread's own, for annotations."""

    shape: tuple[int, ...]

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any) -> Any: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...
    def view(self, element: Any) -> "Array":
        """Reinterpret a 1-D array. The view covers the whole elements that fit."""


if TYPE_CHECKING:
    int8: TypeAlias = int
    int16: TypeAlias = int
    int32: TypeAlias = int
    int64: TypeAlias = int
    uint8: TypeAlias = int
    uint16: TypeAlias = int
    uint32: TypeAlias = int
    uint64: TypeAlias = int
    float16: TypeAlias = float
    float32: TypeAlias = float
    bfloat16: TypeAlias = float
    float8_e4m3: TypeAlias = float
    float8_e5m2: TypeAlias = float
else:
    int8 = np.int8
    int16 = np.int16
    int32 = np.int32
    int64 = np.int64
    uint8 = np.uint8
    uint16 = np.uint16
    uint32 = np.uint32
    uint64 = np.uint64
    float16 = np.float16
    float32 = np.float32

    def __getattr__(name: str) -> object:
        """Gives ml_dtypes' types, or without that package a stand-in that asks for it when used."""
        for kind in (types.BFLOAT16, *types.FLOAT8):
            if kind.name == name:
                try:
                    return kind.dtype.type
                except InputError:
                    return kind
        raise AttributeError(f"module 'histostory.asc' has no attribute {name!r}")


float2: Any = types.vector("float2", types.FLOAT32, 2)
float4: Any = types.vector("float4", types.FLOAT32, 4)
int2: Any = types.vector("int2", types.INT32, 2)
int4: Any = types.vector("int4", types.INT32, 4)
half2: Any = types.HALF2
bfloat16x2: Any = types.BFLOAT16X2

threadIdx = Dim3("threadIdx")
blockIdx = Dim3("blockIdx")
blockDim = Dim3("blockDim")
gridDim = Dim3("gridDim")
warpSize = WARP


@_builtin
def ubuf(shape: int | tuple[int, ...], type: Any) -> Array:
    """An array in the block's Unified Buffer. It starts undefined."""


@_builtin
def local(shape: int | tuple[int, ...], type: Any) -> Array:
    """An array of the thread's own, with a constant shape. It starts undefined."""


@_builtin
def unroll(items: Iterable[_T], factor: int | None = None) -> Iterable[_T]:
    """`#pragma unroll`, as in `for k in asc.unroll(range(n))`. A factor of 1 forbids unrolling."""


@_builtin
def syncthreads() -> None:
    """Wait for the block's other threads. Every one of them must arrive."""


@_builtin
def threadfence() -> None:
    """Make this thread's writes visible to other blocks before its later ones."""


@_builtin
def threadfence_block() -> None:
    """Make this thread's writes visible to its block before its later ones. It is no barrier."""


@_builtin
def atomic_add(element: _N, value: _N) -> _N:
    """Add to an element such as `a[i]`. Every atomic returns the old value."""


@_builtin
def atomic_sub(element: _N, value: _N) -> _N:
    """Subtract from an element."""


@_builtin
def atomic_min(element: _N, value: _N) -> _N:
    """Replace an element with `value` if that is smaller."""


@_builtin
def atomic_max(element: _N, value: _N) -> _N:
    """Replace an element with `value` if that is larger."""


@_builtin
def atomic_exch(element: _N, value: _N) -> _N:
    """Replace an element."""


@_builtin
def atomic_cas(element: _N, expected: _N, new: _N) -> _N:
    """Replace an element if its bits are those of `expected`."""


@_builtin
def atomic_and(element: int, value: int) -> int:
    """Replace an element with `element & value`."""


@_builtin
def atomic_or(element: int, value: int) -> int:
    """Replace an element with `element | value`."""


@_builtin
def atomic_xor(element: int, value: int) -> int:
    """Replace an element with `element ^ value`."""


@_builtin
def atomic_inc(element: int, limit: int) -> int:
    """Add 1 to an unsigned element, or make it 0 if it has reached the limit."""


@_builtin
def atomic_dec(element: int, limit: int) -> int:
    """Take 1 from an unsigned element, or make it the limit if it is 0 or above the limit."""


@_builtin
def ldca(element: _T) -> _T:
    """Load through the core's data cache, as a plain read does."""


@_builtin
def ldcg(element: _T) -> _T:
    """Load from L2, past the data cache, which other cores' writes do not update."""


@_builtin
def stwt(element: _T, value: _T) -> None:
    """Store to GM, and keep a copy in the data cache."""


@_builtin
def stcg(element: _T, value: _T) -> None:
    """Store to GM with no copy in the data cache."""


@_builtin
def dcci_single(element: Any) -> None:
    """Drop the element's line from the core's data cache."""


@_builtin
def dcci_entire(array: Array) -> None:
    """Drop all of the core's data cache. Any array in GM will do."""


@_builtin
def laneid() -> int:
    """This thread's index in its warp, 0 to 31."""


@_builtin
def shfl(v: _N, lane: int, width: int = WARP) -> _N:
    """`v` of a lane in this group of `width`. An inactive lane gives garbage."""


@_builtin
def shfl_up(v: _N, delta: int, width: int = WARP) -> _N:
    """`v` of the lane `delta` below, or this lane's own outside the group."""


@_builtin
def shfl_down(v: _N, delta: int, width: int = WARP) -> _N:
    """`v` of the lane `delta` above, or this lane's own outside the group."""


@_builtin
def shfl_xor(v: _N, lane_mask: int, width: int = WARP) -> _N:
    """`v` of the lane whose number differs in these bits."""


@_builtin
def ballot(predicate: float) -> int:
    """A uint32 with a bit for each active lane in which the predicate holds."""


@_builtin
def all(predicate: float) -> bool:
    """Whether the predicate holds in every active lane."""


@_builtin
def any(predicate: float) -> bool:
    """Whether the predicate holds in some active lane."""


@_builtin
def activemask() -> int:
    """A uint32 with a bit for each active lane."""


@_builtin
def reduce_add(v: _N) -> _N:
    """The sum over the active lanes, by a tree at distances 16, 8, 4, 2, 1."""


@_builtin
def reduce_min(v: _N) -> _N:
    """The minimum over the active lanes."""


@_builtin
def reduce_max(v: _N) -> _N:
    """The maximum over the active lanes."""


@_builtin
def popc(v: int) -> int:
    """The number of set bits."""


@_builtin
def ffs(v: int) -> int:
    """The position of the lowest set bit, counting from 1; 0 if there is none."""


@_builtin
def clz(v: int) -> int:
    """The number of leading zero bits."""


@_builtin
def bitcast(value: Any, type: Any) -> Any:
    """The same bits as another type of the same size."""


@_builtin
def fma(a: _T, b: _T, c: _T) -> _T:
    """`a * b + c`, rounded once."""


@_builtin
def rsqrt(x: float) -> float:
    """`1 / sqrt(x)`, rounded once."""
