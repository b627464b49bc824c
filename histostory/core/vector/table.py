"""The vector instructions, one row each.

A row has the instruction's formula, the types that the vendor allows, and its rate. Its shape names
the function that owns masks and footprints: one of lanes.py, masks.py or memory.py for registers,
and one of tensors.py, converting.py, reducing.py, rearranging.py or sorting.py for tensors.

Intervals are from the vendor's appendix (asc-devkit), and latencies from its compiler's cost model
(hicann/ge).
"""

import operator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from histostory.core.vector import formulas
from histostory.core.vector.formulas import (
    Formula,
    bitwise,
    compose,
    from_function,
    from_op,
    routine,
)
from histostory.ir.opcodes import Op


class ExecutionUnit(Enum):
    """Where an instruction runs. The vector unit has two arithmetic units, and ports to UB."""

    EITHER = auto()
    FIRST = auto()  # only the first of the two
    SPECIAL = auto()  # either unit, which takes other instructions during this one's interval
    LOAD = auto()
    STORE = auto()
    MASK = auto()  # it is dispatched, but takes no execution unit
    BARRIER = auto()
    NONE = auto()  # a pseudo-instruction, which costs nothing


class Rate(NamedTuple):
    """The cost of an instruction on one register.

    A software sequence is `steps` dependent steps, each of `width` instructions with these cycles.
    """

    interval: int  # cycles until its unit can start another one
    latency: int
    unit: ExecutionUnit = ExecutionUnit.EITHER
    steps: int = 1
    is_published: bool = True
    width: int = 1
    is_division: bool = False  # of integers, for which the chip's file has a further price


class InstructionRow(NamedTuple):
    shape: str
    types: str  # those that the chip takes. Another runs with a warning, if the formula can.
    rate: Rate
    formula: Formula = formulas.unchanged
    integer_rate: Rate | None = None  # if it differs
    flushes: bool = False  # whether it flushes subnormal numbers, unless it is configured not to


FLOATS = "float16 float32"
ALL_FLOATS = f"{FLOATS} bfloat16"
SIGNED = "int8 int16 int32 int64"
WORDS = "int32 uint32"
WIDE = f"int16 uint16 {WORDS} int64 uint64"
INTEGERS = f"int8 uint8 {WIDE}"
SHORT_INTEGERS = f"int8 uint8 int16 uint16 {WORDS}"
NUMBERS = f"{INTEGERS} {ALL_FLOATS}"
COMPLEX = "complex32 complex64"
ANY = "any"

# What each type can be cast to.
CASTS = {
    "int4x2": "int16 float16 bfloat16",
    "int8": "int16 int32 float16",
    "uint8": "uint16 uint32 float16",
    "int16": "int4x2 uint8 int32 uint32 float16 float32",
    "uint16": "uint8 uint32",
    "int32": "uint8 int16 uint16 int64 float16 float32",
    "uint32": "uint8 int16 uint16",
    "int64": "int32 float32",
    "e2m1x2": "bfloat16",
    "e1m2x2": "bfloat16",
    "e8m0": "bfloat16",
    "hifloat8": "float16 float32",
    "float8_e4m3": "float32",
    "float8_e5m2": "float32",
    "float16": "int4x2 int8 uint8 int16 int32 hifloat8 bfloat16 float32",
    "bfloat16": "int32 e2m1x2 e1m2x2 e8m0 float16 float32",
    "float32": "int16 int32 int64 hifloat8 float8_e4m3 float8_e5m2 float16 bfloat16 float32",
}

FREE = Rate(0, 0, ExecutionUnit.NONE)
SIGN = Rate(1, 2)
LOGIC = Rate(1, 3)
SUM = Rate(1, 4)
PRODUCT = Rate(1, 5)
FUSED = Rate(1, 6)
INTEGER_SUM = Rate(2, 4)
INTEGER_PRODUCT = Rate(2, 5)
EXP = Rate(4, 13, ExecutionUnit.SPECIAL)
ROOT = Rate(4, 14, ExecutionUnit.SPECIAL)
LN = Rate(4, 15, ExecutionUnit.SPECIAL)
MASK = Rate(1, 2, ExecutionUnit.MASK)
BARRIER = Rate(0, 0, ExecutionUnit.BARRIER)
TOTAL = Rate(1, 19, ExecutionUnit.FIRST)
EXTREME = Rate(1, 13, ExecutionUnit.FIRST)
SHUFFLE = Rate(1, 6, ExecutionUnit.FIRST)
LOAD = Rate(1, 6, ExecutionUnit.LOAD)
STORE = Rate(1, 6, ExecutionUnit.STORE)
SCATTERED_LOAD = Rate(2, 6, ExecutionUnit.LOAD)
SCATTERED_STORE = Rate(2, 6, ExecutionUnit.STORE)
# No rate is published for these. Divisions are software sequences. The vendor's for 64 bits has
# about 130 instructions, half of them in one chain.
DIVISION = Rate(2, 5, is_published=False, is_division=True)
LONG_DIVISION = Rate(2, 5, steps=66, width=2, is_published=False)
SORTING = Rate(16, 19, ExecutionUnit.FIRST, is_published=False)
LIBRARY = LOGIC._replace(is_published=False)

