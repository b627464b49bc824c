"""The values of a case's inputs, drawn as the vendor's test kit draws them."""

import math
from importlib import import_module
from typing import Any

import numpy as np

from histostory.folders.cases import TensorSpec, is_sequence
from histostory.ir.types import Array

_DEFAULT_RANGE = -2, 2


def stored_shape(tensor: TensorSpec) -> tuple[int, ...]:
    """A scalar is stored as one element, and a complex32 as a last axis of two halves."""
    shape = tensor.shape or (1,)
    return (*shape, 2) if tensor.element.name == "complex32" else shape


def draw(tensor: TensorSpec, random: np.random.Generator) -> Array:
    """Draws uniform values. The range's ends, and any further entries, fill a quarter of them."""
    dtype = tensor.element.dtype
    shape = stored_shape(tensor)
    if dtype.kind == "c":
        parts = _draw_flat(np.dtype(np.float32), 2 * math.prod(shape), tensor.range, random)
        return parts.view(dtype).reshape(shape)
    return _draw_flat(dtype, math.prod(shape), tensor.range, random).reshape(shape)


def _draw_flat(dtype: np.dtype[Any], count: int, given: Any, random: np.random.Generator) -> Array:
    entries = list(given) if is_sequence(given) else []
    entries += [None] * (2 - len(entries))  # a missing end takes the default
    planted = [
        usual if end is None else end for end, usual in zip(entries, _DEFAULT_RANGE)
    ] + entries[2:]
    if dtype.kind not in "iub" and all(each != each for each in planted):
        return np.full(count, np.nan).astype(dtype)
    least, most = _limits(dtype)
    # NaN, which differs from itself, can be planted but cannot end a range.
    ends = [usual if end != end else end for end, usual in zip(planted, _DEFAULT_RANGE)]
    low, high = (float(min(max(end, least), most)) for end in ends)
    share = random.random(count)
    with np.errstate(all="ignore"):
        values = low * (1 - share) + high * share if low != high else np.full(count, low)
        if dtype.kind in "iu":  # the largest integers have no float of their own
            values = values.clip(least, np.nextafter(float(most + 1), 0))
        values = values.astype(dtype)
        places = random.permutation(count)[: count // 4]
        for number, value in enumerate(planted):
            if dtype.kind in "iu":
                value = 0 if value != value else int(min(max(value, least), most))
            values[places[number :: len(planted)]] = value
    return values


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if dtype.kind == "b":
        return 0, 1
    if dtype.name in ("float16", "float32", "float64"):
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    limits = import_module("ml_dtypes").finfo(dtype)
    return float(limits.min), float(limits.max)


def as_tensor(value: Any, tensor: TensorSpec) -> Array:
    """Converts values from a case's attributes or from input.py. A lone value fills the tensor."""
    array = as_numpy(value)
    with np.errstate(all="ignore"):
        array = np.ascontiguousarray(array.astype(tensor.element.dtype, copy=False))
    shape = stored_shape(tensor)
    if array.size == 1 != math.prod(shape):
        return np.full(shape, array.ravel()[0], array.dtype)
    return array.reshape(shape) if array.size == math.prod(shape) else array


def as_numpy(value: Any) -> Array:
    """Converts any library's tensor. PyTorch's bfloat16 is widened, as NumPy cannot take it."""
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":
        value = value.float()
    return np.asarray(value.detach() if hasattr(value, "detach") else value)
