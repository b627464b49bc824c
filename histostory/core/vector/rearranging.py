"""The shapes of the memory-based calls that only move elements."""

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
    adjacent,
    along,
    at_offsets,
    bank_cycles_for_elements,
    offsets_at,
)
from histostory.core.vector.table import SCATTERED_LOAD
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import INT64, UINT32, Array, ceil_div, round_up

_LIST = 16  # blocks that TransDataTo5HD takes in a repeat


def move(
    unit: VectorUnit,
    op: Instruction,
    targets: list[UbOperand],
    sources: list[UbOperand],
    arrange: Callable[..., Iterable[Array]],
    indices: Sequence[UbOperand] = (),
    may_overlap: bool = False,
) -> None:
    """`arrange` makes the targets' elements from the sources'.

    It is applied to their causes too.
    """
    core = unit.core
    for target, source in ((t, s) for t in targets for s in sources if not may_overlap):
        operands.require_apart(core, op.name, target, source)
    bits, causes = zip(*(operands.read(core, each) for each in sources))
    values = [np.array(each).ravel() for each in arrange(*bits)]
    spoilt: Sequence[Array | None] = [None] * len(targets)
    if any(each is not None for each in causes):
        given = (np.zeros(len(b), np.uint8) if c is None else c for b, c in zip(bits, causes))
        spoilt = [np.array(each).ravel() for each in arrange(*given)]
    unit.issue(op, ceil_div(values[0].nbytes, WIDTH), [*sources, *indices], targets)
    for target, own, own_causes in zip(targets, values, spoilt):
        operands.write(core, target, own, own_causes)


def _as_it_is(values: Array) -> Sequence[Array]:
    return [values]


def _scattered(
    unit: VectorUnit, op: Instruction, pointer: int, offsets: Array, walk: Walk, is_written: bool
) -> UbOperand:
    place = at_offsets(
        unit.core, op.name, pointer, offsets, op.source.size, is_written, op.source.size
    )
    padded = np.full(round_up(len(offsets), walk.lanes), -1)
    padded[: len(offsets)] = place.addresses
    cycles = bank_cycles_for_elements(padded.reshape(-1, walk.lanes), place.size)
    return place._replace(cycles=SCATTERED_LOAD.interval + round(float(cycles.mean())) - 1)


def gather(unit: VectorUnit, op: Instruction, count: int, to: int, source: int, index: int) -> None:
    walk = unit.walk(count, op.source.size)
    if walk.length:
        given, offsets = offsets_at(unit.core, op.name, index, walk.positions, op.source.size)
        target = along(unit.core, op.name, to, walk, op.source.size, 0, True)
        move(
            unit,
            op,
            [target],
            [_scattered(unit, op, source, offsets, walk, False)],
            _as_it_is,
            [given],
        )


def scatter(
    unit: VectorUnit, op: Instruction, count: int, to: int, source: int, index: int
) -> None:
    core = unit.core
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    given, offsets = offsets_at(unit.core, op.name, index, walk.positions, op.source.size)
    target = _scattered(unit, op, to, offsets, walk, True)
    origin = along(core, op.name, source, walk, op.source.size, 1)
    move(unit, op, [target], [origin], _as_it_is, [given])
    differs = operands.read(core, target)[0] != operands.read(core, origin)[0]
    if core.hazards and differs.any():
        place = element_at(target.view, int(target.addresses[differs][0]))
        core.fail(
            "pipeline",
            f"two lanes of a Scatter write different values to {place}",
            "make the offsets distinct",
        )


