"""Runs an MTE+Scalar kernel: plain Python, one block after another."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

from histostory.chips.chip import Chip
from histostory.errors import KernelError
from histostory.mte.core import Core, GmWatcher, SharedGm
from histostory.mte.pipes import Trace
from histostory.mte.tensors import fail

_running: ContextVar[Core] = ContextVar("core")


def current_core() -> Core:
    return _running.get(None) or fail("compile", "this works only inside an @aicore.kernel")


def run_blocks(
    code: Callable[[Core], None],
    blocks: int,
    chip: Chip,
    checks: bool,
    progress: Callable[[float], object],
    watchers: Sequence[GmWatcher],
) -> list[Trace]:
    shared, traces = SharedGm() if checks else None, []
    for block in range(blocks):
        progress(block / blocks)
        if shared:
            shared.next_block()
        core = Core(block, blocks, chip, shared, watchers)
        token = _running.set(core)
        try:
            code(core)
        except KernelError as error:
            error.notes.insert(0, f"  in block {block}")
            raise
        finally:
            _running.reset(token)
        core.pipes.record()
        traces.append(core.pipes.trace)
    return traces
