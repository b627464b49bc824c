"""Static analysis of a block-level program: its calls, its spin loops and its use of memory."""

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

_TWO_WAY_COPIES = {f"copies.copy_{form}" for form in ("count", "blocks", "padded", "strided")}
_GM_WRITERS = "copies.fill_gm", "sync.sync_by_polling"


def outside_threads(body: Body) -> Iterator[Instr]:
    """Yields Scalar's instructions. A call of threads is among them, but its body is not."""
    for instr in body:
        yield instr
        if not isinstance(instr, nodes.Threads):
            for inner in instr.bodies:
                yield from outside_threads(inner)


def gm_operand(instr: Instr) -> tuple[Operand, bool] | None:
    """Returns the instruction's pointer that may point into GM, and whether it writes there."""
    if isinstance(instr, nodes.Access):
        return instr.args[0], not isinstance(instr, nodes.Load)
    name = instr.name if isinstance(instr, nodes.Intrinsic) else ""
    if name in _TWO_WAY_COPIES:
        inward, target, source = instr.args[:3]
        return (source, False) if inward == TRUE else (target, True)
    if name == "copies.copy_dimensions":
        return instr.args[1], False
    return (instr.args[0], True) if name in _GM_WRITERS else None


def _copy_source(instr: Instr) -> Operand | None:
    """Returns the pointer into GM, if the instruction is a copy into UB."""
    operand = gm_operand(instr) if isinstance(instr, nodes.Intrinsic) else None
    if operand is None:
        return None
    pointer, is_write = operand
    return None if is_write else pointer


class BlockProgram:
    def __init__(self, program: nodes.Program) -> None:
        self.program = program
        self.graph = Dependence(program.body, has_tensors=True)
        self.outer = list(outside_threads(program.body))  # Scalar's instructions
        self.calls = [each for each in self.outer if isinstance(each, nodes.Threads)]
        self.order = {instr: place for place, instr in enumerate(self.outer)}
        self.vector_functions = {e.begin: e for e in vector_functions(program.body, self.graph)}
        used = {arg for instr in self.outer for arg in instr.args}
        self.allocations = nodes.allocations(program.body)
        self.locals = [e for e in self.allocations if e.space is Space.LOCAL and e in used]
        loops = (each for each in self.outer if isinstance(each, nodes.Loop))
        self.analysis_by_loop = {loop: LoopAnalysis(loop, self.graph) for loop in loops}
        self.polls: dict[Instr, nodes.Loop] = {}  # the reads that a spin loop waits on
        self.waiting: set[nodes.Loop] = set()  # the spin loops
        self.overflows = Overflows(self.graph)
        for analysis in self.analysis_by_loop.values():
            self._find_polls(analysis)

    def vector_type_warnings(self) -> list[KernelWarning]:
        """Returns the warnings about the types of its vector instructions, each once."""
        warnings: list[KernelWarning] = []
        for instr in self.outer:
            if isinstance(instr, nodes.Intrinsic) and is_vector_instruction(instr):
                warnings += Instruction(instr).type_warnings()
        return list(dict.fromkeys(warnings))

    def _find_polls(self, analysis: LoopAnalysis) -> None:
        """A loop is a spin loop if its exit depends on rereading memory that others can write."""
        if not analysis.reads:
            return
        code = list(outside_threads(analysis.loop.body))
        in_scalar = set(code)
        reads = [each for each in analysis.polls if each in in_scalar and not self.is_local(each)]
        invalidates = any(map(_invalidates_cache, code))
        polls = [each for each in reads if invalidates or is_coherent(each)]
        if not analysis.parameters:  # only memory can end the loop, so it may poll by a copy
            for instr in code:
                source = _copy_source(instr)
                if source is not None and analysis.is_loop_invariant(source):
                    polls.append(instr)
        if polls:
            self.waiting.add(analysis.loop)
        for each in polls:
            # A volatile load of GM goes through the cache like any other.
            is_cached = isinstance(each, nodes.Load) and each.hint is not Hint.BYPASS
            if not is_cached or invalidates or Space.UB in self.graph.spaces(each.args[0]):
                self.polls[each] = analysis.loop

    def is_local(self, access: Instr) -> bool:
        return self.graph.spaces(access.args[0]) == {Space.LOCAL}

    @cached_property
    def tested(self) -> set[Instr]:
        """The atomics, and the loads that bypass the cache, on which a branch depends."""
        signals = {each for each in self.outer if each.results and _bypasses_cache(each)}
        branches = (each for each in self.outer if isinstance(each, nodes.If))
        return signals & self.graph.backward_slice(branches) if signals else set()

    @property
    def polls_ub(self) -> bool:
        loads = (each for each in self.polls if isinstance(each, nodes.Load))
        return any(Space.UB in self.graph.spaces(each.args[0]) for each in loads)

    @cached_property
    def scalar_overlaps_threads(self) -> bool:
        """Whether Scalar must keep running beside its threads, since they may wait for it."""
        stores = (each for each in self.outer if isinstance(each, nodes.Store) and each.volatile)
        return bool(self.calls) and (self.polls_ub or any(not self.is_local(e) for e in stores))

    @cached_property
    def shares_ub(self) -> bool:
        """Whether anything but threads touches UB."""
        users = (each for each in self.outer if isinstance(each, nodes.Access | nodes.Intrinsic))
        pointers = (arg for instr in users for arg in instr.args if arg.type is POINTER)
        return any(Space.UB in self.graph.spaces(each) for each in pointers)

    def pointer_roots(self, code: Iterable[Instr], writes: bool) -> set[Operand]:
        """Returns the roots of the pointers through which the code writes, or else reads."""
        operands = filter(None, map(gm_operand, code))
        pointers = (pointer for pointer, is_write in operands if is_write == writes)
        return {root for each in pointers for root in self.graph.targets(each)}

    @cached_property
    def inherited(self) -> dict[nodes.Threads, list[Operand]]:
        """For each call, the values of Scalar's that its threads use."""
        return {call: _free_values(call.body) for call in self.calls}


def _free_values(body: Body) -> list[Operand]:
    """Returns the computed values that a body uses and does not define, in order."""
    defined = nodes.definitions(body)
    used = dict.fromkeys(arg for instr in nodes.walk(body) for arg in instr.args)
    outer = (each for each in used if each not in defined)
    return [each for each in outer if not isinstance(each, Const | Allocation | nodes.Special)]


def _invalidates_cache(instr: Instr) -> bool:
    is_flush = isinstance(instr, nodes.Intrinsic) and instr.name.startswith("scalar.flush")
    return is_flush or isinstance(instr, nodes.Invalidate)


def _bypasses_cache(instr: Instr) -> bool:
    is_bypass = isinstance(instr, nodes.Load) and instr.hint is Hint.BYPASS
    return is_bypass or isinstance(instr, nodes.Atomic)
