"""`gen-data` and `new`: the commands that write files to start from."""

import json
import shlex
from pathlib import Path

import click

from histostory.cli.options import Options
from histostory.cli.session import Session, warn
from histostory.cli.targets import refuse_folder
from histostory.errors import InputError, printable
from histostory.files import check_writable, os_errors, write_all
from histostory.harness.sized import SizedProblem
from histostory.harness.transfer import DESCRIPTION, write_golden
from histostory.histogram import generate
from histostory.histogram.dataset import FILES
from histostory.histogram.target import CASE_FILES, CASES_FOLDER
from histostory.histogram.values import read_values
from histostory.runtime.loading import is_cpp
from histostory.runtime.userfile import importable

_EXAMPLE_SUFFIXES = ".py", ".asc", ".h", ".cpp", ".csv"


def gen_data(
    output: Path,
    seed: int,
    size: int | None,
    bins: int,
    low: float | None,
    high: float | None,
    distribution: str | None,
    source: Path | None,
    dtype: str | None,
) -> None:
    if dtype and not source:
        raise click.UsageError("--dtype is the type of the raw file that --from names")
    if source and (size is not None or distribution):
        raise click.UsageError(
            "--from takes all of a file's values: drop --size and --distribution"
        )
    for name in FILES:
        check_writable(output / name)
    if source:
        data = generate.from_values(read_values(source, dtype, warn), source, bins, low, high)
    else:
        data = generate.generate(distribution or "uniform", seed, size, bins, low, high)
    data.save(output)
    click.echo(printable(f"Wrote {output}: {data}"))
    if len(data.x) and not data.golden.any():
        click.echo("Warning: no value is inside the range, so every count is zero.", err=True)


def gen_operator_data(file: Path, output: Path, defines: tuple[tuple[str, str], ...]) -> None:
    refuse_folder(file, "--operator", "its cases are checked in the simulator only")
    check_writable(output / DESCRIPTION)
    target = Session(Options(defines=defines)).target(None, file)
    problem = target.problem
    if not isinstance(problem, SizedProblem):
        raise InputError(f"{file} has no Operator; for a histogram, leave out --operator")
    with importable(target.path):
        write_golden(target, problem, output)
    click.echo(printable(f"Wrote {output}: {target.name} at {problem}, as {DESCRIPTION} describes"))


def new(file: Path, case: int | None) -> None:
    """Writes a copy of a case, or of the template of an operator if `case` is None."""
    _require_absent(file)
    if is_cpp(file) and file.suffix.lower() != ".asc":
        raise InputError(f"`new` cannot write {file}: a case or an operator is .py or .asc")
    if is_cpp(file) and case is None:
        return _new_cpp_operator(file)
    source = CASES_FOLDER / "new_operator.py" if case is None else CASE_FILES[case]
    if is_cpp(file):
        source = source.with_suffix(".asc")
    write_all({file: source.read_bytes()})
    target = shlex.quote(str(file))
    click.echo(printable(f"Wrote {file}. Edit it, then: histostory verify {target}"))


def copy_examples(folder: Path) -> None:
    _require_absent(folder)
    examples = CASES_FOLDER.with_name("examples")  # beside the cases, in a clone as in a wheel
    sources = (each for each in examples.rglob("*") if each.suffix in _EXAMPLE_SUFFIXES)
    write_all({folder / each.relative_to(examples): each.read_bytes() for each in sources})
    target = shlex.quote(str(folder / "softmax.py"))
    click.echo(printable(f"Wrote {folder}. Try: histostory compare {target}"))


def _require_absent(file: Path) -> None:
    with os_errors(file, "write"):
        if file.is_symlink() or file.exists():
            raise InputError(f"{file} already exists, and `new` never overwrites")


def _new_cpp_operator(kernel: Path) -> None:
    operator = kernel.with_suffix(".py")
    template = CASES_FOLDER / "new_cpp_operator.asc"
    _require_absent(operator)
    text = template.with_suffix(".py").read_text("utf-8")
    text = text.replace(f'"{template.name}"', json.dumps(kernel.name, ensure_ascii=False))
    write_all({kernel: template.read_bytes(), operator: text.encode(errors="backslashreplace")})
    target = shlex.quote(str(operator))
    click.echo(printable(f"Wrote {kernel} and its operator {operator}. Edit them, then:"))
    click.echo(printable(f"  histostory verify {target}"))
    click.echo(printable(f"  histostory sweep {target} --vary TILE=1024,4096 --vary BUFFERS=1,2"))
