"""The shapes of the memory-based calls that convert between types, with or without a scale."""

from functools import partial

import numpy as np

from histostory.core.spans import BLOCK
from histostory.core.vector import formulas, operands, tensors, undefined
from histostory.core.vector.elements import ROUNDINGS, conversion, element_of
from histostory.core.vector.instructions import FLOATS_OVERFLOW, Instruction, is_set
from histostory.core.vector.operands import UbOperand, Walk, read, write
from histostory.core.vector.unit import VectorUnit
from histostory.ir import numerics
from histostory.ir.opcodes import Rounding
from histostory.ir.types import FLOAT16, FLOAT32, Array, ceil_div, round_up

_DOUBLE_CASTS = {"int64": ("float64",), "float64": ("int32", "int64", "float32", "bfloat16")}
_HALF_BLOCK = BLOCK // 2
# A word of SetDeqScale has a float scale in its low half, of whose fraction the chip keeps 10 bits.
# Above that are a signed offset of 9 bits, and a bit that makes the result signed.
_SCALE_BITS = 0xFFFFE000
_OFFSET_SHIFT = 37
_SIGNED_SHIFT = 46


def cast(unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, source: int) -> None:
    core = unit.core
    convert, source_size, target_size = op.conversion(unit.control, mode, asks_to_saturate=True)
    walk = unit.walk(count, max(op.source.size, op.target.size))
    if op.source.is_nibble_pair or op.target.is_nibble_pair:
        walk = _pair_lanes(unit, walk)
    if not walk.length:
        return
    target = operands.locate_target(core, op.name, to, walk, target_size)
    origin = operands.locate_source(core, op.name, source, walk, source_size)
    operands.check_overlap(core, op.name, walk, target, origin)
    unit.issue(op, walk.repeats, [origin], [target])
    bits, causes = read(core, origin)
    if (op.source.name, op.target.name) == ("int32", "float16"):
        write(core, target, _to_half(unit, _apply_scale(unit, bits.view(np.int32))), causes)
    else:
        write(core, target, convert(bits), causes)


def _pair_lanes(unit: VectorUnit, walk: Walk) -> Walk:
    """Makes one lane of every two, since two elements of 4 bits share a byte."""
    lanes = walk.lanes // 2
    mask = walk.mask
    if mask is not None:
        pairs = [mask >> 2 * lane & 0b11 for lane in range(lanes)]
        if not set(pairs) <= {0b00, 0b11}:
            summary = "the mask of this Cast parts two elements of 4 bits that share a byte"
            unit.core.fail("bounds", summary, "let it take both or neither")
        mask = sum(1 << lane for lane, pair in enumerate(pairs) if pair)
    return Walk(lanes, ceil_div(walk.length, 2), mask, walk.strides)


def cast_double(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, source: int
) -> None:
    """Casts to or from float64, which the vendor's library does in software."""
    if op.target.name not in _DOUBLE_CASTS.get(op.source.name, ()):
        summary = f"`Cast` is not supported for {op.source.name} to {op.target.name}"
        unit.core.fail("compile", summary)
    assert op.source.scalar
    assert op.target.scalar
    rounding = ROUNDINGS.get(mode, Rounding.EVEN)
    convert = numerics.conversion(op.source.scalar, op.target.scalar, rounding)
    if op.source.name == "int64":
        convert = partial(_to_double, rounding=rounding)
    tensors.map_lanes(unit, op, convert, count, to, (tensors.TENSOR, source))


def _to_double(values: Array, rounding: Rounding) -> Array:
    """Converts int64 as the sum of its two words, whose rounding error shows which way it went."""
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


def _apply_scale(unit: VectorUnit, values: Array) -> Array:
    return values.astype(np.float32) * np.float32(unit.scale)


def _to_half(unit: VectorUnit, values: Array) -> Array:
    saturates = not is_set(unit.control, FLOATS_OVERFLOW)
    convert = conversion(element_of(FLOAT32), element_of(FLOAT16), Rounding.EVEN, saturates)
    return np.asarray(convert.function(values))


def scaled_sum(unit: VectorUnit, op: Instruction, count: int, to: int, *given: int) -> None:
    """AddDeqRelu adds words, scales the sum, and gives its positive part as a half."""
    relu = formulas.relu(element_of(FLOAT32))

    def compute(a: Array, b: Array) -> Array:
        return _to_half(unit, relu(_apply_scale(unit, a + b)))

    tensors.map_lanes(unit, op, compute, count, to, given)


def quantize(
    unit: VectorUnit,
    op: Instruction,
    by_lane: bool,
    is_high: bool,
    count: int,
    to: int,
    source: int,
) -> None:
    """CastDequant turns the 16 elements of a block into one half of a block of bytes.

    With a count, the other half becomes zero. With a mask it is left alone.
    """
    core = unit.core
    walk = unit.walk(count, 2)
    if not walk.length:
        return
    origin = operands.locate_source(core, op.name, source, walk, 2)
    words, tables = _read_scales(unit, op, by_lane)
    # Seen as 16-bit elements, the destination has the same blocks as the source.
    blocks = operands.locate_target(core, op.name, to, walk, 2)
    operands.check_overlap(core, op.name, walk, blocks, origin)
    lane = walk.positions % _HALF_BLOCK
    addresses = blocks.addresses - lane  # from byte 2 × lane of its block to byte `lane`
    if is_high:
        addresses += _HALF_BLOCK
    if walk.strides:
        offsets = addresses - operands.address_of(core, op.name, to)
        target = operands.locate_offsets(core, op.name, to, offsets, 1, writes=True)
    else:
        length = round_up(2 * walk.length, BLOCK)
        target = operands.locate_range(core, op.name, to, length, 1, writes=True)
    unit.issue(op, walk.repeats, [origin, *tables], [target])
    bits, causes = read(core, origin)
    results = _quantize_values(bits.view(np.int16), words[lane % len(words)])
    if not walk.strides:
        write(core, target, np.zeros(1, np.uint8))
    write(core, target._replace(elements=addresses), results, causes)


def _read_scales(unit: VectorUnit, op: Instruction, by_lane: bool) -> tuple[Array, list[UbOperand]]:
    """Returns the words that SetDeqScale has left, and their operand if they are in UB."""
    core = unit.core
    given = unit.quantization.get(bool(by_lane))
    if given is None:
        wanted = "a tensor and a VdeqInfo" if by_lane else "a scale, an offset and a sign mode"
        summary = f"with isVecDeq {str(bool(by_lane)).lower()}, CastDequant has no scale"
        core.fail("uninitialized", summary, f"first call SetDeqScale with {wanted}")
    if not by_lane:
        return np.array([given], np.uint64), []
    table = operands.locate_range(core, op.name, given, _HALF_BLOCK, 8)
    words, causes = read(core, table)
    undefined.require_defined(core, causes, "is among the scales of CastDequant")
    return words, [table]


def _quantize_values(values: Array, words: Array) -> Array:
    """The product is rounded and clamped to 9 bits before the offset, also of 9 bits, is added."""
    scales = (words & _SCALE_BITS).astype(np.uint32).view(np.float32)
    offsets = ((words >> _OFFSET_SHIFT).astype(np.int32) + 256) % 512 - 256  # sign-extended
    products = np.clip(np.nan_to_num(np.rint(values * scales)), -256, 255).astype(np.int32)
    least = np.where(words >> _SIGNED_SHIFT & 1, -128, 0)
    return np.asarray(np.clip(products + offsets, least, least + 255).astype(np.uint8))
