"""Python objects as the device sees them: which type one names, and which number one is."""

import keyword
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from histostory.errors import KernelError
from histostory.ir.types import (
    BOOL,
    FLOAT32,
    INT32,
    Record,
    Scalar,
    Type,
    array_of,
    from_dtype,
    lay_out,
)

ABSENT = object()  # the value of a name or an attribute that does not exist
_LARGEST_ALIGNMENT = 512
_LONGEST_FIELD = 1 << 20  # elements in each dimension


def type_named(thing: object) -> Scalar | Record | None:
    """Returns the device type that a Python object names, or None."""
    if isinstance(thing, Record | Scalar):
        return thing
    if thing is int or thing is float or thing is bool:
        return {int: INT32, float: FLOAT32, bool: BOOL}[thing]
    if isinstance(thing, type) and issubclass(thing, np.generic) and not thing.__subclasses__():
        thing = np.dtype(thing)
    kind = from_dtype(thing) if isinstance(thing, np.dtype) else None
    return kind if isinstance(kind, Record | Scalar) else None


def typed_number(value: object, integers: tuple[Scalar, ...]) -> tuple[Type, Any] | None:
    """Returns the device type and value of a host number or record, or None if it has none.

    An int takes the first of `integers` that holds it.
    """
    if isinstance(value, bool):
        return BOOL, np.bool_(value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return FLOAT32, np.float32(value)
    if isinstance(value, int):
        return next(((k, k.dtype.type(value)) for k in integers if k.holds(value)), None)
    if isinstance(value, np.generic):
        if kind := from_dtype(value.dtype):
            return kind, np.frombuffer(value.tobytes(), kind.storage)[0]
    return None


def struct(fields: Mapping[str, object], align: int | None) -> Record:
    if not isinstance(fields, Mapping) or not fields:
        raise KernelError("compile", "asc.struct takes a dict of at least one field name and type")
    members = [(name, _field_type(name, given)) for name, given in fields.items()]
    natural = max(kind.alignment for _, kind in members)
    if align is None:
        align = natural
    is_power_of_two = isinstance(align, int) and align.bit_count() == 1
    if not is_power_of_two or not natural <= align <= _LARGEST_ALIGNMENT:
        allowed = f"from {natural} (the widest field) to {_LARGEST_ALIGNMENT}"
        raise KernelError("compile", f"align={align!r} must be a power of two {allowed}")
    return lay_out(f"struct({', '.join(fields)})", members, align)


def _field_type(name: object, given: object) -> Type:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise KernelError("compile", f"{name!r} cannot name a field of a struct")
    shape: Any = ()
    if isinstance(given, np.dtype) and given.subdtype:
        given = given.subdtype
    if isinstance(given, tuple) and len(given) == 2:
        given, shape = given
        shape = shape if isinstance(shape, tuple) else (shape,)
    kind = type_named(given)
    is_shape = all(isinstance(n, int | np.integer) and 0 < n <= _LONGEST_FIELD for n in shape)
    if kind is None or not is_shape:
        summary = f"field {name!r} of a struct needs a device type, or a pair (type, length)"
        raise KernelError("compile", summary)
    return array_of(kind, map(int, shape))


class Reads:
    """Everything that compiling a kernel has read from the host, to detect stale code."""

    def __init__(self) -> None:
        self._reads: list[tuple[Callable[[], object], object]] = []

    def read(self, getter: Callable[[], object]) -> object:
        value = getter()
        self._reads.append((getter, value))
        return value

    def are_unchanged(self) -> bool:
        return all(_is_same(getter(), value) for getter, value in self._reads)


def _is_same(a: object, b: object) -> bool:
    """Compares numbers by type and value, others by identity. A mutable container never matches."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, np.void | dict | set | bytearray):
        return False
    is_number = isinstance(a, int | float | np.generic) and type(a) is type(b)
    return a is b or (is_number and repr(a) == repr(b))
