"""Indices and pointers as `pattern × scale + shift`, so that a loop need not touch every lane.

From one iteration to the next an address usually moves by the same amount in all lanes. Only the
shift changes then. Its range is known without reading the lanes, and whatever was worked out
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
_CACHE_SIZE = 24  # about as many patterns as one loop uses


class Pattern:
    """An integer for each lane. All are from `low` to `high`, which need not be reached."""

    __slots__ = "_is_increasing", "_scaled", "high", "low", "values"

    def __init__(self, values: Array, low: int, high: int) -> None:
        self.values = values
        self.low = low
        self.high = high
        self._scaled: tuple[int, Array] | None = None
        self._is_increasing: bool | None = None

    def times(self, factor: int) -> Array:
        """Returns the values times `factor`, as int64. The last product is cached."""
        if factor == 1 and self.values.dtype == np.int64:
            return self.values
        if self._scaled is None or self._scaled[0] != factor:
            values = self.values.astype(np.int64)
            if factor != 1:
                values *= factor
            self._scaled = factor, values
        return self._scaled[1]

    @property
    def is_increasing(self) -> bool:
        """Whether each lane's value is above the one before, so that no two are equal."""
        if self._is_increasing is None:
            self._is_increasing = bool((self.values[1:] > self.values[:-1]).all())
        return self._is_increasing


class Affine:
    """Each lane's value is `pattern × scale + shift`, and lies from `low` to `high`."""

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
        """Returns each lane's value over `step`, which must divide the scale and the shift."""
        values = self.pattern.times(self.scale // step)
        return values + self.shift // step if self.shift else values


def dense(value: Any) -> Any:
    """Returns the value as a NumPy array or scalar."""
    return value.array if type(value) is Affine else value


def lane_value(value: Any, lane: int) -> Any:
    value = dense(value)
    return value[lane] if value.ndim else value


def to_affine(value: Any, kind: Type) -> Any:
    """Returns an array as an `Affine` or a scalar, unless its numbers are too large for that."""
    if type(value) is not np.ndarray or not isinstance(kind, Scalar):
        return value
    low, high = extremes(value)
    if low == high:
        return value[0]
    if low <= -_SAFE or high >= _SAFE:
        return value
    values = value.view(np.int64) if value.dtype == np.uint64 else value
    return Affine(Pattern(values, low, high), 1, 0, kind)


def exact_affine(values: Array, kind: Scalar) -> Affine:
    """Returns an `Affine` with the exact range, and the largest possible power of two as scale."""
    low = int(values.min())
    distances = values - low
    used_bits = int(np.bitwise_or.reduce(distances))
    scale = used_bits & -used_bits
    distances //= scale or 1
    return Affine(Pattern(distances, 0, int(distances.max())), scale, low, kind)


def known_range(value: Any) -> tuple[int, int] | None:
    """Returns the range of a value's lanes, if it is known without reading them."""
    if type(value) is Affine:
        return value.low, value.high
    return None if value.ndim else (int(value), int(value))


def is_surely_in_range(index: Any, extent: Any) -> bool:
    """Returns whether the known ranges alone prove that 0 <= index < extent."""
    if type(extent) is Affine or extent.ndim:
        return False
    if type(index) is Affine:
        return index.low >= 0 and index.high < int(extent)
    return not index.ndim and 0 <= int(index) < int(extent)


class Algebra:
    """Operations that keep the affine form. It caches the patterns that it made last."""

    def __init__(self) -> None:
        self._sum = lru_cache(_CACHE_SIZE)(_sum)
        self._pick_pattern = lru_cache(_CACHE_SIZE)(_pick_pattern)
        self.less_than = lru_cache(_CACHE_SIZE)(_less_than)
        self._split_masks: dict[tuple[Mask, int], tuple[Array, Mask | None, Mask | None]] = {}

    def split_mask(self, mask: Mask, condition: Array) -> tuple[Mask | None, Mask | None]:
        """Returns the lanes where the condition holds, and the others.

        The masks are cached, so that what was computed for them lasts through a loop.
        """
        key = mask, id(condition)
        if key not in self._split_masks:
            taken = mask.where(condition)
            if taken is None:
                return None, mask
            if taken is mask:
                return mask, None
            if len(self._split_masks) >= _CACHE_SIZE:
                self._split_masks.clear()
            # The entry keeps the condition alive, so that no other array can take its id.
            self._split_masks[key] = condition, taken, mask.without(taken)
        return self._split_masks[key][1:]

    def add_scaled(self, a: Any, b: Any, factor: int, kind: Scalar) -> Any:
        """Returns `a + b × factor`, or None if a lane might wrap or an operand is a dense array."""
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

    def pick_active(self, value: Any, mask: Mask, kind: Scalar, origin: int = 0) -> Affine:
        """Returns the active lanes' values, less `origin`. If all share one, the scale is 0."""
        if type(value) is Affine:
            pattern = value.pattern if mask.full else self._pick_pattern(value.pattern, mask)
            return Affine(pattern, value.scale, value.shift - origin, kind)
        if type(value) is np.ndarray:
            return exact_affine(mask.pick(value) - origin, kind)
        return Affine(self._pick_pattern(None, mask), 0, int(value) - origin, kind)


def _sum(a: Pattern, m: int, b: Pattern, n: int) -> Pattern | None:
    left = Affine(a, m, 0, INT64)
    right = Affine(b, n, 0, INT64)
    if max(-left.low, left.high, abs(m)) + max(-right.low, right.high, abs(n)) >= _SAFE:
        return None
    return Pattern(a.times(m) + b.times(n), left.low + right.low, left.high + right.high)


def _less_than(pattern: Pattern, limit: int) -> Array:
    return pattern.values < limit


def _pick_pattern(pattern: Pattern | None, mask: Mask) -> Pattern:
    if pattern is None:
        return Pattern(np.zeros(mask.count, np.int64), 0, 0)
    values = pattern.values.take(mask.lanes)
    return Pattern(values, *extremes(values))  # idle lanes often hold what would be out of bounds
