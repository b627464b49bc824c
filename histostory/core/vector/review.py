"""Analyses the log of a vector function's run: its footprints, missing barriers, and its time.

A contiguous load takes no mask, so only at the end is it known which of its lanes mattered. Take

    1  LoadAlign(a, x);                // 64 floats
    2  Adds(b, a, 1.0f, all);
    3  StoreAlign(y, b, first_ten);
    4  LoadAlign(c, y);                // and c is stored later

A backward pass finds the demanded lanes. The store on line 3 needs 40 B of `b`, so line 2 needs
40 B of `a`, and line 1 counts as a read of only 40 B. The accesses that are cut like this are the
function's footprints for the hazard check.

The unit runs out of order, so two of them that share a byte, one a store, must be ordered: by a
dependence through registers, or by a LocalMemBar. Line 4 has neither after line 3, and is a fault.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from histostory.core.core import element_at
from histostory.core.spans import Footprint, coverage_mask, footprints
from histostory.core.ub import UbView
from histostory.core.vector.chains import Task, longest_chain
from histostory.core.vector.frame import NO_PRODUCER, WIDTH, AccessKind, Step, VectorAccess
from histostory.core.vector.memory import demand_barrier
from histostory.core.vector.schedule import VectorWork, schedule_tasks
from histostory.core.vector.table import Rate
from histostory.errors import KernelError, Position
from histostory.ir.types import Array, ceil_div, round_up

_SCALAR_KINDS = AccessKind.SCALAR_STORE, AccessKind.SCALAR_LOAD
# This matches a line that is one call, and captures its first two arguments if they have no comma.
_CALL = re.compile(r"\s*[\w:]+(?:<[^;()]*>)?\(([^,;]+),([^,;]+)(?:,[^;]*)?\);\s*(?://.*)?")
_DIVISION_INSTRUCTIONS = 32  # a guess, which only shares a function's time among its lines


class ViewFootprints(NamedTuple):
    """The bytes of one buffer that a function reads, or those that it writes."""

    view: UbView
    is_write: bool
    footprints: list[Footprint | None]  # one for all the cores, or one for each
    where: Position  # of the first such access


class Review(NamedTuple):
    footprints: list[ViewFootprints]
    work: VectorWork


def review(
    steps: Sequence[Step],
    accesses: Sequence[VectorAccess],
    jumps: Collection[int],
    chained: Collection[tuple[int, int]],
    checks: bool,
) -> Review:
    """`jumps` has the steps before which a loop starts, repeats or ends.

    `chained` has the pairs of steps that depend on each other through an unaligned register.
    """
    work = _schedule(steps, accesses, jumps)
    if not checks:
        return Review([], work)
    demanded = list(_demanded_accesses(steps, accesses))
    ordered = list(steps)
    for earlier, later in chained:
        ordered[later] = steps[later]._replace(producers=(earlier, *steps[later].producers))
    _require_barriers(ordered, accesses, demanded)
    return Review(_footprints_by_view(steps, demanded), work)


# Footprints


def _demanded_accesses(
    steps: Sequence[Step], accesses: Sequence[VectorAccess]
) -> Iterator[VectorAccess]:
    """Yields the accesses, with each load cut to the bytes that matter and lie in its buffer."""
    needs = [0] * (len(steps) + 1)  # the last is for NO_PRODUCER
    for index in reversed(range(len(steps))):
        _, demand, extent, producers = steps[index]
        for producer, need in zip(producers, demand(needs[index], extent)):
            needs[producer] = max(needs[producer], need)
    for access in accesses:
        need = needs[access.step]
        if access.kind is not AccessKind.VEC_LOAD or (access.scattered and need):
            yield access
            continue
        length = round_up(ceil_div(need * access.length, WIDTH), access.grain)
        start = max(access.start, access.view.address)
        stop = min(access.start + length, access.stop, access.view.end)
        if start < stop:
            yield access._replace(start=start, length=stop - start)


def _touched_bytes(accesses: Sequence[VectorAccess], low: int, high: int) -> Array:
    """Flags the touched bytes from `low` up to `high`, as [core, byte] or with a single row."""
    ranges = np.array([(each.start, each.stop) for each in accesses if not each.scattered], int)
    starts, stops = ranges.reshape(-1, 2).T
    touched = coverage_mask(starts, stops, low, high)[None]
    for each in (access.scattered for access in accesses if access.scattered):
        if len(touched) == 1:
            touched = touched.repeat(len(each.addresses), axis=0)
        addresses = np.broadcast_to(each.addresses, (len(touched), each.addresses.shape[1]))
        rows, lanes = np.nonzero(addresses >= 0)
        offsets = (addresses[rows, lanes] - low)[:, None] + np.arange(each.size)
        is_inside = (offsets >= 0) & (offsets < high - low)
        flat_index = offsets + rows[:, None] * (high - low)
        touched.ravel()[flat_index[is_inside]] = True
    return touched


def _footprints_by_view(
    steps: Sequence[Step], accesses: Sequence[VectorAccess]
) -> list[ViewFootprints]:
    groups: dict[tuple[UbView, bool], list[VectorAccess]] = defaultdict(list)
    for access in accesses:
        groups[access.view, access.is_store].append(access)
    result = []
    for (view, is_write), group in groups.items():
        low = min(each.start for each in group)
        high = max(each.stop for each in group)
        by_core = footprints(_touched_bytes(group, low, high), low)
        result.append(ViewFootprints(view, is_write, by_core, steps[group[0].step].op.where))
    return result


# Missing barriers


def _require_barriers(
    steps: Sequence[Step], accesses: Sequence[VectorAccess], demanded: Sequence[VectorAccess]
) -> None:
    numbers = {access.step: number for number, access in enumerate(accesses)}
    predecessors: dict[int, int] = {}  # computed at the first need
    for first, second in _conflicting_pairs(_without_disjoint_scatters(demanded)):
        if first.kind in _SCALAR_KINDS and second.kind in _SCALAR_KINDS:  # these run in order
            continue
        if second.kind is AccessKind.VEC_STORE and _share_a_register(steps, first, second):
            continue
        predecessors = predecessors or _predecessors(steps, accesses)
        is_ordered = predecessors[second.step] >> numbers[first.step] & 1
        if is_ordered or _repeats_a_store(steps, first, second):
            continue
        low = max(first.start, second.start)
        high = min(first.stop, second.stop)
        in_both = _touched_bytes([first], low, high) & _touched_bytes([second], low, high)
        common = in_both.any(axis=0)
        if common.any():
            raise _missing_barrier(steps, first, second, low + int(common.argmax()))


def _barrier_kinds(step: Step) -> tuple[list[AccessKind], list[AccessKind]]:
    """Returns the kinds of access that a barrier waits for, and those that it holds back."""
    earlier_bits, later_bits = divmod(step.extent, 1 << len(AccessKind))
    earlier = [kind for kind in AccessKind if earlier_bits >> kind & 1]
    later = [kind for kind in AccessKind if later_bits >> kind & 1]
    return earlier, later


def _predecessors(steps: Sequence[Step], accesses: Sequence[VectorAccess]) -> dict[int, int]:
    """Maps the step of each access to a bit set of the accesses that happen before it."""
    numbered = {access.step: (number, access.kind) for number, access in enumerate(accesses)}
    before = [0] * (len(steps) + 1)  # by step. The last is for NO_PRODUCER.
    # By kind: the accesses so far with their predecessors, and what barriers put before the next.
    issued = [0] * len(AccessKind)
    awaited = [0] * len(AccessKind)
    for index, step in enumerate(steps):
        if step.demand is demand_barrier:
            for earlier, later in itertools.product(*_barrier_kinds(step)):
                awaited[later] |= issued[earlier]
        for producer in step.producers:
            before[index] |= before[producer]
        if index in numbered:
            number, kind = numbered[index]
            before[index] |= awaited[kind] | 1 << number
            issued[kind] |= before[index]
    return {index: before[index] for index in numbered}


def _conflicting_pairs(
    accesses: Sequence[VectorAccess],
) -> Iterator[tuple[VectorAccess, VectorAccess]]:
    """Yields each earlier and later access whose ranges overlap, if one of them is a store.

    A store kills the earlier accesses that it covers, since what follows it follows them too.
    """
    stored_buckets = set[int]()
    for access in accesses:
        if access.is_store:
            stored_buckets.update(_buckets(access))
    stores: dict[int, list[VectorAccess]] = defaultdict(list)
    loads: dict[int, list[VectorAccess]] = defaultdict(list)
    for access in accesses:
        is_store = access.is_store
        start = access.start
        stop = access.stop
        seen = set()
        for bucket in stored_buckets.intersection(_buckets(access)):
            candidates = stores[bucket] + loads[bucket] if is_store else stores[bucket]
            for other in candidates:
                if other.start < stop and start < other.stop and other.step not in seen:
                    seen.add(other.step)
                    yield other, access
            if is_store and not access.scattered:
                for earlier in stores[bucket], loads[bucket]:
                    earlier[:] = (e for e in earlier if e.start < start or e.stop > stop)
            same_kind = stores if is_store else loads
            same_kind[bucket].append(access)


def _buckets(access: VectorAccess) -> range:
    """Returns the numbers of the 256 B pieces of UB that its range touches."""
    return range(access.start // WIDTH, (access.stop - 1) // WIDTH + 1)


def _without_disjoint_scatters(accesses: Sequence[VectorAccess]) -> Sequence[VectorAccess]:
    """Drops the scattered accesses, if no byte in their range is both stored and touched again.

    Their ranges are wide, so nearly every pair of them would otherwise be compared byte by byte.
    """
    scattered = [each for each in accesses if each.scattered]
    if not scattered or not any(each.is_store for each in accesses):
        return accesses
    low = min(each.start for each in scattered)
    high = max(each.stop for each in scattered)
    near = [each for each in accesses if each.start < high and low < each.stop]
    stores = [each for each in near if each.is_store]
    loads = [each for each in near if not each.is_store]

    def size(store: VectorAccess) -> Array | int:
        if store.scattered:
            return np.asarray((store.scattered.addresses >= 0).sum(axis=1) * store.scattered.size)
        return min(store.stop, high) - max(store.start, low)

    stored = _touched_bytes(stores, low, high)
    each_is_stored_once = (stored.sum(axis=1) == sum(map(size, stores))).all()
    if each_is_stored_once and not (stored & _touched_bytes(loads, low, high)).any():
        return [each for each in accesses if not each.scattered]
    return accesses


def _share_a_register(steps: Sequence[Step], first: VectorAccess, store: VectorAccess) -> bool:
    """Whether a store names the register of an earlier access. The chip keeps those in order.

    Steps know values and not variables, so this compares the names on two lines of a file.
    """
    one = steps[first.step].op.where
    other = steps[store.step].op.where
    if one.file != other.file or one.line == other.line or first.kind in _SCALAR_KINDS:
        return False
    earlier = _CALL.fullmatch(one.text)
    later = _CALL.fullmatch(other.text)
    if not earlier or not later:
        return False
    # The register is a load's first argument, and a store's second.
    name = earlier[2 if first.is_store else 1].strip()
    return name.isidentifier() and name == later[2].strip()


def _repeats_a_store(steps: Sequence[Step], first: VectorAccess, second: VectorAccess) -> bool:
    """Whether both store the same value to the same bytes, so that their order cannot matter."""
    if first.kind is not second.kind or first.scattered or second.scattered:
        return False
    if first.start != second.start or first.length != second.length:
        return False
    # The value that is stored is the last operand.
    earlier = steps[first.step].producers
    later = steps[second.step].producers
    return bool(earlier) and earlier[-1] == later[-1] != NO_PRODUCER


def _missing_barrier(
    steps: Sequence[Step], first: VectorAccess, second: VectorAccess, address: int
) -> KernelError:
    earlier, later = ("store" if each.is_store else "load" for each in (first, second))
    summary = f"a {later} of {element_at(second.view, address)} may overtake the {earlier} of it "
    summary += "in the same vector function"
    kinds = f"MemType::{first.kind.name}, MemType::{second.kind.name}"
    remedy = f"between the two, call LocalMemBar<{kinds}>()"
    notes = [str(steps[first.step].op.where)]
    return KernelError("pipeline", summary, steps[second.step].op.where, notes, remedy)


# Time


def _rates(steps: Sequence[Step], accesses: Sequence[VectorAccess]) -> list[Rate]:
    """Returns each step's rate, which depends on whether it has single registers or pairs."""
    rates = [step.op.rate for step in steps]
    for index, (op, _, _, producers) in enumerate(steps):
        if op.works_on_pairs and not any(steps[each].op.name == "Join" for each in producers):
            # Single registers are split into a pair first, and the result is put together again.
            rates[index] = op.rate._replace(steps=op.rate.steps + 2)
    for access in accesses:
        if access.length > WIDTH and not access.scattered:  # it moves two registers
            rates[access.step] = rates[access.step]._replace(interval=2)
    return rates


