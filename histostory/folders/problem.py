"""One case of an operator's folder: its tiling, its launch and the verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import KernelError, KernelWarning, Position
from histostory.folders.arguments import arguments_of
from histostory.folders.cases import Case, read_cases
from histostory.folders.data import CaseData
from histostory.folders.definition import Option, Parameter
from histostory.folders.golden import Golden
from histostory.folders.judging import judge, rule_for
from histostory.folders.kernels import Kernels
from histostory.folders.layout import Layout
from histostory.folders.tiling import HostCode, Tiling
from histostory.harness import difference
from histostory.harness.arguments import WrittenBytesTracker
from histostory.harness.blame import blame
from histostory.harness.target import Outcome, Problem, Target, Trial
from histostory.ir.types import Array
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.runtime.hooks import hidden_rerun, supervised
from histostory.runtime.kernels import Kernel, report_warnings
from histostory.runtime.userfile import definition_line

_LARGEST_WORKSPACE = 1 << 32


class Folder:
    """An operator's folder. Its host code is built when that is first needed."""

    def __init__(
        self, layout: Layout, chip: Chip, defines: Mapping[str, str], timeout: float
    ) -> None:
        self.layout = layout
        self._chip = chip
        self._defines = defines
        self._timeout = timeout
        self.cases = read_cases(layout.path)
        self.golden = Golden(layout)
        self.reported: set[KernelWarning] = set()  # so that each is printed once for all cases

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
    """Stands for a target's kernel, since the real one is known only once the case is tiled."""


class _WrongOutput(NamedTuple):
    fault: KernelError
    number: int  # of its parameter, among the outputs
    misses: Array  # a flag for each element


