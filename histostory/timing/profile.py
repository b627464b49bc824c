"""A launch's predicted profile: msprof's figures, and the analysis behind them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeVar

from histostory.chips.chip import Chip
from histostory.errors import KernelWarning, Position
from histostory.ir.nodes import Unrolling
from histostory.ir.types import Array, ceil_div
from histostory.simt.lanes import Geometry
from histostory.timing.registers import Registers

SATURATED = 0.6  # a unit that is busy for this share of the time bounds the kernel
_PIPES = "vec", "scalar", "mte2", "mte3"
_Key = TypeVar("_Key")


class Advice(NamedTuple):
    topic: str
    where: Position
    message: str

    @property
    def file(self) -> str:
        return self.where.file

    @property
    def line(self) -> int:
        return self.where.line


@dataclass(frozen=True)
class Work(ABC):
    """What a launch did on either machine: all that a prediction needs besides the chip."""

    name: str
    where: Position
    geometry: Geometry
    # Both are None for a kernel without threads.
    launch_bounds: int | None
    registers: Registers | None
    unrolled: Mapping[Position, Unrolling] = field(default_factory=dict, kw_only=True)
    # The bytes that the kernel's accesses and copies ask of GM, over all blocks.
    read_bytes: int = field(default=0, kw_only=True)
    written_bytes: int = field(default=0, kw_only=True)

    @abstractmethod
    def predict(self, chip: Chip) -> "Profile": ...

    @abstractmethod
    def caveats(self) -> list[str]:
        """Returns the reasons why its prediction is less certain than the model's usual one."""

    @abstractmethod
    def advise(self, profile: "Profile") -> Iterator[Advice]: ...


class Timeline(NamedTuple):
    """Busy spans in µs, each in a row."""

    title: str
    rows: Sequence[str] | int  # the rows' names, or the number of cores
    row: Array
    start: Array
    end: Array
    layers: int = 1  # blocks that a core holds at once; then `row` is `layer * cores + core`


class PipeSpan(NamedTuple):
    """An operation of block 0. Times count from that block's start."""

    pipe: str  # named as in `Profile.bound`
    name: str
    file: str
    line: int
    start_us: float
    end_us: float


class LineCounters(NamedTuple):
    """The counters of all of a line's instructions. One that does not apply is None."""

    active_lanes: float  # from 0 to 1
    sectors_per_request: float | None
    bank_conflicts: float | None
    atomic_lanes: float | None


class LineProfile(NamedTuple):
    file: str
    line: int
    time_share: float
    # As in `LineCounters`.
    active_lanes: float | None = None
    sectors_per_request: float | None = None
    bank_conflicts: float | None = None
    atomic_lanes: float | None = None


@dataclass(frozen=True)
class Analysis:
    """The evidence behind one launch's `Profile`, for the reports and the advice."""

    work: Work
    chip: Chip
    limited_by: str
    busy: Mapping[str, float]  # per unit, the share of a block's time
    states: Mapping[str, float]  # the mean number of a block's warps in each state
    lines: Mapping[Position, float]  # shares of the blocks' time after their start-up
    counters: Mapping[Position, LineCounters]
    # The cycles of the core that ends last, by cause. The rest of the time is the launch's own.
    causes: Mapping[str, float]
    caveats: Sequence[str]
    contention: float  # the share of the time for which one sector serves GM atomics
    block_us: Array  # each block's time after its start-up
    startup_us: float  # of the mean block
    timeline: Timeline
    operations: Sequence[PipeSpan]
    per_core: int = 1  # blocks that a core has room for
    flops: float = 0
    gm_bytes: float = 0  # read from GM or written to it

    @property
    def block_slots(self) -> int:
        """The blocks that the chip has room for."""
        return self.chip.cores * self.per_core

    @property
    def resident_blocks(self) -> int:
        """The most blocks that a core holds at once in this launch."""
        return min(self.per_core, ceil_div(self.work.geometry.blocks, self.chip.cores))


class Roofline(NamedTuple):
    flops_per_byte: float
    gflops: float  # predicted
    roof_gflops: float  # the most at that intensity
    peak_gflops: float


