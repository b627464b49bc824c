"""C++'s types as the IR's, and what a class does that its layout does not show."""

from collections.abc import Callable
from typing import NoReturn

from histostory.frontends.cpp.clang import CType, K, Node, T
from histostory.frontends.cpp.closures import Closure, is_closure, lay_out_closure
from histostory.ir import types
from histostory.ir.types import POINTER, ArrayOf, Field, Record, Scalar, Type

_BUILT_IN: dict[str, Type] = {
    "bool": types.BOOL,
    **dict.fromkeys(("char", "signed char"), types.INT8),
    "unsigned char": types.UINT8,
    "short": types.INT16,
    **dict.fromkeys(("unsigned short", "char16_t"), types.UINT16),
    **dict.fromkeys(("int", "wchar_t"), types.INT32),
    **dict.fromkeys(("unsigned int", "char32_t"), types.UINT32),
    **dict.fromkeys(("long", "long long"), types.INT64),
    **dict.fromkeys(("unsigned long", "unsigned long long"), types.UINT64),
    "_Float16": types.FLOAT16,
    "__bf16": types.BFLOAT16,
    "float": types.FLOAT32,
    "double": types.FLOAT64,
    # The prelude's stand-ins for types that clang lacks.
    "__hs_e4m3": types.FLOAT8_E4M3,
    "__hs_e5m2": types.FLOAT8_E5M2,
    "half2": types.HALF2,
    "bfloat16x2_t": types.BFLOAT16X2,
}
_LARGEST = 256 << 20
REFUSED = "refuse:"  # starts an annotation that says why the prelude only declares something


def members(kind: CType) -> list[Node]:
    """Those of a template's instance are the template's own, since libclang shows no others."""
    declaration = kind.declaration.definition or kind.declaration
    if any(each.kind < K.TYPE_REF for each in declaration.children):
        return declaration.children
    pattern = declaration.template
    return (pattern.definition or pattern).children if pattern else declaration.children


def has_pointer(kind: Type) -> bool:
    element = types.dimensions(kind)[1]
    fields = element.fields if isinstance(element, Record) else ()
    return element is POINTER or any(has_pointer(field.type) for field in fields)


def field_name(field: Node) -> str:
    """An anonymous struct or union has a name that nobody can write."""
    return field.name if field.name.isidentifier() else f"({field.field_offset})"


def find_field(record: Record, name: str) -> Field | None:
    for field in record.fields:
        if field.name == name:
            return field
        if field.name.startswith("(") and isinstance(field.type, Record):
            if inner := find_field(field.type, name):
                return inner._replace(offset=field.offset + inner.offset)
    return None


class Types:
    def __init__(
        self, fail: Callable[..., NoReturn], require_whole: Callable[[Node], None]
    ) -> None:
        self._fail, self._require_whole = fail, require_whole
        self._known: dict[CType, Type] = {}
        self._closures: dict[CType, Closure | None] = {}

    def of(self, kind: CType) -> Type:
        """A reference is held as a pointer."""
        if (kind := kind.plain) not in self._known:
            self._known[kind] = self._convert(kind)
        return self._known[kind]

    def scalar(self, kind: CType) -> Scalar:
        if not isinstance(found := self.of(kind), Scalar):
            self._fail(f"a `{kind}` is not supported where a number is needed")
        return found

    def held(self, kind: CType) -> Type:
        """The type of something in memory."""
        if types.dimensions(found := self.of(kind))[1] is types.FLOAT64:
            self._fail("`double` is not supported: Ascend has none", "use float, and write 1.0f")
        return found

    def closure(self, kind: CType) -> Closure:
        if (kind := kind.plain) not in self._closures:
            self._closures[kind] = lay_out_closure(kind, self.of)
        return self._closures[kind] or self._fail("this lambda's captures are not supported")

    def _convert(self, kind: CType) -> Type:
        if built_in := _BUILT_IN.get(str(kind)):
            return built_in
        if kind.kind in (T.POINTER, T.NULLPTR) or kind.is_reference:
            if kind.kind != T.NULLPTR and kind.inner.kind == T.FUNCTION:
                remedy = "pass the function as a template argument, or use a lambda"
                self._fail("a function pointer is not supported", remedy)
            return POINTER
        if kind.is_array and kind.length >= 0:
            if kind.size > _LARGEST:
                self._fail(f"a `{kind}` is not supported: it is above {_LARGEST >> 20} MiB")
            return ArrayOf(self.held(kind.inner), kind.length)
        if kind.kind == T.ENUM:
            self._require_whole(kind.declaration)
            return self.of(kind.declaration.underlying_type)
        if kind.kind == T.RECORD:
            return self.closure(kind).record if is_closure(kind) else self._record(kind)
        self._fail(f"the type `{kind}` is not supported")

    def _record(self, kind: CType) -> Record:
        self._require_whole(kind.declaration)
        name = str(kind)
        for member in members(kind):
            if member.kind == K.ANNOTATION and member.name.startswith(REFUSED):
                self._fail(f"`{name}` is not supported: {member.name.removeprefix(REFUSED)}")
            if member.kind == K.BASE:
                self._fail(f"inheritance is not supported: `{name}` has a base class")
            if member.kind in (K.METHOD, K.DESTRUCTOR) and member.has("CXXMethod_isVirtual"):
                self._fail(f"virtual functions are not supported: `{name}` has one")
            if member.kind == K.DESTRUCTOR and any(
                c.kind == K.BLOCK and c.children for c in member.children
            ):
                self._fail(f"a destructor that does something is not supported: `{name}` has one")
        if kind.size < 0:
            self._fail(f"the type `{name}` is incomplete")
        for field in kind.fields:
            if field.has("Cursor_isBitField"):
                self._fail(f"bit fields are not supported: `{name}` has `{field.name}`")
        fields = tuple(Field(field_name(f), self.held(f.type), f.field_offset) for f in kind.fields)
        if any(
            field.offset % field.type.alignment or field.type.alignment > kind.alignment
            for field in fields
        ):
            self._fail(f"a packed struct is not supported: `{name}` has a misaligned field")
        return Record(name, fields, kind.size, kind.alignment)

    def require_bitwise_copy(self, kind: CType, of_whole: bool = False) -> None:
        """Clang does not show how a copy that it wrote itself treats the fields."""
        while kind.is_array:
            kind = kind.inner
        if kind.kind != T.RECORD:
            return
        for member in [] if of_whole else members(kind):
            copies = "CXXConstructor_isCopyConstructor", "CXXMethod_isCopyAssignmentOperator"
            if any(map(member.has, copies)) and any(c.kind == K.BLOCK for c in member.children):
                if not member.has("CXXMethod_isDefaulted"):
                    self._fail(
                        f"copying what holds a `{kind}`, which has its own copy, is not supported"
                    )
        for field in kind.fields:
            self.require_bitwise_copy(field.type)
