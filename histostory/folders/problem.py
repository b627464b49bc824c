"""One case of an operator's folder: its data, its tiling, its launch and the verdict."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import KernelError, Position
from histostory.folders.cases import Case, Tensors, is_sequence, read_cases
from histostory.folders.definition import Option, Parameter
from histostory.folders.golden import Golden
from histostory.folders.judging import judged, rule_for
from histostory.folders.kernels import Kernels
from histostory.folders.layout import Layout
from histostory.folders.tiling import HostCode, Tiling
from histostory.folders.types import for_the_device
from histostory.folders.values import as_numpy, as_tensor, drawn, stored_shape
from histostory.harness import difference
from histostory.harness.arguments import Unwritten
from histostory.harness.blame import blame
from histostory.harness.target import Outcome, Problem, Target, Trial
from histostory.ir.types import GARBAGE, Array
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.runtime.hooks import supervised, unseen
from histostory.runtime.kernels import Kernel
from histostory.simt.memory import Padded

_SHAPE_WORDS = 9  # for an output whose shape the kernel works out: its rank, and 8 dimensions
_LARGEST_WORKSPACE = 1 << 32
Arrays = list[list[Array]]  # like `Tensors`


class Folder:
    """Its host code is built when that is first needed."""

    def __init__(
        self, layout: Layout, chip: Chip, defines: Mapping[str, str], timeout: float
    ) -> None:
        self.layout, self._chip, self._defines, self._timeout = layout, chip, defines, timeout
        self.cases = read_cases(layout.path)
        self.golden = Golden(layout)

    @cached_property
    def host(self) -> HostCode:
        return HostCode(self.layout, self._chip, self._timeout)

    @cached_property
    def kernels(self) -> Kernels:
        return Kernels(self.layout, self.host.definition, self._defines)

    def target(self, case: Case) -> Target:
        problem = FolderCase(self, case)
        return Target(
            case.name, _launched_by_its_case, case.where, problems=[problem], path=self.golden.path
        )


def _launched_by_its_case() -> None:
    """A target's kernel. Which one runs is known only when the case has been tiled."""


