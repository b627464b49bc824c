"""`sweep --vary`, `-D` for operators, and files in which a kernel does not load."""

import csv
import io
import runpy
import shutil
from pathlib import Path

import pytest

from histostory.errors import InputError

SCALE = """\
#ifndef STEP
#define STEP 1
#endif
static_assert(STEP != 3, "not three");
// COMMENTED is in no code.
__global__ void scale(const float* x, float* y, int n) {
    for (int i = threadIdx.x * STEP; i < n; i += blockDim.x * STEP)
        for (int k = 0; k < STEP && i + k < n; k++) y[i + k] = x[i + k] * (STEP == 4 ? 3 : 2);
}
"""
HEAD = """\
import numpy as np
from histostory import Operator, asc, load

N, THREADS = 512, 32
FACTOR: float = 2.0

def arguments(rng, size):
    print("made data")
    return {"x": rng.random(size, np.float32), "y": np.empty(size, np.float32), "n": size}

def expected(x):
    return x * FACTOR

def reference(x, y, n):
    print("made reference")
    return {"y": expected(x)}

@asc.kernel
def double(x, y, n):
    for i in range(asc.threadIdx.x, n, THREADS):
        y[i] = x[i] * FACTOR

def operator(kernel, **launch):
    return Operator(kernel, arguments, reference, sizes=[N], **launch)
"""
PYTHON = "op = operator(double, grid=1, block=THREADS)"
CPP = 'op = operator(load("scale.asc", defines={"STEP": 3}), grid=1, block=32)'
LAZY = """
def twice(x, y, n):
    double[1, THREADS](x, y, n)
    load("scale.asc")[1, 32](x, y, n)
op = operator(twice)
"""


def write(operators, source=SCALE):
    Path("scale.asc").write_text(source)
    Path("op.py").write_text(f"{HEAD}\n{operators}\n")


def test_a_wrong_point_is_never_best_and_one_that_does_not_compile_is_a_row(cli):
    write(CPP)
    rows = cli.json("sweep", "op.py", "--vary", "STEP=3,1,4", "--grid", "1", code=1)
    assert [row["defines"] for row in rows] == [{"STEP": each} for each in "314"]
    assert [row["error"] and row["error"]["kind"] for row in rows] == ["compile", None, "result"]
    assert [(row["name"], row["grid"]) for row in rows] == [("op", 1)] * 3
    assert [row["best"] for row in rows] == [False, True, False]


def test_the_table_has_the_values_registers_and_spills(cli):
    write(CPP)
    text = cli("sweep", "op.py", "--vary", "STEP=3,2").stdout
    for words in "(est.)", "no spill", "cannot compile", "Best: STEP=2, grid 1", "not three":
        assert words in text


def test_a_best_point_that_leaves_cores_idle_says_so(cli):
    write(CPP)
    assert "add --grid 1,56" in cli("sweep", "op.py", "--vary", "STEP=2").stdout
    assert "idle" not in cli("sweep", "op.py", "--vary", "STEP=2", "--grid", "1").stdout


def test_constants_combine_with_each_other_and_with_launches(cli):
    write(PYTHON)
    words = "--vary", "THREADS=32,4096", "--vary", "FACTOR=1", "--vary", "FACTOR=0.5"
    rows = cli.json("sweep", "op.py", *words, "--launch-bounds", "512,1024", "-D", "N=64")
    assert len(rows) == 8
    assert rows[0]["defines"] == {"N": "64", "THREADS": "32", "FACTOR": "1"}
    assert [row["passed"] for row in rows] == [True] * 4 + [False] * 4
    assert {row["gm_read_bytes"] for row in rows[:4]} == {64 * 4}
    assert {row["error"]["kind"] for row in rows[4:]} == {"launch"}


@pytest.mark.parametrize(
    ("vary", "data", "references"),
    [("THREADS=32,64,96", 1, 1), ("FACTOR=1,2,3", 1, 3), ("N=8,16,32", 3, 3)],
)
def test_only_what_a_value_can_change_is_made_again(cli, vary, data, references):
    write(PYTHON)
    text = cli("sweep", "op.py", "--vary", vary).stdout
    assert text.count("made data") == data
    assert text.count("made reference") == 2 * references  # once more to find the pure outputs


def test_several_launches_with_a_kernel_that_is_loaded_late(cli):
    write(LAZY)
    rows = cli.json("sweep", "op.py", "--vary", "STEP=1,3,2")
    assert [row["passed"] for row in rows] == [True, False, True]
    (same, one), (again, two) = rows[0]["parts"], rows[2]["parts"]
    assert (same["name"], one["name"]) == ("double", "scale")
    assert same == again
    assert one["task_duration_us"] != two["task_duration_us"]
    assert cli.json("run", "op.py", "-D", "STEP=2")["parts"] == [again, two]
    assert "did you mean `STEP`" in cli.refuses("run", "op.py", "-D", "STPE=2", "--format", "csv")


@pytest.mark.parametrize("command", ["run", "verify", "compare", "profile"])
def test_every_command_takes_defines_and_gives_parts(cli, command):
    write(LAZY.replace('load("scale.asc")', "double").replace("1, 32", "1, THREADS"))
    printed = cli.json(command, "op.py", "-D", "THREADS=64")
    row = printed[0] if isinstance(printed, list) else printed
    assert [(each["name"], each["block"]) for each in row["parts"]] == [("double", 64)] * 2
    total = sum(each["task_duration_us"] for each in row["parts"])
    assert total == pytest.approx(row["task_duration_us"])
    (cells,) = csv.DictReader(io.StringIO(cli(command, "op.py", "--format", "csv").stdout))
    assert cells["parts"].count("double: ") == 2


