"""A launch's predicted profile: msprof's figures, and the analysis behind them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from histostory.chips.chip import Chip
from histostory.errors import KernelWarning, Position
from histostory.ir.types import Array
from histostory.simt.lanes import Geometry
from histostory.timing.registers import Registers

SATURATED = 0.6  # a unit that is busy for this share of the time bounds the kernel


class Advice(NamedTuple):
    topic: str
    where: Position
    text: str


@dataclass(frozen=True)
class Work(ABC):
    """What a launch did on either machine: all that a prediction needs besides the chip."""

    name: str
    where: Position
    geometry: Geometry
    # Both are None for a kernel without threads.
    launch_bounds: int | None
    registers: Registers | None

    @abstractmethod
    def predict(self, chip: Chip) -> "Profile": ...

    @abstractmethod
    def advise(self, profile: "Profile") -> Iterator[Advice]: ...


class Timeline(NamedTuple):
    """Busy spans in µs, each in a row."""

    title: str
    rows: Sequence[str] | int  # their names, or for cores their number
    row: Array
    start: Array
    end: Array


class LineCounters(NamedTuple):
    """Over all of a line's instructions. A counter that does not apply is None."""

    active_lanes: float  # from 0 to 1
    sectors_per_request: float | None
    bank_conflicts: float | None
    atomic_lanes: float | None


@dataclass(frozen=True)
class Analysis:
    work: Work
    chip: Chip
    limited_by: str
    busy: Mapping[str, float]  # per unit, the share of a block's time
    states: Mapping[str, float]  # the mean number of a block's warps in each state
    lines: Mapping[Position, float]  # shares of the blocks' time after their start-up
    counters: Mapping[Position, LineCounters]
    startup_us: float  # of the mean block
    timeline: Timeline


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
    # For this package's reports. It changes with the model, so it is not part of the API.
    analysis: Analysis = field(repr=False, compare=False)
    warnings: list[KernelWarning] = field(default_factory=list, repr=False, compare=False)


PROFILE_KEYS = tuple(key.name for key in fields(Profile) if key.repr)


def summarize(
    analysis: Analysis,
    end: float,
    blocks: Array,
    pipes: Mapping[str, float],
    reads: float,
    misses: float,
) -> Profile:
    """From cycles: the last block's `end`, each block's time, each pipe's mean busy time."""
    chip, registers, mean = analysis.chip, analysis.work.registers, float(blocks.mean())
    figures: dict[str, Any] = {}
    for pipe in "vec", "scalar", "mte2", "mte3":
        figures[f"aiv_{pipe}_time_us"] = pipes.get(pipe, 0.0) / chip.clock_mhz
        figures[f"aiv_{pipe}_ratio"] = min(1.0, pipes.get(pipe, 0.0) / mean)
    # Every core reads the code and the arguments, and all but the first find them in L2.
    reads += chip.startup_sectors * min(len(blocks), chip.cores)
    return Profile(
        task_duration_us=float(end) / chip.clock_mhz + chip.launch_ns / 1000,
        aiv_time_us=mean / chip.clock_mhz,
        aiv_total_cycles=round(float(blocks.sum())),
        l2_hit_rate=max(0.0, 1 - (misses + chip.startup_sectors) / reads),
        bound=max(pipes, key=pipes.__getitem__).replace("vec", "vector"),
        registers=registers.used if registers else None,
        stack_bytes=registers.stack_bytes if registers else None,
        analysis=analysis,
        **figures,
    )
