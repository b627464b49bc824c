"""Runs the calls of vector functions. Cores that take the same path through one run it together.

Cores are first grouped by their uniform inputs (outlining.py). But the path may also depend on
what the function reads from Scalar's memory, such as a count in a member of the kernel's class.
Then one core of the group, the leader, runs alone, and each such read leaves a *guard*, as in a
tracing compiler. The cores that pass all the guards follow together, and the rest get a new leader.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from histostory.core.core import Core
from histostory.core.hazards import PipeAccess
from histostory.core.pipes import VECTOR
from histostory.core.scalar import AccessSite, ScalarUnit, is_native
from histostory.core.ub import UbView
from histostory.core.vector import lanes, memory
from histostory.core.vector.frame import AccessKind, Register, Step, VectorAccess, VectorFrame
from histostory.core.vector.generation import VectorCode
from histostory.core.vector.instructions import Instruction
from histostory.core.vector.review import Review, review
from histostory.core.vector.unit import VectorUnit
from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.types import UINT8

_CACHED_REVIEWS = 64


class CallingMachine(Protocol):
    """The parts of a core's `Machine` that this module uses directly."""

    core: Core
    scalar: ScalarUnit
    vector: VectorUnit


class VectorCall(NamedTuple):
    """Scalar's request to run a vector function. `outputs` gets the scalars that it leaves."""

    code: VectorCode
    machine: CallingMachine
    values: tuple[Any, ...]  # of the code's inputs
    outputs: list[Any]

    @property
    def order(self) -> int:
        return self.code.order


Query = Callable[[CallingMachine], Any]
Guards = dict[Hashable, tuple[Query, Any]]  # each query of the leader's, with its result


def _comparable(value: Any) -> Hashable:
    return value.tobytes() if isinstance(value, np.generic) else value


