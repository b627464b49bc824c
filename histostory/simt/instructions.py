"""Turns each instruction that is no control flow into a function of a strand."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.nodes import Instr
from histostory.ir.probes import Probe
from histostory.ir.types import POINTER
from histostory.simt.accesses import Accesses
from histostory.simt.affine import Affine, Algebra, dense, is_surely_in_range, lane_value
from histostory.simt.events import Observer, Strand
from histostory.simt.layout import SlotLayout
from histostory.simt.memory import Memory
from histostory.simt.operations import Operation, computation

_TICK = 100  # cycles from one reading of the clock to the next


class Instructions:
    def __init__(
        self,
        layout: SlotLayout,
        memory: Memory,
        algebra: Algebra,
        accesses: Accesses,
        observers: Sequence[Observer],
    ) -> None:
        self._layout = layout
        self._memory = memory
        self._algebra = algebra
        self._accesses = accesses
        self._observers = observers
        self._ticks = 0

    def listeners(self, event: str, watched: Instr | None = None) -> list[Callable[..., None]]:
        """Returns the observers' methods for an event, leaving out those that do nothing."""
        nothing = getattr(Observer, event)
        observers = (each for each in self._observers if not watched or each.watches(watched))
        return [getattr(o, event) for o in observers if getattr(type(o), event) is not nothing]

    def operation(self, instr: Instr) -> Operation | None:
        match instr:
            case nodes.Compute() | nodes.Warp():
                return self._computation(instr)
            case nodes.Access():
                return self._accesses.operation(instr)
            case nodes.Bounds():
                return self._bounds(instr)
            case nodes.Check():
                return self._check(instr)
            case nodes.Aligned():
                return _notifier(self.listeners("aligned"), instr)
            case nodes.Fence():
                return _notifier(self.listeners("fence"), instr)
            case nodes.WarpSync():
                return _notifier(self.listeners("warp_sync"), instr)
            case nodes.Declare():
                return self._declare(instr)
            case nodes.Invalidate():
                return self._invalidate(instr)
            case nodes.Intrinsic() if instr.name.startswith("undefined."):
                return self._definedness(instr)
            case nodes.Intrinsic():
                return self._intrinsic(instr)
            case nodes.Region() if listeners := self.listeners("enter", instr):
                return _notifier(listeners, instr)
            case Probe():
                return _notifier(self.listeners("probe"), instr, self._memory)
            case nodes.Print():
                return lambda strand: _print(instr, strand)
        return None

    def _computation(self, instr: nodes.Compute | nodes.Warp) -> Operation:
        compute = computation(instr, self._layout, self._algebra)
        listeners = self.listeners("computed", instr)
        if not listeners:
            return compute

        def run(strand: Strand) -> None:
            compute(strand)
            for listener in listeners:
                listener(instr, strand)

        return run

    def _check(self, instr: nodes.Check) -> Operation:
        test = self._layout.slots[instr.args[0]]
        notify = _notifier(self.listeners("check"), instr)
        return lambda strand: None if strand.values[test] is np.True_ else notify(strand)

    def _bounds(self, instr: nodes.Bounds) -> Operation:
        pairs = [[self._layout.slots[each] for each in pair] for pair in instr.pairs]
        notify = _notifier(self.listeners("bounds"), instr)

        def run(strand: Strand) -> None:
            values = strand.values
            for index, extent in pairs:
                lanes = values[index]
                if not is_surely_in_range(lanes, values[extent]):
                    if type(lanes) is Affine:  # idle lanes are often past the end
                        lanes = self._algebra.pick_active(lanes, strand.mask, lanes.type)
                    if not is_surely_in_range(lanes, values[extent]):
                        return notify(strand)

        return run

    def _declare(self, instr: nodes.Declare) -> Operation:
        listeners = self.listeners("declare")

        def run(strand: Strand) -> None:
            buffer = self._memory.find(int(strand.value(instr.args[0])))
            for listener in listeners:
                listener(instr, buffer, strand.mask)

        return run

    def _invalidate(self, instr: nodes.Invalidate) -> Operation:
        listeners = self.listeners("invalidate")

        def run(strand: Strand) -> None:
            for event in self._accesses.addresses(instr, strand):
                for listener in listeners:
                    listener(instr, event)

        return run

    def _definedness(self, instr: nodes.Intrinsic) -> Operation:
        (listener,) = self.listeners("definedness")
        targets = [self._layout.slots[each] for each in instr.results]
        has_pointer = instr.args[0].type is POINTER

        def run(strand: Strand) -> None:
            events = self._accesses.addresses(instr, strand) if has_pointer else []
            causes = listener(instr, strand, events)
            for target in targets:
                strand.values[target] = causes

        return run

    def _intrinsic(self, instr: nodes.Intrinsic) -> Operation:
        if not instr.results:
            return _notifier(self.listeners("intrinsic"), instr)
        target = self._layout.slots[instr.results[0]]
        dtype = instr.results[0].type.storage

        def run(strand: Strand) -> None:
            if instr.name == "clock":  # times are predicted afterwards, so it can only tick
                self._ticks += _TICK
                strand.values[target] = dtype.type(self._ticks)
            else:
                spaces = self._memory.spaces(dense(strand.value(instr.args[0])))
                strand.values[target] = spaces.astype(dtype)[()]

        return run


def _notifier(listeners: list[Callable[..., None]], instr: Instr, *more: Any) -> Operation:
    """Returns an operation that only passes the instruction and the strand to the listeners."""

    def run(strand: Strand) -> None:
        for listener in listeners:
            listener(instr, strand, *more)

    return run


def _print(instr: nodes.Print, strand: Strand) -> None:
    values = [strand.value(arg) for arg in instr.args]
    rows = ([lane_value(value, lane) for value in values] for lane in strand.mask.lanes)
    sys.stdout.write("".join(map(instr.text.render, rows)))
