"""The checks speak of C++ lines, and in C++."""

import pytest
from support import cpp, fault, ints

HELPERS = "template <class T> __aicore__ T get(T* p, int i) { return p[i]; } "
HELPERS += "__aicore__ int sign(int n) { if (n) return 1; }"


@pytest.mark.parametrize(
    ("body", "kind", "line", "words"),
    [
        ("a[t + 1] = 1;", "bounds", 3, "a[64]"),
        ("a[t] = get(a, -1);", "bounds", 1, "a[-1]"),
        ("int v[4] = {};\na[t] = v[t];", "bounds", 4, "v[4]"),
        ("int* p = t < 9 ? a : nullptr;\np[t] = 1;", "bounds", 4, "null pointer"),
        ("if (!t) a[0] = ((int4*)(a + 1))->x;", "bounds", 3, "16 B"),
        ("int4 v = *(int4*)(a + 1);\na[t] = v.x;", "bounds", 3, "aligned to 16 B"),
        ("__ubuf__ int u[64];\na[t] = u[t];", "uninitialized", 4, "asc_syncthreads()"),
        ("int v;\nif (t < 5) v = 1;\na[t] = v;", "uninitialized", 5, "thread 5"),
        ("int v[2];\nv[0] = 1;\na[t] = v[t & 1];", "uninitialized", 5, "v[1]"),
        ("int2 v;\nv.x = 1;\nint2 w = v;\na[t] = w.y;", "uninitialized", 6, ""),
        ("__ubuf__ int u[64];\nu[t] = t;\na[t] = u[63 - t];", "race", 5, "asc_syncthreads()"),
        ("a[0] += t;", "race", 3, "asc_atomic_add(&a[i]"),
        ("if (t < 40) asc_syncthreads();", "barrier", 3, "only 40"),
        ("a[t] = 1 / (t - 3);", "arithmetic", 3, "thread 3"),
        ("a[t] = 1 << t;", "arithmetic", 3, "shift by 32"),
        ("assert(t < 50);", "assert", 3, "`t < 50`"),
        ("a[t] = sign(t);", "assert", 1, "without returning"),
        ("for (int i = t; i < 9;) a[t]++;", "hang", 3, "forgotten increment"),
        ("__ubuf__ int u[60000];", "launch", 3, "216 KiB"),
    ],
)
def test_a_fault_has_its_kind_line_and_cause(body, kind, line, words):
    error = fault(cpp(body, before=HELPERS)[1, 64], ints(64))
    assert (error.kind, error.line) == (kind, line)
    assert words in str(error)
    assert "asc." not in error.remedy


def test_a_remedy_for_cuda_has_cudas_names():
    kernel = cpp("__shared__ int u[64];\nu[t] = t;\na[t] = u[63 - t];", suffix=".cu")
    assert " __syncthreads()" in fault(kernel[1, 64], ints(64)).remedy
