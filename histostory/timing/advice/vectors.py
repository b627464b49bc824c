"""Advice on vector instructions: tiny calls, long chains and bank conflicts."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import reduce
from typing import TypeAlias

from histostory.core.pipes import Operation
from histostory.core.spans import BLOCK
from histostory.core.vector.schedule import VectorWork
from histostory.timing.advice import Saving, traces
from histostory.timing.advice.blocks import BlockCode
from histostory.timing.advice.traces import CallSite
from histostory.timing.blocks import vector_cycles
from histostory.timing.profile import Advice

_Calls: TypeAlias = dict[CallSite, list[VectorWork]]
_Change: TypeAlias = Callable[[VectorWork], VectorWork]

_GATHERED_BYTES = 8  # the part of a bank that serves one element of a gather
_LONG_CALL = 200  # cycles. A shorter call may be tiny, and a longer one may be a chain
_BEST_USE = 0.8  # the utilization of the busiest unit that interleaved chains reach
_MOST_CHAINS = 8  # side by side. More would need too many registers


def advise_on_vector_code(code: BlockCode) -> Iterator[Advice]:
    calls = {
        site: [each.cost for each in operations if isinstance(each.cost, VectorWork)]
        for site, operations in code.calls.items()
    }
    calls = {site: works for site, works in calls.items() if works}
    yield from _advise_on_tiny_calls(code, calls)
    yield from _advise_on_chains(code, calls)
    yield from _advise_on_conflicts(code, calls)


def _cycles(code: BlockCode, work: VectorWork) -> float:
    return vector_cycles(work, code.profile.analysis.chip)


def _advise_on_tiny_calls(code: BlockCode, calls: _Calls) -> Iterator[Advice]:
    tiny = {
        site
        for site, (first, *_) in calls.items()
        if first.cycles < _LONG_CALL and _overhead_share(code, first) > 0.5
    }
    in_a_tile = traces.longest_runs(code.operations, tiny)
    if not in_a_tile:
        return
    saving = code.saving(
        lambda steps: traces.with_calls_merged(steps, in_a_tile, _merge_calls, code.setup_work)
    )
    if saving.is_notable:
        site = code.costliest(in_a_tile)
        first = calls[site][0]
        others = len({each.where for each in in_a_tile}) - 1
        likewise = f", and likewise on {others} more of the lines" if others else ""
        text = (
            f"This call is made {in_a_tile[site]:,} times for a tile, on so little data that "
            f"{_overhead_share(code, first):.0%} of its {_cycles(code, first):.0f} cycles are its "
            "own cost. If the calls do not need each other's results, make them one, with a larger "
            f"count or a loop inside a vector function{likewise}. {saving}"
        )
        yield Advice("tiny vector calls", site.where, text)


def _overhead_share(code: BlockCode, work: VectorWork) -> float:
    """Returns the share of its cycles that a call would save as a part of a longer call."""
    alone = _cycles(code, work)
    return 2 - _cycles(code, _join(work, work)) / alone


def _join(first: VectorWork, second: VectorWork) -> VectorWork:
    """Returns one call that goes on to the second's data, without draining in between."""
    return first._replace(
        cycles=first.cycles + second.unit_cycles,
        dispatch_cycles=first.dispatch_cycles + second.unit_cycles,
        access_cycles=first.access_cycles + second.unit_cycles,
        barriers=first.barriers + second.barriers,
        conflicts=first.conflicts + second.conflicts,
        divisions=first.divisions + second.divisions,
    )


def _merge_calls(calls: list[Operation]) -> Operation:
    works = (each.cost for each in calls if isinstance(each.cost, VectorWork))
    return calls[0]._replace(cost=reduce(_join, works))


def _try_change(code: BlockCode, calls: _Calls, change: _Change) -> tuple[CallSite, Saving] | None:
    """Changes every call, and returns the site that gains most and the saving, if notable."""

    def apply(operation: Operation) -> Operation:
        work = operation.cost
        return operation._replace(cost=change(work)) if isinstance(work, VectorWork) else operation

    gains = {
        site: sum(_gain(code, work, change) * count for work, count in Counter(works).items())
        for site, works in calls.items()
    }
    if not any(gains.values()):
        return None
    saving = code.saving(lambda steps: traces.map_operations(steps, apply))
    return (max(gains, key=gains.__getitem__), saving) if saving.is_notable else None


def _gain(code: BlockCode, work: VectorWork, change: _Change) -> float:
    return _cycles(code, work) - _cycles(code, change(work))


def _chains_needed(work: VectorWork) -> int:
    """Returns how many interleaved chains would keep the units busy, as a power of two."""
    slowness = work.cycles / max(work.unit_cycles, 1)
    return min(1 << math.ceil(math.log2(slowness)), _MOST_CHAINS)


def _interleave(work: VectorWork) -> VectorWork:
    if not work.chain or work.cycles < max(_LONG_CALL, 2 * work.unit_cycles):
        return work
    cycles = max(work.unit_cycles / _BEST_USE, work.cycles / _chains_needed(work))
    return work._replace(
        cycles=cycles,
        dispatch_cycles=min(work.dispatch_cycles, cycles),
        access_cycles=min(work.access_cycles, cycles),
    )


def _advise_on_chains(code: BlockCode, calls: _Calls) -> Iterator[Advice]:
    trial = _try_change(code, calls, _interleave)
    if not trial:
        return
    site, saving = trial
    work = max(calls[site], key=lambda each: _gain(code, each, _interleave))
    assert work.chain
    ways = _chains_needed(work)
    if work.chain.carried_cycles >= work.cycles / 2:
        remedy = (
            f"Split the chain: keep {ways} partial results in registers of their own, and combine "
            "them after the loop."
        )
    else:
        remedy = (
            f"Unroll the loop whose passes are independent by {ways}, and interleave their "
            "instructions."
        )
    text = (
        f"`{site.name}` takes {work.cycles:,.0f} cycles where its instructions need "
        f"{work.unit_cycles:,.0f}, since each waits for the result of the one before. "
        f"{remedy} {saving}"
    )
    yield Advice("dependent chain", work.chain.where, text)


def _without_conflicts(work: VectorWork) -> VectorWork:
    return work._replace(conflicts=0)


def _advise_on_conflicts(code: BlockCode, calls: _Calls) -> Iterator[Advice]:
    trial = _try_change(code, calls, _without_conflicts)
    if not trial:
        return
    site, saving = trial
    lost = sum(_gain(code, work, _without_conflicts) for work in calls[site])
    share = lost / sum(_cycles(code, work) for work in calls[site])
    text = (
        f"This call loses {share:.0%} of its cycles because what it reads or writes at once lies "
        f"in the same banks of UB. Pad each row to an odd multiple of {BLOCK} B, or of "
        f"{_GATHERED_BYTES} B if it gathers or scatters single elements. {saving}"
    )
    yield Advice("vector bank conflicts", site.where, text)
