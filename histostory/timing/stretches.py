"""The time of the code between two barriers: a queueing network whose customers are the warps."""

from dataclasses import dataclass, replace

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array, ceil_div
from histostory.timing import dispatch
from histostory.timing.costs import QUEUES, SERVER, Station
from histostory.timing.counts import Counts, Metric, Stretch

TINY = 1e-30
# Cores are out of step with each other, so what they share sees no bursts.
SHARED = [Station.L2, Station.GM]
_PRIVATE = np.setdiff1d(SERVER, SERVER[SHARED])
_MEMORY = SERVER[[Station.MISSES, Station.STORES, *SHARED]]
_MEMBERS = np.eye(SERVER.max() + 1)[SERVER]  # [queue, server]
_WRITES = [Metric.L2_WRITES, Metric.GM_ATOMICS]
_WAITS = [Metric.CACHE_WAITS, Metric.L2_WAITS, Metric.GM_WAITS]


@dataclass
class Timed:
    """One stretch in every block, in cycles."""

    stretch: Stretch
    demand: Array  # [block, place], of all warps together
    spent: Array  # [block, place], by the warp that takes longest, queueing included
    working: Array  # [block], how many such warps would do the block's work
    barriers: Array  # [block]
    sharing: Array  # [block, place], the blocks like this one that ask as much of it

    @property
    def cycles(self) -> Array:
        total: Array = self.spent.sum(axis=1) + self.barriers
        return total


def time_stretches(counts: Counts, table: Array, chip: Chip) -> list[Timed]:
    """The blocks of a last, partial round have fewer to share their cores with."""
    blocks = counts.geometry.blocks
    places = chip.cores * counts.per_core
    timed = _among(min(blocks, places), counts, table, chip)
    if counts.per_core > 1 and blocks > places and (last := blocks % places):
        for each, alone in zip(timed, _among(last, counts, table, chip)):
            for name in "demand", "spent", "working", "sharing":
                getattr(each, name)[-last:] = getattr(alone, name)[-last:]
    return timed


def _among(blocks: int, counts: Counts, table: Array, chip: Chip) -> list[Timed]:
    """Blocks that have their cores to themselves keep in step. Those that share one do not.

    Each of those meets a steady load from the others, which is lower the longer a block lives.
    """
    if blocks <= chip.cores:
        return [_time(stretch, counts, table, chip, None) for stretch in counts.stretches]
    sharing = np.full(len(Station), ceil_div(blocks, chip.cores))
    sharing[SHARED] = blocks
    means = [_mean(stretch) for stretch in counts.stretches]

    def mean_block(load: Array) -> list[Timed]:
        return [_time(stretch, counts, table, chip, load) for stretch in means]

    def life(load: Array) -> float:
        turnover = chip.cycles(chip.block_setup_ns + chip.block_switch_ns)
        return turnover + sum(float(each.cycles[0]) for each in mean_block(load))

    own = np.sum([each.demand[0] for each in mean_block(np.zeros(len(_MEMBERS.T)))], axis=0)
    others = (own * (sharing - 1))[:QUEUES] @ _MEMBERS
    low, high = others.max(), max(2 * others.max(), life(others / max(2 * others.max(), TINY)))
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if life(others / middle) > middle else (low, middle)
    timed = [_time(stretch, counts, table, chip, others / high) for stretch in counts.stretches]
    for each in timed:
        each.sharing[:] = sharing
    return timed


def _mean(stretch: Stretch) -> Stretch:
    repeats, total, longest = (
        each.mean(axis=0, keepdims=True)
        for each in (stretch.repeats, stretch.total, stretch.longest)
    )
    return replace(stretch, repeats=repeats, total=total, longest=longest)


