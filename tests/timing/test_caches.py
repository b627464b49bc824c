"""The caches against true least-recently-used ones, and counts against the size of a batch."""

from collections import OrderedDict

import numpy as np
import pytest
from support import ints, simt

from histostory import Device
from histostory.timing import recorder
from histostory.timing.caches import L2, DataCaches

CAPACITY, RANDOM = 256, np.random.default_rng(0)
TRACES = {
    "a loop that fits": np.tile(np.arange(CAPACITY), 20),
    "a loop that does not": np.tile(np.arange(CAPACITY + 1), 20),
    "each sector thrice": np.tile(np.arange(200).repeat(3), 10),
    "a random table beside a stream": np.c_[
        np.arange(5000) + 50, RANDOM.integers(0, 50, 5000)
    ].ravel(),
    **{f"random in {n}": RANDOM.integers(0, n, 20_000) for n in (128, 256, 512, 2048)},
}


def true_misses(trace):
    held, misses = OrderedDict(), 0
    for sector in trace.tolist():
        misses += held.pop(sector, 1)
        held[sector] = 0
        if len(held) > CAPACITY:
            held.popitem(last=False)
    return misses


def fetches(trace, pieces):
    near, far = DataCaches(2, CAPACITY), L2(6000, CAPACITY)
    parts = [(part, np.arange(len(part))) for part in np.array_split(trace, pieces)]
    return [
        np.concatenate([near.read(np.ones_like(part), part, at).fetches for part, at in parts]),
        np.concatenate([far.touch(part, at).fetches for part, at in parts]),
    ]


@pytest.mark.parametrize("name", TRACES)
def test_the_miss_rate_is_near_the_true_one_however_the_trace_is_cut(name):
    trace = TRACES[name]
    whole, *others = *fetches(trace, 1), *fetches(trace, 37)
    assert all(np.array_equal(whole, other) for other in others)
    tolerance = 0.08 if "random" in name else 0.001
    assert whole.mean() == pytest.approx(true_misses(trace) / len(trace), abs=tolerance)


def test_cores_do_not_share_a_data_cache_and_warps_share_a_fetch():
    outcome = DataCaches(2, 4).read(np.array([0, 0, 1, 0]), np.full(4, 7), np.array([0, 0, 0, 1]))
    assert outcome.fetches.tolist() == [True, False, True, False]
    assert outcome.misses.tolist() == [True, True, True, False]


MIXED = """
    u, own = asc.ubuf(200, asc.int32), asc.local(3, int)
    for i in range(g, len(a), asc.gridDim.x * asc.blockDim.x):
        own[i % 3] = a[a[i]] + a[len(a) - 1 - i]
        if a[i] & 1:
            b.view(asc.uint8)[400 + i] = own[i % 3] + asc.atomic_add(b[i % 50], 1)
    for k in range(asc.blockIdx.x % 3):
        u[2 * t] = k
        asc.syncthreads()
        asc.atomic_add(b[t], u[198 - 2 * t])
        asc.threadfence()
        asc.syncthreads()
"""


@pytest.mark.parametrize("batch", [1, 3000, 50_000])
def test_no_figure_depends_on_how_many_events_are_counted_together(monkeypatch, batch):
    kernel, x = simt(MIXED, "a, b"), RANDOM.integers(0, 50_000, 50_000, np.int32)

    def figures():
        profile = kernel.with_dynamic_ub(200_000)[8, 100, Device(cores=3)](x, out := ints(13_000))
        return profile, profile.analysis.lines, profile.analysis.counters, out.tolist()

    usual = figures()
    monkeypatch.setattr(recorder, "BATCH", batch)
    assert figures() == usual
