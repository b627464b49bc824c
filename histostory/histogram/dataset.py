"""A data set, and its four files in the vendor's layout: raw, little-endian, no header."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from histostory.errors import InputError, plural
from histostory.files import os_errors, size_of, write_all
from histostory.histogram.rule import MOST_BINS, MOST_VALUES, Binning
from histostory.ir.types import Array

FILES = X, MIN, MAX, GOLDEN = "input/x.bin", "input/min.bin", "input/max.bin", "output/golden.bin"


@dataclass(frozen=True, eq=False)
class DataSet:
    name: str
    x: Array
    binning: Binning

    @cached_property
    def golden(self) -> Array:
        """The correct count of each bin."""
        return self.binning.count(self.x)

    @property
    def files(self) -> dict[str, memoryview]:
        ends = (np.array([end], "<f4") for end in (self.binning.lo, self.binning.hi))
        arrays = self.x.astype("<f4", copy=False), *ends, self.golden
        return {name: array.view(np.uint8).data for name, array in zip(FILES, arrays)}

    @cached_property
    def sums(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}

    @property
    def id(self) -> str:
        return hashlib.sha256("".join(self.sums.values()).encode()).hexdigest()[:12]

    def __str__(self) -> str:
        binning = self.binning
        lo, hi = binning.ends
        widened = f" (min = max = {binning.lo!s}, widened by 1)" if binning.is_widened else ""
        sizes = f"{plural(len(self.x), 'value')}, {plural(binning.bins, 'bin')}"
        return f"{self.name} ({sizes} from {lo!s} to {hi!s}{widened})"

    def save(self, folder: Path) -> None:
        write_all({folder / name: data for name, data in self.files.items()})


def read_raw(path: Path, dtype: str, limit: int) -> Array:
    """Reads a file without a header, which may hold at most `limit` values."""
    size = size_of(path)
    name = np.dtype(dtype).name
    width = np.dtype(dtype).itemsize
    if size % width:
        raise InputError(f"{path} has {size:,} B, no whole number of {name}: is it cut short?")
    count = size // width
    if count > limit:
        raise InputError(f"{path} holds {count:,} {name} values, above the limit of {limit:,}")
    with os_errors(path, "read"):
        return np.fromfile(path, dtype).astype(name, copy=False)


def load(folder: Path) -> DataSet:
    """Reads a data set, and refuses one whose golden file does not follow from its inputs."""
    with os_errors(folder, "read"):
        if not folder.is_dir():
            state = "is not a folder" if folder.exists() else "does not exist"
            raise InputError(f"the data set {folder} {state}; make one with `histostory gen-data`")
    ends = []
    for name in MIN, MAX:
        size = size_of(folder / name)
        if size != 4:
            raise InputError(f"{folder / name} has {size:,} B and must hold one float32, 4 B")
        ends.append(float(read_raw(folder / name, "<f4", 1)[0]))
    golden = read_raw(folder / GOLDEN, "<i4", MOST_BINS)
    if not len(golden):
        raise InputError(f"{folder / GOLDEN} is empty, and bins must be at least 1")
    binning = Binning.checked(ends[0], ends[1], len(golden))
    data = DataSet(str(folder), read_raw(folder / X, "<f4", MOST_VALUES), binning)
    if wrong := int(np.count_nonzero(golden != data.golden)):
        total = int(golden.sum())
        inside = int(data.golden.sum())
        hint = ""
        if total > len(data.x):
            hint = f" It counts {total:,} values and {X} holds {len(data.x):,}: is that cut short?"
        elif total != inside:
            hint = f" It counts {total:,} values, and {inside:,} are in the range."
        raise InputError(
            f"the golden {folder / GOLDEN} does not belong to its inputs: {wrong:,} of its "
            f"{len(golden):,} bins differ from the float32 rule.{hint} "
            "Write the data set again with `histostory gen-data`"
        )
    return data
