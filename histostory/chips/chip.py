"""The hardware's numbers: the built-in chip file, and a user's overrides of it."""

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import tomli

from histostory.chips.architecture import Architecture
from histostory.chips.ascend950 import ASCEND_950
from histostory.chips.h100 import H100
from histostory.errors import InputError, printable, suggestion
from histostory.files import read_text

ARCHITECTURES = {"ascend950": ASCEND_950, "h100": H100}
_NAMES = ", ".join(ARCHITECTURES)
CHIP_FILE = Path(__file__).with_name("ascend950.toml")

# Chip files of earlier releases may have these fitted keys. They are ignored, with a warning.
_RETIRED = (
    "branch_cycles",
    "miss_slots",
    "write_back_share",
    "split_instructions",
    "first_touch_ns",
    "scalar_access_cycles",
)


def _fixed_key(low: float, high: float) -> Any:
    """Declares a key that is not fitted, with the range that a chip file may give it."""
    return field(metadata={"allowed": (low, high)})


def _fitted_key(low: float, high: float) -> Any:
    """Declares a fitted key. The fit stays in this plausible range, but a user's file need not."""
    return field(metadata={"allowed": (1e-6, 1e9), "plausible": (low, high)})


@dataclass(frozen=True)
class Chip:
    """ascend950.toml says what each key means."""

    cores: int = _fixed_key(1, 4096)
    clock_mhz: float = _fixed_key(1, 1e6)
    schedulers: int = _fixed_key(1, 64)
    simt_ub_kib: int = _fixed_key(1, 4096)
    aicore_ub_kib: int = _fixed_key(1, 4096)
    data_cache_min_kib: int = _fixed_key(1, 512)
    data_cache_max_kib: int = _fixed_key(1, 512)
    l2_mib: int = _fixed_key(1, 1 << 16)
    l2_gb_per_s: float = _fixed_key(1e-3, 1e9)
    gm_gb_per_s: float = _fixed_key(1e-3, 1e9)
    stack_bytes: int = _fixed_key(0, 1 << 15)

    launch_ns: float = _fitted_key(100, 2000)
    dispatch_ns: float = _fitted_key(5, 30)
    block_switch_ns: float = _fitted_key(100, 2000)
    block_setup_ns: float = _fitted_key(50, 500)
    cold_start_ns: float = _fitted_key(100, 1500)
    core_touch_ns: float = _fitted_key(2, 40)
    startup_sectors: float = _fitted_key(10, 300)
    call_ns: float = _fitted_key(100, 300)
    warp_start_cycles: float = _fitted_key(0.5, 16)
    issue_cycles: float = _fitted_key(1, 4)
    special_cycles: float = _fitted_key(2, 8)
    slow_path_instructions: float = _fitted_key(100, 3000)
    alu_latency_cycles: float = _fitted_key(1, 12)
    jump_cycles: float = _fitted_key(3, 60)
    fork_instructions: float = _fitted_key(0.5, 8)
    access_cycles: float = _fitted_key(2, 20)
    barrier_cycles: float = _fitted_key(10, 400)
    queueing_factor: float = _fitted_key(0.5, 4)
    convoy_share: float = _fitted_key(0.1, 1)
    ub_latency_cycles: float = _fitted_key(5, 150)
    ub_pass_cycles: float = _fitted_key(0.5, 4)
    ub_atomic_lane_cycles: float = _fitted_key(0.5, 4)
    cache_pass_cycles: float = _fitted_key(0.5, 4)
    miss_cycles: float = _fitted_key(1, 16)
    miss_delay_cycles: float = _fitted_key(4, 80)
    fetch_sector_cycles: float = _fitted_key(1, 8)
    fetch_from_gm_cycles: float = _fitted_key(0.1, 4)
    store_sector_cycles: float = _fitted_key(1, 8)
    partial_write_cycles: float = _fitted_key(0.5, 16)
    l2_latency_cycles: float = _fitted_key(100, 600)
    gm_latency_cycles: float = _fitted_key(300, 1200)
    gm_queue_cycles: float = _fitted_key(10, 600)
    gm_write_factor: float = _fitted_key(1, 3)
    atomic_add_ns: float = _fitted_key(10, 100)
    atomic_fetch_ns: float = _fitted_key(50, 400)
    atomic_transit_ns: float = _fitted_key(5, 100)
    atomic_send_ns: float = _fitted_key(2, 40)
    atomic_slots: float = _fitted_key(2, 16)
    scalar_cycles: float = _fitted_key(0.3, 2)
    copy_issue_cycles: float = _fitted_key(10, 160)
    copy_sector_cycles: float = _fitted_key(0.5, 2)
    copy_store_cycles: float = _fitted_key(100, 600)
    copy_load_cycles: float = _fitted_key(100, 800)
    copy_miss_cycles: float = _fitted_key(100, 800)
    copy_write_factor: float = _fitted_key(1, 2)
    gm_row_sectors: float = _fitted_key(0.01, 0.5)
    vector_call_cycles: float = _fitted_key(8, 50)
    vector_loop_cycles: float = _fitted_key(1, 10)
    vector_barrier_cycles: float = _fitted_key(2, 40)
    vector_conflict_cycles: float = _fitted_key(0.5, 2)
    vector_division_cycles: float = _fitted_key(10, 100)

    launch_error: float = _fixed_key(0, 10)
    core_error: float = _fixed_key(0, 10)
    memory_error: float = _fixed_key(0, 10)
    atomics_error: float = _fixed_key(0, 10)

    remote_latency_cycles: float = field(default=0, metadata={"allowed": (0, 1e9)})
    remote_sector_cycles: float = field(default=0, metadata={"allowed": (0, 1e9)})
    base: str = "ascend950"

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.base]

    @property
    def id(self) -> str:
        numbers = [value if isinstance(value, str) else float(value) for value in astuple(self)]
        return hashlib.sha256(repr(numbers).encode()).hexdigest()[:12]

    @property
    def l2_bytes(self) -> int:
        return round(self.l2_mib * 2**20)

    @property
    def peak_gflops(self) -> float:
        return 2 * self.architecture.float_lanes * self.cores * self.clock_mhz / 1000

    def cycles(self, nanoseconds: float) -> float:
        return nanoseconds * self.clock_mhz / 1000

    def sector_cycles(self, gb_per_s: float) -> float:
        """Returns the cycles that one sector takes at this bandwidth."""
        return self.cycles(self.architecture.sector_bytes / gb_per_s)

    def data_cache_bytes(self, ub_bytes: int) -> int:
        """The cache is carved from the UB that the kernel leaves."""
        left = self.aicore_ub_kib * 1024 - ub_bytes
        return max(min(left, self.data_cache_max_kib * 1024), self.data_cache_min_kib * 1024)


