"""The model against the launches that it is fitted to. One test, since they take seconds."""

import re
from itertools import groupby, permutations
from pathlib import Path
from statistics import fmean

import pytest


def test_predictions_agree_with_the_hardware(cli, tmp_path):
    rows = cli.json("accuracy", "--plot", "accuracy.png")
    assert len(rows) == 62
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")

    def error(row):
        return abs(row["task_duration_us"] / row["measured_us"] - 1)

    assert fmean(map(error, rows)) <= 0.10
    assert max(error(row) for row in rows if row["experiment"] == "tutorial") <= 0.05
    page = (Path(__file__).parents[2] / "docs" / "timing-model.md").read_text("utf-8")
    documented = re.search(r"\| all \| 62 \| ([\d.]+) %", page)[1]
    assert 100 * fmean(map(error, rows)) == pytest.approx(float(documented), abs=0.1)
    misranked = [
        (slow["name"], fast["name"])
        for _, variants in groupby(rows, lambda row: row["experiment"])
        for slow, fast in permutations(variants, 2)
        if slow["measured_us"] > 1.15 * fast["measured_us"]
        and slow["task_duration_us"] <= fast["task_duration_us"]
    ]
    assert not misranked
