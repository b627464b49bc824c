import runpy
from pathlib import Path

import pytest

from histostory.chips.chip import CHIP_FILE, PLAUSIBLE, builtin_chip, load_chip
from histostory.histogram.published import Measurement
from histostory.labs import launch
from histostory.labs.accuracy import Sample, folds
from histostory.labs.catalogue import EXPERIMENTS


@pytest.mark.long
def test_the_fit_recovers_a_constant_and_writes_a_chip_file(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "calibrate.py"))
    samples = []
    for grid in 1, 500, 4000:  # on a chip whose dispatcher takes 25 ns for each block
        recording = launch.empty[grid, 32]().analysis.work
        measured = Measurement("empty", 1 + 0.025 * grid, {}, {})
        samples.append(Sample("made up", measured, recording, 4096))
    samples += [Sample("left out", Measurement("empty", 50, {}, {}), recording, 4096)] * 9
    evidence = script["Evidence"](samples, [])
    whole = script["fit"](evidence)
    slopes = evidence.slopes(whole, 0.1)
    fitted = script["rounded"](script["fit_without"](evidence, whole, slopes, "left out"))
    assert script["rounded"](whole)["dispatch_ns"] < 20
    (path := tmp_path / "chip.toml").write_text(
        script["rewritten"](CHIP_FILE.read_text("utf-8"), fitted), "utf-8"
    )
    assert load_chip(path).dispatch_ns == pytest.approx(25, rel=0.03)
    assert load_chip(path).cores == builtin_chip().cores


def test_every_experiment_has_been_left_out_of_a_fit_of_every_constant():
    assert list(folds()) == [experiment.name for experiment in EXPERIMENTS]
    assert all(own.keys() >= PLAUSIBLE.keys() for own in folds().values())
