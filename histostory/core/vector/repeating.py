"""A fast path for the commonest memory-based call: an elementwise one with a count.

A kernel repeats such a call tile after tile, on the same tensors. The first call takes the general
path in tensors.py, which finds any fault in them. Later ones reuse its operands and its cost.
"""

from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import Core, UbRegion
from histostory.core.pipes import Operation
from histostory.core.spans import Span
from histostory.core.vector import tensors
from histostory.core.vector.elements import UNSIGNED, Function
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.unit import USE_REPEATS, VectorUnit


class _ElementwisePlan(NamedTuple):
    operation: Operation
    reads: list[UbRegion]
    writes: list[UbRegion]
    function: Function
    sources: list[slice | None]  # each one's bytes in UB, or None for a scalar
    target: slice


def elementwise(unit: VectorUnit, op: Instruction, *args: Any) -> None:
    """Takes the same arguments as `tensors.elementwise`."""
    core = unit.core
    (_, _, count, to, *given) = args
    roles = given[::2]
    values = given[1::2]
    pointers = [None if role == tensors.SCALAR else value for role, value in zip(roles, values)]
    key = op, unit.control, count, to, *pointers
    plan = core.launch.plans.get(key)
    if plan is None:
        tensors.elementwise(unit, op, *args)
        plan = _plan_last_call(unit, op, args) if 0 < count < USE_REPEATS else None
        if plan:
            core.launch.cache_plan(key, plan)
        return
    operation, reads, writes, function, parts, target = plan
    if core.hazards and any(core.first_undefined(each.span) is not None for each in reads):
        tensors.elementwise(unit, op, *args)  # only the general path tracks undefined lanes
        return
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


def _operand(core: Core, op: Instruction, pointer: int, count: int) -> UbRegion:
    view = core.view_at(pointer, op.name)
    return UbRegion(view, Span(view.address + pointer - view.base, count * op.source.size))


def _plan_last_call(
    unit: VectorUnit, op: Instruction, args: tuple[Any, ...]
) -> _ElementwisePlan | None:
    """Plans the call that has just been issued. Returns None if a source overruns its buffer."""
    core = unit.core
    (keeps_subnormals, _, count, to, *given) = args
    reads = []
    sources: list[slice | None] = []
    for role, value in zip(given[::2], given[1::2]):
        if role == tensors.SCALAR:
            sources.append(None)
            continue
        pointer = to if role == tensors.DESTINATION else value
        read = _operand(core, op, pointer, 1 if role == tensors.FIRST_ELEMENT else count)
        if read.span.start < read.view.address or read.span.stop > read.view.end:
            return None
        reads.append(read)
        sources.append(slice(read.span.start, read.span.stop))
    write = _operand(core, op, to, count)
    target = slice(write.span.start, write.span.stop)
    operation = core.pipes.trace.steps[-1]
    assert isinstance(operation, Operation)
    function = op.function(unit.control, keeps_subnormals)
    return _ElementwisePlan(operation, reads, [write], function, sources, target)
