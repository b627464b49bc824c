"""Turns a vector function into Python that runs it for many cores at once.

Where the prelude has a register's handle, the code has a `Register` of frame.py. A uniform scalar
(see outlining.py) is the same on all the cores, and is computed as Scalar's are. Any other may be
an array with a value for each core. In the code, `run` is a `CallContext` of calls.py.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from histostory.core import expressions
from histostory.core.program import BlockProgram
from histostory.core.scalar import SCRATCH_WINDOW, AccessSite
from histostory.core.vector import lanes, masks, memory
from histostory.core.vector.frame import UNDEFINED
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.outlining import (
    BEGIN,
    DUMP_REGISTER,
    END,
    LOOP_PASSES,
    VectorFunction,
    is_on_registers,
)
from histostory.core.writing import Writer
from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand
from histostory.ir.opcodes import Op
from histostory.ir.types import INT64

_SHAPES = {**vars(memory), **vars(masks), **vars(lanes)}  # a row names its shape
_ADDRESS_LOOPS = 4  # an address register counts the passes of up to this many enclosing loops


class VectorCode(NamedTuple):
    """A compiled vector function, which takes a `CallContext` and then its inputs."""

    source: VectorFunction
    function: Callable[..., Generator[Any, None, tuple[Any, ...]]]
    inputs: list[Operand]
    is_uniform: list[bool]  # for each input
    order: int  # its place in the program


def generate(program: BlockProgram, source: VectorFunction) -> VectorCode:
    writer = _VectorWriter(program, source)
    writer.body(source.body, None)
    results = "".join(f"{writer.name(each)}, " for each in source.outputs)
    writer.line(source.begin, f"yield from (); return ({results})")
    function = writer.compile_generator("run", ["machine, frame = run.machines[0], run.frame"])
    is_uniform = [each in source.uniform for each in writer.inputs]
    return VectorCode(source, function, writer.inputs, is_uniform, program.order[source.begin])


class _VectorWriter(Writer):
    register_finder = "frame.register"

    def __init__(self, program: BlockProgram, source: VectorFunction) -> None:
        super().__init__(program)
        self._source = source
        on_registers = filter(is_on_registers, source.instructions)
        self._registers = {value for each in on_registers for value in each.results}

    def _may_be_a_register(self, value: Operand) -> bool:
        """Whether a register can reach the value, directly or through phis and selects."""
        graph = self.program.graph
        seen = set()
        pending = [value]
        while pending:
            each = pending.pop()
            if each in self._registers:
                return True
            if each in seen:
                continue
            seen.add(each)
            instr = graph.definition.get(each)
            if isinstance(instr, nodes.Compute) and instr.op is Op.SELECT:
                pending += instr.args[1:]
            else:
                pending += graph.phi_operands.get(each, ())
        return False

    def _as_number(self, value: Operand) -> str:
        is_handle = value.type is INT64 and self._may_be_a_register(value)
        return f"frame.spill({self.name(value)})" if is_handle else self.name(value)

    def _as_register(self, value: Operand) -> str:
        if isinstance(value, Const):  # the handle of a register that was never assigned
            return self.constant(UNDEFINED)
        name = self.name(value)
        return name if value in self._registers else f"frame.register({name})"

    def _as_shape_argument(self, value: Operand) -> str:
        """Only a handle has the type int64 among the prelude's arguments."""
        return self._as_register(value) if value.type is INT64 else self.name(value)

    def statement(self, instr: nodes.Instr, within: nodes.Region | None) -> None:
        jump = "frame.jumps.append(len(frame.steps))"
        if isinstance(instr, nodes.Loop) and any(map(is_on_registers, nodes.walk(instr.body))):
            self.line(instr, f"frame.loops += 1; {jump}")
        elif isinstance(instr, nodes.Repeat):
            self.line(instr, jump)
        super().statement(instr, within)

    def compute(self, instr: nodes.Compute, args: list[str]) -> None:
        if instr.op is not Op.SELECT:
            args = list(map(self._as_number, instr.args))
        if instr.results[0] in self._source.uniform:
            super().compute(instr, args)
        else:
            expression = expressions.in_numpy(instr, args, self.constant)
            self.line(instr, f"{self.name(instr.results[0])} = {expression}")

    def access(self, instr: nodes.Access, args: list[str]) -> None:
        site = self.constant(AccessSite(instr, SCRATCH_WINDOW, False, False))
        if instr.results:
            result = instr.results[0]
            is_uniform = result in self._source.uniform
            self.line(instr, f"{self.name(result)} = run.load({site}, {args[0]}, {is_uniform})")
        else:
            self.line(instr, f"run.store({site}, {args[0]}, {self._as_number(instr.args[1])})")

    def call(self, instr: nodes.Instr, method: str, args: list[str], before: str = "") -> None:
        result = "".join(f"{self.name(each)} = " for each in instr.results)
        given = ", ".join([self.constant(instr.where), repr(method), *args])
        self.line(instr, f"{before}{result}run.call({given})")

    def intrinsic(self, instr: nodes.Intrinsic, args: list[str]) -> None:
        result = "".join(f"{self.name(each)} = " for each in instr.results)
        if instr.name == LOOP_PASSES:
            loops = [each for each in self.open_regions if isinstance(each, nodes.Loop)]
            # The argument counts outward from the innermost loop. A loop that is missing gives 0.
            counts = ["0"] * _ADDRESS_LOOPS + [self.iteration_counter_of(each) for each in loops]
            self.line(instr, f"{result}({', '.join(counts)})[-1 - {args[0]}]")
        elif is_on_registers(instr):
            op = Instruction(instr)
            shape = _SHAPES[op.row.shape]
            given = map(self._as_shape_argument, instr.args)
            operands = ", ".join(["frame", self.constant(op), *given])
            self.line(instr, f"{result}{self.constant(shape)}({operands})")
        elif instr.name not in (BEGIN, END):
            if instr.name == DUMP_REGISTER:
                args = [self._as_register(instr.args[0]), *args[1:]]
            self.call(instr, instr.name, [*args, *map(self.constant, instr.types)])
