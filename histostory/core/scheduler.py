"""Runs the blocks of a launch as coroutines, one on each core, each until it must wait.

Scalar's code, copies and flags run core by core. Threads and vector functions run together for all
cores that have come to the same call. The earliest call in the program goes first, so that late
cores catch up. If no block can make progress, that is a deadlock.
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

_MOST_IDLE_POLLS = 64  # a spin loop is stuck after so many iterations in which nothing changes

Code = Callable[[Core], Generator[Request, None, None]]


class ThreadRunner(Protocol):
    """What the scheduler needs of `ThreadCalls` in threads.py."""

    def begin(self, core: Core) -> None: ...
    def end(self, core: Core) -> None: ...
    def start(self, calls: list[tuple[Core, ThreadRequest]]) -> None: ...
    def resume(self) -> bool:
        """Lets waiting threads poll again. Returns whether any made progress."""

    def report_deadlock(self, unstarted: int) -> None: ...


@dataclass
class _RunningBlock:
    core: Core
    code: Generator[Request, None, None]
    request: Request | None = None
    changes: int = -1  # `LaunchState.changes` when it last polled
    idle_polls: int = 0  # in a row


class CoreScheduler:
    def __init__(
        self,
        launch: LaunchState,
        where: Position,
        code: Code,
        threads: ThreadRunner | None,
        progress: Callable[[float], object],
    ) -> None:
        self._launch = launch
        self._where = where
        self._code = code
        self._threads = threads
        self._progress = progress
        self._running: dict[int, _RunningBlock] = {}  # by slot
        self._vector_calls = VectorCalls()
        self._traces: list[Trace] = []
        self.ub_bytes = launch.static_bytes
        self.has_waited = False  # whether Scalar has polled

    def run(self) -> list[Trace]:
        """Runs every block to its end, and returns their traces."""
        # Each step returns whether it made progress. It is tried only if the earlier ones did not.
        steps = self._unblock, self._run_earliest_call, self._start_blocks, self._run_spin_loops
        try:
            while any(step() for step in steps):
                pass
            if self._running:
                self._fail_deadlock()
        finally:
            for block in self._running.values():
                block.code.close()
        return self._traces

    def _advance(self, block: _RunningBlock) -> None:
        """Resumes a block until its next request, or its end."""
        core = block.core
        try:
            block.request = next(block.code, None)
        except KernelError as error:
            core.note_block(error)
            raise
        except KeyboardInterrupt as interrupt:
            interrupt.args = (f"the kernel was at {_interrupted_line(interrupt, core)}",)
            raise
        if self._launch.debugger:
            self._launch.debugger.settle()
        if block.request is None:
            core.pipes.record()
            core.pipes.trace.ub_bytes = core.ub_bytes
            self.ub_bytes = max(self.ub_bytes, core.ub_bytes)
            del self._running[core.slot]
            if self._threads:
                self._threads.end(core)

    def _start_blocks(self) -> bool:
        launch = self._launch
        free = [slot for slot in range(launch.slots) if slot not in self._running]
        slots = free[: launch.blocks - launch.blocks_started]
        if not slots:
            return False
        for slot in slots:
            self._progress(launch.blocks_started / launch.blocks)
            launch.ub.reset(slot)
            launch.stack.reset(slot)
            core = Core(launch, launch.blocks_started, slot, self._where)
            launch.blocks_started += 1
            self._traces.append(core.pipes.trace)
            self._running[slot] = _RunningBlock(core, self._code(core))
            if self._threads:
                self._threads.begin(core)
            self._advance(self._running[slot])
        return True

    def _unblock(self) -> bool:
        blocks = list(self._running.values())
        ready = [e for e in blocks if isinstance(e.request, Blocked) and e.request.is_ready()]
        for block in ready:
            self._advance(block)
        return bool(ready)

    def _run_earliest_call(self) -> bool:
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
            assert self._threads
            self._threads.start(calls)
        self._launch.changes += 1
        for core, _ in calls:
            self._advance(self._running[core.slot])
        return True

    def _run_spin_loops(self) -> bool:
        """Runs every spin loop, of threads or of Scalar, for one more iteration."""
        launch = self._launch
        has_moved = bool(self._threads and self._threads.resume())
        if has_moved:
            launch.changes += 1
        for block in list(self._running.values()):
            before = block.request
            if not isinstance(before, Poll):
                continue
            if block.changes != launch.changes:
                block.idle_polls = 0
            block.changes = launch.changes
            self.has_waited = True
            self._advance(block)
            block.idle_polls = block.idle_polls + 1 if block.request == before else 0
            if block.idle_polls < _MOST_IDLE_POLLS:
                has_moved = True
        return has_moved

    def _fail_deadlock(self) -> None:
        """Blames waiting threads if there are any, then a spin loop, and then a barrier."""
        launch = self._launch
        unstarted = launch.blocks - launch.blocks_started
        if self._threads:
            self._threads.report_deadlock(unstarted)
        for block in self._running.values():
            if isinstance(block.request, Poll):
                summary = "nothing can end this loop: every other block has ended, or waits too"
                remedy = "check the value that it waits for"
                if unstarted:
                    summary = f"this loop waits, and {plural(unstarted, 'block')} cannot start "
                    summary += f"until one of the {launch.slots} that the chip holds has ended"
                    remedy = f"launch at most {launch.slots} blocks"
                notes = [f"  in block {block.core.block}"]
                raise KernelError("hang", summary, block.request.where, notes, remedy)
        requests = (block.request for block in self._running.values())
        raise next(each.fault() for each in requests if isinstance(each, Blocked) and each.fault)


def _interrupted_line(interrupt: BaseException, core: Core) -> Position:
    """Returns the innermost line that is the user's, or that was generated from one."""
    for frame, line in reversed(list(traceback.walk_tb(interrupt.__traceback__))):
        if positions := frame.f_globals.get(POSITIONS):
            where: Position = positions[line]
            return where
        if not str(frame.f_globals.get("__name__")).startswith(("histostory.", "numpy")):
            return Position.at(frame.f_code.co_filename, line)
    return core.where
