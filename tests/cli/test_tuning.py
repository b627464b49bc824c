"""`profile`, `sweep` and their plots."""

import linecache
import sys
from pathlib import Path

import pytest
from support import changed_case

SCRIPT = """
import sys
import numpy as np
from histostory import asc

@asc.kernel
def fill(a):
    a[asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x] = 1

if __name__ == "__main__":
    for grid in sys.argv[1:]:
        print("launching")
        fill[int(grid), 32](np.zeros(256, np.int32))
"""


def advice_of(row):
    return {each["topic"]: each for each in row["advice"]}


def test_case_1_is_bound_by_its_ub_atomic_and_idle_cores(cli):
    row = cli.json("profile", "--case", 1)
    hot = advice_of(row)["hot atomics"]
    assert row["limited_by"] == "atomics"
    assert "asc.atomic_add(row[b], 1)" in linecache.getline(hot["file"], hot["line"])
    assert max(row["lines"], key=lambda line: line["time_share"])["line"] == hot["line"]
    assert "52 of 56" in advice_of(row)["idle cores"]["message"]
    assert sum(row["warp_states"].values()) == pytest.approx(1)


def test_case_0_is_bound_by_the_scalar_pipe(cli, small):
    verdict = cli("profile", "--case", 0, *small).stdout.splitlines()[0]
    assert verdict.endswith("predicted, bound by the Scalar pipe")


def test_every_launch_of_a_script_is_profiled(cli):
    Path("s.py").write_text(SCRIPT)
    result = cli("profile", "--script", "s.py", "--cores", 2, "--", 1, 8)
    assert "1 of 2 cores" in result.stdout
    assert "2 of 2 cores" in result.stdout
    good, bad = cli("profile", "--script", "s.py", "--format", "csv", 1, 9, code=1).stdout.split(
        "\ns,false,"
    )
    assert "\nfill,true," in good
    assert "bounds" in bad
    assert "s.py:13" in cli("profile", "--script", "s.py", 1, "x", code=1).stderr
    assert "s.py:13" in cli("profile", "--script", "s.py", "x", code=2).stderr


def test_equal_launches_are_shown_once_and_added_up(cli):
    Path("s.py").write_text(SCRIPT)
    text = cli("profile", "--script", "s.py", 1, 1, 8, 1).stdout
    assert text.count("Speed of light") == 2
    assert "3 launches were like this" in text
    assert "4 launches: " in text


def test_a_script_cannot_move_the_picture_or_get_into_the_json(cli, capfd):
    Path("inner").mkdir()
    Path("s.py").write_text(f"import os; os.chdir('inner'); os.system('echo child')\n{SCRIPT}")
    assert len(cli.json("profile", "--script", "s.py", "--plot", "p.png", 1)) == 1
    assert capfd.readouterr() == ("", "child\n")
    assert Path("p.png").exists()
    assert Path("s.py").exists()


def test_the_grid_sweep_is_the_tutorials_and_says_why_64_loses(cli):
    words = "sweep", "--case", 3, "--grid", "2,4,8,16,32,64"
    rows = cli.json(*words)
    published = [481.9, 245.9, 128.1, 69.9, 40.5]  # labs/test_accuracy.py has the grid of 64
    assert [row["task_duration_us"] for row in rows[:5]] == pytest.approx(published, rel=0.05)
    assert [row["grid"] for row in rows if row["best"]] == [32]
    assert "Grid 64 loses: 56 cores run one block each" in cli(*words).stdout


def test_the_bound_sweep_gives_the_tutorials_three_verdicts(cli, small):
    free, capped, heavy = cli.json("sweep", "--case", 3, "--launch-bounds", "512,1024,2048", *small)
    assert 33 <= free["registers"] <= 38
    assert (capped["registers"], heavy["registers"]) == (32, 16)
    assert free["stack_bytes"] == 0 < capped["stack_bytes"] <= 24
    assert heavy["stack_bytes"] >= 64
    assert [r["verdict"] for r in (free, capped, heavy)] == [
        "no spill",
        "at the cap",
        "heavy spill",
    ]
    assert free["task_duration_us"] < capped["task_duration_us"] < heavy["task_duration_us"]


def test_a_combination_that_cannot_launch_is_a_row_with_its_reason(cli, small):
    rows = cli.json("sweep", "--case", 3, "--block", "256,1024", "--launch-bounds", 512, *small)
    assert rows[0]["best"]
    assert "above the launch bound" in rows[1]["error"]["message"]


def test_a_launch_with_wrong_counts_fails_the_search_and_is_not_called_slow(cli, small):
    Path("k.py").write_text(changed_case(1, "asc.gridDim.x * asc.blockDim.x", "GRID * BLOCK"))
    text = cli("sweep", "k.py", *small, code=1).stdout
    assert "Best: grid 4 × block 1024" in text
    assert "loses" not in text


def test_the_search_tries_smaller_blocks_when_the_files_own_does_not_fit(cli):
    cli("gen-data", "--bins", 1721, "--size", 100)
    rows = cli.json("sweep", "--case", 1, "--data", "data", "--cores", 2)
    assert [row["block"] for row in rows if row["passed"]] == [128, 256, 512, 64, 32]


def test_without_lists_a_sweep_finds_a_better_launch(cli):
    rows = cli.json("sweep", "--case", 3)
    (best,) = (row for row in rows if row["best"])
    assert best["grid"] == 56
    assert best["task_duration_us"] < 0.8 * rows[0]["task_duration_us"]


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        (["compare"], ["3_advanced_tuning", "Predicted Task Duration"]),
        (["sweep", "--case", 1, "--block", "64,4096"], ["4 × 64", "failed"]),
        (["profile", "--case", 3], ["blocks on cores"]),
        (["profile", "--case", 0], ["MTE2", "Scalar"]),
    ],
)
def test_a_plot_shows_its_rows(cli, small, words, labels):
    cli(*words, *small, "--plot", "picture.svg")
    assert all(label in Path("picture.svg").read_text("utf-8") for label in labels)


def test_without_matplotlib_a_plot_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "pip install" in cli.refuses("compare", "--plot", "a.png")


def test_a_sweep_marks_what_is_too_close_to_its_best(cli):
    lines = cli("sweep", "--case", 3, "--grid", "8,55,56").stdout.splitlines()
    marks = [line.split()[-1] for line in lines if "█" in line]
    assert sorted(marks[1:]) == ["best", "close"]
    assert marks[0] not in ("best", "close")


def test_a_scripts_panels_are_in_its_order_and_tell_its_launches_apart(cli):
    kernel = "from histostory import asc\n@asc.kernel\ndef idle():\n    pass\n"
    Path("s.py").write_text(kernel + "idle[1, 32]()\nidle[200, 32]()\n")
    cli("profile", "--script", "s.py", "--plot", "p.svg")
    text = Path("p.svg").read_text("utf-8")
    assert (
        text.index("Launch 1")
        < text.index("grid 1 ×")
        < text.index("Launch 2")
        < text.index("grid 200")
    )
