"""Runs code that needs nothing from a launch, such as a table's initialiser, while compiling."""

from histostory.ir import nodes
from histostory.ir.folding import evaluated
from histostory.ir.nodes import Allocation, Body, Const, Instr, Operand
from histostory.ir.opcodes import Space
from histostory.ir.types import POINTER

_MOST_STEPS = 2_000_000
_SPACING = 1 << 32


class NotConstantError(Exception):
    pass


def run_constant(body: Body, result: Allocation) -> bytes:
    """What the code leaves in a local."""
    interpreter = _Interpreter()
    interpreter.run(body)
    return bytes(interpreter.bytes_at(interpreter.value(result), result.holds.size))


class _Interpreter:
    def __init__(self) -> None:
        self._values: dict[Operand, Const] = {}
        self._memory: list[bytearray] = [bytearray()]
        self._steps = 0

    def value(self, operand: Operand) -> Const:
        if isinstance(operand, Const):
            return operand
        if operand not in self._values:
            if not isinstance(operand, Allocation) or not (
                operand.is_constant or operand.space is Space.LOCAL
            ):
                raise NotConstantError
            self._values[operand] = Const.of(POINTER, len(self._memory) * _SPACING)
            self._memory.append(bytearray(operand.data or operand.holds.size))
        return self._values[operand]

    def bytes_at(self, pointer: Const, size: int) -> memoryview:
        number, offset = divmod(int(pointer.value), _SPACING)
        if not 0 < number < len(self._memory) or offset + size > len(self._memory[number]):
            raise NotConstantError
        return memoryview(self._memory[number])[offset : offset + size]

    def run(self, body: Body) -> tuple[nodes.Label | None, list[Const]]:
        """Returns the label that it leaves, or None if it repeats, and the values handed on."""
        for instr in body:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise NotConstantError
            args = [self.value(arg) for arg in instr.args]
            if isinstance(instr, nodes.Exit | nodes.Repeat):
                return getattr(instr, "label", None), args
            if isinstance(instr, nodes.Region | nodes.Call):
                own = instr.function.label if isinstance(instr, nodes.Call) else instr.label
                label, args = self._region(instr, args)
                if label is not own:
                    return label, args
            else:
                args = self._step(instr, args)
            self._values.update(zip(instr.results, args))
        return None, []

    def _region(
        self, instr: nodes.Region | nodes.Call, args: list[Const]
    ) -> tuple[nodes.Label | None, list[Const]]:
        if isinstance(instr, nodes.Call):
            self._values.update(zip(instr.function.parameters, args))
            return self.run(instr.function.body)
        if isinstance(instr, nodes.If):
            return self.run(instr.body if args[0].value else instr.orelse)
        label = None
        while label is None:
            self._values.update(zip(getattr(instr, "parameters", ()), args))
            label, args = self.run(instr.body)
        return label, args

    def _step(self, instr: Instr, args: list[Const]) -> list[Const]:
        if isinstance(instr, nodes.Compute):
            return [evaluated(instr.op, tuple(args), instr.results[0].type, instr.detail)]
        if isinstance(instr, nodes.Load):
            return [Const(instr.type, bytes(self.bytes_at(args[0], instr.type.size)))]
        if isinstance(instr, nodes.Store):
            self.bytes_at(args[0], instr.type.size)[:] = args[1].data
        elif not isinstance(instr, nodes.Declare) and not (
            isinstance(instr, nodes.Check) and args[0].value
        ):
            raise NotConstantError
        return []
