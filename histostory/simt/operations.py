"""Turns each computation into a function that does it to a strand's values."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op
from histostory.ir.types import Scalar, ceil_div
from histostory.simt import warp
from histostory.simt.affine import Affine, Algebra, dense, known_range, to_affine
from histostory.simt.events import Strand
from histostory.simt.layout import LINEAR, ORDERINGS, SlotLayout, is_integral

Operation: TypeAlias = Callable[[Strand], None]
_COMPARE = {Op.LT: operator.lt, Op.LE: operator.le, Op.GT: operator.gt, Op.GE: operator.ge}
_ZERO = np.int64(0)


def computation(
    instr: nodes.Compute | nodes.Warp, layout: SlotLayout, algebra: Algebra
) -> Operation:
    result = instr.results[0]
    slots = [layout.slots[arg] for arg in instr.args]
    target = layout.slots[result]
    kind = result.type
    if isinstance(instr, nodes.Warp):
        across = warp.function_for(instr, kind)

        def run_across(strand: Strand) -> None:
            values = strand.values
            values[target] = across(strand.mask.bits, *[dense(values[slot]) for slot in slots])

        return run_across

    function = function_of(instr.op, tuple(arg.type for arg in instr.args), kind, instr.detail)
    op = instr.op
    if nodes.is_unit_step(instr):
        function = operator.add
        op = Op.ADD
        slots = slots[::2]  # the counter and the step, without the stop
    if result not in layout.affine and layout.affine.isdisjoint(instr.args):
        return _plain_operation(function, slots, target)
    is_index = result in layout.affine
    shortcut = _shortcut(op, instr, layout, algebra)
    operands = operator.itemgetter(*slots) if len(slots) > 1 else lambda held: (held[slots[0]],)

    def run(strand: Strand) -> None:
        """Tries the affine shortcut first, which does not touch the lanes."""
        values = strand.values
        args = operands(values)
        for arg in args:
            if type(arg) is Affine:
                new = shortcut(*args) if shortcut else None
                if new is not None:
                    values[target] = new
                    return
                args = [each.array if type(each) is Affine else each for each in args]
                break
        new = function(*args)
        values[target] = to_affine(new, kind) if is_index and type(new) is np.ndarray else new

    return run


def _plain_operation(function: Callable[..., Any], slots: list[int], target: int) -> Operation:
    if len(slots) == 2:
        left, right = slots

        def run_two(strand: Strand) -> None:
            values = strand.values
            values[target] = function(values[left], values[right])

        return run_two

    def run(strand: Strand) -> None:
        values = strand.values
        values[target] = function(*[values[slot] for slot in slots])

    return run


def _shortcut(
    op: Op, instr: nodes.Compute, layout: SlotLayout, algebra: Algebra
) -> Callable[..., Any] | None:
    result = instr.results[0]
    if all(map(is_integral, instr.args)):
        if op in ORDERINGS:
            return _ordering_shortcut(op, algebra)
        if op in LINEAR and result in layout.affine and isinstance(result.type, Scalar):
            return _linear_shortcut(op, result.type, algebra)
    return None


def _is_uniform(value: Any) -> bool:
    return isinstance(value, np.generic)


def _linear_shortcut(op: Op, kind: Scalar, algebra: Algebra) -> Callable[..., Any]:
    """Returns the shortcut for a linear operation, which gives None if the lanes are needed."""
    add_scaled = algebra.add_scaled

    def multiply(a: Any, b: Any) -> Any:
        if _is_uniform(a):
            a, b = b, a
        return add_scaled(_ZERO, a, int(b), kind) if _is_uniform(b) else None

    def shift_left(a: Any, count: Any) -> Any:
        if _is_uniform(count) and 0 <= count < 64:
            return add_scaled(_ZERO, a, 1 << int(count), kind)
        return None

    def offset(pointer: Any, index: Any, stride: Any) -> Any:
        return add_scaled(pointer, index, int(stride), kind) if _is_uniform(stride) else None

    shortcuts: dict[Op, Callable[..., Any]] = {
        Op.ADD: lambda a, b: add_scaled(a, b, 1, kind),
        Op.SUB: lambda a, b: add_scaled(a, b, -1, kind),
        Op.MUL: multiply,
        Op.SHL: shift_left,
        Op.CONVERT: lambda a: add_scaled(a, _ZERO, 0, kind),
        Op.OFFSET: offset,
        Op.ADVANCE: lambda counter, stop, step: add_scaled(counter, step, 1, kind),
    }
    return shortcuts[op]


def _ordering_shortcut(op: Op, algebra: Algebra) -> Callable[..., Any]:
    """Returns the shortcut for a comparison, which the operands' ranges may decide at once."""

    def decide(a: Any, b: Any, step: Any = None) -> Any:
        left = known_range(a)
        right = known_range(b)
        if not left or not right or not (step is None or _is_uniform(step)):
            return None
        if step is None:
            compare = _COMPARE[op]
        else:  # the test of a range, whose direction is the step's sign
            compare = operator.lt if step > 0 else operator.gt
        outcome = compare(left[0], right[1])
        if outcome == compare(left[1], right[0]):
            return np.True_ if outcome else np.False_
        if compare is operator.lt and _is_uniform(b) and a.scale > 0:
            return algebra.less_than(a.pattern, ceil_div(right[0] - a.shift, a.scale))
        return None

    return decide
