"""The form of a chip's description: what its design fixes, so that no chip file can change it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from histostory.ir import nodes
from histostory.ir.opcodes import AtomicOp
from histostory.ir.types import WARP, Type, round_up
from histostory.wording import Wording

_FEWEST_REGISTERS = 16
_REGISTER_STEP = 8  # a warp is given its registers in steps of this many for each lane


class Cost(NamedTuple):
    """The instructions of each kind that a warp executes for one operation."""

    plain: int = 1
    special: int = 0  # on the unit for division, exp, log and square roots
    exchanges: int = 0  # between lanes
    branches: int = 0
    scratch: int = 0  # registers that it needs while it runs
    slow_above: float = 0  # a routine takes its slow path for an argument above this
    is_guess: bool = False  # no measurement says what it costs


class RegisterHints(NamedTuple):
    """What a C++ kernel's attributes say besides its launch bound."""

    has_bound: bool = True  # if not, the size of the launched block caps the registers
    blocks: int = 1  # how many should fit on a core together
    most: int | None = None  # an explicit cap on a thread's registers


FREE = Cost(0)
PLAIN = Cost()


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str
    label: str  # what tables call it. It is empty for the default chip
    wording: Wording  # puts a message into its maker's terms
    caveats: tuple[str, ...]  # they apply to every prediction for this chip
    most_blocks: int
    largest_grid: tuple[int, int, int]
    most_threads: int
    largest_block: tuple[int, int, int]
    largest_cluster: int  # 0 if it has none
    blocks_per_core: Callable[[int, int, int], int]  # from threads, registers and bytes of UB
    has_scalar_unit: bool  # it runs block-level code: copies, vector calls and calls of threads
    profiler: Literal["msprof", "nsight"]  # whose figures we predict. msprof times each pipe
    is_fitted: bool  # whether its constants are fitted to the labs' published launches
    # With independent lanes, an exchange between them needs a syncwarp, one lane may wait for
    # another, and a thread that has returned counts as arrived at a barrier.
    has_independent_lanes: bool
    float_lanes: int  # multiply-adds that a core does in a cycle
    default_launch_bounds: int
    heeds_register_hints: bool  # as in CUDA. If not, the launch bound alone caps registers
    registers_per_core: int
    most_registers: int  # of one thread

    sector_bytes: int  # the unit in which GM is accessed
    gm_alignment: int
    ub_alignment: int
    banks: int
    bank_bytes: int
    banks_take_turns: bool  # whether a round serves the two halves of the banks one after the other
    cache_word_bytes: int  # what the data cache passes to a lane at once
    readers_fence: bool  # a plain load sees what a signal has published only after a fence
    waits_for_stores: bool  # whether a barrier and a block's end wait for stores to complete
    keeps_stores: bool  # whether stores stay in L2 until the launch is over, if there is room
    widest_access: int  # bytes that one load or store moves for a lane

    reductions: Collection[Type]  # the types that a warp can reduce
    atomics: Mapping[AtomicOp, Collection[Type]]
    widest_ub_atomic: int
    atomics_without_result: Collection[Type]
    # This says whether GM serves an atomic's lanes together where their addresses differ.
    merges_atomic_lanes: Callable[[nodes.Atomic], bool]
    cost: Callable[[nodes.Compute | nodes.Warp], Cost]

    @property
    def shares_cores(self) -> bool:
        """Whether a core can hold several blocks at once."""
        return self.blocks_per_core(WARP, 0, 0) > 1

    @property
    def most_warps(self) -> int:
        """The number of warps that a core can hold at once."""
        return self.blocks_per_core(self.most_threads, 0, 0) * self.most_threads // WARP

    def register_cap(self, launch_bounds: int) -> int:
        """Returns the registers that a thread may use. The bound rounds up to a power of two."""
        threads = min(launch_bounds, self.most_threads)
        rounded = 1 << (threads - 1).bit_length()
        return min(self.most_registers, self.registers_per_core // rounded)

    def hinted_cap(self, launch_bounds: int, threads: int, hints: RegisterHints) -> int:
        """Returns the registers that a thread may use, given the kernel's attributes too."""
        if not self.heeds_register_hints:
            return self.register_cap(launch_bounds)
        if hints.has_bound:
            threads = min(launch_bounds, self.most_threads)
        resident_threads = round_up(threads, WARP) * hints.blocks
        fitting = self.registers_per_core // resident_threads // _REGISTER_STEP * _REGISTER_STEP
        return max(_FEWEST_REGISTERS, min(fitting, self.most_registers, hints.most or fitting))

    def access_width(self, kind: Type) -> int:
        return min(kind.alignment, self.widest_access)

    def accesses(self, kind: Type) -> int:
        """Returns how many instructions it takes to load or store one element."""
        return kind.size // self.access_width(kind)
