"""Operators as targets of the commands, and their way to a chip and back."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

SECOND = (
    "\nsmall = Operator(subtract_row_means, arguments, reference, sizes=SIZES, grid=8, block=64)"
)


@pytest.fixture
def op(cli):
    """Changes the file that `new` writes."""
    cli("new", "op.py", "--operator")
    text = Path("op.py").read_text().replace("(2048, 256)", "(300, 40)")

    def write(old="", new="", more=""):
        assert old in text
        Path("op.py").write_text(text.replace(old, new, 1) + more)

    write()
    return write


def test_from_new_to_a_baseline_in_four_commands(cli, op):
    assert "[centre] PASSED on 3 sizes" in cli("verify", "op.py").stdout
    assert "Best: grid" in cli("sweep", "op.py").stdout
    Path("old.json").write_text(cli("compare", "op.py", "--format", "json").stdout)
    cli("compare", "op.py", "--baseline", "old.json")
    op("grid=56", "grid=1")
    assert "centre is predicted" in cli("compare", "op.py", "--baseline", "old.json", code=1).stderr


@pytest.mark.parametrize("change", [("(300, 40)", "(300, 41)"), ("standard_normal", "random")])
def test_a_baseline_refuses_other_data(cli, op, change):
    Path("old.json").write_text(cli("compare", "op.py", "--format", "json").stdout)
    op(*change)
    assert "other data" in cli.refuses("compare", "op.py", "--baseline", "old.json")


def test_what_an_output_starts_as_is_no_part_of_the_data(cli, op):
    before = cli.json("run", "op.py")["data_id"]
    op("np.empty_like(x)", "np.random.random(size).astype('f4')")
    assert cli.json("run", "op.py")["data_id"] == before


def test_compare_shows_operators_alone_against_the_first(cli, op):
    op(more=SECOND)
    first, second = cli.json("compare", "op.py")
    assert (first["name"], second["name"], first["speedup"]) == ("centre", "small", 1)
    assert second["speedup"] == first["task_duration_us"] / second["task_duration_us"]
    assert "Added" not in cli("compare", "op.py", "--plot", "op.png").stdout


def test_one_of_several_is_picked_by_name(cli, op):
    op(more=SECOND)
    assert "op.py::centre" in cli.refuses("run", "op.py")
    assert "did you mean `small`" in cli.refuses("run", "op.py::smal")
    assert cli.json("run", "op.py::small", "--block", 128)["block"] == 128
    assert cli.json("profile", "op.py::small")["lines"][-1]["active_lanes"] < 1


def test_a_sweep_from_python_gives_the_commands_rows(cli, op):
    rows = runpy.run_path("op.py")["centre"].sweep(grid=[2, 4], block=64)
    for row, printed in zip(rows, cli.json("sweep", "op.py", "--grid", "2,4", "--block", 64)):
        assert row == {**printed, "name": row["name"]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("run", "op.py", "--data", "."), "its own data"),
        (("run", "op.py", "--output", "y.bin"), "gen-data --operator"),
        (("gen-data", "--operator", "op.py", "--bins", 100), "only --output"),
        (("new", "op.cu", "--operator"), ".py or .asc"),
        (("compare", "op.py", "mine.py"), "not both"),
        (("verify", "op.py", "--actual", "op.py"), "no folder"),
        (("run", "op.py", "--measured", "."), "no OpBasicInfo.csv"),
    ],
)
def test_bad_usage_is_refused_by_cause(cli, op, words, cause):
    cli("new", "mine.py")
    assert cause in cli.refuses(*words)


def test_a_reference_that_raises_is_shown_at_its_line(cli, op):
    op("x.mean(1, ", "x.mean(7, ")
    assert "op.py:36: return" in cli.refuses("verify", "op.py")


def test_golden_files_go_to_the_chip_and_its_output_is_checked(cli, op):
    cli("gen-data", "--operator", "op.py", "--output", "data")
    described = json.loads(Path("data/operator.json").read_text())["arguments"]
    x = np.fromfile("data" / Path(described["x"]["input"]), described["x"]["type"])
    x = x.reshape(described["x"]["shape"])
    y = x - x.mean(1, keepdims=True)
    assert Path("data/output/golden_y.bin").read_bytes() == y.tobytes()

    check = "verify", "op.py", "--actual", "data/output"
    assert "y.bin" in cli.refuses(*check)
    (y + 1e-6).tofile("data/output/y.bin")
    assert "PASSED" in cli(*check).stdout
    y[:-1].tofile("data/output/y.bin")
    assert "cut short" in cli.refuses(*check)
    y[-1] = 0
    y.tofile("data/output/y.bin")
    assert "40 of 12,000 elements of `y` differ: the last row" in cli(*check, code=1).stderr
    op("standard_normal", "random")
    assert "other data" in cli.refuses(*check)


BASICS = "Op Name,Op Type,Task Duration(us),Block Dim,Current Freq,\n{},vector,{},56,1650,\n"
PIPES = """block_id,aic_time(us),aiv_total_cycles,aiv_time(us),aiv_vec_ratio,aiv_mte2_ratio
0,NA,1650,1.0,0.5,NA
1,NA,4950,3.0,1.0,NA
"""
CACHE = "block_id,aiv_time(us),aiv_read_hit_rate(%)\n0,1.0,10\n1,3.0,30\n"


def profiled(folder, name="centre", time="4.5", stamp="", **saving):
    Path(folder).mkdir(parents=True)
    files = {"OpBasicInfo": BASICS.format(name, time), "PipeUtilization": PIPES, "L2Cache": CACHE}
    for file, text in files.items():
        Path(folder, f"{file}{stamp}.csv").write_text(text, **saving)


@pytest.mark.parametrize("saving", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
@pytest.mark.parametrize("target", [["op.py"], ["--case", 3]])
def test_msprofs_figures_stand_beside_ours(cli, op, saving, target):
    profiled("out/OPPROF_1", **saving)
    row = cli.json("run", *target, "--measured", "out")
    expected = {
        "aiv_time_us": 2,
        "aiv_total_cycles": 6600,
        "aiv_vec_ratio": 0.75,
        "l2_hit_rate": 0.2,
    }
    assert row["measured_us"] == 4.5
    assert row["measured"][0].items() >= expected.items()
    assert "aiv_mte2_ratio" not in row["measured"][0]
    shown = cli("run", *target, "--measured", "out/OPPROF_1").stdout
    assert "20.00%" in shown
    assert ("the chip ran 56 blocks" in shown) == (target != ["op.py"])


SAVINGS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title and a total": lambda text: f"报告\n\n{text},,\nTotal,NA,6600,4.0\n",
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
}


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
def test_a_spreadsheets_copy_of_msprofs_file_reads_the_same(cli, op, saving):
    profiled("out")
    clean = cli.json("run", "op.py", "--measured", "out")["measured"]
    Path("out/PipeUtilization.csv").write_text(saving(PIPES), "gbk")
    assert cli.json("run", "op.py", "--measured", "out")["measured"] == clean
    Path("out/PipeUtilization.csv").write_text(PIPES.replace(",", " "))
    assert "PipeUtilization.csv has no column" in cli.refuses("run", "op.py", "--measured", "out")


def test_the_hit_rate_is_weighted_by_the_reads(cli, op):
    profiled("out")
    header = "block_id,aiv_read_close_hit,aiv_read_far_miss,aiv_read_hit_rate(%)"
    Path("out/L2Cache.csv").write_text(f"{header}\n0,900,100,90\n1,0,0,0\n")
    assert cli.json("run", "op.py", "--measured", "out")["measured"][0]["l2_hit_rate"] == 0.9


@pytest.mark.parametrize("number", ["9" * 5000, "0x" + "f" * 5000])
def test_an_endless_number_is_refused(cli, op, number):
    Path("c.toml").write_text(f"cores = {number}")
    Path("b.json").write_text(f"[{number}]")
    assert "c.toml" in cli.refuses("run", "op.py", "--chip", "c.toml")
    assert "b.json" in cli.refuses("compare", "op.py", "--baseline", "b.json")


def test_several_kernels_are_matched_by_name(cli, op):
    more = "\ndef twice(x, y):\n    for _ in 'ab': subtract_row_means[8, 64](x, y)\n"
    op(more=more + "both = Operator(twice, arguments, reference, sizes=SIZES)")
    mangled = "_Z18subtract_row_meansPfS_"
    profiled("out/fill/0", "fill", "100", "_2026")
    profiled(f"out/{mangled}/2", mangled, "2", "_2026")
    assert "launch 2 of" in cli.refuses("run", "op.py::both", "--measured", "out")
    profiled(f"out/{mangled}/10", mangled, "3", "_2026")
    row = cli.json("run", "op.py::both", "--measured", "out")
    assert [each["task_duration_us"] for each in row["measured"]] == [2, 3]
    assert "2 launches" in cli("profile", "op.py::both").stdout


@pytest.mark.parametrize(("time", "cause"), [("NA", "no number"), ("fast", "row 1 has 'fast'")])
def test_a_bad_measurement_is_refused_by_cause(cli, op, time, cause):
    profiled("out", time=time)
    assert cause in cli.refuses("run", "op.py", "--measured", "out")


def test_new_copies_all_the_examples_and_overwrites_nothing(cli):
    def contents(folder):
        files = (each for each in folder.rglob("*") if "__pycache__" not in each.parts)
        return {each.relative_to(folder): each.read_bytes() for each in files if each.is_file()}

    assert "histostory compare 'my own/softmax.py'" in cli("new", "my own", "--examples").stdout
    assert contents(Path("my own")) == contents(Path(__file__).parents[2] / "examples")
    assert "never overwrites" in cli.refuses("new", "my own", "--examples")
    assert "no --case" in cli.refuses("new", "other", "--examples", "--case", 1)


def test_a_file_that_needs_bfloat16_is_told_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    Path("op.py").write_text("import ml_dtypes")
    assert "extra `ml`" in cli.refuses("verify", "op.py")
