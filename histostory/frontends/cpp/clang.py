"""libclang's cursors and types, with only what lowering needs.

The `clang.cindex` package parses. Its cursors lack several calls, raise on `_Float16`, and are
slow for whole functions, so they are read through libclang's C interface here.
"""

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_longlong, c_uint, c_void_p
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from clang import cindex


class K(IntEnum):
    """Kinds of cursor."""

    UNEXPOSED_DECL = 1
    STRUCT = 2
    UNION = 3
    CLASS = 4
    ENUM = 5
    FIELD = 6
    ENUMERATOR = 7
    FUNCTION = 8
    VARIABLE = 9
    PARAMETER = 10
    METHOD = 21
    NAMESPACE = 22
    LINKAGE = 23
    CONSTRUCTOR = 24
    DESTRUCTOR = 25
    CONVERSION = 26
    TYPE_PARAMETER = 27
    NUMBER_PARAMETER = 28
    FUNCTION_TEMPLATE = 30
    CLASS_TEMPLATE = 31
    TYPE_REF = 43
    BASE = 44
    TEMPLATE_REF = 45
    FIELD_REF = 47
    CAPTURE = 50
    IMPLICIT = 100
    NAME = 101
    MEMBER = 102
    CALL = 103
    INTEGER = 106
    FLOAT = 107
    STRING = 109
    CHARACTER = 110
    PARENTHESES = 111
    UNARY = 112
    SUBSCRIPT = 113
    BINARY = 114
    COMPOUND_ASSIGNMENT = 115
    CONDITIONAL = 116
    C_CAST = 117
    COMPOUND_LITERAL = 118
    LIST = 119
    GNU_NULL = 123
    STATIC_CAST = 124
    REINTERPRET_CAST = 126
    CONST_CAST = 127
    FUNCTIONAL_CAST = 128
    BOOLEAN = 130
    NULLPTR = 131
    THIS = 132
    SIZEOF = 136
    SIZEOF_PACK = 143
    LAMBDA = 144
    ATTRIBUTED = 200
    BLOCK = 202
    CASE = 203
    DEFAULT = 204
    IF = 205
    SWITCH = 206
    WHILE = 207
    DO = 208
    FOR = 209
    CONTINUE = 212
    BREAK = 213
    RETURN = 214
    RANGE_FOR = 225
    EMPTY = 230
    DECLARATIONS = 231
    BIT_CAST = 280
    ANNOTATION = 406
    GLOBAL = 414


class T(IntEnum):
    """Kinds of type."""

    VOID = 2
    NULLPTR = 22
    POINTER = 101
    LVALUE_REFERENCE = 103
    RVALUE_REFERENCE = 104
    RECORD = 105
    ENUM = 106
    FUNCTION = 111
    ARRAY = 112
    UNSIZED_ARRAY = 114


class _Cursor(ctypes.Structure):
    _fields_ = ("kind", c_int), ("extra", c_int), ("data", c_void_p * 3)


class _Type(ctypes.Structure):
    _fields_ = ("kind", c_int), ("data", c_void_p * 2)


class _String(ctypes.Structure):
    _fields_ = ("data", c_void_p), ("flags", c_uint)


class _Location(ctypes.Structure):
    _fields_ = ("data", c_void_p * 2), ("number", c_uint)


class _Range(ctypes.Structure):
    _fields_ = ("data", c_void_p * 2), ("ends", c_uint * 2)


