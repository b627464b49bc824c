"""The time of the code between two barriers: a queueing network whose customers are the warps.

Say a warp needs 10 cycles of instruction issue and then waits 400 for GM. Alone it takes 410. Eight
such warps keep issue busy for only 80 of those cycles, so they hardly queue and take little longer.
Sixty-four need 640 cycles of issue, which then sets the time. `_mean_waits` covers that whole
range, for every station and every block at once.
"""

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
_SERVERS = SERVER.max() + 1
_SERVED_BY = np.eye(_SERVERS)[SERVER]  # [queue, server]; a product with it sums queues by server
_WRITES = [Metric.L2_WRITES, Metric.GM_ATOMICS]
_MISS_WAITS = [Metric.L2_WAITS, Metric.GM_WAITS]
_WAITS = [Metric.CACHE_WAITS, *_MISS_WAITS]
_BISECTIONS = 24
_MOST_NEWTON_STEPS = 100


@dataclass
class StretchTime:
    """One stretch in every block, in cycles."""

    stretch: Stretch
    demand: Array  # [block, station], of all warps together
    spent: Array  # [block, station], by the warp that takes longest, queueing included
    busy_warps: Array  # [block], how many such warps would do the block's work
    barriers: Array  # [block]
    sharing: Array  # [block, station], how many blocks like this one use the station at once

    @property
    def cycles(self) -> Array:
        total: Array = self.spent.sum(axis=1) + self.barriers
        return total


def time_stretches(counts: Counts, table: Array, chip: Chip) -> list[StretchTime]:
    """Times every stretch. The blocks of a last, partial round share their cores with fewer."""
    blocks = counts.geometry.blocks
    slots = chip.cores * counts.per_core
    timed = _time_together(min(blocks, slots), counts, table, chip)
    last = blocks % slots
    if counts.per_core > 1 and blocks > slots and last:
        for each, alone in zip(timed, _time_together(last, counts, table, chip)):
            for name in "demand", "spent", "busy_warps", "sharing":
                getattr(each, name)[-last:] = getattr(alone, name)[-last:]
    return timed


def _time_together(blocks: int, counts: Counts, table: Array, chip: Chip) -> list[StretchTime]:
    """Times the stretches while `blocks` blocks are resident on the chip.

    Blocks that have a core each keep in step. Blocks that share a core do not: each sees a steady
    load from the others, which is lower the longer a block lives. Bisection finds the lifetime that
    agrees with the load that it implies.
    """
    if blocks <= chip.cores:
        return [_time_stretch(stretch, counts, table, chip, None) for stretch in counts.stretches]
    sharing = np.full(len(Station), ceil_div(blocks, chip.cores))
    sharing[SHARED] = blocks
    means = [_mean_stretch(stretch) for stretch in counts.stretches]

    def mean_block(load: Array) -> list[StretchTime]:
        return [_time_stretch(stretch, counts, table, chip, load) for stretch in means]

    def lifetime(load: Array) -> float:
        turnover = chip.cycles(chip.block_setup_ns + chip.block_switch_ns)
        return turnover + sum(float(each.cycles[0]) for each in mean_block(load))

    demand = np.sum([each.demand[0] for each in mean_block(np.zeros(_SERVERS))], axis=0)
    others = (demand * (sharing - 1))[:QUEUES] @ _SERVED_BY
    low = others.max()
    high = max(2 * low, lifetime(others / max(2 * low, TINY)))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if lifetime(others / middle) > middle:
            low = middle
        else:
            high = middle
    timed = [_time_stretch(each, counts, table, chip, others / high) for each in counts.stretches]
    for each in timed:
        each.sharing[:] = sharing
    return timed


def _mean_stretch(stretch: Stretch) -> Stretch:
    repeats, total, longest = (
        each.mean(axis=0, keepdims=True)
        for each in (stretch.repeats, stretch.total, stretch.longest)
    )
    return replace(stretch, repeats=repeats, total=total, longest=longest)


