"""Warps and blocks that wait for each other, and what that orders."""

import numpy as np
import pytest
from support import cpp, fault, ints, simt

from histostory import Device

LOCKED = """
    if t % 32 == 0:
        while asc.atomic_cas(a[0], 0, 1) != 0: pass
        a[64] = {read} + 1
        {fence}
        asc.atomic_exch(a[0], 0)
"""
LOCK_IN_UB = """
    u = asc.ubuf(2, asc.int32)
    if t < 2: u[t] = 0
    asc.syncthreads()
    done = False
    while not done:
        if asc.atomic_cas(u[0], 0, 1) == 0:
            u[1] += 1
            {fence}
            asc.atomic_exch(u[0], 0)
            done = True
    asc.syncthreads()
    a[g] = u[1]
"""
CHAINED = """
    b = asc.blockIdx.x
    if t == 0:
        before = 0
        if {waits}:
            while asc.atomic_add(flags[b {side} 1], 0) == 0: pass
            before = asc.ldcg(a[b {side} 1])
        a[b] = before + 1
        asc.threadfence()
        asc.atomic_exch(flags[b], 1)
"""


@pytest.mark.parametrize("seed", [0, 1])
def test_a_lock_between_warps_and_blocks(seed):
    kernel = simt(LOCKED.format(read="asc.ldcg(a[64])", fence="asc.threadfence()"))
    kernel[60, 64, Device(seed=seed)](a := ints(65))
    assert a[64] == 120


@pytest.mark.parametrize(
    ("read", "fence", "remedy"),
    [
        ("asc.ldcg(a[64])", "pass", "asc.threadfence()"),
        ("asc.ldcg(a[64])", "asc.threadfence_block()", "reaches only its own block"),
        ("a[64]", "asc.threadfence()", "asc.ldcg"),
    ],
)
def test_a_lock_that_lacks_something_is_told_what(read, fence, remedy):
    error = fault(simt(LOCKED.format(read=read, fence=fence))[8, 64], ints(65))
    assert error.kind == "race"
    assert remedy in error.remedy


def test_every_lane_may_take_a_lock_inside_the_loop():
    simt(LOCK_IN_UB.format(fence="asc.threadfence_block()"))[2, 70](a := ints(140))
    assert set(a) == {70}
    error = fault(simt(LOCK_IN_UB.format(fence="pass"))[2, 70], a)
    assert error.kind == "race"
    assert "asc.threadfence_block()" in error.remedy


def test_a_chained_scan_may_be_longer_than_the_chip():
    kernel = simt(CHAINED.format(waits="b > 0", side="-"), "a, flags")
    kernel[150, 32](a := ints(150), ints(150))
    assert a.tolist() == list(range(1, 151))


def test_waiting_for_later_blocks_works_only_while_all_have_a_core():
    kernel = simt(CHAINED.format(waits="b < asc.gridDim.x - 1", side="+"), "a, flags")
    kernel[56, 32](a := ints(56), ints(56))
    assert a.tolist() == list(range(56, 0, -1))
    error = fault(kernel[57, 32], ints(57), ints(57))
    assert error.kind == "hang"
    assert "1 block cannot start" in error.summary
    kernel[57, 32, Device(cores=64)](ints(57), ints(57))


GRID_SYNC = """
    auto grid = cooperative_groups::this_grid();
    int n = grid.size();
    for (int round = 0; round < 3; round++) {{
        int v = {read};
        {between}
        a[grid.thread_rank()] = v + 1;
        grid.sync();
    }}
"""


def test_a_grid_barrier_orders_every_thread_and_can_be_used_again():
    kernel = cpp(GRID_SYNC.format(read="asc_ldcg(a + (g + 70) % n)", between="grid.sync();"))
    for grid in 5, 56, 1:
        kernel[grid, 64](a := np.arange(grid * 64, dtype=np.int32))
        assert a.tolist() == [(g + 210) % len(a) + 3 for g in range(len(a))]
    assert "56" in str(fault(kernel[57, 64], ints(57 * 64)))
    kernel[3, 64](ints(192))


@pytest.mark.parametrize(
    ("read", "between", "words"),
    [("a[(g + 70) % n]", "grid.sync();", "asc_ldcg"), ("asc_ldcg(a + (g + 70) % n)", "", "two")],
)
def test_a_grid_barrier_neither_empties_the_cache_nor_orders_what_follows(read, between, words):
    error = fault(cpp(GRID_SYNC.format(read=read, between=between))[5, 64], ints(320))
    assert error.kind == "race"
    assert words in str(error)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "while asc.atomic_cas(a[0], 0, 1) != 0: pass\nasc.atomic_exch(a[0], 0)",
            "lane of its own warp",
        ),
        (
            "if t == 0:\n  while asc.ldcg(a[0]) == 0: pass\nif t == 1: asc.atomic_exch(a[0], 1)",
            "lane of its own warp",
        ),
        (
            "if t == 1: asc.atomic_exch(a[0], 1)\nelif t == 0:\n  while asc.ldcg(a[0]) == 0: pass",
            "lane of its own warp",
        ),
        (
            "if t == 0:\n  while asc.ldcg(a[0]) == 0: pass\n"
            "asc.syncthreads()\nif t == 32: asc.atomic_exch(a[0], 1)",
            "at a barrier",
        ),
        (
            "if t % 32 == 0:\n  while asc.ldcg(a[t // 32]) == 0: pass\n"
            "  asc.atomic_exch(a[1 - t // 32], 1)",
            "waits too",
        ),
    ],
)
def test_a_deadlock_says_why(body, words):
    error = fault(simt(body)[1, 64], ints(2))
    assert error.kind == "hang"
    assert words in error.summary


def test_a_counted_loop_in_cpp_is_no_hang_and_one_that_wraps_is():
    impatient = Device(max_passes=100)
    cpp("for (int i = 0; i < a[1]; i++) a[0]++;")[1, 1, impatient](a := np.int32([0, 0]))
    cpp("for (int i = 0, n = a[1]; i < n; i++) a[0]++;")[1, 1, impatient](a := np.int32([0, 500]))
    assert a[0] == 500
    endless = cpp("for (unsigned i = a[1]; i >= 0; i--) a[0]++;")
    assert fault(endless[1, 1, impatient], a).kind == "hang"
