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
from histostory.core.vector.formulas import Formula, of, on_bits, plainly, routine, then
from histostory.ir.opcodes import Op


class Unit(Enum):
    EITHER = auto()  # of the two execution units
    FIRST = auto()
    SPECIAL = auto()  # either unit, which takes other instructions during this one's interval
    LOAD = auto()
    STORE = auto()
    MASK = auto()  # it is dispatched, but takes no execution unit
    BARRIER = auto()
    NONE = auto()  # it is only a way of writing operands


class Rate(NamedTuple):
    """In cycles. A software sequence is `steps` in a row, each of `width` such instructions."""

    interval: int
    latency: int
    unit: Unit = Unit.EITHER
    steps: int = 1
    is_published: bool = True
    width: int = 1
    is_division: bool = False  # of integers, for which the chip's file has a further price


class Row(NamedTuple):
    shape: str
    types: str
    rate: Rate
    formula: Formula = formulas.unchanged
    integer_rate: Rate | None = None
    flushes: bool = False  # subnormal numbers, unless its configuration says otherwise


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

FREE = Rate(0, 0, Unit.NONE)
SIGN, LOGIC, SUM, PRODUCT, FUSED = Rate(1, 2), Rate(1, 3), Rate(1, 4), Rate(1, 5), Rate(1, 6)
INTEGER_SUM, INTEGER_PRODUCT = Rate(2, 4), Rate(2, 5)
EXP, ROOT, LN = Rate(4, 13, Unit.SPECIAL), Rate(4, 14, Unit.SPECIAL), Rate(4, 15, Unit.SPECIAL)
MASK, BARRIER = Rate(1, 2, Unit.MASK), Rate(0, 0, Unit.BARRIER)
TOTAL, EXTREME, SHUFFLE = Rate(1, 19, Unit.FIRST), Rate(1, 13, Unit.FIRST), Rate(1, 6, Unit.FIRST)
LOAD, STORE = Rate(1, 6, Unit.LOAD), Rate(1, 6, Unit.STORE)
SCATTERED_LOAD, SCATTERED_STORE = Rate(2, 6, Unit.LOAD), Rate(2, 6, Unit.STORE)
# No rate is published for these. Divisions are software sequences. The vendor's for 64 bits has
# about 130 instructions, half of them in one chain.
DIVISION = Rate(2, 5, is_published=False, is_division=True)
LONG_DIVISION = Rate(2, 5, steps=66, width=2, is_published=False)
SORTING = Rate(16, 19, Unit.FIRST, is_published=False)
LIBRARY = LOGIC._replace(is_published=False)

_MAX, _MIN = formulas.extreme(Op.MAX), formulas.extreme(Op.MIN)
_ADD, _SUB, _MUL, _RELU, _FMA = (
    of(Op.ADD),
    of(Op.SUB),
    of(Op.MUL),
    formulas.relu,
    formulas.multiply_add,
)
_REDUCIBLE = f"{WIDE} {FLOATS}"

