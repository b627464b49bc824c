"""On random straight-line kernels, the race check agrees with its rule applied pair by pair."""

import random
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
from support import partly_long, simt

from histostory import KernelError

GRID, BLOCK, BYTES = 2, 96, 16
VIEWS = {1: "asc.uint8", 4: "asc.uint32", 8: "asc.uint64"}


class Touch(NamedTuple):
    kind: str
    block: int
    warp: int
    barriers: int  # that its block has passed
    span: range
    byte: int  # what a store puts in each


def make(seed, space):
    """A kernel's body and its touches. Each instruction has at most one lane in a warp."""
    rng, touches, barriers = random.Random(seed), [], [0] * GRID
    lines = ["m = a"]
    if space == "UB":
        lines = [f"m = asc.ubuf({BYTES}, asc.uint8)", f"m[t % {BYTES}] = 0", "asc.syncthreads()"]
    for _ in range(rng.randint(2, 9)):
        blocks = rng.choice([[0], [0], [0], [0], [1], [0, 1]])
        chosen = " or ".join(f"asc.blockIdx.x == {block}" for block in blocks)
        kind = rng.choice(["read", "read", "write", "write", "atomic", "barrier", "barrier"])
        if kind == "barrier":
            lines.append(f"if {chosen}: asc.syncthreads()")
            barriers = [count + (block in blocks) for block, count in enumerate(barriers)]
            continue
        size = 4 if kind == "atomic" else rng.choice([*VIEWS])
        index, byte = rng.randrange(BYTES // size), rng.choice([1, 1, 2])
        warps, element = (
            rng.sample(range(3), rng.choice([1, 1, 1, 2])),
            f"m.view({VIEWS[size]})[{index}]",
        )
        action = {
            "read": f"v{size} = {element}",
            "write": f"{element} = {int.from_bytes(bytes([byte] * size), 'little')}",
            "atomic": f"asc.atomic_add({element}, 0x10101010)",
        }[kind]
        threads = " or ".join(f"t == {32 * warp + rng.randrange(32)}" for warp in warps)
        lines.append(f"if ({chosen}) and ({threads}): {action}")
        span = range(index * size, (index + 1) * size)
        touches += [Touch(kind, b, w, barriers[b], span, byte) for b in blocks for w in warps]
    return "\n".join(lines), touches


def race(a, b, space):
    harmless = a.kind == b.kind and (a.kind != "write" or a.byte == b.byte)
    if harmless or not set(a.span) & set(b.span):
        return False
    return space == "GM" if a.block != b.block else a.warp != b.warp and a.barriers == b.barriers


def disagreements(seeds):
    """The kernels on which the two differ, and how many had a race."""
    differing, racy = [], 0
    for seed in seeds:
        space = ("GM", "UB")[seed % 2]
        body, touches = make(seed, space)
        expected, found = any(race(*pair, space) for pair in combinations(touches, 2)), False
        try:
            simt(body)[GRID, BLOCK](np.zeros(BYTES, np.uint8))
        except KernelError as error:
            assert error.kind == "race"
            found = True
        racy += expected
        if found != expected:
            differing.append((seed, expected, body))
    return differing, racy


@pytest.mark.parametrize("count", partly_long([160, 400], 1))
def test_the_verdicts_agree(count):
    differing, racy = disagreements(range(count))
    assert not differing
    assert count / 4 < racy < 3 * count / 4