def _column(values: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    """Returns an array with each core's value, or a single value if the cores agree."""
    return values[0] if len(set(map(_comparable, values))) == 1 else np.array(values, dtype)


class CallContext:
    """Serves the scalar code of a vector function, which knows it as `run`."""

    def __init__(self, machines: Sequence[CallingMachine], guards: Guards) -> None:
        self.machines = machines
        self.guards = guards
        cores = [each.core for each in machines]
        self.frame = VectorFrame(cores, [each.vector for each in machines])
        self.path_depends_on_ub = False  # no guard covers that, so no core may follow
        self._columns: dict[Hashable, Any] = {}  # a cache of the loads that may differ by core
        self._ops: dict[nodes.Instr, Instruction] = {}  # what each access to UB is timed as

    def _guarded_result(self, key: Hashable, query: Query) -> Any:
        if key not in self.guards:
            self.guards[key] = query, query(self.machines[0])
        return self.guards[key][1]

    def call(self, where: Position, method: str, *args: Any) -> Any:
        """Calls a method of the machine by its path, such as "buffers.get"."""

        def query(machine: CallingMachine) -> Any:
            machine.core.where = where
            return attrgetter(method)(machine)(*args)

        if method.startswith("scalar."):  # these return nothing, and only check or declare
            for machine in self.machines:
                query(machine)
            return None
        return self._guarded_result((method, args), query)

    def _log_ub_access(
        self, instr: nodes.Access, pointer: int, kind: AccessKind
    ) -> tuple[UbView, int] | None:
        """Logs a scalar access, and returns its buffer and address. None if it is not to UB."""
        frame = self.frame
        buffer = frame.memory.find(pointer)
        if not isinstance(buffer, UbView) or buffer.is_stack:
            return None
        view, start = memory.locate(frame, instr.where, pointer, instr.type.alignment)
        if instr not in self._ops:
            name = "register.LoadAlign" if instr.results else "register.StoreAlign"
            stand_in = nodes.Intrinsic(instr.where, (), (), name, (UINT8, UINT8))
            self._ops[instr] = Instruction(stand_in)
        step = frame.log_step(self._ops[instr], lanes.demand_same, 0)
        frame.accesses.append((step, kind, view, start, instr.type.size, 1, None))
        return view, start

    def load(self, site: AccessSite, pointer: int, is_uniform: bool) -> Any:
        instr = site.instr
        kind = instr.type
        if place := self._log_ub_access(instr, pointer, AccessKind.SCALAR_LOAD):
            data, causes = memory.read(self.frame, instr.where, *place, kind.size)
            self.frame.require_defined(instr.where, causes, None, "is read as a scalar")
            values = data.view(kind.storage)[:, 0]
            self.path_depends_on_ub |= is_uniform
            if is_uniform and is_native(kind):
                return values[0].item()
            return _column(list(values), kind.storage)
        key = instr, pointer
        if is_uniform:
            return self._guarded_result(key, lambda machine: machine.scalar.load(site, pointer))
        if key not in self._columns:
            loaded = [each.scalar.load(site, pointer) for each in self.machines]
            self._columns[key] = _column(loaded, kind.storage)
        return self._columns[key]

    def store(self, site: AccessSite, pointer: int, value: Any) -> None:
        instr = site.instr
        if place := self._log_ub_access(instr, pointer, AccessKind.SCALAR_STORE):
            data = np.array([[value]], instr.type.storage).view(np.uint8)
            memory.write(self.frame, instr.where, *place, data, None)
            return
        # A function that stores outside UB runs on one core. Its earlier loads may be stale.
        self.machines[0].scalar.store(site, pointer, value)
        self.guards.clear()
        self._columns.clear()


class VectorCalls:
    """Runs a launch's vector functions, and caches the reviews of runs that repeat."""

    def __init__(self) -> None:
        self._reviews: dict[Hashable, Review] = {}

    def start(self, calls: Sequence[VectorCall]) -> None:
        """Runs the calls that several cores have made of one function."""
        code = calls[0].code
        groups = defaultdict[Hashable, list[VectorCall]](list)
        for call in calls:
            inputs = zip(call.values, code.is_uniform)
            uniform = [_comparable(value) for value, is_uniform in inputs if is_uniform]
            identity = id(call) if code.source.runs_alone else None
            key = identity, call.machine.vector.control, *uniform
            groups[key].append(call)
        for group in groups.values():
            if code.source.needs_guards:
                while group:
                    group = self._run_with_leader(group)
            else:
                self._run(group, {})

    def _run_with_leader(self, calls: list[VectorCall]) -> list[VectorCall]:
        """Runs the first call, and then all that pass its guards. Returns the rest."""
        leader = self._run(calls[:1], {})
        if leader.path_depends_on_ub:
            return calls[1:]
        followers: list[VectorCall] = []
        others: list[VectorCall] = []
        for call in calls[1:]:
            with call.machine.core.noting_block():
                passes = all(
                    _comparable(query(call.machine)) == _comparable(expected)
                    for query, expected in leader.guards.values()
                )
            if passes:
                followers.append(call)
            else:
                others.append(call)
        if followers:
            self._run(followers, leader.guards)
        return others

    def _run(self, calls: list[VectorCall], guards: Guards) -> CallContext:
        code = calls[0].code
        context = CallContext([call.machine for call in calls], guards)
        by_input = zip(*(call.values for call in calls))
        inputs = [
            values[0] if is_uniform else _column(values, each.type.storage)
            for each, is_uniform, values in zip(code.inputs, code.is_uniform, by_input)
        ]
        frame = context.frame
        generator = code.function(context, *inputs)
        try:
            while True:
                next(generator)
        except StopIteration as end:
            outputs = [0 if isinstance(each, Register) else each for each in end.value]
        except KernelError as error:
            frame.cores[frame.faulting_row].note_block(error)
            raise
        with frame.cores[0].noting_block():
            _require_flushed(frame)
            result = self._cached_review(frame)
        result = result._replace(work=result.work._replace(loops=frame.loops))
        for row, call in enumerate(calls):
            call.outputs.extend(outputs)
            with call.machine.core.noting_block():
                _issue(code, frame, row, result)
        return context

    def _cached_review(self, frame: VectorFrame) -> Review:
        if any(access[-1] for access in frame.accesses):  # a `Scattered` equals no other
            return _review(frame)
        key = tuple(frame.steps), tuple(frame.accesses), tuple(frame.jumps), tuple(frame.chained)
        result = self._reviews.get(key)
        if result is None:
            result = _review(frame)
            if len(self._reviews) >= _CACHED_REVIEWS:
                oldest = next(iter(self._reviews))
                del self._reviews[oldest]
            self._reviews[key] = result
        return result


def _require_flushed(frame: VectorFrame) -> None:
    if frame.checks and frame.unflushed:
        where = next(iter(frame.unflushed.values()))
        summary = "the last bytes of this StoreUnAlign wait in its register, and never reach UB"
        frame.fail(where, "pipeline", summary, "call StoreUnAlignPost after the last one")


def _review(frame: VectorFrame) -> Review:
    steps = list(map(Step._make, frame.steps))
    accesses = list(map(VectorAccess._make, frame.accesses))
    return review(steps, accesses, set(frame.jumps), frame.chained, frame.checks)


def _issue(code: VectorCode, frame: VectorFrame, row: int, result: Review) -> None:
    """Issues the whole function as one operation of a core's Vector pipe, and checks hazards."""
    core = frame.cores[row]
    work = result.work
    if conflicts := int(frame.conflicts[row]):
        work = work._replace(conflicts=conflicts)
    core.where = code.source.begin.where
    operation = core.launch.operation(VECTOR, code.source.name, core.where, work)
    number = core.start(operation)
    for view, is_write, footprints, where in result.footprints:
        footprint = footprints[row if len(footprints) > 1 else 0]
        if footprint:
            core.check_pipe_access(view, PipeAccess(operation, number, is_write, footprint, where))
