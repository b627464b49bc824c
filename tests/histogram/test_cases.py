"""The four cases against the rule, and the rule against known answers."""

from math import inf, nan

import numpy as np
import pytest
from support import check_histogram as check

from histostory import Device
from histostory.errors import InputError
from histostory.histogram.dataset import DataSet
from histostory.histogram.generate import generate
from histostory.histogram.rule import Binning
from histostory.histogram.target import load_case

CASES = [load_case(case) for case in range(4)]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)

KNOWN = {
    "multiply before dividing": ([0.1, 0.2], 0, 0.3, [0, 1, 1]),
    "no precomputed scale": ([20.5], 0, 41, [0, 1]),
    "not numpy.histogram": ([0.42], 0, 0.7, [0, 0, 0, 1, 0]),
    "both ends and their neighbours": ([-2, 6, 6.0000005, -2.0000002], -2, 6, [1, 0, 0, 1]),
    "min = max": ([1, 4.25, 5, 6, 9], 5, 5, [1, 0, 1, 1]),
    "min = max = 0": ([2, 3, 4, 6], 0, 0, [0, 0, 0, 0]),
    "the largest min = max": ([16777215], 16777215, 16777215, [0, 0, 1, 0]),
    "NaN and infinities": ([nan, inf, -inf, 0.25, 0.75], 0, 1, [1, 1]),
    "a subnormal range": ([0, 3e-41, 1e-40], 0, 1e-40, [1, 1, 0, 1]),
    "no values": ([], -1, 1, [0, 0, 0]),
}


@every_case
@pytest.mark.parametrize("name", KNOWN)
def test_an_edge_gives_its_known_counts(case, name):
    x, low, high, expected = KNOWN[name]
    data = DataSet(name, np.array(x, np.float32), Binning.checked(low, high, len(expected)))
    row, counts = check(case, data, Device())
    assert row.passed
    assert counts.tolist() == expected


@pytest.mark.parametrize(
    ("low", "high", "bins", "cause"),
    [
        (1e10, 1e10, 4, "too large to widen"),
        (-(2**24), -(2**24), 4, "too large to widen"),
        (0, 1e-50, 2, "round to the same float32"),
        (-inf, inf, 4, "not finite"),
        (nan, 1, 4, "not finite"),
        (0, 1e39, 4, "not finite"),
        (-2e38, 2e38, 4, "overflows"),
        (0, 1e38, 8, "overflows"),
        (0, 0.7, 2**23 + 1, "bins above"),
        (1, 0, 2, "greater than max"),
        (0, 1, 0, "at least 1"),
    ],
)
def test_a_range_is_refused_by_cause(low, high, bins, cause):
    with pytest.raises(InputError, match=cause):
        Binning.checked(low, high, bins)


def one_by_one(x, low, high, bins):
    counts, low, high = [0] * bins, np.float32(low), np.float32(high)
    if low == high:
        low, high = low - 1, high + 1
    for value in x:
        if low <= value <= high:
            counts[min(int((value - low) * np.float32(bins) / (high - low)), bins - 1)] += 1
    return counts


@every_case
@pytest.mark.parametrize("seed", range(25))
def test_any_size_range_bins_and_launch_follows_the_rule(case, seed):
    random = np.random.default_rng(seed)
    low, high = sorted(random.normal(size=2) * 10.0 ** random.integers(-30, 30))
    if seed % 6 == 0:
        low = high = random.normal() * 1000
    size, bins, grid, block = (int(most ** random.random()) for most in (5000, 500, 70, 1024))
    kind = ("uniform", "normal", "skewed", "constant", "edges")[seed % 5]
    data = generate(kind, seed, size, bins, low, high)
    row, counts = check(case.with_launch_shape(grid, block, None), data, Device())
    assert row.passed, str(row.error)
    assert counts.tolist() == one_by_one(data.x, low, high, bins)


@pytest.mark.parametrize(("case", "most"), [*zip(CASES, [30704, 1720, 1720, 3448])])
def test_too_many_bins_says_how_many_fit(case, most):
    def error(bins):
        return check(case.with_launch_shape(1, None, None), generate(size=9, bins=bins), Device())[
            0
        ].error

    assert f"at most {most} fit" in str(error(100_000))
    assert f"at most {most} fit" in str(error(most + 1))
    assert error(most) is None
