"""Mean-value analysis of a closed queueing network, for many networks at once."""

import numpy as np

from histostory.ir.types import Array


def waiting(own: Array, everyone: Array, weight: Array, delay: Array) -> Array:
    """How long one customer waits at each queue: [network, queue].

    `own` is its service time there, `everyone` that of all customers, and `delay` its time outside
    the queues. If the others keep a server busy for the share u, it waits `weight` × u / (1 - u):
    with `weight` = `own`, that is Schweitzer's approximation. The cycle time that follows is the
    root of a convex function, so Newton's method reaches it from below.
    """
    others, alone = np.maximum(everyone - own, 0), delay + own.sum(axis=1)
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
