"""An operator at one size: makes its arguments, calls its reference, and checks the kernel."""

import hashlib
import inspect
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NoReturn, Protocol

import numpy as np

from histostory.checks.provenance import LastLaunch, Stores, Watcher
from histostory.errors import InputError, KernelError, KernelWarning, Position, suggestion
from histostory.harness import difference
from histostory.harness.arguments import (
    WrittenBytesTracker,
    arrays_in,
    bytes_of,
    copy_arrays,
    empty_is_garbage,
    flatten,
    perturb,
)
from histostory.harness.blame import blame, may_be_padding, unwritten_fault
from histostory.harness.difference import EXACT, Tolerance, is_float
from histostory.harness.fingerprint import fingerprint
from histostory.harness.target import Outcome, Problem, Trial
from histostory.ir.types import Array
from histostory.report.rows import Shape
from histostory.runtime import userfile
from histostory.runtime.arguments import as_array, is_array
from histostory.runtime.device import is_whole_number
from histostory.runtime.hooks import supervised
from histostory.runtime.kernels import Launchable, report_warnings
from histostory.timing.profile import Profile


class OperatorLike(Protocol):
    """The parts of an `Operator` that its problems use."""

    kernel: Launchable | Callable[..., object]
    arguments: Callable[[Any, Any], Mapping[str, Any]]
    reference: Callable[..., Mapping[str, Any]]
    rtol: float | None
    atol: float | None
    where: Position
    reported: set[KernelWarning]

    @property
    def kernel_where(self) -> Position: ...


