"""With fences, counters and waiting, the race check agrees with its rule applied to plain sets."""

import random

import pytest
from support import cpp, ints, simt

from histostory import KernelError
from histostory.checks.races import shadow

GRID, WARPS, CELLS = 3, 2, 2
ACTORS = [(block, warp) for block in range(GRID) for warp in range(WARPS)]
PYTHON = {
    "read": "v = asc.ldcg(a[{0}])",
    "write": "a[{0}] = {1}",
    "fence": "asc.threadfence()",
    "block fence": "asc.threadfence_block()",
    "signal": "asc.atomic_add(f[{0}], 1)",
    "wait": "while asc.atomic_add(f[{0}], 0) < {1}: pass",
    "volatile write": "asc.stcg(a[{0}], g + {1})",
    "tested read": "if asc.ldcg(a[{0}]) == 77: out[g] = 1",
    "tested and kept read": "v = asc.ldcg(a[{0}])\n    if v > 0: out[g] = v",
    "arrive": "pass",
    "leave": "if asc.atomic_add(f[{0}], 1) == 2: asc.stcg(f[{0} + 4], 1)\n"
    "    else:\n        while asc.ldcg(f[{0} + 4]) == 0: pass",
}
CPP = {
    "read": "int v = asc_ldcg(a + {0});",
    "write": "a[{0}] = {1};",
    "fence": "asc_threadfence();",
    "block fence": "asc_threadfence_block();",
    "signal": "asc_atomic_add(f + {0}, 1);",
    "wait": "while (((volatile int*)f)[{0}] < {1}) {{}}",
    "volatile write": "((volatile int*)a)[{0}] = g + {1};",
    "tested read": "if (((volatile int*)a)[{0}] == 77) out[g] = 1;",
    "tested and kept read": "int v = ((volatile int*)a)[{0}]; if (v > 0) out[g] = v;",
    "arrive": "",
    "leave": "volatile int* phase = f + {0} + 4;"
    "if (asc_atomic_add(f + {0}, 1) == 2) *phase = 1; else while (*phase == 0) {{}}",
}
READS = "read", "tested read", "tested and kept read"


def story(rng):
    """Steps in an order that can happen. Work is handed from actor to actor, at times badly."""
    steps, actor = [], rng.choice(ACTORS)
    write = rng.choice(["write", "volatile write"])
    # A constant that is stored to one place and only ever tested is a flag, which may race.
    reads = READS if write == "volatile write" else READS[::2]
    for flag in range(rng.randint(1, 4)):
        is_misplaced = rng.random() < 0.1  # the fence comes before the access, and not after
        steps += [(actor, "fence")] * is_misplaced
        if rng.random() < 0.8:
            kind = rng.choice([rng.choice(reads), write])
            steps.append((actor, kind, rng.randrange(CELLS), flag + 1))
        if rng.random() < 0.3:  # another warp of its block goes on
            steps += [(actor, "fence")] * rng.randrange(2)
            steps += [(actor, "barrier")] * (rng.random() < 0.8)
            actor = actor[0], 1 - actor[1]
        signallers = [actor, *rng.sample(ACTORS, rng.randrange(2))]
        if is_grid_barrier := rng.random() < 0.3:  # which the last block to arrive releases
            signallers = [actor, *((b, rng.randrange(WARPS)) for b in range(GRID) if b != actor[0])]
        for each in signallers:
            fence = rng.choice([*["fence"] * 4, "block fence", "block fence", None])
            steps += [(each, fence)] * (bool(fence) and not is_misplaced)
            steps.append((each, "arrive" if is_grid_barrier else "signal", flag))
        if is_grid_barrier:
            steps += [(each, "leave", flag) for each in signallers]
            actor = rng.choice(signallers)
        else:
            actor = rng.choice(ACTORS)
            steps += [(actor, "wait", flag, len(signallers))] * (rng.random() < 0.9)
    return [*steps, (actor, write, 0, 9), (actor, rng.choice(reads), 1, 0)]


