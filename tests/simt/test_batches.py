"""No result, verdict or prediction depends on how much the simulator keeps or does at once."""

import numpy as np
import pytest
from support import ints, simt

from histostory import Device, KernelError
from histostory.checks.races import shadow
from histostory.runtime import compiled
from histostory.simt import affine, frames, narrowing
from histostory.timing import recorder

SIZES = {
    "tiny": {"BATCH": 1, "_MOST_PENDING": 1, "_CACHE_SIZE": 1, "SMALLEST": 0},
    "odd": {"BATCH": 30_001, "_MOST_PENDING": 701, "_CACHE_SIZE": 3, "SMALLEST": 500},
    "huge": dict.fromkeys(("BATCH", "_MOST_PENDING", "_CACHE_SIZE", "SMALLEST"), 1 << 30),
}
UNEVEN = """
    u, total = asc.ubuf(256, asc.int32), 0
    for k in range(3):
        i, steps = a[g], (90 if g % 517 == 0 else 25 if g % 200 == 0 else g % 3)
        while steps > 0:
            i, steps = a[i], steps - 1
            for j in range(i % 3):
                total += asc.atomic_add(b[3000 + j], 1) % 2
            if i % 97 == k:
                break
            b[g] += asc.ballot(i % 2 == 0) % 5
            u[t] = i
        total += i
    b[g] += total
"""
KERNELS = {
    "uneven loops": UNEVEN,
    "a race deep in a loop": UNEVEN.replace("b[g] +=", "b[g if steps != 9 else 7] +=", 1),
    "out of bounds deep in a loop": UNEVEN.replace(
        "a[i], steps", "a[i + (steps == 9) * 9999], steps"
    ),
    "a few never end": UNEVEN.replace("steps - 1", "steps - (steps != 9)")
    .replace("a[i],", "i,")
    .replace("i % 97 == k", "i < 0"),
    "tiles": """
        u, own = asc.ubuf(260, asc.int32), asc.local(3, int)
        for k in range(asc.blockIdx.x % 3 + 1):
            u[t], own[k] = a[(g * 7 + k) % len(a)], k
            asc.syncthreads()
            for j in range(t % 5):
                b[g] += u[(t + j) % 256] + own[k]
            asc.syncthreads()
    """,
    "a missing barrier": """
        u = asc.ubuf(256, asc.int32)
        for k in range(len(a) // 1000):
            u[t] = k + t
            asc.syncthreads()
            b[g] += u[255 - t]
    """,
    "two constants": """
        u = asc.ubuf(32, asc.int32)
        u[t % 32] = 0
        if t == 200:
            u[3] = 1
    """,
    "a chained scan": """
        if t == 0:
            while asc.blockIdx.x > 0 and asc.atomic_add(b[100 + asc.blockIdx.x - 1], 0) == 0:
                pass
            b[asc.blockIdx.x + 1] = asc.ldcg(b[asc.blockIdx.x]) + a[g]
            asc.threadfence()
            asc.atomic_exch(b[100 + asc.blockIdx.x], 1)
    """,
}
VERDICTS = [None, "race", "bounds", "hang", None, "race", "race", None]


def outcome(name):
    a, b = np.random.default_rng(0).integers(0, 4000, 4000, np.int32), ints(4000)
    try:
        profile = simt(KERNELS[name], "a, b")[11, 256, Device(cores=9)](a, b)
    except KernelError as fault:
        return fault.kind, fault.summary, fault.where.line
    return None, profile, [line[1:] for line in profile.lines], b.tolist()


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(("name", "verdict"), list(zip(KERNELS, VERDICTS)))
def test_sizes_change_nothing(monkeypatch, name, verdict, sizes):
    assert (usual := outcome(name))[0] == verdict
    for module in recorder, shadow, affine, narrowing:
        for constant in SIZES[sizes].keys() & vars(module):
            monkeypatch.setattr(module, constant, SIZES[sizes][constant])
    assert outcome(name) == usual


@pytest.mark.parametrize("name", KERNELS)
def test_the_accesses_that_are_not_checked_for_races_have_none(monkeypatch, name):
    usual = outcome(name)
    monkeypatch.setattr(compiled, "harmless_in_ub", lambda *_: set())
    assert outcome(name) == usual


def test_a_loop_runs_on_the_warps_that_are_still_in_it(monkeypatch):
    sizes = set()

    def narrow(strand):
        wide = narrowing.narrow(strand)
        sizes.add(strand.group.size)
        return wide

    monkeypatch.setattr(frames, "narrow", narrow)
    outcome("uneven loops")
    assert min(sizes) < 9 * 256 / 3
