"""The state of one run of a vector function, for all the cores that take the same path through it.

A register is an array of [core, byte]. One that is the same on every core has a single row. A mask
is such a register too, with a byte for each of its bits. Each instruction that runs logs a `Step`,
and each access to UB a `VectorAccess`. review.py reads the two logs once the function has ended.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

import numpy as np

from histostory.core.core import Core
from histostory.core.ub import UbView
from histostory.core.vector import undefined
from histostory.core.vector.instructions import DEFAULT_CONTROL, Instruction
from histostory.core.vector.undefined import Causes
from histostory.errors import KernelError, Position
from histostory.ir.types import GARBAGE, Array

WIDTH = 256  # bytes of a register
MASK_BITS = 128  # of the mask that SetVectorMask sets
FULL_MASK = (1 << MASK_BITS) - 1
NO_PRODUCER = -1


class Register:
    """The value of a vector or a mask register, with the causes of its undefined bytes."""

    __slots__ = "_active", "causes", "data", "extent", "prefix_lane_size", "producer"

    def __init__(
        self, data: Array, causes: Causes = None, producer: int = NO_PRODUCER, extent: int = WIDTH
    ) -> None:
        self.data = data
        self.causes = causes
        self.producer = producer  # the step that computed it
        # The rest is for masks. No bit from `extent` on can be set, whatever the kernel's data.
        self.extent = extent
        self.prefix_lane_size = 0  # if not 0, all lanes of this size before `extent` are on
        self._active: dict[int, Array | None] | None = None

    def bytes(self) -> Array:
        return self.data.view(np.uint8)

    def is_on(self, count: int) -> Array:
        """Reads it as a mask of `count` lanes, each of which obeys its lowest bit."""
        return np.asarray(self.data[:, :: WIDTH // count] != 0)

    def active_lanes(self, count: int) -> Array | None:
        """Returns `is_on`, cached, or None if all lanes are on."""
        if self._active is None:
            self._active = {}
        if count not in self._active:
            is_on = self.is_on(count)
            self._active[count] = None if is_on.all() else is_on
        return self._active[count]

    def lane_causes(self, count: int) -> Causes:
        """Returns the causes of the bits that a mask of `count` lanes obeys."""
        return None if self.causes is None else self.causes[:, :: WIDTH // count]


UNDEFINED = Register(np.full((1, WIDTH), GARBAGE, np.uint8), np.full((1, WIDTH), GARBAGE, np.uint8))

# An instruction's rule for the analysis of demanded lanes in review.py. It takes how much of the
# result is needed and the step's extent, and returns how much of each operand is needed. All are
# lengths of prefixes, in 256ths of a register.
Demand = Callable[[int, int], Sequence[int]]


class Step(NamedTuple):
    """An instruction that has run."""

    op: Instruction
    demand: Demand
    extent: int  # usually its mask's. A barrier packs its two operands here.
    producers: tuple[int, ...]  # the steps that computed its operands


class AccessKind(IntEnum):
    """The kinds of access that LocalMemBar orders. Each is the number of a bit in a MemType."""

    VEC_STORE = 0
    VEC_LOAD = 1
    SCALAR_STORE = 2
    SCALAR_LOAD = 3


class Scattered:
    """The addresses of an access's elements, as [core, element]. One that is off has -1."""

    def __init__(self, addresses: Array, size: int) -> None:
        self.addresses = addresses
        self.size = size


class VectorAccess(NamedTuple):
    """A step's access to a range of UB, or to scattered elements within that range."""

    step: int
    kind: AccessKind
    view: UbView
    start: int
    length: int
    grain: int = 1  # the needed part of a load is rounded up to a multiple of this
    scattered: Scattered | None = None

    @property
    def stop(self) -> int:
        return self.start + self.length

    @property
    def is_store(self) -> bool:
        return self.kind is AccessKind.VEC_STORE or self.kind is AccessKind.SCALAR_STORE