def has_race(steps):
    """Each actor has three sets: what it is after, and what it may tell its block and the grid."""
    sets, flags, past = {actor: [set(), set(), set()] for actor in ACTORS}, {}, []
    for number, (actor, kind, *args) in enumerate(steps):
        after, for_block, for_grid = sets[actor]
        kind = {"arrive": "signal", "leave": "wait"}.get(kind, kind)
        if kind.endswith(("read", "write")):
            kind = kind.split()[-1]
            rivals = {n for n, cell, was in past if cell == args[0] and "write" in (kind, was)}
            if rivals - after:
                return True
            past.append((number, args[0], kind))
            after.add(number)
        elif kind == "barrier":
            mates = [sets[actor[0], warp] for warp in range(WARPS)]
            for alike in zip(*mates):
                together = set().union(*alike)
                for each in alike:
                    each |= together
        elif kind == "signal":
            flags.setdefault(args[0], []).append((actor[0], set(for_block), set(for_grid)))
        elif kind == "wait":
            for block, near, far in flags[args[0]]:
                news = near if block == actor[0] else far
                after |= news
                for_block |= news
                for_grid |= far
        else:
            for_block |= after
            for_grid |= after if kind == "fence" else set()
    return False


def shuffled(steps, rng):
    """Each actor keeps its order, but a wait may now be written before its signal."""
    steps = list(steps)
    for _ in range(200):
        (a, kind, *_), (b, other, *_) = steps[(k := rng.randrange(len(steps) - 1)) : k + 2]
        if a != b and (a[0] != b[0] or "barrier" not in (kind, other)):
            steps[k : k + 2] = steps[k + 1], steps[k]
    return steps


def kernel_of(steps, language):
    lines = []
    for (block, warp), kind, *args in steps:
        is_barrier = kind == "barrier"
        if language == "python":
            test = f"asc.blockIdx.x == {block}" if is_barrier else f"g == {64 * block + 32 * warp}"
            code = "asc.syncthreads()" if is_barrier else PYTHON[kind].format(*args)
            lines.append(f"if {test}:\n    {code}")
        else:
            test = f"blockIdx.x == {block}" if is_barrier else f"g == {64 * block + 32 * warp}"
            code = "asc_syncthreads();" if is_barrier else CPP[kind].format(*args)
            lines.append(f"if ({test}) {{ {code} }}")
    body = "\n".join(lines)
    if language == "python":
        return simt(body, "a, f, out")
    return cpp(body, "int* a, int* f, int* out")


def disagreements(seeds, language):
    differing, racy = [], 0
    for seed in seeds:
        steps = story(rng := random.Random(seed))
        expected, found = has_race(steps), False
        try:
            kernel = kernel_of(shuffled(steps, rng), language)
            kernel[GRID, 32 * WARPS](ints(CELLS), ints(8), ints(GRID * 32 * WARPS))
        except KernelError as error:
            found = error.kind == "race" or str(error)
        racy += expected
        if found != expected:
            differing.append((seed, expected, found))
    return differing, racy


@pytest.mark.parametrize(
    ("language", "seeds", "pending"),
    [
        ("python", range(60), 1 << 20),
        ("python", range(500, 530), 1),
        ("c++", range(12), 1 << 20),
        pytest.param("python", range(60, 150), 1 << 20, marks=pytest.mark.long),
        pytest.param("python", range(530, 560), 1, marks=pytest.mark.long),
        pytest.param("python", range(1000, 3000), 1 << 20, marks=pytest.mark.long),
    ],
)
def test_the_verdicts_agree(language, seeds, pending, monkeypatch):
    monkeypatch.setattr(shadow, "_MOST_PENDING", pending)
    differing, racy = disagreements(seeds, language)
    assert not differing
    assert 0.15 < racy / len(seeds) < 0.85
