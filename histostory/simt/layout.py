"""Settles once for a kernel where each value is kept while it runs, and in which form."""

from collections import defaultdict

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Operand, Value
from histostory.ir.opcodes import Op
from histostory.ir.types import POINTER, Scalar

LINEAR = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.CONVERT, Op.OFFSET, Op.ADVANCE})
ORDERINGS = frozenset({Op.LT, Op.LE, Op.GT, Op.GE, Op.WITHIN})
# Keeping the values behind every address would take too much memory in a long unrolled kernel.
_MOST_KEPT = 48


def is_whole(operand: Operand) -> bool:
    """Whether it is an integer or a pointer."""
    kind = operand.type
    return isinstance(kind, Scalar) and (kind.is_integer or kind is POINTER)


class SlotLayout:
    """Values whose lives do not overlap share a slot, so that dead arrays are freed."""

    def __init__(self, body: Body, graph: Dependence) -> None:
        self.slots: dict[Operand, int] = {}
        self.inputs: list[Operand] = []  # constants, and what the launch provides
        self.size = 0
        self._free: list[int] = []
        self.affine = _indices(graph)
        # A bad index is retraced to its cause, so the values behind one stay to the end.
        self.kept = _behind_addresses(graph)
        self._last_use = _last_uses(body)
        self._dying: dict[Instr, list[Value]] = defaultdict(list)
        for value, instr in self._last_use.items():
            self._dying[instr].append(value)
        for instr in graph.instructions:
            for arg in instr.args:
                if arg not in graph.definition and arg not in self.slots:
                    self.inputs.append(arg)
                    self.slots[arg] = self.new_slot()
        self.alive: dict[Instr, list[Value]] = {}  # wherever a strand can pause
        self._alive: dict[Value, None] = {}
        self._assign(body)

    def new_slot(self) -> int:
        self.size += 1
        return self.size - 1

    def _assign(self, body: Body) -> None:
        for instr in body:
            for value in nodes.defined_by(instr):
                reusable = self._free and value not in self.kept
                self.slots[value] = self._free.pop() if reusable else self.new_slot()
                self._alive[value] = None
            if isinstance(instr, nodes.Loop | nodes.Barrier | nodes.Threads | nodes.WarpSync):
                self.alive[instr] = list(self._alive)
            for inner in instr.bodies:
                self._assign(inner)
            for value in self._dying[instr]:
                del self._alive[value]
            self._free += [self.slots[v] for v in self._dying[instr] if v not in self.kept]


def _last_uses(body: Body) -> dict[Value, Instr]:
    """The instruction of its own body after which each value is dead."""
    last: dict[Value, Instr] = {}
    depth: dict[Operand, int] = {}

    def visit(body: Body, path: list[Instr]) -> None:
        for instr in body:
            path.append(instr)
            for arg in instr.args:
                if isinstance(arg, Value) and arg in depth:
                    last[arg] = path[depth[arg]]
            for value in nodes.defined_by(instr):
                depth[value] = len(path) - 1
                last[value] = instr
            for inner in instr.bodies:
                visit(inner, path)
            path.pop()

    visit(body, [])
    return last


def _indices(graph: Dependence) -> set[Operand]:
    """The integers from which addresses and loop counters are made by sums and products."""
    pending: list[Operand] = []
    for instr in graph.instructions:
        if isinstance(instr, nodes.Access | nodes.Invalidate):
            pending.append(instr.args[0])
        elif isinstance(instr, nodes.Bounds):
            pending += [index for index, _ in instr.pairs]
        elif isinstance(instr, nodes.Compute) and instr.op in ORDERINGS:
            if isinstance(graph.definition.get(instr.args[0]), nodes.Loop):
                pending += instr.args
    # An exit or a loop hands a value on as it is, so its receiver has the same form.
    receivers: dict[Operand, list[Operand]] = defaultdict(list)
    for receiver, choices in graph.choices.items():
        for choice in choices:
            receivers[choice].append(receiver)
    found: set[Operand] = set()
    while pending:
        value = pending.pop()
        if value not in found and is_whole(value) and not isinstance(value, Const):
            found.add(value)
            source = graph.definition.get(value)
            is_linear = isinstance(source, nodes.Compute) and source.op in LINEAR
            pending += source.args if source and is_linear else graph.choices.get(value, ())
            pending += receivers[value]
    return found


def _behind_addresses(graph: Dependence) -> set[Operand]:
    pending: list[Operand] = []
    for instr in reversed(graph.instructions):
        if isinstance(instr, nodes.Access):
            pending.append(instr.args[0])
    found: set[Operand] = set()
    while pending and len(found) < _MOST_KEPT:
        source = graph.definition.get(value := pending.pop())
        if source and value not in found:
            found.add(value)
            pending += source.args if isinstance(source, nodes.Compute) else ()
            pending += graph.choices.get(value, ())
    return found
