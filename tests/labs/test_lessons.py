"""Each lab shows what its lesson says."""

import pytest

from histostory import Device
from histostory.frontends.cpp import clang
from histostory.labs.catalogue import LABS
from histostory.labs.experiment import cpp_kernel
from histostory.labs.transpose import bank_probes


def rows_of(cli, *words):
    return {row["name"]: row for row in cli.json("lab", *words)}


def times_of(cli, *words):
    return {name: row["task_duration_us"] for name, row in rows_of(cli, *words).items()}


def test_without_a_name_they_are_listed(cli):
    assert [row["name"] for row in cli.json("lab")] == list(LABS)
    assert "did you mean `transpose`" in cli.refuses("lab", "transpos")


def test_alignment_pays_for_every_record(cli):
    times = list(times_of(cli, "alignment").values())
    assert len(times) == 14
    assert all(loose > tight for loose, tight in zip(times[::2], times[1::2]))


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="it is predicted to gain 9 %")
def test_alignment_gains_a_tenth_for_two_words(cli):
    times = list(times_of(cli, "alignment").values())
    assert times[8] > 1.1 * times[9]  # 2 × u32, which gains 22 % on the chip


def test_one_atomic_copy_per_core_wins_and_the_total_is_wrong(cli):
    rows = rows_of(cli, "atomics")
    each, once = rows["a copy per value"], rows["a copy per core"]
    assert each["aiv_mte3_time_us"] > 100 * once["aiv_mte3_time_us"]
    assert each["counts_correct"] and once["counts_correct"]
    assert not rows["the total, not the increment"]["counts_correct"]


def test_only_float_atomics_change_with_the_seed(cli):
    tree, shuffle, atomic = (row["distinct_results"] for row in cli.json("lab", "determinism"))
    assert tree == shuffle == 1 < atomic


def test_a_thread_per_row_idles_half_its_lanes(cli):
    thread, warp = (row["active_lanes"] for row in cli.json("lab", "divergence"))
    assert thread == pytest.approx(0.5, abs=0.05)
    assert warp > 0.75


def test_only_the_transpose_that_spills_on_the_chip_spills_here(cli):
    rows = rows_of(cli, "transpose")
    assert [name for name, row in rows.items() if row["stack_bytes"]] == ["tile pairs in a loop"]


def test_the_bank_rule_explains_the_probes():
    for _, measured, without, loading in bank_probes(Device()):
        cycles = loading.aiv_total_cycles - without.aiv_total_cycles
        assert cycles == pytest.approx(measured, rel=0.2)


def test_a_second_buffer_gains_little_where_the_loads_never_rest(cli):
    rows = rows_of(cli, "buffering")
    alone, small, large, double, _ = (row["task_duration_us"] for row in rows.values())
    assert alone > 10 * small > 10 * large
    assert double == pytest.approx(large, rel=0.1)
    assert rows["two buffers"]["aiv_mte2_ratio"] > 0.9 > 0.1 > rows["two buffers"]["aiv_vec_ratio"]


def test_threads_gain_from_copies_and_from_adjacent_lanes(cli):
    in_gm, simd, in_a_row, interleaved = cli.json("lab", "simd")
    assert in_gm["task_duration_us"] > 1.3 * interleaved["task_duration_us"]
    assert in_a_row["aiv_vec_time_us"] > 1.3 * interleaved["aiv_vec_time_us"]
    assert simd["aiv_vec_ratio"] > 0.5


@pytest.mark.parametrize("name", ["buffering", "simd"])
def test_a_lab_in_ascend_c_names_the_extra_that_it_needs(cli, monkeypatch, name):
    monkeypatch.setattr(clang, "find_spec", lambda name: None)
    clang.executable.cache_clear()
    cpp_kernel.cache_clear()
    assert "[cpp]" in cli.refuses("lab", name)


def test_another_chip_is_shown_no_measurements(cli):
    assert not any(row["measured_us"] for row in cli.json("lab", "launch", "--cores", 8))


def test_a_lab_refuses_the_other_chip(cli):
    assert "for the Ascend 950" in cli.refuses("lab", "launch", "--chip", "h100")
    assert "for the H100" in cli.refuses("lab", "clusters", "--chip", "ascend950")


def test_a_cluster_takes_the_queue_away_from_global_memory(cli):
    times = times_of(cli, "clusters")
    assert list(times) == ["global atomics", "a cluster of 2", "a cluster of 4"]
    assert times["a cluster of 2"] < times["global atomics"] / 2


def test_the_atomics_lab_shows_mte3_at_work_long_after_scalar(cli):
    lines = [
        line for line in cli("lab", "atomics").stdout.splitlines() if "·" in line or "██" in line
    ]
    scalar, each, _, once = (line.count("█") for line in lines)
    assert each > 5 * scalar > 5 * once > 0


@pytest.mark.parametrize(
    ("name", "words"),
    [("occupancy", "load, measured"), ("atomics", "MTE3"), ("divergence", "The divergence lab")],
)
def test_a_lab_draws_what_it_is_about(cli, tmp_path, name, words):
    cli.json("lab", name, "--plot", "lab.svg")
    assert words in (tmp_path / "lab.svg").read_text("utf-8")


@pytest.mark.long
@pytest.mark.parametrize("name", LABS)
def test_a_lab_prints_its_table(cli, name):
    assert "────" in cli("lab", name).stdout
