"""The checks of vector functions, their calls, and their price."""

import re
from pathlib import Path

import numpy as np
import pytest
from one_core import on_a_core
from support import fault, ints

from histostory import Device
from histostory.core.vector.table import CASTS, TABLE

X = np.arange(256, dtype=np.int32)
OPENING = """using namespace Reg; RegTensor<int> a, b; UnalignReg state; uint32_t left = 40;
    MaskReg all = CreateMask<int>(), tail = UpdateMask<int>(left);"""


def in_a_scope(
    code, before="DataCopy(u, gx, 128); WAIT(MTE2_V);", after="WAIT(V_MTE3);", **options
):
    """`in` is the start of `u`. The kernel copies 40 ints from `out` to `y`."""
    return on_a_core(
        f"""TBuf<> little; pipe.InitBuffer(little, 160); LocalTensor<int> v = little.Get<int>();
        __ubuf__ int *in = UB(u), *out = UB(u) + 512, *small = UB(v); {before}
        __VEC_SCOPE__ {{ {OPENING}
            {code}
        }}
        {after} DataCopy(gy, u[512], 40);""",
        **options,
    )


SHORT = "DataCopy(u, gx, 40); DataCopy(v, gx, 40); WAIT(MTE2_V);"
FENCE = "LocalMemBar<MemType::VEC_STORE, MemType::VEC_LOAD>();"
SUM = "LoadAlign(a, in); Reduce(b, a, tail); Duplicate(b, b, all); StoreAlign(out, b, all);"
FIRST_40 = list(range(40))

