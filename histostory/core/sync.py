"""Flags, mutexes and barriers between a core's pipes, and barriers and signals between cores.

Each is a release and an acquire of vector clocks (pipes.py). Scalar issues a core's work in order,
so a wait within the core can be resolved at once. A wait for other cores is a generator, which
yields `Blocked` to the scheduler until they have arrived.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from histostory.core.core import Core, CoreBarrier
from histostory.core.pipes import (
    MTE2,
    MTE3,
    PIPE_NAMES,
    PIPES,
    REMOTE,
    SCALAR,
    VECTOR,
    ZERO_CLOCK,
    Arrival,
    Clock,
    Departure,
)
from histostory.core.spans import BLOCK, Span
from histostory.errors import KernelError, Position, plural
from histostory.ir.types import Array
from histostory.simt.memory import Buffer

ALL = len(PIPES)  # PIPE_ALL
_EVENT_IDS = 8
_MUTEX_IDS = 32
_FREE_MUTEX_IDS = 28  # the others are reserved
_CROSS_CORE_IDS = 16
_FREE_CROSS_CORE_IDS = 11  # the others are SyncAll's
_MOST_PENDING_SETS = 15  # a cross-core flag counts this far
_WORD = 4  # bytes
_LONGEST_SIGNAL = 512  # bytes; a longer write is taken for data


class Blocked(NamedTuple):
    """Scalar cannot go on until `is_ready`. `fault` makes the error if that never happens."""

    is_ready: Callable[[], bool]
    fault: Callable[[], KernelError] | None = None


Blocking: TypeAlias = Generator[Blocked, None, None]


class Mutex:
    """A mutex between pipes. Acquiring it stalls a pipe until the earlier holders have finished."""

    def __init__(self) -> None:
        self._clock = ZERO_CLOCK
        self._last_holder = SCALAR

    def release(self, core: Core, pipe: int) -> None:
        self._clock = core.pipes.join(self._clock, core.pipes.release(pipe))
        self._last_holder = pipe

    def acquire(self, core: Core, pipe: int) -> None:
        if pipe != self._last_holder:  # a pipe does not wait for itself
            core.pipes.acquire(pipe, self._clock)


class Sync:
    """One core's flags and mutexes, and its side of the cross-core barriers."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # By source, waiter and id: the clock and the line of each set that is not yet waited for.
        self._flags: dict[tuple[int, int, int], deque[tuple[Clock, Position]]] = defaultdict(deque)
        self._taken_ids: dict[Hashable, set[int]] = defaultdict(set)  # by pool
        self._mutexes: dict[int, Mutex] = defaultdict(Mutex)
        self._locked: dict[int, tuple[int, Position]] = {}  # each mutex's pipe, and its lock's line
        # How often this core has arrived at the barrier of each name, and how often it has left.
        self._arrivals: Counter[Hashable] = Counter()
        self._departures: Counter[Hashable] = Counter()

    def finish(self) -> None:
        core = self._core
        for (source, waiter, _), pending in self._flags.items():
            if pending:
                _, set_at = pending[0]
                message = f"the flag {_flag_name(source, waiter)} is set and never waited for, "
                core.warn(message + "so a later kernel finds it", set_at)
        for number, (_, locked_at) in self._locked.items():
            core.where = locked_at
            core.fail("pipeline", f"mutex {number} is locked and never unlocked", "unlock it")

    # Within the core

    def _require_flag(self, source: int, waiter: int, number: int) -> None:
        if ALL in (source, waiter):
            self._core.fail("pipeline", "a flag joins two pipes, and PIPE_ALL is none")
        if not 0 <= number < _EVENT_IDS:
            summary = f"the event id is {number}, and ids end at {_EVENT_IDS - 1}"
            self._core.fail("pipeline", summary)

    def set_flag(self, source: int, waiter: int, number: int) -> None:
        core = self._core
        self._require_flag(source, waiter, number)
        pending = self._flags[source, waiter, number]
        if pending:
            flag = _flag_name(source, waiter)
            core.warn(f"the flag {flag} is set again before its wait, and the chip does not count")
        pending.append((core.pipes.release(source), core.where))

    def wait_flag(self, source: int, waiter: int, number: int) -> None:
        self._require_flag(source, waiter, number)
        pending = self._flags[source, waiter, number]
        if not pending:
            flag = _flag_name(source, waiter)
            summary = f"the flag {flag} is waited for and not set, so the chip would hang"
            remedy = f'call aicore.set_flag("{flag}") first'
            other = self._pending_set_by(source)
            if other:
                remedy += ", with the same pipes and id"
            self._core.fail("pipeline", summary, remedy, other)
        clock, _ = pending.popleft()
        self._core.pipes.acquire(waiter, clock)

    def _pending_set_by(self, pipe: int) -> Position | None:
        """Returns the line of some flag that this pipe has set, and that nothing has waited for."""
        for (source, _, _), pending in self._flags.items():
            if pending and source == pipe:
                _, set_at = pending[0]
                return set_at
        return None

    def pipe_barrier(self, pipe: int) -> None:
        pipes = self._core.pipes
        if pipe == ALL:
            pipes.acquire(SCALAR, pipes.release_all())
        elif pipe != VECTOR:  # Vector operations are in order anyway
            pipes.acquire(pipe, pipes.release(pipe))

    def take_id(self, pool: int, reserves: bool) -> int:
        """Returns the lowest free id in a pool: a kind of flag, or -1 for the mutexes."""
        taken = self._taken_ids[pool]
        count = _EVENT_IDS if pool >= 0 else _FREE_MUTEX_IDS
        if len(taken) >= count:
            self._core.fail("pipeline", f"all {count} ids are taken", "release one first")
        number = min(set(range(count)) - taken) if taken else 0
        if reserves:
            taken.add(number)
        return number

    def return_id(self, pool: int, number: int) -> None:
        self._taken_ids[pool].discard(number)

    def return_ids(self) -> None:
        self._taken_ids.clear()

    def lock(self, pipe: int, number: int, stalls: bool) -> None:
        core = self._core
        if not 0 <= number < _MUTEX_IDS or pipe == ALL:
            summary = f"a mutex takes one pipe and an id from 0 to {_MUTEX_IDS - 1}, not {number}"
            core.fail("pipeline", summary)
        if number >= _FREE_MUTEX_IDS:
            core.warn(f"the mutex ids from {_FREE_MUTEX_IDS} on are reserved")
        if held := self._locked.get(number):
            summary = f"mutex {number} is locked again before it is unlocked"
            _, locked_at = held
            core.fail("pipeline", summary, "unlock it first", locked_at)
        self._locked[number] = pipe, core.where
        if stalls:
            self._mutexes[number].acquire(core, pipe)

    def unlock(self, pipe: int, number: int) -> None:
        holder, where = self._locked.pop(number, (None, None))
        if holder != pipe:
            state = "is not locked" if holder is None else f"was locked on {PIPE_NAMES[holder]}"
            summary = f"mutex {number} is unlocked on {(*PIPE_NAMES, 'ALL')[pipe]}, and {state}"
            self._core.fail("pipeline", summary, "lock and unlock it on one pipe, in turn", where)
        self._mutexes[number].release(self._core, pipe)

    # Between cores

    def _release_into(self, clock: Clock, into: Array) -> Array:
        """Joins one of this core's clocks into a clock over all blocks, and returns that."""
        core = self._core
        core.epoch += 1
        if clock[REMOTE]:
            np.maximum(into, core.launch.others.clocks[clock[REMOTE]], out=into)
        local = core.pipes.issued[SCALAR], clock[VECTOR], clock[MTE2], clock[MTE3]
        into[core.block] = np.maximum(into[core.block], local)
        return into

    def _acquire_remote(self, pipe: int, number: int) -> None:
        """Acquires the clock over all blocks that has this number in `OtherCores`."""
        core = self._core
        _, vector, mte2, mte3 = core.launch.others.clocks[number][core.block].tolist()
        core.pipes.acquire(pipe, (number, vector, mte2, mte3))

    def _barrier(self, key: Hashable) -> CoreBarrier:
        launch = self._core.launch
        if key not in launch.core_barriers:
            launch.core_barriers[key] = CoreBarrier(launch.others.clocks[0].copy())
        return launch.core_barriers[key]

    def _arrive(self, name: Hashable, pipe: int) -> None:
        """Arrives at a barrier. Each core's n-th arrival under a name goes to the same barrier."""
        core = self._core
        key = (name, self._arrivals[name])
        pipes = core.pipes
        self._arrivals[name] += 1
        clock = pipes.release_all() if pipe == ALL else pipes.release(pipe)
        barrier = self._barrier(key)
        self._release_into(clock, barrier.clock)
        barrier.arrived.add(core.block)
        pipes.record(Arrival(key, clock))

    def _depart(self, name: Hashable, what: str, members: Sequence[int], pipe: int) -> Blocking:
        """Waits for all `members`, and acquires their clocks. A fault calls the barrier `what`."""
        core = self._core
        pipe = SCALAR if pipe == ALL else pipe
        key = name, self._departures[name]
        self._departures[name] += 1
        barrier = self._barrier(key)
        where = core.where
        while len(barrier.arrived) < len(members):
            yield Blocked(
                lambda: len(barrier.arrived) >= len(members),
                lambda: self._barrier_fault(what, members, barrier, where),
            )
        barrier.clock_number = barrier.clock_number or core.launch.others.add(barrier.clock)
        core.pipes.record(Departure(key, pipe))
        self._acquire_remote(pipe, barrier.clock_number)

    def _barrier_fault(
        self, what: str, members: Sequence[int], barrier: CoreBarrier, where: Position
    ) -> KernelError:
        """Returns the fault for a barrier that some member never reaches."""
        slots = self._core.launch.slots
        absent = min(set(members) - barrier.arrived)
        if absent >= self._core.launch.blocks_started:
            summary = f"{what} waits for block {absent}, which cannot start until one of the "
            summary += f"{plural(slots, 'block')} on the chip's cores has ended"
            return KernelError("hang", summary, where, [], f"launch at most {slots} blocks")
        summary = f"only {len(barrier.arrived)} of {plural(len(members), 'block')} reach {what}"
        note = f"block {absent} took another path or returned, so the chip would hang"
        remedy = "let every block make the call equally often, also one that has no work"
        return KernelError("barrier", summary, where, [note], remedy)

    def sync_all(self, trigger: int, waiter: int) -> Blocking:
        self.pipe_barrier(trigger)
        self._arrive("SyncAll", trigger)
        yield from self._depart("SyncAll", "this SyncAll", range(self._core.launch.blocks), waiter)

    def sync_by_polling(self, pointer: int, cores: int) -> Blocking:
        """The software SyncAll, in which each core counts its calls in its own word of GM."""
        core = self._core
        cores = cores or core.launch.blocks
        core.require_within("usedCores", cores, core.launch.blocks)
        if core.block >= cores:
            return
        buffer, span = core.locate_in_gm("SyncAll", pointer, cores * BLOCK)
        counts = span.of(buffer.data).view(np.int32)[:: BLOCK // _WORD]
        self.pipe_barrier(ALL)
        self._arrive(pointer, ALL)
        yield from self._depart(pointer, "this SyncAll", range(cores), ALL)
        if core.block == 0:
            earlier_calls = self._departures[pointer] - 1
            if (counts != counts[0]).any() or counts[0] not in (0, earlier_calls):
                summary = f"SyncAll counts in `{buffer.name}`, which does not start as zeros"
                core.fail("barrier", summary, "zero that workspace first")
            buffer.before_write(core.where)
            counts += 1

    def _cross_core_flag(self, mode: int, number: int) -> tuple[Hashable, Sequence[int]]:
        """Returns a flag's barrier name and members: all blocks in mode 0, and else a pair."""
        core = self._core
        core.require_within("flagId", number, _CROSS_CORE_IDS - 1)
        if number >= _FREE_CROSS_CORE_IDS:
            core.warn(f"the cross-core flags from {_FREE_CROSS_CORE_IDS} on are SyncAll's own")
        if mode == 0:
            return ("all", number), range(core.launch.blocks)
        first = core.block - core.block % 2
        return ("pair", first, number), range(first, first + 2)

    def set_across(self, mode: int, pipe: int, number: int) -> None:
        """CrossCoreSetFlag."""
        name, _ = self._cross_core_flag(mode, number)
        if self._arrivals[name] - self._departures[name] >= _MOST_PENDING_SETS:
            summary = f"a cross-core flag counts to {_MOST_PENDING_SETS}, and is set once more"
            self._core.fail("pipeline", summary, "wait for it in between")
        self._arrive(name, pipe)

    def wait_across(self, mode: int, pipe: int, number: int) -> Blocking:
        """CrossCoreWaitFlag."""
        name, members = self._cross_core_flag(mode, number)
        yield from self._depart(name, "this flag's CrossCoreSetFlag", members, pipe)

    def notify(self, pointer: int, block: int, event: int) -> None:
        """IBSet."""
        self.pipe_barrier(ALL)
        self._arrive((pointer, block, event), ALL)

    def await_notice(self, pointer: int, block: int, event: int) -> Blocking:
        """IBWait."""
        self._core.require_within("blockIdx", block, self._core.launch.blocks - 1)
        self.pipe_barrier(ALL)
        yield from self._depart((pointer, block, event), "this flag's IBSet", [block], ALL)

    def await_turn(self, pointer: int) -> Blocking:
        """WaitPreBlock. The turn goes round the blocks, and starts with block 0."""
        core = self._core
        core.locate_in_gm("WaitPreBlock", pointer, core.launch.blocks * BLOCK)
        self.pipe_barrier(ALL)
        if core.block or self._arrivals["turn", pointer, core.block]:
            before = (core.block - 1) % core.launch.blocks
            yield from self._depart(("turn", pointer, before), "NotifyNextBlock", [before], ALL)

    def pass_turn(self, pointer: int) -> None:
        """NotifyNextBlock."""
        self.pipe_barrier(ALL)
        self._arrive(("turn", pointer, self._core.block), ALL)

    def arrive_in_group(self, pointer: int, waiting: int) -> Blocking:
        """GroupBarrier's Arrive. A round starts once all who waited have left the previous one."""
        if self._arrivals["group", pointer]:
            yield from self._depart(("left", pointer), "this barrier's Wait", range(waiting), ALL)
        self._arrive(("group", pointer), MTE3)

    def wait_in_group(self, pointer: int, arriving: int) -> Blocking:
        """GroupBarrier's Wait."""
        yield from self._depart(("group", pointer), "this barrier's Arrive", range(arriving), ALL)
        self._arrive(("left", pointer), MTE3)

    # Signals: words of GM that the kernel itself uses as flags

    def release_signal(self, buffer: Buffer, span: Span, clock: Clock) -> None:
        """Attaches a clock to bytes that were just written, for any core that polls them."""
        launch = self._core.launch
        launch.changes += 1
        if launch.signals is None or span.stop - span.start > _LONGEST_SIGNAL:
            return
        zeros = launch.others.clocks[0].copy()
        number = launch.others.add(self._release_into(clock, zeros))
        for word in _words(span):
            earlier = launch.signals.get((buffer, word), 0)
            launch.signals[buffer, word] = launch.others.join(earlier, number)

    def acquire_signal(self, buffer: Buffer, span: Span, pipe: int) -> None:
        """Acquires the clocks that the writers of these bytes have released."""
        signals = self._core.launch.signals or {}
        numbers = {signals.get((buffer, word), 0) for word in _words(span)}
        for number in numbers - {0}:
            self._acquire_remote(pipe, number)


def _words(span: Span) -> range:
    return range(span.start // _WORD, (span.stop + _WORD - 1) // _WORD)


def _flag_name(source: int, waiter: int) -> str:
    return f"{PIPE_NAMES[source]}_{PIPE_NAMES[waiter]}"
