"""The checks of memory-based calls. Each wrong call has a right twin, and all share one kernel."""

import re

import numpy as np
import pytest
from one_core import on_a_core
from support import fault, ints

X = np.arange(256, dtype=np.int32)

# `u` starts with X, and its rest is undefined. `small` has 40 ints, all defined. The first 40 ints
# of `out` go to `y`. The others are the same memory as floats, halves and so on.
OPENING = """TBuf<> little, result; pipe.InitBuffer(little, 160);
    pipe.InitBuffer(result, 1024);
    LocalTensor<int> small = little.Get<int>(), out = result.Get<int>();
    auto floats = u.ReinterpretCast<float>(), float_out = out.ReinterpretCast<float>();
    auto halves = u.ReinterpretCast<half>();
    auto words = u.ReinterpretCast<uint32_t>(); auto bytes = u.ReinterpretCast<uint8_t>();
    uint32_t shape[] = {4, 10}; uint64_t kept;
    DataCopy(u, gx, 256); DataCopy(small, gx, 40); Duplicate(out, 0, 256); PipeBarrier<PIPE_ALL>();
"""
OFFSETS = "Muls(u[512], u, 4, 40);"  # of the first 40 ints, in bytes
MERGE = """uint16_t n[4] = {{5, 5, 5, {}}};
    MrgSortSrcList lists(floats, floats[10], floats[20], floats[30]);"""
ALL = list(range(40))

