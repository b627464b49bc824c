"""Judges the lanes of one warp that meet in memory with no barrier between them."""

from functools import cache
from typing import Any

import numpy as np

from histostory.checks import remedies
from histostory.checks.arms import Arms, Entries
from histostory.checks.fences import Fences
from histostory.checks.hangs import waits_for_its_own_warp
from histostory.checks.history import History
from histostory.checks.shadow import WHO_BITS
from histostory.checks.touch import Touch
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
        lanes, is_whole = mask.lanes, members == _EVERY_LANE
        self._whole[lanes[is_whole]] = self._part[lanes[~is_whole]] = time
        self._members[lanes[~is_whole]] = members[~is_whole]

    def last_met(self, ours: Array, theirs: Array) -> Array:
        part = np.minimum(self._part[ours], self._part[theirs])
        part *= self._members[ours] >> theirs % WARP & 1
        return np.asarray(np.maximum(part, np.minimum(self._whole[ours], self._whole[theirs])))


class LaneCheck:
    def __init__(
        self,
        history: History,
        arms: Arms,
        entries: Entries,
        ordering: Fences | Syncs | None,
        warnings: list[KernelWarning],
    ) -> None:
        """Lanes in lock-step are ordered by fences, and independent ones by syncs."""
        self._history, self._between, self._entries = history, cache(arms.between), entries
        self._ordering, self._warnings = ordering, warnings

    def _in_other_arms(self, touch: Touch, lanes: Array, time: int, rejoins: Any) -> Array:
        """Which of these lanes are in an arm that is unordered with the access at that time."""
        regions = self._between(self._history.site(time), touch.event.instr)
        warps = touch.event.mask.group.warps[lanes // WARP]
        starts = (self._entries.times(r, warps) for r in regions if isinstance(r, rejoins))
        return np.asarray(sum((each < time for each in starts), np.zeros(len(lanes), bool)))

    def check(self, touch: Touch, positions: Array, earlier: Array) -> None:
        times, lanes = earlier >> WHO_BITS, touch.lanes[positions]
        is_free = isinstance(self._ordering, Syncs)
        for time in np.unique(times).tolist():
            chosen = np.flatnonzero(times == time)
            how, remedy = (
                "in arms of one branch, which may run in either order",
                remedies.AFTER_THE_BRANCH,
            )
            if not len(
                apart := chosen[self._in_other_arms(touch, lanes[chosen], time, nodes.Region)]
            ):
                apart = chosen[self._last_met(touch, lanes[chosen], earlier[chosen]) < time]
                if len(apart) and not is_free:
                    self._warn(touch, self._history.site(time))
                    continue
                how, remedy = "with no syncwarp between them", remedies.BETWEEN_LANES
            if len(apart):
                position, stamp = positions[apart[0]], int(earlier[apart[0]])
                summary = f"two lanes touch {touch.element(position)} {how}"
                if is_free:
                    remedy = remedy.replace("asc.threadfence_block", "hopper.syncwarp")
                raise self._history.fault(touch, position, stamp, summary, remedy)

    def _last_met(self, touch: Touch, lanes: Array, earlier: Array) -> Array:
        if self._ordering is None:
            return np.zeros(len(lanes), np.int64)
        ours = touch.event.mask.group.lane[lanes]
        return self._ordering.last_met(ours, ours // WARP * WARP + earlier % WARP)

    def _warn(self, touch: Touch, other: nodes.Instr) -> None:
        message = (
            f"lanes of a warp share an element of `{touch.event.buffer.name}` with "
            f"{other.where.place}, in an order that the chip does not promise; "
            f"{remedies.BETWEEN_LANES}"
        )
        if (
            warning := KernelWarning("race", message, touch.event.instr.where)
        ) not in self._warnings:
            self._warnings.append(warning)

    def poll(self, touch: Touch, lanes: Array, times: Array) -> None:
        """In lock-step it must not owe its end to an arm that we happened to run first."""
        for time in () if isinstance(self._ordering, Syncs) else np.unique(times).tolist():
            own = lanes[times == time]
            if self._in_other_arms(touch, own, time, (nodes.If, nodes.Block)).any():
                name, other = touch.event.mask.group.name(own[0]), self._history.site(time)
                raise waits_for_its_own_warp(
                    touch.event.instr.where, [f"in {name}", str(other.where)]
                )
