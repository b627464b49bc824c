"""The examples are right, tuning helps, and bugs planted in them lead to their lines."""

import runpy
import shutil
from pathlib import Path

import pytest

from histostory import Device
from histostory.harness.target import check

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["softmax", "rmsnorm", "embedding", "compaction", "sum_by_key"])
def test_an_example_passes_strictly_and_tuning_helps(cli, name):
    rows = cli.json("verify", EXAMPLES / f"{name}.py", "--strict")
    times = {row["name"]: row["task_duration_us"] for row in reversed(rows)}
    tuned = [name for name in times if name.endswith("tuned")]
    assert tuned
    assert all(times[name] < times[name.replace("tuned", "plain")] for name in tuned)


def test_only_sort_and_reduce_gives_the_same_bits_in_any_order():
    names = runpy.run_path(EXAMPLES / "sum_by_key.py")

    def outcomes(operator):
        target = operator.target()
        runs = (check(target, target.problem, Device(seed=seed))[1] for seed in range(2))
        return {run.arguments["sums"].tobytes() for run in runs}

    assert len(outcomes(names["plain"])) == 2
    assert len(outcomes(names["deterministic"])) == 1


PLANTED = [
    ("embedding.asc", "gather_tuned", "width % 2 == 0", "true", "bounds", "to[c] = from[c]"),
    (
        "rmsnorm.asc",
        "tuned",
        "columns % N == 0",
        "rows < 2 || columns % N == 0",
        "result",
        "no thread",
    ),
    ("compaction.py", "tuned", "(n + BLOCKS - 1) // BLOCKS", "n // BLOCKS", "result", "no thread"),
    ("softmax.asc", "tuned", "sum = 0.0f", "sum = 1.0f", "result", "out[c] = expf"),
    (
        "sum_by_key.py",
        "tuned",
        "own[key] = 0.0",
        "own[key] = 1.0",
        "result",
        "too large by about 56",
    ),
    ("embedding.asc", "scatter_tuned", "&row[c]", "(float*)&grad[c] + (row - row)", "race", "grad"),
    (
        "compaction.py",
        "plain",
        "= value\n",
        "= value\n            x[i] = 0\n",
        "result",
        "x[i] = 0",
    ),
    ("softmax.asc", "tuned", "asc_reduce_max(top)", "0.0f", "result", "sum += expf"),
    ("rmsnorm.asc", "plain", " + epsilon", "", "result", "float scale = rsqrtf"),
]


@pytest.mark.parametrize(("file", "name", "old", "new", "kind", "words"), PLANTED)
def test_a_planted_bug_leads_to_its_line(cli, file, name, old, new, kind, words):
    shutil.copytree(EXAMPLES, "examples")
    text = (path := Path("examples", file)).read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
    stderr = cli("verify", f"{path.with_suffix('.py')}::{name}", code=1).stderr
    assert f"[{name}] {kind}: " in stderr
    assert words in stderr
