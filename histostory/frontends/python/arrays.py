"""Arrays and their elements as pointers, with a check of each index against its own dimension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from histostory.frontends.python.values import IN_RANGE, ArrayView
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import Const, Operand
from histostory.ir.opcodes import Op
from histostory.ir.types import INT64, UINT64, ArrayOf, Field, Type, dimensions


@dataclass(frozen=True)
class LValue:
    """Memory that has not been accessed yet: an element, a field or a record variable."""

    pointer: Operand
    type: Type
    array: ArrayView | None = None  # that it is in, with the indices that are still to be checked
    indices: Sequence[Operand] = ()


def extent(size: int) -> Const:
    return Const.of(INT64, size)


def whole(pointer: Operand, kind: Type, name: str = "") -> ArrayView:
    shape, element = dimensions(kind)
    return ArrayView(element, pointer, tuple(map(extent, shape)), name=name)


class Arrays:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def _stride(self, array: ArrayView, axis: int) -> Operand:
        stride: Operand = extent(array.element.size)
        for size in reversed(array.shape[axis + 1 :]):
            stride = self._builder.compute(Op.MUL, size, stride)
        return stride

    def _pointer(self, array: ArrayView, indices: Sequence[Operand]) -> Operand:
        pointer = array.pointer
        for axis, index in enumerate(indices):
            pointer = self._builder.offset(pointer, index, self._stride(array, axis))
        return pointer

    def element(self, array: ArrayView, indices: Sequence[Operand]) -> LValue:
        return LValue(self._pointer(array, indices), array.element, array, indices)

    def field(self, place: LValue, field: Field) -> LValue:
        return replace(
            place, pointer=self._builder.offset(place.pointer, field.offset), type=field.type
        )

    def part(self, array: ArrayView, indices: Sequence[Operand]) -> ArrayView:
        """The sub-array at fewer indices than it has dimensions."""
        stray = array.stray
        for index, size in zip(indices, array.shape):
            stray = self._first_stray(stray, (self._builder.convert(index, INT64), size))
        pointer = self._pointer(array, indices)
        return replace(array, pointer=pointer, shape=array.shape[len(indices) :], stray=stray)

    def rest(self, array: ArrayView, start: Operand) -> ArrayView:
        """`array[start:]`, which may be empty."""
        builder = self._builder
        (length, *inner) = array.shape
        count = builder.convert(start, INT64)
        fits = self._is_below(count, builder.compute(Op.ADD, length, extent(1)))
        stray = self._first_stray(array.stray, self._select(fits, IN_RANGE, (count, length)))
        left = builder.compute(Op.MAX, builder.compute(Op.SUB, length, count), extent(0))
        return replace(
            array, pointer=self._pointer(array, [start]), shape=(left, *inner), stray=stray
        )

    def reinterpreted(self, array: ArrayView, element: Type) -> ArrayView:
        builder = self._builder
        if element.alignment > array.element.alignment:
            builder.aligned(array.pointer, element)
        size = builder.compute(Op.MUL, array.shape[0], extent(array.element.size))
        return replace(
            array, element=element, shape=(builder.compute(Op.DIV, size, extent(element.size)),)
        )

    def _is_below(self, index: Operand, size: Operand) -> Operand:
        """Seen as unsigned, a negative index is too large, so one comparison does."""
        builder = self._builder
        return builder.compute(Op.LT, builder.convert(index, UINT64), builder.convert(size, UINT64))

    def _select(
        self, test: Operand, yes: tuple[Operand, Operand], no: tuple[Operand, Operand]
    ) -> tuple[Operand, Operand]:
        index, size = (self._builder.compute(Op.SELECT, test, *pair) for pair in zip(yes, no))
        return index, size

    def _first_stray(
        self, earlier: tuple[Operand, Operand], later: tuple[Operand, Operand]
    ) -> tuple[Operand, Operand]:
        return self._select(self._is_below(*earlier), later, earlier)

    def checked(self, place: LValue, verb: str) -> Operand:
        """The place's pointer, once its indices are known to be in range."""
        if array := place.array:
            builder = self._builder
            start = array.pointer
            name = array.name
            where = builder.where
            element = array.element
            builder.bounds(
                nodes.Bounds(where, (), (start, *array.stray), element, verb, True, name)
            )
            args = start, *place.indices, *array.shape
            builder.bounds(nodes.Bounds(where, (), args, element, verb, name=name))
        return place.pointer

    def read(self, place: LValue, name: str = "", **options: Any) -> Operand | ArrayView:
        """A record's array is not loaded: it stands for its elements, as in C."""
        if isinstance(place.type, ArrayOf):
            return whole(self.checked(place, "use"), place.type, name)
        return self._builder.load(self.checked(place, "read"), place.type, **options)
