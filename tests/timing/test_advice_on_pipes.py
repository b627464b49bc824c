"""Advice on copies, pipes and vector code: each is followed, and must then pay and be gone."""

import re
from functools import cache

import numpy as np
import pytest
from support import cpp_file

from histostory import Device

# The tile loop of an element-wise operator, with gaps that `tiled` fills.
TILED = """
#include "kernel_operator.h"
using namespace AscendC;
using namespace AscendC::Reg;
#define UB(tensor) ((__ubuf__ float*)(tensor).GetPhyAddr())
%s
__global__ __vector__ void tiled(
    __gm__ float* x, __gm__ float* y, int size, int tile, int buffers, int way) {
    TPipe pipe;
    TQue<TPosition::VECIN, 2> inward;
    TQue<TPosition::VECOUT, 2> outward;
    pipe.InitBuffer(inward, buffers, tile * 4 + 1024);
    pipe.InitBuffer(outward, buffers, tile * 4);
    GlobalTensor<float> gx, gy;
    gx.SetGlobalBuffer(x);
    gy.SetGlobalBuffer(y);
    for (int first = 0; first < size; first += tile) {
        LocalTensor<float> in = inward.AllocTensor<float>();
        %s
        inward.EnQue(in);
        in = inward.DeQue<float>();
        LocalTensor<float> out = outward.AllocTensor<float>();
        %s
        outward.EnQue(out);
        inward.FreeTensor(in);
        out = outward.DeQue<float>();
        DataCopy(gy[first], out, tile);
        outward.FreeTensor(out);
        %s
    }
}
"""
LOAD, ADD = "DataCopy(in, gx[first], tile);", "Adds(out, in, 1.0f, tile);"
SIZE = 1 << 17


@cache
def tiled(load=LOAD, compute=ADD, after="", before=""):
    kernel = cpp_file(TILED % (before, load, compute, after))

    def launch(tile=8192, buffers=2, way=0, size=SIZE):
        x, y = np.ones(8 * size, np.float32), np.zeros(size, np.float32)
        return kernel[1, Device(cores=1)](x, y, size, tile, buffers, way)

    return launch


def polynomial(ways):
    """A long chain within each pass, written out for so many passes side by side."""
    each = range(ways)
    steps = "".join(f"Muls(v[{k}], v[{k}], 0.5f, all); " for k in each) * 60
    function = f"""
    __simd_vf__ inline void polynomial(__ubuf__ float* out, __ubuf__ float* in, uint16_t passes) {{
        RegTensor<float> v[{ways}];
        MaskReg all = CreateMask<float>();
        for (uint16_t i = 0; i < passes; i += {ways}) {{
            {"".join(f"LoadAlign(v[{k}], in + 64 * (i + {k})); " for k in each)}
            {steps}
            {"".join(f"StoreAlign(out + 64 * (i + {k}), v[{k}], all); " for k in each)}
        }}
    }}"""
    call = "asc_vf_call<polynomial>(UB(out), UB(in), tile / 64);"
    return tiled(compute=call, before=function)


def topics(profile):
    return [each.topic for each in profile.advice]


def advice_on(topic, profile):
    (advice,) = [each for each in profile.advice if each.topic == topic]
    return advice


def number_in(pattern, topic, profile):
    return int(re.search(pattern, advice_on(topic, profile).message)[1])


def assert_it_pays(topic, source, draft, mended):
    """The advice is at a line that has `source`, and saves about what it says."""
    advice = advice_on(topic, draft)
    assert source in advice.where.text
    promised = int(re.search(r"save about (\d+)%", advice.message)[1]) / 100
    saved = 1 - mended.task_duration_us / draft.task_duration_us
    assert saved > 0.1
    assert saved == pytest.approx(promised, abs=0.15)
    assert topic not in topics(mended)


def test_a_tuned_kernel_gets_no_advice():
    assert tiled()().advice == []


@pytest.mark.parametrize("tile", [64, 256])
def test_small_tiles_are_told_how_much_to_grow(tile):
    draft = tiled()(tile, size=1024 * tile)
    factor = number_in(r"(\d+) times larger", "small copies", draft)
    assert_it_pays("small copies", "DataCopy(", draft, tiled()(factor * tile, size=1024 * tile))
    assert topics(draft) == ["small copies"]


