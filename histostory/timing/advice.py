"""Advice computed from a launch's counters. A kernel with nothing wrong gets none."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from histostory.chips.chip import Chip
from histostory.chips.occupancy import WARPS_PER_SM, h100_occupancy
from histostory.core.pipes import MTE2, Operation, Trace, Transfer
from histostory.errors import Position, plural
from histostory.ir.types import WARP, Array
from histostory.timing.counts import Counts, Metric, active_lanes
from histostory.timing.dispatch import rounds_of
from histostory.timing.profile import SATURATED, Advice, Analysis, Profile, Work
from histostory.timing.registers import Registers

_NOTABLE = 0.1  # a line is worth changing if it takes this share of the time


def about_the_grid(profile: Profile) -> Iterator[Advice]:
    """By the work that each core gets, however many blocks that is."""
    facts = profile.analysis
    blocks, cores, where = facts.work.geometry.blocks, facts.chip.cores, facts.work.where
    work, longest = facts.block_us, float(facts.block_us.max())
    # What every block does, even one that finds no work, is no reason to share anything out.
    spare = work - work.min()
    hard_at_work = round(spare.sum() / spare.max()) if spare.max() > 0.6 * longest else blocks
    is_long = longest > 3 * facts.startup_us and longest > profile.task_duration_us / 2
    if is_long and hard_at_work < min(blocks, cores / 2):
        text = (
            f"The work is in about {hard_at_work} of the {blocks:,} blocks: the longest takes "
            f"{longest:.1f} µs, and the median {np.median(work):.1f}. Share it out evenly over "
            f"{cores} blocks or more, as by giving a block to each row where a thread has one now."
        )
        yield Advice("uneven blocks", where, text)
        return
    places = facts.places
    working = work.sum() / (places * profile.task_duration_us)
    if blocks > 4 * places and not _has_no_room(facts) and working < 0.75 and not is_long:
        text = (
            f"Starting and switching {blocks:,} blocks takes {1 - working:.0%} of the cores' time. "
            f"Launch {places} and loop."
        )
        yield Advice("short blocks", where, text)
        return
    if longest < 3 * facts.startup_us or _has_no_room(facts):
        return  # too little work for more cores to matter, or they would only share the same
    rounds, last = rounds_of(blocks, places)
    if rounds == 1 and cores - blocks >= cores / 4:
        text = (
            f"{cores - blocks} of {cores} cores are idle. Share the work over a grid of {cores}, "
            "with smaller blocks if threads would be left without any."
        )
        yield Advice("idle cores", where, text)
    elif rounds > 1 and last <= places / 2 and (places - last) / (rounds * places) >= _NOTABLE:
        text = (
            f"{blocks} blocks take {rounds} rounds on {cores} cores, and the last has only "
            f"{last} of {places}. Use a multiple of {places}."
        )
        yield Advice("last round", where, text)


def _has_no_room(facts: Analysis) -> bool:
    """Whether something that all cores share is full."""
    bandwidth = max(facts.busy.get(f"{unit} bandwidth", 0) for unit in ("L2", "GM"))
    return bandwidth > 0.75 or facts.contention > SATURATED


def about_latency(profile: Profile, counts: Counts) -> Iterator[Advice]:
    """A core that waits for memory needs more of it under way: more warps, or wider loads."""
    facts, total = profile.analysis, counts.total
    work, busiest = facts.work, max(facts.busy.values())
    waiting = facts.states["Long Scoreboard"] + facts.states["LG Throttle"]
    is_long = facts.block_us.max() > 4 * facts.startup_us
    if not is_long or _has_no_room(facts) or waiting < sum(facts.states.values()) / 2:
        return
    architecture, threads = facts.chip.architecture, work.geometry.threads
    fits = work.registers and work.registers.needed <= architecture.register_cap(2 * threads)
    is_shared = total[Metric.ITERATIONS] >= 2 * work.geometry.blocks * work.geometry.warps
    resident = facts.resident_blocks * work.geometry.warps
    if architecture.shares_cores:
        if busiest < SATURATED and resident <= WARPS_PER_SM // 2:
            remedy = "Launch more blocks."
            if work.geometry.blocks >= facts.places:
                used = work.registers.used if work.registers else 0
                limiters = h100_occupancy(threads, used, counts.ub_bytes).limiters_in_words
                remedy = f"Its limit on {limiters} allows no more."
            text = f"A core holds {resident} of {WARPS_PER_SM} warps, too few to hide GM's latency."
            yield Advice("few warps", work.where, f"{text} {remedy}")
    elif busiest < SATURATED and fits and 2 * threads <= architecture.most_threads and is_shared:
        text = (
            f"A core runs one block at a time, and {plural(work.geometry.warps, 'warp')} cannot "
            f"hide GM's latency: no unit is above {busiest:.0%} busy. Use a larger block."
        )
        yield Advice("few warps", work.where, text)
    others = max(share for unit, share in facts.busy.items() if unit != "cache misses")
    loads = [where for where, line in counts.lines.items() if _has_narrow_loads(line, facts.chip)]
    if sum(facts.lines.get(each, 0) for each in loads) >= 3 * _NOTABLE and others < SATURATED:
        text = (
            "A warp waits for GM after asking it for little. Load 16 B for each lane, as a float4, "
            "or several elements before the first is used."
        )
        if is_shared:
            yield Advice("narrow loads", max(loads, key=facts.lines.__getitem__), text)


def _has_narrow_loads(line: Array, chip: Chip) -> bool:
    """Whether they are coalesced, and one wait brings at most 8 B for each lane."""
    waits = line[Metric.L2_WAITS] + line[Metric.GM_WAITS]
    is_coalesced = line[Metric.SECTORS] <= 2 * line[Metric.FEWEST_SECTORS]
    fetched = line[Metric.L2_READS] * chip.architecture.sector_bytes
    is_wide = fetched > 8 * WARP * waits
    return bool(line[Metric.MISSES] and is_coalesced and active_lanes(line) > 16 and not is_wide)


def about_the_stack(work: Work, registers: Registers) -> Iterator[Advice]:
    if registers.spilled:
        is_full = 2 * work.geometry.threads > (work.launch_bounds or 0)
        lower = "the block and its bound" if is_full else "the bound"
        text = (
            f"An estimated {registers.needed} registers are needed and the launch bound "
            f"{work.launch_bounds} allows {registers.cap}, so {registers.spill_bytes} B go to a "
            f"stack in GM. Lower {lower}, or keep fewer values alive."
        )
        yield Advice("spills", work.where, text)
    if registers.array_bytes:
        text = (
            f"{registers.array_bytes} B of each thread's own arrays are on a stack in GM, since an "
            "index is not constant. Index them only with the counters of constant loops."
        )
        yield Advice("stack arrays", work.where, text)


def about_lines(facts: Analysis, counts: Counts, swaps: Collection[Position]) -> Iterator[Advice]:
    """Each topic once, at the costliest line that earns it. `swaps` have a CAS or an exchange."""
    found: dict[str, Advice] = {}
    for where in sorted(counts.lines, key=lambda line: -facts.lines.get(line, 0)):
        if facts.lines.get(where, 0) >= _NOTABLE:
            for topic, text in (
                *_about_a_line(facts, counts, where),
                *_about_atomics(facts, counts, where, where in swaps),
            ):
                found.setdefault(topic, Advice(topic, where, text))
    yield from found.values()


def _about_a_line(facts: Analysis, counts: Counts, where: Position) -> Iterator[tuple[str, str]]:
    line = counts.lines[where]
    if line[Metric.SECTORS] > 2.5 * line[Metric.FEWEST_SECTORS]:
        touched, fewest = line[[Metric.SECTORS, Metric.FEWEST_SECTORS]] / line[Metric.GM_REQUESTS]
        yield (
            "uncoalesced access",
            f"This line's requests average {touched:.1f} sectors where {fewest:.1f} would hold "
            "their bytes. Give each warp one long run of elements, through UB if need be.",
        )
    if line[Metric.BANK_CONFLICTS] > line[Metric.UB_REQUESTS]:
        rounds_per_access = 1 + line[Metric.BANK_CONFLICTS] / line[Metric.UB_REQUESTS]
        bank = facts.chip.architecture.bank_bytes
        yield (
            "bank conflicts",
            f"A UB access takes {rounds_per_access:.1f} rounds of the banks. Pad each row by "
            f"{bank} B (32 floats to {32 + bank // 4}).",
        )
    # Few lanes in one guarded step are ordinary; they matter when the whole kernel is like that.
    lanes = min(WARP, counts.geometry.threads)
    if max(active_lanes(line), active_lanes(counts.total)) < 0.6 * lanes:
        yield (
            "divergence",
            f"Only {active_lanes(line):.0f} of {WARP} lanes are active. Give the lanes of a warp "
            "the same path and the same number of iterations.",
        )


def _about_atomics(
    facts: Analysis, counts: Counts, where: Position, swaps: bool
) -> Iterator[tuple[str, str]]:
    line = counts.lines[where]
    if line[Metric.UB_ATOMIC_LANES] and facts.busy["UB atomics"] >= SATURATED:
        more = "use more cores, or " if counts.geometry.blocks < facts.chip.cores else ""
        yield (
            "hot atomics",
            f"UB serves atomics lane by lane, and is busy with them for "
            f"{facts.busy['UB atomics']:.0%} of the time. Do fewer on each core: {more}"
            "combine updates, or give each thread counts of its own.",
        )
    if not line[Metric.GM_ATOMICS]:
        return
    # Without contention, a sector still serves one instruction's lanes in turn.
    rounds, sector = counts.queues.sum(axis=1).max(), facts.chip.architecture.sector_bytes
    if facts.contention >= SATURATED / 2 and rounds > 2 * WARP:
        remedy = "Add up in UB first, or spread the counters over sectors."
        if swaps:
            remedy = "Let one lane try for its whole warp, or spread the words over sectors."
        elif line[Metric.FETCH_ROUNDS]:
            remedy += " A 32-bit add whose result is unused is cheaper."
        busiest = plural(int(rounds), "round")
        yield (
            "hot atomics",
            f"GM atomics queue per {sector} B sector, and the busiest serves {busiest}. {remedy}",
        )
    elif (
        line[Metric.FETCH_ROUNDS] > 4 * line[Metric.GM_ATOMICS]
        and facts.busy["GM atomics"] > _NOTABLE
    ):
        cheaper = "" if swaps else " A 32-bit add, min or max whose result is unused goes at once."
        yield (
            "slow atomics",
            f"A sector serves this atomic lane by lane.{cheaper} Where no other thread has the "
            "element, load and store it.",
        )


def about_pipes(profile: Profile, traces: list[Trace]) -> Iterator[Advice]:
    facts = profile.analysis
    if profile.aiv_time_us < 4 * facts.startup_us:
        return
    operations = (step for step in traces[0].steps if isinstance(step, Operation))
    copies = [(each, each.cost) for each in operations if isinstance(each.cost, Transfer)]

    def costliest(lines: Iterable[Position]) -> Position:
        return max(lines, key=facts.lines.__getitem__, default=facts.work.where)

    if profile.aiv_scalar_ratio >= SATURATED:
        text = (
            f"The Scalar pipe is busy for {profile.aiv_scalar_ratio:.1%} of the time, with one "
            "value at a time. A SIMT kernel would take 32 in each instruction."
        )
        yield Advice("Scalar pipe", costliest(traces[0].lines), text)
    adds = [copy.where for copy, cost in copies if cost.is_atomic]
    if len(adds) > 1 and profile.aiv_mte3_ratio >= SATURATED:
        text = f"A block makes {len(adds):,} atomic copies. Add up in UB, and copy once."
        yield Advice("hot atomics", costliest(adds), text)
    loads = [copy.where for copy, _ in copies if copy.pipe == MTE2]
    ratios = profile.aiv_mte2_ratio, max(profile.aiv_scalar_ratio, profile.aiv_vec_ratio)
    if len(loads) > 2 and min(ratios) >= 2 * _NOTABLE and sum(ratios) <= 1.05:
        text = "Copying and computing take turns. Start the next tile's copy before this dequeue."
        yield Advice("no overlap", costliest(loads), text)
