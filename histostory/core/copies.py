"""Copies between GM and UB, and within UB. Each takes effect when it is issued.

A copy is `inward` if it goes from GM to UB, on MTE2. Copies out run on MTE3.
"""

from collections import deque
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import Core, UbRegion
from histostory.core.gm_log import EntryKind, Start
from histostory.core.pipes import MTE2, MTE3, VECTOR, Transfer
from histostory.core.spans import BLOCK, Loop, Span, first_common_byte
from histostory.core.sync import Sync
from histostory.core.vector.schedule import fill_work
from histostory.errors import CapacityError, Position
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import GARBAGE, Array, Scalar, Type, integer, round_up
from histostory.simt.memory import Buffer

_LONGEST_ROW = 2_097_151  # bytes
_LONGEST_DIGESTED = 512  # bytes. Hashing longer copies would slow every kernel down
_MOST_ROWS = 4095
_WIDEST_UB_GAP = 65535
_MOST_LOOPS = (1 << 21) - 1
_LARGEST_GM_STRIDE = 1 << 40
_LARGEST_DIMENSION = (1 << 20) - 1
_DIMENSIONS = 5
_WIDEST_DIMENSION_PADDING = 255
_FILL_BYTES = 255 * BLOCK  # the most UB that InitOutput fills
_NDDMA_CACHE_BYTES = 32 << 10
_ATOMIC_TYPES = "int8", "int16", "int32", "float16", "bfloat16", "float32"
_ATOMIC_OPS = Op.ADD, Op.MAX, Op.MIN  # as the prelude numbers them


class Shape(NamedTuple):
    """Rows of `length` bytes. A pitch is the distance from one row's start to the next's."""

    rows: int
    length: int
    gm_pitch: int
    ub_pitch: int


class Padding(NamedTuple):
    """What a copy into UB puts around each row. It also pads the row up to a multiple of 32 B."""

    left: int = 0  # bytes
    right: int = 0
    value: bytes | None = None  # None for garbage
    repeats_first: int = 0  # an element's size if the row's first element is the filler; else 0


class _Dimension(NamedTuple):
    """One dimension of an NDDMA copy, in elements."""

    size: int = 1
    source_stride: int = 0
    target_stride: int = 0
    left: int = 0
    right: int = 0


def _defined_flags(buffer: Buffer, span: Span, shape: tuple[int, ...]) -> Any:
    """Returns which of these bytes of GM are defined, or True if all of the buffer is."""
    return buffer.written is None or span.of(buffer.written).reshape(shape)


def _element_bytes(bits: int, element: Type) -> bytes:
    return bits.to_bytes(8, "little")[: element.size]


