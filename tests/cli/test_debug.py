"""`debug`, and the variables of a fault."""

import json
import shlex

import numpy as np
import pytest

from histostory import KernelError, aicore, asc, load

OPERATOR = """
import numpy as np
from histostory import Operator, asc, load

@asc.function
def twice(v):
    doubled = 2 * v
    return doubled

@asc.kernel
def fill(x, out):
    t, tile, own = asc.threadIdx.x, asc.ubuf(4, asc.int32), asc.local(2, asc.int32)
    if t < 2:
        tile[t] = late = x[t]
    asc.syncthreads()
    for k in range(2):
        own[k] = twice(t + k)
    asc.atomic_add(out[0, 1], own[1])

def twice_over(x, y):
    fill[1, 4](x, y)
    fill[2, 2](x, y)

def arguments(rng, size):
    return {"x": np.arange(5, 9, dtype=np.int32), "y": np.zeros((2, 2), np.int32)}

def reference(x, y):
    y[0, 1] = TOTAL
    return {"y": y}

TOTAL = 32
op = Operator(twice_over, arguments, reference, sizes=[1, 2])
"""
HYBRID = """#include "kernel_operator.h"
#include "simt_api/asc_simt.h"
using namespace AscendC;
__simd_vf__ void scale(__ubuf__ float* p, uint32_t n, float by) {
    Reg::RegTensor<float> r, unset;
    Reg::MaskReg mask = Reg::UpdateMask<float>(n);
    Reg::LoadAlign(r, p);
    Reg::Muls(r, r, by, mask);
    Reg::StoreAlign(p, r, mask);
}
__simt_vf__ void bump(__ubuf__ float* p, float2 step) {
    uint8_t small; bool odd = threadIdx.x & 1;
    p[threadIdx.x] += step.y + odd;
}
struct Job {
    int count = 8;
    void run(__gm__ float* x) {
        __ubuf__ float room[64];
        LocalTensor<float> tile(TPosition::VECCALC, 256, 8);
        GlobalTensor<float> own;
        own.SetGlobalBuffer(x + 8 * GetBlockIdx());
        DataCopy(tile, own, count);
        PipeBarrier<PIPE_ALL>();
        scale((__ubuf__ float*)tile.GetPhyAddr(), count, 2.0f);
        asc_vf_call<bump>(dim3(8), (__ubuf__ float*)tile.GetPhyAddr(), float2{0, 10});
        PipeBarrier<PIPE_ALL>();
        for (int k = 0; k < 40; k++) tile.SetValue(3, tile.GetValue(3) + (k == 39));
        PipeBarrier<PIPE_ALL>();
        DataCopy(own, tile, count);
    }
};
__global__ __vector__ void hybrid(__gm__ float* x) { Job().run(x); }
"""
SCRIPT = """
import numpy as np
from histostory import load
x = np.arange(16, dtype=np.float32)
print(load("hybrid.asc")[2](x).task_duration_us, x)
"""


@pytest.fixture
def files(tmp_path):
    for name, text in {"op.py": OPERATOR, "hybrid.asc": HYBRID, "run.py": SCRIPT}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def line_of(text, words):
    return next(n for n, line in enumerate(text.split("\n"), 1) if words in line)


