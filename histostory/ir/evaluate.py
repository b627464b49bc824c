"""What each pure operation computes, as a function of NumPy scalars or arrays.

Folding and the executor both use it, so a constant and a run-time value cannot disagree.
"""

import operator
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from histostory.ir import numerics
from histostory.ir.maths import ROUTINES
from histostory.ir.numerics import bits
from histostory.ir.opcodes import Op, Rounding
from histostory.ir.types import FLOAT64, UINT64, Kind, Record, Scalar, Type

Function: TypeAlias = Callable[..., Any]


def _quotient(a: Any, b: Any) -> Any:
    """Divides integers, truncating toward zero as C does."""
    if a.min() >= 0 and b.min() >= 0:
        return a // b
    return (a - np.fmod(a, b)) // b


def _popc(value: Any) -> Any:
    return np.bitwise_count(bits(value)).astype(np.int32)


def _clz(value: Any) -> Any:
    value = bits(value)
    for step in (1, 2, 4, 8, 16, 32):  # sets every bit below the highest
        value = value | (value >> step)
    return _popc(~value)


def _reversed_bits(value: Any) -> Any:
    each_bit = np.unpackbits(_bytes_of(value)[..., ::-1], axis=-1)
    return np.packbits(each_bit, axis=-1, bitorder="little").view(value.dtype)[..., 0][()]


def _upper_product(a: Any, b: Any) -> Any:
    wide = object if a.dtype.itemsize == 8 else f"{a.dtype.kind}8"
    product = np.asarray(a).astype(wide) * np.asarray(b).astype(wide)
    return np.asarray(product >> 8 * a.dtype.itemsize, a.dtype)[()]


def _select(test: Any, yes: Any, no: Any) -> Any:
    if not test.ndim:
        return yes if test else no
    count = np.count_nonzero(test)
    if 0 < count < len(test):
        return np.where(test, yes, no)
    return yes if count else no


def _within(counter: Any, stop: Any, step: Any) -> Any:
    return _select(step > 0, counter < stop, counter > stop)


def _advance(counter: Any, stop: Any, step: Any) -> Any:
    following = counter + (step if step.dtype is counter.dtype else step.astype(counter.dtype))
    has_wrapped = (following < counter) == (step > 0)
    return _select(has_wrapped, stop, following)


_ANY_TYPE: dict[Op, Function] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: _quotient,
    Op.REM: np.fmod,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.MULHI: _upper_product,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.NOT: operator.invert,
    Op.BREV: _reversed_bits,
    Op.SHL: lambda value, count: np.left_shift(value, count.astype(value.dtype)),
    Op.SHR: lambda value, count: np.right_shift(value, count.astype(value.dtype)),
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.POPC: _popc,
    Op.FFS: lambda value: _popc(value ^ np.subtract(value, 1)) * (value != 0),
    Op.CLZ: _clz,
    Op.SELECT: _select,
    Op.OFFSET: lambda base, index, stride: base + stride * index,
    Op.WITHIN: _within,
    Op.ADVANCE: _advance,
}
_FLOATS: dict[Op, Function] = {
    Op.DIV: operator.truediv,
    Op.MIN: numerics.minimum,
    Op.MAX: numerics.maximum,
}


@lru_cache(maxsize=4096)
def function_of(op: Op, operands: tuple[Type, ...], result: Type, detail: Hashable) -> Function:
    """Returns the function that computes an operation on operands of these types."""
    first: Any = operands[0] if operands else None
    if op is Op.EXTRACT:
        assert isinstance(detail, int)
        return _extraction(detail, result)
    if op is Op.PACK:
        assert isinstance(detail, tuple)
        return _packing(detail, result)
    if isinstance(first, Record):
        half: Any = first.fields[0].type
        on_halves = function_of(op, (half,) * len(operands), half, detail)
        return _pairwise(on_halves, half, first)
    if op is Op.CONVERT:
        assert isinstance(result, Scalar) and isinstance(detail, Rounding | None)
        return numerics.conversion(first, result, detail)
    if op is Op.MATH:
        return _routine(str(detail), first)
    if op is Op.OFFSET and operands[1] is UINT64:  # NumPy would multiply it as a float
        return lambda base, index, stride: base + stride * index.astype(np.int64)
    if op is Op.DIV and first.kind is Kind.UNSIGNED:
        return operator.floordiv
    return _FLOATS[op] if first.is_float and op in _FLOATS else _ANY_TYPE[op]


@cache
def _routine(name: str, kind: Scalar) -> Function:
    function, _, result = ROUTINES[name]

    def run(*values: Any) -> Any:
        exact = function(*(value.astype(np.float64) for value in values))
        return exact if result or kind is FLOAT64 else numerics.from_double(exact, kind)

    return run


def _bytes_of(value: Any) -> Any:
    """Returns a view of the bytes, indexed by [lane, byte], or by [byte] for a scalar."""
    return np.asarray(value)[..., None].view(np.uint8)


def _extraction(offset: int, result: Type) -> Function:
    return lambda value: np.asarray(value).getfield(result.storage, offset).copy()[()]


def _packing(offsets: tuple[int, ...], result: Type) -> Function:
    def pack(*parts: Any) -> Any:
        packed = np.zeros(max((part.shape for part in parts), default=()), result.storage)
        for offset, part in zip(offsets, parts):
            packed.getfield(part.dtype, offset)[...] = part
        return packed[()]

    return pack


def _pairwise(function: Function, half: Scalar, pair: Record) -> Function:
    """Returns a function that applies `function` to both halves of packed pairs."""

    def run(*values: Any) -> Any:
        halves = function(*(np.asarray(value)[..., None].view(half.dtype) for value in values))
        return halves.view(pair.storage)[..., 0][()]

    return run