_ChildVisitor = ctypes.CFUNCTYPE(c_int, _Cursor, _Cursor, ctypes.py_object)
_FieldVisitor = ctypes.CFUNCTYPE(c_int, _Cursor, ctypes.py_object)
_SIGNATURES: list[tuple[Any, list[Any], str]] = [
    (_Cursor, [c_void_p], "getTranslationUnitCursor"),
    (_Cursor, [_Cursor], "getCursorReferenced getCursorDefinition getCursorSemanticParent"),
    (_Cursor, [_Cursor], "getSpecializedCursorTemplate Cursor_getVarDeclInitializer"),
    (_Cursor, [_Cursor], "getCanonicalCursor"),
    (_Cursor, [_Cursor, c_uint], "Cursor_getArgument"),
    (ctypes.c_longlong, [_Cursor, c_uint], "Cursor_getTemplateArgumentValue"),
    (_Cursor, [_Type], "getTypeDeclaration"),
    (_Type, [_Cursor], "getCursorType getCursorResultType getEnumDeclIntegerType"),
    (_Type, [_Type], "getCanonicalType getUnqualifiedType getPointeeType getArrayElementType"),
    (_String, [_Cursor], "getCursorSpelling getCursorUSR"),
    (_String, [_Cursor, c_void_p], "getCursorPrettyPrinted"),
    (_String, [_Type], "getTypeSpelling"),
    (_String, [c_int], "getBinaryOperatorKindSpelling getCursorKindSpelling"),
    (_String, [c_void_p], "getFileName"),
    (c_char_p, [_String], "getCString"),
    (None, [_String], "disposeString"),
    (c_int, [_Cursor], "Cursor_getNumArguments Cursor_getStorageClass Cursor_isBitField"),
    (c_int, [_Cursor], "getCursorBinaryOperatorKind getCursorUnaryOperatorKind"),
    (c_int, [_Cursor], "isInvalidDeclaration CXXMethod_isStatic CXXMethod_isDefaulted"),
    (c_int, [_Cursor], "CXXMethod_isVirtual CXXConstructor_isDefaultConstructor"),
    (c_int, [_Cursor], "CXXConstructor_isCopyConstructor CXXMethod_isCopyAssignmentOperator"),
    (c_int, [_Cursor], "Cursor_hasVarDeclGlobalStorage getCursorTLSKind"),
    (c_int, [_Type], "isConstQualifiedType isVolatileQualifiedType"),
    (c_longlong, [_Type], "Type_getSizeOf Type_getAlignOf getArraySize"),
    (c_longlong, [_Cursor], "Cursor_getOffsetOfField"),
    (c_void_p, [_Cursor], "Cursor_Evaluate"),
    (c_int, [c_void_p], "EvalResult_getKind EvalResult_isUnsignedInt"),
    (c_longlong, [c_void_p], "EvalResult_getAsLongLong"),
    (ctypes.c_ulonglong, [c_void_p], "EvalResult_getAsUnsigned"),
    (c_double, [c_void_p], "EvalResult_getAsDouble"),
    (None, [c_void_p], "EvalResult_dispose"),
    (_Location, [_Cursor], "getCursorLocation"),
    (_Range, [_Cursor], "getCursorExtent"),
    (_Location, [_Range], "getRangeStart getRangeEnd"),
    (None, [_Location, POINTER(c_void_p), *[POINTER(c_uint)] * 3], "getExpansionLocation"),
    (c_uint, [_Cursor, _ChildVisitor, ctypes.py_object], "visitChildren"),
    (c_uint, [_Type, _FieldVisitor, ctypes.py_object], "Type_visitFields"),
]


class _Library:
    def __init__(self) -> None:
        library = ctypes.CDLL(cindex.conf.get_filename())
        for result, arguments, names in _SIGNATURES:
            for name in names.split():
                function = getattr(library, f"clang_{name}")
                function.restype, function.argtypes = result, arguments
                setattr(self, name, function)


_lib: Any = _Library()
_CONTINUE, _EXTERN, _INTEGER, _FLOAT = 1, 2, 1, 2
_PASSING_ON = K.IMPLICIT, K.PARENTHESES, K.UNARY, K.BINARY, K.COMPOUND_ASSIGNMENT, K.CONDITIONAL
_UNARY = None, "x++", "x--", "++x", "--x", "&", "*", "+", "-", "~", "!"


def _collect(cursor: _Cursor, *rest: Any) -> int:
    rest[-1].append(cursor)
    return _CONTINUE


_collect_child, _collect_field = _ChildVisitor(_collect), _FieldVisitor(_collect)


def _text(string: _String) -> str:
    data: bytes = _lib.getCString(string) or b""
    _lib.disposeString(string)
    return data.decode("utf-8", "replace")


class Place(NamedTuple):
    """In a file. What a macro makes is where the macro is used."""

    file: str
    line: int
    offset: int


