"""Generated kernels give the same bits on the simulator as when run one thread at a time."""

from collections import Counter
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from kernel_generator import Program, generate, load
from support import partly_long
from thread_by_thread import Evaluation

from histostory import KernelError

SEEDS = [*range(32), 43, 130]  # with a fault of each kind


@cache
def reference(seed):
    program = generate(seed)
    arrays = program.fresh_arguments()
    return program, arrays, Evaluation(program.source, program.grid, program.block, arrays)


def bits(array):
    """The array's bit patterns, with one pattern for every NaN."""
    array = np.asarray(array)
    if array.dtype.names:
        return np.hstack([bits(array[name]).reshape(len(array), -1) for name in array.dtype.names])
    if "float" in array.dtype.name:
        array = np.where(array != array, array.dtype.type(np.nan), array)
    return array.view(f"u{array.itemsize}")


def compare(program: Program, expected, faults, path):
    kernel = load(program.source, path).kernel[program.grid, program.block]
    actual = program.fresh_arguments()
    if faults:
        with pytest.raises(KernelError) as raised:
            kernel(*actual)
        assert raised.value.kind in faults, str(raised.value)
        expected = program.arguments.values()
    else:
        kernel(*actual)
    for name, a, b in zip(program.arguments, actual, expected):
        np.testing.assert_array_equal(bits(a), bits(b), f"`{name}` differs after {path}")


@pytest.mark.parametrize("seed", partly_long(reversed(SEEDS), 8))
def test_simulator_agrees_with_the_reference(seed, tmp_path):
    program, expected, evaluation = reference(seed)
    compare(program, expected, evaluation.faults, tmp_path / "generated.py")


def test_the_kernels_do_real_work():
    executed, faults, finished, divergent = Counter(), set(), 0, 0
    for program, (ints, *_), evaluation in map(reference, SEEDS):
        faults |= evaluation.faults
        if not evaluation.faults:
            finished += 1
            executed.update(evaluation.executed.keys())
            divergent += len(np.unique(ints, axis=0)) > program.grid * program.block / 2
    assert divergent >= 0.8 * finished >= 0.8 * 0.8 * len(SEEDS)
    for kind in ("If", "For", "While", "Break", "Continue", "Return", "AugAssign", "atomic"):
        assert executed[kind] >= 5, kind
    sources = [reference(seed)[0].source for seed in SEEDS]
    for word in "local unroll bfloat16 float8 half2 bitcast fma atan2 ldcg stcg .inner.".split():
        assert sum(word in source for source in sources) >= 5, word
    assert faults == {"arithmetic", "bounds", "uninitialized"}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [(" continue", " pass"), ("min(", "max("), ("asc.int8(", "asc.uint8("), (" >> ", " << ")],
)
def test_a_miscompilation_would_be_noticed(right, wrong, tmp_path):
    with pytest.raises(AssertionError, match="differs"):
        for seed in SEEDS:
            program, expected, evaluation = reference(seed)
            if right in program.source and not evaluation.faults:
                broken = program._replace(source=program.source.replace(right, wrong))
                with suppress(KernelError):  # only a difference in the results counts
                    compare(broken, expected, set(), tmp_path / f"broken_{seed}.py")


def test_the_reference_follows_c():
    expected = {
        "50000 * 50000": -1794967296,
        "-7 // 2": -3,
        "-7 % 2": -1,
        "int(1 / 2 * 10)": 5,
        "int(1e30)": 2147483647,
        "int(0.0 / 0.0)": 0,
        "asc.uint8(200) + asc.uint8(100)": 300,
        "-1 < asc.uint32(1)": 0,
        "int(16777216.0 + 1)": 16777216,
        "int(asc.float16(2048) + 1)": 2048,
        "int(min(0.0 / 0.0, 3))": 3,
    }
    lines = [f"    out[{i}] = {text}" for i, text in enumerate(expected)]
    out = np.full(len(lines), 99, np.int64)
    Evaluation("\n".join(["def kernel(out):", *lines]), 1, 1, [out])
    assert dict(zip(expected, out.tolist())) == expected
