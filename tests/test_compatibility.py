"""What version 0.1.0 offered and wrote keeps working. That version made everything in released/.

Never edit those files: a later release adds a folder of its own.
"""

import inspect
import json
import runpy
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import tomli
from support import ints, simt

from histostory import Device
from histostory.cli import main

RELEASED = Path(__file__).with_name("released")
SURFACE = json.loads((RELEASED / "surface.json").read_text("utf-8"))


@pytest.fixture
def files(cli, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("module", SURFACE["names"])
def test_every_name_is_still_exported(module):
    names = {}
    exec(f"from {module} import *", names)
    assert set(SURFACE["names"][module]) <= names.keys()


@pytest.mark.parametrize("name", SURFACE["parameters"])
def test_every_parameter_keeps_its_name_and_place_and_new_ones_are_optional(name):
    module, _, function = name.rpartition(".")
    parameters = inspect.signature(getattr(import_module(module), function)).parameters
    old = SURFACE["parameters"][name]
    assert list(parameters)[: len(old)] == old
    assert all(p.default is not p.empty for p in list(parameters.values())[len(old) :])


@pytest.mark.parametrize("command", SURFACE["options"])
def test_every_option_is_still_taken(command):
    options = {option for each in main.commands[command].params for option in each.opts}
    assert set(SURFACE["options"][command]) <= options


@pytest.mark.parametrize("line", SURFACE["keys"])
def test_every_json_key_is_still_written(cli, files, line):
    printed = cli.json(*line.split())
    assert set(SURFACE["keys"][line]) <= set(printed[0] if isinstance(printed, list) else printed)


def test_a_profile_keeps_its_attributes():
    profile = simt("a[t] = 1")[1, 32](ints(32))
    assert all(getattr(profile, name) is not None for name in SURFACE["profile"])


def test_the_data_set_is_read_and_written_as_before(cli, files, tmp_path):
    assert cli.json("run", "tuned.py", "--data", "data", "--output", "y.bin")["passed"]
    assert (tmp_path / "y.bin").read_bytes() == (RELEASED / "data/output/golden.bin").read_bytes()
    options = "--size 501 --bins 9 --min -1 --max 3 --distribution normal --seed 7"
    cli("gen-data", "--output", "again", *options.split())
    for path in (RELEASED / "data").rglob("*.bin"):
        again = tmp_path / "again" / path.relative_to(RELEASED / "data")
        assert again.read_bytes() == path.read_bytes()


def test_the_kernel_files_still_verify(cli, files):
    assert all(
        row["passed"] for row in cli.json("verify", "serial.py", "tuned.py", "--data", "data")
    )


def test_the_language_means_what_it_did():
    assert runpy.run_path(str(RELEASED / "language.py"))["run"]() == SURFACE["language"]


def test_the_baseline_is_still_compared_row_by_row(cli, files, tmp_path):
    words = "compare", "serial.py", "tuned.py", "--data", "data", "--baseline", "baseline.json"
    # The model has been refitted since, which doubles some of these short launches.
    assert "No kernel is more than 150%" in cli(*words, "--tolerance", 150).stdout
    (tmp_path / "slow.toml").write_text("clock_mhz = 100")
    complaints = cli(*words, "--chip", "slow.toml", code=1).stderr
    for row in json.loads((RELEASED / "baseline.json").read_text("utf-8")):
        assert f"Regression: {row['name']} is predicted" in complaints


def test_the_chip_file_opens_whole_and_warns_of_its_retired_keys(files, tmp_path, capsys):
    chip = Device(chip=tmp_path / "chip.toml").chip
    keys, warning = (
        tomli.loads((RELEASED / "chip.toml").read_text("utf-8")),
        capsys.readouterr().err,
    )
    for name in "branch_cycles", "miss_slots", "write_back_share", "scalar_access_cycles":
        assert f"`{name}`" in warning
        del keys[name]
    assert {name: getattr(chip, name) for name in keys} == keys
