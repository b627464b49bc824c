"""Finds a `Check` instruction that fails, and a barrier or a `WarpSync` that only some reach."""

import numpy as np

from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.opcodes import WarpOp
from histostory.ir.types import WARP
from histostory.simt.affine import dense, lane_value
from histostory.simt.events import Observer, Strand
from histostory.simt.lanes import Mask
from histostory.simt.referee import Referee


class ConditionCheck(Observer):
    def __init__(
        self, referee: Referee, are_independent: bool, warnings: list[KernelWarning]
    ) -> None:
        self._referee = referee
        self._are_independent = are_independent
        self._warnings = warnings

    def speculate(self) -> None:
        self._referee.checks_undefined = False
        self._referee.checks_overflow = False

    def watches(self, instr: nodes.Instr) -> bool:
        """It watches the shuffles whose distance may be negative."""
        if not isinstance(instr, nodes.Warp) or instr.op not in (WarpOp.SHFL_UP, WarpOp.SHFL_DOWN):
            return False
        distance = instr.args[1]
        is_safe = isinstance(distance, nodes.Const) and distance.value >= 0
        return not instr.of_flags and not is_safe

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        if strand.mask.where(dense(strand.value(instr.args[1])) < 0):
            message = "a shuffle's distance is unsigned on the chip; shuffle the other way"
            warning = KernelWarning("arithmetic", message, instr.where)
            if warning not in self._warnings:
                self._warnings.append(warning)

    def check(self, instr: nodes.Check, strand: Strand) -> None:
        mask = strand.mask
        passing = mask.where(strand.value(instr.args[0]))
        if passing is mask:
            return
        if instr.kind != "uninitialized" or self._referee.checks_undefined:
            faulty = mask.without(passing) if passing else mask
            values = [lane_value(strand.value(arg), faulty.lanes[0]) for arg in instr.args[1:]]
            summary = instr.text.render(values) or "the assertion failed"
            fault = KernelError(instr.kind, summary, instr.where, [str(faulty)], instr.remedy)
            if instr.kind != "uninitialized":
                raise fault
            self._referee.on_undefined_read(fault)

    def warp_sync(self, instr: nodes.WarpSync, strand: Strand) -> None:
        if not (self._are_independent and instr.is_strict):
            return
        mask = strand.mask
        members = dense(strand.value(instr.args[0]))
        own_bit = (members >> (mask.group.thread % WARP)) & 1
        if outsiders := mask.where(own_bit == 0):
            summary = "a lane is not in its own mask"
            remedy = "name every lane that makes the call"
            raise KernelError("barrier", summary, instr.where, [str(outsiders)], remedy)
        if mask.full:
            return
        absent = mask.missing_members(members)
        if absent.any():
            lane = int(np.flatnonzero(absent)[0])
            other = lane - lane % WARP + int(absent[lane]).bit_length() - 1
            summary = "only some of the lanes that it waits for reach this warp function"
            note = f"{mask.group.name(other)} took another path, and has not returned"
            remedy = "move it out of the branch or loop, or name in its mask only the lanes that "
            remedy += "come; calls in different branches do not meet here"
            raise KernelError("barrier", summary, instr.where, [note], remedy)

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        incomplete = mask.incomplete_at(instr)
        if not incomplete.any():
            return
        group = mask.group
        slot = int(incomplete.argmax())
        arrived, threads = (each[slot] for each in mask.arrivals(instr))
        whose = "block"
        name = "syncthreads"
        size = 1
        if nodes.is_cluster_barrier(instr):
            whose = "cluster"
            name = "barrier"
            size = group.geometry.cluster
        missing = group.all_threads.bits & ~mask.bits & ~group.residents.has_returned(group)
        absent = group.name(int(np.argmax(missing & (group.slot // size == slot // size))))
        summary = f"only {arrived} of a {whose}'s {threads} threads reach this {name}"
        how = "took another path"
        remedy = "move the barrier out of the branch or loop"
        if not self._are_independent:
            how = f"{how} or returned"
            remedy = f"{remedy}, and do not return before it"
        certainty = "may" if self._are_independent else "would"
        note = f"{absent} {how}, so the chip {certainty} deadlock"
        raise KernelError("barrier", summary, instr.where, [note], remedy)