def _blocks(
    unit: VectorUnit, op: Instruction, to: int, repeats: int, strides: Strides, size: int
) -> UbOperand:
    walk = Walk(WIDTH // size, repeats * WIDTH // size, None, (strides,))
    return along(unit.core, op.name, to, walk, size, 0, True)


def gather_blocks(
    unit: VectorUnit, op: Instruction, to: int, source: int, index: int, repeats: int, *strides: int
) -> None:
    if repeats:
        given, offsets = offsets_at(unit.core, op.name, index, np.arange(8 * repeats), BLOCK)
        words = (offsets[:, None] + np.arange(0, BLOCK, 8)).ravel()
        origin = at_offsets(unit.core, op.name, source, words, 8, False)._replace(
            cycles=op.rate.interval
        )
        target = _blocks(unit, op, to, repeats, Strides(strides[0] or 1, strides[1]), 8)
        move(unit, op, [target], [origin], lambda e: [e], [given])


def blocks_of_one(
    unit: VectorUnit, op: Instruction, to: int, source: int, repeats: int, *strides: int
) -> None:
    """Brcb: each of eight elements fills a block."""
    size = op.source.size
    if repeats:
        origin = adjacent(
            unit.core, op.name, source, 8 * repeats, size, False, min(8 * size, BLOCK)
        )
        target = _blocks(unit, op, to, repeats, Strides(*strides), size)
        move(unit, op, [target], [origin], lambda each: [each.repeat(BLOCK // size)])


def _whole(
    unit: VectorUnit, op: Instruction, pointers: Sequence[int], count: int, is_written: bool
) -> list[UbOperand]:
    return [
        adjacent(unit.core, op.name, each, count, op.source.size, is_written) for each in pointers
    ]


def _require_even(unit: VectorUnit, op: Instruction, count: int) -> None:
    if count % 2 or count < 0:
        unit.core.fail("bounds", f"the count of {op.name} is {count:,}, and must be even")


def interleave(unit: VectorUnit, op: Instruction, count: int, *pointers: int) -> None:
    _require_even(unit, op, count)
    targets = _whole(unit, op, pointers[:2], count, True)
    sources = _whole(unit, op, pointers[2:], count, False)
    move(unit, op, targets, sources, lambda a, b: np.stack([a, b], axis=1).reshape(2, -1))


def deinterleave(unit: VectorUnit, op: Instruction, count: int, *pointers: int) -> None:
    """It has one source or two, each of `count` elements."""
    _require_even(unit, op, count)
    sources = _whole(unit, op, pointers[2:], count, False)
    targets = _whole(unit, op, pointers[:2], count * len(sources) // 2, True)
    move(unit, op, targets, sources, lambda *each: np.concatenate(each).reshape(-1, 2).T)


def transpose(
    unit: VectorUnit, op: Instruction, to: int, source: int, works_in_place: bool, *shape: int
) -> None:
    """Of the last two of three axes."""
    count = math.prod(shape)
    targets = _whole(unit, op, [to], count, True)
    sources = _whole(unit, op, [source], count, False)
    move(
        unit,
        op,
        targets,
        sources,
        lambda each: [each.reshape(shape).swapaxes(1, 2)],
        (),
        works_in_place and to == source,
    )


def transpose_blocks(
    unit: VectorUnit, op: Instruction, targets: int, sources: int, repeats: int, *rest: int
) -> None:
    """TransDataTo5HD. Sixteen blocks are the rows of a matrix; of bytes, half of each block is.

    `targets` and `sources` point to lists of addresses, or are the numbers of registers.
    """
    target_stride, source_stride, target_is_high, source_is_high = rest
    size = op.source.size
    length = min(_LIST, BLOCK // size)
    steps = np.arange(repeats) + (repeats == 1)  # a single repeat starts one stride on

    def listed(pointer: int, stride: int, is_high: int, is_written: bool) -> list[UbOperand]:
        offsets = (steps[:, None] * stride * BLOCK + np.arange(length) * size).ravel()
        offsets += _LIST * (is_high and size == 1)
        pointers = (
            unit.numbers(pointer, _LIST, INT64) if op.is_pointer[0] else unit.addresses(pointer)
        )
        return [
            at_offsets(unit.core, op.name, each, offsets, size, is_written) for each in pointers
        ]

    def arrange(*rows: Array) -> Sequence[Array]:
        matrices = np.stack([each.reshape(repeats, length) for each in rows], axis=2)
        return list(matrices.reshape(repeats, _LIST, length).swapaxes(0, 1))

    if repeats:
        written = listed(targets, target_stride, target_is_high, True)
        move(
            unit,
            op,
            written,
            listed(sources, source_stride, source_is_high, False),
            arrange,
            (),
            True,
        )


def broadcast(
    unit: VectorUnit, op: Instruction, to: int, source: int, rank: int, *shapes: int
) -> None:
    """The high-level library's."""
    core = unit.core
    wanted, given = (unit.numbers(each, rank, UINT32) for each in shapes)
    if any(old not in (1, new) for old, new in zip(given, wanted)):
        core.fail("bounds", f"the shape {given} cannot be broadcast to {wanted}")
    if math.prod(wanted):
        targets = _whole(unit, op, [to], math.prod(wanted), True)
        sources = [
            adjacent(core, op.name, source, math.prod(given), op.source.size, False, op.source.size)
        ]
        move(
            unit,
            op,
            targets,
            sources,
            lambda each: [np.broadcast_to(each.reshape(given), wanted)],
            (),
            given == wanted,
        )
