"""The work of each machine, behind the one interface that reports use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.timing import caveats
from histostory.timing.advice import Saving, copies, grid, pipes, saving, threads, vectors, warps
from histostory.timing.advice.blocks import BlockCode
from histostory.timing.blocks import BlockRecord, predict_blocks
from histostory.timing.counts import PER_WARP, Counts, Metric
from histostory.timing.profile import SATURATED, Advice, Profile, Work
from histostory.timing.registers import Registers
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
        found = caveats.about_threads(self.counts, self.registers, self.guesses)
        return found + [caveats.WAITING] * self.waits

    def advise(self, profile: Profile) -> Iterator[Advice]:
        def saving_with(counts: Counts) -> Saving:
            return saving(profile, self, replace(self, counts=counts))

        def without_spills() -> Saving:
            counts, registers = _unspilled(self.counts, self.registers)
            return saving(profile, self, replace(self, counts=counts, registers=registers))

        code = warps.ThreadCode(self.counts, self.registers, saving_with)
        yield from grid.about_the_grid(profile)
        if not self.waits:  # a loop that waits is no work to share out
            yield from warps.about_idle_threads(profile, code)
        yield from warps.about_latency(profile, code)
        yield from threads.about_the_stack(self, self.registers, without_spills)
        yield from threads.about_lines(profile.analysis, self.counts, self.swaps)


@dataclass(frozen=True)
class BlockWork(Work):
    record: BlockRecord
    guesses: Sequence[Position] = ()  # these three as in `SimtWork`
    swaps: Sequence[Position] = ()
    waits: bool = False

    def predict(self, chip: Chip) -> Profile:
        return predict_blocks(self, self.record, chip)

    def caveats(self) -> list[str]:
        found = caveats.about_pipes(self.record)
        for _, counts, registers in self.record.threads:
            found += caveats.about_threads(counts, registers, self.guesses)
        return list(dict.fromkeys(found + [caveats.WAITING] * self.waits))

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from grid.about_the_grid(profile)
        if profile.aiv_time_us >= 4 * profile.analysis.startup_us:
            yield from self._advise_on_pipes(profile)
        for index in range(len(self.record.threads)):
            yield from self._advise_on_threads(profile, index)

    def _saving(self, profile: Profile, record: BlockRecord) -> Saving:
        return saving(profile, self, replace(self, record=record))

    def _advise_on_pipes(self, profile: Profile) -> Iterator[Advice]:
        code = BlockCode(profile, self.record, partial(self._saving, profile))
        found = [*copies.about_copies(code), *vectors.about_vector_code(code)]
        # Scalar may be busy only with issuing too many calls.
        if not any(each.topic in ("small copies", "tiny vector calls") for each in found):
            yield from pipes.about_scalar(code)
        yield from found
        yield from pipes.about_overlap(code)

    def _advise_on_threads(self, profile: Profile, index: int) -> Iterator[Advice]:
        functions = self.record.threads
        counts = functions[index].counts
        registers = functions[index].registers

        def saving_with(other: Counts, fewer: Registers = registers) -> Saving:
            changed = list(functions)
            changed[index] = changed[index]._replace(counts=other, registers=fewer)
            return self._saving(profile, self.record._replace(threads=changed))

        code = warps.ThreadCode(counts, registers, saving_with)
        if not self.waits:
            yield from warps.about_idle_threads(profile, code)
        if len(functions) == 1 and profile.aiv_vec_ratio >= SATURATED:
            yield from warps.about_latency(profile, code)
        yield from threads.about_the_stack(
            self, registers, lambda: saving_with(*_unspilled(counts, registers))
        )
        yield from threads.about_lines(profile.analysis, counts, self.swaps)


def _unspilled(counts: Counts, registers: Registers) -> tuple[Counts, Registers]:
    """The same work, had it all the registers that it needs."""
    kept = np.arange(PER_WARP) != Metric.SPILLED
    stretches = (
        replace(e, total=e.total * kept, longest=e.longest * kept) for e in counts.stretches
    )
    return replace(counts, stretches=tuple(stretches)), registers._replace(cap=registers.needed)
