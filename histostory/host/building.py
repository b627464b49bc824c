"""Compiles host code with the machine's compiler, and keeps what it builds in a cache."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from histostory.errors import InputError, Position, printable
from histostory.frontends.cpp import clang
from histostory.frontends.cpp.source import PRELUDE
from histostory.host.process import child

INCLUDE = Path(__file__).with_name("include")
# Without contraction a host's reference gives the same floats on every machine.
_FLAGS = "-std=gnu++17 -w -pthread -ffp-contract=off -fno-strict-aliasing".split()
_ERROR = re.compile(r"^(.*?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)", re.MULTILINE)
_UNDEFINED = re.compile(r"undefined (?:reference to [`'](.*)'|symbol: (.*))")
_MOST_CACHED, _SECONDS = 200, 600


class BuildError(Exception):
    """The compiler's first error, and where it is if that is known."""

    def __init__(self, message: str, where: Position | None) -> None:
        super().__init__(message, where)
        self.message, self.where = message, where


def compiler() -> list[str]:
    if named := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(named[0]):
            raise InputError(f"$CXX is `{shlex.join(named)}`, which is no program that can be run")
        return named
    found = next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None)
    return [found] if found else [str(clang.executable()), "c++", "-fno-sanitize=undefined"]


@contextmanager
def _cache() -> Iterator[Path]:
    """The user's own, or a temporary one if that cannot be written."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(home, "histostory", "builds").absolute()
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        yield folder
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, "builds")


@contextmanager
def built(
    texts: Sequence[bytes], flags: Sequence[str] = (), meanwhile: Callable[[], object] = bool
) -> Iterator[Path]:
    """The executable from these translation units, which may include only ours and the system's.

    `meanwhile` is called while the compiler is at work.
    """
    command = [*compiler(), *_FLAGS, *flags]
    installed = os.stat(shutil.which(command[0]) or command[0])
    digest = hashlib.sha256(repr((command, installed.st_mtime_ns, installed.st_size)).encode())
    headers = [*sorted(INCLUDE.rglob("*.h")), PRELUDE / "short_vectors.h"]
    for text in *texts, *(each.read_bytes() for each in headers):
        digest.update(hashlib.sha256(text).digest())
    with _cache() as folder:
        executable = folder / digest.hexdigest()[:32]
        if executable.exists():
            executable.touch()
        else:
            folder.mkdir(exist_ok=True)
            _compile(command, texts, executable, meanwhile)
            _prune(folder)
        yield executable


def _compile(
    command: list[str], texts: Sequence[bytes], executable: Path, meanwhile: Callable[[], object]
) -> None:
    environment, own = dict(os.environ, LC_ALL="C"), executable.parent.parent / "zig"
    if Path(command[0]).stem == "zig":
        environment |= {"ZIG_GLOBAL_CACHE_DIR": str(own), "ZIG_LOCAL_CACHE_DIR": str(own)}
        if not own.exists():
            note = "Note: this machine has no C++ compiler, so ziglang's is used. Its first build "
            print(f"{note}makes the standard library, which takes minutes.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix=".", dir=executable.parent) as scratch:
        sources = [Path(scratch, f"host{number}.cpp") for number in range(len(texts))]
        for source, text in zip(sources, texts):
            source.write_bytes(text)
        output, log = Path(scratch, "program"), Path(scratch, "log")
        folders = f"-I{INCLUDE}", "-iquote", str(PRELUDE)  # a user's <types.h> is not the prelude's
        words = [*command, *folders, *map(str, sources), "-o", str(output)]
        options = {"stdin": subprocess.DEVNULL, "env": environment | {"TMPDIR": scratch}}
        with log.open("wb") as said, child(words, stdout=said, stderr=said, **options) as process:
            meanwhile()
            try:
                process.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                raise BuildError(f"the compiler has not ended after {_SECONDS} s", None) from None
        if process.returncode or not output.exists():
            raise _first_error(command[0], log.read_text("utf-8", "surrogateescape"), scratch)
        output.replace(executable)


def _first_error(compiler: str, log: str, scratch: str) -> BuildError:
    if found := _ERROR.search(log):
        # An error inside a header's template stands at the user's line that needs it.
        places = [(found[1], found[2]), *re.findall(r"(?m)^(.*?):(\d+):\d+: +(?:note|requ)", log)]
        foreign = "/usr/", str(INCLUDE.parent.parent), scratch, str(Path(compiler).parent) + "/lib"
        own = (each for each in places if not each[0].startswith(foreign))
        file, line = next(own, places[0])
        return BuildError(found[3], Position.at(file, int(line)))
    if found := _UNDEFINED.search(log):
        return BuildError(
            f"`{found[1] or found[2]}` is used, and none of the files defines it", None
        )
    last = printable(log.strip()[-400:]) or "it says nothing"
    return BuildError(f"`{compiler}` has made no program: {last}", None)


def _prune(folder: Path) -> None:
    """The builds that were used last stay."""
    with suppress(OSError):  # another process may be pruning too
        builds = [each for each in folder.iterdir() if each.is_file()]
        for each in sorted(builds, key=lambda each: each.stat().st_mtime)[:-_MOST_CACHED]:
            each.unlink()
