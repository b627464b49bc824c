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
    nodes.Doubt,
)


def remove_dead_code(program: Program) -> Program:
    graph = Dependence(program.body)
    effects: list[Instr] = []
    own_stores: dict[object, list[Instr]] = {}  # by what they may write
    for instr in graph.instructions:
        if isinstance(instr, nodes.Store) and graph.spaces(instr.args[0]) == {Space.LOCAL}:
            for target in graph.targets(instr.args[0]):
                own_stores.setdefault(target, []).append(instr)
        elif _has_effect(instr):
            effects.append(instr)

    def feeders(instr: Instr) -> Iterable[Instr]:
        """A store to the thread's own memory matters only to a load from there."""
        if not own_stores or not isinstance(instr, nodes.Load):
            return []
        read = graph.targets(instr.args[0])
        return [store for each in read for store in own_stores.pop(each, ())]  # once is enough

    real = graph.behind(effects, feeders)
    kept = graph.behind([*effects, *(i for i in graph.instructions if isinstance(i, _CHECKED))])
    return replace(program, body=_Sweep(kept, real).body(program.body, None))


def _has_effect(instr: Instr) -> bool:
    if isinstance(instr, nodes.Load):
        return instr.volatile
    return isinstance(instr, _EFFECTS) or (
        isinstance(instr, nodes.Check) and instr.kind == "assert"
    )


class _Sweep:
    def __init__(self, kept: set[Instr | Operand], real: set[Instr | Operand]) -> None:
        self._kept = kept
        self._real = real
        self._regions: dict[Label, tuple[nodes.Region, Label]] = {}  # and each one's new label

    def body(self, body: Body, within: nodes.Region | None) -> Body:
        code: Body = []
        for old in body:
            if isinstance(old, nodes.Exit | nodes.Repeat):
                code.append(self._terminator(old, within))
            elif old in self._kept:
                code.append(self._instruction(old))
        return code

    def _those(self, values: Iterable[nodes.Value], args: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(arg for value, arg in zip(values, args) if value in self._kept)

    def _terminator(self, old: Instr, within: nodes.Region | None) -> Instr:
        ghost = (old if nodes.is_jump(old, within) else within) not in self._real
        if isinstance(old, nodes.Exit):
            region, label = self._regions[old.label]
            args = self._those(region.results, old.args)
            label.exits.append(nodes.Exit(old.where, (), args, label, ghost=ghost))
            return label.exits[-1]
        assert isinstance(within, nodes.Loop)
        return nodes.Repeat(old.where, (), self._those(within.parameters, old.args), ghost=ghost)

    def _instruction(self, old: Instr) -> Instr:
        new = copy(old)
        new.ghost = old not in self._real
        for value in nodes.defined_by(old):
            value.ghost = value not in self._real
        if isinstance(new, nodes.Atomic):
            new.results = tuple(result for result in old.results if result in self._kept)
        if isinstance(new, nodes.Region):
            assert isinstance(old, nodes.Region)
            new.label = Label()
            self._regions[old.label] = old, new.label
            new.results = tuple(result for result in old.results if result in self._kept)
            new.body = self.body(old.body, old)
        if isinstance(new, nodes.If) and isinstance(old, nodes.If):
            new.orelse = self.body(new.orelse, old)
        elif isinstance(new, nodes.Loop):
            new.args = self._those(new.parameters, new.args)
            new.parameters = tuple(each for each in new.parameters if each in self._kept)
        return new
