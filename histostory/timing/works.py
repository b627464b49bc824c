"""The work of each machine, behind the one interface that reports use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.mte.pipes import Trace
from histostory.timing import advice
from histostory.timing.counts import Counts, Metric
from histostory.timing.profile import Advice, Profile, Work
from histostory.timing.registers import Registers
from histostory.timing.serial import predict_serial
from histostory.timing.simt import predict_simt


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
        lines, total = self.counts.lines, self.counts.total
        guessed = ", ".join(where.place for where in self.guesses if where in lines)
        doubts = {
            "Its spills are an estimate, priced by few launches.": self.registers.spilled,
            f"No measurement prices the routine or the 64-bit division at {guessed}.": guessed,
            "A sine's slow path is priced by one published launch.": total[Metric.SLOW_PATHS],
            "Warps wait for each other in a loop, and that time is not modelled.": self.waits,
            "No published launch keeps an array on the stack.": self.registers.array_bytes,
        }
        return [text for text, applies in doubts.items() if applies]

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from advice.about_the_grid(profile)
        yield from advice.about_latency(profile, self.counts)
        yield from advice.about_the_stack(self, self.registers)
        yield from advice.about_lines(profile.analysis, self.counts, self.swaps)


@dataclass(frozen=True)
class SerialWork(Work):
    traces: list[Trace]

    def predict(self, chip: Chip) -> Profile:
        return predict_serial(self, self.traces, chip)

    def caveats(self) -> list[str]:
        return ["MTE+Scalar is priced by one published launch, and its arithmetic is not counted."]

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from advice.about_the_grid(profile)
        yield from advice.about_pipes(profile, self.traces)
