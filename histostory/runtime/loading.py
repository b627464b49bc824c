"""`histostory.load`: a kernel from C++ files."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from histostory.chips.ascend950 import ASCEND_950
from histostory.errors import InputError, KernelError, Position
from histostory.ir import nodes
from histostory.ir.clusters import uses_clusters
from histostory.ir.passes.inline import room_to_recurse
from histostory.runtime.kernels import BlockKernel, Kernel

if TYPE_CHECKING:
    from histostory.frontends.cpp.unit import Unit
    from histostory.runtime.cpp_source import CppSource

PathLike: TypeAlias = str | os.PathLike[str]
_SUFFIXES = ".asc", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp"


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
    # Python kernels should not pay for importing these.
    from histostory.frontends.cpp import clang
    from histostory.frontends.cpp.unit import Unit

    clang.executable()
    home = Path(sys._getframe(1).f_globals.get("__file__", "")).parent
    paths, folders = _paths(path, home), _paths(include, home)
    if not paths:
        raise InputError("there is no file to load")
    require_folders(folders)
    try:
        with room_to_recurse(Position(os.path.abspath(paths[0]), 1, "")):
            units = [Unit(each, definitions(defines or {}), folders) for each in paths]
        return load_from(units, kernel)
    except KernelError as fault:
        raise fault.with_traceback(None) from None


def load_from(units: Sequence["Unit"], kernel: str | None) -> Kernel | BlockKernel:
    from histostory.frontends.cpp.kernels import lower_kernel
    from histostory.runtime.cpp_source import CppSource

    with room_to_recurse(units[0].source.start):
        return _launchable(CppSource(lower_kernel(units, kernel)))


def require_folders(include: Iterable[Path]) -> None:
    for folder in include:
        if not folder.is_dir():
            raise InputError(f"the include folder {folder} does not exist")


def _paths(given: PathLike | Iterable[PathLike], home: Path) -> list[Path]:
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    exists = os.path.exists
    return [home / each if not exists(each) and exists(home / each) else each for each in paths]


def definitions(defines: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(defines, Mapping):
        raise InputError(f"`defines` must be a dict such as {{'N': 2}}, not {defines!r}")
    texts = {}
    for name, value in defines.items():
        if not str(name).partition("(")[0].isidentifier():
            raise InputError(f"{name!r} cannot name a macro")
        texts[name] = (
            "1" if value is None else str(int(value) if isinstance(value, bool) else value)
        )
    return texts


def _launchable(source: "CppSource") -> Kernel | BlockKernel:
    from histostory.frontends.cpp.dialects import cluster_size, launch_bound, register_hints

    program, symbol = source.program, source.lowered.symbol
    if source.lowered.is_block_level:
        source.block_level(ASCEND_950)  # what that chip lacks is a fault of the file
        return BlockKernel(source)
    if not source.is_cuda and not any(map(uses_clusters, nodes.walk(program.body))):
        source.compiled(ASCEND_950)
    kernel, size = (
        Kernel(source, launch_bound(symbol), register_hints(symbol)),
        cluster_size(symbol),
    )
    return kernel if size is None else kernel.with_cluster(size)
