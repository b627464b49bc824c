"""Runs code that needs nothing from a launch, such as a table's initialiser, while compiling."""

from collections.abc import Sequence

from histostory.ir import nodes
from histostory.ir.folding import evaluate_constant
from histostory.ir.nodes import Allocation, Body, Const, Instr, Operand
from histostory.ir.opcodes import Space
from histostory.ir.types import POINTER

_MOST_STEPS = 500_000
_SPACING = 1 << 32  # bytes between the addresses of two allocations


class NotConstantError(Exception):
    """The code cannot run at compile time. If one instruction is the reason, it is `args[0]`."""


def run_constant(function: nodes.Function, result: Allocation) -> bytes:
    """Runs a function with no parameters, and returns the bytes that it leaves in `result`."""
    interpreter = _Interpreter()
    address = interpreter.allocate(result)
    interpreter.call(function, ())
    return bytes(interpreter.bytes_at(address, result.holds.size))


def call_constant(function: nodes.Function, args: Sequence[Operand]) -> tuple[Const, ...]:
    """Runs a function on constant arguments and returns its results, which may not be pointers."""
    interpreter = _Interpreter()
    results = interpreter.call(function, tuple(map(interpreter.value, args)))
    if any(each.type is POINTER for each in results):
        raise NotConstantError
    return results


class _Interpreter:
    def __init__(self) -> None:
        self._values: dict[Operand, Const] = {}  # the frame of the function that is running
        self._globals: dict[Operand, Const] = {}
        self._memory: list[bytearray] = [bytearray()]
        self._call_cache: dict[tuple[nodes.Function, tuple[Const, ...]], tuple[Const, ...]] = {}
        self._steps = 0

    def allocate(self, allocation: Allocation) -> Const:
        address = Const.of(POINTER, len(self._memory) * _SPACING)
        self._memory.append(bytearray(allocation.data or allocation.holds.size))
        scope = self._values if allocation.space is Space.LOCAL else self._globals
        scope[allocation] = address
        return address

    def value(self, operand: Operand) -> Const:
        if isinstance(operand, Const):
            return operand
        if known := self._values.get(operand) or self._globals.get(operand):
            return known
        if isinstance(operand, Allocation) and operand.is_constant:
            return self.allocate(operand)
        raise NotConstantError

    def bytes_at(self, pointer: Const, size: int) -> memoryview:
        number, offset = divmod(int(pointer.value), _SPACING)
        if not 0 < number < len(self._memory) or offset + size > len(self._memory[number]):
            raise NotConstantError
        return memoryview(self._memory[number])[offset : offset + size]

    def call(self, function: nodes.Function, args: tuple[Const, ...]) -> tuple[Const, ...]:
        if (function, args) in self._call_cache:
            return self._call_cache[function, args]
        outer = self._values
        self._values = dict(zip(function.parameters, args))
        for local in function.locals:
            self.allocate(local)
        try:
            _, returned = self._run(function.body)
        except RecursionError:
            raise NotConstantError from None
        results = tuple(returned)
        self._values = outer
        if results and all(each.type is not POINTER for each in (*args, *results)):
            self._call_cache[function, args] = results
        return results

    def _run(self, body: Body) -> tuple[nodes.Label | None, list[Const]]:
        """Runs a body.

        Returns the label that it exits (None if it repeats), and the values passed.
        """
        for instr in body:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise NotConstantError
            args = [self.value(arg) for arg in instr.args]
            if isinstance(instr, nodes.Exit | nodes.Repeat):
                return getattr(instr, "label", None), args
            if isinstance(instr, nodes.Region):
                label, args = self._region(instr, args)
                if label is not instr.label:
                    return label, args
            else:
                args = self._step(instr, args)
            self._values.update(zip(instr.results, args))
        return None, []

    def _region(
        self, instr: nodes.Region, args: list[Const]
    ) -> tuple[nodes.Label | None, list[Const]]:
        if isinstance(instr, nodes.If):
            return self._run(instr.body if args[0].value else instr.orelse)
        label = None
        while label is None:
            self._values.update(zip(getattr(instr, "parameters", ()), args))
            label, args = self._run(instr.body)
        return label, args

    def _step(self, instr: Instr, args: list[Const]) -> list[Const]:
        match instr:
            case nodes.Compute():
                return [
                    evaluate_constant(instr.op, tuple(args), instr.results[0].type, instr.detail)
                ]
            case nodes.Call():
                return list(self.call(instr.function, tuple(args)))
            case nodes.Load():
                return [Const(instr.type, bytes(self.bytes_at(args[0], instr.type.size)))]
            case nodes.Store():
                self.bytes_at(args[0], instr.type.size)[:] = args[1].data
            case nodes.Check() if args[0].value:
                pass
            case nodes.Declare() | nodes.PendingWarning() | nodes.Aligned():
                pass
            case _:
                raise NotConstantError(instr)
        return []
