"""A kernel's parameters as the source declares them, for a launch to convert its arguments to."""

from collections.abc import Iterator
from typing import NamedTuple

from histostory.frontends.cpp.debug_info import SourceType
from histostory.frontends.cpp.llvm import UnsupportedError
from histostory.frontends.cpp.statics import NO_DOUBLE, require_supported
from histostory.ir.types import FLOAT64, POINTER, UINT8, Type, dimensions


class KernelParameter(NamedTuple):
    """A kernel's parameter, or a part of one."""

    name: str
    written: str  # its type in C++
    type: Type
    pointee: Type | None  # None for a pointer that takes any array, such as a `void*`
    parts: list[tuple[int, "KernelParameter"]]  # of a struct or an array, with their offsets
    bits: range | None = None  # of a bit field, counted from the start of its struct
    contents: "KernelParameter | None" = None  # the tiling struct that a pointer is read as

    def pointers_in(self, data: bytes) -> Iterator[tuple["KernelParameter", int]]:
        """Yields each of its parts that is a pointer, with the value that it has in these bytes."""
        if self.type is POINTER:
            yield self, int.from_bytes(data[:8], "little", signed=True)
        for offset, part in self.parts:
            yield from part.pointers_in(data[offset : offset + part.type.size])


def parameter_of(name: str, kind: SourceType) -> KernelParameter:
    if kind.is_reference:
        raise UnsupportedError(
            f"a kernel cannot take a reference, such as `{name}`", "pass a pointer"
        )
    if kind.ir_type is POINTER:
        target = kind.pointee
        if target and dimensions(target.ir_type)[1] is FLOAT64:
            raise UnsupportedError(*NO_DOUBLE)
        pointee = None
        if target and target.ir_type is not UINT8 and target.size > 0:
            pointee = target.ir_type
        return KernelParameter(name, kind.written, POINTER, pointee, [])
    require_supported(kind)
    parts = [(at, parameter_of(f"{name}.{field}", each)) for field, each, at in kind.fields()]
    for field, each, bits in kind.bit_fields():
        bit_field = KernelParameter(f"{name}.{field}", each.written, each.ir_type, None, [], bits)
        parts.append((0, bit_field))
    if kind.is_array:
        size = kind.element.size
        count = kind.size // size if size else 0
        parts = [(n * size, parameter_of(f"{name}[{n}]", kind.element)) for n in range(count)]
    return KernelParameter(name, kind.written, kind.ir_type, None, parts)
