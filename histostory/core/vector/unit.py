"""A core's vector unit, as Scalar sees it: its settings, and the issue of a memory-based call.

The prelude calls many of these methods by name, as in "vector.set_mask".
"""

import numpy as np

from histostory.core.core import Core
from histostory.core.pipes import SCALAR, VECTOR
from histostory.core.spans import BLOCK
from histostory.core.ub import UbView
from histostory.core.vector import operands
from histostory.core.vector.frame import FULL_MASK, MASK_BITS, WIDTH, Settings
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.operands import Strides, UbOperand, Walk, hazard_operands, locate_range
from histostory.core.vector.schedule import fill_work, loop_work
from histostory.core.vector.undefined import Causes
from histostory.ir.types import INT64, Array, Scalar, ceil_div

USE_REPEATS = 1 << 40  # in place of a count: the call has just set a mask, repeats and strides
_MASK_FROM_REGISTER, _MASK_AS_COUNT, _MASK_AS_BITS = range(3)  # how a call gives its mask
_CMP_MASK_BYTES = 16
# These are the faults of the rules that the prelude checks with `require`.
_RULES = (
    "this chip's ShiftRight cannot round, so `roundEn` must be false",
    "Transpose takes only the types TRANSPOSE_ND2ND_B16, _NCHW2NHWC and _NHWC2NCHW",
)
_ATOMIC_BITS = 0b11111 << 6  # of the control register


def _ones(count: int) -> int:
    return (1 << count) - 1


