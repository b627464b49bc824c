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


# From a block's steps to those of the changed kernel.
Rewrite: TypeAlias = Callable[[Sequence[Step]], list[Step]]

FEWEST_TILES = 4  # of a loop whose pipes can overlap for most of its time
# So much of Scalar's work before an operation is taken to prepare it, and goes if the operation
# goes.
_PREPARING_INSTRUCTIONS = 150
_PREPARING_ACCESSES = 4


def site_of(operation: Operation) -> CallSite:
    return CallSite(operation.pipe, operation.name, operation.where)


def operations_of(steps: Sequence[Step]) -> list[Operation]:
    return [step for step in steps if isinstance(step, Operation)]


def preparing_work(record: BlockRecord) -> int:
    return _PREPARING_ACCESSES if record.counts_accesses else _PREPARING_INSTRUCTIONS


def rewritten(record: BlockRecord, rewrite: Rewrite) -> BlockRecord:
    traces = list(record.traces)
    for group in record.groups:
        old = traces[group[0]].steps
        steps = rewrite(old)
        before = _calls_of_threads(old)
        after = _calls_of_threads(steps)
        for block in group:
            trace = traces[block]
            # A function keeps its time. If its calls have changed, they share that evenly.
            work = trace.thread_work if before == after else [1.0] * after
            traces[block] = replace(trace, steps=steps, thread_work=work)
    return record._replace(traces=traces)


def _calls_of_threads(steps: Sequence[Step]) -> int:
    return sum(isinstance(each.cost, ThreadCallCost) for each in operations_of(steps))


def repriced(steps: Sequence[Step], change: Callable[[Operation], Operation]) -> list[Step]:
    changed = {each: change(each) for each in set(operations_of(steps))}
    return [changed[step] if isinstance(step, Operation) else step for step in steps]


def scaled(operation: Operation, factor: float, sector: int) -> Operation:
    """The same call on so many times the data."""
    cost = operation.cost
    if isinstance(cost, VectorWork):
        return operation._replace(cost=_scaled_work(cost, factor))
    if not isinstance(cost, Transfer):
        return operation
    size = max(1, round(cost.size * factor))
    if cost.rows == 1:
        return operation._replace(cost=cost._replace(size=size, sectors=ceil_div(size, sector)))
    rows, sectors = (max(1, round(each * factor)) for each in (cost.rows, cost.sectors))
    return operation._replace(cost=cost._replace(size=size, rows=rows, sectors=sectors))


def _scaled_work(work: VectorWork, factor: float) -> VectorWork:
    return work._replace(
        cycles=work.cycles * factor,
        dispatch_cycles=work.dispatch_cycles * factor,
        access_cycles=work.access_cycles * factor,
        barriers=round(work.barriers * factor),
        conflicts=round(work.conflicts * factor),
        divisions=round(work.divisions * factor),
    )


def _substituted(
    steps: Sequence[Step], substitutes: Sequence[Sequence[Operation]], preparing: int
) -> list[Step]:
    """Puts none, one or several operations in place of each, and renumbers what is waited for."""
    numbers = [[0] for _ in PIPES]  # by an operation's old number on its pipe, the new one
    result: list[Step] = []
    pending: list[Step] = []  # since the last operation

    def renumbered(clock: Clock) -> Clock:
        vector, mte2, mte3 = (numbers[pipe][clock[pipe]] for pipe in (VECTOR, MTE2, MTE3))
        return clock[REMOTE], vector, mte2, mte3

    remaining = iter(substitutes)
    for step in steps:
        if isinstance(step, Operation):
            new = next(remaining)
            if not new and sum(each for each in pending if isinstance(each, int)) <= preparing:
                pending = [each for each in pending if not isinstance(each, int)]
            result += *pending, *new
            pending = []
            numbers[step.pipe].append(numbers[step.pipe][-1] + len(new))
        elif isinstance(step, Wait):
            pending.append(Wait(step.pipe, renumbered(step.until)))
        elif isinstance(step, Arrival):
            pending.append(step._replace(after=renumbered(step.after)))
        else:
            pending.append(step)
    return result + pending


def tiles_of(operations: Sequence[Operation]) -> int:
    """The passes of the outermost loop that copies, or 0."""
    counts = Counter(site_of(each) for each in operations if isinstance(each.cost, Transfer))
    return min((count for count in counts.values() if count >= FEWEST_TILES), default=0)


