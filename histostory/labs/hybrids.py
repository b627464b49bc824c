"""Published kernels that run threads on tiles which copies bring into UB."""

import numpy as np

from histostory.labs.derived import per_core, scaled
from histostory.labs.experiment import Bench, Experiment, Setup, cpp_kernel, expect
from histostory.labs.hash_tables import colliding_keys
from histostory.runtime.device import Device
from histostory.timing.profile import Profile

_BLOCKS = 64


def _modulo(setup: Setup, bench: Bench) -> Profile:
    kernel = cpp_kernel("floor_mod", f"floor_mod<{setup['way']}>")
    tile = 8192

    def run(tiles: int, device: Device) -> Profile:
        random = np.random.default_rng(0)
        count = _BLOCKS * tiles * tile
        x = random.integers(-100_000, 100_001, count, np.int32)
        y = random.integers(-127, 128, count, np.int32)
        z = np.zeros_like(x)
        y[y == 0] = 7
        profile: Profile = kernel[_BLOCKS, device](x, y, z, tiles)
        expect(z, x % y, "the remainder")
        return profile

    return scaled(run, bench(), 3, 8192**2 // (_BLOCKS * tile))


def _divide(setup: Setup, bench: Bench) -> Profile:
    kernel = cpp_kernel("divide", f"divide<{int(setup['multiplies'])}>")

    def run(blocks: int, device: Device) -> Profile:
        x = np.random.default_rng(0).integers(0, 1 << 31, blocks * 2048, np.uint32)
        z = np.zeros_like(x)
        profile = kernel[blocks, device](x, z, 7, len(x))
        expect(z, x // 7, "the quotient")
        return per_core(profile)

    return scaled(run, bench(), 256, 4096)


def _transpose(setup: Setup, bench: Bench) -> Profile:
    kernel = cpp_kernel("transpose", setup["kernel"])
    side = 1024
    x = np.arange(side * side, dtype=np.float32).reshape(side, side)
    z = np.zeros_like(x)
    profile: Profile = kernel[setup["blocks"], bench()](x, z, side)
    expect(z, x.T, "the matrix")
    return profile


def _queued_insert(setup: Setup, bench: Bench) -> Profile:
    kernel = cpp_kernel("queued_insert", "insert")
    dim = setup["dim"]

    def run(count: int, device: Device) -> Profile:
        keys = colliding_keys(count)
        slots = 2 * count
        values = np.arange(count * dim, dtype=np.float32).reshape(count, dim)
        order = np.random.default_rng(0).permutation(count)
        table = np.zeros((slots, 4), np.int64)
        rows = np.zeros((slots, dim), np.float32)
        sizes = count, slots, dim, min(512, count // _BLOCKS)
        profile: Profile = kernel[_BLOCKS, device](table, rows, keys[order], values[order], *sizes)
        taken = np.argsort(table[:, 0])[count:]
        expect(table[taken, 0], keys, "a key")
        expect(rows[taken], values, "a row")
        return profile

    return scaled(run, bench(), 4096, 1 << 17)


MODULO = Experiment.named("simd_simt_high_performance", _modulo, is_cpp=True)
EXPERIMENTS = (
    MODULO,
    Experiment.named("simd_simt_integer_fast_div", _divide, is_cpp=True),
    Experiment.named("simd_simt_matrix_transpose", _transpose, is_cpp=True),
    Experiment.named("simd_simt_hash_table_mte_queue", _queued_insert, is_slow=True, is_cpp=True),
)
