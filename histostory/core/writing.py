"""Writes structured IR as a Python generator. Its subclasses write the accesses and the intrinsics.

Python has no labelled break, so every region that an exit may leave early becomes a `while True:`.
An exit through several of them sets a counter, which each one on the way counts down:

    loop                while True:
      block               while True:
        if %c               if v0:
          exit loop           leaving = 1; break
        ...                 ...
                          if leaving: leaving -= 1; break

Values are named v0, v1..., and the objects that the code refers to c0, c1... Its counters are

    iterations    of all loops together, to find one that never ends
    next_check    the value of `iterations` at which `Machine.check_loops` is called next
    leaving       how many more of Python's loops an exit has to break out of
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

# Generated code has a global of this name, with the kernel's line for each of its own.
POSITIONS = "__positions__"
# Python allows 20 loops and 100 levels inside each other. Deeper code gets a function of its own.
_MOST_LOOPS = 16
_MOST_LEVELS = 80
_NO_OPS = "keep", "nop"


class Writer(ABC):
    """Writes one generator. A value that it uses and does not define becomes an input."""

    register_finder = "None"  # for probes, the code of a function from a handle to its register

    def __init__(self, program: BlockProgram) -> None:
        self.program = program
        self.constants: dict[str, Any] = {}
        self.inputs: list[Operand] = []
        self.counters = ["iterations", "next_check", "leaving"]  # which start at 0
        self._iteration_counters: dict[nodes.Region, str] = {}  # see `iteration_counter_of`
        self._lines: list[tuple[str, Position]] = []
        self._parts: list[list[tuple[str, Position]]] = []  # the functions for deep code
        self._names: dict[Operand, str] = {}
        self._constant_names: dict[int, str] = {}
        self._depth = 1
        self._loop_depth = 0
        self.open_regions: list[nodes.Region] = []  # those that are Python loops, outermost first
        self._regions: dict[nodes.Label, nodes.Region] = {}
        self._crossed: set[nodes.Region] = set()  # the regions that an exit breaks through
        self._entry_counts: dict[nodes.Loop, str] = {}  # variables with `iterations` at the entry
        analyses = program.analysis_by_loop.values()
        self._counter_steps = {step for each in analyses for step in each.counter_steps()}
        users = (each for each in program.graph.instructions if not isinstance(each, nodes.Declare))
        self._in_use = {arg for instr in users for arg in instr.args}

    def compile_generator(
        self, first: str, opening: list[str]
    ) -> Callable[..., Generator[Any, None, Any]]:
        """Compiles the generator. It takes `first` and the inputs, and starts with `opening`."""
        where = self.program.program.where
        head = [*opening, *(f"{name} = 0" for name in self.counters)]
        shared = [name for value, name in self._names.items() if value not in self.inputs]
        shared += self._entry_counts.values()
        if self._parts:  # `nonlocal` needs the names to be bound in the outer function
            head += (f"{name} = None" for name in shared)
        lines = [(f"def kernel({first}, {', '.join(map(self.name, self.inputs))}):", where)]
        lines += ((f" {text}", where) for text in head)
        for number, part in enumerate(self._parts):
            lines.append((f" def part{number}():", where))
            lines.append((f"  nonlocal {', '.join([*self.counters, *shared])}", where))
            lines.append(("  yield from ()", where))
            lines += part
        lines += self._lines
        positions = [where, *(at for _, at in lines)]  # Python counts lines from 1
        namespace = {**self.constants, POSITIONS: positions}
        source = "\n".join(text for text, _ in lines)
        exec(compile(source, f"<{self.program.program.name}>", "exec"), namespace)
        return namespace["kernel"]  # type: ignore[no-any-return]

    @abstractmethod
    def access(self, instr: nodes.Access, args: list[str]) -> None: ...

    @abstractmethod
    def intrinsic(self, instr: nodes.Intrinsic, args: list[str]) -> None: ...

    @abstractmethod
    def call(self, instr: Instr, method: str, args: list[str], before: str = "") -> None:
        """Writes a call of one of the machine's methods. `before` may be an `if` that guards it."""

    def iteration_counter_of(self, loop: nodes.Loop) -> str:
        """Returns a variable that counts the iterations which an open loop has finished."""
        if loop not in self._iteration_counters:
            self._iteration_counters[loop] = f"n{len(self._iteration_counters)}"
            self.counters.append(self._iteration_counters[loop])
        return self._iteration_counters[loop]

    def name(self, operand: Operand) -> str:
        """Returns the code for an operand."""
        if isinstance(operand, Const):
            value = operand.value
            return repr(value.item()) if is_native(operand.type) else self.constant(value)
        if operand not in self._names:
            self.inputs.append(operand)
            self.define([operand])
        return self._names[operand]

    def tuple_of(self, operands: Iterable[Operand]) -> str:
        return "(" + "".join(f"{self.name(each)}, " for each in operands) + ")"

    def define(self, values: Iterable[nodes.Value]) -> None:
        for value in values:
            self._names[value] = f"v{len(self._names)}"

    def constant(self, thing: object) -> str:
        """Returns a global name by which the code can refer to an object."""
        name = self._constant_names.setdefault(id(thing), f"c{len(self.constants)}")
        self.constants[name] = thing
        return name

    def line(self, instr: Instr, text: str) -> None:
        self._lines.append((" " * self._depth + text, instr.where))

    @contextmanager
    def _indented(self, instr: Instr, header: str) -> Iterator[None]:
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
                element = self.constant(instr.element)
                self.call(instr, "scalar.require_aligned", [element, *args], test)
            case nodes.Invalidate() if instr.entire:
                self.call(instr, "scalar.flush_all", [])
            case nodes.Invalidate():
                self.call(instr, "scalar.flush", args)
            case Probe():
                given = ", ".join([self.constant(instr), self.register_finder, *args])
                self.line(instr, f"machine.probe({given})")
            case nodes.Print():
                self.line(instr, f"machine.print({', '.join([self.constant(instr), *args])})")
            case nodes.Intrinsic() if instr.name not in _NO_OPS:
                self.intrinsic(instr, args)

    def _declare(self, instr: nodes.Declare) -> None:
        allocation = instr.args[0]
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
            is_signed = low < 0
            if instr in self._counter_steps and is_signed:
                wrapped = f"machine.fail_counter_overflow({self.constant(instr)}, {name})"
            elif instr in self.program.overflows.reached_use:
                overflows = self.constant(self.program.overflows)
                warn = f"machine.warn_of_wrap({overflows}, {self.constant(instr)}, {name})"
                wrapped = f"{warn}; {wrapped}"
            self.line(instr, f"if not {low} <= {name} <= {high}: {wrapped}")

    # Control flow

    def _region(self, region: nodes.Region, args: list[str]) -> None:
        self._regions[region.label] = region
        is_deep = self._loop_depth >= _MOST_LOOPS or self._depth >= _MOST_LEVELS
        last = {body[-1] for body in region.bodies}
        exits_early = not last.issuperset(region.label.exits)
        if isinstance(region, nodes.If) and not is_deep and not exits_early:
            self._arms(region, args[0])
            return
        if isinstance(region, nodes.Loop):
            self._assign(region, region.parameters, region.args)
            self._entry_counts[region] = f"e{len(self._entry_counts)}"
            self.line(region, f"{self._entry_counts[region]} = iterations")
        with self._nested_function(region) if is_deep else self._python_loop(region):
            if isinstance(region, nodes.If):
                self._arms(region, args[0])
            else:
                self.body(region.body, region)
        if region in self._iteration_counters:
            self.line(region, f"{self._iteration_counters[region]} = 0")
        if region in self._crossed:
            self.line(region, "if leaving: leaving -= 1; break")

    def _arms(self, branch: nodes.If, test: str) -> None:
        for header, arm in zip((f"if {test}:", "else:"), branch.bodies):
            with self._indented(branch, header):
                self.body(arm, branch)

    @contextmanager
    def _python_loop(self, region: nodes.Region) -> Iterator[None]:
        self.open_regions.append(region)
        self._loop_depth += 1
        with self._indented(region, "while True:"):
            yield
        self._loop_depth -= 1
        self.open_regions.pop()

    @contextmanager
    def _nested_function(self, region: nodes.Region) -> Iterator[None]:
        self.line(region, f"yield from part{len(self._parts)}()")
        outer = self._lines, self._depth, self._loop_depth
        self._lines = []
        self._depth = 2
        self._loop_depth = 0
        self._parts.append(self._lines)
        with self._python_loop(region):
            yield
        self._lines, self._depth, self._loop_depth = outer

    def _exit(self, instr: nodes.Exit) -> None:
        region = self._regions[instr.label]
        self._assign(instr, region.results, instr.args)
        if region not in self.open_regions:  # it only ends an arm
            return
        crossed = self.open_regions[self.open_regions.index(region) + 1 :]
        self._crossed.update(crossed)
        self.line(instr, f"leaving = {len(crossed)}; break" if crossed else "break")

    def _repeat(self, instr: nodes.Repeat, loop: nodes.Loop) -> None:
        self._assign(instr, loop.parameters, instr.args)
        if loop in self._iteration_counters:
            self.line(instr, f"{self._iteration_counters[loop]} += 1")
        open_loops = (each for each in self.open_regions if isinstance(each, nodes.Loop))
        states = ", ".join(map(self._loop_state, open_loops))
        check = f"next_check = machine.check_loops(iterations, {states})"
        self.line(instr, f"if (iterations := iterations + 1) >= next_check: {check}")
        if loop in self.program.waiting:
            analysis = self.program.analysis_by_loop[loop]
            state = self.tuple_of(analysis.parameters)
            self.line(instr, f"yield machine.poll({self.constant(analysis)}, {state})")

    def _loop_state(self, loop: nodes.Loop) -> str:
        """Returns the tuple that describes an open loop to `Machine.check_loops`."""
        analysis = self.program.analysis_by_loop[loop]
        limits = self.tuple_of(test.limit for test in analysis.exit_tests)
        fields = [self.constant(analysis), self._entry_counts[loop], limits]
        if stride := analysis.stride:
            fields += map(self.name, (stride.counter, stride.stop, stride.step))
        return f"({', '.join(fields)})"
