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
from histostory.simt.affine import Affine, Algebra, lifted, plain, span
from histostory.simt.events import Strand
from histostory.simt.layout import LINEAR, ORDERINGS, SlotLayout, is_whole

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
            values[target] = across(strand.mask.bits, *[plain(values[slot]) for slot in slots])

        return run_across

    function = function_of(instr.op, tuple(arg.type for arg in instr.args), kind, instr.detail)
    op = instr.op
    if nodes.is_unit_step(instr):
        function = operator.add
        op = Op.ADD
        slots = slots[::2]
    if result not in layout.affine and layout.affine.isdisjoint(instr.args):
        return _plain_operation(function, slots, target)
    is_index = result in layout.affine
    shortcut = _shortcut(op, instr, layout, algebra)
    operands = operator.itemgetter(*slots) if len(slots) > 1 else lambda held: (held[slots[0]],)

    def run(strand: Strand) -> None:
        """It tries first not to touch the lanes."""
        values = strand.values
        args = operands(values)
        for arg in args:
            if type(arg) is Affine:
                if shortcut and (found := shortcut(*args)) is not None:
                    values[target] = found
                    return
                args = [each.array if type(each) is Affine else each for each in args]
                break
        found = function(*args)
        values[target] = lifted(found, kind) if is_index and type(found) is np.ndarray else found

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
    if all(map(is_whole, instr.args)):
        if op in ORDERINGS:
            return _ordering(op, algebra)
        if op in LINEAR and result in layout.affine and isinstance(result.type, Scalar):
            return _linear(op, result.type, algebra)
    return None


def _is_shared(value: Any) -> bool:
    return isinstance(value, np.generic)


def _linear(op: Op, kind: Scalar, algebra: Algebra) -> Callable[..., Any]:
    """Each returns None where the lanes must be computed one by one."""
    combined = algebra.combined

    def times(a: Any, b: Any) -> Any:
        if _is_shared(a):
            a, b = b, a
        return combined(_ZERO, a, int(b), kind) if _is_shared(b) else None

    def shifted(a: Any, count: Any) -> Any:
        return (
            combined(_ZERO, a, 1 << int(count), kind)
            if _is_shared(count) and 0 <= count < 64
            else None
        )

    def offset(pointer: Any, index: Any, stride: Any) -> Any:
        return combined(pointer, index, int(stride), kind) if _is_shared(stride) else None

    shortcuts: dict[Op, Callable[..., Any]] = {
        Op.ADD: lambda a, b: combined(a, b, 1, kind),
        Op.SUB: lambda a, b: combined(a, b, -1, kind),
        Op.MUL: times,
        Op.SHL: shifted,
        Op.CONVERT: lambda a: combined(a, _ZERO, 0, kind),
        Op.OFFSET: offset,
        Op.ADVANCE: lambda counter, stop, step: combined(counter, step, 1, kind),
    }
    return shortcuts[op]


def _ordering(op: Op, algebra: Algebra) -> Callable[..., Any]:
    """A comparison that the operands' ranges decide for all lanes at once."""

    def decide(a: Any, b: Any, step: Any = None) -> Any:
        left = span(a)
        right = span(b)
        if not left or not right or not (step is None or _is_shared(step)):
            return None
        compare = _COMPARE[op if step is None else Op.LT if step > 0 else Op.GT]
        outcome = compare(left[0], right[1])
        if outcome == compare(left[1], right[0]):
            return np.True_ if outcome else np.False_
        if compare is operator.lt and _is_shared(b) and a.scale > 0:
            return algebra.below(a.pattern, ceil_div(right[0] - a.shift, a.scale))
        return None

    return decide
