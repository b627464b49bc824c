"""Lanes with no defined value, and why they have none.

Right code loads beyond its data and masks the tail off later, so neither unwritten bytes nor an
overrun are a fault at the load. Each such byte gets a cause, which follows it through arithmetic
and is a fault once it matters. A cause is 0 for a defined byte, GARBAGE for one that nothing wrote,
and else the number that the core has given an overrun or a spoilt reduction. In UB, an undefined
byte holds its cause.
"""

from functools import reduce
from typing import NoReturn

import numpy as np

from histostory.core.core import FIRST_OVERRUN, Core
from histostory.ir.types import GARBAGE, Array

Causes = Array | None  # None if all is defined


def found_in(data: Array, written: Array) -> Causes:
    """Of some bytes of UB."""
    if written.all():
        return None
    return np.asarray(np.where(data >= FIRST_OVERRUN, data, np.uint8(GARBAGE)) * ~written)


def by_lane(causes: Causes, size: int) -> Causes:
    """From bytes to elements of a size. One undefined byte spoils its element."""
    if causes is None:
        return None
    return reduce(np.maximum, (causes[..., n::size] for n in range(size)))


def by_byte(causes: Causes, size: int) -> Causes:
    return None if causes is None or not causes.any() else causes.repeat(size, axis=-1)


def worst(*causes: Causes) -> Causes:
    given = [each for each in causes if each is not None]
    return reduce(np.maximum, given) if given else None


def in_groups(core: Core, name: str, causes: Causes, active: Array | bool) -> Causes:
    """Of a reduction over the last axis. A result that is spoilt may still be masked off."""
    if causes is None:
        return None
    is_spoilt = (causes * active).max(axis=-1)
    is_mixed = (is_spoilt > 0) & ((causes == 0) & active).any(axis=-1)
    if (is_new := is_mixed & (is_spoilt == GARBAGE)).any():
        return np.where(is_new, np.uint8(core.spoilt(name)), is_spoilt)
    return np.asarray(is_spoilt)


def fail(core: Core, cause: int, consequence: str) -> NoReturn:
    core.require_no_overrun(cause, consequence)
    remedy = "mask the lanes beyond the data off, or give them a value first"
    core.fail("uninitialized", f"a lane with no defined value {consequence}", remedy)
