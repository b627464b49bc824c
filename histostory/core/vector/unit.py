"""A core's vector unit, as Scalar sees it: its settings, and the issue of a memory-based call."""

import numpy as np

from histostory.core.core import Core
from histostory.core.pipes import SCALAR, VECTOR
from histostory.core.spans import BLOCK
from histostory.core.ub import UbView
from histostory.core.vector import operands
from histostory.core.vector.frame import WIDTH, Settings
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import Strides, UbOperand, Walk
from histostory.core.vector.schedule import filling, loop_work
from histostory.core.vector.undefined import Causes
from histostory.ir.types import INT64, Array, Scalar, ceil_div

AS_SET_BEFORE = 1 << 40  # in place of a count: the call has just set a mask, repeats and strides
_FROM_THE_REGISTER, _A_COUNT, _BITS = range(3)  # how a call gives its mask
_ALL_BITS = (1 << 128) - 1
_COMPARED_BYTES = 16  # the size of the register CmpMask
_RULES = (  # which the prelude checks, with the fault for each
    "this chip's ShiftRight cannot round, so `roundEn` must be false",
    "Transpose takes only the types TRANSPOSE_ND2ND_B16, _NCHW2NHWC and _NHWC2NCHW",
)
_ATOMIC_BITS = 0b11111 << 6  # of the control register


