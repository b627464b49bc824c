"""The shapes of the instructions that make masks, and of those that combine them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from histostory.core.vector.frame import MASK_BITS, WIDTH, Register, VectorFrame
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.lanes import (
    apply_mask,
    demand_active,
    demand_same,
    pack_bits,
    pad,
    unpack_bits,
)
from histostory.core.vector.undefined import by_byte, causes_at, or_zeros, worst
from histostory.ir.types import round_up

_PATTERN_STEPS = {10: 3, 11: 4}  # the patterns M3 and M4 take every third and every fourth lane


@lru_cache(1024)
def _constant_mask(size: int, count: int, step: int = 1) -> Register:
    """Returns a mask of lanes of `size` bytes, with every `step`th of the first `count` on."""
    bits = np.zeros((1, WIDTH), np.uint8)
    bits[:, : count * size : size * step] = 1
    mask = Register(bits, extent=count * size)
    if step == 1:
        mask.prefix_lane_size = size
    return mask


def first_lanes(frame: VectorFrame, op: Instruction, size: int, count: int) -> Register:
    frame.steps.append((op, demand_same, 0, ()))
    return _constant_mask(size, min(count, WIDTH // size))


def pattern(frame: VectorFrame, op: Instruction, size: int, number: int) -> Register:
    """`number` is a MaskPattern."""
    frame.steps.append((op, demand_same, 0, ()))
    lanes = WIDTH // size
    # The patterns are ALL, VL1 to VL128, M3, M4, H, Q, an unused number, and ALLF.
    counts = lanes, 1, 2, 3, 4, 8, 16, 32, 64, 128, lanes, lanes, lanes // 2, lanes // 4, 0, 0
    return _constant_mask(size, min(counts[number], lanes), _PATTERN_STEPS.get(number, 1))


def mask_register(frame: VectorFrame, op: Instruction) -> Register:
    """Returns the mask that SetVectorMask has set, which has a bit for each element."""
    words = b"".join(each.mask.to_bytes(MASK_BITS // 8, "little") for each in frame.settings)
    bits = np.unpackbits(np.frombuffer(words, np.uint8), bitorder="little").reshape(-1, MASK_BITS)
    size = op.source.size
    return frame.result(op, demand_same, WIDTH, bits[:, : WIDTH // size].repeat(size, axis=1), None)


def mask_logic(frame: VectorFrame, op: Instruction, mask: Register, *sources: Register) -> Register:
    bits = op.function(frame.control)(*(each.data & 1 for each in sources))
    causes = worst(*(each.causes for each in sources))
    if causes is not None and op.name in ("MaskAnd", "MaskOr"):
        deciding = 1 if op.name == "MaskOr" else 0  # a defined bit of this value decides the result
        for each in sources:
            decides = (each.data == deciding) & (or_zeros(each.causes) == 0)
            causes = causes * ~decides
    extent = mask.extent
    if op.name == "MaskAnd":
        extent = min(extent, *(each.extent for each in sources))
    bits, causes = apply_mask(bits, causes, mask, 1)
    result = frame.result(op, demand_same, extent, bits, causes, mask, *sources)
    result.extent = extent
    return result


def mask_from_bits(frame: VectorFrame, op: Instruction, number: int, source: Register) -> Register:
    """Makes a mask from one part of a register, which has a bit for each lane."""
    size = op.source.size
    length = WIDTH // size // 8
    if not 0 <= number < WIDTH // length:
        summary = f"a register has no part number {number} "
        summary += f"with a bit for each lane of {op.source.name}"
        frame.fail(op.where, "bounds", summary, f"choose a part below {WIDTH // length}")
    taken = slice(number * length, (number + 1) * length)
    bits, causes = unpack_bits(source.bytes()[:, taken], causes_at(source.causes, taken))
    bits = bits.repeat(size, axis=1)
    return frame.result(op, demand_active, taken.stop, bits, by_byte(causes, size), source)


def mask_bits(frame: VectorFrame, op: Instruction, mask: Register) -> Register:
    """Returns a register that starts with a bit for each lane of a mask."""
    count = WIDTH // op.source.size
    packed = pack_bits(mask.data[:, :: op.source.size], mask.lane_causes(count))
    return frame.result(op, demand_active, WIDTH, *pad(*packed), mask)


def _demand_whole_slots(needed: int, extent: int) -> Sequence[int]:
    return [round_up(needed, 4)]


def mask_of_slots(frame: VectorFrame, op: Instruction, place: int, mask: Register) -> Register:
    """Widens a mask's lanes. Each wide lane obeys the narrow lane at `place` within it."""
    size = op.target.size
    taken = slice(place * op.source.size, None, size)
    causes = by_byte(causes_at(mask.causes, taken), size)
    bits = mask.data[:, taken].repeat(size, axis=1)
    result = frame.result(op, _demand_whole_slots, WIDTH, bits, causes, mask)
    result.extent = round_up(mask.extent, size)
    return result
