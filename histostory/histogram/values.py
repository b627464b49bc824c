"""Reads a user's values. A raw file has no type, so the user is warned if float32 looks wrong."""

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
_SAMPLE_SIZE = 100_000  # values that are examined for signs of another type
_FOR_TEXT = 'If it is text, convert it first: numpy.save("x.npy", numpy.loadtxt(...))'
_ADVICE = f"If it is raw, give its type with --dtype. {_FOR_TEXT}"


def read_values(path: Path, dtype: str | None, warn: Callable[[str], None]) -> Array:
    size = size_of(path)
    with os_errors(path, "read"), path.open("rb") as file:
        is_npy = file.read(6) == np.lib.format.MAGIC_PREFIX
    if is_npy:
        stored = _read_npy(path)
        if dtype and stored.dtype.name != dtype:
            raise InputError(f"{path} says that it holds {stored.dtype.name}: drop --dtype {dtype}")
    elif path.suffix.lower() in (".npy", ".npz"):
        guess = "empty, a zip archive or another format"
        raise InputError(f"{path} is not a .npy file but {guess}; save one array with numpy.save")
    elif dtype:
        stored = _read_as(path, dtype)
        if path.suffix.lower() in _OTHER_FORMATS:
            warn(f"Warning: {path} is read as raw bytes, in spite of its name. {_FOR_TEXT}.")
    elif size % 4:
        raise InputError(
            f"{path} has {size:,} B, no whole number of float32: is it cut short? {_ADVICE}"
        )
    else:
        stored = read_raw(path, "<f4", MOST_VALUES)
        warn(f"Note: {path} is read as raw little-endian float32.")
        if reason := _suspicious_name(path) or _suspicious_values(stored[:_SAMPLE_SIZE]):
            warn(f"Warning: that seems unlikely, since {reason}. {_ADVICE}.")
    with np.errstate(over="ignore"):
        # A .npy file is only mapped, so it is copied. Raw values are in memory already.
        return stored.astype(np.float32, order="C", copy=is_npy).reshape(-1)


def _read_as(path: Path, dtype: str) -> Array:
    if dtype == "bfloat16":  # the upper half of a float32
        return (read_raw(path, "<u2", MOST_VALUES).astype(np.uint32) << 16).view(np.float32)
    return read_raw(path, np.dtype(dtype).newbyteorder("<").str, MOST_VALUES)


def _suspicious_name(path: Path) -> str | None:
    """Returns why the file's name suggests something other than raw float32, if it does."""
    if path.suffix.lower() in _OTHER_FORMATS:
        return f"its name ends in {path.suffix}"
    match = _OTHER_TYPE.search(path.name.lower())
    return f"its name says {match[0]}" if match else None


def _suspicious_values(x: Array) -> str | None:
    """Returns why the values look like the bytes of another type, if they do."""
    is_nonzero = x.view(np.uint32) << 1 != 0  # the shift drops the sign
    numbers = x[is_nonzero]
    if not len(numbers):
        return None
    is_ordinary = np.isfinite(numbers) & (np.abs(numbers) >= np.finfo(np.float32).tiny)
    if is_ordinary.mean() < 0.5:
        return "most values are NaN or nearly zero, as integers would be"
    if len(x) >= 4 and not len(x) % 2 and not x.view(np.uint32)[::2].any():
        return "every other value is zero, as in float64 or int64"
    low, high = np.quantile(np.log10(np.abs(numbers[is_ordinary])), [0.05, 0.95])
    if high - low > 10:
        return f"the values spread over {high - low:.0f} powers of ten, as float64 or text would"
    raw = x.view(np.uint8)
    is_printable = ((raw >= ord(" ")) & (raw <= ord("~"))) | np.isin(raw, list(b"\t\n\r"))
    if len(x) >= 4 and is_printable.mean() > 0.95:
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
