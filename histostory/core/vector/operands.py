"""The operands of a memory-based call: which elements of a tensor it reads or writes.

A call takes a count of adjacent elements, or a mask, repeats and strides. A repeat has as many
lanes as 256 B of its widest type. Block b of repeat r lies r × repeat stride + b × block stride
blocks on. Either way, the values come as one flat array of the lanes that are on.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from histostory.core.core import Core, Operand
from histostory.core.spans import BLOCK, ByteSet, Footprint, Span, covered, footprints
from histostory.core.ub import UbView
from histostory.core.vector import undefined
from histostory.core.vector.elements import UNSIGNED
from histostory.core.vector.undefined import Causes, by_lane, worst
from histostory.ir.types import Array, ceil_div

# Of an address in UB, bits 5 to 7 are the bank group, and bit 8 the bank within it. In a cycle a
# bank serves one access, and a group one access of each instruction. Reads of one address merge.
_GROUPS = 8
_SUBBANK_BYTES = 8
_SUBBANKS = 64


class Strides(NamedTuple):
    """In blocks of 32 B."""

    block: int
    repeat: int


class Walk(NamedTuple):
    """The lanes that a call visits. They are numbered through all its repeats."""

    lanes: int  # in a repeat
    length: int  # up to the last that may be on
    mask: int | None = None  # a bit for each lane of a repeat; None if all are on
    strides: tuple[Strides, ...] = ()  # the destination's and then each source's; none if adjacent

    @property
    def repeats(self) -> int:
        return ceil_div(self.length, self.lanes)

    @property
    def positions(self) -> Array:
        """The lanes that are on."""
        return _positions(self.lanes, self.length, self.mask)


@lru_cache(256)
def _positions(lanes: int, count: int, mask: int | None) -> Array:
    if mask is None:
        return np.arange(count)
    return np.flatnonzero(np.resize([mask >> lane & 1 for lane in range(lanes)], count))


class UbOperand(NamedTuple):
    """Some elements in UB."""

    view: UbView
    size: int
    elements: slice | Array  # their numbers among all of that size in UB
    footprint: Footprint | None  # of those that lie in the buffer
    cycles: int = 1  # that the banks take for a repeat
    outside: Array | None = None  # which of a source's elements lie beyond the buffer

    @property
    def addresses(self) -> Array:
        index = self.elements
        return (
            np.arange(index.start, index.stop) if isinstance(index, slice) else index
        ) * self.size

    def part(self, chosen: Array) -> "UbOperand":
        outside = None if self.outside is None else self.outside[chosen]
        return self._replace(elements=self.addresses[chosen] // self.size, outside=outside)


def address_of(core: Core, name: str, pointer: int) -> int:
    view = core.view_at(pointer, name)
    return view.address + pointer - view.base


def adjacent(
    core: Core,
    name: str,
    pointer: int,
    count: int,
    size: int,
    is_written: bool,
    alignment: int = BLOCK,
) -> UbOperand:
    view = core.view_at(pointer, name)
    start = view.address + pointer - view.base
    if start % alignment or start < view.address or start + count * size > view.end:
        if not is_written and not start % alignment:
            return at_offsets(core, name, pointer, np.arange(count) * size, size, False, alignment)
        core.in_ub(name, pointer, count * size, (), alignment)  # which words the fault
    return UbOperand(
        view,
        size,
        slice(start // size, start // size + count),
        Span(start, count * size) if count else None,
    )


def at_offsets(
    core: Core,
    name: str,
    pointer: int,
    offsets: Array,
    size: int,
    is_written: bool,
    alignment: int = BLOCK,
    footprint: Footprint | None = None,
) -> UbOperand:
    """The offsets are in bytes. `footprint` is theirs, if that is known already."""
    view = core.view_at(pointer, name)
    start = view.address + pointer - view.base
    if start % alignment:
        core.in_ub(name, pointer, 0, (), alignment)
    addresses = start + offsets
    if footprint and view.address <= start + footprint.start and start + footprint.stop <= view.end:
        return UbOperand(view, size, addresses // size, _moved(footprint, start))
    outside = (addresses < view.address) | (addresses >= view.end)
    is_beyond_ub = (addresses < 0) | (addresses >= len(core.data))
    if (outside if is_written else is_beyond_ub).any():
        low = int(addresses.min())
        core.fail_outside(name, view, low - view.address, int(addresses.max()) + size - low)
    footprint = _footprint(addresses[~outside], size)
    return UbOperand(
        view, size, addresses // size, footprint, 1, outside if outside.any() else None
    )


def _footprint(addresses: Array, size: int) -> Footprint | None:
    if not len(addresses):
        return None
    low = int(addresses.min())
    high = int(addresses.max()) + size
    return footprints(covered(addresses, addresses + size, low, high)[None], low)[0]


def _moved(footprint: Footprint, distance: int) -> Footprint:
    if isinstance(footprint, Span):
        return footprint._replace(start=footprint.start + distance)
    return ByteSet((np.frombuffer(footprint.edges, np.int64) + distance).tobytes())


@lru_cache(256)
def _strided(walk: Walk, size: int, strides: Strides) -> tuple[Array, Footprint | None, int]:
    repeat, lane = np.divmod(walk.positions, walk.lanes)
    block, byte = np.divmod(lane * size, BLOCK)
    offsets = (repeat * strides.repeat + block * strides.block) * BLOCK + byte
    cycles = 1 if strides.block == 1 else max(2, bank_cycles_for_blocks(strides.block))
    return offsets, _footprint(offsets, size), cycles


def along(
    core: Core,
    name: str,
    pointer: int,
    walk: Walk,
    size: int,
    operand: int,
    is_written: bool = False,
) -> UbOperand:
    """`operand` says which of the walk's strides are this tensor's."""
    if not walk.strides:
        return adjacent(core, name, pointer, walk.length, size, is_written)
    if (
        is_written
        and not walk.strides[operand].block
        and (walk.positions % walk.lanes * size >= BLOCK).any()
    ):
        core.fail(
            "bounds", f"the destination of {name} has a block stride of 0", "make it at least 1"
        )
    offsets, footprint, cycles = _strided(walk._replace(strides=()), size, walk.strides[operand])
    return at_offsets(core, name, pointer, offsets, size, is_written, BLOCK, footprint)._replace(
        cycles=cycles
    )


def read(core: Core, place: UbOperand) -> tuple[Array, Causes]:
    """The elements' bits, and by lane the causes of those that are undefined."""
    view, size, index, footprint, _, outside = place
    values = core.data.view(UNSIGNED[size])[index]
    if not core.hazards or (
        type(footprint) is Span and outside is None and core.first_undefined(footprint) is None
    ):
        return values, None
    written = core.written.view(UNSIGNED[size])[index]
    causes = by_lane(undefined.found_in(values.view(np.uint8), written.view(bool)), size)
    if outside is not None:
        cause = core.overrun(view, int(place.addresses[outside][0]))
        causes = worst(causes, outside * np.uint8(cause))
    return values, causes