def test_tiles_are_not_told_to_outgrow_ub():
    table = "if (!first) { TBuf<> table; pipe.InitBuffer(table, way); }"
    launch = tiled(after=table)
    assert "small copies" not in topics(launch(256, way=241 * 1024))
    draft = launch(256, way=224 * 1024)
    factor = number_in(r"(\d+) times larger", "small copies", draft)
    assert launch(256 * factor, way=224 * 1024).task_duration_us < 0.9 * draft.task_duration_us


def test_small_copies_that_hide_behind_computing_get_no_advice():
    draft, larger = (polynomial(1)(tile, size=1 << 15) for tile in (2048, 8192))
    assert larger.task_duration_us > 0.9 * draft.task_duration_us
    assert "small copies" not in topics(draft)


def test_a_copy_for_each_row_is_told_to_be_one_copy():
    launch = tiled(
        "if (way) DataCopy(in, gx[2 * first], DataCopyParams(tile / 32, 4, 4, 0)); else\n"
        "for (int at = 0; at < tile; at += 32) DataCopy(in[at], gx[2 * (first + at)], 32);"
    )
    draft = launch()
    assert "256 small copies of 128 B" in advice_on("small copies", draft).message
    assert_it_pays("small copies", "in[at]", draft, launch(way=1))


def test_short_rows_are_told_to_be_longer():
    # `way` is the length of a row, in blocks of 32 B.
    launch = tiled("DataCopy(in, gx[4 * first], DataCopyParams(tile / 8 / way, way, 3 * way, 0));")
    draft = launch(way=1)
    assert "1,024 rows of only 32 B" in advice_on("short rows", draft).message
    assert_it_pays("short rows", "DataCopy(in", draft, launch(way=16))


BOTH_WAYS = "Exp(out, in, tile); PipeBarrier<PIPE_V>(); Ln(out, out, tile);"


# It only copies, so that MTE3 takes each tile straight from MTE2.
PASSING_ON = """
#include "kernel_operator.h"
using namespace AscendC;
__global__ __vector__ void pass_on(__gm__ float* x, __gm__ float* y, int size, int buffers) {
    TPipe pipe;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 2> queue;
    pipe.InitBuffer(queue, buffers, 8192 * 4);
    GlobalTensor<float> gx, gy;
    gx.SetGlobalBuffer(x + GetBlockIdx() * size);
    gy.SetGlobalBuffer(y + GetBlockIdx() * size);
    for (int first = 0; first < size; first += 8192) {
        LocalTensor<float> tile = queue.AllocTensor<float>();
        DataCopy(tile, gx[first], 8192);
        queue.EnQue(tile);
        tile = queue.DeQue<float>();
        DataCopy(gy[first], tile, 8192);
        queue.FreeTensor(tile);
    }
}
"""


def test_a_loop_that_only_copies_is_told_to_use_two_buffers():
    launch = cpp_file(PASSING_ON)[2, Device(cores=2)]
    draft, doubled = (launch(*np.ones((2, 2 * SIZE), np.float32), SIZE, n) for n in (1, 2))
    assert_it_pays("one buffer", "DataCopy(tile", draft, doubled)
    assert doubled.advice == []


def test_one_buffer_is_told_to_be_two():
    launch = tiled(compute=BOTH_WAYS)
    assert_it_pays("one buffer", "DataCopy(in", launch(buffers=1), launch(buffers=2))


def test_one_buffer_that_fills_ub_is_told_to_halve_its_tiles():
    launch = tiled(compute=BOTH_WAYS)
    draft = launch(24 * 1024, 1, size=192 * 1024)
    assert "halve the tiles" in advice_on("one buffer", draft).message
    assert_it_pays("one buffer", "DataCopy(in", draft, launch(12 * 1024, 2, size=192 * 1024))


def test_one_buffer_gets_no_advice_where_computing_takes_all_the_time():
    draft, doubled = (polynomial(1)(8192, buffers, size=1 << 15) for buffers in (1, 2))
    assert doubled.task_duration_us > 0.9 * draft.task_duration_us
    assert "one buffer" not in topics(draft)


def test_a_barrier_of_all_pipes_leaves_them_idle():
    launch = tiled(after="if (!way) PipeBarrier<PIPE_ALL>();")
    assert_it_pays("idle pipe", "DataCopy(in", launch(), launch(way=1))
    assert topics(launch()) == ["idle pipe"]


