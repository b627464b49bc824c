"""What can be said of a vector function's run once it is over.

Only then is it known which lanes of each load mattered. Going backwards through the steps, a store
needs the lanes of its mask, and each instruction passes on what it needs of its operands. The bytes
that are needed are the function's footprint for the hazard check, and those between which a
LocalMemBar may be missing.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from histostory.core.core import element_at
from histostory.core.spans import Footprint, covered, footprints
from histostory.core.ub import UbView
from histostory.core.vector import memory
from histostory.core.vector.chains import longest_chain
from histostory.core.vector.frame import NO_MAKER, WIDTH, AccessKind, Step, VectorAccess
from histostory.core.vector.schedule import Task, VectorWork, scheduled
from histostory.core.vector.table import Rate
from histostory.errors import KernelError, Position
from histostory.ir.types import Array, ceil_div, round_up

_STORES = AccessKind.VEC_STORE, AccessKind.SCALAR_STORE
# A line that is one call, with its first two arguments. Neither has a comma in it.
_CALL = re.compile(r"\s*[\w:]+(?:<[^;()]*>)?\(([^,;]+),([^,;]+)(?:,[^;]*)?\);\s*(?://.*)?")
_DIVISION_INSTRUCTIONS = 32  # a guess, which only shares a function's time among its lines


class ViewFootprints(NamedTuple):
    view: UbView
    is_write: bool
    footprints: list[Footprint | None]  # one for all the cores, or one for each
    where: Position


class Review(NamedTuple):
    touched: list[ViewFootprints]
    work: VectorWork


def review(
    steps: Sequence[Step], accesses: Sequence[VectorAccess], jumps: Collection[int], checks: bool
) -> Review:
    """`jumps` has the steps before which a loop starts, repeats or ends."""
    work = _work(steps, accesses, jumps)
    if not checks:
        return Review([], work)
    needed = list(_needed(steps, accesses))
    _require_barriers(steps, accesses, needed)
    return Review(_touched(steps, needed), work)


def _needed(steps: Sequence[Step], accesses: Sequence[VectorAccess]) -> Iterator[VectorAccess]:
    """The accesses, with each load cut to the bytes that matter and lie in its buffer."""
    needs = [0] * (len(steps) + 1)  # the last is for operands that no step made
    for index in reversed(range(len(steps))):
        _, reach, extent, makers = steps[index]
        for maker, need in zip(makers, reach(needs[index], extent)):
            needs[maker] = max(needs[maker], need)
    for access in accesses:
        if access.side is not AccessKind.VEC_LOAD or (access.scattered and needs[access.step]):
            yield access
            continue
        length = round_up(ceil_div(needs[access.step] * access.length, WIDTH), access.grain)
        start = max(access.start, access.view.address)
        stop = min(access.start + min(length, access.length), access.view.end)
        if start < stop:
            yield access._replace(start=start, length=stop - start)


def _marks(accesses: Sequence[VectorAccess], low: int, high: int) -> Array:
    """Which bytes from `low` up to `high` they touch, as [core, byte] or with a single row."""
    plain = np.array([(e.start, e.start + e.length) for e in accesses if not e.scattered], int)
    starts, stops = plain.reshape(-1, 2).T
    marks = covered(starts, stops, low, high)[None]
    for each in (access.scattered for access in accesses if access.scattered):
        marks = (
            marks.repeat(max(len(each.addresses) // len(marks), 1), axis=0)
            if len(marks) == 1
            else marks
        )
        addresses = np.broadcast_to(each.addresses, (len(marks), each.addresses.shape[1]))
        rows, lanes = np.nonzero(addresses >= 0)
        offsets = (addresses[rows, lanes] - low)[:, None] + np.arange(each.size)
        is_inside = (offsets >= 0) & (offsets < high - low)
        marks.ravel()[(offsets + rows[:, None] * (high - low))[is_inside]] = True
    return marks


def _touched(steps: Sequence[Step], accesses: Sequence[VectorAccess]) -> list[ViewFootprints]:
    groups: dict[tuple[UbView, bool], list[VectorAccess]] = defaultdict(list)
    for access in accesses:
        groups[access.view, access.side in _STORES].append(access)
    found = []
    for (view, is_write), own in groups.items():
        low = min(e.start for e in own)
        high = max(e.start + e.length for e in own)
        where = steps[own[0].step].op.where
        found.append(ViewFootprints(view, is_write, footprints(_marks(own, low, high), low), where))
    return found


def _sides(step: Step) -> tuple[list[AccessKind], list[AccessKind]]:
    """What a barrier waits for, and what it holds back."""
    earlier, later = divmod(step.extent, 1 << len(AccessKind))
    return [e for e in AccessKind if earlier >> e & 1], [e for e in AccessKind if later >> e & 1]


def _predecessors(steps: Sequence[Step], accesses: Sequence[VectorAccess]) -> dict[int, int]:
    """For the step of each access, a bit for every access that is sure to come before it."""
    numbered = {access.step: (number, access.side) for number, access in enumerate(accesses)}
    behind = [0] * (len(steps) + 1)
    done = [0] * len(AccessKind)
    before = [0] * len(AccessKind)
    for index, step in enumerate(steps):
        if step.reach is memory.ordering:
            earlier, later = _sides(step)
            for source, waiter in ((source, waiter) for source in earlier for waiter in later):
                before[waiter] |= done[source]
        for maker in step.makers:
            behind[index] |= behind[maker]
        if index in numbered:
            number, side = numbered[index]
            behind[index] |= before[side] | 1 << number
            done[side] |= behind[index]
    return {index: behind[index] for index in numbered}


def _rivals(accesses: Sequence[VectorAccess]) -> Iterator[tuple[VectorAccess, VectorAccess]]:
    """The pairs whose ranges meet, and of which one stores.

    A store hides the earlier accesses that it covers: what follows it follows them too.
    """
    cells: dict[int, list[VectorAccess]] = defaultdict(list)
    stored = {n for e in accesses if e.side in _STORES for n in _cells(e)}
    loads: dict[int, list[VectorAccess]] = defaultdict(list)
    for access in accesses:
        is_store = access.side in _STORES
        stop = access.start + access.length
        seen = set()
        for cell in stored.intersection(_cells(access)):
            for other in cells[cell] + loads[cell] if is_store else cells[cell]:
                if (
                    other.start < stop
                    and access.start < other.start + other.length
                    and other.step not in seen
                ):
                    seen.add(other.step)
                    yield other, access
            if is_store and not access.scattered:
                for earlier in cells[cell], loads[cell]:
                    earlier[:] = (
                        e for e in earlier if e.start < access.start or e.start + e.length > stop
                    )
            (cells if is_store else loads)[cell].append(access)


def _cells(access: VectorAccess) -> range:
    return range(access.start // WIDTH, (access.start + access.length - 1) // WIDTH + 1)


def _may_overlap(accesses: Sequence[VectorAccess]) -> list[VectorAccess]:
    """Leaves out the scattered accesses that touch no byte twice, since their ranges say little."""
    scattered = [each for each in accesses if each.scattered]
    if not scattered or not any(each.side in _STORES for each in accesses):
        return list(accesses)
    low = min(e.start for e in scattered)
    high = max(e.start + e.length for e in scattered)
    near = [e for e in accesses if e.start < high and low < e.start + e.length]
    stores = [each for each in near if each.side in _STORES]
    marks = _marks(stores, low, high)
    sizes = (
        (e.scattered.addresses >= 0).sum(axis=1) * e.scattered.size
        if e.scattered
        else min(e.start + e.length, high) - max(e.start, low)
        for e in stores
    )
    is_once = (marks.sum(axis=1) == sum(sizes)).all()
    if (
        is_once
        and not (marks & _marks([e for e in near if e.side not in _STORES], low, high)).any()
    ):
        return [each for each in accesses if not each.scattered]
    return list(accesses)


def _require_barriers(
    steps: Sequence[Step], accesses: Sequence[VectorAccess], needed: Sequence[VectorAccess]
) -> None:
    numbers = {access.step: number for number, access in enumerate(accesses)}
    predecessors: dict[int, int] = {}
    for first, second in _rivals(_may_overlap(needed)):
        if min(first.side, second.side) >= AccessKind.SCALAR_STORE:  # scalar code is in order
            continue
        if second.side is AccessKind.VEC_STORE and _share_a_register(steps, first, second):
            continue
        predecessors = predecessors or _predecessors(steps, accesses)
        if predecessors[second.step] >> numbers[first.step] & 1:
            continue
        low = max(first.start, second.start)
        high = min(first.start + first.length, second.start + second.length)
        common = (_marks([first], low, high) & _marks([second], low, high)).any(axis=0)
        is_repeated = first.side is second.side and first[3:] == second[3:]
        if common.any() and not (
            is_repeated and _store_the_same(steps[first.step], steps[second.step])
        ):
            raise _unordered(steps, first, second, low + int(common.argmax()))


def _share_a_register(steps: Sequence[Step], first: VectorAccess, second: VectorAccess) -> bool:
    """The chip keeps such accesses in order.

    Steps know values and not variables, so this goes by the name that two lines of a file give.
    """
    one = steps[first.step].op.where
    other = steps[second.step].op.where
    if one.file != other.file or one.line == other.line or first.side > AccessKind.VEC_LOAD:
        return False
    earlier = _CALL.fullmatch(one.text)
    later = _CALL.fullmatch(other.text)
    if not earlier or not later:
        return False
    name = earlier[1 if first.side is AccessKind.VEC_LOAD else 2].strip()
    return name.isidentifier() and name == later[2].strip()


def _store_the_same(first: Step, second: Step) -> bool:
    return bool(first.makers) and first.makers[-1] == second.makers[-1] != NO_MAKER


def _unordered(
    steps: Sequence[Step], first: VectorAccess, second: VectorAccess, address: int
) -> KernelError:
    verbs = ["store" if each.side in _STORES else "load" for each in (second, first)]
    summary = (
        f"a {verbs[0]} of {element_at(second.view, address)} may overtake the {verbs[1]} of it "
    )
    summary += "in the same vector function"
    sides = f"MemType::{first.side.name}, MemType::{second.side.name}"
    remedy = f"between the two, call LocalMemBar<{sides}>()"
    return KernelError(
        "pipeline", summary, steps[second.step].op.where, [str(steps[first.step].op.where)], remedy
    )


def _rates(steps: Sequence[Step], accesses: Sequence[VectorAccess]) -> list[Rate]:
    """What each step takes, given whether its operands are single registers or pairs."""
    rates = [step.op.rate for step in steps]
    for index, (op, _, _, makers) in enumerate(steps):
        if op.works_on_pairs and not any(steps[each].op.name == "Join" for each in makers):
            # Single registers are split into a pair first, and the result is put together again.
            rates[index] = op.rate._replace(steps=op.rate.steps + 2)
    for access in accesses:
        if access.length > WIDTH and not access.scattered:  # of two registers
            rates[access.step] = rates[access.step]._replace(interval=2)
    return rates


def _work(
    steps: Sequence[Step], accesses: Sequence[VectorAccess], jumps: Collection[int]
) -> VectorWork:
    sides = {access.step: access.side for access in accesses}
    since: list[list[int]] = [
        [] for _ in AccessKind
    ]  # the accesses that no barrier has waited for yet
    gates: list[list[int]] = [[] for _ in AccessKind]  # the last barrier that holds each side back
    tasks = []
    lines = defaultdict[Position, float](float)
    for index, (step, rate) in enumerate(zip(steps, _rates(steps, accesses))):
        after = [maker for maker in step.makers if maker != NO_MAKER]
        if step.reach is memory.ordering:
            earlier, later = _sides(step)
            for side in earlier:
                after += since[side]
                since[side] = [index]
            for side in later:
                after += gates[side]
                gates[side] = [index]
        elif index in sides:
            after += gates[sides[index]]
            since[sides[index]].append(index)
        tasks.append(Task(rate, after))
        instructions = _DIVISION_INSTRUCTIONS if rate.is_division else rate.steps * rate.width
        lines[step.op.where] += rate.interval * instructions
    total = sum(lines.values())
    shares = tuple((where, each / total) for where, each in lines.items() if each)
    chain = longest_chain(tasks, [step.op for step in steps])
    return scheduled(tasks, jumps)._replace(lines=shares, chain=chain)
