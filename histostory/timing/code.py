"""What the timing model knows of a kernel before it runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Access, Body, Instr, Operand, allocations
from histostory.ir.opcodes import AtomicOp, Op, Space
from histostory.ir.types import Array, Scalar
from histostory.timing.counts import Metric
from histostory.timing.effort import LoadGroups, efforts, fused_instructions
from histostory.timing.registers import registers_needed

_ARITHMETIC = Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.MATH


class Charge(NamedTuple):
    """The counts that one run of some instructions adds. Both arrays are [line, metric]."""

    lines: list[Position]
    per_warp: Array
    per_lane: Array

    @classmethod
    def zeros(cls, lines: list[Position]) -> "Charge":
        return cls(lines, *np.zeros((2, len(lines), len(Metric))))


class CodeCosts:
    """A kernel's static costs: its instructions, its registers and its load groups."""

    def __init__(self, body: Body, graph: Dependence, architecture: Architecture) -> None:
        self._efforts = efforts(body, fused_instructions(graph), architecture)
        self._varying = graph.varying
        self.need = registers_needed(body, graph, architecture)
        # Each call of threads is compiled by itself, under its own bound.
        calls = [each for each in body if isinstance(each, nodes.Threads)]
        self.need_by_call = {call: registers_needed([call], graph, architecture) for call in calls}
        self._loop_registers = dict(self.need.in_loops)
        for need in self.need_by_call.values():
            self._loop_registers |= need.in_loops
        self._loop_caps = {
            instr: architecture.register_cap(call.bound)
            for call in calls
            for instr in nodes.walk(call.body)
            if isinstance(instr, nodes.Repeat)
        }
        # The stack is in GM, so its loads go the same way.
        self.gm_groups = LoadGroups(body, graph, {Space.GM, Space.LOCAL}, architecture).group_of
        self.stack_arrays = _stack_arrays(body, graph)
        self.stack_arrays_by_call = {each: _stack_arrays(each.body, graph) for each in calls}
        first_loads: dict[int, Instr] = {}
        for load, group in LoadGroups(body, graph, {Space.UB}, architecture).group_of.items():
            first_loads.setdefault(group, load)
        self.ub_waits = set(first_loads.values())  # a group's first load waits for all of it
        self.unmeasured_lines = {
            i.where for i, effort in self._efforts.items() if effort.cost.is_guess
        }
        atomics = (each for each in graph.instructions if isinstance(each, nodes.Atomic))
        self.swap_lines = {
            each.where for each in atomics if each.op in (AtomicOp.CAS, AtomicOp.EXCH)
        }
        # The sine and the cosine of one angle share their slow path.
        angles: dict[Operand, tuple[Instr, float]] = {}
        for instr, (cost, _) in self._efforts.items():
            if cost.slow_above:
                angles.setdefault(instr.args[0], (instr, cost.slow_above))
        self.slow_above = dict(angles.values())
        self._charges: dict[tuple[Instr, int], Charge] = {}

    def charge(self, segment: Sequence[Instr], cap: int) -> Charge:
        """Returns the charge for a straight run of instructions, under a register cap."""
        key = segment[0], cap
        if key not in self._charges:
            issued = [instr for instr in segment if instr in self._efforts or _flops(instr)]
            charge = Charge.zeros(list(dict.fromkeys(instr.where for instr in issued)))
            for instr in issued:
                line = charge.lines.index(instr.where)
                charge.per_lane[line, Metric.FLOPS] += _flops(instr)
                if instr in self._efforts:
                    self._add_issue(instr, charge.per_warp[line], cap)
            charge.per_lane[:, Metric.LANES] = charge.per_warp[:, Metric.INSTRUCTIONS]
            self._charges[key] = charge
        return self._charges[key]

    def _add_issue(self, instr: Instr, line: Array, cap: int) -> None:
        cost, chained = self._efforts[instr]
        line[Metric.PLAIN] += cost.plain
        line[Metric.CHAINED] += chained
        line[Metric.SPECIAL] += cost.special
        line[Metric.BRANCHES] += cost.branches
        if cost.branches and instr.args[0] in self._varying:
            line[Metric.FORKS] += cost.branches
        if isinstance(instr, nodes.Repeat):
            line[Metric.ITERATIONS] += 1
            missing = self._loop_registers.get(instr, 0) - self._loop_caps.get(instr, cap)
            line[Metric.SPILLED] += max(0, missing)
        if isinstance(instr, nodes.Atomic) and instr.type.size < 4:
            line[Metric.NARROW_ATOMICS] += 1
        line[Metric.INSTRUCTIONS] += cost.plain + cost.special
        line[Metric.ACCESSES] += cost.plain if isinstance(instr, Access) else cost.exchanges
        line[Metric.UB_WAITS] += cost.exchanges
        line[Metric.UB_HALF_ROUNDS] += 2 * cost.exchanges


def _stack_arrays(body: Body, graph: Dependence) -> list[nodes.Allocation]:
    reached = graph.accessed_roots(
        i for i in nodes.walk(body) if isinstance(i, Access) and not i.ghost
    )
    return [each for each in allocations(body) if each in reached and each.space is Space.LOCAL]


def _flops(instr: Instr) -> int:
    """Returns one lane's float operations. A maths routine counts as one, and `fma` as two."""
    if not isinstance(instr, nodes.Compute) or instr.ghost or instr.op not in _ARITHMETIC:
        return 0
    kind = instr.results[0].type
    if isinstance(kind, Scalar) and not kind.is_float:
        return 0
    numbers = 1 if isinstance(kind, Scalar) else 2  # a packed pair

    return numbers * (2 if instr.detail == "fma" else 1)