def test_the_data_for_a_chip_follows_the_defines(cli):
    write(PYTHON)
    cli("gen-data", "--operator", "op.py", "-D", "N=5")
    assert Path("data/input/x.bin").stat().st_size == 20


def test_a_constant_may_be_a_template_argument_of_the_same_name(cli):
    source = "template <int STEP>\n" + SCALE[SCALE.index("__global__") :]
    write('STEP = 1\nop = operator(load("scale.asc", f"scale<{STEP}>"), grid=1, block=32)', source)
    assert [r["passed"] for r in cli.json("sweep", "op.py", "--vary", "STEP=2,4", code=1)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("line", ["#define STEP 1", "constexpr int STEP = 1;"])
def test_a_name_that_the_cpp_fixes_is_refused(cli, line):
    write(CPP, line + SCALE.partition("#endif")[2])
    message = cli.refuses("sweep", "op.py", "--vary", "STEP=2")
    assert f"scale.asc:1: {line}" in message
    assert "#ifndef STEP" in message


def test_an_unknown_name_is_refused_with_those_that_exist(cli):
    write(CPP.replace("3", "1", 1))
    message = cli.refuses("sweep", "op.py", "--vary", "COMMENTED=1,2")
    assert "`COMMENTED` is no top-level constant" in message
    assert "FACTOR, N, STEP, THREADS" in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--vary", "THREADS"), "such as TILE=64,128"),
        (("--vary", "THREADS=1,,2"), "such as TILE=64,128"),
        (("--vary", "2X=1"), "such as TILE=64,128"),
        (("--vary", "threads=32"), "did you mean `THREADS`"),
        (("--vary", "op=1"), "no top-level constant"),
        (("--vary", "THREADS=many"), "'many' is no value"),
        (("--vary", f"N={','.join(map(str, range(257)))}"), "more than 256"),
        (("--vary", "N=1", "-D", "M=2", "--format", "json"), "`M` is no top-level constant"),
        (("-D", "M"), "`M` is no top-level constant"),
    ],
)
def test_bad_input_names_its_cause(cli, words, cause):
    write(PYTHON)
    assert cause in cli.refuses("sweep", "op.py", *words)


def test_a_value_without_effect_is_pointed_out(cli):
    write(f"SPARE = 1\n{PYTHON}")
    assert "SPARE makes no difference" in cli("sweep", "op.py", "--vary", "SPARE=1,2").stdout


def test_a_histogram_whose_block_is_in_the_call_of_its_threads(cli, small):
    text = (Path(__file__).parents[2] / "examples/histogram_hybrid.asc").read_text()
    Path("h.asc").write_text(text.replace("constexpr uint32_t THREADS = 512;", ""))
    rows = cli.json("sweep", "h.asc", "--vary", "THREADS=64,1024", "--grid", 2, *small)
    assert all(row["passed"] and row["registers"] for row in rows)
    assert [row["best"] for row in rows] == [False, True]


def test_a_case_that_is_varied_has_no_measured_time(cli, small):
    rows = cli.json("sweep", "--case", 3, "--vary", "BLOCK=128,256", *small)
    assert [(row["block"], row["measured_us"]) for row in rows] == [(128, None), (256, None)]


@pytest.mark.parametrize(
    ("file", "cause", "code"), [("scale", "not three", 1), ("no", "no.asc", 2)]
)
def test_an_operator_that_does_not_load_leaves_the_others(cli, file, cause, code):
    write(f"{CPP.replace('op =', 'bad =').replace('scale', file)}\n{PYTHON}")
    bad, good = cli.json("compare", "op.py", code=1)
    assert (bad["passed"], bad["error"]["kind"], good["passed"]) == (False, "compile", True)
    assert cause in bad["error"]["message"]
    assert cli.json("run", "op.py::op")["passed"]
    assert cause in cli("run", "op.py::bad", code=code).stderr


def test_the_method_varies_its_kernel_and_keeps_its_settings(cli, capsys):
    write('op = operator(load("scale.asc").with_launch_bounds(64), grid=1, block=32)')
    rows = runpy.run_path("op.py")["op"].sweep(vary={"STEP": [2, 3]})
    assert [(r["defines"], r["passed"]) for r in rows] == [({"STEP": "2"}, 1), ({"STEP": "3"}, 0)]
    assert rows[0]["launch_bounds"] == 64
    assert capsys.readouterr().out.count("made data") == 1


def test_the_method_varies_the_kernels_that_a_function_launches(cli):
    write('scale = load("scale.asc")\nop = operator(lambda x, y, n: scale[1, 32](x, y, n))')
    operator = runpy.run_path("op.py")["op"]
    assert [row["passed"] for row in operator.sweep(vary={"STEP": [4, 2]})] == [False, True]
    assert operator.run()


@pytest.mark.parametrize(
    ("vary", "cause"),
    [([1], "must be a dict"), ({"N": []}, "no value"), ({"2": [1]}, "macro"), ({"N": 1}, "Python")],
)
def test_the_method_refuses_bad_input(cli, vary, cause):
    write(PYTHON)
    with pytest.raises(InputError, match=cause):
        runpy.run_path("op.py")["op"].sweep(vary=vary)


def test_new_writes_a_kernel_with_its_operator_and_overwrites_neither(cli):
    said = cli("new", "my op.asc", "--operator").stdout
    assert "histostory verify 'my op.py'" in said
    assert all(
        row["passed"] for row in cli.json("verify", "my op.py", "--strict", "-D", "SIZES=[4099]")
    )
    shutil.move("my op.asc", "other.asc")
    assert "my op.py already exists" in cli.refuses("new", "my op.asc", "--operator")
    assert "other.asc already exists" in cli.refuses("new", "other.asc", "--operator")
    assert {path.name for path in Path().iterdir()} == {"my op.py", "other.asc"}
