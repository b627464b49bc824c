"""Mean-value analysis of a closed queueing network, for many networks at once."""

import numpy as np

from histostory.ir.types import Array


def residence(
    demand: Array, delay: Array, customers: Array, visits: Array, private: Array
) -> Array:
    """The time that a customer spends at each queue, waiting and served: [network, queue].

    `demand` is one customer's service time at each queue and `delay` its time outside them,
    both summed over its `visits` to them. Only the `private` queues see its network's bursts.
    """
    steady = _steady(demand, delay, customers)
    # All customers leave a barrier together, so on the first visit they queue for the slowest
    # server with nothing to overlap: the last one waits for all the others.
    burst = (customers - 1) * demand[:, private].max(axis=1)
    queued = np.maximum(steady - demand, 0)
    waited = queued.sum(axis=1)
    more = np.maximum(burst - waited, 0) / visits
    result: Array = steady + more[:, None] * queued / np.maximum(waited, 1e-9)[:, None]
    return result


def _steady(demand: Array, delay: Array, customers: Array) -> Array:
    """Schweitzer's approximation: an arrival finds (N - 1) / N of the mean queue.

    The cycle time T then solves T = delay + sum(d / (1 - (N - 1) d / T)). That is convex, so
    Newton's method reaches it from below.
    """
    others = (customers - 1)[:, None] * demand
    cycle = np.maximum(delay + demand.sum(axis=1), customers * demand.max(axis=1)) + 1e-9
    for _ in range(100):
        free = cycle[:, None] - others
        times: Array = demand * cycle[:, None] / free
        step = (delay + times.sum(axis=1) - cycle) / (1 + (demand * others / free**2).sum(axis=1))
        if (step <= 1e-11 * cycle).all():
            break
        cycle = cycle + np.maximum(step, 0)
    return times
