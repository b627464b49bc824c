"""Applies many lanes' atomics as if one after another."""

from typing import Any

import numpy as np

from histostory.compiler.intrinsics import AtomicOp
from histostory.compiler.types import Array, Scalar, bits, is_float


def order_matters(op: AtomicOp, kind: Scalar, used: bool) -> bool:
    return used or op.combine is None or is_float(kind)


def apply_unordered(op: AtomicOp, memory: Array, index: Array, value: Array) -> None:
    assert op.combine
    op.combine.at(memory, index, value)


def apply_in_order(
    op: AtomicOp, memory: Array, index: Array, values: list[Array], order: Array
) -> Array:
    """Returns what each lane found."""
    order = order[np.argsort(index[order], kind="stable")]
    index, values = index[order], [value[order] for value in values]
    starts = np.flatnonzero(np.diff(index, prepend=-1))
    lengths = np.diff(starts, append=len(index))
    found = np.empty(len(index), memory.dtype)
    # Loop over whichever is fewer: the addresses, or the places in the longest queue.
    if len(starts) <= lengths.max():
        for start, length in zip(starts, lengths):
            queue = slice(start, start + length)
            history = _history(op, memory[index[start]], [value[queue] for value in values])
            found[queue], memory[index[start]] = history[:-1], history[-1]
    else:
        for place in range(lengths.max()):
            lanes = starts[lengths > place] + place
            found[lanes] = old = memory[index[lanes]]
            memory[index[lanes]] = _combined(op, old, [value[lanes] for value in values])
    result = np.empty_like(found)
    result[order] = found
    return result


def _combined(op: AtomicOp, old: Array, values: list[Array]) -> Any:
    if op.combine:
        return op.combine(old, values[0])
    return (
        values[0] if op.name == "exch" else np.where(bits(old) == bits(values[0]), values[1], old)
    )


def _history(op: AtomicOp, first: Any, values: list[Array]) -> Array:
    """One address's value before each lane's turn, and after the last."""
    history = np.concatenate([[first], values[-1]])
    if op.combine:
        return op.combine.accumulate(history, dtype=history.dtype)
    if op.name == "cas":
        held = bits(history).tolist()
        for turn, expected in enumerate(bits(values[0]).tolist()):
            if held[turn] != expected:
                held[turn + 1] = held[turn]
        bits(history)[:] = held
    return history
