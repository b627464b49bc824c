"""Lowers expressions. `lower` gives an object where C++ has one, and `value` reads it."""

from collections.abc import Callable

import numpy as np

from histostory.frontends.cpp import arithmetic
from histostory.frontends.cpp.calls import Calls
from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.closures import Capture
from histostory.frontends.cpp.context import Context, Frame, Lvalue, Result
from histostory.frontends.cpp.objects import Objects
from histostory.frontends.cpp.statics import Statics
from histostory.frontends.cpp.syntax import is_constant, unwrapped
from histostory.frontends.cpp.types import find_field
from histostory.ir import nodes
from histostory.ir.nodes import FALSE, NULL, TRUE, Const, Label, Operand
from histostory.ir.numerics import from_double
from histostory.ir.opcodes import Op
from histostory.ir.types import BOOL, INT32, POINTER, Record

_SPECIAL = "hs:special:"
# Clang's names for what is refused, where those are not the language's.
_CONSTRUCTS = {
    "CXXNewExpr": "`new`",
    "CXXDeleteExpr": "`delete`",
    "CXXThrowExpr": "`throw`",
    "CXXTypeidExpr": "`typeid`",
    "CXXDynamicCastExpr": "`dynamic_cast`",
    "StmtExpr": "a statement inside an expression",
    "GotoStmt": "`goto`",
    "IndirectGotoStmt": "`goto`",
    "LabelStmt": "a label for `goto`",
    "GCCAsmStmt": "`asm`",
    "AsmStmt": "`asm`",
    "CXXTryStmt": "`try`",
    "CaseStmt": "a `case` inside another statement",
    "DefaultStmt": "a `default` inside another statement",
}


def unsupported(node: Node) -> str:
    return (
        f"{_CONSTRUCTS.get(node.kind_name, f'this construct ({node.kind_name})')} is not supported"
    )


