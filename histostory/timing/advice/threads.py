"""Advice on what threads do: their stack, their accesses, their atomics and their branches."""

from collections.abc import Callable, Collection, Iterator

from histostory.errors import Position, plural
from histostory.ir.types import WARP
from histostory.timing.advice import NOTABLE, Saving
from histostory.timing.counts import Counts, Metric, active_lanes
from histostory.timing.profile import SATURATED, Advice, Analysis, Work
from histostory.timing.registers import Registers

_UNCOALESCED = 2.5  # times the sectors that the same bytes would need
_DIVERGENT = 0.6  # a warp diverges if less than this share of its lanes is active


def advise_on_stack(
    work: Work, registers: Registers, without_spills: Callable[[], Saving]
) -> Iterator[Advice]:
    saving = without_spills() if registers.spilled else Saving(0)
    if saving.is_notable:
        is_full = 2 * work.geometry.threads > (work.launch_bounds or 0)
        lower = "the block and its bound" if is_full else "the bound"
        text = (
            f"An estimated {registers.needed} registers are needed and the launch bound "
            f"{work.launch_bounds} allows {registers.cap}, so {registers.spill_bytes} B go to a "
            f"stack in GM. Lower {lower}, or keep fewer values alive. {saving}"
        )
        yield Advice("spills", work.where, text)
    if registers.array_bytes:
        text = (
            f"{registers.array_bytes} B of each thread's own arrays are on a stack in GM, since an "
            "index is not constant. Index them only with the counters of constant loops."
        )
        yield Advice("stack arrays", work.where, text)


def advise_on_lines(
    analysis: Analysis, counts: Counts, swaps: Collection[Position]
) -> Iterator[Advice]:
    """Gives each topic once, at its costliest line. `swaps` are lines with a CAS or an exchange."""
    by_topic: dict[str, Advice] = {}
    for where in sorted(counts.lines, key=lambda line: -analysis.lines.get(line, 0)):
        if analysis.lines.get(where, 0) >= NOTABLE:
            for topic, text in (
                *_access_and_lane_tips(analysis, counts, where),
                *_atomic_tips(analysis, counts, where, where in swaps),
            ):
                by_topic.setdefault(topic, Advice(topic, where, text))
    yield from by_topic.values()


def _access_and_lane_tips(
    analysis: Analysis, counts: Counts, where: Position
) -> Iterator[tuple[str, str]]:
    line = counts.lines[where]
    if line[Metric.SECTORS] > _UNCOALESCED * line[Metric.FEWEST_SECTORS]:
        touched, fewest = line[[Metric.SECTORS, Metric.FEWEST_SECTORS]] / line[Metric.GM_REQUESTS]
        yield (
            "uncoalesced access",
            f"This line's requests average {touched:.1f} sectors where {fewest:.1f} would hold "
            "their bytes. Give each warp one long run of elements, through UB if need be.",
        )
    if line[Metric.BANK_CONFLICTS] > line[Metric.UB_REQUESTS]:
        rounds_per_access = 1 + line[Metric.BANK_CONFLICTS] / line[Metric.UB_REQUESTS]
        bank = analysis.chip.architecture.bank_bytes
        yield (
            "bank conflicts",
            f"A UB access takes {rounds_per_access:.1f} rounds of the banks. Pad each row by "
            f"{bank} B (32 floats to {32 + bank // 4}).",
        )
    # Few lanes in one guarded step are ordinary; they matter when the whole kernel is like that.
    lanes = min(WARP, counts.geometry.threads)
    if max(active_lanes(line), active_lanes(counts.total)) < _DIVERGENT * lanes:
        yield (
            "divergence",
            f"Only {active_lanes(line):.0f} of {WARP} lanes are active. Give the lanes of a warp "
            "the same path and the same number of iterations.",
        )


def _atomic_tips(
    analysis: Analysis, counts: Counts, where: Position, is_swap: bool
) -> Iterator[tuple[str, str]]:
    line = counts.lines[where]
    if line[Metric.UB_ATOMIC_LANES] and analysis.busy["UB atomics"] >= SATURATED:
        more = "use more cores, or " if counts.geometry.blocks < analysis.chip.cores else ""
        yield (
            "hot atomics",
            f"UB serves atomics lane by lane, and is busy with them for "
            f"{analysis.busy['UB atomics']:.0%} of the time. Do fewer on each core: {more}"
            "combine updates, or give each thread counts of its own.",
        )
    if not line[Metric.GM_ATOMICS]:
        return
    # Without contention, a sector still serves one instruction's lanes in turn.
    rounds = counts.queues.sum(axis=1).max()
    sector = analysis.chip.architecture.sector_bytes
    if analysis.contention >= SATURATED / 2 and rounds > 2 * WARP:
        remedy = "Add up in UB first, or spread the counters over sectors."
        if is_swap:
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
        and analysis.busy["GM atomics"] > NOTABLE
    ):
        cheaper = (
            "" if is_swap else " A 32-bit add, min or max whose result is unused goes at once."
        )
        yield (
            "slow atomics",
            f"A sector serves this atomic lane by lane.{cheaper} Where no other thread has the "
            "element, load and store it.",
        )
