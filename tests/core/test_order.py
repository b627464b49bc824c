"""What orders pipes and cores. Each right kernel has a wrong twin that lacks one thing."""

import json
from pathlib import Path

import numpy as np
import pytest
from one_core import on_a_core
from support import cpp, cpp_file, fault, ints

from histostory import Device, load

FLUSH = "DataCacheCleanAndInvalid<int, CacheLine::ENTIRE_DATA_CACHE>(gy);"
RELAY = """pipe.InitBuffer(q, 1, 32);
    for (int i = 0; i < 2; i++) {
        auto t = q.AllocTensor<int>(); DataCopy(t, gx[8 * i], 8); q.EnQue(t);
        t = q.DeQue<int>(); DataCopy(gy[8 * i], t, 8); q.FreeTensor(t);
    }"""
BOUND = "TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> q;"
COUNTING = list(range(16))

# The kernel with its blocks and its result; then the change that breaks it, and the fault.
TWINS = {
    "threads wait for a copy": (
        "DataCopy(u, gx, 16); WAIT(MTE2_V); asc_vf_call<twice>(dim3(16), UB(u));"
        "WAIT(V_MTE3); DataCopy(gy, u, 16);",
        (1, [2 * n for n in COUNTING]),
        ("WAIT(MTE2_V);", "", "pipeline", "MTE2_V"),
    ),
    "a refill waits for the copy out": (
        "for (int i = 0; i < 16; i += 8) { DataCopy(u, gx[i], 8); WAIT(MTE2_MTE3);"
        "DataCopy(gy[i], u, 8); WAIT(MTE3_MTE2); }",
        (1, COUNTING),
        ("MTE3_MTE2", "MTE3_V", "pipeline", "MTE3_MTE2"),
    ),
    "an inward queue": (
        BOUND + RELAY,
        (1, COUNTING),
        (BOUND, "TQue<TPosition::VECIN, 1> q;", "pipeline", "orders only MTE2 with V"),
    ),
    "an outward queue": (
        BOUND + RELAY,
        (1, COUNTING),
        (BOUND, "TQue<TPosition::VECOUT, 1> q;", "pipeline", "orders only V with MTE3"),
    ),
    "a queue's depth": (
        BOUND.replace("1>", "2>") + "pipe.InitBuffer(q, 2, 32);"
        "for (int i : {0, 8}) { auto t = q.AllocTensor<int>(); DataCopy(t, gx[i], 8); q.EnQue(t); }"
        "for (int i : {0, 8}) { auto t = q.DeQue<int>(); DataCopy(gy[i], t, 8); q.FreeTensor(t); }",
        (1, COUNTING),
        ("2>", "1>", "pipeline", "full queue of depth 1"),
    ),
    "a mutex": (
        "Mutex::Lock<PIPE_MTE2>(3); DataCopy(u, gx, 16); Mutex::Unlock<PIPE_MTE2>(3);"
        "Mutex::Lock<PIPE_MTE3>(3); DataCopy(gy, u, 16); Mutex::Unlock<PIPE_MTE3>(3);",
        (1, COUNTING),
        ("MTE3>(3)", "MTE3>(4)", "pipeline", "MTE2_MTE3"),
    ),
    "two copies on one pipe": (
        "DataCopy(u, gx[16], 16); PipeBarrier<PIPE_MTE2>(); DataCopy(u, gx, 16);"
        "WAIT(MTE2_MTE3); DataCopy(gy, u, 16);",
        (1, COUNTING),
        ("PipeBarrier<PIPE_MTE2>();", "", "pipeline", "PipeBarrier<PIPE_MTE2>"),
    ),
    "every block waits for its own threads": (
        "Duplicate(u, 3, 8); asc_vf_call<twice>(dim3(8), UB(u)); SetFlag<HardEvent::V_S>(0);"
        "if (block) WaitFlag<HardEvent::V_S>(0); else WaitFlag<HardEvent::V_S>(0);"
        "y[16 * block] = UB(u)[0];",
        (2, ([6] + [0] * 15) * 2),
        ("if (block) WaitFlag<HardEvent::V_S>(0); else", "if (!block)", "pipeline", "in block 1"),
    ),
    "a clear comes before the atomic copies": (
        "if (!block) InitOutput(gy, 8, 0); SyncAll(); Duplicate(u, 1, 8); WAIT(V_MTE3);"
        "SetAtomicAdd<int>(); DataCopy(gy, u, 8); SetAtomicNone();",
        (4, [4] * 8),
        ("SyncAll();", "PipeBarrier<PIPE_ALL>();", "race", "SyncAll"),
    ),
    "every core fills with the same value": (
        "Fill(gy, 8 + 8 * block, 5);",
        (2, [5] * 16),
        ("5)", "5 + block)", "race", "block 1's write of y[0]"),
    ),
    "every core copies the same few bytes": (
        "Duplicate(u, 6, 8); WAIT(V_MTE3); DataCopy(gy, u, 8);",
        (3, [6] * 8),
        ("6, 8", "6 + block / 2, 8", "race", "block 2's write of y[0]"),
    ),
    "idle cores reach SyncAll": (
        "if (block < 2) InitOutput(gy[8 * block], 8, 5); SyncAll();",
        (4, [5] * 16),
        ("if (block < 2)", "if (block >= 2) return;", "barrier", "only 2 of 4 blocks"),
    ),
    "a flag across cores": (
        "if (!block) InitOutput(gx, 8, 7);"
        "CrossCoreSetFlag<0, PIPE_MTE3>(1); CrossCoreWaitFlag(1);"
        "DataCopy(u[8], gx, 8); WAIT(MTE2_MTE3); DataCopy(gy[8 * block], u[8], 8);",
        (2, [7] * 16),
        ("<0, PIPE_MTE3>", "<0, PIPE_MTE2>", "race", "block"),
    ),
    "Scalar drops a stale line": (
        "for (int i = 0; i < 2; i++) { InitOutput(gx, 8, 10 + i); PipeBarrier<PIPE_ALL>();"
        f"{FLUSH} y[i] = x[3]; PipeBarrier<PIPE_ALL>(); }}",
        (1, [10, 11]),
        (FLUSH, "", "race", "DataCacheCleanAndInvalid"),
    ),
    "a copy reads Scalar's store": (
        f"x[0] = 77; {FLUSH} DataCopy(u, gx, 8); WAIT(MTE2_MTE3); DataCopy(gy, u, 8);",
        (1, [77, *COUNTING[1:8]]),
        (FLUSH, "WAIT(S_MTE2);", "race", "DataCacheCleanAndInvalid"),
    ),
    "threads read Scalar's store": (
        f"x[0] = 77; {FLUSH} asc_vf_call<spread>(dim3(4), y, x);",
        (1, [77] * 4),
        (FLUSH, "", "race", "DataCacheCleanAndInvalid"),
    ),
    "cores store into lines of their own": (
        "gy.SetValue(16 * block, 1);",
        (2, ([1] + [0] * 15) * 2),
        ("16 * block", "block", "race", "64 B"),
    ),
}


