"""The shapes of the memory-based calls that compute. Each takes one NumPy operation for a tile.

The arguments are the unit, the instruction, and then those of the prelude's call. A source comes as
two: its role, and a pointer or a scalar's bits.
"""

from collections.abc import Sequence

import numpy as np

from histostory.core.spans import BLOCK
from histostory.core.vector import formulas, lanes, operands, undefined
from histostory.core.vector.elements import UNSIGNED, Element, Function
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import Place, Walk, adjacent, along, at_offsets, read, write
from histostory.core.vector.undefined import Causes, worst
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import Array, ceil_div

TENSOR, SCALAR, FIRST_ELEMENT, DESTINATION = range(4)  # the roles
ALL, EACH_REPEAT, EACH_BLOCK, EACH_PAIR = range(4)  # what a reduction is over
VALUE_INDEX, INDEX_VALUE, ONLY_VALUE, ONLY_INDEX = range(4)  # ReduceOrder
_SAME_BITS_IN_EVERY_REPEAT = 0  # a SELMODE


class _Sources:
    def __init__(
        self,
        unit: VectorUnit,
        op: Instruction,
        walk: Walk,
        given: Sequence[int],
        target: Place | None = None,
    ) -> None:
        core, size = unit.core, op.source.size
        self._core, self.places, self.feeds_itself = core, list[Place](), False
        self._each: list[tuple[Element, int, Place | int]] = []
        tensors = 0
        for role, value in zip(given[::2], given[1::2]):
            if role == SCALAR:
                self._each.append((op.source, role, value))
                continue
            if role == FIRST_ELEMENT:
                place = adjacent(core, op.name, value, 1, size, False, size)
            elif role == DESTINATION:
                assert target
                place = target
            else:
                tensors += 1
                place = along(core, op.name, value, walk, size, tensors)
            if target and role != FIRST_ELEMENT:
                self.feeds_itself |= operands.feeds_itself(core, op.name, walk, target, place)
            self._each.append((op.target if role == DESTINATION else op.source, role, place))
            self.places.append(place)

    def read(self, chosen: Array | None = None) -> tuple[list[Array], list[Causes]]:
        values, causes = [], []
        for element, role, place in self._each:
            if isinstance(place, int):
                bits, own = np.array([place], UNSIGNED[element.size]), None
            else:
                bits, own = read(
                    self._core,
                    place if chosen is None or role == FIRST_ELEMENT else place.part(chosen),
                )
            values.append(bits.view(element.dtype))
            causes.append(own)
        return values, causes


def elementwise(
    unit: VectorUnit,
    op: Instruction,
    keeps_subnormals: bool,
    rounding: int,
    count: int,
    to: int,
    *given: int,
) -> None:
    core, computed = unit.core, op.computed
    walk = unit.walk(count, max(op.source.size, op.target.size))
    if not walk.length:
        return
    target = along(core, op.name, to, walk, op.target.size, 0, True)
    sources = _Sources(unit, op, walk, given, target)
    unit.issue(op, walk.repeats, sources.places, [target])
    function = op.function(unit.control, keeps_subnormals)

    def run(place: Place, chosen: Array | None) -> None:
        values, causes = sources.read(chosen)
        result = function(*[each.astype(computed.dtype, copy=False) for each in values])
        if computed is not op.target and op.row.shape == "elementwise":
            result = op.conversion(unit.control, rounding, True).function(result)
        write(core, place, result, worst(*causes))

    if not sources.feeds_itself:
        run(target, None)
        return
    for repeat in range(walk.repeats):
        chosen = walk.positions // walk.lanes == repeat
        run(target.part(chosen), chosen)


magnitude = duplicate = elementwise


def arange(unit: VectorUnit, op: Instruction, count: int, to: int, first: int) -> None:
    element, walk = op.source, unit.walk(count, op.source.size)
    target = along(unit.core, op.name, to, walk, element.size, 0, True)
    unit.issue(op, walk.repeats, [], [target])
    start = np.array([first], UNSIGNED[element.size]).view(element.dtype)
    write(unit.core, target, op.function(unit.control)(start, walk.positions.astype(element.dtype)))


