"""The time of vector code: each mechanism, and the ratios of Huawei's bank_conflict_3510."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import cpp

from histostory import Device
from histostory.chips.chip import load_chip
from histostory.core.vector import schedule
from histostory.core.vector.chains import Task
from histostory.core.vector.schedule import VectorWork, loop_work, schedule_tasks
from histostory.core.vector.table import EXP, LOAD, SUM
from histostory.timing.blocks import vector_cycles

CHIP = load_chip()
IN_ORDER, IN_TURN = tuple(range(256)), (0, 128) * 128
KERNEL = """using namespace AscendC; using namespace AscendC::Reg;
    LocalTensor<int> whole(TPosition::VECCALC, 0, 16384);
    GlobalTensor<int> source; source.SetGlobalBuffer(indices);
    DataCopy(whole, source, 256); PipeBarrier<PIPE_ALL>();
    __ubuf__ float* ub = (__ubuf__ float*)whole.GetPhyAddr();
    __ubuf__ float *x = ub + at[0] / 4, *y = ub + at[1] / 4, *z = ub + at[2] / 4;
    uint16_t n = at[3], m = at[4];
    __VEC_SCOPE__ {{
        RegTensor<float> a, b, c, d;
        MaskReg all = CreateMask<float>();
        for (uint16_t i = 0; i < n; i++) {{ {} }}
    }}"""


@cache
def kernel(body):
    return cpp(KERNEL.format(body), "__gm__ int* at, __gm__ int* indices", block_level=True)


@cache
def cycles(body, n, m=0, places=(0, 0x5000, 0xA000), indices=IN_ORDER):
    """Of `n` passes. The body may use `m`, and `x`, `y` and `z` are at these bytes of UB.

    UB starts with the indices.
    """
    arguments = np.array([*places, n, m], np.int32), np.array(indices, np.int32)
    profile = kernel(body)[1, Device(checks=False)](*arguments)
    return profile.aiv_vec_time_us * CHIP.clock_mhz


def each_pass(body, m=0):
    return (cycles(body, 64, m) - cycles(body, 32, m)) / 32


LOADS = "LoadAlign(a, x + 64 * i); LoadAlign(b, y + 64 * i);"
STORE = "StoreAlign(z + 64 * i, a, all);"
ADD = f"{LOADS} Add(a, a, b, all); {STORE}"
ADD_TWO = f"""{LOADS} LoadAlign(c, x + 64 * (n + i)); LoadAlign(d, y + 64 * (n + i));
    Add(a, a, b, all); Add(c, c, d, all); {STORE} StoreAlign(z + 64 * (n + i), c, all);"""
CHAIN = f"""{LOADS} for (uint16_t j = 0; j < m; j++) Adds(a, a, 1.0f, all);
    Add(a, a, b, all); {STORE}"""
INDEXED = """RegTensor<uint32_t> index; LoadAlign(index, (__ubuf__ uint32_t*)x + 64 * i);
    Gather(a, y, index, all); Adds(a, a, 1.0f, all); Scatter(y, a, index, all);"""


def strided(source, source_stride, target, target_stride):
    mode = "<float, DataCopyMode::DATA_BLOCK_COPY>"
    return f"""LoadAlign{mode}(a, x + {source} * i, {source_stride}, all); Adds(a, a, 0.0f, all);
        StoreAlign{mode}(z + {target} * i, a, {target_stride}, all);"""


# From asc-devkit, examples/01_simd_cpp_api, bank_conflict_3510. The unit of its ticks is unknown,
# so each case is compared with case 7.
TOLERANCE = 0.2
CASES = {
    1: (1332802, ADD_TWO, 32, 0, (0, 0x5000, 0xA100)),
    2: (1470520, ADD_TWO, 32, 0, (0, 0x5100, 0xA000)),
    3: (1470753, ADD_TWO, 32, 0, (0, 0x5100, 0)),
    4: (1440590, ADD_TWO, 32, 0, (0, 0x5100, 0xA100)),
    5: (1440708, ADD_TWO, 32, 0, (0, 0x5100, 0x5100)),
    6: (1420560, ADD, 64),
    7: (1330688, ADD_TWO, 32),
    8: (1810355431, CHAIN, 64, 1000),
    9: (650670, INDEXED, 4, 0, (0, 0x400, 0x400), IN_ORDER),
    10: (750707, INDEXED, 4, 0, (0, 0x400, 0x400), IN_TURN),
    11: (443135, strided(64, 1, 64, 1), 8),
    12: (1510497, strided(8, 8, 8, 8), 8),
    13: (440911, strided(64, 0, 64, 1), 8),
    14: (440847, strided(0, 1, 64, 1), 8),
}
MISSED = dict.fromkeys(
    (9, 10), "no latency is published for a gather or a scatter; ours is too low"
) | {8: "its ratio to case 7 is 20.05 % too low"}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case, marks=pytest.mark.xfail(case in MISSED, reason=MISSED.get(case, ""), strict=True)
        )
        for case in CASES
        if case != 7
    ],
)
def test_the_published_ratios(case):
    (ticks, *launch), (base_ticks, *base) = CASES[case], CASES[7]
    assert cycles(*launch) / cycles(*base) == pytest.approx(ticks / base_ticks, rel=TOLERANCE)


def test_two_independent_instructions_start_in_a_cycle():
    short, long = (schedule_tasks([Task(SUM, ())] * n).cycles for n in (100, 200))
    assert long - short == 50


def test_a_dependent_add_takes_three_cycles():
    short, long = (
        schedule_tasks([Task(SUM, range(max(i - 1, 0), i)) for i in range(n)]).cycles
        for n in (10, 20)
    )
    assert long - short == 30


def test_other_instructions_run_during_the_interval_of_an_exponential():
    alone = schedule_tasks([Task(EXP, ())] * 100).cycles
    mixed = schedule_tasks([Task(EXP, ()), Task(SUM, ())] * 100).cycles
    assert 200 < alone <= mixed < 1.05 * alone


def test_short_chains_overlap_and_long_ones_hardly_do():
    assert each_pass(CHAIN, 400) / 400 > 1.5 * each_pass(CHAIN, 10) / 10


def test_more_values_than_registers_do_not_stop_the_schedule():
    count = 2 * schedule.REGISTERS
    tasks = [Task(LOAD, ())] * count + [Task(SUM, [i]) for i in range(count)]
    assert count < schedule_tasks(tasks).cycles < 10 * count


def test_a_short_inner_loop_costs_its_entry():
    inner = "for (uint16_t j = 0; j < m; j++) { LoadAlign(a, x + 64 * j); }"
    assert each_pass(inner, 2) == pytest.approx(2 + CHIP.vector_loop_cycles, abs=1)


def test_a_barrier_keeps_passes_apart():
    fenced = ADD + "LocalMemBar<MemType::VEC_ALL, MemType::VEC_ALL>();"
    assert each_pass(fenced) > each_pass(ADD) + LOAD.latency + CHIP.vector_barrier_cycles


def test_a_division_of_integers_is_priced_by_the_chip():
    integers = "RegTensor<int> k; Arange(k, 1 + i); Div(k, k, k, all);"
    assert each_pass(integers) == pytest.approx(CHIP.vector_division_cycles, abs=3)


def test_a_conflict_is_hidden_while_arithmetic_takes_longer():
    work = VectorWork(cycles=100, dispatch_cycles=20, access_cycles=20)
    few, many = (vector_cycles(work._replace(conflicts=n), CHIP) for n in (10, 1000))
    assert vector_cycles(work, CHIP) == few < many


def test_a_long_call_is_priced_as_if_every_pass_were_scheduled(monkeypatch):
    extended = loop_work(EXP, 500, (1,), (1,))
    monkeypatch.setattr(schedule, "_PASSES_SIMULATED", 500)
    whole = loop_work.__wrapped__(EXP, 500, (1,), (1,))
    assert vector_cycles(extended, CHIP) == pytest.approx(vector_cycles(whole, CHIP), rel=0.01)


def test_a_call_is_priced_by_the_chip():
    work, slower = loop_work(SUM, 2, (1, 1), (1,)), CHIP.vector_call_cycles + 10
    dearer = vector_cycles(work, replace(CHIP, vector_call_cycles=slower))
    assert dearer == pytest.approx(vector_cycles(work, CHIP) + 10)
