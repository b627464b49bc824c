"""How a caller watches launches that it does not make itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Hook(Generic[_T]):
    def __init__(self) -> None:
        self._listeners: list[Callable[[_T], object]] = []

    def __call__(self, value: _T) -> None:
        for listener in self._listeners:
            listener(value)

    @contextmanager
    def calling(self, listener: Callable[[_T], object]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


# The share of the running launch that is done.
progress: Hook[float] = Hook()
