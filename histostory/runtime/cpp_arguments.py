"""Converts a launch's arguments to the parameters that a C++ kernel declares."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from histostory.errors import Position
from histostory.ir.numerics import from_double
from histostory.ir.types import (
    BOOL,
    POINTER,
    Array,
    ArrayOf,
    Kind,
    Scalar,
    Type,
    from_dtype,
    leaves,
)
from histostory.runtime.arguments import in_gm, is_array, refuse
from histostory.simt.memory import Memory

if TYPE_CHECKING:
    from histostory.frontends.cpp.parameters import KernelParameter


class Packed(NamedTuple):
    """An argument as a host program has laid it out. Its pointers are the launch's own."""

    data: bytes
    place: Callable[[Memory], None]  # puts all of the program's GM into a launch's memory


class CppArguments:
    def __init__(self, where: Position, memory: Memory) -> None:
        self._where = where
        self._memory = memory
        self.inputs: dict[str, Any] = {}
        self._in_tiling = False

    def add(self, parameter: "KernelParameter", given: Any) -> None:
        if isinstance(given, Packed):
            data = self._unpacked(parameter, given)
        else:
            data = self._bytes(parameter, given)
        if parameter.type is not POINTER:
            self.inputs[parameter.name] = np.frombuffer(data, parameter.type.storage)[0]

    def _unpacked(self, parameter: "KernelParameter", given: Packed) -> bytes:
        if len(self._memory.buffers) == 1:
            given.place(self._memory)
        for part, pointer in parameter.pointers_in(given.data):
            self.inputs[part.name] = np.int64(pointer)
        return given.data

    def _refuse(self, parameter: "KernelParameter", reason: str, remedy: str = "") -> NoReturn:
        refuse(self._where, f"`{parameter.name}` is a `{parameter.written}` and {reason}", remedy)

    def _bytes(self, parameter: "KernelParameter", given: Any) -> bytes:
        kind = parameter.type
        if kind is POINTER:  # it is an input of its own, also inside a struct
            self.inputs[parameter.name] = np.int64(self._address(parameter, given))
            return bytes(kind.size)
        if isinstance(kind, Scalar):
            return self._number(parameter, kind, given)
        if isinstance(given, np.ndarray) and not given.ndim:
            given = given[()]
        if (
            isinstance(given, np.void)
            and (held := from_dtype(given.dtype))
            and _is_laid_out_like(held, kind)
        ):
            return given.tobytes()
        data = bytearray(kind.size)
        for (offset, part), value in zip(parameter.parts, self._parts(parameter, given)):
            if part.bits:
                whole = int.from_bytes(data, "little") | self._bit_field(part, part.bits, value)
                data[:] = whole.to_bytes(kind.size, "little")
            else:
                data[offset : offset + part.type.size] = self._bytes(part, value)
        return bytes(data)

    def _bit_field(self, parameter: "KernelParameter", bits: range, given: Any) -> int:
        """Its bits, in their place."""
        kind = parameter.type
        number = int(np.frombuffer(self._bytes(parameter, given), kind.storage)[0])
        is_signed = isinstance(kind, Scalar) and kind.kind is Kind.SIGNED
        if number >> (len(bits) - is_signed) not in (0, -1):
            self._refuse(parameter, f"cannot hold {given} in its {len(bits)} bits")
        return number % (1 << len(bits)) << bits.start

    def _parts(self, parameter: "KernelParameter", given: Any) -> list[Any]:
        if isinstance(parameter.type, ArrayOf):
            # A tiling's arrays have room for the most dimensions, and what is not set is zero.
            most = len(parameter.parts)
            least = 0 if self._in_tiling else most
            if not isinstance(given, list | tuple | np.ndarray) or not least <= len(given) <= most:
                self._refuse(parameter, f"needs a sequence of {'' if least else 'at most '}{most}")
            return list(given)
        names = [part.name.rpartition(".")[2] for _, part in parameter.parts]
        if isinstance(given, np.void) and given.dtype.names:
            given = {name: given[name] for name in given.dtype.names}
        remedy = f"pass a dict or a NumPy record with the fields {', '.join(names)}"
        if not isinstance(given, Mapping):
            self._refuse(parameter, f"is given {_describe(given)}", remedy)
        for name in sorted(given.keys() ^ set(names), key=str):
            self._refuse(
                parameter, f"lacks `{name}`" if name in names else f"has no field `{name}`", remedy
            )
        return [given[name] for name in names]

    def _address(self, parameter: "KernelParameter", given: Any) -> int:
        if given is None:
            return 0
        if parameter.contents and isinstance(given, Mapping | np.void):
            self._in_tiling = True
            given = self._bytes(parameter.contents, given)
            self._in_tiling = False
        if parameter.pointee is None and isinstance(given, bytes | bytearray | np.void):
            given = np.frombuffer(
                given.tobytes() if isinstance(given, np.void) else given, np.uint8
            )
            given = given.copy()
        if parameter.pointee is None and isinstance(given, list | tuple):
            if all(map(is_array, given)):
                given = self._tensor_list(parameter.name, given)
        if not is_array(given):
            remedy = "pass a NumPy array, or None"
            if isinstance(given, Mapping) and parameter.pointee is None:
                remedy = "a dict is only for what GET_TILING_DATA reads: pass a record, or bytes"
            self._refuse(parameter, f"is given {_describe(given)}", remedy)
        argument = in_gm(self._where, parameter.name, _without_complex(given), self._memory)
        wanted = parameter.pointee
        if wanted and not _is_laid_out_like(argument.element, wanted):
            if {kind for _, kind in leaves(wanted)} != {argument.element}:
                remedy = f"pass an array of {wanted}: astype() converts, and view() keeps the bits"
                self._refuse(parameter, f"is given an array of {argument.element}", remedy)
        return argument.buffer.base

    def _tensor_list(self, name: str, arrays: Sequence[Any]) -> Array:
        """As prelude/build.h describes it."""
        tensors = [
            in_gm(self._where, f"{name}[{n}]", _without_complex(e), self._memory)
            for n, e in enumerate(arrays)
        ]
        self._memory.indirect.update(each.buffer for each in tensors)
        shapes: list[int] = []
        for index, each in enumerate(tensors):
            shapes += len(each.shape) | (index or len(tensors)) << 32, *each.shape
        shapes = shapes or [0]
        addresses = [each.buffer.base for each in tensors]
        return np.array([8 * (1 + len(shapes)), *shapes, *addresses], np.uint64)

    def _number(self, parameter: "KernelParameter", kind: Scalar, given: Any) -> bytes:
        if (
            isinstance(given, np.generic)
            and given.dtype.kind not in "SUOMmc"
            and not given.dtype.names
        ):
            given = given.item()
        if not isinstance(given, int | float):
            self._refuse(parameter, f"is given {_describe(given)}", "pass a number")
        if kind.is_float:
            value = from_double(
                np.float64(given if abs(given) < 1e300 or not isinstance(given, int) else 1e300),
                kind,
            )
            fits = math.isfinite(value) or (isinstance(given, float) and not math.isfinite(given))
        else:
            is_whole = isinstance(given, int) or given.is_integer()
            fits = is_whole and (given in (0, 1) if kind is BOOL else kind.holds(int(given)))
            value = kind.dtype.type(int(given) if fits else 0)
        if not fits:
            self._refuse(parameter, f"cannot hold {given}")
        return bytes(value.tobytes())


def _without_complex(array: Any) -> Any:
    """The same memory, with a complex number as the struct that C++ has for it."""
    if isinstance(array, np.ndarray) and array.dtype == np.complex64:
        return array.view([("real", np.float32), ("imag", np.float32)])
    return array


def _is_laid_out_like(a: Type, b: Type) -> bool:
    return a.size == b.size and list(leaves(a)) == list(leaves(b))


def _describe(value: object) -> str:
    return (
        "None" if value is None else "an array" if is_array(value) else f"a {type(value).__name__}"
    )
