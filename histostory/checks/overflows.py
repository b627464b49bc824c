"""Finds signed integers that overflow.

In a loop's counter that is a fault: on the chip the loop would go on from the far end. In C++ it is
also a warning wherever the result reaches an address, a count or a branch.
"""

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from histostory.errors import counter_overflows
from histostory.ir import nodes
from histostory.ir.folding import overflow_limits
from histostory.ir.opcodes import Op
from histostory.ir.overflows import Overflows
from histostory.simt.affine import dense, known_range, lane_value
from histostory.simt.events import Observer, Strand
from histostory.simt.referee import Referee

_EXACT: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.SHL: lambda value, count: value * 2.0 ** np.minimum(count, 64),
    Op.ADVANCE: lambda counter, stop, step: counter + step,
    Op.CONVERT: lambda value: value,
}


def _signed(value: Any) -> Any:
    """C++ adds an unsigned step to a signed counter as unsigned, and converts the sum back."""
    value = dense(value)
    return value.view(f"i{value.itemsize}") if value.dtype.kind == "u" else value


class CounterCheck(Observer):
    """Raises a fault when a step of a loop's signed counter overflows."""

    def __init__(self, steps: Collection[nodes.Instr]) -> None:
        self._steps = steps

    def watches(self, instr: nodes.Instr) -> bool:
        return instr in self._steps

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        assert isinstance(instr, nodes.Compute)
        limit = 1 << (8 * instr.results[0].type.size - 1)
        values = [*map(strand.value, instr.args)]
        if instr.op is not Op.MUL and instr.op is not Op.SHL:
            terms = values[::2] if instr.op is Op.ADVANCE else values  # the stop is not added
            bound = 0
            for each in terms:
                ends = known_range(each)
                bound += max(-ends[0], ends[1]) if ends else limit
            if bound < limit:
                return
        exact = _EXACT[instr.op](*(_signed(each).astype(np.float64) for each in values))
        if faulty := strand.mask.where((exact < -limit) | (exact > float(limit - 1))):
            number = lane_value(exact, faulty.lanes[0])
            raise counter_overflows(limit.bit_length(), number, instr.where, [str(faulty)])


class OverflowCheck(Observer):
    """Passes any other signed overflow that matters to the referee, which confirms and warns."""

    def __init__(
        self, overflows: Overflows, counter_steps: Collection[nodes.Instr], referee: Referee
    ) -> None:
        self._overflows = overflows
        self._counter_steps = counter_steps
        self._referee = referee

    def watches(self, instr: nodes.Instr) -> bool:
        return instr in self._overflows.reached_use and instr not in self._counter_steps

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        assert isinstance(instr, nodes.Compute)
        if not self._referee.checks_overflow:
            return
        values = [strand.value(each) for each in instr.args]
        sizes = [_magnitude(each) for each in values]
        kind = instr.results[0].type
        bound = sizes[0] * sizes[1] if instr.op is Op.MUL else sum(sizes)
        if bound < 1 << (8 * kind.size - 1) and instr.op is not Op.CONVERT:
            return
        low, high = overflow_limits(instr.op, instr.args, kind) or (0, 0)
        wide = np.int64 if kind.size < 8 else object
        operands = [strand.mask.pick_array(dense(each)).astype(wide) for each in values]
        exact = _EXACT[instr.op](*operands)
        wrong = (exact < low) | (exact > high)
        if wrong.any():
            self._referee.on_overflow(self._overflows.warning(instr, int(exact[wrong.argmax()])))


def _magnitude(value: Any) -> int:
    """Returns a bound on the absolute value in every lane."""
    low, high = known_range(value) or (int(value.min()), int(value.max()))
    return max(-low, high)
