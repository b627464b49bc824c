"""Arrays and their elements as pointers, with a check of each index against its own dimension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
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
    array: ArrayView | None = None  # the array that it is in, if any
    indices: Sequence[Operand] = ()  # they are checked only when the memory is accessed


def extent(size: int) -> Const:
    return Const.of(INT64, size)


def array_view(pointer: Operand, kind: Type, name: str = "") -> ArrayView:
    """Returns a view of the whole array of this type at the pointer."""
    shape, element = dimensions(kind)
    return ArrayView(element, pointer, tuple(map(extent, shape)), name=name)


class Arrays:
    """Emits the address arithmetic and the bounds checks for arrays."""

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
        pointer = self._builder.offset(place.pointer, field.offset)
        return replace(place, pointer=pointer, type=field.type)

    def subarray(self, array: ArrayView, indices: Sequence[Operand]) -> ArrayView:
        """Returns the view at fewer indices than the array has dimensions."""
        check = array.deferred_check
        for index, size in zip(indices, array.shape):
            check = self._first_out_of_range(check, (self._builder.convert(index, INT64), size))
        pointer = self._pointer(array, indices)
        shape = array.shape[len(indices) :]
        return replace(array, pointer=pointer, shape=shape, deferred_check=check)

    def slice_from(self, array: ArrayView, start: Operand) -> ArrayView:
        """Returns `array[start:]`, which may be empty."""
        builder = self._builder
        length, *inner = array.shape
        count = builder.convert(start, INT64)
        fits = self._is_below(count, builder.compute(Op.ADD, length, extent(1)))
        start_check = self._select(fits, IN_RANGE, (count, length))
        check = self._first_out_of_range(array.deferred_check, start_check)
        left = builder.compute(Op.MAX, builder.compute(Op.SUB, length, count), extent(0))
        pointer = self._pointer(array, [start])
        return replace(array, pointer=pointer, shape=(left, *inner), deferred_check=check)

    def reinterpret(self, array: ArrayView, element: Type) -> ArrayView:
        builder = self._builder
        if element.alignment > array.element.alignment:
            builder.aligned(array.pointer, element)
        size = builder.compute(Op.MUL, array.shape[0], extent(array.element.size))
        length = builder.compute(Op.DIV, size, extent(element.size))
        return replace(array, element=element, shape=(length,))

    def _is_below(self, index: Operand, size: Operand) -> Operand:
        """Seen as unsigned, a negative index is too large, so one comparison does."""
        builder = self._builder
        return builder.compute(Op.LT, builder.convert(index, UINT64), builder.convert(size, UINT64))

    def _select(
        self, test: Operand, yes: tuple[Operand, Operand], no: tuple[Operand, Operand]
    ) -> tuple[Operand, Operand]:
        index, size = (self._builder.compute(Op.SELECT, test, *pair) for pair in zip(yes, no))
        return index, size

    def _first_out_of_range(
        self, earlier: tuple[Operand, Operand], later: tuple[Operand, Operand]
    ) -> tuple[Operand, Operand]:
        return self._select(self._is_below(*earlier), later, earlier)

    def checked_pointer(self, place: LValue, verb: str) -> Operand:
        """Emits the checks of the place's indices, and returns its pointer."""
        if array := place.array:
            builder = self._builder
            check = partial(
                nodes.Bounds, builder.where, (), element=array.element, verb=verb, name=array.name
            )
            builder.bounds(check((array.pointer, *array.deferred_check), of_part=True))
            builder.bounds(check((array.pointer, *place.indices, *array.shape)))
        return place.pointer

    def read(self, place: LValue, name: str = "", **options: Any) -> Operand | ArrayView:
        """Loads the place. An array inside a record is not loaded: as in C, it decays to a view."""
        if isinstance(place.type, ArrayOf):
            return array_view(self.checked_pointer(place, "use"), place.type, name)
        return self._builder.load(self.checked_pointer(place, "read"), place.type, **options)
