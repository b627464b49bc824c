"""The shapes of the instructions that move data between UB and registers.

Each logs its step and its access in the frame. A store beyond its buffer is a fault at once, while
a load beyond it only taints those lanes (undefined.py).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histostory.core.core import element_at
from histostory.core.spans import BLOCK
from histostory.core.ub import UbView
from histostory.core.vector import lanes, undefined
from histostory.core.vector.elements import UNSIGNED
from histostory.core.vector.frame import (
    WIDTH,
    AccessKind,
    Register,
    Scattered,
    VectorFrame,
)
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import bank_cycles_for_blocks, bank_cycles_for_elements
from histostory.core.vector.undefined import BYTE_ONES, Causes, by_lane, causes_at, or_none, worst
from histostory.errors import Position
from histostory.ir.types import Array, ceil_div

# These are the distributions of a load, and then of a store, as the prelude numbers them.
NORMAL, BROADCAST, UPSAMPLE, DOWNSAMPLE, UNPACK, UNPACK4, ONE_BLOCK, ELEMENT_TO_BLOCK = range(8)
FIRST_ELEMENT = 1
PACK = 2
PACK4 = 3
_WORD = 8  # a block is gathered as words of this many bytes
_MASK_BYTES = WIDTH // 8  # of a mask in UB


def _demand_stored(needed: int, extent: int) -> Sequence[int]:
    """A store is a root of the analysis: it always needs its operands up to its extent."""
    return [extent] * 3


def locate(frame: VectorFrame, where: Position, pointer: int, alignment: int) -> tuple[UbView, int]:
    """Returns the buffer that a pointer is in, and the pointer's address in UB."""
    view = frame.memory.find(pointer)
    if type(view) is not UbView or view.is_stack:
        view = frame.core_at(where).view_at(pointer, "a vector function")
    address = view.address + pointer - view.base
    if address % alignment:
        summary = f"a vector access at {element_at(view, address)} is not aligned to {alignment} B"
        remedy = f"start it at a multiple of {alignment} B, or use an unaligned form"
        frame.fail(where, "bounds", summary, remedy)
    return view, address


def _is_all_written(frame: VectorFrame, view: UbView) -> bool:
    if view not in frame.is_written:
        frame.is_written[view] = bool(frame.written[frame.rows, view.address : view.end].all())
    return frame.is_written[view]


def _is_inside(view: UbView, addresses: Array) -> Array:
    return (addresses >= view.address) & (addresses < view.end)


def _first_flag(flags: Array) -> tuple[int, int]:
    """Returns the row and the lane of the first flag that is set."""
    row, lane = np.unravel_index(flags.argmax(), flags.shape)
    return int(row), int(lane)


def read(
    frame: VectorFrame, where: Position, view: UbView, start: int, length: int
) -> tuple[Array, Causes]:
    stop = start + length
    if start < view.address or stop > view.end:
        addresses = np.arange(start, stop)[None]
        return _read_elements(frame, where, view, addresses, 1, np.ones((1, length), bool))
    data = frame.data[frame.rows, start:stop].copy()
    if not frame.checks or _is_all_written(frame, view):
        return data, None
    return data, undefined.causes_in_ub(data, frame.written[frame.rows, start:stop])


def _read_elements(
    frame: VectorFrame, where: Position, view: UbView, addresses: Array, size: int, active: Array
) -> tuple[Array, Causes]:
    """Returns the bytes of the elements at some addresses. An element that is off gives zero."""
    index = (np.clip(addresses, 0, frame.data.shape[1] - size) + frame.origins) // size
    data = frame.data.ravel().view(UNSIGNED[size]).take(index)
    causes = None
    if frame.checks:
        if not _is_all_written(frame, view):
            written = frame.written.ravel().view(UNSIGNED[size]).take(index)
            causes = undefined.causes_in_ub(data.view(np.uint8), written.view(bool))
        outside = active & ~_is_inside(view, addresses)
        if outside.any():
            row, lane = _first_flag(outside)
            cause = frame.core_at(where, row).overrun_cause(view, int(addresses[row, lane]))
            overruns = np.broadcast_to(outside * np.uint8(cause), data.shape)
            causes = worst(causes, overruns.repeat(size, axis=1))
    if not active.all():
        data *= active
        causes = None if causes is None else or_none(causes * active.repeat(size, axis=1))
    return data.view(np.uint8), causes


