"""Sweeps a kernel's launch, over the listed grids and blocks or else by a short search."""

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

_MAX_COMBINATIONS = 256
_BLOCKS = 128, 256, 512, 1024, 2048
_SMALL_BLOCKS = 64, 32  # slow to simulate, so tried only while smaller is better

CheckAll = Callable[[Sequence[Target]], list[Row]]
Launch = tuple[int | None, int | None, int | None]  # grid, block and bound; None for the file's


def sweep(target: Target, axes: Sequence[Sequence[int]], chip: Chip, check: CheckAll) -> list[Row]:
    """Returns a row for each launch. `axes` are the grids, the blocks and the launch bounds."""
    count_combinations(axes)
    if not target.has_grid and not any(axes):
        summary = f"{target.name} makes its own launches: it has no grid or block to set"
        raise InputError(f"{summary}; sweep its constants or macros with --vary")
    target.require(grid=True, block=any(axes[1:]))
    listed = [target.with_launch_shape(*launch) for launch in launches(axes)]
    return mark_best(check(listed) if any(axes) else _search(target, chip, check))


def count_combinations(axes: Sequence[Sized]) -> int:
    """Returns the number of combinations, and refuses too many."""
    combinations = math.prod(len(axis) or 1 for axis in axes)
    if combinations > _MAX_COMBINATIONS:
        raise InputError(f"{combinations:,} combinations are more than {_MAX_COMBINATIONS}")
    return combinations


def launches(axes: Sequence[Sequence[int]]) -> list[Launch]:
    choices: list[Sequence[int | None]] = [axis or (None,) for axis in axes]
    grids, blocks, bounds = choices
    return list(product(grids, blocks, bounds))


def mark_best(rows: Sequence[Row]) -> list[Row]:
    best = best_of(rows)
    return [row.with_extras(best=row is best, verdict=register_verdict(row)) for row in rows]


def _search(target: Target, chip: Chip, check: CheckAll) -> list[Row]:
    """Tries a few grids around the number of cores, and then block sizes at the best grid.

    Each block size is tried with an equal launch bound. A grid that is a function is left alone,
    and so is a shape of several dimensions, because the kernel's indexing depends on them.
    """
    cores = chip.cores
    architecture = chip.architecture
    blocks_per_core = (1, 2, 4, 8) if architecture.shares_cores else (0.25, 0.5, 1, 2)
    grids = {max(1, round(cores * each)) for each in blocks_per_core}
    others = sorted(grids - {target.grid}) if isinstance(target.grid, int) else []
    rows = check([target, *(target.with_launch_shape(grid, None, None) for grid in others)])
    if not isinstance(target.block, int):
        return rows
    at_best = replace(target, grid=_best_grid(rows, cores)) if others else target

    def try_blocks(*blocks: int) -> None:
        new = (b for b in blocks if (b, b) != (target.block, target.launch_bounds))
        rows.extend(check([at_best.with_launch_shape(None, b, b) for b in new]))

    try_blocks(*(block for block in _BLOCKS if block <= architecture.most_threads))
    for block in _SMALL_BLOCKS:
        best = best_of(rows)
        if best and best.block == 2 * block:
            try_blocks(block)
    return rows


def _best_grid(rows: Sequence[Row], cores: int) -> Shape | None:
    """Returns the fastest grid, or one block for each core if a smaller grid only ties with that.

    In a tie the work is too little to fill the cores, but smaller blocks will need them all.
    """
    best = best_of(rows)
    if best is None or any(row.grid == cores and too_close(row, best) for row in rows):
        return max(cores, best.grid) if best and isinstance(best.grid, int) else cores
    return best.grid
