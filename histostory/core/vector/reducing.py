"""The shapes of the memory-based reductions."""

import numpy as np

from histostory.core.spans import BLOCK
from histostory.core.vector import formulas, undefined
from histostory.core.vector.elements import UNSIGNED, Function
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import (
    Walk,
    expand_lanes,
    locate_offsets,
    locate_range,
    locate_source,
    read,
    write,
)
from histostory.core.vector.unit import VectorUnit
from histostory.ir.types import Array, ceil_div

ALL, EACH_REPEAT, EACH_BLOCK, EACH_PAIR = range(4)  # what a reduction is over
_MOST_FOLDED = 4  # a sum with a count adds up to this many repeats lane by lane first


def reduce(
    unit: VectorUnit, op: Instruction, scope: int, order: int, count: int, to: int, source: int
) -> None:
    """`order` is a ReduceOrder. A lane that is off counts as the identity."""
    core = unit.core
    size = op.target.size
    walk = unit.walk(count, op.source.size)
    if not walk.length:
        return
    origin = locate_source(core, op.name, source, walk, op.source.size)
    bits, causes = read(core, origin)
    identity = formulas.identity(op.name, op.target)
    is_sum = op.name == "ReduceSum"
    combine = op.function(unit.control) if op.target is op.source else op.row.formula(op.target)
    values = bits.view(op.source.dtype).astype(op.target.dtype, copy=False)
    grid = expand_lanes(walk, values, identity)
    group = (grid.size, walk.lanes, BLOCK // op.source.size, 2)[scope]
    groups = grid.reshape(-1, group)
    active = expand_lanes(walk, np.ones(len(values), bool)).reshape(-1, group)
    has_count = unit.is_counting or not walk.strides
    if scope != ALL:
        reduced = formulas.reduce_as_tree(combine, groups)
    elif is_sum and has_count and len(grid) <= _MOST_FOLDED:
        per_lane = _reduce_rows(combine, grid.T, identity)
        reduced = formulas.reduce_as_tree(combine, per_lane[None])
    else:
        per_repeat = formulas.reduce_as_tree(combine, grid)
        reduced = _reduce_rows(combine, per_repeat[None], identity)
    if causes is not None:
        causes = expand_lanes(walk, causes).reshape(-1, group)
        causes = undefined.reduce_causes(core, op.name, causes, active)

    results = reduced.view(UNSIGNED[size])[:, None]
    if not is_sum and scope in (ALL, EACH_REPEAT):
        index = formulas.first_index(groups, reduced, active)
        if scope == ALL and not has_count:
            index = _index_in_source(walk, index, size)
        results = _apply_order(results, index[:, None], order)
    rows = 1 if scope == ALL else walk.repeats
    width = results.size // rows  # the results of one repeat, which are the unit of its stride
    pitch = width * (walk.strides[0].repeat if walk.strides else 1)
    offsets = (np.arange(rows)[:, None] * pitch + np.arange(width)).ravel() * size
    alignment = min(width * size, BLOCK)
    target = locate_offsets(core, op.name, to, offsets, size, writes=True, alignment=alignment)
    passes = walk.repeats + 1 if scope == ALL else walk.repeats  # one more combines the repeats
    unit.issue(op, passes, [origin], [target])
    result_causes = None if causes is None else causes.repeat(results.shape[1])
    write(core, target, results.ravel(), result_causes)

    # Scalar can read the result of a whole sum, or the extreme over all repeats.
    if scope == ALL or (scope == EACH_REPEAT and not is_sum):
        whole = _reduce_rows(combine, reduced[None], identity)
        lane = 0
        if not is_sum:
            lane = int(formulas.first_index(grid.reshape(1, -1), whole, active.ravel())[0])
        is_defined = causes is None or not causes.any()
        whole_bits = int(whole.view(UNSIGNED[size])[0])
        unit.last_reduction[is_sum] = (whole_bits, lane) if is_defined else None


def _reduce_rows(combine: Function, values: Array, identity: Array) -> Array:
    """Reduces each row, of any length, neighbour with neighbour."""
    rows, length = values.shape
    power_of_two = 1 << (length - 1).bit_length()
    padded = np.full((rows, power_of_two), identity)
    padded[:, :length] = values
    return formulas.reduce_as_tree(combine, padded)


def _index_in_source(walk: Walk, lane: Array, size: int) -> Array:
    """An index over all repeats counts the elements in the gaps between them too."""
    repeat, within = np.divmod(lane, walk.lanes)
    return np.asarray(repeat * walk.strides[1].repeat * (BLOCK // size) + within)


def _apply_order(values: Array, indices: Array, order: int) -> Array:
    """Lays the results out as a ReduceOrder asks.

    An index is as wide as the value beside it. Alone, it has at least 32 bits.
    """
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
    """The library reduces one axis of a matrix. Its order is not documented, and here is a tree."""
    core = unit.core
    element = op.source
    size = op.source.size
    if not rows * columns:
        return
    origin = locate_range(core, op.name, source, rows * columns, size)
    count = columns if over_rows else rows
    target = locate_range(core, op.name, to, count, size, writes=True, alignment=size)
    unit.issue(op, rows * ceil_div(columns * size, WIDTH), [origin], [target])
    bits, causes = read(core, origin)

    def in_groups(each: Array) -> Array:
        return each.reshape(rows, columns).T if over_rows else each.reshape(rows, columns)

    values = in_groups(bits.view(element.dtype))
    results = _reduce_rows(op.row.formula(element), values, formulas.identity(op.name, element))
    if op.name == "AxisMean":
        results = (results / np.float32(values.shape[1])).astype(element.dtype)
    if causes is not None:
        causes = undefined.reduce_causes(core, op.name, in_groups(causes), active=True)
    write(core, target, np.ascontiguousarray(results), causes)
