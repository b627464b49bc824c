"""Flags, mutexes and barriers between a core's pipes, and meetings and signals between cores."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from histostory.core.core import Core, CoreBarrier
from histostory.core.pipes import (
    MTE2,
    MTE3,
    NOTHING_KNOWN,
    PIPE_NAMES,
    PIPES,
    REMOTE,
    SCALAR,
    VECTOR,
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
_FREE_MUTEX_IDS = 28
_CROSS_CORE_IDS = 16
_FREE_CROSS_CORE_IDS = 11
_MOST_COUNTED = 15
_WORD = 4
_LONGEST_SIGNAL = 512  # bytes; a longer write is taken for data


class Blocked(NamedTuple):
    """Scalar cannot go on until `is_ready`. `fault` words it if that never comes."""

    is_ready: Callable[[], bool]
    fault: Callable[[], KernelError] | None = None


Waiting: TypeAlias = Generator[Blocked, None, None]


class Mutex:
    """A lock stalls its pipe until the earlier holders have finished."""

    def __init__(self) -> None:
        self._clock = NOTHING_KNOWN
        self._last = SCALAR

    def release(self, core: Core, pipe: int) -> None:
        self._clock = core.pipes.join(self._clock, core.pipes.release(pipe))
        self._last = pipe

    def acquire(self, core: Core, pipe: int) -> None:
        if pipe != self._last:  # a pipe does not wait for itself
            core.pipes.acquire(pipe, self._clock)


class Sync:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._flags: dict[tuple[int, int, int], deque[tuple[Clock, Position]]] = defaultdict(deque)
        self._taken: dict[Hashable, set[int]] = defaultdict(set)  # the ids that were handed out
        self._mutexes: dict[int, Mutex] = defaultdict(Mutex)
        self._locked: dict[int, tuple[int, Position]] = {}
        self._arrivals: Counter[Hashable] = Counter()
        self._departures: Counter[Hashable] = Counter()

    def finish(self) -> None:
        core = self._core
        for (source, waiter, _), unanswered in self._flags.items():
            if unanswered:
                message = f"the flag {_flag(source, waiter)} is set and never waited for, "
                core.warn(message + "so a later kernel finds it", unanswered[0][1])
        for number, (_, core.where) in self._locked.items():
            core.fail("pipeline", f"mutex {number} is locked and never unlocked", "unlock it")

    # Within the core

    def _require_flag(self, source: int, waiter: int, number: int) -> None:
        if ALL in (source, waiter):
            self._core.fail("pipeline", "a flag joins two pipes, and PIPE_ALL is none")
        if not 0 <= number < _EVENT_IDS:
            self._core.fail(
                "pipeline", f"the event id is {number}, and ids end at {_EVENT_IDS - 1}"
            )

    def set_flag(self, source: int, waiter: int, number: int) -> None:
        core = self._core
        self._require_flag(source, waiter, number)
        if pending := self._flags[source, waiter, number]:
            flag = _flag(source, waiter)
            core.warn(f"the flag {flag} is set again before its wait, and the chip does not count")
        pending.append((core.pipes.release(source), core.where))

    def wait_flag(self, source: int, waiter: int, number: int) -> None:
        self._require_flag(source, waiter, number)
        if not (pending := self._flags[source, waiter, number]):
            flag = _flag(source, waiter)
            summary = f"the flag {flag} is waited for and not set, so the chip would hang"
            others = (each[0][1] for key, each in self._flags.items() if each and key[0] == source)
            remedy = f'call aicore.set_flag("{flag}") first'
            if other := next(others, None):
                remedy += ", with the same pipes and id"
            self._core.fail("pipeline", summary, remedy, other)
        self._core.pipes.acquire(waiter, pending.popleft()[0])

    def pipe_barrier(self, pipe: int) -> None:
        pipes = self._core.pipes
        if pipe == ALL:
            pipes.acquire(SCALAR, pipes.release_all())
        elif pipe != VECTOR:  # whose operations are in order anyway
            pipes.acquire(pipe, pipes.release(pipe))

    def take_id(self, pool: int, keeps: bool) -> int:
        """The lowest free id of a kind of flag, or with the pool -1 of a mutex."""
        taken = self._taken[pool]
        count = _EVENT_IDS if pool >= 0 else _FREE_MUTEX_IDS
        if len(taken) >= count:
            self._core.fail("pipeline", f"all {count} ids are taken", "release one first")
        number = min(set(range(count)) - taken) if taken else 0
        if keeps:
            taken.add(number)
        return number

    def return_id(self, pool: int, number: int) -> None:
        self._taken[pool].discard(number)

    def return_ids(self) -> None:
        self._taken.clear()

    def lock(self, pipe: int, number: int, stalls: bool) -> None:
        core = self._core
        if not 0 <= number < _MUTEX_IDS or pipe == ALL:
            summary = f"a mutex takes one pipe and an id from 0 to {_MUTEX_IDS - 1}, not {number}"
            core.fail("pipeline", summary)
        if number >= _FREE_MUTEX_IDS:
            core.warn(f"the mutex ids from {_FREE_MUTEX_IDS} on are reserved")
        if held := self._locked.get(number):
            summary = f"mutex {number} is locked again before it is unlocked"
            core.fail("pipeline", summary, "unlock it first", held[1])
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

    def _with_own(self, clock: Clock, into: Array) -> Array:
        """Adds to a clock over all blocks what this core's clock says."""
        core = self._core
        core.epoch += 1
        if clock[REMOTE]:
            np.maximum(into, core.launch.others.clocks[clock[REMOTE]], out=into)
        own = core.pipes.issued[SCALAR], clock[VECTOR], clock[MTE2], clock[MTE3]
        into[core.block] = np.maximum(into[core.block], own)
        return into

    def _learn(self, pipe: int, number: int) -> None:
        core = self._core
        _, vector, mte2, mte3 = core.launch.others.clocks[number][core.block].tolist()
        core.pipes.acquire(pipe, (number, vector, mte2, mte3))

    def _meeting(self, key: Hashable) -> CoreBarrier:
        launch = self._core.launch
        if key not in launch.meetings:
            launch.meetings[key] = CoreBarrier(launch.others.clocks[0].copy())
        return launch.meetings[key]

    def _arrive(self, name: Hashable, pipe: int) -> None:
        """A core's n-th arrival under a name belongs to the n-th meeting of that name."""
        core = self._core
        key = (name, self._arrivals[name])
        pipes = core.pipes
        self._arrivals[name] += 1
        clock = pipes.release_all() if pipe == ALL else pipes.release(pipe)
        meeting = self._meeting(key)
        self._with_own(clock, meeting.clock)
        meeting.arrived.add(core.block)
        pipes.record(Arrival(key, clock))

    def _depart(self, name: Hashable, what: str, members: Sequence[int], pipe: int) -> Waiting:
        core = self._core
        pipe = SCALAR if pipe == ALL else pipe
        key = name, self._departures[name]
        self._departures[name] += 1
        meeting = self._meeting(key)
        where = core.where
        while len(meeting.arrived) < len(members):
            yield Blocked(
                lambda: len(meeting.arrived) >= len(members),
                lambda: self._never_met(what, members, meeting, where),
            )
        meeting.number = meeting.number or core.launch.others.add(meeting.clock)
        core.pipes.record(Departure(key, pipe))
        self._learn(pipe, meeting.number)

    def _never_met(
        self, what: str, members: Sequence[int], meeting: CoreBarrier, where: Position
    ) -> KernelError:
        slots = self._core.launch.slots
        absent = min(set(members) - meeting.arrived)
        if absent >= self._core.launch.started:
            summary = f"{what} waits for block {absent}, which cannot start until one of the "
            summary += f"{plural(slots, 'block')} on the chip's cores has ended"
            return KernelError("hang", summary, where, [], f"launch at most {slots} blocks")
        summary = f"only {len(meeting.arrived)} of {plural(len(members), 'block')} reach {what}"
        note = f"block {absent} took another path or returned, so the chip would hang"
        remedy = "let every block make the call equally often, also one that has no work"
        return KernelError("barrier", summary, where, [note], remedy)

    def sync_all(self, trigger: int, waiter: int) -> Waiting:
        self.pipe_barrier(trigger)
        self._arrive("SyncAll", trigger)
        yield from self._depart("SyncAll", "this SyncAll", range(self._core.launch.blocks), waiter)

    def sync_by_polling(self, pointer: int, cores: int) -> Waiting:
        """The software SyncAll. Each core counts its calls in a word of its own."""
        core = self._core
        cores = cores or core.launch.blocks
        core.require_within("usedCores", cores, core.launch.blocks)
        if core.block >= cores:
            return
        buffer, span = core.in_gm("SyncAll", pointer, cores * BLOCK)
        counts = span.of(buffer.data).view(np.int32)[:: BLOCK // _WORD]
        self.pipe_barrier(ALL)
        self._arrive(pointer, ALL)
        yield from self._depart(pointer, "this SyncAll", range(cores), ALL)
        if core.block == 0:
            if (counts != counts[0]).any() or counts[0] not in (0, self._departures[pointer] - 1):
                summary = f"SyncAll counts in `{buffer.name}`, which does not start as zeros"
                core.fail("barrier", summary, "zero that workspace first")
            buffer.before_write(core.where)
            counts += 1

    def _cross_core(self, mode: int, number: int) -> tuple[Hashable, Sequence[int]]:
        core = self._core
        core.require_within("flagId", number, _CROSS_CORE_IDS - 1)
        if number >= _FREE_CROSS_CORE_IDS:
            core.warn(f"the cross-core flags from {_FREE_CROSS_CORE_IDS} on are SyncAll's own")
        if mode == 0:
            return ("all", number), range(core.launch.blocks)
        first = core.block - core.block % 2
        return ("pair", first, number), range(first, first + 2)

    def set_across(self, mode: int, pipe: int, number: int) -> None:
        name, _ = self._cross_core(mode, number)
        if self._arrivals[name] - self._departures[name] >= _MOST_COUNTED:
            summary = f"a cross-core flag counts to {_MOST_COUNTED}, and is set once more"
            self._core.fail("pipeline", summary, "wait for it in between")
        self._arrive(name, pipe)

    def wait_across(self, mode: int, pipe: int, number: int) -> Waiting:
        name, members = self._cross_core(mode, number)
        yield from self._depart(name, "this flag's CrossCoreSetFlag", members, pipe)

    def notify(self, pointer: int, block: int, event: int) -> None:
        """IBSet."""
        self.pipe_barrier(ALL)
        self._arrive((pointer, block, event), ALL)

    def await_notice(self, pointer: int, block: int, event: int) -> Waiting:
        self._core.require_within("blockIdx", block, self._core.launch.blocks - 1)
        self.pipe_barrier(ALL)
        yield from self._depart((pointer, block, event), "this flag's IBSet", [block], ALL)

    def await_turn(self, pointer: int) -> Waiting:
        """WaitPreBlock. The turn goes round the blocks, and starts with block 0."""
        core = self._core
        core.in_gm("WaitPreBlock", pointer, core.launch.blocks * BLOCK)
        self.pipe_barrier(ALL)
        if core.block or self._arrivals["turn", pointer, core.block]:
            before = (core.block - 1) % core.launch.blocks
            yield from self._depart(("turn", pointer, before), "NotifyNextBlock", [before], ALL)

    def pass_turn(self, pointer: int) -> None:
        self.pipe_barrier(ALL)
        self._arrive(("turn", pointer, self._core.block), ALL)

    def arrive_in_group(self, pointer: int, waiting: int) -> Waiting:
        """A GroupBarrier's next round starts once all who waited have left the last."""
        if self._arrivals["group", pointer]:
            yield from self._depart(("left", pointer), "this barrier's Wait", range(waiting), ALL)
        self._arrive(("group", pointer), MTE3)

    def wait_in_group(self, pointer: int, arriving: int) -> Waiting:
        yield from self._depart(("group", pointer), "this barrier's Arrive", range(arriving), ALL)
        self._arrive(("left", pointer), MTE3)

    # Flags of the kernel's own making, in GM

    def publish(self, buffer: Buffer, span: Span, clock: Clock) -> None:
        """Whoever finds these bytes as a signal learns what was over before they were written."""
        launch = self._core.launch
        launch.changes += 1
        if launch.signals is None or span.stop - span.start > _LONGEST_SIGNAL:
            return
        number = launch.others.add(self._with_own(clock, launch.others.clocks[0].copy()))
        for word in _words(span):
            earlier = launch.signals.get((buffer, word), 0)
            launch.signals[buffer, word] = launch.others.join(earlier, number)

    def subscribe(self, buffer: Buffer, span: Span, pipe: int) -> None:
        signals = self._core.launch.signals or {}
        for number in {signals.get((buffer, word), 0) for word in _words(span)} - {0}:
            self._learn(pipe, number)


def _words(span: Span) -> range:
    return range(span.start // _WORD, (span.stop + _WORD - 1) // _WORD)


def _flag(source: int, waiter: int) -> str:
    return f"{PIPE_NAMES[source]}_{PIPE_NAMES[waiter]}"
