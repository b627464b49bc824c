"""Folds constants and constant branches, shares repeated work, and turns short branches to selects.

The builder does all but the last whenever a pass copies code through it.
"""

from histostory.ir import nodes
from histostory.ir.nodes import Body, Label, Operand, Program
from histostory.ir.opcodes import Op
from histostory.ir.passes.rewriter import Operands, Rewriter

# A compiler computes both arms, and selects, if that takes no longer than a branch would.
_MOST_SPECULATED = 4
_SLOW = Op.DIV, Op.REM, Op.MATH


def fold(program: Program) -> Program:
    return _Folder(program).run()


class _Folder(Rewriter):
    def branch(self, instr: nodes.If, test: Operand) -> Operands:
        builder, label = self.builder, self.relabel(instr.label)
        body, orelse = self.nested(instr.body), self.nested(instr.orelse)
        if not (_is_short(body, label) and _is_short(orelse, label)):
            return builder.branch(label, test, body, orelse)
        builder.code += body[:-1] + orelse[:-1]
        pairs = zip(body[-1].args, orelse[-1].args)
        return tuple(builder.compute(Op.SELECT, test, yes, no) for yes, no in pairs)


def _is_short(arm: Body, label: Label) -> bool:
    *work, last = arm
    if not isinstance(last, nodes.Exit) or last.label is not label or len(work) > _MOST_SPECULATED:
        return False
    return all(isinstance(instr, nodes.Compute) and instr.op not in _SLOW for instr in work)
