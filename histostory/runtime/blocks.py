"""One launch of a block-level kernel: its memory, its cores, its threads, and its record."""

import math
from collections.abc import Generator, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from histostory.checks.races.check import RaceCheck
from histostory.checks.races.transfers import check_transfers
from histostory.chips.architecture import Architecture
from histostory.chips.legality import require_legal
from histostory.core.core import Core, CoreOptions, LaunchState
from histostory.core.generation import Generated, generate
from histostory.core.gm_log import Entries
from histostory.core.loops import IterationLimit
from histostory.core.machine import Machine, Request
from histostory.core.program import BlockProgram
from histostory.core.scalar import is_native
from histostory.core.scheduler import Code, CoreScheduler
from histostory.core.spans import BLOCK
from histostory.core.threads import Footprints, Parts, ThreadCalls
from histostory.core.ub import CoreMemory
from histostory.errors import CapacityError, KernelError, KernelWarning, Position
from histostory.ir import nodes
from histostory.ir.nodes import Allocation, Const, Operand, Variant
from histostory.ir.opcodes import Space
from histostory.ir.types import Array, round_up
from histostory.runtime.compiled import Compiled, Globals, clock_warnings
from histostory.runtime.device import Device
from histostory.runtime.hooks import supervisor
from histostory.runtime.threaded import dynamic_ub_type, make_checks, stack_bytes
from histostory.simt.calls import ThreadCallRunner
from histostory.simt.executor import ExecutionOptions, Executor
from histostory.simt.lanes import Geometry, Residents
from histostory.simt.memory import Buffer, Memory
from histostory.simt.waiting import SpinDetector
from histostory.timing.blocks import BlockRecord, ThreadFunction
from histostory.timing.copies import copy_traffic
from histostory.timing.pipelines import group_by_steps
from histostory.timing.recorder import Recorder
from histostory.timing.registers import Registers
from histostory.timing.works import BlockWork


class BlockCompiled:
    """A block-level program in C++, with Scalar's code generated and its threads prepared."""

    def __init__(
        self, program: nodes.Program, architecture: Architecture, warnings: list[KernelWarning]
    ) -> None:
        self.program = BlockProgram(program)
        require_legal(self.program.graph, architecture)
        calls = replace(program, body=list(self.program.calls))
        self.threads = Compiled(calls, architecture, outer=self.program.graph)
        self.warnings = [*warnings, *self.threads.warnings, *clock_warnings(self.program.outer)]
        self.warnings += self.program.vector_type_warnings()
        self.warnings += self.program.overflows.warnings
        self.globals = Globals()
        self.variant = cache(partial(_compile_variant, program, architecture))

    @cached_property
    def generated(self) -> Generated:
        return generate(self.program)


def _compile_variant(
    program: nodes.Program, architecture: Architecture, kind: Variant
) -> BlockCompiled:
    assert program.variant
    return BlockCompiled(program.variant(kind), architecture, [])


def new_launch(
    geometry: Geometry, device: Device, memory: Memory, warnings: list[KernelWarning], **rules: bool
) -> LaunchState:
    watchers = [each.copy for each in supervisor().all_watchers]
    launch = LaunchState(
        geometry.blocks,
        device.chip,
        memory,
        CoreOptions(device.checks, **rules),
        warnings,
        watchers,
    )
    launch.debugger = supervisor().debugger
    return launch


def run_cores(
    launch: LaunchState, where: Position, code: Code, threads: ThreadCalls | None = None
) -> tuple[BlockRecord, bool]:
    """Runs every block. Returns the record, less its threads, and whether Scalar spin-waited."""
    scheduler = CoreScheduler(launch, where, code, threads, supervisor().progress)
    try:
        traces = scheduler.run()
    except KernelError:
        _check_gm_log(launch)  # an earlier race may have caused the fault, so it comes first
        raise
    groups = group_by_steps(traces)
    entries = _check_gm_log(launch)
    traffic = copy_traffic(entries, traces, groups, launch.memory, launch.chip)
    return BlockRecord(traces, groups, traffic, (), launch.rules.is_python), scheduler.has_waited


def _check_gm_log(launch: LaunchState) -> Entries:
    """Checks the cores' accesses to GM for races, and returns those accesses."""
    entries = launch.log.entries()
    if launch.rules.checks:
        try:
            check_transfers(launch, entries)
        except KernelError as fault:
            fault.is_found_afterwards = True
            raise
    return entries