def with_larger_tiles(
    steps: Sequence[Step], factor: int, sector: int, preparing: int
) -> list[Step]:
    """Only the first of the loop's passes stay, and they do the work of all."""
    operations = operations_of(steps)
    if not (tiles := tiles_of(operations)):
        return list(steps)
    counts = Counter(map(site_of, operations))
    seen = Counter[CallSite]()
    substitutes: list[list[Operation]] = []
    for operation in operations:
        site = site_of(operation)
        count = counts[site]
        kept = ceil_div(counts[site], factor)
        seen[site] += 1
        if count < tiles - 1 or operation.pipe == SCALAR:  # a larger tile saves none of these
            substitutes.append([operation])
        elif seen[site] > kept:
            substitutes.append([])
        elif count >= 2 * tiles:  # it is in an inner loop, which gets more passes
            substitutes.append([operation] * min(factor, count - (seen[site] - 1) * factor))
        else:
            substitutes.append([scaled(operation, count / kept, sector)])
    return _substituted(steps, substitutes, preparing)


def _runs_of(operations: Sequence[Operation], sites: Collection[CallSite]) -> Iterator[list[int]]:
    """The indices of the calls of each site that no work for another pipe comes between."""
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
    """The most calls in a run, for the sites that have a run of several."""
    longest: dict[CallSite, int] = {}
    for run in _runs_of(operations, sites):
        site = site_of(operations[run[0]])
        longest[site] = max(longest.get(site, 0), len(run))
    return {site: length for site, length in longest.items() if length > 1}


def with_calls_merged(
    steps: Sequence[Step],
    sites: Collection[CallSite],
    merge: Callable[[list[Operation]], Operation],
    preparing: int,
) -> list[Step]:
    """The first call of each run does the work of the whole run."""
    operations = operations_of(steps)
    substitutes = [[each] for each in operations]
    for first, *others in _runs_of(operations, sites):
        substitutes[first] = [merge([operations[index] for index in (first, *others)])]
        for index in others:
            substitutes[index] = []
    return _substituted(steps, substitutes, preparing)


def in_tiles(steps: Sequence[Step], tiles: int, sector: int) -> list[Step]:
    """All that the block does is done so many times, each on a part with buffers of its own."""
    end = max((n + 1 for n, step in enumerate(steps) if isinstance(step, Operation)), default=0)
    part = repriced(steps[:end], lambda operation: scaled(operation, 1 / tiles, sector))
    issued = Counter(each.pipe for each in operations_of(part))

    def later(wait: Wait, tile: int) -> Wait:
        vector, mte2, mte3 = (
            wait.until[pipe] and wait.until[pipe] + tile * issued[pipe]
            for pipe in (VECTOR, MTE2, MTE3)
        )
        return Wait(wait.pipe, (wait.until[REMOTE], vector, mte2, mte3))

    result: list[Step] = []
    for tile in range(tiles):
        result += (later(step, tile) if isinstance(step, Wait) else step for step in part)
    return result + [step for step in steps[end:] if isinstance(step, int)]


# For each pipe that waits, the pipes for whose work on the tile before it would wait instead.
# With a second buffer, a pipe need not wait for those further on to be done with the last tile.
SECOND_BUFFER = {MTE2: (VECTOR, MTE2, MTE3), VECTOR: (MTE3,), MTE3: (MTE3,), SCALAR: ()}
# If each tile is also fetched a pass ahead, nobody waits for the newest copy.
FETCHING_AHEAD = SECOND_BUFFER | dict.fromkeys((VECTOR, MTE3, SCALAR), (MTE2, MTE3))


def with_waits_relaxed(steps: Sequence[Step], relaxed: dict[int, tuple[int, ...]]) -> list[Step]:
    """A wait for an operation becomes a wait for what the same line did a tile earlier."""
    operations = operations_of(steps)
    waits = [step for step in steps if isinstance(step, Wait)]
    earlier: dict[tuple[int, int], int] = {}  # by pipe and number
    for pipe in VECTOR, MTE2, MTE3:
        own = [each for each in operations if each.pipe == pipe]
        awaited = {wait.until[pipe] for wait in waits if pipe in relaxed[wait.pipe]} - {0}
        by_site: dict[CallSite, list[int]] = defaultdict(list)
        for number in sorted(awaited):
            by_site[site_of(own[number - 1])].append(number)
        for numbers in by_site.values():
            if len(numbers) > 1:
                earlier |= {(pipe, new): old for old, new in zip([0, *numbers], numbers)}

    def sooner(wait: Wait) -> Wait:
        until = list(wait.until)
        for pipe in relaxed[wait.pipe]:
            until[pipe] = earlier.get((pipe, until[pipe]), until[pipe])
        return Wait(wait.pipe, (until[REMOTE], until[VECTOR], until[MTE2], until[MTE3]))

    return [sooner(step) if isinstance(step, Wait) else step for step in steps]