_MAX = formulas.extreme(Op.MAX)
_MIN = formulas.extreme(Op.MIN)
_ADD = from_op(Op.ADD)
_SUB = from_op(Op.SUB)
_MUL = from_op(Op.MUL)
_ABS = from_op(Op.ABS)
_NEG = from_op(Op.NEG)
_RELU = formulas.relu
_RSQRT = compose(routine("sqrt"), formulas.reciprocal)
_FMA = formulas.multiply_add
_REDUCIBLE = f"{WIDE} {FLOATS}"

TABLE = {
    # Lane by lane
    "Add": InstructionRow("elementwise", f"{NUMBERS} {COMPLEX}", SUM, _ADD, INTEGER_SUM),
    "Sub": InstructionRow("elementwise", f"{NUMBERS} {COMPLEX}", SUM, _SUB, INTEGER_SUM),
    "Mul": InstructionRow(
        "elementwise", f"{WIDE} {ALL_FLOATS} {COMPLEX}", PRODUCT, _MUL, INTEGER_PRODUCT
    ),
    "Div": InstructionRow(
        "elementwise", f"{WIDE} {FLOATS} {COMPLEX}", ROOT, formulas.quotient, DIVISION, flushes=True
    ),
    "Max": InstructionRow("elementwise", NUMBERS, LOGIC, _MAX),
    "Min": InstructionRow("elementwise", NUMBERS, LOGIC, _MIN),
    "Abs": InstructionRow("elementwise", f"{SIGNED} {FLOATS}", SIGN, _ABS, INTEGER_SUM),
    "Neg": InstructionRow("elementwise", f"{SIGNED} {FLOATS}", SIGN, _NEG, INTEGER_SUM),
    "Relu": InstructionRow("elementwise", f"int32 int64 {FLOATS}", SIGN, _RELU),
    "Prelu": InstructionRow("elementwise", FLOATS, PRODUCT, from_function(formulas.leaky)),
    "Exp": InstructionRow("elementwise", FLOATS, EXP, routine("exp"), flushes=True),
    "Ln": InstructionRow("elementwise", FLOATS, LN, routine("log"), flushes=True),
    "Log2": InstructionRow("elementwise", FLOATS, LN, routine("log2"), flushes=True),
    "Log10": InstructionRow("elementwise", FLOATS, LN, routine("log10"), flushes=True),
    "Sqrt": InstructionRow("elementwise", FLOATS, ROOT, routine("sqrt"), flushes=True),
    "Reciprocal": InstructionRow(
        "elementwise", f"int64 uint64 {FLOATS}", ROOT, formulas.reciprocal, DIVISION, flushes=True
    ),
    "Rsqrt": InstructionRow("elementwise", FLOATS, ROOT._replace(steps=2), _RSQRT, flushes=True),
    "And": InstructionRow("elementwise", f"bool {INTEGERS}", LOGIC, bitwise(operator.and_)),
    "Or": InstructionRow("elementwise", f"bool {INTEGERS}", LOGIC, bitwise(operator.or_)),
    "Xor": InstructionRow("elementwise", f"bool {INTEGERS}", LOGIC, bitwise(operator.xor)),
    "Not": InstructionRow("elementwise", f"{INTEGERS} {FLOATS}", LOGIC, bitwise(operator.invert)),
    "ShiftLeft": InstructionRow("elementwise", INTEGERS, LOGIC, formulas.shift(np.left_shift)),
    "ShiftRight": InstructionRow("elementwise", INTEGERS, LOGIC, formulas.shift(np.right_shift)),
    "MulLow": InstructionRow("elementwise", WORDS, INTEGER_PRODUCT, _MUL),
    "MulHigh": InstructionRow("elementwise", WORDS, FREE, from_op(Op.MULHI)),
    "MulAdd": InstructionRow("elementwise", f"{WIDE} {ALL_FLOATS}", FUSED, _FMA, INTEGER_PRODUCT),
    "MulAddRelu": InstructionRow(
        "elementwise", f"int64 uint64 {FLOATS}", SUM._replace(steps=2), compose(_FMA, _RELU)
    ),
    "AddRelu": InstructionRow(
        "elementwise", f"{WIDE} int8 {FLOATS}", LOGIC._replace(steps=2), compose(_ADD, _RELU)
    ),
    "SubRelu": InstructionRow(
        "elementwise", f"{WIDE} int8 {FLOATS}", LOGIC._replace(steps=2), compose(_SUB, _RELU)
    ),
    "AbsSub": InstructionRow("elementwise", f"int64 {FLOATS}", SUM, compose(_SUB, _ABS)),
    "ExpSub": InstructionRow(
        "elementwise", FLOATS, EXP, compose(_SUB, routine("exp")), flushes=True
    ),
    "Move": InstructionRow("elementwise", ANY, SIGN),
    "Magnitude": InstructionRow(
        "magnitude", COMPLEX, ROOT._replace(is_published=False), formulas.magnitude
    ),
    "Carry": InstructionRow("carry", WORDS, FREE),
    "AddC": InstructionRow("add_with_carry", WORDS, INTEGER_SUM),
    "Cast": InstructionRow("cast", ANY, Rate(1, 5), integer_rate=Rate(2, 5)),
    "Truncate": InstructionRow("cast", ALL_FLOATS, Rate(2, 5)),
    "Compare": InstructionRow("compare", NUMBERS, LOGIC),
    "Select": InstructionRow("select", ANY, LOGIC),
    # Across lanes
    "Duplicate": InstructionRow("duplicate", ANY, SIGN),
    "Arange": InstructionRow("arange", f"{SIGNED} {FLOATS}", SUM, _ADD, INTEGER_SUM),
    "ReduceSum": InstructionRow("reduce", _REDUCIBLE, TOTAL, _ADD),
    "ReduceMax": InstructionRow("reduce", _REDUCIBLE, EXTREME, _MAX),
    "ReduceMin": InstructionRow("reduce", _REDUCIBLE, EXTREME, _MIN),
    "Squeeze": InstructionRow(
        "squeeze", f"{SHORT_INTEGERS} {FLOATS}", Rate(5, 15, ExecutionUnit.FIRST)
    ),
    "Unsqueeze": InstructionRow("unsqueeze", SHORT_INTEGERS, Rate(4, 15, ExecutionUnit.FIRST)),
    "Permute": InstructionRow("permute", ANY, Rate(4, 6, ExecutionUnit.FIRST)),
    "Histograms": InstructionRow("histogram", "uint8", Rate(8, 15, ExecutionUnit.FIRST)),
    "Interleave": InstructionRow("interleave", ANY, SHUFFLE),
    "DeInterleave": InstructionRow("deinterleave", ANY, SHUFFLE),
    "Pack": InstructionRow("pack", WIDE, SHUFFLE),
    "UnPack": InstructionRow("unpack", SHORT_INTEGERS, SHUFFLE),
    # Masks
    "UpdateMask": InstructionRow("first_lanes", ANY, MASK),
    "CreateMask": InstructionRow("pattern", ANY, MASK),
    "MoveMask": InstructionRow("mask_register", ANY, SIGN),
    "MaskAnd": InstructionRow("mask_logic", ANY, SIGN, from_function(operator.and_)),
    "MaskOr": InstructionRow("mask_logic", ANY, SIGN, from_function(operator.or_)),
    "MaskXor": InstructionRow("mask_logic", ANY, SIGN, from_function(operator.xor)),
    "MaskNot": InstructionRow("mask_logic", ANY, SIGN, from_function(lambda bits: bits ^ 1)),
    "MaskFromBits": InstructionRow("mask_from_bits", ANY, Rate(4, 6, ExecutionUnit.FIRST)),
    # Between UB and registers
    "LoadAlign": InstructionRow("load", ANY, LOAD),
    "StoreAlign": InstructionRow("store", ANY, STORE),
    "LoadBlocks": InstructionRow("load_blocks", ANY, SCATTERED_LOAD),
    "StoreBlocks": InstructionRow("store_blocks", ANY, SCATTERED_STORE),
    "LoadUnAlignPre": InstructionRow("prime_load", ANY, LOAD),
    "LoadUnAlign": InstructionRow("load_unaligned", ANY, LOAD),
    "LoadUnAlignNext": InstructionRow("prime_next_load", ANY, FREE),
    "StoreUnAlign": InstructionRow("store_unaligned", ANY, STORE),
    "StoreSqueezed": InstructionRow("store_squeezed", ANY, STORE),
    "StoreUnAlignPost": InstructionRow("flush_store", ANY, STORE),
    "LoadMask": InstructionRow("load_mask", ANY, LOAD),
    "StoreMask": InstructionRow("store_mask", ANY, STORE),
    "Gather": InstructionRow("gather", ANY, SCATTERED_LOAD),
    "GatherB": InstructionRow("gather_blocks", ANY, SCATTERED_LOAD),
    "Scatter": InstructionRow("scatter", ANY, SCATTERED_STORE),
    "LocalMemBar": InstructionRow("barrier", ANY, BARRIER),
    "ClearSpr": InstructionRow("clear_address", ANY, FREE),
    # Pseudo-instructions, for a scalar operand, a narrower operand, or a pair of registers
    "Splat": InstructionRow("splat", ANY, FREE),
    "Widen": InstructionRow("cast", ANY, FREE),
    "WidenMask": InstructionRow("mask_of_slots", ANY, FREE),
    "Join": InstructionRow("interleave", ANY, FREE),
    "Part": InstructionRow("alternate_lanes", ANY, FREE),
    "Half": InstructionRow("half", ANY, FREE),
    "MaskBits": InstructionRow("mask_bits", ANY, FREE),
    # Only on tensors
    "MulThenAdd": InstructionRow(
        "elementwise", "bfloat16", PRODUCT._replace(steps=2), from_function(formulas.unfused)
    ),
    "Mull": InstructionRow("multiply_long", WORDS, INTEGER_PRODUCT),
    "BilinearInterpolation": InstructionRow("interpolate", "float16", PRODUCT._replace(steps=2)),
    "AddDeqRelu": InstructionRow("scaled_sum", "int32", PRODUCT._replace(steps=7)),
    "CastDequant": InstructionRow(
        "quantize", "int16", PRODUCT._replace(steps=16, is_published=False)
    ),
    "CastDouble": InstructionRow(
        "cast_double", "int64 float64", Rate(2, 5, steps=16, is_published=False)
    ),
    "CompareDouble": InstructionRow(
        "compare", "float64", LOGIC._replace(steps=8, is_published=False)
    ),
    "Brcb": InstructionRow("blocks_of_one", ANY, SIGN),
    "GatherMask": InstructionRow("compact", NUMBERS, Rate(5, 15, ExecutionUnit.FIRST)),
    "Transpose": InstructionRow("transpose", ANY, SHUFFLE._replace(is_published=False)),
    "TransDataTo5HD": InstructionRow(
        "transpose_blocks", NUMBERS, SHUFFLE._replace(is_published=False)
    ),
    "Sort32": InstructionRow("sort_groups", FLOATS, SORTING),
    "MrgSort": InstructionRow("merge", FLOATS, SORTING),
    "Extract": InstructionRow("extract", FLOATS, SHUFFLE),
    # The high-level library
    "Sort": InstructionRow("sort", NUMBERS, SORTING._replace(steps=4)),
    "Broadcast": InstructionRow("broadcast", ANY, LIBRARY),
    "AxisSum": InstructionRow("reduce_axis", NUMBERS, LIBRARY, _ADD),
    "AxisMean": InstructionRow("reduce_axis", "float32", LIBRARY, _ADD),
    "AxisProd": InstructionRow("reduce_axis", "float32", LIBRARY, _MUL),
    "AxisMax": InstructionRow("reduce_axis", NUMBERS, LIBRARY, _MAX),
    "AxisMin": InstructionRow("reduce_axis", NUMBERS, LIBRARY, _MIN),
    "AxisAny": InstructionRow("reduce_axis", "uint8 float32", LIBRARY, _MAX),
    "AxisAll": InstructionRow("reduce_axis", "uint8 float32", LIBRARY, _MIN),
}
