"""What a kernel does not reach may hold anything, and cutting it never changes a meaning."""

import pytest
from support import cpp, cpp_file, fault, ints

D = "__aicore__"


def stored(body, before, **options):
    profile = cpp(body, before=before, **options)[1, 1](a := ints(1))
    assert not profile.warnings
    return a[0]


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "if (false) lost(); a[0] = 7;"),
        ("", "if (sizeof(int) == 4) a[0] = 7; else if (lost) a[0] = 1; else a[0] = 2;"),
        ("", "int n = 0; for (int i = 0; i < n; i++) Lost x; a[0] = 7;"),
        ("", "int n = 2; switch (n) { case 1: lost(); break; case 2: a[0] = 7; }"),
        ("", "bool no = false; if (no) {\n#pragma unroll\nfor (Lost x : y) {} } a[0] = 7;"),
        ("", "auto unused = [&] { lost(); }; a[0] = 7;"),
        ("", 'bool no = false; if (no) { asm("nop"); double d; new int; } a[0] = 7;'),
        (f"{D} int f(bool fast) {{ if (fast) return lost(); return 7; }}", "a[0] = f(false);"),
        (f"struct S {{ {D} int f() {{ return 7; }} {D} Lost g(Lost); }};", "a[0] = S().f();"),
        (
            f"struct S {{ {D} int f() {{ return 7; }} {D} Lost g(); }};",
            "int g2 = 0; if (g2) S().g(); a[0] = S().f();",
        ),
        (
            "template <class T> struct Cube { AscendC::MmadParams p; };",
            "int key = 1; if (key == 2) { Cube<float> op; } else a[0] = 7;",
        ),
        # Another instance of the template is broken, and this one is whole.
        (
            f"struct P {{ int y; }}; template <class T> {D} int f(T x) {{ return x.y; }}",
            "int no = 0; if (no) f(1); a[0] = f(P{7});",
        ),
        (f"{D} int f(int) {{ return 7; }} void f(std::vector<int>&);", "a[0] = f(1L);"),
        (f"{D} int f(int) {{ return 7; }} {D} int f(Lost, Lost);", "a[0] = f(1);"),
        ("struct P { int x; P(std::string); P() = default; };", "P p; a[0] = p.x = 7;"),
        ("struct P { int x; }; std::ostream& operator<<(std::ostream&, P);", "a[0] = P{7}.x;"),
        ("struct H { std::string s; static constexpr int N = 7; };", "a[0] = H::N;"),
        ("REGISTER(Op)\nnamespace n { const int N = 7; }", "a[0] = n::N;"),
        ("static_assert(std::is_lost<int>::value); using namespace lost;", "a[0] = 7;"),
        ("typedef long long int64_t; struct float2 { int x; };", "a[0] = float2{7}.x;"),
        (
            "typedef Lost T0;" + "".join(f"typedef T{n} T{n + 1};" for n in range(200)),
            "a[0] = 7;",
        ),
    ],
)
def test_what_never_runs_may_be_broken(before, body):
    assert stored(body, before) == 7


