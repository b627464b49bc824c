"""Estimates a thread's registers from liveness. The vendor's compiler may find another number."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from histostory.chips.architecture import Architecture
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Instr, Label, Operand, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import BOOL, POINTER, ceil_div, round_up
from histostory.timing.effort import base_keys

# Every kernel takes these: the stack pointer, and scratch for addresses and control flow.
OVERHEAD = 4


class Registers(NamedTuple):
    """The registers that a thread needs, against the cap that its launch bound sets."""

    needed: int
    cap: int
    array_bytes: int = 0  # of the thread's own arrays that stay on the stack
    scratch: int = 0  # how many of `needed` are only a routine's temporaries

    @property
    def used(self) -> int:
        return min(self.needed, self.cap)

    @property
    def spilled(self) -> int:
        return self.needed - self.used

    @property
    def spilled_values(self) -> int:
        """The registers that would spill even if the routines needed no scratch."""
        return max(0, self.spilled - self.scratch)

    @property
    def spill_bytes(self) -> int:
        return round_up(4 * self.spilled, 8)

    @property
    def stack_bytes(self) -> int:
        return self.spill_bytes + round_up(self.array_bytes, 8)


class RegisterNeed(NamedTuple):
    """The registers that some code would take if it had no cap."""

    most: int
    scratch: int  # as in `Registers`
    in_loops: dict[Instr, int]  # the most in each loop, keyed by the loop's last instruction

    def capped_at(self, cap: int, array_bytes: int) -> Registers:
        return Registers(self.most, cap, array_bytes, self.scratch)


def registers_needed(body: Body, graph: Dependence, architecture: Architecture) -> RegisterNeed:
    liveness = _Liveness(graph, architecture)
    liveness.body(body, 0)
    in_loops = {end: OVERHEAD + most for end, most in liveness.in_loops.items()}
    return RegisterNeed(OVERHEAD + liveness.most, liveness.most - liveness.most_values, in_loops)


class _Liveness:
    """Backward liveness analysis. A live set is an integer with a bit for each 32-bit word."""

    def __init__(self, graph: Dependence, architecture: Architecture) -> None:
        self._graph = graph
        self._base_keys = base_keys(graph)
        self._cost = architecture.cost
        self._words: dict[Hashable, int] = {}
        self._size = 0
        self._is_first_pass = False
        self._labels: dict[Label, tuple[nodes.Region, int]] = {}  # each region and its live-out set
        self.most = 0
        self.most_values = 0  # the same without the routines' scratch
        self.in_loops: dict[Instr, int] = {}

    def _bits(self, operands: Iterable[Operand]) -> int:
        bits = 0
        for operand in operands:
            # Indices come from special registers, and allocations are at constant addresses.
            if type(operand) is not Value or operand.ghost or operand.type is BOOL:
                continue
            key = self._base_keys.get(operand, operand)
            if key not in self._words:
                has_register = isinstance(key, tuple) or type(key) is Value
                words = self._width(operand) if has_register else 0
                self._words[key] = ((1 << words) - 1) << self._size
                self._size += words
            bits |= self._words[key]
        return bits

    def _width(self, value: Value) -> int:
        if value.type is POINTER and Space.GM not in self._graph.spaces(value):
            return 1
        return ceil_div(value.type.size, 4)

    def body(self, body: Body, live: int, loop: nodes.Loop | None = None) -> int:
        """Returns the live-in set. For a loop's body, `live` is what is live across iterations."""
        for instr in reversed(body):
            if isinstance(instr, nodes.Exit):
                region, after = self._labels[instr.label]
                live = after | self._passed_bits(region.results, instr)
            elif isinstance(instr, nodes.Repeat) and loop:
                live |= self._passed_bits(loop.parameters, instr)
            elif not instr.ghost:
                live = self._instruction(instr, live)
            self.most = max(self.most, live.bit_count())
            self.most_values = max(self.most_values, live.bit_count())
            if isinstance(instr, nodes.Compute) and not instr.ghost:
                self.most = max(self.most, live.bit_count() + self._cost(instr).scratch)
        return live

    def _passed_bits(self, receivers: Iterable[Value], instr: Instr) -> int:
        """Returns the operands that `instr` passes to those receivers that are not ghosts."""
        return self._bits(arg for value, arg in zip(receivers, instr.args) if not value.ghost)

    def _instruction(self, instr: Instr, live: int) -> int:
        live &= ~self._bits(r for r in instr.results if not self._is_alias(r))
        if isinstance(instr, nodes.Region):
            self._labels[instr.label] = instr, live
        if isinstance(instr, nodes.Loop):
            return self._loop(instr)
        if isinstance(instr, nodes.Region):
            live = 0
            for inner in instr.bodies:
                live |= self.body(inner, 0)
        if isinstance(instr, nodes.Access):  # its address is formed in the scratch registers
            return live | self._bits((*self._address_operands(instr.args[0]), *instr.args[1:]))
        return live | self._bits(_operands(instr))

    def _loop(self, loop: nodes.Loop) -> int:
        """A first pass finds what is live across iterations, and a second counts with that live."""
        was_first_pass = self._is_first_pass
        self._is_first_pass = True
        start = self.body(loop.body, 0, loop) & ~self._bits(loop.parameters)
        self._is_first_pass = was_first_pass
        if not was_first_pass:  # else the second pass of the loop around it will count it
            outside = self.most
            self.most = 0
            self.body(loop.body, start, loop)
            self.in_loops[loop.body[-1]] = self.most
            self.most = max(self.most, outside)
        return start | self._passed_bits(loop.parameters, loop)

    def _address_operands(self, address: Operand) -> Sequence[Operand]:
        instr = self._graph.definition.get(address)
        is_offset = isinstance(instr, nodes.Compute) and instr.op is Op.OFFSET
        return _operands(instr) if instr and is_offset else (address,)

    def _is_alias(self, value: Value) -> bool:
        """Whether the value is its first operand plus a constant, and so shares its register."""
        if value not in self._base_keys:
            return False
        operand = self._graph.definition[value].args[0]
        return self._base_keys[value] == self._base_keys.get(operand, operand)


def _operands(instr: Instr) -> Sequence[Operand]:
    """Leaves out an offset's stride, which is known at launch and takes no thread's register."""
    is_offset = isinstance(instr, nodes.Compute) and instr.op is Op.OFFSET
    return instr.args[:2] if is_offset else instr.args
