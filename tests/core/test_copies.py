"""Every form of copy moves the bytes that the vendor's rules say, and keeps to their limits."""

import numpy as np
import pytest
from one_core import on_a_core
from support import fault, ints

X = np.arange(1, 257, dtype=np.int32)
OUT = "PipeBarrier<PIPE_ALL>(); DataCopyPad(gy, u, {{1, {} * 4, 0, 0, 0}});"


def rows(*starts, length):
    return [n for start in starts for n in range(start, start + length)]


INTO_UB = {
    "gaps": (
        "DataCopyParams p; p.blockCount = 2; p.blockLen = 1; p.srcGap = 1; DataCopy(u, gx, p);",
        rows(1, 17, length=8),
    ),
    "padding": (
        "DataCopyPad(u, gx, {2, 12, 8, 0, 0}, DataCopyPadExtParams<int>{true, 2, 1, -1});",
        [-1, -1, 1, 2, 3, -1, -1, -1, -1, -1, 6, 7, 8, -1, -1, -1],
    ),
    "pad value": (
        "SetPadValue(9); DataCopyPad(u, gx, {1, 8, 0, 0, 0}, {false, 1, 0, 0});",
        [9, 1, 2, 9, 9, 9, 9, 9],
    ),
    "a value fills the block, though neither side is padded": (
        "DataCopyPad(u, gx, {1, 8, 0, 0, 0}, DataCopyPadExtParams<int>{true, 0, 0, -1});",
        [1, 2, -1, -1, -1, -1, -1, -1],
    ),
    "with no value the first element fills it": (
        "DataCopyPad(u, gx, {1, 8, 0, 0, 0}, {});",
        [1, 2, 1, 1, 1, 1, 1, 1],
    ),
    "negative gap": ("DataCopyPad(u, gx, {2, 32, -32, 0, 0}, {});", rows(1, 1, length=8)),
    "compact": (
        "DataCopyPad<int, PaddingMode::Compact>(u, gx, {3, 8, 8, 0, 0}, {});",
        rows(1, 5, 9, length=2),
    ),
    "loop mode": (
        "SetLoopModePara({2, 2, 64, 32, 256, 64}, DataCopyMVType::OUT_TO_UB);"
        "DataCopy(u, gx, 8); ResetLoopModePara(DataCopyMVType::OUT_TO_UB);",
        rows(1, 17, 65, 81, length=8),
    ),
    "transposing": (
        "DataCopy<int, 2>(u, gx, {{{4, 1}, {1, 3}, {3, 4}}, 0});",
        X[:12].reshape(3, 4).T.ravel().tolist(),
    ),
    "broadcasting and padding": (
        "DataCopy<int, 2>(u, gx, {{{1, 0}, {1, 3}, {2, 2}, {1, 0}, {0, 0}}, 7});",
        [7, 1, 2, 7, 1, 2],
    ),
    "C API": (
        "asc_copy_gm2ub_align(UB(u), x, 2, 32, 0, 0, false, 0, 128, 32);",
        rows(1, 33, length=8),
    ),
    "within UB": (
        "DataCopy(u[64], gx, 32); WAIT(MTE2_V); DataCopy(u, u[64], DataCopyParams(2, 1, 2, 0));",
        rows(1, 25, length=8),
    ),
    "at an address": (
        "LocalTensor<float> t(TPosition::VECCALC, 32, 8); DataCopy(u, gx, 8);"
        "DataCopy(t.ReinterpretCast<int>(), gx[100], 8);",
        rows(1, 101, length=8),
    ),
    "with an offset": (
        "DataCopy(u, gx, 8); DataCopy(space.GetWithOffset<int>(8, 32), gx[50], 8);",
        rows(1, 51, length=8),
    ),
}


@pytest.mark.parametrize(("copy", "expected"), INTO_UB.values(), ids=INTO_UB)
def test_a_copy_in_leaves_these_values(copy, expected):
    profile = on_a_core(copy + OUT.format(len(expected)))[1](X, y := ints(len(expected)))
    assert y.tolist() == expected
    assert not profile.warnings


