"""A launch's predicted profile: msprof's figures, and the evidence behind them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from histostory.chip import Chip
from histostory.compiler.registers import Registers
from histostory.compiler.types import Array
from histostory.device.counts import Counts
from histostory.device.lanes import Geometry
from histostory.device.pipes import Trace
from histostory.errors import Position


@dataclass(frozen=True)
class SimtWork:
    counts: Counts
    launch_bounds: int
    registers: Registers


@dataclass(frozen=True)
class Recording:
    """What a launch did: all that a prediction needs besides the chip."""

    name: str
    where: Position
    geometry: Geometry
    work: SimtWork | list[Trace]


class Timeline(NamedTuple):
    """Busy spans in µs. A row is a core, or for MTE+Scalar an index into `PIPES`."""

    row: Array
    start: Array
    end: Array


@dataclass(frozen=True)
class Evidence:
    recording: Recording
    chip: Chip
    busy: Mapping[str, float]  # per unit, the share of a block's time
    states: Mapping[str, float]  # the mean number of a block's warps in each state
    lines: Mapping[Position, float]  # shares of the blocks' time after their start-up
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
    _evidence: Evidence = field(repr=False, compare=False)


PROFILE_KEYS = tuple(key.name for key in fields(Profile) if key.repr)


def evidence(profile: Profile) -> Evidence:
    """For this package's reports. It is not part of the API."""
    return profile._evidence


def summarize(
    facts: Evidence,
    end: float,
    blocks: Array,
    pipes: Mapping[str, float],
    reads: float,
    misses: float,
) -> Profile:
    """From cycles: the last block's `end`, each block's time, each pipe's mean busy time."""
    chip, work, mean = facts.chip, facts.recording.work, float(blocks.mean())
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
        registers=work.registers.used if isinstance(work, SimtWork) else None,
        stack_bytes=work.registers.stack_bytes if isinstance(work, SimtWork) else None,
        _evidence=facts,
        **figures,
    )
