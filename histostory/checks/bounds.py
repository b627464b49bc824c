"""Finds an index outside its dimension, and an access outside its allocation or misaligned."""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.chips.legality import require_space
from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.clusters import split_rank
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Operand
from histostory.ir.opcodes import Hint, Op, Space
from histostory.ir.types import Record, Scalar, Type, dimensions
from histostory.simt.affine import dense, lane_value
from histostory.simt.events import AccessEvent, Listener, Observer, Strand
from histostory.simt.lanes import Mask
from histostory.simt.layout import SlotLayout
from histostory.simt.memory import Buffer, Memory

_EXACT = {
    Op.ADD: ("+", operator.add),
    Op.SUB: ("-", operator.sub),
    Op.MUL: ("*", operator.mul),
    Op.SHL: ("<<", lambda value, count: value << (count & 63)),
}
_NEAR_NULL = 1 << 40  # a pointer closer to 0 than this is taken for null plus an offset
_MOST_TRACED = 200  # values that are searched for the cause of a bad index


class BoundsCheck(Observer):
    def __init__(
        self, graph: Dependence, layout: SlotLayout, memory: Memory, architecture: Architecture
    ) -> None:
        self._graph = graph
        self._layout = layout
        self._memory = memory
        self._architecture = architecture

    def bounds(self, instr: nodes.Bounds, strand: Strand) -> None:
        for index, extent in instr.pairs:
            given = dense(strand.value(index))
            limit = dense(strand.value(extent))
            if faulty := strand.mask.where((given < 0) | (given >= limit)):
                lane = int(faulty.lanes[0])
                subject = self._subject(instr, strand, lane)
                bad = lane_value(given, lane)
                problem = _describe_outside(bad, lane_value(limit, lane))
                summary = f"{instr.verb} of {subject}: {problem}"
                raise self._fault(summary, instr, index, strand, faulty, is_negative=bad < 0)

    def _subject(self, instr: nodes.Bounds, strand: Strand, lane: int) -> str:
        pointer = int(lane_value(strand.value(instr.args[0]), lane))
        buffer = self._memory.find(pointer)
        if instr.of_part:
            return f"a part of {instr.name or buffer.name}"
        indices = [int(lane_value(strand.value(index), lane)) for index, _ in instr.pairs]
        if instr.name:
            return f"{instr.name}{indices}"
        return _element_name(buffer, split_rank(pointer - buffer.base)[1], instr.element, indices)

    def aligned(self, instr: nodes.Aligned, strand: Strand) -> None:
        pointers = dense(strand.value(instr.args[0]))
        alignment = instr.element.alignment
        if faulty := strand.mask.where(pointers & (alignment - 1) != 0):
            pointer = int(lane_value(pointers, faulty.lanes[0]))
            buffer = self._memory.find(pointer)
            start = _first_byte(buffer, split_rank(pointer - buffer.base)[1])
            summary = f"a {instr.element} view at {start} is not aligned to {alignment} B"
            remedy = f"start the view at a multiple of {alignment} B"
            raise KernelError("bounds", summary, instr.where, [str(faulty)], remedy)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        """An aligned access in bounds needs a check only if its space may be illegal for it."""
        is_special = instr.hint is not Hint.NONE or isinstance(instr, nodes.Atomic)
        return self.access if is_special and len(self._graph.spaces(instr.args[0])) > 1 else None

    def access(self, event: AccessEvent) -> None:
        instr = event.instr
        offset = event.offset
        buffer = event.buffer
        size = instr.type.size
        alignment = instr.type.alignment
        if buffer is self._memory.null_buffer:
            is_null = abs(offset.low) < _NEAR_NULL
            summary = f"{event.verb} through a {'null' if is_null else 'wild'} pointer"
            remedy = "test the pointer first" if is_null else "check the index and the pointer"
            raise KernelError("bounds", summary, instr.where, [str(event.mask)], remedy)
        if offset.low < 0 or offset.high + size > buffer.size:
            raise self._out_of_bounds_fault(event)
        if math.gcd(offset.scale, offset.shift) % alignment:
            wrong = offset.array % alignment != 0
            start = _first_byte(buffer, int(offset.array[wrong.argmax()]))
            summary = f"{event.verb} of a {instr.type} at {start} is not aligned to {alignment} B"
            remedy = f"start at a multiple of {alignment} B"
            notes = [str(event.mask.subset(wrong))]
            raise KernelError("bounds", summary, instr.where, notes, remedy)
        if instr.hint is not Hint.NONE or isinstance(instr, nodes.Atomic):
            require_space(instr, buffer.space, self._architecture)

    def invalidate(self, instr: nodes.Invalidate, event: AccessEvent) -> None:
        if instr.entire and event.buffer is self._memory.null_buffer:  # it needs no address
            return
        self.access(event)
        require_space(instr, event.buffer.space, self._architecture)

    def _out_of_bounds_fault(self, event: AccessEvent) -> KernelError:
        instr = event.instr
        buffer = event.buffer
        offsets = event.offset.array
        wrong = (offsets < 0) | (offsets + instr.type.size > buffer.size)
        offset = int(offsets[wrong.argmax()])
        shape, element = dimensions(buffer.holds)
        # The first element that it touches outside, counted as in a flat array.
        length = math.prod(shape)
        index = offset // element.size if offset < 0 else max(offset // element.size, length)
        subject = f"{buffer.name}[{offset // element.size}]"
        if isinstance(buffer.holds, Record):
            index = offset
            length = buffer.size
            subject = f"{instr.type.size} B in the {length} B of `{buffer.name}`"
        elif instr.type.size != element.size:
            subject = f"{instr.type.size} B at {subject}"
        summary = f"{event.verb} of {subject}: {_describe_outside(index, length)}"
        faulty = event.mask.subset(wrong)
        fault = self._fault(summary, instr, instr.args[0], event.strand, faulty, is_negative=False)
        if buffer.space is Space.UB and not buffer.size:
            fault.remedy = "give it a size: with_dynamic_ub(nbytes), or --dynamic-ub"
        return fault

    def _fault(
        self,
        summary: str,
        instr: nodes.Instr,
        index: Operand,
        strand: Strand,
        faulty: Mask,
        is_negative: bool,
    ) -> KernelError:
        notes = [str(faulty)]
        remedy = "test the index first"
        if cause := next(self._causes(index, strand, int(faulty.lanes[0])), None):
            note, remedy = cause
            notes.append(note)
        elif is_negative:
            remedy = f"negative indices do not wrap: {remedy}"
        return KernelError("bounds", summary, instr.where, notes, remedy)

    def _causes(self, index: Operand, strand: Strand, lane: int) -> Iterator[tuple[str, str]]:
        """Yields a note and a remedy for each overflow or float conversion behind a bad index."""
        behind = [index]
        for value in behind:
            step = self._graph.definition.get(value)
            sources: Sequence[Operand] = self._graph.phi_operands.get(value, ())
            if isinstance(step, nodes.Compute):
                sources = step.args
                if all(self._is_available(each, strand) for each in (value, *sources)):
                    numbers = [lane_value(strand.value(each), lane) for each in (value, *sources)]
                    yield from _cause(step, *numbers)
            if len(behind) < _MOST_TRACED:
                behind += [each for each in sources if each not in behind]

    def _is_available(self, operand: Operand, strand: Strand) -> bool:
        is_pinned = operand in self._layout.pinned or operand not in self._graph.definition
        return is_pinned and strand.value(operand) is not None


