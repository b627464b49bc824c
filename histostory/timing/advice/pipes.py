"""Advice on pipes that take turns where they could work side by side, and on a busy Scalar pipe."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from histostory.core.pipes import (
    MTE2,
    PIPES,
    SCALAR,
    VECTOR,
    ZERO_CLOCK,
    Arrival,
    Departure,
    Operation,
    Transfer,
    Wait,
)
from histostory.timing.advice import traces
from histostory.timing.advice.blocks import BlockCode
from histostory.timing.advice.traces import CallSite
from histostory.timing.profile import SATURATED, Advice, Profile

_FEWEST_STALLS = 2  # a copy that waits less often is not in a loop
_TILES_OF_A_SPLIT = 4


class _StalledCopies(NamedTuple):
    """The copies in a loop that wait for the end of their pipe's previous copy."""

    by_buffer: list[CallSite]  # their own pipe waits, as it does for a buffer to be free
    by_scalar: list[CallSite]  # Scalar waits before it issues them
    scalar_waits_for_vector: bool


def advise_on_overlap(code: BlockCode) -> Iterator[Advice]:
    stalls = _find_stalls(code)
    if stalls.by_scalar:
        yield from _advise_on_scalar_waits(code, stalls)
    elif stalls.by_buffer:
        yield from _advise_on_one_buffer(code, stalls.by_buffer)
    else:
        yield from _advise_on_one_tile(code)


def _find_stalls(code: BlockCode) -> _StalledCopies:
    clocks = [ZERO_CLOCK] * len(PIPES)  # the vector clock that each pipe last waited for
    issued = [0] * len(PIPES)
    by_buffer = Counter[CallSite]()
    by_scalar = Counter[CallSite]()
    waits_for_vector = False
    for step in code.trace.steps:
        if isinstance(step, Wait):
            clocks[step.pipe] = step.until
        elif isinstance(step, Operation):
            pipe = step.pipe
            last = issued[pipe]
            issued[pipe] += 1
            if not last or not isinstance(step.cost, Transfer):
                continue
            if pipe == MTE2 and clocks[SCALAR][pipe] >= last:
                by_scalar[traces.site_of(step)] += 1
                waits_for_vector = clocks[SCALAR][VECTOR] > 0
            elif clocks[pipe][pipe] >= last:
                by_buffer[traces.site_of(step)] += 1

    def sites_in_loops(stalls: Counter[CallSite]) -> list[CallSite]:
        return [site for site, count in stalls.items() if count >= _FEWEST_STALLS]

    return _StalledCopies(sites_in_loops(by_buffer), sites_in_loops(by_scalar), waits_for_vector)


def _busiest_pipe(profile: Profile) -> tuple[str, float]:
    ratios = {
        "Scalar": profile.aiv_scalar_ratio,
        "Vector": profile.aiv_vec_ratio,
        "MTE2": profile.aiv_mte2_ratio,
        "MTE3": profile.aiv_mte3_ratio,
    }
    return max(ratios.items(), key=lambda pair: pair[1])


def _idleness(profile: Profile) -> str:
    """Returns a clause for a message, which says how idle the busiest pipe is."""
    pipe, ratio = _busiest_pipe(profile)
    return f"even the busiest pipe, {pipe}, is idle for {1 - ratio:.0%} of the time"


def _advise_on_one_buffer(code: BlockCode, sites: list[CallSite]) -> Iterator[Advice]:
    saving = code.saving(lambda steps: traces.with_waits_relaxed(steps, traces.SECOND_BUFFER))
    if not saving.is_notable:
        return
    # One buffer for loads makes the stores take turns too, so the loads are named first.
    site = code.costliest([each for each in sites if each.pipe == MTE2] or sites)
    tile = sum(copies[0].size for copies in code.copies.values() if len(copies) > 1)
    has_room = min(tile, code.trace.ub_bytes) <= code.free_ub_bytes
    how = "Queue(..., buffers=2)" if code.record.counts_accesses else "InitBuffer(queue, 2, bytes)"
    room = "" if has_room else ", and halve the tiles to make room in UB"
    text = (
        f"This copy starts only when the last tile is done with its buffer, so "
        f"{_idleness(code.profile)}. Give each queue two buffers, as in {how}{room}. {saving}"
    )
    yield Advice("one buffer", site.where, text)


def _advise_on_scalar_waits(code: BlockCode, stalls: _StalledCopies) -> Iterator[Advice]:
    saving = code.saving(lambda steps: traces.with_waits_relaxed(steps, traces.FETCHING_AHEAD))
    if not saving.is_notable:
        return
    where = code.costliest(stalls.by_scalar).where
    if stalls.scalar_waits_for_vector:
        text = (
            "Scalar waits for the last tile before it issues this copy, as it does in a GetValue "
            f"or a PipeBarrier<PIPE_ALL>, so {_idleness(code.profile)}. Wait with queues or flags "
            "in place of a barrier, or start the next tile's copy before the wait, into a second "
            f"buffer. {saving}"
        )
        yield Advice("idle pipe", where, text)
    else:
        text = (
            f"Copying and computing take turns, so {_idleness(code.profile)}. Start the next "
            f"tile's copy, into a second buffer, before Scalar waits for this one. {saving}"
        )
        yield Advice("no overlap", where, text)


def _advise_on_one_tile(code: BlockCode) -> Iterator[Advice]:
    """Finds a block that loads all its data, then computes, and then stores."""
    loads = [site for site in code.copies if site.pipe == MTE2]
    if not loads or any(len(copies) > 1 for copies in code.copies.values()):
        return
    first_of_each = (code.record.traces[group[0]] for group in code.record.groups)
    if any(isinstance(step, Arrival | Departure) for each in first_of_each for step in each.steps):
        return  # a cross-core barrier would have to be repeated for every tile

    saving = code.saving(
        lambda steps: traces.split_into_tiles(steps, _TILES_OF_A_SPLIT, code.sector)
    )
    if saving.is_notable:
        site = code.costliest(loads)
        text = (
            f"A block's {code.copies[site][0].size:,} B come in one copy, and nothing overlaps "
            f"it, so {_idleness(code.profile)}. If its parts are independent, work on them as "
            f"{_TILES_OF_A_SPLIT} tiles, with two buffers in each queue. {saving}"
        )
        yield Advice("idle pipe", site.where, text)


def advise_on_scalar(code: BlockCode) -> Iterator[Advice]:
    profile = code.profile
    if profile.aiv_scalar_ratio >= SATURATED:
        where = max(code.trace.lines, key=code.share, default=profile.analysis.work.where)
        text = (
            f"The Scalar pipe is busy for {profile.aiv_scalar_ratio:.1%} of the time, with one "
            "value at a time. A SIMT kernel would take 32 in each instruction."
        )
        yield Advice("Scalar pipe", where, text)
