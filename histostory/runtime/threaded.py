"""One launch on the lock-step machine: its memory, its observers, and its counts."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from histostory.checks.bounds import BoundsCheck
from histostory.checks.conditions import ConditionCheck
from histostory.checks.hangs import HangCheck
from histostory.checks.overflows import CounterCheck, OverflowCheck
from histostory.checks.races.check import RaceCheck
from histostory.checks.races.clusters import ClusterCheck
from histostory.checks.undefined import UndefinedCheck
from histostory.chips.chip import Chip
from histostory.chips.occupancy import PORTABLE_CLUSTER
from histostory.errors import CapacityError, KernelError, KernelWarning, plural
from histostory.ir import nodes
from histostory.ir.folding import evaluate_constant
from histostory.ir.nodes import Allocation, Const, Operand, Special, Variant
from histostory.ir.opcodes import Space
from histostory.ir.types import UINT8, ArrayOf, Type, array_of, round_up
from histostory.runtime.arguments import refuse
from histostory.runtime.compiled import Compiled
from histostory.runtime.device import Device
from histostory.runtime.hooks import hidden_rerun, supervisor
from histostory.simt.events import Observer
from histostory.simt.executor import ExecutionOptions, Executor
from histostory.simt.grid import Grid, dimension
from histostory.simt.lanes import Geometry, Residents
from histostory.simt.memory import Buffer, Memory
from histostory.simt.referee import Referee
from histostory.simt.scheduler import WarpScheduler
from histostory.simt.waiting import SpinDetector
from histostory.timing.counts import Counts
from histostory.timing.recorder import Recorder
from histostory.timing.registers import Registers


class ThreadedLaunch:
    """One launch of a SIMT kernel. The constructor checks that its UB and its stack fit."""

    def __init__(
        self,
        compiled: Compiled,
        inputs: Mapping[str, Any],
        geometry: Geometry,
        device: Device,
        dynamic_ub: int,
    ) -> None:
        self.compiled = compiled
        self._geometry = geometry
        self._device = device
        self._given = inputs
        self._dynamic_ub = dynamic_ub
        named = (each for each in compiled.layout.inputs if isinstance(each, nodes.Value))
        self._inputs: dict[Operand, Any] = {
            each: inputs[each.name]
            for each in named
            if each.name in inputs and not isinstance(each, Allocation)
        }
        self._allocations = [
            each for each in compiled.layout.inputs if isinstance(each, Allocation)
        ]
        self._ub_types: dict[Allocation, Type] = {}
        self._ub_bytes = self._size_ub(dynamic_ub)
        self.stack_bytes = stack_bytes(compiled.code.stack_arrays, device.chip)
        self.has_waited = False

    def _size_ub(self, dynamic_ub: int) -> int:
        """Gives each UB array its shape for this launch, and returns a block's bytes of UB."""
        chip = self._device.chip
        limit = chip.simt_ub_kib * 1024
        total = dynamic_ub
        if total > limit:
            raise CapacityError.of_ub(total, limit, self.compiled.program.where)
        for instr in self.compiled.graph.instructions:
            array = instr.args[0] if isinstance(instr, nodes.Declare) else None
            if not isinstance(array, Allocation) or array.space is not Space.UB:
                continue
            if array.is_dynamic:
                self._ub_types[array] = dynamic_ub_type(array.holds, dynamic_ub)
                continue
            shape = tuple(int(self._evaluate(size, instr).value) for size in instr.args[1:])
            # An empty array would pass the test of the total below, whatever its other sizes.
            is_empty_but_huge = 0 in shape and math.prod(filter(None, shape)) >= 2**31
            if min(shape, default=0) < 0 or is_empty_but_huge:
                raise KernelError("launch", f"`{array.name}` has the shape {shape}", array.where)
            holds = array_of(array.holds, shape)
            if array not in self._ub_types:
                total += round_up(holds.size, chip.architecture.ub_alignment)
            if self._ub_types.setdefault(array, holds) != holds:
                summary = (
                    f"`{array.name}` is one array however often this line runs, so it has one shape"
                )
                raise KernelError("compile", summary, array.where)
            if total > limit:
                raise CapacityError.of_ub(total, limit, array.where)
        return total

    def _evaluate(self, operand: Operand, user: nodes.Instr) -> Const:
        """Computes a size in a UB array's shape, from what is known before the launch runs."""
        if isinstance(operand, Const):
            return operand
        if operand in self._inputs:
            return Const.of(operand.type, self._inputs[operand])
        if isinstance(operand, Special):
            if size := dimension(operand.name, self._geometry):
                return Const.of(operand.type, size)
        step = self.compiled.graph.definition.get(operand)
        if not isinstance(step, nodes.Compute):
            summary = "a UB array's shape may use only constants, scalar arguments and blockDim"
            raise KernelError("compile", summary, user.where)
        args = tuple(self._evaluate(arg, user) for arg in step.args)
        return evaluate_constant(step.op, args, operand.type, step.detail)

    def _allocate(self, memory: Memory, residents: Residents) -> None:
        graph = self.compiled.graph
        accessed = graph.accessed_roots(
            i for i in graph.instructions if isinstance(i, nodes.Access)
        )
        for each in self._allocations:
            if each.data is not None:
                buffer = memory.allocate_global(each, self.compiled.globals[each])
            elif each.space is Space.UB:
                buffer = memory.allocate_copies(
                    each.name, Space.UB, self._ub_types[each], residents.slots
                )
            else:
                # An array that was promoted to registers keeps its name, but needs no memory.
                copies = residents.slots * self._geometry.lanes if each in accessed else 0
                buffer = memory.allocate_copies(each.name, Space.LOCAL, each.holds, copies)
            self._inputs[each] = np.int64(buffer.base)

    def _residents(self, registers: Registers, warnings: list[KernelWarning]) -> Residents:
        """Works out how many blocks the chip holds at once, which must be whole clusters."""
        chip = self._device.chip
        geometry = self._geometry
        where = self.compiled.program.where
        per_core = chip.architecture.blocks_per_core(
            geometry.threads, registers.used, self._ub_bytes
        )
        size = geometry.cluster
        room = chip.cores * per_core
        if size > max(1, chip.architecture.largest_cluster):
            summary = f"the {chip.architecture.name} has no clusters: its blocks share only GM"
            raise KernelError("compile", summary, where, remedy="run it with --chip h100")
        if geometry.grid[0] % size:
            refuse(where, f"a grid of {geometry.grid[0]} is no multiple of the cluster of {size}")
        if room < size:
            refuse(where, f"the chip has room for {plural(room, 'such block')}, and needs {size}")
        if size > PORTABLE_CLUSTER:
            message = f"a cluster above {PORTABLE_CLUSTER} blocks needs the non-portable opt-in"
            warnings.append(KernelWarning("launch", message, where))
        return Residents(geometry, min(geometry.blocks, room - room % size), per_core)

    def _rerun(
        self, memory: Memory, registers: Registers, variant: Variant, warnings: list[KernelWarning]
    ) -> None:
        """Runs a slower variant of the launch from its start, on copies of the arrays."""
        compiled = self.compiled.variant(variant)
        launch = ThreadedLaunch(
            compiled, self._given, self._geometry, self._device, self._dynamic_ub
        )
        with hidden_rerun():
            launch.run(memory.snapshot_at_launch(), warnings, registers, variant)

    def run(
        self,
        memory: Memory,
        warnings: list[KernelWarning],
        registers: Registers,
        variant: Variant | None = None,
    ) -> Counts:
        compiled = self.compiled
        device = self._device
        chip = self._device.chip
        rerun = None if variant else partial(self._rerun, memory, registers)
        referee = Referee(warnings, device.checks, variant, rerun)
        residents = self._residents(registers, warnings)
        self._allocate(memory, residents)

        def buffers(roots: Iterable[Operand]) -> set[Buffer]:
            roots = set(roots)
            known = {memory.find(int(self._inputs[root])) for root in roots - {nodes.ELSEWHERE}}
            return known | memory.indirect if nodes.ELSEWHERE in roots else known

        for buffer in set(memory.buffers) - buffers(compiled.written):
            buffer.may_change = False  # so it needs no race check
        recorder = Recorder(
            compiled.code, residents, chip, memory.gm_bytes, self._ub_bytes, registers.cap
        )
        program = compiled.program
        graph = compiled.graph
        layout = compiled.layout
        reads = (i for i in graph.instructions if isinstance(i, nodes.Load | nodes.Atomic))
        read = buffers(graph.accessed_roots(reads))
        watchers = supervisor().all_watchers
        for watcher in watchers:
            watcher.launch(read, buffers(compiled.written))
        if device.checks:
            memory.set_written_flags(supervisor().written_flags_of, read)
        checks = make_checks(compiled, device, memory, residents, buffers, warnings, referee)
        observers = [*checks, *watchers, recorder]
        waiting = SpinDetector(
            compiled.analysis_by_loop, compiled.signals.waiting, lambda p: buffers(graph.targets(p))
        )
        grid = Grid(layout, memory, residents, self._inputs, observers, supervisor().progress)
        independent_lanes = chip.architecture.has_independent_lanes
        rules = ExecutionOptions(
            device.seed, compiled.uses_clusters, lanes_are_independent=independent_lanes
        )
        executor = Executor(program.body, layout, memory, observers, waiting, rules)
        scheduler = WarpScheduler(residents, executor, layout, waiting, observers)
        with dismantling([executor, scheduler, grid, waiting, *checks, recorder]):
            scheduler.run(grid, independent_lanes)
            self.has_waited = scheduler.has_waited
            return recorder.result()


