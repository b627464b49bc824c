"""Integers that are too narrow: for an index, for a copy's field, or for a loop's limit."""

import numpy as np
import pytest
from one_core import on_a_core
from support import cpp, fault, ints, simt

BIG = np.int32([1 << 16, 0, 0, 0])


def warnings(body):
    return [each.message for each in cpp(f"int n = a[0]; {body}")[1, 1](BIG.copy()).warnings]


@pytest.mark.parametrize(
    ("body", "use"),
    [
        ("a[1 + n * n] = 1;", "an address"),
        ("for (int i = 0; i < 2; i++) a[1 + (n * n + i)] = 1;", "an address"),
        ("if (n * n < 5) a[1] = 1;", "a branch"),
        ("int v[2]; v[t] = n * n; a[1 + v[a[2]]] = 1;", "an address"),
        ("int rows = 65536, columns = 65536; a[rows * columns + 1] = 1;", "an address"),
    ],
)
def test_an_overflow_that_stays_in_bounds_is_a_warning(body, use):
    (message,) = warnings(body)
    assert f"overflows int32, at 4,294,967,296, and the result reaches {use}" in message


@pytest.mark.parametrize(
    "body",
    [
        "a[1] = n * n;",
        "a[1 + (unsigned)n * n] = 1;",
        "a[(long long)n * n >> 32] = 1;",
        "a[n < 100 ? n * n : 1] = 1;",
        "for (int i = 0; i < a[0] / 30000; i++) if (n < 100) a[n * n + i] = 1;",
        "if (t) a[n * n] = 1;",
    ],
)
def test_no_warning_if_it_is_only_data_or_never_happens(body):
    assert not warnings(body)


def test_python_wraps_by_its_rules():
    assert not simt("a[1 + a[0] * a[0]] = 1")[1, 1](BIG.copy()).warnings


@pytest.mark.parametrize(
    ("offset", "length", "words"),
    [
        ("x[0] * x[0]", "32", "reaches an address"),
        ("0", "x[0] + 32", "65,568 is cut to the 16 bits"),
        ("0", "size + 32", "65,568 is cut to the 16 bits"),
        ("0", "x[0] / 2048", None),
    ],
)
def test_scalar_warns_of_an_offset_and_of_a_copys_length(offset, length, words):
    body = f"""int size = 65536; Duplicate(u, 1, 8); WAIT(V_MTE3);
        DataCopyPad(gy[{offset}], u, DataCopyParams{{1, (uint16_t)({length}), 0, 0}});"""
    found = on_a_core(body)[1](BIG.copy(), ints(8)).warnings
    assert [words in each.message for each in found] == [True] * bool(words)


@pytest.mark.parametrize("block_level", [False, True])
@pytest.mark.parametrize(
    "loop",
    [
        "for (unsigned i = n; i >= 0; i--)",
        "for (size_t i = n; 0 <= i; --i)",
        "for (uint8_t i = 0; i < n; i++)",
        "for (short i = 0; i != n; i++)",
    ],
)
def test_a_test_that_cannot_fail_is_a_hang_at_once(loop, block_level):
    kernel = cpp(f"int n = a[0]; {loop} a[1] += i;", "__gm__ int* a", block_level=block_level)
    error = fault(kernel[1 if block_level else (1, 1)], BIG.copy())
    assert (error.kind, "can never fail" in error.summary) == ("hang", True)


def test_another_way_out_or_a_smaller_limit_is_no_hang():
    cpp("for (unsigned i = 200; i >= 0; i--) { a[1]++; if (i == a[2]) break; }")[1, 1](a := ints(3))
    cpp("for (uint8_t i = 0, n = a[1]; i < n + 9; i++) a[0]++;")[1, 1](a)
    assert a.tolist() == [210, 201, 0]
