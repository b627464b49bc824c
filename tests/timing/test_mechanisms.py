"""What a kernel in C++ pays for, and what it does not. No published figure is used."""

from itertools import pairwise

import numpy as np
import pytest

from histostory import Device, load
from histostory.timing.counts import Metric

HEAD = '#include "kernel_operator.h"\n#include "simt_api/asc_simt.h"\nusing namespace AscendC;\n'
SWEEP = "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)"


@pytest.fixture
def cpp(tmp_path):
    def loaded(text):
        (path := tmp_path / "k.asc").write_text(HEAD + text)
        return load(path)

    return loaded


@pytest.fixture
def threads(cpp):
    def launched(body, n=1 << 15, bound=512):
        kernel = cpp(
            f"__global__ __launch_bounds__({bound}) void k(int* x, int* y, int n) {{ {body} }}"
        )
        return kernel[4, 512](np.ones(n + 4096, np.int32), np.zeros(n, np.int32), n)

    return launched


def total(profile, metric):
    return profile.analysis.work.counts.total[metric]


def test_a_function_that_is_never_called_costs_nothing(cpp):
    def time(other):
        kernel = cpp(f"""
            __simt_vf__ __launch_bounds__(2048) inline void light(__gm__ int* x, int n) {{
                {SWEEP} x[i]++;
            }}
            __simt_vf__ inline void heavy(__gm__ int* x, int n, int64_t a, int64_t b) {{
                {SWEEP} x[i] = i / a * b + i % b / a;
            }}
            __global__ __vector__ void k(__gm__ int* x, int n, int64_t a, int64_t b) {{
                if (n > 0) asc_vf_call<light>(dim3(2048), x, n);
                {other}
            }}""")
        return kernel[4](np.zeros(1 << 16, np.int32), 1 << 16, 3, 5).task_duration_us

    assert time("else asc_vf_call<heavy>(dim3(512), x, n, a, b);") == pytest.approx(time(""), 0.01)


def test_one_more_register_never_moves_a_time_by_a_quarter(threads):
    work = threads(f"{SWEEP} y[i] = x[i];", bound=2048).analysis.work
    chip, times = Device().chip, []
    for needed in range(15, 24):
        object.__setattr__(work, "registers", work.registers._replace(needed=needed, scratch=0))
        times.append(work.predict(chip).task_duration_us)
    assert times[0] == times[1] < times[2]
    assert all(1 <= b / a < 1.25 for a, b in pairwise(times))


def test_a_load_from_gm_does_not_move_above_a_store_to_ub(threads):
    tile = "__ubuf__ int u[1024]; int t = threadIdx.x;"
    end = "asc_syncthreads(); y[blockIdx.x * 512 + t] = u[1023 - t] + u[511 - t];"
    together = threads(f"{tile} int a = x[t], b = x[t + 512]; u[t] = a; u[t + 512] = b; {end}")
    in_turn = threads(f"{tile} u[t] = x[t]; u[t + 512] = x[t + 512]; {end}")
    assert total(in_turn, Metric.GM_WAITS) == 2 * total(together, Metric.GM_WAITS)
    assert in_turn.task_duration_us > together.task_duration_us


def test_a_volatile_local_is_on_the_stack(threads):
    plain, kept = (
        threads(f"{SWEEP} {{ {how} int v = x[i]; y[i] = v + v; }}") for how in ("", "volatile")
    )
    assert (plain.stack_bytes, kept.stack_bytes) == (0, 8)
    assert total(kept, Metric.ACCESSES) == 2.5 * total(plain, Metric.ACCESSES)
    assert kept.task_duration_us > plain.task_duration_us


def test_a_volatile_load_is_dearer_than_a_hit_and_cheaper_than_a_bypass(threads):
    loads = "x[i & 511]", "((volatile int*)x)[i & 511]", "asc_ldcg(x + (i & 511))"
    times = [threads(f"{SWEEP} y[i] = {each};").task_duration_us for each in loads]
    assert times[0] < times[1] < times[2]


def test_a_short_arm_is_predicated_and_one_with_a_loop_is_not(threads):
    none, short, looping = (
        total(threads(f"int t = blockIdx.x * 512 + threadIdx.x; {body}"), Metric.BRANCHES)
        for body in ("y[t] = 1;", "if (x[t]) y[t] = 1;", "if (x[t]) while (y[t] < x[t]) y[t]++;")
    )
    assert none == short == 0 < looping


def test_atomics_on_two_bytes_have_a_caveat(cpp):
    kernel = cpp("__global__ void k(half* y) { asc_atomic_add(y + threadIdx.x, half(1)); }")
    assert "2-byte" in kernel[1, 32](np.zeros(32, np.float16)).caveats[0]


COPIES = """
__global__ __vector__ void k(
    __gm__ float* x, int count, int tile, int times, int waits, int bypasses) {
    GlobalTensor<float> own;
    own.SetGlobalBuffer(x + GetBlockIdx() * count);
    if (bypasses) own.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    for (int time = 0; time < times; time++) {
        for (int at = 0; at < count; at += tile) {
            DataCopy(LocalTensor<float>(TPosition::VECIN, 4 * at, tile), own[at], tile);
            if (waits) PipeBarrier<PIPE_ALL>();
        }
        PipeBarrier<PIPE_ALL>();
    }
}"""


@pytest.fixture
def copies(cpp, tmp_path):
    kernel, count = cpp(COPIES), 1 << 15

    def launched(blocks=56, tile=4096, times=1, waits=0, bypasses=0, l2_mib=128):
        (chip := tmp_path / "chip.toml").write_text(f"l2_mib = {l2_mib}")
        x = np.zeros(blocks * count, np.float32)
        return kernel[blocks, Device(chip=chip)](x, count, tile, times, waits, bypasses)

    return launched


def test_copies_hide_each_others_latency_unless_they_are_waited_for(copies):
    assert copies(1, 256, waits=1).aiv_mte2_time_us > 5 * copies(1, 256).aiv_mte2_time_us


def test_all_cores_share_the_bandwidth_of_gm(copies):
    everyone, alone = copies(times=4, bypasses=1), copies(1, times=4, bypasses=1)
    gb_per_s = everyone.gm_read_bytes / everyone.task_duration_us / 1000
    assert 0.8 < gb_per_s / Device().chip.gm_gb_per_s <= 1
    assert alone.task_duration_us < everyone.task_duration_us / 3


def test_a_second_reading_hits_only_in_an_l2_that_is_used_and_large_enough(copies):
    held, small, past = copies(times=4), copies(times=4, l2_mib=2), copies(times=4, bypasses=1)
    assert held.l2_hit_rate == pytest.approx(0.75, abs=0.01)
    assert max(small.l2_hit_rate, past.l2_hit_rate) < 0.03
    assert held.task_duration_us < 0.7 * min(small.task_duration_us, past.task_duration_us)


def test_scalar_waits_once_for_each_line_of_gm(cpp):
    kernel = cpp("""__global__ __vector__ void k(__gm__ int* x, int step) {
        int sum = 0;
        for (int i = 0; i < 16; i++) sum += x[i * step];
        x[0] = sum;
    }""")
    near, far = (kernel[1](np.zeros(1024, np.int32), step).timeline for step in (1, 64))
    assert [sum(each.name == "a read of GM" for each in own) for own in (near, far)] == [1, 16]
