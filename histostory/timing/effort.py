"""What a warp executes for each instruction, how much of that waits, and which loads overlap."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from histostory.chips.architecture import FREE, PLAIN, Architecture, Cost
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Operand
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import ceil_div

# Each load that is under way holds registers. No more than these were ever measured together.
_MOST_LOADS = 8
# The vendor says only that a "simple" body is predicated. This is our guess of its instructions.
_MOST_PREDICATED = 16


class Effort(NamedTuple):
    cost: Cost
    chained: int  # steps that it adds to the longest chain of dependent instructions


@lru_cache(1)  # every call of threads in a kernel asks
def bases(graph: Dependence) -> dict[Operand, Hashable]:
    """Values at a constant distance from each other get the same key.

    A compiler keeps one of them, and puts the distance into the instructions that use the others.
    """
    found: dict[Operand, Hashable] = {}
    for instr in graph.instructions:
        if isinstance(instr, nodes.Compute) and not getattr(instr.args[0].type, "is_float", True):
            result = instr.results[0]
            args = [found.get(arg, arg) for arg in instr.args]
            is_step = instr.op in (Op.ADD, Op.SUB) and isinstance(args[1], Const)
            if is_step or nodes.constant_offset(instr) is not None:
                found[result] = args[0]
            elif instr.op is Op.OFFSET:
                found[result] = tuple(args)
    return found


def fused(graph: Dependence) -> set[Instr]:
    """Instructions that a compiler merges into their only user, or their only operand's source."""
    uses = Counter(arg for instr in graph.instructions if not instr.ghost for arg in instr.args)
    found: set[Instr] = set()
    for instr in graph.instructions:
        if isinstance(instr, nodes.Compute) and instr.op in (Op.ADD, Op.SUB, Op.SELECT):
            sources = (graph.definition.get(arg) for arg in instr.args[-2:] if uses[arg] == 1)
            near = (s for s in sources if s and graph.parent[s] is graph.parent[instr])
            ops = {each.op: each for each in near if isinstance(each, nodes.Compute)}
            if instr.op is not Op.SELECT and Op.MUL in ops:
                found.add(instr)  # a multiply-add
            elif instr.op is Op.SELECT and ops.keys() & {Op.ADD, Op.SUB, Op.MUL}:
                found.add(instr)  # the operation runs under a predicate
    return found


def efforts(body: Body, free: set[Instr], architecture: Architecture) -> dict[Instr, Effort]:
    """Between two branches, independent instructions issue while another's result is awaited."""
    found: dict[Instr, Effort] = {}
    ready: dict[Operand, int] = {}
    longest = 0
    for instr in body:
        if instr.ghost:
            continue
        cost = FREE if instr in free else _cost(instr, architecture)
        # A routine has about two chains side by side.
        steps = ceil_div(cost.plain, 2) + cost.special
        done = max((ready.get(arg, 0) for arg in instr.args), default=0) + steps
        if cost != FREE or isinstance(instr, nodes.Loop | nodes.Repeat):
            found[instr] = Effort(cost, max(0, done - longest))
        longest = max(longest, done)
        if cost.branches or isinstance(instr, nodes.Region | nodes.Barrier):
            for inner in instr.bodies:
                found |= efforts(inner, free, architecture)
            ready = {}
            longest = 0
        else:
            ready |= dict.fromkeys(instr.results, done)
    return found


def _cost(instr: Instr, architecture: Architecture) -> Cost:
    if isinstance(instr, nodes.Compute | nodes.Warp):
        return architecture.cost(instr)
    if isinstance(instr, nodes.Access):
        return Cost(architecture.accesses(instr.type))
    if isinstance(instr, nodes.If):
        return FREE if _is_predicated(instr, architecture) else Cost(branches=1)
    return PLAIN if isinstance(instr, nodes.Barrier | nodes.Fence | nodes.Invalidate) else FREE


def _is_predicated(branch: nodes.If, architecture: Architecture) -> bool:
    """A compiler runs short, straight arms under a predicate, with no jump."""
    issued = 0
    for instr in (each for arm in branch.bodies for each in arm if not each.ghost):
        if isinstance(instr, nodes.Exit) and instr.label is branch.label:
            continue
        if not isinstance(instr, nodes.Compute | nodes.Load | nodes.Store):
            return False
        if (cost := _cost(instr, architecture)).branches:
            return False
        issued += cost.plain + cost.special
    return issued <= _MOST_PREDICATED


class LoadGroups:
    """Numbers the loads so that those which a warp waits for together share a number.

    A warp stalls when it first uses a loaded value, and a compiler moves independent loads above
    that use, but not across a jump or a store that might change what they read. A load from GM
    moves above no store at all.
    """

    def __init__(
        self, body: Body, graph: Dependence, spaces: set[Space], architecture: Architecture
    ) -> None:
        self.of: dict[Instr, int] = {}
        self._architecture = architecture
        self._graph = graph
        self._spaces = spaces
        self._numbers = count()
        self._sizes: Counter[int] = Counter()
        self._restart()
        self._visit(body)

    def _restart(self) -> None:
        self._depth: dict[Operand, int] = {}  # loads in the longest chain behind a value
        self._open: dict[int, int] = {}
        self._read: set[Space] = set()
        self._stalled = False

    def _boundary(self) -> None:
        if self._stalled:
            self._restart()

    def _visit(self, body: Body, predicate: Operand | None = None) -> None:
        for instr in body:
            if instr.ghost:
                continue
            operands = (*instr.args, predicate) if predicate else instr.args
            depth = max((self._depth.get(each, 0) for each in operands), default=0)
            self._stalled |= depth > 0 and not isinstance(instr, nodes.Exit)
            if isinstance(instr, nodes.Access):
                spaces = self._graph.spaces(instr.args[0]) & self._spaces
                is_write = not isinstance(instr, nodes.Load)
                if spaces and isinstance(instr, nodes.Load):
                    depth += 1
                    if depth not in self._open or self._sizes[self._open[depth]] == _MOST_LOADS:
                        self._open[depth] = next(self._numbers)
                    self.of[instr] = self._open[depth]
                    self._sizes[self._open[depth]] += 1
                    self._read |= spaces
                elif spaces & self._read or (Space.GM in self._read and is_write):
                    self._boundary()
            elif isinstance(instr, nodes.Loop | nodes.Barrier | nodes.Fence):
                self._inside(instr, self._restart)
            elif isinstance(instr, nodes.If) and _is_predicated(instr, self._architecture):
                for arm in instr.bodies:
                    self._visit(arm, instr.args[0])
            elif isinstance(instr, nodes.Region):
                self._inside(instr, self._boundary)
            for result in instr.results if self._open else ():
                choices = self._graph.choices.get(result)
                self._depth[result] = (
                    max(self._depth.get(c, 0) for c in choices) if choices else depth
                )

    def _inside(self, instr: Instr, edge: Callable[[], None]) -> None:
        edge()
        for inner in instr.bodies:
            self._visit(inner)
        edge()