class Expressions:
    """Those of one function."""

    def __init__(self, context: Context, frame: Frame) -> None:
        self.context, self.frame = context, frame
        self.builder, self.types, self.fail = context.builder, context.types, context.fail
        self.objects = Objects(self)
        self.calls, self.statics = Calls(self), Statics(self)

    def lower(self, node: Node) -> Result:
        if node.kind in _LITERALS:
            return self.constant(node)
        with self.context.at(node):
            if node.kind not in _METHODS:
                self.fail(unsupported(node))
            return _METHODS[node.kind](self, node)

    def value(self, node: Node) -> Operand:
        """An array gives its address, and a record its bytes."""
        if node.kind == K.PARENTHESES:
            return self.value(node.operands[0])
        if node.kind == K.CONDITIONAL and node.type.kind != T.RECORD:
            with self.context.at(node):
                return self._choice(node, self.value)[0]
        return self.read(self.lower(node))

    def read(self, result: Result) -> Operand:
        if result is None:
            self.fail("this expression has no value")
        if not isinstance(result, Lvalue):
            return result
        pointer, kind = result
        if kind.is_array:
            return pointer
        held = (
            self.types.of(kind) if isinstance(pointer, nodes.Allocation) else self.types.held(kind)
        )
        return self.builder.load(
            pointer, held, volatile=kind.is_volatile, copying=kind.kind == T.RECORD
        )

    def write(self, target: Lvalue, value: Operand) -> None:
        pointer, kind = target
        held = (
            self.types.of(kind) if isinstance(pointer, nodes.Allocation) else self.types.held(kind)
        )
        value = arithmetic.convert(self.context, value, held)
        self.builder.store(pointer, value, volatile=kind.is_volatile)

    def lvalue(self, node: Node) -> Lvalue:
        """The object that an expression is, or else a temporary with its value."""
        result = self.lower(unwrapped(node))
        if isinstance(result, Lvalue):
            return result
        self.write(temporary := self.objects.temporary(node.type), self.read(result))
        return temporary

    def condition(self, node: Node) -> Operand:
        return arithmetic.convert(self.context, self.value(node), BOOL)

    def discard(self, node: Node) -> None:
        self.lower(node)

    def constant(self, node: Node) -> Const:
        if (found := self.evaluated(node)) is None:
            self.fail("this expression is not supported")
        return found

    def evaluated(self, node: Node) -> Const | None:
        """The value that clang finds for an expression without side effects."""
        if node.type.kind in (T.RECORD, T.POINTER, T.VOID, T.FUNCTION) or node.type.is_array:
            return None
        if (number := node.evaluate()) is None:
            return None
        kind = self.types.scalar(node.type)
        with np.errstate(all="ignore"):
            return Const.of(
                kind, from_double(np.float64(number), kind) if kind.is_float else number
            )

    # Names and their parts

    def _name(self, node: Node) -> Result:
        declaration = node.referenced
        if declaration in self.frame.variables:
            return self.frame.variables[declaration]
        if declaration and declaration.kind == K.VARIABLE and not node.name and not node.operands:
            if declaration.has("Cursor_hasVarDeclGlobalStorage") or self.frame.closure:
                self.fail("an anonymous union is not supported here", "give it a name")
            # An anonymous union, whose declaration libclang hides.
            local = self.context.local(self.frame, "a union", self.types.of(node.type))
            return self.frame.variables.setdefault(declaration, Lvalue(local, node.type))
        if declaration is None or not node.name:  # a template's parameter, with its argument inside
            return self.evaluated(node) or self.lower(node.operands[-1])
        if node.type.kind == T.FUNCTION:
            self.fail(
                "a function pointer is not supported",
                "pass the function as a template argument, or use a lambda",
            )
        if declaration.kind == K.ENUMERATOR:
            return self.constant(node)
        for note in declaration.annotations:
            if note.startswith(_SPECIAL):
                index = self.context.special(note.removeprefix(_SPECIAL))
                return self.builder.convert(index, self.types.of(node.type))
        return self.variable(declaration, node)

    def variable(self, declaration: Node, use: Node | None = None) -> Lvalue | Const:
        frame = self.frame
        if found := frame.variables.get(declaration):
            return found
        if capture := frame.captures.get(declaration):
            kind = declaration.type.inner if declaration.type.is_reference else declaration.type
            return Lvalue(self._captured(capture), kind)
        if use and use.type.is_const and not use.type.is_volatile:
            if constant := self.evaluated(use):
                return constant
        return self.statics.variable(declaration)

    def _captured(self, capture: Capture) -> Operand:
        assert self.frame.closure
        pointer = self.builder.offset(self.frame.closure, capture.offset)
        return self.builder.load(pointer, POINTER) if capture.by_reference else pointer

    def this(self, node: Node | None = None) -> Operand:
        if capture := self.frame.captures.get(None):
            return self._captured(capture)
        if self.frame.this is None:
            self.fail("`this` is not supported here")
        return self.frame.this

    def owner(self, member: Node) -> Lvalue:
        """The object before a `.` or a `->`."""
        assert member.referenced
        record = member.referenced.parent
        while not record.name.isidentifier() and record.parent.kind in (K.STRUCT, K.CLASS, K.UNION):
            record = record.parent  # out of an anonymous union
        # A template's arguments are operands too, but come after the name.
        bases = [each for each in member.operands[:1] if each.type.kind in (T.RECORD, T.POINTER)]
        if not bases:
            return Lvalue(self.this(), record.type)
        if bases[0].type.kind == T.POINTER:
            return Lvalue(self.value(bases[0]), bases[0].type.inner)
        return self.lvalue(bases[0])

    def _member(self, node: Node) -> Result:
        declaration = node.referenced
        assert declaration
        if declaration.kind != K.FIELD:  # a static member or an enumerator, named by an object
            return self.evaluated(node) or self.variable(declaration)
        if special := self._index(node):
            return special
        owner = self.owner(node)
        record = self.types.of(owner.type)
        field = find_field(record, declaration.name) if isinstance(record, Record) else None
        if field is None:
            self.fail(f"the member `{declaration.name}` cannot be reached in this way")
        if record.alignment > field.type.alignment:  # a compiler may join it with its neighbours
            self.builder.aligned(owner.pointer, record)
        pointer = self.builder.offset(owner.pointer, field.offset)
        if declaration.type.is_reference:
            pointer = self.builder.load(pointer, POINTER)
        return Lvalue(pointer, node.type)

    def _index(self, node: Node) -> Operand | None:
        """`threadIdx.x` and its kin."""
        base = (
            node.operands[0].referenced
            if node.operands and node.operands[0].kind == K.NAME
            else None
        )
        return (
            self.context.special(f"{base.name}.{node.name}")
            if base and "index" in base.annotations
            else None
        )

    def _subscript(self, node: Node) -> Result:
        left, right = node.operands
        if T.POINTER not in (left.type.kind, right.type.kind):
            self.fail(f"indexing a `{left.type}` is not supported")
        kinds = left.type, right.type
        return Lvalue(
            arithmetic.binary(self.context, "+", self.value(left), self.value(right), kinds),
            node.type,
        )

    # Conversions

    def _implicit(self, node: Node) -> Result:
        """libclang does not say which conversion it is, so the two types must."""
        if len(node.operands) != 1 or node.operands != node.children:
            if not node.operands and node.type.kind == T.POINTER:
                return NULL  # as from `T()`
            return self.constant(node) if is_constant(node) else self.fail(unsupported(node))
        (inner,), kind = node.operands, node.type
        is_object = kind.kind == T.RECORD or kind.is_array
        if kind.kind == T.VOID or (
            (is_object or kind.is_const or kind.is_volatile) and self._alike(node, inner)
        ):
            return self.lower(inner)
        return arithmetic.convert(self.context, self.value(inner), self.types.of(kind))

    def _alike(self, node: Node, inner: Node) -> bool:
        if node.type.is_array or node.type.plain is inner.type.plain:
            return True
        if node.type.kind == T.RECORD:
            self.types.of(inner.type.inner if inner.type.kind == T.POINTER else inner.type)
            self.fail(f"converting a `{inner.type}` to a `{node.type}` is not supported")
        return False

    def _cast(self, node: Node) -> Result:
        inner, kind = node.operands[-1], node.type
        result = self.lower(inner)
        if kind.kind == T.VOID:
            return None
        # A cast to a number has its operand read for it, so an object here is cast to a reference.
        if isinstance(result, Lvalue) and (kind.is_array or not inner.type.is_array):
            return Lvalue(result.pointer, kind)
        return arithmetic.convert(self.context, self.read(result), self.types.held(kind))

    def _bit_cast(self, node: Node) -> Result:
        return self.builder.extract(self.value(node.operands[-1]), 0, self.types.held(node.type))

    # Operators

    def _unary(self, node: Node) -> Result:
        (inner,), sign, builder = node.operands, node.operator, self.builder
        if sign == "&":
            return self.lvalue(inner).pointer
        if sign == "*":
            return Lvalue(self.value(inner), node.type)
        if sign == "!":
            return builder.compute(Op.NOT, self.condition(inner))
        if sign in ("+", "-", "~"):
            value = arithmetic.convert(self.context, self.value(inner), self.types.of(node.type))
            return (
                value if sign == "+" else builder.compute(Op.NEG if sign == "-" else Op.NOT, value)
            )
        if "x" not in sign:
            self.fail(f"{sign} is not supported")
        target = self.lvalue(inner)
        old = self.read(target)
        kinds = target.type, target.type
        self.write(target, arithmetic.binary(self.context, sign[1], old, Const.of(INT32, 1), kinds))
        return old if sign.startswith("x") else target

    def _binary(self, node: Node) -> Result:
        (left, right), sign = node.operands, node.operator
        if sign == ",":
            self.discard(left)
            return self.lower(right)
        if sign in ("&&", "||"):
            test = self.condition(left)
            if sign == "&&":
                return self._branch(test, lambda: [self.condition(right)], lambda: [FALSE])[0]
            return self._branch(test, lambda: [TRUE], lambda: [self.condition(right)])[0]
        if sign == "=":  # as C++17 has it, the right side comes first
            value = self.value(right)
            self.write(target := self.lvalue(left), value)
            return target
        kinds = left.type, right.type
        return arithmetic.binary(self.context, sign, self.value(left), self.value(right), kinds)

    def _compound_assignment(self, node: Node) -> Result:
        left, right = node.operands
        value, target = self.value(right), self.lvalue(left)
        kinds = left.type, right.type
        self.write(
            target,
            arithmetic.binary(self.context, node.operator[:-1], self.read(target), value, kinds),
        )
        return target

    def _conditional(self, node: Node) -> Result:
        if node.type.kind == T.VOID:
            self._choice(node, self.discard)
            return None
        is_lvalue = all(map(_is_lvalue, node.operands[1:]))
        if node.type.kind == T.RECORD and not is_lvalue:
            # A pointer to either of two temporaries would keep both out of the registers.
            target = self.objects.temporary(node.type)
            self._choice(node, lambda arm: self.objects.initialize(target, arm))
            return target
        if node.type.kind == T.RECORD or node.type.is_array or is_lvalue:
            return Lvalue(self._choice(node, lambda arm: self.lvalue(arm).pointer)[0], node.type)
        return self._choice(node, self.value)[0]

    def _choice(self, node: Node, lower: Callable[[Node], Operand | None]) -> tuple[Operand, ...]:
        test, yes, no = node.operands

        def arm(chosen: Node) -> Callable[[], list[Operand]]:
            return lambda: [each for each in [lower(chosen)] if each is not None]

        return self._branch(self.condition(test), arm(yes), arm(no))

    def _branch(self, test: Operand, *arms: Callable[[], list[Operand]]) -> tuple[Operand, ...]:
        builder, label, bodies = self.builder, Label(), []
        if isinstance(test, Const):
            return tuple(arms[0 if test.value else 1]())
        for lower in arms:
            with builder.nested() as body:
                builder.exit(label, results := lower())
            bodies.append(body)
        if label.exits and all(len(body) == 1 for body in bodies):
            pairs = zip(bodies[0][0].args, bodies[1][0].args)
            return tuple(builder.compute(Op.SELECT, test, *pair) for pair in pairs)
        return builder.branch(label, test, *bodies) or tuple(results)

    def _object(self, node: Node) -> Result:
        """What only initialising can make: a list, a lambda."""
        if node.type.kind != T.RECORD and not node.type.is_array:
            zero = Const(kind := self.types.of(node.type), bytes(kind.size))
            return (
                arithmetic.convert(self.context, self.value(node.operands[0]), kind)
                if node.operands
                else zero
            )
        self.objects.initialize(temporary := self.objects.temporary(node.type), node)
        return temporary


