"""Published kernels that sweep through arrays, element by element."""

import math

import numpy as np

from histostory import asc
from histostory.asc import Array
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Setup,
    all_threads,
    expect,
    extrapolated,
    global_thread,
)
from histostory.timing.profile import Profile

_ANGLES = 16
_TABLE = 8192


@asc.kernel(launch_bounds=2048)
def add_in_place(a: Array, b: Array, c: Array | None, n: int) -> None:
    for i in range(global_thread(), n, all_threads()):
        a[i] += b[i] if c is None else b[i] * c[i]


@asc.kernel(launch_bounds=2048)
def add_atomically(a: Array, b: Array, c: Array | None, n: int) -> None:
    for i in range(global_thread(), n, all_threads()):
        asc.atomic_add(a[i], b[i] if c is None else b[i] * c[i])


def _in_place(setup: Setup, bench: Bench) -> Profile:
    def run(n: int) -> Profile:
        a, b, c = np.random.default_rng(0).integers(0, 1000, (3, n), np.int32)
        wanted = a + (b * c if setup["product"] else b)
        kernel = add_atomically if setup["atomic"] else add_in_place
        profile = kernel[64, 2048, bench()](a, b, c if setup["product"] else None, n)
        expect(a, wanted, "the sum")
        return profile

    return extrapolated(run, 1 << 18, 1 << 22)


@asc.kernel
def add(x: Array, y: Array, z: Array, n: int) -> None:
    for i in range(global_thread(), n, all_threads()):
        z[i] = x[i] + y[i]


def _halves(setup: Setup, bench: Bench) -> Profile:
    def run(n: int) -> Profile:
        x, y, z = np.random.default_rng(0).random((3, n)).astype(np.float16)
        given = [each.view(asc.half2) if setup["pairs"] else each for each in (x, y, z)]
        profile = add[64, 1024, bench()](*given, len(given[0]))
        expect(z, x + y, "the sum")
        return profile

    return extrapolated(run, 1 << 18, 1 << 24)


@asc.function
def floor_mod(x: int, y: int) -> int:
    rest = x % y  # with the sign of x, as in C
    if rest != 0 and (rest < 0) != (y < 0):
        rest += y
    return rest


@asc.kernel
def modulo(x: Array, y: Array, z: Array, n: int) -> None:
    for i in range(global_thread(), n, all_threads()):
        z[i] = floor_mod(x[i], y[i])


def _modulo(setup: Setup, bench: Bench) -> Profile:
    def run(n: int) -> Profile:
        random = np.random.default_rng(0)
        x, z = random.integers(-(1 << 20), 1 << 20, (2, n), np.int32)
        y = random.integers(1, 128, n, np.int32) * random.choice(np.array([-1, 1], np.int32), n)
        profile = modulo[64, 1024, bench()](x, y, z, n)
        expect(z, x % y, "the remainder")
        return profile

    return extrapolated(run, 1 << 17, 1 << 26)


@asc.kernel
def sincos(x: Array, sines: Array, cosines: Array) -> None:
    first = asc.blockIdx.x * asc.blockDim.x * _ANGLES + asc.threadIdx.x
    for k in range(_ANGLES):
        i = first + k * asc.blockDim.x
        angle = x[i]
        sines[i], cosines[i] = math.sin(angle), math.cos(angle)


def _sincos(setup: Setup, bench: Bench) -> Profile:
    x = 1.2 * np.arange(48 * 512 * _ANGLES, dtype=np.float32)
    sines, cosines = np.zeros((2, len(x)), np.float32)
    profile = sincos.with_launch_bounds(setup["bound"])[48, 512, bench()](x, sines, cosines)
    expect(cosines + 1j * sines, np.exp(1j * x.astype(float)), "a sine", tolerance=1e-6)
    return profile


@asc.function
def folded(angle: float) -> tuple[float, int, float]:
    """The sine's sign, the place in a table for 0 to π, and the share of the next entry."""
    sign = 1.0
    if angle < 0:
        sign, angle = -1.0, -angle
    angle = math.fmod(angle, 2 * math.pi)
    if angle >= math.pi:
        sign, angle = -sign, 2 * math.pi - angle
    place = angle * _TABLE / math.pi
    whole = min(int(place), _TABLE - 1)
    return sign, whole, place - whole


@asc.kernel
def look_up(angles: Array, table: Array, out: Array, n: int) -> None:
    for i in range(asc.threadIdx.x, n, asc.blockDim.x):
        sign, k, share = folded(angles[i])
        out[i] = sign * (table[k] + share * (table[(k + 1) % _TABLE] - table[k]))


@asc.kernel
def look_up_with_hints(angles: Array, table: Array, out: Array, n: int) -> None:
    for i in range(asc.threadIdx.x, n, asc.blockDim.x):
        sign, k, share = folded(asc.ldcg(angles[i]))
        low, high = asc.ldca(table[k]), asc.ldca(table[(k + 1) % _TABLE])
        asc.stcg(out[i], sign * (low + share * (high - low)))


def _hints(setup: Setup, bench: Bench) -> Profile:
    angles = (2 * np.pi / _TABLE * np.arange(65536)).astype(np.float32)
    table = np.sin(np.pi / _TABLE * np.arange(_TABLE)).astype(np.float32)
    out = 0 * angles
    kernel = (look_up_with_hints if setup["hints"] else look_up).with_dynamic_ub(216 << 10)
    profile = kernel[1, 1024, bench()](angles, table, out, len(out))
    expect(out + 2, np.sin(angles) + 2, "a sine", tolerance=1e-4)
    return profile


MODULO = Experiment.named("floor_mod", _modulo)
EXPERIMENTS = (
    Experiment.named("inplace_add_atomic", _in_place),
    Experiment.named("short_vector_add", _halves),
    MODULO,
    Experiment.named("sincos_compute", _sincos),
    Experiment.named("cache_hint", _hints),
)