class FolderCase(Problem):
    noun = "case"

    def __init__(self, folder: Folder, case: Case) -> None:
        self._folder = folder
        self._case = case
        self.name = case.name
        self._definition = folder.host.definition
        self._data = CaseData(case, self._definition, folder.golden)
        self._tiling: Tiling | None = None
        self._missed = 0  # elements that the tolerance has let through

    def __str__(self) -> str:
        return f"{self._folder.layout.name}, case {self.name}"

    @property
    def id(self) -> str:
        return self._data.id

    def reason_to_skip(self, most_elements: int) -> str | None:
        """Returns None if the case can run. This calls the golden, which may import a package."""
        try:
            tensors = [each for own in (*self._data.inputs, *self._data.outputs) for each in own]
            size = max((each.size for each in tensors), default=0)
            if size > most_elements:
                return f"a tensor has {size:,} elements; raise --max-elements to run it"
            self._data.expected  # noqa: B018
        except ModuleNotFoundError as error:
            return f"it needs the package `{(error.name or str(error)).partition('.')[0]}`"
        except KernelError:
            pass  # the attempt will report it
        return None

    def _trial(
        self, tiling: Tiling, device: Device, fuses: bool = False
    ) -> tuple[Trial, list[str]]:
        """Returns the launch that a tiling asks for, and the names of the kernel's parameters."""
        kernel = self._folder.kernels.load(tiling, self._data.inputs, self._data.outputs, fuses)
        block = 1 if isinstance(kernel, Kernel) else None
        sized = kernel.with_dynamic_ub(tiling.dynamic_ub)
        where = kernel.source.where
        target = Target(self.name, sized, where, tiling.blocks, block, block)
        return Trial(target, tiling.blocks, device), list(kernel.source.signature.parameters)

    def attempt(self, trial: Trial) -> Outcome:
        expected = self._data.expected
        values = [each for own in self._data.values for each in own]
        host = self._folder.host
        attributes = self._case.attributes
        tiling = self._tiling = host.tile(self._data.inputs, self._data.outputs, values, attributes)
        if tiling.workspace > _LARGEST_WORKSPACE:
            summary = f"a workspace of {tiling.workspace:,} B is more than the simulator holds"
            raise KernelError("launch", summary, self._definition.tiling_where)
        trial, names = self._trial(tiling, trial.device)
        arguments, outputs = arguments_of(self._data, tiling)
        if len(names) != len(arguments):
            summary = f"the kernel has {len(names)} parameters, and the definition makes "
            raise KernelError("launch", f"{summary}{len(arguments)} arguments", trial.target.where)
        workspace = WrittenBytesTracker([arguments[-2].room], is_one_launch=True)
        with supervised(written_flags_of=workspace.flags):
            profile = trial.run(arguments, {})
        warnings = [*self._data.warnings(), *self._unchecked_outputs()]
        if warnings and trial.device.strict:
            raise KernelError(*warnings[0])
        if profile:
            report_warnings(warnings, profile, self._folder.reported)
        wrong, self._missed = self._verdict(outputs, expected, trial.target.where)
        if wrong:
            self._explain(wrong, trial, tiling, names)
            if profile and not profile.gm_write_bytes:
                wrong.fault.remedy = f"the kernel wrote nothing: see to its tiling key {tiling.key}"
        return Outcome(profile, wrong.fault if wrong else None, dict(zip(names, arguments)))

    def _output_tensors(self) -> Iterator[tuple[int, Parameter, str]]:
        """Yields each output tensor's parameter number, parameter and name."""
        for number, parameter in enumerate(self._definition.outputs):
            is_list = parameter.option is Option.DYNAMIC
            for k in range(len(self._data.outputs[number])):
                yield number, parameter, f"{parameter.name}[{k}]" if is_list else parameter.name

    def _unchecked_outputs(self) -> Iterator[KernelWarning]:
        where = definition_line(self._folder.golden.require(self._case.operator))
        for (_, _, name), wanted in zip(self._output_tensors(), self._data.expected):
            if wanted is None:
                message = f"`{name}` is not checked, as the golden returns nothing for it"
                yield KernelWarning("result", message, where)

    def _verdict(
        self, outputs: Sequence[Array], expected: Sequence[Array | None], where: Position
    ) -> tuple[_WrongOutput | None, int]:
        """Returns the first wrong output, and how many misses the tolerances have let through."""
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
            flat, passed = judge(got.reshape(-1), wanted, rule)
            if passed:
                missed += int(np.count_nonzero(flat))
                continue
            wrong = flat.reshape(got.shape)
            summary = f"{difference.describe_mask_size(name, wrong)} differ"
            if pattern := difference.describe_mask_pattern(wrong):
                summary += f": {pattern}"
            notes = difference.list_wrong_elements(name, got, wanted.reshape(got.shape), wrong)
            if rule:
                notes.append(str(rule))
            return _WrongOutput(KernelError("result", summary, where, notes), number, wrong), missed
        return None, missed

    def _explain(self, found: _WrongOutput, trial: Trial, tiling: Tiling, names: list[str]) -> None:
        """Adds who wrote the first wrong element, and whether fusing would have passed."""
        fault, number, wrong = found
        parameter = self._definition.outputs[number]
        name = names[len(self._definition.inputs) + number]

        def fresh_arguments() -> dict[str, Any]:
            return dict(zip(names, arguments_of(self._data, tiling)[0]))

        if parameter.option is not Option.DYNAMIC and not parameter.shape_is_computed:
            blame(fault, trial, fresh_arguments, name, wrong, None)
        dtype = self._data.outputs[number][0].element.dtype
        if difference.is_float(dtype) and self._passes_fused(tiling, trial):
            fault.notes.append("it would meet its tolerance with multiply-adds fused")
            fault.remedy = "we do not know what the vendor's compiler fuses: to be sure, call fma"

    def _passes_fused(self, tiling: Tiling, trial: Trial) -> bool:
        arguments, outputs = arguments_of(self._data, tiling)
        try:
            with hidden_rerun(), supervised(on_launch=id):
                fused, _ = self._trial(tiling, trial.device, fuses=True)
                fused.run(arguments, {})
        except KernelError:
            return False
        return self._verdict(outputs, self._data.expected, trial.target.where)[0] is None

    def add_row_details(self, row: Row) -> Row:
        tiling = self._tiling
        row = replace(row, grid=tiling and tiling.blocks)
        missed = self._missed if row.passed else None
        return row.with_extras(tiling_key=tiling and tiling.key, skipped=None, missed=missed)