class VectorUnit(Settings):
    def __init__(self, core: Core) -> None:
        super().__init__()
        self.core = core
        self.compared: tuple[Array, Causes] | None = None  # the register CmpMask, as bytes
        self.merged = 0, 0, 0, 0  # how much the last MrgSort took of each list
        # The bits and the index that the last sum left, under True, and the last extreme.
        self.reduced: dict[bool, tuple[int, int] | None] = {}
        self.scale = 1.0  # of SetDeqScale, for int32 to half
        # Its other forms give a word, under False, or the address of one for each lane of a block.
        self.quantization: dict[bool, int] = {}
        self._addresses: dict[int, list[int]] = {}  # the registers VA0 to VA7
        self._repeats: tuple[int, int, int, tuple[Strides, ...]] = 0, 0, 0, ()

    # Settings

    def set_mask(self, high: int, low: int) -> None:
        self.mask = high << 64 | low

    def set_mask_length(self, length: int) -> None:
        self.mask = length if self.is_counting else (1 << min(length, 128)) - 1

    def set_counting(self, is_counting: bool) -> None:
        self.is_counting = is_counting

    def set_control(self, first: int, last: int, value: int) -> None:
        field = (1 << last - first + 1) - 1 << first
        if value << first & field & _ATOMIC_BITS:
            summary = "an atomic mode through the control register is not supported"
            self.core.fail("compile", summary, "call SetAtomicAdd or its kin")
        self.control = self.control & ~field | value << first & field

    def get_control(self, first: int, last: int) -> int:
        return self.control >> first & (1 << last - first + 1) - 1

    def set_scale(self, scale: float) -> None:
        self.scale = float(scale)

    def set_quantization(self, word: int, is_address: bool) -> None:
        self.quantization = {bool(is_address): word}

    def set_addresses(self, number: int, pointer: int) -> None:
        self._addresses[number] = self.numbers(pointer, 8, INT64)

    def require(self, holds: bool, rule: int) -> None:
        if not holds:
            self.core.fail("compile", _RULES[rule])

    def set_repeats(self, form: int, low: int, high: int, repeats: int, *strides: int) -> int:
        """The strides come in pairs: of blocks, and of repeats."""
        pairs = tuple(Strides(*pair) for pair in zip(strides[::2], strides[1::2]))
        self._repeats = form, high << 64 | low, repeats, pairs
        return AS_SET_BEFORE

    # Results that Scalar reads. It has to wait for them.

    def await_results(self) -> None:
        self.core.pipes.acquire(SCALAR, self.core.pipes.release(VECTOR))

    def get_address(self) -> int:
        self.await_results()
        return self.address

    def clear_address(self) -> None:
        self.address = 0

    def get_merged(self, number: int) -> int:
        self.await_results()
        return self.merged[number]

    def get_reduced(self, is_sum: bool, wants_index: bool) -> int:
        self.await_results()
        if (result := self.reduced.get(is_sum)) is None:
            self.core.fail("uninitialized", "no reduction has left a defined result to read")
        return result[wants_index]

    def get_compared(self, pointer: int) -> None:
        core = self.core
        if self.compared is None:
            core.fail("uninitialized", "GetCmpMask has no Compare before it")
        bits, causes = self.compared
        target = operands.adjacent(core, "GetCmpMask", pointer, len(bits), 1, True, BLOCK // 2)
        core.issue(VECTOR, "GetCmpMask", filling(BLOCK), (), operands.uses([target]))
        operands.write(core, target, bits, causes)

    def set_compared(self, pointer: int) -> None:
        core = self.core
        source = operands.adjacent(
            core, "SetCmpMask", pointer, _COMPARED_BYTES, 1, False, BLOCK // 2
        )
        core.issue(VECTOR, "SetCmpMask", filling(BLOCK), operands.uses([source]))
        bits, causes = operands.read(core, source)
        self.compared = bits.copy(), causes

    # For the calls

    def keep_compared(self, bits: Array, causes: Causes) -> None:
        """Fills the register CmpMask. The bits of lanes that the type lacks are zero."""
        rest = np.zeros(_COMPARED_BYTES, np.uint8)
        self.compared = (
            np.append(bits, rest)[:_COMPARED_BYTES],
            None if causes is None else np.append(causes, rest)[:_COMPARED_BYTES],
        )

    def addresses(self, first: int) -> list[int]:
        """Those in two registers in a row."""
        for number in (first, first + 1):
            if number not in self._addresses:
                remedy = "set each half of a list with asc_set_va_reg"
                self.core.fail("uninitialized", f"VA{number} holds no addresses", remedy)
        return self._addresses[first] + self._addresses[first + 1]

    def walk(self, count: int, widest: int, counts_each_repeat: bool = False) -> Walk:
        """In counter mode the mask is the total, unless the call counts each repeat."""
        lanes = WIDTH // widest
        if count != AS_SET_BEFORE:
            if count < 0:
                self.core.fail("bounds", f"the count is {count}")
            return Walk(lanes, min(count, len(self.core.data) * 8))
        form, mask, repeats, strides = self._repeats
        if form == _FROM_THE_REGISTER:
            mask = self.mask
        if self.is_counting:
            length = min(mask % (1 << 32), len(self.core.data) * 8)
            if counts_each_repeat and length:
                self.core.require_within("the mask", length, len(self.core.data) // widest)
                return Walk(length, length * repeats, None, strides)
            return Walk(lanes, length, None, strides)
        self.core.require_within("repeatTime", repeats, len(self.core.data) // BLOCK)
        every = (1 << lanes) - 1
        if form == _A_COUNT:
            mask = (1 << min(mask, lanes)) - 1
        elif mask == _ALL_BITS:
            mask = every
        mask &= every
        return Walk(lanes, repeats * lanes if mask else 0, None if mask == every else mask, strides)

    def issue(
        self, op: Instruction, passes: int, reads: list[UbOperand], writes: list[UbOperand]
    ) -> None:
        """It is priced as a loop, each pass of which takes a register of every operand."""
        loads, stores = (tuple([each.cycles for each in places]) for places in (reads, writes))
        if op.works_on_pairs:
            passes = ceil_div(passes, 2)
            loads = 2 * loads
            stores = 2 * stores
        work = loop_work(op.rate, passes, loads, stores)
        self.core.issue(VECTOR, op.name, work, operands.uses(reads), operands.uses(writes))

    def numbers(self, pointer: int, count: int, kind: Scalar) -> list[int]:
        """An array that Scalar passes, such as a shape."""
        core = self.core
        buffer = core.launch.memory.find(pointer)
        offset = pointer - buffer.base
        size = count * kind.size
        if not 0 <= offset <= buffer.size - size:
            core.fail_outside("read", buffer, offset, size)
        own = slice(first := offset + core.slot * buffer.pitch, first + size)
        if core.hazards and isinstance(buffer, UbView) and not np.all(buffer.written[own]):
            core.fail("uninitialized", f"`{buffer.name}` is read before all of it is assigned")
        numbers: list[int] = buffer.data[own].view(kind.dtype).tolist()
        return numbers
