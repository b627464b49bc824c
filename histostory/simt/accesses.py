"""Loads, stores and atomics: from the lanes' pointers to buffers, events and data."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.clusters import split_rank
from histostory.ir.opcodes import Space
from histostory.ir.types import INT64, POINTER, UINT8, Array
from histostory.simt import atomics
from histostory.simt.affine import Affine, Algebra, dense, exact_affine, to_affine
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
        pick_active = self._algebra.pick_active
        pointer, *operands = (slots[arg] for arg in instr.args)
        perform: Callable[..., Any] = self._atomic
        if not isinstance(instr, nodes.Atomic):
            perform = self._load if isinstance(instr, nodes.Load) else self._store
        target = slots[instr.results[0]] if instr.results else None
        is_index = bool(instr.results) and instr.results[0] in self._layout.affine
        size = instr.type.size
        alignment = instr.type.alignment
        # An inline cache of the buffer that it accessed last, which is nearly always its only one.
        buffer = self._memory.null_buffer
        listeners: list[Listener] = []
        all_listeners = [each.access for each in self._observers]

        @cache
        def listeners_of(buffer: Buffer) -> list[Listener]:
            return list(filter(None, (each.on_access(instr, buffer) for each in self._observers)))

        def run(strand: Strand) -> None:
            nonlocal buffer, listeners
            values = strand.values
            mask = strand.mask
            operand_values = [dense(values[slot]) for slot in operands] if operands else ()
            lanes = pick_active(values[pointer], mask, POINTER, buffer.base)
            if not 0 <= lanes.low <= buffer.size or buffer.base == 0:
                buffer = self._memory.find(lanes.low + buffer.base)
                listeners = listeners_of(buffer)
                lanes = pick_active(values[pointer], mask, POINTER, buffer.base)
            is_inside = lanes.low >= 0 and lanes.high + size <= buffer.size
            if is_inside and not (lanes.scale | lanes.shift) % alignment:
                event = self._event(instr, strand, mask, buffer, lanes)
                result = perform(event, listeners, *operand_values)
            else:  # the range is only a bound, so read the lanes themselves
                result = None
                for event in self._events(instr, strand, values[pointer]):
                    part = perform(event, all_listeners, *operand_values)
                    result = part if result is None else np.where(event.mask.bits, part, result)
            if target is not None:
                values[target] = to_affine(result, instr.type) if is_index else result

        return run

    def addresses(self, instr: nodes.Instr, strand: Strand) -> list[AccessEvent]:
        """Returns where the instruction's first operand points, as loads of one byte."""
        probe = nodes.Load(instr.where, (), instr.args[:1], UINT8)
        return self._events(probe, strand, strand.value(instr.args[0]))

    def _events(self, instr: nodes.Access, strand: Strand, pointer: Any) -> list[AccessEvent]:
        """Returns an event for each buffer that the active lanes point into."""
        mask = strand.mask
        events = []
        pointers = mask.pick_array(dense(pointer))
        remaining = np.ones(mask.count, bool)
        while remaining.any():
            buffer = self._memory.find(int(pointers[remaining.argmax()]))
            chosen = remaining & self._memory.belongs(pointers, buffer)
            part = mask if chosen.all() else mask.subset(chosen)
            offsets = pointers[chosen] - buffer.base
            if self._maps and offsets.max() > buffer.size:
                events.append(_cluster_event(instr, strand, part, buffer, offsets))
            else:
                events.append(
                    self._event(instr, strand, part, buffer, exact_affine(offsets, INT64))
                )
            remaining &= ~chosen
        return events

    def _event(
        self, instr: nodes.Access, strand: Strand, mask: Mask, buffer: Buffer, offset: Affine
    ) -> AccessEvent:
        place = None
        if buffer.pitch:
            algebra = self._algebra
            owners = self._owners(mask.group, buffer.space)
            if type(owners) is Affine and not mask.full:
                owners = algebra.pick_active(owners, mask, INT64)
            # It fails only for a wild pointer, which is a fault before any data moves.
            place = algebra.add_scaled(offset, owners, buffer.pitch, INT64)
        return AccessEvent(instr, strand, mask, buffer, offset, place or offset)

    def _load(self, event: AccessEvent, listeners: Sequence[Listener]) -> Any:
        for listener in listeners:
            listener(event)
        if event.callback:
            event.callback(event)
        if event.place.scale:
            return event.mask.spread(event.read())
        value = event.buffer.elements(event.instr.type.storage, 1)[event.place.shift]
        return value.copy() if type(value) is np.void else value  # a record is only a view

    def _store(self, event: AccessEvent, listeners: Sequence[Listener], value: Any) -> None:
        event.value = event.mask.pick(value)
        for listener in listeners:
            listener(event)
        event.buffer.before_write(event.instr.where)
        event.old_values = event.read() if event.callback else None
        window, index = event.window_into(event.memory)
        window[index] = event.value
        if event.callback:
            event.callback(event)

    def _atomic(self, event: AccessEvent, listeners: Sequence[Listener], *values: Any) -> Any:
        instr = event.instr
        mask = event.mask
        assert isinstance(instr, nodes.Atomic)
        if atomics.order_matters(instr):
            event.order = self._random.permutation(mask.count)
        for listener in listeners:
            listener(event)
        event.buffer.before_write(instr.where)
        if event.callback and event.order is None:
            event.order = np.arange(mask.count)
        old = atomics.apply(instr.op, event, values)
        event.old_values = old
        if event.callback:
            event.callback(event)
        return mask.spread(old) if instr.results and old is not None else None


def _cluster_event(
    instr: nodes.Access, strand: Strand, mask: Mask, buffer: Buffer, offsets: Array
) -> AccessEvent:
    """Returns the event for pointers that may be mapped into other blocks of the cluster."""
    slots = mask.pick(mask.group.slot)
    size = mask.group.geometry.cluster
    ranks, offsets = split_rank(offsets)
    wrong = ranks >= (size if buffer.space is Space.UB else 0)
    if wrong.any():
        summary = "only a pointer into the block's own UB can be mapped to another block"
        raise KernelError("bounds", summary, instr.where, [str(mask.subset(wrong))])
    owners = np.where(ranks < 0, slots, slots - slots % size + ranks)
    place = exact_affine(offsets + owners * buffer.pitch, INT64)
    event = AccessEvent(instr, strand, mask, buffer, exact_affine(offsets, INT64), place)
    event.owners = owners
    return event


def _owners(group: Group, space: Space) -> Any:
    """Returns which copy of a buffer each lane uses."""
    return to_affine(group.slot if space is Space.UB else group.lane, INT64)
