"""The model against the published launches. One test, since they take a minute."""

import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from statistics import fmean, median

import pytest

from histostory import Device
from histostory.labs import copies, hybrids, loops, spills, vectors
from histostory.labs.catalogue import EXPERIMENTS

PAGE = (Path(__file__).parents[2] / "docs" / "timing-model.md").read_text("utf-8")
# Faults of the model, as (slower on the chip, faster). No more may join them.
MISRANKED = {
    ("tile pairs in a loop", "a block per tile, 34 columns"),
    ("gather 16384, 20 blocks", "gather 8192, 64 blocks"),
    ("update by block", "update by grid, in a call"),
    ("update by block", "update by block, in a call"),
    ("dim 16", "dim 32"),
    ("dim 128", "dim 32"),
    ("dim 128", "dim 64"),
}
# Each of these breaks that rule, and has a test of its own that is expected to fail.
MISSED = {
    ("tile pairs in a loop", "a block per tile, copy"): "matrix_transpose_practice",
    ("gather 131072, 128 blocks", "gather 16384, 6 blocks"): "simt_grid_config_pure",
}


def error(row, key="task_duration_us"):
    return abs(row[key] / row["measured_us"] - 1)


def misranked(rows, apart):
    return {
        (slow["name"], fast["name"])
        for slow, fast in permutations(rows, 2)
        if slow["measured_us"] > apart * fast["measured_us"]
        and slow["task_duration_us"] <= fast["task_duration_us"]
        and slow["chip_id"] == fast["chip_id"]
    }


def names_in(*labs):
    return [experiment.name for lab in labs for experiment in lab.EXPERIMENTS]


@pytest.mark.parametrize("words", [[], pytest.param(["--all"], marks=pytest.mark.long)])
def test_predictions_agree_with_the_hardware(cli, tmp_path, words):
    everything = cli.json("accuracy", "--plot", "accuracy.png", *words)
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")
    rows, streams = ([r for r in everything if r["chip"] == chip] for chip in ("ascend950", "h100"))
    assert (len(rows), len(streams)) == (241 if words else 228, 21)
    by_experiment = defaultdict(list)
    for row in rows:
        by_experiment[row["experiment"]].append(row)
    assert list(by_experiment) == [each.name for each in EXPERIMENTS if words or not each.is_slow]
    fitted = {name: fmean(map(error, own)) for name, own in by_experiment.items()}
    left_out = {n: fmean(error(r, "left_out_us") for r in own) for n, own in by_experiment.items()}

    assert fmean(map(error, rows)) <= 0.10
    assert fmean(error(row, "left_out_us") for row in rows) <= 0.15
    assert fmean(left_out.values()) <= 0.15
    on_pipes = [name for name in names_in(copies, vectors, hybrids) if name in left_out]
    assert fmean(left_out[name] for name in on_pipes) <= 0.15
    assert fmean(left_out[name] for name in left_out if name not in on_pipes) <= 0.15
    assert max(fitted[name] for name in names_in(spills, loops)) <= 0.15
    for name, own in by_experiment.items():
        row = re.search(rf"\| {name} \| {len(own)} \| ([\d.]+) % \| ([\d.]+) %", PAGE)
        found = 100 * left_out[name], 100 * fitted[name]
        assert found == pytest.approx(tuple(map(float, row.groups())), abs=0.1)

    cases, grids = by_experiment["tutorial"][:4], by_experiment["tutorial"][3:]
    assert max(map(error, cases)) <= 0.05
    assert max(map(error, grids[:-1])) <= 0.05  # the last has its own test
    assert not misranked(grids, 1)

    held = (r["left_out_low_us"] <= r["measured_us"] <= r["left_out_high_us"] for r in rows)
    assert fmean(held) > 0.8
    assert median(row["task_duration_high_us"] / row["task_duration_low_us"] for row in rows) <= 1.9
    plain, atomic = (by_experiment["inplace_add_atomic"][start::2] for start in (0, 1))
    assert all(a["task_duration_us"] <= p["task_duration_us"] for a, p in zip(atomic, plain))
    for own in by_experiment.values():
        assert misranked(own, 1.15) - set(MISSED) <= MISRANKED

    assert fmean(abs(row["gb_per_s"] / row["measured_gb_per_s"] - 1) for row in streams) <= 0.15
    loads = [row for row in streams if row["name"].startswith("load")]
    assert [row["gb_per_s"] for row in loads] == sorted(row["gb_per_s"] for row in loads)
    assert loads[-1]["occupancy"] == 1 == 64 * loads[0]["occupancy"]


def repeated(experiment_name, launch_name):
    """The predicted and the measured time of one published launch."""
    (experiment,) = (each for each in EXPERIMENTS if each.name == experiment_name)
    (launch,) = (each for each in experiment.publication.launches if each.name == launch_name)
    profile = experiment.launch(launch.setup, experiment.bench(Device, launch.setup))
    return profile.task_duration_us, launch.time_us


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="it is 12.2 % too fast")
def test_the_tutorials_grid_of_64_is_within_12_percent():
    predicted, measured = repeated("tutorial", "3_advanced_tuning, grid 64")
    assert abs(predicted / measured - 1) <= 0.12


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the model ranks them wrongly")
@pytest.mark.parametrize("pair", MISSED)
def test_the_slower_of_two_launches_is_predicted_slower(pair):
    slow, fast = (repeated(MISSED[pair], name)[0] for name in pair)
    assert slow > fast


@pytest.mark.xfail(strict=True, reason="a plain launch is priced like a call of threads")
def test_a_plain_launch_of_four_elements_is_slower_than_a_call():
    experiment = spills.EXPERIMENTS[2]
    plain, in_a_call = (
        experiment.launch(each.setup, experiment.bench(Device)).task_duration_us
        for each in experiment.publication.launches[4:6]
    )
    assert plain > in_a_call
