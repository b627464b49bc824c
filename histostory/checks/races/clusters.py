"""Finds an access to the UB of a block that may not have started, or may have ended."""

import numpy as np

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.types import Array
from histostory.simt.events import AccessEvent, Listener, Observer
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer

_ENDED = "may have ended", "keep every block alive with hopper.cluster_sync() after the last access"
_UNSTARTED = "may not have started", "call hopper.cluster_sync() before the first access"


class ClusterCheck(Observer):
    """Only a cluster's barrier shows that a block is there, so one must come before and after."""

    def __init__(self, residents: Residents) -> None:
        self._residents = residents
        self._has_started = np.zeros(residents.slots, bool)  # as a cluster's barrier has proved
        self._has_ended = np.zeros(residents.slots, bool)
        # For each slot, the last access by another block that no barrier has followed yet.
        self._unconfirmed: dict[int, AccessEvent] = {}

    def start(self, slots: Array) -> None:
        self._has_started[slots] = False
        self._has_ended[slots] = False

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return None  # an access through a mapped pointer always goes to `access`

    def access(self, event: AccessEvent) -> None:
        if event.owners is not None:
            for slot in np.unique(event.owners[event.remote]).tolist():
                if self._has_ended[slot]:
                    raise self._fault(event, slot, *_ENDED)
                if not self._has_started[slot]:
                    raise self._fault(event, slot, *_UNSTARTED)
                self._unconfirmed[slot] = event

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        if nodes.is_cluster_barrier(instr):
            passing = mask.arrivals(instr)[0] > 0
            is_there = mask.threads_per_slot > 0
            self.finish(np.flatnonzero(passing & ~is_there))
            self._has_started |= passing
            self._unconfirmed = {s: e for s, e in self._unconfirmed.items() if not passing[s]}

    def finish(self, slots: Array) -> None:
        self._has_ended[slots] = True
        for slot, event in self._unconfirmed.items():
            if self._has_ended[slot]:
                raise self._fault(event, slot, *_ENDED)

    def _fault(self, event: AccessEvent, slot: int, why: str, remedy: str) -> KernelError:
        assert event.owners is not None
        lane = event.remote[np.argmax(event.owners[event.remote] == slot)]
        part = event.buffer.part_at(int(event.offset.array[lane]), event.instr.type.size)
        summary = f"{event.verb} of {part} in block {self._residents.block[slot]}, which {why}"
        notes = [f"in {event.mask.group.name(event.mask.lanes[lane])}"]
        return KernelError("race", summary, event.instr.where, notes, remedy)
