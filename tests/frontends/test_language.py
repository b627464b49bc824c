"""What expressions and statements mean."""

import math

import numpy as np
import pytest
from support import define, fault, ints, simt

from histostory import asc

F32 = np.float32


@pytest.mark.parametrize(
    ("expression", "kind", "expected"),
    [
        ("0.1 * 3", F32, F32(0.1) * F32(3)),
        ("16777216.0 + 1 - 16777216.0", F32, 0),
        ("50000 * 50000", np.int64, -1794967296),
        ("asc.int64(50000) * 50000", np.int64, 2_500_000_000),
        ("4000000000 + 400000000", np.int64, 4_400_000_000 - 2**32),
        ("-2147483648 - 1", np.int64, 2147483647),
        ("-7 // 2", np.int32, -3),
        ("-7 % 2", np.int32, -1),
        ("(t - 7) // (t + 2)", np.int32, -3),
        ("(t + 7) % (t - 2)", np.int32, 1),
        ("1 / 2", F32, 0.5),
        ("int(1e30)", np.int64, 2147483647),
        ('float("-inf")', F32, -math.inf),
        ("int(-2.9)", np.int32, -2),
        ("int(math.inf - math.inf)", np.int32, 0),
        ("asc.uint8(-3.0)", np.int32, 0),
        ("asc.uint8(200) + asc.uint8(100)", np.int32, 300),
        ("asc.uint32(1) > -1", np.int32, 0),
        ("asc.float16(2048) + asc.float16(1)", F32, 2048),
        ("asc.float16(2048) + 1.0", F32, 2049),
        ("-8 >> 1", np.int32, -4),
        ("3 ** 4", np.int32, 81),
        ("2.0 ** -2", F32, 0.25),
        ("5 and 7", np.int32, 1),
        ("1 if t == 0 else 2.5", F32, 1),
        ("max(1, math.inf - math.inf, 2.5)", F32, 2.5),
        ("math.floor(-1.5) / 4", F32, -0.5),
        ("math.fmod(-7.5, 2)", F32, -1.5),
        ("math.sqrt(2) + math.sin(1)", F32, F32(math.sqrt(2)) + F32(math.sin(1))),
        ("asc.popc(-1) + 100 * asc.ffs(8) + 10000 * asc.clz(1)", np.int32, 310432),
        ("asc.bfloat16(256) + asc.bfloat16(1)", F32, 256),
        ("asc.bfloat16(256) + asc.float16(1)", F32, 257),
        ("asc.bfloat16(16842753)", F32, 16908288),  # by way of float32 it would be a tie
        ("asc.float8_e4m3(19.1)", F32, 20),
        ("asc.float8_e5m2(1e6)", F32, math.inf),
        ("asc.bitcast(1.0, asc.uint32)", np.int64, 0x3F800000),
        ("asc.bitcast(0x40003C00, asc.half2).y", F32, 2),
        ("asc.fma(4097.0, 4097.0, -16785408.0)", F32, 1),
        ("asc.rsqrt(16)", F32, 0.25),
        ("round(2.5) + 10 * round(-3.5)", F32, -38),
        ("round(t + 2.7)", np.int32, 3),
        ("math.atan2(t + 1, -1)", F32, F32(0.75 * math.pi)),
        ("math.exp2(3) + math.cbrt(27) + math.gamma(4) + math.ldexp(3, 2)", F32, 29),
        ("math.frexp(12)[0] + math.frexp(12)[1] + math.modf(-2.5)[0]", F32, 4.25),
        ("(asc.half2(1, 2048) * 3 + asc.half2(1, 1)).y", F32, 6144),
        ("max(-asc.bfloat16x2(1, -5), 2).y", F32, 5),
        ("(7, 8, 9)[t + 2] + (t, 0.5)[t + 1]", F32, 9.5),
        ("asc.float2(1, 2.5).y + asc.float4.itemsize", F32, 18.5),
    ],
)
def test_an_expression_has_the_value_that_c_gives_it(expression, kind, expected):
    out = np.zeros(1, kind)
    simt(f"a[0] = {expression}")[1, 1](out)
    assert out[0] == expected


