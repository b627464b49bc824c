"""The work of each machine, behind the one interface that reports use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.timing import caveats
from histostory.timing.advice import (
    LONG_BLOCK,
    Saving,
    copies,
    grid,
    pipes,
    predict_saving,
    threads,
    vectors,
    warps,
)
from histostory.timing.advice.blocks import BlockCode
from histostory.timing.blocks import BlockRecord, predict_blocks
from histostory.timing.counts import PER_WARP, Counts, Metric
from histostory.timing.profile import SATURATED, Advice, Profile, Work
from histostory.timing.registers import Registers
from histostory.timing.simt import predict_simt


@dataclass(frozen=True)
class SimtWork(Work):
    """The work of a kernel that consists of threads alone."""

    launch_bounds: int
    registers: Registers
    counts: Counts
    # The lines with instructions whose cost was never measured.
    unmeasured_lines: Sequence[Position]
    swap_lines: Sequence[Position]  # the lines with a CAS or an exchange
    waits: bool  # whether some warps waited for others in a loop

    def predict(self, chip: Chip) -> Profile:
        return predict_simt(self, self.counts, self.registers, chip)

    def caveats(self) -> list[str]:
        texts = caveats.thread_caveats(self.counts, self.registers, self.unmeasured_lines)
        return [*texts, caveats.WAITING] if self.waits else texts

    def advise(self, profile: Profile) -> Iterator[Advice]:
        def saving_with(counts: Counts) -> Saving:
            return predict_saving(profile, self, replace(self, counts=counts))

        def without_spills() -> Saving:
            counts, registers = _remove_spills(self.counts, self.registers)
            return predict_saving(profile, self, replace(self, counts=counts, registers=registers))

        code = warps.ThreadCode(self.counts, self.registers, saving_with)
        yield from grid.advise_on_grid(profile)
        if not self.waits:  # a spin loop is not work that could be shared out
            yield from warps.advise_on_idle_threads(profile, code)
        yield from warps.advise_on_latency(profile, code)
        yield from threads.advise_on_stack(self, self.registers, without_spills)
        yield from threads.advise_on_lines(profile.analysis, self.counts, self.swap_lines)


@dataclass(frozen=True)
class BlockWork(Work):
    """The work of a block-level kernel, with any threads that it calls."""

    record: BlockRecord
    unmeasured_lines: Sequence[Position] = ()  # these three as in `SimtWork`
    swap_lines: Sequence[Position] = ()
    waits: bool = False

    def predict(self, chip: Chip) -> Profile:
        return predict_blocks(self, self.record, chip)

    def caveats(self) -> list[str]:
        texts = caveats.pipe_caveats(self.record)
        for _, counts, registers in self.record.threads:
            texts += caveats.thread_caveats(counts, registers, self.unmeasured_lines)
        if self.waits:
            texts.append(caveats.WAITING)
        return list(dict.fromkeys(texts))

    def advise(self, profile: Profile) -> Iterator[Advice]:
        yield from grid.advise_on_grid(profile)
        if profile.aiv_time_us >= LONG_BLOCK * profile.analysis.startup_us:
            yield from self._advise_on_pipes(profile)
        for index in range(len(self.record.threads)):
            yield from self._advise_on_threads(profile, index)

    def _saving(self, profile: Profile, record: BlockRecord) -> Saving:
        return predict_saving(profile, self, replace(self, record=record))

    def _advise_on_pipes(self, profile: Profile) -> Iterator[Advice]:
        code = BlockCode(profile, self.record, partial(self._saving, profile))
        tips = [*copies.advise_on_copies(code), *vectors.advise_on_vector_code(code)]
        # If Scalar is busy because it issues too many calls, those tips have the remedy.
        if not any(each.topic in ("small copies", "tiny vector calls") for each in tips):
            yield from pipes.advise_on_scalar(code)
        yield from tips
        yield from pipes.advise_on_overlap(code)

    def _advise_on_threads(self, profile: Profile, index: int) -> Iterator[Advice]:
        functions = self.record.threads
        counts = functions[index].counts
        registers = functions[index].registers

        def saving_with(other_counts: Counts, other_registers: Registers = registers) -> Saving:
            changed = list(functions)
            changed[index] = changed[index]._replace(counts=other_counts, registers=other_registers)
            return self._saving(profile, self.record._replace(threads=changed))

        code = warps.ThreadCode(counts, registers, saving_with)
        if not self.waits:
            yield from warps.advise_on_idle_threads(profile, code)
        if len(functions) == 1 and profile.aiv_vec_ratio >= SATURATED:
            yield from warps.advise_on_latency(profile, code)
        yield from threads.advise_on_stack(
            self, registers, lambda: saving_with(*_remove_spills(counts, registers))
        )
        yield from threads.advise_on_lines(profile.analysis, counts, self.swap_lines)


def _remove_spills(counts: Counts, registers: Registers) -> tuple[Counts, Registers]:
    """Returns the counts and registers that the same work would have without a register cap."""
    mask = np.arange(PER_WARP) != Metric.SPILLED
    stretches = (
        replace(e, total=e.total * mask, longest=e.longest * mask) for e in counts.stretches
    )
    return replace(counts, stretches=tuple(stretches)), registers._replace(cap=registers.needed)
