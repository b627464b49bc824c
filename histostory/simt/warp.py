"""What the warp-wide instructions compute. Each function takes the active lanes first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from histostory.ir.evaluate import function_of
from histostory.ir.nodes import Const, Warp
from histostory.ir.opcodes import REDUCTIONS, Op, WarpOp
from histostory.ir.types import WARP, Array, Scalar, Type

_LANE = np.arange(WARP)


def _rows(value: Any, active: Array) -> Array:
    return np.broadcast_to(value, active.shape).reshape(-1, WARP)


def _from_lane(lane: Any, width: Any) -> Any:
    return (_LANE & -width) | (lane & (width - 1))


def _from_above(delta: Any, width: Any) -> Array:
    source = _LANE + delta
    return np.where((source & -width) == (_LANE & -width), source, _LANE)


def _from_partner(flip: Any, width: Any) -> Array:
    source = _LANE ^ flip
    return np.where((source >= 0) & (source < (_LANE & -width) + width), source, _LANE)


_SOURCES: dict[WarpOp, Callable[[Any, Any], Any]] = {
    WarpOp.SHFL: _from_lane,
    WarpOp.SHFL_UP: lambda delta, width: _from_above(-delta, width),
    WarpOp.SHFL_DOWN: _from_above,
    WarpOp.SHFL_XOR: _from_partner,
}


def _shuffle(op: WarpOp, garbage: Any, active: Array, value: Any, operand: Any, width: Any) -> Any:
    offered = _rows(np.where(active, value, garbage), active)
    if not operand.ndim and not width.ndim:
        return offered.take(_SOURCES[op](int(operand), int(width)) % WARP, axis=1).ravel()
    lanes = _SOURCES[op](_rows(operand, active).astype(np.int64), _rows(width, active)) % WARP
    return np.take_along_axis(offered, lanes, axis=1).ravel()


def _ballot(active: Array, vote: Any) -> Array:
    return np.packbits(active & vote, bitorder="little").view("<u4").repeat(WARP)


def _reduce(op: Op, kind: Scalar, active: Array, value: Any) -> Array:
    """Reduces each warp as a tree, at the distances 16, 8, 4, 2 and 1."""
    combine = function_of(op, (kind, kind), kind, None)
    if op in (Op.ADD, Op.OR, Op.XOR):
        neutral = -0.0
    elif kind.is_float:
        neutral = np.nan
    else:
        low, high = kind.limits
        neutral = low if op is Op.MAX else high
    rows = _rows(np.where(active, value, kind.dtype.type(neutral)), active)
    while half := rows.shape[1] // 2:
        rows = combine(rows[:, :half], rows[:, half:])
    return rows.repeat(WARP)


def _shuffle_flags(op: WarpOp, active: Array, flags: Any, operand: Any, width: Any) -> Any:
    # A flag that is true everywhere stays so if each warp is wholly active or wholly idle. A warp's
    # bits are then all ones or all zeros, and adding 1 gives 0 or 1.
    if not flags.ndim and flags and (np.packbits(active).view(np.uint32) + 1).max() <= 1:
        return flags
    return _shuffle(op, np.False_, active, flags, operand, width)


def function_for(instr: Warp, kind: Type) -> Callable[..., Any]:
    op = instr.op
    if instr.of_flags:
        return partial(_shuffle_flags, op)
    if op in _SOURCES:
        return partial(_shuffle, op, Const.garbage(kind).value)
    if op in REDUCTIONS:
        assert isinstance(kind, Scalar)
        return partial(_reduce, REDUCTIONS[op], kind)
    if op is WarpOp.ANY:
        return lambda active, vote: _ballot(active, vote) != 0
    if op is WarpOp.ALL:
        return lambda active, vote: _ballot(active, ~vote) == 0 if vote.ndim else vote
    return _ballot
