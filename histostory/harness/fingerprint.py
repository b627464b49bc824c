"""Tells whether a function from one run of a file must do what it did in another."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PLAIN = int, float, complex, str, bytes, range, type(None), PurePath, np.generic, np.dtype
_REFLECTION = {"globals", "eval", "exec", "modules", "__globals__"}


class _Itself:
    """Equal only for the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value


def fingerprint(value: Any, folder: str) -> object:
    """Equal for two values only if they are alike, with all that their code can reach.

    Code in `folder` is the user's, and is run again with its file. Any other stays loaded.
    """
    met: dict[int, tuple[int, object]] = {}

    def of(value: Any) -> object:
        if isinstance(value, _PLAIN):
            return type(value), repr(value)
        if id(value) in met:
            return met[id(value)][0]
        met[id(value)] = len(met), value
        if type(value) in (tuple, list):
            return type(value), [of(each) for each in value]
        if type(value) is dict:
            return dict, [(of(key), of(each)) for key, each in value.items()]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, partial):
            return partial, of(value.func), of(value.args), of(value.keywords)
        if isinstance(value, FunctionType) and is_own(value.__code__.co_filename):
            return of_function(value)
        if isinstance(value, ModuleType) and is_own(getattr(value, "__file__", None) or ""):
            return of({name: each for name, each in vars(value).items() if name[:2] != "__"})
        return _Itself(value)

    def is_own(file: str) -> bool:
        is_library = "site-packages" in file.removeprefix(folder)
        return file.startswith(folder) and not is_library

    def of_function(function: FunctionType) -> object:
        names = set(_names_in(function.__code__))
        known = function.__globals__
        try:
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # one is still empty
            return _Itself(function)
        if names & _REFLECTION:
            return _Itself(function)
        read = {name: known[name] for name in sorted(names & known.keys())}
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, of([read, cells, defaults, vars(function)])

    return of(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
