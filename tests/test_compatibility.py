"""What each released version offered and wrote keeps working.

Each folder of released/ was made by the version that names it. Never edit those files: a later
release adds a folder of its own.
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

from histostory import Device, Operator
from histostory.cli import main

RELEASED = Path(__file__).with_name("released")
VERSIONS = sorted(each.name for each in RELEASED.iterdir() if each.is_dir())
# Also by 0.1.0: its functions' parameters, and a kernel that uses the whole language.
MORE = RELEASED / "0.1.0" / "more"
DATA = "--data", "0.1.0/data"
KERNELS = {
    "0.1.0": ["0.1.0/mine0.py", "0.1.0/mine3.py"],
    "0.2.0": ["0.2.0/mine0.asc", "0.2.0/mine3.asc"],
}
# How to make each command print its JSON.
ARGUMENTS = {
    "run": ["--case", 3],  # only the tutorial's own data has `published` figures
    "verify": ["--case", 3, *DATA],
    "compare": DATA,
    "profile": ["--case", 3, *DATA],
    "sweep": ["--case", 3, "--grid", "4,8", "--block", 512, *DATA],
    "lab": ["divergence"],
    "occupancy": ["--threads", 256, "--registers", 32, "--cluster", 2],
}


def read_json(path):
    return json.loads(path.read_text("utf-8"))


SURFACES = [read_json(RELEASED / version / "surface.json") for version in VERSIONS]
MORE_SURFACE = read_json(MORE / "surface.json")


def promised(kind):
    """From entries such as "run options": all the names that any version gave each subject."""
    names = {}
    for surface in SURFACES:
        for entry, listed in surface.items():
            subject, _, own_kind = entry.partition(" ")
            if own_kind == kind:
                names.setdefault(subject, set()).update(listed)
    return names


@pytest.fixture
def files(cli, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def more(cli, tmp_path):
    shutil.copytree(MORE, tmp_path, dirs_exist_ok=True)


def test_every_entry_of_every_version_is_tested_here():
    assert VERSIONS == list(KERNELS)
    kinds = {entry.partition(" ")[2] for surface in SURFACES for entry in surface}
    assert kinds == {"", "attributes", "options", "keys"}
    assert set(promised("attributes")) == {"Operator", "Profile"}


@pytest.mark.parametrize("module", promised(""))
def test_every_name_is_still_exported(module):
    names = {}
    exec(f"from {module} import *", names)
    assert promised("")[module] | set(MORE_SURFACE["names"].get(module, ())) <= names.keys()


@pytest.mark.parametrize("name", MORE_SURFACE["parameters"])
def test_every_parameter_keeps_its_name_and_place_and_new_ones_are_optional(name):
    module, _, function = name.rpartition(".")
    parameters = inspect.signature(getattr(import_module(module), function)).parameters
    old = MORE_SURFACE["parameters"][name]
    assert list(parameters)[: len(old)] == old
    assert all(p.default is not p.empty for p in list(parameters.values())[len(old) :])


@pytest.mark.parametrize("command", promised("options"))
def test_every_option_is_still_taken(command):
    options = {option for each in main.commands[command].params for option in each.opts}
    old = promised("options")[command] | set(MORE_SURFACE["options"][command])
    assert old <= options | {"--help"}


def first_keys(printed):
    return set(printed[0] if isinstance(printed, list) else printed)


@pytest.mark.parametrize("command", promised("keys"))
def test_every_json_key_is_still_written(cli, files, command):
    assert promised("keys")[command] <= first_keys(cli.json(command, *ARGUMENTS[command]))


@pytest.mark.parametrize("line", MORE_SURFACE["keys"])
def test_every_json_key_is_still_written_for_the_same_words(cli, more, line):
    assert set(MORE_SURFACE["keys"][line]) <= first_keys(cli.json(*line.split()))


def test_a_profile_and_an_operator_keep_their_attributes():
    profile = simt("a[t] = 1")[1, 32](ints(32))
    assert all(getattr(profile, name) is not None for name in MORE_SURFACE["profile"])
    assert all(hasattr(profile, name) for name in promised("attributes")["Profile"])
    assert all(callable(getattr(Operator, name)) for name in promised("attributes")["Operator"])


def test_the_data_set_is_read_and_written_as_before(cli, more, tmp_path):
    assert cli.json("run", "tuned.py", "--data", "data", "--output", "y.bin")["passed"]
    assert (tmp_path / "y.bin").read_bytes() == (MORE / "data/output/golden.bin").read_bytes()
    options = "--size 501 --bins 9 --min -1 --max 3 --distribution normal --seed 7"
    cli("gen-data", "--output", "again", *options.split())
    for path in (MORE / "data").rglob("*.bin"):
        again = tmp_path / "again" / path.relative_to(MORE / "data")
        assert again.read_bytes() == path.read_bytes()


def test_the_kernel_files_still_verify(cli, files):
    kernels = "0.1.0/more/serial.py", "0.1.0/more/tuned.py"
    assert all(row["passed"] for row in cli.json("verify", *kernels, "--data", "0.1.0/more/data"))
    for own in KERNELS.values():
        assert {row["passed"] for row in cli.json("verify", *own, *DATA)} == {True}


def test_the_language_means_what_it_did():
    assert runpy.run_path(str(MORE / "language.py"))["run"]() == MORE_SURFACE["language"]


def test_the_operator_file_still_verifies_and_exports_the_same_data(cli, files, tmp_path):
    assert [row["passed"] for row in cli.json("verify", "0.2.0/op.py")] == [True] * 3
    cli("gen-data", "--operator", "0.2.0/op.py", "--output", "again")
    old = tmp_path / "0.2.0/operator_data"
    assert read_json(tmp_path / "again/operator.json") == read_json(old / "operator.json")
    for path in "input/x.bin", "input/y.bin", "output/golden_y.bin":
        assert (tmp_path / "again" / path).read_bytes() == (old / path).read_bytes()
    shutil.copy(old / "output/golden_y.bin", old / "output/y.bin")
    cli("verify", "0.2.0/op.py", "--actual", old / "output")


BASELINES = {
    "0.1.0/more/baseline.json": [
        *("0.1.0/more/serial.py", "0.1.0/more/tuned.py"),
        *("--data", "0.1.0/more/data"),
    ],
    "0.1.0/baseline.json": [*KERNELS["0.1.0"], *DATA],
    "0.2.0/baseline.json": [*KERNELS["0.2.0"], *DATA],
    "0.2.0/operator_baseline.json": ["0.2.0/op.py"],
}


@pytest.mark.parametrize("baseline", BASELINES)
def test_a_baseline_is_still_compared_row_by_row(cli, files, tmp_path, baseline):
    words = "compare", *BASELINES[baseline], "--baseline", baseline
    # The model has been refitted since, which doubles some of these short launches.
    assert "No kernel is more than 150%" in cli(*words, "--tolerance", 150).stdout
    (tmp_path / "slow.toml").write_text("clock_mhz = 100")
    complaints = cli(*words, "--chip", "slow.toml", code=1).stderr
    for row in read_json(RELEASED / baseline):
        assert f"Regression: {row['name']} is predicted" in complaints


RETIRED_SINCE_0_1 = "branch_cycles miss_slots write_back_share scalar_access_cycles"
RETIRED_KEYS = {
    "0.1.0/chip.toml": RETIRED_SINCE_0_1,
    "0.1.0/more/chip.toml": RETIRED_SINCE_0_1,
    "0.2.0/chip.toml": "split_instructions first_touch_ns scalar_access_cycles",
}


@pytest.mark.parametrize("file", RETIRED_KEYS)
def test_a_chip_file_opens_whole_and_warns_of_its_retired_keys(files, tmp_path, capsys, file):
    chip = Device(chip=tmp_path / file).chip
    keys = tomli.loads((RELEASED / file).read_text("utf-8"))
    warning = capsys.readouterr().err
    for name in RETIRED_KEYS[file].split():
        assert f"`{name}`" in warning
        del keys[name]
    assert {name: getattr(chip, name) for name in keys} == keys


def test_a_chip_file_still_builds_on_the_h100():
    chip = Device(chip=RELEASED / "0.2.0/h100.toml").chip
    assert (chip.architecture.name, chip.cores, chip.gm_gb_per_s) == ("H100", 114, 2000)
