"""NVIDIA's H100 SXM. h100.toml has the numbers that may be changed."""

from histostory.chips.architecture import Architecture
from histostory.chips.ascend950 import ASCEND_950
from histostory.chips.instructions import cost
from histostory.chips.occupancy import h100_occupancy
from histostory.ir.opcodes import AtomicOp
from histostory.ir.types import INT64, UINT16, UINT64
from histostory.wording import Wording

H100 = Architecture(
    name="H100",
    label="H100",
    wording=Wording.of_terms(
        {
            "a UB": "a shared memory",
            "UB": "shared memory",
            "GM": "global memory",
            "A core": "An SM",
            "a core": "an SM",
            "cores": "SMs",
            "core": "SM",
            "data cache": "L1 cache",
            "Task Duration": "Duration",
            "Task": "time",
        }
    ),
    caveats=(
        "On the H100 only streams were checked against a chip: atomics, barriers, arithmetic, "
        "clusters, a launch's fixed time and the range were not.",
    ),
    most_blocks=1 << 20,  # the simulator's limit; the chip's is only that of each dimension
    largest_grid=((1 << 31) - 1, 65535, 65535),
    most_threads=1024,
    largest_block=(1024, 1024, 64),
    largest_cluster=16,
    blocks_per_core=lambda *block: h100_occupancy(*block).blocks_per_sm,
    has_scalar_unit=False,
    profiler="nsight",
    is_fitted=False,
    has_independent_lanes=True,
    float_lanes=128,
    default_launch_bounds=1024,
    heeds_register_hints=True,
    registers_per_core=65536,
    most_registers=255,
    sector_bytes=32,
    gm_alignment=256,
    ub_alignment=16,
    banks=32,
    bank_bytes=4,
    banks_take_turns=False,
    cache_word_bytes=16,
    readers_fence=True,
    waits_for_stores=False,
    keeps_stores=False,
    widest_access=16,
    # Where the H100 lacks one of Ascend's instructions, a few shuffles or a CAS loop do the same.
    reductions=(*ASCEND_950.reductions, INT64, UINT64),
    atomics={**ASCEND_950.atomics, AtomicOp.CAS: (*ASCEND_950.atomics[AtomicOp.CAS], UINT16)},
    widest_ub_atomic=8,
    atomics_without_result=(),
    merges_atomic_lanes=lambda atomic: not atomic.results,
    cost=cost,
)