# `<right|wrong>` is where the twins differ. Then what `y` starts with, if it is not to be all 0,
# and the kind and some words of the fault.
TWINS = {
    # Beyond a buffer
    "a destination is too short": (
        "Adds(small, u, 0, <40|41>); Copy(out, small, 40);",
        (ALL, "bounds", "which has 160 B"),
    ),
    "a stride leads beyond the destination": (
        "Adds(small, u, 0, 16, 2, {1, 1, <2|4>, 2}); Copy(out, small, 40);",
        (ALL, "bounds", "which has 160 B"),
    ),
    "lanes from beyond a source reach GM": (
        "Adds(out, small[<0|8>], 0, 64);",
        (ALL, "bounds", "of a buffer of 160 B"),
    ),
    "lanes from beyond a source are summed": (
        "ReduceSum(out, small, u, <40|41>);",
        ([sum(ALL)], "bounds", "of a buffer of 160 B"),
    ),
    "a Gather goes beyond its source": (
        f"{OFFSETS} Gather(out, small, words[512], <0|4>, 40);",
        (ALL, "bounds", "of a buffer of 160 B"),
    ),
    "a Scatter goes beyond its destination": (
        f"{OFFSETS} Scatter(small, u, words[512], <0|4>, 40); Copy(out, small, 40);",
        (ALL, "bounds", "which has 160 B"),
    ),
    "Brcb fills more than there is": (
        "Brcb(out, u, <4|5>, {1, 8});",
        (np.repeat(range(5), 8), "bounds", "which has 1,024 B"),
    ),
    # Alignment
    "a source is misaligned": (
        "Adds(out, u[<8|4>], -8, 40);",
        (ALL, "bounds", "not aligned to 32 B"),
    ),
    "a destination is misaligned": (
        "Duplicate(out[<8|9>], 7, 64, 1, 1, 8);",
        ([0] * 8 + [7] * 32, "bounds", "not aligned to 32 B"),
    ),
    "a value and its index are misaligned": (
        "ReduceMax(out[<2|1>], u, u, 40, true);",
        ([0, 0, 39, 39], "bounds", "not aligned to 8 B"),
    ),
    "the sums of blocks are misaligned": (
        "BlockReduceSum(out[<8|4>], u, 1, 8, 1, 1, 8);",
        ([0] * 8 + [28], "bounds", "not aligned to 32 B"),
    ),
    "an offset counts elements": (
        "Muls(u[512], u, <4|1>, 40); Gather(out, u, words[512], 0, 40);",
        (ALL, "bounds", "no multiple of 4 B"),
    ),
    # Overlaps
    "a source starts inside the destination": (
        "Adds(u, u[<64|8>], -64, 128); Copy(out, u, 40);",
        (ALL, "pipeline", "partly overlaps"),
    ),
    "a destination starts inside the source": (
        "Adds(u[<128|64>], u, 0, 128); Copy(out, u[128], 40);",
        (ALL, "pipeline", "partly overlaps"),
    ),
    "a repeat reads the result of an earlier one": (
        "Adds(u[<128|64>], u, 0, 64, 2, {}); Copy(out, u[128], 40);",
        (ALL, "pipeline", "partly overlaps"),
    ),
    "a Cast widens in place": (
        """Cast(out.ReinterpretCast<int16_t>(), u, RoundMode::CAST_NONE, 128); Copy(u, out, 64);
        Cast(out, <u|out>.ReinterpretCast<int16_t>(), RoundMode::CAST_NONE, 128);""",
        (ALL, "pipeline", "partly overlaps"),
    ),
    "a Gather works in place": (
        f"{OFFSETS} Gather(<out|u>, u, words[512], 0, 40);",
        (ALL, "pipeline", "overlaps its source"),
    ),
    "channels are transposed in place": (
        "Transpose(<out|u>, u, bytes, {1, 1, 5, 8, TransposeType::TRANSPOSE_NCHW2NHWC});",
        (ALL, "pipeline", "overlaps its source"),
    ),
    "a Sort works in place": ("Sort(<out|u>, u, 40);", (ALL, "pipeline", "overlaps its source")),
    "a merge works in place": (
        MERGE.format(5)
        + "Duplicate(u, 7, 40); MrgSort(<float_out|floats>, lists, {n, false, 15, 1});",
        ([7] * 40, "pipeline", "overlaps its source"),
    ),
    "two lanes scatter to one place": (
        f"{OFFSETS} Duplicate(u[512], 0, <1|2>); Scatter(out, u, words[512], 0, 40);",
        (ALL, "pipeline", "write different values"),
    ),
    # Undefined lanes
    "an undefined lane reaches GM": (
        "Adds(out, u[<216|224>], -216, 64); Abs(out, out, 64);",
        (ALL, "uninitialized", "result[32]"),
    ),
    "a mask leaves a gap that reaches GM": (
        "Adds(u[512], u, 0, <40|39>, 1, {}); Copy(out, u[512], 40);",
        (ALL, "uninitialized", "result[39]"),
    ),
    "an undefined lane is converted": (
        """Cast(floats[512], u[<216|224>], RoundMode::CAST_RINT, 64);
        Cast(out, floats[512], RoundMode::CAST_RINT, 64);""",
        (range(216, 256), "uninitialized", "result[32]"),
    ),
    "an undefined lane is selected": (
        """Compares(bytes[2048], u, <32|33>, CMPMODE::LT, 64);
        Select(out, bytes[2048], u[224], 0, SELMODE::VSEL_TENSOR_SCALAR_MODE, 40);""",
        (range(224, 256), "uninitialized", "result[32]"),
    ),
    "an undefined lane is reduced": (
        "ReduceMax(out, u[224], u, <32|33>);",
        ([255], "uninitialized", "reaches the reduction"),
    ),
    "an undefined lane shares a repeat's reduction": (
        "WholeReduceSum(out, u[224], <32|33>, 1, 1, 1, 8);",
        ([sum(range(224, 256))], "uninitialized", "reaches the reduction"),
    ),
    "an undefined lane is reduced along an axis": (
        "ReduceMax<int, Pattern::Reduce::AR>(out, u[<216|224>], shape, false);",
        ([225, 235, 245, 255], "uninitialized", "reaches the reduction"),
    ),
    "an undefined key is sorted": (
        "Sort(out, u[<216|224>], 40);",
        (range(216, 256), "uninitialized", "Sort"),
    ),
    "an undefined lane is an offset": (
        "Muls(u[512], u, 4, <40|39>); Gather(out, u, words[512], 0, 40);",
        (ALL, "uninitialized", "makes an address"),
    ),
    "a pattern is undefined": (
        """Duplicate(u[512], -1, <2|1>);
        GatherMask(out, u, words[512], true, 40, {1, 1, 8, 0}, kept);""",
        (ALL, "uninitialized", "pattern"),
    ),
    # Flags
    "no flag after the copy in": (
        "DataCopy(u[512], gx, 40); <WAIT(MTE2_V)|WAIT(MTE3_V)>; Copy(out, u[512], 40);",
        (ALL, "pipeline", "MTE2_V"),
    ),
    "no flag before the copy out": (
        "Copy(out, u, 40); <WAIT(V_MTE3)|WAIT(MTE2_MTE3)>; DataCopy(gy, out, 40);",
        (ALL, "pipeline", "V_MTE3"),
    ),
    "no flag before a source is loaded again": (
        "Copy(out, u, 40); <WAIT(V_MTE2)|WAIT(MTE3_MTE2)>; DataCopy(u[32], gx, 8);",
        (ALL, "pipeline", "V_MTE2"),
    ),
    "no flag before offsets are used": (
        f"""{OFFSETS} PipeBarrier<PIPE_ALL>(); DataCopy(u[512], gx, 8);
        <WAIT(MTE2_V)|WAIT(MTE3_V)>; Gather(out, u[9], words[512], 0, 1);""",
        ([9], "pipeline", "MTE2_V"),
    ),
    # Arguments and settings
    "a count is negative": ("Copy(out, u, <40|-1>);", (ALL, "bounds", "the count is -1")),
    "the destination's blocks coincide": (
        "Adds(out, u, 0, 40, 1, {<1|0>, 1, 8, 8});",
        (ALL, "bounds", "block stride of 0"),
    ),
    "an odd count is interleaved": (
        "Interleave(out, out[8], u, u[8], <2|3>);",
        ([0, 8, *[0] * 6, 1, 9], "bounds", "must be even"),
    ),
    "a mask parts a byte": (
        """Duplicate(halves, 1, 8);
        Cast(out.ReinterpretCast<int4b_t>(), halves, RoundMode::CAST_RINT, <4|3>, 1, {});""",
        ([0x1111], "bounds", "share a byte"),
    ),
    "there is no such pattern": (
        "GatherMask(out, u, <7|8>, true, 40, {1, 1, 8, 0}, kept);",
        (ALL, "bounds", "from 1 to 7"),
    ),
    "a merge of uneven lists repeats": (
        MERGE.format("<5|4>")
        + "Duplicate(u, 7, 80); MrgSort(float_out, lists, {n, false, 15, 2});",
        ([7] * 40, "bounds", "four adjacent lists"),
    ),
    "a shape cannot be broadcast": (
        "uint32_t given[] = {<1|2>, 10}; Broadcast<int, 2, 0>(out, u, shape, given);",
        (ALL[:10] * 4, "bounds", "cannot be broadcast"),
    ),
    "a shift rounds": (
        "ShiftRight(out, u, 0, 40, 1, {}, <false|true>);",
        (ALL, "compile", "cannot round"),
    ),
    "a transpose is of an unknown type": (
        """auto type = <TransposeType::TRANSPOSE_NCHW2NHWC|TransposeType::TRANSPOSE_ND2ND_ONLY>;
        Transpose(out, u, bytes, {1, 1, 5, 8, type});""",
        (ALL, "compile", "Transpose takes only"),
    ),
    "a Select has no Compare": (
        """if (<true|false>) Compare(floats, floats, CMPMODE::EQ, 64, {});
        Select<int, SELMODE::VSEL_CMPMASK_SPR>(out, u, u[64], 1, {});""",
        (ALL, "uninitialized", "no Compare"),
    ),
    "one scale is set where sixteen are wanted": (
        """SetDeqScale(1.0f, 1, true);
        auto to = out.ReinterpretCast<int8_t>(); auto from = u.ReinterpretCast<int16_t>();
        if (<true|false>) CastDequant<int8_t, int16_t, false, false>(to, from, 4);
        else CastDequant(to, from, 4);""",
        ([0x01020101], "uninitialized", "VdeqInfo"),
    ),
    "half a list of addresses is missing": (
        """__ubuf__ int *to[8], *from[8];
        for (int n = 0; n < 8; n++) to[n] = UB(out[8 * n]), from[n] = UB(u[8]);
        asc_set_va_reg(VA0, to); asc_set_va_reg(VA1, to); asc_set_va_reg(VA2, from);
        asc_set_va_reg(<VA3|VA4>, from); asc_transto5hd_b32(VA0, VA2, 1, 0, 0);""",
        ([12] * 16 + [13] * 16 + [14] * 8, "uninitialized", "VA3"),
    ),
}


