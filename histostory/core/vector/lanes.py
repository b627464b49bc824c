"""The shapes of the instructions that work on registers alone.

Each takes the frame, the instruction, and then the operands in the order of the prelude's call. A
pair of registers, as for 64 lanes of 64 bits, comes here joined into one of 512 B. Besides its
values, a shape passes on their causes (undefined.py), and logs its step with a `Demand` (frame.py).
"""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from histostory.core.vector import formulas, undefined
from histostory.core.vector.elements import UNSIGNED, Function
from histostory.core.vector.frame import WIDTH, Demand, Register, VectorFrame
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.undefined import (
    Causes,
    by_byte,
    by_lane,
    causes_at,
    or_none,
    or_zeros,
    worst,
)
from histostory.errors import KernelError
from histostory.ir.types import Array, round_up

COMPARISONS = operator.lt, operator.gt, operator.eq, operator.le, operator.ge, operator.ne
_MOST_OPERANDS = 4
_HISTOGRAM_BINS = 128  # in one register, which is half of a byte's values


def demand_same(needed: int, extent: int) -> Sequence[int]:
    """Each lane of the result needs the same lane of every operand, if the mask lets it."""
    return [min(needed, extent)] * _MOST_OPERANDS


def demand_active(needed: int, extent: int) -> Sequence[int]:
    """Any lane of the result needs all the lanes that the mask lets through."""
    return [extent if needed else 0] * _MOST_OPERANDS


def _bits(register: Register, size: int) -> Array:
    return register.data.view(UNSIGNED[size])


def _causes(register: Register, size: int) -> Causes:
    return by_lane(register.causes, size)


def apply_mask(values: Array, causes: Causes, mask: Register, size: int) -> tuple[Array, Causes]:
    """Zeroes the lanes that are off. The causes go in by lane, and come out by byte."""
    count = values.shape[1]
    active = mask.active_lanes(count)
    if active is not None:
        values = values.view(UNSIGNED[size]) * active
        causes = None if causes is None else causes * active
    if causes is None and mask.causes is None:
        return values, None
    causes = worst(causes, mask.lane_causes(count))
    return _match_rows(values, by_byte(causes, size))


