"""The shapes of the instructions that make masks, and of those that combine them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from histostory.core.vector.frame import WIDTH, Register, VectorFrame
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.lanes import (
    active_lanes,
    filled,
    masked,
    packed_bits,
    same_lanes,
    unpacked_bits,
)
from histostory.core.vector.undefined import by_byte, worst
from histostory.ir.types import round_up


@lru_cache(1024)
def _lanes_on(size: int, count: int, step: int = 1) -> Register:
    bits = np.zeros((1, WIDTH), np.uint8)
    bits[:, : count * size : size * step] = 1
    mask = Register(bits, extent=count * size)
    mask.is_prefix = size * (step == 1)
    return mask


def first_lanes(frame: VectorFrame, op: Instruction, size: int, count: int) -> Register:
    frame.steps.append((op, same_lanes, 0, ()))
    return _lanes_on(size, min(count, WIDTH // size))


def pattern(frame: VectorFrame, op: Instruction, size: int, number: int) -> Register:
    """`number` is a MaskPattern."""
    frame.steps.append((op, same_lanes, 0, ()))
    lanes = WIDTH // size
    counts = lanes, 1, 2, 3, 4, 8, 16, 32, 64, 128, lanes, lanes, lanes // 2, lanes // 4, 0, 0
    return _lanes_on(size, min(counts[number], lanes), {10: 3, 11: 4}.get(number, 1))


def mask_register(frame: VectorFrame, op: Instruction) -> Register:
    """What SetVectorMask has set, with a bit for each element."""
    words = b"".join(each.mask.to_bytes(16, "little") for each in frame.settings)
    bits = np.unpackbits(np.frombuffer(words, np.uint8), bitorder="little").reshape(-1, 128)
    size = op.source.size
    return frame.result(op, same_lanes, WIDTH, bits[:, : WIDTH // size].repeat(size, axis=1), None)


def mask_logic(frame: VectorFrame, op: Instruction, mask: Register, *sources: Register) -> Register:
    bits = op.function(frame.control)(*(each.data & 1 for each in sources))
    causes = worst(*(each.causes for each in sources))
    if causes is not None and op.name != "MaskXor" and len(sources) > 1:
        deciding = int(op.name == "MaskOr")  # one defined operand with this value settles a bit
        for each in sources:
            is_settled = each.data == deciding
            causes = causes * ~(
                is_settled if each.causes is None else is_settled & (each.causes == 0)
            )
    extent = min([mask.extent, *(each.extent for each in sources if op.name == "MaskAnd")])
    result = frame.result(op, same_lanes, extent, *masked(bits, causes, mask, 1), mask, *sources)
    result.extent = extent
    return result


def mask_from_bits(frame: VectorFrame, op: Instruction, number: int, source: Register) -> Register:
    """One part of a register has a bit for each lane."""
    size = op.source.size
    length = WIDTH // size // 8
    if not 0 <= number < WIDTH // length:
        summary = (
            f"a register has no part number {number} with a bit for each lane of {op.source.name}"
        )
        frame.fail(op.where, "bounds", summary, f"choose a part below {WIDTH // length}")
    taken = slice(number * length, (number + 1) * length)
    bits, causes = unpacked_bits(
        source.bytes()[:, taken], None if source.causes is None else source.causes[:, taken]
    )
    return frame.result(
        op, active_lanes, taken.stop, bits.repeat(size, axis=1), by_byte(causes, size), source
    )


def mask_bits(frame: VectorFrame, op: Instruction, mask: Register) -> Register:
    """The opposite: a register that starts with a bit for each lane."""
    count = WIDTH // op.source.size
    packed = packed_bits(mask.data[:, :: op.source.size], mask.lane_causes(count))
    return frame.result(op, active_lanes, WIDTH, *filled(*packed), mask)


def _whole_slots(needed: int, extent: int) -> Sequence[int]:
    return [round_up(needed, 4)]


def mask_of_slots(frame: VectorFrame, op: Instruction, place: int, mask: Register) -> Register:
    """Turns a mask of narrow lanes into one of wide lanes.

    Each obeys the lane at one place in it.
    """
    size = op.target.size
    taken = slice(place * op.source.size, None, size)
    causes = None if mask.causes is None else by_byte(mask.causes[:, taken], size)
    bits = mask.data[:, taken].repeat(size, axis=1)
    result = frame.result(op, _whole_slots, WIDTH, bits, causes, mask)
    result.extent = round_up(mask.extent, size)
    return result
