"""RMSNorm with copies and threads, to be tuned. It needs the `cpp` extra.

histostory sweep examples/rmsnorm_hybrid.py --vary TILE_ROWS=4,16,64 --vary BUFFERS=1,2
"""

from pathlib import Path
from typing import Any

import numpy as np

from histostory import Operator, load

SOURCE = Path(__file__).with_suffix(".asc")
SIZES = [(1024, 256), (1, 1), (3, 33)]


def arguments(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Any]:
    x, weight = (rng.standard_normal(shape, np.float32) for shape in (size, size[1]))
    scalars = {"rows": size[0], "columns": size[1], "epsilon": 1e-6}
    return {"x": x, "weight": weight, "y": np.empty_like(x), **scalars}


def reference(x: Any, weight: Any, epsilon: float, **rest: Any) -> dict[str, Any]:
    x = x.astype(np.float64)
    return {"y": x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * weight}


hybrid = Operator(load(SOURCE), arguments, reference, sizes=SIZES, grid=8)
