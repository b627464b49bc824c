"""Cuts a strand in two, and joins two that have come to the same place.

Only masks are cut. Both halves keep arrays for the whole group, of which they use their own lanes.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.types import Array
from histostory.simt.affine import lifted, plain
from histostory.simt.events import Strand
from histostory.simt.layout import SlotLayout


@dataclass(frozen=True, eq=False)
class Stop:
    """A place at which a strand can pause: the top of a loop, a barrier or a meeting."""

    instr: nodes.Instr
    step: int  # at which its active lanes go on
    abandon: Callable[[], int]  # the same for its other lanes, without those
    masks: tuple[int, ...]  # the slots in which the regions around it keep lanes


def lanes_of(strand: Strand, stop: Stop) -> Array:
    """The active ones, and those that wait for them or have left."""
    masks = filter(None, (strand.values[slot] for slot in stop.masks))
    return np.asarray(np.logical_or.reduce([strand.mask.bits, *(mask.bits for mask in masks)]))


def still_waiting(strand: Strand, meeting: nodes.WarpSync) -> Array:
    """The active lanes whose mask names one that has not come."""
    return np.asarray(strand.mask.absentees(plain(strand.value(meeting.args[0]))) != 0)


def _part(strand: Strand, stop: Stop, lanes: Array) -> Strand:
    part = copy(strand)
    part.values = list(strand.values)
    for slot in stop.masks:
        part.values[slot] = part.values[slot] and part.values[slot].where(lanes)
    if mask := strand.mask.where(lanes):
        part.mask, part.step = mask, stop.step
    else:
        part.step = stop.abandon()
    return part


def split(strand: Strand, stop: Stop, chosen: Array) -> tuple[Strand, Strand | None]:
    """The chosen lanes, and the others if it has any."""
    if not (lanes_of(strand, stop) > chosen).any():
        return strand, None
    return _part(strand, stop, chosen), _part(strand, stop, ~chosen)


def merge(strand: Strand, other: Strand, stop: Stop, layout: SlotLayout) -> None:
    """`strand` takes the other's lanes."""
    values = strand.values
    theirs = lanes_of(other, stop)
    for value in (*layout.inputs, *layout.alive[stop.instr]):
        slot = layout.slots[value]
        if values[slot] is not (new := other.values[slot]) and _holds(new, value):
            if _holds(values[slot], value):
                new = np.where(theirs, plain(new), plain(values[slot]))
            values[slot] = lifted(new, value.type) if value in layout.affine else new
    for slot in stop.masks:
        ours = values[slot]
        added = other.values[slot]
        values[slot] = ours.joined(added) if ours and added else ours or added
    strand.mask = strand.mask.joined(other.mask)


def _holds(held: Any, value: nodes.Operand) -> bool:
    """Until a lane leaves a region, the slots of its results hold what was there before."""
    return held is not None and plain(held).dtype == value.type.storage
