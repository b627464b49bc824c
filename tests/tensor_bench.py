"""Many memory-based vector calls in one kernel, since a kernel takes long to load.

A case is a few lines of C++ on the tensors `to`, `too`, `a`, `b` and `c`. It gives what they hold
before, which also says their types, and what must differ afterwards. A launch runs one case.
"""

import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from support import cpp

import histostory
from histostory import Device
from histostory.core.vector.instructions import Instruction, is_vector_instruction
from histostory.core.vector.table import ANY, TABLE

ROOM = 4096  # bytes in each tensor
_TENSORS = "to", "too", "a", "b", "c"


def _opaque(name):
    """A type that NumPy lacks, held as its byte."""
    return np.dtype([(name, np.uint8)])


# By the table's name for each type: its name in C++, and its dtype.
_TYPES = {
    **{
        f"{sign}int{bits}": (f"{sign}int{bits}_t", f"{sign}int{bits}")
        for bits in (8, 16, 32, 64)
        for sign in ("", "u")
    },
    "bool": ("bool", bool),
    "float16": ("half", np.float16),
    "float32": ("float", np.float32),
    "float64": ("double", np.float64),
    "bfloat16": ("bfloat16_t", bfloat16),
    "float8_e4m3": ("fp8_e4m3fn_t", float8_e4m3fn),
    "float8_e5m2": ("fp8_e5m2_t", float8_e5m2),
    "complex32": ("complex32", [("real", np.float16), ("imag", np.float16)]),
    "complex64": ("complex64", [("real", np.float32), ("imag", np.float32)]),
    "int4x2": ("int4b_t", _opaque("int4x2")),
    "e2m1x2": ("fp4x2_e2m1_t", _opaque("e2m1x2")),
    "e1m2x2": ("fp4x2_e1m2_t", _opaque("e1m2x2")),
    "e8m0": ("fp8_e8m0_t", _opaque("e8m0")),
    "hifloat8": ("hifloat8_t", _opaque("hifloat8")),
}
DTYPES = {name: np.dtype(dtype) for name, (_, dtype) in _TYPES.items()}
_IN_CPP = {np.dtype(dtype): name for name, dtype in _TYPES.values()}

INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64"
NUMBERS = f"{INTEGERS} float16 float32 bfloat16"

# The shapes of the rows that each file of tests answers for.
SHAPES = {
    "arithmetic": "elementwise magnitude duplicate arange multiply_long interpolate",
    "casts": "cast cast_double quantize scaled_sum",
    "choices": "compare select compact",
    "reductions": "reduce reduce_axis",
    "moves": """gather scatter gather_blocks blocks_of_one interleave deinterleave transpose
        transpose_blocks broadcast""",
    "sorts": "sort_groups merge extract sort",
}


def reachable_rows():
    """Those that the prelude of the memory-based API names."""
    prelude = Path(histostory.__file__).parent / "frontends/cpp/prelude/tensor_calls.h"
    words = set(re.findall(r"\w+", re.sub(r"//.*", "", prelude.read_text("utf-8"))))
    return {name: row for name, row in TABLE.items() if name.removeprefix("Axis") in words}


def size_of(kind):
    return DTYPES[kind].itemsize


def is_float(dtype):
    return "float" in dtype.name


