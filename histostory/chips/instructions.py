"""The instructions that an operation takes.

The routines' figures are rough counts of the operations in the vendor's maths header. Those of
division, exp, log, sine, cosine, max and the integer division agree with measured rates.
"""

from histostory.chips.architecture import FREE, PLAIN, Cost
from histostory.ir import nodes
from histostory.ir.maths import ROUNDINGS
from histostory.ir.opcodes import REDUCTIONS, SHUFFLES, Op
from histostory.ir.types import BOOL, Scalar

# The scratch registers are set so that the tutorial's case 3 gets its published register count.
_DIVISION = Cost(0, special=1, scratch=10)
_INTEGER_DIVISION = Cost(14, special=1, scratch=2)
# The scratch registers are set so that the sample sincos_compute gets its published count.
_SINE = Cost(13, branches=1, scratch=34, slow_above=71476.0625)
_LOG = Cost(3, special=1, branches=1, scratch=1)
_ROUTINES = {
    **dict.fromkeys((*ROUNDINGS, "fma", "fabs", "isnan", "isinf", "isfinite", "signbit"), PLAIN),
    **dict.fromkeys(("exp", "sqrt"), Cost(0, special=1)),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), _LOG),
    **dict.fromkeys(("sin", "cos", "sinpi", "cospi", "tan", "tanpi"), _SINE),
    **dict.fromkeys(("pow", "exp2", "exp10", "tanh", "cosh"), Cost(3, special=2, scratch=2)),
    "copysign": Cost(2),
    "expm1": Cost(1, special=1),
    "rsqrt": Cost(0, special=2),
    "erf": Cost(20, special=1, branches=1, scratch=4, is_guess=True),
    "fmod": Cost(35, special=1, branches=3, scratch=8),
}
_ANY_OTHER = Cost(40, special=2, branches=2, scratch=10, is_guess=True)


def cost(instr: nodes.Compute | nodes.Warp) -> Cost:
    op = instr.op
    source = instr.args[0].type
    result = instr.results[0].type
    if op in SHUFFLES:
        return Cost(1, exchanges=1)
    if op in REDUCTIONS:
        return Cost(2, exchanges=2)
    if op in (Op.EXTRACT, Op.PACK) or nodes.constant_offset(instr) is not None:
        return FREE
    if op in (Op.AND, Op.OR, Op.NOT) and result is BOOL:
        return FREE  # folded into the test that uses it
    if isinstance(instr, nodes.Compute) and op is Op.MATH:
        return _ROUTINES.get(str(instr.detail), _ANY_OTHER)
    if all(isinstance(kind, Scalar) and not kind.is_float for kind in (source, result)):
        return _integer_cost(instr)
    if op in (Op.MIN, Op.MAX):
        return Cost(3)  # each operand is first tested for NaN
    if op is Op.DIV:
        return _DIVISION
    return _ROUTINES["fmod"] if op is Op.REM else PLAIN


def _integer_cost(instr: nodes.Compute | nodes.Warp) -> Cost:
    op = instr.op
    words = max(1, instr.args[0].type.size // 4)
    if op is Op.CONVERT and instr.results[0].type is not BOOL:
        return FREE  # part of the load, or of the next instruction
    if op in (Op.DIV, Op.REM):
        divisor = instr.args[1]
        if isinstance(divisor, nodes.Const):
            # A power of two takes a shift, and any other a multiplication by the reciprocal.
            return Cost(words if int(divisor.value).bit_count() == 1 else 3 * words**2)
        plain = _INTEGER_DIVISION.plain * words**2
        return _INTEGER_DIVISION._replace(plain=plain, is_guess=words > 1)
    if op is Op.OFFSET:
        return PLAIN
    return Cost(words**2 if op in (Op.MUL, Op.MULHI) else words)
