"""Applies many lanes' atomics as if one after another.

The lanes at one address form a queue. If three lanes add 1, 2 and 3 to a 10, its history is the
prefix sums 10, 11, 13, 16. The lanes get the first three, and memory gets the last.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.numerics import bits
from histostory.ir.opcodes import AtomicOp, Op
from histostory.ir.types import Array, Record, Scalar, from_dtype
from histostory.simt.events import AccessEvent

_UFUNCS: dict[AtomicOp, np.ufunc] = {
    AtomicOp.ADD: np.add,
    AtomicOp.SUB: np.subtract,
    AtomicOp.MIN: np.fmin,
    AtomicOp.MAX: np.fmax,
    AtomicOp.AND: np.bitwise_and,
    AtomicOp.OR: np.bitwise_or,
    AtomicOp.XOR: np.bitwise_xor,
}


def order_matters(instr: nodes.Atomic) -> bool:
    is_integer = isinstance(instr.type, Scalar) and instr.type.is_integer
    return bool(instr.results) or instr.op not in _UFUNCS or not is_integer


def apply(op: AtomicOp, event: AccessEvent, operands: Sequence[Any]) -> Array | None:
    """Returns the old value that each active lane has read, if the event has an order."""
    if event.order is None:
        _UFUNCS[op].at(*event.window_into(event.memory), event.mask.pick(operands[0]))
        return None
    kind = event.instr.type
    values = [event.mask.pick_array(value) for value in operands]
    if not isinstance(kind, Record) or op not in _UFUNCS:
        return _apply_in_order(op, event.memory, event.index, values, event.order)
    half = kind.fields[0].type.storage  # the halves of a packed pair are updated separately
    pairs = np.ascontiguousarray(values[0]).view(half).reshape(-1, 2)
    old_values = []
    for side in 0, 1:
        memory = event.buffer.elements(half, event.step, side * half.itemsize)
        old_values.append(_apply_in_order(op, memory, event.index, [pairs[:, side]], event.order))
    return np.stack(old_values, axis=1).view(kind.storage)[:, 0]


def _apply_in_order(
    op: AtomicOp, memory: Array, index: Array, values: list[Array], order: Array
) -> Array:
    order = order[np.argsort(index[order], kind="stable")]
    index = index[order]
    values = [value[order] for value in values]
    starts = np.flatnonzero(np.diff(index, prepend=-1))
    lengths = np.diff(starts, append=len(index))
    old_values = np.empty(len(index), memory.dtype)
    # Loop over whichever is fewer: the addresses, or the places in the longest queue.
    if len(starts) <= lengths.max():
        for start, length in zip(starts, lengths):
            queue = slice(start, start + length)
            history = _history(op, memory[index[start]], [value[queue] for value in values])
            old_values[queue] = history[:-1]
            memory[index[start]] = history[-1]
    else:
        for place in range(lengths.max()):
            lanes = starts[lengths > place] + place
            old = memory[index[lanes]]
            old_values[lanes] = old
            memory[index[lanes]] = _apply_once(op, old, [value[lanes] for value in values])
    result = np.empty_like(old_values)
    result[order] = old_values
    return result


def _apply_once(op: AtomicOp, old: Array, values: list[Array]) -> Any:
    value = values[-1]
    if op in _UFUNCS:
        kind = from_dtype(old.dtype)
        assert kind
        return function_of(Op[op.name], (kind, kind), kind, None)(old, value)
    if op is AtomicOp.CAS:
        return np.where(bits(old) == bits(values[0]), value, old)
    if op is AtomicOp.INC:
        return np.where(old >= value, 0, old + 1)
    if op is AtomicOp.DEC:
        return np.where((old == 0) | (old > value), value, old - 1)
    return value


def _history(op: AtomicOp, first: Any, values: list[Array]) -> Array:
    """Returns one address's value before each lane's turn, and after the last."""
    history = np.concatenate([[first], values[-1]])
    if op in (AtomicOp.MIN, AtomicOp.MAX) and history.dtype.kind not in "iu":
        # The double just below zero stands in for -0, which NumPy does not order.
        wide = history.astype(np.float64)
        wide[(wide == 0) & np.signbit(wide)] = -5e-324
        return _UFUNCS[op].accumulate(wide).astype(history.dtype)
    if op in _UFUNCS:
        return _UFUNCS[op].accumulate(history, dtype=history.dtype)
    if op is not AtomicOp.EXCH:
        states = bits(history).tolist()
        for turn, operand in enumerate(bits(values[0]).tolist()):
            old = states[turn]
            if op is AtomicOp.INC:
                states[turn + 1] = 0 if old >= operand else old + 1
            elif op is AtomicOp.DEC:
                states[turn + 1] = operand if old == 0 or old > operand else old - 1
            elif old != operand:
                states[turn + 1] = old
        bits(history)[:] = states
    return history
