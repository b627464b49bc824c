"""Runs the Clang that comes with the `ziglang` package, and reads its errors."""

import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from histostory.errors import missing_extra

# We compile plain C++ for a GPU, whatever the host: `long` has 64 bits, and no toolkit is needed.
# Unlike the driver, `-cc1` reads nothing from the environment, such as CPATH.
_TARGET = """-cc1 -triple nvptx64-nvidia-cuda -target-cpu sm_90 -std=c++17 -fgnuc-version=4.2.1
-nostdsysteminc -nobuiltininc -fno-builtin -fno-rtti -Wno-everything -ferror-limit 0
-fno-caret-diagnostics -fno-spell-checking -fno-diagnostics-show-option""".split()
_EMIT = """-emit-llvm -O0 -disable-llvm-passes -debug-info-kind=standalone -ffp-contract=off
-ffloat16-excess-precision=none -fbfloat16-excess-precision=none -fno-strict-float-cast-overflow
-fmerge-all-constants -fno-threadsafe-statics -fno-use-cxa-atexit -ftemplate-backtrace-limit=0
-fconstexpr-backtrace-limit=0 -fno-diagnostics-use-presumed-location -Werror=vla-cxx-extension
-Wdouble-promotion -x c++-cpp-output""".split()
_DIAGNOSTIC = re.compile(r"^(.*?):(\d+):(\d+): (?:fatal )?(error|warning|note): (.*)", re.MULTILINE)
_LONGEST_OUTPUT = 32 << 20
PREPROCESSING_SECONDS = 10
COMPILING_SECONDS = 30


class Diagnostic(NamedTuple):
    file: str
    line: int
    column: int
    severity: str
    message: str


class ClangResult(NamedTuple):
    """`text` has a character for each byte, so that Clang's columns are indices into it."""

    text: str
    diagnostics: list[Diagnostic]


class ClangGaveUpError(Exception):
    """Clang crashed, or we stopped it. The message completes the sentence "the file ..."."""


@cache
def executable() -> Path:
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise missing_extra("Reading C++", "ziglang==0.17.1", "cpp")
    return Path(spec.origin).with_name("zig")


def preprocess(file: str, flags: Sequence[str]) -> ClangResult:
    # Only with Microsoft's extensions is a macro in `#pragma unroll N` expanded.
    return _run(["-E", "-fms-extensions", "-Wundef", *flags, "-x", "c++", file], "")


def emit_llvm(text: str) -> ClangResult:
    """Compiles preprocessed text. With an error there is no output."""
    return _run([*_EMIT, "-"], text)


def _run(arguments: list[str], text: str) -> ClangResult:
    seconds = COMPILING_SECONDS if text else PREPROCESSING_SECONDS
    command = [str(executable()), "clang", *_TARGET, *arguments, "-o", "-"]
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as errors:
        source.write(text.encode("latin-1"))
        source.seek(0)
        with subprocess.Popen(
            command, stdin=source, stdout=subprocess.PIPE, stderr=errors
        ) as clang:
            assert clang.stdout
            alarm = threading.Timer(seconds, clang.kill)
            alarm.start()
            try:
                output = clang.stdout.read(_LONGEST_OUTPUT)
                if len(output) == _LONGEST_OUTPUT:
                    raise ClangGaveUpError(f"is too large: it expands to {len(output) >> 20} MiB")
                clang.wait()
                has_timed_out = alarm.finished.is_set()
            finally:
                alarm.cancel()
                clang.kill()
        errors.seek(0)
        stderr = errors.read(_LONGEST_OUTPUT).decode("utf-8", "replace").replace("\r\n", "\n")
    if has_timed_out:
        raise ClangGaveUpError(f"takes more than {seconds} s to compile")
    diagnostics = [
        Diagnostic(file, int(line), int(column), severity, message)
        for file, line, column, severity, message in _DIAGNOSTIC.findall(stderr)
    ]
    if clang.returncode not in (0, 1):  # its stack has overflowed
        raise ClangGaveUpError("is nested too deeply, or has too long an expression, for Clang")
    if clang.returncode and all(each.severity != "error" for each in diagnostics):
        raise ClangGaveUpError(f"cannot be compiled: {stderr.strip()[:200]}")
    return ClangResult(output.decode("latin-1").replace("\r\n", "\n"), diagnostics)