def _require_inside(
    frame: VectorFrame, where: Position, view: UbView, start: int, stop: int, row: int = 0
) -> None:
    if start < view.address or stop > view.end:
        frame.core_at(where, row).fail_outside("a store", view, start - view.address, stop - start)


def write(
    frame: VectorFrame, where: Position, view: UbView, start: int, data: Array, causes: Causes
) -> None:
    stop = start + data.shape[1]
    _require_inside(frame, where, view, start, stop)
    if causes is not None and frame.checks and causes.any():
        frame.data[frame.rows, start:stop] = np.where(causes, causes, data)
        frame.written[frame.rows, start:stop] = causes == 0
        frame.is_written = dict.fromkeys(frame.is_written, False)  # views may overlap
        return
    frame.data[frame.rows, start:stop] = data
    if not _is_all_written(frame, view):
        frame.written[frame.rows, start:stop] = True


def _write_prefix(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    start: int,
    length: int,
    data: Array,
    causes: Causes,
) -> None:
    """Writes the first `length` bytes of `data`, and logs that as the access of the last step."""
    if length:
        write(frame, op.where, view, start, data[:, :length], causes_at(causes, slice(length)))
        step = len(frame.steps) - 1
        frame.accesses.append((step, AccessKind.VEC_STORE, view, start, length, 1, None))


