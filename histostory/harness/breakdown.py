"""Splits a row's time by kernel and source line. A baseline stores this to explain a change."""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histostory.core.pipes import MTE2, MTE3, SCALAR, VECTOR, Operation, Transfer
from histostory.errors import InputError, Position
from histostory.files import read_text
from histostory.timing.copy_lines import copy_lines
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile
from histostory.timing.works import BlockWork, SimtWork

NUMBER_LIMIT = 1e300  # a baseline's numbers must be below it, so that their sums stay finite
_STALL_TOPICS = "one buffer", "no overlap", "idle pipe"  # advice that points at a stalled copy
_DIGITS = 4
_HASH_BITS = 20


@dataclass(frozen=True)
class LineCost:
    """The time and the counters of one source line, over all the launches of its kernel."""

    file: str
    line: int
    text: str
    time_us: float
    counters: dict[str, float]
    advice: list[str]  # the topics of the advice about it


@dataclass(frozen=True)
class KernelCost:
    """The time and the counters of one kernel, over all its launches."""

    name: str
    launches: list[int]  # their numbers among all the launches of the row, from 1
    times_us: list[float]
    counters: dict[str, float]
    lines: list[LineCost]

    @property
    def time_us(self) -> float:
        return sum(self.times_us)


@dataclass(frozen=True)
class Breakdown:
    kernels: list[KernelCost]
    sources: dict[str, str]  # by a file's name, a short hash of each of its lines

    @classmethod
    def from_profile(cls, profile: Profile) -> "Breakdown":
        launches: dict[str, dict[int, Profile]] = defaultdict(dict)
        for number, each in enumerate(profile.launches, 1):
            launches[each.analysis.work.name][number] = each
        kernels = [_kernel_cost(name, by_number) for name, by_number in launches.items()]
        files = sorted({line.file for kernel in kernels for line in kernel.lines})
        sources = {file: " ".join(map(_hash_line, lines_of(file))) for file in files}
        return cls(kernels, sources)

    def as_dict(self) -> dict[str, Any]:
        """Files are named without their folders, so the result is the same in every checkout."""
        kernels = []
        for kernel in self.kernels:
            lines = [vars(each) | {"file": os.path.basename(each.file)} for each in kernel.lines]
            kernels.append(vars(kernel) | {"lines": lines})
        sources = {os.path.basename(file): hashes for file, hashes in self.sources.items()}
        return {"kernels": kernels, "sources": sources}

    @classmethod
    def from_dict(cls, given: Any) -> "Breakdown":
        """Reads what `as_dict` wrote, and raises a ValueError for anything else."""
        try:
            kernels = list(map(_read_kernel, given["kernels"]))
            return cls(kernels, {name: str(text) for name, text in given["sources"].items()})
        except (TypeError, KeyError, AttributeError, OverflowError) as error:
            raise ValueError(error) from None


def _number(given: Any) -> float:
    if not 0 <= given < NUMBER_LIMIT:
        raise ValueError(given)
    return float(given)


def _read_kernel(given: Any) -> KernelCost:
    launches = list(map(int, given["launches"]))
    times = list(map(_number, given["times_us"]))
    if len(launches) != len(times) or not sum(times):
        raise ValueError(times)
    counters = {name: _number(value) for name, value in given["counters"].items()}
    lines = list(map(_read_line, given["lines"]))
    return KernelCost(str(given["name"]), launches, times, counters, lines)


def _read_line(given: Any) -> LineCost:
    counters = {name: _number(value) for name, value in given["counters"].items()}
    place = str(given["file"]), int(given["line"]), str(given["text"])
    return LineCost(*place, _number(given["time_us"]), counters, list(map(str, given["advice"])))


def lines_of(file: str) -> list[str]:
    try:
        return read_text(Path(file), "gb18030").split("\n")
    except InputError:  # as for a kernel that was made from a string
        return []


def _hash_line(line: str) -> str:
    code = "".join(line.split()).encode(errors="replace")
    return f"{zlib.crc32(code) % (1 << _HASH_BITS):05x}"


def _kernel_cost(name: str, launches: dict[int, Profile]) -> KernelCost:
    times: dict[Position, float] = defaultdict(float)
    totals: dict[Position, Counter[str]] = defaultdict(Counter)
    topics: dict[Position, set[str]] = defaultdict(set)
    # Advice is slow to compute, so launches of equal duration share that of the first.
    by_duration: dict[float, list[Profile]] = defaultdict(list)
    for launch in launches.values():
        by_duration[launch.task_duration_us].append(launch)
    for first, *others in by_duration.values():
        advice = first.advice
        stalled_copy = next((tip.where for tip in advice if tip.topic in _STALL_TOPICS), None)
        for tip in advice:
            topics[tip.where].add(tip.topic)
        for launch in first, *others:
            _add_times(times, launch, stalled_copy)
            _add_totals(totals, launch)
    lines = [
        LineCost(
            at.file,
            at.line,
            at.text.strip(),
            round(time, _DIGITS),
            _line_counters(totals[at]),
            sorted(topics[at]),
        )
        for at, time in sorted(times.items())
    ]
    durations = [each.task_duration_us for each in launches.values()]
    counters = _kernel_counters(list(launches.values()))
    return KernelCost(name, list(launches), durations, counters, lines)


