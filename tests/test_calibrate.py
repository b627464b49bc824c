import runpy
from pathlib import Path

import pytest

from histostory.chips.chip import CHIP_FILE, builtin_chip, load_chip
from histostory.histogram.published import Measurement
from histostory.labs import launch, transpose


def test_the_fit_recovers_a_constant_and_writes_a_chip_file(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "calibrate.py"))
    samples = []
    for grid in 1, 500, 4000:  # on a chip whose dispatcher takes 25 ns for each block
        recording = launch.empty[grid, 32]().analysis.work
        measured = Measurement("empty", 1 + 0.025 * grid, {}, {})
        samples.append(script["Sample"]("made up", measured, recording, 64))
    fitted = script["fit"](samples, without=transpose.EXPERIMENTS[0].name)
    (path := tmp_path / "chip.toml").write_text(
        script["rewritten"](CHIP_FILE.read_text("utf-8"), fitted), "utf-8"
    )
    assert load_chip(path).dispatch_ns == pytest.approx(25, rel=0.03)
    assert load_chip(path).cores == builtin_chip().cores
