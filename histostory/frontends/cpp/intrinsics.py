"""Lowers the functions that the prelude declares without a body. Each names its row here."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from histostory.frontends.cpp import arithmetic
from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.context import Result
from histostory.frontends.cpp.kernels import bound_of
from histostory.frontends.cpp.printf import printf
from histostory.frontends.cpp.syntax import callee_of, text_of
from histostory.ir import clusters, nodes
from histostory.ir.nodes import FALSE, Const, Label, Operand, Text, Value
from histostory.ir.opcodes import SHUFFLES, AtomicOp, Hint, Op, Rounding, WarpOp
from histostory.ir.types import INT32, UINT8, UINT64, ArrayOf, Record, Scalar, Type

if TYPE_CHECKING:
    from histostory.frontends.cpp.expressions import Expressions

_LONGEST_COPY = 4096
_ROUNDINGS = {
    "rn": Rounding.EVEN,
    "rz": Rounding.ZERO,
    "rd": Rounding.DOWN,
    "ru": Rounding.UP,
    "rna": Rounding.AWAY,
    "ro": Rounding.ODD,
}


class Call(NamedTuple):
    expressions: "Expressions"
    node: Node

    @property
    def args(self) -> list[Operand]:
        return [self.expressions.value(argument) for argument in self.node.arguments]

    @property
    def result(self) -> Type:
        return self.expressions.types.of(self.node.type)

    def converted(self, value: Operand, target: Type) -> Operand:
        return arithmetic.convert(self.expressions.context, value, target)

    def emit(self, kind: Callable[..., nodes.Instr], *args: Operand, **details: Any) -> None:
        builder = self.expressions.builder
        builder.emit(kind(builder.where, (), args, **details))


def lower(expressions: "Expressions", name: str, node: Node) -> Result:
    """`name` is a row, and after a colon what the row needs to know besides."""
    row, *details = name.split(":")
    result: Result = _TABLE[row](*details, Call(expressions, node))
    return result


def _compute(op: str, call: Call) -> Operand:
    return call.converted(call.expressions.builder.compute(Op[op], *call.args), call.result)


def _maths(routine: str, call: Call) -> Operand:
    result = call.expressions.builder.compute(Op.MATH, *call.args, detail=routine)
    return call.converted(result, call.result)


def _convert(mode: str, call: Call) -> Operand:
    return call.expressions.builder.convert(call.args[0], call.result, _ROUNDINGS.get(mode))


def _bitcast(call: Call) -> Operand:
    return call.expressions.builder.extract(call.args[0], 0, call.result)


def _warp(name: str, call: Call) -> Operand:
    op, (value, *rest) = WarpOp[name], call.args
    kind = value.type
    if op in SHUFFLES:
        if not isinstance(kind, Scalar) and not (isinstance(kind, Record) and kind.packed):
            call.expressions.fail(f"a shuffle moves a number or a packed pair, not a {kind}")
        rest = [call.converted(each, INT32) for each in rest]
    return call.converted(call.expressions.builder.warp(op, value, *rest), call.result)


def _atomic(op: str, call: Call, in_block: bool = False) -> Operand:
    call.expressions.types.held(call.node.type)
    pointer, *values = call.args
    return call.expressions.builder.atomic(AtomicOp[op], pointer, values, in_block)


def _load(hint: str, call: Call) -> Operand:
    kind = call.expressions.types.held(call.node.type)
    return call.expressions.builder.load(call.args[0], kind, hint=Hint[hint])


def _store(hint: str, call: Call) -> None:
    call.expressions.builder.store(*call.args, hint=Hint[hint])


def _cluster_map(call: Call) -> Operand:
    (pointer, rank), context = call.args, call.expressions.context
    return clusters.mapped(context.builder, pointer, rank, context.special(clusters.SIZE))


def _fail(kind: str, ending: str, call: Call) -> None:
    words = (text_of(call.node.arguments[0]) or b"").decode("utf-8", "replace")
    call.expressions.builder.check(FALSE, kind, Text(words + ending))


def _printf(call: Call) -> None:
    text, values = printf(call.expressions, call.node.arguments)
    call.emit(nodes.Print, *values, text=text)


def _memory(is_copy: bool, call: Call) -> Operand:
    """memcpy and memset, in pieces as wide as the pointers' types promise."""
    expressions, (target, source, size) = call.expressions, call.args
    is_known = isinstance(size, Const) and (is_copy or isinstance(source, Const))
    if not is_known or not isinstance(size, Const) or size.value > _LONGEST_COPY:
        expressions.fail(
            f"`{call.node.name}` is supported only for a constant of at most {_LONGEST_COPY} B",
            "write a loop",
        )
    pointers = [each.type.inner for each in call.node.arguments[: 1 + is_copy]]
    width = min(1 if each.kind == T.VOID else each.alignment for each in pointers)
    if count := int(size.value):
        width = min(width, count & -count)
        kind = Record(f"{count} B", (), count, width) if width > 1 else ArrayOf(UINT8, count)
        if isinstance(source, Const) and not is_copy:
            value: Operand = Const(kind, source.data[:1] * count)
        else:
            value = expressions.builder.load(source, kind, copying=True)
        expressions.builder.store(target, value)
    return target