class Settings:
    """The state of a core's vector unit that outlasts an instruction."""

    def __init__(self) -> None:
        self.control = DEFAULT_CONTROL
        self.mask = FULL_MASK
        self.is_counting = False  # whether `mask` is a count of elements
        self.address = 0  # the register AR, in bytes


class VectorFrame:
    """What the shapes on registers work with: the cores' UB, and the logs of the run."""

    def __init__(self, cores: Sequence[Core], settings: Sequence[Settings]) -> None:
        self.cores = cores
        self.settings = settings
        launch = cores[0].launch
        self.control = settings[0].control
        self.checks = launch.rules.checks
        self.memory = launch.memory
        slots = np.array([core.slot for core in cores])
        are_consecutive = slots[-1] - slots[0] == len(slots) - 1
        # `data` and `written` are [slot, byte] for the whole launch, and `rows` picks our cores.
        self.rows: Any = slice(slots[0], slots[-1] + 1) if are_consecutive else slots
        self.origins = slots[:, None] * launch.ub.size  # of each core's UB in the flat array
        self.data = launch.ub.data.reshape(-1, launch.ub.size)
        self.written = launch.ub.written.reshape(-1, launch.ub.size)
        # These two hold plain tuples, which are quicker to make than `Step` and `VectorAccess`.
        self.steps: list[Any] = []
        self.accesses: list[Any] = []
        self.jumps: list[int] = []  # the steps before which a loop starts, repeats or ends
        self.loops = 0  # how often a loop has been entered
        self.is_written: dict[UbView, bool] = {}  # whether all of a buffer is, on all these cores
        self.conflicts: Array = np.zeros(len(cores), np.int64)  # extra cycles of UB's banks
        self.squeezed_bytes: Array | None = None  # by core, of a Squeeze that awaits its store
        # Pairs of steps, earlier and later, that an unaligned register keeps in order.
        self.chained: list[tuple[int, int]] = []
        self.unflushed: dict[int, Position] = {}  # by step, the unaligned stores with a tail left
        self.faulting_row = 0  # the core that a fault is reported for
        self._spilled: dict[int, Register] = {}

    def result(
        self,
        op: Instruction,
        demand: Demand,
        extent: int,
        data: Array,
        causes: Causes,
        *operands: Register,
    ) -> Register:
        """Logs a step, and returns the register that it produces."""
        self.steps.append((op, demand, extent, tuple([each.producer for each in operands])))
        return Register(data, causes, len(self.steps) - 1)

    def log_step(self, op: Instruction, demand: Demand, extent: int, *operands: Register) -> int:
        """Logs a step that has no result, and returns its number."""
        self.steps.append((op, demand, extent, tuple([each.producer for each in operands])))
        return len(self.steps) - 1

    def spill(self, value: Any) -> Any:
        """Gives a register a numeric handle, so that the code can keep it in memory.

        An array of registers with a changing index needs that. Other values pass through.
        """
        if not isinstance(value, Register):
            return value
        self._spilled[id(value)] = value
        return id(value)

    def register(self, value: Any) -> Register:
        """Undoes `spill`. An unknown handle is a register that was never assigned."""
        return value if isinstance(value, Register) else self._spilled.get(value, UNDEFINED)

    # Faults

    def core_at(self, where: Position, row: int = 0) -> Core:
        """Returns the core of a row, set up so that a fault names it and this line."""
        self.cores[row].where = where
        self.faulting_row = row
        return self.cores[row]

    def fail(self, where: Position, kind: str, summary: str, remedy: str) -> NoReturn:
        raise KernelError(kind, summary, where, [], remedy)

    def require_defined(
        self, where: Position, causes: Causes, active: Array | None, consequence: str
    ) -> None:
        if causes is None or not self.checks:
            return
        worst = (causes if active is None else causes * active).max(axis=-1)
        if worst.any():
            row = int(worst.astype(bool).argmax())
            undefined.fail(self.core_at(where, row), int(worst[row]), consequence)
