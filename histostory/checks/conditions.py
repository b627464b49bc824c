"""Finds a `Check` instruction that fails, and a barrier that only some of a block reach."""

import numpy as np

from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.opcodes import WarpOp
from histostory.simt.affine import at, plain
from histostory.simt.events import Observer, Strand
from histostory.simt.lanes import Mask


class ConditionCheck(Observer):
    def __init__(
        self, undefined_reads: bool, returned_arrive: bool, warnings: list[KernelWarning]
    ) -> None:
        self._returned_arrive = returned_arrive
        self._undefined_reads, self._warnings = undefined_reads, warnings

    def relax(self) -> None:
        self._undefined_reads = False

    def watches(self, instr: nodes.Instr) -> bool:
        if not isinstance(instr, nodes.Warp) or instr.op not in (WarpOp.SHFL_UP, WarpOp.SHFL_DOWN):
            return False
        distance = instr.args[1]
        return not instr.of_flags and not (
            isinstance(distance, nodes.Const) and distance.value >= 0
        )

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        if strand.mask.where(plain(strand.value(instr.args[1])) < 0):
            message = "a shuffle's distance is unsigned on the chip; shuffle the other way"
            if (warning := KernelWarning("arithmetic", message, instr.where)) not in self._warnings:
                self._warnings.append(warning)

    def check(self, instr: nodes.Check, strand: Strand) -> None:
        mask = strand.mask
        if (passing := mask.where(strand.value(instr.args[0]))) is mask:
            return
        if instr.kind != "uninitialized" or self._undefined_reads:
            faulty = mask.without(passing) if passing else mask
            values = [at(strand.value(arg), faulty.lanes[0]) for arg in instr.args[1:]]
            summary = instr.text.render(values) or "the assertion failed"
            raise KernelError(instr.kind, summary, instr.where, [str(faulty)], instr.remedy)

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        if not (partial := mask.lacking(instr)).any():
            return
        group, slot = mask.group, int(partial.argmax())
        arrived, threads = (each[slot] for each in mask.arrivals(instr))
        whose, name, size = "block", "syncthreads", 1
        if getattr(instr, "across_cluster", False):
            whose, name, size = "cluster", "barrier", group.geometry.cluster
        missing = group.everyone.bits & ~mask.bits & ~group.residents.has_returned(group)
        absent = group.name(int(np.argmax(missing & (group.slot // size == slot // size))))
        summary = f"only {arrived} of a {whose}'s {threads} threads reach this {name}"
        how, remedy = "took another path", "move the barrier out of the branch or loop"
        if not self._returned_arrive:
            how, remedy = f"{how} or returned", f"{remedy}, and do not return before it"
        note = f"{absent} {how}, so the chip {'may' if self._returned_arrive else 'would'} deadlock"
        raise KernelError("barrier", summary, instr.where, [note], remedy)
