"""Each kernel has a fault or a warning, and loses it once its remedy is applied."""

import numpy as np
import pytest
from support import cpp, fault, ints, serial, simt

from histostory import Device

STRICT = Device(strict=True)
TICKET = "asc.atomic_add(a[0], 1) == asc.gridDim.x - 1"
ADD_UP = "for b in range(asc.gridDim.x): a[1] += a[64 + b * 64 + {}]"
UB = "u = asc.ubuf(64, asc.int32)\n"

# The kernel with a gap; what is in it at first; the fault; words of its remedy; the cure.
THREADED = {
    "no barrier": (
        f"{UB}u[t] = t\n%s\na[g] = u[63 - t]",
        "pass",
        "race",
        "asc.syncthreads()",
        None,
    ),
    "an update": ("%s", "a[0] += 1", "race", "atomic_add", "asc.atomic_add(a[0], 1)"),
    "no fence": (
        f"if t == 0:\n  a[64 + g] = 1\n  %s\n  if {TICKET}:\n    {ADD_UP.format(0)}",
        *("pass", "race", "asc.threadfence()", None),
    ),
    "a fence before the write": (
        f"if t == 0:\n  asc.threadfence()\n  a[64 + g] = 1\n  %s\n  if {TICKET}:\n"
        f"    {ADD_UP.format(0)}",
        *("pass", "race", "asc.threadfence() after it", "asc.threadfence()"),
    ),
    "a ticket before the other warps are done": (
        f"a[64 + g] = 1\nasc.threadfence()\n%s\nif t == 0 and {TICKET}:\n  {ADD_UP.format(40)}",
        *("pass", "race", "asc.syncthreads()", None),
    ),
    "a lone fence ahead of the barrier": (
        "a[64 + g] = 1\nif t == 0: asc.threadfence()\nasc.syncthreads()\n"
        f"if t == 0:\n  %s\n  if {TICKET}:\n    {ADD_UP.format(40)}",
        *("pass", "race", "asc.threadfence() after it", "asc.threadfence()"),
    ),
    "a ticket that is not tested": (
        "if t == 0:\n  a[64 + g] = 1\n  asc.threadfence()\n  ticket = asc.atomic_add(a[0], 1)\n"
        f"  a[2 + asc.blockIdx.x] = ticket\n  if %s == asc.gridDim.x - 1:\n    {ADD_UP.format(0)}",
        *("asc.blockIdx.x", "race", "ticket == gridDim.x - 1", "ticket"),
    ),
    "a stale line": (
        f"if t == 0:\n  a[64 + asc.blockIdx.x] = a[90] + 1\n  asc.threadfence()\n  if {TICKET}:\n"
        "    for b in range(asc.gridDim.x): a[1] += %s",
        *("a[64 + b]", "race", "asc.ldcg", "asc.ldcg(a[64 + b])"),
    ),
    "a plain spin": (
        "if g == 0: asc.atomic_exch(a[0], 1)\nif g == 64:\n  while %s == 0: pass",
        *("a[0]", "race", "asc.ldcg", "asc.ldcg(a[0])"),
    ),
    "a look before an atomic": (
        "if g > %s: asc.atomic_max(a[0], g)",
        *("a[0]", "race", "asc.atomic_add(a[i], 0)", "asc.atomic_add(a[0], 0)"),
    ),
    "two arms": (
        f"{UB}if t == 0: u[0] = 1\n%s",
        "elif t == 1: a[g] = u[0]",
        "race",
        "below the branch",
        "asc.threadfence_block()\nif t == 1: a[g] = u[0]",
    ),
    "lanes": (
        f"{UB}u[t] = t\n%s\na[g] = u[t ^ 1]",
        "pass",
        "race",
        "asc.threadfence_block()",
        None,
    ),
    "a missing lane": (
        "if t < 20:\n  v = asc.shfl_down(t, 4)\n  if %s: a[g] = v",
        *("True", "uninitialized", "only where its source exists", "t < 16"),
    ),
    "a counter": (
        "i = %s(g)\nwhile i < 2_000_000_000: i += 1_500_000_000\na[g] = 1",
        *("asc.int32", "arithmetic", "64-bit", "asc.int64"),
    ),
    "a negative distance": (
        "a[g] = %s",
        *("asc.shfl_down(t, -1)", "arithmetic", "the other way", "asc.shfl_up(t, 1)"),
    ),
    "a wide reduction": (
        "a[g] = %s",
        *("asc.reduce_add(asc.int64(t))", "compile", "shuffles", "asc.shfl_xor(asc.int64(t), 1)"),
    ),
}


@pytest.mark.parametrize("name", THREADED)
def test_in_threaded_code(name):
    body, wrong, kind, remedy, cure = THREADED[name]
    error = fault(simt(body % wrong)[4, 64, STRICT], ints(400))
    assert error.kind == kind
    assert remedy in str(error)
    simt(body % (cure or remedy))[4, 64, STRICT](ints(400))


