"""The form of a chip's description: what its design fixes, so that no chip file can change it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from histostory.ir import nodes
from histostory.ir.opcodes import AtomicOp
from histostory.ir.types import Type


class Cost(NamedTuple):
    """What a warp executes: plain instructions, long ones (a division, exp), lane exchanges."""

    plain: int = 1
    long: int = 0
    exchanges: int = 0
    scratch: int = 0  # registers that it needs while it runs


FREE, PLAIN = Cost(0), Cost()


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str
    most_blocks: int
    most_threads: int
    default_launch_bounds: int
    registers_per_core: int
    most_registers: int  # of one thread

    sector_bytes: int  # what an access to GM moves
    gm_alignment: int
    ub_alignment: int
    banks: int
    bank_bytes: int
    widest_access: int  # bytes that one load or store moves for a lane

    reductions: Collection[Type]
    atomics: Mapping[AtomicOp, Collection[Type]]
    widest_ub_atomic: int
    atomics_without_result: Collection[Type]
    # Whether GM serves its lanes together where their addresses differ.
    merges: Callable[[nodes.Atomic], bool]
    cost: Callable[[nodes.Compute | nodes.Warp], Cost]

    def register_cap(self, launch_bounds: int) -> int:
        """The core's registers, shared by the bound rounded up to a power of two."""
        return min(self.most_registers, self.registers_per_core >> (launch_bounds - 1).bit_length())

    def access_width(self, kind: Type) -> int:
        return min(kind.alignment, self.widest_access)

    def accesses(self, kind: Type) -> int:
        """Instructions that load or store one element."""
        return kind.size // self.access_width(kind)
