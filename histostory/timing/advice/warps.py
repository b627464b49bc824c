"""Advice for warps with too little in flight: idle threads, few warps, narrow loads."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.chips.chip import Chip
from histostory.errors import Position, plural
from histostory.ir.types import WARP, Array, ceil_div
from histostory.timing.advice import LONG_BLOCK, NOTABLE, Saving, recounts
from histostory.timing.advice.grid import is_chip_saturated
from histostory.timing.counts import Counts, Metric, Stretch, active_lanes
from histostory.timing.profile import SATURATED, Advice, Profile
from histostory.timing.registers import Registers

_TYPE_OF_WIDTH = {2: "uchar2", 4: "half2", 8: "float2", 16: "float4"}  # by their bytes
_LOADS_IN_A_GROUP = 4
_LONG_LOOP = 4  # a loop with fewer iterations has too little to share out
_FEW_AT_WORK = 0.55  # of a block's warps: about half
_REGISTER_BYTES = 4
_NARROW_BYTES = 8  # a load is narrow if one wait brings at most this much for each lane


class ThreadCode(NamedTuple):
    """A SIMT kernel, or one function of threads in a block-level kernel."""

    counts: Counts
    registers: Registers
    saving: Callable[[Counts], Saving]  # predicts the saving if it had those counts instead


def advise_on_idle_threads(profile: Profile, code: ThreadCode) -> Iterator[Advice]:
    """Finds a long loop that a few warps of each block run while the others have ended or wait."""
    counts = code.counts
    shares = profile.analysis.lines
    warps = counts.geometry.warps
    threads = counts.geometry.threads
    uneven = [
        each
        for each in counts.stretches
        if _has_long_loop(each) and recounts.working_warps(each) <= _FEW_AT_WORK * warps
    ]
    if not uneven:
        return
    stretch = max(uneven, key=lambda each: each.longest[:, Metric.PLAIN].sum())
    working = recounts.working_warps(stretch)
    saving = code.saving(recounts.with_work_spread(counts, [stretch], warps / working))
    if saving.is_notable:
        loops = (
            where
            for (opening, where), row in counts.sites.items()
            if opening == stretch.opening and row[Metric.ITERATIONS]
        )
        text = (
            f"About {round(working)} of a block's {warps} warps do the work of this loop, while "
            f"the others are idle. Share its passes among all {threads} threads, and then combine "
            f"their results. {saving}"
        )
        yield Advice("idle threads", max(loops, key=lambda at: shares.get(at, 0)), text)


def _has_long_loop(stretch: Stretch) -> bool:
    iterations = stretch.longest[:, Metric.ITERATIONS].sum()
    return bool(iterations and iterations >= _LONG_LOOP * stretch.repeats.sum())


def advise_on_latency(profile: Profile, code: ThreadCode) -> Iterator[Advice]:
    """Finds a core that waits and needs more in flight: more warps, or wider loads."""
    analysis = profile.analysis
    if analysis.block_us.max() <= LONG_BLOCK * analysis.startup_us or is_chip_saturated(analysis):
        return
    waiting = analysis.states["Long Scoreboard"] + analysis.states["LG Throttle"]
    waits_for_gm = waiting >= sum(analysis.states.values()) / 2
    if max(analysis.busy.values()) < SATURATED:
        if not analysis.chip.architecture.shares_cores:
            yield from _advise_on_small_block(profile, code, waits_for_gm)
        elif waits_for_gm:
            yield from _advise_on_occupancy(profile, code)
    if waits_for_gm:
        yield from _advise_on_narrow_loads(profile, code)


def _threads_loop(counts: Counts) -> bool:
    """Whether the threads take several elements each, so that the work can be divided otherwise."""
    geometry = counts.geometry
    return bool(counts.total[Metric.ITERATIONS] >= 2 * geometry.blocks * geometry.warps)


def _advise_on_small_block(
    profile: Profile, code: ThreadCode, waits_for_gm: bool
) -> Iterator[Advice]:
    analysis = profile.analysis
    counts = code.counts
    architecture = analysis.chip.architecture
    geometry = counts.geometry
    doubled = 2 * geometry.threads
    fits = code.registers.needed <= architecture.register_cap(doubled)
    if not fits or doubled > architecture.most_threads or not _threads_loop(counts):
        return
    if _has_threads_to_spare(counts):
        return
    if code.saving(recounts.with_block_doubled(counts)).is_notable:
        latency = "GM's latency" if waits_for_gm else "the latency of instructions"
        text = (
            f"A core runs one block at a time, and {plural(geometry.warps, 'warp')} cannot "
            f"hide {latency}: no unit is above {max(analysis.busy.values()):.0%} busy. "
            "Use a larger block."
        )
        yield Advice("few warps", analysis.work.where, text)


def _has_threads_to_spare(counts: Counts) -> bool:
    """Whether many warps of each block, or whole blocks, already find nothing to do."""
    iterations = np.sum([each.total[:, Metric.ITERATIONS] for each in counts.stretches], axis=0)
    working = max(map(recounts.working_warps, counts.stretches))
    return bool(working <= _FEW_AT_WORK * counts.geometry.warps or not iterations.all())


def _advise_on_occupancy(profile: Profile, code: ThreadCode) -> Iterator[Advice]:
    analysis = profile.analysis
    architecture = analysis.chip.architecture
    geometry = code.counts.geometry
    resident = analysis.resident_blocks * geometry.warps
    most = architecture.most_warps
    if resident > most // 2:
        return
    remedy = "Launch more blocks."
    if geometry.blocks >= analysis.block_slots:
        remedy = f"Its limit on {_limits_reached(architecture, code)} allows no more."
    text = f"A core holds {resident} of {most} warps, too few to hide GM's latency. {remedy}"
    yield Advice("few warps", analysis.work.where, text)


def _limits_reached(architecture: Architecture, code: ThreadCode) -> str:
    """Names the resources that keep a core from holding another block."""
    threads = code.counts.geometry.threads
    allowed = {
        "registers": architecture.blocks_per_core(threads, code.registers.used, 0),
        "UB": architecture.blocks_per_core(threads, 0, code.counts.ub_bytes),
    }
    fewest = min(allowed.values())
    if fewest == architecture.blocks_per_core(threads, 0, 0):
        return "blocks"
    return " and ".join(name for name, blocks in allowed.items() if blocks == fewest)


def _advise_on_narrow_loads(profile: Profile, code: ThreadCode) -> Iterator[Advice]:
    analysis = profile.analysis
    counts = code.counts
    loads = [
        where for where, line in counts.lines.items() if _has_narrow_loads(line, analysis.chip)
    ]
    if sum(analysis.lines.get(each, 0) for each in loads) < 3 * NOTABLE or not _threads_loop(
        counts
    ):
        return
    where = max(loads, key=lambda each: analysis.lines.get(each, 0))
    if savings := _savings_by_width(code, where, analysis.chip):
        width = max(savings, key=savings.__getitem__)
        text = (
            f"A warp waits for GM after asking it for little. Load {width} B for each lane, as a "
            f"{_TYPE_OF_WIDTH[width]}. {savings[width]}"
        )
        yield Advice("narrow loads", where, text)
    else:
        yield from _advise_on_single_loads(code, where)


def _has_narrow_loads(line: Array, chip: Chip) -> bool:
    """Whether the line's loads miss, are coalesced, and bring little for each wait."""
    waits = line[Metric.L2_WAITS] + line[Metric.GM_WAITS]
    fetched = line[Metric.L2_READS] * chip.architecture.sector_bytes
    is_narrow = fetched <= _NARROW_BYTES * WARP * waits and active_lanes(line) > WARP // 2
    return bool(line[Metric.MISSES] and recounts.is_coalesced(line) and is_narrow)


