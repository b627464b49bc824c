"""`sweep` and `occupancy`: the commands that help to choose a launch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from histostory.chips.chip import builtin_chip
from histostory.chips.occupancy import h100_occupancy
from histostory.cli.session import Session, publish, warn
from histostory.cli.targets import refuse_folder, split
from histostory.harness.sweep import sweep as try_launches
from histostory.harness.target import Target
from histostory.harness.varying import Variation
from histostory.histogram.target import CASE_FILES
from histostory.report import plots, residency, sweeps
from histostory.report.document import Line
from histostory.report.rows import Row
from histostory.runtime.loading import definitions


def sweep(
    session: Session,
    case: int | None,
    file: Path | None,
    grids: Sequence[int],
    blocks: Sequence[int],
    bounds: Sequence[int],
    vary: Mapping[str, Sequence[str]],
) -> bool:
    axes = (grids, blocks, bounds)
    fixed = dict(session.options.defines)
    if any(axes) or not vary:
        refuse_folder(file, "sweep", "its tiling settles its launch, so only --vary can be swept")
    target: Target | None
    if vary:
        target, rows = _varied(session, case, file, axes, vary)
    else:
        target = session.target(case, file)
        rows = try_launches(target, axes, session.device.chip, session.check_all)
        rows = [row.adding(defines=fixed) for row in rows]
        if not bounds and len({row.launch_bounds for row in rows}) > 1 and any(axes):
            bound = target.launch_bounds
            warn(f"Note: a block above the launch bound of {bound} raises the bound.")
    document = [Line(rows[0].name, "bold"), *([session.heading(target)] if target else [])]
    # A point that the compiler or the chip refuses is an answer, not a failure.
    answers = ("launch", "compile") if any(row.passed for row in rows) else ()
    wrong = [row for row in rows if row.error and row.error.kind not in answers]
    faults = [row.fault for row in wrong[:1]]
    if vary:
        faults = [f"{row.fault}\n  With: {sweeps.point_of(row, vary)}" for row in wrong[:1]]
    table = sweeps.sweep_table(rows, bool(bounds or vary), list(vary))
    best = sweeps.best_of(rows)
    cores = session.device.chip.cores
    if vary and not grids and best and isinstance(best.grid, int) and best.grid < cores:
        table.insert(-1, Line(f"Its grid leaves cores idle: add --grid {best.grid},{cores}."))
    passed = session.finish([*document, *table], rows, faults)
    if session.options.plot:
        plots.sweep(rows, session.options.plot, list(vary))
    return passed


def _varied(
    session: Session,
    case: int | None,
    file: Path | None,
    axes: Sequence[Sequence[int]],
    vary: Mapping[str, Sequence[str]],
) -> tuple[Target | None, list[Row]]:
    """With the last target that loaded. A case that is varied is no longer the published one."""
    if (case is None) == (file is None):
        raise click.UsageError("give either --case N or a file")
    given = file or CASE_FILES[case or 0]
    path, wanted = split(given)
    variation = Variation(
        wanted or path.stem,
        lambda overrides: session.target(None, given, overrides),
        lambda target, step: session.check(target, step=step)[0],
    )
    rows = variation.sweep(vary, axes, definitions(dict(session.options.defines)))
    if any(row.profile for row in rows):
        session.require_defines()
    return variation.last, rows


def occupancy(
    session: Session, threads: int, registers: int, shared: int, cluster: int | None
) -> None:
    result = h100_occupancy(threads, registers, shared)
    record = {key: getattr(result, key) for key in ("blocks_per_sm", "occupancy", "limiters")}
    if cluster:
        record["clusters_at_most"] = residency.clusters(result, cluster)
    # The other side of the comparison is a chip whose cores hold one block at a time.
    chip = builtin_chip() if session.device.chip.architecture.shares_cores else session.device.chip
    ascend = residency.on_ascend(threads, registers, shared, cluster, chip)
    publish(session.options.format, residency.on_h100(result, cluster) + ascend, record)
