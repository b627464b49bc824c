"""Runs a program over its grid. As many blocks run together as the chip has room for."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand
from histostory.ir.types import GARBAGE, WARP, Array, Scalar
from histostory.simt.affine import Affine, lifted
from histostory.simt.events import Observer, Strand
from histostory.simt.executor import Executor
from histostory.simt.lanes import Geometry, Group, Mask, Residents
from histostory.simt.layout import Layout
from histostory.simt.memory import Memory


def dimension(name: str, geometry: Geometry) -> int | None:
    """The value of `blockDim.x` and the like."""
    dims = {"blockDim": geometry.block, "gridDim": geometry.grid}.get(name[:-2])
    return dims and dims["xyz".index(name[-1])]


class Grid:
    def __init__(
        self,
        program: nodes.Program,
        layout: Layout,
        memory: Memory,
        residents: Residents,
        inputs: Mapping[Operand, Any],
    ) -> None:
        """`inputs` has the values of the parameters, the allocations and the arrays' shapes."""
        self._program, self._layout, self._memory = program, layout, memory
        self._residents, self._geometry, self._inputs = residents, residents.geometry, inputs

    def run(
        self, observers: Sequence[Observer], seed: int, progress: Callable[[float], object]
    ) -> None:
        # glibc hands large blocks back to the system, and then faults them in again page by page,
        # until it has seen a larger one freed. So show it one.
        np.empty(30 << 20, np.uint8)
        executor = Executor(self._program.body, self._layout, self._memory, observers, seed)
        residents, geometry = self._residents, self._geometry
        slots = np.zeros(0, int)
        is_block_level = any(isinstance(i, nodes.Threads) for i in nodes.walk(self._program.body))
        for first in range(0, geometry.blocks, residents.slots):
            progress(first / geometry.blocks)
            if (count := min(residents.slots, geometry.blocks - first)) != len(slots):
                slots, group = np.arange(count), Group(residents, np.arange(count * geometry.warps))
                values = self._first_values(group, executor.slots_needed)
            residents.block[slots] = first + slots
            if first:
                self._spoil(slots)
            for observer in observers:
                observer.start(slots)
            strand = Strand(group, self._for_blocks(values, group, first), self._layout.slots)
            if is_block_level:
                strand.mask = Mask(group, group.thread == 0)
            executor.run(strand)
            for observer in observers:
                observer.finish(slots)

    def _spoil(self, slots: Array) -> None:
        """A block must not find what the one before it left in UB."""
        for buffer in self._memory.buffers:
            if buffer.pitch and len(buffer.data):
                buffer.data.reshape(self._residents.slots, -1)[slots] = GARBAGE

    def _first_values(self, group: Group, size: int) -> list[Any]:
        """As for the first blocks of the grid."""
        values: list[Any] = [None] * size
        for operand in self._layout.inputs:
            if isinstance(operand, Const):
                value = operand.value
            elif operand in self._inputs:
                value = self._inputs[operand]
            else:
                value = self._special(operand, group, 0)
            values[self._layout.slots[operand]] = value
        return values

    def _for_blocks(self, first_values: list[Any], group: Group, first: int) -> list[Any]:
        values = list(first_values)
        for operand in self._layout.inputs:
            if first and isinstance(operand, nodes.Special) and operand.name[:-2] == "blockIdx":
                old = values[slot := self._layout.slots[operand]]
                if type(old) is Affine and self._geometry.grid[1:] == (1, 1):
                    values[slot] = Affine(old.pattern, 1, first, old.type)
                else:
                    values[slot] = self._special(operand, group, first)
        return values

    def _special(self, special: nodes.Value, group: Group, first: int) -> Any:
        name, kind, geometry = special.name, special.type, self._geometry
        assert isinstance(kind, Scalar)
        if (size := dimension(name, geometry)) is not None:
            return kind.dtype.type(size)
        if name == "laneid":
            lanes = group.lane % WARP
        else:
            in_block, axis = name.startswith("threadIdx"), "xyz".index(name[-1])
            dims = geometry.block if in_block else geometry.grid
            if dims[axis] == 1:
                return kind.dtype.type(0)
            linear = group.thread if in_block else group.slot + first
            lanes = linear // math.prod(dims[:axis]) % dims[axis]
        lanes = lanes.astype(kind.dtype)
        return lifted(lanes, kind) if special in self._layout.affine else lanes
