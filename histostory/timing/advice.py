"""Advice computed from a launch's counters. A kernel with nothing wrong gets none."""

from collections.abc import Iterable, Iterator

from histostory.errors import Position, plural
from histostory.ir.types import WARP
from histostory.mte.pipes import MTE2, Operation, Trace
from histostory.timing.counts import Counts, Metric, active_lanes
from histostory.timing.dispatch import rounds_of
from histostory.timing.profile import SATURATED, Advice, Analysis, Profile, Work
from histostory.timing.registers import Registers

_SMALL_BLOCK = 256  # threads: a core could hold eight times as many
_NOTABLE = 0.1  # a line is worth changing if it takes this share of the time


def about_the_grid(profile: Profile) -> Iterator[Advice]:
    facts = profile.analysis
    blocks, cores, where = facts.work.geometry.blocks, facts.chip.cores, facts.work.where
    working = blocks * (profile.aiv_time_us - facts.startup_us) / (cores * profile.task_duration_us)
    if blocks > 4 * cores and working < SATURATED:
        text = (
            f"Starting and switching {blocks:,} blocks takes {1 - working:.0%} of the cores' time. "
            f"Launch {cores} and loop."
        )
        yield Advice("short blocks", where, text)
        return
    if profile.aiv_time_us < 4 * facts.startup_us:
        return  # too little work for more cores to matter
    if max(facts.busy.get(f"{unit} bandwidth", 0) for unit in ("L2", "GM")) > 0.8:
        return  # more cores would share the same bandwidth
    rounds, last = rounds_of(blocks, cores)
    if rounds == 1 and cores - blocks >= cores / 4:
        text = (
            f"{cores - blocks} of {cores} cores are idle. A grid of {cores} would share the work, "
            "though not what every block repeats."
        )
        yield Advice("idle cores", where, text)
    elif rounds > 1 and last <= cores / 2 and (cores - last) / (rounds * cores) >= _NOTABLE:
        text = (
            f"{blocks} blocks take {rounds} rounds on {cores} cores, and the last keeps only "
            f"{last} busy. Use a multiple of {cores}."
        )
        yield Advice("last round", where, text)


def about_the_block(profile: Profile) -> Iterator[Advice]:
    facts = profile.analysis
    geometry, busiest = facts.work.geometry, max(facts.busy.values())
    waits = facts.states["Long Scoreboard"] > sum(facts.states.values()) / 2
    long = profile.aiv_time_us > 10 * facts.startup_us
    if geometry.threads <= _SMALL_BLOCK and busiest < SATURATED / 2 and waits and long:
        text = (
            f"A core runs one block at a time, and {plural(geometry.warps, 'warp')} cannot hide "
            f"GM's latency: no unit is above {busiest:.0%} busy. Use a larger block."
        )
        yield Advice("few warps", facts.work.where, text)


def about_the_stack(work: Work, registers: Registers) -> Iterator[Advice]:
    if registers.spilled:
        text = (
            f"An estimated {registers.needed} registers are needed and the launch bound "
            f"{work.launch_bounds} allows {registers.cap}, so {registers.spill_bytes} B go to a "
            "stack in GM. Lower the bound, or keep fewer values alive."
        )
        yield Advice("spills", work.where, text)
    if registers.array_bytes:
        text = (
            f"{registers.array_bytes} B of each thread's own arrays are on a stack in GM, since an "
            "index is not constant. Index them only with the counters of constant loops."
        )
        yield Advice("stack arrays", work.where, text)


def about_lines(facts: Analysis, counts: Counts) -> Iterator[Advice]:
    """Each topic once, at the costliest line that earns it."""
    found: dict[str, Advice] = {}
    for where in sorted(counts.lines, key=lambda line: -facts.lines.get(line, 0)):
        if facts.lines.get(where, 0) >= _NOTABLE:
            for topic, text in _about_a_line(facts, counts, where):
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
        yield (
            "bank conflicts",
            f"A UB access takes {rounds_per_access:.1f} rounds of the banks. Pad each row by 8 B "
            "(32 floats to 34).",
        )
    if line[Metric.UB_ATOMIC_LANES] and facts.busy["UB atomics"] >= SATURATED:
        yield (
            "hot atomics",
            f"UB serves atomics lane by lane, and is busy with them for "
            f"{facts.busy['UB atomics']:.0%} of the time. Do fewer on each core: use more cores, "
            "or combine updates, or give each thread counts of its own.",
        )
    if line[Metric.GM_ATOMICS] and facts.busy["GM atomics"] >= SATURATED / 2:
        rounds = plural(int(counts.queues.sum(axis=1).max()), "round")
        cheaper = (
            " A 32-bit add whose result is unused is cheaper." if line[Metric.FETCH_ROUNDS] else ""
        )
        yield (
            "hot atomics",
            f"GM atomics queue per 128 B sector, and the busiest serves {rounds}. Add up in UB "
            f"first, or spread the counters over sectors.{cheaper}",
        )
    # Few lanes in one guarded step are ordinary; they matter when the whole kernel is like that.
    lanes = min(WARP, counts.geometry.threads)
    if max(active_lanes(line), active_lanes(counts.total)) < 0.6 * lanes:
        yield (
            "divergence",
            f"Only {active_lanes(line):.0f} of {WARP} lanes are active. Give the lanes of a warp "
            "the same path and the same number of iterations.",
        )


def about_pipes(profile: Profile, traces: list[Trace]) -> Iterator[Advice]:
    facts = profile.analysis
    if profile.aiv_time_us < 4 * facts.startup_us:
        return
    copies = [step for step in traces[0].steps if isinstance(step, Operation) and step.sectors]

    def costliest(lines: Iterable[Position]) -> Position:
        return max(lines, key=facts.lines.__getitem__, default=facts.work.where)

    if profile.aiv_scalar_ratio >= SATURATED:
        text = (
            f"The Scalar pipe is busy for {profile.aiv_scalar_ratio:.1%} of the time, with one "
            "value at a time. A SIMT kernel would take 32 in each instruction."
        )
        yield Advice("Scalar pipe", costliest(traces[0].lines), text)
    adds = [copy.where for copy in copies if copy.atomic]
    if len(adds) > 1 and profile.aiv_mte3_ratio >= SATURATED:
        text = f"A block makes {len(adds):,} atomic copies. Add up in UB, and copy once."
        yield Advice("hot atomics", costliest(adds), text)
    loads = [copy.where for copy in copies if copy.pipe == MTE2]
    ratios = profile.aiv_mte2_ratio, profile.aiv_scalar_ratio
    if len(loads) > 2 and min(ratios) >= 2 * _NOTABLE and sum(ratios) <= 1.05:
        text = "Copying and computing take turns. Start the next tile's copy before this dequeue."
        yield Advice("no overlap", costliest(loads), text)
