"""A C++ function as a kernel's source."""

import inspect
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from histostory.runtime.loading import Origin

_CAST_TO_UB = re.compile(r'"ubuf"\)\)\)[^;(),={}]*\*\s*[)>]|asc_get_phy_buf_addr')


def _numbers_in(parameters: Iterable[KernelParameter]) -> Iterator[tuple[str, str]]:
    for each in parameters:
        if isinstance(each.type, Scalar) and each.type is not POINTER:
            yield each.name, str(each.type)
        yield from _numbers_in(part for _, part in each.parts)


class CppSource:
    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.program = lowered.program
        self.name = self.program.name
        self.where = self.program.where
        self.is_cuda = lowered.unit.source.is_cuda
        self.wording = IN_CUDA if self.is_cuda else IN_ASCEND_C
        self.doc: str | None = None
        self.origin: Origin | None = None  # if it is from `load`
        names = [each.name for each in self.lowered.parameters]
        # A parameter may be called `in` or `lambda`, and one from a pack shares its name.
        self._names = [
            f"{name}_{n}"
            if names.count(name) > 1
            else f"{name}_"
            if keyword.iskeyword(name)
            else name
            for n, name in enumerate(names)
        ]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(name, kind) for name in self._names])
        self.declared = dict(_numbers_in(self.lowered.parameters))
        self.reported: set[KernelWarning] = set()
        self._compiled: dict[Architecture, Compiled] = {}
        self._block_level: BlockCompiled | None = None
        self.automatic_flags = (
            True  # as the vendor's compiler has it, unless a build says otherwise
        )
        text = lowered.unit.source.text
        self.casts_to_ub = bool(_CAST_TO_UB.search(text, lowered.unit.source.prelude_end))

    def with_probes(self, stops: Stops) -> "CppSource":
        other = CppSource(with_probes(self.lowered, stops))
        other.automatic_flags = self.automatic_flags
        return other

    def compiled(self, architecture: Architecture) -> Compiled:
        if architecture not in self._compiled:
            self._compiled[architecture] = Compiled(
                self.program, architecture, self.lowered.warnings
            )
        return self._compiled[architecture]

    def block_level(self, architecture: Architecture) -> BlockCompiled:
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
        lowered = self.lowered
        return written_launch(lowered.unit, lowered.declaration, lowered.symbol.symbol, has_block)
