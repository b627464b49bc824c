"""Finds the accesses of one warp that are in arms of a branch, which may run in either order.

if (lane < 16) A; else B;   C;                  A and B are unordered, and C follows both
for (...) { if (done) { A; break; }  B; }       A is unordered with B until the loop ends
"""

from collections.abc import Iterator

import numpy as np

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Instr, Region
from histostory.ir.types import Array
from histostory.simt.lanes import Mask


class Arms:
    """An arm is unordered with all else in the region that it leaves, until its lanes rejoin."""

    def __init__(self, graph: Dependence) -> None:
        regions = {each.label: each for each in graph.instructions if isinstance(each, Region)}
        self._parent = graph.parent
        self._rejoin: dict[Instr, Region | None] = {}  # where an instruction's arm rejoins
        for branch in regions.values():
            if isinstance(branch, nodes.If):
                for arm in branch.bodies:
                    end = regions[arm[-1].label] if isinstance(arm[-1], nodes.Exit) else None
                    self._rejoin |= dict.fromkeys(arm, end)
        # A region in a loop runs many times, and only the accesses of one run are unordered. So
        # the race check must record when a warp enters one of these.
        self.timed: set[Instr] = set()
        accesses = [each for each in graph.instructions if isinstance(each, nodes.Access)]
        within: dict[Instr, list[Instr]] = {}
        for access in accesses:
            for region in self._regions_around(access):
                within.setdefault(region, []).append(access)
        for access in accesses:
            for _, region in self._arms_around(access):
                if region in self.timed or not self._is_in_a_loop(region):
                    continue
                if any(self._may_conflict(graph, access, each, region) for each in within[region]):
                    self.timed.add(region)

    def _is_in_a_loop(self, region: Region) -> bool:
        return any(isinstance(each, nodes.Loop) for each in self._regions_around(region))

    def _may_conflict(self, graph: Dependence, a: Instr, b: Instr, region: Region) -> bool:
        if isinstance(a, nodes.Load) and isinstance(b, nodes.Load):
            return False
        is_shared = graph.targets(a.args[0]) & graph.targets(b.args[0])
        return bool(is_shared) and region in self.unordered_within(a, b)

    def _regions_around(self, instr: Instr) -> Iterator[Region]:
        while parent := self._parent[instr]:
            yield parent
            instr = parent

    def _arms_around(self, instr: Instr) -> Iterator[tuple[Instr, Region]]:
        """Yields each arm, as its first instruction, with the region at whose end it rejoins."""
        for each in instr, *self._regions_around(instr):
            end = self._rejoin.get(each)
            branch = self._parent[each]
            if end and isinstance(branch, nodes.If):
                arm = branch.body if each in branch.body else branch.orelse
                yield arm[0], end

    def unordered_within(self, earlier: Instr, later: Instr) -> list[Region]:
        """Returns the regions within one run of which the two accesses are unordered."""
        arms = {arm for arm, _ in self._arms_around(later)}
        regions = set(self._regions_around(later))
        return [
            end for arm, end in self._arms_around(earlier) if arm not in arms and end in regions
        ]


class EntryTimes:
    """When each resident warp last entered each of the timed regions."""

    def __init__(self, warps: int) -> None:
        self._warps = warps
        self._times: dict[Instr, Array] = {}

    def enter(self, region: Instr, mask: Mask, time: int) -> None:
        if region not in self._times:
            self._times[region] = np.zeros(self._warps, np.int64)
        self._times[region][mask.group.warps[mask.lanes_per_warp > 0]] = time

    def times(self, region: Instr, warps: Array) -> Array:
        return self._times[region][warps] if region in self._times else np.zeros(len(warps), int)
