"""Finds elements of an output that are right only because they were given that way."""

from collections.abc import Mapping

from histostory.checks.provenance import Stores
from histostory.errors import KernelError, Position
from histostory.harness import difference
from histostory.harness.arguments import bytes_of
from histostory.ir.types import GARBAGE, Array


def left_alone(name: str, before: Array, stores: Stores, where: Position) -> KernelError | None:
    """What the kernel reads, as a sum's starting zeros, is an input too."""
    if stores.is_read or stores.written.all():
        return None
    left = ~stores.written.reshape(before.shape)
    place = f" ({words})" if (words := difference.pattern(left)) else ""
    summary = f"no thread wrote {difference.share(name, left)}{place}, which match only by luck"
    remedy = f"write them, or let the reference start from the `{name}` that it is given"
    return KernelError("result", summary, where, (), remedy)


def may_be_meant(before: Array, stores: Stores, expected: Mapping[str, Array | None]) -> bool:
    """One value all over may be a background, like the zeros behind a compaction's survivors."""
    elements, outputs = bytes_of(before), sum(each is not None for each in expected.values())
    did_work = stores.written.any() or (stores.is_writable and outputs > 1)
    return bool(did_work and (elements == elements[0]).all() and (elements != GARBAGE).any())
