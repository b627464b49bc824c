"""The shapes of the memory-based reductions."""

import numpy as np

from histostory.core.spans import BLOCK
from histostory.core.vector import formulas, undefined
from histostory.core.vector.elements import UNSIGNED, Function
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import (
    Walk,
    adjacent,
    along,
    at_offsets,
    in_every_lane,
    read,
    write,
)
from histostory.core.vector.unit import VectorUnit
from histostory.ir import numerics
from histostory.ir.types import Array, ceil_div

ALL, EACH_REPEAT, EACH_BLOCK, EACH_PAIR = range(4)  # what a reduction is over
_MOST_FOLDED = 4  # repeats of a counted sum that are added lane by lane first


def reduce(
    unit: VectorUnit, op: Instruction, scope: int, order: int, count: int, to: int, source: int
) -> None:
    """`order` is a ReduceOrder. A lane that is off counts as the neutral value."""
    core = unit.core
    size = op.target.size
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    origin = along(core, op.name, source, walk, op.source.size, 1)
    bits, causes = read(core, origin)
    neutral = formulas.neutral(op.name, op.target)
    is_sum = op.name == "ReduceSum"
    combine = op.function(unit.control) if op.target is op.source else op.row.formula(op.target)
    values = bits.view(op.source.dtype).astype(op.target.dtype, copy=False)
    grid = in_every_lane(walk, values, neutral)
    group = (grid.size, walk.lanes, BLOCK // op.source.size, 2)[scope]
    groups = grid.reshape(-1, group)
    active = in_every_lane(walk, np.ones(len(values), bool)).reshape(-1, group)
    if scope != ALL:
        found = formulas.tree(combine, groups)
    elif is_sum and (unit.is_counting or not walk.strides) and len(grid) <= _MOST_FOLDED:
        found = formulas.tree(combine, _tree(combine, grid.T, neutral)[None])
    else:
        found = _tree(combine, formulas.tree(combine, grid)[None], neutral)
    if causes is not None:
        spoilt = in_every_lane(walk, causes).reshape(-1, group)
        causes = undefined.in_groups(core, op.name, spoilt, active)

    results = found.view(UNSIGNED[size])[:, None]
    if not is_sum and scope <= EACH_REPEAT:
        index = _first_index(groups, active, found)
        if scope == ALL and walk.strides and not unit.is_counting:
            index = _in_the_source(walk, index, size)
        results = _ordered(results, index[:, None], order)
    width = results.size // (1 if scope == ALL else walk.repeats)  # the results of one repeat
    pitch = width * (walk.strides[0].repeat if walk.strides else 1)
    offsets = (np.arange(results.size // width)[:, None] * pitch + np.arange(width)).ravel() * size
    target = at_offsets(core, op.name, to, offsets, size, True, min(width * size, BLOCK))
    unit.issue(op, walk.repeats + (scope == ALL), [origin], [target])
    spread = None if causes is None else causes.repeat(results.shape[1])
    write(core, target, results.ravel(), spread)

    # Scalar can read the result of a whole sum, or the extreme over all repeats.
    if scope == ALL or (scope == EACH_REPEAT and not is_sum):
        whole = _tree(combine, found[None], neutral)
        place = 0 if is_sum else _first_index(grid.reshape(1, -1), active.reshape(1, -1), whole)[0]
        is_defined = causes is None or not causes.any()
        left = int(whole.view(UNSIGNED[size])[0]), int(place)
        unit.reduced[is_sum] = left if is_defined else None


def _tree(combine: Function, values: Array, neutral: Array) -> Array:
    """Reduces each row, of any length, neighbour with neighbour."""
    rows, length = values.shape
    padded = np.full((rows, 1 << (length - 1).bit_length()), neutral)
    padded[:, :length] = values
    return formulas.tree(combine, padded)


def _first_index(groups: Array, active: Array, found: Array) -> Array:
    """Where each row's extreme is, among the lanes that are on."""
    is_found = (numerics.bits(groups) == numerics.bits(found)[:, None]) | (groups != groups)
    return np.asarray((is_found & active).argmax(axis=-1))


def _in_the_source(walk: Walk, lane: Array, size: int) -> Array:
    """An index over all repeats counts the elements in the gaps between them too."""
    repeat, within = np.divmod(lane, walk.lanes)
    return np.asarray(repeat * walk.strides[1].repeat * (BLOCK // size) + within)


def _ordered(values: Array, indices: Array, order: int) -> Array:
    """An index is as wide as the value beside it. Alone, it has at least 32 bits."""
    beside = indices.astype(values.dtype)
    alone = indices.astype(UNSIGNED[max(values.itemsize, 4)]).view(values.dtype)
    return np.hstack(([values, beside], [beside, values], [values], [alone])[order])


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
    core = unit.core
    element = op.source
    size = op.source.size
    if not rows * columns:
        return
    origin = adjacent(core, op.name, source, rows * columns, size, False)
    target = adjacent(core, op.name, to, columns if over_rows else rows, size, True, size)
    unit.issue(op, rows * ceil_div(columns * size, WIDTH), [origin], [target])
    bits, causes = read(core, origin)

    def arranged(each: Array) -> Array:
        return each.reshape(rows, columns).T if over_rows else each.reshape(rows, columns)

    values = arranged(bits.view(element.dtype))
    found = _tree(op.row.formula(element), values, formulas.neutral(op.name, element))
    if op.name == "AxisMean":
        found = (found / np.float32(values.shape[1])).astype(element.dtype)
    causes = None if causes is None else undefined.in_groups(core, op.name, arranged(causes), True)
    write(core, target, np.ascontiguousarray(found), causes)
