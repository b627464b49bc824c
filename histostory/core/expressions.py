"""Writes the Python expression for one pure operation of Scalar's.

Integers and pointers are Python's ints, which writing.py wraps when they overflow their type.
Floats and records are NumPy scalars. An operation with no short form here becomes a call of the
function that the lock-step machine uses, in ir/evaluate.py.
"""

from collections.abc import Callable

from histostory.core.scalar import is_native
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op
from histostory.ir.types import BOOL, FLOAT32, Scalar, Type

_OPERATORS = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
    Op.LT: "<",
    Op.LE: "<=",
    Op.GT: ">",
    Op.GE: ">=",
    Op.EQ: "==",
    Op.NE: "!=",
}
# An integer operation's Python form, and the condition under which that agrees with C.
_GUARDED = {
    Op.DIV: ("{0} // {1}", "{0} >= 0 and {1} > 0"),
    Op.REM: ("{0} % {1}", "{0} >= 0 and {1} > 0"),
    Op.SHL: ("{0} << {1}", "0 <= {1} < 64"),
    Op.SHR: ("{0} >> {1}", "0 <= {1} < 64"),
}


def expression(
    instr: nodes.Compute, args: list[str], constant: Callable[[object], str]
) -> tuple[str, bool]:
    """Returns the expression, and whether its value may be out of its type's range.

    `constant` gives the name by which the generated code can refer to an object.
    """
    op = instr.op
    kind = instr.results[0].type
    source = instr.args[0].type
    is_integer = is_native(kind) and kind is not BOOL
    if op is Op.SELECT:
        return f"{args[1]} if {args[0]} else {args[2]}", False
    if op in (Op.AND, Op.OR) and kind is BOOL:
        return f"{args[0]} {op.name.lower()} {args[1]}", False
    if op is Op.NOT and kind is BOOL:
        return f"not {args[0]}", False
    if op in _OPERATORS and isinstance(source, Scalar):
        may_wrap = is_integer and op in (Op.ADD, Op.SUB, Op.MUL)
        return f"{args[0]} {_OPERATORS[op]} {args[1]}", may_wrap
    if op is Op.DIV and source is FLOAT32:
        return f"{args[0]} / {args[1]}", False
    if op is Op.OFFSET:
        step = args[1] if args[2] == "1" else f"{args[1]} * {args[2]}"
        has_wide_index = instr.args[1].type.size == 8
        return f"{args[0]} + {step}", has_wide_index
    if op in (Op.MIN, Op.MAX) and is_integer:
        return f"{op.name.lower()}({args[0]}, {args[1]})", False
    if op in (Op.CONVERT, Op.EXTRACT) and is_native(source) and is_integer and not instr.detail:
        value = f"int({args[0]})" if source is BOOL else args[0]
        return value, not _fits_in(source, kind)
    general = in_numpy(instr, args, constant)
    if is_native(kind):
        general += ".item()"
    if op in _GUARDED and is_integer:
        plain, test = (each.format(*args) for each in _GUARDED[op])
        return f"{plain} if {test} else {general}", op is Op.SHL
    if op is Op.CONVERT and source is FLOAT32 and is_integer and instr.detail is None:
        assert isinstance(kind, Scalar)
        low, high = kind.limits
        return f"int(wide) if {low} <= (wide := float({args[0]})) < {high} else {general}", False
    return general, False


def in_numpy(instr: nodes.Compute, args: list[str], constant: Callable[[object], str]) -> str:
    """Returns the operation as a call whose result is NumPy's, and whose operands may be arrays."""
    kinds = tuple(arg.type for arg in instr.args)
    result = instr.results[0].type
    function = constant(function_of(instr.op, kinds, result, instr.detail))
    given = (
        f"{constant(kind.storage.type)}({arg})" if is_native(kind) else arg
        for kind, arg in zip(kinds, args)
    )
    return f"{function}({', '.join(given)})"


def _fits_in(narrow: Type, wide: Type) -> bool:
    assert isinstance(narrow, Scalar) and isinstance(wide, Scalar)
    if narrow is BOOL:
        return True
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]
