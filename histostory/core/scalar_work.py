"""How much work an instruction is for the Scalar unit, where an integer instruction is 1.

The unit runs integer instructions and those that feed the pipes side by side, but waits for the
result of a load or of float arithmetic. No document has these ratios. They are set by two published
kernels that do all their work on Scalar, one with a division and one without.
"""

from histostory.core.scalar import is_native
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER, ceil_div

_WAIT, _DIVISION = 6, 60
_CALL = 4  # any function of the pipes or the queues


def scalar_work(instr: nodes.Instr, graph: Dependence) -> int:
    if instr.ghost:
        return 0
    if isinstance(instr, nodes.Compute):
        return _computing(instr)
    if isinstance(instr, nodes.Access):
        # A compiler would keep much of what stays on our stack in registers.
        waits = isinstance(instr, nodes.Load) and graph.spaces(instr.args[0]) != {Space.LOCAL}
        return ceil_div(instr.type.size, 8) + (_WAIT - 1) * waits
    if isinstance(instr, nodes.Threads | nodes.Intrinsic):
        return 0 if getattr(instr, "name", "") == "keep" else _CALL
    return int(isinstance(instr, nodes.If | nodes.Repeat | nodes.Invalidate))


def _computing(instr: nodes.Compute) -> int:
    if instr.op in (Op.EXTRACT, Op.PACK) or nodes.constant_offset(instr) is not None:
        return 0
    kinds = instr.args[0].type, instr.results[0].type
    if all(is_native(kind) or kind is POINTER for kind in kinds):
        if instr.op in (Op.DIV, Op.REM) and not isinstance(instr.args[1], nodes.Const):
            return _WAIT
        return int(instr.op is not Op.CONVERT)
    return _DIVISION if instr.op in (Op.DIV, Op.REM) else _WAIT