def write(core: Core, place: UbOperand, values: Array, causes: Causes = None) -> None:
    bits = UNSIGNED[place.size]
    ones = bits.type(int.from_bytes(b"\1" * place.size, "little"))
    values = values.view(bits)
    if causes is None:
        core.data.view(bits)[place.elements] = values
        core.written.view(bits)[place.elements] = ones
    else:
        core.data.view(bits)[place.elements] = np.where(causes, causes * ones, values)
        core.written.view(bits)[place.elements] = (causes == 0) * ones


def offsets_at(
    core: Core, name: str, pointer: int, positions: Array, multiple: int
) -> tuple[UbOperand, Array]:
    """Some elements of a tensor of offsets in bytes."""
    place = at_offsets(core, name, pointer, 4 * positions, 4, False)
    offsets, causes = read(core, place)
    if causes is not None and causes.any():
        undefined.fail(core, int(causes.max()), f"makes an address in {name}")
    if (offsets % multiple).any():
        misaligned = offsets[offsets % multiple != 0][0]
        summary = f"an offset of {name} is {misaligned:,}, no multiple of {multiple} B"
        core.fail("bounds", summary, "give the offsets in bytes")
    return place, offsets.astype(np.int64)


def in_every_lane(walk: Walk, values: Array, filler: Array | int = 0) -> Array:
    """From the lanes that are on to all of them, as [repeat, lane]."""
    if len(values) == walk.repeats * walk.lanes:
        return values.reshape(-1, walk.lanes)
    grid = np.full(walk.repeats * walk.lanes, filler, values.dtype)
    grid[walk.positions] = values
    return grid.reshape(-1, walk.lanes)


