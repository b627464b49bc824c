"""Refuses a program that needs an instruction which the chip lacks."""

from collections.abc import Iterator

from histostory.chips.architecture import Architecture
from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.clusters import uses_clusters
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import REDUCTIONS, Hint, Space

_PLACES = {Space.UB: "UB", Space.LOCAL: "the thread's own memory"}


def require_legal(graph: Dependence, architecture: Architecture) -> None:
    for instr in graph.instructions:
        if not architecture.largest_cluster and uses_clusters(instr):
            summary = f"the {architecture.name} has no clusters: its blocks share only GM"
            remedy = 'run it with --chip h100 or Device(chip="h100")'
            raise KernelError("compile", summary, instr.where, remedy=remedy)
        if isinstance(instr, nodes.Atomic):
            _require_atomic(instr, architecture)
        if isinstance(instr, nodes.Access | nodes.Invalidate):
            # A pointer that may be in several spaces is judged when the kernel runs.
            spaces = graph.spaces(instr.args[0])
            if len(spaces) == 1:
                require_space(instr, spaces.pop(), architecture)


def legality_warnings(graph: Dependence, architecture: Architecture) -> Iterator[KernelWarning]:
    """Yields warnings about code that runs here, but that the chip lacks or may run differently."""
    for instr in graph.instructions:
        if isinstance(instr, nodes.Warp) and instr.op in REDUCTIONS:
            kind = instr.args[0].type
            if kind not in architecture.reductions:
                allowed = ", ".join(map(str, architecture.reductions))
                message = f"the chip's {instr.op} takes {allowed}, and not {kind}; use shuffles"
                yield KernelWarning("compile", message, instr.where)
        if isinstance(instr, nodes.Atomic) and instr.in_block:
            may_be_in_gm = Space.GM in graph.spaces(instr.args[0])
            if may_be_in_gm or any(map(uses_clusters, graph.instructions)):
                message = "this is atomic only within a block, and it is not checked that no other "
                yield KernelWarning("race", f"{message}block uses the element", instr.where)


def _require_atomic(instr: nodes.Atomic, architecture: Architecture) -> None:
    kind = instr.type
    allowed = architecture.atomics[instr.op]
    if kind not in allowed:
        summary = f"an atomic {instr.op} works on {', '.join(map(str, allowed))}; not on {kind}"
        raise KernelError("compile", summary, instr.where)
    if kind in architecture.atomics_without_result and instr.results:
        summary = f"an atomic on a {kind} returns no usable value on the chip"
        raise KernelError("compile", summary, instr.where, remedy="ignore it, or use a packed pair")


def require_space(instr: nodes.Instr, space: Space, architecture: Architecture) -> None:
    """Refuses an atomic or a cache hint that the chip does not have in this space."""
    if space is Space.GM:
        return
    if isinstance(instr, nodes.Atomic) and space is Space.LOCAL:
        summary = "atomics work on GM and UB, not on the thread's own memory"
        raise KernelError("compile", summary, instr.where, remedy="use a plain assignment")
    if isinstance(instr, nodes.Atomic) and instr.type.size > architecture.widest_ub_atomic:
        summary = f"UB has no 64-bit atomics, so none on {instr.type}"
        raise KernelError("compile", summary, instr.where, remedy="use 32 bits, or GM")
    if isinstance(instr, nodes.Invalidate) or getattr(instr, "hint", Hint.NONE) is not Hint.NONE:
        summary = f"cache hints are for GM, and this address is in {_PLACES[space]}"
        raise KernelError("compile", summary, instr.where, remedy="use a plain access")
