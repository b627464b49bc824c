"""Times launches of many shapes, as multiples of numpy.histogram's time on the tutorial's data.

    python scripts/benchmark.py [--skip-others] [NAME...]

Give parts of names to time only those. Numba's CUDA simulator and Oclgrind (with pyopencl) are
timed where they are installed, and take a minute. Every run's result is checked.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import click
import numpy as np
from launches import LAUNCHES, VECTOR_LAUNCHES, Launch, scale_and_add

from histostory.histogram.generate import BINS, HIGH, LOW, tutorial_data

OTHERS = Path(__file__).with_name("other_simulators.py")
DATA = tutorial_data()


def best_time(action: Callable[[], object]) -> float:
    """Of as many runs as fit into a few seconds."""
    times: list[float] = []
    while sum(times) < 3 and len(times) < 50:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def unit() -> float:
    return best_time(partial(np.histogram, DATA.x, BINS, (LOW, HIGH)))


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def ours(wanted: Sequence[str]) -> Iterator[tuple[str, float]]:
    def process(word: str) -> Launch:
        return partial(output_of, sys.executable, "-m", "histostory", word)

    processes = {
        f"histostory {w}, whole process": partial(process, w) for w in ("compare", "--help")
    }
    for name, prepare in (LAUNCHES | processes).items():
        if not wanted or any(part in name for part in wanted):
            yield name, best_time(prepare())


def others() -> Iterator[tuple[str, float]]:
    runners: dict[str, list[object]] = {}
    if find_spec("numba"):
        runners["Numba's simulator"] = [sys.executable, OTHERS, "numba"]
    if find_spec("pyopencl") and shutil.which("oclgrind"):
        host = sys.executable, OTHERS, "opencl"
        runners["Oclgrind"] = ["oclgrind", *host]
        runners["Oclgrind with checks"] = ["oclgrind", "--data-races", "--uninitialized", *host]
    if not runners:
        click.echo("Neither numba nor oclgrind with pyopencl is installed.")
    for name, command in runners.items():
        for grid, block in (4, 1024), (32, 512):
            yield f"{name}, {grid} × {block}", float(output_of(*command, grid, block))


@click.command(context_settings={"help_option_names": ["-h", "--help"]}, help=__doc__)
@click.option("--skip-others", is_flag=True, help="Time histostory alone.")
@click.argument("names", nargs=-1)
def main(skip_others: bool, names: Sequence[str]) -> None:
    click.echo(f"numpy.histogram takes {unit() * 1000:.1f} ms on {os.cpu_count()} cores.")
    for name, seconds in chain(ours(names), () if skip_others or names else others()):
        # The unit is taken again each time, since a machine's speed drifts.
        click.echo(f"{name:36}{seconds:9.3f} s{seconds / unit():9.1f}×")
    for name, prepare in VECTOR_LAUNCHES.items():
        if not names or any(part in name for part in names):
            seconds, own = best_time(prepare()), best_time(scale_and_add(None))
            click.echo(
                f"{name:36}{seconds:9.3f} s{seconds / own:9.1f}× NumPy's {own * 1000:.0f} ms"
            )


if __name__ == "__main__":
    main()
