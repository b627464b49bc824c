"""Starts the threads that block-level code asks for, on several cores at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand, Special
from histostory.ir.types import WARP, Array, ceil_div
from histostory.simt.affine import to_affine
from histostory.simt.events import Observer, Strand
from histostory.simt.executor import Executor
from histostory.simt.grid import special_value
from histostory.simt.lanes import Group, Mask, Residents
from histostory.simt.layout import SlotLayout
from histostory.simt.scheduler import WarpScheduler
from histostory.simt.waiting import SpinDetector


class ThreadCallRunner:
    def __init__(
        self,
        residents: Residents,
        layout: SlotLayout,
        executor: Executor,
        waiting: SpinDetector,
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
        self._indices: dict[tuple[Special, bytes], Any] = {}  # a cache for that group
        self._uses: dict[nodes.Threads, list[Operand]] = {}

    @property
    def has_waited(self) -> bool:
        return self._scheduler.has_waited

    def replace_blocks(self, ended: list[int], begun: list[int], blocks: list[int]) -> None:
        """The blocks in some slots have ended, and new ones are in others."""
        if ended:
            for observer in self._observers:
                observer.finish(np.array(ended))
        if begun:
            self._residents.block[begun] = blocks
            self._indices.clear()
            for observer in self._observers:
                observer.start(np.array(begun))

    def _group_for(self, slots: list[int], threads: int) -> Group:
        """Returns a group of only the warps that the call needs, if the executor allows that."""
        warps = self._residents.geometry.warps
        numbers = np.arange(self._residents.slots * warps)
        if not self._executor.needs_every_warp:
            numbers = numbers.reshape(-1, warps)[slots, : ceil_div(threads, WARP)].ravel()
        if self._group is None or not np.array_equal(self._group.warps, numbers):
            self._group = Group(self._residents, numbers)
            self._all_threads = self._group.all_threads  # the group itself holds it only weakly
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
        for operand in self._inputs_used_by(region):
            if isinstance(operand, Const):
                value = operand.value
            elif isinstance(operand, Special):
                value = self._special_value(operand, group, dims)
            elif operand in inherited:
                value = self._spread_over_lanes(operand, group, slots, inherited[operand])
            else:
                value = self._allocations[operand]
            values[self._layout.slots[operand]] = value
        counts = np.zeros(self._residents.slots, np.int64)
        counts[slots] = threads
        strand = Strand(group, values, self._layout.slots)
        strand.mask = Mask(group, group.thread < counts[group.slot])
        strand.step = self._executor.entries[region]
        self._scheduler.start(strand)

    def _inputs_used_by(self, region: nodes.Threads) -> list[Operand]:
        if region not in self._uses:
            used = {arg for instr in nodes.walk(region.body) for arg in instr.args}
            self._uses[region] = [each for each in self._layout.inputs if each in used]
        return self._uses[region]

    def _affine_if_index(self, operand: Operand, lanes: Array) -> Any:
        return to_affine(lanes, operand.type) if operand in self._layout.affine else lanes

    def _spread_over_lanes(
        self, operand: Operand, group: Group, slots: list[int], given: Sequence[Any]
    ) -> Any:
        """Turns a value for each slot into one for each lane, or a scalar if all are equal."""
        values = np.array(given, operand.type.storage)
        if values.tobytes() == values[:1].tobytes() * len(values):
            return values[0]
        by_slot = values[:1].repeat(self._residents.slots)
        by_slot[slots] = values
        return self._affine_if_index(operand, by_slot[group.warp_slot].repeat(WARP))

    def _special_value(self, operand: Special, group: Group, dims: Array) -> Any:
        name = operand.name[:-2]
        key = (operand, dims.tobytes())
        if key not in self._indices:
            if name in ("threadIdx", "blockDim"):
                x, y, z = dims[:, group.slot]
                thread = group.thread.astype(np.uint32)
                axis = "xyz".index(operand.name[-1])
                lanes = (x, y, z)[axis]
                if name == "threadIdx":
                    stride = (1, x, x * y)[axis]
                    lanes = (thread // stride % lanes).astype(np.uint32)
                is_uniform = (lanes == lanes[0]).all()
                value = lanes[0] if is_uniform else self._affine_if_index(operand, lanes)
            else:
                blocks = self._residents.block[group.slot]
                value = special_value(operand, self._layout, group, blocks)
            self._indices[key] = value
        return self._indices[key]

    def run(self) -> bool:
        """Runs the threads until they have ended or wait. Returns whether any made progress."""
        return self._scheduler.run_time_slice()

    def busy(self) -> Array:
        return self._scheduler.busy()

    def report_deadlock(self, unstarted: int) -> None:
        self._scheduler.report_unfinished(unstarted)
