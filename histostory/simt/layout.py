"""Allocates a slot in a strand's values to each IR value, and picks those that are kept affine."""

from collections import defaultdict

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Operand, Value
from histostory.ir.opcodes import Op
from histostory.ir.types import POINTER, Scalar

LINEAR = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.CONVERT, Op.OFFSET, Op.ADVANCE})
ORDERINGS = frozenset({Op.LT, Op.LE, Op.GT, Op.GE, Op.WITHIN})
# Keeping the values behind every address would take too much memory in a long unrolled kernel.
_MOST_PINNED = 48


def is_integral(operand: Operand) -> bool:
    """Returns whether it is an integer or a pointer."""
    kind = operand.type
    return isinstance(kind, Scalar) and (kind.is_integer or kind is POINTER)


class SlotLayout:
    """Values whose live ranges do not overlap share a slot, so that dead arrays are freed."""

    def __init__(self, body: Body, graph: Dependence) -> None:
        self.slots: dict[Operand, int] = {}
        self.inputs: list[Operand] = []  # constants, and what the launch provides
        self.size = 0
        self._free: list[int] = []
        self.affine = _affine_values(graph)
        # A bad index is traced back to its cause, so the values behind one never share a slot.
        self.pinned = _address_slice(graph)
        self._last_use = _last_uses(body)
        self._dying: dict[Instr, list[Value]] = defaultdict(list)
        for value, instr in self._last_use.items():
            self._dying[instr].append(value)
        for instr in graph.instructions:
            for arg in instr.args:
                if arg not in graph.definition and arg not in self.slots:
                    self.inputs.append(arg)
                    self.slots[arg] = self.new_slot()
        self.live: dict[Instr, list[Value]] = {}  # the live values wherever a strand can pause
        self._live: dict[Value, None] = {}
        self._assign(body)

    def new_slot(self) -> int:
        self.size += 1
        return self.size - 1

    def _assign(self, body: Body) -> None:
        for instr in body:
            for value in nodes.defined_by(instr):
                reusable = self._free and value not in self.pinned
                self.slots[value] = self._free.pop() if reusable else self.new_slot()
                self._live[value] = None
            if isinstance(instr, nodes.Loop | nodes.Barrier | nodes.Threads | nodes.WarpSync):
                self.live[instr] = list(self._live)
            for inner in instr.bodies:
                self._assign(inner)
            for value in self._dying[instr]:
                del self._live[value]
            self._free += [self.slots[v] for v in self._dying[instr] if v not in self.pinned]


def _last_uses(body: Body) -> dict[Value, Instr]:
    """Returns for each value the instruction, in the body that defines it, that ends its life."""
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


def _affine_values(graph: Dependence) -> set[Operand]:
    """Returns the integers from which addresses and loop counters are made by linear steps."""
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
    for receiver, choices in graph.phi_operands.items():
        for choice in choices:
            receivers[choice].append(receiver)
    values: set[Operand] = set()
    while pending:
        value = pending.pop()
        if value not in values and is_integral(value) and not isinstance(value, Const):
            values.add(value)
            source = graph.definition.get(value)
            if isinstance(source, nodes.Compute) and source.op in LINEAR:
                pending += source.args
            else:
                pending += graph.phi_operands.get(value, ())
            pending += receivers[value]
    return values


def _address_slice(graph: Dependence) -> set[Operand]:
    """Returns the backward slice of the addresses, the first access's first, up to a limit."""
    pending: list[Operand] = []
    for instr in reversed(graph.instructions):
        if isinstance(instr, nodes.Access):
            pending.append(instr.args[0])
    values: set[Operand] = set()
    while pending and len(values) < _MOST_PINNED:
        value = pending.pop()
        source = graph.definition.get(value)
        if source and value not in values:
            values.add(value)
            if isinstance(source, nodes.Compute):
                pending += source.args
            pending += graph.phi_operands.get(value, ())
    return values
