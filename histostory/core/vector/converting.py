"""The shapes of the memory-based calls that convert between types, with or without a scale."""

from functools import partial

import numpy as np

from histostory.core.spans import BLOCK
from histostory.core.vector import formulas, operands, tensors, undefined
from histostory.core.vector.elements import ROUNDINGS, conversion, element_of
from histostory.core.vector.instructions import FLOATS_OVERFLOW, Instruction
from histostory.core.vector.operands import UbOperand, Walk, adjacent, along, read, write
from histostory.core.vector.unit import VectorUnit
from histostory.ir import numerics
from histostory.ir.opcodes import Rounding
from histostory.ir.types import FLOAT16, FLOAT32, Array, ceil_div, round_up

_FROM_DOUBLE = "int32", "int64", "float32", "bfloat16"
_HALF_BLOCK = BLOCK // 2
# A word of SetDeqScale has the scale in its low half. The chip keeps 10 bits of its fraction.
_SCALE_BITS = 0xFFFFE000
_OFFSET_AT = 37
_SIGN_AT = 46


def cast(unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, source: int) -> None:
    core = unit.core
    convert, source_size, target_size = op.conversion(unit.control, mode, True)
    walk = unit.walk(count, max(op.source.size, op.target.size))
    if op.source.is_pair or op.target.is_pair:
        walk = _in_pairs(unit, walk)
    if not walk.length:
        return
    target = along(core, op.name, to, walk, target_size, 0, True)
    origin = along(core, op.name, source, walk, source_size, 1)
    operands.feeds_itself(core, op.name, walk, target, origin)
    unit.issue(op, walk.repeats, [origin], [target])
    bits, causes = read(core, origin)
    if (op.source.name, op.target.name) == ("int32", "float16"):
        write(core, target, _to_half(unit, _scaled(unit, bits.view(np.int32))), causes)
    else:
        write(core, target, convert(bits), causes)


def _in_pairs(unit: VectorUnit, walk: Walk) -> Walk:
    """Two elements of 4 bits share a byte, and so go as one."""
    lanes = walk.lanes // 2
    mask = walk.mask
    if mask is not None:
        pairs = [mask >> 2 * lane & 0b11 for lane in range(lanes)]
        if not set(pairs) <= {0b00, 0b11}:
            summary = "the mask of this Cast parts two elements of 4 bits that share a byte"
            unit.core.fail("bounds", summary, "let it take both or neither")
        mask = sum(bool(pair) << lane for lane, pair in enumerate(pairs))
    return Walk(lanes, ceil_div(walk.length, 2), mask, walk.strides)


def cast_double(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, source: int
) -> None:
    """The vendor's library does these in software."""
    pair = op.source.name, op.target.name
    if pair != ("int64", "float64") and (pair[0] != "float64" or pair[1] not in _FROM_DOUBLE):
        unit.core.fail("compile", f"`Cast` is not supported for {pair[0]} to {pair[1]}")
    assert op.source.scalar
    assert op.target.scalar
    rounding = ROUNDINGS.get(mode, Rounding.EVEN)
    convert = numerics.conversion(op.source.scalar, op.target.scalar, rounding)
    if op.source.name == "int64":
        convert = partial(_to_double, rounding=rounding)
    tensors.lane_by_lane(unit, op, convert, count, to, (tensors.TENSOR, source))


def _to_double(values: Array, rounding: Rounding) -> Array:
    """Of int64. Only a number of more than 53 bits is rounded."""
    high = (values >> 32 << 32).astype(np.float64)
    low = (values & 0xFFFFFFFF).astype(np.float64)
    nearest = high + low
    lost = low - (nearest - high)  # this is exact
    other = np.nextafter(nearest, np.copysign(np.inf, lost))
    is_outward = lost * nearest > 0
    takes_other = {
        Rounding.UP: lost > 0,
        Rounding.DOWN: lost < 0,
        Rounding.ZERO: lost * nearest < 0,
        Rounding.AWAY: is_outward & (2 * lost == other - nearest),
    }.get(rounding, False)
    return np.where(takes_other, other, nearest)


