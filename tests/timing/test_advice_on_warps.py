"""Advice on idle threads, small blocks and narrow loads, against kernels that follow it."""

import re

import numpy as np
import pytest
from support import cpp_file, ints, simt

from histostory import Device

# A warp copies a row of x to so many rows of y, so many bytes for each lane at a time.
ROWS = """
struct alignas(BYTES) Pack { float v[BYTES / 4]; };
__global__ __launch_bounds__(1024) void spread(const float* x, float* y, int rows) {
    const int packs = 4096 / BYTES;
    int warps = gridDim.x * blockDim.x / 32;
    for (int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32; row < rows; row += warps)
        for (int c = threadIdx.x % 32; c < packs; c += 32) {
            Pack pack = reinterpret_cast<const Pack*>(x)[row * packs + c];
#pragma unroll
            for (int j = 0; j < COPIES; j++)
                reinterpret_cast<Pack*>(y)[(j * rows + row) * packs + c] = pack;
        }
}
"""
# Each of 64 keys is counted by PARTS threads. The block has 256.
COUNT = """
int key = threadIdx.x % 64, part = threadIdx.x / 64, count = 0;
if (part < PARTS)
    for (int i = part; i < 512; i += PARTS) count += keys[i] == key;
counts[threadIdx.x] = count;
"""
COUNTING = {
    "simt": (f"__global__ void k(int* keys, int* counts) {{ {COUNT} }}", (1, 256)),
    "block-level": (
        f"__simt_vf__ void tally(__gm__ int* keys, __gm__ int* counts) {{ {COUNT} }}\n"
        "__global__ __vector__ void k(__gm__ int* keys, __gm__ int* counts) {\n"
        "    asc_vf_call<tally>(dim3(256), keys, counts);\n"
        "}",
        (1,),
    ),
}


def by_topic(profile):
    return {each.topic: each for each in profile.advice}


def spread(width, copies, block):
    kernel = cpp_file(ROWS, defines={"BYTES": width, "COPIES": copies})
    x, y = np.ones((128, 1024), np.float32), np.zeros((copies * 128, 1024), np.float32)
    return kernel[4, block, Device(cores=4)](x, y, 128)


@pytest.mark.parametrize(("copies", "block"), [(1, 256), (1, 1024), (2, 512), (4, 512)])
def test_the_advised_width_is_about_the_best(copies, block):
    profiles = {width: spread(width, copies, block) for width in (4, 8, 16)}
    times = {width: each.task_duration_us for width, each in profiles.items()}
    advice = by_topic(profiles[4])["narrow loads"]
    width = int(re.search(r"Load (\d+) B", advice.message)[1])
    assert "Pack pack =" in advice.where.text
    assert times[width] < min(0.9 * times[4], 1.1 * min(times.values()))
    assert "narrow loads" not in by_topic(profiles[width])


def test_where_no_wider_load_pays_several_are_told_to_go_together():
    sweep = "a, b = x.view(asc.int2), y.view(asc.int2)\nfor i in range(t, len(a), {}):\n    "
    single = sweep.format(1024) + "b[i] = a[i]"
    loads = "; ".join(f"v{k} = a[i + {1024 * k}]" for k in range(4))
    stores = "; ".join(f"b[i + {1024 * k}] = v{k}" for k in range(4))
    draft, grouped = (
        simt(body, "x, y")[1, 1024, Device(cores=1)](ints(1 << 17), ints(1 << 17))
        for body in (single, sweep.format(4096) + f"{loads}; {stores}")
    )
    assert by_topic(draft)["one load at a time"].line == 6
    assert grouped.task_duration_us < 0.9 * draft.task_duration_us
    assert grouped.advice == []


@pytest.mark.parametrize(("source", "launch"), COUNTING.values(), ids=COUNTING)
def test_idle_threads_are_told_to_share_the_loop(source, launch):
    draft, shared = (
        cpp_file(source, defines={"PARTS": parts})[(*launch, Device(cores=1))](ints(512), ints(256))
        for parts in (1, 4)
    )
    advice = by_topic(draft)["idle threads"]
    assert "i < 512" in advice.where.text
    assert "2 of a block's 8 warps" in advice.message
    assert "few warps" not in by_topic(draft)
    assert shared.task_duration_us < 0.7 * draft.task_duration_us
    assert "idle threads" not in by_topic(shared)


def test_a_short_step_of_one_warp_is_no_reason_for_advice():
    body = """
    for i in range(t, len(a), 512): a[i] += 1
    asc.syncthreads()
    if t < 32:
        for i in range(t, a[0] + 255, 32): b[i] = i
    """
    profile = simt(body, "a, b")[1, 512, Device(cores=1)](ints(1 << 16), ints(256))
    assert "idle threads" not in by_topic(profile)


def test_a_small_block_that_only_computes_is_told_to_grow():
    body = """
    v = t
    for i in range(t, 1 << 14, asc.blockDim.x): v = (v * 3 + i) & 1023
    a[t] = v
    """
    small, larger = (simt(body)[1, block, Device(cores=1)](ints(1024)) for block in (64, 1024))
    assert "latency of instructions" in by_topic(small)["few warps"].message
    assert larger.task_duration_us < 0.7 * small.task_duration_us
    assert larger.advice == []


@pytest.mark.parametrize(
    ("limit", "block", "words"), [("shared memory", 128, 20_000), ("blocks", 32, 32)]
)
def test_the_h100_names_what_keeps_more_blocks_out(limit, block, words):
    body = f"""
    u = asc.ubuf({words}, asc.int32)
    u[t] = t
    for i in range(g, len(a), asc.gridDim.x * asc.blockDim.x): a[i] += u[t]
    """
    profile = simt(body)[64, block, Device(chip="h100", cores=2)](ints(1 << 18))
    assert "of 64 warps, too few to hide" in by_topic(profile)["few warps"].message
    assert f"Its limit on {limit} allows" in by_topic(profile)["few warps"].message


def test_a_loop_of_two_passes_is_not_told_to_load_four_at_once():
    body = """
    a, b = x.view(asc.int2), y.view(asc.int2)
    for row in range(t // 32, len(a) // 64, 32):
        for i in range(t % 32, columns, 32): b[row * 64 + i] = a[row * 64 + i]
    """
    launch = simt(body, "x, y, columns")[1, 1024, Device(cores=1)]
    assert "one load at a time" not in by_topic(launch(ints(1 << 17), ints(1 << 17), 64))


def test_loads_that_feed_atomics_are_not_told_to_be_wider():
    body = "for i in range(t, len(a), 256): asc.atomic_add(b[i], a[i])"
    profile = simt(body, "a, b")[1, 256, Device(cores=1)](ints(1 << 15), ints(1 << 15))
    assert profile.limited_by == "latency"
    assert "narrow loads" not in by_topic(profile)


def test_a_grid_with_more_threads_than_rows_is_not_told_to_use_a_larger_block():
    body = """
    if g < 128:
        for i in range(g, len(a), 128): a[i] += 1
    """
    small, larger = (simt(body)[4, block, Device(cores=4)](ints(1 << 15)) for block in (64, 128))
    assert larger.task_duration_us > 0.9 * small.task_duration_us
    assert "few warps" not in by_topic(small)
