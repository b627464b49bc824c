"""The model against the published launches. One test, since they take many seconds."""

import re
from collections import defaultdict
from itertools import groupby, permutations
from pathlib import Path
from statistics import fmean, median

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "timing-model.md").read_text("utf-8")


def error(row, key="task_duration_us"):
    return abs(row[key] / row["measured_us"] - 1)


def test_predictions_agree_with_the_hardware(cli, tmp_path):
    everything = cli.json("accuracy", "--plot", "accuracy.png")
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")
    rows, streams = ([r for r in everything if r["chip"] == chip] for chip in ("ascend950", "h100"))
    assert (len(rows), len(streams)) == (135, 21)
    by_experiment = defaultdict(list)
    for row in rows:
        by_experiment[row["experiment"]].append(row)

    assert fmean(map(error, rows)) <= 0.10
    assert max(map(error, by_experiment["tutorial"])) <= 0.05
    left_out = {n: fmean(error(r, "left_out_us") for r in own) for n, own in by_experiment.items()}
    assert fmean(error(row, "left_out_us") for row in rows) <= 0.15
    for name, own in by_experiment.items():
        documented = re.search(
            rf"\| {name} \| {len(own)} \| ([\d.]+) % \| ([\d.]+) %", PAGE
        ).groups()
        found = 100 * left_out[name], 100 * fmean(map(error, own))
        assert found == pytest.approx(tuple(map(float, documented)), abs=0.1)

    assert (
        fmean(r["left_out_low_us"] <= r["measured_us"] <= r["left_out_high_us"] for r in rows) > 0.8
    )
    assert median(row["task_duration_high_us"] / row["task_duration_low_us"] for row in rows) <= 1.9
    plain, atomic = (by_experiment["inplace_add_atomic"][start::2] for start in (0, 1))
    assert all(a["task_duration_us"] <= p["task_duration_us"] for a, p in zip(atomic, plain))
    misranked = [
        (slow["name"], fast["name"])
        for _, variants in groupby(rows, lambda row: row["experiment"])
        for slow, fast in permutations(variants, 2)
        if slow["measured_us"] > 1.15 * fast["measured_us"]
        and slow["task_duration_us"] <= fast["task_duration_us"]
        and slow["chip_id"] == fast["chip_id"]
    ]
    assert misranked == [  # known faults of the model, and no more may join them
        ("tile pairs in a loop", "a block per tile, 34 columns"),
        ("gather 16384, 20 blocks", "gather 8192, 64 blocks"),
        ("gather 131072, 128 blocks", "gather 16384, 6 blocks"),
    ]

    assert fmean(abs(row["gb_per_s"] / row["measured_gb_per_s"] - 1) for row in streams) <= 0.15
    loads = [row for row in streams if row["name"].startswith("load")]
    assert [row["gb_per_s"] for row in loads] == sorted(row["gb_per_s"] for row in loads)
    assert loads[-1]["occupancy"] == 1 == 64 * loads[0]["occupancy"]
