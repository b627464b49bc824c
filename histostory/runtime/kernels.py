"""Kernels as users launch them, on either machine."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from histostory.checks.inspecting import EnoughRowsError, Inspector
from histostory.checks.provenance import Watcher
from histostory.chips.architecture import Architecture, RegisterHints
from histostory.chips.ascend950 import ASCEND_950
from histostory.chips.h100 import H100
from histostory.core.loops import IterationLimit
from histostory.core.python import PythonBlock
from histostory.errors import CapacityError, KernelError, KernelWarning, Position, printable
from histostory.ir import nodes
from histostory.ir.passes.inline import room_to_recurse
from histostory.ir.probes import Stops
from histostory.runtime.arguments import bind_arguments, checked_dims, refuse
from histostory.runtime.blocks import BlockCompiled, BlockLaunch, new_launch, run_cores
from histostory.runtime.compiled import Compiled
from histostory.runtime.device import Device, is_whole_number
from histostory.runtime.hooks import hidden_rerun, showing_loop_status, supervised, supervisor
from histostory.runtime.overrides import Overrides
from histostory.runtime.probing import ProbedPrograms, variables_at
from histostory.runtime.threaded import ThreadedLaunch, dismantling
from histostory.simt.lanes import Geometry
from histostory.simt.memory import Memory
from histostory.simt.referee import Referee
from histostory.timing.profile import Profile, Work
from histostory.timing.works import BlockWork, SimtWork
from histostory.wording import Wording

if TYPE_CHECKING:
    from histostory.runtime.cpp_source import CppSource
    from histostory.runtime.python_source import PythonSource

DEFAULT_LAUNCH_BOUNDS = ASCEND_950.default_launch_bounds
_K = TypeVar("_K", bound="Launchable")


class Source(Protocol):
    """A kernel as it was written, in any language."""

    name: str
    doc: str | None
    wording: Wording  # puts a remedy into its language
    reported: set[KernelWarning]  # the warnings already printed, so that each is printed once
    declared_number_types: dict[str, str]  # by parameter, if the source fixes them

    @property
    def where(self) -> Position: ...

    @property
    def signature(self) -> inspect.Signature: ...

    def prepare(
        self, arguments: Mapping[str, Any], memory: Memory, architecture: Architecture
    ) -> tuple[Compiled, dict[str, Any]]:
        """Returns the program for these arguments, and the values of its inputs by name."""

    def with_probes(self, stops: Stops) -> "Source":
        """Returns a copy that is compiled with the debugger's probes at these stops."""


class Origin(NamedTuple):
    """How `load` made a kernel, so that it can be loaded again with other -D values."""

    kernel: "Launchable"  # as `load` returned it, before any `with_...`
    overrides: Overrides | None
    reload: Callable[[Overrides], "Launchable"]


def report_warnings(
    warnings: Iterable[KernelWarning], profile: Profile, seen: set[KernelWarning]
) -> None:
    """Adds the warnings to the profile, and prints those that are not in `seen` yet."""
    for warning in dict.fromkeys(warnings):
        profile.warnings.append(warning)
        if warning not in seen:
            seen.add(warning)
            print(printable(str(warning)), file=sys.stderr)


@contextmanager
def _debugging(memory: Memory) -> Iterator[None]:
    debugger = supervisor().debugger or Watcher()
    debugger.begin(memory)
    try:
        yield
    finally:
        debugger.end()


