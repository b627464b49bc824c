"""LLVM's arithmetic, comparisons and casts.

LLVM's integers have no sign and ours do. An operation's sign is taken from its opcode or from
`nsw`, and where the bits are the same either way, from its operands.
"""

from histostory.frontends.cpp.llvm import ODD_WIDTHS, LlvmInstruction, UnsupportedError
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import TRUE, Const, Operand
from histostory.ir.opcodes import Op, Rounding
from histostory.ir.types import BOOL, FLOAT64, INT64, INTEGERS, POINTER, Scalar, Type, integer

_OPS = {
    **dict.fromkeys(("add", "fadd"), Op.ADD),
    **dict.fromkeys(("sub", "fsub"), Op.SUB),
    **dict.fromkeys(("mul", "fmul"), Op.MUL),
    **dict.fromkeys(("sdiv", "udiv", "fdiv"), Op.DIV),
    **dict.fromkeys(("srem", "urem"), Op.REM),
    **dict.fromkeys(("lshr", "ashr"), Op.SHR),
    "shl": Op.SHL,
    "and": Op.AND,
    "or": Op.OR,
    "xor": Op.XOR,
}
_SIGNED = "sdiv", "srem", "ashr", "sext", "sitofp", "fptosi"
_UNSIGNED = "udiv", "urem", "lshr", "zext", "uitofp", "fptoui", "ptrtoint", "inttoptr"
_FLOAT_TESTS = "oeq", "une", "olt", "ole", "ogt", "oge"
_IN_DOUBLE = (
    "this is computed in double, which Ascend lacks and whose cost is not modelled; "
    "write float literals such as 0.5f"
)


def as_type(builder: Builder, value: Operand, kind: Type) -> Operand:
    """The same bits under another type."""
    kind = held(kind)
    if value.type == kind:
        return value
    if value.type not in (BOOL, *INTEGERS) or kind not in (BOOL, *INTEGERS):
        return builder.extract(value, 0, kind)
    made = builder.definitions.get(value)
    if made and made.op is Op.CONVERT and made.args[0].type in (BOOL, *INTEGERS):
        if value.type is not BOOL and (kind is not BOOL or made.args[0].type is BOOL):
            value = made.args[0]
    return builder.convert(value, kind)


def held(kind: Type) -> Type:
    return integer(kind.size, False) if kind in ODD_WIDTHS else kind


def _with_sign(kind: Type, is_signed: bool | None) -> Type:
    is_integer = isinstance(kind, Scalar) and kind.is_integer
    return integer(kind.size, is_signed) if is_integer and is_signed is not None else held(kind)


def _sign_of(opcode: str) -> bool | None:
    return True if opcode in _SIGNED else False if opcode in _UNSIGNED else None


def _common(kind: Type, operands: list[Operand], is_signed: bool | None) -> Type:
    if is_signed is None and kind in INTEGERS:
        varying = (each.type for each in operands if not isinstance(each, Const))
        return next((each for each in varying if each in INTEGERS), kind)
    return _with_sign(kind, is_signed)


def binary(builder: Builder, instr: LlvmInstruction, left: Operand, right: Operand) -> Operand:
    op = _OPS[instr.opcode]
    given = instr.terms[0].type
    is_signed = _sign_of(instr.opcode)
    if op in (Op.ADD, Op.SUB, Op.MUL) and given.size >= 4:
        is_signed = "nsw" in instr.flags
    if given is BOOL and op is Op.XOR and right == TRUE:
        return builder.compute(Op.NOT, left)
    if given is INT64 and op is Op.SUB and instr.name.startswith("%sub.ptr"):
        is_signed = True
    is_shift = op in (Op.SHL, Op.SHR)
    kind = _common(given, [left] if is_shift else [left, right], is_signed)
    if instr.opcode == "ashr":
        left = _sign_extended(builder, left, given)
    if not is_shift or right.type not in INTEGERS:
        right = as_type(builder, right, kind)
    return _narrowed(builder, builder.binary(op, as_type(builder, left, kind), right), given)


def _sign_extended(builder: Builder, value: Operand, given: Type) -> Operand:
    if not isinstance(given, Scalar) or given not in ODD_WIDTHS:
        return value
    kind = integer(given.size, True)
    spare = Const.of(kind, 8 * given.size - ODD_WIDTHS[given])
    return builder.compute(
        Op.SHR, builder.compute(Op.SHL, as_type(builder, value, kind), spare), spare
    )


def _narrowed(builder: Builder, value: Operand, given: Type) -> Operand:
    if not isinstance(given, Scalar) or given not in ODD_WIDTHS:
        return value
    mask = Const.of(held(given), (1 << ODD_WIDTHS[given]) - 1)
    return builder.compute(Op.AND, as_type(builder, value, given), mask)


def comparison(builder: Builder, instr: LlvmInstruction, left: Operand, right: Operand) -> Operand:
    test = instr.detail
    if instr.opcode == "fcmp" and test not in _FLOAT_TESTS:
        raise UnsupportedError(f"the comparison `{test}` is not supported")
    is_signed = {"s": True, "u": False}.get(test[0]) if instr.opcode == "icmp" else None
    kind = _common(instr.terms[0].type, [left, right], is_signed)
    made = builder.definitions.get(left)
    is_zero = isinstance(right, Const) and not right.value
    if test == "ne" and is_zero and made and made.op is Op.CONVERT and made.args[0].type is BOOL:
        return made.args[0]
    return builder.compute(
        Op[test[-2:].upper()], *(as_type(builder, n, kind) for n in (left, right))
    )


def cast(builder: Builder, instr: LlvmInstruction, value: Operand) -> Operand:
    assert instr.type
    source = instr.terms[0].type
    is_signed = _sign_of(instr.opcode)
    if instr.opcode == "bitcast":
        return builder.extract(value, 0, instr.type)
    if instr.opcode == "sext":
        value = _sign_extended(builder, value, source)
        if source is BOOL:
            return builder.compute(Op.NEG, builder.convert(value, instr.type))
    if value.type is not BOOL:
        value = as_type(builder, value, _common(source, [value], is_signed))
    # What is narrower than int is promoted to int, whatever its own sign.
    is_promotion = instr.opcode == "zext" and instr.type.size <= 4
    target = _with_sign(instr.type, None if is_promotion or source is POINTER else is_signed)
    if target is FLOAT64 and not isinstance(value, Const):
        builder.emit(nodes.Doubt(builder.where, (), (), _IN_DOUBLE))
    return _narrowed(builder, builder.convert(value, target), instr.type)


def converted(
    builder: Builder, value: Operand, target: Type, is_cuda: bool, mode: Rounding | None = None
) -> Operand:
    """By value. NaN gives the integer 0, except in CUDA's 64 bits, where it gives the top bit."""
    result = builder.convert(value, target, mode)
    is_float = isinstance(value.type, Scalar) and value.type.is_float
    if not (is_cuda and is_float and target in INTEGERS and target.size == 8):
        return result
    top = Const(target, (1 << 63).to_bytes(8, "little"))
    return builder.compute(Op.SELECT, builder.compute(Op.NE, value, value), top, result)


def unwidened(builder: Builder, index: Operand) -> Operand:
    """An index as it was before Clang widened it to a pointer's size."""
    made = builder.definitions.get(index)
    if made and made.op is Op.CONVERT and made.args[0].type in INTEGERS:
        return unwidened(builder, made.args[0]) if index.type.size == 8 else index
    return index
