"""Folds constants and constant branches, shares repeated work, and turns short branches to selects.

The builder does all but the last whenever a pass copies code through it.
"""

from histostory.ir import nodes
from histostory.ir.nodes import Operand, Program
from histostory.ir.passes.rewriter import Operands, Rewriter


def fold(program: Program) -> Program:
    return _ConstantFolder(program).run()


class _ConstantFolder(Rewriter):
    def branch(self, instr: nodes.If, test: Operand) -> Operands:
        label = self.relabel(instr.label)
        body, orelse = self.nested(instr.body), self.nested(instr.orelse)
        return self.builder.branch_or_select(label, test, body, orelse)
