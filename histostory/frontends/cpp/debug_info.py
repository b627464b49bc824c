"""What Clang's debug information says of the source: names, types with their signs, and lines."""

import re
from collections.abc import Iterator
from functools import cache, cached_property

from histostory.errors import Position
from histostory.frontends.cpp.llvm import Module, unescape
from histostory.frontends.cpp.source import PreprocessedFile
from histostory.ir import types
from histostory.ir.nodes import UNROLL_FULLY, Variable
from histostory.ir.types import POINTER, ArrayOf, Field, Record, Scalar, Type

_ENTRY = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')
_BY_NAME: dict[str, Type] = {
    "bool": types.BOOL,
    "_Float16": types.FLOAT16,
    "__bf16": types.BFLOAT16,
    "float": types.FLOAT32,
    "double": types.FLOAT64,
    "long double": types.FLOAT64,
    # The prelude's stand-ins for types that Clang lacks.
    "__hs_e4m3": types.FLOAT8_E4M3,
    "__hs_e5m2": types.FLOAT8_E5M2,
    "half2": types.HALF2,
    "bfloat16x2_t": types.BFLOAT16X2,
}
_QUALIFIERS = {"const_type": "const", "volatile_type": "volatile", "restrict_type": ""}
_POINTERS = {"pointer_type": "*", "reference_type": "&", "rvalue_reference_type": "&&"}
_RECORDS = "structure_type", "class_type", "union_type"
# Users write these names for Clang's types.
_SPELLINGS = {"_Float16": "half", "__bf16": "bfloat16_t"}


class DebugInfo:
    """The metadata of one module. A `key` is a node's number, such as `!12`, or `null`."""

    def __init__(self, module: Module, source: PreprocessedFile) -> None:
        self._metadata = module.metadata
        self._source = source
        self.node = cache(self._node)
        self.type = cache(self._type)
        self.position = cache(self._position)
        self.record_like = cache(self._record_like)

    def _node(self, key: str) -> dict[str, str]:
        """Returns a node's fields, such as `name` and `line`. An unknown key has none."""
        return {
            name: unescape(value).decode("utf-8", "replace") if value[:1] == '"' else value
            for name, value in _ENTRY.findall(self._metadata.get(key, ""))
        }

    def listed(self, key: str) -> list[str]:
        """Returns the keys in a node that is a list."""
        return re.findall(r"!\d+|null", self._metadata.get(key, ""))

    def _type(self, key: str) -> "SourceType":
        return SourceType(self, key)

    def _file(self, key: str) -> str:
        node = self.node(key)
        file = node.get("file") or self.node(node.get("scope", "")).get("file", "")
        return self.node(file).get("filename", "")

    def _position(self, key: str) -> Position | None:
        """Returns the line of a location, a function or a variable, or None if it has none."""
        line = int(self.node(key).get("line", 0))
        return self._source.position(self._file(key), line) if line else None

    def prelude_header(self, key: str) -> str:
        return self._source.prelude_header(self._file(key))

    def name(self, key: str) -> str:
        """Returns a function's name, without its template arguments."""
        name = self.node(key).get("name", "")
        return name if name.startswith("operator") else name.partition("<")[0]

    def signature(self, function: str) -> list["SourceType"]:
        """Returns the result's type, and then those of the parameters."""
        listed = self.node(self.node(function).get("type", "")).get("types", "")
        return [self.type(each) for each in self.listed(listed) or ["null"]]

    def parameter_names(self, function: str) -> dict[int, str]:
        """Returns the names by the parameters' numbers, which start at 1."""
        pattern = re.compile(rf"!DILocalVariable\(.*arg: (\d+), scope: {function},")
        names = {}
        for key, text in self._metadata.items():
            if match := pattern.match(text):
                names[int(match[1])] = self.node(key).get("name", "")
        return names

    def type_of(self, variable: str) -> "SourceType":
        return self.type(self.node(variable).get("type", "null"))

    def variable(self, key: str, where: Position) -> Variable:
        kind = self.type_of(key)
        name = self.node(key).get("name", "")
        return Variable(name, kind.written, kind.ir_type, where, self.scopes(key))

    def scopes(self, key: str) -> tuple[str, ...]:
        """Returns the lexical scopes around a variable or a location, from its function inwards."""
        scope = self.node(key).get("scope", "")
        blocks = []
        while "DILexicalBlock" in self._metadata.get(scope, ""):
            blocks.append(scope)
            scope = self.node(scope)["scope"]
        return scope, *reversed(blocks)

    def unroll_factor(self, loop: str) -> int | None:
        hints = " ".join(self._metadata[each] for each in self.listed(loop))
        if count := re.search(r'unroll\.count", i32 (\d+)', hints):
            return int(count[1])
        if "unroll.disable" in hints:
            return 1
        return UNROLL_FULLY if re.search(r"unroll\.(enable|full)", hints) else None

    @cached_property
    def _records(self) -> dict[str, list[str]]:
        """The keys of all structs, classes and unions, by name without template arguments."""
        records: dict[str, list[str]] = {}
        pattern = re.compile(r'tag: DW_TAG_(?:structure|class|union)_type, name: "([^"<]*)')
        for key, text in self._metadata.items():
            if name := pattern.search(text):
                records.setdefault(name[1], []).append(key)
        return records

    def _record_like(self, layout: Type) -> "SourceType | None":
        """Returns a class of the source that has the name and the layout of an LLVM struct."""
        named = self._records.get(layout.name, []) if isinstance(layout, Record) else []
        matches = [each for each in map(self.type, named) if each.size == layout.size]
        if len(matches) > 1:  # instances of one template
            scalars = _scalar_layout(layout)
            matches = [each for each in matches if _scalar_layout(each.ir_type) <= scalars]
        return matches[0] if matches else None


