"""Decides which machine runs a C++ kernel, and refuses one that would need both."""

from collections.abc import Iterator
from enum import Enum, auto

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.nodes import Instr, Program, Special

_ANYWHERE = "keep", "clock", "nop", "space"
_FLAGS = "set_flag", "wait_flag", "pipe_barrier"


class Machine(Enum):
    THREADS = auto()  # pure SIMT
    MIXED = auto()  # block-level code that starts threads
    SERIAL = auto()  # MTE+Scalar


def outside_threads(body: nodes.Body) -> Iterator[Instr]:
    for instr in body:
        yield instr
        for inner in () if isinstance(instr, nodes.Threads) else instr.bodies:
            yield from outside_threads(inner)


def _needs_threads(instr: Instr) -> bool:
    if isinstance(
        instr, nodes.Warp | nodes.Barrier | nodes.Atomic | nodes.Fence | nodes.Invalidate
    ):
        return True
    names = (arg.name for arg in instr.args if isinstance(arg, Special))
    return any(not name.startswith(("blockIdx", "gridDim")) for name in names)


def machine_for(program: Program, is_marked_block_level: bool) -> Machine:
    everything, outer = list(nodes.walk(program.body)), list(outside_threads(program.body))
    inner = set(everything).difference(outer)
    piped = [i for i in everything if isinstance(i, nodes.Intrinsic) and i.name not in _ANYWHERE]
    starts = [instr for instr in everything if isinstance(instr, nodes.Threads)]
    threaded = next(filter(_needs_threads, outer), None)
    if nested := next((instr for instr in starts if instr in inner), None):
        raise KernelError("compile", "a thread cannot start threads", nested.where)
    if starts and threaded:
        summary = "this works only in a __simt_vf__ function, since block-level code has no threads"
        raise KernelError("compile", summary, threaded.where)
    for instr in piped:
        if threaded or (starts and (instr in inner or instr.name not in _FLAGS)):
            name = next((each for each in piped if each.name == "DataCopy"), instr)
            summary = f"`{name.name}` is not supported beside threaded code"
            raise KernelError(
                "compile", summary, name.where, remedy="let the threads read GM themselves"
            )
    if starts:
        return Machine.MIXED
    return Machine.SERIAL if piped or (is_marked_block_level and not threaded) else Machine.THREADS
