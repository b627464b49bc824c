"""`sweep` and `occupancy`: the commands that help to choose a launch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from histostory.chips.chip import builtin_chip
from histostory.chips.occupancy import h100_occupancy
from histostory.cli.session import Session, publish, warn
from histostory.cli.targets import refuse_folder, require_case_or_file, split_target
from histostory.harness.sweep import sweep
from histostory.harness.target import Target
from histostory.harness.varying import Variation
from histostory.histogram.target import CASE_FILES
from histostory.report import plots, residency, sweeps
from histostory.report.document import Document, Line
from histostory.report.rows import Row
from histostory.runtime.loading import macro_definitions

_ONLY_VARY = "its tiling settles its launch, so only --vary can be swept"


def sweep_launches(
    session: Session, case: int | None, file: Path | None, axes: Sequence[Sequence[int]]
) -> bool:
    """Runs `sweep` without --vary. `axes` are the grids, the blocks and the launch bounds."""
    _, _, bounds = axes
    refuse_folder(file, "sweep", _ONLY_VARY)
    target = session.target(case, file)
    rows = sweep(target, axes, session.device.chip, session.check_all)
    defines = dict(session.options.defines)
    rows = [row.with_extras(defines=defines) for row in rows]
    if any(axes) and not bounds and len({row.launch_bounds for row in rows}) > 1:
        warn(f"Note: a block above the launch bound of {target.launch_bounds} raises the bound.")
    failure = _first_failure(rows)
    faults = [failure.fault] if failure else []
    table = sweeps.sweep_table(rows, bool(bounds), [])
    return _finish_sweep(session, target, rows, table, faults, [])


def sweep_values(
    session: Session,
    case: int | None,
    file: Path | None,
    axes: Sequence[Sequence[int]],
    vary: Mapping[str, Sequence[str]],
) -> bool:
    """Runs `sweep --vary`, which tries each combination of values under each listed launch."""
    grids, _, _ = axes
    if any(axes):
        refuse_folder(file, "sweep", _ONLY_VARY)
    require_case_or_file(case, file)
    # A varied case is loaded as a plain file, since its published figures do not apply.
    given = file or CASE_FILES[case or 0]
    path, wanted = split_target(given)
    variation = Variation(
        wanted or path.stem,
        lambda overrides: session.target(None, given, overrides),
        lambda target, step: session.check(target, step=step)[0],
    )
    rows = variation.sweep(vary, axes, macro_definitions(dict(session.options.defines)))
    if any(row.profile for row in rows):
        session.require_defines()
    failure = _first_failure(rows)
    faults = [f"{failure.fault}\n  With: {sweeps.describe_point(failure, vary)}"] if failure else []
    table = sweeps.sweep_table(rows, True, list(vary))
    best = sweeps.best_of(rows)
    cores = session.device.chip.cores
    is_settled = variation.last is not None and variation.last.folder is not None  # by a tiling
    if not grids and not is_settled and best and isinstance(best.grid, int) and best.grid < cores:
        table.insert(-1, Line(f"Its grid leaves cores idle: add --grid {best.grid},{cores}."))
    return _finish_sweep(session, variation.last, rows, table, faults, list(vary))


def _first_failure(rows: Sequence[Row]) -> Row | None:
    """A point that the compiler or the chip refuses is no failure, unless no point passes."""
    tolerated = ("launch", "compile") if any(row.passed for row in rows) else ()
    return next((row for row in rows if row.error and row.error.kind not in tolerated), None)


def _finish_sweep(
    session: Session,
    target: Target | None,
    rows: Sequence[Row],
    table: Document,
    faults: Sequence[str],
    varied: Sequence[str],
) -> bool:
    """Prints and plots a sweep. `target` is None if it loaded at no point."""
    document: Document = [Line(rows[0].name, "bold")]
    if target:
        document.append(session.heading(target))
    passed = session.finish([*document, *table], rows, faults)
    if session.options.plot:
        plots.sweep(rows, session.options.plot, varied)
    return passed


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
