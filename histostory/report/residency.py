"""What one block means on an H100, beside what it means on an Ascend 950."""

from histostory.chips.chip import Chip
from histostory.chips.occupancy import PORTABLE_CLUSTER, SMS, Occupancy
from histostory.errors import plural
from histostory.ir.types import WARP, ceil_div
from histostory.report.document import Bar, Cell, Document, Line, Table, percent
from histostory.timing.registers import Registers


def on_h100(result: Occupancy, cluster: int | None) -> Document:
    blocks = result.blocks_per_sm
    most = max(result.limits.values())
    outcome = f"{plural(blocks, 'block')} per SM, {percent(result.occupancy, 1)} occupancy"
    outcome = outcome if blocks else "the block cannot launch"
    rows: list[list[Cell]] = [
        [
            name.replace("_", " "),
            str(allowed),
            Bar(allowed / most),
            "limits" if allowed == blocks else "",
        ]
        for name, allowed in result.limits.items()
    ]
    document: Document = [
        Line(f"H100: {outcome}; limited by {result.limiters_in_words}", "bold"),
        Table(["<Resource", "Blocks it allows", "", "<"], rows),
    ]
    if cluster:
        opt_in = f" Above {PORTABLE_CLUSTER} blocks a cluster needs the non-portable opt-in."
        text = (
            f"At most {clusters(result, cluster)} clusters of {cluster} are resident on {SMS} SMs. "
            "That is an upper bound: a cluster's blocks must fit into one GPC together."
        )
        document += [Line(text + opt_in if cluster > PORTABLE_CLUSTER else text), Line("")]
    return document


def clusters(result: Occupancy, size: int) -> int:
    """Returns an upper bound on the clusters of `size` blocks that are resident at once."""
    return result.blocks_per_sm * SMS // size


def on_ascend(
    threads: int, registers: int, shared: int, cluster: int | None, chip: Chip
) -> Document:
    ub = chip.simt_ub_kib * 1024
    most = chip.architecture.most_threads
    if threads > most or shared > ub:
        limit = f"{most} threads" if threads > most else f"{ub:,} B of UB"
        return [Line(f"Ascend 950: the block cannot launch; the limit is {limit}", "bold")]
    usage = Registers(registers, chip.architecture.register_cap(threads))
    warps = ceil_div(threads, WARP)
    fit = "no spill"
    if usage.spilled:
        fit = f"{usage.spilled} spill, to {usage.stack_bytes} B of stack"
    cache = chip.data_cache_bytes(shared) // 1024
    rows = [
        ["Warps", f"{warps} of {chip.architecture.most_warps} on each of {chip.cores} cores"],
        ["Registers", f"{registers}, capped at {usage.cap} by a launch bound of {threads}: {fit}"],
        ["UB", f"{shared:,} of {ub:,} B, leaving {cache} KiB of data cache"],
    ]
    if cluster:
        rows.append(["Clusters", "none: blocks share only GM"])
    return [
        Line("Ascend 950: one block per core at a time, whatever its size", "bold"),
        Table(["<", "<"], rows),
    ]