# The code, what comes before it and its result; then the change that breaks it, and the fault.
TWINS = {
    "an unwritten tail is masked": (
        "LoadAlign(a, in); Adds(a, a, 1, all); StoreAlign(out, a, all);",
        (SHORT, list(range(1, 41))),
        ("LoadAlign(a, in)", "LoadAlign(a, in + 8)", "uninitialized", "no defined value"),
    ),
    "a tail beyond the buffer is masked": (
        "LoadAlign(a, small); Adds(a, a, 1, all); StoreAlign(out, a, all);",
        (SHORT, list(range(1, 41))),
        ("a, small)", "a, small + 8)", "bounds", "of a buffer of 160 B"),
    ),
    "a store keeps to its buffer": (
        "LoadAlign(a, in); StoreAlign(small, a, tail); StoreAlign(out, a, all);",
        (SHORT, FIRST_40),
        ("a, tail", "a, all", "bounds", "`little`, which has 160 B"),
    ),
    "a sum leaves the tail out": (
        SUM,
        (SHORT, [780] * 40),
        ("a, tail", "a, all", "uninitialized", "reaches the reduction"),
    ),
    "an operand is aligned": (
        "Load(a, in + 3); StoreAlign(out, a, all);",
        ("DataCopy(u, gx, 128); WAIT(MTE2_V);", list(range(3, 43))),
        ("Load(", "LoadAlign(", "bounds", "not aligned to 32 B"),
    ),
    "a load waits for a store": (
        f"LoadAlign(a, in); StoreAlign(in + 64, a, tail); {FENCE}"
        "LoadAlign(b, in + 64); StoreAlign(out, b, tail);",
        (SHORT, FIRST_40),
        (FENCE, "", "pipeline", "LocalMemBar<MemType::VEC_STORE, MemType::VEC_LOAD>"),
    ),
    "also in the next pass": (
        "for (uint16_t i = 0; i < 3; i++) {"
        f"{FENCE} LoadAlign(a, in); Adds(a, a, 1, tail); StoreAlign(in, a, tail); }}"
        "StoreAlign(out, a, tail);",
        (SHORT, list(range(3, 43))),
        (
            "VEC_STORE, MemType::VEC_LOAD",
            "VEC_LOAD, MemType::VEC_STORE",
            "pipeline",
            "may overtake the store",
        ),
    ),
    "a store waits for a load that it does not derive from": (
        "LoadAlign(a, in); Muls(b, a, 0, tail); StoreAlign(in, b, tail); StoreAlign(out, a, tail);",
        (SHORT, FIRST_40),
        ("Muls(b, a, 0, tail)", "Duplicate(b, 0)", "pipeline", "VEC_LOAD, MemType::VEC_STORE"),
    ),
    "a store follows a load of its own register": (
        """LoadAlign(a, in);
        StoreAlign(out, a, tail); Duplicate(a, 0); Duplicate(b, 0);
        StoreAlign(in, a, tail);""",
        (SHORT, FIRST_40),
        ("(in, a,", "(in, b,", "pipeline", "VEC_LOAD, MemType::VEC_STORE"),
    ),
    "a store follows a store of its own register": (
        """Duplicate(a, 0);
        StoreAlign(out, a, tail);
        LoadAlign(a, in); LoadAlign(b, in);
        StoreAlign(out, a, tail);""",
        (SHORT, FIRST_40),
        (
            "in);\n        StoreAlign(out, a",
            "in);\n        StoreAlign(out, b",
            "pipeline",
            "VEC_STORE, MemType::VEC_STORE",
        ),
    ),
    "an unaligned register keeps its stores in order": (
        """LoadAlign(a, in); StoreAlign(out, a, tail); UnalignReg other; auto p = in;
        StoreUnAlign(p, a, state, 8); Duplicate(b, 0);
        StoreUnAlign(p, b, state, 8); StoreUnAlignPost(p, state, 0);""",
        (SHORT, FIRST_40),
        ("b, state", "b, other", "pipeline", "VEC_LOAD, MemType::VEC_STORE"),
    ),
    "an unaligned register keeps its loads in order": (
        """UnalignReg other; auto p = in; LoadUnAlignPre(state, p); LoadUnAlign(a, state, p, 64);
        StoreAlign(out, a, tail); LoadUnAlign(b, state, p, 64); StoreAlign(in, b, tail);""",
        ("DataCopy(u, gx, 128); WAIT(MTE2_V);", FIRST_40),
        ("b, state", "b, other", "pipeline", "VEC_LOAD, MemType::VEC_STORE"),
    ),
    "an unaligned store is finished": (
        "LoadAlign(a, in); StoreAlign(out, a, tail); auto p = in + 200;"
        "StoreUnAlign(p, a, state, 5); StoreUnAlignPost(p, state, 0);",
        (SHORT, FIRST_40),
        ("StoreUnAlignPost(p, state, 0);", "", "pipeline", "StoreUnAlignPost"),
    ),
    "lanes that are off are no hazard": (
        "LoadAlign(a, in); Adds(a, a, 0, all); StoreAlign(out, a, tail);",
        (SHORT + "DataCopy(u[40], gx, 24);", FIRST_40),
        ("a, tail", "a, all", "pipeline", "MTE2_V"),
    ),
}


@pytest.mark.parametrize(("code", "right", "wrong"), TWINS.values(), ids=TWINS)
def test_the_right_twin_passes_and_the_wrong_one_is_a_fault(code, right, wrong):
    (before, expected), (old, new, kind, words) = right, wrong
    in_a_scope(code, before)[1, Device(strict=True)](X, y := ints(40))
    assert y.tolist() == expected
    error = fault(in_a_scope(code.replace(old, new), before)[1], X, y)
    assert (error.kind, words in str(error)) == (kind, True), error


def test_a_later_copy_may_overwrite_the_lanes_that_were_off():
    code = "LoadAlign(a, in); StoreAlign(out, a, tail);"
    after = "PipeBarrier<PIPE_MTE2>(); DataCopy(u[{}], gx, 24); WAIT(V_MTE3);"
    in_a_scope(code, after=after.format(40))[1](X, ints(40))
    error = fault(in_a_scope(code, after=after.format(32))[1], X, ints(40))
    assert (error.kind, "V_MTE2" in error.remedy) == ("pipeline", True)


