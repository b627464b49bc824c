"""Launching from Python."""

import subprocess
import sys
import traceback

import numpy as np
import pytest
from support import fault, ints, simt

import histostory
from histostory import Device

FILL = simt("a[g] = 1")


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (lambda: FILL[0, 32](ints(32)), "at least 1"),
        (lambda: FILL[1, (32, 0)](ints(32)), "at least 1"),
        (lambda: FILL[1.5, 32](ints(32)), "must be an int"),
        (lambda: FILL[65536, 1](ints(32)), "limit of 65535"),
        (lambda: FILL[1, 1025](ints(32)), "launch bound 1024"),
        (lambda: FILL.with_launch_bounds(2048)[1, 2049](ints(32)), "limit of 2048"),
        (lambda: FILL.with_launch_bounds(4096), "from 1 to 2048"),
        (lambda: FILL[1](ints(32)), "[grid, block]"),
        (lambda: FILL(ints(32)), "launched, not called"),
        (lambda: FILL[1, 1](), "wrong arguments"),
        (lambda: FILL[1, 1]([0]), "pass a NumPy array"),
        (lambda: FILL[1, 1](np.zeros(1)), "astype(np.float32)"),
        (lambda: FILL[1, 1](ints(4)[::2]), "C-contiguous"),
        (lambda: FILL[1, 1](np.frombuffer(bytes(4), np.int32)), "read-only"),
        (lambda: simt("pass", "a, b")[1, 1](whole := ints(4), whole[1:]), "partly overlap"),
        (lambda: simt("u = asc.ubuf(216 * 256 + 1, asc.int32)", "")[1, 1](), "216 KiB"),
    ],
)
def test_a_wrong_launch_is_refused_by_cause(launch, words):
    error = fault(launch)
    assert error.kind == "launch"
    assert words in str(error)


def test_a_failed_launch_leaves_its_arguments_as_they_were():
    assert fault(FILL[40, 1024], out := ints(40_000)).kind == "bounds"
    assert not out.any()


@pytest.mark.parametrize(
    ("value", "square"),
    [(65536, 0), (np.int64(65536), 2**32), (2**31, 2**62), (4097.0, 16785408), (np.uint8(16), 256)],
)
def test_a_number_gets_the_device_type(value, square):
    simt("a[0] = asc.int64(v * v)", "a, v")[1, 1](out := np.zeros(1, np.int64), value)
    assert out[0] == square


def test_float_atomics_differ_between_seeds_and_never_within_one():
    x = np.random.default_rng(0).lognormal(0, 5, 1024).astype(np.float32)
    kernel = simt("asc.atomic_add(a[0], x[g])", "a, x")

    def total(seed):
        kernel[2, 512, Device(seed=seed)](out := np.zeros(1, np.float32), x)
        return out[0]

    sums = [total(seed) for seed in range(8)]
    assert sums == [total(seed) for seed in range(8)]
    assert len(set(sums)) > 1


def test_a_faults_traceback_stops_at_the_launch():
    frames = traceback.extract_tb(fault(FILL[1, 2], ints(1)).__traceback__)
    assert [frame.name for frame in frames] == ["fault", "_launch"]


def test_the_largest_grid_runs():
    FILL[65535, 1](out := ints(65535))
    assert out.all()


def test_explain_prints_the_profile(capsys):
    histostory.explain(FILL[4, 32](ints(128)))
    assert "µs predicted" in capsys.readouterr().out


NOTEBOOK = r"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in (
    "import numpy as np; from histostory import asc; a = np.zeros(2, np.int32)",
    "@asc.function\ndef value():\n    return 1",
    "%time pass\n@asc.kernel\ndef kernel(a):\n    a[asc.threadIdx.x] += value()",
    "kernel[1, 2](a);",
    "@asc.function\ndef value():\n    return 10",
    "kernel[1, 2](a); print('result', a)",
):
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_kernels_in_notebook_cells_follow_redefinitions(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    assert "result [11 11]" in subprocess.check_output([sys.executable, "-c", NOTEBOOK], text=True)