def _scaled(unit: VectorUnit, values: Array) -> Array:
    return values.astype(np.float32) * np.float32(unit.scale)


def _to_half(unit: VectorUnit, values: Array) -> Array:
    saturates = not unit.control >> FLOATS_OVERFLOW & 1
    convert = conversion(element_of(FLOAT32), element_of(FLOAT16), Rounding.EVEN, saturates)
    return np.asarray(convert.function(values))


def scaled_sum(unit: VectorUnit, op: Instruction, count: int, to: int, *given: int) -> None:
    """AddDeqRelu."""
    relu = formulas.relu(element_of(FLOAT32))

    def compute(a: Array, b: Array) -> Array:
        return _to_half(unit, relu(_scaled(unit, a + b)))

    tensors.lane_by_lane(unit, op, compute, count, to, given)


def quantize(
    unit: VectorUnit,
    op: Instruction,
    by_lane: bool,
    is_high: bool,
    count: int,
    to: int,
    source: int,
) -> None:
    """CastDequant to bytes. The 16 elements of a block go to one half of the destination's block.

    With a count, the other half becomes zero. With a mask it is left alone.
    """
    core = unit.core
    walk = unit.walk(count, 2)
    if not walk.length:
        return
    origin = along(core, op.name, source, walk, 2, 1)
    words, tables = _quantization(unit, op, by_lane)
    # Seen as 16-bit elements, the destination has the same blocks as the source.
    blocks = along(core, op.name, to, walk, 2, 0, True)
    operands.feeds_itself(core, op.name, walk, blocks, origin)
    lane = walk.positions % _HALF_BLOCK
    addresses = blocks.addresses - lane + _HALF_BLOCK * is_high
    if walk.strides:
        offsets = addresses - operands.address_of(core, op.name, to)
        target = operands.at_offsets(core, op.name, to, offsets, 1, True)
    else:
        target = adjacent(core, op.name, to, round_up(2 * walk.length, BLOCK), 1, True)
    unit.issue(op, walk.repeats, [origin, *tables], [target])
    bits, causes = read(core, origin)
    results = _quantized(bits.view(np.int16), words[lane % len(words)])
    if not walk.strides:
        write(core, target, np.zeros(1, np.uint8))
    write(core, target._replace(elements=addresses), results, causes)


def _quantization(
    unit: VectorUnit, op: Instruction, by_lane: bool
) -> tuple[Array, list[UbOperand]]:
    """The words that SetDeqScale has left, and where they lie if they are in UB."""
    core = unit.core
    given = unit.quantization.get(bool(by_lane))
    if given is None:
        wanted = "a tensor and a VdeqInfo" if by_lane else "a scale, an offset and a sign mode"
        summary = f"with isVecDeq {str(bool(by_lane)).lower()}, CastDequant has no scale"
        core.fail("uninitialized", summary, f"first call SetDeqScale with {wanted}")
    if not by_lane:
        return np.array([given], np.uint64), []
    table = adjacent(core, op.name, given, _HALF_BLOCK, 8, False)
    words, causes = read(core, table)
    if causes is not None and causes.any():
        undefined.fail(core, int(causes.max()), "is among the scales of CastDequant")
    return words, [table]


def _quantized(values: Array, words: Array) -> Array:
    """The product is rounded and held to 9 bits before the offset, also of 9 bits, is added."""
    scales = (words & _SCALE_BITS).astype(np.uint32).view(np.float32)
    offsets = ((words >> _OFFSET_AT).astype(np.int32) + 256) % 512 - 256
    products = np.clip(np.nan_to_num(np.rint(values * scales)), -256, 255).astype(np.int32)
    least = np.where(words >> _SIGN_AT & 1, -128, 0)
    return np.asarray(np.clip(products + offsets, least, least + 255).astype(np.uint8))
