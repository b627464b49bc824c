"""Copies between GM and UB, and within UB. Each takes effect when it is issued."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import Core, Operand
from histostory.core.gm_log import EntryKind, Start
from histostory.core.pipes import MTE2, MTE3, VECTOR, Transfer
from histostory.core.spans import BLOCK, Loop, Span, first_common_byte
from histostory.core.sync import Sync
from histostory.core.vector.schedule import filling
from histostory.errors import CapacityError, Position
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import GARBAGE, UINT8, Array, Scalar, Type, integer, round_up
from histostory.simt.memory import Buffer

LONGEST = 2_097_151  # bytes in a row
_MOST_ALIKE = 512  # bytes. Longer copies are not compared, which would slow every kernel down
_MOST_ROWS = 4095
_WIDEST_UB_GAP = 65535
_MOST_LOOPS = (1 << 21) - 1
_LARGEST_GM_STRIDE = 1 << 40
_LARGEST_DIMENSION = (1 << 20) - 1
_DIMENSIONS = 5
_NDDMA_CACHE = 32 << 10
_ADDABLE = "int8", "int16", "int32", "float16", "bfloat16", "float32"
_ATOMIC_OPS = Op.ADD, Op.MAX, Op.MIN  # as the prelude numbers them


class Shape(NamedTuple):
    """Rows of `length` bytes, and the bytes from the start of one to that of the next."""

    rows: int
    length: int
    gm_pitch: int
    ub_pitch: int


class Padding(NamedTuple):
    """What a copy into UB puts around each row. It fills up to the next 32 B too."""

    left: int = 0  # bytes
    right: int = 0
    value: bytes | None = None  # None for garbage
    repeats_first: int = 0  # the size of an element, if the filler is the row's first


class _Dimension(NamedTuple):
    """Of an NDDMA copy, in elements."""

    size: int = 1
    source_stride: int = 0
    target_stride: int = 0
    left: int = 0
    right: int = 0


def _are_written(buffer: Buffer, span: Span, shape: tuple[int, ...]) -> Any:
    """Bytes of GM that nothing wrote stay undefined in UB."""
    return buffer.written is None or span.of(buffer.written).reshape(shape)


class Copies:
    def __init__(self, core: Core, sync: Sync) -> None:
        self._core = core
        self._sync = sync
        self._atomic: tuple[Op, Type | None, Position] | None = None
        self._pad_value: bytes | None = None
        # For copies in and for copies out: each loop's count and its strides in GM and in UB.
        self._loops = {inward: [[1, 0, 0], [1, 0, 0]] for inward in (True, False)}
        self._looping: dict[bool, Position] = {}
        self._dimensions = [_Dimension()] * _DIMENSIONS
        self._in_nddma_cache: deque[tuple[Buffer, Span, Start]] = deque()
        self._sector = core.launch.chip.architecture.sector_bytes
        self._key: tuple[Any, ...] | None = None  # of the copy that is going the general way
        self.is_polling = False  # whether a copy in looks for another core's signal

    def finish(self) -> None:
        core = self._core
        if self._atomic and not core.launch.rules.is_python:
            message = "the atomic mode of copies is still on at the kernel's end, so a later "
            core.warn(f"{message}kernel's would be atomic too; call SetAtomicNone", self._atomic[2])
        for where in self._looping.values():
            core.warn("loop mode is still on at the kernel's end; call ResetLoopModePara", where)

    # Modes

    def set_atomic(self, op: int, element: Type | None) -> None:
        """An `op` of -1 keeps the operation. With no type, each copy's own counts."""
        if op >= 0 or self._atomic:
            kept = self._atomic[0] if self._atomic and op < 0 else _ATOMIC_OPS[op]
            self._atomic = kept, element, self._core.where

    def clear_atomic(self) -> None:
        self._atomic = None

    def set_pad_value(self, bits: int, element: Type) -> None:
        self._pad_value = bits.to_bytes(8, "little")[: element.size]

    def set_loop_counts(self, inward: bool, inner: int, outer: int) -> None:
        for loop, count in zip(self._loops[inward], (inner, outer)):
            self._core.require_within("the count of a loop", count, _MOST_LOOPS)
            loop[0] = count
        self._looping[inward] = self._core.where
        if (inner, outer) == (1, 1):
            del self._looping[inward]

    def set_loop_strides(self, inward: bool, level: int, source: int, target: int) -> None:
        in_gm, in_ub = (source, target) if inward else (target, source)
        self._core.require_within("a loop's stride in GM", in_gm, _LARGEST_GM_STRIDE - 1)
        self._core.require_within("a loop's stride in UB", in_ub, _MOST_LOOPS)
        self._loops[inward][level][1:] = in_gm, in_ub

    # The forms of a copy. Their operands are in the order of the source: the target first.

    def copy_count(self, inward: bool, target: int, source: int, size: int, *rest: Any) -> None:
        if not self._as_before(inward, target, source, size, rest):
            self._move(inward, "DataCopy", target, source, Shape(1, self._whole(size), 0, 0), *rest)

    def _as_before(
        self, inward: bool, target: int, source: int, length: int, rest: tuple[Any, ...]
    ) -> bool:
        """Most copies repeat an earlier one of a single row, at another place in GM.

        Makes such a copy, unless anything is amiss. Else the general way notes it for next time.
        """
        core = self._core
        launch = self._core.launch
        in_gm, in_ub = (source, target) if inward else (target, source)
        if self._looping or self._atomic or launch.signals is not None:
            return False
        key = core.where, inward, in_ub, length, in_gm % self._sector, rest
        if (plan := launch.plans.get(key)) is None:
            self._key = key
            return False
        operation, operands, part = plan
        buffer = launch.memory.find(in_gm)
        start = in_gm - buffer.base
        if buffer.space is not Space.GM or not 0 <= start <= buffer.size - length:
            return False
        if inward:
            core.start(operation, (), operands)
            core.copied(buffer, span := Span(start, length), EntryKind.READ, MTE2)
            core.data[part] = buffer.data[start : start + length]
            core.written[part] = buffer.written is None or span.of(buffer.written)
            return True
        if core.hazards and core.first_undefined(operands[0].span) is not None:
            return False
        core.start(operation, operands)
        buffer.before_write(core.where)
        span = Span(start, length)
        core.copied(buffer, span, EntryKind.WRITE, MTE3, value=self._digest(span, core.data[part]))
        buffer.data[start : start + length] = core.data[part]
        launch.changes += 1
        return True

    def _issue(self, pipe: int, name: str, cost: Transfer, operand: Operand) -> None:
        core = self._core
        span = operand.span
        operation = core.launch.operation(pipe, name, core.where, cost)
        key = self._key
        self._key = None
        if key and not span.loops and span.length == cost.size == key[3]:
            core.launch.remember(key, (operation, (operand,), slice(span.start, span.stop)))
        core.start(operation, *(((), (operand,)) if pipe == MTE2 else ((operand,), ())))

    def _whole(self, size: int) -> int:
        if size % BLOCK:
            self._core.warn(
                "DataCopy moves whole multiples of 32 B and drops the rest; use DataCopyPad"
            )
        return size - size % BLOCK

    def copy_blocks(
        self, inward: bool, target: int, source: int, rows: int, blocks: int, *rest: Any
    ) -> None:
        """The length and the gaps are in units of 32 B."""
        source_gap, target_gap, bypasses, element = rest
        gm_gap, ub_gap = (source_gap, target_gap) if inward else (target_gap, source_gap)
        shape = Shape(rows, blocks * BLOCK, (blocks + gm_gap) * BLOCK, (blocks + ub_gap) * BLOCK)
        self._move(inward, "DataCopy", target, source, shape, bypasses, element)

    def copy_padded(
        self, inward: bool, target: int, source: int, rows: int, length: int, *rest: Any
    ) -> None:
        """DataCopyPad. A gap is in bytes in GM, and in units of 32 B in UB."""
        if rows == 1 and self._as_before(inward, target, source, length, rest):
            return
        source_gap, target_gap, is_compact, left, right, has_value, bits, bypasses, element = rest
        core = self._core
        gm_gap, ub_gap = (source_gap, target_gap) if inward else (target_gap, source_gap)
        if length % element.size:
            summary = f"blockLen is {length:,} B, which is no whole number of {element}"
            core.fail("bounds", summary, "give it in bytes")
        if rows > 1:
            least = -length if inward else 0
            core.require_within("the gap in GM", gm_gap, _LARGEST_GM_STRIDE - 1, least)
            core.require_within("the gap in UB", 0 if is_compact else ub_gap, _WIDEST_UB_GAP)
        value = bits.to_bytes(8, "little")[: element.size] if has_value else self._pad_value
        left, right = (0, 0) if is_compact else (left * element.size, right * element.size)
        # The vendor's pages have the first element repeated whenever neither side is padded. Its
        # code and its samples for the 950 use the value, if there is one.
        repeats_first = value is None and not left and not right
        padding = Padding(left, right, value, element.size * repeats_first)
        pitch = length if is_compact else round_up(left + length + right, BLOCK) + ub_gap * BLOCK
        shape = Shape(rows, length, length + gm_gap, pitch)
        self._move(inward, "DataCopyPad", target, source, shape, bypasses, element, padding)

    def copy_strided(
        self, inward: bool, target: int, source: int, rows: int, length: int, *rest: Any
    ) -> None:
        """The C API's. A stride is in bytes, from the start of a row to that of the next."""
        if rows == 1 and self._as_before(inward, target, source, length, rest):
            return
        gm_pitch, ub_pitch, left, right, is_constant, bypasses, element = rest
        if rows > 1 and ub_pitch != length and ub_pitch % BLOCK:
            self._core.fail("bounds", f"the stride in UB is {ub_pitch:,}, no multiple of {BLOCK} B")
        padding = Padding(left * element.size, right * element.size, self._pad_value)
        if not is_constant:
            padding = padding._replace(value=None, repeats_first=element.size)
        name = "asc_copy_gm2ub" if inward else "asc_copy_ub2gm"
        shape = (gm_pitch, ub_pitch)
        self._move(
            inward, name, target, source, Shape(rows, length, *shape), bypasses, element, padding
        )

    def _move(
        self,
        inward: bool,
        name: str,
        target: int,
        source: int,
        shape: Shape,
        bypasses: bool,
        element: Type,
        padding: Padding | None = None,
    ) -> None:
        core = self._core
        if shape.rows > _MOST_ROWS:
            core.require_within("blockCount", shape.rows, _MOST_ROWS)
        self.require_length(shape.length)
        in_gm: tuple[Loop, ...] = ((shape.rows, shape.gm_pitch),) if shape.rows != 1 else ()
        in_ub: tuple[Loop, ...] = ((shape.rows, shape.ub_pitch),) if shape.rows != 1 else ()
        if inward in self._looping:
            in_gm += tuple((count, stride) for count, stride, _ in self._loops[inward])
            in_ub += tuple((count, stride) for count, _, stride in self._loops[inward])
            if any(count > 1 and stride % BLOCK for count, stride in in_ub[-2:]):
                summary = f"a loop's stride in UB is no multiple of {BLOCK} B"
                core.fail("bounds", summary, "", self._looping[inward])
        if not shape.length or (in_gm and not all(count for count, _ in in_gm)):
            self._key = None
            return
        buffer, there = core.in_gm("a copy", source if inward else target, shape.length, in_gm)
        if not inward:
            here = core.in_ub("a copy", source, shape.length, in_ub)
            self.store(name, buffer, there, here, element, bypasses)
            return
        length = shape.length
        if in_ub and shape.rows > 1 and shape.ub_pitch == length:  # the rows are packed
            length = length * shape.rows
            in_ub = in_ub[1:]
        self.load(name, buffer, there, target, Span(0, length, in_ub), padding, bypasses)

    def require_length(self, size: int) -> None:
        if size > LONGEST:
            summary = f"a copy of {size:,} B is above the limit of {LONGEST} B"
            raise CapacityError("pipeline", summary, self._core.where, remedy="copy in tiles")

    # What they do

    def _cost(self, buffer: Buffer, span: Span, is_atomic: bool, bypasses: bool) -> Transfer:
        sector = self._sector
        if not span.loops:
            count = (span.start % sector + span.length + sector - 1) // sector
            return Transfer(span.length, 1, count, is_atomic, bypasses)
        starts, stops = span.runs()
        count = int(((stops + sector - 1) // sector - starts // sector).sum())
        return Transfer(span.length * len(starts), len(starts), count, is_atomic, bypasses)

    def _require_distinct(self, span: Span) -> None:
        if span.loops and span.overlaps_itself():
            summary = "the rows of this copy overlap in its destination, and may land in any order"
            self._core.fail("pipeline", summary, "check the strides")

    def load(
        self,
        name: str,
        buffer: Buffer,
        source: Span,
        pointer: int,
        rows: Span,
        padding: Padding | None,
        bypasses: bool = False,
    ) -> None:
        """`rows` are the bytes in UB, counted from `pointer`, before they are padded."""
        core = self._core
        length = rows.length
        left, right = (padding.left, padding.right) if padding else (0, 0)
        if left or right:
            core.require_within("the padding in bytes", max(left, right), BLOCK)
        width = round_up(left + length + right, BLOCK)
        target = core.in_ub("a copy", pointer, width, rows.loops)
        self._require_distinct(target.span)
        if self.is_polling:
            self._sync.subscribe(buffer, source, MTE2)
        self._issue(MTE2, name, self._cost(buffer, source, False, bypasses), target)
        if self.is_polling:
            core.report(buffer, source, EntryKind.READ)
        else:
            core.copied(buffer, source, EntryKind.READ, MTE2)
        values = source.of(buffer.data)
        if width == length:
            into = target.span.of(core.data)
            into[...] = values if values.shape == into.shape else values.reshape(into.shape)
            target.span.of(core.written)[...] = _are_written(buffer, source, into.shape)
            return
        whole = Span(target.span.start, width, rows.loops)
        data = whole.of(core.data)
        written = whole.of(core.written)
        values = values.reshape(*data.shape[:-1], length)
        if padding and padding.repeats_first:
            filler = np.tile(values[..., : padding.repeats_first], width // padding.repeats_first)
        elif padding and padding.value:
            filler = np.resize(np.frombuffer(padding.value, np.uint8), width)
        else:
            filler = None
        data[...], written[...] = GARBAGE if filler is None else filler, filler is not None
        data[..., left : left + length] = values
        written[..., left : left + length] = _are_written(buffer, source, values.shape)

    def store(
        self,
        name: str,
        buffer: Buffer,
        target: Span,
        source: Operand,
        element: Type,
        bypasses: bool = False,
    ) -> None:
        core = self._core
        self._issue(MTE3, name, self._cost(buffer, target, bool(self._atomic), bypasses), source)
        if core.hazards and (address := core.first_undefined(source.span)) is not None:
            core.fail_undefined("a copy to GM", source.view, address)
        self._write(buffer, target, source.span.of(core.data), element)

    def _digest(self, target: Span, values: Array) -> int:
        """In C++, blocks may copy the same few bytes to one place, as threads may store them."""
        if values.size > _MOST_ALIKE or self._core.launch.rules.is_python:
            return 0
        return hash((target, values.tobytes())) | 1

    def _write(
        self, buffer: Buffer, target: Span, values: Array, element: Type, pattern: int = 0
    ) -> None:
        core = self._core
        buffer.before_write(core.where)
        kind = EntryKind.ATOMIC if self._atomic else EntryKind.WRITE
        core.copied(buffer, target, kind, MTE3, value=pattern or self._digest(target, values))
        into = target.of(buffer.data)
        if values.shape != into.shape:
            values = values.reshape(into.shape)
        if not self._atomic:
            self._require_distinct(target)
            into[...] = values
        elif target.loops and target.overlaps_itself():
            for row in np.ndindex(into.shape[:-1]):
                self._combine(into[row], values[row], element)
        else:
            self._combine(into, values, element)
        if core.launch.signals is None:
            core.launch.changes += 1
            return
        # Earlier copies on this pipe may still be on their way, unless it has waited for them.
        is_alone = core.pipes.known[MTE3][MTE3] == core.pipes.issued[MTE3] - 1
        clock = core.pipes.release(MTE3) if is_alone else core.pipes.known[MTE3]
        self._sync.publish(buffer, target, clock)

    def _combine(self, into: Array, values: Array, element: Type) -> None:
        assert self._atomic
        core = self._core
        (op, chosen, since) = self._atomic
        kind = chosen or element
        is_alike = (
            op is Op.ADD
            and element == integer(kind.size, False)
            and kind == integer(kind.size, True)
        )
        if kind != element and not is_alike:
            message = f"this copy is atomic on {kind}, as {since.place} asks, and not on the "
            core.warn(f"{message}{element} that the tensor holds")
        if not isinstance(kind, Scalar) or into.shape[-1] % kind.size:
            core.fail("bounds", f"an atomic copy on {kind} cannot take these {into.shape[-1]:,} B")
        if kind.name not in _ADDABLE:
            core.warn(f"the chip's atomic copies add {', '.join(_ADDABLE)}, and not {kind}")
        old, new = (np.array(each).view(kind.dtype) for each in (into, values))
        into[...] = function_of(op, (kind, kind), kind, None)(old, new).view(np.uint8)

    def fill_gm(self, pointer: int, size: int, bits: int, element: Type) -> None:
        """InitOutput: it fills spare UB, and copies that out."""
        core = self._core
        if not size:
            return
        buffer, target = core.in_gm("a fill", pointer, size)
        core.issue(VECTOR, "Duplicate", filling(min(size, 255 * BLOCK)))
        core.pipes.acquire(MTE3, core.pipes.release(VECTOR))
        core.issue(MTE3, "InitOutput", self._cost(buffer, target, bool(self._atomic), False))
        value = np.frombuffer(bits.to_bytes(8, "little")[: element.size], np.uint8)
        # Fills of one value may meet in any order.
        pattern = hash(("fill", value.tobytes(), target.start % element.size)) | 1
        self._write(buffer, target, np.tile(value, size // element.size), element, pattern)

    def copy_within(
        self, target: int, source: int, rows: int, size: int, source_gap: int, target_gap: int
    ) -> None:
        """From UB to UB, on the Vector pipe. All is in bytes."""
        core = self._core
        size = self._whole(size)
        core.require_within("blockCount", rows, _MOST_ROWS)
        if not rows or not size:
            return
        read = core.in_ub("a copy", source, size, ((rows, size + source_gap),))
        write = core.in_ub("a copy", target, size, ((rows, size + target_gap),))
        if read.span != write.span and first_common_byte(read.span, write.span) is not None:
            summary = "the destination of this copy partly overlaps its source"
            core.fail("pipeline", summary, "copy to another place")
        core.issue(VECTOR, "DataCopy", filling(rows * size), (read,), (write,))
        for array in core.data, core.written:
            into = write.span.of(array)
            into[...] = read.span.of(array).reshape(into.shape)

    # NDDMA

    def set_strides(self, axis: int, source: int, target: int) -> None:
        self._core.require_within("loopSrcStride", source, _LARGEST_GM_STRIDE - 1)
        self._core.require_within("loopDstStride", target, _LARGEST_DIMENSION)
        old = self._dimensions[axis]
        self._dimensions[axis] = old._replace(source_stride=source, target_stride=target)

    def set_padding(self, axis: int, left: int, right: int) -> None:
        self._core.require_within("the padding of a dimension", max(left, right), 255)
        self._dimensions[axis] = self._dimensions[axis]._replace(left=left, right=right)

    def set_size(self, axis: int, size: int) -> None:
        self._core.require_within("loopSize", size, _LARGEST_DIMENSION)
        self._dimensions[axis] = self._dimensions[axis]._replace(size=size)

    def empty_nddma_cache(self) -> None:
        self._in_nddma_cache.clear()

    def copy_dimensions(self, target: int, source: int, count: int, *rest: Any) -> None:
        is_nearest, has_value, bits, bypasses, element = rest
        core = self._core
        axes = self._dimensions[:count]
        size = element.size
        if not all(each.size for each in axes):
            return
        from_gm = tuple((each.size, each.source_stride * size) for each in axes)
        padded = tuple((e.left + e.size + e.right, e.target_stride * size) for e in axes)
        buffer, there = core.in_gm("a copy", source, size, from_gm)
        here = core.in_ub("a copy", target, size, padded, size)
        self._require_distinct(here.span)
        distinct = Span(there.start, size, tuple(sorted((n, s) for n, s in from_gm if s)))
        distinct = distinct._replace(
            loops=tuple(sorted(distinct.loops, key=lambda e: e[1]))
        ).merged()
        cost = self._cost(buffer, distinct, False, bypasses)
        core.issue(
            MTE2, "NDDMA", cost._replace(size=here.span.length * here.span.rows), (), (here,)
        )
        self._read_through_the_cache(buffer, distinct)
        values = Span(there.start, size, from_gm).of(buffer.data)
        widths = [*((each.left, each.right) for each in reversed(axes)), (0, 0)]
        into = Span(here.span.start, size, padded)
        is_defined = True
        if is_nearest or not any(map(any, widths)):
            into.of(core.data)[...] = np.pad(values, widths, "edge")
        else:
            value = bits.to_bytes(8, "little")[:size] if has_value else self._pad_value
            into.of(core.data)[...] = np.resize(np.frombuffer(value or b"k", UINT8.dtype), size)
            is_defined = value is not None
        inner = tuple(slice(left, left + n) for (left, _), n in zip(widths, values.shape))
        into.of(core.written)[...] = is_defined
        into.of(core.data)[inner] = values
        source_span = Span(there.start, size, from_gm)
        into.of(core.written)[inner] = _are_written(buffer, source_span, values.shape)

    def _read_through_the_cache(self, buffer: Buffer, span: Span) -> None:
        """What an earlier NDDMA copy has read may come from that time."""
        core = self._core
        cached = self._in_nddma_cache
        earlier = (
            start
            for other, part, start in (cached if buffer.may_change else ())
            if other is buffer and first_common_byte(part, span) is not None
        )
        start = next(earlier, core.start_of_last(MTE2))
        core.copied(buffer, span, EntryKind.READ, MTE2, start)
        cached.append((buffer, span, start))
        sector = core.launch.chip.architecture.sector_bytes
        while sum(max(e[1].length * e[1].rows, sector) for e in cached) > _NDDMA_CACHE:
            cached.popleft()
