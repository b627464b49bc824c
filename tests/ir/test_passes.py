"""Each pass, on the printed IR of a small kernel `k(a, n)`."""

import textwrap

import pytest
from support import define

from histostory.frontends.python.functions import ArrayType, lower_kernel
from histostory.ir.passes import optimize
from histostory.ir.passes.dead_code import remove_dead_code
from histostory.ir.passes.hoist import hoist
from histostory.ir.passes.inline import inline
from histostory.ir.passes.promote import promote
from histostory.ir.passes.rewriter import fold
from histostory.ir.passes.unroll import unroll, unroll_by_factors
from histostory.ir.printer import show
from histostory.ir.types import INT32
from histostory.ir.verifier import verify

VALUES = inline, promote, remove_dead_code
HALF = "@asc.function\ndef half(v):\n    if v < 0:\n        return 0\n    return v >> 1\n"


def printed(body, *passes):
    source = f"{HALF}@asc.kernel\ndef k(a, n):\n{textwrap.indent(body, '    ')}"
    types = {"a": ArrayType(INT32, 1), "n": INT32}
    program, _ = lower_kernel(define(source)["k"].source.function, types)
    for apply in passes:
        verify(program := apply(program))
    return textwrap.dedent(show(program).partition("\n")[2])


def ir(text):
    return textwrap.dedent(text).strip()


def test_inlining_turns_returns_into_exits_and_declares_the_locals():
    assert "call half" in printed("a[0] = half(n)")
    assert printed("a[0] = half(n)", inline).endswith(
        ir("""
        declare @v [local int32]
        %1: int32 = block
          store @v, %n
          %2: bool = lt %n, 0
          if %2
            exit block 0
          %3: int32 = shr %n, 1
          yield %3
        bounds 0 < a.shape[0]
        store %a, %1
    """)
    )


def test_promotion_carries_a_variable_through_a_loop():
    body = "s = 0\nwhile s < n:\n    s += 3\na[0] = s"
    assert printed(body, *VALUES) == ir("""
        %s: int32 = loop %s.2: int32 = 0
          %1: bool = lt %s.2, %n
          if %1
          else
            exit loop %s.2
          %s.3: int32 = add %s.2, 3
          repeat %s.3
        bounds 0 < a.shape[0]
        store %a, %s
    """)


def test_promotion_keeps_a_flag_for_a_variable_that_may_be_undefined():
    body = "if n > 0:\n    v = 1\na[0] = v"
    assert printed(body, *VALUES) == ir("""
        %1: bool = gt %n, 0
        %v: int32, %2: bool = if %1
          yield 1, true
        else
          yield 1802201963, false
        check.uninitialized %2, %v
        bounds 0 < a.shape[0]
        store %a, %v
    """)


def test_an_array_with_constant_indices_becomes_values():
    body = "v = asc.local(2, int)\nv[0], v[1] = n, 5\na[0] = v[0] + v[1]"
    assert printed(body, *VALUES, promote, remove_dead_code) == ir("""
        %1: int32 = add %n, 5
        bounds 0 < a.shape[0]
        store %a, %1
    """)


def test_an_array_with_a_run_time_index_stays_in_memory():
    body = "v = asc.local(2, int)\nv[n] = 5\na[0] = v[0]"
    assert printed(body, *VALUES, promote) == ir("""
        declare @v [local int32[2]]
        %1: pointer = offset @v, %n, int64(4)
        bounds %n < int64(2)
        store %1, 5
        %2: int32 = load @v
        bounds 0 < a.shape[0]
        store %a, %2
    """)


def test_a_short_constant_loop_is_unrolled():
    body = "for i in range(2):\n    a[i] = i * n"
    assert printed(body, *VALUES, unroll, remove_dead_code) == ir("""
        bounds 0 < a.shape[0]
        store %a, 0
        %1: pointer = offset %a, int64(4), int64(1)
        bounds 1 < a.shape[0]
        store %1, %n
    """)


