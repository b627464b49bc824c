"""Kernels as users launch them, on either machine."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, Protocol

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.chips.ascend950 import ASCEND_950
from histostory.errors import CapacityError, KernelError, Position
from histostory.mte.serial import run_blocks
from histostory.runtime.arguments import by_name, dimensions, refuse
from histostory.runtime.compiled import Compiled
from histostory.runtime.device import Device, is_whole
from histostory.runtime.hooks import supervisor
from histostory.runtime.python_source import PythonSource
from histostory.runtime.threaded import ThreadedLaunch
from histostory.simt.lanes import Geometry
from histostory.simt.memory import Memory
from histostory.timing.profile import Profile, Work
from histostory.timing.registers import Registers
from histostory.timing.works import SerialWork, SimtWork

DEFAULT_LAUNCH_BOUNDS = ASCEND_950.default_launch_bounds


class Source(Protocol):
    """A kernel as it was written, in any language."""

    name: str
    doc: str | None

    @property
    def where(self) -> Position: ...

    @property
    def signature(self) -> inspect.Signature: ...

    def prepare(
        self, arguments: Mapping[str, Any], memory: Memory, architecture: Architecture
    ) -> tuple[Compiled, dict[str, Any]]:
        """The program for these arguments, and the values of its inputs by name."""


class Launchable(ABC):
    _SHAPE: tuple[str, ...]
    launch_bounds: int | None = None

    def __init__(self, source: Source) -> None:
        self.source = source
        self.__name__, self.__doc__ = source.name, source.doc

    def _usage(self) -> str:
        return (
            f"write {self.__name__}[{', '.join(self._SHAPE)}](...), optionally with a Device last"
        )

    def __call__(self, *args: Any, **named: Any) -> Any:
        refuse(self.source.where, "a kernel is launched, not called", self._usage())

    def __getitem__(self, launch: Any) -> Callable[..., Profile]:
        given = list(launch) if isinstance(launch, tuple) else [launch]
        device = given.pop() if given and isinstance(given[-1], Device) else Device()
        if len(given) != len(self._SHAPE):
            refuse(self.source.where, "wrong launch configuration", self._usage())
        return partial(self._launch, self._geometry(device, *given), device)

    def _geometry(self, device: Device, grid: Any, block: Any = 1) -> Geometry:
        where, architecture = self.source.where, device.chip.architecture
        return Geometry(
            dimensions(where, "grid", grid, architecture.most_blocks),
            dimensions(where, "block", block, architecture.most_threads),
        )

    def _launch(self, geometry: Geometry, device: Device, /, *args: Any, **named: Any) -> Profile:
        try:
            with self._memory(device) as memory:
                work = self._run(geometry, device, self._by_name(args, named), memory)
                profile = work.predict(device.chip)
        except KernelError as fault:
            # It names the kernel's line. The simulator's own frames would only bury that.
            raise fault.with_traceback(None) from fault.__cause__
        supervisor().launched(profile)
        return profile

    def _by_name(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        return by_name(self.source.where, self.source.name, self.source.signature, args, named)

    @contextmanager
    def _memory(self, device: Device) -> Iterator[Memory]:
        """A launch that fails, or is interrupted, leaves its arrays as they were."""
        memory = Memory(self.source.where, device.chip.architecture.gm_alignment)
        try:
            with np.errstate(all="ignore"):
                yield memory
        except BaseException:
            memory.undo()
            raise

    def has_room(self, block: Any, device: Device, *args: Any) -> bool:
        """Whether one block stays within the core's capacities."""
        try:
            with self._memory(device) as memory:
                self._reserve(
                    self._geometry(device, 1, block or 1), device, self._by_name(args, {}), memory
                )
        except KernelError as error:
            return not isinstance(error, CapacityError)
        return True

    @abstractmethod
    def _reserve(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> object:
        """As much of a launch as it takes to know whether it fits."""

    @abstractmethod
    def _run(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> Work: ...


class Kernel(Launchable):
    """A SIMT kernel: `kernel[grid, block](*args)` or `kernel[grid, block, device](*args)`."""

    _SHAPE = "grid", "block"
    launch_bounds: int

    def __init__(self, source: Source, launch_bounds: int) -> None:
        super().__init__(source)
        self.launch_bounds, self._dynamic_ub = self._bound(launch_bounds), 0

    def _bound(self, given: int) -> int:
        most = ASCEND_950.most_threads
        if not is_whole(given) or not 1 <= given <= most:
            refuse(self.source.where, f"the launch bound must be from 1 to {most}, not {given!r}")
        return int(given)

    def with_launch_bounds(self, launch_bounds: int) -> "Kernel":
        """The same kernel under another bound."""
        other = copy(self)
        other.launch_bounds = self._bound(launch_bounds)
        return other

    def with_dynamic_ub(self, nbytes: int) -> "Kernel":
        """The same kernel with that much dynamic UB, which the data cache then lacks."""
        if not is_whole(nbytes) or nbytes < 0:
            refuse(self.source.where, f"dynamic UB must be a whole number of bytes, not {nbytes!r}")
        other = copy(self)
        other._dynamic_ub = int(nbytes)
        return other

    def _geometry(self, device: Device, grid: Any, block: Any = 1) -> Geometry:
        geometry = super()._geometry(device, grid, block)
        if (threads := geometry.threads) > self.launch_bounds:
            summary = f"a block of {threads} threads is above the launch bound {self.launch_bounds}"
            remedy = f"use a smaller block, or raise the bound (launch_bounds={threads})"
            refuse(self.source.where, summary, remedy)
        return geometry

    def _reserve(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> ThreadedLaunch:
        try:
            compiled, inputs = self.source.prepare(arguments, memory, device.chip.architecture)
            return ThreadedLaunch(compiled, inputs, geometry, device, self._dynamic_ub)
        except RecursionError:
            raise KernelError(
                "compile", "the kernel is nested too deeply", self.source.where
            ) from None

    def _run(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> Work:
        launch, bound = self._reserve(geometry, device, arguments, memory), self.launch_bounds
        cap = device.chip.architecture.register_cap(bound)
        registers = Registers(launch.compiled.code.registers, cap, launch.stack_bytes)
        return SimtWork(
            self.source.name, self.source.where, geometry, bound, registers, launch.run(memory)
        )


class SerialKernel(Launchable):
    """An MTE+Scalar kernel: `kernel[grid](*args)` or `kernel[grid, device](*args)`."""

    _SHAPE = ("grid",)
    source: PythonSource

    def _run(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: Memory
    ) -> Work:
        source = self.source
        values, progress = source.declare(arguments, memory), supervisor().progress
        traces = run_blocks(
            source.function, geometry.blocks, values, device.chip, device.checks, progress
        )
        return SerialWork(source.name, source.where, geometry, None, None, traces)

    _reserve = _run