@pytest.mark.parametrize(
    ("before", "body"),
    [
        (f"LOST inline int f(int) {{ return 1; }} {D} int f(float) {{ return 2; }}", "f(t);"),
        (f"{D} int f(Lost); template <class T> {D} int f(T) {{ return 2; }}", "f(t);"),
        (
            f"template <class T> {D} int f(T) {{ return 2; }} template <> {D} int f(Lost);",
            "f(t);",
        ),
        (f"{D} float fabsf(Lost x);", "a[0] = fabsf(t);"),
        (
            f"namespace n {{ struct S {{}}; {D} int f(S, Lost); }}"
            f"template <class T> {D} int f(T, int) {{ return 2; }}",
            "f(n::S{}, 1);",
        ),
        (f"struct S {{ {D} Lost f(); {D} int f() const {{ return 2; }} }};", "S s; s.f();"),
        (
            f"struct B {{ {D} int f() {{ return 2; }} }}; struct S : B {{ {D} Lost f(); }};",
            "S().f();",
        ),
        ("const int N = 1; namespace n { const int N = LOST; const int M = N; }", "a[0] = n::M;"),
        ("typedef int T; struct S { typedef Lost T; T x; };", "a[0] = sizeof(S);"),
        ("struct S { LOST_FIELDS(x); int y; };", "a[0] = sizeof(S);"),
        ("struct S : Lost { int y; };", "a[0] = sizeof(S);"),
        ("struct S { int x = LOST; };", "S s; a[0] = 1;"),
        (f"struct S {{ int x; {D} S(Lost = 5); }};", "S s{};"),
        (f"struct S {{ int x, y; {D} S() : x(LOST), y(2) {{}} }};", "S s; a[0] = s.y;"),
        (f"struct S {{ {D} ~S() {{ LOST(); }} }};", "S s;"),
        (f"enum E {{ ONE = 1 }}; {D} Lost operator+(E, E);", "a[0] = ONE + ONE;"),
        (
            f"struct S {{ {D} operator int() {{ return 1; }} {D} Lost operator-(); }};",
            "a[0] = -S();",
        ),
        (
            f"struct S {{ {D} Lost f(); }};"
            "template <class T, class = void> constexpr bool has = false;"
            "template <class T> constexpr bool has<T, std::void_t<decltype(T().f())>> = true;",
            "a[0] = has<S>;",
        ),
        (
            "struct S { typedef Lost type; };"
            f"template <class T> {D} int f(T, typename T::type* = 0) {{ return 1; }}"
            f"{D} int f(S, long = 0) {{ return 2; }}"
            f"struct R : S {{}};",
            "a[0] = f(R{});",
        ),
        (f"{D} auto f() {{ return LOST; }}", "a[0] = sizeof(f());"),
        (f"constexpr {D} int f() {{ return LOST; }} const int N = f();", "a[0] = N;"),
        (f"constexpr {D} int f() {{ return LOST; }}", "int v[f()];"),
        ("namespace n { Lost v; }", "a[0] = *(int*)&n::v;"),
        ("", "auto f = [] { return LOST; }; a[0] = sizeof(f());"),
        ("", "if (false) LOST(1) a[0] = 1;"),
        ("template <class T> struct S {}; template <> struct S<Lost> { int x; };", "S<int> s;"),
    ],
)
def test_a_cut_that_could_change_a_meaning_is_refused_with_its_cause(before, body):
    error = fault(lambda: cpp(body, before=before))
    assert error.kind == "compile"
    assert "lost" in error.summary.lower()
    assert error.line == (1 if "lost" in before.lower() else 3)


def test_a_macro_with_too_few_arguments_does_not_drop_its_statement():
    error = fault(lambda: cpp("SET(a[0]);", before="#define SET(x, y) x = y"))
    assert (error.line, "too few arguments" in error.summary) == (3, True)


def test_an_unknown_macro_that_may_specialise_a_template_earns_a_warning():
    before = f"template <class T> {D} int f(T) {{ return 1; }}\nSPECIALISE(f, int);"
    (warning,) = cpp("a[0] = f(t);", before=before)[1, 1](ints(1)).warnings
    assert (warning.line, "SPECIALISE" in warning.message) == (2, True)


def test_a_failed_assertion_outside_any_function_is_a_fault():
    error = fault(lambda: cpp("", before='static_assert(48 % 32 == 0, "whole warps");'))
    assert (error.line, "whole warps" in error.summary) == (1, True)


def test_a_host_function_may_share_the_kernels_name():
    kernel = cpp_file("""
        __global__ void fill(int* a) { a[0] = 7; }
        void fill(int* a, int blocks) { fill<<<blocks, 1>>>(a); }
    """)
    kernel[1, 1](a := ints(1))
    assert a[0] == 7


def test_the_users_macros_do_not_reach_into_the_prelude():
    assert stored("a[0] = T(N);", "", defines={"N": 7, "T": "int", "size": "lost"}) == 7


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("AscendC::Mmad(a);", "`Mmad` is not supported: it belongs to Cube"),
        ("using namespace AscendC; MmadParams p;", "`MmadParams` is not supported"),
        ("using namespace AscendC; SoftMax(a);", "high-level library"),
        ("using namespace AscendC; ErfConfig config;", "high-level library"),
        ("uint32_t n = 1; plt_b32(n, POST_UPDATE);", "the vendor's compiler"),
        ("AscendC::Unheard(a);", "`AscendC::Unheard` is not supported"),
        ("asc_synthreads();", "did you mean `asc_syncthreads`"),
        ("int total = 0; a[0] = totl;", "did you mean `total`"),
    ],
)
def test_the_vendors_name_is_not_taken_for_a_typo(body, words):
    assert words in fault(lambda: cpp(body)).summary


def test_a_cube_kernel_is_refused_as_one():
    assert "Cube" in fault(cpp_file, "__global__ __cube__ void k(GM_ADDR x) {}").summary


