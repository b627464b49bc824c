"""C++ files as targets of the commands."""

from pathlib import Path

import pytest

from histostory.histogram.target import CASE_FILES

LAUNCH = "histogram<<<GRID, BLOCK, 0, stream>>>"


def write(case, *changes, name="mine.asc"):
    text = CASE_FILES[case].with_suffix(".asc").read_text()
    for old, new in zip(changes[::2], changes[1::2]):
        assert old in text
        text = text.replace(old, new, 1)
    Path(name).write_text(text)


@pytest.mark.parametrize("case", range(4))
def test_a_case_in_ascend_c_passes_and_predicts_as_in_python(cli, small, case):
    cli("new", "mine.asc", "--case", case)
    assert all(row["passed"] for row in cli.json("verify", "mine.asc", *small))
    mine, python = cli.json("run", "mine.asc"), cli.json("run", "--case", case)
    assert mine["task_duration_us"] == pytest.approx(python["task_duration_us"], rel=0.03)
    assert [mine[key] for key in ("grid", "block", "launch_bounds", "warnings")] == [
        python[key] for key in ("grid", "block", "launch_bounds", "warnings")
    ]


BARRIER = "    asc_syncthreads();\n"
PLANTED = [
    (3, "asc_atomic_add(&row[b], 1)", "row[b] += 1", "race", "asc_atomic_add"),
    (3, "asc_atomic_add(&y[b], total)", "y[b] += total", "race", "two blocks touch y["),
    (3, f"{BARRIER}\n    int32_t* row", "    int32_t* row", "race", "pitch + b] = 0"),
    (3, f"{BARRIER}\n    for (int32_t b", "    for (int32_t b", "race", "total += counts["),
    (3, BARRIER, f"    if (t < 100) {BARRIER}", "barrier", "only 100"),
    (3, "counts[w * pitch + b] = 0;", "", "uninitialized", "not zeroed"),
    (3, "value >= low && ", "", "bounds", "both ends of its range"),
    (1, "x[i]", "x[i * 262144 / 262144]", "bounds", "overflowed int32"),
    (3, "b = bins - 1", "", "result", "clamp"),
    (3, "count(row, x[i], low, high, bins);", "", "result", "the last n mod 4 values"),
    (1, "if (low == high)", "if (false)", "result", "min = max is not widened"),
    (1, "* bins / (high - low)", "/ (high - low) * bins", "result", "1 ulp"),
    (1, "(&row[b], 1)", "(&row[b], 2)", "result", "differ from the golden"),
    (0, "tile = tiles.DeQue<float>();", "", "pipeline", "a buffer that is enqueued"),
    (0, "SetAtomicAdd<int32_t>();", "", "race", "SetAtomicAdd"),
]


@pytest.mark.parametrize(("case", "old", "new", "kind", "cause"), PLANTED)
def test_verify_names_the_cause_of_a_planted_bug(cli, small, case, old, new, kind, cause):
    write(case, old, new)
    result = cli("verify", "mine.asc", *small, code=1)
    assert f"[mine] {kind}: " in result.stderr
    assert cause in result.stderr
    assert "mine.asc:" in result.stderr
    assert "asc." not in result.stderr
    assert "aicore." not in result.stderr


@pytest.mark.parametrize("flag", ["MTE2_S", "V_S"])
def test_a_wait_that_only_the_compiler_supplies_is_a_warning(cli, small, flag):
    write(0, f"WaitFlag<HardEvent::{flag}>(EVENT_ID0);", "")
    result = cli("verify", "mine.asc", *small, "--strict", code=1)
    assert "a flag that the compiler adds" in result.output
    assert f"WaitFlag<AscendC::HardEvent::{flag}>" in result.output


@pytest.mark.parametrize(
    ("changes", "options", "launch", "words"),
    [
        ((), (), (4, 1024), "grid and block from the file's <<<...>>>"),
        ((), ("--grid", 2), (2, 1024), "grid from --grid, block from the file's"),
        ((LAUNCH, "histogram<<<dim3(3), 64>>>"), (), (3, 64), "from the file's"),
        ((LAUNCH, "histogram<<<n, 64>>>"), (), (4, 64), "grid from its constant GRID, block"),
        ((LAUNCH, "f", "GRID", "BLOCKS"), (), (4, 1024), "grid from its constant BLOCKS"),
        ((LAUNCH, "f", "GRID", "G"), ("-DGRID=2+3",), (5, 1024), "its constant GRID"),
    ],
)
def test_the_output_says_where_the_launch_comes_from(cli, small, changes, options, launch, words):
    write(1, *changes)
    assert words in " ".join(cli("run", "mine.asc", *small, *options).stdout.split())
    row = cli.json("run", "mine.asc", *small, *options)
    assert (row["grid"], row["block"]) == launch


def test_a_launch_that_the_file_does_not_tell_is_asked_for(cli, small):
    write(1, LAUNCH, "f", "GRID", "G")
    assert "pass --grid" in cli.refuses("run", "mine.asc", *small)
    assert len(cli.json("sweep", "mine.asc", "--grid", "1,2", *small)) == 2


def test_dynamic_ub_comes_from_the_launch_or_an_option(cli, small):
    dynamic = "__ubuf__ int32_t counts[MOST_COUNTS]", "extern __ubuf__ int32_t counts[]"
    write(1, *dynamic, "BLOCK, 0,", "BLOCK, 4 * MOST_COUNTS,")
    cli("run", "mine.asc", *small)
    write(1, *dynamic, "BLOCK, 0,", "BLOCK, 128 * (bins + PADDING),")
    assert "--dynamic-ub" in cli("run", "mine.asc", *small, code=1).stderr
    cli("run", "mine.asc", *small, "--dynamic-ub", 128 * 108)


def test_the_kernel_its_macros_and_its_headers_are_chosen_by_options(cli, small):
    Path("inc").mkdir()
    Path("inc/other.h").write_text("__global__ void other(int* a) {}")
    write(1, "acl/acl.h", "other.h", "PADDING = 8", "PADDING = EXTRA")
    options = "-I", "inc", "-D", "EXTRA=8", *small
    assert "other, histogram" in cli("run", "mine.asc", *options, code=1).stderr
    assert "no histogram kernel" in cli.refuses("run", "mine.asc", "--kernel", "other", *options)
    assert cli.json("run", "mine.asc", "--kernel", "histogram", *options)["passed"]
    assert "for a C++ file" in cli.refuses("run", "--case", 1, "-D", "EXTRA")


def test_a_profile_quotes_the_cpp_lines(cli, small):
    write(1)
    assert "asc_atomic_add(&row[b], 1);" in cli("profile", "mine.asc", *small).stdout


def test_warnings_are_in_the_json_and_strict_makes_them_faults(cli, small):
    write(1, "low -= 1.0f", "low -= 1.0")
    (warning,) = cli.json("run", "mine.asc", *small)["warnings"]
    assert (warning["kind"], Path(warning["file"]).name) == ("compile", "mine.asc")
    assert cli("verify", "mine.asc", *small).stderr.count("Warning") == 1
    error = cli.json("run", "mine.asc", "--strict", *small, code=1)["error"]
    assert error["line"] == warning["line"]
