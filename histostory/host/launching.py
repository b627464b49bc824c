"""Runs the launches that a host program asks for."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from histostory.errors import InputError, KernelError
from histostory.frontends.cpp.unit import TranslationUnit
from histostory.host.acl import Runtime
from histostory.host.heap import HeapBlock
from histostory.host.host_side import KernelStub
from histostory.host.streams import HeapFootprint, StreamTask
from histostory.ir.types import Type
from histostory.runtime.cpp_arguments import PackedArgument
from histostory.runtime.hooks import supervised, supervisor
from histostory.runtime.kernels import BlockKernel, Kernel
from histostory.runtime.loading import load_from
from histostory.simt.memory import Memory

if TYPE_CHECKING:
    from histostory.runtime.cpp_source import CppSource

_SETTINGS = struct.Struct("12q")  # the four values in <<<...>>>, each as x, y and z
_ARGUMENT = struct.Struct("2q")  # an argument's address and size


class Launcher:
    """Loads each of a program's kernels when it is first needed, and launches it on the heap."""

    def __init__(
        self,
        paths: Sequence[Path],
        defines: Mapping[str, str],
        include: Sequence[Path],
        stubs: Sequence[KernelStub],
    ) -> None:
        self._paths = paths
        self._defines = defines
        self._include = include
        self._stubs = stubs
        self._kernels: dict[str, Kernel | BlockKernel] = {}
        self.running: str | None = None  # the name of the kernel whose launch has not ended

    @cached_property
    def _units(self) -> list[TranslationUnit]:
        return [TranslationUnit(each, self._defines, self._include) for each in self._paths]

    def prepare(self) -> None:
        """Parses the files, and loads a lone kernel, ahead of time.

        A fault waits for the launch.
        """
        with suppress(KernelError):
            if self._units and len(self._stubs) == 1 and not self._stubs[0].template_parameters:
                self._kernel(self._stubs[0].name)

    def _kernel(self, instance: str) -> Kernel | BlockKernel:
        if instance not in self._kernels:
            self._kernels[instance] = load_from(self._units, instance)
        return self._kernels[instance]

    def launch(
        self,
        runtime: Runtime,
        stub: int,
        signature_at: int,
        signature_length: int,
        settings_at: int,
        arguments_at: int,
        argument_count: int,
    ) -> int:
        """Serves `__hs::launch` in include/acl.h. Each `..._at` is an address in the program."""
        process = runtime.process
        self.running = self._stubs[stub].name.rpartition("::")[2]
        if not settings_at:
            runtime.fail("launch", f"the kernel `{self.running}` is called without <<<...>>>")
        signature = process.read(signature_at, signature_length).decode("utf-8", "replace")
        kernel = self._kernel(self._stubs[stub].instance(signature))
        numbers = _SETTINGS.unpack(process.read(settings_at, _SETTINGS.size))
        settings = [numbers[start : start + 3] for start in range(0, len(numbers), 3)]
        # They are the grid, the block if it is a SIMT kernel, the dynamic UB and the stream.
        sizes = 2 if isinstance(kernel, Kernel) else 1
        shape = [_int_if_1d(each) for each in settings[:sizes]]
        dynamic_ub = settings[sizes][0]
        stream = runtime.stream(settings[sizes + 1][0])
        spans = _ARGUMENT.iter_unpack(process.read(arguments_at, _ARGUMENT.size * argument_count))
        arguments = self._arguments(runtime, kernel, [process.read(*each) for each in spans])
        # Each byte is tracked only if the program has two or more streams besides the default.
        footprint = HeapFootprint(runtime.heap, is_exact=len(runtime.streams.all) > 2)
        watchers = list(supervisor().watchers)
        if runtime.device.checks:
            watchers.append(footprint)
        try:
            with supervised(watchers=watchers):
                profile = kernel.with_dynamic_ub(dynamic_ub)[(*shape, runtime.device)](*arguments)
        except KernelError as fault:
            fault.notes.append(f"launched at {runtime.where}")
            raise
        finally:
            runtime.heap.buffers = {}
        task = StreamTask(f"the launch of `{self.running}`", runtime.where, footprint.uses)
        runtime.streams.add(task, stream)
        stream.time_us += profile.task_duration_us
        self.running = None
        return 0

    def _arguments(
        self, runtime: Runtime, kernel: Kernel | BlockKernel, given: list[bytes]
    ) -> list[PackedArgument]:
        """Checks the arguments' sizes and pointers, and names the allocations after parameters."""
        heap = runtime.heap
        parameters = cast("CppSource", kernel.source).lowered.parameters
        if [each.type.size for each in parameters] != list(map(len, given)):
            summary = f"the arguments of `{self.running}` have other sizes on the host than on the "
            raise InputError(f"{summary}device; check any `#if` in their types\n  {runtime.where}")
        views: dict[HeapBlock, tuple[str, Type | None]] = {}
        for parameter, data in zip(parameters, given):
            for part, pointer in parameter.pointers_in(data):
                if allocation := heap.find(pointer):
                    use = f"the parameter `{part.name}` is given"
                    heap.require_live(allocation, use, runtime.where)
                    # An index in a message counts from the allocation's start. So the parameter's
                    # name fits only if it points there, and no other points into the allocation.
                    is_whole = pointer == allocation.base and allocation not in views
                    name = part.name if is_whole else allocation.name
                    views[allocation] = name, part.pointee
                elif pointer and part is parameter:  # one in a struct may never have been set
                    summary = f"the parameter `{part.name}` is given a pointer to the host's memory"
                    remedy = "allocate it with aclrtMalloc, and copy it there"
                    runtime.fail("bounds", summary, remedy)

        def place(memory: Memory) -> None:
            heap.place(memory, views)
            if not runtime.device.checks:
                for buffer in heap.buffers:
                    buffer.written = None

        return [PackedArgument(data, place) for data in given]


def _int_if_1d(size: tuple[int, ...]) -> int | tuple[int, ...]:
    return size[0] if size[1:] == (1, 1) else size
