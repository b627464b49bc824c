"""Each piece of advice, for a kernel that earns it and for its mended twin."""

import numpy as np
import pytest
from support import ints, serial, simt

from histostory import Device

SIZE = 1 << 17
SWEEP = "for i in range(g, len(a), asc.gridDim.x * asc.blockDim.x):\n    "
COPY = f"{SWEEP}b[i] = a[i]"
WIDE = SWEEP.replace("len(a)", "len(a) // 4") + "b.view(asc.int4)[i] = a.view(asc.int4)[i]"
ROW = "for i in range({0} * 8192 + {1}, ({0} + 1) * 8192, {2}): b[i] = a[i]"
THREAD_PER_ROW = "if g < 8:\n    " + ROW.format("g", 0, 1)
BLOCK_PER_ROW = ROW.format("asc.blockIdx.x", "t", "asc.blockDim.x")
OWN = "v = asc.local(16, int)\nfor k in range({}): v[k] = k + g\nb[g] = v[3]"
CROWDED = f"{SWEEP}b[i] = " + " + ".join(f"a[i] * (g ^ {k})" for k in range(24))
TILE = "u = asc.ubuf((512, {}), asc.int32)\nfor k in range(len(a) >> 10):\n    u[t, k & 31] = k"
COUNTED = "u = asc.ubuf(512, asc.int32)\nu[t] = 0\n" + SWEEP
LOOP = "v = 0\nfor k in range({}):\n    v = v * 3 // 5 + k\nb[g] = v"


def advise(profile):
    return list(profile.analysis.work.advise(profile))


def launch(body, grid=4, block=512, bound=512):
    kernel = simt(body, "a, b").with_launch_bounds(bound)
    return lambda: kernel[grid, block, Device(cores=4)](ints(SIZE), ints(SIZE))


def on_pipes(body):
    start = "q = aicore.Queue(np.int32, 8192, buffers=2); aicore.set_atomic_add()\n"
    return lambda: serial(start + body)[1, Device(cores=1)](ints(SIZE))


def tiles(gets, ahead=False):
    fetch = "u = q.alloc(); aicore.data_copy_pad(u, a[k * 8192:], 8192); q.enqueue(u)\n"
    use = f"u = q.dequeue(); [u.get_value(i) for i in range({gets})]; q.free(u)"
    return on_pipes(
        f"k = 0; {fetch}" * ahead + f"for k in range({int(ahead)}, 16):\n {fetch} {use}"
    )


def atomic_copies(count):
    copy = "aicore.data_copy_pad(a, u, 1)"
    return on_pipes(f"u = q.alloc(); u.set_value(0, 1)\nfor k in range({count}): {copy}")


PAIRS = [
    ("idle cores", 2, launch(COPY, grid=1), launch(COPY)),
    ("last round", 2, launch(COPY, grid=5), launch(COPY, grid=8)),
    ("short blocks", 2, launch(COPY, grid=512), launch(COPY)),
    ("few warps", 2, launch(COPY, block=128), launch(COPY, 4, 2048, 2048)),
    ("narrow loads", 5, launch(COPY, block=1024, bound=1024), launch(WIDE, 4, 1024, 1024)),
    ("uneven blocks", 2, launch(THREAD_PER_ROW, grid=8), launch(BLOCK_PER_ROW, grid=8)),
    ("stack arrays", 2, launch(OWN.format("a[g] + 16")), launch(OWN.format(16))),
    ("slow atomics", 5, launch(f"{SWEEP}asc.atomic_sub(b[i], 1)"), launch(f"{SWEEP}b[i] -= 1")),
    (
        "hot atomics",
        4,
        launch("asc.atomic_cas(b[0], 0, 1)"),
        launch("if t % 32 == 0: asc.atomic_cas(b[g], 0, 1)"),
    ),
    ("spills", 2, launch(CROWDED, bound=2048), launch(CROWDED)),
    ("uncoalesced access", 5, launch(f"{SWEEP}b[i * 33 % len(a)] = a[i]"), launch(COPY)),
    ("bank conflicts", 6, launch(TILE.format(32)), launch(TILE.format(34))),
    (
        "hot atomics",
        7,
        launch(f"{COUNTED}asc.atomic_add(u[t], 1)"),
        launch(f"{COUNTED}u[t] += 1"),
    ),
    (
        "hot atomics",
        5,
        launch(f"{SWEEP}asc.atomic_add(b[0], 1)"),
        launch(f"{COPY}\nif t == 0: asc.atomic_add(a[g], 1)"),
    ),
    (
        "divergence",
        5,
        launch(LOOP.format("320 * (t % 32 == 0)")),
        launch(LOOP.format("10 + g - g")),
    ),
    ("Scalar pipe", 6, tiles(2000), tiles(1)),
    ("no overlap", 5, tiles(30), tiles(20, ahead=True)),
    ("hot atomics", 5, atomic_copies(100), atomic_copies(1)),
]


@pytest.mark.parametrize(("topic", "line", "earns", "mended"), PAIRS, ids=[p[0] for p in PAIRS])
def test_advice_goes_to_the_line_that_earns_it_and_following_it_helps(topic, line, earns, mended):
    before, after = earns(), mended()
    assert (topic, line) in [(advice.topic, advice.where.line) for advice in advise(before)]
    assert topic not in [advice.topic for advice in advise(after)]
    assert after.task_duration_us < 0.9 * before.task_duration_us


def test_a_sound_kernel_gets_no_advice():
    assert advise(launch(WIDE, 4, 1024, 1024)()) == []


def test_a_larger_block_helps_where_it_is_advised():
    few, more = (launch(COPY, block=block)().task_duration_us for block in (128, 256))
    assert more < 0.7 * few


def test_atomics_without_contention_are_not_hot():
    for atomic in "add", "sub":
        advice = advise(launch(f"{SWEEP}asc.atomic_{atomic}(b[i], a[i])")())
        assert "hot atomics" not in [each.topic for each in advice]


def test_a_cas_is_not_told_to_add_up():
    (advice,) = advise(launch("asc.atomic_cas(b[0], 0, 1)")())
    assert "Add up" not in advice.message


def test_one_long_block_among_many_is_not_blamed_on_starting_them():
    topics = [each.topic for each in advise(launch(THREAD_PER_ROW, grid=64, block=32)())]
    assert "uneven blocks" in topics
    assert "short blocks" not in topics


def test_a_block_of_over_a_millisecond_is_given_in_plain_digits():
    profile = launch(THREAD_PER_ROW.replace("8192", "16384"), grid=8)()
    (advice,) = [each for each in advise(profile) if each.topic == "uneven blocks"]
    longest = profile.analysis.block_us.max()
    assert longest > 1000
    assert f"takes {longest:.1f} µs" in advice.message


@pytest.mark.parametrize(
    ("verdict", "block", "body"),
    [
        ("latency", 32, COPY),
        ("memory", 1024, f"{SWEEP}b[i * 33 % len(a)] = a[i]"),
        ("atomics", 1024, f"{SWEEP}asc.atomic_add(b[0], 1)"),
        ("compute", 1024, f"{SWEEP}b[i] = " + "math.sin(" * 40 + "a[i]" + ")" * 40),
    ],
)
def test_the_verdict_names_what_bounds_the_kernel(verdict, block, body):
    profile = simt(body, "a, b")[2, block](*np.zeros((2, 1 << 15), np.float32))
    assert profile.analysis.limited_by == verdict
