"""Tracks the lanes that have no defined value, and why they have none.

Correct code loads beyond its data and masks the tail off later, so neither unwritten bytes nor an
overrun are a fault at the load. Each such byte is tainted with a *cause*, which follows it through
arithmetic and becomes a fault once the byte matters. A cause is 0 for a defined byte, GARBAGE for
one that nothing wrote, and else the number that the core has given to an overrun or to a reduction
of undefined lanes. In UB, an undefined byte holds its cause in place of a value.
"""

from functools import reduce
from typing import NoReturn

import numpy as np

from histostory.core.core import FIRST_OVERRUN, Core
from histostory.core.vector.elements import UNSIGNED
from histostory.ir.types import GARBAGE, Array

Causes = Array | None  # None if all is defined
# An element of each size with 1 in every byte. A product with it copies a byte into all of them.
BYTE_ONES = {size: np.ones(size, np.uint8).view(dtype)[0] for size, dtype in UNSIGNED.items()}


def causes_in_ub(data: Array, written: Array) -> Causes:
    """Returns the causes of some bytes of UB, given their flags of being written."""
    if written.all():
        return None
    return np.asarray(np.where(data >= FIRST_OVERRUN, data, np.uint8(GARBAGE)) * ~written)


def by_lane(causes: Causes, size: int) -> Causes:
    """Turns causes by byte into causes by element. One undefined byte taints its element."""
    if causes is None:
        return None
    return reduce(np.maximum, (causes[..., n::size] for n in range(size)))


def by_byte(causes: Causes, size: int) -> Causes:
    """Turns causes by element into causes by byte, or into None if all is defined."""
    return None if causes is None or not causes.any() else causes.repeat(size, axis=-1)


def or_none(causes: Causes) -> Causes:
    return by_byte(causes, 1)


def or_zeros(causes: Causes, shape: int | tuple[int, ...] = ()) -> Array:
    return np.zeros(shape, np.uint8) if causes is None else causes


def causes_at(causes: Causes, index: slice | Array) -> Causes:
    return None if causes is None else causes[..., index]


def worst(*causes: Causes) -> Causes:
    """Merges causes lane by lane. The highest wins, so a numbered cause wins over GARBAGE."""
    given = [each for each in causes if each is not None]
    return reduce(np.maximum, given) if given else None


def reduce_causes(core: Core, name: str, causes: Array, active: Array | bool) -> Array:
    """Returns the causes of a reduction over the last axis, whose results may yet be masked off.

    A group that mixes defined lanes with garbage gets a cause that names the reduction.
    """
    highest = (causes * active).max(axis=-1)
    has_defined_lanes = ((causes == 0) & active).any(axis=-1)
    is_mixed = (highest == GARBAGE) & has_defined_lanes
    if is_mixed.any():
        return np.where(is_mixed, np.uint8(core.undefined_reduction_cause(name)), highest)
    return np.asarray(highest)


def require_defined(core: Core, causes: Causes, consequence: str) -> None:
    if causes is not None and causes.any():
        fail(core, int(causes.max()), consequence)


def fail(core: Core, cause: int, consequence: str) -> NoReturn:
    """`consequence` ends the message, as in "makes an address in Gather"."""
    core.fail_if_cause_is_known(cause, consequence)
    remedy = "mask the lanes beyond the data off, or give them a value first"
    core.fail("uninitialized", f"a lane with no defined value {consequence}", remedy)
