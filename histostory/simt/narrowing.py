"""Lets a loop that few warps are still in run on those alone, since NumPy pays for every lane."""

from typing import Any, NamedTuple

import numpy as np

from histostory.ir import nodes
from histostory.ir.types import WARP, Array
from histostory.simt.affine import Affine, Pattern, plain
from histostory.simt.events import Strand
from histostory.simt.lanes import Group, Mask

SMALLEST = 2048  # lanes, below which an operation costs about the same however many there are
_SHARE = 3  # it narrows when at most one warp in so many is active


class Wide(NamedTuple):
    """A strand as it was, and which of its lanes the narrow one has."""

    values: list[Any]
    mask: Mask
    lanes: Array

    def spread(self, value: Any) -> Any:
        if not (value := plain(value)).ndim:
            return value
        values = np.zeros(self.mask.group.size, value.dtype)
        values[self.lanes] = value
        return values


def is_closed(loop: nodes.Loop) -> bool:
    """Whether its lanes all come out at its end, and meet no other warps on the way."""
    code = list(nodes.walk([loop]))
    labels = {each.label for each in code if isinstance(each, nodes.Region)}
    if any(isinstance(each, nodes.Barrier | nodes.Threads) for each in code):
        return False
    return all(each.label in labels for each in code if isinstance(each, nodes.Exit))


def narrow(strand: Strand) -> Wide | None:
    """If it is worth while. The masks among its values stay as they are."""
    group = strand.group
    mask = strand.mask
    if group.size < SMALLEST or mask.count * _SHARE > group.size:
        return None
    if len(warps := np.flatnonzero(mask.lanes_per_warp)) * _SHARE > len(group.warps):
        return None
    wide = Wide(strand.values, mask, (warps[:, None] * WARP + np.arange(WARP)).ravel())

    def picked(value: Any) -> Any:
        if type(value) is Affine:
            old = value.pattern
            pattern = Pattern(old.values[wide.lanes], old.low, old.high)
            return Affine(pattern, value.scale, value.shift, value.type)
        return value[wide.lanes] if type(value) is np.ndarray and value.ndim else value

    strand.group = Group(group.residents, group.warps[warps])
    strand.mask = Mask(strand.group, mask.bits[wide.lanes], mask.count)
    strand.values = list(map(picked, wide.values))
    return wide
