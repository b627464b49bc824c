"""Undefined values may be copied, and not used. Constants and dead locals are out of bounds."""

import numpy as np
import pytest
from one_core import on_a_core
from support import cpp, fault, ints, simt

from histostory import Device, Operator

TILE = "__ubuf__ int u[64]; if (t < 40) u[t] = t; asc_syncthreads();"
PAIR = "struct Pair { int found, value; };"
# Each has a guard, without which the undefined value is used as the words say.
GUARDED = {
    "a tile": (f"{TILE} int v = 2 * u[t] + 1; if (GUARD) a[t] = v / 2;", "is stored to GM"),
    "an index": (f"{TILE} int v = u[t]; a[GUARD ? v : t] = t * (t < 40);", "makes an address"),
    "a branch": (f"{TILE} int v = u[t]; if (GUARD && v >= 0) a[t] = t;", "decides a branch"),
    "a variable": (
        "__ubuf__ int u[64]; int v; if (t < 40) v = t; u[63 - t] = v; asc_syncthreads();"
        "if (GUARD) a[t] = u[63 - t];",
        "is stored to GM",
    ),
    "a field": (
        "__ubuf__ Pair u[64]; Pair p; p.found = 1; if (t < 40) p.value = t; u[t] = p;"
        "Pair q = u[t]; if (q.found && GUARD) a[t] = q.value;",
        "is stored to GM",
    ),
    "a sum in a loop": (
        f"{TILE} int sum = 0; for (int i = 0; i <= a[64] + 1; i++) sum += u[t];"
        "if (GUARD) a[t] = sum / 2;",
        "is stored to GM",
    ),
    "a local array": (
        "int v[2], w[2]; if (t < 40) v[t & 1] = t; w[a[64]] = v[t & 1]; if (GUARD) a[t] = w[0];",
        "is stored to GM",
    ),
    "a shuffle": (
        f"{TILE} int v = asc_shfl_xor(u[t], 1); if (GUARD) a[t] = v ^ 1;",
        "is stored to GM",
    ),
    "an atomic": (f"{TILE} int v = u[t]; if (GUARD) asc_atomic_add(a + t, v);", "operand"),
}


@pytest.mark.parametrize(("body", "use"), GUARDED.values(), ids=GUARDED)
def test_an_undefined_value_is_a_fault_only_where_it_is_used(body, use):
    kernel = cpp(body.replace("GUARD", "t < 40"), before=PAIR)
    checked, unchecked = (kernel[1, 64, Device(checks=c)](a := ints(65)) for c in (True, False))
    assert a.tolist() == [*range(40), *[0] * 25]
    assert checked.task_duration_us == unchecked.task_duration_us
    error = fault(cpp(body.replace("GUARD", "t < 41"), before=PAIR)[1, 64], ints(65))
    assert (error.kind, use in error.summary, "thread 40" in str(error)) == (
        "uninitialized",
        True,
        True,
    )


def test_the_fault_stands_at_the_read_and_names_the_use():
    kernel = simt("u = asc.ubuf(8, asc.int32)\nv = u[t]\nw = u[7]\na[t] = w + 1")
    error = fault(kernel[1, 2], ints(2))
    assert (error.line, "u[7]" in error.summary, ":7: a[t] = w + 1" in str(error)) == (
        6,
        True,
        True,
    )


def test_the_second_run_changes_nothing_and_prints_nothing(capsys):
    body = f'calls[t]++; a[t] += calls[t]; if (!t) printf("once"); {TILE} int v = u[t];'
    kernel = cpp(body + "if (t < 40) a[t] += v;", before="__device__ int calls[64];", suffix=".cu")
    kernel[1, 64](a := ints(64))
    assert (a.tolist(), capsys.readouterr().out) == ([*range(1, 41), *[1] * 24], "once")


def test_scalar_copies_undefined_values_too():
    body = """for (int i = 0; i < 8; i++) u.SetValue(i, i);
        for (int i = 0; i < 16; i++) u.SetValue(16 + i, u.GetValue(i) + 1);
        WAIT(S_MTE3); DataCopy(gy, u[16], {});"""
    on_a_core(body.format(8))[1](ints(1), y := ints(16))
    assert y[:8].tolist() == list(range(1, 9))
    assert fault(on_a_core(body.format(16))[1], ints(1), y).kind == "uninitialized"


