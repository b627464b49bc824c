"""DumpTensor and asc_dump. They order nothing and check no values, so that adding one to a kernel
neither hides a fault nor earns one."""

from typing import Any

import numpy as np

from histostory.core.core import Core
from histostory.core.ub import UbView
from histostory.ir.types import UINT8, Array, Scalar, Type


def of_memory(core: Core, pointer: int, tag: int, count: int, element: Type) -> str:
    core.require_set(pointer)
    buffer = core.launch.memory.find(pointer)
    offset = pointer - buffer.base
    size = count * element.size
    if not 0 <= offset <= buffer.size - size:
        core.fail_outside("dump", buffer, offset, size)
    is_defined = None
    if isinstance(buffer, UbView):
        offset += core.slot * buffer.pitch
        is_defined = buffer.written[offset : offset + size] if core.hazards else None
    data = buffer.data[offset : offset + size]
    return _text(core, f"`{buffer.name}`", tag, element, data, is_defined)


def of_register(core: Core, data: Array, causes: Any, tag: int, count: int, element: Type) -> str:
    core.require_within("dump_size", count, len(data) // element.size)
    size = count * element.size
    is_defined = None if causes is None else causes[:size] == 0
    return _text(core, "a register", tag, element, data[:size], is_defined)


def _text(
    core: Core, name: str, tag: int, element: Type, data: Array, is_defined: Array | None
) -> str:
    """An element with no defined value shows as `?`, and one that is no number as its bytes."""
    kind = element if isinstance(element, Scalar) else UINT8
    words = [str(each) for each in np.ascontiguousarray(data).view(kind.dtype)]
    if is_defined is not None:
        for index in np.flatnonzero(~is_defined.reshape(-1, kind.size).all(axis=1)):
            words[index] = "?"
    return f"Dump {tag} of {name} in block {core.block}: [{', '.join(words)}]\n"