LANES = np.arange(32)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[t] = asc.shfl(t, 3, width=8)", LANES // 8 * 8 + 3),
        ("a[t] = asc.shfl_up(t, 2)", np.where(LANES < 2, LANES, LANES - 2)),
        ("a[t] = asc.shfl_down(t, 4, 16)", np.where(LANES % 16 >= 12, LANES, LANES + 4)),
        ("a[t] = asc.shfl_xor(t, 5)", LANES ^ 5),
        ("a[t] = int(asc.shfl_xor(asc.half2(0, t), 5).y)", LANES ^ 5),
        ("a[t] = int(asc.shfl(asc.bfloat16(t), 7))", LANES * 0 + 7),
        ("if t < 4: a[t] = asc.ballot(t != 1)", (LANES < 4) * 0b1101),
        ("if t < 4: a[t] = asc.activemask()", (LANES < 4) * 0b1111),
        ("if t < 4: a[t] = asc.all(t < 4) + 2 * asc.any(t > 3)", LANES < 4),
        ("if t & 1: a[t] = asc.reduce_add(t)", LANES % 2 * 256),
        ("if t > 4: a[t] = asc.reduce_min(t) * asc.reduce_max(t)", (LANES > 4) * 155),
    ],
)
def test_warp_functions_work_over_the_active_lanes(body, expected):
    simt(body)[1, 32](out := ints(32))
    assert np.array_equal(out, expected)


@pytest.mark.parametrize("space", ["GM", "UB"])
@pytest.mark.parametrize(
    ("call", "start", "expected"),
    [
        ("add(c[0], t)", 5, 2021),
        ("sub(c[0], 1)", 5, -59),
        ("min(c[0], t - 9)", 5, -9),
        ("max(c[0], t)", 5, 63),
        ("exch(c[0], 8)", 5, 8),
        ("cas(c[0], 5, 8)", 5, 8),
        ("cas(c[0], 4, 8)", 5, 5),
        ("and(c[0], ~(1 << t % 3))", 15, 8),
        ("or(c[0], 1 << t % 3)", 8, 15),
        ("xor(c[0], t + 1)", 0, 64),
    ],
)
def test_every_lane_of_an_atomic_counts(space, call, start, expected):
    kernel = simt(f"""
        c = {"a" if space == "GM" else "asc.ubuf(1, asc.int32)"}
        if t == 0: c[0] = {start}
        asc.syncthreads()
        asc.atomic_{call}
        asc.syncthreads()
        if t == 0: a[0] = c[0]
    """)
    kernel[1, 64](out := ints(1))
    assert out[0] == expected


def test_atomics_on_one_address_hand_out_every_ticket_once():
    simt("a[1 + g] = asc.atomic_add(a[0], 1)")[40, 1000](out := ints(40_001))
    assert np.array_equal(np.sort(out[1:]), np.arange(40_000))


def test_and_loads_nothing_past_its_guard():
    simt("b[t] = t < len(a) and a[t] > 0", "a, b")[1, 4](np.int32([1, -1]), out := ints(4))
    assert out.tolist() == [1, 0, 0, 0]


def test_assigning_to_a_for_variable_does_not_change_the_iteration():
    simt("for i in range(t, 0, -2):\n    i = 100\n    a[t] += 1")[1, 6](out := ints(6))
    assert out.tolist() == [0, 1, 1, 2, 2, 3]


def test_grids_and_blocks_have_three_dimensions_with_x_first():
    body = "a[asc.blockIdx.z, asc.blockIdx.y, asc.threadIdx.z, asc.threadIdx.y, t] = asc.laneid()"
    simt(body)[(1, 3, 2), (4, 5, 2)](out := ints((2, 3, 2, 5, 4)))
    assert (out.reshape(6, 40) == np.arange(40) % 32).all()