def test_a_counting_barrier_needs_no_one_thread():
    kernel = cpp("if (t < 32) return; a[t] = __syncthreads_count(t & 1);", suffix=".cu")
    kernel[1, 64, Device(chip="h100")](a := ints(64))
    assert a[63] == 16


def with_a_workspace(kernel, make, **launch):
    def arguments(rng, size):
        return {"x": make(), "y": np.empty(8, np.int32)}

    return Operator(
        kernel, arguments, lambda x, y: {"x": None, "y": np.zeros(8, int)}, sizes=[1], **launch
    )


def half_filled():
    array = np.empty(16, np.int32)
    array[:8] = 0
    return array


READERS = {
    "threads": lambda at: (
        cpp(f"y[t] = x[t + {at}] * 0 + (x[t + {at}] == 5);", "int* x, int* y"),
        8,
    ),
    "an atomic": lambda at: (
        cpp(f"y[t] = 0; asc_atomic_add(x + t + {at}, 1);", "int* x, int* y"),
        8,
    ),
    "Scalar": lambda at: (on_a_core(f"for (int i = 0; i < 8; i++) y[i] = x[i + {at}] == 5;"), None),
    "a copy": lambda at: (
        on_a_core(f"DataCopy(u, gx, 16); WAIT(MTE2_MTE3); DataCopy(gy, u[{at}], 8);"),
        None,
    ),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_what_np_empty_leaves_in_gm_is_undefined(reader):
    kernel, block = reader(0)
    with_a_workspace(kernel, half_filled, grid=1, block=block).verify()
    kernel, _ = reader(8)
    with_a_workspace(kernel, lambda: ints(16), grid=1, block=block).verify()
    error = fault(with_a_workspace(kernel, half_filled, grid=1, block=block).verify)
    assert error.kind == "uninitialized"


def test_a_launch_defines_gm_for_the_next_even_with_the_bytes_of_garbage():
    fill, read = (
        simt("if t < n: x[t] = 0x6B6B6B6B", "x, n"),
        simt("y[t] = x[t] - 0x6B6B6B6B", "x, y"),
    )

    def operator(count):
        def both(x, y):
            fill[1, 8](x, count)
            read[1, 8](x, y)

        return with_a_workspace(both, lambda: np.empty(8, np.int32))

    operator(8).verify()
    assert "x[7], which nothing has written" in fault(operator(7).verify).summary


@pytest.mark.parametrize(
    "table", ["__device__ const int T[2] = {1, 2};", "__constant__ int T[2] = {1};"]
)
@pytest.mark.parametrize("store", ["((int*)T)[t] = 5;", "atomicAdd((int*)T, 1);"])
def test_a_constant_cannot_be_written(table, store):
    error = fault(cpp(store, before=table, suffix=".cu")[1, 1], ints(1))
    assert (error.kind, error.summary) == ("bounds", "the kernel writes `T`, which is constant")


@pytest.mark.parametrize("index", ["1", "t"])
@pytest.mark.parametrize(
    "body",
    [
        "a[0] = returned(3)[INDEX];",
        "returned(3)[INDEX] = 1;",
        "int* p; stored(&p); a[0] = p[INDEX];",
        "int* p = a; { int v[2] = {3, 4}; p = v; a[0] = p[INDEX]; } a[0] += p[INDEX];",
    ],
)
def test_a_pointer_to_a_dead_local_is_a_fault(body, index):
    helpers = """__device__ int* returned(int x) { int v[2] = {x, x}; return v; }
        __device__ void stored(int** to) { int v[2] = {1, 2}; *to = v; }"""
    error = fault(cpp(body.replace("INDEX", index), before=helpers, suffix=".cu")[1, 1], ints(2))
    assert (error.kind, "`v`, whose function or block has ended" in error.summary) == (
        "bounds",
        True,
    )


def test_a_local_lives_again_in_the_next_pass():
    body = """int* p = a;
        for (int i = 0; i < a[1]; i++) {
            int v[2] = {i, 1}; p = v; if (i == 2) continue; a[0] += p[t];
        }"""
    cpp(body)[1, 1](a := np.int32([0, 5]))
    assert a[0] == 8
