"""An embedding lookup and its scatter-add, in Ascend C. Compare each with its own plain form:

histostory compare examples/embedding.py::scatter_plain examples/embedding.py::scatter_tuned
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histostory import Operator, load

kernel = partial(load, Path(__file__).with_suffix(".asc"))
SIZES = [(4096, 128), (1, 1), (37, 33), (3000, 2)]  # tokens and width
VOCABULARY = 1000


def lookup(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Any]:
    tokens, width = size
    return {
        "table": rng.standard_normal((VOCABULARY, width), np.float32),
        "ids": rng.integers(0, VOCABULARY, tokens, np.int32),
        "out": np.empty(size, np.float32),
        "tokens": tokens,
        "width": width,
    }


def gathered(table: Any, ids: Any, **rest: Any) -> dict[str, Any]:
    return {"out": table[ids]}


def update(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Any]:
    table, ids, _, tokens, width = lookup(rng, size).values()
    grad = rng.standard_normal(size, np.float32)
    return {"table": table, "ids": ids, "grad": grad, "tokens": tokens, "width": width}


def scattered(table: Any, ids: Any, grad: Any, **rest: Any) -> dict[str, Any]:
    np.add.at(table, ids, grad)
    return {"table": table}


gather = partial(Operator, arguments=lookup, reference=gathered, sizes=SIZES, grid=56)
scatter = partial(Operator, arguments=update, reference=scattered, sizes=SIZES, grid=56)

gather_plain = gather(kernel("gather_plain"), block=128)
gather_tuned = gather(kernel("gather_tuned"), block=1024)
scatter_plain = scatter(kernel("scatter_plain"), block=128)
scatter_tuned = scatter(kernel("scatter_tuned"), block=1024)
