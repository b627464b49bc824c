"""Turns Scalar's code into a Python generator. One thread would crawl on the lock-step machine.

The generator runs one block. It yields where other cores may matter: to start threads or a vector
function, which the scheduler runs for many cores at once, and to wait. Its code is divided into
*segments*, straight runs of instructions that end at a region or an intrinsic. It counts

    work      Scalar's work so far (see `scalar_work`), for the timing
    r0, r1…   how often each segment has run, for the profile of the lines
"""

from collections import Counter
from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple

from histostory.core.pipes import VECTOR
from histostory.core.program import BlockProgram
from histostory.core.scalar import SCRATCH_WINDOW, WINDOW_ELEMENT_SIZES, AccessSite, is_native
from histostory.core.vector import (
    converting,
    generation,
    rearranging,
    reducing,
    repeating,
    sorting,
    tensors,
)
from histostory.core.vector.instructions import ON_TENSORS, Instruction
from histostory.core.vector.outlining import VectorFunction
from histostory.core.writing import Writer
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Body, Const, Instr, Operand
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import POINTER, ceil_div

# These methods are generators, since they may wait for other cores.
_BLOCKING = (
    "sync.sync_all",
    "sync.sync_by_polling",
    "sync.wait_across",
    "sync.await_notice",
    "sync.await_turn",
    "sync.arrive_in_group",
    "sync.wait_in_group",
)
_STALL_WORK = 6  # an instruction whose result Scalar waits for
_FLOAT_DIVISION_WORK = 60
_CALL_WORK = 4  # any function of the pipes or the queues


class Generated(NamedTuple):
    function: Callable[..., Generator[Any, None, None]]  # it takes the machine and the inputs
    inputs: list[Operand]
    windows: int  # how many the code uses: see scalar.py
    segments: list[Counter[Position]]  # each segment's work on each line


def generate(program: BlockProgram) -> Generated:
    writer = _ScalarWriter(program)
    function = writer.write_kernel()
    return Generated(function, writer.inputs, len(writer.windows), writer.segments)


class _ScalarWriter(Writer):
    def __init__(self, program: BlockProgram) -> None:
        super().__init__(program)
        self.windows: dict[Hashable, int] = {None: SCRATCH_WINDOW}
        self.segments: list[Counter[Position]] = []
        self._methods: dict[str, str] = {}

    def write_kernel(self) -> Callable[..., Generator[Any, None, None]]:
        body = self.program.program.body
        self.body(body, None)
        runs = [f"r{number}" for number in range(len(self.segments))]
        self.counters += "work", *runs
        end = Instr(self.program.program.where, (), ())
        self.line(end, f"pipes.work = work; machine.runs = [{', '.join(runs)}]")
        self.line(end, "yield from machine.join()")
        opening = [
            "core, load, store = machine.core, machine.scalar.load, machine.scalar.store",
            "pipes, windows, vector = core.pipes, core.windows, machine.vector",
            *(f"{name} = machine.{method}" for method, name in self._methods.items()),
        ]
        return self.compile_generator("machine", opening)

    def _method(self, path: str) -> str:
        """Returns the local variable that caches one of the machine's methods."""
        return self._methods.setdefault(path, f"m{len(self._methods)}")

    def _count_segment(self, body: Body, first: int) -> int:
        """Writes the counting of the segment that starts at `first`, and returns its last index."""
        segment: Counter[Position] = Counter()
        for last in range(first, len(body)):
            segment[body[last].where] += scalar_work(body[last], self.program.graph)
            if isinstance(body[last], nodes.Region | nodes.Intrinsic):
                break
        segment = +segment  # drops the lines with no work
        if segment:
            self.line(body[first], f"work += {segment.total()}; r{len(self.segments)} += 1")
            self.segments.append(segment)
        return last

    def body(self, body: Body, within: nodes.Region | None) -> None:
        counted = -1  # the index at which the current segment ends
        index = 0
        while index < len(body):
            if index > counted:
                counted = self._count_segment(body, index)
            if function := self.program.vector_functions.get(body[index]):
                self._vector_function(function)
                index += len(function.body) + 2  # with the marks of its start and its end
            else:
                self.statement(body[index], within)
                index += 1

    def instruction(self, instr: Instr, args: list[str]) -> None:
        if isinstance(instr, nodes.Threads):
            self._thread_call(instr, args)
        else:
            super().instruction(instr, args)

    def access(self, instr: nodes.Access, args: list[str]) -> None:
        """Writes an access through its window, and the slow path for when it misses that."""
        program = self.program
        size = instr.type.size
        window = self._window(instr)
        site = AccessSite(instr, window, instr in program.polls, instr in program.tested)
        given = ", ".join([self.constant(site), *args])
        result = self._result_prefix(instr)
        if isinstance(instr, nodes.Atomic):
            self.line(instr, f"pipes.work = work; {result}{self._method('scalar.atomic')}({given})")
            return
        slow = f"pipes.work = work; {result}{'load' if result else 'store'}({given})"
        if size not in WINDOW_ELEMENT_SIZES or program.graph.spaces(instr.args[0]) == {Space.GM}:
            self.line(instr, slow)
            return
        pointer = args[0]
        all_set = int.from_bytes(b"\1" * size, "little")  # the flags of a defined element
        index = f"{pointer} - low >> {size.bit_length() - 1}"
        test = f"low <= {pointer} < high and not {pointer} & {size - 1}"
        self.line(instr, f"low, high, defined, data, flags = windows[{window}]")
        if result:
            test += f" and ({pointer} < defined or flags[{index}] == {all_set})"
            self.line(instr, f"if {test}: {result}data[{index}]")
        else:
            self.line(instr, f"if {test}: data[(at := {index})] = {args[1]}; flags[at] = {all_set}")
        self.line(instr, f"else: {slow}")

    def _window(self, instr: nodes.Access) -> int:
        roots = self.program.graph.origins(instr.args[0])
        # A window on the stack is never closed, so all accesses to one variable share it.
        is_shared = self.program.is_local(instr) and roots is not None and len(roots) == 1
        key = (roots, instr.type) if is_shared else instr
        return self.windows.setdefault(key, len(self.windows))

    def _result_prefix(self, instr: Instr) -> str:
        return "".join(f"{self.name(each)} = " for each in instr.results)

    def call(self, instr: Instr, method: str, args: list[str], before: str = "") -> None:
        call = f"{self._method(method)}({', '.join(args)})"
        if method in _BLOCKING:
            call = f"yield from {call}"
        self._emit_call(instr, call, before)

    def _emit_call(self, instr: Instr, call: str, before: str = "") -> None:
        result = self._result_prefix(instr)
        position = self.constant(instr.where)
        self.line(instr, f"{before}core.where = {position}; pipes.work = work; {result}{call}")

    def intrinsic(self, instr: nodes.Intrinsic, args: list[str]) -> None:
        if self.program.scalar_overlaps_threads and _may_need_the_vector_pipe(instr):
            self.line(instr, "yield from machine.join()")
        if instr.name.startswith("undefined."):
            self.call(instr, "scalar.definedness", [self.constant(instr), *args])
            return
        if instr.name.startswith(ON_TENSORS):
            self._tensor_instruction(instr, args)
            return
        polls = instr in self.program.polls
        if polls:
            self.line(instr, "machine.copies.is_polling = True")
        self.call(instr, instr.name, [*args, *map(self.constant, instr.types)])
        if polls:
            self.line(instr, "machine.copies.is_polling = False")

    def _thread_call(self, call: nodes.Threads, sizes: list[str]) -> None:
        inherited = self.tuple_of(self.program.inherited[call])
        site = self.program.calls.index(call)
        given = f"{site}, {self.program.order[call]}, ({', '.join(sizes)}), {inherited}"
        position = self.constant(call.where)
        self.line(call, f"pipes.work = work; yield from machine.call({position}, {given})")

    def _vector_function(self, function: VectorFunction) -> None:
        code = generation.generate(self.program, function)
        inputs = self.tuple_of(code.inputs)
        self.define(function.outputs)
        outputs = ", ".join(map(self.name, function.outputs))
        call = f"yield from machine.call_vector({self.constant(code)}, {inputs})"
        self.line(function.begin, f"pipes.work = work; [{outputs}] = {call}")

    def _tensor_instruction(self, instr: nodes.Intrinsic, args: list[str]) -> None:
        op = Instruction(instr)
        if op.row.shape == "elementwise" and op.target is op.source:
            function = repeating.elementwise
        else:  # the row's shape names the function that runs it
            modules = (tensors, converting, reducing, rearranging, sorting)
            module = next(each for each in modules if hasattr(each, op.row.shape))
            function = getattr(module, op.row.shape)
        given = ", ".join(["vector", self.constant(op), *args])
        self._emit_call(instr, f"{self.constant(function)}({given})")


