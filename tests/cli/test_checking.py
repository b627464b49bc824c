"""`run`, `verify` and `compare`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import changed_case

from histostory.histogram.dataset import load
from histostory.histogram.target import tutorial

KEYS = """task_duration_us aiv_time_us aiv_total_cycles aiv_vec_time_us aiv_vec_ratio
aiv_scalar_time_us aiv_scalar_ratio aiv_mte2_time_us aiv_mte2_ratio aiv_mte3_time_us aiv_mte3_ratio
l2_hit_rate bound registers stack_bytes name passed error grid block launch_bounds measured_us
warnings data_id chip_id task_duration_low_us task_duration_high_us caveats occupancy
limited_by gm_read_bytes gm_write_bytes""".split()
EXAMPLE = Path(__file__).parents[2] / "examples" / "beyond_the_tutorial.py"


def write(case, old="", new="", name="mine.py"):
    Path(name).write_text(changed_case(case, old, new), "utf-8")


def test_compare_reproduces_the_tutorial_and_the_example_beats_it(cli, tmp_path):
    *cases, example = cli.json("compare", EXAMPLE)
    for row, published in zip(cases, tutorial().launches):
        assert set(row) == {*KEYS, "speedup", "breakdown"}
        assert row["measured_us"] == published.time_us
        assert row["task_duration_us"] == pytest.approx(published.time_us, rel=0.05)
        assert 1 / 1.5 < row["l2_hit_rate"] / published.other_figures["l2_hit_rate"] < 1.5
    assert [row["bound"] for row in cases] == ["scalar", "vector", "vector", "vector"]
    assert cases[2]["speedup"] == pytest.approx(cases[1]["speedup"], rel=0.03)
    assert example["speedup"] > 3 * cases[3]["speedup"]
    assert example["measured_us"] is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options", [["--grid", 33], ["--block", 256], ["--launch-bounds", 1024], ["--cores", 64]]
)
def test_a_measurement_is_shown_only_for_the_published_launch(cli, options):
    assert cli.json("run", "--case", 3, *options)["measured_us"] is None


def test_run_prints_its_line_names_its_data_and_writes_the_counts(cli, small):
    result = cli("run", "--case", 3, "--block", 1024, "--output", "y.bin", *small)
    assert result.stdout.startswith("[3_advanced_tuning] step 3 PASSED\nData: ")
    assert "Measured" not in result.stdout
    assert "raises the launch bound" in result.stderr
    assert Path("y.bin").read_bytes() == (small[1] / "output/golden.bin").read_bytes()


@pytest.mark.parametrize(
    "output", ["mine.py", "helper.py", "data/../data/input/x.bin", "chip.toml"]
)
def test_the_counts_never_replace_source_or_an_input(cli, output):
    cli("gen-data", "--size", 9)
    write(1)
    write(1, name="helper.py")
    Path("chip.toml").write_text("cores = 8")
    before, options = Path(output).read_bytes(), ["--data", "data", "--chip", "chip.toml"]
    assert "would overwrite" in cli.refuses("run", "mine.py", *options, "--output", output)
    assert Path(output).read_bytes() == before


def test_the_four_cases_and_the_example_pass_verify(cli, small):
    assert cli("verify", *small).stdout.count("PASSED on 8 data sets") == 4
    assert "PASSED" in cli("verify", EXAMPLE).stdout


def test_the_example_keeps_its_byte_counts_from_overflowing(cli):
    cli("gen-data", "--distribution", "constant", "--size", 300_003)
    assert cli.json("run", EXAMPLE, "--grid", 1, "--data", "data")["passed"]


BARRIER = "    asc.syncthreads()\n"
PLANTED = [
    (3, "asc.atomic_add(row[b], 1)", "row[b] += 1", "race", "asc.atomic_add"),
    (3, "asc.atomic_add(y[b], total)", "y[b] += total", "race", "two blocks touch y["),
    (3, f"{BARRIER}\n    row", "    row", "race", "counts[w, b] = 0"),
    (3, f"{BARRIER}\n    for b", "    for b", "race", "total += counts[w, b]"),
    (3, BARRIER, f"    if t < 100:\n    {BARRIER}", "barrier", "only 100"),
    (3, "counts[w, b] = 0", "pass", "uninitialized", "not zeroed"),
    (3, "value >= low and ", "", "bounds", "both ends of its range"),
    (1, "x[i]", "x[i * 262144 // 262144]", "bounds", "overflowed int32"),
    (3, "b = bins - 1", "pass", "result", "clamp"),
    (3, "count(row, x[i], low, high, bins)", "pass", "result", "the last n mod 4 values"),
    (1, "low - 1, high + 1", "low, high", "result", "min = max is not widened"),
    (1, "* bins / (high - low)", "/ (high - low) * bins", "result", "1 ulp"),
    (1, "(row[b], 1)", "(row[b], 2)", "result", "differ from the golden"),
    (0, "tile = tiles.dequeue()", "pass", "pipeline", "copy on MTE2"),
    (0, 'aicore.wait_flag("MTE2_S")', "pass", "pipeline", "MTE2_S"),
    (0, 'aicore.wait_flag("V_S")', "pass", "pipeline", "V_S"),
    (0, "aicore.set_atomic_add()", "pass", "race", "set_atomic_add"),
]


@pytest.mark.parametrize(("case", "old", "new", "kind", "cause"), PLANTED)
def test_verify_names_the_cause_of_a_planted_bug(cli, small, case, old, new, kind, cause):
    write(case, old, new)
    result = cli("verify", "mine.py", *small, code=1)
    assert "[mine] FAILED" in result.stdout
    assert f"[mine] {kind}: " in result.stderr
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) - result.stderr.count("\n  Variables: ") <= 14


def test_one_kernels_fault_does_not_stop_the_other_rows(cli, small):
    write(1, "asc.atomic_add(row[b], 1)", "row[b] += 1", "wrong.py")
    write(1)
    *_, wrong, mine = cli.json("compare", "wrong.py", "mine.py", *small, code=1)
    assert (wrong["error"]["kind"], wrong["error"]["line"]) == ("race", 16)
    assert wrong["task_duration_us"] is None
    assert mine["passed"]


def test_an_output_file_is_checked_against_the_golden(cli, small):
    counts = load(small[1]).golden
    counts.tofile("right.bin")
    counts[:-1].tofile("short.bin")
    (counts + 50 * (np.arange(100) == 7)).astype("<i4").tofile("wrong.bin")
    assert "PASSED" in cli("verify", "--actual", "right.bin", *small).stdout
    assert "cut short" in cli.refuses("verify", "--actual", "short.bin", *small)
    report = cli("verify", "--actual", "wrong.bin", *small, code=1).stderr
    assert f"bin 7: {counts[7] + 50}, expected {counts[7]}" in report
    assert "ulp" not in report


def test_an_output_file_that_differs_only_at_the_edges_is_excused(cli):
    cli("gen-data")
    x = load(Path("data")).x
    np.histogram(x, 100, (-10, 10))[0].astype("<i4").tofile("y.bin")
    assert "within 1 ulp" in cli("verify", "--actual", "y.bin", code=1).stderr


@pytest.fixture
def baseline(cli, small):
    """The words that compare mine.py with an earlier run of it."""
    write(3)
    Path("old.json").write_text(cli("compare", "mine.py", *small, "--format", "json").stdout)
    return "compare", "mine.py", *small, "--baseline", "old.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_unchanged_kernel_passes_its_baseline_however_it_was_saved(cli, baseline, encoding):
    path = Path("old.json")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert "No kernel is more than 0% slower" in cli(*baseline, "--tolerance", 0).stdout


def test_a_slower_or_missing_kernel_fails_its_baseline(cli, baseline):
    write(3, "GRID = 32", "GRID = 1")
    assert "Regression: mine is predicted" in cli(*baseline, code=1).stderr
    cli(*baseline, "--tolerance", 500)
    assert "missing" in cli("compare", *baseline[2:], code=1).stderr


def test_other_data_is_refused_and_another_chip_warned_of(cli, baseline):
    assert "other data" in cli.refuses("compare", "--baseline", "old.json")
    assert "other chip constants" in cli(*baseline, "--cores", 64).stderr


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        "[1]",
        '[{"name": "a"}]',
        json.dumps([{"name": "a", "data_id": "", "chip_id": "", "task_duration_us": "1"}]),
    ],
)
def test_a_baseline_that_is_not_ours_is_refused(cli, small, text):
    Path("old.json").write_text(text)
    assert "is not a baseline" in cli.refuses("compare", "--baseline", "old.json", *small)


def test_run_shows_every_published_column_beside_ours(cli):
    lines = cli("run", "--case", 3).stdout.splitlines()
    for figure in "39.0", "1,985,459", "36.5", "0.935", "0.80", "0.020", "8.60%":
        assert any(figure in line and line.endswith("%") for line in lines)


def test_compare_gives_ranges_and_says_what_is_too_close(cli, small):
    write(3, name="twin.py")
    shown = " ".join(cli("compare", "twin.py", *small).stdout.split())
    assert "Range" in shown
    assert "3_advanced_tuning and twin differ by too little to trust" in shown
