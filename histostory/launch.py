"""Devices and kernels: ties compiling, running and predicting together."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from histostory.arguments import bind, dimensions, is_whole, refuse, typed
from histostory.chip import Chip, load_chip
from histostory.compiler.compile import compile_kernel
from histostory.compiler.registers import Registers, register_cap
from histostory.compiler.source import Function
from histostory.device.executor import Settings
from histostory.device.lanes import Geometry
from histostory.device.memory import GlobalMemory
from histostory.device.pipes import Trace
from histostory.device.serial import run_blocks
from histostory.device.simt import Run
from histostory.errors import CapacityError, InputError, KernelError
from histostory.hooks import Hook
from histostory.limits import MOST_BLOCKS, MOST_THREADS
from histostory.timing.model import predict
from histostory.timing.profile import Profile, Recording, SimtWork

DEFAULT_LAUNCH_BOUNDS = 1024

# Hears of every launch that succeeds.
launched: Hook[Profile] = Hook()


# Keywords that replace those of every new Device.
_overrides: dict[str, Any] = {}


@contextmanager
def overriding(**options: Any) -> Iterator[None]:
    """Impose a command's options on the devices that a user's script makes."""
    _overrides.update({name: value for name, value in options.items() if value is not None})
    try:
        yield
    finally:
        _overrides.clear()


class Device:
    """A simulated Ascend 950PR.

    `chip` is a TOML file whose keys override the built-in ones. `seed` shuffles the order of
    atomics that meet on one address. `checks=False` drops the race and uninitialised-read checks.
    A while loop that runs more than `max_passes` times is a hang.
    """

    def __init__(
        self,
        *,
        chip: str | os.PathLike[str] | None = None,
        cores: int | None = None,
        seed: int = 0,
        checks: bool = True,
        max_passes: int = 1_000_000,
    ) -> None:
        for name, value, least in ("seed", seed, 0), ("max_passes", max_passes, 1):
            if not is_whole(value) or value < least:
                raise InputError(f"`{name}` must be a whole number from {least}, not {value!r}")
        self._chip = load_chip(_overrides.get("chip", chip), _overrides.get("cores", cores))
        checks = _overrides.get("checks", checks)
        self._settings = Settings(int(seed), bool(checks), int(max_passes))

    @property
    def cores(self) -> int:
        return self._chip.cores


def chip_of(device: Device) -> Chip:
    """For this package. A chip's fitted constants are not part of the API."""
    return device._chip


class _Launchable(ABC):
    _SHAPE: tuple[str, ...]

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = Function(function)
        self.__name__, self.__doc__ = function.__name__, function.__doc__

    def _usage(self) -> str:
        return f"{self.__name__}[{', '.join(self._SHAPE)}](...), optionally with a Device last"

    def __call__(self, *args: Any, **named: Any) -> Any:
        refuse(self._function, "a kernel is launched, not called", f"write {self._usage()}")

    def __getitem__(self, launch: Any) -> Callable[..., Profile]:
        given = list(launch) if isinstance(launch, tuple) else [launch]
        device = given.pop() if given and isinstance(given[-1], Device) else Device()
        if len(given) != len(self._SHAPE):
            refuse(self._function, "wrong launch configuration", f"write {self._usage()}")
        return partial(self._launch, self._geometry(*given), device)

    def _geometry(self, grid: Any, block: Any = 1) -> Geometry:
        return Geometry(
            dimensions(self._function, "grid", grid, MOST_BLOCKS),
            dimensions(self._function, "block", block, MOST_THREADS),
        )

    def _launch(self, geometry: Geometry, device: Device, /, *args: Any, **named: Any) -> Profile:
        function = self._function
        try:
            with _memory(function) as memory:
                work = self._run(geometry, device, bind(function, args, named, memory), memory)
                recording = Recording(function.name, function.where, geometry, work)
                profile = predict(recording, device._chip)
        except KernelError as fault:
            # It names the kernel's line. The simulator's own frames would only bury that.
            raise fault.with_traceback(None) from fault.__cause__
        launched(profile)
        return profile

    @abstractmethod
    def _run(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: GlobalMemory
    ) -> SimtWork | list[Trace]: ...


@contextmanager
def _memory(function: Function) -> Iterator[GlobalMemory]:
    """A launch that fails, or is interrupted, leaves its arrays as they were."""
    memory = GlobalMemory(function.where)
    try:
        with np.errstate(all="ignore"):
            yield memory
    except BaseException:
        memory.undo()
        raise


def function_of(kernel: _Launchable) -> Function:
    """For this package."""
    return kernel._function


class Kernel(_Launchable):
    """A SIMT kernel: `kernel[grid, block](*args)` or `kernel[grid, block, device](*args)`."""

    _SHAPE = "grid", "block"

    def __init__(self, function: Callable[..., Any], launch_bounds: int) -> None:
        super().__init__(function)
        if not is_whole(launch_bounds) or not 1 <= launch_bounds <= MOST_THREADS:
            summary = f"the launch bound must be from 1 to {MOST_THREADS}, not {launch_bounds!r}"
            refuse(self._function, summary)
        self.launch_bounds = int(launch_bounds)

    def with_launch_bounds(self, launch_bounds: int) -> "Kernel":
        """The same kernel under another bound."""
        other = Kernel(self._function.python, launch_bounds)
        other._function = self._function  # the file may have changed since
        return other

    def _geometry(self, grid: Any, block: Any = 1) -> Geometry:
        geometry = super()._geometry(grid, block)
        if (threads := geometry.threads) > self.launch_bounds:
            summary = f"a block of {threads} threads is above the launch bound {self.launch_bounds}"
            remedy = f"use a smaller block, or raise the bound (launch_bounds={threads})"
            refuse(self._function, summary, remedy)
        return geometry

    def _prepare(self, geometry: Geometry, device: Device, arguments: dict[str, Any]) -> Run:
        given = {name: typed(self._function, name, value) for name, value in arguments.items()}
        compiled = compile_kernel(self._function, {name: pair[0] for name, pair in given.items()})
        values = {name: pair[1] for name, pair in given.items()}
        return Run(compiled, geometry, values, device._chip, device._settings)

    def _run(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: GlobalMemory
    ) -> SimtWork:
        run = self._prepare(geometry, device, arguments)
        registers = Registers(run.compiled.registers, register_cap(self.launch_bounds))
        return SimtWork(run.execute(memory.sectors), self.launch_bounds, registers)


class SerialKernel(_Launchable):
    """An MTE+Scalar kernel: `kernel[grid](*args)` or `kernel[grid, device](*args)`."""

    _SHAPE = ("grid",)

    def _run(
        self, geometry: Geometry, device: Device, arguments: dict[str, Any], memory: GlobalMemory
    ) -> list[Trace]:
        checks = device._settings.checks
        return run_blocks(self._function, geometry.blocks, arguments, device._chip, checks)


def has_room(kernel: Kernel | SerialKernel, block: Any, device: Device, *args: Any) -> bool:
    """Whether one block stays within the core's capacities. Only plain Python must run to tell."""
    try:
        with _memory(kernel._function) as memory:
            arguments = bind(kernel._function, args, {}, memory)
            if isinstance(kernel, Kernel):
                kernel._prepare(kernel._geometry(1, block), device, arguments)
            else:
                kernel._run(kernel._geometry(1), device, arguments, memory)
    except KernelError as error:
        return not isinstance(error, CapacityError)
    return True
