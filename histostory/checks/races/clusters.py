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
        self._has_met, self._is_gone = np.zeros((2, residents.slots), bool)
        self._unconfirmed: dict[
            int, AccessEvent
        ] = {}  # the last access to each slot since a barrier

    def start(self, slots: Array) -> None:
        self._has_met[slots] = self._is_gone[slots] = False

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return None  # one through a mapped pointer is never of the plain kind

    def access(self, event: AccessEvent) -> None:
        if event.owners is not None:
            for slot in np.unique(event.owners[event.remote]).tolist():
                if self._is_gone[slot] or not self._has_met[slot]:
                    raise self._fault(event, slot, *(_ENDED if self._is_gone[slot] else _UNSTARTED))
                self._unconfirmed[slot] = event

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        if nodes.is_cluster_barrier(instr):
            passing = mask.arrivals(instr)[0] > 0
            is_there = mask.threads_per_slot > 0
            self.finish(np.flatnonzero(passing & ~is_there))
            self._has_met |= passing
            self._unconfirmed = {s: e for s, e in self._unconfirmed.items() if not passing[s]}

    def finish(self, slots: Array) -> None:
        self._is_gone[slots] = True
        for slot, event in self._unconfirmed.items():
            if self._is_gone[slot]:
                raise self._fault(event, slot, *_ENDED)

    def _fault(self, event: AccessEvent, slot: int, why: str, remedy: str) -> KernelError:
        assert event.owners is not None
        lane = event.remote[np.argmax(event.owners[event.remote] == slot)]
        part = event.buffer.part_at(int(event.offset.array[lane]), event.instr.type.size)
        summary = f"{event.verb} of {part} in block {self._residents.block[slot]}, which {why}"
        notes = [f"in {event.mask.group.name(event.mask.lanes[lane])}"]
        return KernelError("race", summary, event.instr.where, notes, remedy)