class Tree:
    """One parse. Its nodes are valid for as long as it lives."""

    def __init__(self, unit: cindex.TranslationUnit) -> None:
        self.unit = unit
        self._files: dict[int | None, str] = {}
        self._types: dict[int | None, CType] = {}
        self._declarations: dict[tuple[int, int | None], Node] = {}
        self.root = Node(self, _lib.getTranslationUnitCursor(unit.obj))

    def node(self, cursor: _Cursor) -> "Node | None":
        """A declaration is always the same object, so it can be a key."""
        if 70 <= cursor.kind < 74:  # invalid or null
            return None
        if cursor.kind >= K.TYPE_REF - 3:
            return Node(self, cursor)
        if (key := (cursor.kind, cursor.data[0])) not in self._declarations:
            self._declarations[key] = Node(self, cursor)
        return self._declarations[key]

    def type(self, given: _Type) -> "CType":
        if given.data[0] not in self._types:
            canonical = _lib.getCanonicalType(given)
            known = self._types.setdefault(canonical.data[0], CType(self, canonical))
            self._types[given.data[0]] = known
        return self._types[given.data[0]]

    def place(self, location: _Location) -> Place:
        file, line, offset = c_void_p(), c_uint(), c_uint()
        _lib.getExpansionLocation(location, byref(file), byref(line), None, byref(offset))
        if file.value not in self._files:
            self._files[file.value] = _text(_lib.getFileName(file))
        return Place(self._files[file.value], line.value, offset.value)


class CType:
    """A canonical type: equal types of one tree are the same object."""

    def __init__(self, tree: Tree, raw: _Type) -> None:
        self.tree, self._raw, self.kind = tree, raw, raw.kind
        self.is_reference = raw.kind in (T.LVALUE_REFERENCE, T.RVALUE_REFERENCE)
        self.is_array = raw.kind in (T.ARRAY, T.UNSIZED_ARRAY)

    @cached_property
    def is_const(self) -> bool:
        return bool(_lib.isConstQualifiedType(self._raw))

    @cached_property
    def is_volatile(self) -> bool:
        return bool(_lib.isVolatileQualifiedType(self._raw))

    @cached_property
    def plain(self) -> "CType":
        """Without const and volatile."""
        return self.tree.type(_lib.getUnqualifiedType(self._raw))

    @cached_property
    def inner(self) -> "CType":
        """What it points to, refers to or is an array of."""
        get = _lib.getArrayElementType if self.is_array else _lib.getPointeeType
        return self.tree.type(get(self._raw))

    @cached_property
    def decayed(self) -> "CType":
        return _Decayed(self)

    @cached_property
    def declaration(self) -> "Node":
        return self.tree.node(_lib.getTypeDeclaration(self._raw)) or self.tree.root

    @cached_property
    def fields(self) -> list["Node"]:
        _lib.Type_visitFields(self._raw, _collect_field, cursors := list[_Cursor]())
        return [node for cursor in cursors if (node := self.tree.node(cursor))]

    @property
    def size(self) -> int:
        """Negative if it has none."""
        return int(_lib.Type_getSizeOf(self._raw))

    @property
    def alignment(self) -> int:
        return int(_lib.Type_getAlignOf(self._raw))

    @property
    def length(self) -> int:
        return int(_lib.getArraySize(self._raw))

    def __str__(self) -> str:
        return _text(_lib.getTypeSpelling(self._raw)).replace("(anonymous namespace)::", "")


class _Decayed(CType):
    """The pointer that a parameter written as an array is. libclang shows it as the array."""

    def __init__(self, array: CType) -> None:
        self.tree, self.kind, self.is_reference, self.is_array = array.tree, T.POINTER, False, False
        self.inner, self.plain, self.is_const, self.is_volatile = array.inner, self, False, False

    def __str__(self) -> str:
        return f"{self.inner} *"


