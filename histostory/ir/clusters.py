"""Pointers into another block's UB.

Such a pointer is the block's own, moved by a number of windows that tells the other's rank. So it
still belongs to its allocation, and no pass need know of it.
"""

from typing import Any

from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import Const, Operand, Special, Text
from histostory.ir.opcodes import Op
from histostory.ir.types import INT64, UINT64

RANK = "clusterRank"
SIZE = "clusterDim.x"
_WINDOW = 0x2C927 << 18  # bytes: beyond any 32-bit index, and well within a buffer's spacing
_REMEDY = "test the rank first, or set the size: __cluster_dims__, or kernel.with_cluster(n)"
_FIRST = 32  # the window of rank 0. A pointer that is mapped twice is then in none.


def uses_clusters(instr: nodes.Instr) -> bool:
    names = (arg.name for arg in instr.args if isinstance(arg, Special))
    return nodes.is_cluster_barrier(instr) or not {RANK, SIZE}.isdisjoint(names)


def mapped(builder: Builder, pointer: Operand, rank: Operand, size: Special) -> Operand:
    wide = builder.convert(rank, INT64)
    inside = builder.compute(Op.LT, *(builder.convert(each, UINT64) for each in (wide, size)))
    text = Text("there is no block {} in a cluster of {}")
    remedy = _REMEDY
    builder.check(inside, "bounds", text, rank, size, remedy=remedy)
    return builder.offset(pointer, builder.compute(Op.ADD, wide, Const.of(INT64, _FIRST)), _WINDOW)


def unmapped(offsets: Any) -> tuple[Any, Any]:
    """For offsets into a buffer: the ranks, negative if they are not mapped, and the plain ones."""
    windows = (offsets + _WINDOW // 2) // _WINDOW
    return windows - _FIRST, offsets - windows * _WINDOW * (windows >= _FIRST)
