"""Each vendor's language as it is documented: its special values, and what its compiler refuses."""

import numpy as np
import pytest
from support import cpp, cpp_file, fault, ints

from histostory import Device

H100 = Device(chip="h100")
NAMES = "namespace cg = cooperative_groups; using namespace AscendC;"

ON_ASCEND = {
    "__asc_cvt_float2_to_fp8x2(make_float2(NAN, 1e9f), __ASC_SATFINITE, __ASC_E4M3)": 0x7E00,
    "copysignf(2, -0.0f * x) + 10 * copysignf(2, NAN * x)": -18,
    "normf(0, &x) + isnan(sinpif(3e38f * x))": 2,
    "asc_any(x / 2) + asc_all(x / 2) + asc_ballot(x / 2)": 0,
    "asc_reduce_add(x > 0) + asc_reduce_add(uint8_t(200))": 32 + 6400,
    "sizeof(asc_shfl(int8_t(1), 0)) + __popc(~0ull)": 68,
    "__hisnan(__hmaxx2(make_half2(NAN, 0), make_half2(1, 0)).x) + __hisinf(half(-INFINITY))": 2,
    "cg::binary_partition(cg::coalesced_threads(), true).meta_group_size()": 1,
    "cg::tiled_partition(cg::coalesced_threads(), 5 - 1).meta_group_size()": 8,
    "(ASCRT_MAX_VAL_S == INT_MAX) + (__float_as_uint(ASCRT_NAN_F) == 0x7FFFFFFF)": 2,
    "float32_t(float16_t(3.0001f)) + __floorf(x / 2) + sizeof(__fp16) + cce::dim3(2).y": 6,
    "float(std::numeric_limits<half>::max()) + long(NAN * x)": 65504,
}


@pytest.mark.parametrize("expression", ON_ASCEND)
def test_a_value_on_ascend(expression):
    kernel = cpp_file(f"""{NAMES}
        __simt_vf__ void f(__gm__ int* a) {{ float x = a[32]; a[threadIdx.x] = {expression}; }}
        __global__ __vector__ void k(__gm__ int* a) {{ asc_vf_call<f>(dim3(32), a); }}
    """)
    assert not kernel[1](a := np.ones(33, np.int32)).warnings
    assert a[0] == ON_ASCEND[expression]


IN_CUDA = {
    "__popc(~0ull) + __clz(size_t(256)) + __ffs(1ull << 40) + __popcll(~0ull)": 32 + 23 + 64,
    "__hisinf(__float2half(-INFINITY))": -1,
    "(__half2ll_rz(__float2half(NAN)) < 0) + (long(NAN * x) < 0) + int(NAN * x)": 2,
    "__shfl_down_sync(~0u, t, 33)": 1,
    "copysignf(2, -0.0f * x)": -2,
    "__reduce_or_sync(~0u, 1 << t % 3) + __reduce_and_sync(~0u, t | 8)": 15,
    "__reduce_xor_sync(~0u, t + 1)": 32,
    "(__match_all_sync(~0u, 7, &g) == ~0u) + 2 * !__match_all_sync(~0u, t, &g) + 4 * g": 3,
    "__popc(__match_any_sync(~0u, NAN * x))": 32,
    "(__floats2half2_rn(1, 2) == __floats2half2_rn(1, 2)) + (half2(1, 2) < half2(2, 2))": 1,
    "float(__nv_fp8_e4m3(1000 * x)) + isnan(float(__nv_fp8_e5m2(NAN * x)))": 449,
    "__hisnan(__hmax2(half2(NAN, 0), half2(1, 0)).x) + float(__hadd_sat(half(x), half(x)))": 1,
    "__dp4a(0x01FF0203, 0x01010101, 10) + __ldcs(a + 32)": 16,
}


@pytest.mark.parametrize("expression", IN_CUDA)
def test_a_value_in_cuda(expression):
    kernel = cpp(f"float x = a[32]; a[t] = {expression};", suffix=".cu")
    assert not kernel[1, 32, H100](a := np.ones(33, np.int32)).warnings
    assert a[0] == IN_CUDA[expression]


def test_the_h100_has_atomics_on_vectors_and_on_16_bits():
    body = "atomicAdd((float2*)a, make_float2(1, 2)); atomicCAS(b, 0, 9);"
    kernel = cpp(body, "float* a, unsigned short* b", suffix=".cu")
    kernel[1, 4, H100](a := np.zeros(2, np.float32), b := np.zeros(1, np.uint16))
    assert (a.tolist(), b[0]) == ([4, 8], 9)