class SizedProblem(Problem):
    """The data of an operator at one size. It is made when first needed, and then cached."""

    noun = "size"

    def __init__(self, operator: OperatorLike, size: Any) -> None:
        self._operator = operator
        self.size = size
        self.name = f"size {size}"
        self._tolerance = Tolerance(operator.rtol, operator.atol)
        self._empty: list[str] = []  # the arguments that come from np.empty
        self._fingerprints: tuple[object, object] | None = None  # of `arguments` and `reference`

    def __str__(self) -> str:
        return self.name

    def reuse_results(self, earlier: "SizedProblem | None") -> None:
        """Takes over cached values from an earlier run of the operator's file, if they still hold.

        Call it before any data is made, since making the data may change the file's variables.
        """
        operator = self._operator
        folder = os.path.dirname(operator.where.file)
        self._fingerprints = (
            fingerprint([operator.arguments, self.size], folder),
            fingerprint(operator.reference, folder),
        )
        if not earlier or not earlier._fingerprints:
            return
        same_data = self._fingerprints[0] == earlier._fingerprints[0]
        same_reference = self._fingerprints[1] == earlier._fingerprints[1]
        if operator.arguments is earlier._operator.arguments and self.size is earlier.size:
            same_data = True
            same_reference |= operator.reference is earlier._operator.reference
        if not same_data:
            return
        cached = ["given", "before", "_empty"]
        if same_reference:
            cached += ["expected", "pure_outputs", "id"]
        vars(self).update({name: value for name, value in vars(earlier).items() if name in cached})

    def _refuse(self, function: Callable[..., Any], reason: str) -> NoReturn:
        name = getattr(function, "__name__", "the function")
        where = userfile.definition_line(function)
        raise InputError(f"at {self.name}, `{name}` {reason}\n  {where}")

    def grid_by(self, rule: Callable[..., Any], block: Shape | None) -> Shape:
        grid = userfile.call(rule, self.size, block)
        if not all(map(is_whole_number, grid if isinstance(grid, tuple) else [grid])):
            self._refuse(rule, f"returns {grid!r}, and a grid is an int or a tuple of ints")
        return tuple(map(int, grid)) if isinstance(grid, tuple) else int(grid)

    @cached_property
    def given(self) -> dict[str, Any]:
        """The kernel's arguments by name. Every run gets a copy of them."""
        make = self._operator.arguments
        with empty_is_garbage() as empty:
            given = userfile.call(make, np.random.default_rng(0), self.size)
        if not isinstance(given, Mapping):
            self._refuse(make, f"returns a {type(given).__name__}, not a dict by parameter name")
        try:
            self._signature.bind(**self._by_parameter(given))
        except TypeError as error:
            names = ", ".join(self._signature.parameters)
            unknown = set(self._by_parameter(given)) - set(self._signature.parameters)
            reason = f"`{min(unknown)}` is none of them" if unknown else error
            self._refuse(make, f"must return the kernel's parameters ({names}), but {reason}")
        for name, value in flatten(given).items():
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
        """Keys the values as the signature does, where a Python keyword like `in` becomes `in_`."""
        known = self._signature.parameters
        return {
            f"{name}_" if name not in known and f"{name}_" in known else str(name): value
            for name, value in values.items()
        }

    @cached_property
    def before(self) -> dict[str, Array]:
        """The arrays among the arguments, as they are before any launch."""
        return arrays_in(self.given, self._operator.where)

    def _call_reference(self, arguments: dict[str, Any]) -> dict[str, Array | None]:
        reference = self._operator.reference
        try:
            inspect.signature(reference).bind(**arguments)
            args = []
            named = arguments
        except (TypeError, ValueError):  # its parameters have other names, so go by position
            args = list(arguments.values())
            named = {}
        with np.errstate(all="ignore"):
            returned = userfile.call(reference, *args, **named)
        if not isinstance(returned, Mapping):
            kind = "None" if returned is None else f"a {type(returned).__name__}"
            self._refuse(reference, f"returns {kind}, not a dict of the arrays that should change")
        return {name: self._conform(name, value) for name, value in flatten(returned).items()}

    def _conform(self, name: str, value: Any) -> Array | None:
        """Converts a result of the reference to the shape and type of the argument `name`."""
        reference = self._operator.reference
        if name not in self.before:
            known = f"{', '.join(self.before)}{suggestion(name, self.before)}"
            self._refuse(reference, f"returns `{name}`, which is none of the arrays: {known}")
        if value is None:
            return None
        like = self.before[name]
        where = userfile.definition_line(reference)
        if is_array(value) and not isinstance(value, np.ndarray):
            value = as_array(where, name, value)
        if not isinstance(value, np.ndarray | np.generic | int | float):
            self._refuse(reference, f"returns `{name}` as a {type(value).__name__}, not an array")
        array = np.asarray(value)
        if array.shape != like.shape and not array.size == like.size == 1:
            self._refuse(
                reference, f"returns `{name}` with the shape {array.shape}, not {like.shape}"
            )
        if not _is_convertible(array.dtype, like.dtype):
            self._refuse(reference, f"returns `{name}` as {array.dtype}, and it is {like.dtype}")
        is_view = array.base is not None
        with np.errstate(all="ignore"):
            converted = array.astype(like.dtype, order="C", copy=is_view).reshape(like.shape)
        if like.dtype.kind in "biu" and (converted != array).any():
            self._refuse(reference, f"returns values for `{name}` that do not fit {like.dtype}")
        return converted

    @cached_property
    def expected(self) -> dict[str, Array | None]:
        """What each output should hold after the launch. A scratch array has None."""
        expected = self._call_reference(copy_arrays(self.given))
        if all(value is None for value in expected.values()):
            self._refuse(self._operator.reference, "returns no array, so nothing would be checked")
        return expected

    @cached_property
    def pure_outputs(self) -> list[str]:
        """The outputs whose initial contents make no difference to the reference's results."""
        return [
            name for name, value in self.expected.items() if value is None or self._is_pure(name)
        ]

    def _is_pure(self, name: str) -> bool:
        arguments = copy_arrays(self.given)
        perturb(arrays_in(arguments, self._operator.where)[name])
        try:
            other = self._call_reference(arguments)
        except InputError:  # the array may hold indices, which are then out of range
            return False
        for key, expected in self.expected.items():
            if expected is None:
                continue
            result = other.get(key)
            if result is None or EXACT.differs(result, expected).any():
                return False
        return True

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256()
        for name, value in flatten(self.given).items():
            array = self.before.get(name)
            if array is None:
                value = value.item() if isinstance(value, np.generic) else value
                digest.update(f"{name}={getattr(value, '__name__', value)};".encode())
                continue
            digest.update(f"{name}:{array.dtype}{array.shape};".encode())
            if name not in self.pure_outputs:
                digest.update(bytes_of(array).data)
        return digest.hexdigest()[:12]

    def _fresh_arguments(self) -> dict[str, Any]:
        return self._by_parameter(copy_arrays(self.given))

    def attempt(self, trial: Trial) -> Outcome:
        arguments = copy_arrays(self.given)
        expected = self.expected
        arrays = arrays_in(arguments, self._operator.where)
        to_watch = filter(self._could_pass_unwritten, expected)
        watched = {name: Stores(arrays[name]) for name in to_watch}
        profile = self._run(trial, arguments, list(watched.values()))
        if faults := self.faults(arrays):
            name, fault, wrong = faults[0]
            wanted = expected.get(name)
            blame(fault, trial, self._fresh_arguments, self._parameter_path(name), wrong, wanted)
            fault.notes += (f"also, {other.summary}" for _, other, _ in faults[1:])
            return Outcome(profile, fault, arguments)
        for name, stores in watched.items():
            before = self.before[name]
            where = self._operator.kernel_where
            gap = unwritten_fault(name, before, stores, where)
            if not gap:
                continue
            if trial.device.strict or not profile or not may_be_padding(before, stores, expected):
                return Outcome(profile, gap, arguments)
            warning = KernelWarning(gap.kind, f"{gap.summary}; {gap.remedy}", where)
            report_warnings([warning], profile, self._operator.reported)
        return Outcome(profile, None, arguments)

    def _run(
        self, trial: Trial, arguments: dict[str, Any], watchers: list[Watcher]
    ) -> Profile | None:
        arrays = arrays_in(arguments, self._operator.where)
        is_one_launch = trial.target.has_grid
        unwritten = WrittenBytesTracker((arrays[e] for e in self._empty), is_one_launch)
        last = LastLaunch()
        originals = []
        if is_one_launch:
            originals = [(array, self.before[name]) for name, array in arrays.items()]
        else:
            watchers = [*watchers, last]
        try:
            with supervised(written_flags_of=unwritten.flags, originals=originals):
                return trial.run((), self._by_parameter(arguments), watchers)
        except KernelError as fault:
            fault.notes += self._notes_on_earlier_launches(trial, arrays, last)
            raise

    def _notes_on_earlier_launches(
        self, trial: Trial, arrays: Mapping[str, Array], failed: LastLaunch
    ) -> list[str]:
        """Describes the arrays that an earlier launch got wrong and the failed one only reads."""
        if failed.number <= 1:
            return []
        notes = []
        for name, fault, wrong in self.faults(arrays):
            array = arrays[name]
            if failed.only_reads(array) and EXACT.differs(array, self.before[name]).any():
                blame(fault, trial, self._fresh_arguments, self._parameter_path(name), wrong, None)
                share = difference.describe_mask_size(name, wrong)
                notes.append(f"Before this launch, {share} already differ from the reference:")
                notes += (f"  {each}" for each in (fault.where, *fault.notes))
        return notes

    def _parameter_path(self, name: str) -> str:
        """Returns an array's name as the signature spells it, such as `in_.data` for `in.data`."""
        first, dot, rest = name.partition(".")
        (parameter,) = self._by_parameter({first: None})
        return parameter + dot + rest

    def faults(self, arrays: Mapping[str, Array]) -> list[tuple[str, KernelError, Array]]:
        """Returns the name, the fault and the mask of wrong elements for each wrong array.

        Inputs that were overwritten come before the outputs.
        """
        given = flatten(self.given)
        faults = []
        returned = [id(given[name]) for name in self.expected]
        inputs = {
            name: array for name, array in self.before.items() if id(given[name]) not in returned
        }
        for name, wanted in (inputs | self.expected).items():
            tolerance = EXACT if name in inputs else self._tolerance
            if wanted is None or name not in arrays:
                continue
            got = arrays[name]
            wrong = tolerance.differs(got, wanted)
            if not wrong.any():
                continue
            verb = "changed, and the reference does not return it" if name in inputs else "differ"
            summary = f"{difference.describe_mask_size(name, wrong)} {verb}"
            if pattern := difference.describe_mask_pattern(wrong):
                summary += f": {pattern}"
            notes = difference.list_wrong_elements(name, got, wanted, wrong)
            remedy = ""
            if name in inputs:
                remedy = (
                    f'leave it alone; if it is scratch, let the reference return "{name}": None'
                )
            elif EXACT.differs(got[wrong], self.before[name][wrong]).any():
                notes += difference.observations(got[wrong], wanted[wrong], tolerance)
            fault = KernelError("result", summary, self._operator.kernel_where, notes, remedy)
            faults.append((name, fault, wrong))
        return faults

    def _could_pass_unwritten(self, name: str) -> bool:
        """Returns whether some element of an output is right even before the kernel writes it."""
        expected = self.expected[name]
        if expected is None or name not in self.pure_outputs:
            return False
        return not self._tolerance.differs(self.before[name], expected).all()


def _is_convertible(source: np.dtype[np.generic], target: np.dtype[np.generic]) -> bool:
    """Records need the same fields. Integers convert to any type, and floats only to floats."""
    if source.names != target.names:
        return False
    if target.names or source == target:  # the launch refuses a type that kernels cannot take
        return True
    return source.kind in "biu" or (is_float(source) and is_float(target))
