"""Checks a launch's shape and its arrays, whatever the kernel's language."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from histostory.errors import InputError, KernelError, Position
from histostory.ir.types import from_dtype
from histostory.runtime import dlpack
from histostory.runtime.device import is_whole_number
from histostory.simt.lanes import Dims
from histostory.simt.memory import Argument, Memory


def refuse(where: Position, summary: str, remedy: str = "") -> NoReturn:
    raise KernelError("launch", summary, where, remedy=remedy)


def checked_dims(where: Position, what: str, given: Any, most: int, largest: Dims) -> Dims:
    """Returns a grid or a block as (x, y, z). `most` limits its total, and `largest` each axis."""
    sizes = given if isinstance(given, tuple) else (given,)
    if not 1 <= len(sizes) <= 3 or not all(map(is_whole_number, sizes)):
        refuse(where, f"the {what} must be an int or a tuple of up to three, not {given!r}")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    if min(x, y, z) < 1:
        refuse(where, f"the {what} is {given}, and every dimension must be at least 1")
    total = x * y * z
    if total > most:
        unit = "blocks" if what == "grid" else "threads"
        remedy = "cover the rest with a grid-stride loop"
        whose = "the simulator's" if most < largest[0] else "the"
        refuse(where, f"a {what} of {total} {unit} is above {whose} limit of {most}", remedy)
    for axis, size, limit in zip("xyz", (x, y, z), largest):
        if size > limit:
            refuse(where, f"the {what} is {size} in {axis}, above the limit of {limit}")
    return x, y, z


def bind_arguments(
    where: Position,
    name: str,
    signature: inspect.Signature,
    args: Sequence[Any],
    named: Mapping[str, Any],
) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        refuse(where, f"wrong arguments for {name}({', '.join(signature.parameters)}): {error}")
    bound.apply_defaults()
    return dict(bound.arguments)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "__dlpack__")


def as_array(where: Position, name: str, value: Any) -> np.ndarray[Any, Any]:
    if isinstance(value, np.ndarray):
        return value
    try:
        return dlpack.as_array(value)
    except InputError:
        raise
    except Exception as error:  # each library raises its own type if it will not share a tensor
        refuse(where, f"the memory of `{name}` cannot be used: {error}")


def place_in_gm(where: Position, name: str, value: Any, memory: Memory) -> Argument:
    array = as_array(where, name, value)
    if array.dtype == np.float64:
        summary = f"`{name}` is a float64 array, and the device has no double"
        refuse(where, summary, f"pass {name}.astype(np.float32)")
    element = from_dtype(array.dtype)
    if element is None:
        remedy = "convert it with astype, or make records with np.zeros(n, asc.struct(...))"
        if array.dtype.name.startswith("float8"):
            remedy = "use ml_dtypes' float8_e4m3fn or float8_e5m2"
        refuse(where, f"`{name}` has the dtype {array.dtype}, which the device lacks", remedy)
    if not array.flags.c_contiguous:
        copy = f"np.ascontiguousarray({name})" if array is value else "a contiguous copy"
        refuse(where, f"`{name}` is not C-contiguous", f"pass {copy}")
    return memory.argument(name, array, element)
