"""Times simulators on the tutorial's kernel and data, as multiples of numpy.histogram's time.

    python scripts/benchmark.py [--skip-others]

Numba's CUDA simulator and Oclgrind (with pyopencl) are timed where they are installed. They take
a minute. Every run's counts are checked.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np

from histostory.harness.target import check
from histostory.histogram.generate import BINS, HIGH, LOW, tutorial_data
from histostory.histogram.problem import Counting
from histostory.histogram.target import load_case
from histostory.runtime.device import Device

OTHERS = Path(__file__).with_name("other_simulators.py")
DATA = tutorial_data()


def best_time(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def launch_time(case: int, checks: bool) -> float:
    """One launch from Python: compiling, running, counting and predicting."""
    target, problem, device = load_case(case), Counting(DATA), Device(checks=checks)

    def launch() -> None:
        assert check(target, problem, device)[0].passed

    return best_time(launch, 15 if case else 3)


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def ours() -> Iterator[tuple[str, float]]:
    for case in range(4):
        yield f"case {case}", launch_time(case, checks=True)
        yield f"case {case}, no checks", launch_time(case, checks=False)
    for word in "compare", "--help":
        process = partial(output_of, sys.executable, "-m", "histostory", word)
        yield f"histostory {word}, whole process", best_time(process, 5)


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
def main(skip_others: bool) -> None:
    unit = best_time(partial(np.histogram, DATA.x, BINS, (LOW, HIGH)), 100)
    click.echo(f"numpy.histogram takes {unit * 1000:.1f} ms on {os.cpu_count()} cores.")
    for group in (ours,) if skip_others else (ours, others):
        for name, seconds in group():
            click.echo(f"{name:36}{seconds:9.3f} s{seconds / unit:9.1f}×")


if __name__ == "__main__":
    main()