START = "q = aicore.Queue(np.int32, 8, buffers=2); u, v = q.alloc(), q.alloc()\n"
FILLED = f"{START}for i in range(8): v.set_value(i, i)\n"
COPY = "aicore.data_copy_pad({}, {}, 8)"
IN, OUT = COPY.format("u", "a"), COPY.format("a", "v")


@pytest.mark.parametrize(
    ("first", "second", "flag"),
    [(IN, OUT, "MTE2_MTE3"), (OUT, IN, "MTE3_MTE2"), (IN, IN, "MTE2_S"), (OUT, OUT, "MTE3_S")],
)
def test_between_copies(first, second, flag):
    error = fault(serial(f"{FILLED}{first}\n{second}")[1], ints(8))
    assert error.kind == "pipeline"
    assert f'set_flag("{flag}") and then wait_flag("{flag}")' in error.remedy
    waits = f'aicore.set_flag("{flag}"); aicore.wait_flag("{flag}")'
    serial(f"{FILLED}{first}\n{waits}\n{second}")[1, STRICT](ints(8))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('aicore.set_flag("V_S")', "never waited for"),
        ('for f in aicore.set_flag, aicore.wait_flag:\n  f("V_S"); f("V_S")', "set again"),
        ("aicore.Queue(np.int32, 8, buffers=65)", "64 buffers"),
        (
            "u = aicore.Queue(np.uint32, 1).alloc(); u.set_value(0, 1); aicore.set_atomic_add()\n"
            "aicore.data_copy_pad(a, u, 1)",
            "not uint32",
        ),
    ],
)
def test_what_the_chip_does_not_offer_is_a_warning_and_under_strict_a_fault(body, words, capsys):
    kernel, a = serial(body), np.zeros(1, np.uint32)
    for _ in range(2):
        (warning,) = kernel[2](a).warnings
    assert words in warning.message
    assert capsys.readouterr().err.count(words) == 1
    assert fault(kernel[2, STRICT], a).line == warning.line


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (f"{FILLED}q.enqueue(v)\nv.set_value(0, 0)", "pipeline"),
        (f"{FILLED}v.get_value(1) // v.get_value(0)", "arithmetic"),
        (f"{FILLED}v.get_value(1) % v.get_value(0)", "arithmetic"),
        (f"{FILLED}while v.get_value(0) == 0: pass", "hang"),
        ("while True:\n  for i in range(3): pass", "hang"),
    ],
)
def test_more_faults_of_scalar_code(body, kind):
    assert fault(serial(body)[1, Device(max_passes=999)], ints(8)).kind == kind


@pytest.mark.parametrize(
    ("body", "kind", "remedy"),
    [
        ("__ubuf__ int u[64]; u[t] = t; a[g] = u[t ^ 1];", "race", "asc_threadfence_block()"),
        ("__ubuf__ int u[1]; if (!t) u[0] = 1; else if (t < 9) a[g] = u[0];", "race", "branch"),
        ("if (t < 20) a[asc_shfl_down(t, 4) & 63] = 1;", "uninitialized", "every lane"),
        ("for (int i = g; i < 2000000000; i += 1500000000u) a[g]++;", "arithmetic", "64-bit"),
        ("for (short i = 0; i < a[0] + 40000; i += 999) a[g + 1]++;", "hang", ""),
        ("while (asc_atomic_cas(a, 0, 1)) {}\nasc_atomic_exch(a, 0);", "hang", "one lane"),
    ],
)
def test_in_cpp(body, kind, remedy):
    error = fault(cpp(body)[1, 64, Device(strict=True, max_passes=9999)], ints(99))
    assert error.kind == kind
    assert remedy in str(error)


@pytest.mark.parametrize(
    "body",
    [
        "int v; if (t % 32 == 0) v = t + 1; a[g] = asc_shfl(v, 0);",
        "struct P { char c; int i; }; __ubuf__ P u[64]; u[t].c = 1; u[t].i = 2;"
        "P p = u[t]; a[g] = p.i;",
        "if (t < 20) { int v = asc_shfl_down(t, 4); a[g] = t < 16 ? v : 0; }",
        "volatile __ubuf__ int u[64]; u[t] = t; cooperative_groups::coalesced_threads().sync();"
        "a[g] = u[t ^ 1];",
    ],
)
def test_what_only_looks_undefined_in_cpp(body):
    cpp(body)[1, 64, STRICT](a := ints(64))
    assert a.any()


@pytest.mark.parametrize("body", ["a[0] = 1 / a[1];", "while (a[0] == 0) {}", "for (;;) a[0]++;"])
def test_scalar_code_in_cpp_neither_divides_by_zero_nor_loops_for_ever(body):
    error = fault(cpp(body, block_level=True)[1, Device(max_passes=999)], ints(2))
    assert error.kind == ("arithmetic" if "/" in body else "hang")
