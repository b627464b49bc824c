"""The dialect's typing rules: which conversions happen by themselves, and what operators take."""

from collections.abc import Sequence
from functools import reduce
from typing import NoReturn

from histostory.errors import KernelError
from histostory.frontends.python.host import type_named
from histostory.frontends.python.values import (
    ArrayView,
    CompileTimeValue,
    Expr,
    a_or_an,
    describe,
    have_same_type,
    operands,
)
from histostory.ir.builder import Builder
from histostory.ir.maths import ROUNDINGS
from histostory.ir.nodes import Const, Operand, Value
from histostory.ir.opcodes import COMPARISONS, Op
from histostory.ir.types import (
    BOOL,
    FLOAT8,
    FLOAT32,
    INT32,
    INT64,
    ArrayOf,
    Record,
    Scalar,
    Type,
    arithmetic,
    members,
    promote,
)

_ON_INTEGERS = {
    "//": Op.DIV,
    "%": Op.REM,
    "&": Op.AND,
    "|": Op.OR,
    "^": Op.XOR,
    "~": Op.NOT,
    "<<": Op.SHL,
    ">>": Op.SHR,
}
_ON_ANY_NUMBER = {
    "+": Op.ADD,
    "-": Op.SUB,
    "*": Op.MUL,
    "/": Op.DIV,
    "unary -": Op.NEG,
    "abs": Op.ABS,
    "min": Op.MIN,
    "max": Op.MAX,
    "<": Op.LT,
    "<=": Op.LE,
    ">": Op.GT,
    ">=": Op.GE,
    "==": Op.EQ,
    "!=": Op.NE,
}
_LARGEST_EXPONENT = 1024


def is_packed(value: Expr) -> bool:
    return isinstance(value, Value | Const) and isinstance(value.type, Record) and value.type.packed


