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
from histostory.frontends.cpp.causes import unsupported_api_of
from histostory.host.acl import Runtime
from histostory.host.building import INCLUDE, BuildError, built_executable
from histostory.host.host_side import HostSide, KernelStub
from histostory.host.launching import Launcher
from histostory.host.process import DEFAULT_TIMEOUT, BadPointerError, HostCall, HostProcess
from histostory.runtime.device import Device

# How GCC and Clang say that they do not know a name.
_UNKNOWN = re.compile(
    r"not declared|undeclared|not name a type|unknown type|not been declared|member"
)
_RUNTIME_NAME = re.compile(r"acl[A-Za-z]\w+|ACL_\w+|cuda[A-Z]\w+|rt[A-Z]\w+")
_TILING_MACROS = "BEGIN_TILING_DATA_DEF", "REGISTER_TILING_DATA_CLASS"
_GENERAL_PROTECTION = 0x80  # Linux's code for an address that no process can have
_NULL_PAGE = 4096  # an address below this comes from a null pointer


class ProgramResult(NamedTuple):
    failure: KernelError | str | None  # text, if the program has crashed or returned an error
    kernel: str | None  # the kernel that was running at the failure
    warnings: list[KernelWarning]  # about the program's use of the runtime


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
        """Returns each file's host code. A name that one file reaches stays in all the others."""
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
                built_executable(self._texts(), ["-O1"], self._launcher.prepare) as executable,
                tempfile.TemporaryDirectory() as scratch,
            ):
                # To the program it seems that its executable is in the working folder.
                apparent_path = Path(self._paths[0].stem).absolute()
                link = Path(scratch, "self")  # it stands in for /proc/self/exe
                link.symlink_to(apparent_path)
                sys.stdout.flush()
                command = [str(apparent_path), *arguments]
                variables = {"HISTOSTORY_SELF": str(link)}
                with HostProcess.started(command, variables, executable=executable) as process:
                    failure = self._serve(process, device, timeout)
        except BuildError as error:
            raise self._build_failure(error) from None
        return ProgramResult(failure, self._launcher.running, self._warnings)

    def _build_failure(self, error: BuildError) -> InputError:
        where = error.where and self._position(error.where.file, error.where.line)
        name = _unknown_name(error.message, where.text if where else "")
        unsupported = _why_unsupported(name) if name else None
        lines = [unsupported or f"the host side does not build: {error.message}"]
        if where:
            lines.append(str(where))
        if not unsupported:
            lines += [note for side in self._sides for note in side.missing_headers]
        return InputError("\n  ".join(lines))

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
        """Answers the program's calls until it ends. Returns its failure, if it has one."""
        start = self._sides[0].source.start
        warn = partial(self._warn, device)
        runtime = Runtime(process, device, start, warn)
        crash = ""
        try:
            while call := process.next_call(timeout):
                if call.name == "crashed":
                    crash = _explain_crash(runtime, *call.numbers[:3])
                    process.answer(0)
                else:
                    process.answer(self._answer(runtime, call))
            ending = process.exit_failure
            if not ending:
                for warning in runtime.exit_warnings():
                    warn(warning)
                return None
        except KernelError as fault:
            if fault.kind == "compile":
                raise InputError(str(fault)) from None
            return fault
        except BadPointerError:
            summary = "this call is given a pointer to memory that the host does not have"
            remedy = "check the pointer and the size"
            return KernelError("bounds", summary, runtime.where, remedy=remedy)
        except TimeoutError:
            summary = f"the host code has run for {timeout:g} s without a call of the runtime"
            notes = [] if runtime.where is start else [f"its last call was at {runtime.where}"]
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
        count = len(inspect.signature(method).parameters)  # a call is padded with zeros
        answer = method(*call.numbers[:count])
        sys.stdout.flush()  # what a kernel has printed comes before the host's next line
        return answer


def _unknown_name(message: str, line: str) -> str | None:
    """Returns the name that a compiler's error in this line is about, if it is an unknown one."""
    quoted = re.search(r"'(?:\w+::)*(\w+)'", message)
    if quoted and _UNKNOWN.search(message):
        return quoted[1]
    # A name of the vendor's that we lack may also show up as a syntax error.
    return next(filter(_is_missing_vendor_name, re.findall(r"\w+", line)), None)


def _why_unsupported(name: str) -> str | None:
    if _RUNTIME_NAME.fullmatch(name):
        return f"`{name}` is not supported: our stand-in for the runtime lacks it"
    if name in _TILING_MACROS:
        return f"`{name}` is not supported in a program: write the tiling as a plain struct"
    if part := unsupported_api_of(name):
        return f"`{name}` is not supported in host code: it belongs to {part}"
    return None


def _is_missing_vendor_name(word: str) -> bool:
    if _RUNTIME_NAME.fullmatch(word):
        return word not in re.findall(r"\w+", (INCLUDE / "acl.h").read_text("utf-8"))
    return word in _TILING_MACROS


def _explain_crash(runtime: Runtime, number: int, address: int, code: int) -> str:
    """Returns the likely cause of a crash by signal `number`.

    In pinned memory it raises a fault.
    """
    runtime.pinned.explain_crash(address)
    if number == signal.SIGSEGV and (code == _GENERAL_PROTECTION or runtime.heap.find(address)):
        return ": it has followed a pointer that is not the host's, such as one from aclrtMalloc"
    return ": it has followed a null pointer" if 0 <= address < _NULL_PAGE else ""
