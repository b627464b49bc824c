"""The events that observers are notified of. Each event is for all active lanes at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from histostory.ir import nodes
from histostory.ir.probes import Probe
from histostory.ir.types import Array
from histostory.simt.affine import Affine
from histostory.simt.lanes import Group, Mask
from histostory.simt.memory import Buffer, Memory


class Strand:
    """Warps that are at one place in the program, with their values."""

    __slots__ = "group", "mask", "slots", "step", "values", "work"

    def __init__(self, group: Group, values: list[Any], slots: Mapping[nodes.Operand, int]) -> None:
        self.group = group
        self.values = values
        self.slots = slots
        self.mask: Mask = group.all_threads
        self.step = 0
        self.work = 0  # about the nanoseconds that simulating it has taken

    def value(self, operand: nodes.Operand) -> Any:
        return self.values[self.slots[operand]]


class Segment:
    """Instructions that run one after another under one mask."""

    __slots__ = ("instructions",)

    def __init__(self, instructions: Sequence[nodes.Instr]) -> None:
        self.instructions = instructions


class AccessEvent:
    """A load, a store or an atomic on one buffer, about to happen."""

    owners: Array | None = None  # for a mapped pointer, the slot whose UB each active lane is in
    # What a store writes. An atomic's operand is `mask.pick(dense(strand.value(instr.args[1])))`.
    value: Any = None
    order: Array | None = None  # the order in which the lanes' atomics apply, if that matters
    # An observer may set a callback, to be called once the access has happened. After a store or an
    # atomic, `old_values` then has what was in memory before each active lane's write.
    callback: Callable[["AccessEvent"], None] | None = None
    old_values: Any = None

    def __init__(
        self,
        instr: nodes.Access,
        strand: Strand,
        mask: Mask,
        buffer: Buffer,
        offset: Affine,
        place: Affine,
    ) -> None:
        self.instr = instr
        self.strand = strand
        self.mask = mask
        self.buffer = buffer
        # Each active lane's offset in bytes. If the range leaves the buffer, some lane does.
        self.offset = offset
        self.place = place  # the same in the buffer's data, where every owner has its own copy
        # The bytes in which `index` counts: the element's size, unless the addresses forbid it.
        self.step = math.gcd(instr.type.size, place.scale, place.shift)

    @cached_property
    def index(self) -> Array:
        return self.place.divided(self.step)

    @property
    def memory(self) -> Array:
        return self.buffer.elements(self.instr.type.storage, self.step)

    def window_into(self, elements: Array) -> tuple[Array, Array]:
        """Returns a view of `elements`, and an index into it that reaches what `self.index` does.

        The shift goes into the view, so that the next iteration can reuse the index.
        """
        place = self.place
        step = self.step
        if 0 <= place.shift <= place.low:
            return elements[place.shift // step :], place.pattern.times(place.scale // step)
        return elements, self.index

    def read(self) -> Array:
        window, index = self.window_into(self.memory)
        values: Array = window[index]
        return values

    @cached_property
    def remote(self) -> Array:
        """The indices, among the active lanes, of those that access another block's UB."""
        if self.owners is None:
            return np.zeros(0, np.int64)
        return np.flatnonzero(self.owners != self.mask.pick(self.mask.group.slot))

    @property
    def verb(self) -> str:
        return verb_of(self.instr)


Listener: TypeAlias = Callable[[AccessEvent], None]


def verb_of(instr: nodes.Instr) -> str:
    if isinstance(instr, nodes.Atomic):
        return "atomic"
    return "read" if isinstance(instr, nodes.Load) else "write"


class Deadlock(NamedTuple):
    """No warp can go on, and this loop is one of those that wait."""

    loop: nodes.Loop
    strand: Strand
    reads_memory: bool
    unstarted: int = 0  # how many blocks have yet to start
    barrier: nodes.Instr | None = None  # a barrier at which other warps wait
    is_within_a_warp: bool = False


class Observer:
    """The base of every check and recorder. A subclass overrides the events that it needs."""

    def start(self, slots: Array) -> None:
        """New blocks are in these slots."""

    def execute(self, segment: Segment, mask: Mask) -> None:
        """The segment is about to run."""

    def access(self, event: AccessEvent) -> None:
        """A load, a store or an atomic is about to happen."""

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        """Returns the listener for this instruction's aligned accesses within this buffer, if any.

        The answer is cached. An access that may be misaligned or out of bounds goes to `access`.
        """
        return None if type(self).access is Observer.access else self.access

    def watches(self, instr: nodes.Instr) -> bool:
        """Returns whether `computed` or `enter` is wanted here. They slow a kernel down."""
        return False

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        """A watched instruction has run."""

    def enter(self, region: nodes.Region, strand: Strand) -> None: ...

    def check(self, instr: nodes.Check, strand: Strand) -> None:
        """The test may have failed. The executor itself does nothing about a `Check`."""

    def bounds(self, instr: nodes.Bounds, strand: Strand) -> None:
        """An index may be out of bounds, as far as its range shows."""

    def aligned(self, instr: nodes.Aligned, strand: Strand) -> None: ...

    def declare(self, instr: nodes.Declare, buffer: Buffer, mask: Mask) -> None:
        """The lanes' copies of a stack array become undefined."""

    def definedness(self, instr: nodes.Intrinsic, strand: Strand, events: list[AccessEvent]) -> Any:
        """Runs an intrinsic of ir/passes/tracking.py. `events` give the targets of its pointer."""

    def invalidate(self, instr: nodes.Invalidate, event: AccessEvent) -> None:
        """`event` gives the address, as a load of one byte would."""

    def warp_sync(self, instr: nodes.WarpSync, strand: Strand) -> None: ...

    def intrinsic(self, instr: nodes.Intrinsic, strand: Strand) -> None: ...

    def probe(self, instr: Probe, strand: Strand, memory: Memory) -> None: ...

    def threads(self, instr: nodes.Threads, mask: Mask) -> None:
        """Block-level code starts these threads. Their end is a barrier."""

    def fence(self, instr: nodes.Fence, strand: Strand) -> None: ...

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None: ...

    def repeat(self, loop: nodes.Loop, strand: Strand, iterations: int, work: int) -> None:
        """A loop is about to start again, with its parameters set. `work` is its cost so far."""

    def speculate(self) -> None:
        """The launch has deadlocked. What runs next only diagnoses that, and is not checked."""

    def deadlock(self, deadlock: Deadlock) -> None: ...

    def finish(self, slots: Array) -> None:
        """The blocks in these slots have ended."""
