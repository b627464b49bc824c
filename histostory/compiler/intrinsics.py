"""The table of operations: each one's typing rule, NumPy function and cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from histostory.compiler import warp
from histostory.compiler.types import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    UINT32,
    UINT64,
    Record,
    Scalar,
    arithmetic,
    bits,
    cast,
    is_float,
    promote,
    storage,
)

# From the types given to the types that the operands convert to, then the result's.
# A rule raises TypeError with the end of a sentence that starts with the operation's name.
Rule = Callable[..., Sequence[Scalar]]


class Cost(NamedTuple):
    """What a warp executes: plain instructions, long ones (a division, exp), lane exchanges."""

    plain: int = 1
    long: int = 0
    exchanges: int = 0


FREE, PLAIN, LONG, EXCHANGE = Cost(0), Cost(), Cost(0, long=1), Cost(1, exchanges=1)


class Guard(NamedTuple):
    """An `arithmetic` fault: `bad` finds it from the last operand and the first one's type."""

    bad: Callable[[Any, Scalar], Any]
    summary: str
    remedy: str


@dataclass(frozen=True, eq=False)
class Intrinsic:
    name: str
    function: Callable[..., Any]
    rule: Rule | None = None
    cost: Cost = PLAIN
    guard: Guard | None = None
    across_lanes: bool = False  # the function takes the active lanes first


def _same(*kinds: Scalar) -> Sequence[Scalar]:
    return [arithmetic(*kinds)] * (len(kinds) + 1)


def _integers(*kinds: Scalar) -> Sequence[Scalar]:
    if any(map(is_float, kinds)):
        raise TypeError("takes integers: cast with int(), or use / or math.fmod on floats")
    return _same(*kinds)


def _shift(value: Scalar, count: Scalar) -> Sequence[Scalar]:
    _integers(value, count)
    return promote(value), promote(count), promote(value)


def _quotient(a: Scalar, b: Scalar) -> Sequence[Scalar]:
    return _same(a, b) if is_float(a) or is_float(b) else [FLOAT32] * 3


def _comparison(a: Scalar, b: Scalar) -> Sequence[Scalar]:
    return *_same(a, b)[:2], BOOL


def _bit_count(value: Scalar) -> Sequence[Scalar]:
    return _integers(value)[0], INT32


def _shuffled(value: Scalar, operand: Scalar, width: Scalar) -> Sequence[Scalar]:
    if is_float(operand) or is_float(width):
        raise TypeError("takes the value and then an integer lane; unlike CUDA's it has no mask")
    return value, INT32, INT32, value


def _fixed(operands: Scalar, result: Scalar) -> Rule:
    return lambda *kinds: [*[operands] * len(kinds), result]


