"""MTE+Scalar kernels."""

import numpy as np
import pytest
from support import fault, ints, serial

START = "q = aicore.Queue(np.int32, 8); u = q.alloc()\n"
LOADED = f"{START}aicore.data_copy_pad(u, a, 8); q.enqueue(u); u = q.dequeue()\n"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (f"{START}aicore.data_copy_pad(u, a, 8)\nu.get_value(0)", "pipeline", "MTE2_S"),
        (f"{START}aicore.duplicate(u, 0)\nu.get_value(0)", "pipeline", "V_S"),
        (f"{START}aicore.duplicate(u, 0)\naicore.data_copy_pad(a, u, 8)", "pipeline", "V_MTE3"),
        (f"{LOADED}q.free(u)\nu.get_value(0)", "pipeline", "freed"),
        ('aicore.wait_flag("MTE2_S")', "pipeline", "not set"),
        ('aicore.set_flag("MTE9_S")', "pipeline", "no flag"),
        (f"{START}q.alloc()", "pipeline", "no buffer free"),
        (f"{START}q.dequeue()", "pipeline", "empty queue"),
        (f"{START}aicore.data_copy_pad(u, a, 524288)", "pipeline", "2097151 B"),
        ("aicore.Queue(np.int32, 32000, buffers=2)", "launch", "248 KiB"),
        (f"{LOADED}u.get_value(8)", "bounds", "index 8"),
        (f"{LOADED}u.set_value(-1, 0)", "bounds", "index -1"),
        (f"{START}aicore.data_copy_pad(u, a[len(a) - 2:], 3)", "bounds", "has 2"),
        (f"{START}u.get_value(0)", "uninitialized", "not written"),
        (f"{START}u.set_value(0, 1)\naicore.data_copy_pad(a, u, 2)", "uninitialized", "element 1"),
        (f"{START}u.set_value(0, 1)\naicore.data_copy_pad(a, u, 1)", "race", "set_atomic_add"),
        ("asc.threadIdx.x", "compile", "only inside an @asc.kernel"),
        ("a[0] = 1", "compile", "data_copy_pad"),
        ("1 // aicore.block_idx()", "arithmetic", "ZeroDivisionError"),
    ],
)
def test_a_fault_has_its_kind_line_and_cause(body, kind, words):
    error = fault(serial(body)[2], out := ints(16384))
    assert (error.kind, error.line) == (kind, 3 + body.count("\n"))
    assert words in str(error)
    assert not out.any()


def test_atomic_mode_adds_every_blocks_copy():
    kernel = serial(
        f"{START}u.set_value(0, aicore.block_idx() + aicore.block_num())\n"
        "aicore.set_atomic_add()\naicore.data_copy_pad(a, u, 1)"
    )
    kernel[3](out := np.int32([100]))
    assert out[0] == 112


TILES = """
    q, total, tiles = aicore.Queue(np.int32, 8192, buffers=2), 0, len(a) // 8192

    def fetch(k):
        if k < tiles:
            u = q.alloc()
            aicore.data_copy_pad(u, a[8192 * k :], 8192)
            q.enqueue(u)

    if ahead:
        fetch(0)
    for k in range(tiles):
        fetch(k + ahead)
        u = q.dequeue()
        total += sum(u.get_value(i) for i in range(40))
        q.free(u)
    assert total == 40 * tiles
"""


def test_prefetching_overlaps_copy_and_compute():
    kernel, x = serial(TILES, "a, ahead"), np.ones(16 * 8192, np.int32)
    plain, ahead = kernel[1](x, 0), kernel[1](x, 1)
    assert plain.aiv_mte2_ratio + plain.aiv_scalar_ratio == pytest.approx(1, abs=0.01)
    # The copies that are under way together share their latency.
    assert 0.9 * plain.aiv_mte2_time_us < ahead.aiv_mte2_time_us <= plain.aiv_mte2_time_us
    assert ahead.aiv_time_us < 0.65 * plain.aiv_time_us
