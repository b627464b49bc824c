"""Turns block-level IR into plain Python. One thread would crawl on the lock-step machine.

Integers and pointers are Python's own, wrapped where they leave their type. Floats and records are
NumPy scalars.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.nodes import Body, Const, Instr, Operand
from histostory.ir.opcodes import COMPARISONS, Op
from histostory.ir.types import BOOL, FLOAT32, Scalar, Type
from histostory.mte.pipes import POSITIONS

_SIGNS = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
    Op.LT: "<",
    Op.LE: "<=",
    Op.GT: ">",
    Op.GE: ">=",
    Op.EQ: "==",
    Op.NE: "!=",
}


def is_native(kind: Type) -> bool:
    """Whether its values are Python's ints or bools."""
    return isinstance(kind, Scalar) and not kind.is_float


def _is_within(narrow: Type, wide: Type) -> bool:
    assert isinstance(narrow, Scalar) and isinstance(wide, Scalar)
    return (
        narrow is BOOL or wide.limits[0] <= narrow.limits[0] <= narrow.limits[1] <= wide.limits[1]
    )


def generate(program: nodes.Program) -> tuple[Callable[..., None], list[Operand]]:
    """A function of the machine and of the inputs, and which operands those inputs are."""
    writer = _Writer()
    writer.body(program.body, None)
    head = f"def kernel(machine, {', '.join(map(writer.name, writer.inputs))}):\n leaving = 0\n"
    names = {**writer.constants, POSITIONS: [program.where] * 3 + writer.positions}
    try:
        exec(compile(head + "\n".join(writer.lines), f"<{program.name}>", "exec"), names)
    except SyntaxError:  # Python allows twenty loops inside one another
        raise KernelError("compile", "the kernel is nested too deeply", program.where) from None
    function: Callable[..., None] = names["kernel"]
    return function, writer.inputs


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.positions: list[Position] = []  # of each line
        self.constants: dict[str, Any] = {}
        self.inputs: list[Operand] = []
        self._names: dict[Operand, str] = {}
        self._depth = 1
        self._open: list[nodes.Region] = []  # the regions that are Python loops, outermost first
        self._regions: dict[nodes.Label, nodes.Region] = {}
        self._passed: set[nodes.Region] = set()  # that an exit goes through on its way out

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return (
                repr(operand.value.item())
                if is_native(operand.type)
                else self._constant(operand.value)
            )
        if operand not in self._names:
            self.inputs.append(operand)
            self._define([operand])
        return self._names[operand]

    def _define(self, values: Iterable[nodes.Value]) -> None:
        for value in values:
            self._names[value] = f"v{len(self._names)}"

    def _constant(self, thing: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = thing
        return name

    def _line(self, instr: Instr, text: str) -> None:
        self.lines.append(" " * self._depth + text)
        self.positions.append(instr.where)

    @contextmanager
    def _under(self, instr: Instr, header: str) -> Iterator[None]:
        self._line(instr, header)
        self._depth += 1
        self._line(instr, "pass")
        yield
        self._depth -= 1

    def _assign(self, instr: Instr, targets: Iterable[Operand], sources: Iterable[Operand]) -> None:
        if names := ", ".join(map(self.name, targets)):
            self._line(instr, f"{names} = {', '.join(map(self.name, sources))}")

    def body(self, body: Body, within: nodes.Region | None) -> None:
        for instr in body:
            args = [self.name(arg) for arg in instr.args]
            self._define(nodes.defined_by(instr))
            if isinstance(instr, nodes.Compute):
                self._compute(instr, args)
            elif isinstance(instr, nodes.Region):
                self._region(instr, args)
            elif isinstance(instr, nodes.Exit):
                self._exit(instr, within)
            elif isinstance(instr, nodes.Repeat) and isinstance(within, nodes.Loop):
                self._assign(instr, within.parameters, instr.args)
                self._line(
                    instr, "if (passes := passes + 1) >= look: look = machine.look(passes, loop)"
                )
            elif isinstance(instr, nodes.Check):
                given = ", ".join([self._constant(instr), *args[1:]])
                self._line(instr, f"if not {args[0]}: machine.fail({given})")
            else:
                self._ask_the_machine(instr, args)

    def _ask_the_machine(self, instr: Instr, args: list[str]) -> None:
        if isinstance(instr, nodes.Intrinsic) and instr.name in ("GetValue", "SetValue"):
            # These are nearly all that such a kernel does, so they go straight to the tensor.
            tensor, *rest = args
            method = "get_value" if instr.results else "put"
            call = f"machine.tensors[{tensor}].{method}({', '.join(rest)})"
        else:
            name = instr.name if isinstance(instr, nodes.Intrinsic) else type(instr).__name__
            method = _METHOD_NAMES.get(name, name.lower())
            call = f"machine.{method}({', '.join([self._constant(instr), *args])})"
        for result in instr.results:
            call = f"{self.name(result)} = {f'int({call})' if is_native(result.type) else call}"
        self._line(instr, call)

    def _region(self, region: nodes.Region, args: list[str]) -> None:
        self._regions[region.label] = region
        if isinstance(region, nodes.If):
            for header, arm in zip((f"if {args[0]}:", "else:"), region.bodies):
                with self._under(region, header):
                    self.body(arm, region)
            return
        if isinstance(region, nodes.Loop):
            self._assign(region, region.parameters, region.args)
            if not any(isinstance(each, nodes.Loop) for each in self._open):
                self._line(region, f"passes, look, loop = 0, 1, {self._constant(region.where)}")
        self._open.append(region)
        with self._under(region, "while True:"):
            self.body(region.body, region)
        self._open.pop()
        if region in self._passed:  # `leaving` counts the loops that are still to be left
            self._line(region, "if leaving: leaving -= 1; break")

    def _exit(self, instr: nodes.Exit, within: nodes.Region | None) -> None:
        region = self._regions[instr.label]
        self._assign(instr, region.results, instr.args)
        if isinstance(region, nodes.If):
            assert region is within
            return
        passed = self._open[self._open.index(region) + 1 :]
        self._passed.update(passed)
        self._line(instr, f"leaving = {len(passed)}; break" if passed else "break")

    def _compute(self, instr: nodes.Compute, args: list[str]) -> None:
        op, result, source = instr.op, instr.results[0], instr.args[0].type
        name, kind, text, may_wrap = self.name(result), result.type, None, False
        if op is Op.SELECT:
            text = f"{args[1]} if {args[0]} else {args[2]}"
        elif op in (Op.AND, Op.OR) and kind is BOOL:
            text = f"{args[0]} {op.name.lower()} {args[1]}"
        elif op in _SIGNS and isinstance(source, Scalar):
            text = f"{args[0]} {_SIGNS[op]} {args[1]}"
            may_wrap = op in (Op.ADD, Op.SUB, Op.MUL) and is_native(kind)
        elif op is Op.DIV and source is FLOAT32:
            text = f"{args[0]} / {args[1]}"
        elif op is Op.OFFSET:
            text, may_wrap = f"{args[0]} + {args[1]} * {args[2]}", True
        elif op is Op.CONVERT and is_native(source) and is_native(kind) and kind is not BOOL:
            text = f"int({args[0]})" if source is BOOL else args[0]
            may_wrap = not _is_within(source, kind)
        elif op is Op.NOT and kind is BOOL:
            text = f"not {args[0]}"
        general = self._general(instr, args)
        if op is Op.CONVERT and source is FLOAT32 and isinstance(kind, Scalar) and kind.is_integer:
            if instr.detail is None:
                low, high = kind.limits
                text = f"int(wide) if {low} <= (wide := float({args[0]})) < {high} else {general}"
        self._line(instr, f"{name} = {text or general}")
        if may_wrap and isinstance(kind, Scalar) and op not in COMPARISONS:
            low, high = kind.limits
            wrapped = f"({name} - {low}) % {high - low + 1} + {low}"
            self._line(instr, f"if not {low} <= {name} <= {high}: {name} = {wrapped}")

    def _general(self, instr: nodes.Compute, args: list[str]) -> str:
        """By the function that the lock-step machine would use."""
        kinds, result = tuple(arg.type for arg in instr.args), instr.results[0].type
        function = self._constant(function_of(instr.op, kinds, result, instr.detail))
        given = (
            f"{self._constant(k.storage.type)}({a})" if is_native(k) else a
            for k, a in zip(kinds, args)
        )
        call = f"{function}({', '.join(given)})"
        return f"{call}.item()" if is_native(result) else call


# The vendor's names, and ours for the same in `ScalarMachine`.
_METHOD_NAMES = {
    "InitBuffer": "init_buffer",
    "AllocTensor": "alloc",
    "EnQue": "enqueue",
    "DeQue": "dequeue",
    "FreeTensor": "free",
    "DataCopy": "copy",
    "SetAtomicAdd": "set_atomic",
}
