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
from histostory.simt.affine import Affine, Algebra, at, is_below, plain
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
        """The observers' methods for an event, leaving out those that do nothing."""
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
                return self._telling("aligned", lambda s: [(instr, s)])
            case nodes.Fence():
                return self._telling("fence", lambda s: [(instr, s)])
            case nodes.WarpSync():
                return self._telling("warp_sync", lambda s: [(instr, s)])
            case nodes.Declare():
                find = self._memory.find
                start = instr.args[0]
                return self._telling(
                    "declare", lambda s: [(instr, find(int(s.value(start))), s.mask)]
                )
            case nodes.Invalidate():
                addresses = self._accesses.addresses
                return self._telling(
                    "invalidate", lambda s: [(instr, a) for a in addresses(instr, s)]
                )
            case nodes.Intrinsic() if instr.name.startswith("undefined."):
                return self._definedness(instr)
            case nodes.Intrinsic():
                return self._intrinsic(instr)
            case nodes.Region() if listeners := self.listeners("enter", instr):
                return self._telling("enter", lambda strand: [(instr, strand)], listeners)
            case Probe():
                return self._telling("probe", lambda strand: [(instr, strand, self._memory)])
            case nodes.Print():
                return lambda strand: _print(instr, strand)
        return None

    def _computation(self, instr: nodes.Compute | nodes.Warp) -> Operation:
        compute = computation(instr, self._layout, self._algebra)
        if not (listeners := self.listeners("computed", instr)):
            return compute

        def run(strand: Strand) -> None:
            compute(strand)
            for listener in listeners:
                listener(instr, strand)

        return run

    def _check(self, instr: nodes.Check) -> Operation:
        test = self._layout.slots[instr.args[0]]
        tell = self._telling("check", lambda s: [(instr, s)])
        return lambda strand: None if strand.values[test] is np.True_ else tell(strand)

    def _bounds(self, instr: nodes.Bounds) -> Operation:
        pairs = [[self._layout.slots[each] for each in pair] for pair in instr.pairs]
        tell = self._telling("bounds", lambda strand: [(instr, strand)])

        def run(strand: Strand) -> None:
            values = strand.values
            for index, extent in pairs:
                if not is_below(lanes := values[index], values[extent]):
                    if type(lanes) is Affine:  # idle lanes are often past the end
                        lanes = self._algebra.active(lanes, strand.mask, lanes.type)
                    if not is_below(lanes, values[extent]):
                        return tell(strand)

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
            return self._telling("intrinsic", lambda strand: [(instr, strand)])
        target = self._layout.slots[instr.results[0]]
        dtype = instr.results[0].type.storage

        def run(strand: Strand) -> None:
            if instr.name == "clock":  # times are predicted afterwards, so it can only tick
                self._ticks += _TICK
                strand.values[target] = dtype.type(self._ticks)
            else:
                spaces = self._memory.spaces(plain(strand.value(instr.args[0])))
                strand.values[target] = spaces.astype(dtype)[()]

        return run

    def _telling(
        self,
        event: str,
        details: Callable[[Strand], list[Any]],
        chosen: list[Callable[..., None]] | None = None,
    ) -> Operation:
        listeners = chosen or self.listeners(event)

        def run(strand: Strand) -> None:
            for arguments in details(strand):
                for listener in listeners:
                    listener(*arguments)

        return run


def _print(instr: nodes.Print, strand: Strand) -> None:
    values = [strand.value(arg) for arg in instr.args]
    lines = (instr.text.render([at(value, lane) for value in values]) for lane in strand.mask.lanes)
    sys.stdout.write("".join(lines))
