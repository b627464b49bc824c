"""The pipes' unfinished work on one piece of memory, which the next user must have waited for."""

from typing import NamedTuple

from histostory.errors import Position
from histostory.mte.pipes import SCALAR, Pipes


class Use(NamedTuple):
    pipe: str
    number: int  # on that pipe
    where: Position
    kind: str  # "read", "write" or "atomic add"
    span: range


class Uses(list[Use]):
    def unfinished(self, pipes: Pipes) -> "Uses":
        """Scalar issues all work, so what it has seen to be over is over for every pipe."""
        self[:] = (use for use in self if not pipes.has_seen(SCALAR, use.pipe, use.number))
        return self

    def rival(self, pipes: Pipes, pipe: str, kind: str, span: range) -> Use | None:
        for use in self.unfinished(pipes):
            overlaps = max(span.start, use.span.start) < min(span.stop, use.span.stop)
            if overlaps and (kind != use.kind or kind == "write"):
                if not pipes.has_seen(pipe, use.pipe, use.number):
                    return use
        return None


def waiting_for(other: str, pipe: str) -> str:
    """The remedy."""
    flag = f'"{other}_{SCALAR if pipe == other else pipe}"'
    return f"set_flag({flag}) and then wait_flag({flag})"
