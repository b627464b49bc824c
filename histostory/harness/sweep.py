"""Tries launches: those that are listed, or else a short search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from histostory.chips.chip import Chip
from histostory.errors import InputError
from histostory.harness.target import Target
from histostory.report.rows import Row
from histostory.report.sweeps import best_of, register_verdict

_MOST_COMBINATIONS = 256
_BLOCKS = 128, 256, 512, 1024, 2048

CheckAll = Callable[[Sequence[Target]], list[Row]]


def sweep(target: Target, axes: Sequence[Sequence[int]], chip: Chip, check: CheckAll) -> list[Row]:
    """`axes` are the grids, the blocks and the launch bounds."""
    if (combinations := math.prod(len(axis) or 1 for axis in axes)) > _MOST_COMBINATIONS:
        raise InputError(f"{combinations:,} combinations are more than {_MOST_COMBINATIONS}")
    target.require(grid=True, block=any(axes[1:]))
    choices: list[Sequence[int | None]] = [axis or (None,) for axis in axes]
    listed = [target.tuned(*choice) for choice in product(*choices)]
    rows = check(listed) if any(axes) else _search(target, chip, check)
    best = best_of(rows)
    return [row.adding(best=row is best, verdict=register_verdict(row)) for row in rows]


def _search(target: Target, chip: Chip, check: CheckAll) -> list[Row]:
    """Grids around the number of cores, then at the best of them each block under its own bound.

    A grid that is a function, and a shape of several dimensions, belong to the kernel's indexing.
    """
    cores, architecture = chip.cores, chip.architecture
    shares = (0.25, 0.5, 1, 2) if architecture.blocks_per_core(32, 0, 0) == 1 else (1, 2, 4, 8)
    grids = {max(1, round(cores * share)) for share in shares}
    others = sorted(grids - {target.grid}) if isinstance(target.grid, int) else []
    rows = check([target, *(target.tuned(grid, None, None) for grid in others)])
    if isinstance(target.block, int):
        best, tried = best_of(rows), (target.block, target.launch_bounds)
        at_best = replace(target, grid=best.grid if best else cores) if others else target
        rows += check(
            [
                at_best.tuned(None, b, b)
                for b in _BLOCKS
                if (b, b) != tried and b <= architecture.most_threads
            ]
        )
    return rows
