"""What a C++ kernel takes, and the files that it is read from."""

import numpy as np
import pytest
from support import cpp, fault, ints

from histostory import load
from histostory.errors import InputError
from histostory.frontends.cpp import clang

STRUCTS = "struct Size { short rows, steps[2]; }; struct View { float* data; Size size; };"
VIEW = {"data": None, "size": {"rows": 1, "steps": [2, 3]}}


@pytest.mark.parametrize(
    ("parameter", "given", "read", "expected"),
    [
        ("uint8_t p", 255, "p", 255),
        ("bool p", np.True_, "p", 1),
        ("int p", 3.0, "p", 3),
        ("float p", 3, "p / 2 * 4", 6),
        ("half p", 0.1, "float(p) * 100000", 9997),
        ("uint64_t p", 2**64 - 1, "p >> 60", 15),
        ("float* p", None, "p == nullptr", 1),
        ("const float4* p", np.arange(8, dtype="f4"), "p[1].y", 5),
        ("GM_ADDR p", np.array([258], "i4"), "p[1]", 1),
        ("void* p", np.array([2.0], "f4"), "*(float*)p", 2),
        ("const int p[]", np.array([4, 5], "i4"), "p[1]", 5),
        ("Size p", np.array((4, [5, 6]), [("rows", "i2"), ("steps", "i2", 2)]), "p.steps[1]", 6),
        ("View p", {**VIEW, "data": np.array([7], "f4")}, "p.data[0] + p.size.steps[1]", 10),
        ("View p", VIEW, "!p.data", 1),
    ],
)
def test_an_argument_is_converted_to_its_parameter(parameter, given, read, expected):
    cpp(f"a[0] = {read};", f"int* a, {parameter}", STRUCTS)[1, 1](a := ints(1), p=given)
    assert a[0] == expected


@pytest.mark.parametrize(
    ("parameter", "given", "words"),
    [
        ("uint8_t p", 256, "cannot hold 256"),
        ("unsigned p", -1, "cannot hold -1"),
        ("int p", 0.5, "cannot hold 0.5"),
        ("half p", 1e6, "cannot hold"),
        ("float p", 10**400, "cannot hold"),
        ("int p", "1", "is given a str"),
        ("int p", ints(1), "is given an array"),
        ("float* p", np.zeros(1), "float64"),
        ("float* p", ints(1), "an array of int32"),
        ("int* p", [1], "is given a list"),
        ("View p", 1, "dict"),
        ("View p", {"data": None}, "lacks `size`"),
        ("View p", {**VIEW, "more": 1}, "no field `more`"),
        ("View p", {**VIEW, "size": {"rows": 1, "steps": [2]}}, "`p.size.steps`"),
        ("View p", {**VIEW, "data": ints(1)}, "`p.data`"),
    ],
)
def test_any_other_is_a_launch_fault_that_names_the_parameter(parameter, given, words):
    error = fault(cpp("", parameter, STRUCTS)[1, 1], given)
    assert error.kind == "launch"
    assert words in str(error)
    assert "`p" in error.summary


HEADER = (
    "// 头文件：表\n__aicore__ inline int at(int* a, int i) {\n    return a[i];  // 读取表\n}\n"
)
MAIN = '// 直方图\n#include "at.h"\n__global__ void k(int* a, int i) { a[0] = \\\nat(a, i); }\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_are_read_as_they_were_saved(encoding, newline, tmp_path):
    (folder := tmp_path / "我的 算子").mkdir()
    for name, text in ("at.h", HEADER), ("k.asc", MAIN):
        (folder / name).write_text(text, encoding, newline=newline)
    kernel = load(folder / "k.asc")
    kernel[1, 1](a := np.array([0, 9], np.int32), 1)
    assert a[0] == 9
    assert "at.h:3: return a[i];  // 读取表" in str(fault(kernel[1, 1], a, 2))


def test_a_kernel_may_be_spread_over_files_and_folders(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc" / "f.h").write_text("__aicore__ int f(int); extern __gm__ int calls;")
    first, second = tmp_path / "k.asc", tmp_path / "f.asc"
    first.write_text("#include <f.h>\n__global__ void k(int* a) { *a = f(N) + calls++; }")
    second.write_text("__gm__ int calls = 10;\n__aicore__ int f(int n) { return n * n; }")
    kernel, a = load([first, second], defines={"N": "1 + 2"}, include=[tmp_path / "inc"]), ints(1)
    for expected in 19, 20:
        kernel[1, 1](a)
        assert a[0] == expected


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("lost.asc", {}, "No such file"),
        (".", {}, "a folder"),
        ("k.asc", {"include": ["lost"]}, "include folder lost"),
        ("k.asc", {"defines": {"-o x": 1}}, "cannot name a macro"),
    ],
)
def test_bad_input_is_named(name, options, words, tmp_path):
    (tmp_path / "k.asc").write_text("__global__ void k() {}")
    with pytest.raises(InputError, match=words):
        load(tmp_path / name, **options)


def test_without_clang_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(clang, "find_spec", lambda name: None)
    clang.executable.cache_clear()
    with pytest.raises(InputError, match=r"pip install .*\[cpp\]"):
        cpp("")
