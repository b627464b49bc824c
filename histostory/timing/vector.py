"""The price of an operation of the Vector pipe: a vector function, or a memory-based call."""

from histostory.chips.chip import Chip
from histostory.core.vector.schedule import VectorWork


def vector_cycles(work: VectorWork, chip: Chip) -> float:
    """Entering a loop holds up dispatch, and a bank conflict holds up UB's ports.

    Either is hidden as long as something else takes longer. Nothing runs beside a barrier.
    """
    running = max(
        work.cycles + work.divisions * chip.vector_division_cycles,
        work.dispatch_cycles + work.loops * chip.vector_loop_cycles,
        work.access_cycles + work.conflicts * chip.vector_conflict_cycles,
    )
    return chip.vector_call_cycles + running + work.barriers * chip.vector_barrier_cycles