@dataclass(frozen=True)
class Profile:
    """Every time is predicted, in µs. Ratios and rates are 0 to 1."""

    task_duration_us: float
    aiv_time_us: float
    aiv_total_cycles: int
    aiv_vec_time_us: float
    aiv_vec_ratio: float
    aiv_scalar_time_us: float
    aiv_scalar_ratio: float
    aiv_mte2_time_us: float
    aiv_mte2_ratio: float
    aiv_mte3_time_us: float
    aiv_mte3_ratio: float
    l2_hit_rate: float
    bound: str
    registers: int | None
    stack_bytes: int | None
    # The range that should hold the chip's time four times in five.
    task_duration_low_us: float
    task_duration_high_us: float
    occupancy: float | None  # the warps that a core has room for, over the most that it can hold
    # What the kernel's own accesses and copies ask for, over all blocks.
    gm_read_bytes: int
    gm_write_bytes: int
    # For this package's reports. It changes with the model, so it is not part of the API.
    analysis: Analysis = field(repr=False, compare=False)
    warnings: list[KernelWarning] = field(default_factory=list, repr=False, compare=False)
    # The launches that it is the sum of, if several. `analysis` is then the longest one's.
    parts: Sequence["Profile"] = field(default=(), repr=False, compare=False)
    l2_reads: float = field(default=0, repr=False, compare=False)

    @property
    def launches(self) -> Sequence["Profile"]:
        return self.parts or [self]

    @property
    def caveats(self) -> list[str]:
        """The reasons why its range is wider than usual."""
        texts = {text: None for each in self.launches for text in each.analysis.caveats}
        return list(map(self.analysis.chip.architecture.wording, texts))

    @property
    def timeline(self) -> list[PipeSpan]:
        """The pipes' operations in block 0, in order of their start, launch after launch."""
        spans = []
        began = 0.0
        for launch in self.launches:
            for each in sorted(launch.analysis.operations, key=lambda each: each.start_us):
                spans.append(
                    each._replace(start_us=began + each.start_us, end_us=began + each.end_us)
                )
            began += launch.task_duration_us
        return spans

    @property
    def roofline(self) -> Roofline | None:
        """Its point on the roofline; None unless it computes with floats and moves bytes in GM."""
        chip = self.analysis.chip
        flops = sum(each.analysis.flops for each in self.launches)
        moved = sum(each.analysis.gm_bytes for each in self.launches)
        if not flops or not moved:
            return None
        roof = min(chip.peak_gflops, flops / moved * chip.gm_gb_per_s)
        return Roofline(flops / moved, flops / self.task_duration_us / 1000, roof, chip.peak_gflops)

    @property
    def unrolled(self) -> dict[Position, Unrolling]:
        """The loops that our compiler unrolled, as the vendor's probably does."""
        return {k: v for each in self.launches for k, v in each.analysis.work.unrolled.items()}

    @property
    def limited_by(self) -> str:
        return self.analysis.limited_by

    @property
    def bound_in_words(self) -> str:
        """`bound` and `limited_by` as every table prints them, such as "vector: memory"."""
        if self.analysis.chip.architecture.profiler != "msprof":
            return self.limited_by
        longest = max(self.launches, key=lambda each: each.task_duration_us)
        is_a_pipe = self.limited_by.lower() in ("vector", *_PIPES)
        if is_a_pipe or longest.bound != self.bound:
            return self.bound
        return f"{self.bound}: {self.limited_by}"

    @property
    def busy(self) -> dict[str, float]:
        """The share of a block's time for which each unit is busy."""
        reword = self.analysis.chip.architecture.wording
        shares = self._weighted_mean(lambda analysis: analysis.busy)
        return {reword(unit): share for unit, share in shares.items()}

    @property
    def warp_states(self) -> dict[str, float]:
        """The share of the warps' cycles in each state."""
        return _shares(self._weighted_mean(lambda analysis: _shares(analysis.states)))

    @property
    def lines(self) -> list[LineProfile]:
        longest_last = sorted(self.launches, key=lambda each: each.task_duration_us)
        counters = {k: v for each in longest_last for k, v in each.analysis.counters.items()}
        shares = sorted(self._weighted_mean(lambda analysis: analysis.lines).items())
        return [LineProfile(at.file, at.line, share, *counters.get(at, ())) for at, share in shares]

    @property
    def advice(self) -> list[Advice]:
        reword = self.analysis.chip.architecture.wording
        tips = {tip: None for each in self.launches for tip in each.analysis.work.advise(each)}
        texts = (reword(tip.message) for tip in tips)  # "UB" may have become "shared memory"
        return [tip._replace(message=t[0].upper() + t[1:]) for tip, t in zip(tips, texts)]

    def _weighted_mean(
        self, figures: Callable[[Analysis], Mapping[_Key, float]]
    ) -> dict[_Key, float]:
        """Averages the figures over its launches, weighting each launch by its time."""
        mean: dict[_Key, float] = {}
        for each in self.launches:
            weight = each.task_duration_us / self.task_duration_us
            for key, figure in figures(each.analysis).items():
                mean[key] = mean.get(key, 0.0) + float(figure) * weight
        return mean


