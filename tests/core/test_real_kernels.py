"""Patterns of production kernels that are right, and their nearest wrong kin."""

import numpy as np
import pytest
from one_core import on_a_core
from support import cpp, fault, ints

# Warp 0 fills `data` and tells Scalar, which tells warp 1.
RELAYED = """
    __simt_vf__ void both(__gm__ int* a, __ubuf__ int* data, __ubuf__ volatile int* filled,
                          __ubuf__ volatile int* passed) {
        if (threadIdx.x == 0) {
            data[0] = 7 + blockIdx.x;
            FENCE;
            *filled = 1;
        } else if (threadIdx.x == 32) {
            while (*passed == 0) {}
            a[blockIdx.x] = data[0];
        }
        asc_threadfence_block();
    }"""
RELAY = """
    __ubuf__ int data[1];
    __ubuf__ volatile int filled[1], passed[1];
    filled[0] = passed[0] = 0;
    asc_vf_call<both>(dim3(64), a, data, filled, passed);
    FIRST;
    SECOND;
"""
WAIT, TELL = "while (filled[0] == 0) {}", "passed[0] = 1"


def relay(fence, first, second):
    defines = {"FENCE": fence, "FIRST": first, "SECOND": second}
    return cpp(RELAY, before=RELAYED, block_level=True, defines=defines)


def test_scalar_carries_a_signal_from_one_warp_to_another():
    relay("asc_threadfence_block()", WAIT, TELL)[3](a := ints(3))
    assert a.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("fence", "first", "second"), [("", WAIT, TELL), ("asc_threadfence_block()", TELL, WAIT)]
)
def test_scalar_carries_only_what_was_fenced_and_what_it_waited_for(fence, first, second):
    error = fault(relay(fence, first, second)[3], ints(3))
    assert error.kind == "race"
    assert "data" in error.summary


ONE_HOT = """
    int row = t / 10;
    a[t] = 0;
    if ({}) a[10 * row + 4] = 1;
"""


def test_a_store_that_its_own_thread_replaces_races_with_nobody():
    cpp(ONE_HOT.format("true"))[1, 60](a := np.full(60, 9, np.int32))
    assert a.tolist() == [n % 10 == 4 for n in range(60)]


def test_a_store_that_only_another_warp_replaces_is_a_race():
    assert fault(cpp(ONE_HOT.format("t % 10 == 0"))[1, 60], ints(60)).kind == "race"


def test_a_value_that_will_be_replaced_may_still_be_read():
    kernel = cpp("a[0] = 5;\na[0] = 6;\na[1 + t] = a[0];")
    assert fault(kernel[1, 64], ints(65)).kind == "race"


# The second sum takes in 24 lanes that nothing wrote.
SUMS = """
    DataCopy(u, gx, 104); WAIT(MTE2_V);
    __ubuf__ int* in = UB(u);
    __VEC_SCOPE__ {{
        Reg::RegTensor<int> row, sum;
        Reg::MaskReg all = Reg::CreateMask<int>();
        for (uint16_t n = 0; n < 2; n++) {{
            Reg::LoadAlign(row, in + 64 * n);
            Reg::Reduce(sum, row, all);
            Reg::StoreAlign(in + 512 + 64 * n, sum, all);
        }}
    }}
    WAIT(V_MTE3); DataCopy(gy, u[512 + 64 * {}], 8);
"""


def test_a_reduction_of_undefined_lanes_is_a_fault_only_if_its_result_is_used():
    x, y = np.arange(104, dtype=np.int32), ints(8)
    on_a_core(SUMS.format(0))[1](x, y)
    assert y[0] == x[:64].sum()
    error = fault(on_a_core(SUMS.format(1))[1], x, y)
    assert error.kind == "uninitialized"
    assert "Reg::Reduce" in error.where.text