def test_a_call_after_the_dequeue_needs_a_flag_of_its_own():
    body = """TQue<TPosition::VECOUT, 1> q; pipe.InitBuffer(q, 1, 32);
        auto t = q.AllocTensor<int>(); Duplicate(t, 3, 8); q.EnQue(t);
        t = q.DeQue<int>(); Muls(t, t, 2, 8); {} DataCopy(gy, t, 8);"""
    on_a_core(body.format("WAIT(V_MTE3);"))[1](X, y := ints(8))
    assert y.tolist() == [6] * 8
    assert "V_MTE3" in fault(on_a_core(body.format(""))[1], X, y).remedy


def test_a_widening_cast_must_not_overwrite_what_it_has_yet_to_read():
    body = """DataCopy(u[{0}], gx, 128); WAIT(MTE2_V);
        Cast(u, u[{0}].ReinterpretCast<int16_t>(), RoundMode::CAST_NONE, 256);
        WAIT(V_MTE3); DataCopy(gy, u, 256);"""
    on_a_core(body.format(128))[1](X, y := ints(256))
    assert y.tolist() == X[:128].view(np.int16).tolist()
    assert "partly overlaps" in fault(on_a_core(body.format(0))[1], X, y).summary


def test_cores_whose_members_differ_take_their_own_paths():
    """The class stays in memory, since one of its arrays has an index that changes."""
    kernel = on_a_core(
        """Filler filler; filler.counts[block % 2] = 8 + 8 * (block % 3);
        filler.value = block; filler.own = block % 2;
        Duplicate(u, -1, 32); filler.fill(UB(u)); WAIT(V_MTE3); DataCopy(gy[32 * block], u, 32);""",
        """struct Filler { uint32_t counts[2]; int value, own;
            __aicore__ void fill(__ubuf__ int* to) { __VEC_SCOPE__ {
                Reg::RegTensor<int> r[2]; uint32_t left = counts[own];
                Reg::MaskReg mask = Reg::UpdateMask<int>(left);
                Reg::Duplicate(r[0], value); Reg::StoreAlign(to, r[0], mask);
        } } };""",
    )
    kernel[8](X, y := ints((8, 32)))
    assert y.tolist() == [[b] * (n := 8 + 8 * (b % 3)) + [-1] * (32 - n) for b in range(8)]


def test_registers_may_be_in_an_array_with_a_changing_index():
    code = """RegTensor<int> r[2]; LoadAlign(r[x[1]], in); Duplicate(r[x[0]], 5);
        Add(a, r[0], r[1], all); StoreAlign(out, a, tail);"""
    in_a_scope(code)[1](X, y := ints(40))
    assert y.tolist() == list(range(5, 45))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("Reg::RegTensor<int> a; Reg::LoadAlign(a, UB(u));", "only in a `__simd_vf__` function"),
        ("__VEC_SCOPE__ { DataCopy(u, gx, 8); }", "has only registers and UB"),
        ("Softmax(u, u, 8);", "high-level library"),
    ],
)
def test_what_a_vector_function_cannot_do_is_refused(body, words):
    error = fault(lambda: on_a_core(body)[1](X, ints(8)))
    assert (error.kind, words in str(error)) == ("compile", True), error


def test_a_return_from_a_scope_ends_the_kernel():
    on_a_core("__VEC_SCOPE__ { if (block) return; } y[16 * block] = 1;")[2](X, y := ints(32))
    assert y[::16].tolist() == [1, 0]


def test_a_type_that_the_chip_lacks_is_a_warning():
    body = "auto t = u.ReinterpretCast<int8_t>(); Duplicate(t, 3, 32); Mul(t, t, t, 32);"
    (warning,) = on_a_core(body)[1](X, ints(8)).warnings
    assert warning.message == "the chip's `Mul` does not take int8"


def looping(step):
    code = f"LoadAlign(a, in); b = a; for (uint16_t i = 0; i < 200; i++) {{\n{step}\n}}"
    return in_a_scope(code + "StoreAlign(out, a, tail);")[1](X, ints(40))


