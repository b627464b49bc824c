"""Loads a histogram kernel from a C++ file, with as much of its launch as the file states."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

from histostory.errors import InputError, KernelError
from histostory.files import read_text
from histostory.harness.target import Target
from histostory.histogram.target import PARAMETERS
from histostory.ir.types import POINTER
from histostory.runtime.kernels import Kernel
from histostory.runtime.loading import load

if TYPE_CHECKING:
    from histostory.runtime.cpp_source import CppSource


@dataclass(frozen=True)
class CppOptions:
    kernel: str | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    include: Sequence[Path] = ()
    dynamic_ub: int | None = None


def load_cpp(path: Path, options: CppOptions) -> Target:
    has_main = re.search(r"\bint(32_t)?\s+main\s*\(", read_text(path, "gb18030"))
    as_program = f"it has a main(), so run it with `histostory exec {shlex.quote(str(path))}`"
    try:
        kernel = load(path, options.kernel, defines=options.defines, include=options.include)
    except KernelError as error:
        if has_main:  # it may be a template or one of several, which main() knows how to launch
            error.notes.append(f"If this is no histogram kernel: {as_program}")
        raise
    source = cast("CppSource", kernel.source)
    are_pointers = [each.type is POINTER for each in source.lowered.parameters]
    if are_pointers != [True, True, True, True, False, False]:
        expected = f"four pointers and two numbers: ({', '.join(PARAMETERS)})"
        summary = f"`{source.name}` is no histogram kernel, which takes {expected}"
        remedy = "for any other kernel, write an Operator: see `new op.py --operator`"
        raise InputError(f"{summary}; {as_program if has_main else remedy}\n  {source.where}")
    written = source.written_launch(has_block=isinstance(kernel, Kernel))
    sizes = {part: size for part, (size, _) in written.items()}
    dynamic_ub = sizes.get("dynamic UB") if options.dynamic_ub is None else options.dynamic_ub
    if isinstance(dynamic_ub, int):
        kernel = kernel.with_dynamic_ub(dynamic_ub)
    origins = {part: origin for part, (_, origin) in written.items() if part != "dynamic UB"}
    grid = sizes.get("grid")
    block = sizes.get("block")
    bound = kernel.launch_bounds
    return Target(path.stem, kernel, source.where, grid, block, bound, path, origins=origins)
