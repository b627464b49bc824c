"""Runs many short pieces of register code in one kernel, and compares each with its rule.

Loading a kernel is slow, so the cases share one. Cases on the same type make a group, which is one
vector function. Every core has other data and another mask.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from register_numbers import (
    DTYPES,
    IN_CPP,
    NUMBERS,
    any_numbers,
    bits_of,
    edges,
    is_float,
    size_of,
)
from support import cpp_file

from histostory.core.vector.instructions import Instruction, is_vector_instruction
from histostory.ir import nodes

WIDTH = 256  # bytes of a register
DATA = 2048  # bytes of a group's operands. Its two masks come after them.
BLANK = 0xEE  # what the output holds before a case writes it
CORES = 6
ALL_ON, ALL_OFF, FIRST_LANES = range(3)  # the cores whose mask `m` is not random


class Case(NamedTuple):
    """Its code writes to `out`, and `rule` says what `out` then starts with.

    The code may use the registers `a`, `b` and `c`, the scalar `s`, the masks `m`, `n` and `all`,
    and `in`, which points to the data. `r` is a copy of `c` to write to, and `k` is a spare mask.
    `rows` names the rows of the table that the case is about.
    """

    rows: str
    code: str
    rule: Callable
    ulps: int = 0
    target: str | None = None  # the type of the result, if it is not the group's


class Group(NamedTuple):
    kind: str
    cases: Sequence[Case]
    is_pair: bool = False  # whether its registers are of RegTraitNumTwo
    data: Callable = any_numbers
    before: str = ""  # Scalar's code. What it sets stays for the later groups.
    is_in_c: bool = False  # whether its registers have the C API's types


def register(rows, code, rule, ulps=0):
    """A case whose result is in `r`."""
    return Case(rows, f"{code}; StoreAlign(out, r, all);", rule, ulps)


def other_register(rows, target, code, rule, ulps=0, is_pair=False):
    """A case whose result is in `w`, a register of another type."""
    element = IN_CPP[target]
    declaration = f"RegTensor<{element}{', RegTraitNumTwo' * is_pair}> w;"
    code = f"{declaration} {code}; StoreAlign(({element}*)out, w, all);"
    return Case(rows, code, rule, ulps, target)


def mask(rows, code, rule):
    """A case whose result is in `k`. Its rule gives the 256 bits."""
    code = f"{code}; StoreAlign((uint8_t*)out, k);"
    return Case(rows, code, lambda given: packed(rule(given)))


def packed(bits):
    return np.packbits(np.asarray(bits, bool), bitorder="little")


def lowest_bits(lanes):
    """The mask in which only the lowest bit of each lane may be set."""
    bits = np.zeros(WIDTH, bool)
    bits[:: WIDTH // len(lanes)] = lanes
    return bits


def padded(values, size=WIDTH):
    """A register that starts with these values, and has zeros after them."""
    return np.concatenate([values, np.zeros(size // values.itemsize - len(values), values.dtype)])


def interleaved(evens, odds):
    return np.stack([evens, odds], axis=1).reshape(-1, *evens.shape[1:])


class Given:
    """What the names in a case's code hold on one core.

    `x` is the data, and `on` is `m` by lane.
    """

    def __init__(self, group, core, random):
        self.dtype, size = DTYPES[group.kind], size_of(group.kind)
        self.lanes = WIDTH * (1 + group.is_pair) // size
        self.x = group.data(group.kind, random, DATA // size).view(self.dtype)
        self.a, self.b, self.c, rest = self.x.reshape(4, -1)[:, : self.lanes]
        if core == ALL_ON and group.data is any_numbers and group.kind in NUMBERS:
            first, second = np.meshgrid(edges(group.kind), edges(group.kind))
            self.a[: first.size], self.b[: first.size] = first.ravel(), second.ravel()
        self.s = rest[:1].repeat(self.lanes)
        self.m, self.n = random.random((2, WIDTH)) < 0.6
        if core in (ALL_ON, ALL_OFF):
            self.m[:] = core == ALL_ON
        if core == FIRST_LANES:
            self.m = lowest_bits(np.arange(self.lanes) < _tail(group))
        self.on = self.m[:: WIDTH // self.lanes]

    def zeroing(self, values):
        return np.where(self.on, values, np.zeros(1, values.dtype))

    def blank(self, count, dtype=None):
        """So many elements of the output, as they are before the case runs."""
        dtype = np.dtype(dtype or self.dtype)
        return np.full(count * dtype.itemsize, BLANK, np.uint8).view(dtype)

    def written(self, places, values, count):
        """So many elements of the output, of which only some have been written."""
        output = self.blank(count, values.dtype)
        output[places] = values
        return output

    def as_bytes(self):
        return np.concatenate([self.x.view(np.uint8), packed(self.m), packed(self.n)])


def _tail(group):
    """How many lanes are on, on the core whose mask is from UpdateMask."""
    return WIDTH * (1 + group.is_pair) // size_of(group.kind) * 5 // 8 + 1


def _opening(group, start):
    trait = "RegTraitNumTwo" if group.is_pair else "RegTraitNumOne"
    element = IN_CPP[group.kind]
    holder = f"vector_{element}" if group.is_in_c else f"RegTensor<T, {trait}>"
    return f"""{group.before} __VEC_SCOPE__ {{
        using T = {element}; using R = {holder};
        T* in = (T*)(inputs + {start}); constexpr int part = {DATA // 4} / sizeof(T);
        R a, b, c; LoadAlign(a, in); LoadAlign(b, in + part); LoadAlign(c, in + 2 * part);
        T* scalar = in + 3 * part;
        MaskReg all = CreateMask<uint8_t>(), m, n, k; uint32_t left = {_tail(group)};
        LoadAlign(m, inputs + {start + DATA}); LoadAlign(n, inputs + {start + DATA + 32});
        if (core == {FIRST_LANES}) m = UpdateMask<T, {trait}>(left);"""


_HEAD = """#include "kernel_operator.h"
using namespace AscendC;
using namespace AscendC::Reg;
{declarations}
__global__ __vector__ void kernel(__gm__ uint8_t* x, __gm__ uint8_t* y) {{
    int core = GetBlockIdx();
    GlobalTensor<uint8_t> gx, gy;
    gx.SetGlobalBuffer(x + core * {inputs}); gy.SetGlobalBuffer(y + core * {outputs});
    LocalTensor<uint8_t> u(TPosition::VECCALC, 0, {inputs});
    LocalTensor<uint8_t> v(TPosition::VECCALC, {inputs}, {outputs});
    DataCopy(u, gx, {inputs}); DataCopy(v, gy, {outputs});
    SetFlag<HardEvent::MTE2_V>(0); WaitFlag<HardEvent::MTE2_V>(0);
    uint8_t *inputs = (uint8_t*)u.GetPhyAddr(), *outputs = (uint8_t*)v.GetPhyAddr();"""
_END = """SetFlag<HardEvent::V_MTE3>(0); WaitFlag<HardEvent::V_MTE3>(0);
    DataCopy(gy, v, {outputs});
}}"""


class _Placed(NamedTuple):
    group: Group
    case: Case
    expected: list  # for each core
    line: int
    output: slice


def failures(groups, declarations=""):
    """A line of text for each case that breaks its rule, and for each warning of the kernel."""
    random = np.random.default_rng(950)
    given = [[Given(group, core, random) for core in range(CORES)] for group in groups]
    x = np.hstack([[each.as_bytes() for each in cores] for cores in given])
    first_line = _HEAD.count("\n") + declarations.count("\n") + 2
    lines, placed, end = [], [], 0
    for number, (group, cores) in enumerate(zip(groups, given)):
        lines += _opening(group, number * (DATA + 64)).split("\n")
        for case in group.cases:
            with np.errstate(all="ignore"):
                expected = [np.ascontiguousarray(case.rule(each)) for each in cores]
            # At least a block after each result must stay blank.
            output = slice(end, end := end + (expected[0].nbytes + 63) // 32 * 32)
            placed.append(_Placed(group, case, expected, first_line + len(lines), output))
            code = " ".join(case.code.split())
            scalar = "T s = *scalar;" if re.search(r"\bs\b", code) else ""
            start = f"T* out = (T*)(outputs + {output.start}); R r = c; {scalar}"
            lines.append(f"{{ {start} {code} }}")
        lines.append("}")
    sizes = {"inputs": x.shape[1], "outputs": end}
    head = _HEAD.format(declarations=declarations, **sizes)
    kernel = cpp_file("\n".join([head, *lines, _END.format(**sizes)]))
    profile = kernel[CORES](x, y := np.full((CORES, end), BLANK, np.uint8))
    on_line = _instructions_by_line(kernel)
    found = [f"{lines[e.where.line - first_line]}: {e.message}" for e in profile.warnings]
    for each in placed:
        if problem := _missing_row(each, on_line[each.line]) or _difference(each, y):
            kind = each.group.kind + " pair" * each.group.is_pair
            found.append(f"{kind}: {' '.join(each.case.code.split())} -- {problem}")
    return "\n".join(found)


def _instructions_by_line(kernel):
    found = defaultdict(list)
    for instr in filter(is_vector_instruction, nodes.walk(kernel.source.lowered.program.body)):
        found[instr.where.line].append(Instruction(instr))
    return found


def _missing_row(placed, instructions):
    """The test of coverage believes what a case says of its rows, so that is checked here."""
    missing = set(placed.case.rows.split()) - {each.name for each in instructions}
    return missing and f"it does not run {missing}"


def _difference(placed, y):
    for core, expected in enumerate(placed.expected):
        expected = expected.view(expected.dtype[0] if expected.dtype.names else expected.dtype)
        expected, output = expected.ravel(), y[core, placed.output]
        if (output[expected.nbytes :] != BLANK).any():
            return f"core {core} writes beyond {expected.nbytes} B"
        actual = output[: expected.nbytes].view(expected.dtype)
        ordered = np.sort([bits_of(actual), bits_of(expected)], axis=0)
        is_right = ordered[1] == ordered[0]
        if is_float(expected.dtype):
            with np.errstate(invalid="ignore"):
                is_right |= np.isnan(actual) & np.isnan(expected)
                is_ordinary = np.isfinite(expected) & (expected != 0)
            is_right |= is_ordinary & (ordered[1] - ordered[0] <= placed.case.ulps)
        if not is_right.all():
            lane = is_right.argmin()
            return f"core {core} has {actual[lane]} in lane {lane}, not {expected[lane]}"
    return None
