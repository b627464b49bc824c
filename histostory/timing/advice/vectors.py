"""Advice on vector instructions: tiny calls, long chains and bank conflicts."""

import math
from collections.abc import Callable, Iterator

from histostory.core.pipes import Operation
from histostory.core.spans import BLOCK
from histostory.core.vector.chains import Chain
from histostory.core.vector.schedule import VectorWork, filling
from histostory.timing.advice import traces
from histostory.timing.advice.blocks import BlockCode
from histostory.timing.advice.traces import Site
from histostory.timing.advice.trials import Saving
from histostory.timing.profile import Advice

_SHORTEST_CHAIN = 200  # cycles. A shorter function is mostly its start and its end
_BEST_USE = 0.8  # of the busiest unit, that interleaved chains reach
_MOST_CHAINS = 8  # side by side. More would need too many registers


def about_vector_code(code: BlockCode) -> Iterator[Advice]:
    calls = {
        site: [each.cost for each in own if isinstance(each.cost, VectorWork)]
        for site, own in code.calls.items()
    }
    calls = {site: works for site, works in calls.items() if works}
    yield from _about_tiny_calls(code, calls)
    yield from _about_chains(code, calls)
    yield from _about_conflicts(code, calls)


def _saving(code: BlockCode, cycles: Callable[[VectorWork], float]) -> Saving:
    """If each vector call took those cycles."""

    def changed(operation: Operation) -> Operation:
        work = operation.cost
        if not isinstance(work, VectorWork):
            return operation
        return operation._replace(cost=work._replace(cycles=cycles(work)))

    return code.saving(lambda steps: traces.repriced(steps, changed))


def _on_data(work: VectorWork) -> float:
    """The cycles that grow with its data: all but those of the least call that there is."""
    if work.chain:
        return work.chain.unit_cycles + work.conflicts
    return max(work.cycles - filling(BLOCK).cycles, 1)


def _about_tiny_calls(code: BlockCode, calls: dict[Site, list[VectorWork]]) -> Iterator[Advice]:
    whole = _cycles_of_a_call(code)
    tiny = {
        site
        for site, works in calls.items()
        if site in whole
        and works[0].cycles < _SHORTEST_CHAIN
        and _on_data(works[0]) < whole[site] / 2
    }
    in_a_tile: dict[Site, int] = {}
    for run in traces.runs_of(code.operations, tiny):
        if len(run) > 1:
            site = traces.site_of(code.operations[run[0]])
            in_a_tile[site] = max(in_a_tile.get(site, 0), len(run))
    if not in_a_tile:
        return
    saving = code.saving(
        lambda steps: traces.with_calls_merged(steps, in_a_tile, _as_one, code.preparing)
    )
    if saving.is_notable:
        site = code.costliest(in_a_tile)
        others = len({each.where for each in in_a_tile}) - 1
        likewise = f", and likewise on {others} more of the lines" if others else ""
        own = 1 - _on_data(calls[site][0]) / whole[site]
        text = (
            f"This call is made {in_a_tile[site]:,} times for a tile, on so little data that "
            f"{own:.0%} of its {whole[site]:.0f} cycles are its own cost. If the calls do not need "
            "each other's results, make them one, with a larger count or a loop inside a vector "
            f"function{likewise}. {saving}"
        )
        yield Advice("tiny vector calls", site.where, text)


def _cycles_of_a_call(code: BlockCode) -> dict[Site, float]:
    """Of each site's first call in block 0, from its start to its end."""
    facts = code.profile.analysis
    spans = {(each.name, each.file, each.line): each for each in reversed(facts.operations)}
    cycles = {}
    for site in code.calls:
        if span := spans.get((site.name, site.where.file, site.where.line)):
            cycles[site] = (span.end_us - span.start_us) * facts.chip.clock_mhz
    return cycles


def _as_one(calls: list[Operation]) -> Operation:
    first, *others = (each.cost for each in calls if isinstance(each.cost, VectorWork))
    cycles = first.cycles + sum(map(_on_data, others))
    return calls[0]._replace(cost=first._replace(cycles=cycles))


def _chains_needed(work: VectorWork, chain: Chain) -> int:
    """So many side by side would keep the units busy. It is a power of two."""
    slowness = (work.cycles - work.conflicts) / max(chain.unit_cycles, 1)
    return min(1 << math.ceil(math.log2(slowness)), _MOST_CHAINS)


def _lost_to_waiting(work: VectorWork) -> float:
    """The cycles that several chains side by side would save, if it is bound by one."""
    cycles = work.cycles - work.conflicts
    if not work.chain or cycles < max(_SHORTEST_CHAIN, 2 * work.chain.unit_cycles):
        return 0.0
    return cycles - max(
        work.chain.unit_cycles / _BEST_USE, cycles / _chains_needed(work, work.chain)
    )


def _about_chains(code: BlockCode, calls: dict[Site, list[VectorWork]]) -> Iterator[Advice]:
    lost = {site: sum(map(_lost_to_waiting, works)) for site, works in calls.items()}
    if not any(lost.values()):
        return
    saving = _saving(code, lambda work: work.cycles - _lost_to_waiting(work))
    site = max(lost, key=lost.__getitem__)
    work = max(calls[site], key=_lost_to_waiting)
    if not saving.is_notable or not work.chain:
        return
    ways = _chains_needed(work, work.chain)
    remedy = (
        f"Split the chain: keep {ways} partial results in registers of their own, "
        "and combine them after the loop."
    )
    if work.chain.carried_cycles < work.cycles / 2:
        remedy = (
            f"Unroll the loop whose passes are independent by {ways}, and interleave their "
            "instructions."
        )
    text = (
        f"`{site.name}` takes {work.cycles:,.0f} cycles where its instructions need "
        f"{work.chain.unit_cycles:,.0f}, since each waits for the result of the one before. "
        f"{remedy} {saving}"
    )
    yield Advice("dependent chain", work.chain.where, text)


def _about_conflicts(code: BlockCode, calls: dict[Site, list[VectorWork]]) -> Iterator[Advice]:
    lost = {site: sum(each.conflicts for each in works) for site, works in calls.items()}
    if not any(lost.values()):
        return
    saving = _saving(code, lambda work: work.cycles - work.conflicts)
    if saving.is_notable:
        site = max(lost, key=lost.__getitem__)
        share = lost[site] / sum(each.cycles for each in calls[site])
        text = (
            f"This call loses {share:.0%} of its cycles because what it reads or writes at "
            f"once lies in the same banks of UB. Make the stride an odd number of {BLOCK} B "
            f"blocks, as by padding each row with {BLOCK} B. {saving}"
        )
        yield Advice("vector bank conflicts", site.where, text)
