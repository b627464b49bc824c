"""Runs a host program as a child process, and serves its calls. include/channel.h is its side."""

import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from histostory.errors import InputError

_CALL = struct.Struct("32s16q")
_REQUEST = struct.Struct("4q")
_ANSWER, _READ, _WRITE, _PROTECT, _DISCARD = range(5)
_LOOK_SECONDS = 0.1
DEFAULT_TIMEOUT = 30.0


class HostCall(NamedTuple):
    name: str
    file: str
    line: int
    numbers: tuple[int, ...]


class BadPointerError(Exception):
    """The program was asked to read or write memory that it does not have."""


@contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """However the block ends, the process is gone afterwards, with all that it has started."""
    if sys.platform == "win32":
        raise InputError("host code runs only on Linux and macOS; on Windows use WSL")
    try:
        process = subprocess.Popen(command, start_new_session=True, **options)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class HostProcess:
    def __init__(self, process: "subprocess.Popen[bytes]", channel: socket.socket) -> None:
        self._process = process
        self._channel = channel

    @classmethod
    @contextmanager
    def started(
        cls, command: Sequence[str], variables: dict[str, str], **options: Any
    ) -> Iterator["HostProcess"]:
        """`variables` are added to its environment."""
        ours, theirs = socket.socketpair()
        environment = {**os.environ, **variables, "HISTOSTORY_CHANNEL": str(theirs.fileno())}
        options |= {"env": environment, "pass_fds": [theirs.fileno()]}
        with ours, theirs, child(command, **options) as process:
            theirs.close()
            yield cls(process, ours)

    def next_call(self, seconds: float) -> HostCall | None:
        """None once the program has ended. Raises TimeoutError if it is silent for so long."""
        deadline = time.monotonic() + seconds
        while not select.select([self._channel], [], [], _LOOK_SECONDS)[0]:
            if self._process.poll() is not None:  # and a child of its own holds the channel
                return None
            if time.monotonic() > deadline:
                raise TimeoutError
        try:
            name, file, length, line, *numbers = _CALL.unpack(self._received(_CALL.size))
            path = os.fsdecode(self.read(file, length))
        except BadPointerError:
            try:
                self._process.wait(max(deadline - time.monotonic(), _LOOK_SECONDS))
            except subprocess.TimeoutExpired:
                raise TimeoutError from None
            return None
        return HostCall(name.rstrip(b"\0").decode("ascii", "replace"), path, line, tuple(numbers))

    @property
    def ending(self) -> str | None:
        """How it has failed, in words. None if it has returned 0."""
        code = self._process.wait()
        if code < 0:
            return f"crashed with {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        return f"returned {code}" if code else None

    def answer(self, number: int) -> None:
        with suppress(BadPointerError):  # another of its threads has ended it
            self._request(_ANSWER, number)

    def read(self, address: int, size: int) -> bytes:
        if size:
            self._request(_READ, address, size)
        return self._received(size)

    def read_into(self, address: int, target: memoryview) -> None:
        self._request(_READ, address, len(target))
        self._fill(target)

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._request(_WRITE, address, len(data))
        self._send(data)
        self.read(address, min(len(data), 1))  # so that a bad pointer shows now

    def protect(self, address: int, size: int, protection: int) -> None:
        self._request(_PROTECT, address, size, protection)

    def discard(self, address: int, size: int) -> None:
        """The pages lose their contents, and cannot be used again."""
        self._request(_DISCARD, address, size)

    def _request(self, kind: int, *numbers: int) -> None:
        self._send(_REQUEST.pack(kind, *numbers, *[0] * (3 - len(numbers))))

    def _send(self, data: bytes | memoryview) -> None:
        try:
            self._channel.sendall(data)
        except OSError:
            raise BadPointerError from None

    def _received(self, size: int) -> bytes:
        data = bytearray(size)
        self._fill(memoryview(data))
        return bytes(data)

    def _fill(self, target: memoryview) -> None:
        while len(target):
            try:
                count = self._channel.recv_into(target)
            except ConnectionError:
                count = 0
            if not count:
                raise BadPointerError
            target = target[count:]