def cast(unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, source: int) -> None:
    core = unit.core
    convert, source_size, target_size = op.conversion(unit.control, mode, True)
    walk = unit.walk(count, max(op.source.size, op.target.size))
    if op.source.is_pair or op.target.is_pair:  # then two elements go as one
        mask = walk.mask and sum((walk.mask >> 2 * n & 1) << n for n in range(walk.lanes // 2))
        walk = Walk(walk.lanes // 2, ceil_div(walk.length, 2), mask, walk.strides)
    if not walk.length:
        return
    target = along(core, op.name, to, walk, target_size, 0, True)
    origin = along(core, op.name, source, walk, source_size, 1)
    operands.feeds_itself(core, op.name, walk, target, origin)
    unit.issue(op, walk.repeats, [origin], [target])
    bits, causes = read(core, origin)
    if (op.source.name, op.target.name) == ("int32", "float16"):
        write(core, target, (bits.view(np.int32) * unit.scale).astype(np.float16), causes)
    else:
        write(core, target, convert(bits), causes)


def _in_every_lane(walk: Walk, values: Array, filler: Array | int = 0) -> Array:
    """From the lanes that are on to all of them, as [repeat, lane]."""
    if len(values) == walk.repeats * walk.lanes:
        return values.reshape(-1, walk.lanes)
    grid = np.full(walk.repeats * walk.lanes, filler, values.dtype)
    grid[walk.positions] = values
    return grid.reshape(-1, walk.lanes)


def compare(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int | None, *given: int
) -> None:
    """The result has a bit for each lane.

    With a null destination it goes to the register CmpMask.
    """
    core, walk = unit.core, unit.walk(count, op.source.size)
    if not walk.length:
        return
    sources = _Sources(unit, op, walk, given)
    targets = [adjacent(core, op.name, to, walk.repeats * walk.lanes // 8, 1, True)] if to else []
    unit.issue(op, walk.repeats, sources.places, targets)
    values, causes = sources.read()
    holds, spoilt = _in_every_lane(walk, lanes.COMPARISONS[mode](*values)), worst(*causes)
    if spoilt is not None:
        spoilt = _in_every_lane(walk, np.broadcast_to(spoilt, len(walk.positions))).ravel()
    unit.compared = lanes.packed_bits(holds.ravel(), spoilt)
    if targets:
        write(core, targets[0], *unit.compared)


def _chosen_bits(data: Array, causes: Causes, positions: Array) -> tuple[Array, Causes]:
    bits = np.unpackbits(data, bitorder="little")[positions].view(bool)
    return bits, None if causes is None else causes[positions // 8]


def select(
    unit: VectorUnit, op: Instruction, mode: int, count: int, to: int, choices: int, *given: int
) -> None:
    """With null `choices`, the register CmpMask has their bits, or else their address."""
    core, walk = unit.core, unit.walk(count, op.source.size)
    if not walk.length:
        return
    if unit.compared is None and (not choices or len(given) < 4):
        core.fail("uninitialized", "this Select has no Compare or SetCmpMask before it")
    held = unit.compared or (np.zeros(0, np.uint8), None)
    if len(given) < 4:  # then it has the scalar
        given += SCALAR, int(held[0][: op.source.size].view(UNSIGNED[op.source.size])[0])
    if not choices and mode != _SAME_BITS_IN_EVERY_REPEAT:
        choices = int(held[0][:4].view(np.uint32)[0])
    positions = (
        walk.positions % walk.lanes if mode == _SAME_BITS_IN_EVERY_REPEAT else walk.positions
    )
    target = along(core, op.name, to, walk, op.source.size, 0, True)
    sources = _Sources(unit, op, walk, given, target)
    is_in_ub = choices or mode != _SAME_BITS_IN_EVERY_REPEAT
    places = (
        [adjacent(core, op.name, choices, int(positions.max()) // 8 + 1, 1, False)]
        if is_in_ub
        else []
    )
    unit.issue(op, walk.repeats, sources.places + places, [target])
    takes_first, spoilt = _chosen_bits(*(read(core, places[0]) if places else held), positions)
    (first, second), causes = sources.read()
    if any(each is not None for each in causes):
        spoilt = worst(
            spoilt, np.where(takes_first, *(np.uint8(0) if e is None else e for e in causes))
        )
    bits = UNSIGNED[op.source.size]
    write(core, target, np.where(takes_first, first.view(bits), second.view(bits)), spoilt)


def compact(
    unit: VectorUnit,
    op: Instruction,
    to: int,
    source: int,
    pattern: int,
    length: int,
    repeats: int,
    *strides: int,
) -> int:
    """GatherMask. `pattern` is a pointer to bits, or a number. Returns how many it has kept."""
    core, size = unit.core, op.source.size
    block_stride, repeat_stride, pattern_stride = strides
    length = length or WIDTH // size
    walk = Walk(length, length * repeats, None, (operands.Strides(block_stride, repeat_stride),))
    repeat, lane = np.divmod(walk.positions, length)
    places = []
    if op.is_pointer[2]:
        positions = repeat * pattern_stride * BLOCK * 8 + lane
        places = [
            adjacent(core, op.name, pattern, int(positions.max(initial=-1)) // 8 + 1, 1, False)
        ]
        is_kept, spoilt = _chosen_bits(*read(core, places[0]), positions)
        if spoilt is not None and spoilt.any():
            undefined.fail(core, int(spoilt.max()), "is in the pattern of GatherMask")
    else:
        core.require_within("src1Pattern", pattern, 7, 1)
        period, first = ((2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3), (1, 0))[pattern - 1]
        is_kept = lane % period == first
    origin = along(core, op.name, source, walk, size, 0)
    target = adjacent(core, op.name, to, int(is_kept.sum()), size, True)
    unit.issue(op, repeats * ceil_div(length * size, WIDTH), [origin, *places], [target])
    write(core, target, *read(core, origin.part(is_kept)))
    unit.await_results()
    return int(is_kept.sum())


def reduce(
    unit: VectorUnit, op: Instruction, scope: int, order: int, count: int, to: int, source: int
) -> None:
    core, size, walk = unit.core, op.target.size, unit.walk(count, op.source.size)
    if not walk.length:
        return
    origin = along(core, op.name, source, walk, op.source.size, 1)
    bits, causes = read(core, origin)
    neutral = formulas.neutral(op.name, op.target)
    grid = _in_every_lane(
        walk, bits.view(op.source.dtype).astype(op.target.dtype, copy=False), neutral
    )
    group = (grid.size, walk.lanes, BLOCK // op.source.size, 2)[scope]
    combine, groups = op.row.formula(op.target), grid.reshape(-1, group)
    found = (
        _of_all(combine, grid, neutral, op.name) if scope == ALL else formulas.tree(combine, groups)
    )
    if causes is not None:
        active = _in_every_lane(walk, np.ones(len(causes), bool)).reshape(-1, group)
        causes = undefined.in_groups(
            core, op.name, _in_every_lane(walk, causes).reshape(-1, group), active
        )
    results = found.view(UNSIGNED[size])[:, None]
    if op.name != "ReduceSum" and scope <= EACH_REPEAT:
        index = formulas.first_index(groups, found).astype(UNSIGNED[size])[:, None]
        lone = index.astype(UNSIGNED[max(size, 4)]).view(UNSIGNED[size])
        results = np.hstack(([results, index], [index, results], [results], [lone])[order])
    width = results.size // (1 if scope == ALL else walk.repeats)  # the results of one repeat
    pitch = width * (walk.strides[0].repeat if walk.strides else 1)
    offsets = (np.arange(results.size // width)[:, None] * pitch + np.arange(width)).ravel() * size
    target = at_offsets(
        core, op.name, to, offsets, size, True, BLOCK if scope == EACH_PAIR else size
    )
    unit.issue(op, walk.repeats + (scope == ALL), [origin], [target])
    write(
        core, target, results.ravel(), None if causes is None else causes.repeat(results.shape[1])
    )
    whole = _of_all(combine, grid, neutral, op.name) if scope == EACH_REPEAT else found[:1]
    is_defined = causes is None or not causes.any()
    place = int(formulas.first_index(grid.reshape(1, -1), whole)[0])
    unit.reduced = (int(whole.view(UNSIGNED[size])[0]), place) if is_defined else None


def _of_all(combine: Function, grid: Array, neutral: Array, name: str) -> Array:
    """A tree within each repeat, and another over the repeats.

    Up to four are first added in turn.
    """
    if name == "ReduceSum" and len(grid) <= 4:
        total = grid[0]
        for row in grid[1:]:
            total = combine(total, row)
        grid = total[None]
    found = np.full(1 << (len(grid) - 1).bit_length(), neutral)
    found[: len(grid)] = formulas.tree(combine, grid)
    return formulas.tree(combine, found[None])


def reduce_axis(
    unit: VectorUnit,
    op: Instruction,
    over_rows: bool,
    to: int,
    source: int,
    rows: int,
    columns: int,
) -> None:
    """The high-level library's. Its order of addition is not documented, and here it is a tree."""
    core, element = unit.core, op.source
    if not rows * columns:
        return
    origin = adjacent(core, op.name, source, rows * columns, element.size, False)
    target = adjacent(
        core, op.name, to, columns if over_rows else rows, element.size, True, element.size
    )
    unit.issue(op, rows * ceil_div(columns * element.size, WIDTH), [origin], [target])
    bits, causes = read(core, origin)

    def arranged(each: Array) -> Array:
        return each.reshape(rows, columns).T if over_rows else each.reshape(rows, columns)

    values = arranged(bits.view(element.dtype))
    padded = np.full(
        (len(values), 1 << (values.shape[1] - 1).bit_length()), formulas.neutral(op.name, element)
    )
    padded[:, : values.shape[1]] = values
    found = formulas.tree(op.row.formula(element), padded)
    if op.name == "AxisMean":
        found = found / np.float32(values.shape[1])
    causes = None if causes is None else undefined.in_groups(core, op.name, arranged(causes), True)
    write(core, target, np.ascontiguousarray(found), causes)
