"""A whole program: builds its host side, runs it, and serves its calls until it ends."""

import inspect
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from histostory.errors import InputError, KernelError, KernelWarning, Position, printable
from histostory.frontends.cpp.causes import lacking_part
from histostory.host.acl import Runtime
from histostory.host.building import INCLUDE, BuildError, built
from histostory.host.host_side import HostSide, KernelStub
from histostory.host.launching import Launcher
from histostory.host.process import DEFAULT_TIMEOUT, BadPointerError, HostCall, HostProcess
from histostory.runtime.device import Device

_UNKNOWN = re.compile(
    r"not declared|undeclared|not name a type|unknown type|not been declared|member"
)
_RUNTIMES = re.compile(r"acl[A-Za-z]\w+|ACL_\w+|cuda[A-Z]\w+|rt[A-Z]\w+")
_TILING_MACROS = "BEGIN_TILING_DATA_DEF", "REGISTER_TILING_DATA_CLASS"
_GENERAL_PROTECTION = 0x80  # Linux's code for an address that no process can have


class ProgramResult(NamedTuple):
    failure: KernelError | str | None  # words, if the program itself has failed
    kernel: str | None  # whose launch the failure has ended
    warnings: list[KernelWarning]  # about its use of the runtime


class HostProgram:
    def __init__(
        self, paths: Sequence[Path], defines: Mapping[str, str], include: Sequence[Path]
    ) -> None:
        self._paths = paths
        self._name = paths[0].name
        stubs: list[KernelStub] = []
        self._sides = [HostSide(each, defines, include, stubs) for each in paths]
        self._launcher = Launcher(paths, defines, include, stubs)
        self._warnings: list[KernelWarning] = []
        self._sources = {name: side.source for side in self._sides for name in side.source.files}
        if not any(each.has_main for each in self._sides):
            source = self._sides[0].source
            notes = [f"{at.place}: {message}" for message, at in source.unset_macros[:1]]
            remedy = "name all of the program's files; to check a kernel alone, write an Operator"
            raise InputError("\n  ".join([f"{self._name} has no main(): {remedy}", *notes]))

    def _texts(self) -> list[bytes]:
        """What one file reaches by name, the others keep too."""
        roots = {"main"}.union(*(each.variables for each in self._sides))
        while len(self._sides) > 1:
            reached = roots.union(*(each.names_reached(roots) for each in self._sides))
            if reached == roots:
                break
            roots = reached
        return [each.text(roots) for each in self._sides]

    def run(
        self, arguments: Sequence[str], device: Device, timeout: float = DEFAULT_TIMEOUT
    ) -> ProgramResult:
        """Raises an `InputError` if it cannot be built, be it the host side or a kernel."""
        try:
            with (
                built(self._texts(), ["-O1"], self._launcher.prepare) as executable,
                tempfile.TemporaryDirectory() as scratch,
            ):
                # To the program it seems that its executable is in the working folder.
                seeming, link = Path(self._paths[0].stem).absolute(), Path(scratch, "self")
                link.symlink_to(seeming)
                sys.stdout.flush()
                command, variables = [str(seeming), *arguments], {"HISTOSTORY_SELF": str(link)}
                with HostProcess.started(command, variables, executable=executable) as process:
                    failure = self._serve(process, device, timeout)
        except BuildError as error:
            raise self._build_failure(error) from None
        return ProgramResult(failure, self._launcher.running, self._warnings)

    def _build_failure(self, error: BuildError) -> InputError:
        where = error.where and self._position(error.where.file, error.where.line)
        names = (
            re.findall(r"'(?:\w+::)*(\w+)'", error.message)
            if _UNKNOWN.search(error.message)
            else []
        )
        # A name of the vendor's that is not there may also look like a mistake in the grammar.
        names = names or [e for e in re.findall(r"\w+", where.text if where else "") if _lacks(e)]
        summary = f"the host side does not build: {error.message}"
        notes = [note for side in self._sides for note in side.missing_headers]
        if names and _RUNTIMES.fullmatch(names[0]):
            summary = f"`{names[0]}` is not supported: our stand-in for the runtime lacks it"
            notes = []
        elif names and names[0] in _TILING_MACROS:
            summary = (
                f"`{names[0]}` is not supported in a program: write the tiling as a plain struct"
            )
            notes = []
        elif names and (part := lacking_part(names[0])):
            summary = f"`{names[0]}` is not supported in host code: it belongs to {part}"
            notes = []
        return InputError("\n  ".join([summary, *[str(where)] * bool(where), *notes]))

    def _position(self, file: str, line: int) -> Position:
        source = self._sources.get(file)
        return source.line(file, line) if source else Position.at(file, line)

    def _warn(self, device: Device, warning: KernelWarning) -> None:
        if warning.kind == "note":
            text = f"Note: {warning.message}\n  {warning.where}"
        elif device.strict:
            raise KernelError(*warning)
        else:
            text = str(warning)
        if warning not in self._warnings:
            self._warnings.append(warning)
            print(printable(text), file=sys.stderr)

    def _serve(
        self, process: HostProcess, device: Device, timeout: float
    ) -> KernelError | str | None:
        start = self._sides[0].source.start
        warn = partial(self._warn, device)
        runtime = Runtime(process, device, start, warn)
        crash = ""
        try:
            while call := process.next_call(timeout):
                if call.name == "crashed":
                    crash = _explained(runtime, *call.numbers[:3])
                    process.answer(0)
                else:
                    process.answer(self._answer(runtime, call))
            if not (ending := process.ending):
                for warning in runtime.leaks():
                    warn(warning)
                return None
        except KernelError as fault:
            if fault.kind == "compile":
                raise InputError(str(fault)) from None
            return fault
        except BadPointerError:
            summary = "this call is given a pointer to memory that the host does not have"
            return KernelError(
                "bounds", summary, runtime.where, remedy="check the pointer and the size"
            )
        except TimeoutError:
            summary = f"the host code has run for {timeout:g} s without a call of the runtime"
            notes = [f"its last call was at {runtime.where}"] * (runtime.where is not start)
            return KernelError("hang", summary, None, notes, "if it does end, raise --timeout")
        if "crashed" in ending and runtime.where is not start:
            crash += f"\n  its last call of the runtime was at {runtime.where}"
        return f"{self._name} {ending}{crash}"

    def _answer(self, runtime: Runtime, call: HostCall) -> int:
        if call.file:
            runtime.where = self._position(call.file, call.line)
        method: Callable[..., int] = partial(self._launcher.launch, runtime)
        if call.name != "launch":
            method = getattr(runtime, call.name)
        answer = method(*call.numbers[: len(inspect.signature(method).parameters)])
        sys.stdout.flush()  # what a kernel has printed comes before the host's next line
        return answer


def _lacks(word: str) -> bool:
    if _RUNTIMES.fullmatch(word):
        return word not in re.findall(r"\w+", (INCLUDE / "acl.h").read_text("utf-8"))
    return word in _TILING_MACROS


def _explained(runtime: Runtime, number: int, address: int, code: int) -> str:
    """More words on a crash. It raises a fault instead if the memory is the runtime's."""
    runtime.pinned.explain_crash(address)
    if number == signal.SIGSEGV and (code == _GENERAL_PROTECTION or runtime.heap.find(address)):
        return ": it has followed a pointer that is not the host's, such as one from aclrtMalloc"
    return ": it has followed a null pointer" if 0 <= address < 4096 else ""
