"""The commands' names, arguments and help. Each returns False when something failed."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from histostory import __version__
from histostory.cli.group import CommandGroup
from histostory.cli.options import (
    CASE,
    CPP,
    DEVICE,
    LAUNCH,
    PATH,
    Options,
    check_percentage,
    parse_vary,
    shared,
    sizes,
)

if TYPE_CHECKING:
    from histostory.cli.session import Session

_DISTRIBUTIONS = "uniform", "normal", "skewed", "constant", "edges"
_RAW_TYPES = [
    *("bfloat16", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
]
_TOLERANCE = 2.0
_file = click.argument("file", type=PATH, required=False, metavar="[FILE]")
_files = click.argument("files", type=PATH, nargs=-1, metavar="[FILE]...")


def _example(*lines: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  histostory {line}" for line in lines)


def _was_given(*names: str) -> bool:
    source = click.get_current_context().get_parameter_source
    return any(source(name) is not ParameterSource.DEFAULT for name in names)


def _session(options: dict[str, Any]) -> "Session":
    from histostory.cli.session import Session

    return Session(Options(**options))


@click.group(
    cls=CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_example("compare"),
)
@click.version_option(__version__, prog_name="histostory")
def main() -> None:
    """Learn, check and tune kernels on a simulated Ascend 950 or H100. Times are predictions."""


@main.command("gen-data", epilog=_example("gen-data --output data --distribution skewed --bins 64"))
@click.option("--output", type=PATH, default="data", metavar="DIR", help="Default: data.")
@click.option("--seed", type=click.IntRange(0), default=42, metavar="S", help="Default: 42.")
@click.option("--size", type=int, metavar="N", help="Values. Default: 1000000.")
@click.option("--bins", type=int, default=100, metavar="B", help="Default: 100.")
@click.option("--min", "low", type=float, metavar="LO", help="Default: -10, or the file's least.")
@click.option(
    "--max", "high", type=float, metavar="HI", help="Default: 10, or the file's greatest."
)
@click.option("--distribution", type=click.Choice(_DISTRIBUTIONS), help="Default: uniform.")
@click.option("--from", "source", type=PATH, metavar="FILE", help="Values in a .npy or raw file.")
@click.option(
    "--dtype",
    type=click.Choice(_RAW_TYPES),
    metavar="TYPE",
    help="Of a raw file, such as int32. Default: float32.",
)
@click.option("--operator", type=PATH, metavar="TARGET", help="An operator's data instead.")
@shared("defines")
def gen_data(operator: Path | None, defines: tuple[tuple[str, str], ...], **given: Any) -> None:
    """Write a data set and its golden output."""
    from histostory.cli import making

    if defines and not operator:
        raise click.UsageError("-D is for the file of --operator")
    if not operator:
        return making.gen_data(**given)
    if _was_given(*given.keys() - {"output"}):
        raise click.UsageError("an operator makes its own data: with --operator give only --output")
    making.gen_operator_data(operator, given["output"], defines)


@main.command(
    epilog=_example(
        "new mine.py --case 1",
        "new mine.asc --case 3",
        "new op.py --operator",
        "new op.asc --operator",
        "new examples --examples",
    )
)
@click.argument("file", type=PATH, metavar="FILE.py|asc|DIR")
@click.option("--case", type=CASE, default=1, metavar="N", help="Default: 1.")
@click.option("--operator", is_flag=True, help="A short operator instead; for .asc, with its .py.")
@click.option("--examples", is_flag=True, help="All the examples instead, in a new folder.")
def new(file: Path, case: int, operator: bool, examples: bool) -> None:
    """Write a case in Python or Ascend C, an operator or the examples, to edit."""
    from histostory.cli import making

    if operator and _was_given("case"):
        raise click.UsageError("give either --case N or --operator")
    if not examples:
        return making.new(file, None if operator else case)
    if operator or _was_given("case"):
        raise click.UsageError("--examples writes them all, so it takes no --case or --operator")
    making.copy_examples(file)


@main.command(epilog=_example("run --case 3 --grid 56", "run mine.asc --output y.bin"))
@_file
@shared("case", "data", *LAUNCH, *CPP, *DEVICE, "format")
@click.option("--output", type=PATH, metavar="Y.bin", help="Write the counts, as raw int32.")
@click.option("--measured", type=PATH, metavar="DIR", help="Show this msprof op output beside it.")
def run(
    file: Path | None, case: int | None, output: Path | None, measured: Path | None, **options: Any
) -> bool:
    """Run one kernel, check it, and predict msprof's figures."""
    from histostory.cli import checking

    return checking.run(_session(options), case, file, output, measured)


