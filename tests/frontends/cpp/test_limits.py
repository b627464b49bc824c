"""Source within the stated limits compiles, and beyond them it gets a fault."""

import os

import numpy as np
import pytest
from support import cpp, cpp_file, fault

from histostory import load
from histostory.errors import InputError

TEMPLATE = """template <int N> __aicore__ int sum(int t) {
    if constexpr (N) return sum<N - 1>(t) + t; else return 0; }"""
CHAIN = "".join(f"const int c{n} = (c{n - 1} + c{n - 2}) & 255;" for n in range(2, 40))


def choices(count):
    return "a[0] = " + "".join(f"a[1] == {n} ? a[0] + {n} : " for n in range(count)) + "0;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("".join(f"for (int i{n} = 0; i{n} < a[1]; i{n}++) " for n in range(40)) + "a[0]++;", 2),
        (f"const int c0 = 1, c1 = 2; {CHAIN} a[0] = c39;", 165580141 % 256),
        ("int v = a[1]; a[0] = " + " + ".join(["v"] * 2000) + ";", 2000),
        (choices(240), 2),
        ("a[0] = sum<200>(a[1]);", 200),
        (
            "switch (a[1]) {"
            + "".join(f"case {n}: a[0] = {n + 5}; break;" for n in range(999))
            + "}",
            6,
        ),
    ],
    ids=["loops", "constants", "terms", "choices", "templates", "cases"],
)
def test_large_source_runs(body, expected):
    cpp(body, before=TEMPLATE)[1, 1](a := np.ones(2, np.int32))
    assert a[0] == expected


DOUBLING = "".join(f"__aicore__ void f{n + 1}() {{ f{n}(); f{n}(); }}" for n in range(40))
MACROS = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(30))


@pytest.mark.parametrize(
    ("before", "body", "words"),
    [
        ("", choices(300), "256 deep"),
        ("", "if (a[1]) " * 20000 + "a[0] = 1;", "nested too deeply"),
        ("", "a[0] = " + "+".join(["t"] * 50000) + ";", "20,000 tokens"),
        (f"__aicore__ void f0() {{}} {DOUBLING}", "f40();", "200,000 instructions"),
        (f"#define M0 {'x' * 999};\n{MACROS}", "M30", "too large"),
    ],
    ids=["choices", "ifs", "terms", "calls", "macros"],
)
def test_source_beyond_a_limit_is_a_fault(before, body, words):
    error = fault(lambda: cpp(body, before=before))
    assert error.kind == "compile"
    assert words in error.summary


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_is_not_included(tmp_path):
    os.mkfifo(tmp_path / "pipe.h")
    (tmp_path / "k.cu").write_text('#include "pipe.h"\n__global__ void k() {}')
    with pytest.raises(InputError, match="is a device or pipe"):
        load(tmp_path / "k.cu")


def test_the_environment_adds_no_headers(tmp_path, monkeypatch):
    (tmp_path / "cuda_fp16.h").write_text("#define half lost")
    monkeypatch.setenv("CPATH", str(tmp_path))
    source = "#include <cuda_fp16.h>\n__global__ void k(half* a) { a[0] = 2; }"
    cpp_file(source, suffix=".cu")[1, 1](a := np.zeros(1, np.float16))
    assert a[0] == 2


def test_a_stray_operator_at_the_end_of_a_struct_is_passed_over():
    cpp("a[0] = 1;", before="struct S { int operator };")[1, 1](a := np.zeros(1, np.int32))
    assert a[0] == 1
