"""Copies a program through the builder. A pass overrides the part that it changes."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TypeAlias

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import Body, Const, Instr, Label, Operand, Program, Value

Operands: TypeAlias = tuple[Operand, ...]
# This intrinsic returns its first argument, which is undefined where its second is false.
MAYBE_UNDEFINED = "maybe_undefined"


class Rewriter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.builder = Builder(program.where)
        # These map the old program's values and labels to the new one's.
        self.values: dict[Operand, Operand] = {}
        self.labels: dict[Label, Label] = {}

    def run(self) -> Program:
        self.body(self.program.body)
        return replace(self.program, body=self.builder.code)

    def operands(self, old: Sequence[Operand]) -> Operands:
        """Returns the new program's operands for these old ones."""
        values = self.values
        return tuple([each if type(each) is Const else values.get(each, each) for each in old])

    def bind(self, old: Sequence[Value], new: Sequence[Operand]) -> None:
        for before, after in zip(old, new):
            self.values[before] = after
            if type(after) is Value and not after.name:
                after.name = before.name

    def body(self, body: Body) -> None:
        for instr in body:
            if not self.builder.reachable:
                break
            self.builder.where = self.position(instr)
            results = self.instruction(instr, self.operands(instr.args))
            self.bind(instr.results, results)

    def position(self, instr: Instr) -> Position:
        return instr.where

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        """Emits the instruction with its new operands, and returns its new results."""
        builder = self.builder
        if isinstance(instr, nodes.Compute):
            kind = instr.results[0].type
            return (builder.compute(instr.op, *args, result=kind, detail=instr.detail),)
        if isinstance(instr, nodes.Load):
            if entry := builder.table_entry(args[0], instr.type):
                return (entry,)
        if isinstance(instr, nodes.Exit):
            self.exit(self.labels[instr.label], args)
        elif isinstance(instr, nodes.If):
            test = args[0]
            if isinstance(test, Const):
                return self.block(instr.label, instr.body if test.value else instr.orelse)
            return self.branch(instr, test)
        elif isinstance(instr, nodes.Block):
            return self.block(instr.label, instr.body)
        elif isinstance(instr, nodes.Loop):
            return self.loop(instr, args)
        elif isinstance(instr, nodes.Threads):
            self.threads(instr, args)
        elif isinstance(instr, nodes.Repeat):
            self.repeat(args)
        elif isinstance(instr, nodes.Check):
            builder.check(args[0], instr.kind, instr.text, *args[1:], remedy=instr.remedy)
        elif getattr(instr, "name", "") == MAYBE_UNDEFINED and args[1] == nodes.TRUE:
            return args[:1]
        else:
            new = copy(instr)
            new.where = builder.where
            new.args = args
            new.results = tuple(Value(result.type) for result in instr.results)
            if isinstance(new, nodes.Aligned):
                builder.aligned(args[0], new.element)
            elif isinstance(new, nodes.Bounds):
                builder.bounds(new)
            else:
                return builder.emit(new)
        return ()

    def exit(self, label: Label, args: Operands) -> None:
        self.builder.exit(label, args)

    def repeat(self, args: Operands) -> None:
        self.builder.repeat(args)

    def relabel(self, old: Label) -> Label:
        self.labels[old] = Label()
        return self.labels[old]

    def nested(self, body: Body) -> Body:
        with self.builder.nested() as code:
            self.body(body)
        return code

    def block(self, old: Label, body: Body) -> Operands:
        if old.exits and all(each is body[-1] for each in old.exits):
            # Nothing leaves early. The body goes in line, so what it computes stays available.
            self.body(body[:-1])
            return self.operands(body[-1].args)
        label = self.relabel(old)
        return self.builder.block(label, self.nested(body))

    def branch(self, instr: nodes.If, test: Operand) -> Operands:
        label = self.relabel(instr.label)
        return self.builder.branch(label, test, self.nested(instr.body), self.nested(instr.orelse))

    def loop(self, instr: nodes.Loop, initial: Operands) -> Operands:
        label = self.relabel(instr.label)
        parameters = self.fresh(instr.parameters)
        body = self.nested(instr.body)
        return self.builder.loop(label, body, parameters, initial, instr.unroll, instr.counted)

    def threads(self, instr: nodes.Threads, sizes: Operands) -> None:
        label = self.relabel(instr.label)
        self.builder.threads(label, sizes, self.nested(instr.body), instr.bound, instr.name)

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        """Makes a new value for each old one, and binds them."""
        new = [Value(each.type) for each in old]
        self.bind(old, new)
        return new


def fold(program: Program) -> Program:
    """Folds constants and constant branches, shares repeated work, and turns branches to selects.

    The builder does all but the last whenever a pass copies code through it.
    """
    return _ConstantFolder(program).run()


class _ConstantFolder(Rewriter):
    def branch(self, instr: nodes.If, test: Operand) -> Operands:
        label = self.relabel(instr.label)
        body = self.nested(instr.body)
        orelse = self.nested(instr.orelse)
        return self.builder.branch_or_select(label, test, body, orelse)
