"""Published kernels whose time goes into short loops, branches and barriers."""

import numpy as np

from histostory.labs.experiment import Bench, Experiment, Setup, cpp_kernel, expect, template
from histostory.timing.profile import Profile


def _group_sum(setup: Setup, bench: Bench) -> Profile:
    x = np.arange(4096, dtype=np.int32)
    result = np.zeros(1, np.int32)
    profile = cpp_kernel("group_sum", "sum")[4, 1024, bench()](x, result)
    expect(result[0], x.sum(), "the sum")
    return profile


def _phases(setup: Setup, bench: Bench) -> Profile:
    x, y, spare, out = np.random.default_rng(0).random((4, 128, 8192), np.float32)
    kernel = cpp_kernel("phases", template("phases", setup["tile"]))
    profile = kernel[32, bench()](x, y, spare, out, len(x))
    expect(out, x * y + 1 + y, "the result")
    return profile


def _turns(setup: Setup, bench: Bench) -> Profile:
    a, r, out = np.random.default_rng(0).integers(0, 1 << 32, (3, 131059), np.uint32)
    kernel = cpp_kernel("turns", template("turns", setup["kept"]))
    profile = kernel[64, bench()](a, r, out, len(a))
    # This repeats the arithmetic of kernels/turns.asc: eight rotations of a hashed value.
    m = ((r ^ np.arange(len(a), dtype=np.uint32) * 0x9E3779B9) & 0xFFFF) + 1
    v = (a ^ m * 0x85EBCA6B) + 0xC2B2AE35
    terms = [(v << p + 1 | v >> 31 - p) ^ (m + p * 0x27D4EB2D % 2**32) for p in range(8)]
    expect(out, np.sum(terms, axis=0, dtype=np.uint32), "a sum")
    return profile


def _row_shares(setup: Setup, bench: Bench) -> Profile:
    width = setup["size"]
    x = np.random.default_rng(0).integers(1, 100, (64, 8192), np.uint32)
    sums = np.zeros(64, np.uint32)
    y = np.zeros_like(x)
    constant_width = width if setup.get("constant") else 0
    name = template("shares", setup["block"], setup.get("padded", False), constant_width)
    profile = cpp_kernel("row_shares", name)[64, bench()](x, sums, y, width)
    rows = x[:, :width]
    expect(sums, rows.sum(axis=1), "a row's sum")
    expect(y[:, :width], rows * 1000000 // sums[:, None], "a share")
    return profile


EXPERIMENTS = (
    Experiment.named("group_sum", _group_sum, is_cpp=True),
    Experiment.named("tiles_in_phases", _phases, is_cpp=True),
    Experiment.named("eight_turns", _turns, is_cpp=True),
    Experiment.named("row_shares", _row_shares, is_cpp=True),
)
