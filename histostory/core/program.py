"""What can be settled about a block-level program before a launch."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from histostory.core.vector.instructions import Instruction, is_vector_instruction
from histostory.core.vector.outlining import vector_functions
from histostory.errors import KernelWarning
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import TRUE, Allocation, Body, Const, Instr, Operand
from histostory.ir.opcodes import Hint, Space
from histostory.ir.overflows import Overflows
from histostory.ir.signals import is_coherent
from histostory.ir.types import POINTER

_WITH_A_DIRECTION = {f"copies.copy_{form}" for form in ("count", "blocks", "padded", "strided")}
_WRITING = "copies.fill_gm", "sync.sync_by_polling"


def outside_threads(body: Body) -> Iterator[Instr]:
    for instr in body:
        yield instr
        for inner in () if isinstance(instr, nodes.Threads) else instr.bodies:
            yield from outside_threads(inner)


def gm_operand(instr: Instr) -> tuple[Operand, bool] | None:
    """A pointer that it may follow into GM, and whether it writes there."""
    if isinstance(instr, nodes.Access):
        return instr.args[0], not isinstance(instr, nodes.Load)
    name = instr.name if isinstance(instr, nodes.Intrinsic) else ""
    if name in _WITH_A_DIRECTION:
        inward, target, source = instr.args[:3]
        return (source, False) if inward == TRUE else (target, True)
    if name == "copies.copy_dimensions":
        return instr.args[1], False
    return (instr.args[0], True) if name in _WRITING else None


def is_copy_in(instr: Instr) -> bool:
    found = gm_operand(instr)
    return isinstance(instr, nodes.Intrinsic) and found is not None and not found[1]


class BlockProgram:
    def __init__(self, program: nodes.Program) -> None:
        self.program = program
        self.graph = Dependence(program.body, has_tensors=True)
        self.outer = list(outside_threads(program.body))
        self.calls = [each for each in self.outer if isinstance(each, nodes.Threads)]
        self.order = {instr: place for place, instr in enumerate(self.outer)}
        self.vector_functions = {e.begin: e for e in vector_functions(program.body, self.graph)}
        own = {arg for instr in self.outer for arg in instr.args}
        self.allocations = nodes.allocations(program.body)
        self.locals = [e for e in self.allocations if e.space is Space.LOCAL and e in own]
        loops = (each for each in self.outer if isinstance(each, nodes.Loop))
        self.endings = {loop: LoopAnalysis(loop, self.graph) for loop in loops}
        self.polls: dict[Instr, nodes.Loop] = {}  # the reads for whose result a loop waits
        self.waiting: set[nodes.Loop] = set()
        self.overflows = Overflows(self.graph)
        for ending in self.endings.values():
            self._find_polls(ending)

    def doubts(self) -> list[KernelWarning]:
        """About the types of its vector instructions."""
        calls = (each for each in self.outer if isinstance(each, nodes.Intrinsic))
        found = (Instruction(each).doubts() for each in calls if is_vector_instruction(each))
        return list(dict.fromkeys(warning for each in found for warning in each))

    def _find_polls(self, ending: LoopAnalysis) -> None:
        """A loop waits if what ends it is read again and again from where others can write."""
        if not ending.reads:
            return
        code = list(outside_threads(ending.loop.body))
        own = set(code)
        reads = [each for each in ending.polls if each in own and not self.is_local(each)]
        drops = any(map(_drops_lines, code))
        polls: list[Instr] = [each for each in reads if drops or is_coherent(each)]
        if not ending.parameters:
            copies = ((each, gm_operand(each)) for each in filter(is_copy_in, code))
            polls += (
                each for each, found in copies if found and ending.is_loop_invariant(found[0])
            )
        if polls:
            self.waiting.add(ending.loop)
        for each in polls:
            # A volatile load of GM goes through the cache like any other.
            is_cached = isinstance(each, nodes.Load) and each.hint is not Hint.BYPASS
            if not is_cached or drops or Space.UB in self.graph.spaces(each.args[0]):
                self.polls[each] = ending.loop

    def is_local(self, access: Instr) -> bool:
        return self.graph.spaces(access.args[0]) == {Space.LOCAL}

    @cached_property
    def tested(self) -> set[Instr]:
        """The atomics, and the loads that go past the cache, on which a branch depends."""
        signals = {each for each in self.outer if each.results and _goes_to_l2(each)}
        branches = (each for each in self.outer if isinstance(each, nodes.If))
        return signals & self.graph.backward_slice(branches) if signals else set()

    @property
    def polls_ub(self) -> bool:
        loads = (each for each in self.polls if isinstance(each, nodes.Load))
        return any(Space.UB in self.graph.spaces(each.args[0]) for each in loads)

    @cached_property
    def runs_on(self) -> bool:
        """Whether Scalar may have to go on while threads wait, since they may wait for it."""
        stores = (each for each in self.outer if isinstance(each, nodes.Store) and each.volatile)
        return bool(self.calls) and (self.polls_ub or any(not self.is_local(e) for e in stores))

    @cached_property
    def shares_ub(self) -> bool:
        """Whether anything but threads touches UB."""
        pointers = (
            arg
            for instr in self.outer
            if isinstance(instr, nodes.Access | nodes.Intrinsic)
            for arg in instr.args
            if arg.type is POINTER
        )
        return any(Space.UB in self.graph.spaces(each) for each in pointers)

    def reached(self, code: Iterable[Instr], writes: bool) -> set[Operand]:
        """The roots of the pointers through which some code writes, or else reads."""
        operands = filter(None, map(gm_operand, code))
        pointers = (pointer for pointer, is_write in operands if is_write == writes)
        return {root for each in pointers for root in self.graph.targets(each)}

    @cached_property
    def inherited(self) -> dict[nodes.Threads, list[Operand]]:
        """For each call, the values of Scalar's that its threads use."""
        found = {}
        for call in self.calls:
            own = nodes.definitions(call.body)
            used = (arg for instr in nodes.walk(call.body) for arg in instr.args if arg not in own)
            kinds = Const, Allocation, nodes.Special
            found[call] = [each for each in dict.fromkeys(used) if not isinstance(each, kinds)]
        return found  # type: ignore[return-value]


def _drops_lines(instr: Instr) -> bool:
    is_flush = isinstance(instr, nodes.Intrinsic) and instr.name.startswith("scalar.flush")
    return is_flush or isinstance(instr, nodes.Invalidate)


def _goes_to_l2(instr: Instr) -> bool:
    is_bypass = isinstance(instr, nodes.Load) and instr.hint is Hint.BYPASS
    return is_bypass or isinstance(instr, nodes.Atomic)