def _cause(
    step: nodes.Compute, result: np.generic, *given: np.generic
) -> Iterator[tuple[str, str]]:
    kind = step.results[0].type
    source = step.args[0].type
    if not isinstance(kind, Scalar) or not kind.is_integer:
        return
    if step.op is Op.CONVERT and isinstance(source, Scalar) and source.is_float:
        note = f"the index comes from int({given[0]!s}) at {step.where.place}"
        yield note, "test the value against both ends of its range, and clamp the top end"
    elif step.op in _EXACT:
        sign, function = _EXACT[step.op]
        exact = function(*(number.item() for number in given))
        if not kind.holds(exact) and (exact - result.item()) % (1 << 32) == 0:
            note = f"{given[0]} {sign} {given[1]} overflowed {kind} at {step.where.place}"
            if exact < 0 and kind.limits[0] == 0:
                yield note, "an unsigned number cannot go below 0: test it first"
            else:
                yield note, "compute the index in a signed 64-bit integer"


def _describe_outside(index: int, extent: int) -> str:
    limits = f"outside 0 to {extent - 1}" if extent else "into an array of length 0"
    return f"index {index} is {limits}"


def _first_byte(buffer: Buffer, offset: int) -> str:
    return buffer.part_at(offset, dimensions(buffer.holds)[1].size) or buffer.name


def _element_name(buffer: Buffer, start: int, element: Type, indices: list[int]) -> str:
    """Names the element at these indices of the sub-array or view that begins at byte `start`."""
    shape, declared = dimensions(buffer.holds)
    first = start // declared.size
    if element != declared or len(indices) > len(shape):
        sliced = f"[{first}:]" if first else ""
        return f"{buffer.name}{sliced}.view({element}){indices}"
    coordinates = []
    for axis in range(len(shape) - len(indices) + 1):
        coordinate, first = divmod(first, math.prod(shape[axis + 1 :]) or 1)
        coordinates.append(coordinate)
    *outer, moved_by = coordinates
    if moved_by:
        subscripts = ", ".join([*map(str, outer), f"{moved_by}:"])
        return f"{buffer.name}[{subscripts}]{indices}"
    return f"{buffer.name}{outer + indices}"
