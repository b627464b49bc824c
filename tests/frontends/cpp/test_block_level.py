"""Kernels that run once per block: with pipes and queues, or starting threads."""

import numpy as np
import pytest
from support import cpp, cpp_file, fault, ints

from histostory import KernelError

THREADED = """using namespace AscendC;
    __simt_callee__ int rank() { return threadIdx.y * blockDim.x + threadIdx.x; }
    __simt_vf__ __launch_bounds__(64) void fill(__ubuf__ int* u, int first) {
        u[rank()] = first + rank();
    }
    template <int K> __simt_vf__ void add(__gm__ int* a, __ubuf__ int* u, int n) {
        asc_syncthreads();
        a[threadIdx.x] += K * u[n - 1 - threadIdx.x];
    }"""


def mixed(body):
    return cpp(f"__ubuf__ int u[64];\n{body}", before=THREADED, block_level=True)


def test_threads_are_started_many_times_and_ub_keeps_its_contents():
    kernel = mixed("""
        int block = GetBlockIdx();
        for (int round = 0; round <= block; round++) {
            asc_vf_call<fill>(dim3(8, 5), u, 100 * block_num);
            Simt::VF_CALL<add<2>>(Simt::Dim3{30u + block}, a + 40 * block_idx, u, 40);
        }
    """)
    profile = kernel[3](a := ints(120))
    expected = [2 * (b + 1) * (339 - t) * (t < 30 + b) for b in range(3) for t in range(40)]
    assert a.tolist() == expected
    assert profile.registers


WAITS = "PipeBarrier<PIPE_ALL>();", "SetFlag<HardEvent::V_S>(0); WaitFlag<HardEvent::V_S>(0);"


@pytest.mark.parametrize("wait", WAITS)
def test_scalar_code_must_wait_for_the_threads(wait):
    body = "asc_vf_call<fill>(dim3(64), u, 1);\n{}\na[0] = u[63];"
    assert fault(mixed(body.format(""))[1], ints(1)).kind == "pipeline"
    mixed(body.format(wait))[1](a := ints(1))
    assert a[0] == 64


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("asc_vf_call<fill>(dim3(65), u, 1);", "launch", "65 threads"),
        ("asc_vf_call<fill>(dim3(64), u, 1);\na[threadIdx.x] = 1;", "compile", "__simt_vf__"),
        ("asc_vf_call<fill>(u, 1);", "compile", "__simt_vf__"),
        ("LocalTensor<int> x;\nSigmoid(x, x, 8);", "compile", "`Sigmoid`"),
        ("DataCopy(LocalTensor<int>{}, GlobalTensor<int>{a}, 8);", "uninitialized", "no buffer"),
    ],
)
def test_what_cannot_be_mixed_is_named(body, kind, words):
    error = fault(lambda: mixed(body)[1](ints(64)))
    assert error.kind == kind
    assert words in error.summary


DOUBLING = """
    TPipe pipe;
    TQue<TPosition::VECIN, 1> queue;
    pipe.InitBuffer(queue, 1, 64);
    GlobalTensor<int> gm;
    gm.SetGlobalBuffer(a + 16 * GetBlockIdx());
    LocalTensor<int> tile = queue.AllocTensor<int>();
    DataCopy(tile, gm, 16);
    queue.EnQue(tile); tile = queue.DeQue<int>();
    for (int i = 0; i < 16; i++) tile.SetValue(i, 2 * tile.GetValue(i));
    DataCopy(gm, tile, 16);
    queue.FreeTensor(tile);
"""


def serial(body):
    return cpp(body, before="using namespace AscendC;", block_level=True)


def test_a_tile_goes_through_a_queue():
    profile = serial(DOUBLING)[2](a := np.arange(32, dtype=np.int32))
    assert a.tolist() == list(range(0, 64, 2))
    assert profile.aiv_mte2_time_us > 0


@pytest.mark.parametrize(
    ("old", "new", "kind", "line", "words"),
    [
        ("queue.EnQue(tile);", "", "pipeline", 10, "empty queue"),
        ("i < 16", "i <= 16", "bounds", 11, "16"),
        ("16 * GetBlockIdx()", "8 * GetBlockIdx()", "race", 9, "block 0"),
        ("16 * GetBlockIdx()", "24 * GetBlockIdx()", "bounds", 9, "`a`"),
        ("DataCopy(tile, gm, 16)", "DataCopy(tile, gm, 15)", "uninitialized", 12, "a copy to GM"),
        ("pipe.InitBuffer(queue, 1, 64);", "", "uninitialized", 8, ""),
        ("queue.FreeTensor(tile);", "WaitFlag<HardEvent::V_S>(0);", "pipeline", 13, "SetFlag<"),
    ],
)
def test_a_fault_in_the_pipeline_has_its_line(old, new, kind, line, words):
    error = fault(serial(DOUBLING.replace(old, new))[2], ints(32))
    assert (error.kind, error.line) == (kind, line)
    assert words in str(error)


def test_a_tiling_struct_copies_in_blocks_and_a_copy_that_rounds_down_warns():
    body = """
        using namespace AscendC;
        REGISTER_TILING_DEFAULT(Tiling);
        GET_TILING_DATA(plan, tiling);
        TPipe pipe; TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> q;
        pipe.InitBuffer(q, 1, AlignUp(60, 32));
        auto u = q.AllocTensor<int>();
        DataCopy(u, GlobalTensor<int>{a}, DataCopyParams{2, 1, 1, 0});
        q.EnQue(u); u = q.DeQue<int>();
        DataCopy(GlobalTensor<int>{a}, u, plan.count);
    """
    kernel = cpp(body, "int* a, GM_ADDR tiling", "struct Tiling { int count; };", block_level=True)
    assert not kernel[1](a := np.arange(24, dtype=np.int32), np.int32([16])).warnings
    assert a[:16].tolist() == [*range(8), *range(16, 24)]
    assert "DataCopyPad" in kernel[1](a, np.int32([13])).warnings[0].message


def test_block_level_code_may_call_another_kernel_and_not_launch_it():
    text = """template <int N> __global__ __aicore__ void inner(__gm__ int* a) { a[0] = N; }
        __global__ __aicore__ void outer(__gm__ int* a) { inner<7>LAUNCH(a); }"""
    cpp_file(text.replace("LAUNCH", ""), "outer")[1](a := ints(1))
    assert a[0] == 7
    with pytest.raises(KernelError, match=r"inner|launch"):
        cpp_file(text.replace("LAUNCH", "\n<<<2>>>"), "outer")