@main.command(
    epilog=_example(
        "verify mine.py",
        "verify ops-math/math/histogram_v2 -I opbase",
        "verify examples/row_scale::biased",
        "verify --actual y.bin --data data",
    )
)
@_files
@click.option("--case", "cases", type=CASE, multiple=True, metavar="N", help="Default: all four.")
@click.option("--actual", type=PATH, metavar="Y.bin|DIR", help="Check a chip's output instead.")
@shared("data", *LAUNCH, *CPP, *DEVICE, "format")
def verify(
    files: tuple[Path, ...], cases: tuple[int, ...], actual: Path | None, **options: Any
) -> bool:
    """Check histogram kernels on awkward data, operators at each size, or a folder's cases."""
    from histostory.cli import checking

    if not actual:
        return checking.verify(_session(options), cases, files)
    if len(files) == 1 and not cases:
        return checking.verify_operator_output(_session(options), files[0], actual)
    if files or cases:
        raise click.UsageError("--actual checks an output file and runs no kernel")
    return checking.verify_output(_session(options), actual)


@main.command(
    epilog=_example(
        "compare mine.py --format json > old.json", "compare mine.py --baseline old.json"
    )
)
@_files
@click.option("--baseline", type=PATH, metavar="OLD.json", help="Fail if slower than this run.")
@click.option(
    "--tolerance",
    default=_TOLERANCE,
    callback=check_percentage,
    metavar="PERCENT",
    help="Default: 2.",
)
@shared("data", *LAUNCH, *CPP, *DEVICE, "format", "plot")
def compare(
    files: tuple[Path, ...], baseline: Path | None, tolerance: float, **options: Any
) -> bool:
    """The tutorial's table for the four cases and any files, or for operators."""
    from histostory.cli import checking

    if tolerance != _TOLERANCE and not baseline:
        click.echo("Note: --tolerance does nothing without --baseline.", err=True)
    return checking.compare(_session(options), files, baseline, tolerance)


@main.command(epilog=_example("profile --case 1", "profile --script transpose.py -- 1024"))
@click.argument("words", nargs=-1, metavar="[FILE | -- ARGS...]")
@click.option("--script", type=PATH, metavar="FILE", help="Profile every launch of a program.")
@click.option("--trace", type=PATH, metavar="FILE.json", help="Save the pipes' timeline.")
@shared("case", "data", *LAUNCH, *CPP, *DEVICE, "format", "plot")
def profile(
    words: tuple[str, ...],
    script: Path | None,
    trace: Path | None,
    case: int | None,
    **options: Any,
) -> bool:
    """Explain why a kernel takes as long as it does."""
    from histostory.cli import profiling

    if script:
        _require_no_target(options, case)
        return profiling.profile_script(_session(options), script, words, trace)
    if len(words) > 1:
        raise click.UsageError("profile takes one file")
    return profiling.profile(_session(options), case, Path(words[0]) if words else None, trace)


@main.command(epilog=_example("debug op.py --watch 'y[3,0]'", "debug op.py --at 12 --where 0,5"))
@click.argument("words", nargs=-1, metavar="[TARGET | -- ARGS...]")
@click.option("--script", type=PATH, metavar="FILE", help="Debug the launches of a program.")
@click.option("--watch", multiple=True, metavar="ELEMENT", help="Show each write to it.")
@click.option("--at", multiple=True, metavar="[FILE:]LINE", help="Show the variables there.")
@click.option("--where", multiple=True, metavar="BLOCK[,THREAD]", help="Only for these.")
@click.option(
    "--limit", type=click.IntRange(1), default=10_000, metavar="ROWS", help="Default: 10000."
)
@click.option("--size", metavar="SIZE", help="Which of an operator's. Default: its first.")
@shared("case", "data", *LAUNCH, *CPP, *DEVICE, "format")
def debug(
    words: tuple[str, ...], script: Path | None, case: int | None, size: str | None, **options: Any
) -> bool:
    """Show the writes to an element, or the variables at a line."""
    from histostory.cli import debugging

    questions = debugging.Questions(*map(options.pop, debugging.Questions._fields))
    if script:
        _require_no_target(options, case, size)
        return debugging.debug(_session(options), questions, None, None, None, (script, words))
    if len(words) > 1:
        raise click.UsageError("debug takes one target")
    file = Path(words[0]) if words else None
    return debugging.debug(_session(options), questions, case, file, size, None)


