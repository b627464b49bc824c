"""What a kernel for the H100 imports besides `asc`: clusters, and a warp's own barrier."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from typing import Any, TypeVar, cast

from histostory.asc import Array
from histostory.frontends.python.source import Builtin

__all__ = ["cluster_map", "cluster_rank", "cluster_size", "cluster_sync", "syncwarp"]

_F = TypeVar("_F", bound=Callable[..., Any])


def _builtin(stub: _F) -> _F:
    return cast(_F, Builtin(stub))


@_builtin
def syncwarp() -> None:
    """Order the accesses of the warp's active lanes. On Ascend it is `asc.threadfence_block()`."""


@_builtin
def cluster_rank() -> int:
    """This block's place in its cluster."""


@_builtin
def cluster_size() -> int:
    """The blocks in a cluster, as `kernel.with_cluster(n)` sets it."""


@_builtin
def cluster_sync() -> None:
    """Wait for every thread of the cluster."""


@_builtin
def cluster_map(array: Array, rank: int) -> Array:
    """That block's copy of a UB array. A `cluster_sync()` must come before and after its use."""
