"""The operands of a memory-based call: which elements of a tensor it reads or writes.

A call takes a count of contiguous elements, or a mask, repeats and strides. A repeat has as many
lanes as 256 B of its widest type. Block b of repeat r lies r × repeat stride + b × block stride
blocks from the start. So two repeats of floats with a mask of 10 lanes and the strides (1, 8) take
the elements 0 to 9 and 64 to 73. Either way, the values come as a flat array of the active lanes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from histostory.core.core import Core, UbRegion
from histostory.core.spans import BLOCK, ByteSet, Footprint, Span, coverage_mask, footprints
from histostory.core.ub import UbView
from histostory.core.vector import undefined
from histostory.core.vector.elements import UNSIGNED
from histostory.core.vector.undefined import BYTE_ONES, Causes, by_lane, worst
from histostory.ir.types import Array, ceil_div

# Of an address in UB, bits 5 to 7 are the bank group, and bit 8 the bank within it. In a cycle a
# bank serves one access, and a group one access of each instruction. Reads of one address merge.
_GROUPS = 8
_SUBBANK_BYTES = 8
_SUBBANKS = 64


class Strides(NamedTuple):
    """The distances from block to block and from repeat to repeat, in blocks of 32 B."""

    block: int
    repeat: int


class Walk(NamedTuple):
    """The iteration space of a call: its lanes, which are numbered through all its repeats."""

    lanes: int  # in a repeat
    length: int  # the lanes in all, including those that are off
    mask: int | None = None  # a bit for each lane of a repeat; None if all are on
    strides: tuple[Strides, ...] = ()  # the destination's, then each source's; none with a count

    @property
    def repeats(self) -> int:
        return ceil_div(self.length, self.lanes)

    @property
    def positions(self) -> Array:
        """The numbers of the lanes that are on."""
        return _positions(self.lanes, self.length, self.mask)


@lru_cache(256)
def _positions(lanes: int, count: int, mask: int | None) -> Array:
    if mask is None:
        return np.arange(count)
    return np.flatnonzero(np.resize([mask >> lane & 1 for lane in range(lanes)], count))


class UbOperand(NamedTuple):
    """The elements of one tensor that a call reads or writes."""

    view: UbView
    size: int
    elements: slice | Array  # their numbers among all of that size in UB
    footprint: Footprint | None  # of those that lie in the buffer
    cycles: int = 1  # that the banks take for a repeat
    outside: Array | None = None  # which of a source's elements lie beyond the buffer

    @property
    def addresses(self) -> Array:
        index = self.elements
        numbers = np.arange(index.start, index.stop) if isinstance(index, slice) else index
        return numbers * self.size

    def subset(self, chosen: Array) -> "UbOperand":
        outside = None if self.outside is None else self.outside[chosen]
        return self._replace(elements=self.addresses[chosen] // self.size, outside=outside)


def address_of(core: Core, name: str, pointer: int) -> int:
    view = core.view_at(pointer, name)
    return view.address + pointer - view.base


def locate_range(
    core: Core,
    name: str,
    pointer: int,
    count: int,
    size: int,
    *,
    writes: bool = False,
    alignment: int = BLOCK,
) -> UbOperand:
    """Locates contiguous elements. A source may run beyond its buffer, but a destination not."""
    view = core.view_at(pointer, name)
    start = view.address + pointer - view.base
    if start % alignment or start < view.address or start + count * size > view.end:
        if not writes and not start % alignment:
            offsets = np.arange(count) * size
            return locate_offsets(core, name, pointer, offsets, size, alignment=alignment)
        core.locate_in_ub(name, pointer, count * size, (), alignment)  # this raises the fault
    footprint = Span(start, count * size) if count else None
    return UbOperand(view, size, slice(start // size, start // size + count), footprint)


def locate_offsets(
    core: Core,
    name: str,
    pointer: int,
    offsets: Array,
    size: int,
    *,
    writes: bool = False,
    alignment: int = BLOCK,
    footprint: Footprint | None = None,
) -> UbOperand:
    """Locates the elements at offsets in bytes. `footprint` is the offsets', if it is known."""
    view = core.view_at(pointer, name)
    start = view.address + pointer - view.base
    if start % alignment:
        core.locate_in_ub(name, pointer, 0, (), alignment)  # this raises the fault
    addresses = start + offsets
    if footprint and view.address <= start + footprint.start and start + footprint.stop <= view.end:
        return UbOperand(view, size, addresses // size, _shift_footprint(footprint, start))
    outside = (addresses < view.address) | (addresses >= view.end)
    is_beyond_ub = (addresses < 0) | (addresses >= len(core.data))
    if (outside if writes else is_beyond_ub).any():
        low = int(addresses.min())
        core.fail_outside(name, view, low - view.address, int(addresses.max()) + size - low)
    footprint = _footprint(addresses[~outside], size)
    overruns = outside if outside.any() else None
    return UbOperand(view, size, addresses // size, footprint, outside=overruns)


def _footprint(addresses: Array, size: int) -> Footprint | None:
    if not len(addresses):
        return None
    low = int(addresses.min())
    high = int(addresses.max()) + size
    return footprints(coverage_mask(addresses, addresses + size, low, high)[None], low)[0]


def _shift_footprint(footprint: Footprint, distance: int) -> Footprint:
    if isinstance(footprint, Span):
        return footprint._replace(start=footprint.start + distance)
    return ByteSet((np.frombuffer(footprint.edges, np.int64) + distance).tobytes())


@lru_cache(256)
def _layout(walk: Walk, size: int, strides: Strides) -> tuple[Array, Footprint | None, int]:
    """Returns the active lanes' offsets, their footprint, and the banks' cycles for a repeat."""
    repeat, lane = np.divmod(walk.positions, walk.lanes)
    block, byte = np.divmod(lane * size, BLOCK)
    offsets = (repeat * strides.repeat + block * strides.block) * BLOCK + byte
    cycles = 1 if strides.block == 1 else max(2, bank_cycles_for_blocks(strides.block))
    return offsets, _footprint(offsets, size), cycles


def locate_source(
    core: Core, name: str, pointer: int, walk: Walk, size: int, number: int = 1
) -> UbOperand:
    """Locates the elements that a walk reads. `number` picks this tensor's strides."""
    if not walk.strides:
        return locate_range(core, name, pointer, walk.length, size)
    offsets, footprint, cycles = _layout(walk._replace(strides=()), size, walk.strides[number])
    operand = locate_offsets(core, name, pointer, offsets, size, footprint=footprint)
    return operand._replace(cycles=cycles)


def locate_target(core: Core, name: str, pointer: int, walk: Walk, size: int) -> UbOperand:
    if not walk.strides:
        return locate_range(core, name, pointer, walk.length, size, writes=True)
    strides = walk.strides[0]
    # A stride of 0 is harmless if only the first block of each repeat has active lanes.
    if not strides.block and (walk.positions % walk.lanes * size >= BLOCK).any():
        summary = f"the destination of {name} has a block stride of 0"
        core.fail("bounds", summary, "make it at least 1")
    offsets, footprint, cycles = _layout(walk._replace(strides=()), size, strides)
    operand = locate_offsets(core, name, pointer, offsets, size, writes=True, footprint=footprint)
    return operand._replace(cycles=cycles)


def read(core: Core, place: UbOperand) -> tuple[Array, Causes]:
    """Returns the elements' bits, and by lane the causes of those that are undefined."""
    view, size, index, footprint, _, outside = place
    values = core.data.view(UNSIGNED[size])[index]
    if not core.hazards:  # the checks are off
        return values, None
    if type(footprint) is Span and outside is None and core.first_undefined(footprint) is None:
        return values, None
    written = core.written.view(UNSIGNED[size])[index]
    causes = by_lane(undefined.causes_in_ub(values.view(np.uint8), written.view(bool)), size)
    if outside is not None:
        cause = core.overrun_cause(view, int(place.addresses[outside][0]))
        causes = worst(causes, outside * np.uint8(cause))
    return values, causes


def write(core: Core, place: UbOperand, values: Array, causes: Causes = None) -> None:
    bits = UNSIGNED[place.size]
    ones = BYTE_ONES[place.size]
    values = values.view(bits)
    if causes is None:
        core.data.view(bits)[place.elements] = values
        core.written.view(bits)[place.elements] = ones
    else:
        core.data.view(bits)[place.elements] = np.where(causes, causes * ones, values)
        core.written.view(bits)[place.elements] = (causes == 0) * ones


def read_offsets(
    core: Core, name: str, pointer: int, positions: Array, multiple: int
) -> tuple[UbOperand, Array]:
    """Reads from a tensor of offsets in bytes, which must be defined and aligned."""
    place = locate_offsets(core, name, pointer, 4 * positions, 4)
    offsets, causes = read(core, place)
    undefined.require_defined(core, causes, f"makes an address in {name}")
    if (offsets % multiple).any():
        misaligned = offsets[offsets % multiple != 0][0]
        summary = f"an offset of {name} is {misaligned:,}, no multiple of {multiple} B"
        core.fail("bounds", summary, "give the offsets in bytes")
    return place, offsets.astype(np.int64)


def expand_lanes(walk: Walk, values: Array, filler: Array | int = 0) -> Array:
    """Lays the active lanes' values out as [repeat, lane], with `filler` in those that are off."""
    if len(values) == walk.repeats * walk.lanes:
        return values.reshape(-1, walk.lanes)
    grid = np.full(walk.repeats * walk.lanes, filler, values.dtype)
    grid[walk.positions] = values
    return grid.reshape(-1, walk.lanes)


def hazard_operands(places: list[UbOperand]) -> list[UbRegion]:
    return [UbRegion(each.view, each.footprint) for each in places if each.footprint]


def _ranges_overlap(a: UbOperand, b: UbOperand) -> bool:
    first = a.footprint
    second = b.footprint
    return bool(first and second and first.start < second.stop and second.start < first.stop)


def require_apart(core: Core, name: str, target: UbOperand, source: UbOperand) -> None:
    if not _ranges_overlap(target, source):
        return
    is_written = np.zeros(len(core.data), bool)
    for byte in range(target.size):
        is_written[target.addresses + byte] = True
    if any(is_written[source.addresses + byte].any() for byte in range(source.size)):
        summary = f"the destination of {name} overlaps its source"
        core.fail("pipeline", summary, "write to another place")


def check_overlap(core: Core, name: str, walk: Walk, target: UbOperand, source: UbOperand) -> bool:
    """Returns whether a repeat works in place on an earlier one's result, as an accumulator does.

    Any other way in which a result can land on what is still to be read is a fault.
    """
    if not _ranges_overlap(target, source):
        return False
    is_same_size = target.size == source.size
    if is_same_size and isinstance(target.elements, slice) and isinstance(source.elements, slice):
        # A source that is a whole repeat ahead is read before the results catch up with it.
        lead = source.elements.start - target.elements.start
        if lead != 0 and lead < min(walk.lanes, walk.length):
            _fail_overlap(core, name)
        return False
    written = target.addresses
    read_from = source.addresses
    if is_same_size and np.array_equal(written, read_from):
        return len(np.unique(written)) < len(written)
    repeats = walk.positions // walk.lanes
    unit = min(target.size, source.size)
    # This is the first repeat that writes each unit of UB. Of equal indices, NumPy keeps the last.
    first_written = np.full(len(core.data) // unit, walk.repeats)
    for step in range(target.size // unit):
        first_written[written[::-1] // unit + step] = repeats[::-1]
    for step in range(source.size // unit):
        earliest = first_written[read_from // unit + step]
        is_clobbered = earliest < repeats
        if is_same_size:  # then another lane of the same repeat must not write it either
            is_clobbered |= (earliest == repeats) & (written != read_from)
        if is_clobbered.any():
            _fail_overlap(core, name)
    return False


def _fail_overlap(core: Core, name: str) -> None:
    remedy = "let them be the same elements, or have none in common"
    core.fail("pipeline", f"the destination of {name} partly overlaps a source", remedy)


def _conflict_degree(places: Array, count: int) -> Array:
    """Returns each row's most distinct places in any one of `count` banks. -1 is no place."""
    ordered = np.sort(places, axis=-1)
    is_new = np.diff(ordered, axis=-1, prepend=-1) != 0
    banks = ordered % count + count * np.arange(len(places))[:, None]  # each row has its own
    per_bank = np.bincount(banks[is_new], minlength=count * len(places)).reshape(-1, count)
    return np.asarray(per_bank.max(axis=1))


@lru_cache(256)
def bank_cycles_for_blocks(stride: int) -> int:
    """Returns the cycles that the banks take for eight blocks that are `stride` blocks apart."""
    return int(_conflict_degree(np.arange(8)[None] * stride, _GROUPS)[0])


def bank_cycles_for_elements(addresses: Array, size: int) -> Array:
    """Returns the banks' cycles for each row. Elements conflict by subbank, and blocks by group."""
    if size == BLOCK:
        return _conflict_degree(addresses // BLOCK, _GROUPS)
    return _conflict_degree(addresses // _SUBBANK_BYTES, _SUBBANKS)
