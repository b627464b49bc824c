"""Decides whether a function from one run of a file must behave as it did in another run.

`sweep --vary TILE=64,128` runs an operator's file once for each value. A `reference` that never
reads TILE, even through the functions that it calls, has the same fingerprint both times. If the
same holds for `arguments`, its result is computed once and reused.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PLAIN = int, float, complex, str, bytes, range, type(None), PurePath, np.generic, np.dtype
# Code that uses one of these names may read anything.
_REFLECTION = {"globals", "eval", "exec", "modules", "__globals__"}


class _ByIdentity:
    """The fingerprint of an opaque value, which equals only that of the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def fingerprint(value: Any, folder: str) -> object:
    """Returns a key that two values share only if they, and all that their code reaches, are equal.

    Code in `folder` is the user's. It is made anew by each run of its file, so it is compared by
    content. Any other code stays loaded, and is compared by identity.
    """
    # For each id: its number in the order of visits, and the object, so that the id stays unique.
    visited: dict[int, tuple[int, object]] = {}

    def visit(value: Any) -> object:
        if isinstance(value, _PLAIN):
            return type(value), repr(value)
        if id(value) in visited:
            return visited[id(value)][0]
        visited[id(value)] = len(visited), value
        if type(value) in (tuple, list):
            return type(value), [visit(each) for each in value]
        if type(value) is dict:
            return dict, [(visit(key), visit(each)) for key, each in value.items()]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, partial):
            return partial, visit(value.func), visit(value.args), visit(value.keywords)
        if isinstance(value, FunctionType) and is_user_file(value.__code__.co_filename):
            return visit_function(value)
        if isinstance(value, ModuleType) and is_user_file(getattr(value, "__file__", None) or ""):
            return visit({name: each for name, each in vars(value).items() if name[:2] != "__"})
        return _ByIdentity(value)

    def is_user_file(file: str) -> bool:
        is_library = "site-packages" in file.removeprefix(folder)
        return file.startswith(folder) and not is_library

    def visit_function(function: FunctionType) -> object:
        names = set(_names_in(function.__code__))
        namespace = function.__globals__
        try:
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # a cell is still empty
            return _ByIdentity(function)
        if names & _REFLECTION:
            return _ByIdentity(function)
        read = {name: namespace[name] for name in sorted(names & namespace.keys())}
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, visit([read, cells, defaults, vars(function)])

    return visit(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