def _shares(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {key: max(0.0, amount / total) for key, amount in amounts.items()} if total else {}


PROFILE_KEYS = tuple(key.name for key in fields(Profile) if key.repr)


def sum_launches(launches: Sequence[Profile]) -> Profile:
    """Sums up consecutive launches. Times add, and the registers and the stack are the largest."""
    if len(launches) == 1:
        return launches[0]
    endings = "_us", "cycles", "reads", "read_bytes", "write_bytes"
    sums = [key for key in (*PROFILE_KEYS, "l2_reads") if key.endswith(endings)]
    figures: dict[str, Any] = {key: sum(getattr(each, key) for each in launches) for key in sums}
    pipes = {pipe: figures[f"aiv_{pipe}_time_us"] for pipe in _PIPES}
    for pipe, time in pipes.items():
        figures[f"aiv_{pipe}_ratio"] = min(1.0, time / figures["aiv_time_us"])
    for key in "registers", "stack_bytes":
        known = (getattr(each, key) for each in launches if each.registers is not None)
        figures[key] = max(known, default=None)
    l2_hits = sum(each.l2_hit_rate * each.l2_reads for each in launches)
    return replace(
        max(launches, key=lambda each: each.task_duration_us),
        l2_hit_rate=l2_hits / figures["l2_reads"],
        bound=_busiest_pipe(pipes),
        warnings=list({warning: None for each in launches for warning in each.warnings}),
        parts=launches,
        **figures,
    )


def are_too_close(a: Profile, b: Profile) -> bool:
    """Whether the chip might rank them the other way.

    Variants share most of their error, so the limit is a third of the mean distance to a range's
    end.
    """
    widths = (math.log(each.task_duration_high_us / each.task_duration_us) for each in (a, b))
    return abs(math.log(a.task_duration_us / b.task_duration_us)) < sum(widths) / 6


def _busiest_pipe(pipes: Mapping[str, float]) -> str:
    return max(pipes, key=pipes.__getitem__).replace("vec", "vector")


def summarize(
    analysis: Analysis,
    end: float,
    blocks: Array,
    pipes: Mapping[str, float],
    reads: float,
    misses: float,
) -> Profile:
    """Builds the profile. `end`, each block's time and each pipe's mean busy time are in cycles."""
    chip = analysis.chip
    registers = analysis.work.registers
    mean = float(blocks.mean())
    figures: dict[str, Any] = {}
    for pipe in _PIPES:
        figures[f"aiv_{pipe}_time_us"] = pipes.get(pipe, 0.0) / chip.clock_mhz
        figures[f"aiv_{pipe}_ratio"] = min(1.0, pipes.get(pipe, 0.0) / mean)
    # Every core reads the code and the arguments, and all but the first find them in L2.
    reads += chip.startup_sectors * min(len(blocks), chip.cores)
    time = float(end) / chip.clock_mhz + chip.launch_ns / 1000
    factor = _range_factor(cause_shares(analysis.causes, time, chip), len(analysis.caveats), chip)
    resident_warps = analysis.per_core * analysis.work.geometry.warps
    return Profile(
        task_duration_us=time,
        task_duration_low_us=time / factor,
        task_duration_high_us=time * factor,
        aiv_time_us=mean / chip.clock_mhz,
        aiv_total_cycles=round(float(blocks.sum())),
        l2_hit_rate=max(0.0, 1 - (misses + chip.startup_sectors) / reads),
        bound=_busiest_pipe(pipes),
        l2_reads=reads,
        occupancy=resident_warps / chip.architecture.most_warps if registers else None,
        registers=registers.used if registers else None,
        stack_bytes=registers.stack_bytes if registers else None,
        gm_read_bytes=analysis.work.read_bytes,
        gm_write_bytes=analysis.work.written_bytes,
        analysis=analysis,
        **figures,
    )


# The range of a prediction comes from the errors on left-out launches with the same causes.
CAUSES = "launch", "core", "memory", "atomics"
_WIDENING = 1.4  # each caveat makes the range this much wider
_MOST_CAVEATS = 3  # further ones do not widen it


def cause_shares(cycles: Mapping[str, float], time_us: float, chip: Chip) -> dict[str, float]:
    """Returns each cause's share of the Task Duration. The rest goes to the launch itself."""
    whole = max(time_us * chip.clock_mhz, sum(cycles.values()))
    shares = {cause: max(0.0, cycles.get(cause, 0)) / whole for cause in CAUSES}
    return shares | {"launch": max(0.0, 1 - sum(shares.values()))}


def widening(caveats: int) -> float:
    return _WIDENING ** min(caveats, _MOST_CAVEATS)


def _range_factor(shares: Mapping[str, float], caveats: int, chip: Chip) -> float:
    """Returns the factor between a prediction and either end of its range."""
    error = sum(share * getattr(chip, f"{cause}_error") for cause, share in shares.items())
    return math.exp(min(error * widening(caveats), 100))
