"""A matrix transpose, step by step: coalescing, bank conflicts, padding, double buffering."""

from collections.abc import Iterator

import numpy as np

from histostory import asc
from histostory.asc import Array
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Lesson,
    Setup,
    expect,
    table,
    total,
    work_of,
)
from histostory.report.document import ABSENT, Line, Table, percent
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile

_SIDE = 1024
_TILE = 32
_PADDED = 34
_LOADS = 100


@asc.kernel
def copy(source: Array, out: Array, width: int, height: int) -> None:
    first = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    for i in range(first, width * height, asc.gridDim.x * asc.blockDim.x):
        out[i] = source[i]


@asc.kernel
def direct(source: Array, out: Array, width: int, height: int) -> None:
    first = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    for i in range(first, width * height, asc.gridDim.x * asc.blockDim.x):
        row = i // width
        out[(i - row * width) * height + row] = source[i]


@asc.function
def corner(k: int, width: int) -> tuple[int, int]:
    """The first row and column of tile k."""
    row = k // (width // _TILE)
    return row * _TILE, (k - row * (width // _TILE)) * _TILE


@asc.function
def move_pair(source: Array, out: Array, width: int, height: int, pair: int) -> None:
    tiles = asc.ubuf((2, _TILE, _TILE), asc.float32)
    x, y, half = asc.threadIdx.x, asc.threadIdx.y % _TILE, asc.threadIdx.y // _TILE
    row, column = corner(2 * pair + half, width)
    if row + y < height and column + x < width:
        tiles[half, y, x] = source[(row + y) * width + column + x]
    asc.syncthreads()
    if column + y < width and row + x < height:
        out[(column + y) * height + row + x] = tiles[half, x, y]


@asc.kernel
def pairs(source: Array, out: Array, width: int, height: int) -> None:
    move_pair(source, out, width, height, asc.blockIdx.x)


@asc.kernel
def pair_loop(source: Array, out: Array, width: int, height: int) -> None:
    for pair in range(asc.blockIdx.x, width * height // (2 * _TILE**2), asc.gridDim.x):
        move_pair(source, out, width, height, pair)
        asc.syncthreads()


@asc.function
def move_tile(source: Array, out: Array, width: int, height: int, k: int, tile: Array) -> None:
    x, y = asc.threadIdx.x, asc.threadIdx.y
    row, column = corner(k, width)
    tile[y, x] = source[(row + y) * width + column + x]
    asc.syncthreads()
    out[(column + y) * height + row + x] = tile[x, y]


@asc.kernel
def tiles(source: Array, out: Array, width: int, height: int, columns: int) -> None:
    tile = asc.ubuf((_TILE, columns), asc.float32)
    for k in range(asc.blockIdx.x, width * height // _TILE**2, asc.gridDim.x):
        move_tile(source, out, width, height, k, tile)
        asc.syncthreads()


@asc.kernel
def double(source: Array, out: Array, width: int, height: int) -> None:
    buffers, turn = asc.ubuf((2, _TILE, _PADDED), asc.float32), 0
    for k in range(asc.blockIdx.x, width * height // _TILE**2, asc.gridDim.x):
        move_tile(source, out, width, height, k, buffers[turn])
        turn ^= 1


@asc.function
def own_element() -> tuple[int, int]:
    return asc.blockIdx.y * _TILE + asc.threadIdx.y, asc.blockIdx.x * _TILE + asc.threadIdx.x


@asc.kernel
def tile_copy(source: Array, out: Array, width: int, height: int) -> None:
    row, column = own_element()
    out[row * width + column] = source[row * width + column]


@asc.kernel
def tile_direct(source: Array, out: Array, width: int, height: int) -> None:
    row, column = own_element()
    out[column * height + row] = source[row * width + column]


@asc.kernel
def one_tile(source: Array, out: Array, width: int, height: int, columns: int) -> None:
    tile, x, y = asc.ubuf((_TILE, columns), asc.float32), asc.threadIdx.x, asc.threadIdx.y
    row, column = own_element()
    tile[y, x] = source[row * width + column]
    asc.syncthreads()
    out[(asc.blockIdx.x * _TILE + y) * height + asc.blockIdx.y * _TILE + x] = tile[x, y]


_KERNELS = {
    kernel.__name__: kernel
    for kernel in (copy, direct, pairs, pair_loop, tiles, double, tile_copy, tile_direct, one_tile)
}


def _launch(setup: Setup, bench: Bench) -> Profile:
    source = np.arange(_SIDE * _SIDE, dtype=np.float32)
    out = np.zeros_like(source)
    block = tuple(setup["block"])
    kernel = _KERNELS[setup["kernel"]].with_launch_bounds(int(np.prod(block)))
    options = {"columns": setup["columns"]} if "columns" in setup else {}
    grid = tuple(np.ravel(setup["grid"]).tolist())  # from a number or a list
    profile = kernel[grid, block, bench()](source, out, _SIDE, _SIDE, **options)
    wanted = source if "copy" in setup["kernel"] else source.reshape(_SIDE, _SIDE).T.ravel()
    expect(out, wanted, "the matrix")
    return profile


EXPERIMENTS = (Experiment.named("matrix_transpose_practice", _launch),)
_UNROLLED = (0,) * _LOADS


@asc.kernel
def strided_loads(out: Array, stride: int, loads: bool) -> None:
    words = asc.ubuf(32 * 128, asc.float32)
    index, total = stride * asc.laneid(), 0.0
    words[index] = 1.0
    asc.syncthreads()
    if loads:
        for _ in _UNROLLED:
            total += words[index]
    out[asc.laneid()] = total


def bank_probes(device: Device) -> Iterator[tuple[int, int, Profile, Profile]]:
    """Yields each stride, its measured cycles, and the profiles without and with the loads."""
    published = EXPERIMENTS[0].publication.extras["bank_conflict"]
    out = np.zeros(32, np.float32)
    for stride, cycles in zip(published["strides"], published["cycles"]):
        without, loading = (strided_loads[1, 32, device](out, stride, on) for on in (False, True))
        expect(out, np.full(32, _LOADS), "the sum")
        yield stride, cycles, without, loading


def lesson(bench: Bench) -> Lesson:
    rows = EXPERIMENTS[0].lesson_rows(bench)

    def per(row: Row, count: Metric, requests: Metric) -> str:
        return f"{total(row, count) / max(total(row, requests), 1):.1f}"

    counters = {
        "Sectors\n/access": lambda row: per(row, Metric.SECTORS, Metric.GM_REQUESTS),
        "Conflicts\n/access": lambda row: per(row, Metric.BANK_CONFLICTS, Metric.UB_REQUESTS),
        "Stack\nB": lambda row: str(work_of(row).registers.stack_bytes),
    }
    banks = []
    for stride, measured, without, loading in bank_probes(bench()):
        cycles = loading.aiv_total_cycles - without.aiv_total_cycles
        comparison = [ABSENT, ABSENT]
        if rows[0].measured_us:  # so this is the chip that was measured
            comparison = [str(measured), percent(cycles / measured - 1, signed=True)]
        banks.append([str(stride), *comparison, str(cycles)])
    return Lesson(
        rows,
        [
            Line(f"A {_SIDE} × {_SIDE} float32 matrix. The stack bytes are an estimate."),
            table(rows, counters),
            Line(f"One warp makes {_LOADS} UB loads of element stride × lane."),
            Table(["Stride", "Measured\ncycles", "Error", "Predicted\ncycles"], banks),
        ],
        "Writing columns straight to GM touches 32 sectors per store, so turn each tile in UB. "
        "There a column of a 32-wide tile falls into two banks; they hold 8 B words, so pad to 34, "
        "not CUDA's 33. A second buffer then saves one barrier in every iteration.",
    )