def _match_rows(values: Array, causes: Causes) -> tuple[Array, Causes]:
    """If only one of the two has a row for each core, repeats the other's single row."""
    if causes is None or len(causes) == len(values):
        return values, causes
    rows = max(len(causes), len(values))
    return values.repeat(rows // len(values), axis=0), causes.repeat(rows // len(causes), axis=0)


def pad(data: Array, causes: Causes, width: int = WIDTH) -> tuple[Array, Causes]:
    """Puts results at the start of a register, with zeros after them."""

    def extend(part: Array) -> Array:
        whole = np.zeros((len(part), width), np.uint8)
        whole[:, : part.shape[1] * part.itemsize] = np.ascontiguousarray(part).view(np.uint8)
        return whole

    return _match_rows(extend(data), None if causes is None else extend(causes))


def _shuffle(
    frame: VectorFrame,
    op: Instruction,
    demand: Demand,
    move: Function,
    size: int,
    *sources: Register,
) -> Register:
    """Runs an instruction that only moves elements. `move` is applied to their causes too.

    The result is held as bytes, since it may be a mask.
    """

    def apply(arrays: list[Array]) -> Array:
        elements = (each.view(UNSIGNED[size]) for each in arrays)
        return np.ascontiguousarray(move(*elements)).view(np.uint8)

    data = apply([each.data for each in sources])
    causes = None
    if any(each.causes is not None for each in sources):
        causes = or_none(apply([or_zeros(each.causes, each.bytes().shape) for each in sources]))
    return frame.result(op, demand, WIDTH, *_match_rows(data, causes), *sources)


# Lane by lane


def elementwise(
    frame: VectorFrame, op: Instruction, keeps_subnormals: bool, mask: Register, *sources: Register
) -> Register:
    dtype = op.source.dtype
    size = op.source.size
    function = op.function(frame.control, keeps_subnormals)
    values = function(*[each.data.view(dtype) for each in sources])
    causes = None
    for each in sources:
        if each.causes is not None:
            causes = worst(causes, by_lane(each.causes, size))
    if causes is not None and op.name == "And":  # a defined zero decides the result
        for each in sources:
            is_defined_zero = (_bits(each, size) == 0) & (or_zeros(_causes(each, size)) == 0)
            causes = causes * ~is_defined_zero
    data, causes = apply_mask(values, causes, mask, size)
    return frame.result(op, demand_same, mask.extent, data, causes, mask, *sources)


def magnitude(frame: VectorFrame, op: Instruction, mask: Register, source: Register) -> Register:
    size = op.source.size
    values = op.function(frame.control)(_bits(source, size))
    data, causes = apply_mask(values, _causes(source, size), mask, op.target.size)
    return frame.result(op, demand_active, mask.extent, *pad(data, causes), mask, source)


def _wide_sum(
    subtracts: bool, carry_in: Register, a: Register, b: Register
) -> tuple[Array, Causes]:
    """Adds words and a carry in 33 bits.

    A subtraction adds the complement, so its carry means that nothing was borrowed.
    """
    count = WIDTH // 4
    second = ~_bits(b, 4) if subtracts else _bits(b, 4)
    total = _bits(a, 4).astype(np.uint64) + second + carry_in.is_on(count)
    return total, worst(_causes(a, 4), _causes(b, 4), carry_in.lane_causes(count))


def add_with_carry(
    frame: VectorFrame, op: Instruction, subtracts: bool, mask: Register, *sources: Register
) -> Register:
    total, causes = _wide_sum(subtracts, *sources)
    data, causes = apply_mask(total.astype(np.uint32), causes, mask, 4)
    return frame.result(op, demand_same, mask.extent, data, causes, mask, *sources)


def carry(
    frame: VectorFrame, op: Instruction, subtracts: bool, mask: Register, *sources: Register
) -> Register:
    total, causes = _wide_sum(subtracts, *sources)
    return _mask_result(frame, op, total >> 32 != 0, causes, mask, *sources)


def _mask_result(
    frame: VectorFrame,
    op: Instruction,
    holds: Array,
    causes: Causes,
    mask: Register,
    *sources: Register,
) -> Register:
    """Returns a mask in which the lowest bit of each lane is its flag in `holds`."""
    size = WIDTH // holds.shape[1]
    bits, causes = apply_mask(holds.astype(UNSIGNED[size]), causes, mask, size)
    result = frame.result(op, demand_same, mask.extent, bits.view(np.uint8), causes, mask, *sources)
    result.extent = mask.extent
    return result


def compare(
    frame: VectorFrame, op: Instruction, mode: int, mask: Register, a: Register, b: Register
) -> Register:
    dtype = op.source.dtype
    size = op.source.size
    holds = COMPARISONS[mode](a.data.view(dtype), b.data.view(dtype))
    return _mask_result(frame, op, holds, worst(_causes(a, size), _causes(b, size)), mask, a, b)


def _demand_select(needed: int, extent: int) -> Sequence[int]:
    """Beyond the mask's extent, only the second source can be chosen."""
    return needed, min(needed, extent), needed


def select(
    frame: VectorFrame, op: Instruction, mask: Register, a: Register, b: Register
) -> Register:
    size = op.source.size
    first = _bits(a, size)
    second = _bits(b, size)
    count = first.shape[1]
    takes_first = mask.active_lanes(count)
    data = first
    causes = a.causes
    if takes_first is not None:
        data = np.where(takes_first, first, second)
        if a.causes is not None or b.causes is not None:
            of_bytes = takes_first.repeat(size, axis=1)
            causes = or_none(np.where(of_bytes, or_zeros(a.causes), or_zeros(b.causes)))
    causes = worst(causes, by_byte(mask.lane_causes(count), size))
    return frame.result(op, _demand_select, mask.extent, *_match_rows(data, causes), mask, a, b)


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
    """A cast works in slots of the wider type. `layout` is the narrow element's place in a slot.

    So half to float with layout 1 takes the odd lanes, and float to half with layout 1 fills them.
    """
    convert, source_size, target_size = op.conversion(frame.control, mode, saturates)
    source_lanes = source.data.nbytes // len(source.data) // source_size
    target_lanes = registers * WIDTH // target_size
    slots = min(source_lanes, target_lanes)
    places = max(source_lanes, target_lanes) // slots  # in a slot
    if places > 1 and layout >= places:
        summary = f"a slot of this Cast has no place number {layout}"
        raise KernelError("compile", summary, op.where, remedy="choose another RegLayout")
    taken = slice(layout, None, places) if source_lanes > slots else slice(None)
    values = convert(_bits(source, source_size)[:, taken])
    causes = causes_at(_causes(source, source_size), taken)
    active = mask.active_lanes(source_lanes)  # the mask is read at the source's width
    if active is not None:
        values = values * active[:, taken]
        causes = None if causes is None else causes * active[:, taken]
    if mask.causes is not None:
        causes = worst(causes, causes_at(mask.lane_causes(source_lanes), taken))
    if target_lanes > slots:
        values = _spread(values, places, layout)
        causes = None if causes is None else _spread(causes, places, layout)
    data, causes = _match_rows(values, by_byte(causes, target_size))
    return frame.result(op, _demand_slots, mask.extent, data, causes, mask, source)


def _demand_slots(needed: int, extent: int) -> Sequence[int]:
    """A cast needs whole slots, which are taken to be 4 B wide."""
    return [round_up(min(needed, extent), 4)] * 2


def _spread(values: Array, places: int, place: int) -> Array:
    """Puts each lane at one place of a slot, with zeros at the others."""
    wide = np.zeros((len(values), values.shape[1] * places), values.dtype)
    wide[:, place::places] = values
    return wide


# Across lanes


def splat(frame: VectorFrame, op: Instruction, bits: int | Array, registers: int) -> Register:
    """Puts a scalar operand into every lane. It may differ from core to core."""
    size = op.source.size
    if isinstance(bits, np.ndarray) and bits.ndim:
        column = bits.astype(UNSIGNED[size])[:, None]
        return Register(column.repeat(registers * WIDTH // size, axis=1))
    return _constant(int(bits), size, registers)


@lru_cache(1024)
def _constant(bits: int, size: int, registers: int) -> Register:
    return Register(np.full((1, registers * WIDTH // size), bits, UNSIGNED[size]))


def duplicate(
    frame: VectorFrame, op: Instruction, is_last: bool, mask: Register, source: Register
) -> Register:
    """Broadcasts the first lane, or the last."""
    size = op.source.size
    bits = _bits(source, size)
    causes = _causes(source, size)
    lane = [-1 if is_last else 0]
    count = bits.shape[1]
    causes = None if causes is None else causes[:, lane].repeat(count, axis=1)
    data, causes = apply_mask(bits[:, lane].repeat(count, axis=1), causes, mask, size)
    return frame.result(op, demand_active, WIDTH if is_last else size, data, causes, mask, source)


def arange(frame: VectorFrame, op: Instruction, descends: bool, start: Register) -> Register:
    first = start.data.view(op.source.dtype)
    steps = np.arange(first.shape[1])
    if descends:
        steps = steps[::-1]
    values = op.function(frame.control)(first, steps.astype(first.dtype))
    return frame.result(op, demand_same, WIDTH, values, None)


def reduce(
    frame: VectorFrame, op: Instruction, group_bytes: int, mask: Register, source: Register
) -> Register:
    """Reduces each group to one lane. The extreme of a whole register has its index beside it."""
    values = source.data.view(op.source.dtype)
    count = values.shape[1]
    size = op.target.size
    group = count if group_bytes == WIDTH else group_bytes // op.source.size
    active = mask.active_lanes(count)
    frame.require_defined(op.where, mask.lane_causes(count), None, f"masks the reduction {op.name}")
    if active is not None:
        values = np.where(active, values, formulas.identity(op.name, op.source))
    groups = values.astype(op.target.dtype, copy=False).reshape(len(values), -1, group)
    results = formulas.reduce_as_tree(op.row.formula(op.target), groups)
    causes = _causes(source, op.source.size) if frame.checks else None
    if causes is not None:
        causes = _reduced_causes(frame, op, causes, active, group)
    parts = [op.saturate_reduction(frame.control, results).view(UNSIGNED[size])]
    if group == count and op.name != "ReduceSum":
        parts.append(formulas.first_index(groups, results).astype(UNSIGNED[size]))
        causes = None if causes is None else causes.repeat(2, axis=1)
    data, causes = pad(np.hstack(parts), by_byte(causes, size), count * op.source.size)
    return frame.result(op, demand_active, mask.extent, data, causes, mask, source)


def _reduced_causes(
    frame: VectorFrame, op: Instruction, causes: Array, active: Array | None, group: int
) -> Array:
    cores = len(frame.cores)
    count = causes.shape[1]
    if not (causes if active is None else causes * active).any():
        return np.zeros((1, count // group), np.uint8)

    def in_groups(array: Any) -> Array:
        return np.broadcast_to(array, (cores, count)).reshape(cores, -1, group)

    causes = in_groups(causes)
    is_on = in_groups(True if active is None else active)
    rows = [
        undefined.reduce_causes(frame.core_at(op.where, row), op.name, causes[row], is_on[row])
        for row in range(cores)
    ]
    return np.array(rows)


def _defined_mask(frame: VectorFrame, op: Instruction, mask: Register, count: int) -> Array:
    """Returns the mask as [core, lane]. Each bit affects other lanes, so all must be defined."""
    frame.require_defined(op.where, mask.lane_causes(count), None, f"is in the mask of {op.name}")
    return np.broadcast_to(mask.is_on(count), (len(frame.cores), count))


def squeeze(
    frame: VectorFrame, op: Instruction, is_stored: bool, mask: Register, source: Register
) -> Register:
    """Moves the active lanes to the front."""
    size = op.source.size
    active = _defined_mask(frame, op, mask, _bits(source, size).shape[1])
    counts = active.sum(axis=1)
    if is_stored:
        frame.squeezed_bytes = counts * size
    is_front = np.arange(active.shape[1]) < counts[:, None]

    def move(values: Array) -> Array:
        packed = np.zeros(active.shape, values.dtype)
        packed[is_front] = np.broadcast_to(values, active.shape)[active]
        return packed

    result = _shuffle(frame, op, demand_active, move, size, source)
    # The step that was just logged lacks the mask.
    frame.steps[-1] = op, demand_active, mask.extent, (mask.producer, source.producer)
    return result


def unsqueeze(frame: VectorFrame, op: Instruction, mask: Register) -> Register:
    """Each lane counts the active lanes before it."""
    count = WIDTH // op.source.size
    active = mask.is_on(count)
    before = (active.cumsum(axis=1) - active).astype(op.source.dtype)
    causes = mask.lane_causes(count)
    if causes is not None:  # an undefined bit taints all the lanes after it
        shifted = np.pad(causes[:, :-1], ((0, 0), (1, 0)))
        causes = np.maximum.accumulate(shifted, axis=1)
    return frame.result(op, demand_same, WIDTH, before, by_byte(causes, op.source.size), mask)


def permute(frame: VectorFrame, op: Instruction, source: Register, index: Register) -> Register:
    size = op.source.size
    lanes = (_bits(index, size) % np.uint32(WIDTH // size)).astype(np.intp)

    def move(values: Array) -> Array:
        return np.take_along_axis(values, lanes, 1)

    result = _shuffle(frame, op, demand_active, move, size, source)
    # The step that was just logged lacks the indices.
    frame.steps[-1] = op, demand_active, WIDTH, (source.producer, index.producer)
    causes = worst(result.causes, by_byte(_causes(index, size), size))
    result.data, result.causes = _match_rows(result.data, causes)
    return result


def _demand_histogram(needed: int, extent: int) -> Sequence[int]:
    """A bin needs all of the mask and the keys, but only the same one of the old counts."""
    keys = extent if needed else 0
    return keys, keys, needed


def histogram(
    frame: VectorFrame,
    op: Instruction,
    is_upper: bool,
    is_cumulative: bool,
    mask: Register,
    source: Register,
    old: Register,
) -> Register:
    """Adds the counts of the byte values 0 to 127, or of 128 to 255, to those in `old`."""
    active = _defined_mask(frame, op, mask, WIDTH)
    frame.require_defined(op.where, source.causes, active, "reaches the reduction Histograms")
    bins = 2 * _HISTOGRAM_BINS
    keys = source.bytes() + bins * np.arange(len(active))[:, None]  # each core has its own bins
    counts = np.bincount(keys[active], minlength=bins * len(active)).reshape(-1, bins)
    if is_cumulative:
        counts = counts.cumsum(axis=1)
    counts = counts[:, _HISTOGRAM_BINS:] if is_upper else counts[:, :_HISTOGRAM_BINS]
    data, causes = _match_rows(_bits(old, 2) + counts.astype(np.uint16), old.causes)
    return frame.result(op, _demand_histogram, mask.extent, data, causes, mask, source, old)


def _zip_lanes(a: Array, b: Array) -> Array:
    both = np.empty((max(len(a), len(b)), 2 * a.shape[1]), a.dtype)
    both[:, ::2] = a
    both[:, 1::2] = b
    return both


def _demand_concatenated(needed: int, extent: int) -> Sequence[int]:
    """The first half of the result comes from the first source, and the rest from the second."""
    return min(2 * needed, WIDTH), max(2 * needed - WIDTH, 0)


def interleave(frame: VectorFrame, op: Instruction, a: Register, b: Register) -> Register:
    """The result is twice as long, and `half` takes it apart."""
    return _shuffle(frame, op, demand_same, _zip_lanes, op.source.size, a, b)


def deinterleave(frame: VectorFrame, op: Instruction, a: Register, b: Register) -> Register:
    """The result is twice as long, and `alternate_lanes` takes it apart."""

    def move(*halves: Array) -> Array:
        return np.concatenate(np.broadcast_arrays(*halves), axis=1)

    return _shuffle(frame, op, _demand_concatenated, move, op.source.size, a, b)


def alternate_lanes(frame: VectorFrame, op: Instruction, first: int, source: Register) -> Register:
    """Takes the even lanes if `first` is 0, and the odd ones if it is 1."""
    return _shuffle(frame, op, demand_same, lambda each: each[:, first::2], op.source.size, source)


def _demand_lower_half(needed: int, extent: int) -> Sequence[int]:
    return [(needed + 1) // 2]


def _demand_upper_half(needed: int, extent: int) -> Sequence[int]:
    return [(WIDTH + needed + 1) // 2 if needed else 0]


def half(frame: VectorFrame, op: Instruction, number: int, source: Register) -> Register:
    demand = _demand_upper_half if number else _demand_lower_half
    return _shuffle(frame, op, demand, lambda each: np.hsplit(each, 2)[number], 1, source)


def _demand_packed_low(needed: int, extent: int) -> Sequence[int]:
    return _demand_concatenated(needed, extent)[:1]


def _demand_packed_high(needed: int, extent: int) -> Sequence[int]:
    return _demand_concatenated(needed, extent)[1:]


def pack(frame: VectorFrame, op: Instruction, is_upper: bool, source: Register) -> Register:
    """Puts the low half of each element into one half of the result. A pair fills all of it."""
    is_pair = source.bytes().shape[1] > WIDTH

    def move(values: Array) -> Array:
        low = values[:, ::2]
        if is_pair:
            return low
        zeros = np.zeros_like(low)
        return np.hstack([zeros, low] if is_upper else [low, zeros])

    half_demand = _demand_packed_high if is_upper else _demand_packed_low
    demand = demand_same if is_pair else half_demand
    return _shuffle(frame, op, demand, move, op.target.size, source)


def unpack(
    frame: VectorFrame, op: Instruction, is_upper: bool, registers: int, source: Register
) -> Register:
    """Extends each element of one half of the source to twice its width."""
    count = registers * WIDTH // op.target.size
    taken = slice(count, 2 * count) if is_upper else slice(count)
    values = source.data.view(op.source.dtype)[:, taken].astype(op.target.dtype)
    causes = by_byte(causes_at(_causes(source, op.source.size), taken), op.target.size)
    half_demand = _demand_upper_half if is_upper else _demand_lower_half
    demand = demand_same if registers > 1 else half_demand
    return frame.result(op, demand, WIDTH, values.view(np.uint8), causes, source)


# A mask has a byte for each bit here, but real bits in UB or in a vector register.


def unpack_bits(data: Array, causes: Causes) -> tuple[Array, Causes]:
    return np.unpackbits(data, axis=1, bitorder="little"), by_byte(causes, 8)


def pack_bits(bits: Array, causes: Causes) -> tuple[Array, Causes]:
    """A byte counts as defined if any of its bits is, so that a tail of bits taints no others."""
    if causes is not None:
        causes = or_none(causes.reshape(*causes.shape[:-1], -1, 8).min(axis=-1))
    return np.packbits(bits, axis=-1, bitorder="little"), causes
