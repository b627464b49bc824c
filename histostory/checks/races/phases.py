"""Finds, before the launch, the accesses to UB that barriers separate from all conflicting ones.

A *phase* is the code from one barrier to the next. In `tile[t] = x; syncthreads(); y = tile[j];`
the load's phase has no store to `tile`, so the load needs no race check.
"""

from collections import defaultdict
from collections.abc import Hashable

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Label, Operand
from histostory.ir.signals import Role, Signals
from histostory.ir.types import Scalar

_KERNEL_START = 1  # the bit of the first phase


class _ReachingBarriers:
    """A forward data-flow analysis: which barriers may be the last before each access, as bits."""

    def __init__(self, body: Body) -> None:
        self.of_access: dict[Instr, int] = defaultdict(int)
        self._bits: dict[Instr, int] = {}
        self._at_exit: dict[Label, int] = defaultdict(int)
        self._at_back_edge: dict[Instr | None, int] = defaultdict(int)  # at the top of each loop
        before = None
        while before != self._at_back_edge:
            before = self._at_back_edge.copy()
            self._visit(body, _KERNEL_START, None)

    def _bit(self, barrier: Instr) -> int:
        return self._bits.setdefault(barrier, 2 << len(self._bits))

    def _visit(self, body: Body, last: int, within: Instr | None) -> None:
        for instr in body:
            if isinstance(instr, nodes.Access):
                self.of_access[instr] |= last
            elif isinstance(instr, nodes.Barrier):
                last = self._bit(instr)
            elif isinstance(instr, nodes.Exit):
                self._at_exit[instr.label] |= last
            elif isinstance(instr, nodes.Repeat):
                self._at_back_edge[within] |= last
            elif isinstance(instr, nodes.Threads):
                self._visit(instr.body, self._bit(instr), instr)
            elif isinstance(instr, nodes.Region):
                for inner in instr.bodies:
                    self._visit(inner, last | self._at_back_edge[instr], instr)
                last = self._at_exit[instr.label]


def _commuting_class(access: Instr, signals: Signals) -> Hashable:
    """Accesses of one class cannot race with each other. None stands for no class."""
    value = access.args[-1]
    if isinstance(access, nodes.Store) and type(value) is Const and type(value.type) is Scalar:
        return value
    role = signals.roles[access]
    return role if role in (Role.READ, Role.ATOMIC) else None


def harmless_in_ub(body: Body, graph: Dependence, signals: Signals) -> set[Instr]:
    """Returns the accesses whose phases have only their class on their arrays.

    The classes are the loads, the atomics, and for each constant the stores of it.
    """
    reaching = _ReachingBarriers(body).of_access
    phases: dict[Operand, dict[Hashable, int]] = defaultdict(lambda: defaultdict(int))
    for access, bits in reaching.items():
        for root in graph.targets(access.args[0]):
            phases[root][_commuting_class(access, signals)] |= bits

    def is_harmless(access: Instr) -> bool:
        kind = _commuting_class(access, signals)
        for root in graph.targets(access.args[0]):
            for other, bits in phases[root].items():
                if other != kind and bits & reaching[access]:
                    return False
        return kind is not None

    return set(filter(is_harmless, reaching))