@contextmanager
def dismantling(parts: Sequence[object]) -> Iterator[None]:
    """Clears the parts' attributes on exit.

    They refer to each other, so their large arrays would otherwise wait for the cycle collector.
    """
    try:
        yield
    finally:
        for part in parts:
            vars(part).clear()


def dynamic_ub_type(element: Type, nbytes: int) -> ArrayOf:
    """Returns the type of a dynamic UB array: plain bytes, unless whole elements fill it."""
    if nbytes % element.size:
        element = UINT8
    return ArrayOf(element, nbytes // element.size)


def stack_bytes(arrays: Sequence[Allocation], chip: Chip) -> int:
    """Returns the size of a thread's local arrays, and raises a fault if its stack is too small."""
    total = sum(array.holds.size for array in arrays)
    if total > chip.stack_bytes:
        largest = max(arrays, key=lambda array: array.holds.size)
        summary = (
            f"a thread's own arrays need {total:,} B of stack, and it has {chip.stack_bytes:,}"
        )
        remedy = "use smaller arrays, or UB; if the host program configures a larger stack, "
        remedy += "set `stack_bytes` in a chip file"
        raise KernelError("launch", summary, largest.where, remedy=remedy)
    return total


def make_checks(
    compiled: Compiled,
    device: Device,
    memory: Memory,
    residents: Residents,
    buffers: Callable[[Iterable[Operand]], set[Buffer]],
    warnings: list[KernelWarning],
    referee: Referee,
) -> list[Observer]:
    """Returns the observers that check a launch.

    `buffers` maps pointers' roots to their buffers.
    """
    graph = compiled.graph
    architecture = device.chip.architecture
    checks: list[Observer] = [
        BoundsCheck(graph, compiled.layout, memory, architecture),
        ConditionCheck(referee, architecture.has_independent_lanes, warnings),
    ]
    if residents.geometry.cluster > 1:
        checks.append(ClusterCheck(residents))
    checks.append(CounterCheck(compiled.counter_steps))
    checks.append(
        HangCheck(compiled.analysis_by_loop, device.pass_limit, supervisor().on_long_loop)
    )
    if referee.checks_overflow:
        checks.append(OverflowCheck(compiled.overflows, compiled.counter_steps, referee))
    if device.checks and not referee.is_rerun:
        analyses = graph, compiled.signals, compiled.arms, compiled.harmless
        signals = compiled.signals.read_numbers
        with_signals = {
            buffer for buffer in buffers(graph.accessed_roots(signals)) if buffer.may_change
        }
        checks.append(RaceCheck(residents, analyses, with_signals, architecture, warnings))
    if device.checks:
        checks.append(UndefinedCheck(residents.slots, referee))
    return checks