def _schedule(
    steps: Sequence[Step], accesses: Sequence[VectorAccess], jumps: Collection[int]
) -> VectorWork:
    """Builds the graph of dependences through registers and barriers, and times it."""
    kinds = {access.step: access.kind for access in accesses}
    # By kind: what the next barrier has to wait for, and the last barrier that holds it back.
    outstanding: list[list[int]] = [[] for _ in AccessKind]
    last_barrier: list[list[int]] = [[] for _ in AccessKind]
    tasks = []
    lines = defaultdict[Position, float](float)
    for index, (step, rate) in enumerate(zip(steps, _rates(steps, accesses))):
        after = [producer for producer in step.producers if producer != NO_PRODUCER]
        if step.demand is demand_barrier:
            earlier, later = _barrier_kinds(step)
            for kind in earlier:
                after += outstanding[kind]
                outstanding[kind] = [index]
            for kind in later:
                after += last_barrier[kind]
                last_barrier[kind] = [index]
        elif index in kinds:
            after += last_barrier[kinds[index]]
            outstanding[kinds[index]].append(index)
        tasks.append(Task(rate, after))
        instructions = _DIVISION_INSTRUCTIONS if rate.is_division else rate.steps * rate.width
        lines[step.op.where] += rate.interval * instructions
    total = sum(lines.values())
    shares = tuple((where, cycles / total) for where, cycles in lines.items() if cycles)
    chain = longest_chain(tasks, [step.op for step in steps])
    return schedule_tasks(tasks, jumps)._replace(lines=shares, chain=chain)
