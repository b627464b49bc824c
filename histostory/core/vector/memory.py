"""The shapes of the instructions that move data between UB and registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histostory.core.core import element_at
from histostory.core.spans import BLOCK
from histostory.core.ub import UbView
from histostory.core.vector import lanes, undefined
from histostory.core.vector.elements import UNSIGNED
from histostory.core.vector.frame import WIDTH, AccessKind, Register, Scattered, VectorFrame
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import bank_cycles_for_blocks, bank_cycles_for_elements
from histostory.core.vector.undefined import Causes, by_byte, by_lane, worst
from histostory.errors import Position
from histostory.ir.types import Array

# The distributions of a load and of a store, as the prelude numbers them.
NORMAL, BROADCAST, UPSAMPLE, DOWNSAMPLE, UNPACK, UNPACK4, ONE_BLOCK, ELEMENT_TO_BLOCK = range(8)
FIRST_ELEMENT = 1
PACK = 2
PACK4 = 3


def stored(needed: int, extent: int) -> Sequence[int]:
    return [extent] * 3


def locate(frame: VectorFrame, where: Position, pointer: int, alignment: int) -> tuple[UbView, int]:
    """The buffer that a pointer is in, and its address."""
    view = frame.memory.find(pointer)
    if type(view) is not UbView or view.is_stack:
        view = frame.core_at(where).view_at(pointer, "a vector function")
    address = view.address + pointer - view.base
    if address % alignment:
        summary = f"a vector access at {element_at(view, address)} is not aligned to {alignment} B"
        remedy = f"start it at a multiple of {alignment} B, or use an unaligned form"
        frame.fail(where, "bounds", summary, remedy)
    return view, address


def _is_written(frame: VectorFrame, view: UbView) -> bool:
    if view not in frame.is_written:
        frame.is_written[view] = bool(frame.written[frame.rows, view.address : view.end].all())
    return frame.is_written[view]


def read(
    frame: VectorFrame, where: Position, view: UbView, start: int, length: int
) -> tuple[Array, Causes]:
    stop = start + length
    if start < view.address or stop > view.end:
        addresses = np.arange(start, stop)[None]
        return _read_elements(frame, where, view, addresses, 1, np.ones((1, length), bool))
    data = frame.data[frame.rows, start:stop].copy()
    if not frame.checks or _is_written(frame, view):
        return data, None
    return data, undefined.found_in(data, frame.written[frame.rows, start:stop])


def _read_elements(
    frame: VectorFrame, where: Position, view: UbView, addresses: Array, size: int, active: Array
) -> tuple[Array, Causes]:
    """An element that is off gives zero."""
    is_inside = (addresses >= view.address) & (addresses < view.end)
    index = (np.clip(addresses, 0, frame.data.shape[1] - size) + frame.origins) // size
    data = frame.data.ravel().view(UNSIGNED[size]).take(index)
    causes = None
    if frame.checks and not _is_written(frame, view):
        written = frame.written.ravel().view(UNSIGNED[size]).take(index)
        causes = undefined.found_in(data.view(np.uint8), written.view(bool))
    if frame.checks and (outside := active & ~is_inside).any():
        row, lane = np.unravel_index(outside.argmax(), outside.shape)
        cause = frame.core_at(where, int(row)).overrun(view, int(addresses[row, lane]))
        causes = worst(
            causes, np.broadcast_to(outside * np.uint8(cause), data.shape).repeat(size, axis=1)
        )
    if not active.all():
        data *= active
        causes = None if causes is None else by_byte(causes * active.repeat(size, axis=1), 1)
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
        frame.is_written = dict.fromkeys(frame.is_written, False)
        return
    frame.data[frame.rows, start:stop] = data
    if not _is_written(frame, view):
        frame.written[frame.rows, start:stop] = True


def _write_elements(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    addresses: Array,
    active: Array,
    values: Array,
    causes: Causes,
) -> None:
    """The causes are by lane. The step has been noted."""
    size = values.itemsize
    shape = len(frame.cores), values.shape[1]
    addresses, active, values = (
        np.broadcast_to(each, shape) for each in (addresses, active, values)
    )
    outside = active & ((addresses < view.address) | (addresses >= view.end))
    if outside.any():
        row, lane = np.unravel_index(outside.argmax(), shape)
        start = int(addresses[row, lane])
        _require_inside(frame, op.where, view, start, start + size, int(row))
    index = ((addresses + frame.origins) // size)[active]
    values = values[active]
    ones = UNSIGNED[size].type(int.from_bytes(b"\1" * size, "little"))
    flags: Any = ones
    if (
        causes is not None
        and frame.checks
        and (causes := np.broadcast_to(causes, shape)[active]).any()
    ):
        values = np.where(causes, causes * ones, values)
        flags = (causes == 0) * ones
        frame.is_written = dict.fromkeys(frame.is_written, False)
    frame.data.ravel().view(UNSIGNED[size])[index] = values
    frame.written.ravel().view(UNSIGNED[size])[index] = flags
    _note_elements(frame, AccessKind.VEC_STORE, view, np.where(active, addresses, -1), size)


def _note_elements(
    frame: VectorFrame, side: AccessKind, view: UbView, addresses: Array, size: int
) -> None:
    own = np.where((addresses >= view.address) & (addresses < view.end), addresses, -1)
    if (own == own[0]).all():  # the checks are much quicker with one row for all the cores
        own = own[:1].copy()
    if (high := int(own.max())) >= 0:
        low = int(own[own >= 0].min())
        step = len(frame.steps) - 1
        frame.accesses.append((step, side, view, low, high + size - low, 1, Scattered(own, size)))


def _loaded(
    frame: VectorFrame, op: Instruction, view: UbView, start: int, length: int, grain: int = 1
) -> Register:
    data, causes = read(frame, op.where, view, start, length)
    step = len(frame.steps)
    frame.steps.append((op, lanes.same_lanes, WIDTH, ()))
    frame.accesses.append((step, AccessKind.VEC_LOAD, view, start, length, grain, None))
    return Register(data, causes, step)


def _distributed(data: Array, distribution: int, size: int) -> Array:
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
        registers * WIDTH,
        size,
        WIDTH // 2,
        2 * WIDTH,
        WIDTH // 2,
        WIDTH // 4,
        BLOCK,
        8 * size,
    )[distribution]
    view, start = locate(frame, op.where, pointer, min(length, BLOCK))
    result = _loaded(frame, op, view, start, length, BLOCK if distribution == ONE_BLOCK else size)
    if distribution != NORMAL:
        result.data = _distributed(result.data, distribution, size)
        if result.causes is not None:
            result.causes = _distributed(result.causes, distribution, size).view(np.uint8)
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
    data = source.bytes()
    causes = source.causes
    if distribution == FIRST_ELEMENT:
        _store_bytes(frame, op, view, start, size, source)
        return
    count = data.shape[1] // size
    kept = size // {NORMAL: 1, PACK: 2, PACK4: 4}[distribution]
    if kept < size:
        data = _low_parts(data, size, kept)
        causes = None if causes is None else _low_parts(causes, size, kept)
    step = frame.note(op, stored, mask.extent, mask, source)
    pitch = WIDTH // count
    if mask.is_prefix and not pitch % mask.is_prefix:
        if length := (mask.extent + pitch - 1) // pitch * kept:
            write(
                frame,
                op.where,
                view,
                start,
                data[:, :length],
                None if causes is None else causes[:, :length],
            )
            frame.accesses.append((step, AccessKind.VEC_STORE, view, start, length, 1, None))
        return
    addresses = start + kept * np.arange(count)
    _store_masked(
        frame, op, view, addresses, mask, data.view(UNSIGNED[kept]), by_lane(causes, kept)
    )


def _low_parts(data: Array, size: int, kept: int) -> Array:
    return data.view(UNSIGNED[size]).astype(UNSIGNED[kept]).view(np.uint8)


def _store_masked(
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
    active = mask.data[:, :: WIDTH // count] != 0
    doubtful = mask.lane_causes(count)
    if doubtful is not None and frame.checks:
        active = np.where(doubtful, (addresses >= view.address) & (addresses < view.end), active)
    _write_elements(frame, op, view, addresses, active, values, worst(causes, doubtful))


def _store_bytes(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    start: int,
    length: int,
    source: Register,
    *others: Register,
) -> int:
    """The first bytes of a register. Returns the step."""
    data = source.bytes()
    causes = source.causes
    step = frame.note(op, stored, -(-length * WIDTH // data.shape[1]), source, *others)
    if length:
        write(
            frame,
            op.where,
            view,
            start,
            data[:, :length],
            None if causes is None else causes[:, :length],
        )
        frame.accesses.append((step, AccessKind.VEC_STORE, view, start, length, 1, None))
    return step


# Eight blocks, at a stride or at offsets


def _blocks_on(op: Instruction, mask: Register) -> Array:
    by_block = mask.data.reshape(len(mask.data), -1, BLOCK)
    return np.asarray(by_block[..., :: op.source.size].any(axis=2))


def _load_at(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    blocks: Array,
    mask: Register,
    *others: Register,
) -> Register:
    """A block is read if any lane of it is on."""
    active = _blocks_on(op, mask).repeat(BLOCK // 8, axis=1)
    addresses = (blocks[:, :, None] + np.arange(0, BLOCK, 8)).reshape(len(blocks), -1)
    addresses, active = np.broadcast_arrays(addresses, active)
    return _gathered(frame, op, view, addresses, active, 8, mask, *others)


def _gathered(
    frame: VectorFrame,
    op: Instruction,
    view: UbView,
    addresses: Array,
    active: Array,
    size: int,
    *operands: Register,
) -> Register:
    beyond = active & ((addresses < 0) | (addresses >= frame.data.shape[1]))
    if beyond.any():
        row, lane = np.unravel_index(beyond.argmax(), beyond.shape)
        core = frame.core_at(op.where, int(row))
        core.fail_outside("a gather", view, int(addresses[row, lane]) - view.address, size)
    data, causes = _read_elements(frame, op.where, view, addresses, size, active)
    result = frame.result(op, lanes.active_lanes, WIDTH, data, causes, *operands)
    _note_elements(frame, AccessKind.VEC_LOAD, view, np.where(active, addresses, -1), size)
    return result


def load_blocks(
    frame: VectorFrame, op: Instruction, pointer: int, stride: int, mask: Register
) -> Register:
    view, start = locate(frame, op.where, pointer, BLOCK)
    frame.conflicts += max(0, bank_cycles_for_blocks(stride) - op.rate.interval)
    return _load_at(frame, op, view, start + BLOCK * stride * np.arange(8)[None], mask)


def store_blocks(
    frame: VectorFrame, op: Instruction, pointer: int, stride: int, mask: Register, source: Register
) -> None:
    view, start = locate(frame, op.where, pointer, BLOCK)
    size = op.source.size
    offsets = np.arange(0, WIDTH, size)
    addresses = start + offsets // BLOCK * BLOCK * stride + offsets % BLOCK
    frame.conflicts += max(0, bank_cycles_for_blocks(stride) - op.rate.interval)
    frame.note(op, stored, mask.extent, mask, source)
    values = source.data.view(UNSIGNED[size])
    _store_masked(frame, op, view, addresses, mask, values, by_lane(source.causes, size))


def gather_blocks(
    frame: VectorFrame, op: Instruction, pointer: int, mask: Register, index: Register
) -> Register:
    view, start = locate(frame, op.where, pointer, BLOCK)
    active = _blocks_on(op, mask)
    offsets = _offsets(frame, op, index, 4, active)
    if (offsets % BLOCK * active).any():
        frame.fail(
            op.where,
            "bounds",
            f"an offset of GatherB is no multiple of {BLOCK} B",
            "give it in bytes",
        )
    _count_conflicts(frame, np.where(active, start + offsets, -1), BLOCK)
    return _load_at(frame, op, view, start + offsets, mask, index)


# Elements at indices


def _offsets(
    frame: VectorFrame, op: Instruction, index: Register, size: int, active: Array
) -> Array:
    count = active.shape[1]
    causes = by_lane(index.causes, size)
    frame.require_defined(
        op.where,
        None if causes is None else causes[:, :count],
        active,
        f"makes an address in {op.name}",
    )
    return index.data.view(UNSIGNED[size])[:, :count].astype(np.int64)


def _count_conflicts(frame: VectorFrame, addresses: Array, size: int) -> None:
    frame.conflicts += np.maximum(bank_cycles_for_elements(addresses, size) - 1, 0)


def _indexed(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    mask: Register,
    index: Register,
    index_size: int,
    count: int,
) -> tuple[UbView, Array, Array]:
    """The buffer, and each lane's address and whether it is on."""
    size = op.source.size
    if index.bytes().shape[1] < count * index_size:
        summary = (
            f"`{op.name}` of {op.source.name} by indices of {8 * index_size} bits is not supported"
        )
        frame.fail(op.where, "compile", summary, "give it an index for each of its lanes")
    view, start = locate(frame, op.where, pointer, size)
    active = mask.data[:, :: WIDTH // count] != 0
    frame.require_defined(op.where, mask.lane_causes(count), None, f"is in the mask of {op.name}")
    addresses, active = np.broadcast_arrays(
        start + size * _offsets(frame, op, index, index_size, active), active
    )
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
    """Bytes are extended with zeros to 16 bits."""
    size = op.source.size
    lane = max(op.source.size, 2)
    view, addresses, active = _indexed(
        frame, op, pointer, mask, index, index_size, registers * WIDTH // lane
    )
    result = _gathered(frame, op, view, addresses, active, size, mask, index)
    frame.steps[-1] = op, lanes.active_lanes, mask.extent, (mask.maker, index.maker)
    if lane > size:
        result.data = result.data.astype(np.uint16)
        result.causes = (
            None if result.causes is None else result.causes.astype(np.uint16).view(np.uint8)
        )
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
    """Of bytes, only those in even lanes are stored."""
    size = op.source.size
    taken = slice(None, None, 2 if size == 1 else 1)
    values = source.data.view(UNSIGNED[size])[:, taken]
    causes = by_lane(source.causes, size)
    view, addresses, active = _indexed(frame, op, pointer, mask, index, index_size, values.shape[1])
    frame.note(op, stored, mask.extent, mask, index, source)
    _write_elements(
        frame, op, view, addresses, active, values, None if causes is None else causes[:, taken]
    )
    if frame.checks:  # of two values for one address, the chip keeps either
        after, lost = _read_elements(frame, op.where, view, addresses, size, active)
        differs = active & (after.view(UNSIGNED[size]) != values)
        for each in (by_lane(lost, size), None if causes is None else causes[:, taken]):
            differs = differs if each is None else differs & (each == 0)
        if differs.any():
            row, lane = np.unravel_index(differs.argmax(), differs.shape)
            place = element_at(view, int(np.broadcast_to(addresses, differs.shape)[row, lane]))
            summary = f"two lanes of a Scatter write different values to {place}"
            frame.core_at(op.where, int(row)).fail("pipeline", summary, "make the indices distinct")


# Unaligned access. Its register carries 32 B from one instruction to the next. Here it only knows
# the address at which the next must go on, which `data` holds.


def _going_on_at(address: Any, step: int) -> Register:
    return Register(np.reshape(address, (-1, 1)), None, step)


def prime(frame: VectorFrame, op: Instruction, pointer: int) -> Register:
    _, start = locate(frame, op.where, pointer, 1)
    return _going_on_at(start, frame.note(op, stored, 0))


def load_unaligned(
    frame: VectorFrame, op: Instruction, pointer: int, registers: int, state: Register
) -> Register:
    """The prelude primes the state for the next load, at no cost."""
    view, start = locate(frame, op.where, pointer, op.source.size)
    if start % BLOCK and (state.causes is not None or state.data[0, 0] // BLOCK != start // BLOCK):
        summary = f"LoadUnAlign at {element_at(view, start)} takes its first bytes "
        summary += "from a register that does not hold them"
        frame.fail(op.where, "pipeline", summary, "call LoadUnAlignPre with this address first")
    return _loaded(frame, op, view, start, registers * WIDTH, op.source.size)


def _continue_store(frame: VectorFrame, op: Instruction, state: Register, start: Any) -> None:
    if (where := frame.held.pop(state.maker, None)) is None:
        return
    is_lost = (state.data[:, 0] % BLOCK != 0) & (state.data[:, 0] != start)
    if is_lost.any():
        summary = (
            f"{op.name} does not go on where the last StoreUnAlign ended, whose last bytes are lost"
        )
        frame.core_at(op.where, int(is_lost.argmax())).fail(
            "pipeline", summary, "call StoreUnAlignPost before you move elsewhere", where
        )


def _hold(frame: VectorFrame, op: Instruction, end: Any, step: int) -> Register:
    if np.any(end % BLOCK):
        frame.held[step] = op.where
    return _going_on_at(end, step)


def store_unaligned(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    length: int,
    state: Register,
    source: Register,
) -> Register:
    view, start = locate(frame, op.where, pointer, op.source.size)
    if length > source.bytes().shape[1]:
        frame.core_at(op.where).require_within(
            "the bytes of a StoreUnAlign", length, source.bytes().shape[1]
        )
    _continue_store(frame, op, state, start)
    if not length and state.causes is not None:
        return state
    return _hold(frame, op, start + length, _store_bytes(frame, op, view, start, length, source))


def store_squeezed(
    frame: VectorFrame,
    op: Instruction,
    pointer: int,
    advances: bool,
    state: Register,
    source: Register,
) -> Register:
    """What the last Squeeze has left, at the offset in the register AR."""
    view, base = locate(frame, op.where, pointer, op.source.size)
    if (lengths := frame.squeezed) is None:
        remedy = "let Squeeze with STORE_REG and StoreUnAlign take turns"
        frame.fail(op.where, "pipeline", "this StoreUnAlign has no Squeeze before it", remedy)
    frame.squeezed, size = None, op.source.size
    starts = base + np.array([each.address for each in frame.settings])
    _continue_store(frame, op, state, starts)
    step = frame.note(op, stored, WIDTH, source)
    offsets = np.arange(0, WIDTH, size)
    values = source.data.view(UNSIGNED[size])
    causes = by_lane(source.causes, size)
    _write_elements(
        frame, op, view, starts[:, None] + offsets, offsets < lengths[:, None], values, causes
    )
    for settings, length in zip(frame.settings, lengths.tolist() if advances else ()):
        settings.address += length
    return _hold(frame, op, starts + lengths, step)


def flush_store(frame: VectorFrame, op: Instruction, state: Register) -> None:
    frame.held.pop(state.maker, None)
    frame.note(op, stored, 0)


def go_on(frame: VectorFrame, op: Instruction, pointer: int) -> Register:
    return _going_on_at(locate(frame, op.where, pointer, 1)[1], -1)


def clear_address(frame: VectorFrame, op: Instruction) -> None:
    for settings in frame.settings:
        settings.address = 0


# Masks, which take a bit for each of their bytes here


def load_mask(frame: VectorFrame, op: Instruction, pointer: int, distribution: int) -> Register:
    length = (32, 16, 64)[distribution]
    view, start = locate(frame, op.where, pointer, min(length, BLOCK))
    result = _loaded(frame, op, view, start, length)
    given = lanes.unpacked_bits(result.data, result.causes)
    index = np.arange(WIDTH) * length // 32
    result.data = given[0].take(index, axis=1)
    result.causes = None if given[1] is None else given[1].take(index, axis=1)
    return result


def store_mask(
    frame: VectorFrame, op: Instruction, pointer: int, is_packed: bool, mask: Register
) -> None:
    step = 1 + is_packed
    view, start = locate(frame, op.where, pointer, BLOCK // step)
    data, causes = lanes.packed_bits(mask.data[:, ::step], mask.lane_causes(WIDTH // step))
    _store_bytes(frame, op, view, start, BLOCK // step, Register(data, causes, mask.maker))


def ordering(needed: int, extent: int) -> Sequence[int]:
    """Marks the step of a barrier."""
    return ()


def barrier(frame: VectorFrame, op: Instruction, earlier: int, later: int) -> None:
    """Each operand has a bit for every `AccessKind`."""
    frame.steps.append((op, ordering, earlier << len(AccessKind) | later, ()))
