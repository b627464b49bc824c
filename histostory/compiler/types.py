"""The device's types, and C's rules for mixing them."""

import keyword
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from histostory.errors import KernelError

Scalar: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]
Space: TypeAlias = Literal["GM", "UB"]
_Size = TypeVar("_Size", int, Array)

WARP = 32
WIDEST_ACCESS = 8
# Every byte of an undefined value: conspicuous, so that it is never right by luck.
GARBAGE = 0x6B

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32"
SCALARS: tuple[Scalar, ...] = tuple(np.dtype(name) for name in _NAMES.split())
BOOL, _, _, INT32, INT64, _, _, UINT32, UINT64, _, FLOAT32 = SCALARS


@dataclass(frozen=True)
class Record:
    """A struct with C layout. `np.zeros(n, record)` makes an array of them."""

    fields: tuple[tuple[str, "Element", int], ...]  # name, type, offset
    itemsize: int
    alignment: int
    name: str = "record"

    @cached_property
    def dtype(self) -> Scalar:
        names, types, offsets = zip(*self.fields)
        layout: Any = {
            "names": names,
            "formats": [np.dtype(kind) for kind in types],
            "offsets": offsets,
            "itemsize": self.itemsize,
        }
        dtype: Scalar = np.dtype(layout, metadata={"record": self})
        return dtype

    def __call__(self, *values: Any, **named: Any) -> Any:
        raise KernelError("compile", f"a {self} can be built only inside a kernel")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ArrayType:
    element: "Element"
    ndim: int
    space: Space

    def __str__(self) -> str:
        return f"{self.ndim}-D {self.space} array of {self.element}"


Element: TypeAlias = Scalar | Record
Type: TypeAlias = Scalar | Record | ArrayType


def same(a: Type, b: Type) -> bool:
    """`==` without NumPy's readiness to equate a record with its dtype."""
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return (a.ndim, a.space) == (b.ndim, b.space) and same(a.element, b.element)
    return isinstance(a, np.dtype) == isinstance(b, np.dtype) and a == b


def element_type(thing: object) -> Element | None:
    """The device type that a Python object names, if it names one."""
    if isinstance(thing, Record):
        return thing
    if thing is int or thing is float:
        return INT32 if thing is int else FLOAT32
    if isinstance(thing, np.dtype) and thing.names:
        return _record_like(thing)
    for scalar in SCALARS:
        if thing is scalar.type or (isinstance(thing, np.dtype) and thing == scalar):
            return scalar
    return BOOL if thing is bool else None


def _record_like(dtype: Scalar) -> Record | None:
    if dtype.metadata and isinstance(known := dtype.metadata.get("record"), Record):
        return known
    try:
        made = record({name: dtype[name] for name in dtype.names or ()})
    except KernelError:
        return None
    return made if made.dtype == dtype else None


def record(fields: Mapping[str, object], align: int | None = None, name: str = "") -> Record:
    """Lay the fields out as C does."""
    if not isinstance(fields, Mapping) or not fields:
        raise KernelError("compile", "asc.struct takes a dict of at least one field name and type")
    laid: list[tuple[str, Element, int]] = []
    size, natural = 0, 1
    for field, given in fields.items():
        kind = element_type(given)
        if not isinstance(field, str) or not field.isidentifier() or keyword.iskeyword(field):
            raise KernelError("compile", f"{field!r} cannot name a field of a struct")
        if kind is None:
            raise KernelError("compile", f"field {field!r} of a struct needs a device type")
        size = round_up(size, alignment(kind))
        laid.append((field, kind, size))
        size += kind.itemsize
        natural = max(natural, alignment(kind))
    if align is None:
        align = natural
    if not isinstance(align, int) or not natural <= align <= 512 or align & (align - 1):
        summary = f"align={align!r} must be a power of two from {natural} (the widest field) to 512"
        raise KernelError("compile", summary)
    name = name or f"struct({', '.join(fields)})"
    return Record(tuple(laid), round_up(size, align), align, name)


def ceil_div(size: _Size, step: int) -> _Size:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def alignment(kind: Element) -> int:
    return kind.alignment if isinstance(kind, Record) else kind.itemsize


def access_width(kind: Element) -> int:
    """Bytes that one load or store instruction moves for a lane."""
    return min(alignment(kind), WIDEST_ACCESS)


def accesses(kind: Element) -> int:
    """Instructions that load or store one element."""
    return kind.itemsize // access_width(kind)


def storage(kind: Element) -> Scalar:
    """The dtype in which values are held. A record is opaque bytes, so its padding travels too."""
    if not isinstance(kind, Record):
        return kind
    return np.dtype(f"{'u' if kind.itemsize in (1, 2, 4, 8) else 'V'}{kind.itemsize}")


def is_float(kind: Scalar) -> bool:
    return kind.kind == "f"


def promote(kind: Scalar) -> Scalar:
    """C's integer promotion."""
    return INT32 if kind.itemsize < 4 and not is_float(kind) else kind


def arithmetic(*kinds: Scalar) -> Scalar:
    """C's usual arithmetic conversions: floats beat integers, then width, then unsigned."""
    return max(map(promote, kinds), key=lambda k: (is_float(k), k.itemsize, k.kind == "u"))


def common(*kinds: Scalar) -> Scalar:
    return reduce(lambda a, b: a if a == b else arithmetic(a, b), kinds)


def number(value: object, integers: tuple[Scalar, ...]) -> np.generic | None:
    """A host number as a device value. A Python int takes the first of `integers` that holds it."""
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return np.float32(value)
    if isinstance(value, int):
        return next((kind.type(value) for kind in integers if fits(value, kind)), None)
    if isinstance(value, np.generic) and value.dtype in SCALARS:
        return value
    return None


def fits(value: int, kind: Scalar) -> bool:
    return bool(np.iinfo(kind).min <= value <= np.iinfo(kind).max)


def cast(value: Any, kind: Scalar) -> Any:
    """Convert as the device does: float to integer truncates and saturates, and NaN gives 0."""
    if not is_float(value.dtype) or kind.kind not in "iu":
        return value.astype(kind)
    limits = np.iinfo(kind)
    if limits.min <= float(value.min()) and float(value.max()) < limits.max:
        return value.astype(kind)
    wide = np.nan_to_num(value.astype(np.float64), nan=0.0)
    inside = np.clip(wide, limits.min, math.nextafter(limits.max + 1, 0)).astype(kind)
    return np.where(wide >= limits.max, kind.type(limits.max), inside)[()]


def bits(value: Any) -> Any:
    """The same bytes in a dtype whose `==` compares them."""
    return value if value.dtype.kind in "uV" else value.view(f"u{value.dtype.itemsize}")
