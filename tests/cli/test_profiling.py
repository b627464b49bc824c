"""What `profile` says of a kernel's bound and its traffic, and the timeline that it saves."""

import json
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from one_core import on_a_core
from support import ints, serial, simt

from histostory import Device, explain
from histostory.timing.copy_lines import copy_lines
from histostory.timing.profile import sum_launches

PIPES = ["scalar", "vector", "mte2", "mte3"]  # by their `tid` in a trace
COPIES = """
for (int k = 1; k <= 3; k++) DataCopy(u[256 * k], gx, 64 * k);
DataCopy(u, gx, DataCopyParams(4, 2, 6, 0));
WAIT(MTE2_MTE3);
if (block == 1) DataCopy(gy, u, 8);
"""
SCRIPT = """
import os, sys
import numpy as np
from histostory import aicore, asc, load

@asc.kernel
def fill(a):
    a[asc.threadIdx.x] = 1

@aicore.kernel
def fetch(a):
    queue = aicore.Queue(np.int32, 32)
    aicore.data_copy_pad(queue.alloc(), a, 32)

a = np.zeros(32, np.int32)
fill[1, 32](a)
fetch[1](a)
load("clear.asc")[1](a)
os.chdir("..")
fill[1, int(sys.argv[1])](a)
"""
CLEAR = """#include "kernel_operator.h"
using namespace AscendC;
__global__ __vector__ void clear(__gm__ int* a) {
    LocalTensor<int> u(TPosition::VECOUT, 0, 32);
    GlobalTensor<int> to;
    to.SetGlobalBuffer(a);
    Duplicate(u, 0, 32);
    SetFlag<HardEvent::V_MTE3>(0);
    WaitFlag<HardEvent::V_MTE3>(0);
    DataCopy(to, u, 32);
}
"""


def events_in(path):
    return json.loads(Path(path).read_text())["traceEvents"]


def copying():
    return on_a_core(COPIES)[2](ints(1024), ints(8))


@pytest.mark.parametrize("chip", [(), ("--chip", "h100")], ids=["ascend", "h100"])
def test_profile_run_and_compare_name_one_bound(cli, small, chip):
    case = "--case", 3, *small, *chip
    row = cli.json("profile", *case)
    words = row["limited_by"] if chip else f"{row['bound']}: {row['limited_by']}"
    assert f"bound by {words}" in " ".join(cli("profile", *case).stdout.split())
    assert re.search(f"(Main bound|Bound by) +{words}", cli("run", *case).stdout)
    table = cli("compare", *small, *chip, "--format", "markdown").stdout
    assert re.search(rf"\| 3_advanced_tuning \|.*\| {words} \|", table)


def test_a_pipe_that_is_its_own_limit_is_named_once():
    profile = copying()
    assert profile.bound_in_words == profile.bound == profile.limited_by.lower()


def test_the_copies_are_listed_by_line():
    profile = copying()
    lines = copy_lines(profile.analysis.work.record, profile.timeline)
    assert [line[1:6] for line in lines] == [
        ("mte2", 6, 2 * 1536, (256, 768), (1, 1)),
        ("mte2", 2, 2 * 256, (256, 256), (4, 4)),
        ("mte3", 1, 32, (32, 32), (1, 1)),
    ]
    loads = [span for span in profile.timeline if span.line == lines[0].where.line]
    loads = [span for span in loads if span.pipe == "mte2"]
    time_ns = 1000 * (loads[-1].end_us - loads[0].start_us)
    assert 0.999 * 1536 / time_ns <= lines[0].gb_per_s < 3 * 1536 / time_ns
    assert lines[2].gb_per_s is None  # block 0 does not make it


def test_the_explanation_shows_the_copies_and_the_bandwidth(capsys):
    profile = copying()
    explain(profile)
    text = " ".join(capsys.readouterr().out.split())
    assert re.search(r"\d+ mte2 6 256-768 1 3,072 [\d.]+ \d+ mte2 2 256 4 512 [\d.]+ ", text)
    assert "mte3 1 32 1 32 - " in text
    rate = (3584 + 32) / profile.task_duration_us / 1000
    assert f"GM: 3,584 B read and 32 B written, {rate:.1f} GB/s" in text


