"""Number formats: conversions that round once, and a float's bits and order.

Every function takes NumPy scalars and arrays alike, and gives the same bits for both.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from histostory.ir.opcodes import Rounding
from histostory.ir.types import BOOL, FLOAT32, FLOAT64, Scalar, extremes


def bits(value: Any) -> Any:
    """Returns a view of the same bytes in a dtype whose `==` compares them bit by bit."""
    size = value.dtype.itemsize
    return value.view(f"u{size}") if size in (1, 2, 4, 8) else value


def choose(test: Any, yes: Any, no: Any) -> Any:
    """Does what `np.where` does, but returns a scalar for scalars."""
    return np.where(test, yes, no)[()]


def minimum(a: Any, b: Any) -> Any:
    """Returns the lesser float. It ignores one NaN and puts -0 below +0, which NumPy does not."""
    least = np.minimum(a, b)
    if _has_no_zero_or_nan(least):
        return least
    either_sign = (bits(a) | bits(b)).view(a.dtype)  # equal operands differ only in a zero's sign
    return choose(a == b, either_sign, choose((a < b) | (b != b), a, b))


def maximum(a: Any, b: Any) -> Any:
    greatest = np.maximum(a, b)
    if _has_no_zero_or_nan(greatest):
        return greatest
    common_sign = (bits(a) & bits(b)).view(a.dtype)
    return choose(a == b, common_sign, choose((a > b) | (b != b), a, b))


def _has_no_zero_or_nan(values: Any) -> bool:
    return bool((np.abs(values) > 0).all())


def round_half_away(value: Any) -> Any:
    whole = np.trunc(value)
    return choose(np.abs(value - whole) >= 0.5, whole + np.sign(value), whole)


_TO_WHOLE: dict[Rounding, Callable[[Any], Any]] = {
    Rounding.EVEN: np.rint,
    Rounding.DOWN: np.floor,
    Rounding.UP: np.ceil,
    Rounding.AWAY: round_half_away,
}


def conversion(source: Scalar, target: Scalar, rounding: Rounding | None) -> Callable[[Any], Any]:
    dtype = target.dtype
    if target is BOOL:
        return lambda value: value != 0
    if source.is_float and not target.is_float:
        if rounding in _TO_WHOLE:
            return lambda value: _saturate(_TO_WHOLE[rounding](to_double(value)), target)
        if source.size < 4:
            return lambda value: _saturate(value.astype(np.float32), target)
        return lambda value: _saturate(value, target)
    if target.is_float and rounding not in (None, Rounding.EVEN):
        return lambda value: _round_directed(to_double(value), target, rounding)
    if target.ml_name and source is not FLOAT32:
        return lambda value: from_double(to_double(value), target)
    if source.ml_name:
        return lambda value: value.astype(np.float32).astype(dtype)
    return lambda value: value.astype(dtype)


def _saturate(value: Any, target: Scalar) -> Any:
    """Converts floats to integers. It truncates and saturates, and NaN gives 0."""
    low, high = target.limits
    least, most = extremes(value) if value.ndim else (float(value), float(value))
    if low <= least and most < high:
        return value.astype(target.dtype)
    wide = np.nan_to_num(value.astype(np.float64), nan=0.0)
    inside = np.clip(wide, low, math.nextafter(high + 1, 0)).astype(target.dtype)
    return choose(wide >= high, target.dtype.type(high), inside)


def to_double(value: Any) -> Any:
    """Converts to float64, so that a narrower float rounds from it as from the original.

    Only an integer above 2**53 is inexact. Its low 11 bits are replaced by one sticky bit.
    """
    if value.dtype.kind in "iu" and value.dtype.itemsize == 8:
        dropped = value & 0x7FF
        sticky = (value - dropped) | ((dropped != 0).astype(value.dtype) << 11)
        value = choose(np.abs(value.astype(np.float64)) >= 2.0**53, sticky, value)
    return value.astype(np.float64)


def from_double(value: Any, target: Scalar) -> Any:
    """Rounds a double to the nearest value of `target`, and a tie to the even one.

    ml_dtypes converts by way of float32. That step rounds to odd, which avoids double rounding.
    """
    if target.ml_name:
        value = _round_directed(value, FLOAT32, Rounding.ODD)
    return value.astype(target.dtype)


def _round_directed(exact: Any, target: Scalar, rounding: Rounding | None) -> Any:
    nearest = from_double(exact, target)
    held = nearest.astype(np.float64)
    # In sign and magnitude, the neighbours of a float are its bits plus and minus one.
    smaller = bits(nearest) - (np.abs(held) > np.abs(exact))
    inexact = (held != exact) & (exact == exact)
    if rounding is Rounding.ODD:
        return (smaller | inexact).view(target.dtype)
    if rounding is Rounding.AWAY:
        below, above = (to_double(each.view(target.dtype)) for each in (smaller, smaller + 1))
        tie = inexact & (exact - below == above - exact)
        return choose(tie, (smaller + 1).view(target.dtype), nearest)
    grows = False  # in magnitude
    if rounding is Rounding.UP:
        grows = exact > 0
    elif rounding is Rounding.DOWN:
        grows = exact < 0
    return (smaller + (inexact & grows)).view(target.dtype)


def fused(a: Any, b: Any, c: Any) -> Any:
    """Returns a * b + c rounded to odd, so a narrower float rounds as from the exact result."""
    product = a * b  # exact: the factors have at most 24 bits
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part)  # the sum's rounding error, by two-sum
    is_even = bits(total) & 1 == 0
    nudged = np.nextafter(total, np.copysign(np.inf, lost))
    return choose(is_even & (lost != 0) & np.isfinite(total), nudged, total).astype(FLOAT64.dtype)
