"""One source file: its text, its declarations, and its kernels by name."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from histostory.errors import KernelError, Position, suggestion
from histostory.frontends.cpp.outline import Declaration, Outline
from histostory.frontends.cpp.source import PreprocessedFile


class TranslationUnit:
    """A file that is preprocessed and outlined, but not yet compiled."""

    def __init__(self, path: Path, defines: Mapping[str, str], include: Sequence[Path]) -> None:
        self.source = PreprocessedFile(path, defines, include)
        # An `#error` in a header is not fatal, since it is likely to be about the host's platform.
        for message, where in self.source.errors:
            if where.file == self.source.start.file and re.match(r"\s*#\s*error", where.text):
                raise KernelError("compile", message, where)
        self.outline = Outline(self.source.text, self.source.prelude_end)

    @property
    def kernels(self) -> list[Declaration]:
        return self.outline.kernels

    def position(self, declaration: Declaration) -> Position:
        return self.source.position_at(self.outline.tokens.starts[declaration.name_at])


def find_kernel(
    units: Sequence[TranslationUnit], name: str | None
) -> tuple[TranslationUnit, Declaration]:
    """Returns the kernel of that name, which may omit its namespaces, or else the only kernel."""
    kernels = [(unit, each) for unit in units for each in unit.kernels]
    if not kernels:
        raise _no_kernel_fault(units[0])
    names = [each.qualified_name + ("<...>" if each.is_template else "") for _, each in kernels]
    matches = [
        (unit, each)
        for unit, each in kernels
        if name is None or f"::{each.qualified_name}".endswith(f"::{name}")
    ]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(dict.fromkeys(names))
    if name is None:
        summary = f"there are {len(matches)} kernels, so name one: {listed}"
    elif matches:
        unit, second = matches[1]
        summary = f"`{name}` is overloaded or defined twice, which is not supported"
        raise KernelError("compile", summary, unit.position(second))
    else:
        summary = f"there is no kernel `{name}`{suggestion(name, names)} (there are: {listed})"
    raise KernelError("compile", summary, units[0].source.start)


def _no_kernel_fault(unit: TranslationUnit) -> KernelError:
    source = unit.source
    tokens = unit.outline.tokens
    if '"kernel"' in tokens.words:  # the annotation that `__global__` expands to
        token = tokens.words.index('"kernel"')
        around = unit.outline.innermost(token)
        where = source.position_at(tokens.starts[token])
        if around and not around.is_kernel:
            start = source.position_at(tokens.starts[around.span.first])
            summary = "this `__global__` starts no kernel: it is part of what begins at "
            remedy = "check the brackets and the semicolons"
            return KernelError("compile", summary + start.place, where, (), remedy)
        return KernelError("compile", "this kernel is declared, but has no body", where)
    notes = [f"{at.place}: {message}; define it with -D" for message, at in source.unset_macros[:1]]
    notes += [f"{at.place}: {message}" for message, at in source.errors[:1]]
    notes += source.missing_header_notes
    return KernelError("compile", "there is no `__global__` function", source.start, notes)
