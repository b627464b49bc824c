"""C++ gives here what it gives under the host's compiler."""

import re
from pathlib import Path

import pytest
from host_compiler import on_the_host
from support import cpp, ints

THREADS = 64
_, *parts = re.split(r"// --- (.*)\n", Path(__file__).with_name("programs.h").read_text())
PROGRAMS = dict(zip(parts[::2], parts[1::2]))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    answers = on_the_host(list(PROGRAMS.values()), THREADS, tmp_path_factory.mktemp("host"))
    return dict(zip(PROGRAMS, answers))


@pytest.mark.parametrize("name", PROGRAMS)
def test_threads_agree_with_the_host(name, expected):
    kernel = cpp("a[t] = run(t);", before=f"#define D __aicore__\n{PROGRAMS[name]}")
    warnings = kernel[1, THREADS](a := ints(THREADS)).warnings
    assert all("double" in each.message for each in warnings)
    assert a.tolist() == expected[name]


@pytest.mark.parametrize("name", PROGRAMS)
def test_block_level_code_agrees_with_the_host(name, expected):
    body = f"for (int n = 0; n < {THREADS}; n++) a[n] = run(n);"
    kernel = cpp(body, before=f"#define D __aicore__\n{PROGRAMS[name]}", block_level=True)
    kernel[1](a := ints(THREADS))
    assert a.tolist() == expected[name]
