"""Published kernels that have more values alive than their launch bound leaves registers for."""

import numpy as np

from histostory.labs.experiment import Bench, Experiment, Setup, cpp_kernel, expect, template
from histostory.timing.profile import Profile


def _softmax(setup: Setup, bench: Bench) -> Profile:
    """A softmax of halves, with a warp for each row."""
    x = np.random.default_rng(0).uniform(-2, 2, (8192, 197)).astype(np.float16)
    y = np.zeros_like(x)
    powers = np.exp(x.astype(np.float32))
    profile = cpp_kernel("warp_softmax", "softmax")[64, bench()](x, y, *x.shape)
    expect(y, powers / powers.sum(axis=1, keepdims=True), "the softmax", tolerance=2e-3)
    return profile


def _small_angles(setup: Setup, bench: Bench) -> Profile:
    """Sines and cosines that never take the slow path, under the setup's launch bound."""
    x = (0.001 * (np.arange(48 * 8192) % 1024)).astype(np.float32)
    sines, cosines = np.zeros((2, len(x)), np.float32)
    kernel = cpp_kernel("registers", template("angles", setup["bound"]))
    profile = kernel[48, 512, bench()](x, sines, cosines, len(x))
    expect(cosines + 1j * sines, np.exp(1j * x.astype(float)), "a sine", tolerance=1e-6)
    return profile


def _four_elements(setup: Setup, bench: Bench) -> Profile:
    """An add of four elements for each thread, as a plain launch or in a VF call."""
    x, y, z = np.random.default_rng(0).random((3, 64 * 8192), np.float32)
    wanted = z + (x + y) if setup["updates"] else x + y
    flags = setup["by_grid"], setup["loads_first"], setup["updates"]
    if setup["in_a_call"]:
        launch = cpp_kernel("registers", template("four_in_a_call", *flags))[64, bench()]
    else:
        launch = cpp_kernel("registers", template("four", *flags))[64, 2048, bench()]
    profile: Profile = launch(x, y, z)
    expect(z, wanted, "the sum")
    return profile


EXPERIMENTS = (
    Experiment.named("simd_simt_softmax", _softmax, is_cpp=True),
    Experiment.named("small_angles", _small_angles, is_cpp=True),
    Experiment.named("four_elements", _four_elements, is_cpp=True),
)
