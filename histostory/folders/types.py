"""The element types that a case may name."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from histostory.ir.types import Array


class DataType(NamedTuple):
    name: str  # as NumPy, or ml_dtypes, has it
    constant: str  # the framework's
    cpp: str

    @property
    def dtype(self) -> np.dtype[Any]:
        """Raises ModuleNotFoundError if it needs ml_dtypes. A complex32 is a pair of these."""
        name = "float16" if self.name == "complex32" else self.name
        is_extra = name.startswith(("bfloat", "float8"))
        return np.dtype(getattr(import_module("ml_dtypes"), name) if is_extra else name)


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_ALL = [
    *(DataType(name, f"DT_{name.upper()}", f"{name}_t") for name in _INTEGERS),
    DataType("bool", "DT_BOOL", "bool"),
    DataType("float16", "DT_FLOAT16", "half"),
    DataType("bfloat16", "DT_BF16", "bfloat16_t"),
    DataType("float32", "DT_FLOAT", "float"),
    DataType("float64", "DT_DOUBLE", "double"),
    DataType("complex32", "DT_COMPLEX32", "complex32"),
    DataType("complex64", "DT_COMPLEX64", "complex64"),
    DataType("float8_e5m2", "DT_FLOAT8_E5M2", "fp8_e5m2_t"),
    DataType("float8_e4m3fn", "DT_FLOAT8_E4M3FN", "fp8_e4m3fn_t"),
]
_OTHER_NAMES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
}
ELEMENTS = {each.name: each for each in _ALL} | {each.constant: each for each in _ALL}
ELEMENTS |= {other: ELEMENTS[name] for other, name in _OTHER_NAMES.items()}


def for_the_device(array: Array) -> Array:
    """Views an array in a type that GM can hold.

    Doubles become integers: kernels only move them.
    """
    if array.dtype == np.complex64:
        return array.view([("real", np.float32), ("imag", np.float32)])
    return array.view(np.uint64) if array.dtype == np.float64 else array