def test_a_chain_is_slower_than_independent_work_and_the_lines_share_the_time():
    chain, independent = looping("Mul(a, a, b, all);"), looping("Mul(a, b, b, all);")
    assert chain.aiv_vec_time_us > 3 * independent.aiv_vec_time_us
    lines = looping("\n" * 100 + "Mul(a, b, b, all);\nMax(a, b, b, all);").lines
    product, maximum = sorted((e for e in lines if e.line > 100), key=lambda e: e.line)[:2]
    assert product.time_share / maximum.time_share == pytest.approx(2)


def test_blocks_in_one_bank_are_slow():
    def cycles(stride):
        return looping(
            f"LoadAlign<int, DataCopyMode::DATA_BLOCK_COPY>(b, in, {stride}, all);"
        ).aiv_vec_time_us

    assert cycles(16) > 3 * cycles(1)
    assert cycles(17) == cycles(1)


def test_a_rate_that_is_not_published_is_a_caveat():
    body = "Duplicate(u, 1, 64); Sort(u[64], u, 64);"
    assert any("Sort" in each for each in on_a_core(body)[1](X, ints(8)).caveats)


def test_the_docs_list_every_row_with_its_types_and_every_cast():
    page = (Path(__file__).parents[3] / "docs" / "vector.md").read_text("utf-8")
    instructions, casts = page.split("## Instructions")[1].split("## Checks")[0].split("## Casts")
    listed = {}
    for names, types, cycles in re.findall(r"(?m)^\| (`.*?) \| (.*?) \| (.*?) \|", instructions):
        listed |= {name: (set(types.split()), cycles) for name in re.findall(r"`(\w+)`", names)}

    def cycles_of(rate):
        star = "" if rate.is_published else " *"
        return f"{rate.interval * rate.steps}, {rate.latency * rate.steps}{star}"

    rows = {name: row for name, row in TABLE.items() if row.rate.interval}
    assert listed == {n: (set(row.types.split()), cycles_of(row.rate)) for n, row in rows.items()}
    pairs = re.findall(r"^\| ([a-z]\w+) \| (.*?) \|$", casts, re.MULTILINE)
    assert dict(pairs) == CASTS


def test_a_fault_in_the_second_run_names_only_its_own_block():
    body = """TQue<TPosition::VECIN, 1> q; pipe.InitBuffer(q, 1, 32);
        u.SetValue(1, u.GetValue(0));  // harmless, but a suspicion that a second run settles
        if (block == 1) q.DeQue<int>();"""
    assert re.findall(r"in block \d", str(fault(on_a_core(body)[2], X, ints(8)))) == ["in block 1"]


def test_a_complex_number_over_an_infinite_one_is_zero():
    body = """DataCopy(u, gx, 16); WAIT(MTE2_V); auto z = u.ReinterpretCast<complex64>();
        Div(z[8], z, z[4], 4); WAIT(V_MTE3); DataCopy(gy, u[16], 8);"""
    x = np.array([1, 2] * 4 + [3, np.inf, np.inf, 3, 1, 2, 0, 1], np.float32)
    on_a_core(body)[1](x.view(np.int32), y := ints(8))
    assert y.view(np.complex64).tolist() == [0, 0, 1, 2 - 1j]


def test_an_undefined_score_may_land_anywhere_in_a_merge():
    body = """LocalTensor<float> f = u.ReinterpretCast<float>(); Duplicate(f, 1.0f, FILLED);
        uint16_t lengths[4] = {8, 8, 0, 0}; MrgSortSrcList<float> lists(f, f[16], f, f);
        MrgSort(f[64], lists, MrgSort4Info(lengths, false, 3, 1));
        WAIT(V_MTE3); DataCopy(gy, u[64], 8);"""
    on_a_core(body, defines={"FILLED": 32})[1](X, ints(8))
    assert fault(on_a_core(body, defines={"FILLED": 30})[1], X, ints(8)).kind == "uninitialized"


def test_the_c_api_takes_the_registers_of_reg():
    code = "LoadAlign(a, in); asc_add(b, a, a, all); StoreAlign(out, b, all);"
    in_a_scope(code)[1](X, y := ints(40))
    assert y.tolist() == list(range(0, 80, 2))
