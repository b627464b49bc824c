"""Finds the accesses with which a kernel signals between threads, and what depends on each.

    writer                      reader
    data[i] = v                 while asc.ldcg(flag[0]) == 0:
    asc.threadfence()               pass
    asc.stcg(flag[0], 1)        x = data[i]

The store to `flag` releases, the loop polls it, and the read of `data` depends on that poll. So the
two accesses to `flag` are no race, and they order the two accesses to `data`.

A thread acquires through an atomic's result, or through a load that goes past the data cache. That
orders a later access only if the value read decides whether or where the access happens.

A signal is meant to be read while another thread may be writing it, and data is not. Both may be
`volatile`, and both may be tested. So a read counts as a signal only if it synchronises:

- its thread waits for it in a loop; or
- it hands data over: an access that depends on it conflicts with one before the writer's fence; or
- it is only tested, and its writers are atomics or store a constant, as for `if (*found) return;`.

A *ticket* is the result of an atomic that counts arrivals. What the last block reads once its
ticket has come up is always data.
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

_NO_OP_WITH_ZERO = AtomicOp.ADD, AtomicOp.SUB, AtomicOp.OR, AtomicOp.XOR
_COUNTING = AtomicOp.ADD, AtomicOp.SUB, AtomicOp.INC, AtomicOp.DEC


class Role(Enum):
    """What an access is to the race check."""

    READ = auto()
    WRITE = auto()
    ATOMIC = auto()
    TEST = auto()  # a read of a signal, which decides a branch
    POLL = auto()  # a read of a signal at one address, repeated until a loop ends
    LOCK = auto()  # an atomic that may change a flag, and whose outcome decides a branch

    __hash__ = object.__hash__


def is_coherent(access: Instr) -> bool:
    """Whether the instruction is an atomic, volatile or uncached access, as a signal must be."""
    if not isinstance(access, nodes.Access):
        return False
    return isinstance(access, nodes.Atomic) or access.volatile or access.hint is Hint.BYPASS


class Signals:
    """What the race check needs to know about a kernel's signals before the launch."""

    def __init__(self, graph: Dependence, endings: Mapping[nodes.Loop, LoopAnalysis]) -> None:
        accesses = [each for each in graph.instructions if isinstance(each, nodes.Access)]
        self.fences = [each for each in graph.instructions if isinstance(each, nodes.Fence)]
        self.loop_analyses = endings

        self.waiting = set[nodes.Loop]()  # the loops that another thread's store can end
        awaited = set[Instr]()  # the reads that can end them
        polls = set[Instr]()
        for loop, ending in endings.items():
            if exit_reads := _awaited_reads(ending):
                self.waiting.add(loop)
                awaited.update(exit_reads)
                polls.update(set(exit_reads).intersection(ending.polls))

        # These are the reads that may see what another thread writes meanwhile.
        reads = [each for each in accesses if is_coherent(each) or each in awaited]
        reads = [e for e in reads if e.results and graph.spaces(e.args[0]) != {Space.LOCAL}]
        flow = _ReadTaint(graph, reads)
        tested = {read for read in reads if flow.bits[read] & flow.tested}
        self.roles: dict[Instr, Role] = {a: _role(a, a in tested, a in polls) for a in accesses}

        after_a_fence: list[Instr] = []
        if self.fences:
            after_a_fence = graph.instructions[_earliest_successor(self.fences[0], graph) :]
        self.has_tickets = any(
            isinstance(each, nodes.Atomic) and each.op is not AtomicOp.CAS for each in after_a_fence
        )
        # A store may set a flag if it is volatile, has a cache hint, or may follow a fence.
        stores = (each for each in accesses if isinstance(each, nodes.Store))
        self.flags: set[Instr] = {s for s in stores if s.volatile or s.hint is not Hint.NONE}
        self.flags.update(each for each in after_a_fence if isinstance(each, nodes.Store))

        # Each read of a signal has partners: the stores with which it may overlap without a race.
        self._partners: dict[Instr, set[Instr]] = {}
        classifier = _ReadClassifier(graph, flow, accesses, self.fences, awaited)
        for read, role in self.roles.items():
            partners = classifier.partners(read, self.flags) if role is Role.TEST else self.flags
            if partners is None:
                self.roles[read] = Role.READ if isinstance(read, nodes.Load) else Role.ATOMIC
            elif role in (Role.TEST, Role.LOCK):
                self._partners[read] = partners
        self.partners_of_every_signal = self.flags.intersection(*self._partners.values())

        # Nothing after a loop happens until the loop ends, or a test has let the thread skip it,
        # as the last to arrive at a barrier does. So every access depends on those reads.
        waited = 0
        for read in awaited:
            waited |= flow.bits.get(read, 0)
        for read in polls:
            waited |= flow.deciding.get(read, 0)
        masks = {access: flow.deciding.get(access, 0) | waited for access in accesses}
        # Each read that an access depends on gets a number, and each access the numbers of its own.
        self.read_numbers, self.deciding_reads = _number_reads(flow.bits, masks)
        self.count = len(set(self.read_numbers.values()))
        self.comparisons = _comparisons(graph, self.read_numbers)

    def are_partners(self, a: Instr, b: Instr) -> bool:
        """Whether one reads a signal and the other is a store that is meant to overlap with it."""
        return b in self._partners.get(a, ()) or a in self._partners.get(b, ())