@pytest.mark.parametrize(("mode", "expected"), [("Add", 16), ("Max", 10), ("Min", 1)])
def test_atomic_copies_of_all_cores_combine(mode, expected):
    kernel = on_a_core(f"""Duplicate(u, block + 1, 8); WAIT(V_MTE3);
        SetAtomic{mode}<int>(); DataCopy(gy, u, 8); SetAtomicNone();""")
    assert not kernel[3](X, y := np.full(8, 10, np.int32)).warnings
    assert y.tolist() == [expected] * 8


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("SetAtomicAdd<half>(); DataCopy(gy, u, 8); SetAtomicNone();", "atomic on float16"),
        ("SetAtomicAdd<int>(); DataCopy(gy, u, 8);", "atomic mode of copies is still on"),
        ("SetLoopModePara({2, 1}, DataCopyMVType::UB_TO_OUT);", "loop mode is still on"),
        ("PipeBarrier<PIPE_S>();", "does not compile"),
        (
            "TQue<TPosition::VECIN, 9> q; pipe.InitBuffer(q, 9, 32);"
            "for (int i = 0; i < 9; i++) q.AllocTensor<int>();",
            "more than 8 tensors",
        ),
    ],
)
def test_what_runs_and_may_not_on_the_chip_is_a_warning(body, words):
    (warning,) = on_a_core(f"Duplicate(u, 1, 8); WAIT(V_MTE3); {body}")[1](X, ints(8)).warnings
    assert words in warning.message


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("SetFlag<HardEvent::MTE2_S>(8);", "pipeline", "ids end at 7"),
        ("DataCopyPad(u, gx, {4096, 4, 0, 0, 0}, {});", "bounds", "blockCount is 4,096"),
        ("DataCopyPad(u, gx, {1, 6, 0, 0, 0}, {});", "bounds", "no whole number"),
        ("DataCopy(u[4], gx, 8);", "bounds", "not aligned to 32 B"),
        ("DataCopy(u[1016], gx, 16);", "bounds", "`space`"),
        ("TPipe other;", "pipeline", "one TPipe"),
    ],
)
def test_a_documented_limit_is_a_fault(body, kind, words):
    error = fault(on_a_core(body)[1], X, ints(8))
    assert (error.kind, words in error.summary) == (kind, True)


def test_a_length_cut_to_16_bits_shows_as_the_short_copy():
    kernel = on_a_core("""TBuf<> large; pipe.InitBuffer(large, 80000); u = large.Get<int>();
        DataCopyPad(u, gx, DataCopyParams{1, uint16_t(80000), 0, 0}, DataCopyPadParams{});
        WAIT(MTE2_MTE3); DataCopy(gy, u, 20000);""")
    error = fault(kernel[1], ints(20000), ints(20000))
    assert error.kind == "uninitialized"
    assert "wrote its bytes 0 up to 14,464" in str(error)
    assert "check the length" in error.remedy


def test_an_output_is_filled_and_its_bytes_are_counted():
    kernel = on_a_core("InitOutput(gy[block * 5], 5, 3); DataCopy(u[512], gx, 64);")
    profile = kernel[2](X, y := ints(12))
    assert y.tolist() == [3] * 10 + [0, 0]
    assert (profile.gm_read_bytes, profile.gm_write_bytes) == (2 * 256, 2 * 20)


def test_a_strided_copy_pays_the_latency_once():
    kernel = on_a_core("""TBuf<> large; pipe.InitBuffer(large, 65536); u = large.Get<int>();
        DataCopyPad(u, gx, {2048, 32, 32, 0, 0}, {}); WAIT(MTE2_MTE3); DataCopy(gy, u, 16384);""")
    x, y = np.arange(2048 * 16, dtype=np.int32).reshape(-1, 16), ints((2048, 8))
    assert kernel[1](x, y).task_duration_us < 30
    assert (y == x[:, :8]).all()
