"""Finds a use of what nothing has written: in UB, on the stack, or in GM where that is known.

Shadow memory has a flag for each byte, which a store sets. A load of an unset byte is only
suspect, since its value may never be used. So it goes to simt/referee.py, whose second run follows
the value through `definedness`. This check also finds an access to a local whose life has ended.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.opcodes import AtomicOp, Space
from histostory.ir.passes import tracking
from histostory.ir.types import UINT8, Array, ArrayOf, Type, has_union, leaves
from histostory.simt.affine import dense, lane_value
from histostory.simt.events import AccessEvent, Listener, Observer, Strand, verb_of
from histostory.simt.lanes import Mask
from histostory.simt.memory import Buffer, strided, unwritten_gm
from histostory.simt.referee import Referee, unassigned_origin


@cache
def _byte_flags(kind: Type) -> tuple[Any, Array]:
    """Returns the flags of a wholly written element as one scalar, and its non-padding bytes."""
    is_data = np.zeros(kind.size, bool)
    for offset, leaf in leaves(kind):
        is_data[offset : offset + leaf.size] = True
    return np.ones(kind.size, bool).view(ArrayOf(UINT8, kind.size).storage)[0], is_data


class UndefinedCheck(Observer):
    def __init__(self, slots: int, referee: Referee) -> None:
        self._slots = slots
        self._referee = referee
        self._written: dict[Buffer, Array] = {}  # a flag for each byte
        self._complete: set[Buffer] = set()  # wholly written, so that no access needs a check
        self._changed: set[Buffer] = set()  # written since the last barrier
        self._ended: dict[Buffer, Array] = {}  # for a local, in which lanes its life is over
        self._running = np.zeros(slots, bool)

    def start(self, slots: Array) -> None:
        self._running[slots] = True
        self._complete.clear()
        for buffer, written in self._written.items():
            if buffer.written is None:
                written.reshape(self._slots, -1)[slots] = False
        for ended in self._ended.values():
            ended.reshape(self._slots, -1)[slots] = False

    def threads(self, instr: nodes.Threads, mask: Mask) -> None:
        """Other pipes may have been at work since the last call."""
        self._complete.clear()
        self._written = {b: each for b, each in self._written.items() if b.written is None}
        self._changed &= self._written.keys()

    def finish(self, slots: Array) -> None:
        self._running[slots] = False

    def declare(self, instr: nodes.Declare, buffer: Buffer, mask: Mask) -> None:
        if buffer.space is not Space.LOCAL or not len(buffer.data):
            return
        lanes = mask.pick(mask.group.lane)
        is_end = isinstance(instr, nodes.End)
        if buffer in self._written:
            self._written[buffer].reshape(-1, buffer.pitch)[lanes] = False
        if is_end and buffer not in self._ended:
            self._ended[buffer] = np.zeros(len(buffer.data) // buffer.pitch, bool)
        if buffer in self._ended:
            self._ended[buffer][lanes] = is_end

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        if not isinstance(instr, nodes.Threads):
            for buffer in self._changed:
                self._note_if_complete(buffer)
        self._changed.clear()

    def _note_if_complete(self, buffer: Buffer) -> None:
        if buffer.space is Space.UB:
            if self._written[buffer].reshape(self._slots, -1)[self._running, : buffer.size].all():
                self._complete.add(buffer)

    def _flags(self, buffer: Buffer) -> Array:
        if buffer not in self._written and buffer.written is not None:
            self._written[buffer] = buffer.written
            self._note_if_complete(buffer)
        elif buffer not in self._written:
            self._written[buffer] = np.zeros(len(buffer.data), bool)
        return self._written[buffer]

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return None if buffer.space is Space.GM and buffer.written is None else self.access

    def access(self, event: AccessEvent) -> None:
        buffer = event.buffer
        instr = event.instr
        if buffer in self._complete or (buffer.space is Space.GM and buffer.written is None):
            return
        if buffer in self._ended:
            self._require_alive(event)
        is_load = isinstance(instr, nodes.Load)
        if is_load and (getattr(instr, "unchecked", False) or not self._referee.checks_undefined):
            return
        all_set, is_data = _byte_flags(instr.type)
        flags, index = event.window_into(strided(self._flags(buffer), all_set.dtype, event.step))
        is_exchange = getattr(instr, "op", None) is AtomicOp.EXCH and not instr.results
        if isinstance(instr, nodes.Store) or is_exchange:
            flags[index] = all_set
            if buffer.space is Space.UB:
                self._changed.add(buffer)
            return
        written = flags[index]
        if (written == all_set).all() or not self._referee.checks_undefined:
            return
        missing = is_data & ~written[:, None].view(bool)
        if missing.any() and not has_union(instr.type):
            lanes = np.asarray(missing.any(axis=1))
            lane = int(lanes.argmax())
            byte = int(event.offset.array[lane]) + int(missing[lane].argmax())
            fault = _fault(verb_of(instr), buffer, instr.where, lane in event.remote, byte)
            fault.notes.append(str(event.mask.subset(lanes)))
            if not is_load:
                raise fault
            self._referee.on_undefined_read(fault)

    def _require_alive(self, event: AccessEvent) -> None:
        ended = self._ended[event.buffer][event.mask.pick(event.mask.group.lane)]
        if ended.any():
            summary = nodes.End.summary(event.verb, event.buffer.name)
            notes = [str(event.mask.subset(ended))]
            raise KernelError("bounds", summary, event.instr.where, notes, nodes.End.REMEDY)

    def definedness(self, instr: nodes.Intrinsic, strand: Strand, events: list[AccessEvent]) -> Any:
        last = dense(strand.value(instr.args[-1]))
        if instr.name == tracking.UNLESS:
            cause = self._referee.cause(instr, unassigned_origin(instr.label, instr.where))
            return np.where(last, 0, np.int64(cause))[()]
        if instr.name == tracking.USE:
            self._require_defined(last, strand.mask, instr.label, instr.where)
            return None
        causes: Any = np.int64(0)
        for event in events:
            if instr.name == tracking.STORE:
                self._store_causes(instr, event, last)
                continue
            loaded = self._load_causes(instr, event)
            if loaded is not None:
                causes = np.where(event.mask.bits, event.mask.spread(loaded), causes)
        return causes

    def _require_defined(self, causes: Any, mask: Mask, use: str, where: Position) -> None:
        if faulty := mask.where(causes != 0):
            cause = int(lane_value(causes, faulty.lanes[0]))
            raise self._referee.fault_of_use(cause, use, where, [str(faulty)])

    def _store_causes(self, instr: nodes.Intrinsic, event: AccessEvent, causes: Any) -> None:
        """Storing an undefined value makes its bytes undefined. In GM it is a fault."""
        buffer = event.buffer
        if buffer.space is Space.GM:
            self._require_defined(causes, event.mask, "is stored to GM", instr.where)
            return
        places = event.place.array[event.mask.pick_array(causes) != 0]
        if len(places):
            self._flags(buffer)[places[:, None] + np.arange(instr.types[0].size)] = False
            self._complete.discard(buffer)

    def _load_causes(self, instr: nodes.Intrinsic, event: AccessEvent) -> Array | None:
        """Returns the cause of what each active lane loads, or None if all are defined."""
        buffer = event.buffer
        if buffer in self._complete or (buffer.space is Space.GM and buffer.written is None):
            return None
        if not len(buffer.data):  # a constant that has been folded, or a local in registers
            return None
        flags = self._flags(buffer)[event.place.array[:, None] + np.arange(instr.types[0].size)]
        if flags.all():
            return None
        is_remote = len(event.remote) > 0
        origin = partial(_fault, "read", buffer, instr.where, is_remote)
        bytes_ = event.offset.array + flags.argmin(axis=1)
        causes = self._referee.cause((instr, buffer, is_remote), origin, bytes_)
        return np.where(flags.all(axis=1), 0, causes)


def _fault(verb: str, buffer: Buffer, where: Position, is_remote: bool, byte: int) -> KernelError:
    if buffer.space is Space.GM:
        return unwritten_gm(verb, buffer, where, byte)
    part = buffer.part_at(byte, 1)
    summary = f"{verb} of {part}, which this thread has not written"
    remedy = "a thread's array starts undefined: assign the element first"
    if buffer.space is Space.UB:
        summary = f"{verb} of {part}, which this block has not written"
        remedy = "UB starts undefined, not zeroed: write it first, then asc.syncthreads()"
    if is_remote:
        summary = f"{verb} of another block's {part}, which nobody has written"
        remedy = "UB starts undefined, not zeroed: write it first, then hopper.cluster_sync()"
    return KernelError("uninitialized", summary, where, remedy=remedy)
