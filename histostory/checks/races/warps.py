"""Checks two lanes of one warp that access the same bytes with no barrier between them.

In arms of one branch they race on any chip (arms.py). Otherwise it depends on the chip. Independent
lanes race unless a syncwarp is between the accesses. Lanes in lock-step keep the program's order,
but the chip promises that only across a fence, so without one they get a warning.
"""

from functools import cache
from typing import Any

import numpy as np

from histostory.checks.hangs import waits_for_its_own_warp
from histostory.checks.races import reports
from histostory.checks.races.arms import Arms, EntryTimes
from histostory.checks.races.fences import Fences
from histostory.checks.races.reports import Clock
from histostory.checks.races.shadow import ID_BITS, CellAccess
from histostory.errors import KernelWarning
from histostory.ir import nodes
from histostory.ir.types import WARP, Array
from histostory.simt.lanes import Mask, Residents

_EVERY_LANE = (1 << WARP) - 1


class SyncwarpTimes:
    """When each resident lane last ran a syncwarp of its whole warp, and one of a part of it."""

    def __init__(self, residents: Residents) -> None:
        lanes = residents.slots * residents.geometry.lanes
        self._whole = np.zeros(lanes, np.int64)
        self._part = np.zeros(lanes, np.int64)
        self._members = np.zeros(lanes, np.int64)  # the mask of that part

    def record(self, mask: Mask, members: Array, time: int) -> None:
        lanes = mask.lanes
        is_whole = members == _EVERY_LANE
        self._whole[lanes[is_whole]] = time
        self._part[lanes[~is_whole]] = time
        self._members[lanes[~is_whole]] = members[~is_whole]

    def last_sync(self, ours: Array, theirs: Array) -> Array:
        """Returns for each pair of resident lanes the time of the last syncwarp of both."""
        is_member = (self._members[ours] >> (theirs % WARP)) & 1
        part = np.where(is_member, np.minimum(self._part[ours], self._part[theirs]), 0)
        whole = np.minimum(self._whole[ours], self._whole[theirs])
        return np.asarray(np.maximum(part, whole))


class LaneCheck:
    def __init__(
        self,
        clock: Clock,
        arms: Arms,
        entries: EntryTimes,
        ordering: Fences | SyncwarpTimes | None,
        warnings: list[KernelWarning],
    ) -> None:
        """Lanes in lock-step are ordered by fences, and independent ones by syncwarps."""
        self._clock = clock
        self._unordered_within = cache(arms.unordered_within)
        self._entries = entries
        self._ordering = ordering
        self._are_independent = isinstance(ordering, SyncwarpTimes)
        self._warnings = warnings

    def _in_other_arms(self, access: CellAccess, lanes: Array, time: int, rejoins: Any) -> Array:
        """Returns which lanes are in an arm that is unordered with the access at that time.

        Only arms that rejoin at the end of a region of the type `rejoins` count.
        """
        warps = access.event.mask.group.warps[lanes // WARP]
        unordered = np.zeros(len(lanes), bool)
        for region in self._unordered_within(self._clock.instr_at(time), access.event.instr):
            if isinstance(region, rejoins):
                unordered |= self._entries.times(region, warps) < time
        return unordered

    def check(self, access: CellAccess, positions: Array, earlier: Array) -> None:
        """`earlier` has a conflicting epoch of another lane of the warp for each position."""
        times = earlier >> ID_BITS
        lanes = access.lanes[positions]
        for time in np.unique(times).tolist():
            chosen = np.flatnonzero(times == time)
            racing = chosen[self._in_other_arms(access, lanes[chosen], time, nodes.Region)]
            if len(racing):
                how = "in arms of one branch, which may run in either order"
                remedy = reports.FENCE_AFTER_BRANCH
                if self._are_independent:
                    remedy = reports.SYNCWARP_AFTER_BRANCH
            else:
                racing = chosen[self._last_sync(access, lanes[chosen], earlier[chosen]) < time]
                if not len(racing):
                    continue
                if not self._are_independent:
                    self._warn(access, self._clock.instr_at(time))
                    continue
                how = "with no syncwarp between them"
                remedy = reports.SYNCWARP_BETWEEN
            position = positions[racing[0]]
            summary = f"two lanes touch {access.element_name(position)} {how}"
            raise self._clock.fault(access, position, int(earlier[racing[0]]), summary, remedy)

    def _last_sync(self, access: CellAccess, lanes: Array, earlier: Array) -> Array:
        if self._ordering is None:
            return np.zeros(len(lanes), np.int64)
        ours = access.event.mask.group.lane[lanes]
        theirs = ours // WARP * WARP + earlier % WARP
        return self._ordering.last_sync(ours, theirs)

    def _warn(self, access: CellAccess, other: nodes.Instr) -> None:
        message = (
            f"lanes of a warp share an element of `{access.event.buffer.name}` with "
            f"{other.where.place}, in an order that the chip does not promise; "
            f"{reports.FENCE_BETWEEN}"
        )
        warning = KernelWarning("race", message, access.event.instr.where)
        if warning not in self._warnings:
            self._warnings.append(warning)

    def check_poll(self, access: CellAccess, lanes: Array, times: Array) -> None:
        """In lock-step, a poll must not rely on a write in an arm that we happened to run first."""
        if self._are_independent:
            return
        for time in np.unique(times).tolist():
            polling = lanes[times == time]
            if self._in_other_arms(access, polling, time, (nodes.If, nodes.Block)).any():
                name = access.event.mask.group.name(polling[0])
                notes = [f"in {name}", str(self._clock.instr_at(time).where)]
                raise waits_for_its_own_warp(access.event.instr.where, notes)
