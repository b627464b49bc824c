"""`Operator`: a kernel with its arguments and its reference."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import Any

from histostory.errors import InputError, KernelWarning, Position
from histostory.harness import sweep
from histostory.harness.sized import SizedProblem
from histostory.harness.target import Target, check
from histostory.harness.varying import Variation
from histostory.report.rows import Row, Shape
from histostory.runtime import userfile
from histostory.runtime.device import Device, is_whole_number
from histostory.runtime.hooks import supervised
from histostory.runtime.kernels import Launchable
from histostory.runtime.loading import macro_definitions, reloader
from histostory.runtime.overrides import Overrides
from histostory.timing.profile import Profile

Sizes = int | Iterable[int] | None


class Operator:
    """A kernel, or a function that launches several, with what it takes to check it.

    `arguments(rng, size)` returns the kernel's arguments by name. `reference` gets copies of them,
    and returns by name the arrays that should have changed, or None for scratch. The first of
    `sizes` is the one that is timed. `grid` may be a function of `(size, block)`. Floats are
    compared as by `torch.testing.assert_close`, unless `rtol` or `atol` says otherwise.
    """

    def __init__(
        self,
        kernel: Launchable | Callable[..., object],
        arguments: Callable[[Any, Any], Mapping[str, Any]],
        reference: Callable[..., Mapping[str, Any]],
        *,
        sizes: Iterable[Any],
        grid: Shape | Callable[[Any, Any], Any] | None = None,
        block: Shape | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        caller = sys._getframe(1)
        self.where = Position.at(caller.f_code.co_filename, caller.f_lineno)
        self._namespace = caller.f_globals  # where `target` looks for the operator's name
        self.kernel = kernel
        self.arguments = arguments
        self.reference = reference
        self.grid = grid if callable(grid) else _parse_shape("grid", grid)
        self.block = _parse_shape("block", block)
        self.rtol = rtol
        self.atol = atol
        self.sizes = list(sizes) if isinstance(sizes, Iterable) else []
        self.reported: set[KernelWarning] = set()  # so that each warning is shown once
        for name in "kernel", "arguments", "reference":
            given = getattr(self, name)
            if not callable(given):
                raise InputError(f"`{name}` must be a function, not a {type(given).__name__}")
        if not self.sizes:
            raise InputError(f"`sizes` must be a list of at least one size, not {sizes!r}")
        for name, value in ("rtol", rtol), ("atol", atol):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise InputError(f"`{name}` must be a number from 0, not {value!r}")
        self.target().require(grid, block)

    @property
    def kernel_where(self) -> Position:
        kernel = self.kernel
        return (
            kernel.source.where
            if isinstance(kernel, Launchable)
            else userfile.definition_line(kernel)
        )

    def target(self, name: str | None = None) -> Target:
        """Returns the target that the commands run. Each call's target makes its data afresh."""
        variables = (key for key, value in self._namespace.items() if value is self)
        name = name or next(variables, getattr(self.kernel, "__name__", "operator"))
        bound = self.kernel.launch_bounds if isinstance(self.kernel, Launchable) else None
        problems = [SizedProblem(self, size) for size in self.sizes]
        return Target(name, self.kernel, self.where, self.grid, self.block, bound, None, problems)

    def run(self, size: Any = None, device: Device | None = None) -> Profile:
        """Run and check one size, by default the first. Raises a `KernelError` if it is wrong."""
        profile = self._check([self.sizes[0] if size is None else size], device)
        assert profile
        return profile

    def verify(self, device: Device | None = None) -> None:
        """Run and check every size."""
        self._check(self.sizes, device)

    def _check(self, sizes: list[Any], device: Device | None) -> Profile | None:
        """Checks each size, and returns the profile of the last."""
        target = replace(self.target(), problems=[SizedProblem(self, sizes[0])])
        for problem in chain(target.problems, (SizedProblem(self, size) for size in sizes[1:])):
            row, _ = check(target, problem, device or Device())
            if row.error:
                row.error.notes.append(f"Data: {problem}")
                raise row.error.with_traceback(None)
        return row.profile

    def sweep(
        self,
        grid: Sizes = None,
        block: Sizes = None,
        launch_bounds: Sizes = None,
        vary: Mapping[str, Iterable[object]] | None = None,
    ) -> list[dict[str, Any]]:
        """Returns the rows of `histostory sweep --format json`. With no list it searches.

        `vary` maps macros of the kernel's C++ to the values to try.
        """
        given = {"grid": grid, "block": block, "launch_bounds": launch_bounds}
        axes = [_parse_axis(name, sizes) for name, sizes in given.items()]
        device = Device()

        def check_one(target: Target, step: str = "") -> Row:
            substitute = reloader(target.overrides) if target.overrides else None
            with supervised(substitute=substitute):
                return check(target, target.problem, device)[0]

        def check_all(targets: Iterable[Target]) -> list[Row]:
            return list(map(check_one, targets))

        if values := _parse_vary({} if vary is None else vary):
            variation = Variation(self.target().name, self._target_with, check_one)
            rows = variation.sweep(values, axes, {})
        else:
            rows = sweep.sweep(self.target(), axes, device.chip, check_all)
            rows = [row.with_extras(defines={}) for row in rows]
        return [json.loads(json.dumps(row.as_dict())) for row in rows]

    def _target_with(self, overrides: Overrides) -> Target:
        """Returns a target whose C++ is compiled again with other macros."""
        other = copy(self)
        if isinstance(self.kernel, Launchable):
            other.kernel = reloader(overrides)(self.kernel)
            if other.kernel is self.kernel:
                remedy = "for a Python file's constants, use `histostory sweep --vary`"
                raise InputError(f"`vary` sets macros of C++, and this kernel is Python; {remedy}")
        return replace(other.target(self.target().name), overrides=overrides)


def _parse_vary(vary: Any) -> dict[str, list[str]]:
    if not isinstance(vary, Mapping):
        raise InputError(f"`vary` must be a dict such as {{'TILE': [64, 128]}}, not {vary!r}")
    texts = {}
    for name, given in vary.items():
        values = list(given) if isinstance(given, Iterable) and type(given) is not str else [given]
        if not values:
            raise InputError(f"`vary` has no value for `{name}`")
        texts[name] = list(dict.fromkeys(macro_definitions({name: each})[name] for each in values))
    return texts


def _parse_shape(name: str, given: Any) -> Shape | None:
    if given is None:
        return None
    if is_whole_number(given):
        return int(given)
    if not isinstance(given, tuple | list) or not all(map(is_whole_number, given)):
        raise InputError(f"`{name}` must be an int or a tuple of ints, not {given!r}")
    return tuple(map(int, given))


def _parse_axis(name: str, given: Any) -> list[int]:
    if given is None:
        return []
    sizes = list(given) if isinstance(given, Iterable) else [given]
    if not all(is_whole_number(size) and size > 0 for size in sizes):
        raise InputError(f"`{name}` must be a list of sizes such as [2, 4, 8], not {given!r}")
    return list(dict.fromkeys(map(int, sizes)))
