"""An operator's golden function, and the function that adjusts its random inputs."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from histostory.errors import InputError
from histostory.folders.layout import Layout
from histostory.runtime import userfile

Function = Callable[..., Any]
_INPUT_FILES = "input.py", "inputs.py"


class Golden:
    """A ModuleNotFoundError from its code comes through, so that the case can be skipped."""

    def __init__(self, layout: Layout) -> None:
        self._folder = layout.name
        self.path = layout.one_file("tests/assets/golden.py", "golden")
        self._failure: Exception | None = None

    @cached_property
    def _files(self) -> list[dict[str, Any]]:
        """The globals of golden.py, and of input.py if there is one."""
        if self._failure:
            raise self._failure
        paths = [self.path, *filter(Path.is_file, map(self.path.with_name, _INPUT_FILES))]
        try:
            return [_run_user_code(each, "", _globals_of, each) for each in paths]
        except (InputError, ModuleNotFoundError) as error:
            self._failure = error
            raise

    def _function(self, table: str, method: str, operator: str) -> Function | None:
        """Finds the function that a dict such as `__golden__` names, or a method of `__spec__`."""
        for names in reversed(self._files):
            listed = names.get(table)
            kernels = listed.get("kernel") if isinstance(listed, dict) else None
            for source, is_class in (kernels, False), (names.get("__spec__"), True):
                if not isinstance(source, dict) or not source:
                    continue
                name = (
                    source.get(operator) or source.get(self._folder) or next(iter(source.values()))
                )
                found = names.get(name) if isinstance(name, str) else name
                if found is None:
                    raise InputError(f"{names['__file__']} names `{name}`, and does not define it")
                if is_class:
                    found = getattr(found, method, None)
                if callable(found):
                    return found  # type: ignore[no-any-return]
        return None

    def require(self, operator: str) -> Function:
        function = self._function("__golden__", "golden", operator)
        if not function:
            example = f'__golden__ = {{"kernel": {{"{self._folder}": "NAME"}}}}'
            raise InputError(f"{self.path} names no golden function, as {example} would")
        return function

    def takes(self, operator: str, keyword: str) -> bool:
        parameters = inspect.signature(self.require(operator)).parameters
        return keyword in parameters or any(e.kind is e.VAR_KEYWORD for e in parameters.values())

    def adjust_inputs(self, operator: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
        function = self._function("__input__", "customize_inputs", operator)
        return _call(function, inputs, keywords) if function else None

    def call(self, operator: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return _call(self.require(operator), inputs, keywords)


def _globals_of(path: Path) -> dict[str, Any]:
    return vars(userfile.execute(path, userfile.compile_file(path), f"histostory_{path.stem}"))


def _call(function: Function, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Calls it with only the keywords that it takes, and without absent inputs that it lacks."""
    parameters = inspect.signature(function).parameters
    kinds = [each.kind for each in parameters.values()]
    positional = [n for n, e in parameters.items() if e.kind <= e.POSITIONAL_OR_KEYWORD]
    inputs = list(inputs)
    while inputs and inputs[-1] is None and inspect.Parameter.VAR_POSITIONAL not in kinds:
        if len(inputs) <= len(positional) and positional[len(inputs) - 1] not in keywords:
            break
        inputs.pop()
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    taken = positional[: len(inputs)]
    named = {k: v for k, v in keywords.items() if (takes_any or k in parameters) and k not in taken}
    where = userfile.definition_line(function)
    name = getattr(function, "__name__", "the golden")
    with np.errstate(all="ignore"):
        return _run_user_code(Path(where.file), f"`{name}`", lambda: function(*inputs, **named))


def _run_user_code(path: Path, subject: str, function: Function, *args: Any) -> Any:
    try:
        return function(*args)
    except (ModuleNotFoundError, InputError, BrokenPipeError):
        raise
    except (Exception, SystemExit) as error:
        raise userfile.user_code_error(path, error, subject) from None
