"""Blocks per SM on an NVIDIA H100, by the rules of cuda_occupancy.h for sm_90.

They assume the shared-memory opt-in and the default carve-out.
"""

from dataclasses import dataclass

from histostory.ir.types import WARP, ceil_div, round_up

SMS = 132  # on the H100 SXM
WARPS_PER_SM = 64
PORTABLE_CLUSTER = 8
_MOST_BLOCKS = 32
_MOST_THREADS = 1024
_PARTITIONS = 4
_PARTITION_REGISTERS = 16384
_REGISTER_STEP = 256
SHARED_PER_SM = 233472
SHARED_RESERVED = 1024
_SHARED_STEP = 128


@dataclass(frozen=True)
class Occupancy:
    warps: int  # of one block
    limits: dict[str, int]  # the blocks that each resource would allow

    @property
    def blocks_per_sm(self) -> int:
        return min(self.limits.values())

    @property
    def occupancy(self) -> float:
        return self.blocks_per_sm * self.warps / WARPS_PER_SM

    @property
    def limiters(self) -> list[str]:
        return [name for name, blocks in self.limits.items() if blocks == self.blocks_per_sm]

    @property
    def limiters_in_words(self) -> str:
        return " and ".join(self.limiters).replace("_", " ")


def h100_occupancy(threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps = ceil_div(threads, WARP)
    limits = {"warps": WARPS_PER_SM // warps if threads <= _MOST_THREADS else 0}
    if registers:
        per_warp = round_up(registers * WARP, _REGISTER_STEP)
        limits["registers"] = _PARTITIONS * (_PARTITION_REGISTERS // per_warp) // warps
    per_block = round_up(shared_bytes + SHARED_RESERVED, _SHARED_STEP)
    limits["shared_memory"] = SHARED_PER_SM // per_block
    limits["blocks"] = _MOST_BLOCKS
    return Occupancy(warps, limits)
