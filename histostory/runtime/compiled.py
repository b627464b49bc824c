"""An optimised program, with the analyses of it that do not depend on a launch."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from histostory.checks.races.arms import Arms
from histostory.checks.races.phases import harmless_in_ub
from histostory.chips.architecture import Architecture
from histostory.chips.legality import legality_warnings, require_legal
from histostory.errors import KernelWarning
from histostory.ir import nodes
from histostory.ir.clusters import uses_clusters
from histostory.ir.dependence import Dependence
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import Program
from histostory.ir.overflows import Overflows
from histostory.ir.signals import Signals
from histostory.ir.types import Array
from histostory.simt.layout import SlotLayout
from histostory.timing.code import CodeCosts

_CLOCK_WARNING = (
    "the clock only ticks here, since times are predicted after the run: read the profile instead"
)


class Compiled:
    """A SIMT program, checked against one architecture and ready for the lock-step machine."""

    def __init__(
        self,
        program: Program,
        architecture: Architecture,
        warnings: Sequence[KernelWarning] = (),
        outer: Dependence | None = None,
    ) -> None:
        """If the program is a block-level kernel's thread calls, `outer` is that kernel's graph."""
        self.program = program
        self.graph = Dependence(self.program.body, outer=outer)
        require_legal(self.graph, architecture)
        self.layout = SlotLayout(self.program.body, self.graph)
        self.code = CodeCosts(self.program.body, self.graph, architecture)
        self.written = self.graph.accessed_roots(
            i for i in self.graph.instructions if isinstance(i, nodes.Store | nodes.Atomic)
        )
        loops = (each for each in self.graph.instructions if isinstance(each, nodes.Loop))
        self.analysis_by_loop = {loop: LoopAnalysis(loop, self.graph) for loop in loops}
        self.counter_steps = {
            step for each in self.analysis_by_loop.values() for step in each.counter_steps()
        }
        self.signals = Signals(self.graph, self.analysis_by_loop)
        self.arms = Arms(self.graph)
        self.harmless = harmless_in_ub(self.program.body, self.graph, self.signals)
        self.uses_clusters = any(map(uses_clusters, self.graph.instructions))
        self.warnings = [
            *warnings,
            *legality_warnings(self.graph, architecture),
            *clock_warnings(self.graph.instructions),
        ]
        self.overflows = Overflows(self.graph if program.is_cpp else Dependence([]))
        self.warnings += self.overflows.warnings
        self.globals = Globals()
        self.variant = cache(partial(_compile_variant, program, architecture))


def clock_warnings(code: Sequence[nodes.Instr]) -> list[KernelWarning]:
    """Returns one warning, at the first read of the clock, or none."""
    readings = [i for i in code if isinstance(i, nodes.Intrinsic) and i.name == "clock"]
    return [KernelWarning("compile", _CLOCK_WARNING, each.where) for each in readings[:1]]


def _compile_variant(program: Program, architecture: Architecture, kind: nodes.Variant) -> Compiled:
    assert program.variant
    return Compiled(program.variant(kind), architecture)


class Globals(dict[nodes.Allocation, Array]):
    """The bytes of a program's global variables in GM, which last from one launch to the next."""

    def __missing__(self, variable: nodes.Allocation) -> Array:
        self[variable] = np.frombuffer(bytearray(variable.data or b""), np.uint8)
        return self[variable]