@pytest.mark.parametrize(("body", "right", "wrong"), TWINS.values(), ids=TWINS)
def test_the_right_twin_passes_and_the_wrong_one_is_a_fault(body, right, wrong):
    (blocks, expected), (old, new, kind, words) = right, wrong
    x, y = np.arange(32, dtype=np.int32), ints(len(expected))
    on_a_core(body)[blocks, Device(strict=True)](x.copy(), y)
    assert y.tolist() == expected
    error = fault(on_a_core(body.replace(old, new))[blocks], x, y)
    assert error.kind == kind
    assert words in str(error)


@pytest.mark.parametrize(("fill", "value"), [("DataCopy(u, gx, 8)", 2), ("Duplicate(u, 5, 8)", 5)])
def test_the_compiler_orders_a_tensors_element_and_not_a_pointers(fill, value):
    x, y = np.arange(8, dtype=np.int32), ints(1)
    (warning,) = on_a_core(f"{fill}; y[0] = u.GetValue(2);")[1](x, y).warnings
    assert y[0] == value
    assert "a flag that the compiler adds" in warning.message
    assert fault(on_a_core(f"{fill}; y[0] = UB(u)[2];")[1], x, y).kind == "pipeline"


def test_syncall_with_more_blocks_than_cores_hangs():
    error = fault(on_a_core("SyncAll();")[5, Device(cores=4)], ints(1), ints(1))
    assert (error.kind, error.remedy) == ("hang", "launch at most 4 blocks")


def test_scalar_polls_while_threads_run():
    kernel = on_a_core(
        """volatile __ubuf__ int* box = UB(u); box[0] = 0; box[1] = 0;
        asc_vf_call<answer>(dim3(1), box);
        while (box[0] == 0) {}
        y[0] = box[0]; box[1] = 1;""",
        """__simt_vf__ void answer(volatile __ubuf__ int* box) {
            box[0] = 42; asc_threadfence_block(); while (box[1] == 0) {}
        }""",
    )
    kernel[1](ints(1), y := ints(1))
    assert y[0] == 42


