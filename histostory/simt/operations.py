"""Turns each computation into a function that does it to a strand's values."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op
from histostory.ir.types import Scalar
from histostory.simt import warp
from histostory.simt.affine import Affine, Algebra, lifted, plain, span
from histostory.simt.events import Strand
from histostory.simt.layout import LINEAR, ORDERINGS, Layout, is_whole

Operation: TypeAlias = Callable[[Strand], None]
_COMPARE = {Op.LT: operator.lt, Op.LE: operator.le, Op.GT: operator.gt, Op.GE: operator.ge}
_ZERO = np.int64(0)


def computation(instr: nodes.Compute | nodes.Warp, layout: Layout, algebra: Algebra) -> Operation:
    result, slots = instr.results[0], [layout.slots[arg] for arg in instr.args]
    target, kind = layout.slots[result], result.type
    if isinstance(instr, nodes.Warp):
        across = warp.function_for(instr, kind)

        def run_across(strand: Strand) -> None:
            values = strand.values
            values[target] = across(strand.mask.bits, *[plain(values[slot]) for slot in slots])

        return run_across

    function = function_of(instr.op, tuple(arg.type for arg in instr.args), kind, instr.detail)
    if result in layout.affine or not layout.affine.isdisjoint(instr.args):
        function = _on_affine(instr, function, result in layout.affine, algebra)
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


def _on_affine(
    instr: nodes.Compute, function: Callable[..., Any], is_index: bool, algebra: Algebra
) -> Callable[..., Any]:
    """`function` for operands that may be affine. It tries first not to touch the lanes."""
    kind, shortcut = instr.results[0].type, None
    if all(map(is_whole, instr.args)):
        if instr.op in ORDERINGS:
            shortcut = _ordering(instr.op)
        elif instr.op in LINEAR and is_index and isinstance(kind, Scalar):
            shortcut = _linear(instr.op, kind, algebra)

    def run(*args: Any) -> Any:
        if Affine in map(type, args):
            if shortcut and (result := shortcut(*args)) is not None:
                return result
            args = tuple(map(plain, args))
        return lifted(function(*args), kind) if is_index else function(*args)

    return run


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


def _ordering(op: Op) -> Callable[..., Any]:
    """A comparison that the operands' ranges decide for all lanes at once."""

    def decide(a: Any, b: Any, step: Any = None) -> Any:
        left, right = span(a), span(b)
        if not left or not right or not (step is None or _is_shared(step)):
            return None
        compare = _COMPARE[op if step is None else Op.LT if step > 0 else Op.GT]
        outcome = compare(left[0], right[1])
        if outcome != compare(left[1], right[0]):
            return None
        return np.True_ if outcome else np.False_

    return decide
