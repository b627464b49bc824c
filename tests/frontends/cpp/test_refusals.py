"""What is wrong or unsupported is refused at its line, by name; what is not reached is ignored."""

import pytest
from support import cpp, cpp_file, fault, ints

from histostory import Device, KernelError


def refusal(make, *args, **options):
    error = fault(lambda: make(*args, **options))
    assert error.kind == "compile"
    return error


@pytest.mark.parametrize(
    ("before", "body", "line", "words"),
    [
        ("", "goto end;\nend:;", 3, "`goto`"),
        ("", 'asm("nop");', 3, "`asm`"),
        ("", "double d = a[0];\na[1] = d;", 3, "`double`"),
        ("", "a[0] = ((double*)a)[1];", 3, "`double`"),
        ("", "int* p = new int;", 3, "`new`"),
        ("", "a = (int*)malloc(4);", 3, "no heap"),
        ("", "a[0] = missing;", 3, "undeclared identifier 'missing'"),
        ("", "a[0] = 1\na[1] = 2;", 3, "expected ';'"),
        ("", "int v[a[0]];\nv[0] = 1;", 3, "not supported"),
        ("", "thread_local int n = 0;\nn++;", 3, "thread"),
        ("", "__float22hif82_rh({1, 2});", 3, "hybrid rounding"),
        ("", 'printf("%d", 1.0f);', 3, "`%d` does not suit"),
        ("", 'printf("%d %d", 1);', 3, "no argument"),
        ("", "__ubuf__ long n;\nasc_atomic_add(&n, 1);", 4, "64-bit"),
        (
            "",
            "cooperative_groups::tiled_partition<64>(cooperative_groups::this_thread_block());",
            3,
            "tile",
        ),
        ("__aicore__ int f(int n) { return n ? f(n - 1) : 0; }", "a[0] = f(t);", 1, "recursion"),
        ("__aicore__ int f(int);", "a[0] = f(t);", 3, "not defined"),
        ("struct B { int x; }; struct S : virtual B {};", "S s;", 3, "virtual inheritance"),
        ("", "switch (t) { case 0: do { case 1: a[0]++; } while (g--); }", 2, "jump into a loop"),
        ("", "throw 1;", 3, "exceptions"),
        ("struct S { virtual void f(); };", "S s;", 3, "virtual"),
        ("int counter;", "counter++;", 1, "variable of the host"),
        ("__constant__ int table[4];", "a[0] = table[t];", 1, "filled by the host"),
        ("__global__ void other() {}", "other<<<1, 1>>>();", 3, "kernel"),
        # Clang would go on with a guess for each of these.
        ("constexpr int N = UNSET;", "a[0] = N;", 1, "UNSET"),
        ("const int N = 2 + UNSET, M = N;", "a[0] = M;", 1, "UNSET"),
        ("struct S { Unknown x; int y; };", "a[0] = sizeof(S);", 1, "Unknown"),
        ("typedef Unknown T;", "T v = 1.5f;\na[0] = v;", 1, "Unknown"),
        ("enum E { A = UNSET, B };", "a[0] = B;", 1, "UNSET"),
        ("__aicore__ void f(int* a) { a[0] = 1; oops(a); }", "f(a);", 1, "oops"),
        ("template <class T> __aicore__ T f(T x) { return x.y; }", "a[0] = f(t);", 1, "member"),
        (
            "__aicore__ int f(Odd x); __aicore__ int f(float) { return 1; }",
            "a[0] = f(t);",
            1,
            "Odd",
        ),
        ("template <int N> struct S { static_assert(N > 1); };", "S<0> s;", 1, "static assertion"),
        ('#error "choose a scenario"', "a[0] = 1;", 1, "choose a scenario"),
    ],
)
def test_a_refusal_names_its_line_and_cause(before, body, line, words):
    error = refusal(cpp, body, before=before, name="kernel")
    assert words in error.summary
    assert error.line == line


def test_host_code_and_missing_headers_are_ignored():
    kernel = cpp_file("""
        #include <vector>
        #include "acl/acl.h"
        #include "lost.h"
        std::vector<float> read(const std::string& path) { goto out; }
        struct Tiling { int n; std::string name() const { return Lost(); } };
        class Host { std::vector<int> lost; public: typedef int Word; };
        __global__ void fill(int* a, Tiling tiling);
        __global__ void fill(Host::Word* a, Tiling tiling) { a[threadIdx.x] = tiling.n; }
        int main() { double d = CHECK(aclInit(nullptr)); fill<<<1, 2, 0, lost>>>(p, {1}); }
    """)
    kernel[1, 2](a := ints(2), {"n": 7})
    assert a.tolist() == [7, 7]


def test_a_lost_header_is_named_when_something_is_undeclared():
    assert "lost.h" in str(refusal(cpp, "a[0] = SIZE;", before='#include "lost.h"'))


def test_a_macro_that_a_lost_header_might_set_is_not_taken_as_zero():
    body = "#if FAST\na[0] = 1;\n#endif"
    assert "FAST" in str(refusal(cpp, body, before='#include "lost.h"'))
    cpp(body, before='#include "lost.h"', defines={"FAST": True})[1, 1](a := ints(1))
    assert a[0] == 1


TWO = """
    namespace n { template <class T, int N> __global__ void first(T* a) { a[0] = N; } }
    extern "C" __global__ void second(int* a) { a[0] = 2; }
"""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (None, "n::first<...>, second"),
        ("secund", "did you mean `second`"),
        ("first", "give its arguments"),
        ("first<1, int>", "no instance"),
        ("second<int>", "no instance"),
        ("first<Lost, 1>", "Lost"),
    ],
)
def test_a_kernel_must_be_named_so_that_it_is_one(name, words):
    assert words in str(refusal(cpp_file, TWO, name))


@pytest.mark.parametrize(("name", "stored"), [("n::first<int, 2 + 3>", 5), ("second", 2)])
def test_a_kernel_is_found_by_name(name, stored):
    cpp_file(TWO, name)[1, 1](a := ints(1))
    assert a[0] == stored


def test_a_template_that_the_file_launches_in_one_way_needs_no_arguments():
    cpp_file(TWO + "void go(int* a) { n::first<int, 9><<<1, 1>>>(a); }", "first")[1, 1](
        a := ints(1)
    )
    assert a[0] == 9


def test_an_error_in_a_template_kernel_is_shown_at_its_line():
    error = refusal(
        cpp_file, "template <class T> __global__ void k(T* a) {\nLost<T> x;\n}", "k<int>"
    )
    assert (error.line, "Lost" in error.summary) == (2, True)


@pytest.mark.parametrize(
    ("before", "body", "words"),
    [
        ("", "a[t] = t * 0.5;", "double"),
        ("int twice(int n) { return 2 * n; }", "a[t] = twice(t);", "host function"),
        ("", "a[t] = clock();", "clock"),
    ],
)
def test_a_warning_is_printed_once_and_strict_makes_it_a_fault(before, body, words, capsys):
    kernel = cpp(body, before=before)
    for _ in range(2):
        (warning,) = kernel[1, 4](ints(4)).warnings
        assert words in warning.message
    assert capsys.readouterr().err.count("Warning") == 1
    with pytest.raises(KernelError, match=words):
        kernel[1, 4, Device(strict=True)](a := ints(4))
    assert not a.any()


def test_a_double_literal_that_is_converted_at_once_earns_no_warning():
    assert not cpp("float f = 0.5;\na[t] = f * float(2 * 0.25);")[1, 1](ints(1)).warnings
