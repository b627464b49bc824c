"""Opens an operator's folder, and turns its cases into targets.

Importing `histostory.folders` is slow, so this module is imported only when a folder is named.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from histostory.chips.chip import Chip
from histostory.cli.options import Options
from histostory.errors import InputError, suggestion
from histostory.folders.layout import Layout
from histostory.folders.problem import Folder, FolderCase
from histostory.harness.target import Target
from histostory.runtime.loading import macro_definitions, require_folders
from histostory.runtime.userfile import importable


class FolderTargets:
    """The enabled cases of a folder, or only the one named `wanted`. Its host code is built."""

    def __init__(
        self,
        path: Path,
        wanted: str | None,
        options: Options,
        chip: Chip,
        progress: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        _check_options(options, chip)
        layout = Layout(path, options.include)
        self.name = layout.name
        self._path = path
        self._wanted = wanted
        self._max_elements = options.max_elements
        self._progress = progress
        self._folder = Folder(
            layout, chip, macro_definitions(dict(options.defines)), options.timeout
        )
        self.cases = [each for each in self._folder.cases if wanted in (None, each.name)]
        if not self.cases:
            names = [each.name for each in self._folder.cases]
            hint = suggestion(str(wanted), names) or f"; it has {', '.join(names[:5])}"
            raise InputError(f"{self.name} has no enabled case `{wanted}`{hint}")
        with progress(f"Building the host code of {self.name}"):
            self._folder.kernels  # noqa: B018

    def __iter__(self) -> Iterator[Target]:
        return (replace(self._folder.target(case), folder=self._path) for case in self.cases)

    def reason_to_skip(self, target: Target, step: str = "") -> str | None:
        assert isinstance(target.problem, FolderCase)
        with self._progress(f"{step} {target.name}: its golden".strip()), importable(target.path):
            return target.problem.reason_to_skip(self._max_elements)

    def all_skipped_error(self, reasons: Sequence[str]) -> InputError:
        subject = self._wanted or f"every case of {self.name}"
        return InputError(f"{subject} is skipped: {reasons[0]}")


def _check_options(options: Options, chip: Chip) -> None:
    if options.kernel or options.dynamic_ub is not None or options.data:
        raise InputError("a folder's tiling and cases settle --kernel, --dynamic-ub and --data")
    if options.grid or options.block or options.launch_bounds:
        raise InputError("a folder's tiling settles its launch: it has no grid or block to set")
    if not chip.architecture.has_scalar_unit:
        raise InputError("an operator's folder is for an Ascend chip: leave out --chip")
    require_folders(options.include)
