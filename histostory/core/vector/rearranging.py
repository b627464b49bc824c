"""The shapes of the memory-based calls that only move elements."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from histostory.core.core import element_at
from histostory.core.spans import BLOCK
from histostory.core.vector import operands
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import (
    Strides,
    UbOperand,
    Walk,
    bank_cycles_for_elements,
    locate_offsets,
    locate_range,
    locate_source,
    locate_target,
    read_offsets,
)
from histostory.core.vector.table import SCATTERED_LOAD
from histostory.core.vector.undefined import Causes, or_zeros
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import INT64, UINT32, Array, ceil_div, round_up

_LIST = 16  # blocks that TransDataTo5HD takes in a repeat
_WORD = 8  # a block is gathered as words of this many bytes


def _move(
    unit: VectorUnit,
    op: Instruction,
    targets: list[UbOperand],
    sources: list[UbOperand],
    arrange: Callable[..., Iterable[Array]] = lambda values: [values],
    indices: Sequence[UbOperand] = (),
    may_overlap: bool = False,
) -> None:
    """`arrange` makes an array for each target from one for each source. It moves causes too."""
    core = unit.core
    if not may_overlap:
        for target, source in itertools.product(targets, sources):
            operands.require_apart(core, op.name, target, source)
    bits, causes = zip(*(operands.read(core, each) for each in sources))
    values = [np.array(each).ravel() for each in arrange(*bits)]
    target_causes: Sequence[Causes] = [None] * len(targets)
    if any(each is not None for each in causes):
        source_causes = map(or_zeros, causes, map(len, bits))
        target_causes = [np.array(each).ravel() for each in arrange(*source_causes)]
    unit.issue(op, ceil_div(values[0].nbytes, WIDTH), [*sources, *indices], targets)
    for number, target in enumerate(targets):
        operands.write(core, target, values[number], target_causes[number])


def _locate_scattered(
    unit: VectorUnit, op: Instruction, pointer: int, offsets: Array, walk: Walk, *, writes: bool
) -> UbOperand:
    """Locates the elements of a gather or a scatter, with the mean conflicts of its repeats."""
    size = op.source.size
    core = unit.core
    place = locate_offsets(core, op.name, pointer, offsets, size, writes=writes, alignment=size)
    padded = np.full(round_up(len(offsets), walk.lanes), -1)
    padded[: len(offsets)] = place.addresses
    cycles = bank_cycles_for_elements(padded.reshape(-1, walk.lanes), size)
    return place._replace(cycles=SCATTERED_LOAD.interval + round(float(cycles.mean())) - 1)


def gather(unit: VectorUnit, op: Instruction, count: int, to: int, source: int, index: int) -> None:
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    index_place, offsets = read_offsets(unit.core, op.name, index, walk.positions, op.source.size)
    target = locate_target(unit.core, op.name, to, walk, op.source.size)
    origin = _locate_scattered(unit, op, source, offsets, walk, writes=False)
    _move(unit, op, [target], [origin], indices=[index_place])


def scatter(
    unit: VectorUnit, op: Instruction, count: int, to: int, source: int, index: int
) -> None:
    core = unit.core
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    index_place, offsets = read_offsets(core, op.name, index, walk.positions, op.source.size)
    target = _locate_scattered(unit, op, to, offsets, walk, writes=True)
    origin = locate_source(core, op.name, source, walk, op.source.size)
    _move(unit, op, [target], [origin], indices=[index_place])
    # Of two values for one address the chip keeps either. Reading back shows a lane that lost.
    differs = operands.read(core, target)[0] != operands.read(core, origin)[0]
    if core.hazards and differs.any():
        place = element_at(target.view, int(target.addresses[differs][0]))
        summary = f"two lanes of a Scatter write different values to {place}"
        core.fail("pipeline", summary, "make the offsets distinct")


def _target_blocks(
    unit: VectorUnit, op: Instruction, to: int, repeats: int, strides: Strides, size: int
) -> UbOperand:
    walk = Walk(WIDTH // size, repeats * WIDTH // size, None, (strides,))
    return locate_target(unit.core, op.name, to, walk, size)


def gather_blocks(
    unit: VectorUnit, op: Instruction, to: int, source: int, index: int, repeats: int, *strides: int
) -> None:
    if not repeats:
        return
    block_stride, repeat_stride = strides
    index_place, offsets = read_offsets(unit.core, op.name, index, np.arange(8 * repeats), BLOCK)
    words = (offsets[:, None] + np.arange(0, BLOCK, _WORD)).ravel()
    origin = locate_offsets(unit.core, op.name, source, words, _WORD)
    origin = origin._replace(cycles=op.rate.interval)
    target = _target_blocks(unit, op, to, repeats, Strides(block_stride or 1, repeat_stride), _WORD)
    _move(unit, op, [target], [origin], indices=[index_place])


def blocks_of_one(
    unit: VectorUnit, op: Instruction, to: int, source: int, repeats: int, *strides: int
) -> None:
    """In each repeat of Brcb, each of eight elements fills a block."""
    if not repeats:
        return
    size = op.source.size
    alignment = min(8 * size, BLOCK)
    origin = locate_range(unit.core, op.name, source, 8 * repeats, size, alignment=alignment)
    target = _target_blocks(unit, op, to, repeats, Strides(*strides), size)
    _move(unit, op, [target], [origin], lambda each: [each.repeat(BLOCK // size)])


def _locate_ranges(
    unit: VectorUnit, op: Instruction, pointers: Sequence[int], count: int, *, writes: bool = False
) -> list[UbOperand]:
    size = op.source.size
    return [locate_range(unit.core, op.name, each, count, size, writes=writes) for each in pointers]


def _require_even(unit: VectorUnit, op: Instruction, count: int) -> None:
    if count % 2 or count < 0:
        unit.core.fail("bounds", f"the count of {op.name} is {count:,}, and must be even")


def interleave(unit: VectorUnit, op: Instruction, count: int, *pointers: int) -> None:
    """The pointers are two targets and then two sources, each of `count` elements."""
    _require_even(unit, op, count)
    targets = _locate_ranges(unit, op, pointers[:2], count, writes=True)
    sources = _locate_ranges(unit, op, pointers[2:], count)
    _move(unit, op, targets, sources, lambda a, b: np.stack([a, b], axis=1).reshape(2, -1))


def deinterleave(unit: VectorUnit, op: Instruction, count: int, *pointers: int) -> None:
    """The pointers are two targets, and then one or two sources of `count` elements each."""
    _require_even(unit, op, count)
    sources = _locate_ranges(unit, op, pointers[2:], count)
    targets = _locate_ranges(unit, op, pointers[:2], count * len(sources) // 2, writes=True)
    _move(unit, op, targets, sources, lambda *each: np.concatenate(each).reshape(-1, 2).T)


def transpose(
    unit: VectorUnit, op: Instruction, to: int, source: int, works_in_place: bool, *shape: int
) -> None:
    """Swaps the last two of three axes."""
    count = math.prod(shape)
    targets = _locate_ranges(unit, op, [to], count, writes=True)
    sources = _locate_ranges(unit, op, [source], count)

    def arrange(values: Array) -> list[Array]:
        return [values.reshape(shape).swapaxes(1, 2)]

    _move(unit, op, targets, sources, arrange, may_overlap=works_in_place and to == source)


def transpose_blocks(
    unit: VectorUnit, op: Instruction, targets: int, sources: int, repeats: int, *rest: int
) -> None:
    """TransDataTo5HD transposes a matrix whose 16 rows are blocks, or half blocks of bytes.

    `targets` and `sources` point to lists of addresses, or are the numbers of VA registers.
    """
    if not repeats:
        return
    target_stride, source_stride, target_is_high, source_is_high = rest
    core = unit.core
    size = op.source.size
    length = min(_LIST, BLOCK // size)
    steps = np.array([1]) if repeats == 1 else np.arange(repeats)  # a single one is a stride on

    def locate_list(pointer: int, stride: int, is_high: int, *, writes: bool) -> list[UbOperand]:
        offsets = (steps[:, None] * stride * BLOCK + np.arange(length) * size).ravel()
        if is_high and size == 1:
            offsets += BLOCK // 2
        if op.is_pointer[0]:
            pointers = unit.read_array(pointer, _LIST, INT64)
        else:
            pointers = unit.address_list(pointer)
        return [locate_offsets(core, op.name, e, offsets, size, writes=writes) for e in pointers]

    def arrange(*rows: Array) -> Sequence[Array]:
        matrices = np.stack([each.reshape(repeats, length) for each in rows], axis=2)
        return list(matrices.reshape(repeats, _LIST, length).swapaxes(0, 1))

    target_rows = locate_list(targets, target_stride, target_is_high, writes=True)
    source_rows = locate_list(sources, source_stride, source_is_high, writes=False)
    _move(unit, op, target_rows, source_rows, arrange, may_overlap=True)


def broadcast(
    unit: VectorUnit, op: Instruction, to: int, source: int, rank: int, *shapes: int
) -> None:
    """In the library's Broadcast, `shapes` point to the dimensions of the target and the source."""
    core = unit.core
    size = op.source.size
    wanted, given = (unit.read_array(each, rank, UINT32) for each in shapes)
    if any(old not in (1, new) for old, new in zip(given, wanted)):
        core.fail("bounds", f"the shape {given} cannot be broadcast to {wanted}")
    if not math.prod(wanted):
        return
    target = locate_range(core, op.name, to, math.prod(wanted), size, writes=True)
    origin = locate_range(core, op.name, source, math.prod(given), size, alignment=size)

    def arrange(values: Array) -> list[Array]:
        return [np.broadcast_to(values.reshape(given), wanted)]

    _move(unit, op, [target], [origin], arrange, may_overlap=given == wanted)
