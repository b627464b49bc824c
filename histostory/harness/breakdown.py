"""Where a row's time goes, by kernel and line: what a baseline keeps to explain a change."""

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

_WAITING = "one buffer", "no overlap", "idle pipe"  # the advice that names a copy which waits
_DIGITS = 4


@dataclass(frozen=True)
class LineCost:
    file: str
    line: int
    text: str
    time_us: float
    counters: dict[str, float]
    advice: list[str]  # the topics


@dataclass(frozen=True)
class KernelCost:
    """Over all the launches of one kernel."""

    name: str
    launches: list[int]  # their places in the row, from 1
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
    def of(cls, profile: Profile) -> "Breakdown":
        launches: dict[str, dict[int, Profile]] = defaultdict(dict)
        for number, each in enumerate(profile.launches, 1):
            launches[each.analysis.work.name][number] = each
        kernels = [_kernel_cost(name, own) for name, own in launches.items()]
        files = sorted({line.file for kernel in kernels for line in kernel.lines})
        return cls(kernels, {file: " ".join(map(_hash, lines_of(file))) for file in files})

    def as_dict(self) -> dict[str, Any]:
        """Without folders, so that it is the same in every checkout."""
        kernels = []
        for kernel in self.kernels:
            lines = [vars(each) | {"file": os.path.basename(each.file)} for each in kernel.lines]
            kernels.append(vars(kernel) | {"lines": lines})
        sources = {os.path.basename(file): hashes for file, hashes in self.sources.items()}
        return {"kernels": kernels, "sources": sources}

    @classmethod
    def from_dict(cls, given: Any) -> "Breakdown":
        """Raises a ValueError for what `as_dict` has not made."""
        try:
            kernels = list(map(_read_kernel, given["kernels"]))
            return cls(kernels, {name: str(text) for name, text in given["sources"].items()})
        except (TypeError, KeyError, AttributeError, OverflowError) as error:
            raise ValueError(error) from None


def _number(given: Any) -> float:
    if not 0 <= given < 1e300:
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


def _hash(line: str) -> str:
    code = "".join(line.split()).encode(errors="replace")
    return f"{zlib.crc32(code) % (1 << 20):05x}"


def _kernel_cost(name: str, launches: dict[int, Profile]) -> KernelCost:
    times: dict[Position, float] = defaultdict(float)
    totals: dict[Position, Counter[str]] = defaultdict(Counter)
    topics: dict[Position, set[str]] = defaultdict(set)
    alike: dict[float, list[Profile]] = defaultdict(list)  # advice takes long, so ask only one
    for launch in launches.values():
        alike[launch.task_duration_us].append(launch)
    for first, *others in alike.values():
        advice = first.advice
        waiting = next((tip.where for tip in advice if tip.topic in _WAITING), None)
        for tip in advice:
            topics[tip.where].add(tip.topic)
        for launch in first, *others:
            _add_times(times, launch, waiting)
            _add_totals(totals, launch)
    lines = [
        LineCost(
            *at[:2],
            at.text.strip(),
            round(time, _DIGITS),
            _counters(totals[at]),
            sorted(topics[at]),
        )
        for at, time in sorted(times.items())
    ]
    durations = [each.task_duration_us for each in launches.values()]
    return KernelCost(name, list(launches), durations, _own([*launches.values()]), lines)


def _pipes_us(launch: Profile) -> list[float]:
    """Of the mean block, after its start-up."""
    scalar = max(0.0, launch.aiv_scalar_time_us - launch.analysis.startup_us)
    return [scalar, launch.aiv_vec_time_us, launch.aiv_mte2_time_us, launch.aiv_mte3_time_us]


def _add_times(times: dict[Position, float], launch: Profile, waiting: Position | None) -> None:
    """Where pipes overlap, each line has its own pipe's time, so that the others' do not move.

    The time for which even the busiest pipe is idle goes to the copy that is `waiting`, if any.
    """
    facts = launch.analysis
    fixed = facts.chip.launch_ns / 1000 + facts.startup_us
    shared = max(0.0, launch.task_duration_us - fixed)
    parts = [(shared, set(facts.lines))]
    if isinstance(facts.work, BlockWork):
        block = max(launch.aiv_time_us - facts.startup_us, 1e-9)
        pipes = [shared * each / block for each in _pipes_us(launch)]
        if waiting:
            times[waiting] += max(0.0, shared - max(pipes))
        copies = copy_lines(facts.work.record, ())
        loads, stores = ({c.where for c in copies if c.pipe == pipe} for pipe in ("mte2", "mte3"))
        computing = pipes[SCALAR] + pipes[VECTOR], facts.lines.keys() - loads - stores
        parts = [computing, (pipes[MTE2], loads), (pipes[MTE3], stores)]
    for time, lines in parts:
        shares = {where: max(0.0, float(facts.lines.get(where, 0))) for where in sorted(lines)}
        whole = sum(shares.values()) or 1
        for where, share in shares.items():
            times[where] += time * share / whole


def _add_totals(totals: dict[Position, Counter[str]], launch: Profile) -> None:
    work = launch.analysis.work
    threads = [work.counts] if isinstance(work, SimtWork) else []
    if isinstance(work, BlockWork):
        threads = [each.counts for each in work.record.threads]
        for group in work.record.groups:
            steps = work.record.traces[group[0]].steps
            for step in (each for each in steps if isinstance(each, Operation)):
                own = totals[step.where]
                if isinstance(step.cost, Transfer):
                    own["copies"] += len(group)
                    own["bytes"] += len(group) * step.cost.size
                    own["rows"] += len(group) * step.cost.rows
                    own["atomic_copies"] += len(group) * step.cost.is_atomic
                else:
                    own["calls" if step.pipe == VECTOR else "fetches"] += len(group)
    for counts in threads:
        for where, row in counts.lines.items():
            totals[where].update({metric.name: round(float(row[metric])) for metric in Metric})


def _counters(total: Counter[str]) -> dict[str, float]:
    """Those that are not zero."""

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


def _own(launches: Sequence[Profile]) -> dict[str, float]:
    """The counters of a kernel that belong to no line."""
    longest = max(launches, key=lambda each: each.task_duration_us)
    work = longest.analysis.work
    counters: dict[str, float] = {
        "launches": len(launches),
        "blocks": work.geometry.blocks,
        "stack_bytes": longest.stack_bytes or 0,
    }
    if isinstance(work, BlockWork):
        block = max(longest.aiv_time_us - longest.analysis.startup_us, 1e-9)
        counters["busy_pipes"] = round(sum(_pipes_us(longest)) / block, _DIGITS)
        sizes = (each.counts.geometry.threads for each in work.record.threads)
        return counters | {"threads": max(sizes, default=0)}
    return counters | {"threads": work.geometry.threads}
