"""An operator's arguments: making them, copying them, and finding the arrays among them."""

from collections.abc import Callable, Iterator, Mapping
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
    memo, copies = {} if memo is None else memo, dict(values)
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
    old = bytes_of(array)
    array[...] = (
        np.where(old == GARBAGE, 0, GARBAGE).astype(np.uint8).view(array.dtype).reshape(array.shape)
    )


@contextmanager
def empty_is_garbage() -> Iterator[None]:
    """`np.empty` often returns the last run's right answer, or zeros. It may return anything."""

    def filling(make: Callable[..., Array]) -> Callable[..., Array]:
        @wraps(make)
        def empty(*args: Any, **named: Any) -> Array:
            array = make(*args, **named)
            if array.flags.c_contiguous and not array.dtype.hasobject:
                np.asarray(array).reshape(-1).view(np.uint8).fill(GARBAGE)
            return array

        return empty

    originals = {name: getattr(np, name) for name in ("empty", "empty_like")}
    try:
        vars(np).update({name: filling(make) for name, make in originals.items()})
        yield
    finally:
        vars(np).update(originals)