PLAUSIBLE: dict[str, tuple[float, float]] = {
    key.name: key.metadata["plausible"] for key in fields(Chip) if "plausible" in key.metadata
}


@cache
def builtin_chip(name: str = "ascend950") -> Chip:
    return Chip(**tomli.loads(CHIP_FILE.with_stem(name).read_text("utf-8")), base=name)


def load_chip(path: str | os.PathLike[str] | None = None, cores: int | None = None) -> Chip:
    """`path` is a chip file, or the name of a built-in chip."""
    if path is None:
        chip = builtin_chip()
    elif os.fspath(path).lower() in ARCHITECTURES:
        chip = builtin_chip(os.fspath(path).lower())
    else:
        chip = _read_chip_file(path)
    return chip if cores is None else _apply_overrides(chip, {"cores": cores}, "")


def _read_chip_file(path: str | os.PathLike[str]) -> Chip:
    if not Path(path).suffix and not os.path.exists(path):
        raise InputError(f"{path} is no chip file, and no built-in chip ({_NAMES})")
    text = read_text(Path(path))
    try:
        overrides = tomli.loads(text)
        repr(overrides)  # Python refuses to print a number of thousands of digits
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    base = str(overrides.pop("base", builtin_chip().base)).lower()
    if base not in ARCHITECTURES:
        raise InputError(f"{path}: `base` must be one of {_NAMES}, not {base!r}")
    if retired := tuple(key for key in _RETIRED if key in overrides):
        _warn_once(os.fspath(path), retired)
    current = {key: value for key, value in overrides.items() if key not in retired}
    return _apply_overrides(builtin_chip(base), current, f"{path}: ")


@cache
def _warn_once(path: str, retired: tuple[str, ...]) -> None:
    keys = ", ".join(f"`{key}`" for key in retired)
    text = f"Warning: {path}: the model no longer has {keys}, which it ignores. The file's other "
    print(printable(text + "fitted keys may suit it badly: keep only your own."), file=sys.stderr)


def _apply_overrides(chip: Chip, overrides: Mapping[str, Any], origin: str) -> Chip:
    keys = {key.name: key for key in fields(Chip)}
    for name, value in overrides.items():
        if name not in keys:
            if isinstance(value, dict):
                raise InputError(f"{origin}unknown table [{name}]; keys stand at the top level")
            raise InputError(f"{origin}unknown key `{name}`{suggestion(name.lower(), keys, 0)}")
        whole = keys[name].type is int
        low, high = keys[name].metadata["allowed"]
        if isinstance(value, bool) or not isinstance(value, Integral if whole else Real):
            kind = "a whole number" if whole else "a number"
            raise InputError(f"{origin}`{name}` must be {kind}, not {value!r}")
        if not low <= value <= high and value != getattr(chip, name):
            raise InputError(f"{origin}`{name}` must be from {low:g} to {high:g}, not {value}")
    chip = replace(chip, **overrides)
    if chip.data_cache_min_kib > chip.data_cache_max_kib:
        raise InputError(f"{origin}`data_cache_min_kib` is above `data_cache_max_kib`")
    return chip
