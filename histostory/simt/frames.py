"""What a strand keeps for a region that it is in: which lanes entered, and which have left."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.simt.affine import dense
from histostory.simt.events import Strand
from histostory.simt.lanes import Mask
from histostory.simt.narrowing import narrow

DONE = -1  # the step after the last


@dataclass
class RegionFrame:
    """A region's five slots in a strand's values, and then three numbers of its steps."""

    region: nodes.Region | None
    entered: int  # the mask of the lanes that entered it
    left: int  # the mask of the lanes that have left it, or None
    extra: int  # for a branch, the lanes that wait for the second arm; for a loop, its iterations
    began: int  # the strand's work when it entered
    wide: int  # what a loop was narrowed from
    head: int = DONE  # the first step of its body
    orelse: int = DONE  # the step that starts the second arm
    end: int = DONE  # the step at which the lanes that left it reconverge

    def leave(self, values: list[Any], mask: Mask, results: list[tuple[int, Any]]) -> None:
        """Takes these lanes out of the region. `results` has a slot and a value for each result."""
        earlier = values[self.left]
        if earlier is None:
            values[self.left] = mask
            for target, value in results:
                values[target] = value
            return
        entered = values[self.entered]
        is_last = earlier.count + mask.count == entered.count
        values[self.left] = entered if is_last else earlier.union(mask)
        for target, value in results:
            if values[target] is not value:
                values[target] = np.where(mask.bits, dense(value), dense(values[target]))

    def narrow(self, strand: Strand) -> None:
        if wide := narrow(strand):
            values = strand.values
            values[self.entered] = strand.mask
            values[self.left] = None
            values[self.wide] = wide

    def widen(self, strand: Strand, results: list[int]) -> None:
        """Undoes every narrowing of a loop that has ended, and carries its results over."""
        while wide := strand.values[self.wide]:
            widened = [(slot, wide.spread(strand.values[slot])) for slot in results]
            strand.group = wide.mask.group
            strand.values = wide.values
            self.leave(wide.values, wide.mask, widened)
