"""DumpTensor and asc_dump, which print elements of a buffer or of a register.

A dump orders no pipes and checks no values, so adding one to a kernel neither hides a fault nor
causes one. Only its bounds are checked. An element with no defined value is printed as `?`:

    Dump 7 of `tile` in block 0: [1.0, 2.0, ?, ?]
"""

from typing import Any

import numpy as np

from histostory.core.core import Core
from histostory.core.ub import UbView
from histostory.ir.types import UINT8, Array, Scalar, Type


def format_memory(core: Core, pointer: int, tag: int, count: int, element: Type) -> str:
    """Returns the dump of `count` elements at a pointer. `tag` is the user's number for it."""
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
    return _format_line(core, f"`{buffer.name}`", tag, element, data, is_defined)


def format_register(
    core: Core, data: Array, causes: Any, tag: int, count: int, element: Type
) -> str:
    """Returns the dump of a register's first elements. For `causes`, see vector/undefined.py."""
    core.require_within("dump_size", count, len(data) // element.size)
    size = count * element.size
    is_defined = None if causes is None else causes[:size] == 0
    return _format_line(core, "a register", tag, element, data[:size], is_defined)


def _format_line(
    core: Core, name: str, tag: int, element: Type, data: Array, is_defined: Array | None
) -> str:
    """`is_defined` has a flag for each byte. A type that is no number is printed as its bytes."""
    kind = element if isinstance(element, Scalar) else UINT8
    words = [str(each) for each in np.ascontiguousarray(data).view(kind.dtype)]
    if is_defined is not None:
        is_whole = is_defined.reshape(-1, kind.size).all(axis=1)
        for index in np.flatnonzero(~is_whole):
            words[index] = "?"
    return f"Dump {tag} of {name} in block {core.block}: [{', '.join(words)}]\n"