class VectorUnit(Settings):
    def __init__(self, core: Core) -> None:
        super().__init__()
        self.core = core
        self.cmp_mask: tuple[Array, Causes] | None = None  # the register CmpMask, as bytes
        self.merge_counts = 0, 0, 0, 0  # how much the last MrgSort took of each list
        # By `is_sum`: the bits and the index of the last sum or extreme, or None if undefined.
        self.last_reduction: dict[bool, tuple[int, int] | None] = {}
        self.scale = 1.0  # from SetDeqScale, for int32 to half
        # By `is_address`: the word from the last other SetDeqScale, or the address of 16 of them.
        self.quantization: dict[bool, int] = {}
        self._addresses: dict[int, list[int]] = {}  # the registers VA0 to VA7
        self._repeats: tuple[int, int, int, tuple[Strides, ...]] = 0, 0, 0, ()

    # Settings

    def set_mask(self, high: int, low: int) -> None:
        self.mask = high << 64 | low

    def set_mask_length(self, length: int) -> None:
        self.mask = length if self.is_counting else _ones(min(length, MASK_BITS))

    def set_counting(self, is_counting: bool) -> None:
        self.is_counting = is_counting

    def set_control(self, first: int, last: int, value: int) -> None:
        field = _ones(last - first + 1) << first
        bits = (value << first) & field
        if bits & _ATOMIC_BITS:
            summary = "an atomic mode through the control register is not supported"
            self.core.fail("compile", summary, "call SetAtomicAdd or its kin")
        self.control = (self.control & ~field) | bits

    def get_control(self, first: int, last: int) -> int:
        return (self.control >> first) & _ones(last - first + 1)

    def set_scale(self, scale: float) -> None:
        self.scale = float(scale)

    def set_quantization(self, word: int, is_address: bool) -> None:
        self.quantization = {bool(is_address): word}

    def set_addresses(self, number: int, pointer: int) -> None:
        self._addresses[number] = self.read_array(pointer, 8, INT64)

    def require(self, holds: bool, rule: int) -> None:
        if not holds:
            self.core.fail("compile", _RULES[rule])

    def set_repeats(self, form: int, low: int, high: int, repeats: int, *strides: int) -> int:
        """The strides come as a block stride and a repeat stride for each operand."""
        pairs = tuple(Strides(*pair) for pair in zip(strides[::2], strides[1::2]))
        self._repeats = form, high << 64 | low, repeats, pairs
        return USE_REPEATS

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
        return self.merge_counts[number]

    def get_reduced(self, is_sum: bool, wants_index: bool) -> int:
        self.await_results()
        result = self.last_reduction.get(is_sum)
        if result is None:
            self.core.fail("uninitialized", "no reduction has left a defined result to read")
        bits, index = result
        return index if wants_index else bits

    def get_compared(self, pointer: int) -> None:
        core = self.core
        if self.cmp_mask is None:
            core.fail("uninitialized", "GetCmpMask has no Compare before it")
        bits, causes = self.cmp_mask
        size = _CMP_MASK_BYTES
        target = locate_range(core, "GetCmpMask", pointer, size, 1, writes=True, alignment=size)
        core.issue(VECTOR, "GetCmpMask", fill_work(BLOCK), (), hazard_operands([target]))
        operands.write(core, target, bits, causes)

    def set_compared(self, pointer: int) -> None:
        core = self.core
        size = _CMP_MASK_BYTES
        source = locate_range(core, "SetCmpMask", pointer, size, 1, alignment=size)
        core.issue(VECTOR, "SetCmpMask", fill_work(BLOCK), hazard_operands([source]))
        bits, causes = operands.read(core, source)
        self.cmp_mask = bits.copy(), causes

    # For the shapes

    def fill_cmp_mask(self, bits: Array, causes: Causes) -> None:
        """The bits of lanes that the type lacks become zero."""
        rest = np.zeros(_CMP_MASK_BYTES, np.uint8)
        self.cmp_mask = (
            np.append(bits, rest)[:_CMP_MASK_BYTES],
            None if causes is None else np.append(causes, rest)[:_CMP_MASK_BYTES],
        )

    def address_list(self, first: int) -> list[int]:
        """Returns the 16 addresses in the VA register `first` and the next."""
        for number in (first, first + 1):
            if number not in self._addresses:
                remedy = "set each half of a list with asc_set_va_reg"
                self.core.fail("uninitialized", f"VA{number} holds no addresses", remedy)
        return self._addresses[first] + self._addresses[first + 1]

    def walk(self, count: int, widest: int, counts_each_repeat: bool = False) -> Walk:
        """Returns a call's lanes, given its count or USE_REPEATS, and its widest element's size.

        In counter mode the mask is a count: of all the lanes, or else of those in each repeat.
        """
        lanes = WIDTH // widest
        most = len(self.core.data) * 8  # any greater count is out of bounds just the same
        if count != USE_REPEATS:
            if count < 0:
                self.core.fail("bounds", f"the count is {count}")
            return Walk(lanes, min(count, most))
        form, mask, repeats, strides = self._repeats
        if form == _MASK_FROM_REGISTER:
            mask = self.mask
        if self.is_counting:
            length = min(mask % (1 << 32), most)
            if counts_each_repeat and length:
                self.core.require_within("the mask", length, len(self.core.data) // widest)
                return Walk(length, length * repeats, None, strides)
            return Walk(lanes, length, None, strides)
        self.core.require_within("repeatTime", repeats, len(self.core.data) // BLOCK)
        all_on = _ones(lanes)
        if form == _MASK_AS_COUNT:
            mask = _ones(min(mask, lanes))
        elif mask == FULL_MASK:  # bytes have more lanes than it has bits
            mask = all_on
        mask &= all_on
        length = repeats * lanes if mask else 0
        return Walk(lanes, length, None if mask == all_on else mask, strides)

    def issue(
        self, op: Instruction, passes: int, reads: list[UbOperand], writes: list[UbOperand]
    ) -> None:
        """Issues a call to the Vector pipe, which checks its operands for hazards.

        It is priced as a loop, each pass of which takes a register of every operand.
        """
        loads = tuple([each.cycles for each in reads])
        stores = tuple([each.cycles for each in writes])
        if op.works_on_pairs:
            passes = ceil_div(passes, 2)
            loads = 2 * loads
            stores = 2 * stores
        work = loop_work(op.rate, passes, loads, stores)
        self.core.issue(VECTOR, op.name, work, hazard_operands(reads), hazard_operands(writes))

    def read_array(self, pointer: int, count: int, kind: Scalar) -> list[int]:
        """Reads an array that Scalar passes by pointer, such as a tensor's dimensions."""
        core = self.core
        buffer = core.launch.memory.find(pointer)
        offset = pointer - buffer.base
        size = count * kind.size
        if not 0 <= offset <= buffer.size - size:
            core.fail_outside("read", buffer, offset, size)
        first = offset + core.slot * buffer.pitch
        part = slice(first, first + size)
        if core.hazards and isinstance(buffer, UbView) and not np.all(buffer.written[part]):
            core.fail("uninitialized", f"`{buffer.name}` is read before all of it is assigned")
        numbers: list[int] = buffer.data[part].view(kind.dtype).tolist()
        return numbers
