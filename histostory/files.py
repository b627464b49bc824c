"""Reading text as people save it, and writing files so that a failure loses nothing."""

import codecs
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from histostory.errors import InputError

_LONGEST_TEXT = 16 << 20


@contextmanager
def os_errors(path: Path, action: str) -> Iterator[None]:
    """Turns the system's refusal into an error that names the file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot {action} {path}: {error.strerror or error}") from None


def size_of(path: Path) -> int:
    """Returns the size of an ordinary file, and refuses anything else."""
    with os_errors(path, "read"):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        what = "a folder" if stat.S_ISDIR(status.st_mode) else "a device or pipe"
        raise InputError(f"{path} is {what}, not a file")
    return status.st_size


def read_text(path: Path, legacy: str | None = None) -> str:
    """Reads UTF-8, or UTF-16 with a byte-order mark. If that fails, it tries `legacy`."""
    if size_of(path) > _LONGEST_TEXT:
        raise InputError(f"{path} is above {_LONGEST_TEXT >> 20} MiB, too large for this purpose")
    with os_errors(path, "read"):
        data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    unicode = "utf-16" if is_utf16 else "utf-8-sig"
    for encoding in filter(None, (unicode, legacy)):
        with suppress(UnicodeDecodeError, LookupError):
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not text in UTF-8 or UTF-16")


def check_writable(path: Path) -> None:
    """Refuses before long work what `write_all` would refuse after it."""
    with os_errors(path, "write"):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if existing != path and not existing.is_dir():
        raise InputError(f"cannot write {path}: {existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"cannot write {path}: {existing} is read-only")


def write_all(contents: Mapping[Path, bytes | memoryview]) -> None:
    """Writes every file or none: each is staged in a folder beside it, then all are swapped in."""
    for path in contents:
        check_writable(path)
    with ExitStack() as cleanup, ExitStack() as undo:
        staged = {}
        for path, data in contents.items():
            with os_errors(path, "write"):
                if path.exists() and not path.is_file():  # /dev/null or a pipe must stay one
                    path.write_bytes(data)
                    continue
                target = path.resolve()
                target.parent.mkdir(parents=True, exist_ok=True)
                aside = target.with_name(f".writing-{uuid.uuid4().hex}")
                staged[target] = aside
                for _ in range(2):  # a signal may cut the first removal short
                    cleanup.callback(shutil.rmtree, aside, ignore_errors=True)
                aside.mkdir()
                (aside / "new").write_bytes(data)
        if len(staged) > 1:
            cleanup.enter_context(_folder_lock(os.path.commonpath(list(staged))))
        for path, aside in staged.items():
            with os_errors(path, "write"):
                undo.callback(_roll_back, path, aside)
                if path.exists():  # it is copied, not moved, so that readers never find it missing
                    shutil.copymode(path, aside / "new")
                    shutil.copy2(path, aside / "old")
                (aside / "new").replace(path)
        undo.pop_all()


@contextmanager
def _folder_lock(folder: str) -> Iterator[None]:
    """Keeps two writers of one set of files from leaving a mixture. Windows has no such lock."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # some network drives cannot lock either
                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def _roll_back(path: Path, aside: Path) -> None:
    if (aside / "new").exists():  # it was never swapped in
        return
    if (aside / "old").exists():
        (aside / "old").replace(path)
    else:
        path.unlink()
