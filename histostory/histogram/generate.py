"""Makes data sets: from a distribution, from a user's file, and the corner cases of `verify`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator, default_rng

from histostory.errors import InputError
from histostory.histogram.dataset import DataSet
from histostory.histogram.rule import Binning, check_size, chunks
from histostory.ir.types import Array

# The tutorial's data.
SEED = 42
SIZE = 1_000_000
BINS = 100
LOW = -10.0
HIGH = 10.0

_DRAWS: dict[str, Callable[[Generator, float, float, int], Array]] = {
    "uniform": lambda rng, lo, hi, n: rng.uniform(lo, hi, n),
    "normal": lambda rng, lo, hi, n: rng.normal((lo + hi) / 2, (hi - lo) / 6, n),
    "skewed": lambda rng, lo, hi, n: lo + (hi - lo) * rng.random(n) ** 4,
    "constant": lambda rng, lo, hi, n: np.full(n, (lo + hi) / 2),
}


def generate(
    distribution: str = "uniform",
    seed: int = SEED,
    size: int | None = None,
    bins: int = BINS,
    low: float | None = None,
    high: float | None = None,
) -> DataSet:
    low = LOW if low is None else low
    high = HIGH if high is None else high
    binning = Binning.checked(low, high, bins)
    rng = default_rng(seed)
    check_size(size or 0)
    if distribution == "edges":
        x = _edges(binning, bins)
        x = np.resize(x, max(SIZE, len(x)) if size is None else size)
        rng.shuffle(x)
    else:
        x = np.empty(SIZE if size is None else size, np.float32)
        margin = 1 if binning.is_widened else 0
        with np.errstate(over="ignore"):
            for part in chunks(x):
                part[:] = _DRAWS[distribution](rng, low - margin, high + margin, len(part))
    return DataSet(distribution, x, binning)


def tutorial_data() -> DataSet:
    return replace(generate(), name="the tutorial's")


def _edges(binning: Binning, max_bins: int) -> Array:
    """Returns the values that are easy to count wrongly.

    They are both ends of the range, values outside it, NaN and the infinities, and then the edges
    of up to `max_bins` bins with their float32 neighbours.
    """
    lo, hi = map(float, binning.ends)
    bin_width = (hi - lo) / binning.bins
    outside = [lo - bin_width / 2, hi + bin_width / 2, 2 * lo - hi, 2 * hi - lo]
    chosen = np.linspace(0, binning.bins, min(binning.bins, max_bins) + 1).round()
    with np.errstate(over="ignore"):
        special = np.array([lo, hi, *outside, np.nan, np.inf, -np.inf], np.float32)
        edges = (lo + chosen * bin_width).astype(np.float32)
        neighbours = [np.nextafter(edges, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([special, edges, *neighbours])


def corner_cases(binning: Binning) -> list[DataSet]:
    """Returns small data sets with as many bins, for the paths that ordinary data never takes."""
    lo, hi = map(float, binning.ends)
    inside = default_rng(0).uniform(lo, hi, 10_007).astype(np.float32)
    point = Binning.checked(2.5, 2.5, binning.bins)
    return [
        DataSet("size 0", inside[:0], binning),
        DataSet("size 1", inside[:1], binning),
        DataSet("size 3", inside[:3], binning),
        DataSet("a tail that is no multiple of 4", inside, binning),
        DataSet("edges", _edges(binning, 4096), binning),
        DataSet("all equal", np.full(4096, inside[0]), binning),
        DataSet("min = max", np.linspace(1, 4, 1000, dtype=np.float32), point),
    ]


def from_values(x: Array, path: Path, bins: int, low: float | None, high: float | None) -> DataSet:
    """Makes a data set of a user's values. Its range defaults to that of the finite ones."""
    if low is None or high is None:
        finite: list[float] = []
        for part in chunks(x):
            values = part[np.isfinite(part)]
            if len(values):
                finite += [float(values.min()), float(values.max())]
        if not finite:
            raise InputError(
                f"{path} has no finite value to take a range from: give --min and --max"
            )
        low = min(finite) if low is None else low
        high = max(finite) if high is None else high
    try:
        return DataSet(str(path), x, Binning.checked(low, high, bins))
    except InputError as error:
        raise InputError(f"{error}, with the values of {path} taken as float32") from None
