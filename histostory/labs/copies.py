"""Published kernels whose time goes into copies between GM and UB."""

from typing import Any

import numpy as np

from histostory.ir.types import Array
from histostory.labs.derived import scaled
from histostory.labs.experiment import Bench, Experiment, Setup, cpp_kernel, expect
from histostory.runtime.device import Device
from histostory.timing.profile import Profile

_BLOCKS = 64
_SIDE = 8192
_PIECE = 16  # halves that stay together when a matrix is repacked


def _halves(seed: int) -> Array:
    """Returns random halves for `np.resize` to repeat, which is quicker than drawing more.

    Their number is prime, so that the tiles differ.
    """
    return np.random.default_rng(seed).random(10007).astype(np.float16)


def _add(setup: Setup, bench: Bench) -> Profile:
    blocks = setup["blocks"]
    tile = setup["tile"]
    kernel = cpp_kernel("add", f"add<{setup.get('buffers', 1)}, {int('scalar' in setup)}>")

    def run(count: int, device: Device) -> Profile:
        a = _halves(0)
        b = _halves(1)
        x, y, wanted = (np.resize(each, blocks * count) for each in (a, b, a + b))
        z = np.zeros_like(x)
        profile: Profile = kernel[blocks, device](x, y, z, count, tile, "bypass" in setup)
        expect(z.view(np.uint16), wanted.view(np.uint16), "the sum")
        return profile

    return scaled(run, bench(), setup["sample"] * tile, _SIDE**2 // blocks)


def _loads(setup: Setup, bench: Bench) -> Profile:
    kernel = cpp_kernel("loads", "loads")
    rows, pitch = setup["size"]
    tile_rows, tile_columns = setup["tile"]
    band_rows, small = setup["sample"]
    walk = {
        "pitch": pitch,
        "tile_rows": tile_rows,
        "tile_columns": tile_columns,
        "band_rows": band_rows,
        "bands": setup.get("bands", 1),
        "stagger": setup.get("stagger", 1),
        "strip_columns": tile_columns,
        "strips": setup.get("strips", 1),
        "repeats": setup.get("repeats", 1),
        "bypass": "bypass" in setup,
    }
    x = np.zeros((_BLOCKS * band_rows, pitch), np.float16)
    unchecked = bench(checks=False)  # since, as published, the loads overwrite each other

    # The timed launches store nothing, so a launch of one block shows what a tile holds.
    x[:band_rows] = np.resize(_halves(0), (band_rows, pitch))
    last = np.zeros(setup["tile"], np.float16)
    right = walk["strips"] * tile_columns
    kernel[1, unchecked](x[:band_rows], last, walk)
    expect(last, x[band_rows - tile_rows : band_rows, right - tile_columns : right], "a tile")

    def run(columns: int, device: Device) -> Profile:
        strip = {"strip_columns": columns // walk["strips"]}
        profile: Profile = kernel[_BLOCKS, device](x, None, walk | strip)
        wanted = x[:, :columns].nbytes * walk["bands"] * walk["repeats"]
        expect(profile.gm_read_bytes, wanted, "the number of bytes loaded")
        return profile

    return scaled(run, unchecked, small, pitch * rows // len(x))


def _repack(setup: Setup, bench: Bench) -> Profile:
    kernel = cpp_kernel("repack", f"repack<{setup['stride']}>")

    def run(columns: int, device: Device) -> Profile:
        x = np.resize(_halves(0), (_SIDE, columns))
        z = np.zeros((columns // _PIECE, _SIDE, _PIECE), np.float16)
        profile: Profile = kernel[_BLOCKS, device](x, z, _SIDE, columns)
        wanted = x.reshape(_SIDE, -1, _PIECE).swapaxes(0, 1)
        expect(z.view(np.uint16), wanted.view(np.uint16), "the matrix")
        return profile

    return scaled(run, bench(), _SIDE // 8, _SIDE)


def _route(setup: Setup, bench: Bench) -> Profile:
    tokens = 2048
    picks = 8
    columns = 32
    random = np.random.default_rng(0)
    length = tokens * picks
    x = random.random((tokens, columns), np.float32)
    choices = random.random((tokens, picks)).argsort().astype(np.int32).ravel()
    job: dict[str, Any] = {
        "x": x,
        "routed": np.zeros((length, columns), np.float32),
        "choices": choices,
        "experts": np.zeros(length, np.int32),
        "order": np.zeros(length, np.int32),
        "counts": np.zeros(picks, np.int64),
        "lists": np.zeros(2 * length, np.float32),
        "merged": np.zeros(2 * length, np.float32),
        "sums": np.zeros(picks, np.int32),
        "total": np.zeros(1, np.int32),
        "length": length,
        "picks": picks,
        "columns": columns,
    }
    kernel = cpp_kernel("routing", f"route<{setup['way']}>")
    profile: Profile = kernel[setup["blocks"], bench()](job, setup["buffers"])
    expect(job["counts"], np.bincount(choices), "an expert's count")
    expect(job["routed"], x[choices.argsort(kind="stable") // picks], "a row")
    return profile


ADD = Experiment.named("add_high_performance", _add, is_cpp=True)
EXPERIMENTS = (
    ADD,
    Experiment.named("data_copy", _loads, is_cpp=True),
    Experiment.named("bank_conflict_nd2nz", _repack, is_cpp=True),
    Experiment.named("moe_init_routing_story", _route, is_slow=True, is_cpp=True),
)