def uses(places: list[UbOperand]) -> list[Operand]:
    return [Operand(each.view, each.footprint) for each in places if each.footprint]


def meet(a: UbOperand, b: UbOperand) -> bool:
    """Whether their ranges do."""
    first = a.footprint
    second = b.footprint
    return bool(first and second and first.start < second.stop and second.start < first.stop)


def require_apart(core: Core, name: str, target: UbOperand, source: UbOperand) -> None:
    if meet(target, source):
        marks = np.zeros(len(core.data), bool)
        for byte in range(target.size):
            marks[target.addresses + byte] = True
        if any(marks[source.addresses + byte].any() for byte in range(source.size)):
            core.fail(
                "pipeline",
                f"the destination of {name} overlaps its source",
                "write to another place",
            )


def feeds_itself(core: Core, name: str, walk: Walk, target: UbOperand, source: UbOperand) -> bool:
    """Whether each repeat works in place on the result of the one before it.

    Any other way in which a result can land on what is still to be read is a fault.
    """
    if not meet(target, source):
        return False
    is_alike = target.size == source.size
    if is_alike and isinstance(target.elements, slice) and isinstance(source.elements, slice):
        # A source that is a whole repeat ahead is read before the results catch up with it.
        if 0 != source.elements.start - target.elements.start < min(walk.lanes, walk.length):
            _fail_overlap(core, name)
        return False
    written = target.addresses
    read_from = source.addresses
    if is_alike and np.array_equal(written, read_from):
        return len(np.unique(written)) < len(written)
    repeats = walk.positions // walk.lanes
    unit = min(target.size, source.size)
    first_written = np.full(len(core.data) // unit, walk.repeats)
    for step in range(target.size // unit):
        first_written[written[::-1] // unit + step] = repeats[::-1]
    for step in range(source.size // unit):
        earliest = first_written[read_from // unit + step]
        if (earliest < repeats).any() or (
            is_alike and ((earliest == repeats) & (written != read_from)).any()
        ):
            _fail_overlap(core, name)
    return False


def _fail_overlap(core: Core, name: str) -> None:
    remedy = "let them be the same elements, or have none in common"
    core.fail("pipeline", f"the destination of {name} partly overlaps a source", remedy)


def _most_in_one(places: Array, count: int) -> Array:
    """For each row, the most different places that share one of `count` banks. -1 is no place."""
    ordered = np.sort(places, axis=-1)
    is_new = np.diff(ordered, axis=-1, prepend=-1) != 0
    banks = ordered % count + count * np.arange(len(places))[:, None]
    return np.asarray(
        np.bincount(banks[is_new], minlength=count * len(places)).reshape(-1, count).max(1)
    )


@lru_cache(256)
def bank_cycles_for_blocks(stride: int) -> int:
    """Of eight blocks at a stride, which is in blocks."""
    return int(_most_in_one(np.arange(8)[None] * stride, _GROUPS)[0])


def bank_cycles_for_elements(addresses: Array, size: int) -> Array:
    """For each row of a gather or a scatter. Elements conflict by subbank, and blocks by group."""
    if size == BLOCK:
        return _most_in_one(addresses // BLOCK, _GROUPS)
    return _most_in_one(addresses // _SUBBANK_BYTES, _SUBBANKS)