def _time(stretch: Stretch, counts: Counts, table: Array, chip: Chip, load: Array | None) -> Timed:
    """`load` is the share of each server that other blocks take, unless they are in step."""
    total = stretch.total.astype(float)
    longest = stretch.longest.astype(float)
    if not stretch.opening:  # a call of threads has an opening, and counts its own starts
        total[:, Metric.STARTS] = stretch.repeats * counts.geometry.warps
        longest[:, Metric.STARTS] = stretch.repeats
    # Which block is first to ask for a sector is chance, so the misses are spread over the reads.
    missing = total[:, Metric.GM_READS].sum() / max(total[:, Metric.L2_READS].sum(), TINY)
    for each in total, longest:
        each[:, Metric.GM_READS] = each[:, Metric.L2_READS] * missing
    demand = total @ table
    spent = longest @ table
    working = np.maximum(demand.sum(axis=1) / np.maximum(spent.sum(axis=1), TINY), 1)
    for place in SHARED if load is None else ():
        alone = demand[:, place].copy()
        demand[:, place] = dispatch.shared(demand[:, place], chip)
        spent[:, place] *= demand[:, place] / np.maximum(alone, TINY)

    queueing = longest[:, Metric.GM_WAITS] * chip.gm_queue_cycles
    own = spent[:, :QUEUES] @ _MEMBERS
    everyone = demand[:, :QUEUES] @ _MEMBERS
    if load is not None:
        own = own / (1 - load)
        everyone = everyone / (1 - load)
        gm = load[SERVER[Station.GM]]
        spent[:, :QUEUES] /= 1 - load[SERVER]
        spent[:, Station.MEMORY_DELAY] += queueing * gm / (1 - gm)
    weight = own.copy()
    weight[:, _PRIVATE] *= chip.queueing_factor
    weight[:, SERVER[Station.GM]] += queueing * (load is None)
    waits = waiting(own, everyone, weight, spent[:, QUEUES:].sum(axis=1))
    # All warps leave a barrier together, so on their first visit they queue for the slowest
    # server with nothing to overlap: the last one waits for all the others.
    rounds = np.maximum(longest[:, _WAITS].sum(axis=1), longest[:, Metric.ITERATIONS])
    visits = np.maximum(rounds / np.maximum(stretch.repeats, 1), 1)
    _add_bursts(waits, everyone - own, _PRIVATE, 1 / visits)
    # Stores between the loads keep them together, so that it partly happens on every visit.
    misses = longest[:, _WAITS[1:]].sum(axis=1)
    stores = longest[:, _WRITES].sum(axis=1)
    mixed = np.minimum(stores, misses) / np.maximum(misses, 1)
    _add_bursts(waits, everyone - own, _MEMORY, mixed * chip.convoy_share)

    asked = np.maximum(demand[:, :QUEUES] @ _MEMBERS, TINY)
    spent[:, :QUEUES] += (waits / asked)[:, SERVER] * demand[:, :QUEUES]
    barriers = stretch.repeats.astype(float) * chip.barrier_cycles * bool(stretch.barrier)
    return Timed(stretch, demand, spent, working, barriers, np.ones_like(demand))


def _add_bursts(waits: Array, others: Array, servers: Array, share: Array) -> None:
    """For that share of its visits, a warp waits at the slowest of these for all the others."""
    burst = others[:, servers]
    more = np.maximum(burst.max(axis=1) - waits.sum(axis=1), 0) * share
    waits[np.arange(len(waits)), servers[burst.argmax(axis=1)]] += more


def waiting(own: Array, everyone: Array, weight: Array, delay: Array) -> Array:
    """Mean-value analysis of many closed queueing networks: a customer's wait, [network, queue].

    `own` is its service time there, `everyone` that of all customers, and `delay` its time outside
    the queues. If the others keep a server busy for the share u, it waits `weight` × u / (1 - u):
    with `weight` = `own`, that is Schweitzer's approximation. The cycle time that follows is the
    root of a convex function, so Newton's method reaches it from below.
    """
    others = np.maximum(everyone - own, 0)
    alone = delay + own.sum(axis=1)
    cycle = np.maximum(alone, everyone.max(axis=1)) * (1 + 1e-9) + 1e-9
    for _ in range(100):
        free = cycle[:, None] - others
        waits: Array = weight * others / free
        step = (alone + waits.sum(axis=1) - cycle) / (1 + (waits / free).sum(axis=1))
        if (step <= 1e-11 * cycle).all():
            break
        cycle = cycle + np.maximum(step, 0)
    # No cycle is shorter than the busiest server takes for everyone.
    rest = np.maximum(everyone.max(axis=1) - alone - waits.sum(axis=1), 0)
    waits[np.arange(len(waits)), everyone.argmax(axis=1)] += rest
    return waits
