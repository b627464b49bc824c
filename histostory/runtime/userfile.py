"""Runs a Python file of the user's, as they saved it, with its own folder importable."""

import ast
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from histostory.errors import InputError, KernelError, Position
from histostory.files import os_errors, read_text, size_of
from histostory.runtime.overrides import HOOK, HookInserter, Overrides

# An encoding declaration on the first or the second line, as in PEP 263.
_CODING = re.compile(rb"(?:.*\n)??[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")


def compile_file(path: Path, hooks_constants: bool = False) -> CodeType:
    size_of(path)  # refuses a folder or a pipe before it is opened
    with os_errors(path, "read"), path.open("rb") as file:
        declared = _CODING.match(file.read(512))
    # Without a declaration, what is not UTF-8 is most likely from a Chinese Windows.
    text = read_text(path, declared[1].decode() if declared else "gb18030")
    name = str(path.absolute())
    # Kernels and messages quote this text, whatever the encoding and however the file changes.
    linecache.cache[name] = len(text), None, [f"{line}\n" for line in text.split("\n")], name
    try:
        tree = HookInserter().visit(ast.parse(text, name)) if hooks_constants else text
        return compile(tree, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise user_code_error(path, error) from None


def user_code_error(
    path: Path, error: BaseException, subject: str = "", line: int = 1
) -> InputError:
    """Turns an exception from the user's code into bad input, at the innermost line of theirs."""
    folder = str(path.absolute().parent)
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, number) for frame, number in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    libraries = (
        str(Path(__file__).parents[1]),
        *(entry for entry in sys.path if "site-packages" in entry),
    )
    in_users_code = [
        (file, number)
        for file, number in places
        if file.startswith(folder) and not file.startswith(libraries)
    ]
    file, line = in_users_code[-1] if in_users_code else (str(path.absolute()), line)
    reason = error.msg if isinstance(error, SyntaxError) else str(error)
    if isinstance(error, ModuleNotFoundError) and error.name == "ml_dtypes":
        reason += "; `pip install ml_dtypes`, which is histostory's extra `ml`"
    where = Position.at(file, line)
    return InputError(f"{subject or path} stopped with {type(error).__name__}: {reason}\n  {where}")


@contextmanager
def importable(path: Path | None) -> Iterator[None]:
    """Makes the file's neighbours importable, and unloads them afterwards, as names may recur."""
    if path is None:
        yield
        return
    folder = path.resolve().parent
    before = set(sys.modules)
    bytecode_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.dont_write_bytecode = bytecode_setting
        sys.path[:] = [entry for entry in sys.path if entry != str(folder)]
        for name in set(sys.modules) - before:
            home = str(folder / name.partition(".")[0])
            if str(getattr(sys.modules[name], "__file__", None)).startswith(home):
                del sys.modules[name]


def run_for_globals(path: Path, overrides: Overrides | None = None) -> dict[str, Any]:
    """Runs the file as if it were imported, and returns its globals."""
    code = compile_file(path, overrides is not None)
    try:
        return vars(execute(path, code, "histostory_target", overrides))
    except (Exception, SystemExit) as error:
        if isinstance(error, KernelError) and error.kind == "compile":  # from C++ that it loads
            raise
        raise user_code_error(path, error) from None


def definition_line(function: Callable[..., Any]) -> Position:
    while isinstance(function, partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Position.at(code.co_filename, code.co_firstlineno) if code else Position("?", 1, "")


def call(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Calls a user's function. What it raises becomes bad input, unless it is a kernel's fault."""
    try:
        return function(*args, **named)
    except (KernelError, BrokenPipeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        where = definition_line(function)
        name = getattr(function, "__name__", "a function")
        raise user_code_error(Path(where.file), error, f"`{name}`", where.line) from error


def execute(
    path: Path, code: CodeType, name: str, overrides: Overrides | None = None
) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = code.co_filename
    if overrides:
        vars(module)[HOOK] = partial(overrides.after_assignment, names=vars(module))
    replaced = sys.modules.get(name)
    sys.modules[name] = module
    try:
        with importable(path):
            exec(code, vars(module))
    finally:
        sys.modules[name] = replaced or module
    return module
