"""Lets a loop that few warps are still in run on those alone, since NumPy pays for every lane."""

from typing import Any, NamedTuple

import numpy as np

from histostory.ir import nodes
from histostory.ir.types import WARP, Array
from histostory.simt.affine import Affine, Pattern, dense
from histostory.simt.events import Strand
from histostory.simt.lanes import Group, Mask

SMALLEST = 2048  # with fewer lanes, an operation costs about the same however many there are
_SHARE = 3  # it narrows when at most one warp in so many is active


class Wide(NamedTuple):
    """A strand as it was, and which of its lanes the narrow one has."""

    values: list[Any]
    mask: Mask
    lanes: Array

    def spread(self, value: Any) -> Any:
        """Returns a value of the narrow strand as one of the wide strand."""
        value = dense(value)
        if not value.ndim:
            return value
        values = np.zeros(self.mask.group.size, value.dtype)
        values[self.lanes] = value
        return values


def is_closed(loop: nodes.Loop) -> bool:
    """Returns whether a loop has no barrier, and no exit to a region outside it."""
    code = list(nodes.walk([loop]))
    labels = {each.label for each in code if isinstance(each, nodes.Region)}
    if any(isinstance(each, nodes.Barrier | nodes.Threads) for each in code):
        return False
    return all(each.label in labels for each in code if isinstance(each, nodes.Exit))


def narrow(strand: Strand) -> Wide | None:
    """Shrinks a strand to its active warps if that pays, and returns what it was before.

    The masks among its values stay as they are.
    """
    group = strand.group
    mask = strand.mask
    if group.size < SMALLEST or mask.count * _SHARE > group.size:
        return None
    warps = np.flatnonzero(mask.lanes_per_warp)
    if len(warps) * _SHARE > len(group.warps):
        return None
    wide = Wide(strand.values, mask, (warps[:, None] * WARP + np.arange(WARP)).ravel())

    def pick(value: Any) -> Any:
        if type(value) is Affine:
            old = value.pattern
            pattern = Pattern(old.values[wide.lanes], old.low, old.high)
            return Affine(pattern, value.scale, value.shift, value.type)
        return value[wide.lanes] if type(value) is np.ndarray and value.ndim else value

    strand.group = Group(group.residents, group.warps[warps])
    strand.mask = Mask(strand.group, mask.bits[wide.lanes], mask.count)
    strand.values = list(map(pick, wide.values))
    return wide
