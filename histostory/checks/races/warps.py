"""Judges the lanes of one warp that meet in memory with no barrier between them."""

from functools import cache
from typing import Any

import numpy as np

from histostory.checks.hangs import waits_for_its_own_warp
from histostory.checks.races import reports
from histostory.checks.races.arms import Arms, EntryTimes
from histostory.checks.races.fences import Fences
from histostory.checks.races.reports import Clock
from histostory.checks.races.shadow import WHO_BITS, CellAccess
from histostory.errors import KernelWarning
from histostory.ir import nodes
from histostory.ir.types import WARP, Array
from histostory.simt.lanes import Mask, Residents

_EVERY_LANE = (1 << WARP) - 1


class Syncs:
    """For each resident lane: its last syncwarp of the whole warp, and its last of a part."""

    def __init__(self, residents: Residents) -> None:
        lanes = residents.slots * residents.geometry.lanes
        self._whole, self._part, self._members = np.zeros((3, lanes), np.int64)

    def note(self, mask: Mask, members: Array, time: int) -> None:
        lanes = mask.lanes
        is_whole = members == _EVERY_LANE
        self._whole[lanes[is_whole]] = self._part[lanes[~is_whole]] = time
        self._members[lanes[~is_whole]] = members[~is_whole]

    def last_met(self, ours: Array, theirs: Array) -> Array:
        part = np.minimum(self._part[ours], self._part[theirs])
        part *= self._members[ours] >> theirs % WARP & 1
        return np.asarray(np.maximum(part, np.minimum(self._whole[ours], self._whole[theirs])))


class LaneCheck:
    def __init__(
        self,
        clock: Clock,
        arms: Arms,
        entries: EntryTimes,
        ordering: Fences | Syncs | None,
        warnings: list[KernelWarning],
    ) -> None:
        """Lanes in lock-step are ordered by fences, and independent ones by syncs."""
        self._clock = clock
        self._between = cache(arms.between)
        self._entries = entries
        self._ordering = ordering
        self._warnings = warnings

    def _in_other_arms(self, access: CellAccess, lanes: Array, time: int, rejoins: Any) -> Array:
        """Which of these lanes are in an arm that is unordered with the access at that time."""
        regions = self._between(self._clock.site(time), access.event.instr)
        warps = access.event.mask.group.warps[lanes // WARP]
        starts = (self._entries.times(r, warps) for r in regions if isinstance(r, rejoins))
        return np.asarray(sum((each < time for each in starts), np.zeros(len(lanes), bool)))

    def check(self, access: CellAccess, positions: Array, earlier: Array) -> None:
        times = earlier >> WHO_BITS
        lanes = access.lanes[positions]
        is_free = isinstance(self._ordering, Syncs)
        for time in np.unique(times).tolist():
            chosen = np.flatnonzero(times == time)
            how = "in arms of one branch, which may run in either order"
            remedy = reports.AFTER_THE_BRANCH
            if not len(
                apart := chosen[self._in_other_arms(access, lanes[chosen], time, nodes.Region)]
            ):
                apart = chosen[self._last_met(access, lanes[chosen], earlier[chosen]) < time]
                if len(apart) and not is_free:
                    self._warn(access, self._clock.site(time))
                    continue
                how = "with no syncwarp between them"
                remedy = reports.BETWEEN_LANES
            if len(apart):
                position = positions[apart[0]]
                epoch = int(earlier[apart[0]])
                summary = f"two lanes touch {access.element(position)} {how}"
                if is_free:
                    remedy = remedy.replace("asc.threadfence_block", "hopper.syncwarp")
                raise self._clock.fault(access, position, epoch, summary, remedy)

    def _last_met(self, access: CellAccess, lanes: Array, earlier: Array) -> Array:
        if self._ordering is None:
            return np.zeros(len(lanes), np.int64)
        ours = access.event.mask.group.lane[lanes]
        return self._ordering.last_met(ours, ours // WARP * WARP + earlier % WARP)

    def _warn(self, access: CellAccess, other: nodes.Instr) -> None:
        message = (
            f"lanes of a warp share an element of `{access.event.buffer.name}` with "
            f"{other.where.place}, in an order that the chip does not promise; "
            f"{reports.BETWEEN_LANES}"
        )
        if (
            warning := KernelWarning("race", message, access.event.instr.where)
        ) not in self._warnings:
            self._warnings.append(warning)

    def poll(self, access: CellAccess, lanes: Array, times: Array) -> None:
        """In lock-step it must not owe its end to an arm that we happened to run first."""
        for time in () if isinstance(self._ordering, Syncs) else np.unique(times).tolist():
            own = lanes[times == time]
            if self._in_other_arms(access, own, time, (nodes.If, nodes.Block)).any():
                name = access.event.mask.group.name(own[0])
                other = self._clock.site(time)
                raise waits_for_its_own_warp(
                    access.event.instr.where, [f"in {name}", str(other.where)]
                )
