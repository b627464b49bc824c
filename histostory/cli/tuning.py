"""`sweep` and `occupancy`: the commands that help to choose a launch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import click

from histostory.chips.occupancy import h100_occupancy
from histostory.cli.session import Session, publish, require_threads, warn
from histostory.histogram.target import Target
from histostory.report import plots, residency, sweeps
from histostory.report.document import Line
from histostory.report.rows import Row

_MOST_COMBINATIONS = 256
_BLOCKS = 128, 256, 512, 1024, 2048


def sweep(
    session: Session,
    case: int | None,
    file: Path | None,
    grids: Sequence[int],
    blocks: Sequence[int],
    bounds: Sequence[int],
) -> bool:
    axes = grids, blocks, bounds
    if (combinations := math.prod(len(axis) or 1 for axis in axes)) > _MOST_COMBINATIONS:
        raise click.UsageError(f"{combinations:,} combinations are more than {_MOST_COMBINATIONS}")
    target = session.target(case, file)
    if blocks or bounds:
        require_threads(target)
    if any(axes):
        choices: list[Sequence[int | None]] = [axis if axis else (None,) for axis in axes]
        rows = session.check_all([target.tuned(*choice) for choice in product(*choices)])
    else:
        rows = _search(session, target)
    best = sweeps.best_of(rows)
    document = [Line(target.name, "bold"), session.heading, *sweeps.sweep_table(rows, bool(bounds))]
    if not bounds and len({row.launch_bounds for row in rows}) > 1 and any(axes):
        warn(f"Note: a block above the launch bound of {target.launch_bounds} raises the bound.")
    # A launch that the chip refuses is an answer, not a failure.
    wrong = [row for row in rows if row.error and (not best or row.error.kind != "launch")]
    marked = [row.adding(best=row is best, verdict=sweeps.register_verdict(row)) for row in rows]
    passed = session.finish(document, marked, [row.fault for row in wrong[:1]])
    if session.options.plot:
        plots.sweep(rows, session.options.plot)
    return passed


def _search(session: Session, target: Target) -> list[Row]:
    """Grids around the number of cores, then at the best of them each block under its own bound."""
    cores = session.device.cores
    grids = {max(1, round(cores * share)) for share in (0.25, 0.5, 1, 2)}
    others = [target.tuned(grid, None, None) for grid in sorted(grids - {target.grid})]
    rows = session.check_all([target, *others])
    if target.launch_bounds:
        best, tried = sweeps.best_of(rows), (target.block, target.launch_bounds)
        at_best = replace(target, grid=best.grid if best and best.grid else cores)
        rows += session.check_all([at_best.tuned(None, b, b) for b in _BLOCKS if (b, b) != tried])
    return rows


def occupancy(
    session: Session, threads: int, registers: int, shared: int, cluster: int | None
) -> None:
    result = h100_occupancy(threads, registers, shared)
    record = {key: getattr(result, key) for key in ("blocks_per_sm", "occupancy", "limiters")}
    if cluster:
        record["clusters_at_most"] = residency.clusters(result, cluster)
    ascend = residency.on_ascend(threads, registers, shared, cluster, session.device.chip)
    publish(session.options.format, residency.on_h100(result, cluster) + ascend, record)
