"""What a strand keeps for a region that it is in: which lanes came, and which have left."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.simt.affine import plain
from histostory.simt.events import Strand
from histostory.simt.lanes import Mask
from histostory.simt.narrowing import narrow

DONE = -1  # the step after the last


@dataclass
class RegionFrame:
    """A region's slots and steps."""

    region: nodes.Region | None
    entered: int
    left: int
    extra: int  # for a branch, the lanes that wait for the second arm; for a loop, its iterations
    began: int  # the strand's work when it entered
    wide: int  # what a loop was narrowed from
    head: int = DONE  # the first step of its body
    orelse: int = DONE  # the step that starts the second arm
    end: int = DONE  # the step at which those who left it go on

    def leave(self, values: list[Any], mask: Mask, results: list[tuple[int, Any]]) -> None:
        if (earlier := values[self.left]) is None:
            values[self.left] = mask
            for target, value in results:
                values[target] = value
            return
        entered = values[self.entered]
        is_last = earlier.count + mask.count == entered.count
        values[self.left] = entered if is_last else earlier.joined(mask)
        for target, value in results:
            if values[target] is not value:
                values[target] = np.where(mask.bits, plain(value), plain(values[target]))

    def narrow(self, strand: Strand) -> None:
        if wide := narrow(strand):
            values = strand.values
            values[self.entered] = strand.mask
            values[self.left] = None
            values[self.wide] = wide

    def widen(self, strand: Strand, results: list[int]) -> None:
        while wide := strand.values[self.wide]:
            found = [(slot, wide.spread(strand.values[slot])) for slot in results]
            strand.group, strand.values = wide.mask.group, wide.values
            self.leave(wide.values, wide.mask, found)
