"""The shapes of the instructions that work on registers alone.

Each takes the frame, the instruction, and then the operands in the order of the prelude's call. A
pair of registers, as for 64 lanes of 64 bits, comes here joined into one of 512 B.
"""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from histostory.core.vector import formulas, undefined
from histostory.core.vector.elements import UNSIGNED
from histostory.core.vector.frame import WIDTH, Reach, Register, VectorFrame
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.undefined import Causes, by_byte, by_lane, worst
from histostory.errors import KernelError
from histostory.ir.types import Array

COMPARISONS = operator.lt, operator.gt, operator.eq, operator.le, operator.ge, operator.ne
_MOST_OPERANDS = 4


def same_lanes(needed: int, extent: int) -> Sequence[int]:
    return [min(needed, extent)] * _MOST_OPERANDS


def active_lanes(needed: int, extent: int) -> Sequence[int]:
    return [extent if needed else 0] * _MOST_OPERANDS


def _bits(register: Register, size: int) -> Array:
    return register.data.view(UNSIGNED[size])


def _causes(register: Register, size: int) -> Causes:
    return by_lane(register.causes, size)


def masked(values: Array, causes: Causes, mask: Register, size: int) -> tuple[Array, Causes]:
    """Zeroes the lanes that are off. The causes go in by lane, and come out by byte."""
    count = values.shape[1]
    if (active := mask.lanes(count)) is not None:
        values = values.view(UNSIGNED[size]) * active
        causes = None if causes is None else causes * active
    if causes is None and mask.causes is None:
        return values, None
    return _with_causes(values, by_byte(worst(causes, mask.lane_causes(count)), size))


