"""Compiles host code with the machine's compiler, and keeps what it builds in a cache."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
_MOST_CACHED = 1000
_SECONDS = 600


class BuildError(Exception):
    """The compiler's first error, and where it is if that is known."""

    def __init__(self, message: str, where: Position | None) -> None:
        super().__init__(message, where)
        self.message = message
        self.where = where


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
    with _cache() as folder:
        executable = folder / _key(command, texts)
        if not _is_kept(executable):
            with _scratch(folder) as scratch:
                sources = [scratch / f"host{number}.cpp" for number in range(len(texts))]
                for source, text in zip(sources, texts):
                    source.write_bytes(text)
                _compile([[*command, *map(str, sources)]], [executable], scratch, meanwhile)
        yield executable


@contextmanager
def linked(
    texts: Sequence[bytes], first: Path, headers: Mapping[Path, bytes], search: Path
) -> Iterator[Path]:
    """The same for many units, which are compiled side by side and kept one by one.

    Each starts with the header `first`, and must change whenever a file that it includes does.
    `headers` are written to a scratch folder, and `search` there is on the search path.
    """
    # What nothing calls is dropped, so it may use functions that nothing defines.
    command = [*compiler(), *_FLAGS, "-ffunction-sections", "-fdata-sections", f"-I{first.parent}"]
    dropping = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"
    own = [each.read_bytes() for each in sorted(first.parent.glob("*.h"))]
    with _cache() as folder:
        objects = {folder / f"{_key(command, [*own, text])}.o": text for text in texts}
        executable = folder / _key(command, [os.fsencode(each.name) for each in objects])
        if not _is_kept(executable):
            with _scratch(folder) as scratch:
                new = [each for each in objects if not _is_kept(each)]
                sources = {Path(f"{each.stem}.cpp"): objects[each] for each in new}
                for name, content in (sources | dict(headers)).items():
                    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / name).write_bytes(content)
                (scratch / search).mkdir(parents=True, exist_ok=True)
                words = [*command, "-c", "-include", str(first), f"-I{scratch / search}"]
                _compile([[*words, str(scratch / each)] for each in sources], new, scratch)
                _compile([[*command, dropping, *map(str, objects)]], [executable], scratch)
        yield executable


def _key(command: Sequence[str], texts: Sequence[bytes]) -> str:
    installed = os.stat(shutil.which(command[0]) or command[0])
    digest = hashlib.sha256(repr((command, installed.st_mtime_ns, installed.st_size)).encode())
    headers = [*sorted(INCLUDE.rglob("*.h")), PRELUDE / "short_vectors.h"]
    for text in *texts, *(each.read_bytes() for each in headers):
        digest.update(hashlib.sha256(text).digest())
    return digest.hexdigest()[:32]


def _is_kept(build: Path) -> bool:
    """If it is, it now counts as used last."""
    with suppress(FileNotFoundError):
        os.utime(build)
    return build.exists()


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        yield Path(scratch)
    _prune(folder)


def _compile(
    commands: Sequence[list[str]],
    outputs: Sequence[Path],
    scratch: Path,
    meanwhile: Callable[[], object] = bool,
) -> None:
    """Runs as many at a time as the machine has cores."""
    environment = dict(os.environ, LC_ALL="C", TMPDIR=str(scratch))
    if commands and Path(commands[0][0]).stem == "zig":
        own = scratch.parent.parent / "zig"
        environment |= {"ZIG_GLOBAL_CACHE_DIR": str(own), "ZIG_LOCAL_CACHE_DIR": str(own)}
        if not own.exists():
            note = "Note: this machine has no C++ compiler, so ziglang's is used. Its first build "
            print(f"{note}makes the standard library, which takes minutes.", file=sys.stderr)
    folders = f"-I{INCLUDE}", "-iquote", str(PRELUDE)  # a user's <types.h> is not the prelude's
    running: deque[tuple[subprocess.Popen[bytes], Path]] = deque()

    def finish_oldest() -> None:
        process, output = running.popleft()
        try:
            process.wait(_SECONDS)
        except subprocess.TimeoutExpired:
            raise BuildError(f"the compiler has not ended after {_SECONDS} s", None) from None
        if process.returncode or not (scratch / output.name).exists():
            log = (scratch / f"{output.name}.log").read_text("utf-8", "surrogateescape")
            raise _first_error(commands[0][0], log, str(scratch))
        (scratch / output.name).replace(output)

    with ExitStack() as stack:
        for command, output in zip(commands, outputs):
            if len(running) == (os.cpu_count() or 1):
                finish_oldest()
            log = stack.enter_context((scratch / f"{output.name}.log").open("wb"))
            words = [*command, *folders, "-o", str(scratch / output.name)]
            process = child(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
            running.append((stack.enter_context(process), output))
        meanwhile()
        while running:
            finish_oldest()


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
