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
# A vector function may call these intrinsics, besides the instructions on registers.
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


def _intrinsic_name(instr: Instr) -> str:
    return instr.name if isinstance(instr, nodes.Intrinsic) else ""


def is_on_registers(instr: Instr | None) -> bool:
    return isinstance(instr, nodes.Intrinsic) and instr.name.startswith(ON_REGISTERS)


class VectorFunction:
    """The code of a `__simd_vf__` function or a `__VEC_SCOPE__`, and which cores can share a run.

    Cores run it together if they agree on its *uniform* values, such as its branches' conditions,
    its addresses and its masks' counts. A value that is only a scalar operand may differ by core.
    """

    def __init__(self, code: Body, graph: Dependence) -> None:
        """`code` runs from the mark of its start to that of its end."""
        self.begin = code[0]
        self.body = code[1:-1]
        self.name = getattr(self.begin, "label", "") or "__VEC_SCOPE__"
        self.instructions = list(nodes.walk(self.body))
        definitions = nodes.definitions(self.body)
        inside = set(self.instructions)
        self._require_legal(inside)
        outside = (instr for instr in graph.instructions if instr not in inside)
        used_outside = dict.fromkeys(arg for instr in outside for arg in instr.args)
        self.outputs = [e for e in used_outside if isinstance(e, Value) and e in definitions]
        self.uniform = self._uniform_values(graph, definitions)
        # A uniform value that is read during the run cannot be compared before it (calls.py).
        reads = filter(_reads_core_state, self.instructions)
        self.needs_guards = any(each.results[0] in self.uniform for each in reads)
        self.runs_alone = any(_has_effect_beyond_ub(each, graph) for each in self.instructions)

    def _require_legal(self, inside: set[Instr]) -> None:
        labels = {each.label for each in inside if isinstance(each, nodes.Region)}
        for each in self.instructions:
            if isinstance(each, nodes.Exit) and each.label not in labels:
                raise _early_exit_fault(each)
            is_foreign = _intrinsic_name(each) not in ("", *_ALLOWED) and not is_on_registers(each)
            if is_foreign or isinstance(each, nodes.Threads | nodes.Atomic | nodes.Invalidate):
                summary = "a vector function has only registers and UB, and cannot do this"
                remedy = "do it before the call, or after"
                raise KernelError("compile", summary, each.where, remedy=remedy)

    def _uniform_values(self, graph: Dependence, definitions: dict[Operand, Instr]) -> set[Operand]:
        """Returns the backward slice of the outputs, and of every real use of a value but Splat."""
        forwarding = nodes.Compute, nodes.Exit, nodes.Repeat, nodes.Loop
        pending = list[Operand](self.outputs)
        for each in self.instructions:
            if not isinstance(each, forwarding) and _intrinsic_name(each) != f"{ON_REGISTERS}Splat":
                pending += each.args
        uniform: set[Operand] = set()
        while pending:
            value = pending.pop()
            if value in uniform or isinstance(value, Const):
                continue
            uniform.add(value)
            definition = definitions.get(value)
            if isinstance(definition, nodes.Compute):
                pending += definition.args
            elif definition is not None:
                pending += graph.phi_operands.get(value, ())
        return uniform


def _reads_core_state(instr: Instr) -> bool:
    """Whether it is a scalar load, or a call that gets its result from the machine."""
    if not instr.results or isinstance(instr, nodes.Compute | nodes.Region):
        return False
    return not is_on_registers(instr) and _intrinsic_name(instr) != LOOP_PASSES


def _has_effect_beyond_ub(instr: Instr, graph: Dependence) -> bool:
    if isinstance(instr, nodes.Store):
        return graph.spaces(instr.args[0]) != {Space.UB}
    return isinstance(instr, nodes.Print) or _intrinsic_name(instr) in (DUMP, DUMP_REGISTER)


def _early_exit_fault(instr: Instr) -> KernelError:
    summary = "a `__VEC_SCOPE__` cannot be left by `return`, `break` or `continue`"
    return KernelError("compile", summary, instr.where)


def vector_functions(body: Body, graph: Dependence) -> Iterator[VectorFunction]:
    """Yields the outermost vector functions. One that another calls is a part of its caller."""
    first = depth = 0
    for index, instr in enumerate(body):
        name = _intrinsic_name(instr)
        if name == BEGIN:
            if not depth:
                first = index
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
        raise _early_exit_fault(body[first])
