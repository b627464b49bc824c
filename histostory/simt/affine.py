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

from histostory.ir.types import INT64, Array, Scalar, Type, extremes
from histostory.simt.lanes import Mask

_SAFE = 1 << 62  # sums of patterns stay below it, and so cannot wrap
_REMEMBERED = 24  # patterns: about as many as one loop uses


class Pattern:
    """An integer for each lane. All are from `low` to `high`, which need not be reached."""

    __slots__ = "_rises", "_scaled", "high", "low", "values"

    def __init__(self, values: Array, low: int, high: int) -> None:
        self.values = values
        self.low = low
        self.high = high
        self._scaled: tuple[int, Array] | None = None
        self._rises: bool | None = None

    def times(self, factor: int) -> Array:
        """As int64."""
        if factor == 1 and self.values.dtype == np.int64:
            return self.values
        if self._scaled is None or self._scaled[0] != factor:
            values = self.values.astype(np.int64)
            self._scaled = factor, values if factor == 1 else np.multiply(values, factor, values)
        return self._scaled[1]

    @property
    def rises(self) -> bool:
        """Whether each lane's is above the one before, so that no two are equal."""
        if self._rises is None:
            self._rises = bool((self.values[1:] > self.values[:-1]).all())
        return self._rises


class Affine:
    __slots__ = "_array", "high", "low", "pattern", "scale", "shift", "type"

    def __init__(self, pattern: Pattern, scale: int, shift: int, type: Scalar) -> None:
        self.pattern = pattern
        self.scale = scale
        self.shift = shift
        self.type = type
        if scale >= 0:
            self.low = pattern.low * scale + shift
            self.high = pattern.high * scale + shift
        else:
            self.low = pattern.high * scale + shift
            self.high = pattern.low * scale + shift
        self._array: Array | None = None

    @property
    def array(self) -> Array:
        if self._array is None:
            is_plain = self.scale == 1 and not self.shift
            values = self.pattern.values if is_plain else self.divided(1)
            self._array = values.astype(self.type.dtype, copy=False)
        return self._array

    def divided(self, step: int) -> Array:
        """Each lane's value over `step`, which must divide the scale and the shift."""
        values = self.pattern.times(self.scale // step)
        return values + self.shift // step if self.shift else values


def plain(value: Any) -> Any:
    return value.array if type(value) is Affine else value


def at(value: Any, lane: int) -> Any:
    value = plain(value)
    return value[lane] if value.ndim else value


def lifted(value: Any, kind: Type) -> Any:
    """An array as an `Affine` or a scalar, unless its numbers are too large for that."""
    if type(value) is not np.ndarray or not isinstance(kind, Scalar):
        return value
    low, high = extremes(value)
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


def is_below(index: Any, extent: Any) -> bool:
    """Whether it is plain without a look at the lanes that 0 <= index < extent."""
    if type(extent) is Affine or extent.ndim:
        return False
    if type(index) is Affine:
        return index.low >= 0 and index.high < int(extent)
    return not index.ndim and 0 <= int(index) < int(extent)


class Algebra:
    """Operations that keep the form. It remembers the patterns that it made last."""

    def __init__(self) -> None:
        self._sum = lru_cache(_REMEMBERED)(_sum)
        self._picked = lru_cache(_REMEMBERED)(_picked)
        self.below = lru_cache(_REMEMBERED)(_below)
        self._parted: dict[tuple[Mask, int], tuple[Array, Mask | None, Mask | None]] = {}

    def parted(self, mask: Mask, condition: Array) -> tuple[Mask | None, Mask | None]:
        """The lanes where it holds and the others: the same objects as the last time, if any."""
        if (key := (mask, id(condition))) not in self._parted:
            taken = mask.where(condition)
            if taken is None or taken is mask:
                return taken, None if taken else mask
            if len(self._parted) >= _REMEMBERED:
                self._parted.clear()
            self._parted[key] = condition, taken, mask.without(taken)  # which keeps its id taken
        return self._parted[key][1:]

    def combined(self, a: Any, b: Any, factor: int, kind: Scalar) -> Any:
        """`a + b × factor`; None if some lane might wrap, or if an operand is a plain array."""
        if type(b) is Affine:
            pattern = b.pattern
            scale = b.scale * factor
            shift = b.shift * factor
            if type(a) is Affine:
                unit = math.gcd(a.scale, scale) or 1
                summed = self._sum(a.pattern, a.scale // unit, pattern, scale // unit)
                if summed is None:
                    return None
                pattern = summed
                scale = unit
                shift = shift + a.shift
            elif type(a) is np.ndarray:
                return None
            else:
                shift += int(a)
        elif type(a) is Affine and type(b) is not np.ndarray:
            pattern = a.pattern
            scale = a.scale
            shift = a.shift + int(b) * factor
        else:
            return None
        result = Affine(pattern, scale, shift, kind)
        low, high = kind.limits
        if result.low < low or result.high > high or abs(shift) + abs(scale) >= _SAFE:
            return None
        return result

    def active(self, value: Any, mask: Mask, kind: Scalar, origin: int = 0) -> Affine:
        """The active lanes' values, less `origin`. If all share one, the scale is 0."""
        if type(value) is Affine:
            pattern = value.pattern if mask.full else self._picked(value.pattern, mask)
            return Affine(pattern, value.scale, value.shift - origin, kind)
        if type(value) is np.ndarray:
            return exactly(mask.pick(value) - origin, kind)
        return Affine(self._picked(None, mask), 0, int(value) - origin, kind)


def _sum(a: Pattern, m: int, b: Pattern, n: int) -> Pattern | None:
    left = Affine(a, m, 0, INT64)
    right = Affine(b, n, 0, INT64)
    if max(-left.low, left.high, abs(m)) + max(-right.low, right.high, abs(n)) >= _SAFE:
        return None
    return Pattern(a.times(m) + b.times(n), left.low + right.low, left.high + right.high)


def _below(pattern: Pattern, limit: int) -> Array:
    return pattern.values < limit


def _picked(pattern: Pattern | None, mask: Mask) -> Pattern:
    if pattern is None:
        return Pattern(np.zeros(mask.count, np.int64), 0, 0)
    values = pattern.values.take(mask.lanes)
    return Pattern(values, *extremes(values))  # idle lanes often hold what would be out of bounds
