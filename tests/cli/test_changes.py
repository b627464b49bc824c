"""A baseline's report names the kernel and the line that got worse, and the counter."""

import csv
import io
import json
from pathlib import Path

import pytest
from conftest import Commands

from histostory.harness.breakdown import Breakdown, KernelCost, LineCost
from histostory.harness.changes import changes

THREADS = """\
import numpy as np
from histostory import Operator, asc, load

N = 16384

@asc.kernel
def gather(x, a):
    for i in range(asc.threadIdx.x, N, 256):
        value = x[i]
        a[i] = value + 1

@asc.kernel
def stage(a, b):
    tile = asc.ubuf(256 * 32, asc.float32)
    slot = asc.threadIdx.x
    for i in range(asc.threadIdx.x, N, 256):
        value = a[i]
        tile[slot] = value
        b[i] = value

@asc.kernel
def total(b, sums):
    own = 0.0
    for i in range(asc.threadIdx.x, N, 256):
        own += b[i]
    sums[asc.threadIdx.x] = own

@asc.kernel
def finish(c, y):
    for i in range(asc.threadIdx.x, N, 256):
        y[i] = c[i] - 1

def five(x, y):
    a, b, c = np.zeros((3, N), np.float32)
    gather[1, 256](x, a)
    stage[1, 256](a, b)
    total[1, 256](b, np.zeros(257, np.float32))
    load("tiles.asc")[1](b, c, N)
    finish[1, 256](c, y)

def arguments(rng, size):
    return {"x": np.ones(32 * size, np.float32), "y": np.empty(size, np.float32)}

op = Operator(five, arguments, lambda x, y: {"y": x[:N]}, sizes=[N])
"""
TILES = """\
#include "kernel_operator.h"
using namespace AscendC;
constexpr int TILE = 2048;
constexpr int BUFFERS = 2;
__global__ __vector__ void tiles(__gm__ float* x, __gm__ float* y, int n) {
    TPipe pipe;
    TQue<TPosition::VECIN, 1> inward;
    TQue<TPosition::VECOUT, 1> outward;
    pipe.InitBuffer(inward, BUFFERS, TILE * 4);
    pipe.InitBuffer(outward, 2, TILE * 4);
    GlobalTensor<float> source, target;
    source.SetGlobalBuffer(x);
    target.SetGlobalBuffer(y);
    for (int first = 0; first < n; first += TILE) {
        LocalTensor<float> in = inward.AllocTensor<float>();
        DataCopy(in, source[first], TILE);
        inward.EnQue(in);
        in = inward.DeQue<float>();
        LocalTensor<float> out = outward.AllocTensor<float>();
        for (int k = 0; k < 4; k++) Muls(out, in, 1.0f, TILE);
        outward.EnQue(out);
        inward.FreeTensor(in);
        out = outward.DeQue<float>();
        DataCopy(target[first], out, TILE);
        outward.FreeTensor(out);
    }
}
"""
UNCOALESCED = "x[i]", "x[i * 32 | 0]"


def write(folder, old="", new="", above=0):
    assert old in THREADS + TILES
    (folder / "op.py").write_text("\n" * above + THREADS.replace(old, new, 1))
    (folder / "tiles.asc").write_text("\n" * above + TILES.replace(old, new, 1))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """From another checkout."""
    write(folder := tmp_path_factory.mktemp("before"))
    (folder / "old.json").write_text(json.dumps(Commands().json("compare", folder / "op.py")))
    return folder / "old.json"


@pytest.mark.parametrize(
    ("old", "new", "kernel", "source", "counter"),
    [
        (*UNCOALESCED, "gather", "value = x[", "sectors per request 1 to 32"),
        ("slot = asc.threadIdx.x", "slot = asc.threadIdx.x * 32", "stage", "tile[slot]", "bank"),
        ("own += b[i]", "asc.atomic_add(sums[256], b[i])", "total", "atomic_add", "atomic lanes"),
        ("TILE = 2048", "TILE = 128", "tiles", "DataCopy(", "bytes per copy 8,192 to 512"),
        ("BUFFERS = 2", "BUFFERS = 1", "tiles", "DataCopy(in", "one buffer"),
    ],
)
def test_the_first_change_is_the_line_that_was_made_worse(
    cli, recorded, old, new, kernel, source, counter
):
    write(Path(), old, new, above=3)
    (row,) = cli.json("compare", "op.py", "--baseline", recorded, "--tolerance", 0.1, code=1)
    first = row["changes"][0]
    assert {each["name"] for each in row["changes"]} == {kernel}
    assert source in Path(first["file"]).read_text().split("\n")[first["line"] - 1]
    assert first["after_us"] > first["before_us"]
    assert counter in first["reason"]


