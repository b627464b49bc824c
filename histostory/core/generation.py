"""Turns Scalar's code into a Python generator. One thread would crawl on the lock-step machine.

The generator runs one block. It yields where other cores may matter: to start threads, which the
scheduler runs for many cores at once, and to wait. Besides the program's values it keeps

    work      the instructions that Scalar has run, for the time
    r0, r1…   how often each straight run of instructions has run, for the profile of the lines
    passes    of all loops, to find one that never ends
    leaving   how many more of Python's loops an exit has to break out of
"""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from histostory.core.expressions import expression
from histostory.core.pipes import VECTOR
from histostory.core.program import BlockProgram
from histostory.core.scalar import AccessSite, is_native
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.nodes import Body, Const, Instr, Operand
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import Scalar, ceil_div

# Generated code has a global of this name, with the source of each of its lines.
POSITIONS = "__positions__"
# Python allows 20 loops and 100 levels inside each other. Deeper code gets a function of its own.
_MOST_LOOPS, _MOST_LEVELS = 16, 80
_CALL_INSTRUCTIONS = 4  # Scalar's, for any function of the pipes or the queues
_BLOCKING = "sync.sync_all", "sync.sync_by_polling", "sync.wait_across", "sync.await_notice"
_IDLE = "keep", "nop"
_COUNTERS = "work", "passes", "look", "leaving"


class Generated(NamedTuple):
    function: Callable[..., Generator[Any, None, None]]  # of the machine and of the inputs
    inputs: list[Operand]
    windows: int
    segments: list[Counter[Position]]  # for each straight run, its instructions on each line


def generate(program: BlockProgram) -> Generated:
    writer = _Writer(program)
    lines = writer.whole()
    names = {**writer.constants, POSITIONS: [program.program.where, *(at for _, at in lines)]}
    source = "\n".join(text for text, _ in lines)
    exec(compile(source, f"<{program.program.name}>", "exec"), names)
    return Generated(names["kernel"], writer.inputs, len(writer.windows), writer.segments)


def instructions(instr: Instr) -> int:
    """How many the Scalar unit runs for it."""
    if instr.ghost:
        return 0
    if isinstance(instr, nodes.Compute):
        kinds = instr.args[0].type, instr.results[0].type
        is_move = instr.op is Op.CONVERT and all(map(is_native, kinds))
        is_move |= instr.op in (Op.EXTRACT, Op.PACK) or nodes.constant_offset(instr) is not None
        return int(not is_move)
    if isinstance(instr, nodes.Access):
        return ceil_div(instr.type.size, 8)
    if isinstance(instr, nodes.Threads | nodes.Intrinsic):
        return 0 if getattr(instr, "name", "") == "keep" else _CALL_INSTRUCTIONS
    return int(isinstance(instr, nodes.If | nodes.Repeat | nodes.Invalidate))