def _write_elements(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    addresses: Array,
    active: Array,
    values: Array,
    causes: Causes,
) -> None:
    """Writes the active lanes, and logs that as the access of the last step. Causes are by lane."""
    size = values.itemsize
    shape = len(frame.cores), values.shape[1]
    addresses, active, values = (np.broadcast_to(e, shape) for e in (addresses, active, values))
    outside = active & ~_is_inside(view, addresses)
    if outside.any():
        row, lane = _first_flag(outside)
        start = int(addresses[row, lane])
        _require_inside(frame, op.where, view, start, start + size, row)
    index = ((addresses + frame.origins) // size)[active]
    values = values[active]
    flags = ones = BYTE_ONES[size]
    if causes is not None and frame.checks:
        causes = np.broadcast_to(causes, shape)[active]
        if causes.any():
            values = np.where(causes, causes * ones, values)
            flags = (causes == 0) * ones
            frame.is_written = dict.fromkeys(frame.is_written, False)
    frame.data.ravel().view(UNSIGNED[size])[index] = values
    frame.written.ravel().view(UNSIGNED[size])[index] = flags
    _log_elements(frame, AccessKind.VEC_STORE, view, np.where(active, addresses, -1), size)


def _log_elements(
    frame: VectorFrame, kind: AccessKind, view: UbView, addresses: Array, size: int
) -> None:
    """Logs the last step's access to those of the elements that lie in the buffer."""
    inside = np.where(_is_inside(view, addresses), addresses, -1)
    if (inside == inside[0]).all():  # the checks are much quicker with one row for all the cores
        inside = inside[:1].copy()
    high = int(inside.max())
    if high >= 0:
        low = int(inside[inside >= 0].min())
        step = len(frame.steps) - 1
        scattered = Scattered(inside, size)
        frame.accesses.append((step, kind, view, low, high + size - low, 1, scattered))


# Contiguous loads and stores


def _load_range(
    frame: VectorFrame, op: Instruction, view: UbView, start: int, length: int, grain: int = 1
) -> Register:
    data, causes = read(frame, op.where, view, start, length)
    step = len(frame.steps)
    frame.steps.append((op, lanes.demand_same, WIDTH, ()))
    frame.accesses.append((step, AccessKind.VEC_LOAD, view, start, length, grain, None))
    return Register(data, causes, step)


def _distribute(data: Array, distribution: int, size: int) -> Array:
    """Spreads or thins the bytes that a load has read, so that they fill one register."""
    values = data.view(UNSIGNED[size])
    if distribution in (UNPACK, UNPACK4):
        return values.astype(UNSIGNED[size * WIDTH // data.shape[1]])
    if distribution == DOWNSAMPLE:
        return values[:, ::2].copy()
    if distribution == ONE_BLOCK:
        return np.tile(data, WIDTH // BLOCK)
    return values.repeat(WIDTH // data.shape[1], axis=1)


def load(
    frame: VectorFrame, op: Instruction, pointer: int, distribution: int, size: int, registers: int
) -> Register:
    length = (
        registers * WIDTH,  # NORMAL
        size,  # BROADCAST
        WIDTH // 2,  # UPSAMPLE
        2 * WIDTH,  # DOWNSAMPLE
        WIDTH // 2,  # UNPACK
        WIDTH // 4,  # UNPACK4
        BLOCK,  # ONE_BLOCK
        8 * size,  # ELEMENT_TO_BLOCK
    )[distribution]
    view, start = locate(frame, op.where, pointer, min(length, BLOCK))
    grain = BLOCK if distribution == ONE_BLOCK else size
    result = _load_range(frame, op, view, start, length, grain)
    if distribution != NORMAL:
        result.data = _distribute(result.data, distribution, size)
        if result.causes is not None:
            result.causes = _distribute(result.causes, distribution, size).view(np.uint8)
    return result


def store(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    distribution: int,
    size: int,
    mask: Register,
    source: Register,
) -> None:
    """`size` is that of the source's elements. A packing store keeps the low part of each."""
    view, start = locate(frame, op.where, pointer, size if distribution == FIRST_ELEMENT else BLOCK)
    if distribution == FIRST_ELEMENT:
        _store_unmasked(frame, op, view, start, size, source)
        return
    data = source.bytes()
    causes = source.causes
    count = data.shape[1] // size
    stored_size = size // {NORMAL: 1, PACK: 2, PACK4: 4}[distribution]
    if stored_size < size:
        data = _low_parts(data, size, stored_size)
        causes = None if causes is None else _low_parts(causes, size, stored_size)
    frame.log_step(op, _demand_stored, mask.extent, mask, source)
    bits_per_lane = WIDTH // count
    if mask.prefix_lane_size and not bits_per_lane % mask.prefix_lane_size:
        # The active lanes are the first ones, so this is the fast path of one plain range.
        length = ceil_div(mask.extent, bits_per_lane) * stored_size
        _write_prefix(frame, op, view, start, length, data, causes)
        return
    addresses = start + stored_size * np.arange(count)
    values = data.view(UNSIGNED[stored_size])
    _write_masked(frame, op, view, addresses, mask, values, by_lane(causes, stored_size))


def _low_parts(data: Array, size: int, part_size: int) -> Array:
    return data.view(UNSIGNED[size]).astype(UNSIGNED[part_size]).view(np.uint8)


def _write_masked(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    addresses: Array,
    mask: Register,
    values: Array,
    causes: Causes,
) -> None:
    """Where the mask itself is undefined, so is what the buffer holds afterwards."""
    count = values.shape[1]
    active = mask.is_on(count)
    mask_causes = mask.lane_causes(count)
    if mask_causes is not None and frame.checks:
        active = np.where(mask_causes, _is_inside(view, addresses), active)
    _write_elements(frame, op, view, addresses, active, values, worst(causes, mask_causes))


def _store_unmasked(
    frame: VectorFrame, op: Instruction, view: UbView, start: int, length: int, source: Register
) -> int:
    """Stores the first `length` bytes of a register, and returns the number of that step."""
    data = source.bytes()
    step = frame.log_step(op, _demand_stored, ceil_div(length * WIDTH, data.shape[1]), source)
    _write_prefix(frame, op, view, start, length, data, source.causes)
    return step


# Eight blocks, at a stride or at offsets


def _active_blocks(op: Instruction, mask: Register) -> Array:
    """A block is read if any lane of it is on."""
    by_block = mask.data.reshape(len(mask.data), -1, BLOCK)
    return np.asarray(by_block[..., :: op.source.size].any(axis=2))


def _load_blocks_at(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    blocks: Array,
    mask: Register,
    *others: Register,
) -> Register:
    active = _active_blocks(op, mask).repeat(BLOCK // _WORD, axis=1)
    addresses = (blocks[:, :, None] + np.arange(0, BLOCK, _WORD)).reshape(len(blocks), -1)
    addresses, active = np.broadcast_arrays(addresses, active)
    return _load_elements(frame, op, view, addresses, active, _WORD, mask, *others)


def _load_elements(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    addresses: Array,
    active: Array,
    size: int,
    *operands: Register,
) -> Register:
    beyond_ub = active & ((addresses < 0) | (addresses >= frame.data.shape[1]))
    if beyond_ub.any():
        row, lane = _first_flag(beyond_ub)
        core = frame.core_at(op.where, row)
        core.fail_outside("a gather", view, int(addresses[row, lane]) - view.address, size)
    data, causes = _read_elements(frame, op.where, view, addresses, size, active)
    result = frame.result(op, lanes.demand_active, WIDTH, data, causes, *operands)
    _log_elements(frame, AccessKind.VEC_LOAD, view, np.where(active, addresses, -1), size)
    return result


def load_blocks(
    frame: VectorFrame, op: Instruction, pointer: int, stride: int, mask: Register
) -> Register:
    view, start = locate(frame, op.where, pointer, BLOCK)
    frame.conflicts += max(0, bank_cycles_for_blocks(stride) - op.rate.interval)
    return _load_blocks_at(frame, op, view, start + BLOCK * stride * np.arange(8)[None], mask)


def store_blocks(
    frame: VectorFrame, op: Instruction, pointer: int, stride: int, mask: Register, source: Register
) -> None:
    view, start = locate(frame, op.where, pointer, BLOCK)
    size = op.source.size
    block, byte = np.divmod(np.arange(0, WIDTH, size), BLOCK)
    addresses = start + block * BLOCK * stride + byte
    frame.conflicts += max(0, bank_cycles_for_blocks(stride) - op.rate.interval)
    frame.log_step(op, _demand_stored, mask.extent, mask, source)
    values = source.data.view(UNSIGNED[size])
    _write_masked(frame, op, view, addresses, mask, values, by_lane(source.causes, size))


def gather_blocks(
    frame: VectorFrame, op: Instruction, pointer: int, mask: Register, index: Register
) -> Register:
    view, start = locate(frame, op.where, pointer, BLOCK)
    active = _active_blocks(op, mask)
    offsets = _defined_indices(frame, op, index, 4, active)
    if (offsets % BLOCK * active).any():
        summary = f"an offset of GatherB is no multiple of {BLOCK} B"
        frame.fail(op.where, "bounds", summary, "give it in bytes")
    _count_conflicts(frame, np.where(active, start + offsets, -1), BLOCK)
    return _load_blocks_at(frame, op, view, start + offsets, mask, index)


# Elements at indices


def _defined_indices(
    frame: VectorFrame, op: Instruction, index: Register, size: int, active: Array
) -> Array:
    """Returns an index for each lane of `active`. Those that are on must be defined."""
    used = slice(active.shape[1])
    causes = causes_at(by_lane(index.causes, size), used)
    frame.require_defined(op.where, causes, active, f"makes an address in {op.name}")
    return index.data.view(UNSIGNED[size])[:, used].astype(np.int64)


def _count_conflicts(frame: VectorFrame, addresses: Array, size: int) -> None:
    frame.conflicts += np.maximum(bank_cycles_for_elements(addresses, size) - 1, 0)


def _locate_elements(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    mask: Register,
    index: Register,
    index_size: int,
    count: int,
) -> tuple[UbView, Array, Array]:
    """Returns the buffer, each lane's address, and whether it is on. Counts their conflicts."""
    size = op.source.size
    if index.bytes().shape[1] < count * index_size:
        summary = f"`{op.name}` of {op.source.name} "
        summary += f"by indices of {8 * index_size} bits is not supported"
        frame.fail(op.where, "compile", summary, "give it an index for each of its lanes")
    view, start = locate(frame, op.where, pointer, size)
    active = mask.is_on(count)
    frame.require_defined(op.where, mask.lane_causes(count), None, f"is in the mask of {op.name}")
    addresses = start + size * _defined_indices(frame, op, index, index_size, active)
    addresses, active = np.broadcast_arrays(addresses, active)
    _count_conflicts(frame, np.where(active, addresses, -1), size)
    return view, addresses, active


def gather(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    index_size: int,
    registers: int,
    mask: Register,
    index: Register,
) -> Register:
    """Elements of one byte are extended with zeros to 16 bits."""
    size = op.source.size
    count = registers * WIDTH // max(size, 2)
    view, addresses, active = _locate_elements(frame, op, pointer, mask, index, index_size, count)
    result = _load_elements(frame, op, view, addresses, active, size, mask, index)
    # Unlike a load of blocks, it needs its operands only up to the mask's extent.
    frame.steps[-1] = op, lanes.demand_active, mask.extent, (mask.producer, index.producer)
    if size == 1:
        result.data = result.data.astype(np.uint16)
        if result.causes is not None:
            result.causes = result.causes.astype(np.uint16).view(np.uint8)
    return result


def scatter(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    index_size: int,
    mask: Register,
    index: Register,
    source: Register,
) -> None:
    """Elements of one byte are taken only from the even lanes."""
    size = op.source.size
    taken = slice(None, None, 2 if size == 1 else 1)
    values = source.data.view(UNSIGNED[size])[:, taken]
    causes = causes_at(by_lane(source.causes, size), taken)
    count = values.shape[1]
    view, addresses, active = _locate_elements(frame, op, pointer, mask, index, index_size, count)
    frame.log_step(op, _demand_stored, mask.extent, mask, index, source)
    _write_elements(frame, op, view, addresses, active, values, causes)
    if not frame.checks:
        return
    # Of two values for one address the chip keeps either. Reading back shows a lane that lost.
    stored, stored_causes = _read_elements(frame, op.where, view, addresses, size, active)
    differs = active & (stored.view(UNSIGNED[size]) != values)
    either_cause = worst(by_lane(stored_causes, size), causes)
    if either_cause is not None:
        differs = differs & (either_cause == 0)
    if differs.any():
        row, lane = _first_flag(differs)
        place = element_at(view, int(np.broadcast_to(addresses, differs.shape)[row, lane]))
        summary = f"two lanes of a Scatter write different values to {place}"
        frame.core_at(op.where, row).fail("pipeline", summary, "make the indices distinct")


# Unaligned access. On the chip, a state register carries up to 32 B from one instruction to the
# next. Here the bytes move at once, and the state's `data` is only the address at which the next
# instruction must continue. A state with causes is one that was never assigned.


def _unaligned_state(address: Any, step: int) -> Register:
    return Register(np.reshape(address, (-1, 1)), None, step)


def prime_load(frame: VectorFrame, op: Instruction, pointer: int) -> Register:
    _, start = locate(frame, op.where, pointer, 1)
    return _unaligned_state(start, frame.log_step(op, _demand_stored, 0))


def prime_next_load(frame: VectorFrame, op: Instruction, pointer: int) -> Register:
    """The prelude calls this after each unaligned load, which primes the next one at no cost."""
    _, start = locate(frame, op.where, pointer, 1)
    return _unaligned_state(start, len(frame.steps) - 1)


def load_unaligned(
    frame: VectorFrame, op: Instruction, pointer: int, registers: int, state: Register
) -> Register:
    view, start = locate(frame, op.where, pointer, op.source.size)
    is_primed = state.causes is None and state.data[0, 0] // BLOCK == start // BLOCK
    if start % BLOCK and not is_primed:
        summary = f"LoadUnAlign at {element_at(view, start)} takes its first bytes "
        summary += "from a register that does not hold them"
        frame.fail(op.where, "pipeline", summary, "call LoadUnAlignPre with this address first")
    frame.chained.append((state.producer, len(frame.steps)))
    return _load_range(frame, op, view, start, registers * WIDTH, op.source.size)


def _continue_store(frame: VectorFrame, op: Instruction, state: Register, start: Any) -> None:
    """A store flushes the tail that the last one left, provided that it starts where that ended."""
    where = frame.unflushed.pop(state.producer, None)
    if where is None:
        return
    ends = state.data[:, 0]
    is_lost = (ends % BLOCK != 0) & (ends != start)
    if is_lost.any():
        summary = f"{op.name} does not go on where the last StoreUnAlign ended, "
        summary += "whose last bytes are lost"
        remedy = "call StoreUnAlignPost before you move elsewhere"
        frame.core_at(op.where, int(is_lost.argmax())).fail("pipeline", summary, remedy, where)


def _end_store(frame: VectorFrame, op: Instruction, end: Any, step: int) -> Register:
    """Returns the new state. A store that ends inside a block leaves a tail to be flushed."""
    if np.any(end % BLOCK):
        frame.unflushed[step] = op.where
    return _unaligned_state(end, step)


def store_unaligned(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    length: int,
    state: Register,
    source: Register,
) -> Register:
    view, start = locate(frame, op.where, pointer, op.source.size)
    most = source.bytes().shape[1]
    if length > most:
        frame.core_at(op.where).require_within("the bytes of a StoreUnAlign", length, most)
    _continue_store(frame, op, state, start)
    if not length and state.causes is not None:
        return state
    step = _store_unmasked(frame, op, view, start, length, source)
    frame.chained.append((state.producer, step))
    return _end_store(frame, op, start + length, step)


def store_squeezed(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    advances: bool,
    state: Register,
    source: Register,
) -> Register:
    """Stores as many lanes as the last Squeeze kept, at the offset in the register AR."""
    size = op.source.size
    view, base = locate(frame, op.where, pointer, size)
    lengths = frame.squeezed_bytes
    if lengths is None:
        remedy = "let Squeeze with STORE_REG and StoreUnAlign take turns"
        frame.fail(op.where, "pipeline", "this StoreUnAlign has no Squeeze before it", remedy)
    frame.squeezed_bytes = None
    starts = base + np.array([each.address for each in frame.settings])
    _continue_store(frame, op, state, starts)
    step = frame.log_step(op, _demand_stored, WIDTH, source)
    offsets = np.arange(0, WIDTH, size)
    active = offsets < lengths[:, None]
    values = source.data.view(UNSIGNED[size])
    causes = by_lane(source.causes, size)
    _write_elements(frame, op, view, starts[:, None] + offsets, active, values, causes)
    if advances:
        for settings, length in zip(frame.settings, lengths.tolist()):
            settings.address += length
    return _end_store(frame, op, starts + lengths, step)


def flush_store(frame: VectorFrame, op: Instruction, state: Register) -> None:
    frame.unflushed.pop(state.producer, None)
    frame.log_step(op, _demand_stored, 0)


def clear_address(frame: VectorFrame, op: Instruction) -> None:
    for settings in frame.settings:
        settings.address = 0


# Masks. Each byte of a mask here is one bit in UB.


def load_mask(frame: VectorFrame, op: Instruction, pointer: int, distribution: int) -> Register:
    """`distribution` is a MaskDist: it takes each bit once, each twice, or every second one."""
    length = (_MASK_BYTES, _MASK_BYTES // 2, 2 * _MASK_BYTES)[distribution]
    view, start = locate(frame, op.where, pointer, min(length, BLOCK))
    result = _load_range(frame, op, view, start, length)
    bits, causes = lanes.unpack_bits(result.data, result.causes)
    index = np.arange(WIDTH) * length // _MASK_BYTES
    result.data = bits.take(index, axis=1)
    result.causes = None if causes is None else causes.take(index, axis=1)
    return result


def store_mask(
    frame: VectorFrame, op: Instruction, pointer: int, distribution: int, mask: Register
) -> None:
    stride = 1 + distribution  # DIST_PACK is 1, and stores every second bit
    length = _MASK_BYTES // stride
    view, start = locate(frame, op.where, pointer, length)
    data, causes = lanes.pack_bits(mask.data[:, ::stride], mask.lane_causes(WIDTH // stride))
    _store_unmasked(frame, op, view, start, length, Register(data, causes, mask.producer))


def demand_barrier(needed: int, extent: int) -> Sequence[int]:
    """A barrier needs no register. review.py knows a barrier's step by this function."""
    return ()


def barrier(frame: VectorFrame, op: Instruction, earlier: int, later: int) -> None:
    """Each operand has a bit for every `AccessKind`. Both are packed into the step's extent."""
    frame.steps.append((op, demand_barrier, earlier << len(AccessKind) | later, ()))
