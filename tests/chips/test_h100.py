"""The H100's own rules: limits, resident blocks, sectors, banks and independent lanes."""

import numpy as np
import pytest
from support import cpp, fault, ints, simt

from histostory import Device, asc, load
from histostory.chips.occupancy import h100_occupancy
from histostory.errors import InputError

H100 = Device(chip="h100")
TRANSPOSE = """
    u, x, y = asc.ubuf((32, pitch), asc.int32), asc.threadIdx.x, asc.threadIdx.y
    u[y, x] = a[32 * y + x]
    asc.syncthreads()
    b[32 * y + x] = u[x, y]
"""
EXCHANGE = "u = asc.ubuf(64, asc.int32)\nu[t] = t\n{}\na[t] = u[t ^ {}]"


def conflicts(profile):
    return sum(line.bank_conflicts or 0 for line in profile.lines)


def test_the_simt_cases_pass_in_nvidias_words(cli):
    assert [row["passed"] for row in cli.json("compare", "--chip", "h100")] == [True] * 3
    shown = "".join(cli(word, "--case", 3, "--chip", "h100").stdout for word in ("run", "profile"))
    assert all(word in shown for word in ("SMs", "shared memory", "ccupancy", "Roofline"))
    assert not any(word in shown for word in ("UB", "aiv_", "mte", "cores", "Task"))
    assert "no Scalar unit" in cli("run", "--case", 0, "--chip", "h100", code=1).stderr


def test_its_rows_have_no_figures_of_pipes(cli):
    words = "run", "--case", 3, "--chip", "h100"
    row, text = cli.json(*words), cli(*words, "--format", "csv").stdout
    assert row["aiv_time_us"] is row["bound"] is None
    assert row["limited_by"] in text
    assert "aiv_" not in text


def test_a_users_names_keep_their_words():
    kernel = simt("UB = asc.ubuf(4, asc.int32)\ncores[t] = UB[t]", "cores")
    assert "UB[0]" in fault(kernel[1, 1, H100], ints(1)).summary
    assert "cores[1]" in fault(simt("cores[t] = 0", "cores")[1, 2, H100], ints(1)).summary


@pytest.mark.parametrize(("device", "cured"), [(H100, 33), (Device(), 34)])
def test_each_chip_has_its_own_padding(device, cured):
    kernel, a = simt(TRANSPOSE, "a, b, pitch"), np.arange(1024, dtype=np.int32)
    found = {p: conflicts(kernel[1, (32, 32), device](a, ints(1024), p)) for p in (32, 33, 34)}
    assert [pitch for pitch, count in found.items() if not count] == [cured]


def test_wide_accesses_that_are_side_by_side_do_not_conflict():
    kernel = simt("u = asc.ubuf(64, asc.int4)\nu[t * n] = asc.int4(t, t, t, t)", "n")
    assert [conflicts(kernel[1, 32, H100](n)) for n in (1, 2)] == [0, 4]


def test_a_sector_has_32_bytes():
    (line,) = (each for each in simt("a[t] = 1")[1, 32, H100](ints(32)).lines if each.line == 4)
    assert line.sectors_per_request == 4


@pytest.mark.parametrize(("threads", "shared"), [(32, 0), (256, 40_000), (1024, 0), (96, 200_000)])
def test_an_sm_holds_as_many_blocks_as_the_occupancy_rules_allow(threads, shared):
    meet = "if t == 0:\n    asc.atomic_add(a[0], 1)\n"
    meet += "    while asc.atomic_add(a[0], 0) < asc.gridDim.x: pass"
    kernel, device = simt(meet).with_dynamic_ub(shared), Device(chip="h100", cores=3)
    profile = kernel[1, threads, device](ints(1))
    allowed = h100_occupancy(threads, profile.registers, shared)
    assert profile.occupancy == allowed.occupancy
    kernel[3 * allowed.blocks_per_sm, threads, device](ints(1))
    assert fault(kernel[3 * allowed.blocks_per_sm + 1, threads, device], ints(1)).kind == "hang"


def test_its_limits():
    kernel = simt("if t == 0: asc.atomic_add(a[0], 1)").with_launch_bounds(2048)
    kernel[70_000, 32, H100](count := ints(1))
    assert count[0] == 70_000
    for grid, block in (1, 1025), ((1, 65536), 32), (1, (1, 1, 65)), (1 << 21, 32):
        assert fault(kernel.__getitem__, (grid, block, H100)).kind == "launch"
    assert "shared memory" in fault(kernel.with_dynamic_ub(228 << 10)[1, 32, H100], count).summary