class Node:
    def __init__(self, tree: Tree, cursor: _Cursor) -> None:
        self.tree, self._cursor, self.kind = tree, cursor, cursor.kind

    def has(self, question: str) -> bool:
        """The answer of `clang_<question>`."""
        return bool(getattr(_lib, question)(self._cursor))

    def _related(self, getter: Any) -> "Node | None":
        return self.tree.node(getter(self._cursor))

    @cached_property
    def children(self) -> list["Node"]:
        _lib.visitChildren(self._cursor, _collect_child, cursors := list[_Cursor]())
        return [node for cursor in cursors if (node := self.tree.node(cursor))]

    @property
    def is_expression(self) -> bool:
        return bool(K.IMPLICIT <= self.kind < K.ATTRIBUTED or self.kind == K.BIT_CAST)

    @cached_property
    def operands(self) -> list["Node"]:
        return [child for child in self.children if child.is_expression]

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)

    @cached_property
    def type(self) -> CType:
        kind = self.tree.type(_lib.getCursorType(self._cursor))
        return kind.decayed if kind.is_array and self._has_decayed() else kind

    def _has_decayed(self) -> bool:
        sources = [self.referenced] if self.kind == K.NAME else []
        if self.kind == K.VARIABLE:
            sources = [self.initializer]
        elif self.kind in _PASSING_ON and (self.kind != K.UNARY or self.operator != "*"):
            sources += self.operands
        return self.kind == K.PARAMETER or any(isinstance(s and s.type, _Decayed) for s in sources)

    @cached_property
    def result_type(self) -> CType:
        return self.tree.type(_lib.getCursorResultType(self._cursor))

    @property
    def underlying_type(self) -> CType:
        return self.tree.type(_lib.getEnumDeclIntegerType(self._cursor))

    @cached_property
    def name(self) -> str:
        return _text(_lib.getCursorSpelling(self._cursor))

    @property
    def usr(self) -> str:
        """What names a declaration in any file."""
        return _text(_lib.getCursorUSR(self._cursor))

    @property
    def printed(self) -> str:
        """With macros expanded, and a template's arguments filled in."""
        return _text(_lib.getCursorPrettyPrinted(self._cursor, None))

    @property
    def kind_name(self) -> str:
        return _text(_lib.getCursorKindSpelling(self.kind))

    @cached_property
    def referenced(self) -> "Node | None":
        return self._related(_lib.getCursorReferenced)

    @cached_property
    def definition(self) -> "Node | None":
        return self._related(_lib.getCursorDefinition)

    @property
    def first_declaration(self) -> "Node":
        return self._related(_lib.getCanonicalCursor) or self

    @property
    def parent(self) -> "Node":
        return self._related(_lib.getCursorSemanticParent) or self.tree.root

    @property
    def template(self) -> "Node | None":
        """That it was instantiated from."""
        return self._related(_lib.getSpecializedCursorTemplate)

    @property
    def template_numbers(self) -> dict[str, int]:
        """The integers among an instance's template arguments, by name."""
        children = self.template.children if self.template else []
        parameters = (c for c in children if c.kind in (K.TYPE_PARAMETER, K.NUMBER_PARAMETER))
        return {
            each.name: _lib.Cursor_getTemplateArgumentValue(self._cursor, index)
            for index, each in enumerate(parameters)
            if each.kind == K.NUMBER_PARAMETER
        }

    @cached_property
    def initializer(self) -> "Node | None":
        return self._related(_lib.Cursor_getVarDeclInitializer)

    @cached_property
    def arguments(self) -> list["Node"]:
        """Of a call, or the parameters of a function."""
        count = _lib.Cursor_getNumArguments(self._cursor)
        found = (self.tree.node(_lib.Cursor_getArgument(self._cursor, n)) for n in range(count))
        return [node for node in found if node]

    @cached_property
    def annotations(self) -> list[str]:
        return [child.name for child in self.children if child.kind == K.ANNOTATION]

    @property
    def is_extern(self) -> bool:
        return bool(_lib.Cursor_getStorageClass(self._cursor) == _EXTERN)

    @property
    def field_offset(self) -> int:
        return int(_lib.Cursor_getOffsetOfField(self._cursor)) // 8

    @property
    def operator(self) -> str:
        if self.kind == K.UNARY:
            kind = _lib.getCursorUnaryOperatorKind(self._cursor)
            return str(_UNARY[kind]) if kind < len(_UNARY) else "an extension"
        kind = _lib.getCursorBinaryOperatorKind(self._cursor)
        return _text(_lib.getBinaryOperatorKindSpelling(kind))

    def evaluate(self) -> int | float | None:
        """A constant expression's value. It ignores side effects, so ask only where none are."""
        if not (result := _lib.Cursor_Evaluate(self._cursor)):
            return None
        kind, value = _lib.EvalResult_getKind(result), None
        if kind == _FLOAT:
            value = _lib.EvalResult_getAsDouble(result)
        elif kind == _INTEGER and _lib.EvalResult_isUnsignedInt(result):
            value = _lib.EvalResult_getAsUnsigned(result)
        elif kind == _INTEGER:
            value = _lib.EvalResult_getAsLongLong(result)
        _lib.EvalResult_dispose(result)
        return value

    @cached_property
    def place(self) -> Place:
        return self.tree.place(_lib.getCursorLocation(self._cursor))

    @property
    def token(self) -> int:
        """Tells apart the tokens that one use of a macro makes, which `place` does not."""
        return int(_lib.getCursorLocation(self._cursor).number)

    @cached_property
    def extent(self) -> tuple[Place, Place]:
        extent = _lib.getCursorExtent(self._cursor)
        return self.tree.place(_lib.getRangeStart(extent)), self.tree.place(
            _lib.getRangeEnd(extent)
        )
