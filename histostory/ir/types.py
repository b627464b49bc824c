"""The device's types with their layout, and the NumPy dtypes that hold their values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from histostory.errors import InputError, missing_extra

Array: TypeAlias = NDArray[Any]
_Size = TypeVar("_Size", int, Array)

WARP = 32
# Every byte of an undefined value holds this. It is conspicuous, and unlikely to be right by
# chance.
GARBAGE = 0x6B


class Kind(Enum):
    BOOL = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    POINTER = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    name: str
    kind: Kind
    size: int
    ml_name: str = ""  # its name in ml_dtypes, if NumPy lacks the type

    @property
    def alignment(self) -> int:
        return self.size

    @cached_property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if not self.ml_name:
            return np.dtype("int64" if self.kind is Kind.POINTER else self.name)
        try:
            dtype: np.dtype[Any] = np.dtype(getattr(import_module("ml_dtypes"), self.ml_name))
        except ImportError:
            raise missing_extra(self.name, "ml_dtypes", "ml") from None
        return dtype

    @property
    def storage(self) -> np.dtype[Any]:
        return self.dtype

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or a pointer."""
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)

    def __call__(self, number: Any) -> Any:
        return self.dtype.type(number)

    def holds(self, number: int) -> bool:
        return self.limits[0] <= number <= self.limits[1]

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        """Shows the error of `dtype`, if any, because older NumPy swallows it and prints this."""
        try:
            return self.dtype.name if self.ml_name else self.name
        except InputError as error:
            return str(error)