@pytest.mark.parametrize(
    ("before", "body"),
    [
        (
            "template <int N, class = void> struct S { enum { v = 1 }; };"
            "template <int N> struct S<N, std::enable_if_t<N<4>> { enum { v = 7 }; };",
            "a[0] = S<1>::v;",
        ),
        (f"template <int N, bool B = N<3> {D} int f() {{ return 6 + B; }}", "a[0] = f<1>();"),
        (f"struct M {{ mutable int v; }}; {D} const M m{{6}};", "m.v++; a[0] = m.v;"),
        (
            f"struct P {{ int x, y; template <size_t> {D} int get() const {{ return y; }} }};"
            "template <> struct std::tuple_size<P> { static constexpr size_t value = 2; };"
            "template <size_t I> struct std::tuple_element<I, P> { using type = int; };",
            "auto [x, y] = P{1, 7}; a[0] = x;",
        ),
        (
            "void host() {\n#pragma pack(1)\nstd::cout << 1; }\nstruct S { char c[3]; int n; };",
            "a[0] = sizeof(S);",
        ),
        ("REGISTER_OP(Foo)\n\nconstexpr int N = 7;", "a[0] = N;"),
        (
            f"template <class T> {D} int f(T x) {{ return x + 1; }} struct A {{}};"
            f"template {D} int f<A>(A);",
            "a[0] = f(6);",
        ),
        (
            f"struct S {{ {D} int f() {{ return 7; }} {D} int g() {{ return 2; }} }};",
            "auto m = a[0] ? &S::g : &S::f; a[0] = (S().*m)();",
        ),
        ("", """const char* names[] = {"ab", "ch"}; a[0] = names[1 + a[0]][1] - 'a';"""),
        ("", "std::array p{1, 2}; p.fill(3); auto [x, y] = p; a[0] = x + std::max({1, 4, y});"),
    ],
)
def test_what_is_whole_keeps_its_meaning(before, body):
    assert stored(body, before) == 7


@pytest.mark.parametrize(
    ("before", "body"),
    [
        *(
            (f"struct S {{ char c;\n{field} }};", "a[0] = sizeof(S);")
            for field in (
                "int b ALIGN(16);",
                "const VEC(float) v;",
                "int PAD(4);",
                "COMMON_FIELDS int f() { return 1; }",
                "enum E { X = MISSING } e;",
                "int f() int b;",
                "using T = int int b;",
                "int : BITS(3);",
                '#include "fields.inc"\n',
            )
        ),
        ('constexpr int T[4] = {\n#include "table.inc"\n};', "a[0] = T[a[0]];"),
        (f"{D} int f(long) {{ return 1; }}\n{D} int f(int) ATTR(x) {{ return 2; }}", "f(1);"),
        (f"{D} int f(long) {{ return 1; }}\n{D} lost_t (f)(int) {{ return 2; }}", "f(1);"),
        (f"{D} int f(int) {{ return 1; }}\n{D} int f(int) {{ return 2; }}", "f(1);"),
        (f"{D} int f(int) {{ return 1; }}\n{D} long f(int) {{ return 2; }}", "f(1);"),
        (
            "const int N = 1; namespace n {\nconst int N UNUSED = 2;"
            f"{D} int f() {{ return N; }} }}",
            "a[0] = n::f();",
        ),
        (
            "struct Q {};\ntemplate <> struct std::is_integral<Q> : lost::true_type {};",
            "a[0] = std::is_integral<Q>::value;",
        ),
        (
            f"template <class T> struct W {{ T x; {D} W(T x) : x(x) {{}} }};\nW(char) -> W<lost>;",
            "W w('a'); a[0] = sizeof(w);",
        ),
    ],
)
def test_a_declaration_that_cannot_be_read_is_never_passed_over(before, body):
    error = fault(lambda: cpp(body, before=before))
    assert (error.kind, error.line) == ("compile", 2)


@pytest.mark.parametrize("before", ["PACK_PUSH(1);\nstruct S { int b; };", "struct S {} __packed;"])
def test_an_unknown_macro_that_may_pack_a_struct_is_a_warning(before):
    (warning,) = cpp("a[0] = sizeof(S);", before=before)[1, 1](ints(1)).warnings
    assert "layout" in warning.message


def test_a_raw_string_moves_no_line():
    kernel = cpp("a[9] = text[0];", before='constexpr char text[] = R"(\n\n)";')
    assert fault(kernel[1, 1], ints(1)).line == 5


@pytest.mark.parametrize(
    "host",
    [
        "template <int N> void run() { k<N><<<1, 1>>>(0); }",
        "struct Host { static constexpr int N = 4; void run() { k<N><<<1, 1>>>(0); } };",
    ],
)
def test_an_instance_is_not_guessed_from_a_name_that_the_host_hides(host):
    source = "constexpr int N = 1; template <int M> __global__ void k(int* a) { a[0] = M; }"
    assert "give its arguments" in fault(cpp_file, f"{source}\n{host}").summary
