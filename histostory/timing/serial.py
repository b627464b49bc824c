"""The time of an MTE+Scalar launch: each block's trace, replayed on four independent pipes."""

from collections import Counter, defaultdict

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.ir.types import ceil_div
from histostory.mte.pipes import MTE2, MTE3, PIPES, SCALAR, VECTOR, Operation, Trace, Wait
from histostory.timing import dispatch
from histostory.timing.profile import Analysis, Profile, Timeline, Work, summarize

PIPE_NAMES = {SCALAR: "Scalar", VECTOR: "Vector", MTE2: "MTE2", MTE3: "MTE3"}
_KEYS = {SCALAR: "scalar", VECTOR: "vec", MTE2: "mte2", MTE3: "mte3"}


class _Costs:
    """An operation's cycles, given what the other blocks ask of GM."""

    def __init__(self, traces: list[Trace], chip: Chip) -> None:
        self.chip = chip
        steps = [[s for s in trace.steps if isinstance(s, Operation)] for trace in traces]
        self.cores = min(chip.cores, sum(any(op.sectors for op in ops) for ops in steps))
        reads = [op.sectors for ops in steps for op in ops if op.pipe == MTE2]
        self.reads, self.misses = sum(map(len, reads)), _covered(reads)
        adds = [[op.sectors for op in ops if op.atomic] for ops in steps]
        busiest = max(
            Counter(s for spans in adds for span in spans for s in span).values(), default=0
        )
        # Each atomic copy waits its share of the rounds at the busiest sector.
        rounds = ceil_div(sum(map(bool, adds)), chip.cores)
        self.queue = max(1.0, busiest / max(1, rounds * max(map(len, adds))))

    def __call__(self, op: Operation) -> float:
        chip = self.chip
        if op.pipe == VECTOR:
            row = chip.architecture.banks * chip.architecture.bank_bytes
            return chip.ub_latency_cycles + op.size / row * chip.ub_pass_cycles
        missing = self.misses / self.reads if op.pipe == MTE2 else 0.0
        latency = missing * chip.gm_latency_cycles + (1 - missing) * chip.l2_latency_cycles
        bandwidths = (
            missing * chip.sector_cycles(chip.gm_gb_per_s),
            chip.sector_cycles(chip.l2_gb_per_s),
        )
        moving = len(op.sectors) * max(chip.ub_pass_cycles, self.cores * max(bandwidths))
        return latency + moving + op.atomic * self.queue * chip.cycles(chip.atomic_add_ns)


def _covered(spans: list[range]) -> int:
    total = reach = 0
    for span in sorted(spans, key=lambda span: span.start):
        total += max(0, span.stop - max(span.start, reach))
        reach = max(reach, span.stop)
    return total


def _replay(
    trace: Trace, costs: _Costs, startup: float
) -> list[tuple[str, float, float, Position | None]]:
    """Every busy span of every pipe, and the line of the operation behind it."""
    free = dict.fromkeys(PIPES, startup)
    ends: dict[str, list[float]] = {pipe: [0.0] for pipe in PIPES}
    spans: list[tuple[str, float, float, Position | None]] = [(SCALAR, 0.0, startup, None)]

    def occupy(pipe: str, cycles: float, where: Position | None) -> None:
        start = max(free[pipe], free[SCALAR])
        free[pipe] = start + cycles
        spans.append((pipe, start, free[pipe], where))

    for step in trace.steps:
        if isinstance(step, int):
            occupy(SCALAR, step * costs.chip.scalar_access_cycles, None)
        elif isinstance(step, Wait):
            free[step.pipe] = max([free[step.pipe], *(ends[p][n] for p, n in step.until.items())])
        else:
            occupy(SCALAR, costs.chip.scalar_access_cycles, step.where)
            occupy(step.pipe, costs(step), step.where)
            ends[step.pipe].append(free[step.pipe])
    return spans


def predict_serial(work: Work, traces: list[Trace], chip: Chip) -> Profile:
    costs, startup = _Costs(traces, chip), dispatch.startup(len(traces), chip)
    durations, busy = np.zeros(len(traces)), dict.fromkeys(PIPES, 0.0)
    lines: dict[Position, float] = defaultdict(float)
    for block in reversed(range(len(traces))):  # ending with block 0, which the timeline shows
        spans = _replay(traces[block], costs, float(startup[block]))
        durations[block] = max(end for _, _, end, _ in spans)
        for pipe, start, end, where in spans:
            busy[pipe] += (end - start) / len(traces)
            if where:
                lines[where] += end - start
        for where, accesses in traces[block].lines.items():
            lines[where] += accesses * chip.scalar_access_cycles
    _, starts = dispatch.schedule(durations, chip)
    rows, begun, ended = np.array([(PIPES.index(pipe), a, b) for pipe, a, b, _ in spans]).T
    everything = sum(lines.values())
    shares = {PIPE_NAMES[pipe]: cycles / float(durations.mean()) for pipe, cycles in busy.items()}
    times = begun / chip.clock_mhz, ended / chip.clock_mhz
    facts = Analysis(
        work,
        chip,
        limited_by=max(shares, key=shares.__getitem__),
        busy=shares,
        states={},
        lines={where: cycles / everything for where, cycles in lines.items()},
        counters={},
        causes={"core": busy[SCALAR] - startup.mean(), "memory": durations.mean() - busy[SCALAR]},
        caveats=work.caveats(),
        contention=0,
        block_us=(durations - startup) / chip.clock_mhz,
        startup_us=float(startup.mean()) / chip.clock_mhz,
        timeline=Timeline("the pipes of block 0", list(shares), rows.astype(int), *times),
    )
    pipes = {_KEYS[pipe]: cycles for pipe, cycles in busy.items()}
    end = float((starts + durations).max())
    return summarize(facts, end, durations, pipes, costs.reads, costs.misses)
