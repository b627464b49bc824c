"""Lowers the functions of `asc` and `hopper`. The table at the end has a row for each."""

import ast
import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from histostory.frontends.python.arrays import LValue, array_view
from histostory.frontends.python.context import Context
from histostory.frontends.python.rules import is_packed
from histostory.frontends.python.values import NOTHING, ArrayView, Expr, describe
from histostory.ir import clusters, nodes
from histostory.ir.nodes import TRUE, Allocation, Const, Operand, Value
from histostory.ir.opcodes import (
    BIT_COUNTS,
    REDUCTIONS,
    SHUFFLES,
    AtomicOp,
    Hint,
    Op,
    Space,
    WarpOp,
)
from histostory.ir.types import BOOL, FLOAT32, INT32, UINT32, ArrayOf, Scalar, Type, array_of

_FULL_MASK = Const.of(UINT32, 0xFFFFFFFF)
_LARGEST_LOCAL = 1 << 20  # bytes: far beyond any stack, which is checked at launch


class PythonCall(NamedTuple):
    """One call of an intrinsic, as the functions of the table get it."""

    context: Context
    function: str
    node: ast.Call
    name: str  # the variable that takes the result, or the element that the call works on
    is_used: bool
    local: Callable[[Hashable, str, Type], Allocation]

    @property
    def title(self) -> str:
        return f"`asc.{self.function}`"


def lower(call: PythonCall, *args: Expr | LValue) -> Expr:
    result: Expr | None = _TABLE[call.function](call, *args)
    return NOTHING if result is None else result


def _sizes(call: PythonCall, shape: Expr) -> list[Operand]:
    sizes = shape if isinstance(shape, tuple) and shape else (shape,)
    return [call.context.rules.to_int64(size, "an array's size") for size in sizes]


def _ubuf(call: PythonCall, shape: Expr, kind: Expr) -> ArrayView:
    builder = call.context.builder
    sizes = _sizes(call, shape)
    element = call.context.rules.device_type(kind, call.title)
    constant_sizes = tuple(size if isinstance(size, Const) else None for size in sizes)
    new = Allocation(call.name, Space.UB, element, builder.where)
    array = call.context.shared.setdefault((call.node, element, constant_sizes), new)
    builder.emit(nodes.Declare(builder.where, (), (array, *sizes)))
    return ArrayView(element, array, tuple(sizes))


def _local(call: PythonCall, shape: Expr, kind: Expr) -> ArrayView:
    rules = call.context.rules
    sizes = _sizes(call, shape)
    lengths = [int(size.value) for size in sizes if isinstance(size, Const)]
    if len(lengths) < len(sizes):
        rules.fail(
            "a local array's shape must be constant", "use a global constant, not an argument"
        )
    element = rules.device_type(kind, call.title)
    if min(lengths) < 1 or math.prod(lengths) * element.size > _LARGEST_LOCAL:
        rules.fail(f"a local array cannot have the shape {tuple(lengths)}")
    holds = array_of(element, lengths)
    return array_view(call.local(call.node, call.name, holds), holds)


def _element_type(call: PythonCall, place: LValue) -> Type:
    if isinstance(place.type, ArrayOf):
        call.context.rules.fail(f"{call.title} needs one element, and `{call.name}` is an array")
    return place.type


def _atomic(op: AtomicOp, call: PythonCall, place: LValue, *given: Expr) -> Expr | None:
    context = call.context
    kind = _element_type(call, place)
    values = [context.rules.implicit(value, kind, f"`{call.name}`") for value in given]
    old = context.builder.atomic(op, context.arrays.checked_pointer(place, "atomic"), values)
    if call.is_used:  # only a call that is a whole statement gets the form without a result
        context.builder.keep(old)
    return old


def _load(hint: Hint, call: PythonCall, place: LValue) -> Expr:
    _element_type(call, place)
    return call.context.arrays.read(place, hint=hint)


def _store(hint: Hint, call: PythonCall, place: LValue, given: Expr) -> None:
    context = call.context
    value = context.rules.implicit(given, _element_type(call, place), f"`{call.name}`")
    context.builder.store(context.arrays.checked_pointer(place, "write"), value, hint=hint)


def _invalidate_line(call: PythonCall, place: LValue) -> None:
    builder = call.context.builder
    pointer = call.context.arrays.checked_pointer(place, "use")
    builder.emit(nodes.Invalidate(builder.where, (), (pointer,), entire=False))


def _invalidate_cache(call: PythonCall, array: Expr) -> None:
    builder = call.context.builder
    if not isinstance(array, ArrayView):
        call.context.rules.fail(f"{call.title} needs an array in GM, not {describe(array)}")
    builder.emit(nodes.Invalidate(builder.where, (), (array.pointer,), entire=True))


def _emit(kind: Callable[..., nodes.Instr], call: PythonCall, **details: Any) -> None:
    call.context.builder.emit(kind(call.context.builder.where, (), (), **details))


