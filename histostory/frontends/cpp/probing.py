"""How a probe shows a C++ variable, by its type in the source."""

import re
from typing import TypeGuard

from histostory.frontends.cpp.debug_info import SourceType
from histostory.ir.builder import Builder
from histostory.ir.nodes import Allocation, Operand
from histostory.ir.opcodes import Space
from histostory.ir.probes import Fields, Form, InMemory, Items, Lanes, ProbeBuilder
from histostory.ir.types import INT64, POINTER, UINT32, Scalar

# These types hold only the simulator's bookkeeping, so they are not shown.
_OPAQUE = re.compile(r"(TPipe|TQue\w*|TBuf\w*|LocalMemAllocator|\w*UnAlignReg\w*|AddrReg)\b")
_LARGEST = 4096  # bytes of a variable, beyond which it is left out


class CppProbe(ProbeBuilder):
    """Each method adds a variable's operands and returns its form, or None if it is not shown."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._offset = builder.offset

    def add_promoted(self, name: str, value: Operand, kind: SourceType) -> Form | None:
        """Adds a variable by its value. A reference, and `this`, show what they point to."""
        if (kind.is_reference or name == "this") and kind.pointee:
            return self._add_object(value, kind.pointee)
        return self.value(value) if isinstance(value.type, Scalar) else None

    def add_in_memory(self, name: str, place: Operand, kind: SourceType) -> Form | None:
        if isinstance(place, Allocation) and place.space is Space.UB:
            self.add(place)
            return InMemory(place.holds)
        if kind.is_reference or name == "this":
            return self.add_promoted(name, self.load(place, POINTER), kind)
        return self._add_object(place, kind)

    def _add_object(self, place: Operand, kind: SourceType) -> Form | None:
        name = kind.plain.written
        if _OPAQUE.match(name) or not 0 < kind.size <= _LARGEST:
            return None
        if name.startswith("GlobalTensor<"):
            return self.load_local(place, POINTER)
        element = kind.template_argument
        if name.startswith("LocalTensor<") and element:  # it starts with a pointer and a size
            self.add(self.load(place, POINTER))
            self.add(self.load(self._offset(place, POINTER.size), UINT32))
            return InMemory(element.ir_type, 1, counts_bytes=True)
        if name == "vector_bool":
            self.add(self.load(place, INT64))
            return Lanes(None)
        is_register = name.startswith(("__hs_register<", "RegTensor<")) and kind.size == 8
        if is_register and element:
            self.add(self.load(place, INT64))
            return Lanes(element.ir_type)
        if kind.is_array and kind.element.size:
            places = (self._offset(place, at) for at in range(0, kind.size, kind.element.size))
            items = [self._add_object(each, kind.element) for each in places]
            return None if None in items else Items(list(filter(_is_shown, items)))
        if kind.is_record and not isinstance(kind.ir_type, Scalar):
            fields = {
                field: self._add_object(self._offset(place, offset), field_type)
                for field, field_type, offset in kind.fields()
            }
            return Fields({name: form for name, form in fields.items() if form is not None})
        return self.load_local(place, kind.ir_type)


def _is_shown(form: Form | None) -> TypeGuard[Form]:
    return form is not None
