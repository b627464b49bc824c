"""Starts the blocks of a grid, as many together as the chip has room for."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from histostory.ir import clusters, nodes
from histostory.ir.nodes import Const, Operand
from histostory.ir.types import GARBAGE, WARP, Array, Scalar
from histostory.simt.affine import Affine, lifted
from histostory.simt.events import Observer, Strand
from histostory.simt.lanes import Geometry, Group, Mask, Residents
from histostory.simt.layout import SlotLayout
from histostory.simt.memory import Memory


def dimension(name: str, geometry: Geometry) -> int | None:
    """The value of `blockDim.x` and the like."""
    dims = {
        "blockDim": geometry.block,
        "gridDim": geometry.grid,
        "clusterDim": (geometry.cluster, 1, 1),
    }.get(name[:-2])
    return dims and dims["xyz".index(name[-1])]


class Grid:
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
        """The blocks in these slots have ended. Start any next, with room for `size` values."""
        if len(ended := slots[self._is_running[slots]]):
            self._is_running[ended] = False
            for observer in self._observers:
                observer.finish(ended)
        if not len(slots := slots[: self.unstarted]):
            return None
        first = self._geometry.blocks - self.unstarted
        is_round = not self._is_running.any()
        self._progress(first / self._geometry.blocks)
        warps = (len(slots) if is_round else self.residents.slots) * self._geometry.warps
        if (group := self._group) is None or len(group.warps) != warps:
            group = self._group = Group(self.residents, np.arange(warps))
            self._values = self._first_values(group, size)
            self._everyone = group.everyone  # so that what is known of it lasts through the rounds
        self.unstarted -= len(slots)
        self.residents.begin(slots, first)
        self._is_running[slots] = True
        if first:
            self._spoil(slots)
        for observer in self._observers:
            observer.start(slots)
        strand = Strand(group, self._for_blocks(group, first, is_round), self._layout.slots)
        if not is_round:
            strand.mask = Mask(group, strand.mask.bits & np.isin(group.slot, slots))
        return strand

    def _spoil(self, slots: Array) -> None:
        """A block must not find what the one before it left in UB."""
        for buffer in self._memory.buffers:
            if buffer.pitch and len(buffer.data):
                buffer.data.reshape(self.residents.slots, -1)[slots] = GARBAGE

    def _first_values(self, group: Group, size: int) -> list[Any]:
        """As for the first blocks of the grid."""
        values: list[Any] = [None] * size
        for operand in self._layout.inputs:
            if isinstance(operand, Const):
                value = operand.value
            elif operand in self._inputs:
                value = self._inputs[operand]
            else:
                value = special(operand, self._layout, group, group.slot)
            values[self._layout.slots[operand]] = value
        return values

    def _for_blocks(self, group: Group, first: int, is_round: bool) -> list[Any]:
        values = list(self._values)
        for operand in self._layout.inputs:
            if first and isinstance(operand, nodes.Special) and operand.name[:-2] == "blockIdx":
                old = values[slot := self._layout.slots[operand]]
                if is_round and type(old) is Affine and self._geometry.grid[1:] == (1, 1):
                    values[slot] = Affine(old.pattern, 1, first, old.type)
                else:
                    values[slot] = special(
                        operand, self._layout, group, self.residents.block[group.slot]
                    )
        return values


def special(value: nodes.Value, layout: SlotLayout, group: Group, blocks: Array) -> Any:
    """The value of `threadIdx.x` and the like. `blocks` has each lane's block."""
    name = value.name
    kind = value.type
    geometry = group.geometry
    assert isinstance(kind, Scalar)
    if (size := dimension(name, geometry)) is not None:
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
    return lifted(lanes, kind) if value in layout.affine else lanes
