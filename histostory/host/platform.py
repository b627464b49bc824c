"""What host code may ask about the simulated chip. include/platform.h has the questions."""

from histostory.chips.chip import Chip
from histostory.errors import InputError
from histostory.ir.types import WARP

_L2, _UB = 4, 5  # in CoreMemType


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
        """By aclrtDevAttr. Two vector cores go with each Cube."""
        chip = self._chip
        threads = self._chip.architecture.most_threads
        cubes = chip.cores // 2
        return {
            101: cubes,
            102: cubes,
            201: chip.cores,
            202: WARP,
            203: threads,
            209: threads,
            302: chip.l2_bytes,
        }
