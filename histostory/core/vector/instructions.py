"""Binds a row of the table to the types and the line of one call in a kernel."""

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
    saturate,
)
from histostory.core.vector.table import ANY, CASTS, LONG_DIVISION, TABLE, ExecutionUnit, Rate
from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.opcodes import Rounding
from histostory.ir.types import FLOAT16, POINTER, Array

# An intrinsic's name is one of these prefixes and then the name of a row.
ON_REGISTERS = "register."
ON_TENSORS = "tensor."
# Unlike the operators, NumPy's ufuncs can write in place (see repeating.py).
_UFUNCS: dict[Function, Function] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
}
_SATURATING = "Add", "Sub", "Mul", "MulAdd", "Abs", "Neg"  # the rows that obey INTEGERS_SATURATE
_SOFTWARE_STEPS = 3  # a guess, for an operation on 64 bits or on complex numbers

# Bits of the control register, which SetCtrlSpr changes.
FLOATS_OVERFLOW = 48
FP8_KEEPS_NAN = 50
INTEGERS_SATURATE = 53
CASTS_WRAP = 59
IGNORES_TRAITS = 60
# The runtime starts a kernel with floats overflowing, although ResetCtrlSpr clears that bit.
DEFAULT_CONTROL = 1 << IGNORES_TRAITS | 1 << FLOATS_OVERFLOW


def is_set(control: int, bit: int) -> bool:
    return bool(control >> bit & 1)


def _halves_saturate(control: int) -> bool:
    return not is_set(control, FLOATS_OVERFLOW) and is_set(control, IGNORES_TRAITS)


class Instruction:
    """A vector instruction at one place in a kernel. Every shape receives it as `op`.

    `target` is the type of the result's elements, and `source` that of the operands'.
    """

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
        has_integers = not all(each.is_float or each.complex_part for each in elements)
        rate = row.integer_rate if row.integer_rate and has_integers else row.rate
        if row.flushes and self.source.scalar is FLOAT16:  # Exp, Div and the like are slower
            rate = rate._replace(interval=2 * rate.interval, latency=rate.latency + 5)
        if not self.works_on_pairs:
            return rate
        if rate.is_division:
            return LONG_DIVISION
        return rate._replace(steps=rate.steps * _SOFTWARE_STEPS, is_published=False)

    @cached_property
    def works_on_pairs(self) -> bool:
        """Whether it is a software sequence that splits each element over a pair of registers."""
        is_split = self.source.size == 8 or bool(self.source.complex_part)
        return is_split and self.row.types != ANY and self.row.rate.unit is not ExecutionUnit.NONE

    @property
    def working_type(self) -> ElementType:
        """The type that it computes in. Float operands of a wider result are widened first."""
        are_floats = self.target.is_float and self.source.is_float
        return self.target if are_floats and self.target.size > self.source.size else self.source

    def type_warnings(self) -> Iterator[KernelWarning]:
        """Yields a warning if the chip lacks it for these types. Raises if we lack it too."""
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
        """Returns the row's formula for its type, as the control register modifies it."""
        return _function(self.name, self.working_type, control, keeps_subnormals)

    def saturate_reduction(self, control: int, results: Array) -> Array:
        saturates = self.target.scalar is FLOAT16 and _halves_saturate(control)
        return saturate(results, FLOAT16) if saturates else results

    def conversion(self, control: int, mode: int, asks_to_saturate: bool) -> Conversion:
        """`mode` is a RoundMode. The control register may override the trait's wish to saturate."""
        if mode == HYBRID_ROUNDING:
            summary = "`CAST_HYBRID`, which rounds at random, is not supported"
            raise KernelError("compile", summary, self.where, remedy="use CAST_ROUND")
        is_to_float = self.target.is_float or self.target.name == "hifloat8"
        saturates = asks_to_saturate
        if is_set(control, IGNORES_TRAITS):
            saturates = not is_set(control, FLOATS_OVERFLOW if is_to_float else CASTS_WRAP)
        rounding = ROUNDINGS.get(mode, Rounding.EVEN)
        keeps_nan = is_set(control, FP8_KEEPS_NAN)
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
        return lambda *values: saturate(function(*values), FLOAT16)
    if kind and kind.is_integer and name in _SATURATING and is_set(control, INTEGERS_SATURATE):

        def clamped(*values: Array) -> Array:
            exact = function(*(each.astype(object) for each in values))
            return np.asarray(np.clip(exact, *kind.limits).astype(kind.dtype))

        return clamped
    return function


def is_vector_instruction(instr: nodes.Instr) -> bool:
    return isinstance(instr, nodes.Intrinsic) and instr.name.startswith((ON_REGISTERS, ON_TENSORS))