def test_parts_and_views_of_arrays_can_be_named():
    kernel = simt("""
        row = a[1]
        rest = row[4:]
        v = rest.view(asc.int4)[0]
        a[0][0], a[0, 1], a[0, 2] = v.w, len(rest), len(rest.view(asc.int4))
    """)
    kernel[1, 1](out := np.arange(24, dtype=np.int32).reshape(2, 12))
    assert out[0, :3].tolist() == [19, 8, 2]


def test_a_record_has_c_layout():
    pixel = asc.struct({"r": asc.uint8, "g": asc.uint16})
    assert (pixel.itemsize, asc.struct({"r": asc.uint8}, align=8).itemsize) == (4, 8)
    simt("a[t] = pixel(t, 1000 + t)", pixel=pixel)[1, 2](out := np.zeros(2, pixel))
    assert out.tolist() == [(0, 1000), (1, 1001)]


def test_device_functions_take_keywords_and_defaults_and_return_tuples():
    split = define("""
        @asc.function
        def split(value, base=10):
            if value < 0:
                return 0, 0.5
            return value // base, value % base
    """)["split"]
    kernel = simt("a[t, 0], a[t, 1] = split(base=4, value=9 * t - 1)", split=split)
    kernel[1, 3](out := np.zeros((3, 2), F32))
    assert out.tolist() == [[0, 0.5], [2, 0], [4, 1]]


def test_a_ub_array_in_a_function_is_one_array():
    shared = define("@asc.function\ndef shared():\n    return asc.ubuf(1, asc.int32)")["shared"]
    simt("shared()[0] = 7\na[0] = shared()[0]", shared=shared)[1, 1](out := ints(1))
    assert out[0] == 7


def test_a_type_is_a_template_parameter():
    kernel, out = simt("a[0] = T(300.7)", "a, T"), np.zeros(1, F32)
    for kind, expected in (asc.uint8, 255), (np.int32, 300), (asc.float16, 300.75):
        kernel[1, 1](out, kind)
        assert out[0] == expected


def test_a_template_drops_the_arm_that_does_not_suit_it():
    half = define("""
        @asc.function
        def half(value, T, bias=None):
            if bias is not None:
                value += bias
            return value / 2 if T == asc.float32 else value >> 1
    """)["half"]
    kernel, out = (
        simt("a[0], a[1] = half(T(5), T), half(T(5), T, 2)", "a, T", half=half),
        np.zeros(2, F32),
    )
    for kind, expected in (asc.float32, [2.5, 3.5]), (asc.int32, [2, 3]):
        kernel[1, 1](out, kind)
        assert out.tolist() == expected


@pytest.mark.parametrize("annotation", ["asc.int64", '"asc.int64"'])
def test_an_annotation_sets_a_parameters_type(annotation):
    kernel, out = simt("a[0] = n * n", f"a, n: {annotation}"), np.zeros(1, np.int64)
    kernel[1, 1](out, 1 << 20)
    assert out[0] == 1 << 40
    assert "is given the float" in str(fault(kernel[1, 1], out, 1.5))


def test_a_numpy_structured_array_with_c_layout_is_records():
    pairs = np.array([(3, 0.5)], np.dtype([("key", "u1"), ("value", "f4")], align=True))
    simt("b[0] = a[0].key + a[0].value", "a, b")[1, 1](pairs, out := np.zeros(1, F32))
    assert out[0] == 3.5


def test_constants_are_read_at_each_launch():
    names, out = define("@asc.kernel\ndef kernel(a):\n    a[0] = SCALE"), ints(1)
    for names["SCALE"] in 1, 2:
        names["kernel"][1, 1](out)
        assert out[0] == names["SCALE"]


