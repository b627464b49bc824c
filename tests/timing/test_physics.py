"""What any sound model must say, with no published figure."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support import check_histogram as check
from support import cpp, fault, ints, simt

from histostory import Device, asc
from histostory.chips.chip import builtin_chip
from histostory.histogram.generate import generate
from histostory.histogram.target import load_case

CHIP = builtin_chip()
SWEEP = "for i in range(g, len(a), asc.gridDim.x * asc.blockDim.x):"
COPY = simt(f"{SWEEP} b[i] = a[i]", "a, b")
READ = simt(f"{SWEEP}\n    if a[i].x == 1: b[0] = 1", "a, b")


def time(kernel, grid, block, *args, **device):
    return kernel[grid, block, Device(**device)](*args).task_duration_us


def histogram_time(case, data, grid=None, **device):
    return check(load_case(case).with_launch_shape(grid, None, None), data, Device(**device))[
        0
    ].time_us


@pytest.mark.parametrize("launch", [(1, 256), (7, 1024), (56, 512), (300, 64)])
@pytest.mark.parametrize("kind", [np.uint8, np.int32, asc.float4])
def test_more_bytes_never_take_less_time(launch, kind):
    sizes = 0, 1, 33, 1000, 1100, 8000, 8001, 30_000, 60_000
    times = [time(COPY, *launch, np.zeros(n, kind), np.zeros(n, kind)) for n in sizes]
    assert times == sorted(times)
    assert times[0] < times[-1]


@pytest.mark.parametrize("cores", [56, 1000])
def test_no_kernel_beats_the_bandwidth(cores):
    x = np.zeros(1 << 21, asc.float2)
    floor = x.nbytes / CHIP.gm_gb_per_s / 1000
    assert floor < time(READ, min(cores, 200), 1024, x, ints(1), cores=cores) < 2 * floor


def test_the_bandwidth_comes_from_the_chip_file(tmp_path):
    (chip := tmp_path / "slow.toml").write_text("gm_gb_per_s = 16")
    x = np.zeros(200_000, asc.float2)
    assert time(READ, 56, 1024, x, ints(1), chip=chip) == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("cores", [4, 56, 4096])
def test_every_short_block_is_paid_for_and_none_beats_the_dispatcher(cores):
    few, many = (time(simt("pass", ""), grid, 32, cores=cores) for grid in (10_000, 20_000))
    assert few > 10_000 * CHIP.dispatch_ns / 1000
    assert many == pytest.approx(2 * few, rel=0.02)


def test_more_cores_never_take_more_time():
    times = [time(COPY, 64, 256, ints(1 << 17), ints(1 << 17), cores=n) for n in (1, 8, 56, 64)]
    assert all(slower > faster for slower, faster in pairwise(times))


def test_more_warps_hide_latency():
    one, many = (time(COPY, 1, block, ints(1 << 15), ints(1 << 15)) for block in (32, 512))
    assert one > 8 * many


def test_independent_loads_wait_together():
    start = "for i in range(t, len(a) // 2, 32):\n    v = a[i]\n    "
    free, chained = (
        time(
            simt(f"{start}b[t] = v + a[len(a) // 2 + {index}]", "a, b"), 1, 32, ints(8192), ints(32)
        )
        for index in ("i", "i + v")
    )
    assert chained > 1.4 * free


def test_a_second_pass_is_cheap_until_the_data_cache_overflows():
    def second_pass(kib):
        kernel = simt(f"for _ in range(n):\n    {SWEEP}\n        if a[i]: b[0] = 1", "a, b, n")
        once, twice = (time(kernel, 1, 128, ints(kib * 256), ints(1), n) for n in (1, 2))
        return (twice - once) / kib

    assert second_pass(256) > 2 * second_pass(64)


@pytest.mark.parametrize("case", range(3))
def test_half_the_data_takes_about_half_the_time(case):
    size = 1_000_000 if case else 40_000
    whole, half, none = (histogram_time(case, generate(size=n)) for n in (size, size // 2, 1))
    assert none < 0.15 * whole  # zeroing and adding up do not shrink
    assert (half - none) / (whole - none) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("case", range(4))
def test_values_outside_the_range_skip_their_updates(case):
    inside = generate(size=1_000_000 if case else 40_000)
    outside = replace(inside, x=inside.x + 100)
    assert histogram_time(case, outside) < 0.6 * histogram_time(case, inside)


def test_64_blocks_lose_on_56_cores_and_win_on_64():
    data = generate()
    assert histogram_time(3, data, 64) > histogram_time(3, data, 32)
    assert histogram_time(3, data, 64, cores=64) < histogram_time(3, data, 32, cores=64)


def test_warp_states_and_lines_add_up():
    kernel = simt(f"{SWEEP} b[i] = a[i] // 3\nasc.syncthreads()", "a, b")
    facts = kernel[4, 256](ints(50_000), ints(50_000)).analysis
    assert sum(facts.states.values()) == pytest.approx(256 / 32)
    assert sum(facts.lines.values()) == pytest.approx(1)


def test_what_a_compiler_would_drop_costs_nothing_and_is_still_checked():
    x, nothing = ints(1 << 16), time(simt("pass"), 4, 256, ints(1))
    assert time(simt(f"s = 0\n{SWEEP} s += a[i] // 3"), 4, 256, x) == nothing
    assert fault(simt(f"{SWEEP} s = a[i + 1]")[4, 256], x).kind == "bounds"
    assert fault(simt(f"{SWEEP} s = 1 // a[i]")[4, 256], x).kind == "arithmetic"


def test_a_constant_choice_is_charged_for_one_arm():
    def cost(value):
        return time(simt(f"{SWEEP} a[i] = {value}", SLOW=False), 4, 256, np.ones(1 << 16, "f4"))

    assert cost("math.exp(a[i]) / 3 if SLOW else a[i] + 1") == cost("a[i] + 1")


def test_an_uncontended_atomic_add_is_no_slower_than_load_add_store():
    plain, atomic = (
        time(simt(f"{SWEEP} {body}", "a, b"), 56, 1024, ints(1 << 19), ints(1 << 19))
        for body in ("b[i] += a[i]", "asc.atomic_add(b[i], a[i])")
    )
    assert atomic <= plain


def test_add_min_and_max_have_a_cheap_form_and_sub_has_none():
    add, least, most, sub = (
        time(simt(f"asc.atomic_{op}(a[g], 1)"), 56, 1024, ints(56 * 1024))
        for op in ("add", "min", "max", "sub")
    )
    assert add == least == most < sub / 3


def test_independent_warps_overlap():
    chase = "if t == 0:\n    p = 0\n    for k in range(n): p = a[p]\n    b[t] = p\n"
    count = "if t >= 32:\n    v = t\n    for k in range(10 * n): v = v * v + k\n    b[t] = v\n"
    a = np.random.default_rng(0).permutation(200_000).astype(np.int32)
    *apart, together = (
        time(simt(body, "a, b, n"), 1, 1024, a, ints(1024), 100)
        for body in (chase, count, chase + count)
    )
    assert max(apart) < 1.5 * min(apart)
    assert together == pytest.approx(max(apart), rel=0.15)


def test_a_constant_loop_has_no_cliff_where_it_gets_too_long_to_unroll_whole():
    profiles = [
        simt(f"s = 0\nfor k in range({n}): s += a[t + k * 32]\na[t] = s")[1, 32](ints(4096))
        for n in range(32, 110, 3)
    ]
    assert {each.is_whole for p in profiles for each in p.unrolled.values()} == {True, False}
    assert all(1 < b.task_duration_us / a.task_duration_us < 1.2 for a, b in pairwise(profiles))


def test_a_core_keeps_its_data_cache_from_block_to_block():
    kernel = simt("if a[t * 32]: a[0] = 1")
    one, four = (kernel[n, 256, Device(cores=1)](ints(8192)).l2_reads for n in (1, 4))
    assert one == four


def test_a_sine_of_a_large_angle_is_slow_and_says_so():
    kernel = simt("a[g] = math.sin(a[g])").with_launch_bounds(512)
    small, large = (kernel[1, 512](np.full(512, x, np.float32)) for x in (7e4, 8e4))
    assert large.task_duration_us > 2 * small.task_duration_us
    assert small.caveats == []
    assert "slow path" in large.caveats[0]


def test_a_caveat_widens_the_range():
    usual, doubtful = (
        simt(f"a[g] = math.{name}(a[g])")[1, 32](np.ones(32, np.float32))
        for name in ("exp", "gamma")
    )
    assert usual.task_duration_low_us < usual.task_duration_us < usual.task_duration_high_us
    widths = [each.task_duration_high_us / each.task_duration_low_us for each in (usual, doubtful)]
    assert doubtful.caveats
    assert widths[1] > 1.1 * widths[0]


def test_a_launch_that_waits_in_a_loop_has_a_caveat():
    wait = "if g == 0:\n    while asc.atomic_add(a[0], 0) == 0: pass\n"
    wait += "elif g == 32: asc.atomic_add(a[0], 1)"
    assert "wait for each other" in simt(wait)[1, 64](ints(1)).caveats[0]


def test_each_vf_call_has_a_cost():
    def calls(count):
        before = "__simt_vf__ inline void put(__ubuf__ int* u) { u[threadIdx.x] = 1; }"
        body = "__ubuf__ int u[32];" + "asc_vf_call<put>(dim3(32), u);" * count
        return cpp(body, before=before, block_level=True)[1](ints(1)).task_duration_us

    assert (calls(11) - calls(1)) / 10 == pytest.approx(0.196, rel=0.25)  # as measured


def test_a_range_for_leaves_an_array_in_registers():
    body = "int v[4] = {t, g, 1, 2}; for (int each : v) a[t] += each;"
    assert cpp(body)[1, 32](ints(32)).stack_bytes == 0
