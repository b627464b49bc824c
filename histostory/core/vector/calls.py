"""Calls of vector functions. The cores that take the same path through one run it together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from histostory.core.hazards import PipeAccess
from histostory.core.pipes import VECTOR
from histostory.core.scalar import AccessSite, is_native
from histostory.core.ub import UbView
from histostory.core.vector import lanes, memory
from histostory.core.vector.frame import AccessKind, Register, Step, VectorAccess, VectorFrame
from histostory.core.vector.generation import VectorCode
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.review import Review, review
from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.types import UINT8

if TYPE_CHECKING:
    from histostory.core.machine import Machine

_MOST_REVIEWS = 64


class VectorCall(NamedTuple):
    """Scalar starts a vector function. `outputs` gets the scalars that it leaves."""

    code: VectorCode
    machine: "Machine"
    values: tuple[Any, ...]
    outputs: list[Any]

    @property
    def order(self) -> int:
        return self.code.order


def _comparable(value: Any) -> Hashable:
    return value.tobytes() if isinstance(value, np.generic) else value


def _column(values: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    """One value, if the cores agree on it."""
    return values[0] if len(set(map(_comparable, values))) == 1 else np.array(values, dtype)


Answers = dict[Hashable, tuple[Callable[["Machine"], Any], Any]]


class CallContext:
    """What a function's scalar code asks of its cores.

    What it reads from Scalar's memory may steer it, as a member of the kernel's class does. So one
    core runs first. Those that give the same answers to its questions then follow together.
    """

    def __init__(self, machines: Sequence["Machine"], answers: Answers) -> None:
        self.machines = machines
        self.answers = answers
        self.frame = VectorFrame(
            [each.core for each in machines], [each.vector for each in machines]
        )
        self.is_steered_by_ub = False
        self._columns: dict[Hashable, Any] = {}
        self._accesses: dict[nodes.Instr, Instruction] = {}

    def _answer(self, key: Hashable, question: Callable[["Machine"], Any]) -> Any:
        if key not in self.answers:
            self.answers[key] = question, question(self.machines[0])
        return self.answers[key][1]

    def ask(self, where: Position, method: str, *args: Any) -> Any:
        def question(machine: "Machine") -> Any:
            machine.core.where = where
            return attrgetter(method)(machine)(*args)

        if method.startswith("scalar."):  # it has no answer, and only checks or declares
            for machine in self.machines:
                question(machine)
            return None
        return self._answer((method, args), question)

    def _in_ub(
        self, instr: nodes.Access, pointer: int, side: AccessKind
    ) -> tuple[UbView, int] | None:
        frame = self.frame
        buffer = self.frame.memory.find(pointer)
        if not isinstance(buffer, UbView) or buffer.is_stack:
            return None
        view, start = memory.locate(frame, instr.where, pointer, instr.type.alignment)
        if instr not in self._accesses:
            name = "register.LoadAlign" if instr.results else "register.StoreAlign"
            self._accesses[instr] = Instruction(
                nodes.Intrinsic(instr.where, (), (), name, (UINT8, UINT8))
            )
        step = frame.note(self._accesses[instr], lanes.same_lanes, 0)
        frame.accesses.append((step, side, view, start, instr.type.size, 1, None))
        return view, start

    def load(self, site: AccessSite, pointer: int, steers: bool) -> Any:
        instr = site.instr
        kind = site.instr.type
        if place := self._in_ub(instr, pointer, AccessKind.SCALAR_LOAD):
            data, causes = memory.read(self.frame, instr.where, *place, kind.size)
            self.frame.require_defined(instr.where, causes, None, "is read as a scalar")
            values = data.view(kind.storage)[:, 0]
            self.is_steered_by_ub |= steers
            return (
                values[0].item()
                if steers and is_native(kind)
                else _column(list(values), kind.storage)
            )
        if steers:
            return self._answer(
                (instr, pointer), lambda machine: machine.scalar.load(site, pointer)
            )
        if (instr, pointer) not in self._columns:
            self._columns[instr, pointer] = _column(
                [e.scalar.load(site, pointer) for e in self.machines], kind.storage
            )
        return self._columns[instr, pointer]

    def store(self, site: AccessSite, pointer: int, value: Any) -> None:
        instr = site.instr
        if place := self._in_ub(instr, pointer, AccessKind.SCALAR_STORE):
            data = np.array([[value]], instr.type.storage).view(np.uint8)
            memory.write(self.frame, instr.where, *place, data, None)
            return
        self.machines[0].scalar.store(site, pointer, value)  # such a function runs alone
        self.answers.clear()
        self._columns.clear()


class VectorCalls:
    def __init__(self) -> None:
        self._reviews: dict[Hashable, Review] = {}

    def start(self, calls: Sequence[VectorCall]) -> None:
        """They are all of one function."""
        code = calls[0].code
        groups = defaultdict[Hashable, list[VectorCall]](list)
        for call in calls:
            steering = [
                _comparable(value) for value, steers in zip(call.values, code.steers) if steers
            ]
            groups[
                (id(call) * code.source.runs_alone, call.machine.vector.control, *steering)
            ].append(call)
        for group in groups.values():
            if not code.source.asks:
                self._run(group, {})
            while code.source.asks and group:
                group = self._follow_the_first(group)

    def _follow_the_first(self, calls: list[VectorCall]) -> list[VectorCall]:
        """Returns the calls that take another path."""
        first = self._run(calls[:1], {})
        if first.is_steered_by_ub:
            return calls[1:]
        followers: list[VectorCall] = []
        others: list[VectorCall] = []
        for call in calls[1:]:
            with call.machine.core.blamed():
                agrees = all(
                    _comparable(ask(call.machine)) == _comparable(answer)
                    for ask, answer in first.answers.values()
                )
            (followers if agrees else others).append(call)
        if followers:
            self._run(followers, first.answers)
        return others

    def _run(self, calls: list[VectorCall], answers: Answers) -> CallContext:
        code = calls[0].code
        run = CallContext([call.machine for call in calls], answers)
        columns = zip(code.inputs, code.steers, zip(*(call.values for call in calls)))
        inputs = [
            given[0] if steers else _column(given, each.type.storage)
            for each, steers, given in columns
        ]
        frame = run.frame
        steps = code.function(run, *inputs)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            outputs = [0 if isinstance(each, Register) else each for each in end.value]
        except KernelError as error:
            error.notes.insert(0, f"  in block {frame.cores[frame.culprit].block}")
            raise
        with frame.cores[0].blamed():
            found = self._review(frame)
        found = found._replace(work=found.work._replace(loops=frame.loops))
        for row, call in enumerate(calls):
            call.outputs.extend(outputs)
            with call.machine.core.blamed():
                _issue(code, frame, row, found)
        return run

    def _review(self, frame: VectorFrame) -> Review:
        for where in frame.held.values() if frame.checks else ():
            summary = "the last bytes of this StoreUnAlign wait in its register, and never reach UB"
            frame.fail(where, "pipeline", summary, "call StoreUnAlignPost after the last one")
        is_plain = not any(access[-1] for access in frame.accesses)
        key = is_plain and (tuple(frame.steps), tuple(frame.accesses), tuple(frame.jumps))
        if (found := self._reviews.get(key)) is None:
            found = review(
                list(map(Step._make, frame.steps)),
                list(map(VectorAccess._make, frame.accesses)),
                set(frame.jumps),
                frame.checks,
            )
            if len(self._reviews) >= _MOST_REVIEWS:
                del self._reviews[next(iter(self._reviews))]
            if key:
                self._reviews[key] = found
        return found


def _issue(code: VectorCode, frame: VectorFrame, row: int, found: Review) -> None:
    """The whole function is one operation of the Vector pipe."""
    core = frame.cores[row]
    work = found.work
    if conflicts := int(frame.conflicts[row]):
        work = work._replace(conflicts=conflicts)
    core.where = code.source.begin.where
    operation = core.launch.operation(VECTOR, code.source.name, core.where, work)
    number = core.start(operation)
    for view, is_write, footprints, where in found.touched:
        if footprint := footprints[row if len(footprints) > 1 else 0]:
            core.use(view, PipeAccess(operation, number, is_write, footprint, where))
