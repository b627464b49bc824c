"""A block-level launch, as the advice on its pipes sees it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from histostory.core.pipes import Operation, Transfer
from histostory.errors import Position
from histostory.timing.advice import Saving, traces
from histostory.timing.advice.traces import CallSite, Rewrite
from histostory.timing.blocks import BlockRecord
from histostory.timing.profile import Profile


class BlockCode:
    """The operations of the slowest block, and a way to try a remedy on all blocks."""

    def __init__(
        self, profile: Profile, record: BlockRecord, saving: Callable[[BlockRecord], Saving]
    ) -> None:
        self.profile = profile
        self.record = record
        self._saving = saving
        self.trace = record.traces[int(profile.analysis.block_us.argmax())]
        self.operations = traces.operations_of(self.trace.steps)
        self.sector = profile.analysis.chip.architecture.sector_bytes
        self.setup_work = traces.setup_work_limit(record)

    @cached_property
    def calls(self) -> dict[CallSite, list[Operation]]:
        by_site = defaultdict(list)
        for operation in self.operations:
            by_site[traces.site_of(operation)].append(operation)
        return by_site

    @cached_property
    def copies(self) -> dict[CallSite, list[Transfer]]:
        costs = {
            site: [each.cost for each in calls if isinstance(each.cost, Transfer)]
            for site, calls in self.calls.items()
        }
        return {site: transfers for site, transfers in costs.items() if transfers}

    @property
    def free_ub_bytes(self) -> int:
        chip = self.profile.analysis.chip
        kib = chip.simt_ub_kib if self.record.threads else chip.aicore_ub_kib
        return kib * 1024 - self.trace.ub_bytes

    def share(self, where: Position) -> float:
        """Returns a line's share of all the pipes' work."""
        return self.profile.analysis.lines.get(where, 0.0)

    def costliest(self, sites: Iterable[CallSite]) -> CallSite:
        return max(sites, key=lambda site: self.share(site.where))

    def saving(self, rewrite: Rewrite) -> Saving:
        return self._saving(traces.rewrite_record(self.record, rewrite))
