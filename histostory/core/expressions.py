"""The Python for one pure operation of Scalar's.

Integers and pointers are Python's own, wrapped where they leave their type. Floats and records are
NumPy scalars. Whatever has no short form here calls the function that the lock-step machine uses.
"""

from collections.abc import Callable

from histostory.core.scalar import is_native
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import Op
from histostory.ir.types import BOOL, FLOAT32, Scalar, Type

_SIGNS = {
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
# For integers. Python's operator agrees with C's where the test holds.
_GUARDED = {
    Op.DIV: ("{0} // {1}", "{0} >= 0 and {1} > 0"),
    Op.REM: ("{0} % {1}", "{0} >= 0 and {1} > 0"),
    Op.SHL: ("{0} << {1}", "0 <= {1} < 64"),
    Op.SHR: ("{0} >> {1}", "0 <= {1} < 64"),
}


def expression(
    instr: nodes.Compute, args: list[str], constant: Callable[[object], str]
) -> tuple[str, bool]:
    """Its text, and whether the result may lie outside its type. `constant` names an object."""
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
    if op in _SIGNS and isinstance(source, Scalar):
        return f"{args[0]} {_SIGNS[op]} {args[1]}", is_integer and op in (Op.ADD, Op.SUB, Op.MUL)
    if op is Op.DIV and source is FLOAT32:
        return f"{args[0]} / {args[1]}", False
    if op is Op.OFFSET:
        step = args[1] if args[2] == "1" else f"{args[1]} * {args[2]}"
        return f"{args[0]} + {step}", instr.args[1].type.size == 8
    if op in (Op.MIN, Op.MAX) and is_integer:
        return f"{op.name.lower()}({args[0]}, {args[1]})", False
    if op in (Op.CONVERT, Op.EXTRACT) and is_native(source) and is_integer and not instr.detail:
        return f"int({args[0]})" if source is BOOL else args[0], not _is_within(source, kind)
    general = _general(instr, args, constant)
    if op in _GUARDED and is_integer:
        plain, test = (each.format(*args) for each in _GUARDED[op])
        return f"{plain} if {test} else {general}", op is Op.SHL
    if op is Op.CONVERT and source is FLOAT32 and is_integer and instr.detail is None:
        assert isinstance(kind, Scalar)
        low, high = kind.limits
        return f"int(wide) if {low} <= (wide := float({args[0]})) < {high} else {general}", False
    return general, False


def _general(instr: nodes.Compute, args: list[str], constant: Callable[[object], str]) -> str:
    call = in_numpy(instr, args, constant)
    return f"{call}.item()" if is_native(instr.results[0].type) else call


def in_numpy(instr: nodes.Compute, args: list[str], constant: Callable[[object], str]) -> str:
    """Its result is NumPy's, and its operands may be arrays."""
    kinds = tuple(arg.type for arg in instr.args)
    result = instr.results[0].type
    function = constant(function_of(instr.op, kinds, result, instr.detail))
    given = (
        f"{constant(kind.storage.type)}({arg})" if is_native(kind) else arg
        for kind, arg in zip(kinds, args)
    )
    return f"{function}({', '.join(given)})"


def _is_within(narrow: Type, wide: Type) -> bool:
    assert isinstance(narrow, Scalar) and isinstance(wide, Scalar)
    if narrow is BOOL:
        return True
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]
