"""Writes structured IR as a Python generator. Its subclasses say how to reach memory and the pipes.

Besides the program's values, the code keeps

    passes    of all loops, to find one that never ends
    leaving   how many more of Python's loops an exit has to break out of
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from histostory.core.expressions import expression
from histostory.core.program import BlockProgram
from histostory.core.scalar import is_native
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.nodes import Body, Const, Instr, Operand
from histostory.ir.opcodes import Space
from histostory.ir.probes import Probe
from histostory.ir.types import Scalar

# Generated code has a global of this name, with the source of each of its lines.
POSITIONS = "__positions__"
# Python allows 20 loops and 100 levels inside each other. Deeper code gets a function of its own.
_MOST_LOOPS = 16
_MOST_LEVELS = 80
_IDLE = "keep", "nop"


class Writer(ABC):
    register_finder = "None"  # the code for what turns a handle into its register

    def __init__(self, program: BlockProgram) -> None:
        self.program = program
        self.constants: dict[str, Any] = {}
        self.inputs: list[Operand] = []
        self.counters = ["passes", "look", "leaving"]  # which start at 0
        self._counted: dict[nodes.Region, str] = {}  # the loops whose own passes are asked for
        self._lines: list[tuple[str, Position]] = []
        self._parts: list[list[tuple[str, Position]]] = []  # the functions for deep code
        self._names: dict[Operand, str] = {}
        self._constant_names: dict[int, str] = {}
        self._depth = 1
        self._loops = 0
        self.open_regions: list[
            nodes.Region
        ] = []  # the regions that are Python loops, outermost first
        self._regions: dict[nodes.Label, nodes.Region] = {}
        self._passed: set[nodes.Region] = set()  # that an exit goes through on its way out
        self._entries: dict[nodes.Loop, str] = {}  # `passes` when each was entered
        self._steps = {step for each in program.endings.values() for step in each.counter_steps()}
        self._in_use = {
            arg
            for i in program.graph.instructions
            if not isinstance(i, nodes.Declare)
            for arg in i.args
        }

    def compiled(self, first: str, opening: list[str]) -> Callable[..., Generator[Any, None, Any]]:
        """Its parameters are `first` and the inputs, and it starts with the `opening` lines."""
        where = self.program.program.where
        head = [*opening, *(f"{name} = 0" for name in self.counters)]
        shared = [name for value, name in self._names.items() if value not in self.inputs]
        shared += self._entries.values()
        if self._parts:
            head += (f"{name} = None" for name in shared)
        lines = [(f"def kernel({first}, {', '.join(map(self.name, self.inputs))}):", where)]
        lines += ((f" {text}", where) for text in head)
        for number, part in enumerate(self._parts):
            start = f" def part{number}():", f"  nonlocal {', '.join([*self.counters, *shared])}"
            lines += [*((text, where) for text in (*start, "  yield from ()")), *part]
        lines += self._lines
        names = {**self.constants, POSITIONS: [where, *(at for _, at in lines)]}
        source = "\n".join(text for text, _ in lines)
        exec(compile(source, f"<{self.program.program.name}>", "exec"), names)
        return names["kernel"]  # type: ignore[no-any-return]

    @abstractmethod
    def access(self, instr: nodes.Access, args: list[str]) -> None: ...

    @abstractmethod
    def intrinsic(self, instr: nodes.Intrinsic, args: list[str]) -> None: ...

    @abstractmethod
    def call(self, instr: Instr, method: str, args: list[str], before: str = "") -> None:
        """Of one of the machine's methods. `before` may be a test on the same line."""

    def pass_counter(self, loop: nodes.Loop) -> str:
        """A variable with the passes that an open loop has finished."""
        if loop not in self._counted:
            self._counted[loop] = f"n{len(self._counted)}"
            self.counters.append(self._counted[loop])
        return self._counted[loop]

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            value = operand.value
            return repr(value.item()) if is_native(operand.type) else self.constant(value)
        if operand not in self._names:
            self.inputs.append(operand)
            self.define([operand])
        return self._names[operand]

    def define(self, values: Iterable[nodes.Value]) -> None:
        for value in values:
            self._names[value] = f"v{len(self._names)}"

    def constant(self, thing: object) -> str:
        name = self._constant_names.setdefault(id(thing), f"c{len(self.constants)}")
        self.constants[name] = thing
        return name

    def line(self, instr: Instr, text: str) -> None:
        self._lines.append((" " * self._depth + text, instr.where))

    @contextmanager
    def _under(self, instr: Instr, header: str) -> Iterator[None]:
        self.line(instr, header)
        self._depth += 1
        self.line(instr, "pass")
        yield
        self._depth -= 1

    def _assign(self, instr: Instr, targets: Iterable[Operand], sources: Iterable[Operand]) -> None:
        if names := ", ".join(map(self.name, targets)):
            self.line(instr, f"{names} = {', '.join(map(self.name, sources))}")

    def body(self, body: Body, within: nodes.Region | None) -> None:
        for instr in body:
            self.statement(instr, within)

    def statement(self, instr: Instr, within: nodes.Region | None) -> None:
        if isinstance(instr, nodes.Declare):
            self._declare(instr)
            return
        args = [self.name(arg) for arg in instr.args]
        self.define(nodes.defined_by(instr))
        if isinstance(instr, nodes.Exit):
            self._exit(instr)
        elif isinstance(instr, nodes.Repeat) and isinstance(within, nodes.Loop):
            self._repeat(instr, within)
        else:
            self.instruction(instr, args)

    def instruction(self, instr: Instr, args: list[str]) -> None:
        match instr:
            case nodes.Compute():
                self.compute(instr, args)
            case nodes.Region():
                self._region(instr, args)
            case nodes.Access():
                self.access(instr, args)
            case nodes.Check():
                given = ", ".join([self.constant(instr), *args[1:]])
                self.line(instr, f"if not {args[0]}: machine.fail({given})")
            case nodes.Aligned():
                test = f"if {args[0]} & {instr.element.alignment - 1}: "
                self.call(instr, "scalar.aligned", [self.constant(instr.element), *args], test)
            case nodes.Invalidate() if instr.entire:
                self.call(instr, "scalar.flush_all", [])
            case nodes.Invalidate():
                self.call(instr, "scalar.flush", args)
            case Probe():
                given = ", ".join([self.constant(instr), self.register_finder, *args])
                self.line(instr, f"machine.probe({given})")
            case nodes.Print():
                self.line(instr, f"machine.print({', '.join([self.constant(instr), *args])})")
            case nodes.Intrinsic() if instr.name not in _IDLE:
                self.intrinsic(instr, args)

    def _declare(self, instr: nodes.Declare) -> None:
        (allocation, *_) = instr.args
        if allocation in self._in_use and getattr(allocation, "space", None) is Space.LOCAL:
            self.call(instr, "scalar.declare", [self.name(allocation)])

    def compute(self, instr: nodes.Compute, args: list[str]) -> None:
        name = self.name(instr.results[0])
        kind = instr.results[0].type
        text, may_wrap = expression(instr, args, self.constant)
        self.line(instr, f"{name} = {text}")
        if may_wrap and isinstance(kind, Scalar):
            low, high = kind.limits
            wrapped = f"{name} = ({name} - {low}) % {high - low + 1} + {low}"
            if instr in self._steps and low:
                wrapped = f"machine.overflow({self.constant(instr)}, {name})"
            elif instr in self.program.overflows.reached_use:
                overflows = self.constant(self.program.overflows)
                wrapped = f"machine.wrap({overflows}, {self.constant(instr)}, {name}); {wrapped}"
            self.line(instr, f"if not {low} <= {name} <= {high}: {wrapped}")

    # Control flow

    def _region(self, region: nodes.Region, args: list[str]) -> None:
        self._regions[region.label] = region
        is_deep = self._loops >= _MOST_LOOPS or self._depth >= _MOST_LEVELS
        last = [body[-1] for body in region.bodies]
        if isinstance(region, nodes.If) and not is_deep and set(region.label.exits) <= set(last):
            self._arms(region, args[0])
            return
        if isinstance(region, nodes.Loop):
            self._assign(region, region.parameters, region.args)
            self._entries[region] = f"e{len(self._entries)}"
            self.line(region, f"{self._entries[region]} = passes")
        with self._in_a_function(region) if is_deep else self._in_a_loop(region):
            if isinstance(region, nodes.If):
                self._arms(region, args[0])
            else:
                self.body(region.body, region)
        if region in self._counted:
            self.line(region, f"{self._counted[region]} = 0")
        if region in self._passed:
            self.line(region, "if leaving: leaving -= 1; break")

    def _arms(self, branch: nodes.If, test: str) -> None:
        for header, arm in zip((f"if {test}:", "else:"), branch.bodies):
            with self._under(branch, header):
                self.body(arm, branch)

    @contextmanager
    def _in_a_loop(self, region: nodes.Region) -> Iterator[None]:
        self.open_regions.append(region)
        self._loops += 1
        with self._under(region, "while True:"):
            yield
        self._loops -= 1
        self.open_regions.pop()

    @contextmanager
    def _in_a_function(self, region: nodes.Region) -> Iterator[None]:
        self.line(region, f"yield from part{len(self._parts)}()")
        outer = self._lines, self._depth, self._loops
        self._lines = []
        self._depth = 2
        self._loops = 0
        self._parts.append(self._lines)
        with self._in_a_loop(region):
            yield
        self._lines, self._depth, self._loops = outer

    def _exit(self, instr: nodes.Exit) -> None:
        region = self._regions[instr.label]
        self._assign(instr, region.results, instr.args)
        if region not in self.open_regions:  # it only ends an arm
            return
        passed = self.open_regions[self.open_regions.index(region) + 1 :]
        self._passed.update(passed)
        self.line(instr, f"leaving = {len(passed)}; break" if passed else "break")

    def _repeat(self, instr: nodes.Repeat, loop: nodes.Loop) -> None:
        self._assign(instr, loop.parameters, instr.args)
        if loop in self._counted:
            self.line(instr, f"{self._counted[loop]} += 1")
        endings = self.program.endings
        states = []
        for each in (each for each in self.open_regions if isinstance(each, nodes.Loop)):
            stride = endings[each].stride
            counting = (stride.counter, stride.stop, stride.step) if stride else ()
            limits = "".join(f"{self.name(e.limit)}, " for e in endings[each].exit_tests)
            fields = [self.constant(endings[each]), self._entries[each], f"({limits})"]
            fields += map(self.name, counting)
            states.append(f"({', '.join(fields)})")
        look = f"look = machine.look(passes, {', '.join(states)})"
        self.line(instr, f"if (passes := passes + 1) >= look: {look}")
        if loop in self.program.waiting:
            state = "".join(f"{self.name(each)}, " for each in endings[loop].parameters)
            self.line(instr, f"yield machine.poll({self.constant(endings[loop])}, ({state}))")
