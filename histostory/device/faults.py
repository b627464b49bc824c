"""Words for the faults that the executor finds, in the user's own names."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from histostory.compiler import ir
from histostory.compiler.types import Array, Element, alignment, fits, is_float, same
from histostory.device.lanes import Batch, Mask, at
from histostory.device.pointers import IN_RANGE, Pointer, outside
from histostory.errors import KernelError

VERBS: dict[type, str] = {ir.Load: "read", ir.Store: "write", ir.Atomic: "atomic"}
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<<": operator.lshift}


def who(batch: Batch, faulty: Mask) -> str:
    others = f" (and at least {faulty.count - 1:,} more)" if faulty.count > 1 else ""
    return f"in {batch.name(faulty.lanes[0])}{others}"


def formatted(text: ir.Text, values: Sequence[Any], lane: int) -> str:
    numbers = (at(value, lane) for value in values)

    def shown(spec: str) -> str:
        return format(next(numbers), spec) if spec else str(next(numbers))

    return "".join(part if isinstance(part, str) else shown(*part) for part in text)


def out_of_bounds(
    instr: ir.Access,
    pointer: Pointer,
    batch: Batch,
    faulty: Mask,
    program: ir.Program,
    values: Mapping[ir.Operand, Any],
) -> KernelError:
    lane = int(faulty.lanes[0])
    indices = [at(values[index], lane) for index in instr.indices]
    index, extent = at(pointer.stray_index, lane), at(pointer.stray_extent, lane)
    if extent == IN_RANGE:
        subject = _element_name(pointer, indices, lane, batch)
        pairs = zip(indices, (at(size, lane) for size in pointer.shape))
        index, extent = next(pair for pair in pairs if outside(pair[0].astype(np.intp), pair[1]))
    else:
        subject = f"a part of {pointer.declared.name}"
    limits = f"outside 0 to {extent - 1}" if extent else "into an array of length 0"
    summary = f"{VERBS[type(instr)]} of {subject}: index {index} is {limits}"
    remedy = "negative indices do not wrap: " * bool(index < 0) + "test the index first"
    notes = [who(batch, faulty)]
    if cause := next(_causes(instr, program, values, lane), None):
        note, remedy = cause
        notes.append(note)
    return KernelError("bounds", summary, instr.where, notes, remedy)


def _element_name(pointer: Pointer, indices: list[Any], lane: int, batch: Batch) -> str:
    declared, given = pointer.declared, [int(index) for index in indices]
    byte = int(at(pointer.start, lane)) * pointer.step
    byte -= int(batch.slot[lane]) * declared.buffer.pitch
    if not same(pointer.element, declared.element):
        moved = f"[{byte // declared.element.itemsize}:]" if byte else ""
        return f"{declared.name}{moved}.view({pointer.element}){given}"
    start = declared.coordinates(byte)
    outer, moved_by = start[: len(start) - len(given)], start[len(start) - len(given)]
    if moved_by:
        return f"{declared.name}[{', '.join([*map(str, outer), f'{moved_by}:'])}]{given}"
    return f"{declared.name}{outer + given}"


def _causes(
    access: ir.Access, program: ir.Program, values: Mapping[ir.Operand, Any], lane: int
) -> Iterator[tuple[str, str]]:
    """Retrace a bad index to an overflow or a float's conversion. Yields a note and a remedy."""
    code = list(ir.walk(program.body))
    behind, seen = set(access.args[: 1 + len(access.indices)]), set[ir.Instr]()
    while steps := [i for i in code if i.dest in behind and i not in seen]:
        seen.update(steps)
        for step in steps:
            if isinstance(step, ir.Access) or not step.dest or step.dest not in values:
                continue
            behind.update(step.args)
            if not isinstance(step, ir.Compute) or step.op.name not in (*_EXACT, "cast"):
                continue
            result, given = at(values[step.dest], lane), [at(values[a], lane) for a in step.args]
            if result.dtype.kind not in "iu":
                continue
            if step.op.name == "cast" and is_float(given[0].dtype):
                note = f"the index comes from int({given[0]!s}) at {step.where.place}"
                yield note, "test the value against both ends of its range, and clamp the top end"
            elif step.op.name in _EXACT and not (step.op.name == "<<" and not 0 <= given[1] < 64):
                exact = _EXACT[step.op.name](*map(int, given))
                if not fits(exact, result.dtype) and (exact - int(result)) % (1 << 32) == 0:
                    sum_ = f"{given[0]} {step.op.name} {given[1]}"
                    note = f"{sum_} overflowed {result.dtype} at {step.where.place}"
                    yield note, "compute the index in asc.int64"


def misaligned(
    instr: ir.Instr, pointer: Pointer, element: Element, batch: Batch, faulty: Mask
) -> KernelError:
    start = pointer.declared.element_at(int(at(pointer.start, faulty.lanes[0])) * pointer.step)
    summary = f"a {element} view at {start} is not aligned to {alignment(element)} B"
    remedy = f"start the view at a multiple of {alignment(element)} B"
    return KernelError("bounds", summary, instr.where, [who(batch, faulty)], remedy)


def partial_barrier(instr: ir.Instr, batch: Batch, mask: Mask, arrivals: Array) -> KernelError:
    threads = batch.geometry.threads
    slot = int(np.argmax((arrivals != 0) & (arrivals != threads)))
    absent = int(np.argmax(~mask.bits & (batch.slot == slot)))
    return KernelError(
        "barrier",
        f"only {arrivals[slot]} of a block's {threads} threads reach this syncthreads",
        instr.where,
        [f"{batch.name(absent)} took another path or returned, so the chip would deadlock"],
        "move the barrier out of the branch or loop, and do not return before it",
    )


def hang(loop: ir.While, batch: Batch, mask: Mask, passes: int | None, polls: bool) -> KernelError:
    """`passes` is None when the loop is known to be endless."""
    summary = "nothing in this while loop's body can end it"
    remedy = "change what the condition tests, such as a forgotten increment"
    if passes is not None:
        summary = f"this while loop is still running after {passes:,} passes"
        remedy = "check its condition, or raise Device(max_passes=...)"
    notes = [who(batch, mask)]
    if polls:
        notes.append("spinning on another warp or block is not supported: threads run in lock-step")
        remedy += "; to wait, use asc.syncthreads() or a second launch"
    return KernelError("hang", summary, loop.where, notes, remedy)
