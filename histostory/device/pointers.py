"""An array as a run-time value: where each lane's part of a buffer starts, and its shape."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from histostory.compiler.types import Array, Element, alignment, same
from histostory.device.lanes import Mask
from histostory.device.memory import Declared

IN_RANGE = np.intp(-1)


def outside(index: Any, extent: Any) -> Any:
    """Seen as unsigned, a negative index is too large, so one comparison does."""
    return index.view(np.uintp) >= extent.view(np.uintp)


@dataclass(frozen=True, eq=False)
class Pointer:
    """Per-lane fields are NumPy scalars while all lanes agree."""

    declared: Declared
    element: Element
    step: int  # the bytes in which `start` counts: the element's size, unless a view forbids it
    start: Any
    length: Any
    inner: tuple[int, ...]
    # A sub-array may be taken out of range, as long as nothing is accessed through it.
    stray_index: Any = IN_RANGE
    stray_extent: Any = IN_RANGE

    @classmethod
    def to(cls, declared: Declared, slot: Array | None = None) -> "Pointer":
        """The whole array; in UB, that of each lane's block."""
        step = declared.element.itemsize
        start: Any = np.intp(0)
        if slot is not None:
            step = math.gcd(step, declared.buffer.pitch)
            start = slot * (declared.buffer.pitch // step)
        length, *inner = declared.shape
        return cls(declared, declared.element, step, start, np.intp(length), tuple(inner))

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.length, *map(np.intp, self.inner)

    def stride(self, axis: int) -> int:
        return math.prod(self.inner[axis:]) * self.element.itemsize // self.step

    def _noting(self, index: Any, extent: Any, bad: Any) -> "Pointer":
        if not bad.any():
            return self
        first = bad & (self.stray_extent == IN_RANGE)
        return replace(
            self,
            stray_index=np.where(first, index, self.stray_index)[()],
            stray_extent=np.where(first, extent, self.stray_extent)[()],
        )

    def index(self, indices: Sequence[Any]) -> "Pointer":
        result = self
        for index in indices:
            result = replace(
                result._noting(index, result.length, outside(index, result.length)),
                start=result.start + index * result.stride(0),
                length=np.intp(result.inner[0]),
                inner=result.inner[1:],
            )
        return result

    def shift(self, count: Any) -> "Pointer":
        return replace(
            self._noting(count, self.length, (count < 0) | (count > self.length)),
            start=self.start + count * self.stride(0),
            length=np.maximum(self.length - count, 0),
        )

    def misalignment(self, element: Element) -> Any:
        offset, pitch = self.start * self.step, self.declared.buffer.pitch
        return (offset % pitch if pitch else offset) % alignment(element)

    def view(self, element: Element, mask: Mask) -> "Pointer":
        offset = self.start * self.step
        step = math.gcd(element.itemsize, int(np.gcd.reduce(mask.each(offset))))
        length = self.length * self.element.itemsize // element.itemsize
        return replace(self, element=element, step=step, start=offset // step, length=length)

    def can_merge(self, other: "Pointer") -> bool:
        alike = (self.declared, self.step, self.inner) == (other.declared, other.step, other.inner)
        return alike and same(self.element, other.element)


# Lanes whose pointers go to different arrays, as after `p = a if t < 5 else b`.
Split: TypeAlias = list[tuple[Array, Pointer]]


def parts(value: Pointer | Split, mask: Mask) -> Iterator[tuple[Pointer, Mask]]:
    if isinstance(value, Pointer):
        yield value, mask
        return
    for bits, pointer in value:
        if lanes := mask.where(bits):
            yield pointer, lanes


def mapped(value: Pointer | Split, change: Callable[[Pointer], Pointer]) -> Pointer | Split:
    if isinstance(value, Pointer):
        return change(value)
    return [(bits, change(pointer)) for bits, pointer in value]


def extent(value: Pointer | Split, axis: int) -> Any:
    if isinstance(value, Pointer):
        return value.shape[axis].astype(np.int32)
    return sum((bits * extent(pointer, axis) for bits, pointer in value), np.int32(0))


def merged(bits: Array, new: Pointer | Split, old: Pointer | Split) -> Pointer | Split:
    """`new` in these lanes and `old` in the others."""
    result: Split = []
    for side, value in (bits, new), (~bits, old):
        for pointer, lanes in parts(value, Mask(side)) if side.any() else ():
            for place, (held, other) in enumerate(result):
                if pointer.can_merge(other):
                    changed: dict[str, Any] = {
                        name: np.where(lanes.bits, getattr(pointer, name), getattr(other, name))
                        for name in ("start", "length", "stray_index", "stray_extent")
                        if getattr(pointer, name) is not getattr(other, name)
                    }
                    result[place] = held | lanes.bits, replace(other, **changed)
                    break
            else:
                result.append((lanes.bits, pointer))
    return result[0][1] if len(result) == 1 else result
