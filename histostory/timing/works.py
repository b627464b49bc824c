"""The work of each machine, behind the one interface that reports use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from histostory.chips.chip import Chip
from histostory.core.pipes import Operation
from histostory.core.scalar import Threads
from histostory.errors import Position
from histostory.timing import advice
from histostory.timing.blocks import Record, predict_blocks
from histostory.timing.counts import Counts, Metric
from histostory.timing.profile import SATURATED, Advice, Profile, Work
from histostory.timing.registers import Registers
from histostory.timing.simt import predict_simt

_WAITING = "Warps wait for each other in a loop, and that time is not modelled."


@dataclass(frozen=True)
class SimtWork(Work):
    launch_bounds: int
    registers: Registers
    counts: Counts
    guesses: Sequence[Position]  # the lines with instructions whose cost was never measured
    swaps: Sequence[Position]  # those with a CAS or an exchange
    waits: bool  # whether some warps waited for others in a loop

    def predict(self, chip: Chip) -> Profile:
        return predict_simt(self, self.counts, self.registers, chip)

    def caveats(self) -> list[str]:
        return _about_threads(self.counts, self.registers, self.guesses) + [_WAITING] * self.waits

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from advice.about_the_grid(profile)
        yield from advice.about_latency(profile, self.counts)
        yield from advice.about_the_stack(self, self.registers)
        yield from advice.about_lines(profile.analysis, self.counts, self.swaps)


@dataclass(frozen=True)
class BlockWork(Work):
    record: Record
    guesses: Sequence[Position] = ()  # these three as in `SimtWork`
    swaps: Sequence[Position] = ()
    waits: bool = False

    def predict(self, chip: Chip) -> Profile:
        return predict_blocks(self, self.record, chip)

    def caveats(self) -> list[str]:
        record, found = self.record, []
        for _, counts, registers in record.threads:
            found += _about_threads(counts, registers, self.guesses)
        steps = [step for group in record.groups for step in record.traces[group[0]].steps]
        is_all_threads = record.threads and all(
            type(step.cost) is Threads for step in steps if isinstance(step, Operation)
        )
        if record.counts_accesses:
            found += [
                "MTE+Scalar is priced by one published launch, and its arithmetic is not counted."
            ]
        elif not is_all_threads:
            found += ["Copies and scalar code are priced by one published launch."]
        guessed = {
            step.name
            for step in steps
            if isinstance(step, Operation) and not getattr(step.cost, "is_published", True)
        }
        if guessed:
            found += [f"No rate is published for what {', '.join(sorted(guessed))} does."]
        return list(dict.fromkeys(found + [_WAITING] * self.waits))

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from advice.about_the_grid(profile)
        yield from advice.about_pipes(profile, self.record.traces)
        for _, counts, registers in self.record.threads:
            if len(self.record.threads) == 1 and profile.aiv_vec_ratio >= SATURATED:
                yield from advice.about_latency(profile, counts)
            yield from advice.about_the_stack(self, registers)
            yield from advice.about_lines(profile.analysis, counts, self.swaps)


def _about_threads(counts: Counts, registers: Registers, guesses: Sequence[Position]) -> list[str]:
    guessed = ", ".join(where.place for where in guesses if where in counts.lines)
    doubts = {
        "Its spills are an estimate, priced by few launches.": registers.spilled,
        f"No measurement prices the routine or the 64-bit division at {guessed}.": guessed,
        "A sine's slow path is priced by one published launch.": counts.total[Metric.SLOW_PATHS],
        "No published launch keeps an array on the stack.": registers.array_bytes,
    }
    return [text for text, applies in doubts.items() if applies]
