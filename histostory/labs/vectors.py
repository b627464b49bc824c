"""Published kernels whose time goes into vector instructions."""

from functools import cache

import numpy as np

from histostory.ir.types import Array
from histostory.labs import derived
from histostory.labs.experiment import Bench, Experiment, Setup, cpp_kernel, expect
from histostory.runtime.device import Device
from histostory.timing.profile import Profile

# GELU's sizes. Two blocks share each row, and the rows are counted for one block.
_BLOCKS = 64
_COLUMNS = 8192
_ROWS_RUN = 4
_ROWS_PUBLISHED = 256


@cache
def _activations(has_bell: bool) -> tuple[Array, Array]:
    """Returns inputs and their results. They are one longer than a row, so repeated rows differ."""
    x = np.random.default_rng(0).uniform(-3, 3, _COLUMNS + 1)
    y = x / (1 + np.exp(-1.595769 * (x + 0.044715 * x**3)))
    if has_bell:
        y = np.exp(2 - (y + 1) ** 2 / 2)
    return x.astype(np.float32), y.astype(np.float32)


def _gelu(setup: Setup, bench: Bench) -> Profile:
    form = setup["form"]
    kernel = cpp_kernel("gelu", f"activate<{form}, {setup.get('unrolled', 1)}>")
    has_bell = form not in ("CALLS", "GELU_ALONE")

    def run(rows: int, device: Device) -> Profile:
        size = _BLOCKS // 2 * rows * _COLUMNS
        x, wanted = (np.resize(each, size) for each in _activations(has_bell))
        y = np.zeros_like(x)
        profile: Profile = kernel[_BLOCKS, device](x, y, rows)
        expect(y, wanted, "the activation", tolerance=1e-4)
        return profile

    # The checks would stop the two loops, which lack a barrier as the measured ones do.
    device = bench(checks=False) if form == "TWO_LOOPS" else bench()
    return derived.scaled(run, device, _ROWS_RUN, _ROWS_PUBLISHED)


def _softmax(setup: Setup, bench: Bench) -> Profile:
    arguments = f"{setup['form']}, {setup.get('rows', 1)}, {int(setup.get('fixed_mask', False))}"
    x = np.random.default_rng(0).uniform(-3, 3, (128, 128)).astype(np.float32)
    y = np.zeros_like(x)
    profile = cpp_kernel("softmax", f"softmax<{arguments}>")[1, bench()](x, y, 2)
    expect(y, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), "the softmax", tolerance=1e-5)
    return derived.vector_time(profile)


def _long_division(setup: Setup, bench: Bench) -> Profile:
    random = np.random.default_rng(0)
    pairs = setup["pairs"]
    x = random.integers(0, 1 << 60, 10240)
    y = random.integers(1, 1 << 40, 10240)
    z = np.zeros_like(x)
    # The checks would stop the pairs, whose stores overlap as the measured ones do.
    device = bench(checks=False) if pairs else bench()
    kernel = cpp_kernel("long_division", f"divide<{int(pairs)}>")
    profile: Profile = kernel[1, device](x, y, z)
    expect(z, x // y, "the quotient")
    return profile


EXPERIMENTS = (
    Experiment.named("gelu_high_performance", _gelu, is_cpp=True),
    Experiment.named("gelu_eltwise_high_performance", _gelu, is_cpp=True),
    Experiment.named("softmax_high_performance", _softmax, is_cpp=True),
    Experiment.named("trait", _long_division, is_cpp=True),
)
