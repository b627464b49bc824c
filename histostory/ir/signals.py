"""Which accesses a kernel uses to signal between threads, and what depends on each.

A thread learns of another's progress from an atomic's result, or from a load that goes past the
data cache. That orders an access only if it decides whether or where the access happens.

A signal is meant to be read while another thread may be writing it, and data is not. Both may be
`volatile`, and both may be tested. So a read counts as a signal only if it synchronises:

- its thread waits for it in a loop; or
- it hands data over: an access that depends on it meets one that came before the writer's fence; or
- it is only tested, and meets atomics or the store of a constant, as `if (*found) return;` does.

What the last block reads once its ticket has come up is always data.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import cached_property, reduce
from operator import or_

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import Body, Const, Instr, Label, Operand
from histostory.ir.opcodes import COMPARISONS, AtomicOp, Hint, Op, Space
from histostory.ir.types import Scalar

_IDLE_WITH_ZERO = AtomicOp.ADD, AtomicOp.SUB, AtomicOp.OR, AtomicOp.XOR
_COUNTING = AtomicOp.ADD, AtomicOp.SUB, AtomicOp.INC, AtomicOp.DEC


class Role(Enum):
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()
    TEST = auto()  # a read of a signal, which decides a branch
    POLL = auto()  # the same, again and again until a loop ends
    LOCK = auto()  # an atomic that may change a flag, and whose outcome decides a branch

    __hash__ = object.__hash__


def is_coherent(access: Instr) -> bool:
    if not isinstance(access, nodes.Access):
        return False
    return isinstance(access, nodes.Atomic) or access.volatile or access.hint is Hint.BYPASS


class Signals:
    def __init__(self, graph: Dependence, endings: Mapping[nodes.Loop, LoopAnalysis]) -> None:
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

        # A store raises a flag if it says so, or if it may follow a fence.
        fenced = graph.instructions[_first_after(self.fences[0], graph) :] if self.fences else []
        stores = (each for each in accesses if isinstance(each, nodes.Store))
        self.flags: set[Instr] = {s for s in stores if s.volatile or s.hint is not Hint.NONE}
        self.flags.update(each for each in fenced if isinstance(each, nodes.Store))
        self._partners: dict[Instr, set[Instr]] = {}  # the stores that each signal may meet
        purposes = _Purposes(graph, flow, accesses, self.fences, in_loops)
        for read, role in self.roles.items():
            partners = purposes.partners(read, self.flags) if role is Role.TEST else self.flags
            if partners is None:
                self.roles[read] = Role.READ if isinstance(read, nodes.Load) else Role.ATOMIC
            elif role in (Role.TEST, Role.LOCK):
                self._partners[read] = partners
        self.flags_for_all = self.flags.intersection(*self._partners.values())

        # Nothing after a loop happens until the loop ends, or a test has let the thread skip it,
        # as the last to arrive at a barrier does. Reads with equal users share a number.
        waited = reduce(or_, (flow.bits.get(read, 0) for read in in_loops), 0)
        waited = reduce(or_, (flow.deciding.get(read, 0) for read in polls), waited)
        masks = {access: flow.deciding.get(access, 0) | waited for access in accesses}
        distinct = sorted(set(masks.values()))
        numbers = dict[tuple[bool, ...], int]()
        self.number: dict[Instr, int] = {}  # of each read that some access depends on
        for read in reads:
            if any(users := tuple(bool(mask & flow.bits[read]) for mask in distinct)):
                self.number[read] = numbers.setdefault(users, len(numbers))
        self.count = len(numbers)
        usable = {
            m: [n for users, n in numbers.items() if users[i]] for i, m in enumerate(distinct)
        }
        self.usable: dict[Instr, list[int]] = {each: usable[masks[each]] for each in accesses}
        self.comparisons = _comparisons(graph, self.number)

    def are_partners(self, a: Instr, b: Instr) -> bool:
        """Whether one reads a signal and the other is a store that it is meant to meet."""
        return b in self._partners.get(a, ()) or a in self._partners.get(b, ())


class _Purposes:
    """Tells the reads of signals from reads of data, by the rules at the top."""

    def __init__(
        self,
        graph: Dependence,
        flow: "_Flow",
        accesses: list[nodes.Access],
        fences: list[nodes.Fence],
        in_loops: set[Instr],
    ) -> None:
        self._graph = graph
        self._flow = flow
        self._accesses = accesses
        self._fences = fences
        self._in_loops = in_loops
        self._places = {instr: place for place, instr in enumerate(graph.instructions)}

    def partners(self, read: Instr, flags: set[Instr]) -> set[Instr] | None:
        """The stores that a tested read may meet with no order. None if it reads data."""
        if self._flow.deciding[read] & self._last_tickets & ~self._flow.bits[read]:
            return flags if self._is_waited_for(read, only_polls=True) else None
        if self._is_waited_for(read):
            return flags
        if not any(map(_is_test, self._users_of(read))):  # only what is computed from it later is
            return None
        roots = self._graph.targets(read.args[0])
        is_data = self._is_stored(read)
        own = {each for each in flags if roots & self._graph.targets(each.args[0])}
        found = {each for each in own if self._hands_over(read, each, is_data)}
        if not is_data:
            is_one_flag = read.args[0] not in self._graph.varying
            constants = (each for each in own if isinstance(each.args[1], Const))
            found.update(e for e in constants if is_one_flag or e.args[0] == read.args[0])
        elif not found:
            atomics = (each for each in self._accesses if isinstance(each, nodes.Atomic))
            rivals = (each for each in atomics if roots & self._graph.targets(each.args[0]))
            if not any(self._hands_over(read, each, is_data) for each in rivals):
                return None
        return found | (flags - own)

    @cached_property
    def _last_tickets(self) -> int:
        """The bits of the counting atomics whose results are compared for equality."""
        bits = 0
        for instr in self._flow.bits:
            if isinstance(instr, nodes.Atomic) and instr.op in _COUNTING and not _is_idle(instr):
                users = self._users_of(instr)
                if any(getattr(each, "op", None) in (Op.EQ, Op.NE) for each in users):
                    bits |= self._flow.bits[instr]
        return bits

    def _is_waited_for(self, read: Instr, only_polls: bool = False) -> bool:
        """Whether it ends a loop, or gives the value that a loop's reads are compared with."""
        if read in self._in_loops and not only_polls:
            return True
        tests = (e for e in self._users_of(read) if getattr(e, "op", None) in COMPARISONS)
        waits = {user for each in self._in_loops - {read} for user in self._users_of(each)}
        return not waits.isdisjoint(tests)

    def _is_stored(self, read: Instr) -> bool:
        """Whether its value goes on to GM, or back into its own array."""
        graph = self._graph
        for user in self._users_of(read):
            if isinstance(user, nodes.Store | nodes.Atomic):
                is_own = bool(graph.targets(user.args[0]) & graph.targets(read.args[0]))
                if isinstance(user, nodes.Atomic) and is_own:
                    continue  # a look before an atomic, which the atomic then confirms
                if is_own or Space.GM in graph.spaces(user.args[0]):
                    return True
        return False

    def _users_of(self, read: Instr) -> set[Instr]:
        """The instructions that its value reaches. A comparison or an address ends the way."""
        graph = self._graph
        found = set[Instr]()
        values = set[Operand](read.results)
        pending = list(values)
        while pending:
            value = pending.pop()
            following = list(self._receivers.get(value, ()))
            for user in self._users.get(value, ()):
                found.add(user)
                if isinstance(user, nodes.Store) and Space.GM not in graph.spaces(user.args[0]):
                    roots = graph.targets(user.args[0])
                    loads = (each for each in self._accesses if isinstance(each, nodes.Load))
                    following += (e.results[0] for e in loads if roots & graph.targets(e.args[0]))
                elif isinstance(user, nodes.Compute | nodes.Warp) and user.op not in COMPARISONS:
                    following += user.results
            pending += set(following) - values
            values.update(following)
        return found

    @cached_property
    def _users(self) -> dict[Operand, list[Instr]]:
        users = defaultdict(list)
        for instr in self._graph.instructions:
            for arg in instr.args[isinstance(instr, nodes.Access) :]:
                users[arg].append(instr)
        return users

    @cached_property
    def _receivers(self) -> dict[Operand, list[Operand]]:
        receivers = defaultdict(list)
        for receiver, choices in self._graph.choices.items():
            for choice in choices:
                receivers[choice].append(receiver)
        return receivers

    def _hands_over(self, read: Instr, signal: Instr, is_data: bool) -> bool:
        """Whether what depends on the read reads what the signal publishes, or the other way round.

        If the read's own value is used too, what is handed over must be in another array.
        """
        graph = self._graph
        place = self._places[signal]
        fences = [each for each in self._fences if _first_after(each, graph) < place]
        if not fences:
            return False
        last = self._places[fences[-1]]
        before = [each for each in self._accesses if _first_after(each, graph) < last]
        before = [each for each in before if each is not read and each is not signal]
        flag = graph.targets(read.args[0]) if is_data else frozenset()
        after = [e for e in self._accesses if self._flow.deciding[e] & self._flow.bits[read]]
        after = [each for each in after if each is not signal]
        for writers, readers in (before, after), (after, before):
            written = graph.reached(e for e in writers if not isinstance(e, nodes.Load))
            if written & graph.reached(e for e in readers if not isinstance(e, nodes.Store)) - flag:
                return True
        return False


