"""The traces that a block would leave if its kernel were changed. No prices are in here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from histostory.core.pipes import (
    MTE2,
    MTE3,
    PIPES,
    REMOTE,
    SCALAR,
    VECTOR,
    Arrival,
    Clock,
    Operation,
    Step,
    Transfer,
    Wait,
)
from histostory.core.scalar import ThreadCallCost
from histostory.core.vector.schedule import VectorWork
from histostory.errors import Position
from histostory.ir.types import ceil_div
from histostory.timing.blocks import BlockRecord


class CallSite(NamedTuple):
    """A call in the source."""

    pipe: int
    name: str
    where: Position


# Turns a block's steps into those of the changed kernel.
Rewrite: TypeAlias = Callable[[Sequence[Step]], list[Step]]

FEWEST_TILES = 4  # a loop needs this many for its pipes to overlap for most of its time
# Up to this much Scalar work before an operation counts as its set-up, and is removed with it.
_SETUP_INSTRUCTIONS = 150
_SETUP_ACCESSES = 4


def site_of(operation: Operation) -> CallSite:
    return CallSite(operation.pipe, operation.name, operation.where)


def operations_of(steps: Sequence[Step]) -> list[Operation]:
    return [step for step in steps if isinstance(step, Operation)]


def setup_work_limit(record: BlockRecord) -> int:
    return _SETUP_ACCESSES if record.counts_accesses else _SETUP_INSTRUCTIONS


def rewrite_record(record: BlockRecord, rewrite: Rewrite) -> BlockRecord:
    traces = list(record.traces)
    for group in record.groups:
        old = traces[group[0]].steps
        steps = rewrite(old)
        before = _count_thread_calls(old)
        after = _count_thread_calls(steps)
        for block in group:
            trace = traces[block]
            # A function keeps its time. If its calls have changed, they share that evenly.
            work = trace.thread_work if before == after else [1.0] * after
            traces[block] = replace(trace, steps=steps, thread_work=work)
    return record._replace(traces=traces)


def _count_thread_calls(steps: Sequence[Step]) -> int:
    return sum(isinstance(each.cost, ThreadCallCost) for each in operations_of(steps))


def map_operations(steps: Sequence[Step], change: Callable[[Operation], Operation]) -> list[Step]:
    changed = {each: change(each) for each in set(operations_of(steps))}
    return [changed[step] if isinstance(step, Operation) else step for step in steps]


def scale_operation(operation: Operation, factor: float, sector: int) -> Operation:
    """Returns the same call on `factor` times the data."""
    cost = operation.cost
    if isinstance(cost, VectorWork):
        return operation._replace(cost=_scale_work(cost, factor))
    if not isinstance(cost, Transfer):
        return operation
    size = max(1, round(cost.size * factor))
    if cost.rows == 1:
        return operation._replace(cost=cost._replace(size=size, sectors=ceil_div(size, sector)))
    rows, sectors = (max(1, round(each * factor)) for each in (cost.rows, cost.sectors))
    return operation._replace(cost=cost._replace(size=size, rows=rows, sectors=sectors))


def _scale_work(work: VectorWork, factor: float) -> VectorWork:
    return work._replace(
        cycles=work.cycles * factor,
        dispatch_cycles=work.dispatch_cycles * factor,
        access_cycles=work.access_cycles * factor,
        barriers=round(work.barriers * factor),
        conflicts=round(work.conflicts * factor),
        divisions=round(work.divisions * factor),
    )


def _substitute(
    steps: Sequence[Step], substitutes: Sequence[Sequence[Operation]], setup_work: int
) -> list[Step]:
    """Replaces each operation with none, one or several, and renumbers the vector clocks."""
    numbers = [[0] for _ in PIPES]  # [pipe][an operation's old number] -> its new number
    result: list[Step] = []
    pending: list[Step] = []  # since the last operation

    def renumber(clock: Clock) -> Clock:
        vector, mte2, mte3 = (numbers[pipe][clock[pipe]] for pipe in (VECTOR, MTE2, MTE3))
        return clock[REMOTE], vector, mte2, mte3

    remaining = iter(substitutes)
    for step in steps:
        if isinstance(step, Operation):
            new = next(remaining)
            if not new:
                scalar_work = sum(each for each in pending if isinstance(each, int))
                if scalar_work <= setup_work:
                    pending = [each for each in pending if not isinstance(each, int)]
            result += *pending, *new
            pending = []
            numbers[step.pipe].append(numbers[step.pipe][-1] + len(new))
        elif isinstance(step, Wait):
            pending.append(Wait(step.pipe, renumber(step.until)))
        elif isinstance(step, Arrival):
            pending.append(step._replace(after=renumber(step.after)))
        else:
            pending.append(step)
    return result + pending


def count_tiles(operations: Sequence[Operation]) -> int:
    """Returns the iterations of the outermost loop that copies, or 0 if there is none."""
    counts = Counter(site_of(each) for each in operations if isinstance(each.cost, Transfer))
    return min((count for count in counts.values() if count >= FEWEST_TILES), default=0)


def with_larger_tiles(
    steps: Sequence[Step], factor: int, sector: int, setup_work: int
) -> list[Step]:
    """Keeps the first 1 / `factor` of the loop's iterations, and has them do all the work."""
    operations = operations_of(steps)
    tiles = count_tiles(operations)
    if not tiles:
        return list(steps)
    counts = Counter(map(site_of, operations))
    seen = Counter[CallSite]()
    substitutes: list[list[Operation]] = []
    for operation in operations:
        site = site_of(operation)
        count = counts[site]
        remaining = ceil_div(count, factor)
        seen[site] += 1
        if count < tiles - 1 or operation.pipe == SCALAR:  # a larger tile saves none of these
            substitutes.append([operation])
        elif seen[site] > remaining:
            substitutes.append([])
        elif count >= 2 * tiles:  # it is in an inner loop, which gets more iterations
            substitutes.append([operation] * min(factor, count - (seen[site] - 1) * factor))
        else:
            substitutes.append([scale_operation(operation, count / remaining, sector)])
    return _substitute(steps, substitutes, setup_work)


