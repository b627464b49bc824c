"""`profile`, `sweep` and `occupancy`: the commands that explain and tune a launch."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import click

from histostory import launch, userfile
from histostory.cli.session import Session, publish, require_threads, warn
from histostory.errors import KernelError
from histostory.histogram.target import Target
from histostory.launch import chip_of
from histostory.occupancy import h100_occupancy
from histostory.report import plots, residency, sweeps
from histostory.report.document import Document, Line
from histostory.report.explanation import details, explanation
from histostory.report.rows import Row
from histostory.report.tables import status
from histostory.timing.profile import Profile

_MOST_COMBINATIONS = 256
_BLOCKS = 128, 256, 512, 1024, 2048


def profile(session: Session, case: int | None, file: Path | None) -> bool:
    row, _ = session.check(session.target(case, file))
    document: Document = [status(row.name, False)] if row.error else []
    document += [*explanation(row), session.heading] if row.profile else []
    passed = session.finish(document, _detailed(session, row))
    if session.options.plot and row.profile:
        plots.timelines([row.profile], session.options.plot)
    return passed


def _detailed(session: Session, row: Row) -> Row:
    nests = session.options.format == "json"
    return row.adding(**details(row.profile)) if row.profile and nests else row


def profile_script(session: Session, script: Path, arguments: Sequence[str]) -> bool:
    profiles: list[Profile] = []
    options, checks = session.options, False if session.options.no_checks else None
    with session.working(script.name), launch.launched.calling(profiles.append):
        with launch.overriding(
            chip=options.chip and options.chip.absolute(), cores=options.cores, checks=checks
        ):
            failure = _run_script(script, arguments)
    rows = [_detailed(session, Row.of(each)) for each in profiles]
    document = [part for row in rows for part in (*explanation(row), Line(""))][:-1]
    if isinstance(failure, KernelError):
        rows.append(Row(script.stem, error=failure, chip_id=chip_of(session.device).id))
    if not rows and not failure:
        warn(f"Note: {script} launched no kernel.")
    passed = session.finish(document, rows, [str(failure)] if failure else [])
    if session.options.plot and profiles:
        plots.timelines(profiles, session.options.plot)
    return passed


def _run_script(script: Path, arguments: Sequence[str]) -> Exception | None:
    """Returns what ended it early, if anything."""
    code, argv = userfile.compile_file(script), sys.argv
    sys.argv = [str(script), *arguments]
    try:
        userfile.execute(script, code, "__main__")
    except KernelError as fault:
        return fault
    except BrokenPipeError:
        raise
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            return userfile.failure(script, error)
    finally:
        sys.argv = argv
    return None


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
        rows = _run_all(session, [target.tuned(*choice) for choice in product(*choices)])
    else:
        rows = _search(session, target)
    best = sweeps.best_of(rows)
    document = [Line(target.name, "bold"), session.heading, *sweeps.sweep_table(rows, bool(bounds))]
    if not bounds and len({row.launch_bounds for row in rows}) > 1 and any(axes):
        warn(f"Note: a block above the launch bound of {target.launch_bounds} raises the bound.")
    # A launch that the chip refuses is an answer. So is a kernel unfit for one that we made up.
    wrong = [
        row
        for row in rows
        if row.error and (not best or (any(axes) and row.error.kind != "launch"))
    ]
    marked = [row.adding(best=row is best, verdict=sweeps.register_verdict(row)) for row in rows]
    passed = session.finish(document, marked, [f"[{row.name}] {row.error}" for row in wrong[:1]])
    if session.options.plot:
        plots.sweep(rows, session.options.plot)
    return passed


def _run_all(session: Session, targets: Sequence[Target]) -> list[Row]:
    return [session.check(t, step=f"{n}/{len(targets)}")[0] for n, t in enumerate(targets, 1)]


def _search(session: Session, target: Target) -> list[Row]:
    """Grids around the number of cores, then at the best of them each block under its own bound."""
    cores = session.device.cores
    grids = {max(1, round(cores * share)) for share in (0.25, 0.5, 1, 2)}
    others = [target.tuned(grid, None, None) for grid in sorted(grids - {target.grid})]
    rows = _run_all(session, [target, *others])
    best = sweeps.best_of(rows)
    if target.block is not None and best:
        tried = target.block, target.launch_bounds
        at_best = replace(target, grid=best.grid or target.grid)
        rows += _run_all(session, [at_best.tuned(None, b, b) for b in _BLOCKS if (b, b) != tried])
    return rows


def occupancy(
    session: Session, threads: int, registers: int, shared: int, cluster: int | None
) -> None:
    result = h100_occupancy(threads, registers, shared)
    record = {key: getattr(result, key) for key in ("blocks_per_sm", "occupancy", "limiters")}
    if cluster:
        record["clusters_at_most"] = residency.clusters(result, cluster)
    ascend = residency.on_ascend(threads, registers, shared, cluster, chip_of(session.device))
    publish(session.options.format, residency.on_h100(result, cluster) + ascend, record)
