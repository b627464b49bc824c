"""Runs a compiled kernel over its grid, in batches of blocks that bound the memory it takes."""

import math
from collections.abc import Mapping
from typing import Any

from numpy.random import default_rng

from histostory import hooks
from histostory.chip import Chip
from histostory.compiler import ir
from histostory.compiler.compile import Compiled
from histostory.compiler.types import round_up
from histostory.device.counter import Counter
from histostory.device.counts import Counts
from histostory.device.events import Observer
from histostory.device.executor import Executor, Settings, Values
from histostory.device.lanes import Batch, Geometry
from histostory.device.memory import Buffer, Declared
from histostory.device.pointers import Pointer
from histostory.device.races import RaceCheck
from histostory.errors import CapacityError, KernelError
from histostory.limits import UB_ALIGNMENT

# Enough lanes to hide Python's cost per instruction, few enough to stay in the host's cache.
_BATCH_LANES = 16384
_BATCH_BLOCKS = 256
_BATCH_UB_BYTES = 2 << 20


class Run:
    """One launch. Making it checks that its UB fits; `execute` runs it."""

    def __init__(
        self,
        compiled: Compiled,
        geometry: Geometry,
        arguments: Mapping[str, Any],
        chip: Chip,
        settings: Settings,
    ) -> None:
        self.compiled, self.geometry, self.chip, self.settings = compiled, geometry, chip, settings
        self.random = default_rng(settings.seed)
        self.arguments: dict[ir.Operand, Any] = {}
        for name, reg in compiled.program.parameters.items():
            value = arguments[name]
            if isinstance(value, Declared):
                value.buffer.may_change |= reg in compiled.written
                value = Pointer.to(value)
            self.arguments[reg] = value
        self.shapes: dict[ir.Allocation, tuple[int, ...]] = {}
        self.ub_bytes = 0
        self._size_ub()

    def _values(self, batch: Batch) -> Values:
        values = Values(self.arguments)
        for name, reg in self.compiled.program.specials.items():
            values[reg] = batch.special(name)
        return values

    def _size_ub(self) -> None:
        batch = Batch(self.geometry, 0, 1)
        values = self._values(batch)
        executor = Executor(self.compiled, batch, values, (), self.settings, self.random)
        for array in self.compiled.program.allocations:
            executor.run(array.setup)
            shape = self.shapes[array] = tuple(int(values[size]) for size in array.shape)
            if min(shape) < 0 or (0 in shape and math.prod(filter(None, shape)) >> 31):
                raise KernelError("launch", f"`{array.name}` has the shape {shape}", array.where)
            self.ub_bytes += round_up(_size(array, shape), UB_ALIGNMENT)
            if self.ub_bytes > (limit := self.chip.simt_ub_kib * 1024):
                raise CapacityError.of_ub(self.ub_bytes, limit, array.where)
            values[array.reg] = self._allocate(array, batch)

    def _allocate(self, array: ir.Allocation, batch: Batch) -> Pointer:
        shape = self.shapes[array]
        buffer = Buffer.in_ub(_size(array, shape), batch.blocks)
        return Pointer.to(Declared(array.name, buffer, array.element, shape), batch.slot)

    def execute(self, sectors: int) -> Counts:
        geometry = self.geometry
        counter = Counter(self.compiled, geometry, self.chip, sectors, self.ub_bytes)
        observers: list[Observer] = [counter]
        if self.settings.checks:
            observers.insert(0, RaceCheck(self.compiled.program))
        fitting = _BATCH_LANES // geometry.lanes, _BATCH_UB_BYTES // (self.ub_bytes or 1)
        size = max(1, min(_BATCH_BLOCKS, *fitting))
        for first in range(0, geometry.blocks, size):
            hooks.progress(first / geometry.blocks)
            batch = Batch(geometry, first, min(size, geometry.blocks - first))
            values = self._values(batch)
            values.update({array.reg: self._allocate(array, batch) for array in self.shapes})
            executor = Executor(self.compiled, batch, values, observers, self.settings, self.random)
            executor.run(self.compiled.program.body)
        return counter.result()


def _size(array: ir.Allocation, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * array.element.itemsize
