"""Lowers the functions that the prelude marks `HS("row")`, by the table at this file's end."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from histostory.frontends.cpp import arithmetic
from histostory.frontends.cpp.llvm import UnsupportedError
from histostory.frontends.cpp.modules import Linker, Symbol
from histostory.frontends.cpp.printf import printf, text_at
from histostory.frontends.cpp.statics import NO_DOUBLE, holds_double
from histostory.ir import clusters, nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import FALSE, Const, Operand, Text, Value
from histostory.ir.opcodes import SHUFFLES, AtomicOp, Hint, Op, Rounding, WarpOp
from histostory.ir.types import FLOAT8, INT32, POINTER, UINT8, ArrayOf, Record, Scalar, Type

_LONGEST_COPY = 4096  # bytes
_ROUNDINGS = {
    "rn": Rounding.EVEN,
    "rz": Rounding.ZERO,
    "rd": Rounding.DOWN,
    "ru": Rounding.UP,
    "rna": Rounding.AWAY,
    "ro": Rounding.ODD,
}


class CppCall(NamedTuple):
    """One call of an intrinsic, as the functions of the table get it."""

    builder: Builder
    linker: Linker
    caller: Symbol
    callee: Symbol
    args: list[Operand]  # a record is its value, and not a pointer to it

    @property
    def result(self) -> Type:
        return self.callee.result.ir_type

    def as_result(self, value: Operand) -> Operand:
        return value if value.type == self.result else self.builder.convert(value, self.result)

    def emit(self, kind: Callable[..., nodes.Instr], *args: Operand, **details: Any) -> None:
        self.builder.emit(kind(self.builder.where, (), args, **details))

    def require_numbers(self, floats_only: bool = False, pairs_too: bool = True) -> None:
        """The prelude's templates take any type, where the vendors' overloads would not."""
        for each in self.args:
            kind = each.type
            is_pair = isinstance(kind, Record) and kind.packed and pairs_too
            is_number = isinstance(kind, Scalar) and kind is not POINTER and kind not in FLOAT8
            is_float = isinstance(kind, Scalar) and kind.is_float
            is_accepted = is_number and (is_float or not floats_only)
            if not is_pair and not is_accepted:
                name = self.callee.name.removeprefix("__hs_")
                raise UnsupportedError(f"`{name}` is not supported for a {kind}")


def lower(name: str, call: CppCall) -> Operand | None:
    """`name` is a row of the table, and its arguments: "op:ADD" calls `_compute("ADD", call)`."""
    row, *details = name.split(":")
    result: Operand | None = _TABLE[row](*details, call)
    return result


def _compute(op: str, call: CppCall) -> Operand:
    call.require_numbers()
    return call.as_result(call.builder.compute(Op[op], *call.args))


def _maths(routine: str, call: CppCall) -> Operand:
    call.require_numbers(floats_only=True)
    return call.as_result(call.builder.compute(Op.MATH, *call.args, detail=routine))


def _convert(mode: str, call: CppCall) -> Operand:
    (value,) = call.args
    is_cuda = call.caller.file.source.is_cuda
    if not isinstance(value.type, Scalar) or not isinstance(call.result, Scalar):
        raise UnsupportedError(f"converting a {value.type} to a {call.result} is not supported")
    return arithmetic.convert(call.builder, value, call.result, is_cuda, _ROUNDINGS.get(mode))


def _warp(name: str, call: CppCall) -> Operand:
    op = WarpOp[name]
    value, *rest = call.args
    kind = value.type
    if op not in SHUFFLES:
        call.require_numbers(pairs_too=False)
    elif not isinstance(kind, Scalar) and not (isinstance(kind, Record) and kind.packed):
        raise UnsupportedError(f"a shuffle moves a number or a packed pair, not a {kind}")
    rest = [call.builder.convert(each, INT32) for each in rest]
    return call.as_result(call.builder.warp(op, value, *rest))


def _accessed_type(call: CppCall) -> Type:
    """Returns the result's type, which must be one that memory can hold."""
    if holds_double(call.result):
        raise UnsupportedError(*NO_DOUBLE)
    return call.result


def _atomic(op: str, call: CppCall, in_block: bool = False) -> Operand:
    _accessed_type(call)
    pointer, *values = call.args
    return call.builder.atomic(AtomicOp[op], pointer, values, in_block)


def _cluster_map(call: CppCall) -> Operand:
    size = call.linker.special(clusters.SIZE)
    return clusters.map_to_rank(call.builder, call.args[0], call.args[1], size)


def _fail(call: CppCall) -> None:
    call.builder.check(FALSE, "assert", Text(text_at(call.args[0]) or "an assertion failed"))