def _with_causes(values: Array, causes: Causes) -> tuple[Array, Causes]:
    """Gives the two the same rows."""
    if causes is None or len(causes) == len(values):
        return values, causes
    rows = max(len(causes), len(values))
    return values.repeat(rows // len(values), axis=0), causes.repeat(rows // len(causes), axis=0)


def _moved(
    frame: VectorFrame, op: Instruction, reach: Reach, move: Any, size: int, *sources: Register
) -> Register:
    """For an instruction that only moves elements of a size. `move` does it to their causes too.

    The result is held as bytes, since it may be a mask.
    """
    data = np.ascontiguousarray(move(*(_bits(each, size) for each in sources))).view(np.uint8)
    causes = None
    if any(each.causes is not None for each in sources):
        given = (np.zeros_like(e.bytes()) if e.causes is None else e.causes for e in sources)
        causes = np.ascontiguousarray(move(*(each.view(UNSIGNED[size]) for each in given))).view(
            np.uint8
        )
    return frame.result(op, reach, WIDTH, *_with_causes(data, by_byte(causes, 1)), *sources)


# Lane by lane


def elementwise(
    frame: VectorFrame, op: Instruction, keeps_subnormals: bool, mask: Register, *sources: Register
) -> Register:
    dtype = op.source.dtype
    size = op.source.size
    values = op.function(frame.control, keeps_subnormals)(*[e.data.view(dtype) for e in sources])
    causes = None
    for each in sources:
        if each.causes is not None:
            causes = worst(causes, by_lane(each.causes, size))
    if causes is not None and op.name == "And":  # whose result a defined zero decides
        for each in sources:
            is_zero = _bits(each, size) == 0
            own = _causes(each, size)
            causes = causes * ~(is_zero if own is None else is_zero & (own == 0))
    return frame.result(
        op, same_lanes, mask.extent, *masked(values, causes, mask, size), mask, *sources
    )


def magnitude(frame: VectorFrame, op: Instruction, mask: Register, source: Register) -> Register:
    size = op.source.size
    values = op.function(frame.control)(_bits(source, size))
    data, causes = masked(values, _causes(source, size), mask, op.target.size)
    return frame.result(op, active_lanes, mask.extent, *filled(data, causes), mask, source)


def filled(data: Array, causes: Causes, width: int = WIDTH) -> tuple[Array, Causes]:
    """Results that stand at the start of a register, with zeros after them."""

    def padded(part: Array) -> Array:
        whole = np.zeros((len(part), width), np.uint8)
        whole[:, : part.shape[1] * part.itemsize] = np.ascontiguousarray(part).view(np.uint8)
        return whole

    return _with_causes(padded(data), None if causes is None else padded(causes))


def _total(subtracts: bool, carried: Register, a: Register, b: Register) -> tuple[Array, Causes]:
    """In 33 bits.

    A subtraction adds the complement, so its carry means that nothing was borrowed.
    """
    second = ~_bits(b, 4) if subtracts else _bits(b, 4)
    total = _bits(a, 4).astype(np.uint64) + second + (carried.data[:, ::4] != 0)
    return total, worst(_causes(a, 4), _causes(b, 4), carried.lane_causes(64))


def add_with_carry(
    frame: VectorFrame, op: Instruction, subtracts: bool, mask: Register, *sources: Register
) -> Register:
    total, causes = _total(subtracts, *sources)
    data, causes = masked(total.astype(np.uint32), causes, mask, 4)
    return frame.result(op, same_lanes, mask.extent, data, causes, mask, *sources)


def carry(
    frame: VectorFrame, op: Instruction, subtracts: bool, mask: Register, *sources: Register
) -> Register:
    total, causes = _total(subtracts, *sources)
    return _as_mask(frame, op, total >> 32 != 0, causes, mask, *sources)


def _as_mask(
    frame: VectorFrame,
    op: Instruction,
    holds: Array,
    causes: Causes,
    mask: Register,
    *sources: Register,
) -> Register:
    """The lowest bit of each lane says whether it holds there."""
    size = WIDTH // holds.shape[1]
    bits, causes = masked(holds.astype(UNSIGNED[size]), causes, mask, size)
    result = frame.result(op, same_lanes, mask.extent, bits.view(np.uint8), causes, mask, *sources)
    result.extent = mask.extent
    return result


def compare(
    frame: VectorFrame, op: Instruction, mode: int, mask: Register, a: Register, b: Register
) -> Register:
    dtype = op.source.dtype
    size = op.source.size
    holds = COMPARISONS[mode](a.data.view(dtype), b.data.view(dtype))
    return _as_mask(frame, op, holds, worst(_causes(a, size), _causes(b, size)), mask, a, b)


def _either(needed: int, extent: int) -> Sequence[int]:
    return needed, min(needed, extent), needed


def select(
    frame: VectorFrame, op: Instruction, mask: Register, a: Register, b: Register
) -> Register:
    size = op.source.size
    first = _bits(a, size)
    second = _bits(b, size)
    count = first.shape[1]
    chosen = mask.lanes(count)
    data = first
    causes = a.causes
    if chosen is not None:
        data = np.where(chosen, first, second)
        if a.causes is not None or b.causes is not None:
            given = (np.uint8(0) if each.causes is None else each.causes for each in (a, b))
            causes = by_byte(np.where(chosen.repeat(size, axis=1), *given), 1)
    causes = worst(causes, by_byte(mask.lane_causes(count), size))
    return frame.result(op, _either, mask.extent, *_with_causes(data, causes), mask, a, b)


def cast(
    frame: VectorFrame,
    op: Instruction,
    mode: int,
    saturates: bool,
    layout: int,
    registers: int,
    mask: Register,
    source: Register,
) -> Register:
    """It works in slots of the wider type, and `layout` is the narrow element's place in a slot."""
    convert, source_size, target_size = op.conversion(frame.control, mode, saturates)
    given = source.data.nbytes // len(source.data) // source_size
    room = registers * WIDTH // target_size
    count = min(given, room)
    taken = slice(layout if given > count else 0, None, given // count)
    if max(layout, 0) >= max(given, room) // count > 1:
        summary = f"a slot of this Cast has no place number {layout}"
        raise KernelError("compile", summary, op.where, remedy="choose another RegLayout")
    values = convert(_bits(source, source_size)[:, taken])
    causes = _causes(source, source_size)
    causes = None if causes is None else causes[:, taken]
    if (active := mask.lanes(given)) is not None:  # the mask is read at the source's width
        values = values * active[:, taken]
        causes = None if causes is None else causes * active[:, taken]
    if (doubtful := mask.lane_causes(given)) is not None:
        causes = worst(causes, doubtful[:, taken])
    if room > count:
        values, causes = (_spread(each, room // count, layout) for each in (values, causes))
    data, causes = _with_causes(values, by_byte(causes, target_size))
    return frame.result(op, _same_slots, mask.extent, data, causes, mask, source)


def _same_slots(needed: int, extent: int) -> Sequence[int]:
    return [min(needed + -needed % 4, extent + -extent % 4)] * 2


def _spread(values: Any, step: int, place: int = 0) -> Any:
    """Puts zeros between the lanes."""
    if values is None:
        return None
    wide = np.zeros((len(values), values.shape[1] * step), values.dtype)
    wide[:, place::step] = values
    return wide


# Across lanes


def splat(frame: VectorFrame, op: Instruction, bits: int | Array, registers: int) -> Register:
    """A scalar operand, in every lane. It may differ from core to core."""
    size = op.source.size
    if isinstance(bits, np.ndarray) and bits.ndim:
        return Register(
            bits.astype(UNSIGNED[size])[:, None].repeat(registers * WIDTH // size, axis=1)
        )
    return _constant(int(bits), size, registers)


@lru_cache(1024)
def _constant(bits: int, size: int, registers: int) -> Register:
    return Register(np.full((1, registers * WIDTH // size), bits, UNSIGNED[size]))


def duplicate(
    frame: VectorFrame, op: Instruction, is_last: bool, mask: Register, source: Register
) -> Register:
    size = op.source.size
    bits = _bits(source, size)
    causes = _causes(source, size)
    lane = [-is_last]
    count = bits.shape[1]
    causes = None if causes is None else causes[:, lane].repeat(count, axis=1)
    data, causes = masked(bits[:, lane].repeat(count, axis=1), causes, mask, size)
    return frame.result(op, active_lanes, WIDTH if is_last else size, data, causes, mask, source)


def arange(frame: VectorFrame, op: Instruction, falls: bool, start: Register) -> Register:
    first = start.data.view(op.source.dtype)
    steps = np.arange(first.shape[1])[:: -1 if falls else 1].astype(first.dtype)
    return frame.result(op, same_lanes, WIDTH, op.function(frame.control)(first, steps), None)


def reduce(
    frame: VectorFrame, op: Instruction, group_bytes: int, mask: Register, source: Register
) -> Register:
    """Each group gives a lane. Over the whole register, a maximum has its index beside it."""
    values = source.data.view(op.source.dtype)
    count = values.shape[1]
    size = op.target.size
    group = count if group_bytes == WIDTH else group_bytes // op.source.size
    active = mask.lanes(count)
    frame.require_defined(op.where, mask.lane_causes(count), None, f"masks the reduction {op.name}")
    if active is not None:
        values = np.where(active, values, formulas.neutral(op.name, op.source))
    grouped = values.astype(op.target.dtype, copy=False).reshape(len(values), -1, group)
    found = formulas.tree(op.row.formula(op.target), grouped)
    causes = _causes(source, op.source.size) if frame.checks else None
    if causes is not None:
        causes = _reduced_causes(frame, op, causes, active, group)
    parts = [op.limited(frame.control, found).view(UNSIGNED[size])]
    if group == count and op.name != "ReduceSum":
        parts.append(formulas.first_index(grouped, found).astype(UNSIGNED[size]))
        causes = None if causes is None else causes.repeat(2, axis=1)
    data, causes = filled(np.hstack(parts), by_byte(causes, size), count * op.source.size)
    return frame.result(op, active_lanes, mask.extent, data, causes, mask, source)


def _reduced_causes(
    frame: VectorFrame, op: Instruction, causes: Array, active: Array | None, group: int
) -> Array:
    shape = len(frame.cores), causes.shape[1]
    given = (
        np.broadcast_to(e, shape).reshape(shape[0], -1, group)
        for e in (causes, True if active is None else active)
    )
    found: list[Any] = []
    for row, (own, is_on) in (
        enumerate(zip(*given)) if (causes if active is None else causes * active).any() else ()
    ):
        found.append(undefined.in_groups(frame.core_at(op.where, row), op.name, own, is_on))
    return np.array(found) if found else np.zeros((1, shape[1] // group), np.uint8)


def _active(frame: VectorFrame, op: Instruction, mask: Register, count: int) -> Array:
    """For an instruction in which every bit of the mask decides where the later lanes go."""
    frame.require_defined(op.where, mask.lane_causes(count), None, f"is in the mask of {op.name}")
    return np.broadcast_to(mask.data[:, :: WIDTH // count] != 0, (len(frame.cores), count))


def squeeze(
    frame: VectorFrame, op: Instruction, is_stored: bool, mask: Register, source: Register
) -> Register:
    size = op.source.size
    active = _active(frame, op, mask, _bits(source, size).shape[1])
    counts = active.sum(axis=1)
    if is_stored:
        frame.squeezed = counts * size

    def move(values: Array) -> Array:
        packed = np.zeros(active.shape, values.dtype)
        packed[np.arange(active.shape[1]) < counts[:, None]] = np.broadcast_to(
            values, active.shape
        )[active]
        return packed

    result = _moved(frame, op, active_lanes, move, size, source)
    frame.steps[-1] = op, active_lanes, mask.extent, (mask.maker, source.maker)
    return result


def unsqueeze(frame: VectorFrame, op: Instruction, mask: Register) -> Register:
    """Each lane counts the active lanes before it."""
    count = WIDTH // op.source.size
    active = mask.data[:, :: op.source.size] != 0
    before = (active.cumsum(axis=1) - active).astype(op.source.dtype)
    causes = mask.lane_causes(count)
    if causes is not None:
        causes = np.maximum.accumulate(np.pad(causes[:, :-1], ((0, 0), (1, 0))), axis=1)
    return frame.result(op, same_lanes, WIDTH, before, by_byte(causes, op.source.size), mask)


def permute(frame: VectorFrame, op: Instruction, source: Register, index: Register) -> Register:
    size = op.source.size
    lanes = (_bits(index, size) % np.uint32(WIDTH // size)).astype(np.intp)
    result = _moved(
        frame, op, active_lanes, lambda e: np.take_along_axis(e, lanes, 1), size, source
    )
    frame.steps[-1] = op, active_lanes, WIDTH, (source.maker, index.maker)
    causes = worst(result.causes, by_byte(_causes(index, size), size))
    result.data, result.causes = _with_causes(result.data, causes)
    return result


def _counted_into(needed: int, extent: int) -> Sequence[int]:
    return *active_lanes(needed, extent)[:2], needed


def histogram(
    frame: VectorFrame,
    op: Instruction,
    upper: int,
    accumulates: bool,
    mask: Register,
    source: Register,
    old: Register,
) -> Register:
    active = _active(frame, op, mask, WIDTH)
    frame.require_defined(op.where, source.causes, active, "reaches the reduction Histograms")
    keys = source.bytes() + WIDTH * np.arange(len(active))[:, None]
    counts = np.bincount(keys[active], minlength=WIDTH * len(active)).reshape(-1, WIDTH)
    counts = counts.cumsum(axis=1) if accumulates else counts
    total = _bits(old, 2) + counts[:, 128 * upper : 128 * (upper + 1)].astype(np.uint16)
    return frame.result(
        op, _counted_into, mask.extent, *_with_causes(total, old.causes), mask, source, old
    )


def _zipped(a: Array, b: Array) -> Array:
    both = np.empty((max(len(a), len(b)), 2 * a.shape[1]), a.dtype)
    both[:, ::2] = a
    both[:, 1::2] = b
    return both


def _one_after_the_other(needed: int, extent: int) -> Sequence[int]:
    return min(2 * needed, WIDTH), max(2 * needed - WIDTH, 0)


def interleave(frame: VectorFrame, op: Instruction, a: Register, b: Register) -> Register:
    """The result is twice as long, and `half` takes it apart."""
    return _moved(frame, op, same_lanes, _zipped, op.source.size, a, b)


def deinterleave(frame: VectorFrame, op: Instruction, a: Register, b: Register) -> Register:
    """The result is twice as long, and `part` takes it apart."""

    def move(*halves: Array) -> Array:
        return np.concatenate(np.broadcast_arrays(*halves), axis=1)

    return _moved(frame, op, _one_after_the_other, move, op.source.size, a, b)


def part(frame: VectorFrame, op: Instruction, is_odd: int, source: Register) -> Register:
    return _moved(frame, op, same_lanes, lambda each: each[:, is_odd::2], op.source.size, source)


def _lower_half(needed: int, extent: int) -> Sequence[int]:
    return [(needed + 1) // 2]


def _upper_half(needed: int, extent: int) -> Sequence[int]:
    return [needed and (WIDTH + needed + 1) // 2]


def half(frame: VectorFrame, op: Instruction, is_upper: int, source: Register) -> Register:
    reach = _upper_half if is_upper else _lower_half
    return _moved(frame, op, reach, lambda each: np.hsplit(each, 2)[is_upper], 1, source)


def _packed_low(needed: int, extent: int) -> Sequence[int]:
    return _one_after_the_other(needed, extent)[:1]


def _packed_high(needed: int, extent: int) -> Sequence[int]:
    return _one_after_the_other(needed, extent)[1:]


def pack(frame: VectorFrame, op: Instruction, is_upper: int, source: Register) -> Register:
    """The low half of each element, in one half of the result. A pair of registers fills it all."""
    is_pair = source.bytes().shape[1] > WIDTH

    def move(values: Array) -> Array:
        low = values[:, ::2]
        return low if is_pair else np.hstack([low, np.zeros_like(low)][:: -1 if is_upper else 1])

    reach = same_lanes if is_pair else _packed_high if is_upper else _packed_low
    return _moved(frame, op, reach, move, op.target.size, source)


def unpack(
    frame: VectorFrame, op: Instruction, is_upper: int, registers: int, source: Register
) -> Register:
    """One half of the elements, each extended to twice its width."""
    count = registers * WIDTH // op.target.size
    taken = slice(is_upper * count, (is_upper + 1) * count)
    values = source.data.view(op.source.dtype)[:, taken].astype(op.target.dtype)
    causes = _causes(source, op.source.size)
    causes = None if causes is None else by_byte(causes[:, taken], op.target.size)
    reach = same_lanes if registers > 1 else _upper_half if is_upper else _lower_half
    return frame.result(op, reach, WIDTH, values.view(np.uint8), causes, source)


# Between the bytes that hold a mask here, and its bits in UB or in a register


def unpacked_bits(data: Array, causes: Causes) -> tuple[Array, Causes]:
    return np.unpackbits(data, axis=1, bitorder="little"), by_byte(causes, 8)


def packed_bits(bits: Array, causes: Causes) -> tuple[Array, Causes]:
    """A byte counts as defined if any of its bits is, so that a tail of bits spoils no others."""
    if causes is not None:
        causes = by_byte(causes.reshape(*causes.shape[:-1], -1, 8).min(axis=-1), 1)
    return np.packbits(bits, axis=-1, bitorder="little"), causes
