"""An operator: a kernel in Ascend C, its arguments, and what it should make of them.

histostory verify FILE                        every size, with every check
histostory sweep FILE --vary TILE=1024,4096   the best value of a macro
histostory profile FILE                       where the time goes
"""

from pathlib import Path
from typing import Any

import numpy as np

from histostory import Operator, load

KERNEL = Path(__file__).with_name("new_cpp_operator.asc")


def arguments(rng: np.random.Generator, size: int) -> dict[str, Any]:
    """By the names of the kernel's parameters."""
    x, y = rng.standard_normal((2, size), np.float32)
    return {"x": x, "y": y, "z": np.empty_like(x), "a": 1.5, "n": size}


def reference(x: Any, y: Any, z: Any, a: float, n: int) -> dict[str, Any]:
    """It gets copies, and returns what should have changed."""
    return {"z": a * x + y}


# The first size is the one that is timed. The others are for the edges.
SIZES = [1 << 20, 1, 4099]
scale_and_add = Operator(load(KERNEL), arguments, reference, sizes=SIZES, grid=56)