def _savings_by_width(code: ThreadCode, where: Position, chip: Chip) -> dict[int, Saving]:
    """Returns the widths that pay. The widest may not: it keeps the data cache busy for longer."""
    if recounts.has_atomics_around(code.counts, where):
        return {}  # an atomic has no wider form, and its lanes would no longer be neighbours
    current = recounts.access_bytes(code.counts.lines[where])
    savings = {}
    most = current * recounts.iterations_around(code.counts, where)
    for width in _TYPE_OF_WIDTH:
        if current < width <= most and _has_registers_for(code, width - current):
            wider = recounts.with_wider_accesses(code.counts, where, width, chip.architecture)
            savings[width] = code.saving(wider)
    return {width: saving for width, saving in savings.items() if saving.is_notable}


def _advise_on_single_loads(code: ThreadCode, where: Position) -> Iterator[Advice]:
    load_bytes = max(recounts.access_bytes(code.counts.lines[where]), _REGISTER_BYTES)
    is_long = recounts.iterations_around(code.counts, where) >= _LOADS_IN_A_GROUP
    if not is_long or not _has_registers_for(code, (_LOADS_IN_A_GROUP - 1) * load_bytes):
        return
    saving = code.saving(recounts.with_loads_grouped(code.counts, where, _LOADS_IN_A_GROUP))
    if saving.is_notable:
        text = (
            f"A warp waits for GM in every pass of the loop. Load the elements of "
            f"{_LOADS_IN_A_GROUP} passes before the first is used. {saving}"
        )
        yield Advice("one load at a time", where, text)


def _has_registers_for(code: ThreadCode, more_bytes: int) -> bool:
    return code.registers.needed + ceil_div(more_bytes, _REGISTER_BYTES) <= code.registers.cap
