"""`gen-data`, `new`, and the data sets that other commands read."""

import hashlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from histostory.histogram.dataset import load
from histostory.histogram.target import CASE_FILES, tutorial

SCRIPT = Path(__file__).parents[2] / "scripts" / "gen_data.py"
VALUES = np.array([[3, -2], [0, 8]])


def sums(folder):
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(folder).rglob("*.bin")
    }


def test_the_command_and_the_script_write_the_vendors_files(cli):
    cli("gen-data")
    subprocess.run([sys.executable, SCRIPT, "--output", "other", "--seed", "42"], check=True)
    assert sums("data") == sums("other") == tutorial().extras["sha256"]
    assert load(Path("data")).golden[:5].tolist() == [10064, 9877, 9969, 9964, 9920]


def test_edges_has_every_edge_with_its_neighbours_and_the_special_values(cli):
    cli("gen-data", "--distribution", "edges", "--bins", 4, "--min", 0, "--max", 4, "--size", 99)
    x, edges = load(Path("data")).x, np.arange(5, dtype=np.float32)
    wanted = [*edges, *np.nextafter(edges, 9), *np.nextafter(edges, -9), np.inf, -np.inf]
    assert np.isin(wanted, x).all()
    assert np.isnan(x).any()


@pytest.mark.parametrize("kind", ["f4", "f8", "f2", "i8", ">f4", ">i2"])
def test_an_npy_file_of_any_real_type_and_shape_is_read(cli, kind):
    np.save("x.npy", np.asfortranarray(VALUES.astype(kind)))
    cli("gen-data", "--from", "x.npy", "--bins", 2)
    data = load(Path("data"))
    assert (data.x.tolist(), data.golden.tolist()) == ([3, -2, 0, 8], [2, 2])


def test_raw_values_take_their_range_from_the_finite_ones(cli):
    np.float32([1, np.nan, np.inf, 5]).tofile("x.bin")
    cli("gen-data", "--from", "x.bin")
    assert load(Path("data")).binning.ends == (1, 5)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("x.npy", lambda p: np.save(p, np.zeros(0)), "no finite value"),
        ("x.npy", lambda p: np.save(p, VALUES * 1j), "not real numbers"),
        ("x.npy", lambda p: np.save(p, np.array([{}, 1], object)), "pickled"),
        ("x.npy", lambda p: (np.save(p, VALUES), p.write_bytes(p.read_bytes()[:-5])), "cut short"),
        ("x.npy", Path.touch, "empty"),
        ("x.npz", lambda p: np.savez(p, VALUES), "zip archive"),
        ("x.bin", lambda p: p.write_bytes(pickle.dumps(VALUES)), "is a pickle"),
        ("x.bin", lambda p: p.write_bytes(pickle.dumps(VALUES, 2)), "is a pickle"),
        ("x.bin", lambda p: p.write_bytes(bytes(7)), "cut short"),
        ("x.bin", lambda p: np.savetxt(p, VALUES), "is text"),
        ("x.bin", Path.mkdir, "is a folder"),
        ("x.bin", str, "No such file"),
    ],
)
def test_an_unusable_source_is_refused_and_the_earlier_set_stays(cli, name, make, cause):
    cli("gen-data", "--size", 5)
    before = sums("data")
    make(Path(name))
    assert cause in cli.refuses("gen-data", "--from", name)
    assert sums("data") == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", 2**28 + 1], "limit of 2^28"),
        (["--size", -1], "negative"),
        (["--min", 3, "--max", 2], "greater than max"),
        (["--output", "taken/data"], "not a folder"),
    ],
)
def test_a_refusal_writes_nothing(cli, tmp_path, options, cause):
    Path("taken").touch()
    assert cause in cli.refuses("gen-data", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_widened_range_that_catches_nothing_is_pointed_out(cli):
    np.save("x.npy", [2, 3, 4])
    result = cli("gen-data", "--from", "x.npy", "--min", 0, "--max", 0)
    assert "widened" in result.stdout
    assert "no value is inside" in result.stderr


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("output/golden.bin", lambda data: data[::-1], "does not belong to its inputs"),
        ("input/x.bin", lambda data: data[:-1], "no whole number of float32"),
        ("input/x.bin", lambda data: data[:-40], "is that cut short?"),
        ("input/min.bin", lambda data: data * 2, "must hold one float32"),
        ("output/golden.bin", lambda data: b"", "is empty"),
    ],
)
def test_a_damaged_data_set_is_not_blamed_on_the_kernel(cli, file, damage, cause):
    cli("gen-data", "--size", 1000)
    (path := Path("data", file)).write_bytes(damage(path.read_bytes()))
    assert cause in cli.refuses("run", "--case", 1, "--data", "data")


def test_new_copies_a_case_and_never_overwrites(cli):
    cli("new", "mine.py", "--case", 2)
    assert "never overwrites" in cli.refuses("new", "mine.py", "--case", 0)
    assert Path("mine.py").read_bytes() == CASE_FILES[2].read_bytes()