def _unsupported(call: CppCall) -> None:
    call.builder.check(FALSE, "compile", Text(f"{text_at(call.args[0])} is not supported"))


def _printf(call: CppCall) -> Operand:
    text, values = printf(call.builder, call.args)
    call.emit(nodes.Print, *values, text=text)
    return Const.of(INT32, len(values))  # as in CUDA


def bytes_type(count: int, alignment: int) -> Type:
    """Returns a type for `count` untyped bytes, as aligned as `alignment` and `count` allow."""
    alignment = min(alignment, count & -count)  # the largest power of two that divides `count`
    return Record(f"{count} B", (), count, alignment) if alignment > 1 else ArrayOf(UINT8, count)


def _copy_or_set(is_copy: bool, call: CppCall) -> Operand:
    """Lowers memcpy or memset to one access, as wide as the pointers' types allow."""
    target, source, size = call.args
    is_known = is_copy or isinstance(source, Const)
    if not is_known or not isinstance(size, Const) or size.value > _LONGEST_COPY:
        summary = f"`{call.callee.name}` is supported only for a constant of at most"
        raise UnsupportedError(f"{summary} {_LONGEST_COPY} B", "write a loop")
    pointers = call.callee.parameters[:2] if is_copy else call.callee.parameters[:1]
    alignment = min(each.pointee.ir_type.alignment if each.pointee else 1 for each in pointers)
    if count := int(size.value):
        kind = bytes_type(count, alignment)
        if isinstance(source, Const) and not is_copy:
            value: Operand = Const(kind, source.data[:1] * count)
        else:
            value = call.builder.load(source, kind, copying=True)
        call.builder.store(target, value)
    return target


def _machine(name: str, call: CppCall, *types: Type) -> Operand | None:
    """Emits an `Intrinsic`, which the machine that runs the kernel looks up by its name."""
    results = () if call.callee.result.plain.is_void else (Value(call.result),)
    call.builder.emit(nodes.Intrinsic(call.builder.where, results, tuple(call.args), name, types))
    return results[0] if results else None


def _typed(name: str, call: CppCall) -> Operand | None:
    """Emits an `Intrinsic` whose last argument is only there for the type that it points to."""
    element = call.callee.parameters[-1].pointee
    assert element
    return _machine(name, call._replace(args=call.args[:-1]), element.ir_type)


def _vector(family: str, call: CppCall) -> Operand | None:
    """The first argument names the vector instruction, and the next two only carry types."""
    elements = (each.pointee for each in call.callee.parameters[1:3])
    name = f"{family}.{text_at(call.args[0])}"
    return _machine(name, call._replace(args=call.args[3:]), *(e.ir_type for e in elements if e))


def _tiling(call: CppCall) -> Operand:
    """Marks a pointer with the tiling struct that is read through it. kernels.py finds the mark."""
    call.emit(
        nodes.PendingWarning, call.args[0], message="", front_end_data=call.callee.result.pointee
    )
    return call.args[0]


def _scalar_only(call: CppCall) -> None:
    """Marks the code as Scalar's. In a thread the call's message, if it has one, is a warning."""
    call.emit(nodes.PendingWarning, message=text_at(call.args[0]) or "", in_threads=True)


_TABLE: dict[str, Callable[..., Any]] = {
    "op": _compute,
    "math": _maths,
    "convert": _convert,
    "bitcast": lambda call: call.builder.extract(call.args[0], 0, call.result),
    "warp": _warp,
    "atomic": _atomic,
    "block_atomic": partial(_atomic, in_block=True),
    "load": lambda hint, call: call.builder.load(
        call.args[0], _accessed_type(call), hint=Hint[hint]
    ),
    "store": lambda hint, call: call.builder.store(*call.args, hint=Hint[hint]),
    "drop": lambda what, call: call.emit(nodes.Invalidate, *call.args, entire=what == "all"),
    "barrier": lambda call: call.emit(nodes.Barrier),
    "fence": lambda reach, call: call.emit(nodes.Fence, *call.args, across_blocks=reach == "grid"),
    "warp_sync": lambda call: call.emit(nodes.WarpSync, *call.args),
    "cluster_barrier": lambda call: call.emit(nodes.Barrier, across_cluster=True),
    "cluster_map": _cluster_map,
    "special": lambda name, call: call.as_result(call.linker.special(name)),
    "assert": _fail,
    "unsupported": _unsupported,
    "printf": _printf,
    "memcpy": partial(_copy_or_set, True),
    "memset": partial(_copy_or_set, False),
    "machine": _machine,
    "typed": _typed,
    "vector": _vector,
    "tiling": _tiling,
    "scalar_only": _scalar_only,
}
