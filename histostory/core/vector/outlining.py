"""Finds the vector functions in Scalar's code, where the prelude has marked their two ends."""

from collections.abc import Iterator

from histostory.core.vector.instructions import ON_REGISTERS
from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Operand, Value
from histostory.ir.opcodes import Space

BEGIN = "vector.begin"
END = "vector.end"
LOOP_PASSES = "vector.loop_passes"
DUMP = "dump"
DUMP_REGISTER = "dump_register"
_ALLOWED = (
    DUMP,
    DUMP_REGISTER,
    "keep",
    "nop",
    "static_bytes",
    "buffers.get",
    "buffers.tensor_at",
    BEGIN,
    END,
    LOOP_PASSES,
)


def name_of(instr: Instr) -> str:
    return instr.name if isinstance(instr, nodes.Intrinsic) else ""


def is_on_registers(instr: Instr | None) -> bool:
    return isinstance(instr, nodes.Intrinsic) and instr.name.startswith(ON_REGISTERS)


class VectorFunction:
    """Cores run it together if they agree on the values that steer it: its branches, its addresses
    and its masks' counts. A value that is only a scalar operand may differ among them."""

    def __init__(self, code: Body, graph: Dependence) -> None:
        """`code` runs from the mark of its start to that of its end."""
        self.begin = code[0]
        self.body = code[1:-1]
        self.name = getattr(self.begin, "label", "") or "__VEC_SCOPE__"
        self.instructions = list(nodes.walk(self.body))
        own = nodes.definitions(self.body)
        inside = set(self.instructions)
        self._require_legal(inside)
        outside = (arg for instr in graph.instructions if instr not in inside for arg in instr.args)
        self.outputs = [
            each for each in dict.fromkeys(outside) if isinstance(each, Value) and each in own
        ]
        self.steering = self._steering(graph, own)
        loads = (
            each
            for each in self.instructions
            if each.results and not isinstance(each, nodes.Compute | nodes.Region)
        )
        self.asks = any(
            e.results[0] in self.steering and not is_on_registers(e) and name_of(e) != LOOP_PASSES
            for e in loads
        )
        self.runs_alone = any(
            isinstance(each, nodes.Print)
            or name_of(each) in (DUMP, DUMP_REGISTER)
            or (isinstance(each, nodes.Store) and graph.spaces(each.args[0]) != {Space.UB})
            for each in self.instructions
        )

    def _require_legal(self, inside: set[Instr]) -> None:
        labels = {each.label for each in inside if isinstance(each, nodes.Region)}
        for each in self.instructions:
            if isinstance(each, nodes.Exit) and each.label not in labels:
                raise _left_early(each)
            is_foreign = name_of(each) not in ("", *_ALLOWED) and not is_on_registers(each)
            if is_foreign or isinstance(each, nodes.Threads | nodes.Atomic | nodes.Invalidate):
                summary = "a vector function has only registers and UB, and cannot do this"
                raise KernelError(
                    "compile", summary, each.where, remedy="do it before the call, or after"
                )

    def _steering(self, graph: Dependence, own: dict[Operand, Instr]) -> set[Operand]:
        handing_on = nodes.Compute, nodes.Exit, nodes.Repeat, nodes.Loop
        pending = list[Operand](self.outputs)
        for each in self.instructions:
            if not isinstance(each, handing_on) and name_of(each) != f"{ON_REGISTERS}Splat":
                pending += each.args
        found: set[Operand] = set()
        while pending:
            if (value := pending.pop()) in found or isinstance(value, Const):
                continue
            found.add(value)
            if value in own:
                pending += (
                    own[value].args
                    if isinstance(own[value], nodes.Compute)
                    else graph.phi_operands.get(value, ())
                )
        return found


def _left_early(instr: Instr) -> KernelError:
    summary = "a `__VEC_SCOPE__` cannot be left by `return`, `break` or `continue`"
    return KernelError("compile", summary, instr.where)


def vector_functions(body: Body, graph: Dependence) -> Iterator[VectorFunction]:
    """One that another calls is a part of that."""
    first = depth = 0
    for index, instr in enumerate(body):
        name = name_of(instr)
        if name == BEGIN:
            first = first if depth else index
            depth += 1
        elif name == END and depth:
            depth -= 1
            if not depth:
                yield VectorFunction(body[first : index + 1], graph)
        elif not depth and is_on_registers(instr):
            summary = "registers work only in a `__simd_vf__` function or a `__VEC_SCOPE__`"
            raise KernelError("compile", summary, instr.where)
        elif not depth:
            for inner in instr.bodies:
                yield from vector_functions(inner, graph)
    if depth:
        raise _left_early(body[first])
