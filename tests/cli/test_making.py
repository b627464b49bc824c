"""`gen-data`, `new`, and the data sets that other commands read."""

import hashlib
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from histostory.histogram.dataset import load
from histostory.histogram.generate import generate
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
        ("x.bin", lambda p: p.write_bytes(bytes(7)), "cut short"),
        ("x.bin", lambda p: p.write_bytes(bytes(6)), "--dtype"),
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


NORMAL = np.random.default_rng(0).standard_normal(1000)
LOG = "温度记录，单位：摄氏度\n" + "".join(f"{value:7.3f}\n" for value in NORMAL)


def test_raw_bfloat16_is_read(cli):
    Path("x.bin").write_bytes(bytes.fromhex("40400000c0bf"))
    cli("gen-data", "--from", "x.bin", "--dtype", "bfloat16")
    assert load(Path("data")).x.tolist() == [3, 0, -1.5]


@pytest.mark.parametrize("words", [(), ("--dtype", "float32")])
def test_text_is_told_how_to_convert_it(cli, words):
    Path("x.csv").write_text("1.5\n2.5\n")
    assert "numpy.loadtxt" in cli("gen-data", "--from", "x.csv", *words).stderr


@pytest.mark.parametrize("kind", ["int8", "uint16", "int32", "int64", "float16", "float64"])
def test_a_raw_file_is_read_as_its_dtype(cli, kind):
    np.array([3, 0, 8], kind).tofile("x.bin")
    assert not cli("gen-data", "--from", "x.bin", "--dtype", kind).stderr
    assert load(Path("data")).x.tolist() == [3, 0, 8]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.bin", np.arange(1000, dtype=np.int32).tobytes()),
        ("x.bin", np.arange(-500, 500, dtype=np.int64).tobytes()),
        ("x.bin", np.arange(1000.0).tobytes()),
        ("x.bin", NORMAL.tobytes()),
        ("x.bin", NORMAL.astype(np.float32).astype(np.float64).tobytes()),
        ("x.bin", NORMAL.astype(np.float16).tobytes()),
        ("x.bin", pickle.dumps(NORMAL)[:8000]),
        ("x.bin", LOG.encode()[:8000]),
        ("x.bin", LOG.encode("gbk")[:8000]),
        ("x.log", NORMAL.astype(np.float32).tobytes()),
        ("x_fp16.bin", NORMAL.astype(np.float32).tobytes()),
    ],
    ids=range(11),
)
def test_a_raw_file_that_is_unlikely_to_be_float32_earns_a_warning(cli, name, data):
    Path(name).write_bytes(data)
    assert "--dtype" in cli("gen-data", "--from", name, "--min", 0, "--max", 1).stderr


@pytest.mark.parametrize(
    "values", [NORMAL, NORMAL**4 * 1e-9, np.arange(1000), np.zeros(8), [7] * 9]
)
def test_a_likely_one_earns_only_a_note(cli, values):
    np.float32(values).tofile("points_f32.bin")
    said = cli("gen-data", "--from", "points_f32.bin").stderr
    assert "float32" in said
    assert "Warning" not in said


def test_replacing_a_file_keeps_its_mode(cli):
    cli("gen-data", "--size", 9)
    Path("data/input/x.bin").chmod(0o640)
    cli("gen-data", "--size", 8)
    assert Path("data/input/x.bin").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("words", [("gen-data",), ("run", "--case", 1)])
def test_an_empty_output_is_refused(cli, words):
    assert "empty" in cli(*words, "--output", "", code=2).stderr
    assert not list(Path().iterdir())


def test_sigterm_leaves_nothing_half_written(cli):
    """The command is held up between making the files and swapping them in."""
    cli("gen-data", "--size", 9)
    fcntl, before = pytest.importorskip("fcntl"), sums("data")
    fcntl.flock(folder := os.open("data", os.O_RDONLY), fcntl.LOCK_EX)
    with subprocess.Popen([sys.executable, "-m", "histostory", "gen-data"]) as process:
        while len(list(Path("data").rglob(".writing-*"))) < 4 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    os.close(folder)
    assert process.returncode == 143
    assert not list(Path("data").rglob(".writing-*"))
    assert sums("data") == before


def test_writers_at_once_leave_one_whole_data_set(cli):
    def write(seed):
        for _ in range(20):
            generate(seed=seed, size=100).save(Path("data"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(load(Path("data")).x) == 100
