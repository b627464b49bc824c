"""`sweep` and `occupancy`: the commands that help to choose a launch."""

from collections.abc import Sequence
from pathlib import Path

from histostory.chips.chip import builtin_chip
from histostory.chips.occupancy import h100_occupancy
from histostory.cli.session import Session, publish, warn
from histostory.cli.targets import refuse_folder
from histostory.harness.sweep import sweep as try_launches
from histostory.report import plots, residency, sweeps
from histostory.report.document import Line


def sweep(
    session: Session,
    case: int | None,
    file: Path | None,
    grids: Sequence[int],
    blocks: Sequence[int],
    bounds: Sequence[int],
) -> bool:
    refuse_folder(file, "sweep", "its tiling settles its launch")
    axes, target = (grids, blocks, bounds), session.target(case, file)
    rows = try_launches(target, axes, session.device.chip, session.check_all)
    document = [Line(target.name, "bold"), session.heading(target)]
    if not bounds and len({row.launch_bounds for row in rows}) > 1 and any(axes):
        warn(f"Note: a block above the launch bound of {target.launch_bounds} raises the bound.")
    # A launch that the chip refuses is an answer, not a failure.
    some_pass = any(row.passed for row in rows)
    wrong = [row for row in rows if row.error and (not some_pass or row.error.kind != "launch")]
    table = sweeps.sweep_table(rows, bool(bounds))
    passed = session.finish([*document, *table], rows, [row.fault for row in wrong[:1]])
    if session.options.plot:
        plots.sweep(rows, session.options.plot)
    return passed


def occupancy(
    session: Session, threads: int, registers: int, shared: int, cluster: int | None
) -> None:
    result = h100_occupancy(threads, registers, shared)
    record = {key: getattr(result, key) for key in ("blocks_per_sm", "occupancy", "limiters")}
    if cluster:
        record["clusters_at_most"] = residency.clusters(result, cluster)
    chip = session.device.chip if session.device.chip.architecture.has_pipes else builtin_chip()
    ascend = residency.on_ascend(threads, registers, shared, cluster, chip)
    publish(session.options.format, residency.on_h100(result, cluster) + ascend, record)
