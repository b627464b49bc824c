"""What the warp-wide instructions compute. Each takes the active lanes first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from histostory.compiler.types import GARBAGE, WARP, Array, Scalar, is_float

_LANE = np.arange(WARP)


def _rows(value: Any, active: Array) -> Array:
    return np.broadcast_to(value, active.shape).reshape(-1, WARP)


def shuffle(source: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    """A shuffle, given the lane that each lane reads for an operand and a group width."""

    def run(active: Array, value: Any, operand: Any, width: Any) -> Array:
        lanes = source(_rows(operand, active).astype(np.int64), _rows(width, active)) % WARP
        garbage = np.full(value.dtype.itemsize, GARBAGE, np.uint8).view(value.dtype)
        if value.dtype == bool:
            garbage = np.ones(1, bool)
        offered = _rows(np.where(active, value, garbage), active)
        return np.take_along_axis(offered, lanes, axis=1).ravel()

    return run


def from_lane(lane: Array, width: Array) -> Any:
    return (_LANE & -width) | (lane & (width - 1))


def from_below(delta: Array, width: Array) -> Array:
    return from_above(-delta, width)


def from_above(delta: Array, width: Array) -> Array:
    source = _LANE + delta
    return np.where((source & -width) == (_LANE & -width), source, _LANE)


def from_partner(flip: Array, width: Array) -> Array:
    source = _LANE ^ flip
    return np.where((source >= 0) & (source < (_LANE & -width) + width), source, _LANE)


def ballot(active: Array, vote: Any = True) -> Array:
    return np.packbits(active & vote, bitorder="little").view("<u4").repeat(WARP)


def vote_any(active: Array, vote: Any) -> Any:
    return ballot(active, vote) != 0


def vote_all(active: Array, vote: Any) -> Any:
    return ballot(active, ~vote) == 0


def _neutral(combine: np.ufunc, kind: Scalar) -> Any:
    if combine is np.add:
        return kind.type(-0.0)
    if is_float(kind):
        return kind.type(np.nan)
    return kind.type(np.iinfo(kind).max if combine is np.fmin else np.iinfo(kind).min)


def reduction(combine: np.ufunc) -> Callable[[Array, Any], Array]:
    """A tree at distances 16, 8, 4, 2, 1."""

    def run(active: Array, value: Any) -> Array:
        rows = _rows(np.where(active, value, _neutral(combine, value.dtype)), active)
        while half := rows.shape[1] // 2:
            rows = combine(rows[:, :half], rows[:, half:])
        return rows.repeat(WARP)

    return run