class BlockLaunch:
    """One launch of block-level C++. The constructor allocates the arrays, which must fit."""

    def __init__(
        self,
        compiled: BlockCompiled,
        inputs: Mapping[str, Any],
        geometry: Geometry,
        launch: LaunchState,
        device: Device,
        dynamic_ub: int,
    ) -> None:
        self._compiled = compiled
        self._program = compiled.program
        self._launch = launch
        self._geometry = geometry
        self._device = device
        self._dynamic_ub = dynamic_ub
        parameters = self._program.program.parameters
        self._inputs: dict[Operand, Any] = {
            each: inputs[each.name] for each in parameters if each.name in inputs
        }
        self._recorder: Recorder | None = None
        self.parts: list[object] = [self, launch]  # the caller dismantles them afterwards
        self._allocate_ub()
        self._allocate_stack()
        for each in self._program.allocations:
            if each.space is Space.GM:
                self._place(each, launch.memory.allocate_global(each, compiled.globals[each]))

    def _allocate_ub(self) -> None:
        """Lays out the static arrays in order. Every dynamic one starts where they end."""
        launch = self._launch
        program = self._program
        in_ub = [each for each in program.allocations if each.space is Space.UB]
        limit = (launch.chip.simt_ub_kib if program.calls else launch.chip.aicore_ub_kib) * 1024
        for each in sorted(in_ub, key=lambda each: each.is_dynamic):
            holds = each.holds
            address = launch.static_bytes
            if each.is_dynamic:
                holds = dynamic_ub_type(holds, self._dynamic_ub)
            else:
                launch.static_bytes += round_up(holds.size, BLOCK)
            if address + holds.size > limit:
                raise CapacityError.of_ub(address + holds.size, limit, each.where)
            self._place(each, launch.ub.view(each.name, address, holds))
        total = launch.static_bytes + self._dynamic_ub
        if total > limit:
            raise CapacityError.of_ub(total, limit, program.program.where)
        if program.calls and self._dynamic_ub:  # the rest of UB is then the threads' data cache
            launch.tensors_end = limit

    def _allocate_stack(self) -> None:
        """Lays out the local variables of Scalar's code that some instruction uses."""
        launch = self._launch
        program = self._program
        users = (i for i in program.graph.instructions if not isinstance(i, nodes.Declare))
        in_use = {arg for instr in users for arg in instr.args}
        sizes = {e: round_up(e.holds.size, BLOCK) + BLOCK for e in program.locals if e in in_use}
        launch.stack = CoreMemory(launch.memory, launch.slots, sum(sizes.values()), True)
        address = 0
        for each, size in sizes.items():
            self._place(each, launch.stack.view(each.name, address, each.holds))
            address += size

    def _place(self, allocation: Allocation, buffer: Buffer) -> None:
        self._inputs[allocation] = np.int64(buffer.base)

    def _buffers(self, roots: Iterable[Operand]) -> set[Buffer]:
        """Returns the buffers that pointers with these roots may point into."""
        memory = self._launch.memory
        buffers = set()
        for root in roots:
            if root is nodes.TENSORS:
                buffers |= {self._launch.tensors, memory.buffers[0]} - {memory.null_buffer}
            elif root is nodes.ELSEWHERE:
                buffers |= memory.indirect
            elif root in self._inputs:
                buffers.add(memory.find(int(self._inputs[root])))
        return buffers

    def _buffers_read(self, code: Iterable[nodes.Instr]) -> set[Buffer]:
        return self._buffers(self._program.pointer_roots(code, False))

    def _buffers_written(self, code: Iterable[nodes.Instr]) -> set[Buffer]:
        return self._buffers(self._program.pointer_roots(code, True))

    def _classify_buffers(self) -> None:
        """Works out which buffers the kernel may read and write, for the checks and watchers."""
        launch = self._launch
        program = self._program
        written = self._buffers_written(program.graph.instructions)
        for buffer in launch.memory.buffers:
            buffer.may_change = buffer in written or buffer.space is not Space.GM
        # Words of GM are tracked as flags only if a loop polls one, or a branch tests one.
        acquires = [*program.polls, *program.tested]
        with_flags = self._buffers_read(acquires) | self._buffers_written(acquires)
        if any(each.space is Space.GM for each in with_flags):
            launch.signals = {}
        read = self._buffers_read(program.graph.instructions)
        for watcher in supervisor().watchers:
            watcher.launch(read, written)
        if launch.rules.checks:
            launch.memory.set_written_flags(
                supervisor().written_flags_of, read | self._atomic_targets()
            )

    def run(self, has_addresses: bool) -> BlockWork:
        """With `has_addresses`, a small integer that is used as a pointer is an address in UB."""
        launch = self._launch
        program = self._program
        compiled = self._compiled
        if has_addresses:
            launch.memory.buffers[0] = launch.ub.whole
        self._classify_buffers()
        threads = None
        if program.calls:
            most = max(map(_most_threads, program.calls))
            residents = Residents(replace(self._geometry, block=(most, 1, 1)), launch.slots)
            assemble = partial(self._assemble_threads, residents)
            threads = ThreadCalls(launch, program, residents, self._dynamic_ub, assemble)
            self.parts.append(threads)
        record, has_waited = run_cores(launch, program.program.where, self._scalar_code(), threads)
        functions = []
        if threads and self._recorder:
            threads.notify_block_changes()
            for call, counts in self._recorder.by_call(compiled.threads.graph).items():
                functions.append(
                    ThreadFunction(program.calls.index(call), counts, self._registers(call))
                )
        most_demanding = max(functions, key=lambda each: each.registers.needed, default=None)
        largest = max((each.counts.geometry.block for each in functions), default=(1, 1, 1))
        read_by_threads = sum(each.counts.read_bytes for each in functions)
        written_by_threads = sum(each.counts.written_bytes for each in functions)
        return BlockWork(
            program.program.name,
            program.program.where,
            replace(self._geometry, block=largest),
            program.calls[most_demanding.site].bound if most_demanding else None,
            most_demanding.registers if most_demanding else None,
            record._replace(threads=functions),
            unmeasured_lines=sorted(compiled.threads.code.unmeasured_lines),
            swap_lines=sorted(compiled.threads.code.swap_lines),
            waits=has_waited or bool(threads and threads.has_waited),
            unrolled=program.program.unrolled,
            read_bytes=launch.read_bytes + read_by_threads,
            written_bytes=launch.written_bytes + written_by_threads,
        )

    def _atomic_targets(self) -> set[Buffer]:
        """Returns the buffers that an atomic or an atomic copy may update, and so also reads."""
        code = self._program.graph.instructions
        if not any(getattr(each, "name", "") == "copies.set_atomic" for each in code):
            code = [each for each in code if isinstance(each, nodes.Atomic)]
        return self._buffers_written(code)

    def _registers(self, call: nodes.Threads) -> Registers:
        cap = self._device.chip.architecture.register_cap(call.bound)
        code = self._compiled.threads.code
        arrays = [
            e for e in code.stack_arrays_by_call.get(call, ()) if e not in self._program.locals
        ]
        stack = stack_bytes(arrays, self._device.chip) if arrays else 0
        return code.need_by_call[call].capped_at(cap, stack)

    def _scalar_code(self) -> Code:
        """Returns the function that starts Scalar's generated code for one block on its core."""
        generated = self._compiled.generated
        runs_on = self._program.scalar_overlaps_threads
        iteration_limit = IterationLimit(self._device.pass_limit, supervisor().on_long_loop)
        grid = self._geometry.grid
        values = {}
        for each, value in self._inputs.items():
            values[each] = value.item() if is_native(each.type) else value

        def start(core: Core) -> Generator[Request, None, None]:
            block_index = np.unravel_index(core.block, grid, order="F")
            specials = {f"blockIdx.{axis}": int(n) for axis, n in zip("xyz", block_index)}
            specials |= {f"gridDim.{axis}": n for axis, n in zip("xyz", grid)}
            given = [
                values[each] if each in values else specials.get(getattr(each, "name", ""), 0)
                for each in generated.inputs
            ]
            return Machine(core, generated, iteration_limit, runs_on).run(given)

        return start

    def _assemble_threads(self, residents: Residents, ub_bytes: int) -> Parts:
        """Sets up the lock-step machine and its observers, when Scalar first starts threads."""
        compiled = self._compiled.threads
        device = self._device
        memory = self._launch.memory
        program = self._program
        graph = compiled.graph
        accessed = graph.accessed_roots(
            i for i in graph.instructions if isinstance(i, nodes.Access)
        )
        for each in nodes.allocations(compiled.program.body):
            if each not in self._inputs:
                # An array that was promoted to registers keeps its name, but needs no memory.
                copies = residents.slots * residents.geometry.lanes if each in accessed else 0
                self._place(
                    each, memory.allocate_copies(each.name, Space.LOCAL, each.holds, copies)
                )
        ub_bytes = max(ub_bytes, self._launch.static_bytes + self._dynamic_ub)
        self._recorder = Recorder(
            compiled.code, residents, device.chip, memory.gm_bytes, ub_bytes, 0
        )
        used_by_scalar = self._buffers_written(program.outer) | self._buffers_read(program.outer)
        watched = {each for each in used_by_scalar if each.may_change and device.checks}
        footprints = Footprints(device.checks and program.shares_ub, watched)
        warnings = self._launch.warnings
        referee = self._launch.referee
        checks = make_checks(compiled, device, memory, residents, self._buffers, warnings, referee)
        observers = [*checks, *supervisor().all_watchers, footprints, self._recorder]
        waiting = SpinDetector(
            compiled.analysis_by_loop,
            compiled.signals.waiting,
            lambda pointer: self._buffers(graph.targets(pointer)),
        )
        rules = ExecutionOptions(device.seed, maps_pointers=False, lanes_are_independent=False)
        executor = Executor(
            compiled.program.body, compiled.layout, memory, observers, waiting, rules
        )
        calls = ThreadCallRunner(
            residents, compiled.layout, executor, waiting, observers, self._inputs
        )
        self.parts += executor, calls, waiting, footprints, *checks, self._recorder
        races = next((each for each in checks if isinstance(each, RaceCheck)), None)
        if races is None:
            return Parts(calls, footprints, _ignore_horizons, lambda: 0)
        if program.polls_ub:
            polled = self._buffers_read(program.polls)
            races.add_signal_buffers({each for each in polled if each.space is Space.UB})
            self._launch.relay = races.relay
        return Parts(calls, footprints, races.set_horizons, races.now)


def _ignore_horizons(horizons: Mapping[int, Array], is_total: bool) -> None:
    pass


def _most_threads(call: nodes.Threads) -> int:
    """Returns an upper bound on the threads that this call starts."""
    sizes = (int(each.value) if isinstance(each, Const) else call.bound for each in call.args)
    return max(1, min(math.prod(sizes), call.bound))