TABLE = {
    # Lane by lane
    "Add": Row("elementwise", f"{NUMBERS} {COMPLEX}", SUM, _ADD, INTEGER_SUM),
    "Sub": Row("elementwise", f"{NUMBERS} {COMPLEX}", SUM, _SUB, INTEGER_SUM),
    "Mul": Row("elementwise", f"{WIDE} {ALL_FLOATS} {COMPLEX}", PRODUCT, _MUL, INTEGER_PRODUCT),
    "Div": Row(
        "elementwise", f"{WIDE} {FLOATS} {COMPLEX}", ROOT, formulas.quotient, DIVISION, True
    ),
    "Max": Row("elementwise", NUMBERS, LOGIC, _MAX),
    "Min": Row("elementwise", NUMBERS, LOGIC, _MIN),
    "Abs": Row("elementwise", f"{SIGNED} {FLOATS}", SIGN, of(Op.ABS), INTEGER_SUM),
    "Neg": Row("elementwise", f"{SIGNED} {FLOATS}", SIGN, of(Op.NEG), INTEGER_SUM),
    "Relu": Row("elementwise", f"int32 int64 {FLOATS}", SIGN, _RELU),
    "Prelu": Row("elementwise", FLOATS, PRODUCT, plainly(formulas.leaky)),
    "Exp": Row("elementwise", FLOATS, EXP, routine("exp"), flushes=True),
    "Ln": Row("elementwise", FLOATS, LN, routine("log"), flushes=True),
    "Log2": Row("elementwise", FLOATS, LN, routine("log2"), flushes=True),
    "Log10": Row("elementwise", FLOATS, LN, routine("log10"), flushes=True),
    "Sqrt": Row("elementwise", FLOATS, ROOT, routine("sqrt"), flushes=True),
    "Reciprocal": Row(
        "elementwise", f"int64 uint64 {FLOATS}", ROOT, formulas.reciprocal, DIVISION, True
    ),
    "Rsqrt": Row(
        "elementwise",
        FLOATS,
        ROOT._replace(steps=2),
        then(routine("sqrt"), formulas.reciprocal),
        None,
        True,
    ),
    "And": Row("elementwise", f"bool {INTEGERS}", LOGIC, on_bits(operator.and_)),
    "Or": Row("elementwise", f"bool {INTEGERS}", LOGIC, on_bits(operator.or_)),
    "Xor": Row("elementwise", f"bool {INTEGERS}", LOGIC, on_bits(operator.xor)),
    "Not": Row("elementwise", f"{INTEGERS} {FLOATS}", LOGIC, on_bits(operator.invert)),
    "ShiftLeft": Row("elementwise", INTEGERS, LOGIC, formulas.shift(np.left_shift)),
    "ShiftRight": Row("elementwise", INTEGERS, LOGIC, formulas.shift(np.right_shift)),
    "MulLow": Row("elementwise", WORDS, INTEGER_PRODUCT, _MUL),
    "MulHigh": Row("elementwise", WORDS, FREE, of(Op.MULHI)),
    "MulAdd": Row("elementwise", f"{WIDE} {ALL_FLOATS}", FUSED, _FMA, INTEGER_PRODUCT),
    "MulAddRelu": Row(
        "elementwise", f"int64 uint64 {FLOATS}", SUM._replace(steps=2), then(_FMA, _RELU)
    ),
    "AddRelu": Row(
        "elementwise", f"{WIDE} int8 {FLOATS}", LOGIC._replace(steps=2), then(_ADD, _RELU)
    ),
    "SubRelu": Row(
        "elementwise", f"{WIDE} int8 {FLOATS}", LOGIC._replace(steps=2), then(_SUB, _RELU)
    ),
    "AbsSub": Row("elementwise", f"int64 {FLOATS}", SUM, then(_SUB, of(Op.ABS))),
    "ExpSub": Row("elementwise", FLOATS, EXP, then(_SUB, routine("exp")), flushes=True),
    "Move": Row("elementwise", ANY, SIGN),
    "Magnitude": Row("magnitude", COMPLEX, ROOT._replace(is_published=False), formulas.magnitude),
    "Carry": Row("carry", WORDS, FREE),
    "AddC": Row("add_with_carry", WORDS, INTEGER_SUM),
    "Cast": Row("cast", ANY, Rate(1, 5), integer_rate=Rate(2, 5)),
    "Truncate": Row("cast", ALL_FLOATS, Rate(2, 5)),
    "Compare": Row("compare", NUMBERS, LOGIC),
    "Select": Row("select", ANY, LOGIC),
    # Across lanes
    "Duplicate": Row("duplicate", ANY, SIGN),
    "Arange": Row("arange", f"{SIGNED} {FLOATS}", SUM, _ADD, INTEGER_SUM),
    "ReduceSum": Row("reduce", _REDUCIBLE, TOTAL, _ADD),
    "ReduceMax": Row("reduce", _REDUCIBLE, EXTREME, _MAX),
    "ReduceMin": Row("reduce", _REDUCIBLE, EXTREME, _MIN),
    "Squeeze": Row("squeeze", f"{SHORT_INTEGERS} {FLOATS}", Rate(5, 15, Unit.FIRST)),
    "Unsqueeze": Row("unsqueeze", SHORT_INTEGERS, Rate(4, 15, Unit.FIRST)),
    "Permute": Row("permute", ANY, Rate(4, 6, Unit.FIRST)),
    "Histograms": Row("histogram", "uint8", Rate(8, 15, Unit.FIRST)),
    "Interleave": Row("interleave", ANY, SHUFFLE),
    "DeInterleave": Row("deinterleave", ANY, SHUFFLE),
    "Pack": Row("pack", WIDE, SHUFFLE),
    "UnPack": Row("unpack", SHORT_INTEGERS, SHUFFLE),
    # Masks
    "UpdateMask": Row("first_lanes", ANY, MASK),
    "CreateMask": Row("pattern", ANY, MASK),
    "MoveMask": Row("mask_register", ANY, SIGN),
    "MaskAnd": Row("mask_logic", ANY, SIGN, plainly(operator.and_)),
    "MaskOr": Row("mask_logic", ANY, SIGN, plainly(operator.or_)),
    "MaskXor": Row("mask_logic", ANY, SIGN, plainly(operator.xor)),
    "MaskNot": Row("mask_logic", ANY, SIGN, plainly(lambda bits: bits ^ 1)),
    "MaskFromBits": Row("mask_from_bits", ANY, Rate(4, 6, Unit.FIRST)),
    # Between UB and registers
    "LoadAlign": Row("load", ANY, LOAD),
    "StoreAlign": Row("store", ANY, STORE),
    "LoadBlocks": Row("load_blocks", ANY, SCATTERED_LOAD),
    "StoreBlocks": Row("store_blocks", ANY, SCATTERED_STORE),
    "LoadUnAlignPre": Row("prime", ANY, LOAD),
    "LoadUnAlign": Row("load_unaligned", ANY, LOAD),
    "LoadUnAlignNext": Row("go_on", ANY, FREE),
    "StoreUnAlign": Row("store_unaligned", ANY, STORE),
    "StoreSqueezed": Row("store_squeezed", ANY, STORE),
    "StoreUnAlignPost": Row("flush_store", ANY, STORE),
    "LoadMask": Row("load_mask", ANY, LOAD),
    "StoreMask": Row("store_mask", ANY, STORE),
    "Gather": Row("gather", ANY, SCATTERED_LOAD),
    "GatherB": Row("gather_blocks", ANY, SCATTERED_LOAD),
    "Scatter": Row("scatter", ANY, SCATTERED_STORE),
    "LocalMemBar": Row("barrier", ANY, BARRIER),
    "ClearSpr": Row("clear_address", ANY, FREE),
    # How the prelude writes a scalar operand, a narrower one, and a pair of registers. These cost
    # nothing.
    "Splat": Row("splat", ANY, FREE),
    "Widen": Row("cast", ANY, FREE),
    "WidenMask": Row("mask_of_slots", ANY, FREE),
    "Join": Row("interleave", ANY, FREE),
    "Part": Row("part", ANY, FREE),
    "Half": Row("half", ANY, FREE),
    "MaskBits": Row("mask_bits", ANY, FREE),
    # Only on tensors
    "MulThenAdd": Row(
        "elementwise", "bfloat16", PRODUCT._replace(steps=2), plainly(lambda a, b, c: a * b + c)
    ),
    "Mull": Row("multiply_long", WORDS, INTEGER_PRODUCT),
    "BilinearInterpolation": Row("interpolate", "float16", PRODUCT._replace(steps=2)),
    "AddDeqRelu": Row("scaled_sum", "int32", PRODUCT._replace(steps=7)),
    "CastDequant": Row("quantize", "int16", PRODUCT._replace(steps=16, is_published=False)),
    "CastDouble": Row("cast_double", "int64 float64", Rate(2, 5, steps=16, is_published=False)),
    "CompareDouble": Row("compare", "float64", LOGIC._replace(steps=8, is_published=False)),
    "Brcb": Row("blocks_of_one", ANY, SIGN),
    "GatherMask": Row("compact", NUMBERS, Rate(5, 15, Unit.FIRST)),
    "Transpose": Row("transpose", ANY, SHUFFLE._replace(is_published=False)),
    "TransDataTo5HD": Row("transpose_blocks", NUMBERS, SHUFFLE._replace(is_published=False)),
    "Sort32": Row("sort_groups", FLOATS, SORTING),
    "MrgSort": Row("merge", FLOATS, SORTING),
    "Extract": Row("extract", FLOATS, SHUFFLE),
    # Of the high-level library
    "Sort": Row("sort", NUMBERS, SORTING._replace(steps=4)),
    "Broadcast": Row("broadcast", ANY, LIBRARY),
    "AxisSum": Row("reduce_axis", NUMBERS, LIBRARY, _ADD),
    "AxisMean": Row("reduce_axis", "float32", LIBRARY, _ADD),
    "AxisProd": Row("reduce_axis", "float32", LIBRARY, _MUL),
    "AxisMax": Row("reduce_axis", NUMBERS, LIBRARY, _MAX),
    "AxisMin": Row("reduce_axis", NUMBERS, LIBRARY, _MIN),
    "AxisAny": Row("reduce_axis", "uint8 float32", LIBRARY, _MAX),
    "AxisAll": Row("reduce_axis", "uint8 float32", LIBRARY, _MIN),
}