def _number_reads(
    bits: Mapping[Instr, int], masks: Mapping[nodes.Access, int]
) -> tuple[dict[Instr, int], dict[Instr, list[int]]]:
    """Numbers the reads, and lists for each access the numbers of the reads that it depends on.

    Each read has a bit, and each access a mask of them. Reads with the same dependents share a
    number, and a read with no dependents gets none.
    """
    distinct = set(masks.values())
    by_dependents: dict[frozenset[int], int] = {}
    numbers: dict[Instr, int] = {}
    for read, bit in bits.items():
        if dependents := frozenset(mask for mask in distinct if mask & bit):
            numbers[read] = by_dependents.setdefault(dependents, len(by_dependents))
    by_mask: dict[int, list[int]] = {mask: [] for mask in distinct}
    for dependents, number in by_dependents.items():
        for mask in dependents:
            by_mask[mask].append(number)
    return numbers, {access: by_mask[mask] for access, mask in masks.items()}


class _ReadClassifier:
    """Distinguishes reads of signals from reads of data, by the rules in the module's docstring."""

    def __init__(
        self,
        graph: Dependence,
        flow: "_ReadTaint",
        accesses: list[nodes.Access],
        fences: list[nodes.Fence],
        awaited: set[Instr],
    ) -> None:
        self._graph = graph
        self._flow = flow
        self._accesses = accesses
        self._fences = fences
        self._awaited = awaited
        self._indices = {instr: index for index, instr in enumerate(graph.instructions)}

    def partners(self, read: Instr, flags: set[Instr]) -> set[Instr] | None:
        """Returns the stores that may overlap with a tested read, or None if it reads data."""
        other_tickets = self._last_tickets & ~self._flow.bits[read]
        if self._flow.deciding[read] & other_tickets:
            return flags if self._is_compared_with_awaited(read) else None
        if read in self._awaited or self._is_compared_with_awaited(read):
            return flags
        if not any(map(_is_test, self._users_of(read))):  # it reaches a branch only indirectly
            return None
        is_data = self._is_stored(read)
        aliasing = {each for each in flags if self._may_alias(each, read)}
        partners = {each for each in aliasing if self._hands_over(read, each, is_data)}
        if not is_data:
            is_one_flag = read.args[0] not in self._graph.varying
            constants = (each for each in aliasing if isinstance(each.args[1], Const))
            partners.update(e for e in constants if is_one_flag or e.args[0] == read.args[0])
        elif not partners:
            atomics = (each for each in self._accesses if isinstance(each, nodes.Atomic))
            writers = (each for each in atomics if self._may_alias(each, read))
            if not any(self._hands_over(read, each, is_data) for each in writers):
                return None
        return partners | (flags - aliasing)

    def _may_alias(self, a: Instr, b: Instr) -> bool:
        return not self._graph.targets(a.args[0]).isdisjoint(self._graph.targets(b.args[0]))

    @cached_property
    def _last_tickets(self) -> int:
        """The bits of the counting atomics whose results are compared for equality."""
        bits = 0
        for instr in self._flow.bits:
            if isinstance(instr, nodes.Atomic) and instr.op in _COUNTING and not _only_reads(instr):
                users = self._users_of(instr)
                if any(getattr(each, "op", None) in (Op.EQ, Op.NE) for each in users):
                    bits |= self._flow.bits[instr]
        return bits

    def _is_compared_with_awaited(self, read: Instr) -> bool:
        """Whether the read gives the value with which a waiting loop compares another read."""
        tests = (e for e in self._users_of(read) if getattr(e, "op", None) in COMPARISONS)
        waits = {user for each in self._awaited - {read} for user in self._users_of(each)}
        return not waits.isdisjoint(tests)

    def _is_stored(self, read: Instr) -> bool:
        """Whether the value read is written to GM, or back into the same array."""
        for user in self._users_of(read):
            if isinstance(user, nodes.Store | nodes.Atomic):
                is_same_array = self._may_alias(user, read)
                if isinstance(user, nodes.Atomic) and is_same_array:
                    continue  # the read is only a guess, which the atomic then confirms
                if is_same_array or Space.GM in self._graph.spaces(user.args[0]):
                    return True
        return False

    def _users_of(self, read: Instr) -> set[Instr]:
        """Returns the instructions that the value read reaches, through values, UB and locals.

        The search does not go past a comparison, and ignores a use as an address.
        """
        reached = set[Instr]()
        values = set[Operand](read.results)
        pending = list(values)
        while pending:
            value = pending.pop()
            following = list(self._phis.get(value, ()))
            for user in self._users.get(value, ()):
                reached.add(user)
                if isinstance(user, nodes.Store):
                    if Space.GM not in self._graph.spaces(user.args[0]):
                        loads = (each for each in self._accesses if isinstance(each, nodes.Load))
                        following += (e.results[0] for e in loads if self._may_alias(e, user))
                elif isinstance(user, nodes.Compute | nodes.Warp) and user.op not in COMPARISONS:
                    following += user.results
            pending += set(following) - values
            values.update(following)
        return reached

    @cached_property
    def _users(self) -> dict[Operand, list[Instr]]:
        users = defaultdict(list)
        for instr in self._graph.instructions:
            without_address = instr.args[1:] if isinstance(instr, nodes.Access) else instr.args
            for arg in without_address:
                users[arg].append(instr)
        return users

    @cached_property
    def _phis(self) -> dict[Operand, list[Operand]]:
        phis = defaultdict(list)
        for phi, choices in self._graph.phi_operands.items():
            for choice in choices:
                phis[choice].append(phi)
        return phis

    def _hands_over(self, read: Instr, signal: Instr, is_data: bool) -> bool:
        """Whether the signal and the read order a write and a read of some array, either way round.

        One of the two is before a fence that precedes the signal, and the other depends on the
        read. If the value read is itself data, the array must be another than the read's.
        """
        graph = self._graph
        flow = self._flow
        signal_index = self._indices[signal]
        fences = [each for each in self._fences if _earliest_successor(each, graph) < signal_index]
        if not fences:
            return False
        last_fence = self._indices[fences[-1]]
        others = [each for each in self._accesses if each is not signal]
        before = [e for e in others if e is not read and _earliest_successor(e, graph) < last_fence]
        after = [each for each in others if flow.deciding[each] & flow.bits[read]]
        excluded = graph.targets(read.args[0]) if is_data else frozenset()
        for writers, readers in (before, after), (after, before):
            written = graph.accessed_roots(e for e in writers if not isinstance(e, nodes.Load))
            loaded = graph.accessed_roots(e for e in readers if not isinstance(e, nodes.Store))
            if (written & loaded) - excluded:
                return True
        return False


