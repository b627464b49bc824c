"""Writes the report of a race: its two accesses, why nothing orders them, and what would."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from histostory.checks.races.releases import Release
from histostory.checks.races.shadow import ID_BITS, ID_MASK, IDS_PER_BLOCK, CellAccess
from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import Space
from histostory.ir.signals import Signals, is_coherent
from histostory.ir.types import WARP
from histostory.simt.events import verb_of

ATOMIC = "if threads update one element, use an atomic such as asc.atomic_add(a[i], v)"
ONE_WRITER = f"let only one of them store; {ATOMIC}"
FENCE_BETWEEN = "put asc.threadfence_block() between the two, or use a shuffle"
SYNCWARP_BETWEEN = "put hopper.syncwarp() between the two, or use a shuffle"
FENCE_AFTER_BRANCH = "move one of the two below the branch, with asc.threadfence_block() before it"
SYNCWARP_AFTER_BRANCH = "move one of the two below the branch, with hopper.syncwarp() before it"
FROM_L2 = "load it with asc.ldcg(a[i]), which goes past the cache"
READERS_FENCE = "call {} after the test of the signal and before this load"
_TICKET = "asc.threadfence() and then an atomic ticket"


class Clock:
    """The logical clock. It remembers the instruction of each time, to name it in a report."""

    def __init__(self) -> None:
        self._numbers: dict[nodes.Instr, int] = {}
        self._by_time = array("I", [0])  # the number of the instruction at each time

    def tick(self, instr: nodes.Instr | None) -> int:
        """Advances the clock, and returns the new time."""
        number = self._numbers.setdefault(instr, len(self._numbers)) if instr else 0
        self._by_time.append(number)
        return len(self._by_time) - 1

    def instr_at(self, time: int) -> nodes.Instr:
        return list(self._numbers)[self._by_time[time]]

    def fault(
        self, access: CellAccess, position: int, epoch: int, summary: str, remedy: str
    ) -> KernelError:
        instr = access.event.instr
        group = access.event.mask.group
        other = self.instr_at(epoch >> ID_BITS)
        block, thread = divmod(epoch & ID_MASK, IDS_PER_BLOCK)
        notes = [
            f"  {verb_of(instr)} by {group.name(int(access.lanes[position]))}",
            str(other.where),
            f"  {verb_of(other)} by {group.geometry.name(block, thread)}",
        ]
        return KernelError("race", summary, instr.where, notes, remedy)


class RacingPair(NamedTuple):
    """Two accesses that race, and the synchronisation between them that was not enough."""

    earlier: nodes.Instr
    later: nodes.Instr
    across_blocks: bool
    space: Space
    thread: int  # the thread that made the earlier one
    releases: Sequence[Release]  # its block's releases since then that the later one has acquired
    is_untested: bool  # a signal came between them, but the later one does not depend on it
    barrier: int  # the time of the first barrier after the earlier one, if it is known


def remedy(pair: RacingPair, graph: Dependence, signals: Signals) -> str:
    kinds = {type(pair.earlier), type(pair.later)}
    load = pair.later if isinstance(pair.later, nodes.Load) else pair.earlier
    if isinstance(load, nodes.Load) and not is_coherent(load):
        atomics = [i for i in graph.instructions if isinstance(i, nodes.Atomic)]
        on_array = (i for i in atomics if graph.targets(i.args[0]) & graph.targets(load.args[0]))
        if nodes.Atomic in kinds and load in graph.backward_slice(on_array):
            return _coherent_read_remedy(pair.space, "to look before an atomic")
        plain_loops = (
            e for loop, e in signals.loop_analyses.items() if loop not in signals.waiting
        )
        if any(load in ending.polls and not ending.loop.counted for ending in plain_loops):
            return _coherent_read_remedy(pair.space, "to wait for a flag")
    ordering = _ordering_remedy(pair, signals)
    if pair.earlier.where == pair.later.where and kinds == {nodes.Load, nodes.Store}:
        return ordering if pair.releases else f"{ATOMIC}; otherwise {ordering}"
    return ordering


def _coherent_read_remedy(space: Space, purpose: str) -> str:
    past_the_cache = " or asc.ldcg(a[i])" if space is Space.GM else ""
    return f"{purpose}, read it with asc.atomic_add(a[i], 0){past_the_cache}"


def _ordering_remedy(pair: RacingPair, signals: Signals) -> str:
    """Names the first step that is missing from a hand-over by fence, signal and test."""
    fence = "asc.threadfence()" if pair.across_blocks else "asc.threadfence_block()"
    first = f"the access at {pair.earlier.where.place}"
    follows_a_test = bool(signals.deciding_reads[pair.later])
    has_fence = any(each.across_blocks or not pair.across_blocks for each in signals.fences)
    if pair.is_untested or (has_fence and not follows_a_test and signals.has_tickets):
        test = "let the ticket's value decide who goes on, as in `if ticket == gridDim.x - 1`"
        return f"a ticket or a flag orders only what depends on it: {test}"
    if not follows_a_test or (not has_fence and not pair.across_blocks and not signals.waiting):
        if not pair.across_blocks:
            return "put asc.syncthreads() between the two"
        handover = "a ticket that this block tests" if has_fence else _TICKET
        separate = "give each block its own elements"
        return f"{separate}, or hand over with a second launch, or with {handover}"
    if not has_fence:
        weak = "asc.threadfence_block() reaches only its own block: " if signals.fences else ""
        return f"{weak}put {fence} between {first} and the ticket or flag that follows it"
    if any(release.thread // WARP == pair.thread // WARP for release in pair.releases):
        return f"the thread that makes {first} must call {fence} after it and before the signal"
    if pair.releases:
        if pair.barrier and pair.barrier < pair.releases[-1].time:
            return f"a fence covers other warps only after a barrier: call {fence} after it"
        barrier = f"put asc.syncthreads() between {first} and the signal"
        return (
            f"the signal does not wait for other warps: {barrier}, ahead of a lone thread's fence"
        )
    needed = f"{fence} and a signal must follow it, and the test must wait for every such signal"
    other = "" if pair.across_blocks else "; or put asc.syncthreads() between the two"
    return f"nothing that is tested here shows that {first} is over: {needed}{other}"