@pytest.mark.parametrize(
    ("function", "call"),
    [
        ("void f(__gm__ int* y, int* a) { y[0] = a[1]; }", "int a[2] = {1, 2}; CALL(y, a);"),
        ("void f(__gm__ int* y, const int& a) { y[0] = a; }", "int a = 2; CALL(y, a);"),
        ("void f(__gm__ int* y) { y[0] = one(); }", "CALL(y);"),
        ("void f(__gm__ int* y) { y[0] = AscendC::GetBlockIdx(); }", "CALL(y);"),
        ("void f(__gm__ int* y, int b) { y[0] = b; }", "CALL(y, blockIdx.x);"),
        ("int f(__gm__ int* y) { return y[0] = 1; }", "CALL(y);"),
        ("void f(__gm__ int* y) { y[0] = 1; }", "f(y);"),
        ("void f(__gm__ Pair* y) { Pair p{1, 2}; y[0] = p; }", "CALL((__gm__ Pair*)y);"),
    ],
)
def test_what_the_vendor_forbids_around_a_call_of_threads_is_reported(function, call):
    before = f"""struct Pair {{ int a, b; }}; __aicore__ int one() {{ return 1; }}
        __simt_vf__ {function}
        #define CALL(...) asc_vf_call<f>(dim3(1), __VA_ARGS__)"""

    def launch():
        cpp(call, "__gm__ int* y", before, block_level=True)[1, Device(strict=True)](ints(2))

    assert fault(launch).kind == "compile"


def test_a_mix_kernel_takes_its_tiling_from_a_dict_and_may_change_it():
    kernel = cpp_file("""struct Plan { int n; };
        __aicore__ void run(__gm__ int* y, Plan* plan) { y[16 * block_idx] = ++plan->n; }
        __global__ __mix__(0, 1) void k(__gm__ int* y, GM_ADDR tiling) {
            GET_TILING_DATA_WITH_STRUCT(Plan, plan, tiling);
            run(y, &plan);
        }""")
    kernel[2](y := ints(32), {"n": 5})
    assert y[::16].tolist() == [6, 6]


def test_a_scalar_loop_costs_the_same_beside_threads():
    loop = "int v = block; for (int i = 0; i < n; i++) v = (v * 3 + i) & 1023; y[0] = v;"
    costs = []
    for rest in ("", "Duplicate(u, 1, 8); asc_vf_call<twice>(dim3(8), UB(u));"):
        kernel = on_a_core(loop + rest, more=", int n")
        short, long = (kernel[1](ints(1), ints(1), n).task_duration_us for n in (1000, 3000))
        costs.append(long - short)
    assert costs[0] > 0
    assert costs[1] == pytest.approx(costs[0], rel=0.01)


def test_two_buffers_overlap_the_pipes():
    body = """TQue<TPosition::VECOUT, 2> q; pipe.InitBuffer(q, buffers, 32768);
        for (int i = 0; i < 20; i++) {
            auto t = q.AllocTensor<int>();
            for (int j = 0; j < 4; j++) Duplicate(t, 1, 8192);
            q.EnQue(t); t = q.DeQue<int>(); DataCopy(gy[i * 8192], t, 8192); q.FreeTensor(t);
        }"""
    kernel = on_a_core(body, more=", int buffers")
    one, two = (kernel[1](ints(1), ints(20 * 8192), n).task_duration_us for n in (1, 2))
    assert two < 0.9 * one


HYBRID = Path(__file__).parents[2] / "examples" / "histogram_hybrid.asc"


def test_the_timeline_shows_a_copy_beside_the_threads():
    x = np.linspace(0, 1, 3 * 4096, dtype=np.float32)
    spans = load(HYBRID)[1](x, np.float32([0]), np.float32([1]), ints(8), len(x), 8).timeline
    assert [each.start_us for each in spans] == sorted(each.start_us for each in spans)
    copies = [each for each in spans if each.pipe == "mte2"]
    counts = [each for each in spans if each.name == "count"]
    assert len(copies) == len(counts) == 3
    assert all(copy.end_us <= count.start_us for copy, count in zip(copies, counts))
    assert copies[1].start_us < counts[0].end_us


def test_the_hybrid_example_verifies_and_its_trace_is_saved(cli, small):
    assert "PASSED on 8 data sets" in cli("verify", HYBRID, *small, "--strict").stdout
    cli("profile", HYBRID, *small, "--trace", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {(each["ph"], each["tid"]) for each in events} == {("X", tid) for tid in range(4)}
    assert "cannot write" in cli("profile", HYBRID, "--trace", ".", code=2).stderr
