"""What a kernel for the H100 imports besides `asc`: clusters, and a warp's own barrier."""

# mypy: disable-error-code="empty-body"

from histostory.asc import Array
from histostory.frontends.python.source import builtin as _builtin

__all__ = ["cluster_map", "cluster_rank", "cluster_size", "cluster_sync", "syncwarp"]


@_builtin
def syncwarp() -> None:
    """Order the accesses of the warp's active lanes. On Ascend it is `asc.threadfence_block()`."""


@_builtin
def cluster_rank() -> int:
    """This block's index in its cluster."""


@_builtin
def cluster_size() -> int:
    """The number of blocks in a cluster, as `kernel.with_cluster(n)` sets it."""


@_builtin
def cluster_sync() -> None:
    """Wait for every thread of the cluster."""


@_builtin
def cluster_map(array: Array, rank: int) -> Array:
    """Block `rank`'s copy of a UB array. A `cluster_sync()` must come before and after its use."""
