"""Row softmax, in Ascend C: `histostory compare examples/softmax.py`."""

from pathlib import Path
from typing import Any

import numpy as np

from histostory import Operator, load

SOURCE = Path(__file__).with_suffix(".asc")
SIMD = SOURCE.with_stem("softmax_simd")
SIZES = [(2048, 256), (1, 1), (3, 33), (70, 1000)]


def arguments(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Any]:
    # Rows far from zero overflow or underflow unless their maximum is subtracted.
    x = rng.standard_normal(size, np.float32) + rng.integers(-200, 200, (size[0], 1), np.int16)
    return {"x": x, "y": np.empty_like(x), "rows": size[0], "columns": size[1]}


def reference(x: Any, y: Any, rows: int, columns: int) -> dict[str, Any]:
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    return {"y": powers / powers.sum(1, keepdims=True)}


plain = Operator(
    load(SOURCE, "thread_per_row"), arguments, reference, sizes=SIZES, grid=56, block=64
)
tuned = Operator(
    load(SOURCE, "warp_per_row"), arguments, reference, sizes=SIZES, grid=56, block=1024
)
memory_based = Operator(load(SIMD, "memory_based"), arguments, reference, sizes=SIZES, grid=56)
in_registers = Operator(load(SIMD, "in_registers"), arguments, reference, sizes=SIZES, grid=56)
