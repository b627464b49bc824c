"""Runs an MTE+Scalar kernel: plain Python, one block after another."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import KernelError, Position
from histostory.frontends.python.source import Function
from histostory.mte.core import Core, SharedGm
from histostory.mte.pipes import Trace
from histostory.mte.tensors import Global, fail
from histostory.simt.memory import Argument

_running: ContextVar[Core] = ContextVar("core")
_KINDS: tuple[tuple[Any, str], ...] = (
    (AssertionError, "assert"),
    (UnboundLocalError, "uninitialized"),
    (IndexError, "bounds"),
    ((ArithmeticError, ValueError), "arithmetic"),
    (BaseException, "compile"),
)


def current_core() -> Core:
    return _running.get(None) or fail("compile", "this works only inside an @aicore.kernel")


def run_blocks(
    function: Function,
    blocks: int,
    arguments: Mapping[str, Any],
    chip: Chip,
    checks: bool,
    progress: Callable[[float], object],
) -> list[Trace]:
    if inspect.isgeneratorfunction(function.python) or inspect.iscoroutinefunction(function.python):
        raise KernelError("compile", "a kernel cannot use `yield` or `async`", function.where)
    shared = SharedGm() if checks else None
    bound = function.signature.bind_partial()
    for name, value in arguments.items():
        if isinstance(value, np.float64):  # which would make every float32 beside it a double
            value = np.float32(value)
        bound.arguments[name] = Global(value) if isinstance(value, Argument) else value
    traces = []
    for block in range(blocks):
        progress(block / blocks)
        if shared:
            shared.next_block()
        core = Core(block, blocks, chip, shared)
        token = _running.set(core)
        try:
            function.python(*bound.args, **bound.kwargs)
        except KernelError as error:
            error.where = error.where or _line_of(error, function)
            error.notes.insert(0, f"  in block {block}")
            raise
        except BrokenPipeError:
            raise
        except (Exception, SystemExit) as error:
            raise _as_fault(error, function, block) from error
        finally:
            _running.reset(token)
        core.pipes.record()
        traces.append(core.pipes.trace)
    return traces


def _as_fault(error: BaseException, function: Function, block: int) -> KernelError:
    kind = next(kind for classes, kind in _KINDS if isinstance(error, classes))
    summary = f"{type(error).__name__}: {error}"
    return KernelError(kind, summary, _line_of(error, function), [f"  in block {block}"])


def _line_of(error: BaseException, function: Function) -> Position:
    frames, file = traceback.walk_tb(error.__traceback__), function.file
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    return Position.at(file, lines[-1] if lines else function.where.line)
