"""Finds and copies the arrays among an operator's arguments, and tracks uninitialised ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from typing import Any

import numpy as np

from histostory.errors import Position
from histostory.ir.types import GARBAGE, Array
from histostory.runtime.arguments import as_array, is_array


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Replaces each struct, which is a nested dict, by its fields under names like `view.data`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def arrays_in(values: Mapping[str, Any], where: Position) -> dict[str, Array]:
    """Returns a NumPy view of each array among the values, even of another library's tensor."""
    flat = flatten(values).items()
    return {name: as_array(where, name, value) for name, value in flat if is_array(value)}


def copy_arrays(values: Mapping[str, Any], memo: dict[int, Any] | None = None) -> dict[str, Any]:
    """Returns the values with every array copied. An array that is given twice stays one array."""
    memo = {} if memo is None else memo
    copies = dict(values)
    for name, value in values.items():
        if isinstance(value, Mapping):
            copies[name] = copy_arrays(value, memo)
        elif is_array(value):
            copies[name] = deepcopy(value, memo)
    return copies


def bytes_of(array: Array) -> Array:
    """Returns the array's bytes, with one row for each element."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(-1, array.itemsize)


def perturb(array: Array) -> None:
    """Changes every byte: it becomes GARBAGE, or zero if it was GARBAGE already."""
    new = (bytes_of(array) != GARBAGE).view(np.uint8)
    new *= GARBAGE
    array[...] = new.view(array.dtype).reshape(array.shape)


@contextmanager
def empty_is_garbage() -> Iterator[list[Array]]:
    """Makes `np.empty` fill its arrays with GARBAGE, and yields a list that collects them.

    Otherwise it often returns zeros or the last run's right answer, which would hide a bug.
    """
    made: list[Array] = []

    def with_garbage(make: Callable[..., Array]) -> Callable[..., Array]:
        @wraps(make)
        def empty(*args: Any, **named: Any) -> Array:
            array = make(*args, **named)
            if array.flags.c_contiguous and not array.dtype.hasobject:
                np.asarray(array).reshape(-1).view(np.uint8).fill(GARBAGE)
                made.append(array)
            return array

        return empty

    originals = {name: getattr(np, name) for name in ("empty", "empty_like")}
    try:
        vars(np).update({name: with_garbage(make) for name, make in originals.items()})
        yield made
    finally:
        vars(np).update(originals)


class WrittenBytesTracker:
    """Tracks which bytes of some arrays from `np.empty` the host or a launch has written."""

    def __init__(self, arrays: Iterable[Array], is_one_launch: bool) -> None:
        self._arrays = [each for each in arrays if each.flags.c_contiguous and each.size]
        self._is_one_launch = is_one_launch
        self._flags: dict[int, Array] = {}

    def flags(self, data: Array, is_read: bool) -> Array | None:
        """Returns whether each byte of an argument has been written, or None if all count as such.

        This is the `Supervisor.written` hook. The launch updates the flags in place, so the next
        launch sees what this one wrote.
        """
        if self._is_one_launch and not is_read:
            return None
        for number, array in enumerate(self._arrays):
            start = data.ctypes.data - array.ctypes.data
            if 0 <= start <= array.nbytes - len(data):
                flags = _written_bytes(array)
                if number in self._flags:
                    flags |= self._flags[number]
                self._flags[number] = flags
                part = flags[start : start + len(data)]
                return None if part.all() else part
        return None


def _written_bytes(array: Array) -> Array:
    """Guesses from its contents whether each byte has been written.

    The host's writes cannot be observed, and a written byte may equal GARBAGE by chance. So only a
    whole word of GARBAGE counts as unwritten.
    """
    data = bytes_of(array).reshape(-1)
    word_size = 4 if array.itemsize == 4 else 8
    tail_start = len(data) - len(data) % word_size
    garbage = np.full(word_size, GARBAGE, np.uint8).view(f"u{word_size}")
    words = data[:tail_start].view(garbage.dtype) != garbage
    tail = (data[tail_start:] != GARBAGE).any() or words[-1:].any()
    return np.append(words.repeat(word_size), np.full(len(data) - tail_start, tail))
