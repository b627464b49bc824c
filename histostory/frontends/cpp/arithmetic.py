"""C++'s built-in operators and conversions, on operands that are already values."""

from histostory.frontends.cpp.clang import CType, T
from histostory.frontends.cpp.context import Context
from histostory.ir.nodes import NULL, Const, Operand
from histostory.ir.opcodes import COMPARISONS, Op
from histostory.ir.types import BOOL, FLOAT64, INT64, POINTER, Scalar, Type, arithmetic, promote

_BINARY = {
    "+": Op.ADD,
    "-": Op.SUB,
    "*": Op.MUL,
    "/": Op.DIV,
    "%": Op.REM,
    "&": Op.AND,
    "|": Op.OR,
    "^": Op.XOR,
    "<<": Op.SHL,
    ">>": Op.SHR,
    "<": Op.LT,
    "<=": Op.LE,
    ">": Op.GT,
    ">=": Op.GE,
    "==": Op.EQ,
    "!=": Op.NE,
}


def convert(context: Context, value: Operand, target: Type) -> Operand:
    if value.type == target:
        return value
    if not isinstance(value.type, Scalar) or not isinstance(target, Scalar):
        context.fail(f"converting a {value.type} to a {target} is not supported")
    if value.type is POINTER and target is BOOL:
        return context.builder.compute(Op.NE, value, NULL)
    if target is FLOAT64 and not isinstance(value, Const):
        context.warn(
            "this is computed in double, which Ascend lacks and whose cost is not modelled; "
            "write float literals such as 0.5f"
        )
    return context.builder.convert(value, target)


def moved(
    context: Context, pointer: Operand, kind: CType, index: Operand, back: bool = False
) -> Operand:
    """A pointer of the type `kind`, moved by `index` elements."""
    if index.type is BOOL:
        index = context.builder.convert(index, INT64)
    stride = _stride(context, kind)
    return context.builder.offset(pointer, index, -stride if back else stride)


def _stride(context: Context, pointer: CType) -> int:
    return 1 if pointer.inner.kind == T.VOID else context.types.held(pointer.inner).size


def binary(
    context: Context, sign: str, left: Operand, right: Operand, kinds: tuple[CType, CType]
) -> Operand:
    """`kinds` are the operands' types in the source, which say what a pointer points to."""
    builder = context.builder
    if (op := _BINARY.get(sign)) is None:
        context.fail(f"the operator `{sign}` is not supported")
    if POINTER in (left.type, right.type):
        if op in COMPARISONS:
            return builder.compute(op, *(convert(context, each, POINTER) for each in (left, right)))
        if left.type is right.type:
            distance = builder.compute(
                op, builder.convert(left, INT64), builder.convert(right, INT64)
            )
            return builder.compute(Op.DIV, distance, Const.of(INT64, _stride(context, kinds[0])))
        if left.type is POINTER:
            return moved(context, left, kinds[0], right, back=op is Op.SUB)
        return moved(context, right, kinds[1], left)
    a, b = left.type, right.type
    if not isinstance(a, Scalar) or not isinstance(b, Scalar):
        context.fail(f"`{sign}` is not supported on a {a} and a {b}")
    a, b = (promote(a), promote(b)) if op in (Op.SHL, Op.SHR) else [arithmetic(a, b)] * 2
    return builder.binary(op, convert(context, left, a), convert(context, right, b))
