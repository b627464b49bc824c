"""Indices and pointers as `pattern × scale + shift`, so that a loop need not touch every lane.

From one iteration to the next an address usually moves by the same amount in all lanes. Only the
shift changes then. Its range is known without a look at the lanes, and whatever was worked out
for the pattern, such as its sectors or its bank conflicts, still holds.

A value is a NumPy scalar if all lanes share it, else an array with one entry per lane or an
`Affine`.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from histostory.ir.types import INT64, Array, Scalar, Type
from histostory.simt.lanes import Mask

_SAFE = 1 << 62  # sums of patterns stay below it, and so cannot wrap
_REMEMBERED = 24  # patterns: about as many as one loop uses


class Pattern:
    """An integer for each lane. All are from `low` to `high`, which need not be reached."""

    __slots__ = "high", "low", "values"

    def __init__(self, values: Array, low: int, high: int) -> None:
        self.values, self.low, self.high = values, low, high


class Affine:
    __slots__ = "_array", "high", "low", "pattern", "scale", "shift", "type"

    def __init__(self, pattern: Pattern, scale: int, shift: int, type: Scalar) -> None:
        self.pattern, self.scale, self.shift, self.type = pattern, scale, shift, type
        ends = pattern.low * scale + shift, pattern.high * scale + shift
        self.low, self.high = ends if scale >= 0 else ends[::-1]
        self._array: Array | None = None

    @property
    def array(self) -> Array:
        if self._array is None:
            self._array = self.divided(1).astype(self.type.dtype, copy=False)
        return self._array

    def divided(self, step: int) -> Array:
        """Each lane's value over `step`, which must divide the scale and the shift."""
        values, scale, shift = self.pattern.values, self.scale // step, self.shift // step
        if scale != 1:
            values = np.multiply(values, scale, dtype=np.int64)
        return np.add(values, shift, dtype=np.int64) if shift else values


def plain(value: Any) -> Any:
    return value.array if type(value) is Affine else value


def at(value: Any, lane: int) -> Any:
    value = plain(value)
    return value[lane] if value.ndim else value


def lifted(value: Any, kind: Type) -> Any:
    """An array as an `Affine` or a scalar, unless its numbers are too large for that."""
    if type(value) is not np.ndarray or not isinstance(kind, Scalar):
        return value
    low, high = int(value.min()), int(value.max())
    if low == high:
        return value[0]
    if low <= -_SAFE or high >= _SAFE:
        return value
    values = value.view(np.int64) if value.dtype == np.uint64 else value
    return Affine(Pattern(values, low, high), 1, 0, kind)


def exactly(values: Array, kind: Scalar) -> Affine:
    """With the true range, and the largest power of two as the scale."""
    low = int(values.min())
    distances = values - low
    used_bits = int(np.bitwise_or.reduce(distances))
    scale = used_bits & -used_bits
    distances //= scale or 1
    return Affine(Pattern(distances, 0, int(distances.max())), scale, low, kind)


def span(value: Any) -> tuple[int, int] | None:
    """The range of a value's lanes, if it is known without a look at them."""
    if type(value) is Affine:
        return value.low, value.high
    return None if value.ndim else (int(value), int(value))


class Algebra:
    """Operations that keep the form. It remembers the patterns that it made last."""

    def __init__(self) -> None:
        self._sum = lru_cache(_REMEMBERED)(_sum)
        self._picked = lru_cache(_REMEMBERED)(_picked)

    def combined(self, a: Any, b: Any, factor: int, kind: Scalar) -> Any:
        """`a + b × factor`; None if some lane might wrap, or if an operand is a plain array."""
        if type(b) is Affine:
            pattern, scale, shift = b.pattern, b.scale * factor, b.shift * factor
            if type(a) is Affine:
                unit = math.gcd(a.scale, scale) or 1
                summed = self._sum(a.pattern, a.scale // unit, pattern, scale // unit)
                if summed is None:
                    return None
                pattern, scale, shift = summed, unit, shift + a.shift
            elif type(a) is np.ndarray:
                return None
            else:
                shift += int(a)
        elif type(a) is Affine and type(b) is not np.ndarray:
            pattern, scale, shift = a.pattern, a.scale, a.shift + int(b) * factor
        else:
            return None
        result = Affine(pattern, scale, shift, kind)
        low, high = kind.limits
        if result.low < low or result.high > high or abs(shift) + abs(scale) >= _SAFE:
            return None
        return result

    def active(self, value: Any, mask: Mask, kind: Scalar) -> Affine:
        """The active lanes' values. If all share one, the scale is 0."""
        if type(value) is np.ndarray:
            return exactly(mask.pick(value), kind)
        if type(value) is not Affine:
            return Affine(self._picked(None, mask), 0, int(value), kind)
        if mask.full:
            return value
        return Affine(self._picked(value.pattern, mask), value.scale, value.shift, kind)


def _sum(a: Pattern, m: int, b: Pattern, n: int) -> Pattern | None:
    left, right = Affine(a, m, 0, INT64), Affine(b, n, 0, INT64)
    if max(-left.low, left.high, abs(m)) + max(-right.low, right.high, abs(n)) >= _SAFE:
        return None
    values = np.add(left.divided(1), right.divided(1), dtype=np.int64)
    return Pattern(values, left.low + right.low, left.high + right.high)


def _picked(pattern: Pattern | None, mask: Mask) -> Pattern:
    if pattern is None:
        return Pattern(np.zeros(mask.count, np.int64), 0, 0)
    return Pattern(pattern.values.take(mask.lanes), pattern.low, pattern.high)
