"""What any sound model must say, with no published figure."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support import check_histogram as check
from support import fault, ints, simt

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
    return check(load_case(case).tuned(grid, None, None), data, Device(**device))[0].time_us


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
    whole, half = (histogram_time(case, generate(size=n)) for n in (size, size // 2))
    assert 0.5 < half / whole < 0.55  # zeroing and adding up do not shrink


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