@pytest.mark.parametrize(
    ("body", "read", "written"),
    [
        ("y[block * 64] = x[0] + x[1];", 2 * 8, 2 * 4),
        ("asc_vf_call<spread>(dim3(32), y + block * 64, x);", 2 * 128, 2 * 128),
        ("DataCopyPad(u, gx, {3, 12, 4, 0, 0}, DataCopyPadExtParams<int>{});", 2 * 36, 0),
    ],
    ids=["scalar", "threads", "padded rows"],
)
def test_the_bytes_are_those_that_the_kernel_asks_for(body, read, written):
    profile = on_a_core(body)[2](ints(128), ints(128))
    assert (profile.gm_read_bytes, profile.gm_write_bytes) == (read, written)


@pytest.mark.parametrize("chip", [None, "h100"])
def test_the_bytes_of_python_kernels_and_of_several_launches(chip):
    threads = simt("if t < 10: b[g] = a[0] + a[g]", "a, b")[2, 32, Device(chip=chip)]
    first = threads(ints(64), ints(64))
    second = serial("aicore.data_copy_pad(aicore.Queue(np.int32, 8).alloc(), a, 5)")[3](ints(8))
    figures = [
        (p.gm_read_bytes, p.gm_write_bytes) for p in (first, second, sum_launches([first, second]))
    ]
    assert figures == [(160, 80), (60, 0), (220, 80)]


def test_the_timeline_of_several_launches_has_one_after_another():
    first, second = simt("a[t] = 1")[1, 32](np.zeros(32, np.int32)), copying()
    spans, count = sum_launches([first, second]).timeline, len(first.timeline)
    assert spans[0]._fields == ("pipe", "name", "file", "line", "start_us", "end_us")
    assert spans[:count] == first.timeline
    later = [each.start_us - first.task_duration_us for each in spans[count:]]
    assert later == pytest.approx([each.start_us for each in second.timeline])
    assert all(a.start_us <= b.start_us <= b.end_us for a, b in pairwise(spans))


@pytest.mark.parametrize(("case", "pipes"), [(0, set(PIPES)), (3, {"scalar", "vector"})])
def test_a_trace_has_a_track_for_each_pipe(cli, small, case, pipes):
    row = cli.json("profile", "--case", case, *small, "--trace", "new/trace.json")
    events = events_in("new/trace.json")
    assert "timeline" not in row
    assert {each["cat"] for each in events} == pipes
    for each in events:
        assert (each["ph"], PIPES[each["tid"]]) == ("X", each["cat"])
        assert 0 <= each["ts"] <= each["ts"] + each["dur"] <= row["task_duration_us"]
        assert Path(each["args"]["file"]).is_file()


@pytest.mark.parametrize(("threads", "code", "launches"), [(32, 0, 4), (64, 1, 3)])
def test_a_script_s_trace_has_every_launch_that_ended(cli, threads, code, launches):
    Path("s.py").write_text(SCRIPT)
    Path("clear.asc").write_text(CLEAR)
    rows = cli.json("profile", "--script", "s.py", "--trace", "t.json", threads, code=code)
    events = [each for each in events_in("t.json") if each["cat"] != "scalar"]
    places = [(each["cat"], Path(each["args"]["file"]).name) for each in events]
    expected = [
        ("vector", "s.py"),
        ("mte2", "s.py"),
        ("vector", "clear.asc"),
        ("mte3", "clear.asc"),
    ]
    assert places == [*expected, ("vector", "s.py")][: launches + 1]
    assert [each["args"]["line"] for each in events[1:4]] == [13, 7, 10]
    starts = np.cumsum([0, *(row["task_duration_us"] for row in rows[:launches])])
    owners = np.searchsorted(starts, [each["ts"] for each in events], "right") - 1
    assert owners.tolist() == [0, 1, 2, 2, 3][: launches + 1]


@pytest.mark.parametrize("target", [("--case", 3), ("--script", "s.py")])
@pytest.mark.parametrize(
    ("path", "reason"),
    [(".", "is a folder"), ("s.py/t.json", "is not a folder"), ("s.py", "would overwrite")],
)
def test_a_bad_path_for_the_trace_is_refused_before_anything_runs(cli, target, path, reason):
    script = "open('ran', 'w')"
    Path("s.py").write_text(script)
    assert reason in cli.refuses("profile", *target, "--trace", path)
    assert Path("s.py").read_text() == script
    assert not Path("ran").exists()
