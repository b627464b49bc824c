"""Explains wrong counts, by trying the usual mistakes on the same data."""

from collections.abc import Iterator

import numpy as np

from histostory.errors import KernelError, Position, plural
from histostory.histogram.dataset import DataSet
from histostory.histogram.rule import chunks
from histostory.ir.types import Array


def mismatch(
    data: DataSet, actual: Array, where: Position | None, listed: int = 3
) -> KernelError | None:
    """Returns a fault that lists the first `listed` wrong bins, or None if all are right."""
    wrong = np.flatnonzero(actual != data.golden)
    if not len(wrong):
        return None
    summary = f"{len(wrong):,} of {plural(len(actual), 'bin')} differ from the golden"
    notes = [f"bin {b}: {actual[b]}, expected {data.golden[b]}" for b in wrong[:listed]]
    if len(wrong) > listed:
        notes.append(f"and {len(wrong) - listed:,} more")
    surplus = actual.astype(np.int64) - data.golden
    for effect, cause, remedy in _mistakes(data):
        if np.array_equal(surplus, effect):
            return KernelError("result", f"{summary}: {cause}", where, notes, remedy)
    if _within_an_ulp(data, surplus):
        notes.append("values within 1 ulp of a bin edge would explain all of it")
        remedy = "compute (v - min) * bins / (max - min) in float32, in that order; "
        return KernelError("result", summary, where, notes, remedy + "a chip may divide 1 ulp off")
    notes.append(
        f"{int(actual.sum()):,} values are counted, of {int(data.golden.sum()):,} in range"
    )
    return KernelError("result", summary, where, notes)


def _mistakes(data: DataSet) -> Iterator[tuple[Array, str, str]]:
    """Yields what each usual mistake would add to the counts, its description and its remedy."""
    x = data.x
    binning = data.binning
    lo, hi = binning.ends

    def in_bin(index: int, chosen: Array) -> Array:
        counts = np.zeros(binning.bins, np.int64)
        counts[index] = np.count_nonzero(chosen)
        return counts

    for width in 4, 2, 8:
        yield (
            -binning.count(x[len(x) // width * width :]),
            f"the tail, the last n mod {width} values, is not counted",
            "add a scalar loop for the values after the last whole vector",
        )
    clamp = "test v <= max, and clamp bin `bins` to bins - 1"
    for lost in (x == hi), (x <= hi) & (binning.position(x) >= binning.bins):
        yield -in_bin(-1, lost), "values equal to max are missing from the last bin", clamp
    yield -in_bin(0, x == lo), "values equal to min are not counted", "test v >= min"
    for below in (x < lo), (x < lo) & (binning.position(x) > -1):
        yield in_bin(0, below), "values below min are counted", "test the range's lower end too"
    for above in (x > hi), (x > hi) & (binning.position(x) < binning.bins + 1):
        yield in_bin(-1, above), "values above max are counted", "test the range's upper end too"
    yield in_bin(0, np.isnan(x)), "NaN is counted", "test v >= min and v <= max, which NaN fails"
    if binning.is_widened:
        unwidened = in_bin(0, x == binning.lo) - data.golden
        yield unwidened, "min = max is not widened", "when min == max, use min - 1 and max + 1"


def _within_an_ulp(data: DataSet, surplus: Array) -> bool:
    """Returns whether errors of 1 ulp could explain the wrong counts.

    If the surplus is [-2, 2, 0], then two values crossed the edge from bin 0 up to bin 1. That is
    explained if at least two values lie within 1 ulp below that edge.
    """
    binning = data.binning
    # For the edge above each bin: how many values could cross it upwards, and downwards.
    rising, falling = np.zeros((2, binning.bins), np.int64)
    for part in chunks(data.x):
        values = binning.inside(part)
        position = binning.position(values)
        home = binning.bin_at(position)
        for side in np.float32(np.inf), np.float32(-np.inf):
            by_position = binning.bin_at(np.nextafter(position, side))
            by_value = binning.bin_at(binning.position(np.nextafter(values, side)))
            moves = (by_position != home) | (by_value != home)
            if side > 0:
                np.add.at(rising, home[moves], 1)
            else:
                np.add.at(falling, home[moves] - 1, 1)
    crossed = -np.cumsum(surplus)
    return bool(np.all((-falling <= crossed) & (crossed <= rising)))
