"""What an instruction computes in each lane.

A formula takes the type of the elements and returns a function of arrays. It raises
NotImplementedError for a type that it cannot compute in. Where threads have the same operation, the
function comes from ir/evaluate.py, so that the two cannot disagree.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from histostory.core.vector.elements import UNSIGNED, ElementType, Function, element_of
from histostory.ir import numerics
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op
from histostory.ir.types import Array, Scalar

Formula = Callable[[ElementType], Function]


def _require_scalar(element: ElementType) -> Scalar:
    if element.scalar is None:
        raise NotImplementedError
    return element.scalar


def from_op(op: Op, routine: str | None = None) -> Formula:
    def formula(element: ElementType) -> Function:
        if element.complex_part and op in _COMPLEX:
            return partial(_on_parts, _COMPLEX[op], element.complex_part)
        return function_of(op, (_require_scalar(element),), _require_scalar(element), routine)

    return formula


def routine(name: str) -> Formula:
    return from_op(Op.MATH, name)


def from_function(function: Function) -> Formula:
    """Makes a formula of a function that suits every scalar type."""

    def formula(element: ElementType) -> Function:
        _require_scalar(element)
        return function

    return formula


def bitwise(function: Function) -> Formula:
    def formula(element: ElementType) -> Function:
        bits = UNSIGNED[element.size]
        return lambda *values: function(*(each.view(bits) for each in values)).view(element.dtype)

    return formula


def unchanged(element: ElementType) -> Function:
    return lambda values: values


def compose(first: Formula, second: Formula) -> Formula:
    """Applies `second` to the result of `first`."""

    def formula(element: ElementType) -> Function:
        inner = first(element)
        outer = second(element)
        return lambda *values: outer(inner(*values))

    return formula


def extreme(op: Op) -> Formula:
    """Makes a maximum or a minimum. Unlike a thread's, it gives NaN if either operand is one."""

    def formula(element: ElementType) -> Function:
        plain = np.maximum if op is Op.MAX else np.minimum
        for_zeros = from_op(op)(element)  # NumPy does not put -0 below +0

        def run(a: Array, b: Array) -> Array:
            result: Array = plain(a, b)
            return result if result.all() else np.where(result == 0, for_zeros(a, b), result)

        return run if element.is_float else plain

    return formula


def relu(element: ElementType) -> Function:
    zero = np.zeros((), _require_scalar(element).dtype)
    return lambda values: np.where(values <= zero, zero, values)


def leaky(values: Array, slopes: Array) -> Array:
    """Scales the values whose sign bit is set, so +0 is unchanged whatever its slope is."""
    return np.where(np.signbit(values), values * slopes, values)


def quotient(element: ElementType) -> Function:
    """An integer that is divided by 0 gives all ones."""
    divide = from_op(Op.DIV)(element)
    if element.is_float or element.complex_part:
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


def unfused(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(a * b + c)


def multiply_add(element: ElementType) -> Function:
    """Computes a * b + c, rounded once."""
    kind = _require_scalar(element)
    if not kind.is_float:
        return unfused

    def run(a: Array, b: Array, c: Array) -> Array:
        total = np.multiply(a, b, dtype=np.float64) + c
        # Rounding twice can go wrong only from a tie, whose low bits are all zero.
        low_28_bits = total.view(np.uint64).astype(np.uint32) << 4
        may_tie = low_28_bits == 0
        if may_tie.any():
            operands = (np.broadcast_to(each, total.shape)[may_tie] for each in (a, b, c))
            total[may_tie] = numerics.fused(*(each.astype(np.float64) for each in operands))
        return np.asarray(numerics.from_double(total, kind))

    return run


def without_subnormals(function: Function, element: ElementType) -> Function:
    """Wraps a function so that subnormal operands and results are flushed to a signed zero."""
    unsigned = UNSIGNED[element.size]
    width = 8 * element.size
    sign = unsigned.type(1 << (width - 1))
    exponent_bits = {"float16": 5, "float64": 11}.get(element.name, 8)
    least_normal = 1 << (width - 1 - exponent_bits)

    def flush(values: Array) -> Array:
        bits = values.view(unsigned)
        is_small = (bits & ~sign) < least_normal
        if not is_small.any():
            return values
        return np.where(is_small, bits & sign, bits).view(values.dtype)

    return lambda *values: flush(function(*map(flush, values)))


def _on_parts(function: Function, part: Scalar, *values: Array) -> Array:
    """Applies a function of real and imaginary parts to complex numbers, which are held as bits."""
    pairs = [np.ascontiguousarray(each).view(part.dtype) for each in values]
    real, imaginary = function(*(pair[..., n::2] for pair in pairs for n in (0, 1)))
    return np.stack([real, imaginary], axis=-1).view(UNSIGNED[2 * part.size])[..., 0]


def _complex_quotient(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    def join(real: Array, imaginary: Array) -> Array:
        # `real + 1j * imaginary` would turn an infinite imaginary part into a real NaN.
        parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1).astype(np.float64)
        return parts.view(np.complex128)[..., 0]

    exact = join(a, b) / join(c, d)
    return exact.real.astype(a.dtype), exact.imag.astype(a.dtype)


def magnitude(element: ElementType) -> Function:
    """Computes the magnitude of complex numbers, in the type of their parts."""
    assert element.complex_part
    part = element_of(element.complex_part).dtype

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


def reduce_as_tree(combine: Function, values: Array) -> Array:
    """Reduces the last axis, whose length is a power of two, neighbour with neighbour."""
    while values.shape[-1] > 1:
        values = combine(values[..., ::2], values[..., 1::2])
    return values[..., 0]


def identity(name: str, element: ElementType) -> Array:
    """Returns the identity of the reduction of that name, which a lane that is off counts as."""
    kind = _require_scalar(element)
    low, high = (-np.inf, np.inf) if kind.is_float else kind.limits
    for suffix, value in ("Max", low), ("Min", high), ("Prod", 1), ("All", 1):
        if name.endswith(suffix):
            return np.array(value, kind.dtype)
    return np.array(0, kind.dtype)


def first_index(values: Array, extremes: Array, active: Array | bool = True) -> Array:
    """Returns the first active place along the last axis that holds the extreme, or a NaN."""
    is_extreme = numerics.bits(values) == numerics.bits(extremes)[..., None]
    is_nan = values != values
    return np.asarray(((is_extreme | is_nan) & active).argmax(axis=-1))
