"""What the entry files of production operators expect of their build."""

import numpy as np
import pytest
from support import cpp, cpp_file, fault, ints

STRUCTS = """
    #include "kernel_operator.h"
    #define WIDE 2
    struct Narrow { int n; };
    struct Wide { int spare, n; };
"""


@pytest.mark.parametrize(("key", "tiling"), [(1, {"n": 5}), (2, {"spare": 0, "n": 5})])
def test_an_extern_c_kernel_registers_a_struct_for_a_key(key, tiling):
    source = """
    extern "C" __global__ __aicore__ void entry(int* a, GM_ADDR tiling) {
        REGISTER_TILING_DEFAULT(Narrow);
        REGISTER_TILING_FOR_TILINGKEY("TILING_KEY_VAR == 2", Wide);
        GET_TILING_DATA(data, tiling);
        a[0] = data.n;
    }"""
    cpp_file(STRUCTS + source, defines={"TILING_KEY_VAR": key})[1](a := ints(1), tiling)
    assert a[0] == 5


@pytest.mark.parametrize("read", ["GET_TILING_DATA(", "GET_TILING_DATA_WITH_STRUCT(Wide, "])
def test_a_registration_may_test_macros_and_template_arguments(read):
    source = f"""
    template <int mode> __global__ __aicore__ void entry(int* a, GM_ADDR tiling) {{
        REGISTER_TILING_DEFAULT(Narrow);
        REGISTER_TILING_FOR_TILINGKEY("mode == WIDE && "
            "mode != 0", Wide);
        {read}data, tiling);
        a[data.spare] = data.n;
    }}"""
    kernel = cpp_file(STRUCTS + source, "entry<2>")
    kernel[1](a := ints(1), {"spare": 0, "n": 5})
    assert a[0] == 5
    assert "a[data.spare]" in fault(kernel[1], a, {"spare": 1, "n": 5}).where.text


def test_a_struct_that_only_the_selection_names_is_not_guessed():
    source = """
    ASCENDC_TPL_SEL(ASCENDC_TPL_ARGS_SEL(ASCENDC_TPL_TILING_STRUCT_SEL({})));
    __global__ __aicore__ void entry(int* a, GM_ADDR tiling) {{
        REGISTER_TILING_DEFAULT(Narrow);
        GET_TILING_DATA(data, tiling);
        a[0] = data.n;
    }}"""
    cpp_file(STRUCTS + source.format("Narrow"))
    error = fault(cpp_file, STRUCTS + source.format("Wide"))
    assert "ASCENDC_TPL_TILING_STRUCT_SEL picks is not supported" in error.summary


def test_the_arrays_of_a_tiling_may_be_given_in_part():
    body = """
        GET_TILING_DATA_WITH_STRUCT(Shape, shape, tiling);
        for (int n = 0; n < 4; n++) a[n] = shape.sizes[n] + other.sizes[n];
    """
    before = "struct Shape { int sizes[4]; };"
    kernel = cpp(body, "int* a, GM_ADDR tiling, Shape other", before, block_level=True)
    whole, part = {"sizes": [1] * 4}, {"sizes": [3, 4]}
    kernel[1](a := ints(4), part, whole)
    assert a.tolist() == [4, 5, 1, 1]
    assert "at most 4" in fault(kernel[1], a, {"sizes": [1] * 5}, whole).summary
    assert "a sequence of 4" in fault(kernel[1], a, whole, part).summary


def test_a_kernel_may_be_named_like_a_function_of_the_library():
    kernel = cpp_file("__global__ void sqrt(float* a, int n = 0) { a[n] = sqrt(a[n]); }")
    kernel[1, 1](a := np.float32([9]), 0)
    assert a[0] == 3


def test_a_named_template_wins_over_a_parameter_that_takes_a_pack():
    before = """
        template <int T> struct Number {};
        template <class T> struct Load {};
        template <class T, int... more> struct Store {};
        template <class T> struct Kind { static constexpr int is = 0; };
        template <class T> struct Kind<Load<T>> { static constexpr int is = 1; };
        template <class U, template <class, int...> class T> struct Kind<T<U>> {
            static constexpr int is = 2;
        };"""
    body = "a[0] = Kind<int>::is; a[1] = Kind<Load<int>>::is; a[2] = Kind<Store<int>>::is;"
    cpp(body, before=before)[1, 1](a := ints(3))
    assert a.tolist() == [0, 1, 2]