def _machine(name: str, call: Call) -> Operand | None:
    """What only the machine that runs the kernel can do."""
    builder = call.expressions.builder
    results = () if call.node.type.kind == T.VOID else (Value(call.result),)
    builder.emit(nodes.Intrinsic(builder.where, results, tuple(call.args), name))
    return results[0] if results else None


def _threads(call: Call) -> None:
    """The last argument is the call that each thread makes."""
    expressions, builder, (*dims, work) = (
        call.expressions,
        call.expressions.builder,
        call.node.arguments,
    )
    sizes, label, context = [expressions.value(size) for size in dims], Label(), expressions.context
    function = next(filter(None, (callee_of(each) for each in work.walk() if each.kind == K.CALL)))
    if "threaded" not in function.annotations + function.first_declaration.annotations:
        context.fail(f"`{function.name}` cannot be started as threads", "mark it __simt_vf__")
    context.bounds.append(bound := bound_of(context.unit_of(function), function))
    count = reduce(
        partial(builder.compute, Op.MUL), (builder.convert(size, UINT64) for size in sizes)
    )
    fits = builder.compute(
        Op.LT, builder.compute(Op.SUB, count, Const.of(UINT64, 1)), Const.of(UINT64, bound)
    )
    text = Text(
        f"{{}} threads are started, and the launch bound of `{function.name}` allows 1 to {bound}"
    )
    builder.check(fits, "launch", text, count)
    with builder.nested(label) as body:
        expressions.discard(work)
    builder.threads(label, sizes, body)


_TABLE: dict[str, Callable[..., Any]] = {
    "op": _compute,
    "math": _maths,
    "convert": _convert,
    "bitcast": _bitcast,
    "warp": _warp,
    "atomic": _atomic,
    "block_atomic": partial(_atomic, in_block=True),
    "load": _load,
    "store": _store,
    "drop": lambda what, call: call.emit(nodes.Invalidate, *call.args, entire=what == "all"),
    "barrier": lambda call: call.emit(nodes.Barrier),
    "fence": lambda reach, call: call.emit(nodes.Fence, *call.args, across_blocks=reach == "grid"),
    "meeting": lambda call: call.emit(nodes.Meeting, *call.args),
    "cluster_barrier": lambda call: call.emit(nodes.Barrier, across_cluster=True),
    "cluster_map": _cluster_map,
    "special": lambda name, call: call.converted(
        call.expressions.context.special(name), call.result
    ),
    "assert": partial(_fail, "assert", ""),
    "unsupported": partial(_fail, "compile", " is not supported"),
    "printf": _printf,
    "memcpy": partial(_memory, True),
    "memset": partial(_memory, False),
    "machine": _machine,
    "threads": _threads,
}
