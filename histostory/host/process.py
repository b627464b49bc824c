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

_CALL = struct.Struct("32s16q")  # a name; the file's address, its length and a line; 13 numbers
_REQUEST = struct.Struct("4q")  # one of the kinds below, and three numbers
_ANSWER, _READ, _WRITE, _PROTECT, _DISCARD = range(5)
_POLL_SECONDS = 0.1
DEFAULT_TIMEOUT = 30.0


class HostCall(NamedTuple):
    name: str
    file: str
    line: int
    numbers: tuple[int, ...]


class BadPointerError(Exception):
    """The channel has closed, as it does when a request names memory that the program lacks."""


@contextmanager
def child_process(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a process. However the `with` ends, it is then killed with all that it has started."""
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
    """Our end of the channel.

    While a call waits for its answer, we can use the program's memory.
    """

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
        with ours, theirs, child_process(command, **options) as process:
            theirs.close()
            yield cls(process, ours)

    def next_call(self, seconds: float) -> HostCall | None:
        """Returns None once the program has ended. Raises TimeoutError if no call comes in time."""
        deadline = time.monotonic() + seconds
        while not select.select([self._channel], [], [], _POLL_SECONDS)[0]:
            if self._process.poll() is not None:  # it has ended, but its child holds the channel
                return None
            if time.monotonic() > deadline:
                raise TimeoutError
        try:
            name, file, length, line, *numbers = _CALL.unpack(self._receive(_CALL.size))
            path = os.fsdecode(self.read(file, length))
        except BadPointerError:  # the channel has closed, so the program should be ending
            try:
                self._process.wait(max(deadline - time.monotonic(), _POLL_SECONDS))
            except subprocess.TimeoutExpired:
                raise TimeoutError from None
            return None
        return HostCall(name.rstrip(b"\0").decode("ascii", "replace"), path, line, tuple(numbers))

    @property
    def exit_failure(self) -> str | None:
        """Waits for the program, and describes how it has failed. It is None if it returned 0."""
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
        return self._receive(size)

    def read_into(self, address: int, target: memoryview) -> None:
        self._request(_READ, address, len(target))
        self._receive_into(target)

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._request(_WRITE, address, len(data))
        self._send(data)
        self.read(address, min(len(data), 1))  # so that a bad pointer shows now

    def protect(self, address: int, size: int, protection: int) -> None:
        self._request(_PROTECT, address, size, protection)

    def discard(self, address: int, size: int) -> None:
        """The pages lose their contents, and cannot be used again."""
        self._request(_DISCARD, address, size)

    def _request(self, kind: int, first: int, second: int = 0, third: int = 0) -> None:
        self._send(_REQUEST.pack(kind, first, second, third))

    def _send(self, data: bytes | memoryview) -> None:
        try:
            self._channel.sendall(data)
        except OSError:
            raise BadPointerError from None

    def _receive(self, size: int) -> bytes:
        data = bytearray(size)
        self._receive_into(memoryview(data))
        return bytes(data)

    def _receive_into(self, target: memoryview) -> None:
        while len(target):
            try:
                count = self._channel.recv_into(target)
            except ConnectionError:
                count = 0
            if not count:
                raise BadPointerError
            target = target[count:]
