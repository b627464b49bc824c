"""One run of a vector function, for all the cores that take the same path through it.

A register is an array of [core, byte]. One that is the same on every core has a single row. A mask
is such a register too, with a byte for each of its bits.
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
NO_MAKER = -1


class Register:
    __slots__ = "_lanes", "causes", "data", "extent", "is_prefix", "maker"

    def __init__(
        self, data: Array, causes: Causes = None, maker: int = NO_MAKER, extent: int = WIDTH
    ) -> None:
        self.data = data
        self.causes = causes
        self.maker = maker  # the step that computed it
        self.extent = extent  # of a mask: no bit from here on can be set, whatever the data
        self.is_prefix = 0  # of a mask: the size of the lanes of which all before `extent` are on
        self._lanes: dict[int, Array | None] | None = None

    def bytes(self) -> Array:
        return self.data.view(np.uint8)

    def lanes(self, count: int) -> Array | None:
        """As a mask of so many lanes, each of which obeys its lowest bit. None if all are on."""
        if self._lanes is None:
            self._lanes = {}
        if count not in self._lanes:
            lanes = self.data[:, :: WIDTH // count] != 0
            self._lanes[count] = None if lanes.all() else lanes
        return self._lanes[count]

    def lane_causes(self, count: int) -> Causes:
        """Of a mask."""
        return None if self.causes is None else self.causes[:, :: WIDTH // count]


UNDEFINED = Register(np.full((1, WIDTH), GARBAGE, np.uint8), np.full((1, WIDTH), GARBAGE, np.uint8))

# How much of each operand is needed, given how much of the result is and the extent of the mask.
# All three are prefixes, in 256ths of a register.
Reach = Callable[[int, int], Sequence[int]]


class Step(NamedTuple):
    """An instruction that has run. Its operands were computed by the steps `makers`."""

    op: Instruction
    reach: Reach
    extent: int
    makers: tuple[int, ...]


class AccessKind(IntEnum):
    """What LocalMemBar orders, as the prelude numbers it."""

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
    """Of UB. A load's bytes are needed in pieces of `grain`."""

    step: int
    side: AccessKind
    view: UbView
    start: int
    length: int
    grain: int = 1
    scattered: Scattered | None = None


class Settings:
    """The state of a core's vector unit that outlasts an instruction."""

    def __init__(self) -> None:
        self.control = DEFAULT_CONTROL
        self.mask = (1 << 128) - 1
        self.is_counting = False  # whether `mask` is a count of elements
        self.address = 0  # the register AR, in bytes


class VectorFrame:
    def __init__(self, cores: Sequence[Core], settings: Sequence[Settings]) -> None:
        self.cores = cores
        self.settings = settings
        launch = cores[0].launch
        self.control = settings[0].control
        self.checks = launch.rules.checks
        self.memory = launch.memory
        slots = np.array([core.slot for core in cores])
        is_run = slots[-1] - slots[0] == len(slots) - 1
        self.rows: Any = slice(slots[0], slots[-1] + 1) if is_run else slots
        self.origins = slots[:, None] * launch.ub.size  # of each core's UB in the flat array
        self.data = launch.ub.data.reshape(-1, launch.ub.size)
        self.written = launch.ub.written.reshape(-1, launch.ub.size)
        self.steps: list[Any] = []  # plain tuples with the fields of a `Step`, which are quicker
        self.accesses: list[Any] = []  # likewise of an `VectorAccess`
        self.jumps: list[int] = []  # the steps before which a loop starts, repeats or ends
        self.loops = 0  # that have been entered
        self.is_written: dict[UbView, bool] = {}  # whether all of a buffer is, on all these cores
        self.conflicts: Array = np.zeros(len(cores), np.int64)  # further rounds of UB's banks
        self.squeezed: Array | None = None  # the bytes of the last Squeeze that is to be stored
        self.held: dict[int, Position] = {}  # the unaligned stores whose end is not written yet
        self._spilled: dict[int, Register] = {}

    def result(
        self,
        op: Instruction,
        reach: Reach,
        extent: int,
        data: Array,
        causes: Causes,
        *operands: Register,
    ) -> Register:
        self.steps.append((op, reach, extent, tuple([each.maker for each in operands])))
        return Register(data, causes, len(self.steps) - 1)

    def note(self, op: Instruction, reach: Reach, extent: int, *operands: Register) -> int:
        """For an instruction with no result of its own. Returns its step."""
        self.steps.append((op, reach, extent, tuple([each.maker for each in operands])))
        return len(self.steps) - 1

    # A register that the code keeps in memory, as in an array with a changing index, is a number.

    def spill(self, value: Any) -> Any:
        if not isinstance(value, Register):
            return value
        self._spilled[id(value)] = value
        return id(value)

    def register(self, value: Any) -> Register:
        return value if isinstance(value, Register) else self._spilled.get(value, UNDEFINED)

    # Faults

    def core_at(self, where: Position, row: int = 0) -> Core:
        self.cores[row].where = where
        self.culprit = row
        return self.cores[row]

    culprit = 0  # the row of the core that a fault is of

    def fail(
        self, where: Position, kind: str, summary: str, remedy: str, *notes: object
    ) -> NoReturn:
        raise KernelError(kind, summary, where, [str(each) for each in notes], remedy)

    def require_defined(
        self, where: Position, causes: Causes, active: Array | None, consequence: str
    ) -> None:
        if causes is None or not self.checks:
            return
        worst = (causes if active is None else causes * active).max(axis=-1)
        if worst.any():
            row = int(worst.astype(bool).argmax())
            undefined.fail(self.core_at(where, row), int(worst[row]), consequence)