class _Writer:
    def __init__(self, program: BlockProgram) -> None:
        self._program = program
        self.constants: dict[str, Any] = {}
        self.inputs: list[Operand] = []
        self.windows: dict[Hashable, int] = {}
        self.segments: list[Counter[Position]] = []
        self._lines: list[tuple[str, Position]] = []
        self._parts: list[list[tuple[str, Position]]] = []  # the functions for deep code
        self._names: dict[Operand, str] = {}
        self._constant_names: dict[int, str] = {}
        self._methods: dict[str, str] = {}
        self._depth, self._loops = 1, 0
        self._open: list[nodes.Region] = []  # the regions that are Python loops, outermost first
        self._regions: dict[nodes.Label, nodes.Region] = {}
        self._passed: set[nodes.Region] = set()  # that an exit goes through on its way out
        self._entries: dict[nodes.Loop, str] = {}  # `passes` when each was entered
        self._steps = {step for each in program.endings.values() for step in each.counter_steps()}
        self._in_use = {
            arg
            for i in program.graph.instructions
            if type(i) is not nodes.Declare
            for arg in i.args
        }

    def whole(self) -> list[tuple[str, Position]]:
        where = self._program.program.where
        self.body(self._program.program.body, None)
        runs = [f"r{number}" for number in range(len(self.segments))]
        self._lines.append((f" pipes.work = work; machine.runs = [{', '.join(runs)}]", where))
        self._lines.append((" yield from machine.join()", where))
        head = [
            f"def kernel(machine, {', '.join(map(self.name, self.inputs))}):",
            " core, load, store = machine.core, machine.scalar.load, machine.scalar.store",
            " pipes, windows = core.pipes, core.windows",
            *(f" {name} = 0" for name in (*_COUNTERS, *runs)),
            *(f" {name} = machine.{method}" for method, name in self._methods.items()),
        ]
        shared = [name for value, name in self._names.items() if value not in self.inputs]
        shared += self._entries.values()
        if self._parts:
            head += (f" {name} = None" for name in shared)
        lines = [(text, where) for text in head]
        for number, part in enumerate(self._parts):
            names = ", ".join([*_COUNTERS, *runs, *shared])
            start = f" def part{number}():", f"  nonlocal {names}"
            lines += [*((text, where) for text in (*start, "  yield from ()")), *part]
        return lines + self._lines

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            value = operand.value
            return repr(value.item()) if is_native(operand.type) else self._constant(value)
        if operand not in self._names:
            self.inputs.append(operand)
            self._define([operand])
        return self._names[operand]

    def _define(self, values: Iterable[nodes.Value]) -> None:
        for value in values:
            self._names[value] = f"v{len(self._names)}"

    def _constant(self, thing: object) -> str:
        name = self._constant_names.setdefault(id(thing), f"c{len(self.constants)}")
        self.constants[name] = thing
        return name

    def _method(self, path: str) -> str:
        return self._methods.setdefault(path, f"m{len(self._methods)}")

    def _line(self, instr: Instr, text: str) -> None:
        self._lines.append((" " * self._depth + text, instr.where))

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

    def _count(self, body: Body, first: int) -> int:
        """Counts the straight run that starts at an instruction, and returns where it ends."""
        segment: Counter[Position] = Counter()
        for last in range(first, len(body)):
            segment[body[last].where] += instructions(body[last])
            if isinstance(body[last], nodes.Region | nodes.Intrinsic):
                break
        if segment := +segment:
            self._line(body[first], f"work += {segment.total()}; r{len(self.segments)} += 1")
            self.segments.append(segment)
        return last

    def body(self, body: Body, within: nodes.Region | None) -> None:
        counted = -1
        for index, instr in enumerate(body):
            if index > counted:
                counted = self._count(body, index)
            if isinstance(instr, nodes.Declare):
                self._declare(instr)
                continue
            args = [self.name(arg) for arg in instr.args]
            self._define(nodes.defined_by(instr))
            if isinstance(instr, nodes.Exit):
                self._exit(instr, within)
            elif isinstance(instr, nodes.Repeat) and isinstance(within, nodes.Loop):
                self._repeat(instr, within)
            else:
                self._instruction(instr, args)

    def _instruction(self, instr: Instr, args: list[str]) -> None:
        match instr:
            case nodes.Compute():
                self._compute(instr, args)
            case nodes.Threads():
                self._threads(instr, args)
            case nodes.Region():
                self._region(instr, args)
            case nodes.Access():
                self._access(instr, args)
            case nodes.Check():
                given = ", ".join([self._constant(instr), *args[1:]])
                self._line(instr, f"if not {args[0]}: machine.fail({given})")
            case nodes.Aligned():
                test = f"if {args[0]} & {instr.element.alignment - 1}: "
                self._call(instr, "scalar.aligned", [self._constant(instr.element), *args], test)
            case nodes.Invalidate() if instr.entire:
                self._call(instr, "scalar.flush_all", [])
            case nodes.Invalidate():
                self._call(instr, "scalar.flush", args)
            case nodes.Print():
                self._line(instr, f"machine.print({', '.join([self._constant(instr), *args])})")
            case nodes.Intrinsic() if instr.name not in _IDLE:
                self._intrinsic(instr, args)

    def _declare(self, instr: nodes.Declare) -> None:
        (allocation, *_) = instr.args
        if allocation in self._in_use and getattr(allocation, "space", None) is Space.LOCAL:
            self._line(instr, f"{self._method('scalar.declare')}({self.name(allocation)})")

    def _compute(self, instr: nodes.Compute, args: list[str]) -> None:
        name, kind = self.name(instr.results[0]), instr.results[0].type
        text, may_wrap = expression(instr, args, self._constant)
        self._line(instr, f"{name} = {text}")
        if may_wrap and isinstance(kind, Scalar):
            low, high = kind.limits
            wrapped = f"{name} = ({name} - {low}) % {high - low + 1} + {low}"
            if instr in self._steps and low:
                wrapped = f"machine.overflow({self._constant(instr)}, {name})"
            self._line(instr, f"if not {low} <= {name} <= {high}: {wrapped}")

    def _access(self, instr: nodes.Access, args: list[str]) -> None:
        program, size = self._program, instr.type.size
        roots = program.graph.origins(instr.args[0])
        # A window on the stack is never closed, so all accesses to one variable share it.
        is_shared = program.is_local(instr) and roots is not None and len(roots) == 1
        window = self.windows.setdefault(
            (roots, instr.type) if is_shared else instr, len(self.windows)
        )
        known = AccessSite(instr, window, instr in program.polls, instr in program.tested)
        given = ", ".join([self._constant(known), *args])
        result = "".join(f"{self.name(each)} = " for each in instr.results)
        if isinstance(instr, nodes.Atomic):
            self._line(
                instr, f"pipes.work = work; {result}{self._method('scalar.atomic')}({given})"
            )
            return
        slow = f"pipes.work = work; {result}{'load' if result else 'store'}({given})"
        if size not in (1, 2, 4, 8) or program.graph.spaces(instr.args[0]) == {Space.GM}:
            self._line(instr, slow)
            return
        pointer, defined = args[0], int.from_bytes(b"\1" * size, "little")
        index = f"{pointer} - low >> {size.bit_length() - 1}"
        test = f"low <= {pointer} < high and not {pointer} & {size - 1}"
        self._line(instr, f"low, high, defined, data, flags = windows[{window}]")
        if result:
            test += f" and ({pointer} < defined or flags[{index}] == {defined})"
            self._line(instr, f"if {test}: {result}data[{index}]")
        else:
            self._line(
                instr, f"if {test}: data[(at := {index})] = {args[1]}; flags[at] = {defined}"
            )
        self._line(instr, f"else: {slow}")

    def _call(self, instr: Instr, method: str, args: list[str], before: str = "") -> None:
        call = f"{self._method(method)}({', '.join(args)})"
        if method in _BLOCKING:
            call = f"yield from {call}"
        result = "".join(f"{self.name(each)} = " for each in instr.results)
        position = self._constant(instr.where)
        self._line(instr, f"{before}core.where = {position}; pipes.work = work; {result}{call}")

    def _intrinsic(self, instr: nodes.Intrinsic, args: list[str]) -> None:
        if self._program.runs_on and _may_need_the_vector_pipe(instr):
            self._line(instr, "yield from machine.join()")
        if polls := instr in self._program.polls:
            self._line(instr, "machine.copies.is_polling = True")
        self._call(instr, instr.name, [*args, *map(self._constant, instr.types)])
        if polls:
            self._line(instr, "machine.copies.is_polling = False")

    def _threads(self, call: nodes.Threads, sizes: list[str]) -> None:
        inherited = "".join(f"{self.name(each)}, " for each in self._program.inherited[call])
        number = str(self._program.calls.index(call))
        given = ", ".join([number, f"({', '.join(sizes)})", f"({inherited})"])
        position = self._constant(call.where)
        self._line(call, f"pipes.work = work; yield from machine.call({position}, {given})")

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
            self._line(region, f"{self._entries[region]} = passes")
        with self._in_a_function(region) if is_deep else self._in_a_loop(region):
            if isinstance(region, nodes.If):
                self._arms(region, args[0])
            else:
                self.body(region.body, region)
        if region in self._passed:
            self._line(region, "if leaving: leaving -= 1; break")

    def _arms(self, branch: nodes.If, test: str) -> None:
        for header, arm in zip((f"if {test}:", "else:"), branch.bodies):
            with self._under(branch, header):
                self.body(arm, branch)

    @contextmanager
    def _in_a_loop(self, region: nodes.Region) -> Iterator[None]:
        self._open.append(region)
        self._loops += 1
        with self._under(region, "while True:"):
            yield
        self._loops -= 1
        self._open.pop()

    @contextmanager
    def _in_a_function(self, region: nodes.Region) -> Iterator[None]:
        self._line(region, f"yield from part{len(self._parts)}()")
        outer = self._lines, self._depth, self._loops
        self._lines, self._depth, self._loops = [], 2, 0
        self._parts.append(self._lines)
        with self._in_a_loop(region):
            yield
        self._lines, self._depth, self._loops = outer

    def _exit(self, instr: nodes.Exit, within: nodes.Region | None) -> None:
        region = self._regions[instr.label]
        self._assign(instr, region.results, instr.args)
        if region not in self._open:  # it only ends an arm
            return
        passed = self._open[self._open.index(region) + 1 :]
        self._passed.update(passed)
        self._line(instr, f"leaving = {len(passed)}; break" if passed else "break")

    def _repeat(self, instr: nodes.Repeat, loop: nodes.Loop) -> None:
        self._assign(instr, loop.parameters, instr.args)
        endings, states = self._program.endings, []
        for each in (each for each in self._open if isinstance(each, nodes.Loop)):
            stride = endings[each].stride
            counting = (stride.counter, stride.stop, stride.step) if stride else ()
            fields = self._constant(endings[each]), self._entries[each], *map(self.name, counting)
            states.append(f"({', '.join(fields)})")
        look = f"look = machine.look(passes, {', '.join(states)})"
        self._line(instr, f"if (passes := passes + 1) >= look: {look}")
        if loop in self._program.waiting:
            state = "".join(f"{self.name(each)}, " for each in endings[loop].parameters)
            self._line(instr, f"yield machine.poll({self._constant(endings[loop])}, ({state}))")


def _may_need_the_vector_pipe(instr: nodes.Intrinsic) -> bool:
    if instr.name in ("sync.set_flag", "sync.wait_flag"):
        return not isinstance(source := instr.args[0], Const) or source.value == VECTOR
    return not instr.name.startswith("copies.copy_") or instr.name == "copies.copy_within"
