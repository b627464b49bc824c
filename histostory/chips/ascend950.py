"""The Ascend 950, from Huawei's asc-devkit. ascend950.toml has the numbers that may be changed."""

from histostory.chips.architecture import Architecture
from histostory.chips.instructions import cost
from histostory.ir import nodes
from histostory.ir.opcodes import AtomicOp
from histostory.ir.types import (
    BFLOAT16,
    BFLOAT16X2,
    FLOAT16,
    FLOAT32,
    HALF2,
    INT32,
    INT64,
    UINT32,
    UINT64,
)
from histostory.wording import AS_WRITTEN

_INTEGERS = INT32, UINT32, INT64, UINT64
_WORDS = *_INTEGERS, FLOAT32, HALF2, BFLOAT16X2
_HALVES = FLOAT16, BFLOAT16


def _merges_lanes(atomic: nodes.Atomic) -> bool:
    is_cheap = atomic.op in (AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX)
    return is_cheap and atomic.type.size <= 4 and not atomic.results


ASCEND_950 = Architecture(
    name="Ascend 950",
    label="",
    wording=AS_WRITTEN,
    caveats=(),
    most_blocks=65535,
    largest_grid=(65535,) * 3,
    most_threads=2048,
    largest_block=(2048,) * 3,
    largest_cluster=0,
    blocks_per_core=lambda threads, registers, ub_bytes: 1,
    has_scalar_unit=True,
    profiler="msprof",
    is_fitted=True,
    has_independent_lanes=False,
    float_lanes=64,  # as measured for adds and for multiplies
    default_launch_bounds=1024,
    heeds_register_hints=False,
    registers_per_core=32768,
    most_registers=127,
    sector_bytes=128,
    gm_alignment=512,
    ub_alignment=32,
    banks=32,
    bank_bytes=8,
    banks_take_turns=True,
    cache_word_bytes=4,
    readers_fence=False,
    waits_for_stores=True,
    keeps_stores=True,
    widest_access=8,
    reductions=(INT32, UINT32, FLOAT32, FLOAT16),
    atomics={
        **dict.fromkeys((AtomicOp.ADD, AtomicOp.SUB, AtomicOp.MIN, AtomicOp.MAX), _WORDS + _HALVES),
        **dict.fromkeys((AtomicOp.EXCH, AtomicOp.CAS), _WORDS),
        **dict.fromkeys((AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR), _INTEGERS),
        **dict.fromkeys((AtomicOp.INC, AtomicOp.DEC), (UINT32, UINT64)),
    },
    widest_ub_atomic=4,
    atomics_without_result=_HALVES,
    merges_atomic_lanes=_merges_lanes,
    cost=cost,
)
