"""Caveats name what a launch did that few measurements price. Each widens its range."""

from collections import Counter
from collections.abc import Sequence

from histostory.core.pipes import Operation, Transfer
from histostory.core.vector.schedule import VectorWork
from histostory.errors import Position
from histostory.timing.blocks import BlockRecord
from histostory.timing.counts import Counts, Metric
from histostory.timing.registers import Registers

WAITING = "Warps wait for each other in a loop, and that time is not modelled."
_NOTABLE = 0.2  # a smaller share of its kind of work earns no caveat
_SHORTEST_ROW = 64  # bytes, in any published launch


def thread_caveats(counts: Counts, registers: Registers, guesses: Sequence[Position]) -> list[str]:
    guessed = ", ".join(where.place for where in guesses if where in counts.lines)
    caveats = {
        "Its spills are an estimate, priced by few launches.": registers.spilled,
        f"No measurement prices the routine or the 64-bit division at {guessed}.": guessed,
        "A sine's slow path is priced by one published launch.": counts.total[Metric.SLOW_PATHS],
        "No published launch keeps an array on the stack.": registers.array_bytes,
        "No measurement prices atomics on 2-byte elements.": counts.total[Metric.NARROW_ATOMICS],
    }
    return [text for text, applies in caveats.items() if applies]


def pipe_caveats(record: BlockRecord) -> list[str]:
    steps = Counter(step for group in record.groups for step in record.traces[group[0]].steps)
    operations = [(step, times) for step, times in steps.items() if type(step) is Operation]
    caveats = []
    if record.counts_accesses:
        caveats += [
            "MTE+Scalar is priced by one published launch, and its arithmetic is not counted."
        ]

    vector_cycles = 0.0
    guessed = Counter[str]()
    rows = short_rows = 0
    for (_, name, _, cost), times in operations:
        if isinstance(cost, VectorWork):
            vector_cycles += times * cost.cycles
            if not cost.is_published:
                guessed[name] += round(times * cost.cycles)
        elif isinstance(cost, Transfer):
            rows += times * cost.rows
            if cost.rows > 1 and cost.size < _SHORTEST_ROW * cost.rows:
                short_rows += times * cost.rows

    if guessed.total() > _NOTABLE * vector_cycles:
        caveats += [f"No rate is published for what {', '.join(sorted(+guessed))} does."]
    if short_rows > _NOTABLE * rows:
        caveats += [f"No measurement prices copies whose rows are below {_SHORTEST_ROW} B."]
    return caveats