def picked(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_every_atomic_on_an_element_is_a_row_whatever_the_kernel_calls_it(cli, files):
    rows = cli.json("debug", "op.py", "--watch", "y[0,1]")
    assert [row["launch"] for row in rows] == [0] * 4 + [1] * 4
    assert [row["old"] for row in rows] == [0] + [row["new"] for row in rows[:-1]]
    assert all(row["new"] - row["old"] == 2 * row["thread"] + 2 for row in rows)
    assert set(picked(rows, "operation", "line")) == {("atomic add", line_of(OPERATOR, "atomic"))}
    assert cli.json("debug", "op.py", "--watch", "out[1]", "--where", "1,1")[0]["block"] == 1
    assert cli.json("debug", "op.py", "--watch", "y[1][1]") == []


def test_a_store_to_ub_is_watched_in_each_block(cli, files):
    rows = cli.json("debug", "op.py", "--watch", "tile[1]")
    expected = [(0, 0, 1, None, 6), (1, 0, 1, None, 6), (1, 1, 1, None, 6)]
    assert picked(rows, "launch", "block", "thread", "old", "new") == expected


def test_variables_in_an_unrolled_loop_and_in_a_helper(cli, files):
    loop, helper = line_of(OPERATOR, "own[k] ="), line_of(OPERATOR, "return doubled")
    rows = cli.json("debug", "op.py", "--at", loop, "--at", f"op.py:{helper}", "--where", "0,3")
    first, inner, second, _ = (row["variables"] for row in rows)
    assert inner == {"v": 3, "doubled": 6}
    assert (first["k"], first["own"], second["k"], second["own"]) == (0, [None] * 2, 1, [6, None])
    assert (first["late"], first["tile"], first["x"]) == (None, [5, 6, None, None], "&x[0]")


def test_the_pipes_writes_and_their_variables(cli, files):
    lines = [line_of(HYBRID, each) for each in ("StoreAlign", "+= step", "DataCopy(own")]
    asked = [word for line in lines for word in ("--at", f"hybrid.asc:{line}")]
    rows = cli.json("debug", "--script", "run.py", *asked, "--watch", "x[11]", "--where", "1")
    write, vector, *threads, scalar = rows
    assert picked([write], "thread", "old", "new", "line") == [(None, 11, 34, lines[2])]
    assert vector["variables"]["r"][:4] == [16, 18, 20, 22]
    assert (vector["variables"]["unset"], sum(vector["variables"]["mask"])) == (None, 8)
    assert [row["thread"] for row in threads] == list(range(8))
    shown = {name: threads[3]["variables"][name] for name in ("step", "small", "odd")}
    assert shown == {"step": {"x": 0, "y": 10}, "small": None, "odd": True}
    shown = scalar["variables"]
    assert (shown["this"], shown["own"], shown["tile"][3]) == ({"count": 8}, "&x[8]", 34)


def test_a_tensors_element_is_followed_through_every_pipe(cli, files):
    rows = cli.json("debug", "--script", "run.py", "--watch", "tile[3]", "--where", "0")
    assert picked(rows[:3], "thread", "old", "new") == [(None, None, 3), (None, 3, 6), (3, 6, 17)]
    assert picked(rows[3:], "old", "new") == [(17, 17)] * 39 + [(17, 18)]


def test_asking_changes_no_result_and_no_time(cli, files):
    plain = cli("exec", "run.py").stdout.split("]")[0]
    asked = cli("debug", "--script", "run.py", "--watch", "tile[3]", "--at", "13", "--at", "9")
    assert asked.stdout.split("]")[0] == plain


def test_a_table_shows_the_first_and_the_last_of_many(cli, files):
    shown = cli("debug", "--script", "run.py", "--watch", "tile[3]", "--limit", "12").stdout
    assert shown.count("tile[3]") == 20
    assert "86 writes" in shown
    assert len(cli.json("debug", "op.py", "--at", "12", "--limit", "3")) == 3


def test_the_writes_end_with_the_question_that_shows_the_last_ones_variables(cli, files):
    shown = cli("debug", "op.py", "--watch", "y[0,1]").stdout
    words = shlex.split(shown.split("For the variables of the last one: ")[1])
    last = cli.json("debug", "op.py", "--watch", "y[0,1]")[-1]
    stop = cli.json("debug", "op.py", *words)[-1]
    assert all(stop[key] == last[key] for key in ("launch", "block", "thread", "line"))


def test_a_table_shows_once_the_variables_that_never_differ(cli, files):
    shown = cli("debug", "op.py", "--at", str(line_of(OPERATOR, "atomic_add"))).stdout
    assert shown.count("&x[0]") == 1
    assert "In each of these rows: x = &x[0]" in shown


def test_an_element_that_nobody_wrote_has_no_writes_to_see(cli, files):
    (files / "op.py").write_text(OPERATOR.replace("y[0, 1] = TOTAL", "y[0] = 1, TOTAL"))
    said = cli("verify", "op.py", code=1).stderr
    assert "no thread wrote y[0, 0]" in said
    assert "To see each write" not in said


def test_a_wrong_result_gives_a_command_that_explains_it(cli, files):
    (files / "op.py").write_text(OPERATOR.replace("TOTAL = 32", "TOTAL = 33"))
    command = cli("verify", "op.py", code=1).stderr.split("To see each write: ")[1].split("\n")[0]
    result = cli(*shlex.split(command)[1:], "--format", "json", code=1)
    assert [row["new"] for row in json.loads(result.stdout)][-1] == 32
    assert "To see each write" not in result.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--watch", "z[0]"], "y[2, 2]"),
        (["--watch", "y[2,0]"], "the shape (2, 2)"),
        (["--watch", "y"], "such as"),
        (["--at", "2"], "op.py: 7-8, 12-18"),
        (["--at", "other.py:12"], "no kernel that ran has code at other.py:12"),
        (["--at", "x"], "FILE:LINE"),
        (["--at", "12", "--where", "2"], "from 0 to 1"),
        (["--at", "12", "--size", "3"], "size 1; size 2"),
        ([], "ask something"),
    ],
)
def test_a_question_about_nothing_is_refused_with_what_there_is(cli, files, words, said):
    assert said in " ".join(cli.refuses("debug", "op.py", *words).split())


