"""Removes what nothing needs, and marks as ghosts what only the checks need.

A load whose result nobody uses, or a loop that leaves no trace, costs the chip nothing. It may
still be a bug, so it still runs here.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Instr, Label, Operand, Program
from histostory.ir.opcodes import Space

_EFFECTS = (
    nodes.Store,
    nodes.Atomic,
    nodes.Barrier,
    nodes.Fence,
    nodes.Invalidate,
    nodes.Print,
    nodes.Intrinsic,
    nodes.Threads,
)
_CHECKED = (
    nodes.Access,
    nodes.Check,
    nodes.Bounds,
    nodes.Aligned,
    nodes.Declare,
    nodes.Loop,
    nodes.WarpSync,
    nodes.Refusal,
    nodes.PendingWarning,
)


def remove_dead_code(program: Program) -> Program:
    graph = Dependence(program.body)
    effects: list[Instr] = []
    local_stores: dict[object, list[Instr]] = {}  # by each local that they may write
    for instr in graph.instructions:
        if isinstance(instr, nodes.Store) and graph.spaces(instr.args[0]) == {Space.LOCAL}:
            for target in graph.targets(instr.args[0]):
                local_stores.setdefault(target, []).append(instr)
        elif _has_effect(instr):
            effects.append(instr)

    def reaching_stores(instr: Instr) -> Iterable[Instr]:
        """A store to the thread's own memory matters only to a load from there."""
        if not local_stores or not isinstance(instr, nodes.Load):
            return []
        stores = []
        for target in graph.targets(instr.args[0]):
            stores += local_stores.pop(target, [])  # the slice needs each of them only once
        return stores

    real = graph.backward_slice(effects, reaching_stores)
    checked = [each for each in graph.instructions if isinstance(each, _CHECKED)]
    retained = graph.backward_slice(effects + checked)
    return replace(program, body=_Sweep(retained, real).body(program.body, None))


def _has_effect(instr: Instr) -> bool:
    if isinstance(instr, nodes.Load):
        return instr.volatile
    if isinstance(instr, nodes.Check):
        return instr.kind == "assert"
    return isinstance(instr, _EFFECTS)


class _Sweep:
    """Copies the code that is `retained`, and marks what is not also `real` as a ghost."""

    def __init__(self, retained: set[Instr | Operand], real: set[Instr | Operand]) -> None:
        self._retained = retained
        self._real = real
        self._regions: dict[Label, tuple[nodes.Region, Label]] = {}  # old region, new label

    def body(self, body: Body, within: nodes.Region | None) -> Body:
        code: Body = []
        for old in body:
            if isinstance(old, nodes.Exit | nodes.Repeat):
                code.append(self._terminator(old, within))
            elif old in self._retained:
                code.append(self._instruction(old))
        return code

    def _retained_args(
        self, phis: Iterable[nodes.Value], args: Iterable[Operand]
    ) -> tuple[Operand, ...]:
        return tuple(arg for phi, arg in zip(phis, args) if phi in self._retained)

    def _terminator(self, old: Instr, within: nodes.Region | None) -> Instr:
        # A terminator that only ends its body is as real as its region.
        owner = old if nodes.is_jump(old, within) else within
        ghost = owner not in self._real
        if isinstance(old, nodes.Exit):
            region, label = self._regions[old.label]
            args = self._retained_args(region.results, old.args)
            label.exits.append(nodes.Exit(old.where, (), args, label, ghost=ghost))
            return label.exits[-1]
        assert isinstance(within, nodes.Loop)
        args = self._retained_args(within.parameters, old.args)
        return nodes.Repeat(old.where, (), args, ghost=ghost)

    def _instruction(self, old: Instr) -> Instr:
        new = copy(old)
        new.ghost = old not in self._real
        for value in nodes.defined_by(old):
            value.ghost = value not in self._real
        if isinstance(new, nodes.Atomic):
            new.results = tuple(result for result in old.results if result in self._retained)
        if isinstance(new, nodes.Region):
            assert isinstance(old, nodes.Region)
            new.label = Label()
            self._regions[old.label] = old, new.label
            new.results = tuple(result for result in old.results if result in self._retained)
            new.body = self.body(old.body, old)
        if isinstance(new, nodes.If) and isinstance(old, nodes.If):
            new.orelse = self.body(new.orelse, old)
        elif isinstance(new, nodes.Loop):
            new.args = self._retained_args(new.parameters, new.args)
            new.parameters = tuple(each for each in new.parameters if each in self._retained)
        return new
