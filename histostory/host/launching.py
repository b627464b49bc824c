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
from histostory.runtime.cpp_arguments import Packed
from histostory.runtime.hooks import supervised, supervisor
from histostory.runtime.kernels import BlockKernel, Kernel
from histostory.runtime.loading import load_from
from histostory.simt.memory import Memory

if TYPE_CHECKING:
    from histostory.runtime.cpp_source import CppSource

_SETTINGS = struct.Struct("12q")


class Launcher:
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
        """Does ahead of time what a launch is likely to need. A fault waits for that launch."""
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
        text: int,
        length: int,
        given: int,
        places: int,
        count: int,
    ) -> int:
        """The numbers are those of `__hs::launch` in include/acl.h."""
        process = runtime.process
        self.running = self._stubs[stub].name.rpartition("::")[2]
        if not given:
            runtime.fail("launch", f"the kernel `{self.running}` is called without <<<...>>>")
        signature = process.read(text, length).decode("utf-8", "replace")
        kernel = self._kernel(self._stubs[stub].instance(signature))
        numbers = _SETTINGS.unpack(process.read(given, _SETTINGS.size))
        shapes = 2 if isinstance(kernel, Kernel) else 1
        shape = [_trimmed(numbers[3 * n : 3 * n + 3]) for n in range(shapes)]
        dynamic_ub = numbers[3 * shapes]
        stream = runtime.stream(numbers[3 * shapes + 3])
        spans = struct.iter_unpack("2q", process.read(places, 16 * count))
        arguments = self._arguments(runtime, kernel, [process.read(*each) for each in spans])
        touched = HeapFootprint(runtime.heap, is_exact=len(runtime.streams.all) > 2)
        watchers = [*supervisor().watchers, *[touched] * runtime.device.checks]
        try:
            with supervised(watchers=watchers):
                profile = kernel.with_dynamic_ub(dynamic_ub)[(*shape, runtime.device)](*arguments)
        except KernelError as fault:
            fault.notes.append(f"launched at {runtime.where}")
            raise
        finally:
            runtime.heap.buffers = {}
        runtime.streams.add(
            StreamTask(f"the launch of `{self.running}`", runtime.where, touched.uses), stream
        )
        stream.time_us += profile.task_duration_us
        self.running = None
        return 0

    def _arguments(
        self, runtime: Runtime, kernel: Kernel | BlockKernel, given: list[bytes]
    ) -> list[Packed]:
        heap = runtime.heap
        parameters = cast("CppSource", kernel.source).lowered.parameters
        if [each.type.size for each in parameters] != list(map(len, given)):
            summary = f"the arguments of `{self.running}` have other sizes on the host than on the "
            raise InputError(f"{summary}device; check any `#if` in their types\n  {runtime.where}")
        views: dict[HeapBlock, tuple[str, Type | None]] = {}
        for parameter, data in zip(parameters, given):
            for part, pointer in parameter.pointers_in(data):
                if allocation := heap.find(pointer):
                    heap.require_live(
                        allocation, f"the parameter `{part.name}` is given", runtime.where
                    )
                    # An index in a message counts from the allocation's start, so it needs that
                    # name.
                    is_whole = pointer == allocation.base and allocation not in views
                    views[allocation] = part.name if is_whole else allocation.name, part.pointee
                elif pointer and part is parameter:  # one in a struct may never have been set
                    summary = f"the parameter `{part.name}` is given a pointer to the host's memory"
                    runtime.fail(
                        "bounds", summary, "allocate it with aclrtMalloc, and copy it there"
                    )

        def place(memory: Memory) -> None:
            heap.place(memory, views)
            for buffer in () if runtime.device.checks else heap.buffers:
                buffer.written = None

        return [Packed(data, place) for data in given]


def _trimmed(size: tuple[int, ...]) -> int | tuple[int, ...]:
    return size[0] if size[1:] == (1, 1) else size
