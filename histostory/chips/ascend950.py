"""The Ascend 950, from Huawei's asc-devkit. ascend950.toml has the numbers that may be changed."""

from histostory.chips.architecture import FREE, PLAIN, Architecture, Cost
from histostory.ir import nodes
from histostory.ir.maths import ROUNDINGS
from histostory.ir.opcodes import REDUCTIONS, SHUFFLES, AtomicOp, Op
from histostory.ir.types import (
    BFLOAT16,
    BFLOAT16X2,
    BOOL,
    FLOAT16,
    FLOAT32,
    HALF2,
    INT32,
    INT64,
    UINT32,
    UINT64,
    Scalar,
)

_WHOLE = INT32, UINT32, INT64, UINT64
_WORDS = *_WHOLE, FLOAT32, HALF2, BFLOAT16X2
_HALVES = FLOAT16, BFLOAT16
# A float division or a maths function. Its registers are set so that the tutorial's case 3 gets its
# published count, which is the only one that we have to check them against.
_ROUTINE = Cost(0, long=1, scratch=10)
_ONE_INSTRUCTION = {*ROUNDINGS, "fma", "fabs", "copysign", "isnan", "isinf", "isfinite", "signbit"}


def _cost(instr: nodes.Compute | nodes.Warp) -> Cost:
    op, source, result = instr.op, instr.args[0].type, instr.results[0].type
    if op in SHUFFLES:
        return Cost(1, exchanges=1)
    if op in REDUCTIONS:
        return Cost(5, exchanges=5)  # a tree over 32 lanes
    if op in (Op.EXTRACT, Op.PACK) or nodes.constant_offset(instr) is not None:
        return FREE
    if op in (Op.AND, Op.OR, Op.NOT) and result is BOOL:
        return FREE  # folded into the test that uses it
    is_whole = all(isinstance(kind, Scalar) and not kind.is_float for kind in (source, result))
    if op is Op.CONVERT and is_whole and result is not BOOL:
        return FREE  # part of the load, or of the next instruction
    if op in (Op.DIV, Op.REM):
        if is_whole and isinstance(divisor := instr.args[1], nodes.Const):
            # A shift, or a multiplication by the reciprocal.
            return Cost(1 if int(divisor.value).bit_count() == 1 else 3)
        return Cost(0, long=1) if is_whole else _ROUTINE
    if isinstance(instr, nodes.Compute) and op is Op.MATH and instr.detail not in _ONE_INSTRUCTION:
        return _ROUTINE
    return PLAIN


def _merges(atomic: nodes.Atomic) -> bool:
    is_add = atomic.op in (AtomicOp.ADD, AtomicOp.SUB)
    return is_add and atomic.type.size <= 4 and not atomic.results


ASCEND_950 = Architecture(
    name="Ascend 950",
    most_blocks=65535,
    most_threads=2048,
    default_launch_bounds=1024,
    registers_per_core=32768,
    most_registers=127,
    sector_bytes=128,
    gm_alignment=512,
    ub_alignment=32,
    banks=32,
    bank_bytes=8,
    widest_access=8,
    reductions=(INT32, UINT32, FLOAT32, FLOAT16),
    atomics={
        **dict.fromkeys((AtomicOp.ADD, AtomicOp.SUB, AtomicOp.MIN, AtomicOp.MAX), _WORDS + _HALVES),
        **dict.fromkeys((AtomicOp.EXCH, AtomicOp.CAS), _WORDS),
        **dict.fromkeys((AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR), _WHOLE),
        **dict.fromkeys((AtomicOp.INC, AtomicOp.DEC), (UINT32, UINT64)),
    },
    widest_ub_atomic=4,
    atomics_without_result=_HALVES,
    merges=_merges,
    cost=_cost,
)
