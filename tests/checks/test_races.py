"""Lock-step execution gives most of these the right answer. The hardware would not."""

import numpy as np
import pytest
from support import fault, ints, simt

from histostory import Device

UB = "u = asc.ubuf(128, asc.int32)\n"
ZEROED = f"{UB}u[t] = 0\nasc.syncthreads()\n"
BY_TICKET = "asc.atomic_add(a[0], 1) == asc.gridDim.x - 1"


def last_block(fence="asc.threadfence()", is_last=BY_TICKET):
    return f"""
        if t == 0:
            a[2 + asc.blockIdx.x] = 1
            {fence}
            if {is_last}:
                for b in range(asc.gridDim.x): a[1] += a[2 + b]
    """


RACES = {
    "read after another warp's write": (1, f"{UB}u[t] = t\na[t] = u[63 - t]"),
    "write after another warp's read": (1, f"{ZEROED}v = u[63 - t]\nu[t] = v + 1"),
    "write of the same value after a read": (1, f"{ZEROED}a[t] = u[63 - t]\nu[t] = 0"),
    "write after another warp's write": (1, "if t == 0: a[0] = 1\nif t == 32: a[0] = 2"),
    "atomic beside a plain write": (1, "if t == 0: a[0] = 0\nasc.atomic_add(a[0], 1)"),
    "read beside an atomic": (1, "asc.atomic_add(a[0], 1)\na[1 + t] = a[0]"),
    "lanes storing different values": (1, "if t < 2: a[0] = t"),
    "lanes incrementing one element": (1, "if t < 2: a[0] += 1"),
    "a value that was overwritten": (1, "if t == 0:\n  a[0] = 1\n  a[0] = 2\nif t == 32: a[0] = 2"),
    "a fence is no barrier": (1, "a[t] = t\nasc.threadfence_block()\na[64 + t] = a[63 - t]"),
    "the second barrier of a loop missing": (
        1,
        f"{UB}for i in range(2):\n    u[t] = i\n    asc.syncthreads()\n    a[t] = u[63 - t]",
    ),
    "a wider view": (1, "a[t] = t\nif t == 0: a[99] = a.view(asc.int4)[8].y"),
    "a narrower view": (1, "if t == 0: a[0] = 1\nif t == 32: a.view(asc.uint8)[3] = 1"),
    "a narrower view of what many have read": (
        2,
        "asc.threadfence()\nv = a[0]\na[1 + g] = v\nif g == 127: a.view(asc.uint8)[3] = 1",
    ),
    "a barrier does not order blocks": (2, "a[g] = g\nasc.syncthreads()\na[200 + g] = a[127 - g]"),
    "blocks incrementing one element": (2, "if t == 0: a[0] += 1"),
    "blocks of different batches": (600, "if g == 0: a[0] = 1\nif g == 599 * 64: a[1] = a[0]"),
    "a barrier that only another block passes": (
        2,
        f"{UB}u[t] = t\nif asc.blockIdx.x == 0: asc.syncthreads()\na[g] = u[63 - t]",
    ),
    "a ticket without a fence": (4, last_block(fence="pass")),
    "a ticket with the block's fence": (4, last_block(fence="asc.threadfence_block()")),
    "one block skipping the fence": (
        64,
        last_block(fence="if asc.blockIdx.x % 2: asc.threadfence()"),
    ),
    "the last block by its index": (4, last_block(is_last="asc.blockIdx.x == asc.gridDim.x - 1")),
}
HARMLESS = {
    "a barrier between": (2, f"{UB}u[t] = t\nasc.syncthreads()\na[g] = u[63 - t]"),
    "one warp, two instructions": (2, f"{UB}u[t] = t\na[g] = u[t ^ 31]"),
    "every warp zeroing one array": (2, f"{UB}u[t % 32] = 0\nasc.syncthreads()\na[g] = u[0] + 1"),
    "many blocks setting one flag": (600, "a[0] = 1"),
    "atomics of several kinds": (600, "asc.atomic_add(a[0], 1)\nasc.atomic_max(a[0], g)"),
    "many readers": (2, "a[1 + g] = a[0] + 1"),
    "neighbouring bytes": (2, "a.view(asc.uint8)[g] = 1"),
    "each thread's own element": (2, "for i in range(3): a[g] += 1"),
    "last block finishes": (4, last_block()),
    "last block finishes, over batches": (600, last_block()),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found(name, seed):
    grid, body = RACES[name]
    error = fault(simt(body)[grid, 64, Device(seed=seed)], ints(1024))
    assert error.kind == "race"
    assert len(str(error).splitlines()) <= 10


@pytest.mark.parametrize("name", HARMLESS)
def test_no_false_alarm(name):
    grid, body = HARMLESS[name]
    simt(body)[grid, 64](out := ints(1024))
    assert out.any()


def test_a_race_names_the_element_both_lines_both_threads_and_the_remedy():
    kernel = simt(
        "tile = asc.ubuf((2, 32), asc.int32)\ntile[t // 32, t % 32] = t\na[t] = tile[1, 5]"
    )
    text = str(fault(kernel[1, 64], ints(64)))
    for words in "tile[1, 5]", ".py:5: tile[t", ".py:6: a[t]", "thread 37", "asc.syncthreads()":
        assert words in text


def test_peeking_at_an_atomic_is_told_to_use_one():
    error = fault(simt("if t > a[0]: asc.atomic_max(a[0], t)")[2, 64], ints(1))
    assert "asc.atomic_add(a[i], 0)" in error.remedy


def test_an_array_passed_twice_is_one_memory():
    kernel = simt("b[t] = a[63 - t] + 1", "a, b")
    kernel[1, 64](first := ints(64), ints(64))
    assert fault(kernel[1, 64], first, first).kind == "race"


def test_checks_can_be_turned_off():
    simt("a[0] += 1")[1, 64, Device(checks=False)](out := ints(1))
    assert np.array_equal(out, [1])
