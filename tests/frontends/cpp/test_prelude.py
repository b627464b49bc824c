"""The vendors' functions, against what their documents say."""

import math

import ml_dtypes
import numpy as np
import pytest
from support import cpp, fault, ints

T = np.arange(64)
LANE = T % 32
NAMES = "using namespace AscendC; namespace cg = cooperative_groups;"
TILE = "cg::tiled_partition<8>(cg::this_thread_block())"

INTEGERS = {
    "threadIdx.x - 1 > 100": T == 0,
    "Simt::GetThreadIdx() + Simt::GetThreadNum<0>() + Simt::GetThreadNum<1>()": T + 65,
    "uint3(threadIdx).x + blockDim.y + gridDim.z + warpSize": T + 34,
    "__popc(lanemask_lt()) + 100 * __popc(lanemask_ge())": LANE + 100 * (32 - LANE),
    "lanemask_eq() < 0": LANE == 31,
    "asc_shfl(t, 3, 8)": T // 8 * 8 + 3,
    "asc_shfl_up(t, 2)": np.where(LANE < 2, T, T - 2),
    "__shfl_down_sync(~0u, t, 1, 4)": np.where(T % 4 == 3, T, T + 1),
    "Simt::WarpShflXorSync(t, 1)": T ^ 1,
    "asc_shfl_xor(long(t) << 32, 2) >> 32": T ^ 2,
    "asc_reduce_add(t) + asc_reduce_max(t)": np.where(T < 32, 496 + 31, 1520 + 63),
    "__reduce_add_sync(0xFFFFu << (t & 16), 1)": T * 0 + 16,
    "t & 1 ? __popc(asc_activemask()) : asc_ballot(laneid() < 4)": np.where(T & 1, 16, 5),
    "asc_all(t < 40) + 2 * asc_any(t == 40)": np.where(T < 32, 1, 2),
    "__ffs(__match_any_sync(~0u, t / 4))": LANE // 4 * 4 + 1,
    "__syncthreads_count(t % 3 == 0)": T * 0 + 22,
    f"{TILE}.thread_rank() + 10 * {TILE}.meta_group_rank()": T % 8 + T // 8 * 10,
    f"{TILE}.shfl(int2{{t, -t}}, 1).y": -(T // 8 * 8 + 1),
    f"{TILE}.ballot(t % 4 == 1)": T * 0 + 0x22,
    f"cg::reduce({TILE}, t, cg::greater<int>())": T | 7,
    f"cg::exclusive_scan({TILE}, 2)": T % 8 * 2,
    "t % 3 ? -1 : cg::coalesced_threads().shfl(t, 1)": np.where(T % 3, -1, np.where(T < 32, 3, 36)),
    f"cg::binary_partition({TILE}, t & 1).thread_rank()": T % 8 // 2,
    "cg::tiled_partition(cg::this_thread_block(), 4).thread_rank()": T % 4,
    "__clz(t) + __clz(long(t))": [96 - 2 * int(t).bit_length() for t in T],
    "__brev(unsigned(t)) >> 26": [int(f"{t:06b}"[::-1], 2) for t in T],
    "__umulhi(t, 1u << 31) + __mulhi(-t, 1 << 30)": T // 2 + -T // 4,
    "__byte_perm(0x04030201, t, 0x7740)": 1 + 256 * T,
    "__sad(t, 9, 1) + __hadd(t, INT_MAX) - __rhadd(t, INT_MAX)": abs(T - 9) + 1 - (T + 1) % 2,
    "Simt::UintDiv<uint32_t>(t, 0x24924925, 3)": T // 7,
    "min(t, 9) + max(-t, -5) + umin(-t, 3)": np.minimum(T, 9) + np.maximum(-T, -5) + 3 * (T > 0),
    "__float2int_rn(t * 0.5f)": np.rint(T / 2),
    "__float2int_rna(t * 0.5f) + 100 * __float2int_rd(t * -0.5f)": (T + 1) // 2 + -T // 2 * 100,
    "int(t * 1e9f) + int(NAN)": np.minimum(T * 10**9, 2**31 - 1),
    "Simt::Cast<int, float, RoundMode::CAST_CEIL>(t / 4.0f)": -(-T // 4),
    "__half_as_ushort(__float2half_rz(1 + t / 4096.0f))": 0x3C00 + T // 4,
    "float(__float2half_rn_sat(t * 1e4f)) > 65503": T > 6,
    "__float_as_int(1.0f) >> 23": T * 0 + 127,
    "__hltx2_mask(make_half2(t, 1), make_half2(5, 0))": 0xFFFF * (T < 5),
    "sizeof(float3) + alignof(char3) + sizeof(long4) + sizeof(half2)": T * 0 + 56,
    "__isGlobal(a) + 2 * __isUbuf(a) + 4 * __isLocal(&t)": T * 0 + 5,
}


@pytest.mark.parametrize("expression", INTEGERS)
def test_an_integer_function(expression):
    cpp(f"a[t] = {expression};", before=NAMES)[1, 64](a := ints(64))
    np.testing.assert_array_equal(a, INTEGERS[expression])


X = np.linspace(0.1, 3, 64, dtype=np.float32)
HALF, BF16 = X.astype(np.float16), X.astype(ml_dtypes.bfloat16)
FLOATS = {
    "expf(x) + Simt::Log(x) + std::sqrt(x) + rsqrtf(x)": np.exp(X) + np.log(X) + X**0.5 + X**-0.5,
    "powf(x, 2.5f) + __expf(-x) + atan2f(x, 2)": X**2.5 + np.exp(-X) + np.arctan2(X, 2),
    "erff(x) + lgammaf(x)": [math.erf(x) + math.lgamma(x) for x in X],
    "(sincosf(x, &x, &y), x - y)": np.sin(X) - np.cos(X),
    "(y = modff(x, &x), y - x)": X % 1 - X // 1,
    "fminf(x, NAN) + __saturatef(x) + fdimf(x, 1)": X + np.minimum(X, 1) + np.maximum(X - 1, 0),
    "fmaf(x, x, -x * x)": X.astype("f8") ** 2 - X * X,
    "half(x) * half(x) + half(1)": HALF * HALF + np.float16(1),
    "__bfloat162float(bfloat16_t(x) * bfloat16_t(x))": BF16 * BF16,
    "hsqrt(half(x))": np.sqrt(HALF),
    "__high2float(make_half2(0, x) * make_half2(2, 3))": HALF * np.float16(3),
    "__hfmax2(make_half2(x, 0), make_half2(2, 0), make_half2(0, 0)).x": HALF * 2,
    "float(float8_e4m3_t(x))": X.astype(ml_dtypes.float8_e4m3fn),
}


@pytest.mark.parametrize("expression", FLOATS)
def test_a_float_function(expression):
    kernel = cpp(f"float x = a[t], y;\na[t] = {expression};", "float* a", NAMES)
    profile = kernel[1, 64](a := X.copy())
    assert not profile.warnings
    np.testing.assert_allclose(a, np.asarray(FLOATS[expression], "f8"), rtol=2e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("asc_atomic_add(a, t)", 2016),
        ("atomicSub(a, 1)", -64),
        ("AscendC::Simt::AtomicMax(a, t)", 63),
        ("asc_atomic_or(a, 1 << t % 5)", 31),
        ("atomicInc((unsigned*)a, 9)", 4),
        ("if (t == 5) asc_atomic_cas(a, 0, 7)", 7),
        ("if (!t) asc_stcg(a, asc_ldcg(a) + __ldg(a) + 2)", 2),
    ],
)
def test_a_memory_function(call, expected):
    cpp(f"{call};")[1, 64](a := ints(1))
    assert a[0] == expected


def test_cuda_has_its_own_layouts_and_names():
    body = """
        __shared__ alignas(float4) float3 points[2];
        extern __shared__ int rest[];
        half2 pair(1.0f, 2.0f);
        rest[t] = sizeof(points) + int(__hadd2(pair, {pair.y, pair.y}).y);
        a[t] = rest[t + a[t]];
    """
    kernel = cpp(body, suffix=".cu")
    kernel.with_dynamic_ub(8)[1, 2](a := ints(2))
    assert a.tolist() == [28, 28]
    assert "with_dynamic_ub" in fault(kernel[1, 2], ints(2)).remedy


def test_printf_follows_c(capsys):
    call = r'printf("%d %5.2f|%-4u|%lx %s %c 100%% 数\n", -t, half(1.5f), t, -1L, "a%b", 65 + t);'
    cpp(call)[1, 2](ints(1))
    assert capsys.readouterr().out.split("\n") == [
        "0  1.50|0   |ffffffffffffffff a%b A 100% 数",
        "-1  1.50|1   |ffffffffffffffff a%b B 100% 数",
        "",
    ]


@pytest.mark.parametrize(
    ("mark", "bound"),
    [
        ("", 1024),
        ("__launch_bounds__(N * 2)", 512),
        ("__launch_bounds__(N, 2)", 256),
        ("__maxnreg__(16)", 2048),
    ],
)
def test_the_launch_bound_is_read(mark, bound):
    assert cpp("", before=f"constexpr int N = 256; {mark}").launch_bounds == bound
