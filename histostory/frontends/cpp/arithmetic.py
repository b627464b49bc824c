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
_INTEGRAL = BOOL, *INTEGERS
_FLOAT_TESTS = "oeq", "une", "olt", "ole", "ogt", "oge"
_IN_DOUBLE = (
    "this is computed in double, which Ascend lacks and whose cost is not modelled; "
    "write float literals such as 0.5f"
)


def as_type(builder: Builder, value: Operand, kind: Type) -> Operand:
    """Returns the same bits under another type.

    If the value is itself a conversion of an integer or a bool, it converts from that one instead.
    """
    kind = ir_type(kind)
    if value.type == kind:
        return value
    if value.type not in _INTEGRAL or kind not in _INTEGRAL:
        return builder.extract(value, 0, kind)
    original = before_conversion(builder, value)
    if original and original.type in _INTEGRAL and value.type is not BOOL:
        if kind is not BOOL or original.type is BOOL:
            value = original
    return builder.convert(value, kind)


def before_conversion(builder: Builder, value: Operand) -> Operand | None:
    """Returns the operand of the conversion that computed a value, if one did."""
    definition = builder.definitions.get(value)
    return definition.args[0] if definition and definition.op is Op.CONVERT else None


def ir_type(kind: Type) -> Type:
    """Returns the same type, except that an odd width such as `i24` becomes the next larger."""
    return integer(kind.size, False) if kind in ODD_WIDTHS else kind


def _with_sign(kind: Type, is_signed: bool | None) -> Type:
    is_integer = isinstance(kind, Scalar) and kind.is_integer
    return integer(kind.size, is_signed) if is_integer and is_signed is not None else ir_type(kind)


def _sign_of(opcode: str) -> bool | None:
    """Returns whether an opcode is signed, or None if it does not say."""
    if opcode in _SIGNED:
        return True
    return False if opcode in _UNSIGNED else None


def _operand_type(kind: Type, operands: list[Operand], is_signed: bool | None) -> Type:
    """Returns the type to compute in. If the sign is open, the first variable operand's is used."""
    if is_signed is None and kind in INTEGERS:
        varying = (each.type for each in operands if not isinstance(each, Const))
        return next((each for each in varying if each in INTEGERS), kind)
    return _with_sign(kind, is_signed)


def binary(builder: Builder, instr: LlvmInstruction, left: Operand, right: Operand) -> Operand:
    op = _OPS[instr.opcode]
    llvm_type = instr.terms[0].type
    is_signed = _sign_of(instr.opcode)
    if op in (Op.ADD, Op.SUB, Op.MUL) and llvm_type.size >= 4:
        is_signed = "nsw" in instr.flags
    if llvm_type is BOOL and op is Op.XOR and right == TRUE:
        return builder.compute(Op.NOT, left)
    if llvm_type is INT64 and op is Op.SUB and instr.name.startswith("%sub.ptr"):
        is_signed = True  # the difference of two pointers
    is_shift = op in (Op.SHL, Op.SHR)
    kind = _operand_type(llvm_type, [left] if is_shift else [left, right], is_signed)
    if instr.opcode == "ashr":
        left = _extend_odd_width(builder, left, llvm_type)
    if not is_shift or right.type not in INTEGERS:
        right = as_type(builder, right, kind)
    result = builder.binary(op, as_type(builder, left, kind), right)
    return _truncate_odd_width(builder, result, llvm_type)


def _extend_odd_width(builder: Builder, value: Operand, llvm_type: Type) -> Operand:
    if not isinstance(llvm_type, Scalar) or llvm_type not in ODD_WIDTHS:
        return value
    kind = integer(llvm_type.size, True)
    spare = Const.of(kind, 8 * llvm_type.size - ODD_WIDTHS[llvm_type])
    shifted = builder.compute(Op.SHL, as_type(builder, value, kind), spare)
    return builder.compute(Op.SHR, shifted, spare)


def _truncate_odd_width(builder: Builder, value: Operand, llvm_type: Type) -> Operand:
    if not isinstance(llvm_type, Scalar) or llvm_type not in ODD_WIDTHS:
        return value
    mask = Const.of(ir_type(llvm_type), (1 << ODD_WIDTHS[llvm_type]) - 1)
    return builder.compute(Op.AND, as_type(builder, value, llvm_type), mask)


def comparison(builder: Builder, instr: LlvmInstruction, left: Operand, right: Operand) -> Operand:
    test = instr.detail
    if instr.opcode == "fcmp" and test not in _FLOAT_TESTS:
        raise UnsupportedError(f"the comparison `{test}` is not supported")
    is_signed = {"s": True, "u": False}.get(test[0]) if instr.opcode == "icmp" else None
    kind = _operand_type(instr.terms[0].type, [left, right], is_signed)
    original = before_conversion(builder, left)
    is_zero = isinstance(right, Const) and not right.value
    if test == "ne" and is_zero and original and original.type is BOOL:
        return original  # `int(b) != 0` is `b`
    op = Op[test[-2:].upper()]  # `slt`, `ult` and `olt` are all LT
    return builder.compute(op, as_type(builder, left, kind), as_type(builder, right, kind))


def cast(builder: Builder, instr: LlvmInstruction, value: Operand) -> Operand:
    assert instr.type
    source = instr.terms[0].type
    is_signed = _sign_of(instr.opcode)
    if instr.opcode == "bitcast":
        return builder.extract(value, 0, instr.type)
    if instr.opcode == "sext":
        value = _extend_odd_width(builder, value, source)
        if source is BOOL:
            return builder.compute(Op.NEG, builder.convert(value, instr.type))
    if value.type is not BOOL:
        value = as_type(builder, value, _operand_type(source, [value], is_signed))
    # What is narrower than int is promoted to int, whatever its own sign.
    is_promotion = instr.opcode == "zext" and instr.type.size <= 4
    target = _with_sign(instr.type, None if is_promotion or source is POINTER else is_signed)
    if target is FLOAT64 and not isinstance(value, Const):
        builder.emit(nodes.PendingWarning(builder.where, (), (), _IN_DOUBLE))
    return _truncate_odd_width(builder, builder.convert(value, target), instr.type)


def convert(
    builder: Builder, value: Operand, target: Type, is_cuda: bool, mode: Rounding | None = None
) -> Operand:
    """Converts a number. As an integer NaN is 0, but as a 64-bit one in CUDA it is the top bit."""
    result = builder.convert(value, target, mode)
    is_float = isinstance(value.type, Scalar) and value.type.is_float
    if not (is_cuda and is_float and target in INTEGERS and target.size == 8):
        return result
    top = Const(target, (1 << 63).to_bytes(8, "little"))
    return builder.compute(Op.SELECT, builder.compute(Op.NE, value, value), top, result)


def narrow_index(builder: Builder, index: Operand) -> Operand:
    """Returns an index as it was before Clang widened it to a pointer's size."""
    original = before_conversion(builder, index)
    if original and original.type in INTEGERS and index.type.size == 8:
        return narrow_index(builder, original)
    return index
