"""Replaces every call by its function's body."""

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.nodes import AT_THE_CALL, Allocation, Instr, Program
from histostory.ir.passes.rewriter import Operands, Rewriter


def inline(program: Program) -> Program:
    if not any(isinstance(instr, nodes.Call) for instr in nodes.walk(program.body)):
        return program
    return _Inliner(program).run()


class _Inliner(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._calls = [program.where]

    def position(self, instr: Instr) -> Position:
        return self._calls[-1] if instr.where is AT_THE_CALL else instr.where

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        if not isinstance(instr, nodes.Call):
            return super().instruction(instr, args)
        function, builder = instr.function, self.builder
        self.bind(function.parameters, args)
        # Each copy has locals of its own, so that an array may be registers in one and stack in
        # another. They are undefined at every call.
        for old in function.locals:
            self.values[old] = new = Allocation(old.name, old.space, old.holds, old.where)
            builder.emit(nodes.Declare(builder.where, (), (new,)))
        self._calls.append(builder.where)
        results = self.block(function.label, function.body)
        self._calls.pop()
        return results
