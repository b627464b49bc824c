"""An operator's arguments: making them, copying them, and finding the arrays among them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from typing import Any

import numpy as np

from histostory.errors import Position
from histostory.ir.types import GARBAGE, Array
from histostory.runtime.arguments import as_array, is_array


def flattened(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A struct's fields are named as in `view.data`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_struct = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if is_struct else {f"{prefix}{name}": value}
    return flat


def arrays_in(values: Mapping[str, Any], where: Position) -> dict[str, Array]:
    """They share the memory of what was given, which may be another library's tensors."""
    flat = flattened(values).items()
    return {name: as_array(where, name, value) for name, value in flat if is_array(value)}


def copied(values: Mapping[str, Any], memo: dict[int, Any] | None = None) -> dict[str, Any]:
    """An array that is given twice stays one array."""
    memo = {} if memo is None else memo
    copies = dict(values)
    for name, value in values.items():
        if isinstance(value, Mapping):
            copies[name] = copied(value, memo)
        elif is_array(value):
            copies[name] = deepcopy(value, memo)
    return copies


def bytes_of(array: Array) -> Array:
    """A row for each element."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(-1, array.itemsize)


def spoil(array: Array) -> None:
    """Change every element."""
    new = (bytes_of(array) != GARBAGE).view(np.uint8)
    new *= GARBAGE
    array[...] = new.view(array.dtype).reshape(array.shape)


@contextmanager
def empty_is_garbage() -> Iterator[list[Array]]:
    """`np.empty` often returns the last run's right answer, or zeros. It may return anything.

    Gives a list of the arrays that it makes meanwhile.
    """
    made: list[Array] = []

    def filling(make: Callable[..., Array]) -> Callable[..., Array]:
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
        vars(np).update({name: filling(make) for name, make in originals.items()})
        yield made
    finally:
        vars(np).update(originals)


class Unwritten:
    """Which bytes of some arrays from `np.empty` have been written, by the host or by a launch."""

    def __init__(self, arrays: Iterable[Array], is_one_launch: bool) -> None:
        self._arrays = [each for each in arrays if each.flags.c_contiguous and each.size]
        self._is_one_launch = is_one_launch
        self._flags: dict[int, Array] = {}

    def flags(self, data: Array, is_read: bool) -> Array | None:
        """For a launch that is given these bytes, as `Supervisor.written` has it."""
        for number, array in enumerate(self._arrays):
            start = data.ctypes.data - array.ctypes.data
            if 0 <= start <= array.nbytes - len(data) and (is_read or not self._is_one_launch):
                flags = _are_no_garbage(array)
                if number in self._flags:
                    flags |= self._flags[number]
                self._flags[number] = flags
                own = flags[start : start + len(data)]
                return None if own.all() else own
        return None


def _are_no_garbage(array: Array) -> Array:
    """For each byte. We do not see the host write, so only a whole word of garbage counts."""
    data = bytes_of(array).reshape(-1)
    size = 4 if array.itemsize == 4 else 8
    whole = len(data) - len(data) % size
    garbage = np.full(size, GARBAGE, np.uint8).view(f"u{size}")
    words = data[:whole].view(garbage.dtype) != garbage
    rest = (data[whole:] != GARBAGE).any() or words[-1:].any()
    return np.append(words.repeat(size), np.full(len(data) - whole, rest))
