"""The shapes of launch that scripts/benchmark.py times. Each checks its result."""

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from histostory import Device, Operator, asc, load
from histostory.harness.target import check
from histostory.histogram.cpp_target import CppOptions, load_cpp
from histostory.histogram.generate import generate
from histostory.histogram.problem import HistogramProblem
from histostory.histogram.target import CASE_FILES, load_case
from histostory.labs import hash_tables

Launch = Callable[[], object]
EXAMPLES = Path(__file__).parents[1] / "examples"
TILE = 32
SWEPT = dict.fromkeys(("softmax", "rmsnorm", "sum_by_key"), "tuned") | {"embedding": "gather_tuned"}


def histogram(
    case: int, size: int = 1_000_000, grid: int | None = None, cpp: bool = False
) -> Launch:
    file = CASE_FILES[case].with_suffix(".asc")
    target = (load_cpp(file, CppOptions()) if cpp else load_case(case)).with_launch_shape(
        grid, None, None
    )
    problem = HistogramProblem(generate(size=size))

    def launch() -> None:
        assert check(target, problem, Device())[0].passed

    return launch


@asc.kernel
def multiply(a: asc.Array, b: asc.Array, c: asc.Array, n: int) -> None:
    left, right = asc.ubuf((TILE, TILE), asc.float32), asc.ubuf((TILE, TILE), asc.float32)
    x, y = asc.threadIdx.x, asc.threadIdx.y
    row, column = asc.blockIdx.y * TILE + y, asc.blockIdx.x * TILE + x
    total = 0.0
    for start in range(0, n, TILE):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
        asc.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        asc.syncthreads()
    c[row, column] = total


def product(n: int) -> Launch:
    a, b = np.random.default_rng(0).integers(0, 8, (2, n, n)).astype(np.float32)
    c, wanted = np.zeros_like(a), np.einsum("ik,kj", a, b)

    def launch() -> None:
        multiply[(n // TILE, n // TILE), (TILE, TILE)](a, b, c, n)
        assert (c == wanted).all()

    return launch


@asc.kernel
def add_alone(x: asc.Array, total: asc.Array, n: int) -> None:
    own = 0.0
    for i in range(n):
        own += x[i]
    total[0] = own


def lone_sum(n: int) -> Launch:
    def launch() -> None:
        add_alone[1, 1](np.ones(n, np.float32), total := np.zeros(1, np.float32), n)
        assert total[0] == n

    return launch


@asc.kernel
def add_in_last_block(parts: asc.Array, ticket: asc.Array, total: asc.Array) -> None:
    if asc.threadIdx.x == 0:
        parts[asc.blockIdx.x] = 1
        asc.threadfence()
        if asc.atomic_add(ticket[0], 1) == asc.gridDim.x - 1:
            own = 0
            for block in range(asc.gridDim.x):
                own += parts[block]
            total[0] = own


def last_block(blocks: int) -> Launch:
    def launch() -> None:
        parts, ticket, total = (np.zeros(n, np.int32) for n in (blocks, 1, 1))
        add_in_last_block[blocks, 32](parts, ticket, total)
        assert total[0] == blocks

    return launch


def sweep(name: str) -> Launch:
    operator: Operator = runpy.run_path(str(EXAMPLES / f"{name}.py"))[SWEPT[name]]

    def launch() -> None:
        assert any(row["best"] for row in operator.sweep())

    return launch


def scale_and_add(in_registers: bool | None) -> Launch:
    """`x * a + y` on 2^24 floats, over 64 cores. With None it is NumPy's own."""
    x, y = np.random.default_rng(0).random((2, 1 << 24), np.float32)
    a, z = np.float32(1.5), np.zeros_like(x)
    if in_registers is None:
        return lambda: x * a + y
    kernel = load(
        Path(__file__).with_name("scale_and_add.asc"), f"scale_and_add<{int(in_registers)}>"
    )
    launch = partial(kernel[64, Device(cores=64)], x, y, z, a, len(x))
    launch()
    assert (z == x * a + y).all()
    return launch


# Their unit is NumPy's time for the same arithmetic.
VECTOR_LAUNCHES: dict[str, Callable[[], Launch]] = {
    "x * a + y, memory-based": partial(scale_and_add, False),
    "x * a + y, in registers": partial(scale_and_add, True),
}
LAUNCHES: dict[str, Callable[[], Launch]] = {
    **{f"case {case}": partial(histogram, case) for case in range(4)},
    "case 3 in C++": partial(histogram, 3, cpp=True),
    "case 3, ten times the data": partial(histogram, 3, 10_000_000),
    "case 3, 560 blocks": partial(histogram, 3, grid=560),
    "case 3, 5,600 blocks": partial(histogram, 3, grid=5600),
    "product of 256 × 256": partial(product, 256),
    "one thread, 20,000 floats": partial(lone_sum, 20_000),
    "one thread, 200,000 floats": partial(lone_sum, 200_000),
    "last of 6,000 blocks": partial(last_block, 6000),
    "last of 60,000 blocks": partial(last_block, 60_000),
    "hash lookup": lambda: partial(hash_tables.look_up, {"record_bytes": 8}, Device),
    **{f"sweep {name}": partial(sweep, name) for name in SWEPT},
}