class Copies:
    """One core's copies, and the modes that change them."""

    def __init__(self, core: Core, sync: Sync) -> None:
        self._core = core
        self._sync = sync
        self._atomic: tuple[Op, Type | None, Position] | None = None  # and the line that set it
        self._pad_value: bytes | None = None
        # For copies in and for copies out: each loop's count and its strides in GM and in UB.
        self._loops = {inward: [[1, 0, 0], [1, 0, 0]] for inward in (True, False)}
        self._loop_mode: dict[bool, Position] = {}  # by `inward`, the line that turned it on
        self._dimensions = [_Dimension()] * _DIMENSIONS
        self._in_nddma_cache: deque[tuple[Buffer, Span, Start]] = deque()
        self._sector = core.launch.chip.architecture.sector_bytes
        self._plan_key: tuple[Any, ...] | None = None  # set while a copy that missed the cache runs
        self._plan_length = 0  # that copy's bytes
        self.is_polling = False  # whether the current copy in polls for another core's signal

    def finish(self) -> None:
        core = self._core
        if self._atomic and not core.launch.rules.is_python:
            _, _, set_at = self._atomic
            message = "the atomic mode of copies is still on at the kernel's end, so a later "
            core.warn(f"{message}kernel's would be atomic too; call SetAtomicNone", set_at)
        for where in self._loop_mode.values():
            core.warn("loop mode is still on at the kernel's end; call ResetLoopModePara", where)

    # Modes

    def set_atomic(self, op: int, element: Type | None) -> None:
        """An `op` of -1 changes only the type. With no type, each copy uses that of its tensor."""
        if op >= 0:
            self._atomic = _ATOMIC_OPS[op], element, self._core.where
        elif self._atomic:
            self._atomic = self._atomic[0], element, self._core.where

    def clear_atomic(self) -> None:
        self._atomic = None

    def set_pad_value(self, bits: int, element: Type) -> None:
        self._pad_value = _element_bytes(bits, element)

    def set_loop_counts(self, inward: bool, inner: int, outer: int) -> None:
        for loop, count in zip(self._loops[inward], (inner, outer)):
            self._core.require_within("the count of a loop", count, _MOST_LOOPS)
            loop[0] = count
        self._loop_mode[inward] = self._core.where
        if (inner, outer) == (1, 1):
            del self._loop_mode[inward]

    def set_loop_strides(self, inward: bool, level: int, source: int, target: int) -> None:
        in_gm, in_ub = (source, target) if inward else (target, source)
        self._core.require_within("a loop's stride in GM", in_gm, _LARGEST_GM_STRIDE - 1)
        self._core.require_within("a loop's stride in UB", in_ub, _MOST_LOOPS)
        self._loops[inward][level][1:] = in_gm, in_ub

    # The forms of a copy. The prelude's copies.h declares their parameters, `rest` included.

    def copy_count(self, inward: bool, target: int, source: int, size: int, *rest: Any) -> None:
        """DataCopy of `size` contiguous bytes."""
        if not self._repeat_cached(inward, target, source, size, rest):
            shape = Shape(1, self._round_to_blocks(size), 0, 0)
            self._copy_rows(inward, "DataCopy", target, source, shape, *rest)

    def _repeat_cached(
        self, inward: bool, target: int, source: int, length: int, rest: tuple[Any, ...]
    ) -> bool:
        """The fast path: most copies repeat an earlier copy of one row, at another place in GM.

        Returns whether it made the copy. If not, the caller takes the general path, which reports
        any fault, and whose `_issue` caches the plan for the next time.
        """
        core = self._core
        launch = core.launch
        in_gm, in_ub = (source, target) if inward else (target, source)
        if self._loop_mode or self._atomic or launch.signals is not None:
            return False
        key = core.where, inward, in_ub, length, in_gm % self._sector, rest
        plan = launch.plans.get(key)
        if plan is None:
            self._plan_key = key
            self._plan_length = length
            return False
        operation, operands, part = plan
        buffer = launch.memory.find(in_gm)
        start = in_gm - buffer.base
        if buffer.space is not Space.GM or not 0 <= start <= buffer.size - length:
            return False
        span = Span(start, length)
        if inward:
            core.start(operation, (), operands)
            core.log_copy(buffer, span, EntryKind.READ, MTE2)
            core.data[part] = buffer.data[start : start + length]
            core.written[part] = buffer.written is None or span.of(buffer.written)
            return True
        if core.hazards and core.first_undefined(operands[0].span) is not None:
            return False
        core.start(operation, operands)
        buffer.before_write(core.where)
        digest = self._digest(span, core.data[part])
        core.log_copy(buffer, span, EntryKind.WRITE, MTE3, value=digest)
        buffer.data[start : start + length] = core.data[part]
        launch.changes += 1
        return True

    def _issue(self, pipe: int, name: str, cost: Transfer, operand: UbRegion) -> None:
        core = self._core
        span = operand.span
        operation = core.launch.operation(pipe, name, core.where, cost)
        key = self._plan_key
        self._plan_key = None
        # The fast path handles only one row that is neither padded nor rounded down.
        if key and not span.loops and span.length == cost.size == self._plan_length:
            core.launch.cache_plan(key, (operation, (operand,), slice(span.start, span.stop)))
        if pipe == MTE2:
            core.start(operation, (), (operand,))
        else:
            core.start(operation, (operand,))

    def _round_to_blocks(self, size: int) -> int:
        if size % BLOCK:
            self._core.warn(
                "DataCopy moves whole multiples of 32 B and drops the rest; use DataCopyPad"
            )
        return size - size % BLOCK

    def copy_blocks(
        self, inward: bool, target: int, source: int, rows: int, blocks: int, *rest: Any
    ) -> None:
        """DataCopy of rows. The length and the gaps are in units of 32 B."""
        source_gap, target_gap, bypasses, element = rest
        gm_gap, ub_gap = (source_gap, target_gap) if inward else (target_gap, source_gap)
        shape = Shape(rows, blocks * BLOCK, (blocks + gm_gap) * BLOCK, (blocks + ub_gap) * BLOCK)
        self._copy_rows(inward, "DataCopy", target, source, shape, bypasses, element)

    def copy_padded(
        self, inward: bool, target: int, source: int, rows: int, length: int, *rest: Any
    ) -> None:
        """DataCopyPad. A gap is in bytes in GM, and in units of 32 B in UB."""
        if rows == 1 and self._repeat_cached(inward, target, source, length, rest):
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
        value = _element_bytes(bits, element) if has_value else self._pad_value
        if is_compact:
            left = right = 0
            ub_pitch = length
        else:
            left *= element.size
            right *= element.size
            ub_pitch = round_up(left + length + right, BLOCK) + ub_gap * BLOCK
        # The vendor's pages say that the first element is repeated whenever neither side is padded.
        # Its code and its samples for the 950 use the value if there is one, and so do we.
        repeats_first = value is None and not left and not right
        padding = Padding(left, right, value, element.size if repeats_first else 0)
        shape = Shape(rows, length, length + gm_gap, ub_pitch)
        self._copy_rows(inward, "DataCopyPad", target, source, shape, bypasses, element, padding)

    def copy_strided(
        self, inward: bool, target: int, source: int, rows: int, length: int, *rest: Any
    ) -> None:
        """The C API's copy. A stride is in bytes, from the start of a row to that of the next."""
        if rows == 1 and self._repeat_cached(inward, target, source, length, rest):
            return
        gm_pitch, ub_pitch, left, right, is_constant, bypasses, element = rest
        if rows > 1 and ub_pitch != length and ub_pitch % BLOCK:
            self._core.fail("bounds", f"the stride in UB is {ub_pitch:,}, no multiple of {BLOCK} B")
        padding = Padding(left * element.size, right * element.size, self._pad_value)
        if not is_constant:
            padding = padding._replace(value=None, repeats_first=element.size)
        name = "asc_copy_gm2ub" if inward else "asc_copy_ub2gm"
        shape = Shape(rows, length, gm_pitch, ub_pitch)
        self._copy_rows(inward, name, target, source, shape, bypasses, element, padding)

    def _copy_rows(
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
        """The general path of a copy between GM and UB. It adds the loops of loop mode."""
        core = self._core
        if shape.rows > _MOST_ROWS:
            core.require_within("blockCount", shape.rows, _MOST_ROWS)
        self.require_length(shape.length)
        gm_loops: tuple[Loop, ...] = ((shape.rows, shape.gm_pitch),) if shape.rows != 1 else ()
        ub_loops: tuple[Loop, ...] = ((shape.rows, shape.ub_pitch),) if shape.rows != 1 else ()
        if inward in self._loop_mode:
            loops = self._loops[inward]
            gm_loops += tuple((count, stride) for count, stride, _ in loops)
            ub_loops += tuple((count, stride) for count, _, stride in loops)
            if any(count > 1 and stride % BLOCK for count, _, stride in loops):
                summary = f"a loop's stride in UB is no multiple of {BLOCK} B"
                core.fail("bounds", summary, "", self._loop_mode[inward])
        length = shape.length
        if not length or (gm_loops and not all(count for count, _ in gm_loops)):
            self._plan_key = None
            return
        buffer, in_gm = core.locate_in_gm("a copy", source if inward else target, length, gm_loops)
        if not inward:
            in_ub = core.locate_in_ub("a copy", source, length, ub_loops)
            self.store(name, buffer, in_gm, in_ub, element, bypasses)
            return
        if shape.rows > 1 and shape.ub_pitch == length:  # packed rows are padded as one
            length *= shape.rows
            ub_loops = ub_loops[1:]
        self.load(name, buffer, in_gm, target, Span(0, length, ub_loops), padding, bypasses)

    def require_length(self, size: int) -> None:
        if size > _LONGEST_ROW:
            summary = f"a copy of {size:,} B is above the limit of {_LONGEST_ROW} B"
            raise CapacityError("pipeline", summary, self._core.where, remedy="copy in tiles")

    # Moving the bytes

    def _cost(self, span: Span, is_atomic: bool, bypasses: bool) -> Transfer:
        sector = self._sector
        if not span.loops:
            count = (span.start % sector + span.length + sector - 1) // sector
            return Transfer(span.length, 1, count, is_atomic, bypasses)
        starts, stops = span.runs()
        count = int(((stops + sector - 1) // sector - starts // sector).sum())
        return Transfer(span.length * len(starts), len(starts), count, is_atomic, bypasses)

    def _require_no_overlap(self, span: Span) -> None:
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
        """Copies from GM to UB. `rows` are the unpadded bytes in UB, counted from `pointer`."""
        core = self._core
        length = rows.length
        left, right = (padding.left, padding.right) if padding else (0, 0)
        if left or right:
            core.require_within("the padding in bytes", max(left, right), BLOCK)
        width = round_up(left + length + right, BLOCK)
        target = core.locate_in_ub("a copy", pointer, width, rows.loops)
        self._require_no_overlap(target.span)
        if self.is_polling:
            self._sync.acquire_signal(buffer, source, MTE2)
        self._issue(MTE2, name, self._cost(source, False, bypasses), target)
        if self.is_polling:
            core.count_gm_access(buffer, source, EntryKind.READ)
        else:
            core.log_copy(buffer, source, EntryKind.READ, MTE2)
        values = source.of(buffer.data)
        if width == length:
            into = target.span.of(core.data)
            into[...] = values if values.shape == into.shape else values.reshape(into.shape)
            target.span.of(core.written)[...] = _defined_flags(buffer, source, into.shape)
            return
        padded = Span(target.span.start, width, rows.loops)
        data = padded.of(core.data)
        written = padded.of(core.written)
        values = values.reshape(*data.shape[:-1], length)
        if padding and padding.repeats_first:
            filler = np.tile(values[..., : padding.repeats_first], width // padding.repeats_first)
        elif padding and padding.value:
            filler = np.resize(np.frombuffer(padding.value, np.uint8), width)
        else:
            filler = None
        data[...] = GARBAGE if filler is None else filler
        written[...] = filler is not None
        data[..., left : left + length] = values
        written[..., left : left + length] = _defined_flags(buffer, source, values.shape)

    def store(
        self,
        name: str,
        buffer: Buffer,
        target: Span,
        source: UbRegion,
        element: Type,
        bypasses: bool = False,
    ) -> None:
        """Copies from UB to GM. Every byte must be defined."""
        core = self._core
        self._issue(MTE3, name, self._cost(target, bool(self._atomic), bypasses), source)
        address = core.first_undefined(source.span) if core.hazards else None
        if address is not None:
            core.fail_undefined("a copy to GM", source.view, address)
        self._write(buffer, target, source.span.of(core.data), element)

    def _digest(self, target: Span, values: Array) -> int:
        """Returns an odd hash of a short write, or else 0. Writes with one hash do not race.

        So in C++, blocks may copy the same few bytes to one place, as threads may store them.
        """
        if values.size > _LONGEST_DIGESTED or self._core.launch.rules.is_python:
            return 0
        return hash((target, values.tobytes())) | 1

    def _write(
        self, buffer: Buffer, target: Span, values: Array, element: Type, digest: int = 0
    ) -> None:
        core = self._core
        buffer.before_write(core.where)
        kind = EntryKind.ATOMIC if self._atomic else EntryKind.WRITE
        core.log_copy(buffer, target, kind, MTE3, value=digest or self._digest(target, values))
        into = target.of(buffer.data)
        if values.shape != into.shape:
            values = values.reshape(into.shape)
        if not self._atomic:
            self._require_no_overlap(target)
            into[...] = values
        elif target.loops and target.overlaps_itself():
            for row in np.ndindex(into.shape[:-1]):
                self._combine(into[row], values[row], element)
        else:
            self._combine(into, values, element)
        if core.launch.signals is None:
            core.launch.changes += 1
            return
        # The bytes may be a signal. It does not cover earlier copies that MTE3 has not waited for.
        clock = core.pipes.clocks[MTE3]
        if clock[MTE3] == core.pipes.issued[MTE3] - 1:
            clock = core.pipes.release(MTE3)
        self._sync.release_signal(buffer, target, clock)

    def _combine(self, into: Array, values: Array, element: Type) -> None:
        """Applies the atomic mode's operation to the bytes in GM."""
        assert self._atomic
        core = self._core
        op, mode_type, set_at = self._atomic
        kind = mode_type or element
        # Adding unsigned integers as signed ones gives the same bits.
        is_equivalent = (
            op is Op.ADD
            and element == integer(kind.size, False)
            and kind == integer(kind.size, True)
        )
        if kind != element and not is_equivalent:
            message = f"this copy is atomic on {kind}, as {set_at.place} asks, and not on the "
            core.warn(f"{message}{element} that the tensor holds")
        if not isinstance(kind, Scalar) or into.shape[-1] % kind.size:
            core.fail("bounds", f"an atomic copy on {kind} cannot take these {into.shape[-1]:,} B")
        if kind.name not in _ATOMIC_TYPES:
            core.warn(f"the chip's atomic copies add {', '.join(_ATOMIC_TYPES)}, and not {kind}")
        old, new = (np.array(each).view(kind.dtype) for each in (into, values))
        into[...] = function_of(op, (kind, kind), kind, None)(old, new).view(np.uint8)

    def fill_gm(self, pointer: int, size: int, bits: int, element: Type) -> None:
        """InitOutput, which fills spare UB with a value and copies that out."""
        core = self._core
        if not size:
            return
        buffer, target = core.locate_in_gm("a fill", pointer, size)
        core.issue(VECTOR, "Duplicate", fill_work(min(size, _FILL_BYTES)))
        core.pipes.acquire(MTE3, core.pipes.release(VECTOR))
        core.issue(MTE3, "InitOutput", self._cost(target, bool(self._atomic), False))
        value = np.frombuffer(_element_bytes(bits, element), np.uint8)
        # Fills of one value get one hash whatever their extent, so that they may overlap.
        digest = hash(("fill", value.tobytes(), target.start % element.size)) | 1
        self._write(buffer, target, np.tile(value, size // element.size), element, digest)

    def copy_within(
        self, target: int, source: int, rows: int, size: int, source_gap: int, target_gap: int
    ) -> None:
        """Copies from UB to UB, on the Vector pipe. The size and the gaps are in bytes."""
        core = self._core
        size = self._round_to_blocks(size)
        core.require_within("blockCount", rows, _MOST_ROWS)
        if not rows or not size:
            return
        read = core.locate_in_ub("a copy", source, size, ((rows, size + source_gap),))
        write = core.locate_in_ub("a copy", target, size, ((rows, size + target_gap),))
        if read.span != write.span and first_common_byte(read.span, write.span) is not None:
            summary = "the destination of this copy partly overlaps its source"
            core.fail("pipeline", summary, "copy to another place")
        core.issue(VECTOR, "DataCopy", fill_work(rows * size), (read,), (write,))
        for array in core.data, core.written:
            into = write.span.of(array)
            into[...] = read.span.of(array).reshape(into.shape)

    # NDDMA: a copy into UB with up to five dimensions, which are set beforehand

    def set_strides(self, axis: int, source: int, target: int) -> None:
        self._core.require_within("loopSrcStride", source, _LARGEST_GM_STRIDE - 1)
        self._core.require_within("loopDstStride", target, _LARGEST_DIMENSION)
        old = self._dimensions[axis]
        self._dimensions[axis] = old._replace(source_stride=source, target_stride=target)

    def set_padding(self, axis: int, left: int, right: int) -> None:
        widest = max(left, right)
        self._core.require_within("the padding of a dimension", widest, _WIDEST_DIMENSION_PADDING)
        self._dimensions[axis] = self._dimensions[axis]._replace(left=left, right=right)

    def set_size(self, axis: int, size: int) -> None:
        self._core.require_within("loopSize", size, _LARGEST_DIMENSION)
        self._dimensions[axis] = self._dimensions[axis]._replace(size=size)

    def empty_nddma_cache(self) -> None:
        self._in_nddma_cache.clear()

    def copy_dimensions(self, target: int, source: int, count: int, *rest: Any) -> None:
        """Copies the first `count` dimensions. With `is_nearest`, padding repeats the edge."""
        is_nearest, has_value, bits, bypasses, element = rest
        core = self._core
        axes = self._dimensions[:count]
        size = element.size
        if not all(each.size for each in axes):
            return
        gm_loops = tuple((each.size, each.source_stride * size) for each in axes)
        ub_loops = tuple((e.left + e.size + e.right, e.target_stride * size) for e in axes)
        buffer, in_gm = core.locate_in_gm("a copy", source, size, gm_loops)
        in_ub = core.locate_in_ub("a copy", target, size, ub_loops, size)
        self._require_no_overlap(in_ub.span)

        # The bytes that are fetched: a stride of 0 only repeats them, and their order is
        # immaterial.
        strided = [(n, stride) for n, stride in gm_loops if stride]
        strided.sort(key=itemgetter(1, 0))
        fetched = Span(in_gm.start, size, tuple(strided)).merged()
        cost = self._cost(fetched, False, bypasses)
        cost = cost._replace(size=in_ub.span.length * in_ub.span.rows)
        core.issue(MTE2, "NDDMA", cost, (), (in_ub,))
        self._log_nddma_read(buffer, fetched)

        # Unmerged, the spans have an axis for each dimension.
        source_span = Span(in_gm.start, size, gm_loops)
        into = Span(in_ub.span.start, size, ub_loops)
        values = source_span.of(buffer.data)
        widths = [(each.left, each.right) for each in reversed(axes)]
        widths.append((0, 0))  # for the axis of an element's bytes
        is_defined = True
        if is_nearest or not any(map(any, widths)):
            into.of(core.data)[...] = np.pad(values, widths, "edge")
        else:
            value = _element_bytes(bits, element) if has_value else self._pad_value
            filler = np.frombuffer(value or bytes([GARBAGE]), np.uint8)
            into.of(core.data)[...] = np.resize(filler, size)
            is_defined = value is not None
        inner = tuple(slice(left, left + n) for (left, _), n in zip(widths, values.shape))
        into.of(core.written)[...] = is_defined
        into.of(core.data)[inner] = values
        into.of(core.written)[inner] = _defined_flags(buffer, source_span, values.shape)

    def _log_nddma_read(self, buffer: Buffer, span: Span) -> None:
        """Bytes in NDDMA's cache may be stale, so their read starts at their first fetch."""
        core = self._core
        cache = self._in_nddma_cache
        start = core.start_of_newest(MTE2)
        if buffer.may_change:
            for other, part, fetched in cache:
                if other is buffer and first_common_byte(part, span) is not None:
                    start = fetched
                    break
        core.log_copy(buffer, span, EntryKind.READ, MTE2, start)
        cache.append((buffer, span, start))
        while self._nddma_cache_bytes() > _NDDMA_CACHE_BYTES:
            cache.popleft()

    def _nddma_cache_bytes(self) -> int:
        return sum(
            max(span.length * span.rows, self._sector) for _, span, _ in self._in_nddma_cache
        )
