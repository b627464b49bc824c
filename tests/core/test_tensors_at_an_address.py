"""A tensor at an address may claim more of UB than there is, but not use it."""

import numpy as np
import pytest
from one_core import on_a_core
from support import fault, ints

X = np.arange(64, dtype=np.int32)


def near_the_end(end, threads, count):
    """Its tensor has room for 32 ints before `end`."""
    kernel = on_a_core(
        f"""LocalTensor<int> t(TPosition::VECCALC, {end - 128}, 4096);
        DataCopy(t, gx, {count}); WAIT(MTE2_V);
        {"asc_vf_call<twice>(dim3(32), UB(t));" if threads else "Muls(t, t, 2, 32);"}
        WAIT(V_MTE3); DataCopy(gy, t, 32);"""
    )
    return kernel.with_dynamic_ub(216 << 10)[1]


@pytest.mark.parametrize(("end", "threads"), [(256 << 10, False), (216 << 10, True)])
def test_too_long_a_tensor_is_a_warning_and_an_access_beyond_the_end_a_fault(end, threads):
    [warning] = near_the_end(end, threads, 32)(X, y := ints(32)).warnings
    assert f"ends beyond the {end:,} B" in warning.message
    assert y.tolist() == list(range(0, 64, 2))
    assert fault(near_the_end(end, threads, 40), X, y).kind == "bounds"


def test_the_last_buffer_may_end_in_the_data_cache_of_threads_but_not_be_used_there():
    def kernel(last):
        return on_a_core(
            f"""TBuf<> rest; pipe.InitBuffer(rest, 220 << 10); auto t = rest.Get<int>();
            DataCopy(t[{last}], gx, 32); WAIT(MTE2_V); asc_vf_call<twice>(dim3(32), UB(t[{last}]));
            WAIT(V_MTE3); DataCopy(gy, t[{last}], 32);"""
        ).with_dynamic_ub(216 << 10)[1]

    [warning] = kernel(0)(X, y := ints(32)).warnings
    assert "ends beyond the 221,184 B" in warning.message
    assert y.tolist() == list(range(0, 64, 2))
    assert fault(kernel(54 << 10), X, y).kind == "bounds"


def test_a_tensor_must_start_in_ub():
    kernel = on_a_core("LocalTensor<int> t(TPosition::VECCALC, 1 << 18, 8); DataCopy(t, gx, 8);")
    assert "ends beyond" in fault(kernel[1], X, ints(8)).summary
