"""The options that mean the same on every command."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

_F = TypeVar("_F", bound=Callable[..., Any])


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # as from a shell variable that is not set; Path would make it "."
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


PATH = _Path(path_type=Path, readable=False)
CASE = click.IntRange(0, 3)


@dataclass(frozen=True)
class Options:
    data: Path | None = None
    grid: int | None = None
    block: int | None = None
    launch_bounds: int | None = None
    cores: int | None = None
    chip: Path | None = None
    no_checks: bool = False
    strict: bool = False
    max_passes: int | None = None
    kernel: str | None = None
    defines: tuple[tuple[str, str], ...] = ()
    include: tuple[Path, ...] = ()
    dynamic_ub: int | None = None
    timeout: float = 30
    max_elements: int = 1 << 24
    format: str = "table"
    plot: Path | None = None


def _option(name: str, kind: Any, metavar: str, text: str) -> Any:
    return click.option(name, type=kind, metavar=metavar, help=text)


def _parse_defines(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    """Parses `NAME=VALUE`. A bare name is 1, as for a compiler."""
    parts = (each.partition("=") for each in given)
    return tuple((name, value if equals else "1") for name, equals, value in parts)


_SIZE = click.IntRange(1)  # the chip sets the upper limit
_SHARED = {
    "case": _option("--case", CASE, "N", "A case of the tutorial, instead of a file."),
    "data": _option("--data", PATH, "DIR", "A data set from gen-data. Default: the tutorial's."),
    "grid": _option("--grid", _SIZE, "G", "Blocks to launch."),
    "block": _option("--block", _SIZE, "T", "Threads per block; raises the bound if need be."),
    "bounds": _option("--launch-bounds", _SIZE, "T", "The launch bound, which caps registers."),
    "cores": _option("--cores", int, "N", "The chip's cores or SMs. Default: as published."),
    "chip": _option("--chip", PATH, "h100|FILE.toml", "Another chip, or keys that override one."),
    "checks": click.option(
        "--no-checks", is_flag=True, help="Skip the race and uninitialised checks."
    ),
    "strict": click.option("--strict", is_flag=True, help="Make a kernel's warnings faults."),
    "passes": _option("--max-passes", _SIZE, "N", "After how many passes a loop is a hang."),
    "kernel": _option("--kernel", str, "NAME", "C++: which one, with any template arguments."),
    "defines": click.option(
        "-D",
        "defines",
        multiple=True,
        callback=_parse_defines,
        metavar="NAME=VALUE",
        help="Define a macro of C++, or replace a Python file's constant.",
    ),
    "include": click.option(
        "-I", "include", type=PATH, multiple=True, metavar="DIR", help="C++: a folder of headers."
    ),
    "dynamic_ub": _option("--dynamic-ub", click.IntRange(0), "BYTES", "C++: its dynamic UB."),
    "timeout": click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=Options.timeout,
        metavar="SECONDS",
        help=f"How long host code may run between calls. Default: {Options.timeout}.",
    ),
    "max_elements": click.option(
        "--max-elements",
        type=click.IntRange(0),
        default=Options.max_elements,
        metavar="N",
        help="A folder: skip the cases with a larger tensor. Default: 2^24.",
    ),
    "format": click.option(
        "--format", type=click.Choice(["table", "json", "csv", "markdown"]), default="table"
    ),
    "plot": _option("--plot", PATH, "FILE.png|svg", "Also draw a picture (needs matplotlib)."),
}
LAUNCH = "grid", "block", "bounds"
DEVICE = "cores", "chip", "checks", "strict", "passes"
CPP = "kernel", "defines", "include", "dynamic_ub", "timeout", "max_elements"


def shared(*names: str) -> Callable[[_F], _F]:
    """Returns a decorator that gives a command these shared options, in this order."""

    def decorate(command: _F) -> _F:
        for name in reversed(names):
            command = _SHARED[name](command)
        return command

    return decorate


def _parse_sizes(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[int]:
    """Parses `2,4,8`, and joins the lists of a repeated option."""
    if not given:
        return []
    text = ",".join(given)
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 10 and int(part) for part in parts):
        raise click.BadParameter(f"{text!r} is not a list of sizes such as 2,4,8")
    return list(dict.fromkeys(map(int, parts)))


def sizes(option: str, name: str, metavar: str) -> Callable[[_F], _F]:
    """Returns an option that takes a list of sizes, such as `--grid 2,4,8`."""
    text = f"{name.capitalize()} to try."
    return click.option(
        option, name, multiple=True, callback=_parse_sizes, metavar=metavar, help=text
    )


def _split_values(text: str) -> list[str]:
    """Splits at the commas outside brackets, so that `(1,2),(3,4)` is two values."""
    values = [""]
    depth = 0
    for character in text:
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return [each.strip() for each in values]


def parse_vary(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    """Parses `NAME=a,b,c`, and joins the lists of a repeated name."""
    lists: dict[str, list[str]] = {}
    for text in given:
        name, _, listed = text.partition("=")
        values = _split_values(listed)
        if not name.isidentifier() or not all(values) or not listed.isprintable():
            raise click.BadParameter(f"{text!r} is not a name and its values, such as TILE=64,128")
        lists[name] = list(dict.fromkeys([*lists.get(name, []), *values]))
    return lists


def check_percentage(context: click.Context, option: click.Parameter, value: float) -> float:
    if not 0 <= value < math.inf:
        raise click.BadParameter(f"{value} is not a percentage from 0")
    return value
