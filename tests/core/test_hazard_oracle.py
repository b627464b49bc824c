"""The hazard check against a plain oracle, on generated programs.

One kernel interprets a table of steps, so a thousand programs need one compilation. The oracle
keeps for each operation the set of all those that are over before it starts, and compares every
pair of operations byte by byte.
"""

import random
import sys
from collections import defaultdict, deque

import numpy as np
import pytest
from one_core import on_a_core
from support import partly_long

from histostory import Device, KernelError
from histostory.core import hazards

S, V, MTE2, MTE3 = PIPES = range(4)
STEPS = "load store fill twice peek flag barrier lock alloc enqueue dequeue free".split()
CELLS, STRIDE = 64, 64 * 40  # ints of UB that steps use; those of GM for each block

INTERPRETER = """
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 2> q; pipe.InitBuffer(q, 1, 256);
    LocalTensor<int> slot = q.AllocTensor<int>();
    Duplicate(u, 0, 64); Duplicate(slot, 0, 64); q.FreeTensor(slot); PipeBarrier<PIPE_ALL>();
    for (int i = 0; i < (block == chosen || chosen < 0 ? count : 0); i++) {
        __gm__ int* step = steps + 5 * i;
        int a = step[1], b = step[2], c = step[3];
        LocalTensor<int> t = step[4] ? slot : u;
        uint32_t bytes = 4 * b;
        switch (step[0]) {
        case 0: DataCopyPad(t[a], gx, {uint16_t(c), 32, 0, 1, 0}, {}); break;
        case 1: DataCopyPad(gy[block * 2560 + 64 * i], t[a], {1, bytes, 0, 0, 0}); break;
        case 2: Duplicate(t[a], 1, b); break;
        case 3: asc_vf_call<twice>(dim3(b), UB(t) + a + c); break;
        case 4: if (UB(t)[a + c] == -1) return; break;
        case 5: set_flag(pipe_t(a), pipe_t(b), c); wait_flag(pipe_t(a), pipe_t(b), c); break;
        case 6: pipe_barrier(pipe_t(a)); break;
        case 7: asc_lock(pipe_t(a), c); asc_unlock(pipe_t(a), c); break;
        case 8: slot = q.AllocTensor<int>(); break;
        case 9: q.EnQue(slot); break;
        case 10: slot = q.DeQue<int>(); break;
        case 11: q.FreeTensor(slot); break;
        }
    }"""


@pytest.fixture(scope="module")
def kernel():
    return on_a_core(INTERPRETER, more=", __gm__ int* steps, int count, int chosen")


def program(seed):
    rng, steps, cycle = random.Random(seed), [], deque(STEPS[-4:])
    while len(steps) < 4 + seed % 30:
        name = rng.choices([*STEPS[:8], "queue"], [3, 3, 2, 2, 1, 12, 3, 4, 5])[0]
        in_slot = cycle[0] in ("enqueue", "free") and rng.random() < 0.6
        a, b, c = 8 * rng.randrange(5), rng.randint(1, 16), rng.randint(1, 2)
        if name == "queue":
            name = cycle[0]
            cycle.rotate(-1)
        elif name == "flag":
            a, b = rng.sample(PIPES, 2)
        elif name in ("barrier", "lock"):
            a = rng.randint(1, 4 if name == "barrier" else 3)
        steps.append((STEPS.index(name), a, b, c, in_slot))
    return steps


def access_of(name, a, b, c):
    """Its pipe, its cells, and whether it writes them."""
    return {
        "load": (MTE2, {a + 16 * row + n for row in range(c) for n in range(8)}, True),
        "store": (MTE3, set(range(a, a + b)), False),
        "fill": (V, set(range(a, a + b)), True),
        "twice": (V, set(range(a + c, a + c + b)), True),
        "peek": (S, {a + c}, False),
    }[name]


def first_hazard(steps):
    """The number of steps up to and including the first that has one, or None."""
    given = {pipe: set() for pipe in PIPES}
    over = {pipe: set() for pipe in PIPES}  # before the pipe's next operation
    mutexes, holders, accesses = defaultdict(set), {"queue": MTE3}, {}

    def wait(pipe, done):
        for each in PIPES if pipe == S else [pipe]:
            over[each] |= done

    def lock(key, pipe):
        if holders.get(key) != pipe:
            wait(pipe, mutexes[key])

    def unlock(key, pipe):
        mutexes[key] |= given[pipe] | over[pipe]
        holders[key] = pipe

    for number, (code, a, b, c, in_slot) in enumerate(steps):
        name = STEPS[code]
        if name == "flag":
            wait(b, given[a] | over[a])
        elif name == "barrier":
            wait(a % 4, given[a] if a < 4 else set(accesses))
        elif name == "lock":
            lock(c, a)
            unlock(c, a)
        elif name in ("alloc", "dequeue"):
            lock("queue", MTE2 if name == "alloc" else MTE3)
        elif name in ("enqueue", "free"):
            unlock("queue", MTE2 if name == "enqueue" else MTE3)
        else:
            pipe, cells, writes = access_of(name, a, b, c)
            cells = {(in_slot, cell) for cell in cells}
            for other, (theirs, they_write) in accesses.items():
                if other not in over[pipe] and cells & theirs and (writes or they_write):
                    return number + 1
            accesses[number] = cells, writes
            given[pipe].add(number)
            if pipe in (S, V):
                wait(pipe, {number})
    return None


def verdict(kernel, steps, blocks=1, cores=56, chosen=-1):
    x, y = np.zeros(CELLS, np.int32), np.zeros(blocks * STRIDE, np.int32)
    try:
        kernel[blocks, Device(cores=cores)](x, y, np.int32(steps).ravel(), len(steps), chosen)
    except KernelError as error:
        return error.kind, error.line
    return None


@pytest.mark.parametrize("first", partly_long(range(0, 400, 100), 1))
def test_the_first_hazard_is_the_oracles(kernel, first):
    found = []
    for seed in range(first, first + 100):
        steps = program(seed)
        found.append(length := first_hazard(steps))
        assert verdict(kernel, steps[: length and length - 1]) is None, seed
        if length:
            assert verdict(kernel, steps[:length])[0] == "pipeline", seed
    assert 15 < found.count(None) < 85


def test_no_verdict_depends_on_the_cores_or_on_which_run_together(kernel):
    for seed in range(1000, 1030):
        steps = program(seed)
        alone = verdict(kernel, steps)
        for launch in (5, 56, -1), (5, 2, -1), (5, 3, 4):
            assert verdict(kernel, steps, *launch) == alone, (seed, launch)


def test_the_work_of_the_check_is_linear_in_the_copies():
    """Copies and threads use the two halves of one block, so their footprints are compared."""
    lines_run = []

    def trace(frame, event, _):
        if frame.f_code.co_filename == hazards.__file__:
            lines_run.append(event)
            return trace

    body = """Duplicate(u, 1, 8); WAIT(V_MTE3);
        for (int i = 0; i < n; i++) {
            asc_vf_call<twice>(dim3(4), UB(u) + 4); DataCopyPad(gy[4 * i], u, {1, 16, 0, 0, 0});
        }"""
    kernel, counts = on_a_core(body, more=", int n"), []
    for n in (20, 200):
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            kernel[1](np.zeros(1, np.int32), np.zeros(4 * n, np.int32), n)
        finally:
            sys.settrace(before)
        counts.append(len(lines_run))
        lines_run.clear()
    assert 0 < counts[1] <= 11 * counts[0]
