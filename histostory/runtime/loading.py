"""`histostory.load`: a kernel from C++ files."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, cast

from histostory.chips.ascend950 import ASCEND_950
from histostory.errors import InputError, KernelError, Position
from histostory.ir import nodes
from histostory.ir.clusters import uses_clusters
from histostory.ir.passes.inline import room_to_recurse
from histostory.runtime.hooks import supervisor
from histostory.runtime.kernels import BlockKernel, Kernel, Launchable, Origin
from histostory.runtime.overrides import Overrides

if TYPE_CHECKING:
    from histostory.frontends.cpp.unit import TranslationUnit
    from histostory.runtime.cpp_source import CppSource


PathLike: TypeAlias = str | os.PathLike[str]
_SUFFIXES = ".asc", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp"


class _Recipe(NamedTuple):
    """The arguments of a `load`."""

    paths: Sequence[Path]
    kernel: str | None
    defines: dict[str, str]
    folders: Sequence[Path]


def is_cpp(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def load(
    path: PathLike | Sequence[PathLike],
    kernel: str | None = None,
    *,
    defines: Mapping[str, object] | None = None,
    include: Iterable[PathLike] = (),
) -> Kernel | BlockKernel:
    """A kernel from an Ascend C or CUDA file, or from several. Their host code is never run.

    `kernel` is its name, with any template arguments, and may be left out if there is only one.
    `defines` and `include` are the compiler's -D and -I. A relative path that is not in the working
    folder is looked for beside the caller's file.
    """
    # The C++ front end is imported late, so that Python kernels do not pay for it.
    from histostory.frontends.cpp import clang

    caller = sys._getframe(1)
    try:
        clang.executable()
        home = Path(caller.f_globals.get("__file__", "")).parent
        paths = _locate(path, home)
        folders = _locate(include, home)
        if not paths:
            raise InputError("there is no file to load")
        require_folders(folders)
        recipe = _Recipe(paths, kernel, macro_definitions(defines or {}), folders)
        return _build(recipe, supervisor().overrides)
    except (KernelError, InputError) as error:
        if not supervisor().defers_faults:
            raise error.with_traceback(None) from None
        if isinstance(error, KernelError):
            return cast(Kernel, UnloadedKernel(error.with_traceback(None)))
        where = Position.at(caller.f_code.co_filename, caller.f_lineno)
        return cast(Kernel, UnloadedKernel(InputError(f"{error}\n  {where}")))


def _build(recipe: _Recipe, overrides: Overrides | None) -> Kernel | BlockKernel:
    from histostory.frontends.cpp.unit import TranslationUnit

    paths = recipe.paths
    defines = recipe.defines
    folders = recipe.folders
    with room_to_recurse(Position(os.path.abspath(paths[0]), 1, "")):
        macros = dict(overrides.values) if overrides else {}
        units = [TranslationUnit(each, defines | macros, folders) for each in paths]
        if overrides:
            # Only the preprocessed files show which of the -D values can be macros.
            texts = {
                file: text for unit in units for file, text in unit.source.user_file_texts.items()
            }
            overrides.record_cpp_names(texts, defines)
            usable = overrides.macros_for(texts)
            if usable != macros:
                units = [TranslationUnit(each, defines | usable, folders) for each in paths]
    kernel = load_from(units, recipe.kernel)
    # The working folder may have changed by the time that it is loaded again.
    recipe = recipe._replace(
        paths=[each.absolute() for each in paths], folders=[each.absolute() for each in folders]
    )
    kernel.origin = Origin(kernel, overrides, partial(_build, recipe))
    return kernel


def reloader(overrides: Overrides) -> Callable[[Launchable], Launchable]:
    """Returns a function that loads a C++ kernel again under `overrides`, and passes others on."""
    built: dict[Launchable, Launchable] = {}  # by the kernel as it was first loaded

    def reload(kernel: Launchable) -> Launchable:
        origin = kernel.origin
        if origin is None or origin.overrides is overrides:
            return kernel
        if origin.kernel not in built:
            built[origin.kernel] = origin.reload(overrides)
        fresh = built[origin.kernel]
        if type(fresh) is not type(kernel):
            return fresh
        return fresh.with_changes_of(kernel, origin.kernel)

    return reload


def load_from(units: Sequence["TranslationUnit"], kernel: str | None) -> Kernel | BlockKernel:
    from histostory.frontends.cpp.kernels import lower_kernel
    from histostory.runtime.cpp_source import CppSource

    with room_to_recurse(units[0].source.start):
        return _make_kernel(CppSource(lower_kernel(units, kernel)))


def require_folders(include: Iterable[Path]) -> None:
    for folder in include:
        if not folder.is_dir():
            raise InputError(f"the include folder {folder} does not exist")


def _locate(given: PathLike | Iterable[PathLike], home: Path) -> list[Path]:
    """Returns the paths. One that exists only relative to `home` is taken from there."""
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    exists = os.path.exists
    return [home / each if not exists(each) and exists(home / each) else each for each in paths]


def macro_definitions(defines: Mapping[str, object]) -> dict[str, str]:
    """Returns each macro's replacement text. As with a bare -D, None stands for 1."""
    if not isinstance(defines, Mapping):
        raise InputError(f"`defines` must be a dict such as {{'N': 2}}, not {defines!r}")
    texts = {}
    for name, value in defines.items():
        if not str(name).partition("(")[0].isidentifier():
            raise InputError(f"{name!r} cannot name a macro")
        if value is None:
            texts[name] = "1"
        else:
            texts[name] = str(int(value) if isinstance(value, bool) else value)
    return texts


def _make_kernel(source: "CppSource") -> Kernel | BlockKernel:
    """An Ascend kernel is compiled for the 950 at once, so what that chip lacks fails the load."""
    from histostory.frontends.cpp.dialects import cluster_size, launch_bound, register_hints

    program = source.program
    symbol = source.lowered.symbol
    if source.lowered.is_block_level:
        source.compile_block_level(ASCEND_950)
        return BlockKernel(source)
    if not source.is_cuda and not any(map(uses_clusters, nodes.walk(program.body))):
        source.compiled(ASCEND_950)
    kernel = Kernel(source, launch_bound(symbol), register_hints(symbol))
    size = cluster_size(symbol)
    return kernel if size is None else kernel.with_cluster(size)


class UnloadedKernel:
    """Stands for a kernel that did not load, so that the rest of its Python file can.

    Launching it raises the fault.
    """

    def __init__(self, error: KernelError | InputError) -> None:
        self.error = error

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise as_fault(self.error, "compile")

    def __getitem__(self, launch: Any) -> "UnloadedKernel":
        return self

    def _unchanged(self, *args: Any, **named: Any) -> "UnloadedKernel":
        return self

    with_dynamic_ub = with_launch_bounds = with_cluster = _unchanged


def as_fault(error: KernelError | InputError, kind: str) -> KernelError:
    """Returns a new fault, which keeps no frames alive. Bad input becomes a fault of `kind`."""
    if isinstance(error, KernelError):
        return KernelError(error.kind, error.summary, error.where, error.notes, error.remedy)
    summary, *notes = str(error).split("\n  ")
    return KernelError(kind, summary, None, notes)
