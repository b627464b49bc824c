"""The race check's clock: what happened at each time, and how to tell a user of two accesses."""

from array import array

from histostory.checks.shadow import OTHER_BLOCK, WHO, WHO_BITS
from histostory.checks.touch import Touch
from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.simt.events import verb_of


class History:
    def __init__(self) -> None:
        self._sites: dict[nodes.Instr, int] = {}
        self._at = array("I", [0])  # the site of the event at each time

    def tick(self, instr: nodes.Instr | None) -> int:
        self._at.append(self._sites.setdefault(instr, len(self._sites)) if instr else 0)
        return len(self._at) - 1

    def site(self, time: int) -> nodes.Instr:
        return list(self._sites)[self._at[time]]

    def fault(
        self, touch: Touch, position: int, stamp: int, summary: str, remedy: str
    ) -> KernelError:
        instr, group, other = (
            touch.event.instr,
            touch.event.mask.group,
            self.site(stamp >> WHO_BITS),
        )
        notes = [
            f"  {verb_of(instr)} by {group.name(int(touch.lanes[position]))}",
            str(other.where),
            f"  {verb_of(other)} by {group.geometry.name(*divmod(stamp & WHO, OTHER_BLOCK))}",
        ]
        return KernelError("race", summary, instr.where, notes, remedy)