def test_a_single_tile_leaves_the_pipes_idle():
    launch, size = tiled(compute=BOTH_WAYS), 28 * 1024
    draft, split = launch(size, 1, size=size), launch(size // 4, 2, size=size)
    assert_it_pays("idle pipe", "DataCopy(in", draft, split)


def test_tiny_calls_are_told_to_cover_the_tile():
    launch = tiled(
        compute="for (int at = 0; at < tile; at += way) Adds(out[at], in[at], 1.0f, way);"
    )
    draft = launch(way=64)
    assert "128 times" in advice_on("tiny vector calls", draft).message
    assert_it_pays("tiny vector calls", "Adds", draft, launch(way=8192))
    assert topics(draft) == ["tiny vector calls"]


INCREMENT = """
__simd_vf__ inline void increment(__ubuf__ float* out, __ubuf__ float* in, uint16_t passes) {
    RegTensor<float> value;
    MaskReg all = CreateMask<float>();
    for (uint16_t i = 0; i < passes; i++) {
        LoadAlign(value, in + 64 * i);
        Adds(value, value, 1.0f, all);
        StoreAlign(out + 64 * i, value, all);
    }
}"""


def test_tiny_vector_functions_are_told_to_loop():
    call = "asc_vf_call<increment>(UB(out[at]), UB(in[at]), way / 64);"
    launch = tiled(compute=f"for (int at = 0; at < tile; at += way) {call}", before=INCREMENT)
    assert_it_pays("tiny vector calls", "increment", launch(way=64), launch(way=8192))
    assert launch(way=8192).advice == []


RUNNING = """
template <int WAYS>
__simd_vf__ inline void product(__ubuf__ float* out, __ubuf__ float* in, uint16_t passes) {
    RegTensor<float> value, results[WAYS];
    MaskReg all = CreateMask<float>();
    for (uint16_t k = 0; k < WAYS; k++) Duplicate(results[k], 1.0f);
    for (uint16_t turn = 0; turn < 4; turn++)
        for (uint16_t i = 0; i < passes; i += WAYS)
            for (uint16_t k = 0; k < WAYS; k++) {
                LoadAlign(value, in + 64 * (i + k));
                Mul(results[k], results[k], value, all);
            }
    for (uint16_t k = 1; k < WAYS; k++) Mul(results[0], results[0], results[k], all);
    for (uint16_t i = 0; i < passes; i++) StoreAlign(out + 64 * i, results[0], all);
}"""


def product(ways):
    call = f"asc_vf_call<product<{ways}>>(UB(out), UB(in), tile / 64);"
    return tiled(compute=call, before=RUNNING)()


def test_a_running_result_is_told_to_be_split():
    draft = product(1)
    ways = number_in(r"keep (\d+) partial results", "dependent chain", draft)
    assert_it_pays("dependent chain", "results[k], value", draft, product(ways))


def test_a_long_pass_is_told_to_be_unrolled():
    draft = polynomial(1)(4096, size=1 << 15)
    ways = number_in(r"independent by (\d+)", "dependent chain", draft)
    assert_it_pays("dependent chain", "Muls", draft, polynomial(ways)(4096, size=1 << 15))


def test_a_stride_within_one_bank_is_told_to_be_odd():
    # `way` is the stride of the eight blocks that each repeat reads.
    strided = "Adds(out, in, 1.0f, 64, tile / 64, {1, uint16_t(way), 8, 1}); PipeBarrier<PIPE_V>();"
    launch = tiled(compute=f"for (int k = 0; k < 4; k++) {{ {strided} }}")
    assert_it_pays("vector bank conflicts", "Adds", launch(way=16), launch(way=17))


COLUMN = """
__simd_vf__ inline void column(
    __ubuf__ float* out, __ubuf__ float* in, uint16_t passes, int pitch) {
    RegTensor<float> value;
    RegTensor<int32_t> places;
    MaskReg all = CreateMask<float>();
    Arange(places, 0);
    Muls(places, places, pitch, all);
    for (uint16_t i = 0; i < passes; i++) {
        Gather(value, in + i / 8 * 8, (RegTensor<uint32_t>&)places, all);
        StoreAlign(out + 64 * i, value, all);
    }
}"""


def test_a_gather_down_a_column_is_told_to_pad_the_rows():
    launch = tiled(compute="asc_vf_call<column>(UB(out), UB(in), tile / 64, way);", before=COLUMN)
    assert_it_pays("vector bank conflicts", "column", launch(way=64), launch(way=66))
