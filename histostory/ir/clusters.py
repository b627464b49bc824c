"""Pointers into another block's UB.

Such a pointer is the block's own pointer plus a multiple of a large window, and the multiple
encodes the other block's rank. So it still belongs to its allocation, and no pass need know of it.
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
_FIRST_WINDOW = 32  # that of rank 0, so a pointer that is mapped twice has no valid rank


def uses_clusters(instr: nodes.Instr) -> bool:
    names = (arg.name for arg in instr.args if isinstance(arg, Special))
    return nodes.is_cluster_barrier(instr) or not {RANK, SIZE}.isdisjoint(names)


def map_to_rank(builder: Builder, pointer: Operand, rank: Operand, size: Special) -> Operand:
    """Returns the pointer to the same place in the UB of the block `rank`, which is checked."""
    wide = builder.convert(rank, INT64)
    inside = builder.compute(Op.LT, builder.convert(wide, UINT64), builder.convert(size, UINT64))
    text = Text("there is no block {} in a cluster of {}")
    builder.check(inside, "bounds", text, rank, size, remedy=_REMEDY)
    window = builder.compute(Op.ADD, wide, Const.of(INT64, _FIRST_WINDOW))
    return builder.offset(pointer, window, _WINDOW)


def split_rank(offsets: Any) -> tuple[Any, Any]:
    """Splits offsets into a buffer into ranks and plain offsets. A rank below 0 is not mapped."""
    windows = (offsets + _WINDOW // 2) // _WINDOW
    is_mapped = windows >= _FIRST_WINDOW
    return windows - _FIRST_WINDOW, offsets - windows * _WINDOW * is_mapped
