"""Dumps, pools of the user's own, and the meetings that take turns or have two groups."""

import numpy as np
import pytest
from one_core import on_a_core
from support import fault, ints

from histostory import Device

ADD_OWN = """Duplicate(u, block + 1, 8); WAIT(V_MTE3); SetAtomicAdd<int>();
    DataCopy(gy, u, 8); DisableDmaAtomic();"""


def test_a_dump_shows_what_is_undefined_and_is_no_fault(capsys):
    kernel = on_a_core("Duplicate(u, 7, 2); DumpTensor(u, 5, 3); DumpAccChkPoint(gx, 6, 1, 2);")
    kernel[1, Device(strict=True)](np.arange(3, dtype=np.int32), ints(1))
    assert capsys.readouterr().out.splitlines() == [
        "Dump 5 of `space` in block 0: [7, 7, ?]",
        "Dump 6 of `x` in block 0: [1, 2]",
    ]
    assert fault(on_a_core("DumpTensor(gx, 0, 99);")[1], ints(8), ints(1)).kind == "bounds"


def test_a_vector_function_dumps_registers_and_ub_for_each_core(capsys):
    before = """__simd_vf__ void show(__ubuf__ int* from) {
        Reg::RegTensor<int> loaded;
        Reg::LoadAlign(loaded, from);
        asc_dump<int>(loaded, 1, 3);
        asc_dump<int>(from, 2, 1);
        __ubuf__ const char* words = "done\\n";
        printf(words);
    }"""
    kernel = on_a_core("Duplicate(u, block, 2); asc_vf_call<show>(UB(u));", before)
    kernel[2, Device(strict=True)](ints(1), ints(1))
    lines = capsys.readouterr().out.splitlines()
    for block in range(2):
        assert f"Dump 1 of a register in block {block}: [{block}, {block}, ?]" in lines
        assert f"Dump 2 of `space` in block {block}: [{block}]" in lines


def test_blocks_take_turns_for_several_rounds():
    body = """InitDetermineComputeWorkspace(gx, u);
        for (int round = 0; round < 2; round++) {
            WaitPreBlock(gx, u);
            DataCopy(u, gy, 8); WAIT(MTE2_V);
            Muls(u, u, 10, 8); Adds(u, u, block + 1, 8); WAIT(V_MTE3);
            DataCopy(gy, u, 8);
            NotifyNextBlock(gx, u);
        }"""
    on_a_core(body)[3, Device(strict=True)](ints(24), y := ints(8))
    assert y.tolist() == [123123] * 8
    silent = on_a_core(body.replace("NotifyNextBlock(gx, u);", "asc_sync();"))
    assert fault(silent[3], ints(24), y).kind == "barrier"


def test_one_group_of_blocks_waits_for_another():
    body = f"""GroupBarrier<PipeMode::MTE3_MODE> barrier((GM_ADDR)x, 2, 1);
        if (block > 0) {{ {ADD_OWN} barrier.Arrive(block - 1); }}
        else {{ barrier.Wait(0); y[16] = gy.GetValue(0); }}"""
    on_a_core(body)[3, Device(strict=True)](ints(256), y := ints(32))
    assert y[16] == 5
    assert fault(on_a_core(body.replace("barrier.Wait(0);", ""))[3], ints(256), y).kind == "race"


def test_a_users_own_pool_places_its_buffers():
    before = """struct Sparse {
        template <class Queue> __aicore__ void Give(Queue& queue, int count) {
            for (int n = 0; n < count; n++) {
                queue.InitBufHandle(this, n, GetBufHandle(n), GetCurAddr(), 32);
                SetCurAddr(GetCurAddr() + 64);
            }
        }
        EXTERN_IMPL_BUFPOOL(Sparse, TPosition::VECCALC, 4);
    };"""
    body = """Sparse pool; pipe.InitBufPool(pool, 256);
        TQue<TPosition::VECIN, 2> queue; TBuf<> spare;
        pool.Give(queue, 2); pool.Give(spare, 1);
        for (int n : {0, 1}) y[n] = queue.AllocTensor<int>().GetPhyAddr();
        y[2] = pool.GetCurAddr(); pool.Reset(); y[3] = pool.GetCurAddr();"""
    on_a_core(body, before)[1](ints(1), y := ints(4))
    assert (y - 4096).tolist() == [0, 64, 192, 0]


@pytest.mark.parametrize(
    "truth",
    [
        "K_MAX_DIM == 8",
        "Std::is_same_v<Std::add_cv_t<int>, const volatile int>",
        "Std::is_same_v<Std::remove_volatile_t<Std::add_volatile_t<int>>, int>",
        "Std::is_same_v<Std::add_pointer_t<Std::add_lvalue_reference_t<int>>, int*>",
    ],
)
def test_constants_and_traits(truth):
    on_a_core(f"y[0] = {truth};")[1](ints(1), y := ints(1))
    assert y[0] == 1