def _require_no_target(options: dict[str, Any], case: int | None, size: str | None = None) -> None:
    keys = "data", "grid", "block", "launch_bounds", "kernel", "dynamic_ub"
    if case is not None or size is not None or any(options[key] for key in keys):
        raise click.UsageError("--script chooses its own kernels, data and launches")


class _WithArguments(click.Command):
    """A command that passes everything after `--` on to the user's program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["arguments"] = args[end + 1 :]
        return rest


@main.command("exec", cls=_WithArguments, epilog=_example("exec add.asc -D N=2 -I include -- 1024"))
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="FILE... [-- ARGS...]")
@shared("defines", "include", *DEVICE, "timeout", "format")
def execute(files: tuple[Path, ...], arguments: list[str], **options: Any) -> bool:
    """Run a program: its host code natively, and its kernels simulated."""
    from histostory.cli import programs

    return programs.execute(_session(options), files, arguments)


@main.command(
    epilog=_example(
        "sweep --case 3 --grid 2,4,8,16,32,64",
        "sweep mine.py",
        "sweep op.py --vary TILE=1024,4096 --vary BUFFERS=1,2",
    )
)
@_file
@sizes("--grid", "grids", "G,...")
@sizes("--block", "blocks", "T,...")
@sizes("--launch-bounds", "bounds", "T,...")
@click.option(
    "--vary",
    multiple=True,
    callback=parse_vary,
    metavar="NAME=A,...",
    help="Values to try for a macro or a constant.",
)
@shared("case", "data", *CPP, *DEVICE, "format", "plot")
def sweep(
    file: Path | None,
    case: int | None,
    grids: list[int],
    blocks: list[int],
    bounds: list[int],
    vary: dict[str, list[str]],
    **options: Any,
) -> bool:
    """Try launches, macros or constants and name the best. Without lists, it searches."""
    from histostory.cli import tuning

    axes = grids, blocks, bounds
    if vary:
        return tuning.sweep_values(_session(options), case, file, axes, vary)
    return tuning.sweep_launches(_session(options), case, file, axes)


@main.command(epilog=_example("occupancy --threads 256 --registers 32 --shared 16384"))
@click.option(
    "--threads", type=click.IntRange(1, 1 << 20), required=True, metavar="T", help="Per block."
)
@click.option(
    "--registers", type=click.IntRange(0, 255), required=True, metavar="R", help="Per thread."
)
@click.option(
    "--shared",
    "shared_bytes",
    type=click.IntRange(0),
    default=0,
    metavar="BYTES",
    help="Per block.",
)
@click.option("--cluster", type=click.IntRange(1, 16), metavar="C", help="Blocks per cluster.")
@shared("cores", "chip", "format")
def occupancy(
    threads: int, registers: int, shared_bytes: int, cluster: int | None, **options: Any
) -> None:
    """H100 occupancy, beside the same block on an Ascend 950."""
    from histostory.cli import tuning

    tuning.occupancy(_session(options), threads, registers, shared_bytes, cluster)


@main.command(epilog=_example("lab transpose"))
@click.argument("name", required=False)
@shared(*DEVICE, "format", "plot")
def lab(name: str | None, **options: Any) -> bool:
    """Run a lesson; without a name, list them."""
    from histostory.cli import lessons

    return lessons.lab(_session(options), name)


@main.command(epilog=_example("accuracy --plot accuracy.png"))
@click.option("--all", "everything", is_flag=True, help="Also the launches that take long.")
@shared("chip", "checks", "format", "plot")
def accuracy(everything: bool, **options: Any) -> bool:
    """Predicted against measured, for every published launch."""
    from histostory.cli.accuracy import accuracy

    return accuracy(_session(options), everything)
