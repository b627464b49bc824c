"""A C++ function as a kernel's source."""

import inspect
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from histostory.chips.architecture import Architecture
from histostory.errors import KernelWarning
from histostory.frontends.cpp.kernels import Lowered, with_probes
from histostory.frontends.cpp.launches import Size, written_launch
from histostory.frontends.cpp.parameters import KernelParameter
from histostory.ir.probes import Stops
from histostory.ir.types import POINTER, Scalar
from histostory.runtime.blocks import BlockCompiled
from histostory.runtime.compiled import Compiled
from histostory.runtime.cpp_arguments import CppArguments
from histostory.simt.memory import Memory
from histostory.wording import IN_ASCEND_C, IN_CUDA

# Code that may make a pointer into UB out of an integer.
_CAST_TO_UB = re.compile(r'"ubuf"\)\)\)[^;(),={}]*\*\s*[)>]|asc_get_phy_buf_addr')


def _number_types(parameters: Iterable[KernelParameter]) -> Iterator[tuple[str, str]]:
    """Yields the name and the type of each number, including those inside structs and arrays."""
    for each in parameters:
        if isinstance(each.type, Scalar) and each.type is not POINTER:
            yield each.name, str(each.type)
        yield from _number_types(part for _, part in each.parts)


def _python_names(parameters: Iterable[KernelParameter]) -> Iterator[str]:
    """Yields a distinct name that Python allows for each parameter."""
    names = [each.name for each in parameters]
    for index, name in enumerate(names):
        if names.count(name) > 1:  # the parameters from a pack share one name
            yield f"{name}_{index}"
        elif keyword.iskeyword(name):
            yield f"{name}_"
        else:
            yield name


class CppSource:
    """The `Source` of a C++ kernel. Its types are fixed, so no argument changes its program."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.program = lowered.program
        self.name = self.program.name
        self.where = self.program.where
        self.is_cuda = lowered.unit.source.is_cuda
        self.wording = IN_CUDA if self.is_cuda else IN_ASCEND_C
        self.doc: str | None = None
        self._names = list(_python_names(lowered.parameters))
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(name, kind) for name in self._names])
        self.declared_number_types = dict(_number_types(lowered.parameters))
        self.reported: set[KernelWarning] = set()
        self._compiled: dict[Architecture, Compiled] = {}
        self._block_level: BlockCompiled | None = None
        # By default the vendor's compiler orders Scalar's use of tensors with the pipes.
        self.automatic_flags = True
        self.cleans_cache = True  # by default it also writes Scalar's cache back at the end
        text = lowered.unit.source.text
        self.casts_to_ub = bool(_CAST_TO_UB.search(text, lowered.unit.source.prelude_end))

    def with_probes(self, stops: Stops) -> "CppSource":
        other = CppSource(with_probes(self.lowered, stops))
        other.automatic_flags = self.automatic_flags
        other.cleans_cache = self.cleans_cache
        return other

    def compiled(self, architecture: Architecture) -> Compiled:
        if architecture not in self._compiled:
            self._compiled[architecture] = Compiled(
                self.program, architecture, self.lowered.warnings
            )
        return self._compiled[architecture]

    def compile_block_level(self, architecture: Architecture) -> BlockCompiled:
        if self._block_level is None:
            self._block_level = BlockCompiled(self.program, architecture, self.lowered.warnings)
        return self._block_level

    def inputs(self, arguments: Mapping[str, Any], memory: Memory) -> dict[str, Any]:
        converted = CppArguments(self.where, memory)
        for name, parameter in zip(self._names, self.lowered.parameters):
            converted.add(parameter, arguments[name])
        return converted.inputs

    def prepare(
        self, arguments: Mapping[str, Any], memory: Memory, architecture: Architecture
    ) -> tuple[Compiled, dict[str, Any]]:
        inputs = self.inputs(arguments, memory)
        return self.compiled(architecture), inputs

    def written_launch(self, has_block: bool) -> dict[str, tuple[Size, str]]:
        """Returns the sizes of a launch that the file itself fixes, each with where it does so."""
        lowered = self.lowered
        return written_launch(lowered.unit, lowered.declaration, lowered.symbol.symbol, has_block)
