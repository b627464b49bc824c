"""An operator at one size: its arguments, what its reference makes of them, and the verdict."""

import hashlib
import inspect
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from histostory.checks.provenance import LastLaunch, Stores, Watcher
from histostory.errors import InputError, KernelError, KernelWarning, suggestion
from histostory.harness import difference
from histostory.harness.arguments import (
    Unwritten,
    arrays_in,
    bytes_of,
    copied,
    empty_is_garbage,
    flattened,
    spoil,
)
from histostory.harness.blame import blame, left_alone, may_be_meant
from histostory.harness.difference import EXACT, Tolerance, is_float
from histostory.harness.fingerprint import fingerprint
from histostory.harness.target import Outcome, Problem, Trial
from histostory.ir.types import Array
from histostory.report.rows import Shape
from histostory.runtime import userfile
from histostory.runtime.arguments import as_array, is_array
from histostory.runtime.device import is_whole
from histostory.runtime.hooks import supervised
from histostory.runtime.kernels import Launchable, report
from histostory.timing.profile import Profile

if TYPE_CHECKING:
    from histostory.harness.operators import Operator


class Sized(Problem):
    noun = "size"

    def __init__(self, operator: "Operator", size: Any) -> None:
        self._operator = operator
        self.size = size
        self.name = f"size {size}"
        self._tolerance = Tolerance(operator.rtol, operator.atol)
        self._empty: list[str] = []  # the arguments that come from np.empty
        self._makers: tuple[object, object] | None = None  # of the data, and of what is expected

    def __str__(self) -> str:
        return self.name

    def take_over(self, earlier: "Sized | None") -> None:
        """Keep what an earlier run of the operator's file has made, where it would be the same.

        To be called before anything is made, since making it may change the file's variables.
        """
        operator = self._operator
        folder = os.path.dirname(self._operator.where.file)
        self._makers = (
            fingerprint([operator.arguments, self.size], folder),
            fingerprint(operator.reference, folder),
        )
        if not earlier or not earlier._makers:
            return
        is_same = [ours == theirs for ours, theirs in zip(self._makers, earlier._makers)]
        if operator.arguments is earlier._operator.arguments and self.size is earlier.size:
            is_same = [True, is_same[1] or operator.reference is earlier._operator.reference]
        kept = ["given", "before", "_empty"] if is_same[0] else []
        kept += ["expected", "pure_outputs", "id"] if all(is_same) else []
        vars(self).update({name: made for name, made in vars(earlier).items() if name in kept})

    def _refuse(self, function: Callable[..., Any], reason: str) -> NoReturn:
        name = getattr(function, "__name__", "the function")
        where = userfile.place_of(function)
        raise InputError(f"at {self.name}, `{name}` {reason}\n  {where}")

    def grid_by(self, rule: Callable[..., Any], block: Shape | None) -> Shape:
        grid = userfile.call(rule, self.size, block)
        if not all(map(is_whole, grid if isinstance(grid, tuple) else [grid])):
            self._refuse(rule, f"returns {grid!r}, and a grid is an int or a tuple of ints")
        return tuple(map(int, grid)) if isinstance(grid, tuple) else int(grid)

    @cached_property
    def given(self) -> dict[str, Any]:
        make = self._operator.arguments
        with empty_is_garbage() as empty:
            given = userfile.call(make, np.random.default_rng(0), self.size)
        if not isinstance(given, Mapping):
            self._refuse(make, f"returns a {type(given).__name__}, not a dict by parameter name")
        try:
            self._signature.bind(**self._by_parameter(given))
        except TypeError as error:
            names = ", ".join(self._signature.parameters)
            strangers = set(self._by_parameter(given)) - set(self._signature.parameters)
            reason = f"`{min(strangers)}` is none of them" if strangers else error
            self._refuse(make, f"must return the kernel's parameters ({names}), but {reason}")
        for name, value in flattened(given).items():
            if isinstance(value, np.ndarray) and any(np.may_share_memory(value, e) for e in empty):
                self._empty.append(name)
        return dict(given)

    @cached_property
    def _signature(self) -> inspect.Signature:
        kernel = self._operator.kernel
        if isinstance(kernel, Launchable):
            return kernel.source.signature
        return inspect.signature(kernel)

    def _by_parameter(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        """A C++ parameter whose name is one of Python's keywords has an underscore after it."""
        known = self._signature.parameters
        return {
            f"{name}_" if name not in known and f"{name}_" in known else str(name): value
            for name, value in values.items()
        }

    @cached_property
    def before(self) -> dict[str, Array]:
        return arrays_in(self.given, self._operator.where)

    def _referred(self, arguments: dict[str, Any]) -> dict[str, Array | None]:
        reference = self._operator.reference
        try:  # by position if its parameters have other names
            inspect.signature(reference).bind(**arguments)
            args = []
            named = arguments
        except (TypeError, ValueError):
            args = list(arguments.values())
            named = {}
        with np.errstate(all="ignore"):
            returned = userfile.call(reference, *args, **named)
        if not isinstance(returned, Mapping):
            kind = "None" if returned is None else f"a {type(returned).__name__}"
            self._refuse(reference, f"returns {kind}, not a dict of the arrays that should change")
        return {name: self._fitted(name, value) for name, value in flattened(returned).items()}

    def _fitted(self, name: str, value: Any) -> Array | None:
        """What the reference returned, in the shape and type of its argument."""
        reference = self._operator.reference
        if name not in self.before:
            known = f"{', '.join(self.before)}{suggestion(name, self.before)}"
            self._refuse(reference, f"returns `{name}`, which is none of the arrays: {known}")
        if value is None:
            return None
        like = self.before[name]
        where = userfile.place_of(reference)
        if is_array(value) and not isinstance(value, np.ndarray):
            value = as_array(where, name, value)
        if not isinstance(value, np.ndarray | np.generic | int | float):
            self._refuse(reference, f"returns `{name}` as a {type(value).__name__}, not an array")
        array = np.asarray(value)
        if array.shape != like.shape and not array.size == like.size == 1:
            self._refuse(
                reference, f"returns `{name}` with the shape {array.shape}, not {like.shape}"
            )
        is_number = array.dtype.kind in "biu" or (is_float(array.dtype) and is_float(like.dtype))
        is_number = is_number or array.dtype == like.dtype  # which the launch will judge
        if array.dtype.names != like.dtype.names or not (is_number or like.dtype.names):
            self._refuse(reference, f"returns `{name}` as {array.dtype}, and it is {like.dtype}")
        with np.errstate(all="ignore"):
            fitted = array.astype(like.dtype, order="C", copy=array.base is not None).reshape(
                like.shape
            )
        if like.dtype.kind in "biu" and (fitted != array).any():
            self._refuse(reference, f"returns values for `{name}` that do not fit {like.dtype}")
        return fitted

    @cached_property
    def expected(self) -> dict[str, Array | None]:
        """None for scratch."""
        expected = self._referred(copied(self.given))
        if all(value is None for value in expected.values()):
            self._refuse(self._operator.reference, "returns no array, so nothing would be checked")
        return expected

    @cached_property
    def pure_outputs(self) -> list[str]:
        """Those whose first contents make no difference to the reference."""
        return [
            name for name, value in self.expected.items() if value is None or self._is_pure(name)
        ]

    def _is_pure(self, name: str) -> bool:
        arguments = copied(self.given)
        spoil(arrays_in(arguments, self._operator.where)[name])
        try:
            other = self._referred(arguments)
        except InputError:  # as from an index that is now out of range
            return False
        pairs = ((other.get(key), value) for key, value in self.expected.items())
        return not any(b is not None and (a is None or EXACT.differs(a, b).any()) for a, b in pairs)

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256()
        for name, value in flattened(self.given).items():
            if (array := self.before.get(name)) is None:
                value = value.item() if isinstance(value, np.generic) else value
                digest.update(f"{name}={getattr(value, '__name__', value)};".encode())
                continue
            digest.update(f"{name}:{array.dtype}{array.shape};".encode())
            if name not in self.pure_outputs:
                digest.update(bytes_of(array).data)
        return digest.hexdigest()[:12]

    def _fresh(self) -> dict[str, Any]:
        return self._by_parameter(copied(self.given))

    def attempt(self, trial: Trial) -> Outcome:
        arguments = copied(self.given)
        expected = self.expected
        arrays = arrays_in(arguments, self._operator.where)
        lucky = {name: Stores(arrays[name]) for name in expected if self._may_be_lucky(name)}
        profile = self._run(trial, arguments, [*lucky.values()])
        if faults := self.faults(arrays):
            name, fault, wrong = faults[0]
            wanted = expected.get(name)
            blame(fault, trial, self._fresh, self._parameter_path(name), wrong, wanted)
            fault.notes += (f"also, {other.summary}" for _, other, _ in faults[1:])
            return Outcome(profile, fault, arguments)
        for name, stores in lucky.items():
            before = self.before[name]
            where = self._operator.kernel_where
            if luck := left_alone(name, before, stores, where):
                if trial.device.strict or not profile or not may_be_meant(before, stores, expected):
                    return Outcome(profile, luck, arguments)
                warning = KernelWarning(luck.kind, f"{luck.summary}; {luck.remedy}", where)
                report([warning], profile, self._operator.reported)
        return Outcome(profile, None, arguments)

    def _run(
        self, trial: Trial, arguments: dict[str, Any], watchers: list[Watcher]
    ) -> Profile | None:
        arrays = arrays_in(arguments, self._operator.where)
        is_one_launch = trial.target.has_grid
        unwritten = Unwritten((arrays[e] for e in self._empty), is_one_launch)
        last = LastLaunch()
        originals = [(each, self.before[name]) for name, each in arrays.items() if is_one_launch]
        try:
            with supervised(written=unwritten.flags, originals=originals):
                watchers += [] if is_one_launch else [last]
                return trial.run((), self._by_parameter(arguments), watchers)
        except KernelError as fault:
            fault.notes += self._already_wrong(trial, arrays, last)
            raise

    def _already_wrong(
        self, trial: Trial, arrays: Mapping[str, Array], failed: LastLaunch
    ) -> list[str]:
        """About the arrays that earlier launches have made, and that the failed one only reads."""
        notes = []
        for name, fault, wrong in self.faults(arrays) if failed.number > 1 else ():
            if (
                failed.only_reads(arrays[name])
                and EXACT.differs(arrays[name], self.before[name]).any()
            ):
                blame(fault, trial, self._fresh, self._parameter_path(name), wrong, None)
                share = difference.share(name, wrong)
                notes.append(f"Before this launch, {share} already differ from the reference:")
                notes += (f"  {each}" for each in (fault.where, *fault.notes))
        return notes

    def _parameter_path(self, name: str) -> str:
        first, dot, rest = name.partition(".")
        return next(iter(self._by_parameter({first: None}))) + dot + rest

    def faults(self, arrays: Mapping[str, Array]) -> list[tuple[str, KernelError, Array]]:
        """Each array that is wrong, with where it is. A spoilt input comes first."""
        given = flattened(self.given)
        found = []
        returned = [id(given[name]) for name in self.expected]
        inputs = {
            name: array for name, array in self.before.items() if id(given[name]) not in returned
        }
        for name, wanted in (inputs | self.expected).items():
            tolerance = EXACT if name in inputs else self._tolerance
            if wanted is None or name not in arrays:
                continue
            if not (wrong := tolerance.differs(got := arrays[name], wanted)).any():
                continue
            verb = "changed, and the reference does not return it" if name in inputs else "differ"
            words = filter(
                None, [f"{difference.share(name, wrong)} {verb}", difference.pattern(wrong)]
            )
            notes = difference.listing(name, got, wanted, wrong)
            remedy = ""
            if name in inputs:
                remedy = (
                    f'leave it alone; if it is scratch, let the reference return "{name}": None'
                )
            elif EXACT.differs(got[wrong], self.before[name][wrong]).any():
                notes += difference.observations(got[wrong], wanted[wrong], tolerance)
            fault = KernelError(
                "result", ": ".join(words), self._operator.kernel_where, notes, remedy
            )
            found.append((name, fault, wrong))
        return found

    def _may_be_lucky(self, name: str) -> bool:
        """Whether some element of an output would pass if it were left alone."""
        if (expected := self.expected[name]) is None or name not in self.pure_outputs:
            return False
        return not self._tolerance.differs(self.before[name], expected).all()