def _find_runs(operations: Sequence[Operation], sites: Collection[CallSite]) -> Iterator[list[int]]:
    """Yields the indices of each run: one site's calls with no work for another pipe between."""
    runs: dict[CallSite, list[int]] = defaultdict(list)
    pipe = SCALAR
    for index, operation in enumerate(operations):
        if operation.pipe not in (pipe, SCALAR):
            yield from runs.values()
            runs = defaultdict(list)
            pipe = operation.pipe
        if site_of(operation) in sites:
            runs[site_of(operation)].append(index)
    yield from runs.values()


def longest_runs(
    operations: Sequence[Operation], sites: Collection[CallSite]
) -> dict[CallSite, int]:
    """Returns the length of each site's longest run, where that is more than one call."""
    longest: dict[CallSite, int] = {}
    for run in _find_runs(operations, sites):
        site = site_of(operations[run[0]])
        longest[site] = max(longest.get(site, 0), len(run))
    return {site: length for site, length in longest.items() if length > 1}


def with_calls_merged(
    steps: Sequence[Step],
    sites: Collection[CallSite],
    merge: Callable[[list[Operation]], Operation],
    setup_work: int,
) -> list[Step]:
    """Makes the first call of each run do the work of the whole run."""
    operations = operations_of(steps)
    substitutes = [[each] for each in operations]
    for first, *others in _find_runs(operations, sites):
        substitutes[first] = [merge([operations[index] for index in (first, *others)])]
        for index in others:
            substitutes[index] = []
    return _substitute(steps, substitutes, setup_work)


def split_into_tiles(steps: Sequence[Step], tiles: int, sector: int) -> list[Step]:
    """Repeats the block's work `tiles` times, each on a part of the data with its own buffers."""
    end = max((n + 1 for n, step in enumerate(steps) if isinstance(step, Operation)), default=0)
    part = map_operations(
        steps[:end], lambda operation: scale_operation(operation, 1 / tiles, sector)
    )
    issued = Counter(each.pipe for each in operations_of(part))

    def shift(wait: Wait, tile: int) -> Wait:
        vector, mte2, mte3 = (
            wait.until[pipe] + tile * issued[pipe] if wait.until[pipe] else 0
            for pipe in (VECTOR, MTE2, MTE3)
        )
        return Wait(wait.pipe, (wait.until[REMOTE], vector, mte2, mte3))

    result: list[Step] = []
    for tile in range(tiles):
        result += (shift(step, tile) if isinstance(step, Wait) else step for step in part)
    return result + [step for step in steps[end:] if isinstance(step, int)]


# These map a waiting pipe to the pipes for which its waits move back by one tile.
# With a second buffer, a pipe need not wait for the later stages to finish the previous tile.
SECOND_BUFFER = {MTE2: (VECTOR, MTE2, MTE3), VECTOR: (MTE3,), MTE3: (MTE3,), SCALAR: ()}
# If each tile is also fetched an iteration ahead, no pipe waits for the newest copy.
FETCHING_AHEAD = SECOND_BUFFER | dict.fromkeys((VECTOR, MTE3, SCALAR), (MTE2, MTE3))


def with_waits_relaxed(steps: Sequence[Step], relaxed: dict[int, tuple[int, ...]]) -> list[Step]:
    """Turns a wait for an operation into a wait for what the same line did a tile earlier."""
    operations = operations_of(steps)
    waits = [step for step in steps if isinstance(step, Wait)]
    earlier: dict[tuple[int, int], int] = {}  # (pipe, number) -> the number to wait for instead

    for pipe in VECTOR, MTE2, MTE3:
        on_pipe = [each for each in operations if each.pipe == pipe]
        awaited = {wait.until[pipe] for wait in waits if pipe in relaxed[wait.pipe]} - {0}
        by_site: dict[CallSite, list[int]] = defaultdict(list)
        for number in sorted(awaited):
            by_site[site_of(on_pipe[number - 1])].append(number)
        for numbers in by_site.values():
            if len(numbers) > 1:
                earlier |= {(pipe, new): old for old, new in zip([0, *numbers], numbers)}

    def relax(wait: Wait) -> Wait:
        until = list(wait.until)
        for pipe in relaxed[wait.pipe]:
            until[pipe] = earlier.get((pipe, until[pipe]), until[pipe])
        return Wait(wait.pipe, (until[REMOTE], until[VECTOR], until[MTE2], until[MTE3]))

    return [relax(step) if isinstance(step, Wait) else step for step in steps]
