"""Decides whether a kernel is block-level or pure SIMT, and resolves the marks in its IR.

Both are done after the first passes, so that code which never runs does not count. A mark is a
`PendingWarning`, which may become a warning, or the intrinsic "element", which a tensor's accessors
call.
"""

from collections.abc import Iterator
from copy import copy

from histostory.errors import KernelError, KernelWarning
from histostory.frontends.cpp.modules import Symbol
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Instr, Operand, Program, Special
from histostory.ir.opcodes import Space
from histostory.ir.passes.rewriter import Operands, Rewriter

_PLACES = {Space.GM: "GM", Space.UB: "UB", Space.LOCAL: "the thread's own memory"}


def _in_threads(instr: Instr, graph: Dependence) -> bool:
    return graph.enclosing(instr, nodes.Threads) is not None


def _needs_threads(instr: Instr) -> bool:
    if isinstance(instr, nodes.Warp | nodes.Barrier | nodes.Fence):
        return True
    names = (arg.name for arg in instr.args if isinstance(arg, Special))
    return any(not name.startswith(("blockIdx", "gridDim")) for name in names)


def _needs_the_core(instr: Instr) -> bool:
    """Whether it starts threads, or works on pipes or buffers."""
    is_call_of_a_unit = isinstance(instr, nodes.Intrinsic) and "." in instr.name
    return isinstance(instr, nodes.Threads) or is_call_of_a_unit


def is_block_level(graph: Dependence, kernel: Symbol) -> bool:
    """Whether Scalar runs the kernel. Code on the wrong side of a call of threads is a fault."""
    outer = []
    for each in graph.instructions:
        if not _in_threads(each, graph):
            outer.append(each)
        elif isinstance(each, nodes.Threads):
            raise KernelError("compile", "a thread cannot start threads", each.where)
        elif _needs_the_core(each):
            summary = "threads cannot use the pipes, their flags or their queues"
            remedy = "do it in block-level code, and give the threads a pointer"
            raise KernelError("compile", summary, each.where, remedy=remedy)
    threaded = next(filter(_needs_threads, outer), None)
    if any(map(_needs_the_core, outer)):
        if threaded:
            summary = (
                "this works only in a __simt_vf__ function, since block-level code has no threads"
            )
            raise KernelError("compile", summary, threaded.where)
        return True
    if threaded or "device" not in kernel.marks:
        return False
    # Atomics and cache hints are for threads, unless something else says that Scalar is meant.
    has_scalar_only_call = any(
        isinstance(each, nodes.PendingWarning) and each.in_threads for each in outer
    )
    if "vector" in kernel.marks or has_scalar_only_call:
        return True
    return not any(isinstance(each, nodes.Atomic | nodes.Invalidate) for each in outer)


def remaining_warnings(graph: Dependence) -> Iterator[KernelWarning]:
    """Yields each `PendingWarning` that the passes have left, and whose conditions hold."""
    is_mixed = any(isinstance(each, nodes.Threads) for each in graph.instructions)
    for each in graph.instructions:
        if not isinstance(each, nodes.PendingWarning) or not each.message:
            continue
        if each.if_mixed not in (None, is_mixed):
            continue
        if each.in_threads not in (None, _in_threads(each, graph)):
            continue
        if not each.spaces:
            yield KernelWarning("compile", each.message, each.where)
        elif graph.origins(each.args[0]) and each.spaces.isdisjoint(graph.spaces(each.args[0])):
            places = " or ".join(sorted(_PLACES[space] for space in graph.spaces(each.args[0])))
            yield KernelWarning("compile", each.message.replace("{}", places), each.where)


def remove_marks(program: Program) -> Program:
    is_marked = any(
        isinstance(each, nodes.PendingWarning) or getattr(each, "name", "") == "element"
        for each in nodes.walk(program.body)
    )
    return _MarkRemover(program).run() if is_marked else program


class _MarkRemover(Rewriter):
    """Drops the marks, and sets `by_tensor` on each access through a tensor's element."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._elements: set[Operand] = set()  # the pointers to a tensor's element

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        if isinstance(instr, nodes.PendingWarning):
            return ()
        if isinstance(instr, nodes.Intrinsic) and instr.name == "element":
            self._elements.add(instr.results[0])
            return args
        if nodes.constant_offset(instr) is not None and instr.args[0] in self._elements:
            self._elements.add(instr.results[0])
        if isinstance(instr, nodes.Access) and instr.args[0] in self._elements:
            instr = copy(instr)
            instr.by_tensor = True
        return super().instruction(instr, args)
