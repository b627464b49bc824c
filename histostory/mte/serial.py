"""Runs an MTE+Scalar kernel: plain Python, one block after another."""

import re
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from histostory.errors import KernelError
from histostory.mte.core import Core, Launch
from histostory.mte.pipes import Trace, interrupted_at
from histostory.mte.tensors import fail

_running: ContextVar[Core] = ContextVar("core")


def current_core() -> Core:
    return _running.get(None) or fail("compile", "this works only inside an @aicore.kernel")


class _Division:
    """NumPy gives 0 for an integer's division by zero, and writes to its log."""

    def write(self, message: str) -> None:
        if re.search("floor_divide|remainder|divmod|fmod", message):
            fail("arithmetic", "integer division by zero", "test the divisor first")


def run_blocks(
    code: Callable[[Core], None], launch: Launch, progress: Callable[[float], object]
) -> list[Trace]:
    traces = []
    for block in range(launch.blocks):
        progress(block / launch.blocks)
        if launch.shared:
            launch.shared.next_block()
        token = _running.set(core := Core(block, launch))
        try:
            with np.errstate(divide="log", call=_Division()):
                code(core)
        except KernelError as error:
            error.notes.insert(0, f"  in block {block}")
            raise
        except KeyboardInterrupt as interrupt:
            interrupt.args = (f"the kernel was at {interrupted_at(interrupt)}",)
            raise
        finally:
            _running.reset(token)
        core.finish()
        traces.append(core.pipes.trace)
    return traces