@pytest.mark.parametrize("block_level", [False, True])
def test_a_constant_table_may_point_to_other_constants(block_level):
    before = """
        struct Ids {
            static constexpr int rows[2][2] = {{1, 2}, {3, 4}};
            static constexpr const int* starts[2] = {rows[1], rows[0]};
        };"""
    body = "for (int n = 0; n < 4; n++) a[n] = Ids::starts[a[n]][n % 2];"
    kernel = cpp(body, before=before, block_level=block_level)
    kernel[1 if block_level else (1, 1)](a := np.int32([0, 0, 1, 1]))
    assert a.tolist() == [3, 4, 1, 2]


def test_a_constant_that_points_to_itself_is_refused():
    before = "struct Ring { const Ring* next; int n; };\nconstexpr Ring ring{&ring, 1};"
    error = fault(lambda: cpp("a[0] = (&ring)[a[0]].next->n;", before=before))
    assert "a pointer in a global" in error.summary


def test_the_compilers_own_name_for_dropping_the_cache():
    cpp("__builtin_cce_dcci(nullptr, 1, 0);\na[t] = 1;")[1, 2](a := ints(2))
    assert a.all()
    assert "not supported" in fault(cpp("__builtin_cce_dcci(a, 1, 2);")[1, 1], a).summary


def test_the_packed_types_and_formats_can_be_named():
    body = """
        a[0] = AscendC::IsSameType<fp4x2_e2m1_t, fp4x2_e1m2_t>::value + sizeof(fp8_e8m0_t);
        a[1] = FORMAT_NDC1HWC0;
    """
    cpp(body, block_level=True)[1](a := ints(2))
    assert a.tolist() == [1, 32]


def test_a_dim3_may_be_made_from_a_list_in_braces():
    body = "dim3 d({3u, 4u}), e = uint3{5, 6, 7}; a[0] = d.x * d.y * d.z; a[1] = e.z;"
    cpp(body)[1, 1](a := ints(2))
    assert a.tolist() == [12, 7]


@pytest.mark.parametrize(
    ("before", "two"),
    [("", 2), ("constexpr int TWO = 5;", 5), ("namespace n { int const TWO = 5; }", 2)],
)
def test_the_numbers_that_the_vendors_headers_leave_behind(before, two):
    cpp("a[0] = TWO * THREE;", before=before, block_level=True)[1](a := ints(1))
    assert a[0] == 3 * two


def hifloat8_values():
    """What each of the 256 codes stands for."""
    body = "y[t] = __hif822float2(((hifloat8x2_t*)x)[t]);"
    values = np.zeros(256, np.float32)
    cpp(body, "uint8_t* x, float2* y")[1, 128](np.arange(256, dtype=np.uint8), values)
    return values


def test_threads_read_hifloat8():
    values = hifloat8_values()
    known = {0: 0, 1: 2**-22, 0x08: 1, 0x0C: 1.5, 0x10: 2, 0x18: 0.5, 0x6E: 2**15, 0x6F: np.inf}
    assert {code: values[code] for code in known} == known
    assert np.isnan(values[128])
    assert (values[129:] == -values[1:128]).all()
    assert len(set(values[:128])) == 128


@pytest.mark.parametrize("ending", ["", "_sat"])
def test_threads_round_to_hifloat8_with_ties_away_from_zero(ending):
    values = hifloat8_values()
    steps = np.sort(values[:128])
    ties = np.append((steps[:-2] + steps[1:-1]) / 2, np.float32(40960))
    x = np.concatenate([steps, ties, np.nextafter(ties, np.float32(0))])
    wanted = np.concatenate([steps, steps[1:], steps[:-1]])
    x, wanted = (np.concatenate([each, -each, np.float32([np.nan, 0])]) for each in (x, wanted))
    if ending:
        wanted = np.nan_to_num(wanted, posinf=2**15, neginf=-(2**15))
    body = f"hifloat8x2_t pair = __float22hif82_rna{ending}(x[t]); ((hifloat8x2_t*)y)[t] = pair;"
    cpp(body, "float2* x, uint8_t* y")[1, len(x) // 2](x, y := np.zeros(len(x), np.uint8))
    np.testing.assert_array_equal(values[y], wanted)


def test_a_tensor_may_hold_complex_numbers():
    body = """
        complex64 first = ((complex64*)x)[1];
        complex64 second = AscendC::ListTensorDesc(list).GetDataPtr<complex64>(0)[0];
        y[0] = {first.imag, second.real};
    """
    kernel = cpp(body, "GM_ADDR x, GM_ADDR list, complex64* y", block_level=True)
    x, y = np.complex64([1 + 2j, 3 + 4j]), np.zeros(1, np.complex64)
    kernel[1](x, [x], y)
    assert y[0] == 4 + 1j
