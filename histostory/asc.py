"""What a SIMT kernel imports. The vendor's `asc_xyz` is `asc.xyz`.

A kernel is written for one thread, in Python's syntax with C's semantics. The functions here are
signatures that the compiler recognises; they do not run on the host.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np

from histostory.compiler.source import Builtin, Dim3, Function
from histostory.compiler.types import WARP, record
from histostory.launch import DEFAULT_LAUNCH_BOUNDS, Kernel

# fmt: off
__all__ = [  # noqa: RUF022
    "kernel", "function", "struct", "Array", "ubuf",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
    "float2", "float4", "int2", "int4", "half2",
    "threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize",
    "syncthreads", "threadfence", "threadfence_block",
    "atomic_add", "atomic_sub", "atomic_min", "atomic_max", "atomic_exch", "atomic_cas",
    "atomic_and", "atomic_or", "atomic_xor",
    "laneid", "shfl", "shfl_up", "shfl_down", "shfl_xor", "ballot", "all", "any", "activemask",
    "reduce_add", "reduce_min", "reduce_max", "popc", "ffs", "clz",
]
# fmt: on

_F = TypeVar("_F", bound=Callable[..., Any])
_N = TypeVar("_N", bound=float)


@overload
def kernel(body: Callable[..., None], /) -> Kernel: ...
@overload
def kernel(*, launch_bounds: int = ...) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(body: Any = None, /, *, launch_bounds: int = DEFAULT_LAUNCH_BOUNDS) -> Any:
    """Make a kernel. The bound is the most threads in a block, and caps each one's registers."""
    if body is None:
        return lambda body: Kernel(body, launch_bounds)
    return Kernel(body, launch_bounds)


def function(body: _F, /) -> _F:
    """Make a device function, which kernels and other device functions can call."""
    return cast(_F, Function(body))


def struct(fields: Mapping[str, Any], align: int | None = None) -> Any:
    """A record type with C layout. Without `align`, its alignment is its widest field's."""
    return record(fields, align)


class Array(Protocol):
    """An array in GM or UB, for annotations."""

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
else:
    int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
    uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
    float16, float32 = np.float16, np.float32


def _vector(name: str, element: type[np.generic]) -> Any:
    fields = dict.fromkeys("xyzw"[: int(name[-1])], element)
    return record(fields, len(fields) * np.dtype(element).itemsize, name)


float2 = _vector("float2", np.float32)
float4 = _vector("float4", np.float32)
int2 = _vector("int2", np.int32)
int4 = _vector("int4", np.int32)
half2 = _vector("half2", np.float16)

threadIdx = Dim3("threadIdx")
blockIdx = Dim3("blockIdx")
blockDim = Dim3("blockDim")
gridDim = Dim3("gridDim")
warpSize = WARP


def _builtin(stub: _F) -> _F:
    return cast(_F, Builtin(stub))


@_builtin
def ubuf(shape: int | tuple[int, ...], type: Any) -> Array:
    """An array in the block's Unified Buffer. It starts undefined."""


@_builtin
def syncthreads() -> None:
    """Wait for the block's other threads. Every one of them must arrive."""


@_builtin
def threadfence() -> None:
    """Make this thread's writes visible to other blocks before its later ones."""


@_builtin
def threadfence_block() -> None:
    """The same within the block. It is no barrier."""


@_builtin
def atomic_add(element: _N, value: _N) -> _N:
    """Add to an element such as `a[i]`. Every atomic returns the old value."""


@_builtin
def atomic_sub(element: _N, value: _N) -> _N:
    """Subtract from an element."""


@_builtin
def atomic_min(element: _N, value: _N) -> _N:
    """Keep the smaller of the two."""


@_builtin
def atomic_max(element: _N, value: _N) -> _N:
    """Keep the larger of the two."""


@_builtin
def atomic_exch(element: _N, value: _N) -> _N:
    """Replace an element."""


@_builtin
def atomic_cas(element: _N, expected: _N, new: _N) -> _N:
    """Replace an element if its bits are those of `expected`."""


@_builtin
def atomic_and(element: int, value: int) -> int:
    """Bitwise and."""


@_builtin
def atomic_or(element: int, value: int) -> int:
    """Bitwise or."""


@_builtin
def atomic_xor(element: int, value: int) -> int:
    """Bitwise exclusive or."""


@_builtin
def laneid() -> int:
    """This thread's place in its warp, 0 to 31."""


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
    """A uint32 with a bit for each active lane in which it holds."""


@_builtin
def all(predicate: float) -> bool:
    """Whether it holds in every active lane."""


@_builtin
def any(predicate: float) -> bool:
    """Whether it holds in some active lane."""


@_builtin
def activemask() -> int:
    """A uint32 with a bit for each active lane."""


@_builtin
def reduce_add(v: _N) -> _N:
    """The sum over the active lanes, by a tree at distances 16, 8, 4, 2, 1."""


@_builtin
def reduce_min(v: _N) -> _N:
    """The least over the active lanes."""


@_builtin
def reduce_max(v: _N) -> _N:
    """The greatest over the active lanes."""


@_builtin
def popc(v: int) -> int:
    """The number of set bits."""


@_builtin
def ffs(v: int) -> int:
    """The lowest set bit, counting from 1; 0 if there is none."""


@_builtin
def clz(v: int) -> int:
    """The number of leading zero bits."""