def test_print_speaks_for_each_active_thread(capsys):
    simt('if t < 2: print(f"t={t}", t / 4)', "")[1, 64]()
    assert capsys.readouterr().out == "t=0 0.0\nt=1 0.25\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("s = 0; s += 1.5", "0.0"),
        ("a[0] = 1.5", "int()"),
        ("k = 0; k = asc.int64(1)", "asc.int64"),
        ("a[0] = 7.0 // 2", "takes integers"),
        ("a[0] = 2 ** t", "constant whole exponent"),
        ("a[0.5] = 1", "must be an integer"),
        ("a[0, 0] = 1", "too many indices"),
        ("a[0] = missing", "unknown name `missing`"),
        ("a[0] = threadIdx.x", "asc.threadIdx"),
        ("asc.syncthread()", "did you mean `syncthreads`"),
        ("asc.syncthreads", "add ()"),
        ("b = [1, 2]", "a list"),
        ("b = lambda: 1", "a lambda"),
        ("import os", "`import`"),
        ("a[0] = np.float64(1)", "no float64"),
        ("asc.atomic_add(a, 1)", "one element"),
        ("asc.atomic_add(asc.ubuf(1, asc.int64)[0], 1)", "no 64-bit atomics"),
        ("b = asc.ubuf(t, asc.int32)", "shape may use only"),
        ("a[0] = asc.shfl_down(0xFFFFFFFF, 1.5, 1)", "no mask"),
        ("a[0] = asc.shfl_down(0xFFFFFFFF, t, 1)", "no mask"),
        ("s = 32; s /= 2", "divide with //"),
        ("a[0] = (1, 2)[2]", "index below 2"),
        ("a[0] = math.factorial(t)", "math's sqrt, exp, log"),
        ("a[0] = int(math.atan2(t))", "takes 2 arguments"),
        ("a[0] = asc.cst(t, int)", "did you mean `bitcast`"),
        ("a[0] = asc.cast(t, int)", "call the type"),
        ("a[0] = asc.bitcast(t, asc.int64)", "keeps the size"),
        ("b = asc.local(t, int)", "must be constant"),
        ("b = asc.local(0, int)", "cannot have the shape (0,)"),
        ("asc.atomic_add(asc.local(1, int)[0], 1)", "not on the thread's own"),
        ("asc.atomic_inc(a[0], 1)", "uint32, uint64; not on int32"),
        ("a[0] = int(asc.atomic_add(a.view(asc.float16)[0], 1))", "no usable value"),
        ("asc.atomic_exch(a.view(asc.bfloat16)[0], 1)", "not on bfloat16"),
        ("asc.stcg(asc.ubuf(1, int)[0], 1)", "cache hints are for GM"),
        ("b = asc.float8_e4m3(t) * 2", "only stored and converted"),
        ("b = asc.half2(1, 2) < asc.half2(1, 2)", "needs a number"),
        ("b = asc.half2(1, 2) + asc.bfloat16x2(1, 2)", "cannot go into"),
        ("b = asc.float2(1, 2) * 2", "needs a number"),
        ("asc.float2(1, 2).x = 3", "cannot be assigned to"),
        ("for i in asc.unroll(range(4), t): pass", "constant from 1"),
        ("b = asc.unroll(range(4))", "subject of a for loop"),
        ("asc.syncwarp()", "lock-step"),
        ("asc.ubuf((2, 2), asc.int32)[t] = 1", "needs 2 indices"),
        ("return 1", "cannot return a value"),
    ],
)
def test_a_compile_error_names_its_line_and_cause(line, words):
    error = fault(simt(line)[1, 1], ints(1))
    assert (error.kind, error.line) == ("compile", 4)
    assert words in str(error)


def test_recursion_is_refused():
    again = define("@asc.function\ndef again(n):\n    return again(n)")["again"]
    assert "calls itself" in str(fault(simt("again(1)", "", again=again)[1, 1]))


def test_a_kernel_without_source_is_told_where_to_put_it():
    names = {"asc": asc}
    exec("@asc.kernel\ndef kernel():\n    pass", names)
    assert "save it in a file" in str(fault(names["kernel"][1, 1]))
