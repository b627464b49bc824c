"""Which accesses a kernel uses to signal between threads, and what depends on each.

A thread learns of another's progress from an atomic's result, or from a load that goes past the
data cache. That orders an access only if it decides whether or where the access happens.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import reduce
from operator import or_

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.loops import Ending
from histostory.ir.nodes import Body, Const, Instr, Label, Operand
from histostory.ir.opcodes import COMPARISONS, AtomicOp, Hint, Space
from histostory.ir.types import Scalar

_IDLE_WITH_ZERO = AtomicOp.ADD, AtomicOp.SUB, AtomicOp.OR, AtomicOp.XOR


class Role(Enum):
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()
    TEST = auto()  # a coherent read that decides a branch
    POLL = auto()  # the same, again and again until a loop ends
    LOCK = auto()  # an atomic that may change a flag, and whose outcome decides a branch

    __hash__ = object.__hash__


def is_coherent(access: Instr) -> bool:
    if not isinstance(access, nodes.Access):
        return False
    return isinstance(access, nodes.Atomic) or access.volatile or access.hint is Hint.BYPASS


class Signals:
    def __init__(self, graph: Dependence, endings: Mapping[nodes.Loop, Ending]) -> None:
        accesses = [each for each in graph.instructions if isinstance(each, nodes.Access)]
        self.fences = [each for each in graph.instructions if isinstance(each, nodes.Fence)]
        in_loops = {read for ending in endings.values() for read in _signals_in(ending)}
        reads = [
            each
            for each in accesses
            if each.results and (is_coherent(each) or each in in_loops)
            if graph.spaces(each.args[0]) != {Space.LOCAL}
        ]
        flow = _Flow(graph, reads)
        self.endings = endings
        tickets = (i for i in accesses if isinstance(i, nodes.Atomic) and i.op is not AtomicOp.CAS)
        self.has_tickets = any(
            _first_after(f, graph) < graph.instructions.index(t)
            for t in tickets
            for f in self.fences[:1]
        )
        self.waiting = {loop for loop, ending in endings.items() if _signals_in(ending)}
        polls = {r for e in endings.values() for r in _signals_in(e) if r in e.polls}
        tested = {read for read in reads if flow.bits[read] & flow.tested}
        self.roles: dict[Instr, Role] = {a: _role(a, a in tested, a in polls) for a in accesses}

        # Nothing after a loop happens until the loop ends. Reads with equal users share a number.
        waited = reduce(or_, (flow.bits.get(read, 0) for read in in_loops), 0)
        masks = {access: flow.deciding.get(access, 0) | waited for access in accesses}
        distinct, numbers = sorted(set(masks.values())), dict[tuple[bool, ...], int]()
        self.number: dict[Instr, int] = {}  # of each read that some access depends on
        for read in reads:
            if any(users := tuple(bool(mask & flow.bits[read]) for mask in distinct)):
                self.number[read] = numbers.setdefault(users, len(numbers))
        self.count = len(numbers)
        usable = {
            m: [n for users, n in numbers.items() if users[i]] for i, m in enumerate(distinct)
        }
        self.usable: dict[Instr, list[int]] = {each: usable[masks[each]] for each in accesses}

        # A store raises a flag if it says so, or if it may follow a fence.
        fenced = graph.instructions[_first_after(self.fences[0], graph) :] if self.fences else []
        stores = (each for each in accesses if isinstance(each, nodes.Store))
        self.flags: set[Instr] = {s for s in stores if s.volatile or s.hint is not Hint.NONE}
        self.flags.update(each for each in fenced if isinstance(each, nodes.Store))
        self.comparisons = _comparisons(graph, self.number)


def _first_after(instr: Instr, graph: Dependence) -> int:
    """The place of the first instruction that may run after it."""
    first, outer = instr, graph.parent[instr]
    while outer:
        first, outer = outer if isinstance(outer, nodes.Loop) else first, graph.parent[outer]
    return graph.instructions.index(first)


def _signals_in(ending: Ending) -> list[Instr]:
    """A plain load sees news too, if the loop drops its line from the cache."""
    drops = ending.reads and any(isinstance(i, nodes.Invalidate) for i in nodes.walk([ending.loop]))
    return [read for read in ending.reads if drops or is_coherent(read)]


def _role(access: nodes.Access, is_tested: bool, is_poll: bool) -> Role:
    reading = Role.POLL if is_poll else Role.TEST if is_tested else None
    if not isinstance(access, nodes.Atomic):
        return Role.WRITE if isinstance(access, nodes.Store) else reading or Role.READ
    value = access.args[-1]
    if access.op in _IDLE_WITH_ZERO and isinstance(value, Const) and not any(value.data):
        return reading or Role.ATOMIC
    is_lock = is_poll or (is_tested and access.op in (AtomicOp.CAS, AtomicOp.EXCH))
    return Role.LOCK if is_lock else Role.ATOMIC


def _comparisons(graph: Dependence, reads: Iterable[Instr]) -> dict[Instr, Instr]:
    """For each integer that is read only to be compared at once, that comparison."""
    users: dict[Operand, list[Instr]] = {read.results[0]: [] for read in reads}
    for instr in graph.instructions if users else ():
        for arg in set(instr.args) & users.keys():
            users[arg].append(instr)
    found = {}
    for value, (user, *others) in ((value, uses) for value, uses in users.items() if uses):
        read, is_whole = graph.definition[value], isinstance(value.type, Scalar)
        if not others and getattr(user, "op", None) in COMPARISONS and is_whole:
            between = graph.instructions[
                graph.instructions.index(read) : graph.instructions.index(user)
            ]
            is_straight = not any(
                isinstance(i, nodes.Region | nodes.Barrier | nodes.Exit) for i in between
            )
            if is_straight and getattr(value.type, "is_integer", False):
                found[read] = user
    return found


class _Flow:
    """Follows the reads' results through values, memory and branches. Each read has a bit."""

    def __init__(self, graph: Dependence, reads: list[nodes.Access]) -> None:
        self.bits: dict[Instr, int] = {read: 1 << n for n, read in enumerate(reads)}
        self.tested = 0
        self.deciding: dict[Instr, int] = {}  # for each access, whether and where it happens
        self._graph, self._regions = graph, dict[Label, nodes.Region]()
        # For a value, for what a root's memory holds, and for whether a loop goes on.
        self._masks: dict[object, int] = defaultdict(int)
        self._is_changing = bool(reads)
        while self._is_changing:
            self._is_changing = False
            self._body([each for each in graph.instructions if not graph.parent[each]], 0, None)

    def _add(self, key: object, mask: int) -> None:
        if mask & ~self._masks[key]:
            self._masks[key] |= mask
            self._is_changing = True

    def _body(self, body: Body, control: int, within: nodes.Region | None) -> dict[Label, int]:
        """Returns what decides the jumps out of it, by their labels."""
        jumps: dict[Label, int] = defaultdict(int)
        for instr in body:
            given = [self._masks[arg] for arg in instr.args]
            if isinstance(instr, nodes.Region):
                for label, mask in self._region(instr, control, given).items():
                    jumps[label] |= mask
                    control |= mask
            elif isinstance(instr, nodes.Exit):
                jumps[instr.label] |= control
                for result, mask in zip(self._regions[instr.label].results, given):
                    self._add(result, mask | control)
            elif isinstance(instr, nodes.Repeat) and isinstance(within, nodes.Loop):
                for parameter, mask in zip(within.parameters, given):
                    self._add(parameter, mask)
            else:
                self._plain(instr, control, given)
        return jumps

    def _region(self, region: nodes.Region, control: int, given: list[int]) -> dict[Label, int]:
        self._regions[region.label] = region
        if isinstance(region, nodes.Loop):
            control |= self._masks[region]
            for parameter, mask in zip(region.parameters, given):
                self._add(parameter, mask)
        elif given:
            self.tested |= given[0]
            control |= given[0]
        jumps: dict[Label, int] = defaultdict(int)
        for body in region.bodies:
            for label, mask in self._body(body, control, region).items():
                jumps[label] |= mask
                self._add(region, mask)
        jumps.pop(region.label, None)
        return jumps

    def _plain(self, instr: Instr, control: int, given: list[int]) -> None:
        mask = reduce(or_, given, 0)
        if isinstance(instr, nodes.Access):
            self.deciding[instr] = control | given[0]
            held = [("memory", root) for root in self._graph.targets(instr.args[0])]
            for key in () if isinstance(instr, nodes.Load) else held:
                self._add(key, mask | control)
            mask = reduce(or_, (self._masks[key] for key in held), mask | self.bits.get(instr, 0))
        for result in instr.results:
            self._add(result, mask)
