"""What an instruction computes in each lane.

A formula takes the type of the elements and returns a function of arrays. Where threads have the
same operation, it is the one of ir/evaluate.py.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from histostory.core.vector.elements import UNSIGNED, ElementType, Function, element_of
from histostory.ir import numerics
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op
from histostory.ir.types import FLOAT16, Array, Scalar

Formula = Callable[[ElementType], Function]


def _scalar(element: ElementType) -> Scalar:
    if element.scalar is None:
        raise NotImplementedError
    return element.scalar


def of(op: Op, routine: str | None = None) -> Formula:
    def formula(element: ElementType) -> Function:
        if element.part and op in _COMPLEX:
            return partial(_on_parts, _COMPLEX[op], element.part)
        return function_of(op, (_scalar(element),), _scalar(element), routine)

    return formula


def routine(name: str) -> Formula:
    return of(Op.MATH, name)


def plainly(function: Function) -> Formula:
    """For a function that suits every type of number."""
    return lambda element: _scalar(element) and function


def on_bits(function: Function) -> Formula:
    def formula(element: ElementType) -> Function:
        bits = UNSIGNED[element.size]
        return lambda *values: function(*(each.view(bits) for each in values)).view(element.dtype)

    return formula


def unchanged(element: ElementType) -> Function:
    return lambda values: values


def then(first: Formula, second: Formula) -> Formula:
    def formula(element: ElementType) -> Function:
        inner = first(element)
        outer = second(element)
        return lambda *values: outer(inner(*values))

    return formula


def extreme(op: Op) -> Formula:
    """Unlike a thread's `max` and `min`, it gives NaN if either operand is one."""

    def formula(element: ElementType) -> Function:
        plain = np.maximum if op is Op.MAX else np.minimum
        careful = of(op)(element)

        def run(a: Array, b: Array) -> Array:
            found: Array = plain(a, b)
            return found if found.all() else np.where(found == 0, careful(a, b), found)

        return run if element.is_float else plain

    return formula


def relu(element: ElementType) -> Function:
    zero = np.zeros((), _scalar(element).dtype)
    return lambda values: np.where(values <= zero, zero, values)


def leaky(values: Array, slopes: Array) -> Array:
    """The sign bit decides, so +0 stays whatever its slope is."""
    return np.where(np.signbit(values), values * slopes, values)


def quotient(element: ElementType) -> Function:
    """An integer that is divided by 0 gives all ones."""
    divide = of(Op.DIV)(element)
    if element.is_float or element.part:
        return divide
    return lambda a, b: np.where(b == 0, ~np.zeros((), element.dtype), divide(a, b))


def reciprocal(element: ElementType) -> Function:
    return partial(quotient(element), np.ones((), element.dtype))


def shift(function: np.ufunc) -> Formula:
    """A count of the element's width or more, or a negative one, shifts every bit out."""

    def formula(element: ElementType) -> Function:
        width = 8 * element.size
        bits = UNSIGNED[element.size]
        return lambda a, by: function(a, np.minimum(by.view(bits), width).view(element.dtype))

    return formula


def multiply_add(element: ElementType) -> Function:
    """a * b + c, rounded once."""
    kind = _scalar(element)
    if not kind.is_float:
        return lambda a, b, c: a * b + c

    def run(a: Array, b: Array, c: Array) -> Array:
        total = np.multiply(a, b, dtype=np.float64) + c
        # Rounding twice can go wrong only from a tie, whose low bits are all zero.
        doubtful = total.view(np.uint64).astype(np.uint32) << 4 == 0
        if doubtful.any():
            exact = (
                np.broadcast_to(e, total.shape)[doubtful].astype(np.float64) for e in (a, b, c)
            )
            total[doubtful] = numerics.fused(*exact)
        return np.asarray(numerics.from_double(total, kind))

    return run


def without_subnormals(function: Function, element: ElementType) -> Function:
    """It takes them for zero, and gives zero in their place."""
    bits = UNSIGNED[element.size]
    sign = bits.type(1 << 8 * element.size - 1)
    least_normal = 1 << (10 if element.scalar is FLOAT16 else 8 * element.size - 9)

    def flushed(values: Array) -> Array:
        own = values.view(bits)
        is_small = own & ~sign < least_normal
        return np.where(is_small, own & sign, own).view(values.dtype) if is_small.any() else values

    return lambda *values: flushed(function(*map(flushed, values)))


def _on_parts(function: Function, part: Scalar, *values: Array) -> Array:
    """For complex numbers, which are held as bits."""
    pairs = [np.ascontiguousarray(each).view(part.dtype) for each in values]
    real, imaginary = function(*(pair[..., n::2] for pair in pairs for n in (0, 1)))
    return np.stack([real, imaginary], axis=-1).view(UNSIGNED[2 * part.size])[..., 0]


def _complex_quotient(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    exact = (a + 1j * b.astype(np.float64)) / (c + 1j * d.astype(np.float64))
    return exact.real.astype(a.dtype), exact.imag.astype(a.dtype)


def magnitude(element: ElementType) -> Function:
    """Of complex numbers. The result has the type of their parts."""
    assert element.part
    part = element_of(element.part).dtype

    def run(values: Array) -> Array:
        pairs = np.ascontiguousarray(values).view(part).astype(np.float64)
        return np.asarray(np.hypot(pairs[..., ::2], pairs[..., 1::2]).astype(part))

    return run


_COMPLEX: dict[Op, Function] = {
    Op.ADD: lambda a, b, c, d: (a + c, b + d),
    Op.SUB: lambda a, b, c, d: (a - c, b - d),
    Op.MUL: lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    Op.DIV: _complex_quotient,
}


def tree(combine: Function, values: Array) -> Array:
    """Reduces the last axis, whose length is a power of two, neighbour with neighbour."""
    while values.shape[-1] > 1:
        values = combine(values[..., ::2], values[..., 1::2])
    return values[..., 0]


def neutral(name: str, element: ElementType) -> Array:
    """What a lane that is masked off counts as, in the reduction of that name."""
    kind = _scalar(element)
    low, high = (-np.inf, np.inf) if kind.is_float else kind.limits
    ends = {"Max": low, "Min": high, "Prod": 1, "All": 1}
    return np.array(next((n for end, n in ends.items() if name.endswith(end)), 0), kind.dtype)


def first_index(values: Array, found: Array) -> Array:
    """Where along the last axis a maximum or a minimum was found."""
    is_same = numerics.bits(values) == numerics.bits(found)[..., None]
    return np.asarray((is_same | (values != values)).argmax(axis=-1))