class TypeRules:
    """Checks and converts operands. In messages, `user` names what needs the value."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def fail(self, summary: str, remedy: str = "") -> NoReturn:
        raise KernelError("compile", summary, self.builder.where, remedy=remedy)

    def scalar(self, value: Expr, user: str) -> Scalar:
        """Returns the type of a value that must be a number."""
        if isinstance(value, Value | Const) and isinstance(value.type, Scalar):
            return value.type
        remedy = "index it" if isinstance(value, ArrayView) else ""
        self.fail(f"{user} needs a number, not {describe(value)}", remedy)

    def common_type(self, values: Sequence[Expr], user: str) -> Scalar:
        """Returns the type in which arithmetic on these numbers is done."""
        kinds = [self.scalar(value, user) for value in values]
        for kind in set(kinds).intersection(FLOAT8):
            self.fail(
                f"{user} cannot take a {kind}, which is only stored and converted",
                "cast with float()",
            )
        return arithmetic(*kinds)

    def cast(self, value: Expr, target: Scalar) -> Operand:
        self.scalar(value, "a condition" if target is BOOL else a_or_an(target))
        assert isinstance(value, Value | Const)
        return self.builder.convert(value, target)

    def integer(self, value: Expr, user: str) -> Operand:
        kind = self.scalar(value, user)
        if kind.is_float:
            self.fail(f"{user} must be an integer, not a {kind}", "use // or cast with int()")
        return self.cast(value, INT32 if kind is BOOL else kind)

    def implicit(self, value: Expr, target: Type, holder: str, remedy: str = "") -> Operand:
        """Converts for an assignment to `holder`, which must not silently drop a fraction."""
        if isinstance(value, Value | Const):
            if value.type == target:
                return value
            if isinstance(value.type, Scalar) and isinstance(target, Scalar):
                if value.type.is_float and not target.is_float and not self._is_rounded(value):
                    cast = {INT32: "int", BOOL: "bool"}.get(target, f"asc.{target}")
                    summary = f"a {value.type} cannot go into {holder}, which is {target}"
                    self.fail(summary, f"{remedy}cast with {cast}()")
                return self.cast(value, target)
        if isinstance(target, ArrayOf) and isinstance(value, tuple) and len(value) == target.length:
            items = zip(members(target), value)
            parts = [(m.offset, self.implicit(item, m.type, holder)) for m, item in items]
            return self.builder.pack(parts, target)
        self.fail(f"{describe(value)} cannot go into {holder}, which is {a_or_an(target)}")

    def _is_rounded(self, value: Operand) -> bool:
        """Whether the value comes straight from `round`, `floor`, `ceil` or `trunc`."""
        instr = self.builder.definitions.get(value)
        return instr is not None and instr.op is Op.MATH and instr.detail in ROUNDINGS

    def unify(self, a: Expr, b: Expr) -> Expr:
        """Returns the form of a value that is `a` on one path and `b` on another.

        A constant that both share is kept. Every other operand is a placeholder for its type.
        """
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            return tuple(map(self.unify, a, b))
        if isinstance(a, CompileTimeValue) and isinstance(b, CompileTimeValue):
            if a.thing is b.thing:
                return a
        if isinstance(a, ArrayView) and isinstance(b, ArrayView) and have_same_type(a, b):
            pointer, *shape, index, extent = map(self._unify_operands, operands(a), operands(b))
            name = a.name if a.name == b.name else ""
            return ArrayView(a.element, pointer, tuple(shape), (index, extent), name)
        if isinstance(a, Value | Const) and isinstance(b, Value | Const):
            if a.type == b.type or (isinstance(a.type, Scalar) and isinstance(b.type, Scalar)):
                return self._unify_operands(a, b)
        self.fail(f"the result is {describe(a)} on one path and {describe(b)} on another")

    def _unify_operands(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, Const) and a == b:
            return a
        return Value(a.type if a.type == b.type else self.common_type([a, b], "a choice"))

    def convert_to_form(self, form: Expr, value: Expr) -> list[Operand]:
        """Returns the value's operands in the types of a form that `unify` made for it."""
        return [
            each if each.type == wanted.type else self.builder.convert(each, wanted.type)
            for wanted, each in zip(operands(form), operands(value))
        ]

    def to_common_type(self, values: Sequence[Expr], user: str) -> list[Operand]:
        """Converts operands for arithmetic. A number beside a packed pair fills both halves."""
        pairs = [value for value in values if is_packed(value)]
        if not pairs:
            kind = self.common_type(values, user)
            return [self.cast(value, kind) for value in values]
        pair = next(operands(pairs[0])).type
        assert isinstance(pair, Record)
        element = pair.fields[0].type
        assert isinstance(element, Scalar)

        def as_pair(value: Expr) -> Operand:
            if is_packed(value):
                return self.implicit(value, pair, f"an operand of {user}")
            half = self.cast(value, element)
            return self.builder.pack([(field.offset, half) for field in pair.fields], pair)

        return list(map(as_pair, values))

    def apply(self, symbol: str, *values: Expr) -> Operand:
        """Applies an operator, or `abs`, `min` or `max`."""
        builder = self.builder
        user = f"`{symbol}`"
        if symbol == "not":
            return builder.compute(Op.NOT, self.cast(values[0], BOOL))
        if symbol == "**":
            return self._power(*values)
        op = _ON_INTEGERS.get(symbol) or _ON_ANY_NUMBER.get(symbol)
        if symbol in _ON_INTEGERS or op in COMPARISONS:
            if self.common_type(values, user).is_float and symbol in _ON_INTEGERS:
                self.fail(
                    f"{user} takes integers: cast with int(), or use / or math.fmod on floats"
                )
        is_plain_division = symbol == "/" and not any(map(is_packed, values))
        if op in (Op.SHL, Op.SHR):
            args = [self.cast(value, promote(self.scalar(value, user))) for value in values]
        elif is_plain_division and not self.common_type(values, user).is_float:
            args = [self.cast(value, FLOAT32) for value in values]
        else:
            args = self.to_common_type(values, user)
        if op is None:  # unary +
            return args[0]
        if len(args) == 1:
            return builder.compute(op, args[0])
        return reduce(lambda a, b: builder.binary(op, a, b), args)

    def _power(self, base: Expr, exponent: Expr) -> Operand:
        builder = self.builder
        kind = self.common_type([base, exponent], "`**`")
        if not isinstance(exponent, Const) or not float(exponent.value).is_integer():
            self.fail("`**` takes a constant whole exponent", "use math.pow")
        times = int(exponent.value)
        if abs(times) > _LARGEST_EXPONENT:
            self.fail(f"`**` takes an exponent of at most {_LARGEST_EXPONENT}")
        if times < 0 and not kind.is_float:
            self.fail("an integer has no negative power", "make the base a float")
        one = Const.of(kind, 1)
        factor = self.cast(base, kind)
        result: Operand = factor if times else one
        for _ in range(abs(times) - 1):
            result = builder.compute(Op.MUL, result, factor)
        return result if times >= 0 else builder.compute(Op.DIV, one, result)

    def device_type(self, value: Expr, user: str) -> Scalar | Record:
        kind = type_named(value.thing) if isinstance(value, CompileTimeValue) else None
        if kind is None:
            self.fail(f"{user} needs a device type such as asc.float32, not {describe(value)}")
        return kind

    def to_int64(self, value: Expr, user: str) -> Operand:
        return self.builder.convert(self.integer(value, user), INT64)