@pytest.mark.parametrize(
    ("suffix", "before", "body", "words"),
    [
        (".cu", "", "a[0] = __reduce_add_sync(1u, 1.5f);", "only int and unsigned"),
        (".cu", "", "half h = a[0]; a[0] = h * 2.0f;", "ambiguous"),
        (".cu", "", "__shared__ int count = 0;", "cannot be initialised"),
        (".cu", "", "__shared__ int s[warpSize];", "no constant"),
        (".cu", "", "a[0] = std::min(a[0], 2);", "host function"),
        (".cu", "", "asc_syncthreads();", "CUDA lacks"),
        (".cu", "struct P { int n; }; __constant__ P p;", "a[0] = p.n;", "all zeros"),
        (".asc", "", "a[0] = __shfl_down_sync(1u, t, 0);", "Ascend C lacks"),
        (".asc", "", "__shared__ int u;", "`__ubuf__`"),
        (".asc", "__device__ int f() { return 1; }", "a[0] = f();", "`__aicore__`"),
        (".asc", "__launch_bounds__(256) __maxnreg__(64)", "", "not both"),
        (".asc", "", "a[0] = __e4m3x22float2({}).x;", "only in a __simt_vf__"),
        (".asc", "", "static const float s = sqrtf(4); a[0] = s;", "constant initialiser"),
    ],
)
def test_what_the_vendors_compiler_refuses_earns_a_warning(suffix, before, body, words):
    kernel = cpp(body, before=before, suffix=suffix)
    (warning,) = kernel[1, 1, H100 if suffix == ".cu" else Device()](ints(1)).warnings
    assert words in warning.message


def test_what_only_looks_so_earns_none():
    before = "#define __device__ __aicore__\n__device__ int f() { return 1; }"
    before += "\n__SIMT_DEVICE_FUNCTIONS_DECL__ int h() { return 2; }"
    assert not cpp("a[0] = f() + h();", before=before)[1, 1](ints(1)).warnings
    body = "half h = a[0]; float f = h; a[warpSize - 32] = float(h) * f + f * 2;"
    assert not cpp(body, suffix=".cu")[1, 1, H100](ints(1)).warnings


MIXED = """
    __simt_callee__ __aicore__ inline int twice(int v) { return v * 2; }
    template <uint16_t N> __simt_vf__ LAUNCH_BOUND(N) void f(__gm__ int* a) {
        a[threadIdx.x] = twice(threadIdx.x);
    }
    __global__ __vector__ void k(__gm__ int* a) { asc_vf_call<f<2048>>(dim3(2048), a); }
"""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("", "", None),
        ("f(__gm__", "f(__ubuf__", "is given one into GM"),
        ("__simt_callee__", "", "__simt_callee__"),
        ("twice(threadIdx.x)", "2 * threadIdx.x * __isGlobal(a)", "pure SIMT"),
    ],
)
def test_the_rules_of_mixed_code(old, new, words):
    warnings = cpp_file(MIXED.replace(old, new))[1](a := ints(2048)).warnings
    assert (a == 2 * np.arange(2048)).all()
    assert [words in each.message for each in warnings] == [True] * bool(words)


def test_a_grid_is_a_thread_group():
    before = """__aicore__ int mirror(const cooperative_groups::thread_group& all,
                                    volatile int* at) {
        at[all.thread_rank()] = all.thread_rank(); all.sync();
        return at[all.size() - 1 - all.thread_rank()]; }"""
    kernel = cpp("a[g] = mirror(cooperative_groups::this_grid(), b);", "int* a, int* b", before)
    kernel[2, 64](a := ints(128), ints(128))
    assert a.tolist() == list(range(127, -1, -1))


@pytest.mark.parametrize("kind", ["uint32", "uint64"])
def test_a_division_by_magic(kind):
    body = f"""
        {kind}_t magic, shift;
        AscendC::GetUintDivMagicAndShift(magic, shift, b[t]);
        a[t] = AscendC::Simt::UintDiv(a[t], magic, shift);
    """
    top = np.iinfo(kind).max // 2
    a, b = (np.array(each, kind) for each in ([27, 5, top, top, top], [7, 1, 64, 1000003, top]))
    expected = a // b
    cpp(body, f"{kind}_t* a, {kind}_t* b")[1, 5](a, b)
    assert a.tolist() == expected.tolist()


def test_a_constant_with_no_value_is_a_fault_where_it_runs():
    kernel = cpp("if (a[0]) a[0] = 1 / 0;")
    kernel[1, 1](ints(1))
    assert fault(kernel[1, 1], ints(1) + 1).kind == "arithmetic"


def test_variables_keep_their_names_types_and_scopes():
    kernel = cpp("for (int64_t i = 0; i < 2; i++) { const half h = i; a[i] = h; }")
    found = {each.name: each for each in kernel.source.lowered.symbol.function.variables}
    assert [found[name].written for name in "aih"] == ["int*", "int64_t", "const half"]
    assert found["h"].scope[: len(found["i"].scope)] == found["i"].scope != found["a"].scope


def test_a_struct_argument_may_have_a_base_and_bit_fields():
    before = "struct B { int16_t x; }; struct P : B { int low : 4; unsigned high : 12; };"
    kernel = cpp("a[0] = p.x + 10 * p.low + 100 * p.high;", "int* a, P p", before)
    kernel[1, 1](a := ints(1), {"x": 1, "low": -3, "high": 4000})
    assert a[0] == 1 - 30 + 400000
    assert "4 bits" in fault(kernel[1, 1], a, {"x": 1, "low": 8, "high": 0}).summary
    assert "`int16_t`" in fault(kernel[1, 1], a, {"x": 1e9, "low": 0, "high": 0}).summary