def _earliest_successor(instr: Instr, graph: Dependence) -> int:
    """Returns the index from which on instructions may run after this one.

    That is the index of the outermost loop around it, or else its own.
    """
    first = instr
    outer = graph.parent[instr]
    while outer:
        if isinstance(outer, nodes.Loop):
            first = outer
        outer = graph.parent[outer]
    return graph.instructions.index(first)


def _awaited_reads(ending: LoopAnalysis) -> list[Instr]:
    """Returns the reads through which another thread's store can end the loop."""
    # A plain load sees such a store too, if the loop invalidates the cache.
    if ending.reads and any(isinstance(i, nodes.Invalidate) for i in nodes.walk([ending.loop])):
        return ending.reads
    return [read for read in ending.reads if is_coherent(read)]


def _role(access: nodes.Access, is_tested: bool, is_poll: bool) -> Role:
    if isinstance(access, nodes.Store):
        return Role.WRITE
    if isinstance(access, nodes.Atomic) and not _only_reads(access):
        is_lock = is_poll or (is_tested and access.op in (AtomicOp.CAS, AtomicOp.EXCH))
        return Role.LOCK if is_lock else Role.ATOMIC
    if is_poll:
        return Role.POLL
    if is_tested:
        return Role.TEST
    return Role.ATOMIC if isinstance(access, nodes.Atomic) else Role.READ


