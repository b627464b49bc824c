"""A thread's own arrays, records, null pointers, cache hints, and the rarer atomics."""

import numpy as np
import pytest
from support import define, fault, ints, simt

from histostory import Device, asc

Inner = asc.struct({"id": asc.int16, "w": (asc.float32, (2, 2))})
Outer = asc.struct({"tag": asc.uint8, "inner": Inner})
FILLED = "v = asc.local(4, int)\nfor k in range({}): v[k] = k\n"


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (FILLED.format(4) + "a[t] = v[4]", "bounds", "read of v[4]: index 4 is outside 0 to 3"),
        (FILLED.format(4) + "a[t] = v[t]", "bounds", "thread 4"),
        (FILLED.format(4) + "v[t - 1] = 0", "bounds", "negative indices do not wrap"),
        (FILLED.format(3) + "a[t] = v[3]", "uninitialized", "`v[3]`"),
        (FILLED.format(3) + "a[t] = v[t % 4]", "uninitialized", "v[3], which this thread"),
        (FILLED.format("t % 4") + "a[t] = v[0]", "uninitialized", "thread 0"),
        (
            "for i in range(t):\n v = asc.local(2, int)\n if i: a[t] = v[0]\n v[0] = 1",
            "uninitialized",
            "v[0]",
        ),
        (
            "for i in range(t):\n v = asc.local(2, int)\n if i: a[t] = v[t & 1]\n v[t & 1] = 1",
            "uninitialized",
            "v[",
        ),
        ("r: asc.int2\nr.x = 1\na[t] = r.y", "uninitialized", "`r.y`"),
        ("r: asc.int2\nr.x = 1\na.view(asc.int2)[t % 4] = r", "uninitialized", "`r.y`"),
        ("a[t] = (1, 2, 3)[t]", "bounds", "(1, 2, 3)[3]"),
        ("u = asc.ubuf(8, Outer)\nu[t].inner.w[0, t] = 1", "bounds", "u[t].inner.w[0, 2]"),
        ("u = asc.ubuf(4, Outer)\nu[t].inner.w[0, 0] = 1", "bounds", "u[4]"),
        (
            "u = asc.ubuf(8, Outer)\nu[t].tag = 1\na[t] = u[t].inner.id",
            "uninitialized",
            "u[0].inner.id",
        ),
        ("v = asc.local(300, int)\nv[t] = 1\na[t] = v[t]", "launch", "1,200 B of stack"),
    ],
)
def test_a_fault_has_its_kind_and_cause(body, kind, words):
    error = fault(simt(body, Outer=Outer)[1, 8], ints(8))
    assert error.kind == kind
    assert words in str(error)


def test_each_thread_has_its_own_stack_array_in_every_round():
    kernel = simt("v = asc.local(5, int)\nfor k in range(t % 5 + 1): v[k] = g + k\na[g] = v[t % 5]")
    profile = kernel[7, 40, Device(cores=2)](out := ints(280))
    assert np.array_equal(out, np.arange(280) + np.arange(280) % 5)
    assert profile.stack_bytes == 24


def test_an_array_that_a_helper_indexes_with_constants_stays_in_registers():
    total = define("""
        @asc.function
        def total(values):
            result = 0
            for k in range(len(values)):
                result += values[k]
            return result
    """)["total"]
    profile = simt(FILLED.format(4) + "a[t] = total(v)", total=total)[1, 1](out := ints(1))
    assert (out[0], profile.stack_bytes) == (6, 0)


def test_the_stack_costs_time_and_forbidding_unrolling_puts_an_array_there():
    body = "v = asc.local(8, int)\nfor k in asc.unroll(range(8), {}): v[k] = t * k\na[t] = v[7]"
    rolled, unrolled = (simt(body.format(factor))[1, 1024](ints(1024)) for factor in (1, None))
    assert (rolled.stack_bytes, unrolled.stack_bytes) == (32, 0)
    assert rolled.task_duration_us > unrolled.task_duration_us


def test_unrolling_by_a_factor_lets_loads_overlap():
    body = "s = 0\nfor k in asc.unroll(range(t, len(a), 32), {}): s += a[k]\nb[t] = s"
    x, times = np.arange(32 * 203, dtype=np.int32), []
    for factor in 1, 4:
        times.append(simt(body.format(factor), "a, b")[1, 32](x, out := ints(32)).task_duration_us)
        assert np.array_equal(out, x.reshape(-1, 32).sum(0))
    assert times[1] < 0.4 * times[0]