def test_a_chip_file_may_be_based_on_it(tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "h100"\ncores = 114\ngm_gb_per_s = 2000')
    chip = Device(chip=path).chip
    assert (chip.cores, chip.gm_gb_per_s, chip.clock_mhz) == (114, 2000, 1980)
    path.write_text('base = "a100"')
    for wrong in path, "a100":
        with pytest.raises(InputError, match="h100"):
            Device(chip=wrong)


@pytest.mark.parametrize("between", ["pass", "asc.threadfence_block()", "v = asc.shfl(t, 0)"])
def test_an_exchange_between_lanes_needs_a_syncwarp(between):
    found = fault(simt(EXCHANGE.format(between, 1))[1, 64, H100], ints(64))
    assert (found.kind, found.line) == ("race", 7)
    assert "hopper.syncwarp()" in found.remedy


@pytest.mark.parametrize("device", [H100, Device(strict=True)])
def test_a_syncwarp_orders_a_warp_and_no_more(device):
    simt(EXCHANGE.format("hopper.syncwarp()", 1))[1, 64, device](a := ints(64))
    assert (a == np.arange(64) ^ 1).all()
    assert fault(simt(EXCHANGE.format("hopper.syncwarp()", 32))[1, 64, device], a).kind == "race"


def test_a_syncwarp_orders_only_the_lanes_in_its_mask():
    body = (
        "__shared__ int u[32]; u[t] = t; __syncwarp(t < 16 ? 0xffff : 0xffff0000); a[t] = u[t ^ n];"
    )
    kernel = cpp(body, "int* a, int n", suffix=".cu")
    kernel[1, 32, H100](ints(32), 8)
    assert "__syncwarp()" in fault(kernel[1, 32, H100], ints(32), 16).remedy


@pytest.mark.parametrize(
    "body",
    [
        "if g >= n: return\nu[t] = g\nasc.syncthreads()\na[g] = u[0]",
        "if g < n:\n    u[t] = g\n    asc.syncthreads()\n    a[g] = u[0]",
        "u[t] = g\nfor k in range(3):\n    asc.syncthreads()\n    if g >= n: return\na[g] = u[0]",
    ],
)
def test_a_thread_that_has_returned_counts_as_arrived(body):
    kernel = simt("u = asc.ubuf(1024, asc.int32)\n" + body, "a, n")
    kernel[5, 1024, Device(chip="h100", cores=1)](a := ints(4200), 4200)
    assert (a == np.arange(4200) // 1024 * 1024).all()
    assert fault(kernel[5, 1024], a, 4200).kind == "barrier"


def test_a_thread_that_skips_a_barrier_and_goes_on_does_not():
    kernel = simt("if t < 16: asc.syncthreads()\na[t] = 1")
    assert fault(kernel[1, 64, H100], ints(64)).kind == "barrier"


def test_a_lane_may_wait_for_another_of_its_warp():
    kernel = simt("""
        while asc.atomic_cas(a[0], 0, 1) != 0: pass
        asc.threadfence()
        asc.stcg(a[1], asc.ldcg(a[1]) + 1)
        asc.threadfence()
        asc.atomic_exch(a[0], 0)
    """)
    kernel[2, 40, H100](a := ints(2))
    assert a[1] == 80
    assert fault(kernel[2, 40], ints(2)).kind == "hang"
    assert fault(simt("while asc.atomic_add(a[0], 0) == 0: pass")[1, 32, H100], a).kind == "hang"


@pytest.mark.parametrize("device", [H100, Device()])
def test_the_roofline_counts_flops_and_bytes(device):
    kernel, (x, y) = simt("y[g] = 2 * x[g] + 1", "x, y"), np.ones((2, 1 << 16), np.float32)
    roofline = kernel[64, 1024, device](x, y).roofline
    assert roofline.flops_per_byte == 2 / 8
    assert roofline.gflops < roofline.roof_gflops == device.chip.gm_gb_per_s / 4
    assert simt("a[t] = t")[1, 32, device](ints(32)).roofline is None
    assert H100.chip.peak_gflops == pytest.approx(67_000, rel=0.01)  # as NVIDIA states it


def test_a_loop_spends_cycles_resolving_branches():
    kernel = simt("for k in range(len(a)): a[k] = k")
    assert kernel[1, 1, H100](ints(100)).warp_states["Branch Resolving"] > 0.05


def test_more_blocks_never_beat_the_bandwidth():
    x = np.zeros(1 << 20, asc.float4)
    time = simt("if a[g].x: a[g].y = 1")[4096, 256, H100](x).task_duration_us
    assert 1 < time / (x.nbytes / H100.chip.gm_gb_per_s / 1000) < 1.8


def cuda(body):
    return cpp(body, "int* a", suffix=".cu")


@pytest.mark.parametrize(
    "ending",
    [
        "__reduce_add_sync(~0u, 1)",
        "__popc(__ballot_sync(~0u, 1))",
        "__shfl_sync(~0u, t % 32, 31) + 1",
    ],
)
def test_lanes_that_took_a_lock_in_turn_meet_again(ending):
    lock = "while (atomicCAS(&a[128], 0, 1)) {} atomicExch(&a[128], 0);"
    cuda(f"{lock} a[blockIdx.x * 64 + t] = {ending};")[2, 64, H100](a := ints(129))
    assert (a[:128] == 32).all()


def test_lanes_meet_in_each_iteration_while_others_have_left_the_loop():
    kernel = cuda("""
        for (int i = t; i < 100; i += 64) {
            while (atomicCAS(&a[0], 0, 1)) {}
            atomicExch(&a[0], 0);
            atomicAdd(&a[1], __popc(__ballot_sync(~0u, 1)));
        }
    """)
    kernel[1, 64, H100](a := ints(2))
    assert a[1] == 96 * 32 + 4 * 4


@pytest.mark.parametrize("size", [8, 32])
def test_the_tiles_of_a_warp_take_a_lock_in_turn(size):
    kernel = cuda(f"""
        namespace cg = cooperative_groups;
        auto tile = cg::tiled_partition<{size}>(cg::this_thread_block());
        if (tile.thread_rank() == 0) while (atomicCAS(&a[64], 0, 1)) {{}}
        a[t] = tile.shfl(t, 0);
        tile.sync();
        if (tile.thread_rank() == 0) atomicExch(&a[64], 0);
    """)
    kernel[1, 64, H100](a := ints(65))
    assert (a[:64] == np.arange(64) // size * size).all()


@pytest.mark.parametrize("before", ["pass", "while asc.atomic_cas(a[32], 0, 1) != 0: pass"])
def test_in_python_a_syncwarp_in_a_branch_is_of_the_lanes_that_take_it(before):
    kernel = simt(f"""
        u = asc.ubuf(32, asc.int32)
        {before}
        asc.atomic_exch(a[32], 0)
        if t < 16:
            u[t] = t
            hopper.syncwarp()
            a[t] = u[t ^ 1]
        asc.atomic_add(a[33], 1)
    """)
    kernel[1, 32, H100](a := ints(34))
    assert a.tolist() == [t ^ 1 for t in range(16)] + [0] * 17 + [32]


def test_in_python_they_meet_at_a_syncwarp():
    kernel = simt("""
        while asc.atomic_cas(a[40], 0, 1) != 0: pass
        asc.atomic_exch(a[40], 0)
        hopper.syncwarp()
        a[t] = asc.reduce_add(1)
    """)
    kernel[1, 40, H100](a := ints(41))
    assert a[:40].tolist() == [32] * 32 + [8] * 8


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("int v = 0; if (t < 16) v = __ballot_sync(~0u, 1); a[t] = v;", "only some of the lanes"),
        ("if (t < 16) __syncwarp(); a[t] = 1;", "only some of the lanes"),
        ("a[t] = __shfl_sync(0xff, t, 0);", "not in its own mask"),
    ],
)
def test_a_mask_must_name_the_lanes_that_come(body, words):
    assert words in fault(cuda(body)[1, 32, H100], ints(32)).summary


@pytest.mark.parametrize(
    "body",
    [
        "int v = 0; if (t < 16) v = __ballot_sync(0xffff, 1); a[t] = v;",
        "if (t >= 16) return; a[t] = __ballot_sync(~0u, 1);",
        "if (t < 16) a[t] = __ballot_sync(~0u, 1);",
    ],
)
def test_nobody_waits_for_lanes_that_are_not_named_or_have_returned(body):
    cuda(body)[1, 32, H100](a := ints(32))
    assert a.tolist() == [0xFFFF] * 16 + [0] * 16


def test_a_grid_barrier_leaves_no_stale_line_as_it_does_on_ascend():
    kernel = cuda("""
        auto grid = cooperative_groups::this_grid();
        int own = blockIdx.x * 32 + t, seen = a[own ^ 32];
        grid.sync(); a[own] = seen + 1; grid.sync();
        a[64 + own] = a[own ^ 32];
    """)
    kernel[2, 32, H100](a := ints(128))
    assert (a == 1).all()
    assert "stale" in fault(kernel[2, 32], ints(128)).summary


def test_an_atomic_of_block_scope_is_flagged_in_global_memory():
    assert cuda("atomicAdd_block(a, 1);")[2, 32, H100](ints(1)).warnings
    own = cuda("__shared__ int u; u = 0; __syncthreads(); atomicAdd_block(&u, 1);")
    assert not own[2, 32, H100](ints(1)).warnings


@pytest.mark.parametrize(
    ("attribute", "block", "cap"),
    [
        ("", 256, 255),
        ("", 1024, 64),
        ("__launch_bounds__(768)", 256, 80),
        ("__launch_bounds__(256, N / 5)", 256, 32),
        ("__maxnreg__(N)", 1024, 40),
        ("__launch_bounds__(Both<256, 4>::a, Both<256, 4>::b)", 256, 64),
    ],
)
def test_registers_are_capped_as_by_nvcc(tmp_path, attribute, block, cap):
    text = "template <int A, int B> struct Both { static constexpr int a = A, b = B; };"
    text += f"template <class T, int N> __global__ void {attribute} k(T* a) {{ a[0] = 1; }}"
    (path := tmp_path / "k.cu").write_text(text)
    profile = load(path, "k<int, 40>")[1, block, H100](ints(1))
    assert profile.analysis.work.registers.cap == cap


def test_a_last_block_has_its_sm_to_itself():
    kernel = simt("v = g\nfor k in range(len(a) // 32): v = v * v + k\na[g] = v")
    device = Device(chip="h100", cores=2)
    alone, full, over, twice = (
        kernel[grid, 256, device](ints(8192)).task_duration_us for grid in (1, 16, 17, 32)
    )
    assert full < over < full + alone < twice
