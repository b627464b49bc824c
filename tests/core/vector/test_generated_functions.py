"""Generated vector functions agree with a plain evaluation, core by core and lane by lane.

Their tails load bytes that nothing wrote. The evaluation holds None for such a lane, and expects a
fault exactly if one is stored or summed. The cores differ in their counts and their scalars.
"""

import random

import numpy as np
import pytest
from one_core import on_a_core

from histostory import KernelError

LANES, LONGEST, CASES = 64, 192, 12
COUNTS = [150, 150, 64, 150, 1]


def wrapped(number):
    return (number + 2**31) % 2**32 - 2**31


BINARY = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Max": max,
    "Min": min,
    "Xor": lambda a, b: a ^ b,
}


def apply(name, a, b):
    return None if a is None or b is None else wrapped(BINARY[name](a, b))


def statement(rng):
    """Its C++, and what it does to the registers `r` and the masks `m`, given the core's scalar."""
    to, a, b = (rng.randrange(3) for _ in range(3))
    mask = rng.choice(["tail", "tail", "all", "some"])
    kind, name = rng.choice("bbbmskciad"), rng.choice(list(BINARY))

    def lanewise(compute, otherwise=lambda r, lane: 0):
        def run(r, m, scalar):
            r[to] = [
                None if on is None else compute(r, lane, scalar) if on else otherwise(r, lane)
                for lane, on in enumerate(m[mask])
            ]

        return run

    def compare(r, m, scalar):
        lanes = zip(m[mask], r[a], r[b])
        m["some"] = [on and (None if None in (x, y) else x < y) for on, x, y in lanes]

    def interleave(r, m, scalar):
        both = [value for pair in zip(r[a], r[b]) for value in pair]
        r[to], r[3] = both[:LANES], both[LANES:]

    def deinterleave(r, m, scalar):
        r[to], r[3] = (r[a] + r[b])[::2], (r[a] + r[b])[1::2]

    def binary(r, lane, scalar):
        return apply(name, r[a][lane], r[b][lane])

    operands = f"(r{to}, r{a}, r{b}, {mask});"
    return {
        "b": (name + operands, lanewise(binary)),
        "m": (
            f"Max<int, MaskMergeMode::MERGING>{operands}",
            lanewise(lambda r, n, s: apply("Max", r[a][n], r[b][n]), lambda r, n: r[to][n]),
        ),
        "s": (f"Select{operands}", lanewise(lambda r, n, s: r[a][n], lambda r, n: r[b][n])),
        "k": (
            f"Muls(r{to}, r{a}, scalar * 3 + i, {mask});",
            lanewise(lambda r, n, s: apply("Mul", r[a][n], s)),
        ),
        "c": (f"Compare<int, CMPMODE::LT>(some, r{a}, r{b}, {mask});", compare),
        "i": (f"Interleave(r{to}, r3, r{a}, r{b});", interleave),
        "d": (f"DeInterleave(r{to}, r3, r{a}, r{b});", deinterleave),
        "a": (
            f"Arange(r{to}, scalar * 3 + i);",
            lambda r, m, s: r.__setitem__(to, list(range(s, s + LANES))),
        ),
    }[kind]


def source(programs):
    functions = (
        f"""__simd_vf__ void f{number}(
                __ubuf__ int* in, __ubuf__ int* out, uint32_t left, int scalar) {{
            using namespace Reg;
            RegTensor<int> r0, r1, r2, r3;
            MaskReg all = CreateMask<int>(), some = CreateMask<int, MaskPattern::M3>();
            Duplicate(r2, scalar);
            for (uint16_t i = 0, passes = (left + 63) / 64; i < passes; i++) {{
                MaskReg tail = UpdateMask<int>(left);
                LoadAlign(r0, in + 64 * i); LoadAlign(r1, in + 256 + 64 * i);
                {" ".join(text for text, _ in steps)}
                StoreAlign(out + 64 * i, r0, tail);
            }}
        }}"""
        for number, steps in enumerate(programs)
    )
    calls = "".join(
        f"if (which == {n}) f{n}(UB(u), UB(u) + 512, count, block - 2);"
        for n in range(len(programs))
    )
    body = f"""uint32_t count = counts[block]; DataCopyExtParams shape{{1, 4 * count, 0, 0, 0}};
        for (int half : {{0, 1}}) {{
            DataCopyPad(u[256 * half], gx[(2 * block + half) * {LONGEST}], shape, {{0, 0, 1, 0}});
        }}
        WAIT(MTE2_V); {calls} WAIT(V_MTE3); DataCopyPad(gy[block * {LONGEST}], u[512], shape);"""
    return on_a_core(body, "\n".join(functions), ", __gm__ int* counts, int which")


def evaluated(steps, x, count, scalar):
    r = [None, None, [scalar] * LANES, None]
    m = {"all": [True] * LANES, "some": [lane % 3 == 0 for lane in range(LANES)]}
    given, out = [[*row[:count], *[None] * LANES] for row in x.tolist()], []
    for i, first in enumerate(range(0, count, LANES)):
        m["tail"] = [first + lane < count for lane in range(LANES)]
        r[:2] = (row[first : first + LANES] for row in given)
        for _, run in steps:
            run(r, m, scalar * 3 + i)
        out += r[0]
    return out[:count]


@pytest.mark.parametrize("seed", range(4))
def test_a_generated_function_gives_what_its_lanes_give(seed):
    rng = random.Random(seed)
    programs = [[statement(rng) for _ in range(rng.randint(3, 12))] for _ in range(CASES)]
    kernel, faults = source(programs), 0
    x = np.random.default_rng(seed).integers(-99, 99, (len(COUNTS), 2, LONGEST), np.int32)
    for which, steps in enumerate(programs):
        expected = [evaluated(steps, x[b], count, b - 2) for b, count in enumerate(COUNTS)]
        y = np.zeros((len(COUNTS), LONGEST), np.int32)
        if any(None in row for row in expected):
            with pytest.raises(KernelError, match="uninitialized"):
                kernel[len(COUNTS)](x, y, np.int32(COUNTS), which)
            faults += 1
        else:
            kernel[len(COUNTS)](x, y, np.int32(COUNTS), which)
            assert [row[:n].tolist() for row, n in zip(y, COUNTS)] == expected, which
    assert faults < CASES
