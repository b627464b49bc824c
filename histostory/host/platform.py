"""What host code may ask about the simulated chip. include/platform.h has the questions."""

from histostory.chips.chip import Chip
from histostory.errors import InputError
from histostory.ir.types import WARP

# Values of CoreMemType.
_L2 = 4
_UB = 5


class Platform:
    def __init__(self, chip: Chip) -> None:
        self._chip = chip

    def cores(self) -> int:
        return self._chip.cores

    def memory_size(self, memory: int) -> int:
        if memory not in (_L2, _UB):
            raise InputError("GetCoreMemSize is supported only for UB and L2: we have no Cube")
        return self._chip.l2_bytes if memory == _L2 else self._chip.aicore_ub_kib << 10

    @property
    def attributes(self) -> dict[int, int]:
        """The answer for each value of aclrtDevAttr. Two vector cores go with each Cube."""
        chip = self._chip
        threads = chip.architecture.most_threads
        cubes = chip.cores // 2
        return {
            101: cubes,  # AICORE_CORE_NUM
            102: cubes,  # CUBE_CORE_NUM
            201: chip.cores,  # VECTOR_CORE_NUM
            202: WARP,  # WARP_SIZE
            203: threads,  # MAX_THREAD_PER_VECTOR_CORE
            209: threads,  # MAX_THREADS_PER_BLOCK
            302: chip.l2_bytes,  # L2_CACHE_SIZE
        }
