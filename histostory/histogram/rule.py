"""Defines which bin a value belongs to, and which ranges are refused. Every step is in float32."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from histostory.errors import InputError
from histostory.ir.types import Array

MOST_VALUES = 1 << 28
MOST_BINS = 1 << 23  # beyond it, rounding can put the top of the range past bin `bins`
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Binning:
    """Equal bins from `lo` to `hi` inclusive. If the two are equal, each moves outwards by 1."""

    lo: np.float32
    hi: np.float32
    bins: int

    @classmethod
    def checked(cls, low: float, high: float, bins: int) -> "Binning":
        """Makes a binning, and refuses one that float32 cannot compute."""
        if bins < 1:
            raise InputError(f"bins must be at least 1, not {bins}")
        if bins > MOST_BINS:
            raise InputError(f"bins above 2^23 ({MOST_BINS}) cannot be told apart in float32")
        with np.errstate(all="ignore"):
            binning = cls(np.float32(low), np.float32(high), bins)
            lo, hi = binning.ends
            product = (hi - lo) * np.float32(bins)
        given = f"(min {low:.9g}, max {high:.9g})"
        if not (math.isfinite(binning.lo) and math.isfinite(binning.hi)):
            raise InputError(f"min or max is not finite in float32 {given}")
        if low > high:
            raise InputError(f"min is greater than max {given}")
        if low != high and binning.is_widened:
            raise InputError(f"min and max differ but round to the same float32 ({low}, {high})")
        if binning.is_widened and abs(binning.lo) >= 1 << 24:
            raise InputError(f"min == max is too large to widen by 1 in float32 {given}")
        if not math.isfinite(product):
            raise InputError(f"(max - min) * bins overflows float32 {given}")
        return binning

    @property
    def is_widened(self) -> bool:
        return bool(self.lo == self.hi)

    @property
    def ends(self) -> tuple[np.float32, np.float32]:
        """The range that is counted."""
        return (self.lo - 1, self.hi + 1) if self.is_widened else (self.lo, self.hi)

    def inside(self, x: Array) -> Array:
        lo, hi = self.ends
        return x[(x >= lo) & (x <= hi)]

    def position(self, x: Array) -> Array:
        """Returns the bin of each value, before it is truncated and clamped."""
        lo, hi = self.ends
        with np.errstate(all="ignore"):
            place: Array = (x - lo) * np.float32(self.bins) / (hi - lo)
        return place

    def bin_at(self, position: Array) -> Array:
        index: Array = np.clip(position, 0, self.bins - 1).astype(np.int32)
        return index

    def count(self, x: Array) -> Array:
        counts = np.zeros(self.bins, np.int64)
        for part in chunks(x):
            np.add.at(counts, self.bin_at(self.position(self.inside(part))), 1)
        return counts.astype("<i4")


def chunks(x: Array) -> Iterator[Array]:
    """Splits an array into views, so that temporaries stay small."""
    return (x[start : start + _CHUNK] for start in range(0, len(x), _CHUNK))


def check_size(size: int) -> None:
    if size < 0:
        raise InputError(f"the size cannot be negative ({size})")
    if size > MOST_VALUES:
        raise InputError(f"{size:,} values are more than the limit of 2^28 ({MOST_VALUES:,})")
