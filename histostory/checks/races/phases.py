"""Finds the accesses that cannot race in UB, because barriers part them from all that could."""

from collections import defaultdict
from collections.abc import Hashable

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Label, Operand
from histostory.ir.signals import Role, Signals
from histostory.ir.types import Scalar


class _Openings:
    """For each access, the barriers that may be the last before it: a bit for each."""

    def __init__(self, body: Body) -> None:
        self.of: dict[Instr, int] = defaultdict(int)
        self._bits: dict[Instr, int] = {}
        self._at_the_end: dict[Label, int] = defaultdict(int)
        self._again: dict[Instr | None, int] = defaultdict(int)  # at the top of each loop
        before = None
        while before != self._again:
            before = self._again.copy()
            self._visit(body, 1, None)

    def _visit(self, body: Body, last: int, within: Instr | None) -> None:
        for instr in body:
            if isinstance(instr, nodes.Access):
                self.of[instr] |= last
            elif isinstance(instr, nodes.Barrier):
                last = self._bits.setdefault(instr, 2 << len(self._bits))
            elif isinstance(instr, nodes.Exit):
                self._at_the_end[instr.label] |= last
            elif isinstance(instr, nodes.Repeat):
                self._again[within] |= last
            elif isinstance(instr, nodes.Threads):
                self._visit(instr.body, self._bits.setdefault(instr, 2 << len(self._bits)), instr)
            elif isinstance(instr, nodes.Region):
                for inner in instr.bodies:
                    self._visit(inner, last | self._again[instr], instr)
                last = self._at_the_end[instr.label]


def _deed(access: Instr, signals: Signals) -> Hashable:
    """Accesses with the same deed cannot race with each other."""
    value = access.args[-1]
    if isinstance(access, nodes.Store) and type(value) is Const and type(value.type) is Scalar:
        return value
    role = signals.roles[access]
    return role if role in (Role.READ, Role.ATOMIC) else None


def harmless_in_ub(body: Body, graph: Dependence, signals: Signals) -> set[Instr]:
    """Loads that meet only loads between barriers; the same for atomics, and for one constant."""
    openings = _Openings(body).of
    phases: dict[Operand, dict[Hashable, int]] = defaultdict(lambda: defaultdict(int))
    for access, bits in openings.items():
        for root in graph.targets(access.args[0]):
            phases[root][_deed(access, signals)] |= bits

    def is_harmless(access: Instr) -> bool:
        own = _deed(access, signals)
        roots = graph.targets(access.args[0])
        others = (bits for root in roots for deed, bits in phases[root].items() if deed != own)
        return own is not None and not any(bits & openings[access] for bits in others)

    return set(filter(is_harmless, openings))
