"""The work of each machine, behind the one interface that reports use."""

from collections.abc import Iterator
from dataclasses import dataclass

from histostory.chips.chip import Chip
from histostory.mte.pipes import Trace
from histostory.timing import advice
from histostory.timing.counts import Counts
from histostory.timing.profile import Advice, Profile, Work
from histostory.timing.registers import Registers
from histostory.timing.serial import predict_serial
from histostory.timing.simt import predict_simt


@dataclass(frozen=True)
class SimtWork(Work):
    launch_bounds: int
    registers: Registers
    counts: Counts

    def predict(self, chip: Chip) -> Profile:
        return predict_simt(self, self.counts, self.registers, chip)

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from advice.about_the_grid(profile)
        yield from advice.about_the_block(profile)
        yield from advice.about_the_stack(self, self.registers)
        yield from advice.about_lines(profile.analysis, self.counts)


@dataclass(frozen=True)
class SerialWork(Work):
    traces: list[Trace]

    def predict(self, chip: Chip) -> Profile:
        return predict_serial(self, self.traces, chip)

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from advice.about_the_grid(profile)
        yield from advice.about_pipes(profile, self.traces)