def _may_need_the_vector_pipe(instr: nodes.Intrinsic) -> bool:
    if instr.name.startswith("undefined."):
        return False
    if instr.name in ("sync.set_flag", "sync.wait_flag"):
        source = instr.args[0]
        return not isinstance(source, Const) or source.value == VECTOR
    return not instr.name.startswith("copies.copy_") or instr.name == "copies.copy_within"


def scalar_work(instr: nodes.Instr, graph: Dependence) -> int:
    """Returns an instruction's work for the Scalar unit, where an integer instruction is 1.

    The unit runs integer instructions and those that feed the pipes side by side, but stalls for
    the result of a load or of float arithmetic. No document has these ratios. They are set by two
    published kernels that do all their work on Scalar, one with a division and one without.
    """
    if instr.ghost:
        return 0
    if isinstance(instr, nodes.Compute):
        return _compute_work(instr)
    if isinstance(instr, nodes.Access):
        words = ceil_div(instr.type.size, 8)
        # A load from our stack does not stall, since a compiler would keep much of it in registers.
        stalls = isinstance(instr, nodes.Load) and graph.spaces(instr.args[0]) != {Space.LOCAL}
        return words - 1 + _STALL_WORK if stalls else words
    if isinstance(instr, nodes.Threads | nodes.Intrinsic):
        return 0 if getattr(instr, "name", "") == "keep" else _CALL_WORK
    return 1 if isinstance(instr, nodes.If | nodes.Repeat | nodes.Invalidate) else 0


def _compute_work(instr: nodes.Compute) -> int:
    if instr.op in (Op.EXTRACT, Op.PACK) or nodes.constant_offset(instr) is not None:
        return 0
    kinds = instr.args[0].type, instr.results[0].type
    if all(is_native(kind) or kind is POINTER for kind in kinds):
        if instr.op in (Op.DIV, Op.REM) and not isinstance(instr.args[1], nodes.Const):
            return _STALL_WORK
        return 0 if instr.op is Op.CONVERT else 1
    return _FLOAT_DIVISION_WORK if instr.op in (Op.DIV, Op.REM) else _STALL_WORK
