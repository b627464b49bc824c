"""The faults that need no second thread."""

import numpy as np
import pytest
from support import fault, ints, simt

from histostory import Device


@pytest.mark.parametrize(
    ("body", "kind", "line", "words"),
    [
        ("a[t + 1] = 1", "bounds", 4, "a[64]"),
        ("a[t] = a[t - 1]", "bounds", 4, "negative indices do not wrap"),
        ("asc.atomic_add(a[2 * t], 1)", "bounds", 4, "thread 32"),
        ("u = asc.ubuf((64, 4), asc.int32)\nu[0, t] = 1", "bounds", 5, "u[0, 4]"),
        ("u = asc.ubuf((2, 64), asc.int32)\nrow = u[t]\nrow[t] = 1", "bounds", 6, "index 2"),
        ("rest = a[60:]\nrest[t] = 1", "bounds", 5, "a[60:][4]"),
        ("v = a[1:].view(asc.int4)[0]", "bounds", 4, "aligned to 16 B"),
        ("a[(t > 0) * 65536 * 40000] = 1", "bounds", 4, "overflowed int32"),
        ("u = asc.ubuf(64, asc.int32)\na[t] = u[t]", "uninitialized", 5, "u[0]"),
        ("u = asc.ubuf(1, asc.int32)\nasc.atomic_add(u[0], 1)", "uninitialized", 5, "not zeroed"),
        ("if t < 5: v = 1\na[t] = v", "uninitialized", 5, "thread 5"),
        ("for i in range(t): v = 1\na[t] = v", "uninitialized", 5, "`v`"),
        ("if t < 40: asc.syncthreads()", "barrier", 4, "only 40 of a block's 64"),
        ("if t == 9: return\nasc.syncthreads()", "barrier", 5, "thread 9"),
        ("for i in range(t // 32 + 1): asc.syncthreads()", "barrier", 4, "only 32"),
        ("a[t] = 1 // (t - 3)", "arithmetic", 4, "thread 3"),
        ("a[t] = 1 << t", "arithmetic", 4, "shift by 32"),
        ("for i in range(0, 4, t): a[t] = i", "arithmetic", 4, "step"),
        ('assert t < 50, f"t is {t}"', "assert", 4, "t is 50"),
        ("i = t\nwhile i < 9: a[t] += 1", "hang", 5, "forgotten increment"),
        ("i = t\nwhile i < 9: asc.atomic_add(a[0], 1)", "hang", 5, "forgotten increment"),
        ("while t < 9:\n    for i in range(t):\n        if i > 3: break", "hang", 4, "nothing in"),
        ("while asc.atomic_add(a[0], 0) == 0: pass", "hang", 4, "every other thread has ended"),
        ("if t < 5: a[t] = asc.shfl(t, 20)", "uninitialized", 4, "inactive"),
    ],
)
def test_a_fault_has_its_kind_line_and_cause(body, kind, line, words):
    error = fault(simt(body)[1, 64], ints(64))
    assert (error.kind, error.line) == (kind, line)
    assert words in str(error)
    assert len(str(error).splitlines()) <= 10


@pytest.mark.parametrize(
    "body",
    [
        "if t != 3: a[t] = 1 // (t - 3)",
        "for i in range(3):\n    if i > 0: a[t] += 6 // i",
        "u = asc.ubuf((2, 64), asc.int32)\nrow = u[t]\nif t < 2: row[t] = 1\na[t] = 1",
        "if t < 5: v = 1\nif t < 5: a[t] = v",
        "if t < 5:\n    v = asc.shfl_down(t, 1)\n    if t < 4: a[t] = v",
        "while a[t] < 300: a[t] += 1",
        "while a[t] < 99:\n    for i in range(t + 9):\n        if i > 1: break\n        a[t] += 1",
        "i = 0\nwhile True:\n    i += 1\n    if i > 300: break\na[t] = i",
    ],
)
def test_what_only_looks_like_a_fault_runs(body):
    simt(body)[1, 64](out := ints(64))
    assert out.any()


def test_whole_blocks_may_skip_a_barrier():
    simt("if asc.blockIdx.x == 1: return\nasc.syncthreads()\na[g] = 1")[3, 40](out := ints(120))
    assert out.reshape(3, 40).sum(axis=1).tolist() == [40, 0, 40]


def test_any_other_long_loop_ends_at_max_passes():
    error = fault(simt("i = 1\nwhile i != 0: i += 2", "")[1, 1, Device(max_passes=500)])
    assert error.kind == "hang"
    assert "500 passes" in str(error)


def test_ub_written_by_one_block_is_undefined_in_the_next():
    kernel = simt("u = asc.ubuf(1, asc.int32)\nif asc.blockIdx.x != 300: u[0] = 1\na[g] = u[0]")
    assert "block 300" in str(fault(kernel[400, 1], ints(400)))


def test_without_checks_ub_is_still_not_zero_and_bounds_still_hold():
    unchecked = Device(checks=False)
    simt("a[0] = asc.ubuf(1, asc.int32)[0]")[1, 64, unchecked](out := ints(1))
    assert out[0] != 0
    assert fault(simt("a[t] = 1")[1, 2, unchecked], np.zeros(1, np.int8)).kind == "bounds"
