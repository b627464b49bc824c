"""Short ways to make a kernel from text, and to see it fail."""

import itertools
import linecache
import math
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

from histostory import KernelError, aicore, asc, hopper, load
from histostory.harness.target import check
from histostory.histogram.problem import HistogramProblem
from histostory.histogram.target import CASE_FILES

_numbers = itertools.count()


def define(source, **names):
    """Run `source` as a module would be run, and return its names."""
    source, file = textwrap.dedent(source), f"/kernels/kernel{next(_numbers)}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"asc": asc, "aicore": aicore, "hopper": hopper, "np": np, "math": math, **names}
    exec(compile(source, file, "exec"), names)
    return names


def _wrapped(head, body, names):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"{head}\n{body}\n", **names)["kernel"]


def simt(body, parameters="a", **names):
    """A kernel whose body starts at line 4, with `t` and `g` the thread in its block and grid."""
    head = f"@asc.kernel\ndef kernel({parameters}):\n"
    head += "    t, g = asc.threadIdx.x, asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x"
    return _wrapped(head, body, names)


def serial(body, parameters="a", **names):
    return _wrapped(f"@aicore.kernel\ndef kernel({parameters}):", body, names)


def cpp_file(source, name=None, suffix=".asc", **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"kernel{suffix}")).write_text(textwrap.dedent(source), "utf-8")
        return load(path, name, **options)


def cpp(body, parameters="int* a", before="", block_level=False, **options):
    """A C++ kernel. Without `before` its body starts at line 3. `t` and `g` are as in `simt`."""
    head = f"__global__ void kernel({parameters}) {{"
    head += " int t = threadIdx.x, g = blockIdx.x * blockDim.x + t;"
    if block_level:
        head = f"__global__ __vector__ void kernel({parameters}) {{"
    body = textwrap.dedent(body).strip("\n")
    return cpp_file(f"{textwrap.dedent(before)}\n{head}\n{body}\n}}\n", **options)


def fault(launch, *args):
    with pytest.raises(KernelError) as caught:
        launch(*args)
    return caught.value


def ints(size):
    return np.zeros(size, np.int32)


def check_histogram(target, data, device):
    """The row, and the counts if the kernel ran to its end."""
    row, outcome = check(target, HistogramProblem(data), device)
    return row, outcome and outcome.arguments["y"]


def changed_case(case, old, new):
    source = CASE_FILES[case].read_text("utf-8")
    assert old in source
    return source.replace(old, new, 1)


def partly_long(values, always):
    """For `parametrize`: all but the first few run only with --long."""
    values = list(values)
    return [*values[:always], *(pytest.param(e, marks=pytest.mark.long) for e in values[always:])]
