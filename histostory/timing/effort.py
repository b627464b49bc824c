"""What a warp issues for each instruction, its dependency chains, and which loads overlap."""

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

# Each load in flight holds registers. No measurement shows more than this many together.
_MOST_LOADS = 8
# The vendor says only that a "simple" body is predicated. This is our guess of its instructions.
_MOST_PREDICATED = 16


class Effort(NamedTuple):
    cost: Cost
    chained: int  # steps that it adds to the longest chain of dependent instructions


@lru_cache(1)  # every call of threads in a kernel asks
def base_keys(graph: Dependence) -> dict[Operand, Hashable]:
    """Gives the same key to values that differ by a constant.

    A compiler keeps one of them in a register, and folds the offset into the others' users.
    """
    keys: dict[Operand, Hashable] = {}
    for instr in graph.instructions:
        if isinstance(instr, nodes.Compute) and not getattr(instr.args[0].type, "is_float", True):
            result = instr.results[0]
            args = [keys.get(arg, arg) for arg in instr.args]
            is_step = instr.op in (Op.ADD, Op.SUB) and isinstance(args[1], Const)
            if is_step or nodes.constant_offset(instr) is not None:
                keys[result] = args[0]
            elif instr.op is Op.OFFSET:
                keys[result] = tuple(args)
    return keys


def fused_instructions(graph: Dependence) -> set[Instr]:
    """Returns the instructions that a compiler merges with an operand that has no other user."""
    uses = Counter(arg for instr in graph.instructions if not instr.ghost for arg in instr.args)
    fused: set[Instr] = set()
    for instr in graph.instructions:
        if isinstance(instr, nodes.Compute) and instr.op in (Op.ADD, Op.SUB, Op.SELECT):
            sources = (graph.definition.get(arg) for arg in instr.args[-2:] if uses[arg] == 1)
            in_same_body = (s for s in sources if s and graph.parent[s] is graph.parent[instr])
            ops = {each.op: each for each in in_same_body if isinstance(each, nodes.Compute)}
            if instr.op is not Op.SELECT and Op.MUL in ops:
                fused.add(instr)  # a multiply-add
            elif instr.op is Op.SELECT and ops.keys() & {Op.ADD, Op.SUB, Op.MUL}:
                fused.add(instr)  # the operation runs under a predicate
    return fused


def efforts(body: Body, fused: set[Instr], architecture: Architecture) -> dict[Instr, Effort]:
    """Returns the effort of each instruction that costs anything, and of each loop's two ends.

    Between two branches, independent instructions issue while another one's result is awaited. So
    only those that lengthen the critical path count as `chained`.
    """
    result: dict[Instr, Effort] = {}
    ready: dict[Operand, int] = {}  # the step at which each value is available
    longest = 0
    for instr in body:
        if instr.ghost:
            continue
        cost = FREE if instr in fused else _cost(instr, architecture)
        # A routine has about two chains side by side.
        steps = ceil_div(cost.plain, 2) + cost.special
        done = max((ready.get(arg, 0) for arg in instr.args), default=0) + steps
        if cost != FREE or isinstance(instr, nodes.Loop | nodes.Repeat):
            result[instr] = Effort(cost, max(0, done - longest))
        longest = max(longest, done)
        if cost.branches or isinstance(instr, nodes.Region | nodes.Barrier):
            for inner in instr.bodies:
                result |= efforts(inner, fused, architecture)
            ready = {}
            longest = 0
        else:
            ready |= dict.fromkeys(instr.results, done)
    return result


def _cost(instr: Instr, architecture: Architecture) -> Cost:
    if isinstance(instr, nodes.Compute | nodes.Warp):
        return architecture.cost(instr)
    if isinstance(instr, nodes.Access):
        return Cost(architecture.accesses(instr.type))
    if isinstance(instr, nodes.If):
        return FREE if _is_predicated(instr, architecture) else Cost(branches=1)
    return PLAIN if isinstance(instr, nodes.Barrier | nodes.Fence | nodes.Invalidate) else FREE


def _is_predicated(branch: nodes.If, architecture: Architecture) -> bool:
    """Whether the arms are short and straight, so that a compiler predicates them."""
    issued = 0
    for instr in (each for arm in branch.bodies for each in arm if not each.ghost):
        if isinstance(instr, nodes.Exit) and instr.label is branch.label:
            continue
        if not isinstance(instr, nodes.Compute | nodes.Load | nodes.Store):
            return False
        cost = _cost(instr, architecture)
        if cost.branches:
            return False
        issued += cost.plain + cost.special
    return issued <= _MOST_PREDICATED


class LoadGroups:
    """Numbers the loads so that those which a warp waits for together share a number.

    A warp stalls when it first uses a loaded value, and a compiler moves independent loads above
    that use, but not across a jump or a store that might change what they read. A load from GM
    moves above no store at all. In `a[i] + b[c[i]]`, the loads of `a` and `c` have depth 1 and form
    one group. The load of `b` needs that of `c`, so it has depth 2 and forms another.
    """

    def __init__(
        self, body: Body, graph: Dependence, spaces: set[Space], architecture: Architecture
    ) -> None:
        self.group_of: dict[Instr, int] = {}
        self._architecture = architecture
        self._graph = graph
        self._spaces = spaces
        self._numbers = count()
        self._sizes: Counter[int] = Counter()
        self._restart()
        self._visit(body)

    def _restart(self) -> None:
        self._depth: dict[Operand, int] = {}  # loads in the longest chain behind a value
        self._open: dict[int, int] = {}  # for each depth, the group that still takes loads
        self._read: set[Space] = set()
        self._stalled = False  # whether a loaded value has been used

    def _restart_if_stalled(self) -> None:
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
                    self._add_load(instr, depth)
                    self._read |= spaces
                elif spaces & self._read or (Space.GM in self._read and is_write):
                    self._restart_if_stalled()
            elif isinstance(instr, nodes.Loop | nodes.Barrier | nodes.Fence):
                self._visit_bodies(instr, self._restart)
            elif isinstance(instr, nodes.If) and _is_predicated(instr, self._architecture):
                for arm in instr.bodies:
                    self._visit(arm, instr.args[0])
            elif isinstance(instr, nodes.Region):
                self._visit_bodies(instr, self._restart_if_stalled)
            if not self._open:
                continue
            for result in instr.results:
                depths = [
                    self._depth.get(each, 0) for each in self._graph.phi_operands.get(result, ())
                ]
                self._depth[result] = max(depths, default=depth)

    def _add_load(self, load: Instr, depth: int) -> None:
        if depth not in self._open or self._sizes[self._open[depth]] == _MOST_LOADS:
            self._open[depth] = next(self._numbers)
        self.group_of[load] = self._open[depth]
        self._sizes[self._open[depth]] += 1

    def _visit_bodies(self, instr: Instr, at_boundary: Callable[[], None]) -> None:
        at_boundary()
        for inner in instr.bodies:
            self._visit(inner)
        at_boundary()