def _shuffle(op: WarpOp, call: PythonCall, value: Expr, operand: Expr, width: Expr) -> Expr:
    rules = call.context.rules
    has_mask = len(call.node.args) == 3 and value == _FULL_MASK
    if has_mask or any(rules.scalar(each, call.title).is_float for each in (operand, width)):
        summary = (
            f"{call.title} takes the value and then an integer lane; unlike CUDA's it has no mask"
        )
        rules.fail(summary, "delete the first argument" if has_mask else "")
    if not is_packed(value):
        rules.common_type([value], call.title)
    assert isinstance(value, Value | Const)
    args = value, rules.cast(operand, INT32), rules.cast(width, INT32)
    return call.context.builder.warp(op, *args)


def _vote(op: WarpOp, call: PythonCall, predicate: Expr = TRUE) -> Expr:
    return call.context.builder.warp(op, call.context.rules.cast(predicate, BOOL))


def _reduce(op: WarpOp, call: PythonCall, value: Expr) -> Expr:
    rules = call.context.rules
    kind = rules.common_type([value], call.title)
    return call.context.builder.warp(op, rules.cast(value, kind))


def _count_bits(op: Op, call: PythonCall, value: Expr) -> Expr:
    rules = call.context.rules
    kind = rules.common_type([value], call.title)
    if kind.is_float:
        rules.fail(
            f"{call.title} takes integers: cast with int(), or keep the bits with asc.bitcast"
        )
    return call.context.builder.compute(op, rules.cast(value, kind))


def _fma(call: PythonCall, *values: Expr) -> Expr:
    rules = call.context.rules
    args = rules.to_common_type(values, call.title)
    kind = args[0].type
    if isinstance(kind, Scalar) and not kind.is_float:
        args = [rules.cast(value, FLOAT32) for value in values]
    return call.context.builder.compute(Op.MATH, *args, detail="fma")


def _rsqrt(call: PythonCall, value: Expr) -> Expr:
    rules = call.context.rules
    rules.common_type([value], call.title)  # refuses what arithmetic cannot take
    return call.context.builder.compute(Op.MATH, rules.cast(value, FLOAT32), detail="rsqrt")


def _bitcast(call: PythonCall, value: Expr, kind: Expr) -> Expr:
    rules = call.context.rules
    target = rules.device_type(kind, call.title)
    if not isinstance(value, Value | Const) or BOOL in (value.type, target):
        rules.fail(f"{call.title} cannot turn {describe(value)} into {target}")
    if value.type.size != target.size:
        summary = f"{describe(value)} has {value.type.size} B and {target} has {target.size}"
        rules.fail(f"{call.title} keeps the size: {summary}", "cast to a type of that size first")
    return call.context.builder.extract(value, 0, target)


def _syncwarp(call: PythonCall) -> None:
    builder = call.context.builder
    builder.emit(nodes.WarpSync(builder.where, (), (_FULL_MASK,), is_strict=False))
    builder.emit(nodes.Fence(builder.where, (), (_FULL_MASK,), across_blocks=False))


def _cluster_map(call: PythonCall, array: Expr, rank: Expr) -> Expr:
    context = call.context
    if not isinstance(array, ArrayView):
        context.rules.fail(f"`hopper.cluster_map` needs a UB array, not {describe(array)}")
    rank = context.rules.to_int64(rank, "a rank")
    size = context.special(clusters.SIZE)
    return replace(array, pointer=clusters.map_to_rank(context.builder, array.pointer, rank, size))


def _unroll(call: PythonCall, *args: Expr) -> None:
    call.context.rules.fail(f"{call.title} is supported only as the subject of a for loop")


_TABLE: dict[str, Callable[..., Expr | None]] = {
    "ubuf": _ubuf,
    "local": _local,
    "unroll": _unroll,
    "syncthreads": partial(_emit, nodes.Barrier),
    "threadfence": partial(_emit, nodes.Fence, across_blocks=True),
    "threadfence_block": partial(_emit, nodes.Fence, across_blocks=False),
    **{f"atomic_{op}": partial(_atomic, op) for op in AtomicOp},
    "ldca": partial(_load, Hint.CACHED),
    "ldcg": partial(_load, Hint.BYPASS),
    "stwt": partial(_store, Hint.CACHED),
    "stcg": partial(_store, Hint.BYPASS),
    "dcci_single": _invalidate_line,
    "dcci_entire": _invalidate_cache,
    "laneid": lambda call: call.context.special("laneid"),
    **{str(op): partial(_shuffle, op) for op in SHUFFLES},
    **{str(op): partial(_vote, op) for op in (WarpOp.BALLOT, WarpOp.ALL, WarpOp.ANY)},
    "activemask": partial(_vote, WarpOp.BALLOT),
    **{str(op): partial(_reduce, op) for op in REDUCTIONS},
    **{str(op): partial(_count_bits, op) for op in BIT_COUNTS},
    "fma": _fma,
    "rsqrt": _rsqrt,
    "bitcast": _bitcast,
    "syncwarp": _syncwarp,
    "cluster_rank": lambda call: call.context.special(clusters.RANK),
    "cluster_size": lambda call: call.context.special(clusters.SIZE),
    "cluster_sync": partial(_emit, nodes.Barrier, across_cluster=True),
    "cluster_map": _cluster_map,
}