def test_nested_records_with_arrays_have_c_layout_and_assignable_fields():
    assert (Inner.itemsize, Outer.itemsize, Outer.dtype.fields["inner"][1]) == (20, 24, 4)
    body = """
        r = Outer(t, Inner(7, ((1, 2), (3, 4))))
        r.inner.w[1, t] += given.w[0, 1]
        r.tag *= 2
        a[t] = r
        a[t].inner.id -= t
        asc.atomic_add(a[t].inner.w[0][0], 0.5)
    """
    kernel = simt(body, "a, given", Outer=Outer, Inner=Inner)
    kernel[1, 2](out := np.zeros(2, Outer), Inner(0, w=[[0, 10], [0, 0]]))
    assert (out["tag"].tolist(), out["inner"]["id"].tolist()) == ([0, 2], [7, 6])
    assert out["inner"]["w"].tolist() == [[[1.5, 2], [13, 4]], [[1.5, 2], [3, 14]]]


def test_a_copy_of_a_record_is_its_own():
    simt("r = asc.int2(1, 2)\ns = r\nr.x = 5\na[0], a[1] = r.x, s.x")[1, 1](out := ints(2))
    assert out.tolist() == [5, 1]


def test_warps_may_write_different_fields_of_one_record():
    kernel = simt("if t < 32: a[t].x = a[t].x + 1\nelse: a[t - 32].y = 2")
    kernel[1, 64](out := np.zeros(32, asc.int2))
    assert out.tolist() == [(1, 2)] * 32


@pytest.mark.parametrize(
    "body",
    [
        "if used: a[t] += bias[t]",
        "a[t] += bias[t] if used else 0",
        "if used and bias[t] > 0: a[t] += 1",
        "if used: a[t] += first(bias[1:])",
        "for i in range(used): asc.atomic_add(bias[i], len(bias))",
    ],
)
def test_none_is_a_fault_only_where_a_thread_goes_through_it(body):
    first = define("@asc.function\ndef first(row):\n    return row[0]")["first"]
    kernel = simt(f"{body}\na[t] += 1", "a, bias, used", first=first)
    kernel[1, 4](out := ints(4), None, 0)
    assert out.tolist() == [1] * 4
    error = fault(kernel[1, 4], out, None, 1)
    assert error.kind == "bounds"
    assert "null pointer" in str(error)


def test_cache_hints_change_the_time_and_not_the_result():
    def time(read, between="pass"):
        body = f"s = 0\nfor k in range(len(b)):\n    s += {read}\n    {between}\nasc.stcg(b[t], s)"
        profile = simt(body, "a, b")[1, 32](np.ones(32, np.int32), out := ints(100))
        assert (out[:32] == 100).all()
        return profile.task_duration_us

    cached = time("a[t]")
    assert time("asc.ldca(a[t])") == cached
    assert time("asc.ldcg(a[t])") > 1.5 * cached
    assert time("a[t]", "asc.dcci_entire(b)") > 1.5 * cached
    assert time("a[t]", "asc.dcci_single(a[0])") > 1.5 * time("a[t]", "asc.dcci_single(b[0])")


@pytest.mark.parametrize("threads", [1, 7, 100])
@pytest.mark.parametrize("counters", [1, 50])
def test_atomic_inc_and_dec_count_round(threads, counters):
    kernel = simt(
        "asc.atomic_inc(a[0, asc.blockIdx.x], 4)\nasc.atomic_dec(a[1, asc.blockIdx.x], 4)"
    )
    kernel[counters, threads](out := np.zeros((2, counters), np.uint32))
    assert out.tolist() == [[threads % 5] * counters, [-threads % 5] * counters]


@pytest.mark.parametrize("threads", [1, 2, 32, 100])
@pytest.mark.parametrize("kind", [np.float32, np.float16, asc.bfloat16])
def test_the_larger_of_two_zeros_is_positive_for_any_number_of_threads(threads, kind):
    body = """
        p, m = z[0, t], z[1, t]
        a[0, t], a[1, t], b[0, t], b[1, t] = max(p, m), max(m, p), min(p, m), min(m, p)
        asc.atomic_max(a[2, 0], m); asc.atomic_max(a[2, 0], p); asc.atomic_max(a[2, 0], m)
        asc.atomic_min(b[2, 0], p); asc.atomic_min(b[2, 0], m); asc.atomic_min(b[2, 0], p)
        a[3, t] = asc.reduce_max(float(m if t % 32 else p))
        b[3, t] = asc.reduce_min(float(p if t % 32 else m))
    """
    zeros = np.array([[0.0], [-0.0]], kind).repeat(threads, axis=1)
    larger, smaller = np.full((4, threads), 0.0, kind), np.full((4, threads), -0.0, kind)
    larger[2, 0], smaller[2, 0] = -1, 1
    simt(body, "z, a, b")[1, threads](zeros, larger, smaller)
    assert not np.signbit(larger).any() and np.signbit(smaller).all()
    assert not larger.any() and not smaller.any()
