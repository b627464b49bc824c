"""What the timing model knows of a kernel before it runs."""

from histostory.chips.architecture import Architecture
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Access, Body, Instr, allocations
from histostory.ir.opcodes import Space
from histostory.timing.effort import LoadGroups, efforts
from histostory.timing.registers import registers_needed


class Code:
    def __init__(self, body: Body, graph: Dependence, architecture: Architecture) -> None:
        self.efforts = efforts(body, architecture)
        self.registers = registers_needed(body, graph, architecture)
        # The stack is in GM, so its loads go the same way.
        self.gm_groups = LoadGroups(body, graph, {Space.GM, Space.LOCAL}).of
        reached = graph.reached(
            i for i in graph.instructions if isinstance(i, Access) and not i.ghost
        )
        self.stack_arrays = [
            a for a in allocations(body) if a in reached and a.space is Space.LOCAL
        ]
        first: dict[int, Instr] = {}
        for load, group in LoadGroups(body, graph, {Space.UB}).of.items():
            first.setdefault(group, load)
        self.ub_waits = set(first.values())  # each pays for its whole group
