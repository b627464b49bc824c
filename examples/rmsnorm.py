"""RMSNorm in bfloat16, in Ascend C. It needs the `cpp` and `ml` extras."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from histostory import Operator, load

SOURCE = Path(__file__).with_suffix(".asc")
SIMD = SOURCE.with_stem("rmsnorm_simd")
SIZES = [(1792, 512), (1, 1), (3, 33), (5, 4100)]


def arguments(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Any]:
    x, weight = (rng.standard_normal(shape).astype(bfloat16) for shape in (size, size[1]))
    x[1:2] = 0  # the row for which epsilon is there
    scalars = {"rows": size[0], "columns": size[1], "epsilon": 1e-6}
    return {"x": x, "weight": weight, "y": np.empty_like(x), **scalars}


def reference(x: Any, weight: Any, epsilon: float, **rest: Any) -> dict[str, Any]:
    x = x.astype(np.float64)
    return {"y": x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * weight.astype(np.float64)}


plain = Operator(load(SOURCE, "rmsnorm<1>"), arguments, reference, sizes=SIZES, grid=56, block=1024)
tuned = Operator(load(SOURCE, "rmsnorm<4>"), arguments, reference, sizes=SIZES, grid=56, block=1024)
memory_based = Operator(load(SIMD, "memory_based"), arguments, reference, sizes=SIZES, grid=56)
in_registers = Operator(load(SIMD, "in_registers"), arguments, reference, sizes=SIZES, grid=56)