@pytest.fixture(scope="module")
def kernel():
    def either(code):
        return re.sub(r"<([^<>|]+)\|([^<>|]+)>", r"(is_wrong ? \2 : \1)", code)

    branches = (
        f"if (which == {n}) {{ {either(code)} }}" for n, (code, _) in enumerate(TWINS.values())
    )
    closing = "PipeBarrier<PIPE_ALL>(); DataCopy(gy, out, 40);"
    return on_a_core("\n".join([OPENING, *branches, closing]), more=", int which, bool is_wrong")


@pytest.mark.parametrize("name", TWINS)
def test_the_right_twin_runs_and_the_wrong_one_is_a_fault(kernel, name):
    (start, kind, words), which, y = TWINS[name][1], list(TWINS).index(name), ints(40) - 1
    assert not kernel[1](X, y, which, False).warnings
    assert y.tolist() == [*start, *[0] * (40 - len(start))]
    error = fault(kernel[1], X, y, which, True)
    assert (error.kind, words in str(error)) == (kind, True), error


def test_what_only_older_chips_have_runs_with_a_warning():
    body = """DataCopy(u, gx, 128); WAIT(MTE2_V); WholeReduceMax(u[512], u, 64, 2, 1, 1, 8);
        int value, index; GetReduceRepeatMaxMinSpr(value, index); y[0] = value, y[1] = index;"""
    y = ints(2)
    (warning,) = on_a_core(body)[1](X % 100 * 2, y).warnings
    assert (y.tolist(), "is for older chips" in warning.message) == ([198, 99], True)


def test_the_named_constants_have_the_vendors_values():
    values = {
        "B16_DATA_NUM_PER_REPEAT": 128,
        "B32_DATA_NUM_PER_REPEAT": 64,
        "B64_DATA_NUM_PER_REPEAT": 32,
        "ONE_REPEAT_HALF_SIZE": 128,
        "MAX_REPEAT_FLOAT_SIZE": 16320,
        "BRCB_MAX_REPEAT_SIZE": 2040,
        "FULL_MASK_LEN": 128,
        "VDEQ_TENSOR_SIZE": 16,
        "BinaryRepeatParams().blockNumber": 8,
    }
    y = ints(len(values))
    on_a_core(" ".join(f"y[{n}] = {name};" for n, name in enumerate(values)))[1](X, y)
    assert y.tolist() == list(values.values())
