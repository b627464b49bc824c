"""Another library's tensor as a NumPy array on the same memory.

`numpy.from_dlpack` refuses bfloat16 and fp8, and makes some tensors read-only, so this reads the
protocol's struct itself.
"""

import ctypes
from typing import Any

import numpy as np

from histostory.ir.types import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, Array

# The protocol's device types.
_CPU = 1
_PINNED = 3
# Its flags.
_READ_ONLY = 1
_IS_COPY = 2
# Its type codes, for the kinds that NumPy has and for those from ml_dtypes.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_EXTRA_TYPES = {4: BFLOAT16, 10: FLOAT8_E4M3, 12: FLOAT8_E5M2}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CapsuleOwner:
    """Holds the capsule, and so the memory, for as long as an array uses it."""

    def __init__(self, capsule: object, interface: dict[str, Any]) -> None:
        self._capsule = capsule
        self.__array_interface__ = interface


def as_array(source: Any) -> Array:
    """If the memory cannot be shared, this raises BufferError or the library's own exception."""
    try:
        capsule = source.__dlpack__(max_version=(1, 0))
    except TypeError:  # a library from before version 1 of the protocol
        capsule = source.__dlpack__()
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    is_versioned = name.endswith(b"versioned")
    header = _DLManagedTensorVersioned.from_address(address) if is_versioned else None
    tensor = header.tensor if header else _DLTensor.from_address(address)
    if tensor.device[0] not in (_CPU, _PINNED):
        raise BufferError("it is not in the CPU's memory")
    size = tensor.bits // 8
    dtype = None
    if tensor.code in _EXTRA_TYPES:
        dtype = _EXTRA_TYPES[tensor.code].dtype
    elif tensor.code in _KINDS and size:
        dtype = np.dtype(f"{_KINDS[tensor.code]}{size}")
    if dtype is None or tensor.lanes != 1:
        raise BufferError("the device lacks its type")
    shape = tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.zeros(shape, dtype)
    # What a kernel writes to a copy would be lost, so a copy can only be an input.
    is_read_only = bool(header and header.flags & (_READ_ONLY | _IS_COPY))
    strides = tuple(size * n for n in tensor.strides[: tensor.ndim]) if tensor.strides else None
    interface = {
        "version": 3,
        "shape": shape,
        "typestr": f"|V{size}",
        "strides": strides,
        "data": (tensor.data + tensor.byte_offset, is_read_only),
    }
    return np.asarray(_CapsuleOwner(capsule, interface)).view(dtype)
