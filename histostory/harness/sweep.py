"""Tries launches: those that are listed, or else a short search."""

import math
from collections.abc import Callable, Sequence, Sized
from dataclasses import replace
from itertools import product

from histostory.chips.chip import Chip
from histostory.errors import InputError
from histostory.harness.target import Target
from histostory.report.rows import Row, Shape
from histostory.report.sweeps import best_of, register_verdict
from histostory.report.tables import too_close

_MOST_COMBINATIONS = 256
_BLOCKS = 128, 256, 512, 1024, 2048
_SMALL_BLOCKS = 64, 32  # slow to simulate, so tried only while smaller is better

CheckAll = Callable[[Sequence[Target]], list[Row]]
Launch = tuple[int | None, int | None, int | None]  # grid, block and bound; None for the file's


def sweep(target: Target, axes: Sequence[Sequence[int]], chip: Chip, check: CheckAll) -> list[Row]:
    """`axes` are the grids, the blocks and the launch bounds."""
    require_few(axes)
    if not target.has_grid and not any(axes):
        summary = f"{target.name} makes its own launches: it has no grid or block to set"
        raise InputError(f"{summary}; sweep its constants or macros with --vary")
    target.require(grid=True, block=any(axes[1:]))
    listed = [target.tuned(*launch) for launch in launches(axes)]
    return ranked(check(listed) if any(axes) else _search(target, chip, check))


def require_few(axes: Sequence[Sized]) -> int:
    """Returns the number of combinations."""
    if (combinations := math.prod(len(axis) or 1 for axis in axes)) > _MOST_COMBINATIONS:
        raise InputError(f"{combinations:,} combinations are more than {_MOST_COMBINATIONS}")
    return combinations


def launches(axes: Sequence[Sequence[int]]) -> list[Launch]:
    choices: list[Sequence[int | None]] = [axis or (None,) for axis in axes]
    grids, blocks, bounds = choices
    return list(product(grids, blocks, bounds))


def ranked(rows: Sequence[Row]) -> list[Row]:
    best = best_of(rows)
    return [row.adding(best=row is best, verdict=register_verdict(row)) for row in rows]


def _search(target: Target, chip: Chip, check: CheckAll) -> list[Row]:
    """Grids around the number of cores, then at the best of them each block under its own bound.

    A grid that is a function, and a shape of several dimensions, belong to the kernel's indexing.
    """
    cores = chip.cores
    architecture = chip.architecture
    shares = (1, 2, 4, 8) if architecture.shares_cores else (0.25, 0.5, 1, 2)
    grids = {max(1, round(cores * share)) for share in shares}
    others = sorted(grids - {target.grid}) if isinstance(target.grid, int) else []
    rows = check([target, *(target.tuned(grid, None, None) for grid in others)])
    if not isinstance(target.block, int):
        return rows
    at_best = replace(target, grid=_best_grid(rows, cores)) if others else target

    def try_blocks(*blocks: int) -> None:
        new = (b for b in blocks if (b, b) != (target.block, target.launch_bounds))
        rows.extend(check([at_best.tuned(None, b, b) for b in new]))

    try_blocks(*(block for block in _BLOCKS if block <= architecture.most_threads))
    for block in _SMALL_BLOCKS:
        if (best := best_of(rows)) and best.block == 2 * block:
            try_blocks(block)
    return rows


def _best_grid(rows: Sequence[Row], cores: int) -> Shape | None:
    """Where grids tie, the work is too little for them, and smaller blocks will need every core."""
    best = best_of(rows)
    if best is None or any(row.grid == cores and too_close(row, best) for row in rows):
        return max(cores, best.grid) if best and isinstance(best.grid, int) else cores
    return best.grid
