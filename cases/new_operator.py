"""An operator: a kernel, its arguments, and what it should make of them.

histostory verify FILE      every size, with every check
histostory sweep FILE       the best launch
histostory profile FILE     where the time goes
"""

from typing import Any

import numpy as np

from histostory import Operator, asc


@asc.kernel
def subtract_row_means(x: asc.Array, y: asc.Array) -> None:
    """A warp for each row."""
    rows, columns = x.shape
    thread = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    for row in range(thread // 32, rows, asc.gridDim.x * asc.blockDim.x // 32):
        total = 0.0
        for column in range(asc.laneid(), columns, 32):
            total += x[row, column]
        mean = asc.reduce_add(total) / columns
        for column in range(asc.laneid(), columns, 32):
            y[row, column] = x[row, column] - mean


def arguments(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Any]:
    x = rng.standard_normal(size, np.float32)
    return {"x": x, "y": np.empty_like(x)}


def reference(x: Any, y: Any) -> dict[str, Any]:
    """It gets copies, and returns what should have changed."""
    return {"y": x - x.mean(1, keepdims=True)}


# The first size is the one that is timed. The others are for the edges.
SIZES = [(2048, 256), (1, 1), (3, 33)]
centre = Operator(subtract_row_means, arguments, reference, sizes=SIZES, grid=56, block=1024)