def test_so_is_any_loop_that_constants_end():
    body = "d = 4\nwhile d > 1:\n    a[d] = n\n    d >>= 1"
    assert printed(body, *VALUES, unroll, remove_dead_code) == ir("""
        %1: pointer = offset %a, int64(16), int64(1)
        bounds 4 < a.shape[0]
        store %1, %n
        %2: pointer = offset %a, int64(8), int64(1)
        bounds 2 < a.shape[0]
        store %2, %n
    """)


def test_a_factor_gives_a_loop_without_tests_between_its_copies_and_one_for_the_rest():
    body = "for i in asc.unroll(range(n), 2):\n    a[0] = i"
    assert printed(body, *VALUES, unroll_by_factors, hoist, remove_dead_code) == ir("""
        block
          %1: int64 = convert %n
          %2: int64 = sub %1, int64(1)
          %3: int32 = loop %i: int32 = 0
            %4: int64 = convert %i
            %5: bool = lt %4, %2
            if %5
            else
              exit loop %i
            bounds 0 < a.shape[0]
            store %a, %i
            %i.2: int32 = advance %i, %n, 1
            store %a, %i.2
            %6: int32 = advance %i.2, %n, 1
            repeat %6
          loop.2 %i.3: int32 = %3
            %7: bool = lt %i.3, %n
            if %7
            else
              exit block
            bounds 0 < a.shape[0]
            store %a, %i.3
            %8: int32 = advance %i.3, %n, 1
            repeat %8
    """)


def test_folding_drops_a_constant_choices_other_arm_and_shares_work():
    body = "big = False\na[0] = a[1] // n if big else n * 2 * 1 + n * 2"
    assert printed(body, *VALUES, fold, remove_dead_code) == ir("""
        %1: int32 = mul %n, 2
        %2: int32 = add %1, %1
        bounds 0 < a.shape[0]
        store %a, %2
    """)


def test_a_short_branch_becomes_a_select():
    body = "v = n\nif n > 9:\n    v = n - 1\na[0] = v"
    assert printed(body, *VALUES, fold) == ir("""
        %1: bool = gt %n, 9
        %v: int32 = sub %n, 1
        %v.2: int32 = select %1, %v, %n
        bounds 0 < a.shape[0]
        store %a, %v.2
    """)


def test_hoisting_lifts_what_no_iteration_changes():
    body = "for i in range(n):\n    a[i] = n * n + i"
    assert printed(body, *VALUES, hoist) == ir("""
        %1: int32 = mul %n, %n
        loop %i: int32 = 0
          %2: bool = lt %i, %n
          if %2
          else
            exit loop
          %3: int32 = add %1, %i
          %4: pointer = offset %a, %i, int64(4)
          bounds %i < a.shape[0]
          store %4, %3
          %5: int32 = advance %i, %n, 1
          repeat %5
    """)


def test_dead_code_goes_unless_a_check_needs_it_as_a_ghost():
    body = "unused = n * n\nv = a[n + 1] // n\nfor i in range(n):\n    v += 1"
    assert printed(body, *VALUES) == ir("""
        %1: int32 = add %n, 1  # ghost
        %2: pointer = offset %a, %1, int64(4)  # ghost
        bounds %1 < a.shape[0]
        %3: int32 = load %2  # ghost
        %4: bool = ne %n, 0  # ghost
        check.arithmetic %4
        loop %i: int32 = 0  # ghost
          %5: bool = lt %i, %n  # ghost
          if %5  # ghost
          else
            exit loop  # ghost
          %6: int32 = advance %i, %n, 1  # ghost
          repeat %6  # ghost
    """)


@pytest.mark.parametrize(
    ("subject", "loops"),
    [
        ("range(8)", 0),
        ("range(500)", 1),
        ("range(n)", 1),
        ("asc.unroll(range(500))", 0),
        ("asc.unroll(range(8), 1)", 1),
        ("asc.unroll(range(n))", 1),
    ],
)
def test_which_loops_are_unrolled_whole(subject, loops):
    assert printed(f"for i in {subject}:\n    a[i] = n", optimize).count("repeat") == loops