def noise(kind, seed=0):
    """A whole tensor. Integers take any value, and floats lie within about ±30."""
    dtype, random = DTYPES[kind], np.random.default_rng(seed)
    if kind.startswith("complex"):
        return noise(dtype[0].name, seed).view(dtype)
    if is_float(dtype):
        return random.normal(0, 8, ROOM // dtype.itemsize).astype(dtype)
    return random.integers(0, 2 if kind == "bool" else 256, ROOM, np.uint8).view(dtype)


def changed(tensor, places, values):
    result = tensor.copy()
    result[places] = values
    return result


def starting(tensor, values):
    return changed(tensor, slice(len(values)), values)


class Counted(NamedTuple):
    """A call on the first elements of each tensor."""

    count: int

    def __str__(self):
        return "count"

    def arguments(self, widest, operands):
        return str(self.count)

    def lanes(self, widest):
        """The repeat and the lane of each element that takes part."""
        return np.divmod(np.arange(self.count), 256 // widest)

    def places(self, widest, size, operand):
        return np.arange(self.count)


_BITS = 0x9D3C_0000_5A71_E6B2_C4F1_0087_FF00_A96E  # it skips whole blocks, and parts of others
_MASKS = f"""
    uint64_t bits2[2] = {{{_BITS % 2**64}UL, {_BITS >> 64}UL}}, bits4[2] = {{{_BITS % 2**64}UL, 0}};
    uint64_t bits8[2] = {{{_BITS % 2**32}UL, 0}};"""


class Repeated(NamedTuple):
    """A call with a mask, repeats and strides. Without a `length` the mask is a pattern of bits."""

    length: int | None = None
    repeats: int = 3
    strides: tuple = ((2, 17), (3, 5), (1, 9))  # of blocks and of repeats, the destination's first

    def __str__(self):
        return "bits" if self.length is None else f"first {self.length}"

    def mask(self, widest):
        return f"bits{widest}" if self.length is None else str(self.length)

    def arguments(self, widest, operands):
        blocks, repeats = zip(*self.strides[:operands])
        return f"{self.mask(widest)}, {self.repeats}, {{{', '.join(map(str, blocks + repeats))}}}"

    def is_on(self, widest):
        bits = _BITS if self.length is None else 2**self.length - 1
        return np.array([bits >> lane & 1 for lane in range(256 // widest)], bool)

    def lanes(self, widest):
        return np.nonzero(np.tile(self.is_on(widest), (self.repeats, 1)))

    def places(self, widest, size, operand):
        (repeat, lane), per_block = self.lanes(widest), 32 // size
        block_stride, repeat_stride = self.strides[operand]
        block = repeat * repeat_stride + lane // per_block * block_stride
        return block * per_block + lane % per_block


def forms(*kinds):
    """The vendor has masks only where the widest type has 16 or 32 bits."""
    has_masks = max(map(size_of, kinds)) in (2, 4) and "complex32" not in kinds
    return [Counted(300 if max(map(size_of, kinds)) == 1 else 150), *[Repeated()] * has_masks]


class Case(NamedTuple):
    name: str
    code: str
    before: dict
    after: dict
    ulps: int = 0  # by which a float may be off

    def __str__(self):
        return self.name


def _image(tensors):
    image = np.full((len(_TENSORS), ROOM), 0x3C, np.uint8)
    for name, values in tensors.items():
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        image[_TENSORS.index(name), : len(data)] = data
    return image


def _assert_same(found, wanted, ulps, name):
    """Floats match by their bits, so the sign of a zero counts. Any NaN matches any other."""
    if wanted.dtype.names:
        found, wanted = found.view(wanted.dtype[0]), wanted.view(wanted.dtype[0])
    if not is_float(wanted.dtype):
        np.testing.assert_array_equal(found, wanted, name)
        return
    one, other = (each.view(f"i{wanted.itemsize}").astype(np.int64) for each in (found, wanted))
    with np.errstate(all="ignore"):
        is_near = (one >= other - ulps) & (one <= other + ulps)
        wrong = np.flatnonzero(~is_near & ~(np.isnan(found) & np.isnan(wanted)))[:8]
    assert not len(wrong), f"{name}{wrong} is {found[wrong]}, and should be {wanted[wrong]}"


class Bench:
    def __init__(self, cases, before=""):
        self.cases, self._before = list(cases), before
        self._numbers = {case.name: number for number, case in enumerate(self.cases)}
        assert len(self._numbers) == len(self.cases), "two cases have one name"

    @cached_property
    def kernel(self):
        tensors, branches = {}, []
        for number, case in enumerate(self.cases):
            aliases = ""
            for name, values in case.before.items():
                kind, address = _IN_CPP[values.dtype], _TENSORS.index(name) * ROOM
                start = f"({kind}*)(ub.GetPhyAddr() + {address})"
                tensors[f"LocalTensor<{kind}> {name}_{kind}({start}, {ROOM});"] = None
                aliases += f"auto& {name} = {name}_{kind}; "
            branches.append(f"if (which == {number}) {{ {aliases}{case.code} }}")
        length = len(_TENSORS) * ROOM
        lines = [
            f"using namespace AscendC; {_MASKS}",
            f"LocalTensor<uint8_t> ub(TPosition::VECCALC, 0, {length});",
            "GlobalTensor<uint8_t> gm; gm.SetGlobalBuffer(image);",
            *tensors,
            f"DataCopy(ub, gm, {length}); PipeBarrier<PIPE_ALL>();",
            *branches,
            f"PipeBarrier<PIPE_ALL>(); DataCopy(gm, ub, {length});",
        ]
        parameters = "__gm__ uint8_t* image, int which"
        before = f"using namespace AscendC;\n{self._before}"
        return cpp("\n".join(lines), parameters, before, block_level=True)

    def check(self, case):
        """All five tensors must be as the case says, also where it changes nothing."""
        image, wanted = _image(case.before), _image(case.before | case.after)
        assert not np.array_equal(image, wanted) or not case.after
        assert not self.kernel[1](image, self._numbers[case.name]).warnings
        for name, found, expected in zip(_TENSORS, image, wanted):
            dtype = case.after[name].dtype if name in case.after else np.uint8
            _assert_same(found.view(dtype), expected.view(dtype), case.ulps, name)

    @cached_property
    def instructions(self):
        """Those in the compiled kernel, each as its row and the types of its source and result."""
        program = self.kernel.source.compile_block_level(Device().chip.architecture).program
        found = (Instruction(each) for each in program.outer if is_vector_instruction(each))
        return {(each.name, each.source.name, each.target.name) for each in found}

    def untested(self, family):
        """The rows of a family, with their types, that tensors can reach and no case runs."""
        wanted = {
            (name, kind)
            for name, row in reachable_rows().items()
            if row.shape in SHAPES[family].split()
            for kind in (NUMBERS if row.types == ANY else row.types).split()
        }
        assert wanted
        return wanted - {(name, source) for name, source, _ in self.instructions}
