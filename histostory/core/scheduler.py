"""Runs the blocks of a launch, one on each core, until each must wait for something.

Scalar's code, copies and flags run core by core. Threads and vector functions run together for all
cores that have come to the same call. The earliest call in the program goes first, so that late
cores catch up.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol

from histostory.core.core import Core, LaunchState
from histostory.core.machine import Poll, Request, ThreadRequest
from histostory.core.pipes import Trace
from histostory.core.sync import Blocked
from histostory.core.vector.calls import VectorCall, VectorCalls
from histostory.core.writing import POSITIONS
from histostory.errors import KernelError, Position, plural

_IDLE_POLLS = 64  # after so many passes in which nothing has changed, a loop is taken to be stuck

Code = Callable[[Core], Generator[Request, None, None]]


class Callee(Protocol):
    """What runs the calls of threads."""

    def begin(self, core: Core) -> None: ...
    def end(self, core: Core) -> None: ...
    def start(self, calls: list[tuple[Core, ThreadRequest]]) -> None: ...
    def resume(self) -> bool:
        """Lets threads that wait look again. Returns whether any got further."""

    def report_deadlock(self, unstarted: int) -> None: ...


@dataclass
class _RunningBlock:
    core: Core
    code: Generator[Request, None, None]
    request: Request | None = None
    changes: int = -1  # the launch's count when it last polled
    idle: int = 0


class CoreScheduler:
    def __init__(
        self,
        launch: LaunchState,
        where: Position,
        code: Code,
        callee: Callee | None,
        progress: Callable[[float], object],
    ) -> None:
        self._launch = launch
        self._where = where
        self._code = code
        self._callee = callee
        self._progress = progress
        self._running: dict[int, _RunningBlock] = {}  # by slot
        self._vector_calls = VectorCalls()
        self._traces: list[Trace] = []
        self.ub_bytes = launch.static_bytes
        self.has_waited = False  # whether Scalar has polled

    def run(self) -> list[Trace]:
        steps = self._unblock, self._call, self._start_blocks, self._let_others_look
        try:
            while any(step() for step in steps):
                pass
            if self._running:
                self._deadlock()
        finally:
            for block in self._running.values():
                block.code.close()
        return self._traces

    def _advance(self, block: _RunningBlock) -> None:
        core = block.core
        try:
            block.request = next(block.code, None)
        except KernelError as error:
            error.notes.insert(0, f"  in block {core.block}")
            raise
        except KeyboardInterrupt as interrupt:
            interrupt.args = (f"the kernel was at {_interrupted_at(interrupt, core)}",)
            raise
        if self._launch.debugger:
            self._launch.debugger.settle()
        if block.request is None:
            core.pipes.record()
            core.pipes.trace.ub_bytes = core.ub_bytes
            self.ub_bytes = max(self.ub_bytes, core.ub_bytes)
            del self._running[core.slot]
            if self._callee:
                self._callee.end(core)

    def _start_blocks(self) -> bool:
        launch = self._launch
        free = [slot for slot in range(launch.slots) if slot not in self._running]
        if not (slots := free[: launch.blocks - launch.started]):
            return False
        for slot in slots:
            self._progress(launch.started / launch.blocks)
            launch.ub.reset(slot)
            launch.stack.reset(slot)
            core = Core(launch, launch.started, slot, self._where)
            launch.started += 1
            self._traces.append(core.pipes.trace)
            self._running[slot] = _RunningBlock(core, self._code(core))
            if self._callee:
                self._callee.begin(core)
            self._advance(self._running[slot])
        return True

    def _unblock(self) -> bool:
        blocks = list(self._running.values())
        ready = [e for e in blocks if isinstance(e.request, Blocked) and e.request.is_ready()]
        for block in ready:
            self._advance(block)
        return bool(ready)

    def _call(self) -> bool:
        waiting: dict[int, list[tuple[Core, Any]]] = defaultdict(list)
        for _, block in sorted(self._running.items()):
            if isinstance(block.request, ThreadRequest | VectorCall):
                waiting[block.request.order].append((block.core, block.request))
        if not waiting:
            return False
        calls = waiting[min(waiting)]
        if isinstance(calls[0][1], VectorCall):
            self._vector_calls.start([call for _, call in calls])
        else:
            assert self._callee
            self._callee.start(calls)
        self._launch.changes += 1
        for core, _ in calls:
            self._advance(self._running[core.slot])
        return True

    def _let_others_look(self) -> bool:
        """Every loop that waits, of threads or of Scalar, goes round once more."""
        launch = self._launch
        has_moved = bool(self._callee and self._callee.resume())
        launch.changes += has_moved
        for block in list(self._running.values()):
            if isinstance(before := block.request, Poll):
                block.idle *= block.changes == launch.changes
                block.changes = launch.changes
                self.has_waited = True
                self._advance(block)
                block.idle = block.idle + 1 if block.request == before else 0
                has_moved |= block.idle < _IDLE_POLLS
        return has_moved

    def _deadlock(self) -> None:
        launch = self._launch
        unstarted = launch.blocks - launch.started
        if self._callee:
            self._callee.report_deadlock(unstarted)
        for block in self._running.values():
            if isinstance(block.request, Poll):
                summary = "nothing can end this loop: every other block has ended, or waits too"
                remedy = "check the value that it waits for"
                if unstarted:
                    summary = (
                        f"this loop waits, and {plural(unstarted, 'block')} cannot start until "
                    )
                    summary += f"one of the {launch.slots} that the chip holds has ended"
                    remedy = f"launch at most {launch.slots} blocks"
                notes = [f"  in block {block.core.block}"]
                raise KernelError("hang", summary, block.request.where, notes, remedy)
        requests = (block.request for block in self._running.values())
        raise next(each.fault() for each in requests if isinstance(each, Blocked) and each.fault)


def _interrupted_at(interrupt: BaseException, core: Core) -> Position:
    """The innermost line that is the user's, or that was generated from one."""
    for frame, line in reversed(list(traceback.walk_tb(interrupt.__traceback__))):
        if positions := frame.f_globals.get(POSITIONS):
            where: Position = positions[line]
            return where
        if not str(frame.f_globals.get("__name__")).startswith(("histostory.", "numpy")):
            return Position.at(frame.f_code.co_filename, line)
    return core.where