def _first_after(instr: Instr, graph: Dependence) -> int:
    """The place of the first instruction that may run after it."""
    first = instr
    outer = graph.parent[instr]
    while outer:
        first = outer if isinstance(outer, nodes.Loop) else first
        outer = graph.parent[outer]
    return graph.instructions.index(first)


def _signals_in(ending: LoopAnalysis) -> list[Instr]:
    """A plain load sees others' stores too, if the loop drops its line from the cache."""
    drops = ending.reads and any(isinstance(i, nodes.Invalidate) for i in nodes.walk([ending.loop]))
    return [read for read in ending.reads if drops or is_coherent(read)]


def _role(access: nodes.Access, is_tested: bool, is_poll: bool) -> Role:
    reading = Role.POLL if is_poll else Role.TEST if is_tested else None
    if not isinstance(access, nodes.Atomic):
        return Role.WRITE if isinstance(access, nodes.Store) else reading or Role.READ
    if _is_idle(access):
        return reading or Role.ATOMIC
    is_lock = is_poll or (is_tested and access.op in (AtomicOp.CAS, AtomicOp.EXCH))
    return Role.LOCK if is_lock else Role.ATOMIC


def _is_test(instr: Instr) -> bool:
    return isinstance(instr, nodes.If) or getattr(instr, "op", None) in COMPARISONS


def _is_idle(atomic: nodes.Atomic) -> bool:
    """Whether it only reads, as one that adds 0 does."""
    value = atomic.args[-1]
    return atomic.op in _IDLE_WITH_ZERO and isinstance(value, Const) and not any(value.data)


def _comparisons(graph: Dependence, reads: Iterable[Instr]) -> dict[Instr, Instr]:
    """For each integer that is read only to be compared at once, that comparison."""
    users: dict[Operand, list[Instr]] = {read.results[0]: [] for read in reads}
    for instr in graph.instructions if users else ():
        for arg in set(instr.args) & users.keys():
            users[arg].append(instr)
    found = {}
    for value, (user, *others) in ((value, uses) for value, uses in users.items() if uses):
        read = graph.definition[value]
        is_whole = isinstance(value.type, Scalar)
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
        self._graph = graph
        self._regions = dict[Label, nodes.Region]()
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
