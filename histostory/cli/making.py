"""`gen-data` and `new`: the commands that write files to start from."""

import shlex
from pathlib import Path

import click

from histostory.errors import InputError, printable
from histostory.files import check_writable, os_errors, write_all
from histostory.histogram import generate
from histostory.histogram.dataset import FILES
from histostory.histogram.target import CASE_FILES
from histostory.runtime.loading import is_cpp


def gen_data(
    output: Path,
    seed: int,
    size: int | None,
    bins: int,
    low: float | None,
    high: float | None,
    distribution: str | None,
    source: Path | None,
) -> None:
    if source and (size is not None or distribution):
        raise click.UsageError(
            "--from takes all of a file's values: drop --size and --distribution"
        )
    for name in FILES:
        check_writable(output / name)
    if source:
        data = generate.from_file(source, bins, low, high)
    else:
        data = generate.generate(distribution or "uniform", seed, size, bins, low, high)
    data.save(output)
    click.echo(printable(f"Wrote {output}: {data}"))
    if len(data.x) and not data.golden.any():
        click.echo("Warning: no value is inside the range, so every count is zero.", err=True)


def new(file: Path, case: int) -> None:
    with os_errors(file, "write"):
        if file.is_symlink() or file.exists():
            raise InputError(f"{file} already exists, and `new` never overwrites")
    if is_cpp(file) and file.suffix.lower() != ".asc":
        raise InputError(f"`new` writes Python or Ascend C, so {file} should end in .py or .asc")
    write_all({file: CASE_FILES[case].with_suffix(".asc" if is_cpp(file) else ".py").read_bytes()})
    click.echo(
        printable(f"Wrote {file}. Edit it, then: histostory verify {shlex.quote(str(file))}")
    )
