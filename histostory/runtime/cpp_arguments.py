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
from histostory.runtime.arguments import is_array, place_in_gm, refuse
from histostory.simt.memory import Memory

if TYPE_CHECKING:
    from histostory.frontends.cpp.parameters import KernelParameter


_NOT_NUMBERS = "SUOMmc"  # NumPy's kinds for strings, objects, times and complex numbers
_HUGE = 1e300  # fits a double, and overflows every float type of the device


class PackedArgument(NamedTuple):
    """An argument's bytes, as a host program has laid them out. Its pointers need no converting."""

    data: bytes
    place: Callable[[Memory], None]  # puts all of the program's GM into a launch's memory


class CppArguments:
    """Collects the `inputs` of one launch, and places its arrays in GM."""

    def __init__(self, where: Position, memory: Memory) -> None:
        self._where = where
        self._memory = memory
        self.inputs: dict[str, Any] = {}
        self._in_tiling = False

    def add(self, parameter: "KernelParameter", given: Any) -> None:
        if isinstance(given, PackedArgument):
            data = self._unpack(parameter, given)
        else:
            data = self._encode(parameter, given)
        if parameter.type is not POINTER:
            self.inputs[parameter.name] = np.frombuffer(data, parameter.type.storage)[0]

    def _unpack(self, parameter: "KernelParameter", given: PackedArgument) -> bytes:
        if len(self._memory.buffers) == 1:  # only the null pointer's, so this is the first argument
            given.place(self._memory)
        for part, pointer in parameter.pointers_in(given.data):
            self.inputs[part.name] = np.int64(pointer)
        return given.data

    def _refuse(self, parameter: "KernelParameter", reason: str, remedy: str = "") -> NoReturn:
        refuse(self._where, f"`{parameter.name}` is a `{parameter.written}` and {reason}", remedy)

    def _encode(self, parameter: "KernelParameter", given: Any) -> bytes:
        """Returns the value's bytes in the parameter's C++ layout, with zeros for each pointer."""
        kind = parameter.type
        if kind is POINTER:  # a pointer is a separate input, even inside a struct
            self.inputs[parameter.name] = np.int64(self._address(parameter, given))
            return bytes(kind.size)
        if isinstance(kind, Scalar):
            return self._encode_number(parameter, kind, given)
        if isinstance(given, np.ndarray) and not given.ndim:
            given = given[()]
        if isinstance(given, np.void):
            record = from_dtype(given.dtype)
            if record and _is_laid_out_like(record, kind):
                return given.tobytes()
        data = bytearray(kind.size)
        for (offset, part), value in zip(parameter.parts, self._part_values(parameter, given)):
            if part.bits:
                whole = int.from_bytes(data, "little") | self._bit_field(part, part.bits, value)
                data[:] = whole.to_bytes(kind.size, "little")
            else:
                data[offset : offset + part.type.size] = self._encode(part, value)
        return bytes(data)

    def _bit_field(self, parameter: "KernelParameter", bits: range, given: Any) -> int:
        """Returns the field's bits, shifted to their position in the struct."""
        kind = parameter.type
        number = int(np.frombuffer(self._encode(parameter, given), kind.storage)[0])
        is_signed = isinstance(kind, Scalar) and kind.kind is Kind.SIGNED
        magnitude_bits = len(bits) - 1 if is_signed else len(bits)
        if number >> magnitude_bits not in (0, -1):
            self._refuse(parameter, f"cannot hold {given} in its {len(bits)} bits")
        truncated = number % (1 << len(bits))
        return truncated << bits.start

    def _part_values(self, parameter: "KernelParameter", given: Any) -> list[Any]:
        """Returns the values of an array's elements or a struct's fields, in their order."""
        if isinstance(parameter.type, ArrayOf):
            # A tiling's arrays are sized for the highest rank, so they may be given in part.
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
            reason = f"lacks `{name}`" if name in names else f"has no field `{name}`"
            self._refuse(parameter, reason, remedy)
        return [given[name] for name in names]

    def _address(self, parameter: "KernelParameter", given: Any) -> int:
        """Places what a pointer parameter is given in GM, and returns the pointer to it."""
        if given is None:
            return 0
        if parameter.contents and isinstance(given, Mapping | np.void):
            self._in_tiling = True
            given = self._encode(parameter.contents, given)
            self._in_tiling = False
        if parameter.pointee is None and isinstance(given, bytes | bytearray | np.void):
            data = given.tobytes() if isinstance(given, np.void) else given
            given = np.frombuffer(data, np.uint8).copy()
        if parameter.pointee is None and isinstance(given, list | tuple):
            if all(map(is_array, given)):
                given = self._tensor_list(parameter.name, given)
        if not is_array(given):
            remedy = "pass a NumPy array, or None"
            if isinstance(given, Mapping) and parameter.pointee is None:
                remedy = "a dict is only for what GET_TILING_DATA reads: pass a record, or bytes"
            self._refuse(parameter, f"is given {_describe(given)}", remedy)
        argument = place_in_gm(self._where, parameter.name, _without_complex(given), self._memory)
        wanted = parameter.pointee
        if wanted and not _is_laid_out_like(argument.element, wanted):
            # A float array will also do for a pointer to a struct of nothing but floats.
            if {kind for _, kind in leaves(wanted)} != {argument.element}:
                remedy = f"pass an array of {wanted}: astype() converts, and view() keeps the bits"
                self._refuse(parameter, f"is given an array of {argument.element}", remedy)
        return argument.buffer.base

    def _tensor_list(self, name: str, arrays: Sequence[Any]) -> Array:
        """Places the arrays in GM, and returns the words of their list, as prelude/build.h has it.

        The words are the address table's offset, each tensor's rank and shape, and that table.
        """
        tensors = [
            place_in_gm(self._where, f"{name}[{n}]", _without_complex(e), self._memory)
            for n, e in enumerate(arrays)
        ]
        self._memory.indirect.update(each.buffer for each in tensors)
        shapes: list[int] = []
        for index, each in enumerate(tensors):
            upper_half = index if index else len(tensors)
            shapes += (upper_half << 32) | len(each.shape), *each.shape
        shapes = shapes or [0]
        addresses = [each.buffer.base for each in tensors]
        table_offset = 8 * (1 + len(shapes))
        return np.array([table_offset, *shapes, *addresses], np.uint64)

    def _encode_number(self, parameter: "KernelParameter", kind: Scalar, given: Any) -> bytes:
        if (
            isinstance(given, np.generic)
            and given.dtype.kind not in _NOT_NUMBERS
            and not given.dtype.names
        ):
            given = given.item()
        if not isinstance(given, int | float):
            self._refuse(parameter, f"is given {_describe(given)}", "pass a number")
        if kind.is_float:
            is_huge_int = isinstance(given, int) and abs(given) >= _HUGE
            value = from_double(np.float64(_HUGE if is_huge_int else given), kind)
            fits = math.isfinite(value) or (isinstance(given, float) and not math.isfinite(given))
        else:
            is_whole = isinstance(given, int) or given.is_integer()
            fits = is_whole and (given in (0, 1) if kind is BOOL else kind.holds(int(given)))
            value = kind.dtype.type(int(given) if fits else 0)
        if not fits:
            self._refuse(parameter, f"cannot hold {given}")
        return bytes(value.tobytes())


def _without_complex(array: Any) -> Any:
    """Views a complex array as the structs that C++ has for it. Other arrays stay as they are."""
    if isinstance(array, np.ndarray) and array.dtype == np.complex64:
        return array.view([("real", np.float32), ("imag", np.float32)])
    return array


def _is_laid_out_like(a: Type, b: Type) -> bool:
    return a.size == b.size and list(leaves(a)) == list(leaves(b))


def _describe(value: object) -> str:
    if value is None:
        return "None"
    return "an array" if is_array(value) else f"a {type(value).__name__}"