class Launchable(ABC):
    """What every kind of kernel shares: `kernel[...](*args)`, and the handling of its faults."""

    _SHAPE: tuple[str, ...]  # the names of what stands in the brackets

    def __init__(self, source: Source) -> None:
        self._probed: ProbedPrograms = {}
        self.source = source
        self.__name__ = source.name
        self.__doc__ = source.doc
        self._dynamic_ub = 0
        self.origin: Origin | None = None  # None unless it is from `load`

    def with_dynamic_ub(self: _K, nbytes: int) -> _K:
        """Returns the same kernel with that much dynamic UB, which is taken from the data cache."""
        if not is_whole_number(nbytes) or nbytes < 0:
            refuse(self.source.where, f"dynamic UB must be a whole number of bytes, not {nbytes!r}")
        other = copy(self)
        other._dynamic_ub = int(nbytes)
        return other

    def with_changes_of(self: _K, changed: _K, loaded: _K) -> _K:
        """Returns a copy with the `with_...` settings that turned `loaded` into `changed`."""
        return self.with_dynamic_ub(changed._dynamic_ub)

    @property
    def launch_bounds(self) -> int | None:
        """The most threads in a block, or None for a kernel that is launched without a block."""
        return None

    def _usage(self) -> str:
        return (
            f"write {self.__name__}[{', '.join(self._SHAPE)}](...), optionally with a Device last"
        )

    def __call__(self, *args: Any, **named: Any) -> Any:
        refuse(self.source.where, "a kernel is launched, not called", self._usage())

    def __getitem__(self, launch: Any) -> Callable[..., Profile]:
        substitute = supervisor().substitute
        kernel: Launchable = substitute(self) if substitute else self
        if kernel is not self:
            return kernel[launch]
        given = list(launch) if isinstance(launch, tuple) else [launch]
        if given and isinstance(given[-1], Device):
            device: Device = given.pop()
        else:
            device = supervisor().device or Device()
        if len(given) != len(self._SHAPE):
            refuse(self.source.where, "wrong launch configuration", self._usage())
        return partial(self._launch, self._geometry(device, *given), device)

    def _geometry(self, device: Device, grid: Any, block: Any = 1) -> Geometry:
        where = self.source.where
        architecture = device.chip.architecture
        if len(self._SHAPE) == 1 and not architecture.has_scalar_unit:
            summary = f"the {architecture.name} has no Scalar unit to run a block-level kernel"
            raise KernelError("compile", summary, where, remedy="write a SIMT kernel")
        return Geometry(
            checked_dims(where, "grid", grid, architecture.most_blocks, architecture.largest_grid),
            checked_dims(
                where, "block", block, architecture.most_threads, architecture.largest_block
            ),
        )

    def _launch(self, geometry: Geometry, device: Device, /, *args: Any, **named: Any) -> Profile:
        reword = self.source.wording.then(device.chip.architecture.wording)

        def run_probed(checks: bool, inspector: Inspector) -> KernelError | None:
            return self._inspect(geometry, device, self._bind(args, named), checks, inspector)

        inspector = supervisor().inspector
        if inspector and not inspector.is_cut_short:
            run_probed(False, inspector)
        try:
            with self._memory(device) as memory, showing_loop_status(), _debugging(memory):
                warnings: list[KernelWarning] = []
                work = self._run(geometry, device, self._bind(args, named), memory, warnings)
                warnings = [each._replace(message=reword(each.message)) for each in warnings]
                if warnings and device.strict:
                    raise KernelError(*warnings[0])
                profile = work.predict(device.chip)
        except KernelError as fault:
            if not isinstance(self, SerialKernel):  # whose faults already have their variables
                rerun = partial(run_probed, device.checks)
                fault.variables = variables_at(fault, rerun, self._probed)
            fault.remedy = reword(fault.remedy)
            if fault.kind != "assert":  # an assertion's message is the user's own text
                fault.summary = device.chip.architecture.wording(fault.summary)
            # The fault names the kernel's line, which the simulator's frames would only bury.
            raise fault.with_traceback(None) from fault.__cause__
        report_warnings(warnings, profile, self.source.reported)
        supervisor().on_launch(profile)
        return profile

    def _inspect(
        self,
        geometry: Geometry,
        device: Device,
        arguments: dict[str, Any],
        checks: bool,
        inspector: Inspector,
    ) -> KernelError | None:
        """Runs a version with probes, undoes all that it has written, and returns its fault.

        So the launch itself is the same whether or not it is being debugged.
        """
        probed = copy(self)
        device = copy(device)
        device.checks = checks
        try:
            if self.source not in inspector.programs:
                inspector.programs[self.source] = self.source.with_probes(inspector.stops)
            probed.source = inspector.programs[self.source]
            with hidden_rerun(), supervised(debugger=inspector), self._memory(device) as memory:
                inspector.begin(memory)
                probed._run(geometry, device, arguments, memory, [])
                memory.undo()
        except EnoughRowsError:
            pass
        except KernelError as fault:
            return fault.with_traceback(None)
        return None

    def _bind(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        source = self.source
        return bind_arguments(source.where, source.name, source.signature, args, named)

    @contextmanager
    def _memory(self, device: Device) -> Iterator[Memory]:
        """Yields a launch's memory, and undoes its writes if it fails or is interrupted."""
        memory = Memory(self.source.where, device.chip.architecture.gm_alignment)
        memory.originals = supervisor().originals
        try:
            with np.errstate(all="ignore"), room_to_recurse(self.source.where):
                yield memory
        except BaseException:
            memory.undo()
            raise

    def has_room(self, block: Any, device: Device, *args: Any) -> bool:
        """Whether one block stays within the core's capacities."""
        try:
            with self._memory(device) as memory:
                geometry = self._geometry(device, 1, block or 1)
                self._reserve(geometry, device, self._bind(args, {}), memory)
        except KernelError as error:
            return not isinstance(error, CapacityError)
        return True

    def _reserve(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> object:
        """Does as much of a launch as it takes to know whether it fits. By default that is all."""
        return self._run(geometry, device, arguments, memory, [])

    @abstractmethod
    def _run(
        self,
        geometry: Geometry,
        device: Device,
        arguments: dict[str, Any],
        memory: Memory,
        warnings: list[KernelWarning],
    ) -> Work: ...


class Kernel(Launchable):
    """A SIMT kernel: `kernel[grid, block](*args)` or `kernel[grid, block, device](*args)`."""

    _SHAPE = "grid", "block"

    def __init__(
        self, source: Source, launch_bounds: int, hints: RegisterHints | None = None
    ) -> None:
        super().__init__(source)
        self._hints = hints or RegisterHints()
        self._bound = self._checked_bound(launch_bounds)
        self._cluster = 1

    def _checked_bound(self, bound: int) -> int:
        most = ASCEND_950.most_threads
        if not is_whole_number(bound) or not 1 <= bound <= most:
            refuse(self.source.where, f"the launch bound must be from 1 to {most}, not {bound!r}")
        return int(bound)

    def _reserve(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> ThreadedLaunch:
        compiled, inputs = self.source.prepare(arguments, memory, device.chip.architecture)
        return ThreadedLaunch(compiled, inputs, geometry, device, self._dynamic_ub)

    def _run(
        self,
        geometry: Geometry,
        device: Device,
        arguments: dict[str, Any],
        memory: Memory,
        warnings: list[KernelWarning],
    ) -> Work:
        source = self.source
        launch = self._reserve(geometry, device, arguments, memory)
        cap = device.chip.architecture.hinted_cap(self._bound, geometry.threads, self._hints)
        registers = launch.compiled.code.need.capped_at(cap, launch.stack_bytes)
        warnings += launch.compiled.warnings
        counts = launch.run(memory, warnings, registers)
        code = launch.compiled.code
        return SimtWork(
            source.name,
            source.where,
            geometry,
            self._bound,
            registers,
            counts,
            unmeasured_lines=sorted(code.unmeasured_lines),
            swap_lines=sorted(code.swap_lines),
            waits=launch.has_waited,
            unrolled=launch.compiled.program.unrolled,
            read_bytes=counts.read_bytes,
            written_bytes=counts.written_bytes,
        )

    @property
    def launch_bounds(self) -> int:
        return self._bound

    def with_launch_bounds(self, launch_bounds: int) -> "Kernel":
        """Returns the same kernel under another launch bound."""
        other = copy(self)
        other._bound = self._checked_bound(launch_bounds)
        if other._bound != self._bound:
            other._hints = self._hints._replace(has_bound=True)
        return other

    def with_changes_of(self, changed: "Kernel", loaded: "Kernel") -> "Kernel":
        other = self.with_dynamic_ub(changed._dynamic_ub)
        if changed._bound != loaded._bound:
            other = other.with_launch_bounds(changed._bound)
        if changed._cluster != loaded._cluster:
            other = other.with_cluster(changed._cluster)
        return other

    def with_cluster(self, blocks: int) -> "Kernel":
        """Returns the same kernel in clusters of so many blocks along x. Only the H100 has them."""
        if not is_whole_number(blocks) or not 1 <= blocks <= H100.largest_cluster:
            summary = f"a cluster has from 1 to {H100.largest_cluster} blocks, not {blocks!r}"
            refuse(self.source.where, summary)
        other = copy(self)
        other._cluster = int(blocks)
        return other

    def _geometry(self, device: Device, grid: Any, block: Any = 1) -> Geometry:
        geometry = super()._geometry(device, grid, block)
        is_bounded = self._hints.has_bound or not device.chip.architecture.heeds_register_hints
        threads = geometry.threads
        if is_bounded and threads > self._bound:
            summary = f"a block of {threads} threads is above the launch bound {self._bound}"
            remedy = f"use a smaller block, or raise the bound (launch_bounds={threads})"
            refuse(self.source.where, summary, self.source.wording(remedy))
        return replace(geometry, cluster=self._cluster)


class BlockKernel(Launchable):
    """Block-level code in C++, with any mix of the pipes' work: `kernel[blocks](*args)`."""

    _SHAPE = ("blocks",)
    source: "CppSource"

    @property
    def starts_threads(self) -> bool:
        return any(isinstance(each, nodes.Threads) for each in nodes.walk(self.source.program.body))

    def _run(
        self,
        geometry: Geometry,
        device: Device,
        arguments: dict[str, Any],
        memory: Memory,
        warnings: list[KernelWarning],
    ) -> Work:
        source = self.source
        compiled = source.compile_block_level(device.chip.architecture)
        inputs = source.inputs(arguments, memory)
        warnings += compiled.warnings
        # A null argument would look like the address 0 of UB, so it rules out integer addresses.
        has_addresses = source.casts_to_ub and all(each is not None for each in arguments.values())

        def run(code: BlockCompiled, memory: Memory, referee: Referee) -> Work:
            build = {"automatic_flags": source.automatic_flags, "cleans_cache": source.cleans_cache}
            launch = new_launch(geometry, device, memory, referee.warnings, **build)
            launch.referee = referee
            blocks = BlockLaunch(code, inputs, geometry, launch, device, self._dynamic_ub)
            with dismantling(blocks.parts):
                return blocks.run(has_addresses)

        def rerun(variant: nodes.Variant, new_warnings: list[KernelWarning]) -> None:
            referee = Referee(new_warnings, True, variant)
            with hidden_rerun():
                run(compiled.variant(variant), memory.snapshot_at_launch(), referee)

        return run(compiled, memory, Referee(warnings, device.checks, None, rerun))


class SerialKernel(Launchable):
    """An `aicore` kernel: `kernel[grid](*args)` or `kernel[grid, device](*args)`."""

    _SHAPE = ("grid",)
    source: "PythonSource"

    def _run(
        self,
        geometry: Geometry,
        device: Device,
        arguments: dict[str, Any],
        memory: Memory,
        warnings: list[KernelWarning],
    ) -> Work:
        source = self.source
        iteration_limit = IterationLimit(device.pass_limit, supervisor().on_long_loop)
        body = source.block_code(arguments, memory, iteration_limit)
        launch = new_launch(
            geometry, device, memory, warnings, automatic_flags=False, is_python=True
        )
        if device.checks:
            memory.set_written_flags(supervisor().written_flags_of, None)
        record, _ = run_cores(
            launch, source.where, lambda core: PythonBlock(core).run(partial(body, core))
        )
        return BlockWork(
            source.name,
            source.where,
            geometry,
            None,
            None,
            record,
            read_bytes=launch.read_bytes,
            written_bytes=launch.written_bytes,
        )