BOOL = Scalar("bool", Kind.BOOL, 1)
INT8, INT16, INT32, INT64 = (Scalar(f"int{8 * n}", Kind.SIGNED, n) for n in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (Scalar(f"uint{8 * n}", Kind.UNSIGNED, n) for n in (1, 2, 4, 8))
FLOAT16 = Scalar("float16", Kind.FLOAT, 2)
FLOAT32 = Scalar("float32", Kind.FLOAT, 4)
BFLOAT16 = Scalar("bfloat16", Kind.FLOAT, 2, "bfloat16")
FLOAT8_E4M3 = Scalar("float8_e4m3", Kind.FLOAT, 1, "float8_e4m3fn")
FLOAT8_E5M2 = Scalar("float8_e5m2", Kind.FLOAT, 1, "float8_e5m2")
# No memory holds a double. The type is for the intermediate results of a language that has one.
FLOAT64 = Scalar("float64", Kind.FLOAT, 8)
POINTER = Scalar("pointer", Kind.POINTER, 8)

INTEGERS = INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
FLOAT8 = FLOAT8_E4M3, FLOAT8_E5M2
NUMBERS = BOOL, *INTEGERS, FLOAT16, FLOAT32, BFLOAT16, *FLOAT8
_BY_DTYPE_NAME = {scalar.ml_name or scalar.name: scalar for scalar in NUMBERS}


def integer(size: int, is_signed: bool) -> Scalar:
    family = INTEGERS[:4] if is_signed else INTEGERS[4:]
    return family[size.bit_length() - 1]


def _raw_dtype(size: int) -> np.dtype[Any]:
    """Returns the dtype of plain bytes that holds a record or an array, padding included."""
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


@dataclass(frozen=True, repr=False)
class ArrayOf:
    element: "Type"
    length: int

    @property
    def size(self) -> int:
        return self.element.size * self.length

    @property
    def alignment(self) -> int:
        return self.element.alignment

    @property
    def dtype(self) -> np.dtype[Any]:
        shape, element = dimensions(self)
        return np.dtype((element.dtype, shape))

    @property
    def storage(self) -> np.dtype[Any]:
        return _raw_dtype(self.size)

    def __repr__(self) -> str:
        shape, element = dimensions(self)
        return f"{element}{list(shape)}"


class Field(NamedTuple):
    name: str
    type: "Type"
    offset: int


@dataclass(frozen=True, repr=False)
class Record:
    """A struct or, if its fields overlap, a union. `np.zeros(n, record)` makes an array of them."""

    name: str
    fields: tuple[Field, ...]
    size: int
    alignment: int
    packed: bool = False  # two 16-bit floats on which one instruction computes

    @property
    def itemsize(self) -> int:
        return self.size

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        layout: Any = {
            "names": [field.name for field in self.fields],
            "formats": [field.type.dtype for field in self.fields],
            "offsets": [field.offset for field in self.fields],
            "itemsize": self.size,
        }
        dtype: np.dtype[Any] = np.dtype(layout, metadata={"record": self})
        return dtype

    @cached_property
    def storage(self) -> np.dtype[Any]:
        return _raw_dtype(self.size)

    def field(self, name: str) -> Field | None:
        return next((field for field in self.fields if field.name == name), None)

    def __call__(self, *values: Any, **named: Any) -> Any:
        """Makes one record on the host, to pass to a kernel."""
        names = [field.name for field in self.fields]
        given = dict(zip(names, values), **named)
        if len(values) + len(named) != len(names) or given.keys() != set(names):
            raise TypeError(f"a {self} takes {', '.join(names)}")
        record = np.zeros((), self.dtype)
        for name, value in given.items():
            record[name] = value
        return record[()]

    def __repr__(self) -> str:
        return self.name


Type: TypeAlias = Scalar | ArrayOf | Record


def ceil_div(size: _Size, step: int) -> _Size:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def extremes(values: Array) -> tuple[Any, Any]:
    """Returns the minimum and the maximum as Python numbers. Both are NaN if any value is."""
    # In short arrays `argmin` takes a third of the time of `min`.
    return values.item(values.argmin()), values.item(values.argmax())


def group_starts(keys: Array) -> Array:
    """Returns the index at which each run of equal keys starts."""
    new = np.empty(len(keys), bool)
    new[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=new[1:])
    return new.nonzero()[0]


def lay_out(name: str, members: Iterable[tuple[str, Type]], alignment: int = 1) -> Record:
    """Makes a record with C's layout, aligned to its widest member and to at least `alignment`."""
    fields = []
    size = 0
    for member, kind in members:
        size = round_up(size, kind.alignment)
        fields.append(Field(member, kind, size))
        size += kind.size
        alignment = max(alignment, kind.alignment)
    return Record(name, tuple(fields), round_up(size, alignment), alignment)


def vector(name: str, element: Scalar, length: int) -> Record:
    """Makes a record such as `float4`, with fields from x to w, aligned to its whole size."""
    fields = tuple(Field(axis, element, n * element.size) for n, axis in enumerate("xyzw"[:length]))
    size = length * element.size
    return Record(name, fields, size, size, packed=element.is_float and size == 4)


HALF2 = vector("half2", FLOAT16, 2)
BFLOAT16X2 = vector("bfloat16x2", BFLOAT16, 2)


def array_of(element: Type, shape: Iterable[int]) -> Type:
    for length in reversed(list(shape)):
        element = ArrayOf(element, length)
    return element


def dimensions(kind: Type) -> tuple[tuple[int, ...], Scalar | Record]:
    """Returns the shape and the element type, as the inverse of `array_of`."""
    if not isinstance(kind, ArrayOf):
        return (), kind
    shape, element = dimensions(kind.element)
    return (kind.length, *shape), element


def members(kind: ArrayOf | Record) -> Iterable[Field]:
    """Returns the fields or the elements, each named by its suffix, such as `.x` or `[2]`."""
    if isinstance(kind, Record):
        return (field._replace(name=f".{field.name}") for field in kind.fields)
    return (Field(f"[{n}]", kind.element, n * kind.element.size) for n in range(kind.length))


def leaves(kind: Type, offset: int = 0) -> Iterator[tuple[int, Scalar]]:
    """Yields the offset and the type of every scalar inside a type."""
    if isinstance(kind, Scalar):
        yield offset, kind
        return
    for member in members(kind):
        yield from leaves(member.type, offset + member.offset)


def has_union(kind: Type) -> bool:
    offsets = [offset for offset, _ in leaves(kind)]
    return len(set(offsets)) < len(offsets)


def path_to(kind: Type, offset: int, size: int) -> str:
    """Returns the suffix that names the innermost part with these bytes, such as `[3, 1].x`."""
    if isinstance(kind, ArrayOf) and kind.element.size >= max(size, 1):
        index, rest = divmod(offset, kind.element.size)
        return f"[{index}]{path_to(kind.element, rest, size)}".replace("][", ", ")
    if isinstance(kind, Record):
        for name, member, start in kind.fields:
            if start <= offset and offset + size <= start + member.size:
                return f".{name}{path_to(member, offset - start, size)}"
    return ""


def from_dtype(dtype: np.dtype[Any]) -> Type | None:
    """Returns the device type of a NumPy array's elements, or None if the device has none."""
    attached = dtype.metadata.get("record") if dtype.metadata else None
    if isinstance(attached, Record):
        return attached
    if dtype.subdtype:
        element = from_dtype(dtype.subdtype[0])
        return element and array_of(element, dtype.subdtype[1])
    if not dtype.names:
        return _BY_DTYPE_NAME.get(dtype.name) if dtype.isnative else None
    kinds = ((name, from_dtype(dtype[name])) for name in dtype.names)
    supported = [(name, kind) for name, kind in kinds if kind]
    record = lay_out(f"struct({', '.join(dtype.names)})", supported)
    return record if record.size and record.dtype == dtype else None


def promote(kind: Scalar) -> Scalar:
    """Applies C's integer promotion."""
    return INT32 if kind.size < 4 and not kind.is_float else kind


def arithmetic(*kinds: Scalar) -> Scalar:
    """Returns C's common type: a float beats an integer, then the wider wins, then the unsigned."""
    if FLOAT16 in kinds and BFLOAT16 in kinds:  # neither holds the other
        kinds += (FLOAT32,)
    return max(map(promote, kinds), key=lambda k: (k.is_float, k.size, k.kind is Kind.UNSIGNED))