def _divide(a: Any, b: Any) -> Any:
    if a.min() >= 0 and b.min() >= 0:
        return np.floor_divide(a, b)
    return np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def _shifting(function: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda value, count: function(value, count.astype(value.dtype))


def _rounded(function: np.ufunc) -> Callable[[Any], Any]:
    """NumPy's float32 routines differ between processors; rounding the double result does not."""
    return lambda value: function(value, dtype=np.float64).astype(FLOAT32)


def _popc(value: Any) -> Any:
    return np.bitwise_count(bits(value)).astype(INT32)


def _ffs(value: Any) -> Any:
    return _popc(value ^ np.subtract(value, 1)) * (value != 0)


def _clz(value: Any) -> Any:
    value = bits(value)
    for step in (1, 2, 4, 8, 16, 32):
        value = value | (value >> step)
    return _popc(~value)


def _power(base: Any, exponent: Any) -> Any:
    if not is_float(base.dtype):
        return np.power(base, exponent)
    result = np.ones_like(base)[()]
    for _ in range(int(abs(exponent))):
        result = result * base
    return result if exponent >= 0 else 1 / result


_ZERO = Guard(lambda b, _: b == 0, "integer division by zero", "test the divisor first")
_WIDTH = Guard(
    lambda count, kind: (count < 0) | (count >= 8 * kind.itemsize),
    "a shift by {value} is outside the width of {kind}",
    "keep the count below the type's bits, or cast the value to asc.int64 first",
)
_GROUP = Guard(
    lambda width, _: (width < 1) | (width > 32) | (width & (width - 1) != 0),
    "a shuffle's width is {value}",
    "use 1, 2, 4, 8, 16 or 32",
)
_MATHS, _TEST, _LOGIC = _fixed(FLOAT32, FLOAT32), _fixed(FLOAT32, BOOL), _fixed(BOOL, BOOL)
_TREE = Cost(5, exchanges=5)
_across = partial(Intrinsic, across_lanes=True)

_ROWS = (
    Intrinsic("+", np.add, _same),
    Intrinsic("-", np.subtract, _same),
    Intrinsic("*", np.multiply, _same),
    Intrinsic("/", np.divide, _quotient, LONG),
    Intrinsic("//", _divide, _integers, LONG, _ZERO),
    Intrinsic("%", np.fmod, _integers, LONG, _ZERO),
    Intrinsic("**", _power, _same),
    Intrinsic("&", np.bitwise_and, _integers),
    Intrinsic("|", np.bitwise_or, _integers),
    Intrinsic("^", np.bitwise_xor, _integers),
    Intrinsic("~", np.invert, _integers),
    Intrinsic("<<", _shifting(np.left_shift), _shift, PLAIN, _WIDTH),
    Intrinsic(">>", _shifting(np.right_shift), _shift, PLAIN, _WIDTH),
    Intrinsic("unary -", np.negative, _same),
    Intrinsic("unary +", np.positive, _same, FREE),
    Intrinsic("<", np.less, _comparison),
    Intrinsic("<=", np.less_equal, _comparison),
    Intrinsic(">", np.greater, _comparison),
    Intrinsic(">=", np.greater_equal, _comparison),
    Intrinsic("==", np.equal, _comparison),
    Intrinsic("!=", np.not_equal, _comparison),
    Intrinsic("not", np.logical_not, _LOGIC, FREE),  # folded into the test that uses it
    Intrinsic("and", np.logical_and, _LOGIC, FREE),
    Intrinsic("or", np.logical_or, _LOGIC, FREE),
    Intrinsic("abs", np.abs, _same),
    Intrinsic("min", np.fmin, _same),
    Intrinsic("max", np.fmax, _same),
    Intrinsic("math.sqrt", np.sqrt, _MATHS, LONG),
    Intrinsic("math.exp", _rounded(np.exp), _MATHS, LONG),
    Intrinsic("math.log", _rounded(np.log), _MATHS, LONG),
    Intrinsic("math.sin", _rounded(np.sin), _MATHS, LONG),
    Intrinsic("math.cos", _rounded(np.cos), _MATHS, LONG),
    Intrinsic("math.floor", np.floor, _MATHS),
    Intrinsic("math.ceil", np.ceil, _MATHS),
    Intrinsic("math.fmod", np.fmod, _MATHS, LONG),
    Intrinsic("math.isnan", np.isnan, _TEST),
    Intrinsic("math.isinf", np.isinf, _TEST),
    Intrinsic("asc.popc", _popc, _bit_count),
    Intrinsic("asc.ffs", _ffs, _bit_count),
    Intrinsic("asc.clz", _clz, _bit_count),
    _across("asc.shfl", warp.shuffle(warp.from_lane), _shuffled, EXCHANGE, _GROUP),
    _across("asc.shfl_up", warp.shuffle(warp.from_below), _shuffled, EXCHANGE, _GROUP),
    _across("asc.shfl_down", warp.shuffle(warp.from_above), _shuffled, EXCHANGE, _GROUP),
    _across("asc.shfl_xor", warp.shuffle(warp.from_partner), _shuffled, EXCHANGE, _GROUP),
    _across("asc.ballot", warp.ballot, _fixed(BOOL, UINT32)),
    _across("asc.activemask", warp.ballot, _fixed(BOOL, UINT32)),
    _across("asc.all", warp.vote_all, _LOGIC),
    _across("asc.any", warp.vote_any, _LOGIC),
    _across("asc.reduce_add", warp.reduction(np.add), _same, _TREE),
    _across("asc.reduce_min", warp.reduction(np.fmin), _same, _TREE),
    _across("asc.reduce_max", warp.reduction(np.fmax), _same, _TREE),
)
INTRINSICS = {row.name: row for row in _ROWS}

SELECT = Intrinsic("select", lambda test, yes, no: np.asarray(np.where(test, yes, no))[()])
MOVE = Intrinsic("move", lambda value: value, cost=FREE)


@cache
def conversion(source: Scalar, target: Scalar) -> Intrinsic:
    # Between integers it is part of the load or of the next instruction.
    free = not is_float(source) and not is_float(target) and target != BOOL
    return Intrinsic("cast", partial(cast, kind=target), cost=FREE if free else PLAIN)


@cache
def field_of(record: Record, name: str) -> Intrinsic:
    kind = storage(next(kind for field, kind, _ in record.fields if field == name))
    return Intrinsic(
        "field", lambda value: np.asarray(value).view(record.dtype)[name].view(kind)[()], cost=FREE
    )


@cache
def packing(record: Record) -> Intrinsic:
    def pack(*values: Any) -> Any:
        packed = np.zeros(np.broadcast_shapes(*map(np.shape, values)), storage(record))
        for (name, kind, _), value in zip(record.fields, values):
            packed.view(record.dtype)[name].view(storage(kind))[...] = value
        return packed[()]

    return Intrinsic("pack", pack, cost=FREE)


class AtomicOp(NamedTuple):
    name: str
    combine: np.ufunc | None  # None for exch and cas, which replace the value
    types: tuple[Scalar, ...]


_WHOLE = (INT32, UINT32, INT64, UINT64)
_ANY = (*_WHOLE, FLOAT32)
ATOMICS = {
    f"asc.atomic_{row.name}": row
    for row in (
        AtomicOp("add", np.add, _ANY),
        AtomicOp("sub", np.subtract, _ANY),
        AtomicOp("min", np.fmin, _ANY),
        AtomicOp("max", np.fmax, _ANY),
        AtomicOp("exch", None, _ANY),
        AtomicOp("cas", None, _ANY),
        AtomicOp("and", np.bitwise_and, _WHOLE),
        AtomicOp("or", np.bitwise_or, _WHOLE),
        AtomicOp("xor", np.bitwise_xor, _WHOLE),
    )
}
