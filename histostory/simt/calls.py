"""Starts the threads that block-level code asks for, on several cores at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand, Special
from histostory.ir.types import WARP, Array, ceil_div
from histostory.simt.affine import lifted
from histostory.simt.events import Observer, Strand
from histostory.simt.executor import Executor
from histostory.simt.grid import special
from histostory.simt.lanes import Group, Mask, Residents
from histostory.simt.layout import SlotLayout
from histostory.simt.scheduler import WarpScheduler
from histostory.simt.waiting import Waiting


class ThreadCallRunner:
    def __init__(
        self,
        residents: Residents,
        layout: SlotLayout,
        executor: Executor,
        waiting: Waiting,
        observers: Sequence[Observer],
        allocations: Mapping[Operand, Any],
    ) -> None:
        self._residents = residents
        self._layout = layout
        self._executor = executor
        self._observers = observers
        self._allocations = allocations
        self._scheduler = WarpScheduler(residents, executor, layout, waiting, observers)
        self._group: Group | None = None
        self._indices: dict[tuple[Special, bytes], Any] = {}  # for that group, by the calls' sizes
        self._uses: dict[nodes.Threads, list[Operand]] = {}

    @property
    def has_waited(self) -> bool:
        return self._scheduler.has_waited

    def replace(self, ended: list[int], begun: list[int], blocks: list[int]) -> None:
        """The blocks in some slots have ended, and new ones are in others."""
        for observer in self._observers if ended else ():
            observer.finish(np.array(ended))
        if begun:
            self._residents.block[begun] = blocks
            self._indices.clear()
            for observer in self._observers:
                observer.start(np.array(begun))

    def _group_for(self, slots: list[int], threads: int) -> Group:
        """The warps that are needed, unless strands may have to be joined or know of fences."""
        warps = self._residents.geometry.warps
        numbers = np.arange(self._residents.slots * warps)
        if not self._executor.needs_every_warp:
            numbers = numbers.reshape(-1, warps)[slots, : ceil_div(threads, WARP)].ravel()
        if self._group is None or not np.array_equal(self._group.warps, numbers):
            self._group = Group(self._residents, numbers)
            self._everyone = self._group.everyone  # the group itself holds it only weakly
            self._indices.clear()
        return self._group

    def start(
        self,
        region: nodes.Threads,
        slots: list[int],
        sizes: list[tuple[int, int, int]],
        inherited: Mapping[Operand, Sequence[Any]],
    ) -> None:
        """`sizes` and each of `inherited` have an entry for every slot."""
        dims = np.ones((3, self._residents.slots), np.uint32)
        threads = np.prod(sizes, axis=1)
        dims[:, slots] = np.transpose(sizes)
        self._residents.threads[slots] = threads
        group = self._group_for(slots, int(threads.max()))
        values: list[Any] = [None] * self._executor.slots_needed
        for operand in self._used_by(region):
            if isinstance(operand, Const):
                value = operand.value
            elif isinstance(operand, Special):
                value = self._index(operand, group, dims)
            elif operand in inherited:
                value = self._for_each_lane(operand, group, slots, inherited[operand])
            else:
                value = self._allocations[operand]
            values[self._layout.slots[operand]] = value
        counts = np.zeros(self._residents.slots, np.int64)
        counts[slots] = threads
        strand = Strand(group, values, self._layout.slots)
        strand.mask = Mask(group, group.thread < counts[group.slot])
        strand.step = self._executor.entries[region]
        self._scheduler.start(strand)

    def _used_by(self, region: nodes.Threads) -> list[Operand]:
        if region not in self._uses:
            used = {arg for instr in nodes.walk(region.body) for arg in instr.args}
            self._uses[region] = [each for each in self._layout.inputs if each in used]
        return self._uses[region]

    def _lifted(self, operand: Operand, lanes: Array) -> Any:
        return lifted(lanes, operand.type) if operand in self._layout.affine else lanes

    def _for_each_lane(
        self, operand: Operand, group: Group, slots: list[int], given: Sequence[Any]
    ) -> Any:
        values = np.array(given, operand.type.storage)
        if values.tobytes() == values[:1].tobytes() * len(values):
            return values[0]
        by_slot = values[:1].repeat(self._residents.slots)
        by_slot[slots] = values
        return self._lifted(operand, by_slot[group.warp_slot].repeat(WARP))

    def _index(self, operand: Special, group: Group, dims: Array) -> Any:
        name = operand.name[:-2]
        key = (operand, dims.tobytes())
        if key not in self._indices:
            if name in ("threadIdx", "blockDim"):
                x, y, z = dims[:, group.slot]
                thread = group.thread.astype(np.uint32)
                axis = "xyz".index(operand.name[-1])
                lanes = (x, y, z)[axis]
                if name == "threadIdx":
                    lanes = (thread // (1, x, x * y)[axis] % lanes).astype(np.uint32)
                value = lanes[0] if (lanes == lanes[0]).all() else self._lifted(operand, lanes)
            else:
                value = special(operand, self._layout, group, self._residents.block[group.slot])
            self._indices[key] = value
        return self._indices[key]

    def run(self) -> bool:
        """Until they have ended or wait. Returns whether any got further."""
        return self._scheduler.run_for_now()

    def busy(self) -> Array:
        return self._scheduler.busy()

    def report_deadlock(self, unstarted: int) -> None:
        self._scheduler.conclude(unstarted)