def _pipes_us(launch: Profile) -> list[float]:
    """Returns each pipe's busy time in the mean block, without the start-up."""
    scalar = max(0.0, launch.aiv_scalar_time_us - launch.analysis.startup_us)
    return [scalar, launch.aiv_vec_time_us, launch.aiv_mte2_time_us, launch.aiv_mte3_time_us]


def _block_us(launch: Profile) -> float:
    """Returns the time of the mean block without the start-up. It is never zero."""
    return max(launch.aiv_time_us - launch.analysis.startup_us, 1e-9)


def _add_times(
    times: dict[Position, float], launch: Profile, stalled_copy: Position | None
) -> None:
    """Divides a launch's time, less its fixed overhead, among its lines.

    Where pipes overlap, a line gets a share of its own pipe's time, so that a change on one pipe
    does not move the lines of another. The time for which even the busiest pipe is idle goes to
    `stalled_copy`, if there is one.
    """
    analysis = launch.analysis
    overhead = analysis.chip.launch_ns / 1000 + analysis.startup_us
    working = max(0.0, launch.task_duration_us - overhead)
    parts = [(working, set(analysis.lines))]  # each is a time and the lines that share it
    if isinstance(analysis.work, BlockWork):
        block = _block_us(launch)
        pipes = [working * each / block for each in _pipes_us(launch)]
        if stalled_copy:
            times[stalled_copy] += max(0.0, working - max(pipes))
        copies = copy_lines(analysis.work.record, ())
        loads = {copy.where for copy in copies if copy.pipe == "mte2"}
        stores = {copy.where for copy in copies if copy.pipe == "mte3"}
        computing = pipes[SCALAR] + pipes[VECTOR], analysis.lines.keys() - loads - stores
        parts = [computing, (pipes[MTE2], loads), (pipes[MTE3], stores)]
    for time, lines in parts:
        shares = {where: max(0.0, float(analysis.lines.get(where, 0))) for where in sorted(lines)}
        whole = sum(shares.values()) or 1
        for where, share in shares.items():
            times[where] += time * share / whole


def _add_totals(totals: dict[Position, Counter[str]], launch: Profile) -> None:
    """Adds a launch's raw event counts to each line's totals."""
    work = launch.analysis.work
    threads = [work.counts] if isinstance(work, SimtWork) else []
    if isinstance(work, BlockWork):
        threads = [each.counts for each in work.record.threads]
        for group in work.record.groups:
            blocks = len(group)  # the first one's trace stands for them all
            for step in work.record.traces[group[0]].steps:
                if not isinstance(step, Operation):
                    continue
                total = totals[step.where]
                if isinstance(step.cost, Transfer):
                    total["copies"] += blocks
                    total["bytes"] += blocks * step.cost.size
                    total["rows"] += blocks * step.cost.rows
                    if step.cost.is_atomic:
                        total["atomic_copies"] += blocks
                else:
                    total["calls" if step.pipe == VECTOR else "fetches"] += blocks
    for counts in threads:
        for where, row in counts.lines.items():
            totals[where].update({metric.name: round(float(row[metric])) for metric in Metric})


def _line_counters(total: Counter[str]) -> dict[str, float]:
    """Derives a line's counters from its raw totals, and leaves out those that are zero."""

    def mean(amount: str, events: str) -> float:
        return total[amount] / total[events] if total[events] else 0

    counters = {
        "atomic_lanes": total["ATOMIC_LANES"],
        "atomic_rounds": total["ADD_ROUNDS"] + total["FETCH_ROUNDS"],
        "sectors_per_request": mean("SECTORS", "GM_REQUESTS"),
        "bank_conflicts_per_request": mean("BANK_CONFLICTS", "UB_REQUESTS"),
        "active_lanes": mean("LANES", "INSTRUCTIONS"),
        "special_functions": total["SPECIAL"],
        "gm_requests": total["GM_REQUESTS"],
        "ub_requests": total["UB_REQUESTS"],
        "cache_misses": total["MISSES"],
        "l2_misses": total["GM_READS"],
        "instructions": total["INSTRUCTIONS"],
        "atomic_copies": total["atomic_copies"],
        "bytes_per_copy": mean("bytes", "copies"),
        "rows_per_copy": mean("rows", "copies"),
        "copies": total["copies"],
        "vector_calls": total["calls"],
        "scalar_loads": total["fetches"],
    }
    return {name: round(value, _DIGITS) for name, value in counters.items() if value}


def _kernel_counters(launches: Sequence[Profile]) -> dict[str, float]:
    """Returns the counters that belong to no line. They describe the kernel's longest launch."""
    longest = max(launches, key=lambda each: each.task_duration_us)
    work = longest.analysis.work
    counters: dict[str, float] = {
        "launches": len(launches),
        "blocks": work.geometry.blocks,
        "stack_bytes": longest.stack_bytes or 0,
    }
    if isinstance(work, BlockWork):
        counters["busy_pipes"] = round(sum(_pipes_us(longest)) / _block_us(longest), _DIGITS)
        sizes = (each.counts.geometry.threads for each in work.record.threads)
        return counters | {"threads": max(sizes, default=0)}
    return counters | {"threads": work.geometry.threads}
