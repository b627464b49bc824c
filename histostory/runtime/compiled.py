"""An optimised program, with all that can be settled about it before a launch."""

from histostory.chips.architecture import Architecture
from histostory.chips.legality import require_legal
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Program
from histostory.ir.passes import optimize
from histostory.simt.layout import Layout
from histostory.timing.code import Code


class Compiled:
    def __init__(self, program: Program, architecture: Architecture) -> None:
        self.program = optimize(program)
        self.graph = Dependence(self.program.body)
        require_legal(self.graph, architecture)
        self.layout = Layout(self.program.body, self.graph)
        self.code = Code(self.program.body, self.graph, architecture)
        self.written = self.graph.reached(
            i for i in self.graph.instructions if isinstance(i, nodes.Store | nodes.Atomic)
        )
