"""Reads a user's values. A raw file does not say its type, so we say what we took it for."""

import re
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError

import numpy as np

from histostory.errors import InputError
from histostory.files import os_errors, size_of
from histostory.histogram.dataset import read_raw
from histostory.histogram.rule import MOST_VALUES, check_size
from histostory.ir.types import Array

_OTHER_FORMATS = ".csv", ".tsv", ".txt", ".log", ".json", ".pkl", ".pickle", ".pt", ".zip", ".gz"
_OTHER_TYPE = re.compile(
    r"(?<![a-z])(u?int\d*|[iu](8|16|32|64)|(b?f|fp|b?float)(16|64)|double|half)(?![a-z\d])"
)
_FOR_TEXT = 'If it is text, convert it first: numpy.save("x.npy", numpy.loadtxt(...))'
_ADVICE = f"If it is raw, give its type with --dtype. {_FOR_TEXT}"


def read_values(path: Path, dtype: str | None, tell: Callable[[str], None]) -> Array:
    size = size_of(path)
    with os_errors(path, "read"), path.open("rb") as file:
        is_npy = file.read(6) == np.lib.format.MAGIC_PREFIX
    if is_npy:
        stored = _read_npy(path)
        if dtype and stored.dtype.name != dtype:
            raise InputError(f"{path} says that it holds {stored.dtype.name}: drop --dtype {dtype}")
    elif path.suffix.lower() in (".npy", ".npz"):
        found = "empty, a zip archive or another format"
        raise InputError(f"{path} is not a .npy file but {found}; save one array with numpy.save")
    elif dtype:
        stored = _read_as(path, dtype)
        if path.suffix.lower() in _OTHER_FORMATS:
            tell(f"Warning: {path} is read as raw bytes, in spite of its name. {_FOR_TEXT}.")
    elif size % 4:
        raise InputError(
            f"{path} has {size:,} B, no whole number of float32: is it cut short? {_ADVICE}"
        )
    else:
        stored = read_raw(path, "<f4", MOST_VALUES)
        tell(f"Note: {path} is read as raw little-endian float32.")
        if doubt := _doubt_in_the_name(path) or _doubt_in_the_values(stored[:100_000]):
            tell(f"Warning: that seems unlikely, since {doubt}. {_ADVICE}.")
    with np.errstate(over="ignore"):
        # A .npy file is only mapped, so it is copied. Raw values are in memory already.
        return stored.astype(np.float32, order="C", copy=is_npy).reshape(-1)


def _read_as(path: Path, dtype: str) -> Array:
    if dtype == "bfloat16":  # the upper half of a float32
        return (read_raw(path, "<u2", MOST_VALUES).astype(np.uint32) << 16).view(np.float32)
    return read_raw(path, np.dtype(dtype).newbyteorder("<").str, MOST_VALUES)


def _doubt_in_the_name(path: Path) -> str | None:
    if path.suffix.lower() in _OTHER_FORMATS:
        return f"its name ends in {path.suffix}"
    found = _OTHER_TYPE.search(path.name.lower())
    return found and f"its name says {found[0]}"


def _doubt_in_the_values(x: Array) -> str | None:
    if not len(numbers := x[x.view(np.uint32) << 1 != 0]):
        return None
    is_ordinary = np.isfinite(numbers) & (np.abs(numbers) >= np.finfo(np.float32).tiny)
    if is_ordinary.mean() < 0.5:
        return "most values are NaN or nearly zero, as integers would be"
    if len(x) >= 4 and not len(x) % 2 and not x.view(np.uint32)[::2].any():
        return "every other value is zero, as in float64 or int64"
    least, most = np.quantile(np.log10(np.abs(numbers[is_ordinary])), [0.05, 0.95])
    if most - least > 10:
        return f"the values spread over {most - least:.0f} powers of ten, as float64 or text would"
    raw = x.view(np.uint8)
    if len(x) >= 4 and np.mean(((raw >= 32) & (raw < 127)) | np.isin(raw, (9, 10, 13))) > 0.95:
        return "nearly all of its bytes are printable"
    return None


def _read_npy(path: Path) -> Array:
    with os_errors(path, "read"):
        try:
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
            pickled = "object" in str(error).lower()
            cause = "holds pickled objects, not numbers" if pickled else "is cut short or damaged"
            raise InputError(f"{path} {cause} ({error})") from None
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {stored.dtype}, not real numbers")
    check_size(stored.size)
    return np.asarray(stored)