def test_a_fault_has_the_variables_of_its_thread_in_its_iteration():
    @asc.kernel
    def walk(x):
        t = asc.threadIdx.x
        for k in range(len(x)):
            x[t * 4 + k % 4 + 100 * (t == 2 and k == 5)] = k

    x = np.zeros(16, np.int32)
    with pytest.raises(KernelError) as caught:
        walk[1, 4](x)
    assert caught.value.variables == {"x": "&x[0]", "t": 2, "k": 5}
    assert "Variables: t = 2, k = 5" in str(caught.value)
    assert not x.any()


@pytest.mark.parametrize(
    ("body", "launch"),
    [
        ("__global__ void k(int* x, int n) { for (int i = 0; i <= n; i++) x[i] = i; }", (1, 1)),
        (
            "__global__ __vector__ void k(__gm__ int* x, int n) {\n"
            "for (int i = 0; i <= n; i++) x[i] = AscendC::GetBlockIdx(); }",
            1,
        ),
    ],
)
def test_so_has_one_in_cpp_on_a_line_that_holds_a_whole_loop(tmp_path, body, launch):
    (path := tmp_path / "k.asc").write_text(f'#include "kernel_operator.h"\n{body}')
    with pytest.raises(KernelError) as caught:
        load(path)[launch](np.zeros(37, np.int32), 37)
    assert caught.value.variables == {"x": "&x[0]", "n": 37, "i": 37}


def test_an_aicore_kernel_shows_its_variables_too(cli, tmp_path):
    @aicore.kernel
    def failing(x):
        count = len(x) + 1
        assert count == 0

    with pytest.raises(KernelError) as caught:
        failing[1](np.zeros(2, np.int32))
    assert caught.value.variables == {"x": "&x[0]", "count": 3}
    text = (
        "from histostory import aicore\n@aicore.kernel\ndef k(n):\n for i in range(n):\n  n += i\n"
    )
    (tmp_path / "s.py").write_text(f"{text}k[1](3)")
    rows = cli.json("debug", "--script", "s.py", "--at", "5")
    assert [row["variables"] for row in rows] == [
        {"n": 3, "i": 0},
        {"n": 3, "i": 1},
        {"n": 4, "i": 2},
    ]


def test_a_variable_in_the_test_of_a_while_loop_can_be_shown_after_it(tmp_path):
    (path := tmp_path / "k.asc").write_text("""__global__ void k(int* a, int n) {
        while (int left = n--) { if (left == 3) return; }
        a[5] = 1;
    }""")
    with pytest.raises(KernelError) as caught:
        load(path)[1, 1](np.zeros(2, np.int32), 2)
    assert caught.value.variables == {"a": "&a[0]", "n": -1, "left": 0}
