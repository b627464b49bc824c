"""The short way for the commonest memory-based call: one with a count, repeated tile after tile."""

from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import Operand
from histostory.core.pipes import Operation
from histostory.core.spans import Span
from histostory.core.vector import tensors
from histostory.core.vector.elements import UNSIGNED, Function
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.unit import AS_SET_BEFORE, VectorUnit


class _Plan(NamedTuple):
    operation: Operation
    reads: list[Operand]
    writes: list[Operand]
    function: Function
    parts: list[slice | None]  # of UB, for each source that is no scalar
    target: slice


def elementwise(unit: VectorUnit, op: Instruction, *args: Any) -> None:
    """The first call with these tensors goes the general way, which finds any fault in them."""
    core = unit.core
    (_, _, count, to, *given) = args
    roles = given[::2]
    values = given[1::2]
    pointers = [role != tensors.SCALAR and value for role, value in zip(roles, values)]
    plan = core.launch.plans.get(key := (op, unit.control, count, to, *pointers))
    if plan is None or (
        core.hazards and any(core.first_undefined(each.span) is not None for each in plan.reads)
    ):
        tensors.elementwise(unit, op, *args)
        if plan is None and 0 < count < AS_SET_BEFORE and (plan := _planned(unit, op, args)):
            core.launch.remember(key, plan)
        return
    operation, reads, writes, function, parts, target = plan
    core.start(operation, reads, writes)
    data = core.data
    dtype = op.source.dtype
    bits = UNSIGNED[op.source.size]
    sources = [
        (data[part] if part else np.array([value], bits)).view(dtype)
        for part, value in zip(parts, values)
    ]
    if isinstance(function, np.ufunc):
        function(*sources, out=data[target].view(dtype))
    else:
        data[target].view(dtype)[:] = function(*sources)
    core.written[target] = True


def _planned(unit: VectorUnit, op: Instruction, args: tuple[Any, ...]) -> _Plan | None:
    """Of the call that has just been made. None if a source goes beyond its buffer."""
    core = unit.core
    (keeps_subnormals, _, count, to, *given) = args
    found: list[Operand | None] = []
    for role, pointer in [*zip(given[::2], given[1::2]), (tensors.DESTINATION, to)]:
        if role == tensors.SCALAR:
            found.append(None)
            continue
        pointer = to if role == tensors.DESTINATION else pointer
        view = core.view_at(pointer, op.name)
        span = Span(
            view.address + pointer - view.base,
            op.source.size * (1 if role == tensors.FIRST_ELEMENT else count),
        )
        if span.start < view.address or span.stop > view.end:
            return None
        found.append(Operand(view, span))
    *parts, target = (each and slice(each.span.start, each.span.stop) for each in found)
    *reads, write = filter(None, found)
    operation = core.pipes.trace.steps[-1]
    assert target and isinstance(operation, Operation)
    return _Plan(
        operation, reads, [write], op.function(unit.control, keeps_subnormals), parts, target
    )