def _is_test(instr: Instr) -> bool:
    return isinstance(instr, nodes.If) or getattr(instr, "op", None) in COMPARISONS


def _only_reads(atomic: nodes.Atomic) -> bool:
    """Whether the atomic leaves memory unchanged, as one that adds 0 does."""
    value = atomic.args[-1]
    return atomic.op in _NO_OP_WITH_ZERO and isinstance(value, Const) and not any(value.data)


def _comparisons(graph: Dependence, reads: Iterable[Instr]) -> dict[Instr, Instr]:
    """Maps each read of an integer to its only use, if that compares it in straight-line code."""
    users: dict[Operand, list[Instr]] = {read.results[0]: [] for read in reads}
    if not users:
        return {}
    code = graph.instructions
    for instr in code:
        for arg in set(instr.args) & users.keys():
            users[arg].append(instr)
    comparisons = {}
    for value, uses in users.items():
        is_integer = isinstance(value.type, Scalar) and value.type.is_integer
        if is_integer and len(uses) == 1 and getattr(uses[0], "op", None) in COMPARISONS:
            read = graph.definition[value]
            between = code[code.index(read) : code.index(uses[0])]
            if not any(isinstance(i, nodes.Region | nodes.Barrier | nodes.Exit) for i in between):
                comparisons[read] = uses[0]
    return comparisons


class _ReadTaint:
    """Follows the reads' results through values, memory and branches, to a fixed point.

    Each read has a bit, and a *mask* is the set of reads that something depends on. `control` is
    the mask of the branches that decide whether the code at hand runs.
    """

    def __init__(self, graph: Dependence, reads: list[nodes.Access]) -> None:
        self.bits: dict[Instr, int] = {read: 1 << n for n, read in enumerate(reads)}
        self.tested = 0  # the reads that decide any branch
        self.deciding: dict[Instr, int] = {}  # those that decide if and where each access happens
        self._graph = graph
        self._regions = dict[Label, nodes.Region]()
        # A key is a value, ("memory", root) for what that holds, or a loop for whether it goes on.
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
        """Visits a body, and returns the mask that decides the exits out of it to each label."""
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
                self._propagate(instr, control, given)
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

    def _propagate(self, instr: Instr, control: int, given: list[int]) -> None:
        mask = reduce(or_, given, 0)
        if isinstance(instr, nodes.Access):
            self.deciding[instr] = control | given[0]
            memories = [("memory", root) for root in self._graph.targets(instr.args[0])]
            if not isinstance(instr, nodes.Load):
                for key in memories:
                    self._add(key, mask | control)
            mask |= self.bits.get(instr, 0)
            for key in memories:
                mask |= self._masks[key]
        for result in instr.results:
            self._add(result, mask)