class FolderCase(Problem):
    noun = "case"

    def __init__(self, folder: Folder, case: Case) -> None:
        self._folder, self._case, self.name = folder, case, case.name
        self._definition = folder.host.definition
        self._tiling: Tiling | None = None
        self._missed = 0  # elements that the tolerance has let through

    def __str__(self) -> str:
        return f"{self._folder.layout.name}, case {self.name}"

    @cached_property
    def _inputs(self) -> Tensors:
        return self._case.tensors("input", self._definition.inputs)

    @cached_property
    def _outputs(self) -> Tensors:
        return self._case.tensors("output", self._definition.outputs)

    def reason_to_skip(self, most_elements: int) -> str | None:
        """It runs the golden, since that may import a package only when it is called."""
        try:
            tensors = [each for own in (*self._inputs, *self._outputs) for each in own]
            if (size := max((each.size for each in tensors), default=0)) > most_elements:
                return f"a tensor has {size:,} elements; raise --max-elements to run it"
            self._expected  # noqa: B018
        except ModuleNotFoundError as error:
            return f"it needs the package `{(error.name or str(error)).partition('.')[0]}`"
        except KernelError:
            pass  # the attempt will report it
        return None

    # Its data

    def _for_python(self, arrays: Arrays) -> list[Any]:
        """Copies, as a golden takes them."""
        return deepcopy(_by_parameter(self._definition.inputs, arrays))

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        found: dict[str, Any] = {"testcase_name": self.name, "short_soc_version": "Ascend950"}
        definition = self._definition
        sides = (
            ("input", definition.inputs, self._inputs),
            ("output", definition.outputs, self._outputs),
        )
        for side, parameters, tensors in sides:
            columns: dict[str, list[list[Any]]] = {
                "dtypes": [[each.element.name for each in own] for own in tensors],
                "formats": [[each.format for each in own] for own in tensors],
                "ori_shapes": [[each.original_shape for each in own] for own in tensors],
                "ori_formats": [[each.original_format for each in own] for own in tensors],
            }
            for name, column in columns.items():
                found[f"{side}_{name}"] = tuple(_by_parameter(parameters, column))
        return found | self._case.attributes

    @cached_property
    def _values(self) -> Arrays:
        case, parameters = self._case, self._definition.inputs
        self._folder.golden.require(case.operator)
        random, values = np.random.default_rng(zlib.crc32(self.name.encode())), []
        try:
            for parameter, own in zip(parameters, self._inputs):
                given = case.attributes.get(parameter.name)
                is_random = given is None or len(own) > 1
                values.append([drawn(e, random) if is_random else as_tensor(given, e) for e in own])
        except (TypeError, ValueError, OverflowError) as error:
            raise case.refuse(f"`{parameter.name}` cannot be given its values: {error}") from None
        arguments = self._for_python(values)
        adjusted = self._folder.golden.adjusted(case.operator, arguments, self._keywords)
        if adjusted is None:  # it may have changed them in place
            adjusted = arguments
        for number, (new, own) in enumerate(zip(_listed(adjusted), self._inputs)):
            is_list = parameters[number].option is Option.DYNAMIC and is_sequence(new)
            if new is not None and len(arrays := new if is_list else [new]) == len(own):
                values[number] = [as_tensor(*pair) for pair in zip(arrays, own)]
        return values

    @cached_property
    def _expected(self) -> list[Array | None]:
        """For each output tensor, flat. None for one that is not to be checked."""
        arguments, golden = self._for_python(self._values), self._folder.golden
        returned = _listed(golden.expected(self._case.operator, arguments, self._keywords))
        found = [e for own in returned for e in (own if _has_arrays(own) else [own])]
        counts = list(map(len, self._outputs))
        if len(returned) == len(counts):  # with an entry for an absent output too
            present = (own for own, count in zip(returned, counts) if count)
            found = [each for own in present for each in (own if _has_arrays(own) else [own])]
        if len(found) < sum(counts) or (sum(counts) and all(each is None for each in found)):
            given = sum(each is not None for each in found)
            reason = f"the golden returns {given} of its {sum(counts)} output tensors"
            raise self._case.refuse(reason)
        return [None if each is None else as_numpy(each).reshape(-1) for each in found]

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256(repr(sorted(self._case.attributes.items())).encode())
        try:
            for array in (each for own in self._values for each in own):
                digest.update(f"{array.dtype}{array.shape}".encode())
                digest.update(array.reshape(-1).view(np.uint8).data)
        except KernelError:
            pass  # a type that we lack
        return digest.hexdigest()[:12]

    # Its launch

    def _shared_input(self, output: int) -> int | None:
        """The input whose memory an output is."""
        names = [each.name for each in self._definition.inputs]
        if (name := self._definition.outputs[output].name) in names:
            return names.index(name)
        listed = _listed(self._case.cell("output_inplace_indexes") or ())
        if Option.DYNAMIC in (e.option for e in self._definition.outputs):
            listed = listed[:1] if len(self._outputs) == 1 else []
        number = listed[output] if output < len(listed) else None
        return number if isinstance(number, int) and 0 <= number < len(names) else None

    def _arguments(self, tiling: Tiling) -> tuple[list[Any], list[Array]]:
        """The kernel's, in order. And the output tensors among them, in their own types."""
        definition = self._definition
        inputs = [[Padded.copy_of(each) for each in own] for own in self._values]
        outputs: Arrays = []
        for number, (parameter, own) in enumerate(zip(definition.outputs, self._outputs)):
            is_cleared = tiling.needs_atomic and parameter.initial is not None
            first = parameter.initial if is_cleared else 1
            if (shared := self._shared_input(number)) is not None and inputs[shared]:
                outputs.append(inputs[shared])
            else:
                fresh = (np.full(stored_shape(e), first, e.element.dtype) for e in own)
                outputs.append(list(map(Padded.copy_of, fresh)))
        given = [[for_the_device(each) for each in own] for own in (*inputs, *outputs)]
        arguments = _by_parameter([*definition.inputs, *definition.outputs], given)
        if computed := sum(each.shape_is_computed for each in definition.outputs):
            arguments.append(Padded.copy_of(np.zeros(_SHAPE_WORDS * computed, np.uint64)))
        arguments.append(Padded.copy_of(np.full(tiling.workspace, GARBAGE, np.uint8)))
        # The kernel may read a struct that is larger than the part which the host has filled.
        arguments.append(np.frombuffer(tiling.data.ljust(1 << 16, b"\0"), np.uint8).copy())
        present = (own for own, listed in zip(outputs, self._outputs) if listed)
        return arguments, [np.asarray(each) for own in present for each in own]

    def _trial(
        self, tiling: Tiling, device: Device, fuses: bool = False
    ) -> tuple[Trial, list[str]]:
        """With the names of the kernel's parameters."""
        kernel = self._folder.kernels.loaded(tiling, self._inputs, self._outputs, fuses)
        block = 1 if isinstance(kernel, Kernel) else None
        sized, where = kernel.with_dynamic_ub(tiling.dynamic_ub), kernel.source.where
        target = Target(self.name, sized, where, tiling.blocks, block, block)
        return Trial(target, tiling.blocks, device), list(kernel.source.signature.parameters)

    def attempt(self, trial: Trial) -> Outcome:
        expected, values = self._expected, [each for own in self._values for each in own]
        host, attributes = self._folder.host, self._case.attributes
        tiling = self._tiling = host.tile(self._inputs, self._outputs, values, attributes)
        if tiling.workspace > _LARGEST_WORKSPACE:
            summary = f"a workspace of {tiling.workspace:,} B is more than the simulator holds"
            raise KernelError("launch", summary, self._definition.tiling_where)
        trial, names = self._trial(tiling, trial.device)
        arguments, outputs = self._arguments(tiling)
        if len(names) != len(arguments):
            summary = f"the kernel has {len(names)} parameters, and the definition makes "
            raise KernelError("launch", f"{summary}{len(arguments)} arguments", trial.target.where)
        workspace = Unwritten([arguments[-2].room], is_one_launch=True)
        with supervised(written=workspace.flags):
            profile = trial.run(arguments, {})
        fault, self._missed = self._verdict(outputs, expected, trial.target.where)
        if fault:
            self._explain(fault, trial, tiling, names)
        return Outcome(profile, fault and fault[0], dict(zip(names, arguments)))

    # The verdict

    def _output_tensors(self) -> Iterator[tuple[int, Parameter, str]]:
        for number, (parameter, own) in enumerate(zip(self._definition.outputs, self._outputs)):
            for k in range(len(own)):
                is_list = parameter.option is Option.DYNAMIC
                yield number, parameter, f"{parameter.name}[{k}]" if is_list else parameter.name

    def _verdict(
        self, outputs: Sequence[Array], expected: Sequence[Array | None], where: Position
    ) -> tuple[tuple[KernelError, int, Array] | None, int]:
        """The first wrong output's fault, its parameter and its misses.

        And the misses that pass.
        """
        missed = 0
        for (number, parameter, name), got, wanted in zip(
            self._output_tensors(), outputs, expected
        ):
            if wanted is None:
                continue
            if wanted.dtype.kind == "c" and got.dtype.kind != "c":
                wanted = wanted.astype(np.complex64).view(np.float32)
            if parameter.shape_is_computed:
                got = got.reshape(-1)[: wanted.size]
            if got.size != wanted.size:
                sizes = f"{wanted.size:,} elements for `{name}`, which has {got.size:,}"
                raise self._case.refuse(f"the golden returns {sizes}")
            rule = rule_for(self._case, number, got.dtype)
            flat, passed = judged(got.reshape(-1), wanted, rule)
            if passed:
                missed += int(np.count_nonzero(flat))
                continue
            wrong = flat.reshape(got.shape)
            words = filter(
                None, [f"{difference.share(name, wrong)} differ", difference.pattern(wrong)]
            )
            notes = difference.listing(name, got, wanted.reshape(got.shape), wrong)
            notes += [str(rule)] if rule else []
            return (KernelError("result", ": ".join(words), where, notes), number, wrong), missed
        return None, missed

    def _explain(
        self, found: tuple[KernelError, int, Array], trial: Trial, tiling: Tiling, names: list[str]
    ) -> None:
        fault, number, wrong = found
        parameter = self._definition.outputs[number]
        name = names[len(self._definition.inputs) + number]

        def fresh() -> dict[str, Any]:
            return dict(zip(names, self._arguments(tiling)[0]))

        if parameter.option is not Option.DYNAMIC and not parameter.shape_is_computed:
            blame(fault, trial, fresh, name, wrong, None)
        if difference.is_float(self._outputs[number][0].element.dtype):
            if self._passes_fused(tiling, trial):
                fault.notes.append("it would meet its tolerance with multiply-adds fused")
                fault.remedy = (
                    "we do not know what the vendor's compiler fuses: to be sure, call fma"
                )

    def _passes_fused(self, tiling: Tiling, trial: Trial) -> bool:
        arguments, outputs = self._arguments(tiling)
        try:
            with unseen(), supervised(launched=id):
                self._trial(tiling, trial.device, fuses=True)[0].run(arguments, {})
        except KernelError:
            return False
        return self._verdict(outputs, self._expected, trial.target.where)[0] is None

    def described(self, row: Row) -> Row:
        tiling = self._tiling
        row = replace(row, grid=tiling and tiling.blocks)
        missed = self._missed if row.passed else None
        return row.adding(tiling_key=tiling and tiling.key, skipped=None, missed=missed)


def _by_parameter(parameters: Sequence[Parameter], values: Sequence[list[Any]]) -> list[Any]:
    """A list for a list of tensors, and else the one value or None."""
    return [
        own if parameter.option is Option.DYNAMIC and own else next(iter(own), None)
        for parameter, own in zip(parameters, values)
    ]


def _listed(value: Any) -> list[Any]:
    return list(value) if is_sequence(value) else [value]


def _has_arrays(value: Any) -> bool:
    return is_sequence(value) and all(hasattr(each, "shape") for each in value)
