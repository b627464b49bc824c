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
from histostory.host.process import child_process

INCLUDE = Path(__file__).with_name("include")
# Without contraction a host's reference gives the same floats on every machine.
_FLAGS = "-std=gnu++17 -w -pthread -ffp-contract=off -fno-strict-aliasing".split()
_ERROR = re.compile(r"^(.*?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)", re.MULTILINE)
_NOTE = re.compile(r"^(.*?):(\d+):\d+: +(?:note|requ)", re.MULTILINE)  # or "required from"
_UNDEFINED = re.compile(r"undefined (?:reference to [`'](.*)'|symbol: (.*))")
_MOST_CACHED = 1000
_TIMEOUT_SECONDS = 600


class BuildError(Exception):
    """The compiler's first error, and where it is if that is known."""

    def __init__(self, message: str, where: Position | None) -> None:
        super().__init__(message, where)
        self.message = message
        self.where = where


def compiler() -> list[str]:
    """Returns the compiler's command: $CXX, or else the machine's own, or else ziglang's."""
    if named := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(named[0]):
            raise InputError(f"$CXX is `{shlex.join(named)}`, which is no program that can be run")
        return named
    for name in "c++", "g++", "clang++":
        if path := shutil.which(name):
            return [path]
    return [str(clang.executable()), "c++", "-fno-sanitize=undefined"]


@contextmanager
def _cache_folder() -> Iterator[Path]:
    """Yields the user's cache folder, or a temporary one if that cannot be written."""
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
def built_executable(
    texts: Sequence[bytes], flags: Sequence[str] = (), meanwhile: Callable[[], object] = bool
) -> Iterator[Path]:
    """Yields the executable of these translation units, from the cache if it is there.

    They may include only our headers and the system's, since the cache's key covers no others.
    `meanwhile` is called while the compiler is at work.
    """
    command = [*compiler(), *_FLAGS, *flags]
    with _cache_folder() as folder:
        executable = folder / _cache_key(command, texts)
        if not _is_cached(executable):
            with _scratch_folder(folder) as scratch:
                sources = [scratch / f"host{number}.cpp" for number in range(len(texts))]
                for source, text in zip(sources, texts):
                    source.write_bytes(text)
                _compile([[*command, *map(str, sources)]], [executable], scratch, meanwhile)
        yield executable


@contextmanager
def linked_executable(
    texts: Sequence[bytes], first: Path, headers: Mapping[Path, bytes], search: Path
) -> Iterator[Path]:
    """Like `built_executable`, but compiles the units in parallel and caches their object files.

    Each unit starts with the header `first`. Its text must change whenever a file that it includes
    does. `headers` go into a scratch folder, whose subfolder `search` is on the include path.
    """
    # The linker drops unused functions, so they may call functions that nothing defines.
    command = [*compiler(), *_FLAGS, "-ffunction-sections", "-fdata-sections", f"-I{first.parent}"]
    drop_unused = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"
    our_headers = [each.read_bytes() for each in sorted(first.parent.glob("*.h"))]
    with _cache_folder() as folder:
        objects = {
            folder / f"{_cache_key(command, [*our_headers, text])}.o": text for text in texts
        }
        executable = folder / _cache_key(command, [os.fsencode(each.name) for each in objects])
        if not _is_cached(executable):
            with _scratch_folder(folder) as scratch:
                new = [each for each in objects if not _is_cached(each)]
                sources = {Path(f"{each.stem}.cpp"): objects[each] for each in new}
                for name, content in (sources | dict(headers)).items():
                    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / name).write_bytes(content)
                (scratch / search).mkdir(parents=True, exist_ok=True)
                words = [*command, "-c", "-include", str(first), f"-I{scratch / search}"]
                _compile([[*words, str(scratch / each)] for each in sources], new, scratch)
                _compile([[*command, drop_unused, *map(str, objects)]], [executable], scratch)
        yield executable


def _cache_key(command: Sequence[str], texts: Sequence[bytes]) -> str:
    """Returns a hash of the command, the compiler's date and size, the texts and our headers."""
    installed = os.stat(shutil.which(command[0]) or command[0])
    digest = hashlib.sha256(repr((command, installed.st_mtime_ns, installed.st_size)).encode())
    headers = [*sorted(INCLUDE.rglob("*.h")), PRELUDE / "short_vectors.h"]
    for text in *texts, *(each.read_bytes() for each in headers):
        digest.update(hashlib.sha256(text).digest())
    return digest.hexdigest()[:32]


def _is_cached(build: Path) -> bool:
    """A hit also marks the file as the most recently used, for `_prune`."""
    with suppress(FileNotFoundError):
        os.utime(build)
    return build.exists()


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    """Yields a temporary folder inside the cache, and prunes the cache afterwards."""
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
    """Runs each command to make its output, as many at a time as the machine has cores."""
    environment = dict(os.environ, LC_ALL="C", TMPDIR=str(scratch))
    if commands and Path(commands[0][0]).stem == "zig":
        cache = scratch.parent.parent / "zig"
        environment |= {"ZIG_GLOBAL_CACHE_DIR": str(cache), "ZIG_LOCAL_CACHE_DIR": str(cache)}
        if not cache.exists():
            note = "Note: this machine has no C++ compiler, so ziglang's is used. Its first build "
            print(f"{note}makes the standard library, which takes minutes.", file=sys.stderr)
    folders = f"-I{INCLUDE}", "-iquote", str(PRELUDE)  # a user's <types.h> is not the prelude's
    running: deque[tuple[subprocess.Popen[bytes], Path]] = deque()

    def finish_oldest() -> None:
        process, output = running.popleft()
        try:
            process.wait(_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            message = f"the compiler has not ended after {_TIMEOUT_SECONDS} s"
            raise BuildError(message, None) from None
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
            process = child_process(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
            running.append((stack.enter_context(process), output))
        meanwhile()
        while running:
            finish_oldest()


def _first_error(compiler: str, log: str, scratch: str) -> BuildError:
    if error := _ERROR.search(log):
        # An error inside a header's template is reported at the user's line that instantiates it.
        places = [(error[1], error[2]), *_NOTE.findall(log)]
        foreign = "/usr/", str(INCLUDE.parent.parent), scratch, str(Path(compiler).parent) + "/lib"
        in_users_code = (each for each in places if not each[0].startswith(foreign))
        file, line = next(in_users_code, places[0])
        return BuildError(error[3], Position.at(file, int(line)))
    if undefined := _UNDEFINED.search(log):
        symbol = undefined[1] or undefined[2]
        return BuildError(f"`{symbol}` is used, and none of the files defines it", None)
    last = printable(log.strip()[-400:]) or "it says nothing"
    return BuildError(f"`{compiler}` has made no program: {last}", None)


def _prune(folder: Path) -> None:
    """Deletes all but the most recently used builds."""
    with suppress(OSError):  # another process may be pruning too
        builds = [each for each in folder.iterdir() if each.is_file()]
        for each in sorted(builds, key=lambda each: each.stat().st_mtime)[:-_MOST_CACHED]:
            each.unlink()
