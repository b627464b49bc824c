"""Loads, stores and atomics: from the lanes' pointers to buffers, events and data."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.opcodes import Space
from histostory.ir.types import INT64, POINTER, UINT8
from histostory.simt import atomics
from histostory.simt.affine import Affine, Algebra, exactly, lifted, plain
from histostory.simt.events import Access, Strand
from histostory.simt.lanes import Group, Mask
from histostory.simt.layout import Layout
from histostory.simt.memory import Buffer, Memory
from histostory.simt.operations import Operation


class Accesses:
    def __init__(
        self,
        memory: Memory,
        layout: Layout,
        algebra: Algebra,
        listeners: Sequence[Callable[[Access], None]],
        seed: int,
    ) -> None:
        self._memory, self._layout, self._algebra = memory, layout, algebra
        self._listeners = listeners
        self._random = np.random.default_rng(seed)
        self._owners = lru_cache(8)(_owners)

    def operation(self, instr: nodes.Access) -> Operation:
        slots = self._layout.slots
        pointer, *operands = (slots[arg] for arg in instr.args)
        perform: Callable[..., Any] = self._atomic
        if not isinstance(instr, nodes.Atomic):
            perform = self._load if isinstance(instr, nodes.Load) else self._store
        target = slots[instr.results[0]] if instr.results else None
        is_index = bool(instr.results) and instr.results[0] in self._layout.affine

        def run(strand: Strand) -> None:
            values, result = strand.values, None
            for event in self.events(instr, strand, values[pointer]):
                found = perform(event, *[plain(values[slot]) for slot in operands])
                result = found if result is None else np.where(event.mask.bits, found, result)
            if target is not None:
                values[target] = lifted(result, instr.type) if is_index else result

        return run

    def addresses(self, instr: nodes.Instr, strand: Strand) -> list[Access]:
        """Where the instruction's first operand points, as loads of one byte."""
        probe = nodes.Load(instr.where, (), instr.args[:1], UINT8)
        return self.events(probe, strand, strand.value(instr.args[0]))

    def events(self, instr: nodes.Access, strand: Strand, pointer: Any) -> list[Access]:
        """One for each buffer that the active lanes point into."""
        mask, kind = strand.mask, instr.type
        lanes = self._algebra.active(pointer, mask, POINTER)
        buffer = self._memory.find(lanes.low)
        offset = Affine(lanes.pattern, lanes.scale, lanes.shift - buffer.base, INT64)
        if offset.low >= 0 and offset.high + kind.size <= buffer.size:
            if math.gcd(offset.scale, offset.shift) % kind.alignment == 0:
                return [self._event(instr, strand, mask, buffer, offset)]
        # The range is only a bound, so look at the lanes themselves.
        events, pointers = [], mask.each(plain(pointer))
        waiting = np.ones(mask.count, bool)
        while waiting.any():
            buffer = self._memory.find(int(pointers[waiting.argmax()]))
            chosen = waiting & self._memory.belongs(pointers, buffer)
            part = mask if chosen.all() else mask.among(chosen)
            offset = exactly(pointers[chosen] - buffer.base, INT64)
            events.append(self._event(instr, strand, part, buffer, offset))
            waiting &= ~chosen
        return events

    def _event(
        self, instr: nodes.Access, strand: Strand, mask: Mask, buffer: Buffer, offset: Affine
    ) -> Access:
        event = Access(instr, strand, mask, buffer, offset)
        if buffer.pitch:
            algebra, owners = self._algebra, self._owners(mask.group, buffer.space)
            if type(owners) is Affine:
                owners = algebra.active(owners, mask, INT64)
            place = algebra.combined(offset, owners, buffer.pitch, INT64)
            # It fails only for a wild pointer, which is a fault before any data moves.
            event.place = place or offset
        return event

    def _announce(self, event: Access) -> None:
        for listener in self._listeners:
            listener(event)

    def _load(self, event: Access) -> Any:
        self._announce(event)
        if event.then:
            event.then()
        if not event.place.scale:
            return event.memory[event.place.shift // event.step].copy()
        return event.mask.spread(event.memory[event.index])

    def _store(self, event: Access, value: Any) -> None:
        event.value = event.mask.pick(value)
        self._announce(event)
        event.buffer.before_write(event.instr.where)
        event.found = event.memory[event.index] if event.then else None
        event.memory[event.index] = event.value
        if event.then:
            event.then()

    def _atomic(self, event: Access, *values: Any) -> Any:
        instr, mask = event.instr, event.mask
        assert isinstance(instr, nodes.Atomic)
        if atomics.order_matters(instr):
            event.order = self._random.permutation(mask.count)
        self._announce(event)
        event.buffer.before_write(instr.where)
        if event.then and event.order is None:
            event.order = np.arange(mask.count)
        found = event.found = atomics.apply(instr.op, event, [mask.each(v) for v in values])
        if event.then:
            event.then()
        return mask.spread(found) if instr.results and found is not None else None


def _owners(group: Group, space: Space) -> Any:
    """Which copy of a buffer is each lane's."""
    return lifted(group.slot if space is Space.UB else group.lane, INT64)
