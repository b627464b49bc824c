"""What an MTE+Scalar kernel imports. Its body is plain Python, run once per block."""

from collections.abc import Callable
from typing import Any

from histostory.core.python import BufferQueue, Global, Tensor, current_block, fail
from histostory.frontends.python.host import type_named
from histostory.ir.types import Scalar
from histostory.runtime.kernels import SerialKernel
from histostory.runtime.python_source import PythonSource

__all__ = [
    "Global",
    "Queue",
    "Tensor",
    "block_idx",
    "block_num",
    "data_copy_pad",
    "duplicate",
    "kernel",
    "set_atomic_add",
    "set_atomic_none",
    "set_flag",
    "wait_flag",
]


def kernel(body: Callable[..., None], /) -> SerialKernel:
    """Make a kernel, launched as `kernel[grid](*args)` or `kernel[grid, device](*args)`."""
    return SerialKernel(PythonSource(body))


def block_idx() -> int:
    """GetBlockIdx: this block's number, from 0."""
    return current_block().core.block


def block_num() -> int:
    """GetBlockNum: the number of blocks in the launch."""
    return current_block().core.launch.blocks


class Queue(BufferQueue):
    """TQue with InitBuffer: `buffers` UB buffers of `length` elements each."""

    def __init__(self, dtype: Any, length: int, buffers: int = 1) -> None:
        block = current_block()
        kind = type_named(dtype)
        if not isinstance(kind, Scalar):
            fail("compile", f"a queue holds a device type such as np.float32, not {dtype!r}")
        super().__init__(block, kind, length, buffers)


def data_copy_pad(target: Tensor | Global, source: Tensor | Global, count: int) -> None:
    """DataCopyPad: `count` elements from GM to a buffer on MTE2, or back on MTE3."""
    current_block().copy(target, source, count)


def duplicate(buffer: Tensor, value: Any) -> None:
    """Duplicate: the Vector pipe fills the buffer."""
    current_block().duplicate(buffer, value)


def set_flag(flag: str) -> None:
    """SetFlag. In "MTE2_S", MTE2 signals Scalar once its work so far is over."""
    block = current_block()
    block.sync.set_flag(*block.pipes_of(flag))


def wait_flag(flag: str) -> None:
    """WaitFlag. In "MTE2_S", Scalar waits for MTE2's signal."""
    block = current_block()
    block.sync.wait_flag(*block.pipes_of(flag))


def set_atomic_add() -> None:
    """SetAtomicAdd: from here on copies to GM add, so they must carry increments."""
    current_block().copies.set_atomic(0, None)


def set_atomic_none() -> None:
    """SetAtomicNone: copies to GM overwrite again."""
    current_block().copies.clear_atomic()
