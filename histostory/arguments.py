"""Checks a launch's shape and arguments, and turns them into what the device takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from histostory.compiler.source import Function
from histostory.compiler.types import (
    INT32,
    INT64,
    ArrayType,
    Type,
    cast,
    element_type,
    fits,
    is_float,
    number,
)
from histostory.compiler.values import Static
from histostory.device.lanes import Dims
from histostory.device.memory import Declared, GlobalMemory
from histostory.errors import KernelError


def refuse(function: Function, summary: str, remedy: str = "") -> NoReturn:
    raise KernelError("launch", summary, function.where, remedy=remedy)


def is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def dimensions(function: Function, what: str, given: Any, most: int) -> Dims:
    sizes = given if isinstance(given, tuple) else (given,)
    if not 1 <= len(sizes) <= 3 or not all(map(is_whole, sizes)):
        refuse(function, f"the {what} must be an int or a tuple of up to three, not {given!r}")
    x, y, z, *_ = *map(int, sizes), 1, 1
    if min(x, y, z) < 1:
        refuse(function, f"the {what} is {given}, and every dimension must be at least 1")
    if (total := math.prod((x, y, z))) > most:
        unit = "blocks" if what == "grid" else "threads"
        remedy = "cover the rest with a grid-stride loop"
        refuse(function, f"a {what} of {total} {unit} is above the limit of {most}", remedy)
    return x, y, z


def bind(
    function: Function, args: Sequence[Any], named: Mapping[str, Any], memory: GlobalMemory
) -> dict[str, Any]:
    """The arguments by name, with each array declared in GM."""
    try:
        bound = function.signature.bind(*args, **named)
    except TypeError as error:
        names = ", ".join(function.signature.parameters)
        refuse(function, f"wrong arguments for {function.name}({names}): {error}")
    bound.apply_defaults()
    values = dict(bound.arguments)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            values[name] = _declare(function, name, value, memory)
        elif not isinstance(value, int | float | np.generic) and element_type(value) is None:
            if not isinstance(value, Function):
                summary = f"`{name}` is a {type(value).__name__}, not an array, a number or a type"
                refuse(function, summary, "pass a NumPy array" * isinstance(value, list | tuple))
    return values


def _declare(function: Function, name: str, array: Any, memory: GlobalMemory) -> Declared:
    if array.dtype == np.float64:
        summary = f"`{name}` is a float64 array, and the device has no double"
        refuse(function, summary, f"pass {name}.astype(np.float32)")
    if (element := element_type(array.dtype)) is None:
        remedy = "convert it with astype, or make records with np.zeros(n, asc.struct(...))"
        refuse(function, f"`{name}` has the dtype {array.dtype}, which the device lacks", remedy)
    if not array.flags.c_contiguous:
        refuse(function, f"`{name}` is not C-contiguous", f"pass np.ascontiguousarray({name})")
    return memory.declare(name, array, element)


def typed(function: Function, name: str, value: Any) -> tuple[Type | Static, Any]:
    """A SIMT kernel's argument: its type for the compiler, and its value for the device."""
    wanted = element_type(annotation := function.annotated(name))
    if isinstance(value, Declared):
        if wanted is not None:
            refuse(function, f"`{name}` is annotated as {wanted} and is given an array")
        return ArrayType(value.element, len(value.shape), "GM"), value
    if not isinstance(value, int | float | np.generic):
        return Static(value), None
    if (scalar := number(value, (INT32, INT64))) is None:
        remedy = "pass np.uint64(...) for a value above int64" * isinstance(value, int)
        refuse(function, f"`{name}` fits none of the device's types", remedy)
    if not isinstance(wanted, np.dtype) or (annotation is int and scalar.dtype.kind in "iu"):
        return scalar.dtype, scalar
    if not is_float(wanted) and is_float(scalar.dtype):
        refuse(function, f"`{name}` is annotated as {wanted} and is given the float {value}")
    if wanted.kind in "iu" and not fits(int(value), wanted):
        refuse(function, f"`{name}` = {value} does not fit {wanted}", "annotate a wider type")
    return wanted, cast(scalar, wanted)
