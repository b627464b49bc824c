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
from histostory.simt.affine import dense, to_affine
from histostory.simt.events import Strand
from histostory.simt.layout import SlotLayout


@dataclass(frozen=True, eq=False)
class Stop:
    """A place at which a strand can pause: the top of a loop, a barrier or a `WarpSync`."""

    instr: nodes.Instr
    step: int  # the step at which its active lanes resume
    when_empty: Callable[[], int]  # gives the step at which a part with no active lane resumes
    mask_slots: tuple[int, ...]  # where the regions around it keep their masks


def lanes_of(strand: Strand, stop: Stop) -> Array:
    """Returns all of a strand's lanes: the active ones, and those that wait in outer regions."""
    masks = filter(None, (strand.values[slot] for slot in stop.mask_slots))
    return np.asarray(np.logical_or.reduce([strand.mask.bits, *(mask.bits for mask in masks)]))


def still_waiting(strand: Strand, sync: nodes.WarpSync) -> Array:
    """Returns the active lanes whose mask names a lane that has not arrived."""
    members = dense(strand.value(sync.args[0]))
    return np.asarray(strand.mask.missing_members(members) != 0)


def _part(strand: Strand, stop: Stop, lanes: Array) -> Strand:
    part = copy(strand)
    part.values = list(strand.values)
    for slot in stop.mask_slots:
        if part.values[slot]:
            part.values[slot] = part.values[slot].where(lanes)
    if mask := strand.mask.where(lanes):
        part.mask = mask
        part.step = stop.step
    else:
        part.step = stop.when_empty()
    return part


def split(strand: Strand, stop: Stop, chosen: Array) -> tuple[Strand, Strand | None]:
    """Returns a strand of the chosen lanes, and one of the others if there are any."""
    if not (lanes_of(strand, stop) & ~chosen).any():
        return strand, None
    return _part(strand, stop, chosen), _part(strand, stop, ~chosen)


def merge(strand: Strand, other: Strand, stop: Stop, layout: SlotLayout) -> None:
    """`strand` takes the other's lanes."""
    values = strand.values
    theirs = lanes_of(other, stop)
    for value in (*layout.inputs, *layout.live[stop.instr]):
        slot = layout.slots[value]
        new = other.values[slot]
        if values[slot] is not new and _is_set(new, value):
            if _is_set(values[slot], value):
                new = np.where(theirs, dense(new), dense(values[slot]))
            values[slot] = to_affine(new, value.type) if value in layout.affine else new
    for slot in stop.mask_slots:
        ours = values[slot]
        added = other.values[slot]
        if ours and added:
            values[slot] = ours.union(added)
        else:
            values[slot] = ours or added
    strand.mask = strand.mask.union(other.mask)


def _is_set(held: Any, value: nodes.Operand) -> bool:
    """Until a lane leaves a region, the slots of its results hold what was there before."""
    return held is not None and dense(held).dtype == value.type.storage