def test_moving_the_lines_and_the_checkout_is_no_change(cli, recorded):
    write(Path(), above=7)
    (row,) = cli.json("compare", "op.py", "--baseline", recorded)
    assert (row["changes"], row["change_percent"], row["regressed"]) == ([], 0, False)
    assert str(recorded.parent) not in json.dumps(json.loads(recorded.read_text())[0]["breakdown"])


def test_the_table_names_the_launch_and_an_edit_that_has_no_time(cli, recorded):
    write(Path(), "TILE = 2048", "TILE = 128", above=1)
    text = " ".join(cli("compare", "op.py", "--baseline", recorded, code=1).stdout.split())
    for words in "regressed", "tiles 4 ", "tiles.asc:17", "tiles.asc:4: constexpr int TILE = 128;":
        assert words in text


def test_markdown_and_csv_keep_the_source_as_text(cli, recorded):
    write(Path(), UNCOALESCED[0], UNCOALESCED[1] + "  # @all `#1` <b>")
    words = "compare", "op.py", "--baseline", recorded, "--format"
    quoted = r"| `` op.py:9: value = x[i * 32 \| 0] # @all `#1` <b> `` |"
    assert quoted in cli(*words, "markdown", code=1).stdout
    (row,) = csv.DictReader(io.StringIO(cli(*words, "csv", code=1).stdout))
    assert row["changes"].startswith("gather op.py:9: ")
    assert row["regressed"] == "true"


def test_a_gain_is_mentioned_and_explained(cli):
    write(Path(), *UNCOALESCED)
    Path("old.json").write_text(cli("compare", "op.py", "--format", "json").stdout)
    write(Path())
    text = cli("compare", "op.py", "--baseline", "old.json", "--format", "markdown").stdout
    for words in "Gain: op is predicted", "Record the baseline again", "request 32 to 1":
        assert words in text


def test_a_baseline_without_a_breakdown_has_no_changes(cli, recorded):
    (old,) = json.loads(recorded.read_text())
    del old["breakdown"], old["parts"]
    Path("old.json").write_text(json.dumps([old]))
    write(Path(), *UNCOALESCED)
    (row,) = cli.json("compare", "op.py", "--baseline", "old.json", code=1)
    assert (row["regressed"], row["changes"]) == (True, [])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"kernels": [', '"kernels": [1, '),
        ('"time_us": ', '"time_us": NaN, "other": '),
        ('"launches": [1]', '"launches": []'),
        ('"blocks": 1', '"blocks": "1"'),
        ('"sources": ', '"sources": 1, "other": '),
    ],
)
def test_a_damaged_breakdown_is_refused(cli, recorded, old, new):
    Path("old.json").write_text(recorded.read_text().replace(old, new, 1))
    write(Path())
    assert "`breakdown` is damaged" in cli.refuses("compare", "op.py", "--baseline", "old.json")


def breakdown(name, file, times):
    lines = [LineCost(file, n, *each, {}, []) for n, each in enumerate(times.items(), 1)]
    return Breakdown([KernelCost(name, [1], [sum(times.values())], {}, lines)], {})


def test_lines_are_followed_through_a_rename_a_move_and_an_edit():
    before = breakdown("a", "a.py", {"u = p[i]": 1, "v = q[j]": 2, "sync()": 3, "out[i] = u": 4})
    after = breakdown("b", "b.py", {"v = q[j]": 2, "u = p[i]": 1, "out[2*i] = u": 9, "z += 1": 2})
    moved = changes(before, after, True)
    found = [(each.where.text, each.before_us, each.after_us) for each in moved.lines]
    assert found == [("out[2*i] = u", 4, 9), ("sync()", 3, 0), ("z += 1", 0, 2)]
    assert [(each.name, each.reason) for each in moved.kernels] == [("b", "was a")]
