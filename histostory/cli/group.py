"""Turns whatever a user can cause into a short message and the right exit code."""

import contextlib
import io
import os
import signal
import sys
import threading
from typing import Any, NoReturn

import click

from histostory.errors import InputError, KernelError, printable

FAULT = 1
BAD_INPUT = 2
INTERRUPTED = 130
TERMINATED = 143


class _Terminated(KeyboardInterrupt):
    """SIGTERM raises this, so that it cleans up as Ctrl-C does."""


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated


class CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for name in "stdout", "stderr":
            stream = getattr(sys, name)
            if stream is None:  # the shell has closed it
                setattr(sys, name, io.StringIO())
            elif isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, _terminate)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, before))
        try:
            passed = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # click ends quietly
        except _Terminated:
            _stop(ctx, "Terminated.", TERMINATED)
        except KeyboardInterrupt as interrupt:
            message = f"Interrupted: {interrupt}" if interrupt.args else "Interrupted."
            _stop(ctx, message, INTERRUPTED)
        except KernelError as error:
            _stop(ctx, str(error), FAULT)
        except InputError as error:
            _stop(ctx, f"Error: {error}", BAD_INPUT)
        except MemoryError:
            _stop(ctx, "Error: this machine has too little memory for it; use less data", BAD_INPUT)
        except OSError as error:
            if not error.filename:  # stdout has failed, and would fail again as Python exits
                with contextlib.suppress(OSError):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            _stop(ctx, f"Error: {error.filename or 'the output'}: {error.strerror}", BAD_INPUT)
        ctx.exit(FAULT if passed is False else 0)


def _stop(ctx: click.Context, message: str, code: int) -> NoReturn:
    click.echo(printable(message), err=True)
    ctx.exit(code)
