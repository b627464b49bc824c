"""Loads, stores and atomics: from the lanes' pointers to buffers, events and data."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.clusters import unmapped
from histostory.ir.opcodes import Space
from histostory.ir.types import INT64, POINTER, UINT8, Array
from histostory.simt import atomics
from histostory.simt.affine import Affine, Algebra, exactly, lifted, plain
from histostory.simt.events import AccessEvent, Listener, Observer, Strand
from histostory.simt.lanes import Group, Mask
from histostory.simt.layout import SlotLayout
from histostory.simt.memory import Buffer, Memory
from histostory.simt.operations import Operation


class Accesses:
    def __init__(
        self,
        memory: Memory,
        layout: SlotLayout,
        algebra: Algebra,
        observers: Sequence[Observer],
        seed: int,
        maps: bool,
    ) -> None:
        self._memory = memory
        self._layout = layout
        self._algebra = algebra
        self._observers = observers
        self._maps = maps
        self._random = np.random.default_rng(seed)
        self._owners = lru_cache(8)(_owners)

    def operation(self, instr: nodes.Access) -> Operation:
        slots = self._layout.slots
        active = self._algebra.active
        pointer, *operands = (slots[arg] for arg in instr.args)
        perform: Callable[..., Any] = self._atomic
        if not isinstance(instr, nodes.Atomic):
            perform = self._load if isinstance(instr, nodes.Load) else self._store
        target = slots[instr.results[0]] if instr.results else None
        is_index = bool(instr.results) and instr.results[0] in self._layout.affine
        size = instr.type.size
        alignment = instr.type.alignment
        # The buffer that it went to last, which is nearly always its only one.
        buffer, listeners = self._memory.nowhere, list[Listener]()
        everyone = [each.access for each in self._observers]

        @cache
        def listeners_of(buffer: Buffer) -> list[Listener]:
            return list(filter(None, (each.on_access(instr, buffer) for each in self._observers)))

        def run(strand: Strand) -> None:
            nonlocal buffer, listeners
            values = strand.values
            mask = strand.mask
            given = [plain(values[slot]) for slot in operands] if operands else ()
            lanes = active(values[pointer], mask, POINTER, buffer.base)
            if not 0 <= lanes.low <= buffer.size or buffer.base == 0:
                buffer = self._memory.find(lanes.low + buffer.base)
                listeners = listeners_of(buffer)
                lanes = active(values[pointer], mask, POINTER, buffer.base)
            is_inside = lanes.low >= 0 and lanes.high + size <= buffer.size
            if is_inside and not (lanes.scale | lanes.shift) % alignment:
                result = perform(self._event(instr, strand, mask, buffer, lanes), listeners, *given)
            else:  # the range is only a bound, so look at the lanes themselves
                result = None
                for event in self._events(instr, strand, values[pointer]):
                    found = perform(event, everyone, *given)
                    result = found if result is None else np.where(event.mask.bits, found, result)
            if target is not None:
                values[target] = lifted(result, instr.type) if is_index else result

        return run

    def addresses(self, instr: nodes.Instr, strand: Strand) -> list[AccessEvent]:
        """Where the instruction's first operand points, as loads of one byte."""
        probe = nodes.Load(instr.where, (), instr.args[:1], UINT8)
        return self._events(probe, strand, strand.value(instr.args[0]))

    def _events(self, instr: nodes.Access, strand: Strand, pointer: Any) -> list[AccessEvent]:
        """One for each buffer that the active lanes point into."""
        mask = strand.mask
        events = []
        pointers = mask.each(plain(pointer))
        waiting = np.ones(mask.count, bool)
        while waiting.any():
            buffer = self._memory.find(int(pointers[waiting.argmax()]))
            chosen = waiting & self._memory.belongs(pointers, buffer)
            part = mask if chosen.all() else mask.among(chosen)
            offsets = pointers[chosen] - buffer.base
            if self._maps and offsets.max() > buffer.size:
                events.append(_in_the_cluster(instr, strand, part, buffer, offsets))
            else:
                events.append(self._event(instr, strand, part, buffer, exactly(offsets, INT64)))
            waiting &= ~chosen
        return events

    def _event(
        self, instr: nodes.Access, strand: Strand, mask: Mask, buffer: Buffer, offset: Affine
    ) -> AccessEvent:
        place = None
        if buffer.pitch:
            algebra = self._algebra
            owners = self._owners(mask.group, buffer.space)
            if type(owners) is Affine and not mask.full:
                owners = algebra.active(owners, mask, INT64)
            # It fails only for a wild pointer, which is a fault before any data moves.
            place = algebra.combined(offset, owners, buffer.pitch, INT64)
        return AccessEvent(instr, strand, mask, buffer, offset, place or offset)

    def _load(self, event: AccessEvent, listeners: Sequence[Listener]) -> Any:
        for listener in listeners:
            listener(event)
        if event.then:
            event.then(event)
        if event.place.scale:
            return event.mask.spread(event.read())
        found = event.buffer.elements(event.instr.type.storage, 1)[event.place.shift]
        return found.copy() if type(found) is np.void else found  # a record is only a view

    def _store(self, event: AccessEvent, listeners: Sequence[Listener], value: Any) -> None:
        event.value = event.mask.pick(value)
        for listener in listeners:
            listener(event)
        event.buffer.before_write(event.instr.where)
        event.found = event.read() if event.then else None
        window, index = event.within(event.memory)
        window[index] = event.value
        if event.then:
            event.then(event)

    def _atomic(self, event: AccessEvent, listeners: Sequence[Listener], *values: Any) -> Any:
        instr = event.instr
        mask = event.mask
        assert isinstance(instr, nodes.Atomic)
        if atomics.order_matters(instr):
            event.order = self._random.permutation(mask.count)
        for listener in listeners:
            listener(event)
        event.buffer.before_write(instr.where)
        if event.then and event.order is None:
            event.order = np.arange(mask.count)
        found = event.found = atomics.apply(instr.op, event, values)
        if event.then:
            event.then(event)
        return mask.spread(found) if instr.results and found is not None else None


def _in_the_cluster(
    instr: nodes.Access, strand: Strand, mask: Mask, buffer: Buffer, offsets: Array
) -> AccessEvent:
    slots = mask.pick(mask.group.slot)
    size = mask.group.geometry.cluster
    ranks, offsets = unmapped(offsets)
    if (wrong := ranks >= (size if buffer.space is Space.UB else 0)).any():
        summary = "only a pointer into the block's own UB can be mapped to another block"
        raise KernelError("bounds", summary, instr.where, [str(mask.among(wrong))])
    owners = np.where(ranks < 0, slots, slots - slots % size + ranks)
    places = (exactly(each, INT64) for each in (offsets, offsets + owners * buffer.pitch))
    event = AccessEvent(instr, strand, mask, buffer, *places)
    event.owners = owners
    return event


def _owners(group: Group, space: Space) -> Any:
    """Which copy of a buffer is each lane's."""
    return lifted(group.slot if space is Space.UB else group.lane, INT64)
