"""Starts the blocks of a grid, as many together as the chip has room for."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from histostory.ir import clusters, nodes
from histostory.ir.nodes import Const, Operand
from histostory.ir.types import GARBAGE, WARP, Array, Scalar
from histostory.simt.affine import Affine, to_affine
from histostory.simt.events import Observer, Strand
from histostory.simt.lanes import Geometry, Group, Mask, Residents
from histostory.simt.layout import SlotLayout
from histostory.simt.memory import Memory


def dimension(name: str, geometry: Geometry) -> int | None:
    """Returns the value of `blockDim.x` and the like, or None for any other name."""
    dims = {
        "blockDim": geometry.block,
        "gridDim": geometry.grid,
        "clusterDim": (geometry.cluster, 1, 1),
    }.get(name[:-2])
    return dims and dims["xyz".index(name[-1])]


class Grid:
    """Hands out a launch's blocks to slots, in order, and makes the strands that run them."""

    def __init__(
        self,
        layout: SlotLayout,
        memory: Memory,
        residents: Residents,
        inputs: Mapping[Operand, Any],
        observers: Sequence[Observer],
        progress: Callable[[float], object],
    ) -> None:
        """`inputs` has the values of the parameters, the allocations and the arrays' shapes."""
        self._layout = layout
        self._memory = memory
        self._inputs = inputs
        self.residents = residents
        self._geometry = residents.geometry
        self._observers = observers
        self._progress = progress
        self._is_running = np.zeros(residents.slots, bool)
        self._group: Group | None = None
        self._values: list[Any] = []
        self.unstarted = self._geometry.blocks
        # glibc hands large blocks back to the system, and then faults them in again page by page,
        # until it has seen a larger one freed. So show it one.
        np.empty(30 << 20, np.uint8)

    def replace(self, slots: Array, size: int) -> Strand | None:
        """Replaces the blocks in these slots. Returns the new ones' strand, with `size` values."""
        ended = slots[self._is_running[slots]]
        if len(ended):
            self._is_running[ended] = False
            for observer in self._observers:
                observer.finish(ended)
        slots = slots[: self.unstarted]
        if not len(slots):
            return None
        first = self._geometry.blocks - self.unstarted
        is_wave = not self._is_running.any()  # a whole new wave, which fills the slots in order
        self._progress(first / self._geometry.blocks)
        warps = (len(slots) if is_wave else self.residents.slots) * self._geometry.warps
        group = self._group
        if group is None or len(group.warps) != warps:
            group = Group(self.residents, np.arange(warps))
            self._group = group
            self._values = self._first_values(group, size)
            self._all_threads = group.all_threads  # keeps the mask and its caches alive
        self.unstarted -= len(slots)
        self.residents.begin(slots, first)
        self._is_running[slots] = True
        if first:
            self._fill_with_garbage(slots)
        for observer in self._observers:
            observer.start(slots)
        strand = Strand(group, self._values_for_blocks(group, first, is_wave), self._layout.slots)
        if not is_wave:
            strand.mask = Mask(group, strand.mask.bits & np.isin(group.slot, slots))
        return strand

    def _fill_with_garbage(self, slots: Array) -> None:
        """A block must not find what the one before it left in UB."""
        for buffer in self._memory.buffers:
            if buffer.pitch and len(buffer.data):
                buffer.data.reshape(self.residents.slots, -1)[slots] = GARBAGE

    def _first_values(self, group: Group, size: int) -> list[Any]:
        """Returns the values with which the first blocks of the grid start."""
        values: list[Any] = [None] * size
        for operand in self._layout.inputs:
            if isinstance(operand, Const):
                value = operand.value
            elif operand in self._inputs:
                value = self._inputs[operand]
            else:
                value = special_value(operand, self._layout, group, group.slot)
            values[self._layout.slots[operand]] = value
        return values

    def _values_for_blocks(self, group: Group, first: int, is_wave: bool) -> list[Any]:
        """Returns the starting values, with `blockIdx` set for the blocks from `first` on."""
        values = list(self._values)
        for operand in self._layout.inputs:
            if first and isinstance(operand, nodes.Special) and operand.name[:-2] == "blockIdx":
                slot = self._layout.slots[operand]
                old = values[slot]
                if is_wave and type(old) is Affine and self._geometry.grid[1:] == (1, 1):
                    values[slot] = Affine(old.pattern, 1, first, old.type)
                else:
                    blocks = self.residents.block[group.slot]
                    values[slot] = special_value(operand, self._layout, group, blocks)
        return values


def special_value(value: nodes.Value, layout: SlotLayout, group: Group, blocks: Array) -> Any:
    """Returns the value of `threadIdx.x` and the like. `blocks` has each lane's block."""
    name = value.name
    kind = value.type
    geometry = group.geometry
    assert isinstance(kind, Scalar)
    size = dimension(name, geometry)
    if size is not None:
        return kind.dtype.type(size)
    if name == "laneid":
        lanes = group.lane % WARP
    elif name == clusters.RANK:
        lanes = group.slot % geometry.cluster
    else:
        in_block = name.startswith("threadIdx")
        axis = "xyz".index(name[-1])
        dims = geometry.block if in_block else geometry.grid
        if dims[axis] == 1:
            return kind.dtype.type(0)
        linear = group.thread if in_block else blocks
        lanes = linear // math.prod(dims[:axis]) % dims[axis]
    lanes = lanes.astype(kind.dtype)
    return to_affine(lanes, kind) if value in layout.affine else lanes