def _time_stretch(
    stretch: Stretch, counts: Counts, table: Array, chip: Chip, load: Array | None
) -> StretchTime:
    """`load` is the share of each server that other blocks take, or None if they are in step."""
    total = stretch.total.astype(float)
    longest = stretch.longest.astype(float)
    if not stretch.opening:  # a call of threads has an opening, and counts its own starts
        total[:, Metric.STARTS] = stretch.repeats * counts.geometry.warps
        longest[:, Metric.STARTS] = stretch.repeats
    # Which block is first to ask for a sector is chance, so the misses are spread over the reads.
    miss_rate = total[:, Metric.GM_READS].sum() / max(total[:, Metric.L2_READS].sum(), TINY)
    for each in total, longest:
        each[:, Metric.GM_READS] = each[:, Metric.L2_READS] * miss_rate
    demand = total @ table
    spent = longest @ table
    busy_warps = np.maximum(demand.sum(axis=1) / np.maximum(spent.sum(axis=1), TINY), 1)
    if load is None:
        for station in SHARED:
            alone = demand[:, station].copy()
            demand[:, station] = dispatch.shared_cycles(demand[:, station], chip)
            spent[:, station] *= demand[:, station] / np.maximum(alone, TINY)

    queueing = longest[:, Metric.GM_WAITS] * chip.gm_queue_cycles
    service = spent[:, :QUEUES] @ _SERVED_BY
    total_service = demand[:, :QUEUES] @ _SERVED_BY
    if load is not None:
        service = service / (1 - load)
        total_service = total_service / (1 - load)
        gm = load[SERVER[Station.GM]]
        spent[:, :QUEUES] /= 1 - load[SERVER]
        spent[:, Station.MEMORY_DELAY] += queueing * gm / (1 - gm)
    weight = service.copy()
    weight[:, _PRIVATE] *= chip.queueing_factor
    if load is None:
        weight[:, SERVER[Station.GM]] += queueing
    waits = _mean_waits(service, total_service, weight, spent[:, QUEUES:].sum(axis=1))
    # All warps leave a barrier together, so on their first visit they queue for the slowest
    # server with nothing to overlap: the last one waits for all the others.
    rounds = np.maximum(longest[:, _WAITS].sum(axis=1), longest[:, Metric.ITERATIONS])
    visits = np.maximum(rounds / np.maximum(stretch.repeats, 1), 1)
    _add_bursts(waits, total_service - service, _PRIVATE, 1 / visits)
    # Stores between the loads keep them together, so that it partly happens on every visit.
    misses = longest[:, _MISS_WAITS].sum(axis=1)
    stores = longest[:, _WRITES].sum(axis=1)
    mixed = np.minimum(stores, misses) / np.maximum(misses, 1)
    _add_bursts(waits, total_service - service, _MEMORY, mixed * chip.convoy_share)

    server_demand = np.maximum(demand[:, :QUEUES] @ _SERVED_BY, TINY)
    spent[:, :QUEUES] += (waits / server_demand)[:, SERVER] * demand[:, :QUEUES]
    barriers = stretch.repeats.astype(float) * (chip.barrier_cycles if stretch.barrier else 0)
    return StretchTime(stretch, demand, spent, busy_warps, barriers, np.ones_like(demand))


def _add_bursts(waits: Array, others: Array, servers: Array, share: Array) -> None:
    """On `share` of its visits, a warp waits for all the others at the slowest of `servers`."""
    burst = others[:, servers]
    more = np.maximum(burst.max(axis=1) - waits.sum(axis=1), 0) * share
    waits[np.arange(len(waits)), servers[burst.argmax(axis=1)]] += more


def _mean_waits(service: Array, total_service: Array, weight: Array, delay: Array) -> Array:
    """Returns [network, queue]: a customer's wait, by mean-value analysis of closed networks.

    `service` is its service time at the queue, `total_service` that of all customers, and `delay`
    its time outside the queues. If the others keep a server busy for the share u, it waits `weight`
    × u / (1 - u): with `weight` = `service`, that is Schweitzer's approximation. The cycle time
    that follows is the root of a convex function, so Newton's method reaches it from below.
    """
    others = np.maximum(total_service - service, 0)
    alone = delay + service.sum(axis=1)
    cycle = np.maximum(alone, total_service.max(axis=1)) * (1 + 1e-9) + 1e-9
    for _ in range(_MOST_NEWTON_STEPS):
        free = cycle[:, None] - others
        waits: Array = weight * others / free
        step = (alone + waits.sum(axis=1) - cycle) / (1 + (waits / free).sum(axis=1))
        if (step <= 1e-11 * cycle).all():
            break
        cycle = cycle + np.maximum(step, 0)
    # No cycle is shorter than the busiest server takes for everyone.
    rest = np.maximum(total_service.max(axis=1) - alone - waits.sum(axis=1), 0)
    waits[np.arange(len(waits)), total_service.argmax(axis=1)] += rest
    return waits