class SourceType:
    """A C++ type. Unlike an LLVM type, it has a sign, names for its fields, and a pointee."""

    def __init__(self, info: DebugInfo, key: str) -> None:
        self._info = info
        self._node = info.node(key)
        self._tag = self._node.get("tag", "").removeprefix("DW_TAG_")
        self.is_void = key == "null"

    @property
    def _base(self) -> "SourceType":
        return self._info.type(self._node.get("baseType", "null"))

    @cached_property
    def plain(self) -> "SourceType":
        """The type without its typedefs, `const` and `volatile`."""
        return self._base.plain if self._tag in ("typedef", *_QUALIFIERS) else self

    @property
    def is_const(self) -> bool:
        if self._tag in ("typedef", "array_type", "restrict_type"):
            return self._base.is_const
        return self._tag == "const_type" and self._base._tag != "volatile_type"

    @property
    def is_reference(self) -> bool:
        return self.plain._tag in ("reference_type", "rvalue_reference_type")

    @property
    def is_record(self) -> bool:
        return self.plain._tag in _RECORDS

    @property
    def is_array(self) -> bool:
        return self.plain._tag == "array_type"

    @property
    def size(self) -> int:
        return self.ir_type.size

    @cached_property
    def written(self) -> str:
        """The type as C++ spells it, for messages."""
        node = self._node
        if self._tag in _QUALIFIERS:
            word = _QUALIFIERS[self._tag]
            inner = self._base.written
            return (f"{inner} {word}" if inner.endswith("*") else f"{word} {inner}").strip()
        if self._tag in _POINTERS:
            return self._base.written + _POINTERS[self._tag]
        if self._tag == "array_type":
            return self._base.written + "".join(f"[{n or ''}]" for n in self._shape)
        if self.is_void:
            return "void"
        name = node.get("name", "function" if "types" in node else "struct")
        return re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], word[0]), name)

    @cached_property
    def _shape(self) -> list[int]:
        counts = (self._info.node(each).get("count", "") for each in self._elements)
        return [int(count) if count.isdecimal() else 0 for count in counts]

    @property
    def _elements(self) -> list[str]:
        return self._info.listed(self._node.get("elements", ""))

    @property
    def pointee(self) -> "SourceType | None":
        """What a pointer or a reference leads to, unless that is void."""
        target = self.plain._base if self.plain._tag in _POINTERS else None
        return None if target is None or target.plain.is_void else target

    @property
    def template_argument(self) -> "SourceType | None":
        """The first argument of a class template's instance. It is assumed to be a type."""
        listed = self._info.listed(self.plain._node.get("templateParams", ""))
        return self._info.type_of(listed[0]) if listed else None

    @cached_property
    def element(self) -> "SourceType":
        """An array's element type. If the array has several dimensions, that is an array again."""
        plain = self.plain
        if len(plain._shape) == 1:
            return plain._base
        row = SourceType(self._info, "")  # the metadata has no node for a row
        row._node = plain._node
        row._tag = plain._tag
        row._shape = plain._shape[1:]
        return row

    @property
    def _member_nodes(self) -> list[dict[str, str]]:
        return [self._info.node(each) for each in self.plain._elements] if self.is_record else []

    @cached_property
    def members(self) -> list[tuple[str, "SourceType", int]]:
        """The fields with their offsets. A base class has no name, and bit fields are left out."""
        members = []
        for node in self._member_nodes:
            flags = node.get("flags", "")
            offset = int(node.get("offset", 0)) // 8
            if node.get("tag") == "DW_TAG_inheritance":
                members.append(("", self._info.type(node["baseType"]), offset))
            elif node.get("tag") == "DW_TAG_member" and not re.search("Static|BitField", flags):
                name = node.get("name", f"({offset})")
                members.append((name, self._info.type(node["baseType"]), offset))
        return members

    def fields(self, start: int = 0) -> Iterator[tuple[str, "SourceType", int]]:
        """Yields the `members`, with each base class replaced by its fields."""
        for name, kind, offset in self.members:
            if name:
                yield name, kind, start + offset
            else:
                yield from kind.fields(start + offset)

    def bit_fields(self, start: int = 0) -> Iterator[tuple[str, "SourceType", range]]:
        """Yields each bit field with its bits, counted from the record's start."""
        for node in self._member_nodes:
            first = start + int(node.get("offset", 0))
            if "BitField" in node.get("flags", "") and "name" in node:
                kind = self._info.type(node["baseType"])
                yield node["name"], kind, range(first, first + int(node["size"]))
            elif node.get("tag") == "DW_TAG_inheritance":
                yield from self._info.type(node["baseType"]).bit_fields(first)

    @cached_property
    def is_virtual(self) -> bool:
        """Whether it has a virtual function or a virtual base."""
        if self.is_array:
            return self.element.is_virtual
        return "vtableHolder" in self.plain._node or any(k.is_virtual for _, k, _ in self.members)

    @cached_property
    def ir_type(self) -> Type:
        """The type that stands for it in our IR."""
        if self.plain is not self:
            return self.plain.ir_type
        node = self._node
        size = int(node.get("size", 0)) // 8
        if known := _BY_NAME.get(node.get("name", "")):
            return known
        if self._tag == "enumeration_type":
            return self._base.ir_type
        if self._tag == "array_type":
            return ArrayOf(self.element.ir_type, self._shape[0])
        if self.is_record:
            return self._record(size)
        if "encoding" in node and size <= 8:
            is_signed = node["encoding"].startswith("DW_ATE_signed")
            return types.integer(size, is_signed)
        if self._tag == "ptr_to_member_type" and size == 8:  # the field's offset
            return types.INT64
        return Record(self.written, (), size, 8) if size > 8 else POINTER

    def _record(self, size: int) -> Record:
        fields = tuple(Field(name, kind.ir_type, offset) for name, kind, offset in self.fields())
        alignment = self._alignment(fields, size)
        # Each byte of the bit fields becomes a field, which is named after the first one in it.
        for name, _, bits in self.bit_fields():
            taken = {each.offset for each in fields}
            offsets = (n for n in range(bits[0] // 8, bits[-1] // 8 + 1) if n not in taken)
            fields += tuple(Field(f"{name} (byte {n})", types.UINT8, n) for n in offsets)
        return Record(self.written, fields, size, alignment)

    def _alignment(self, fields: tuple[Field, ...], size: int) -> int:
        """Infers a record's alignment. The metadata has it only where the source asks for one."""
        parts = [(each.type, each.offset) for each in fields]
        parts += [(kind.ir_type, 0) for _, kind, offset in self.members if not offset]
        parts += [(kind.ir_type, 0) for _, kind, _ in self.bit_fields()]
        alignment = max((kind.alignment for kind, _ in parts), default=1)
        if size % alignment or any(offset % kind.alignment for kind, offset in parts):
            alignment = 1  # it is packed
        requested = (int(node.get("align", 8)) // 8 for node in (self._node, *self._member_nodes))
        return max(alignment, *requested)

    def part_like(self, layout: Type) -> "SourceType | None":
        """Returns the type itself, or the first part at its offset 0, that matches an LLVM type."""
        if self.size == layout.size and _is_same_sort(self.ir_type, layout):
            return self
        if self.is_array:
            return self.element.part_like(layout)
        return self.member_at(0, layout)

    def member_at(self, offset: int, layout: Type) -> "SourceType | None":
        parts = (kind.part_like(layout) for _, kind, start in self.members if start == offset)
        return next(filter(None, parts), None)


def _scalar_layout(kind: Type) -> set[tuple[int, int, bool]]:
    return {(offset, leaf.size, leaf.is_float) for offset, leaf in types.leaves(kind)}


def _is_same_sort(kind: Type, layout: Type) -> bool:
    """Whether LLVM could use `layout` for this type, if their sizes are equal."""
    if not isinstance(kind, Scalar) or not isinstance(layout, Scalar):
        return type(kind) is type(layout)
    is_stored_as_integer = kind.is_integer or kind is types.BOOL or kind in types.FLOAT8
    return is_stored_as_integer if layout.is_integer else kind is layout