def _is_lvalue(node: Node) -> bool:
    """For an arm of `?:`. If the whole is no object, clang has wrapped each arm in a read."""
    if node.kind == K.IMPLICIT:
        return node.type.is_const and len(node.operands) == 1 and _is_lvalue(node.operands[0])
    if node.kind in (K.PARENTHESES, K.CONDITIONAL):
        return all(map(_is_lvalue, node.operands[-2:]))
    if node.kind == K.CALL:
        return node.referenced is not None and node.referenced.result_type.is_reference
    if node.kind == K.NAME:
        return (
            bool(node.name) and node.referenced is not None and node.referenced.kind != K.ENUMERATOR
        )
    if node.kind in (K.UNARY, K.BINARY):
        return node.operator in ("++x", "--x", "=") or (
            node.kind == K.UNARY and node.operator == "*"
        )
    return node.kind in (K.MEMBER, K.SUBSCRIPT, K.COMPOUND_ASSIGNMENT)


_LITERALS = K.INTEGER, K.FLOAT, K.CHARACTER, K.BOOLEAN, K.SIZEOF, K.SIZEOF_PACK
_CASTS = K.C_CAST, K.STATIC_CAST, K.REINTERPRET_CAST, K.CONST_CAST, K.FUNCTIONAL_CAST
_METHODS: dict[int, Callable[[Expressions, Node], Result]] = {
    K.IMPLICIT: Expressions._implicit,
    K.NAME: Expressions._name,
    K.MEMBER: Expressions._member,
    K.SUBSCRIPT: Expressions._subscript,
    K.UNARY: Expressions._unary,
    K.BINARY: Expressions._binary,
    K.COMPOUND_ASSIGNMENT: Expressions._compound_assignment,
    K.CONDITIONAL: Expressions._conditional,
    K.BIT_CAST: Expressions._bit_cast,
    K.THIS: Expressions.this,
    K.CALL: lambda self, node: self.calls.lower(node),
    K.STRING: lambda self, node: self.statics.string(node),
    **dict.fromkeys(
        (K.PARENTHESES, K.COMPOUND_LITERAL), lambda self, node: self.lower(node.operands[-1])
    ),
    **dict.fromkeys((K.NULLPTR, K.GNU_NULL), lambda self, node: NULL),
    **dict.fromkeys((K.LIST, K.LAMBDA), Expressions._object),
    **dict.fromkeys(_CASTS, Expressions._cast),
}
