"""Which accesses of one warp's lanes are in arms of a branch that may run in either order."""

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
        self._arm: dict[Instr, Region | None] = {}  # where an instruction's arm rejoins
        for branch in regions.values():
            for arm in branch.bodies if isinstance(branch, nodes.If) else ():
                end = regions[arm[-1].label] if isinstance(arm[-1], nodes.Exit) else None
                self._arm |= dict.fromkeys(arm, end)
        # A region in a loop runs many times, and only the accesses of one time are unordered.
        self.timed: set[Instr] = set()
        accesses = [each for each in graph.instructions if isinstance(each, nodes.Access)]
        within: dict[Instr, list[Instr]] = {}
        for access in accesses:
            for region in self._around(access):
                within.setdefault(region, []).append(access)
        for access in accesses:
            for _, region in self._arms_around(access):
                if region not in self.timed and any(
                    isinstance(r, nodes.Loop) for r in self._around(region)
                ):
                    if any(
                        self._may_meet(graph, access, other, region) for other in within[region]
                    ):
                        self.timed.add(region)

    def _may_meet(self, graph: Dependence, a: Instr, b: Instr, region: Region) -> bool:
        if isinstance(a, nodes.Load) and isinstance(b, nodes.Load):
            return False
        is_shared = graph.targets(a.args[0]) & graph.targets(b.args[0])
        return bool(is_shared) and region in self.between(a, b)

    def _around(self, instr: Instr) -> Iterator[Region]:
        while parent := self._parent[instr]:
            yield (instr := parent)

    def _arms_around(self, instr: Instr) -> Iterator[tuple[Instr, Region]]:
        """Each arm, by its first instruction, with the region at whose end it rejoins."""
        for each in instr, *self._around(instr):
            if (end := self._arm.get(each)) and isinstance(branch := self._parent[each], nodes.If):
                yield (branch.body if each in branch.body else branch.orelse)[0], end

    def between(self, earlier: Instr, later: Instr) -> list[Region]:
        """The regions within one run of which the two are unordered."""
        arms = {arm for arm, _ in self._arms_around(later)}
        regions = set(self._around(later))
        return [
            end for arm, end in self._arms_around(earlier) if arm not in arms and end in regions
        ]


class EntryTimes:
    """When each resident warp last entered each of the timed regions."""

    def __init__(self, warps: int) -> None:
        self._warps = warps
        self._times = dict[Instr, Array]()

    def enter(self, region: Instr, mask: Mask, time: int) -> None:
        if region not in self._times:
            self._times[region] = np.zeros(self._warps, np.int64)
        self._times[region][mask.group.warps[mask.lanes_per_warp > 0]] = time

    def times(self, region: Instr, warps: Array) -> Array:
        return self._times[region][warps] if region in self._times else np.zeros(len(warps), int)
