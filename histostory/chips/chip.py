"""The hardware's numbers: the built-in chip file, and a user's overrides of it."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import tomli

from histostory.chips.architecture import Architecture
from histostory.chips.ascend950 import ASCEND_950
from histostory.errors import InputError, suggestion
from histostory.files import read_text

CHIP_FILE = Path(__file__).with_name("ascend950.toml")


def _documented(low: float, high: float) -> Any:
    return field(metadata={"allowed": (low, high)})


def _fitted(low: float, high: float) -> Any:
    """The fit stays inside this physically plausible range; a user's file need not."""
    return field(metadata={"allowed": (1e-6, 1e9), "plausible": (low, high)})


@dataclass(frozen=True)
class Chip:
    """ascend950.toml says what each key means."""

    cores: int = _documented(1, 4096)
    clock_mhz: float = _documented(1, 1e6)
    schedulers: int = _documented(1, 64)
    simt_ub_kib: int = _documented(1, 4096)
    aicore_ub_kib: int = _documented(1, 4096)
    data_cache_min_kib: int = _documented(1, 512)
    data_cache_max_kib: int = _documented(1, 512)
    l2_mib: int = _documented(1, 1 << 16)
    l2_gb_per_s: float = _documented(1e-3, 1e9)
    gm_gb_per_s: float = _documented(1e-3, 1e9)
    stack_bytes: int = _documented(0, 1 << 15)

    launch_ns: float = _fitted(100, 2000)
    dispatch_ns: float = _fitted(5, 30)
    block_switch_ns: float = _fitted(100, 2000)
    block_setup_ns: float = _fitted(50, 500)
    cold_start_ns: float = _fitted(100, 1500)
    startup_sectors: float = _fitted(10, 300)
    warp_start_cycles: float = _fitted(1, 32)
    alu_latency_cycles: float = _fitted(2, 20)
    branch_cycles: float = _fitted(5, 100)
    barrier_cycles: float = _fitted(10, 400)
    ub_latency_cycles: float = _fitted(5, 150)
    ub_pass_cycles: float = _fitted(0.5, 4)
    ub_atomic_lane_cycles: float = _fitted(0.5, 4)
    cache_pass_cycles: float = _fitted(0.5, 4)
    miss_slots: float = _fitted(32, 512)
    store_sector_cycles: float = _fitted(1, 8)
    partial_write_cycles: float = _fitted(0.5, 16)
    l2_latency_cycles: float = _fitted(100, 600)
    gm_latency_cycles: float = _fitted(300, 1200)
    atomic_add_ns: float = _fitted(10, 100)
    atomic_fetch_ns: float = _fitted(50, 400)
    atomic_transit_ns: float = _fitted(5, 100)
    atomic_send_ns: float = _fitted(2, 40)
    write_back_share: float = _fitted(0.05, 1)
    scalar_access_cycles: float = _fitted(5, 60)

    @property
    def architecture(self) -> Architecture:
        return ASCEND_950

    def resident_blocks(self, blocks: int) -> int:
        """How many of a grid's blocks run at the same time: one on each core."""
        return min(blocks, self.cores)

    @property
    def id(self) -> str:
        return hashlib.sha256(repr([float(v) for v in astuple(self)]).encode()).hexdigest()[:12]

    def cycles(self, nanoseconds: float) -> float:
        return nanoseconds * self.clock_mhz / 1000

    def sector_cycles(self, gb_per_s: float) -> float:
        """Cycles that one sector takes of a bandwidth."""
        return self.cycles(self.architecture.sector_bytes / gb_per_s)

    def data_cache_bytes(self, ub_bytes: int) -> int:
        """The cache is carved from the UB that the kernel leaves."""
        left = self.aicore_ub_kib * 1024 - ub_bytes
        return max(min(left, self.data_cache_max_kib * 1024), self.data_cache_min_kib * 1024)


PLAUSIBLE: dict[str, tuple[float, float]] = {
    key.name: key.metadata["plausible"] for key in fields(Chip) if "plausible" in key.metadata
}


@cache
def builtin_chip() -> Chip:
    return Chip(**tomli.loads(CHIP_FILE.read_text("utf-8")))


def load_chip(path: str | os.PathLike[str] | None = None, cores: int | None = None) -> Chip:
    chip = builtin_chip()
    if path is not None:
        try:
            overrides = tomli.loads(read_text(Path(path)))
        except (tomli.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}") from None
        chip = _overridden(chip, overrides, f"{path}: ")
    return chip if cores is None else _overridden(chip, {"cores": cores}, "")


def _overridden(chip: Chip, overrides: Mapping[str, Any], origin: str) -> Chip:
    keys = {key.name: key for key in fields(Chip)}
    for name, value in overrides.items():
        if name not in keys:
            if isinstance(value, dict):
                raise InputError(f"{origin}unknown table [{name}]; keys stand at the top level")
            raise InputError(f"{origin}unknown key `{name}`{suggestion(name.lower(), keys, 0)}")
        whole, (low, high) = keys[name].type is int, keys[name].metadata["allowed"]
        if isinstance(value, bool) or not isinstance(value, Integral if whole else Real):
            kind = "a whole number" if whole else "a number"
            raise InputError(f"{origin}`{name}` must be {kind}, not {value!r}")
        if not low <= value <= high:
            raise InputError(f"{origin}`{name}` must be from {low:g} to {high:g}, not {value}")
    chip = replace(chip, **overrides)
    if chip.data_cache_min_kib > chip.data_cache_max_kib:
        raise InputError(f"{origin}`data_cache_min_kib` is above `data_cache_max_kib`")
    return chip
