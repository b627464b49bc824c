"""An instruction in a kernel: a row of the table, with the types and the line of one call."""

import operator
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from histostory.core.vector import formulas
from histostory.core.vector.elements import (
    HYBRID_ROUNDING,
    ROUNDINGS,
    Conversion,
    ElementType,
    Function,
    conversion,
    element_of,
    saturated,
)
from histostory.core.vector.table import ANY, CASTS, LONG_DIVISION, TABLE, ExecutionUnit, Rate
from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.opcodes import Rounding
from histostory.ir.types import FLOAT16, POINTER, Array

ON_REGISTERS, ON_TENSORS = "register.", "tensor."  # how the names of their intrinsics start
_UFUNCS: dict[Function, Function] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
}  # which can write in place
_SOFTWARE_STEPS = 3  # a guess, for an operation on 64 bits or on complex numbers

# Bits of the control register, which SetCtrlSpr changes.
FLOATS_OVERFLOW = 48
FP8_KEEPS_NAN = 50
INTEGERS_SATURATE = 53
CASTS_WRAP = 59
IGNORES_TRAITS = 60
# The runtime starts a kernel with floats overflowing, although ResetCtrlSpr clears that bit.
DEFAULT_CONTROL = 1 << IGNORES_TRAITS | 1 << FLOATS_OVERFLOW


def _halves_saturate(control: int) -> bool:
    return not control >> FLOATS_OVERFLOW & 1 and bool(control >> IGNORES_TRAITS & 1)


class Instruction:
    """`target` is the type of the result's elements, and `source` that of the operands'."""

    def __init__(self, instr: nodes.Intrinsic) -> None:
        self.name = instr.name.partition(".")[2]
        self.where = instr.where
        self.row = TABLE[self.name]
        self.target, self.source = map(element_of, instr.types)
        self.is_pointer = [arg.type is POINTER for arg in instr.args]

    @cached_property
    def rate(self) -> Rate:
        row = self.row
        elements = (self.source, self.target)
        has_integers = not all(each.is_float or each.part for each in elements)
        rate = row.integer_rate if row.integer_rate and has_integers else row.rate
        if row.flushes and self.source.scalar is FLOAT16:
            rate = rate._replace(interval=2 * rate.interval, latency=rate.latency + 5)
        if not self.works_on_pairs:
            return rate
        if rate.is_division:
            return LONG_DIVISION
        return rate._replace(steps=rate.steps * _SOFTWARE_STEPS, is_published=False)

    @cached_property
    def works_on_pairs(self) -> bool:
        """Whether it is a software sequence that has its elements' halves in two registers."""
        has_halves = self.source.size == 8 or bool(self.source.part)
        return has_halves and self.row.types != ANY and self.row.rate.unit is not ExecutionUnit.NONE

    @property
    def computed(self) -> ElementType:
        """The type that it computes in. Half operands of a float result are widened first."""
        is_widened = self.target.is_float and self.source.is_float
        return self.target if is_widened and self.target.size > self.source.size else self.source

    def doubts(self) -> Iterator[KernelWarning]:
        """Raises a fault if we cannot run it either."""
        source = self.source
        target = self.target
        what = source.name
        is_allowed = source.name in self.row.types.split() or self.row.types == ANY
        try:
            self.row.formula(source)
            if self.name == "Cast":
                what = f"{source.name} to {target.name}"
                is_allowed = target.name in CASTS.get(source.name, "").split()
                if not is_allowed and not (source.scalar and target.scalar):
                    raise NotImplementedError
        except NotImplementedError:
            summary = f"`{self.name}` is not supported for {what}"
            raise KernelError("compile", summary, self.where) from None
        if not is_allowed:
            message = f"the chip's `{self.name}` does not take {what}"
            yield KernelWarning("compile", message, self.where)

    def function(self, control: int, keeps_subnormals: bool = False) -> Function:
        return _function(self.name, self.computed, control, keeps_subnormals)

    def limited(self, control: int, results: Array) -> Array:
        """Saturates the results of a reduction, if they are halves and the kernel has asked."""
        is_asked = self.target.scalar is FLOAT16 and _halves_saturate(control)
        return saturated(results, FLOAT16) if is_asked else results

    def conversion(self, control: int, mode: int, asks_to_saturate: bool) -> Conversion:
        """`mode` is a RoundMode. What the trait asks counts only if the control register allows."""
        if mode == HYBRID_ROUNDING:
            summary = "`CAST_HYBRID`, which rounds at random, is not supported"
            raise KernelError("compile", summary, self.where, remedy="use CAST_ROUND")
        is_to_float = self.target.is_float or self.target.name == "hifloat8"
        saturates = not control >> (FLOATS_OVERFLOW if is_to_float else CASTS_WRAP) & 1
        if not control >> IGNORES_TRAITS & 1:
            saturates = asks_to_saturate
        rounding = ROUNDINGS.get(mode, Rounding.EVEN)
        keeps_nan = bool(control >> FP8_KEEPS_NAN & 1)
        return conversion(self.source, self.target, rounding, saturates, keeps_nan)


@cache
def _function(name: str, element: ElementType, control: int, keeps_subnormals: bool) -> Function:
    row = TABLE[name]
    kind = element.scalar
    function = row.formula(element)
    function = _UFUNCS.get(function, function)
    if row.flushes and element.is_float and not keeps_subnormals:
        function = formulas.without_subnormals(function, element)
    if kind is FLOAT16 and _halves_saturate(control) and row.types != ANY and name != "Not":
        return lambda *values: saturated(function(*values), FLOAT16)
    is_arithmetic = name in ("Add", "Sub", "Mul", "MulAdd", "Abs", "Neg")
    if kind and kind.is_integer and is_arithmetic and control >> INTEGERS_SATURATE & 1:

        def clamped(*values: Array) -> Array:
            exact = function(*(each.astype(object) for each in values))
            return np.asarray(np.clip(exact, *kind.limits).astype(kind.dtype))

        return clamped
    return function


def is_vector_instruction(instr: nodes.Instr) -> bool:
    return isinstance(instr, nodes.Intrinsic) and instr.name.startswith((ON_REGISTERS, ON_TENSORS))
