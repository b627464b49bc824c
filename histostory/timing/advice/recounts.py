"""The counts that threads would leave if their kernel were changed."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from histostory.chips.architecture import Architecture
from histostory.errors import Position
from histostory.ir.types import Array, ceil_div
from histostory.timing.counts import PER_WARP, Counts, Metric, Site, Stretch, active_lanes

_LOOP_METRICS = [Metric.ITERATIONS, Metric.BRANCHES, Metric.FORKS, Metric.SPILLED]
_WAIT_METRICS = [Metric.CACHE_WAITS, Metric.L2_WAITS, Metric.GM_WAITS]
# Instructions that make an address, and that count and test in a loop. Wider accesses need fewer.
_PER_ACCESS = 2
_PER_ITERATION = 3


def working_warps(stretch: Stretch) -> float:
    """Returns how many warps like a block's busiest would run all the iterations of its loops."""
    longest = stretch.longest[:, Metric.ITERATIONS].sum()
    return float(stretch.total[:, Metric.ITERATIONS].sum() / longest) if longest else 0.0


def with_work_spread(counts: Counts, stretches: Collection[Stretch], factor: float) -> Counts:
    """Spreads the work of those stretches over `factor` times as many warps."""

    def spread(stretch: Stretch) -> Stretch:
        longest = stretch.longest / factor
        longest[:, Metric.STARTS] = stretch.longest[:, Metric.STARTS]
        return replace(stretch, longest=longest)

    changed = (spread(each) if each in stretches else each for each in counts.stretches)
    return replace(counts, stretches=tuple(changed))


def with_block_doubled(counts: Counts) -> Counts:
    """Doubles the block's threads. The new warps take half of every loop."""
    looping = [each for each in counts.stretches if working_warps(each)]
    geometry = replace(counts.geometry, block=(2 * counts.geometry.threads, 1, 1))
    return replace(with_work_spread(counts, looping, 2), geometry=geometry)


def is_coalesced(line: Array) -> bool:
    return bool(line[Metric.SECTORS] <= 2 * line[Metric.FEWEST_SECTORS])


def access_bytes(line: Array) -> int:
    """Returns the bytes per lane of the line's mean access to GM, rounded to a power of two."""
    moved = line[Metric.GM_READ_BYTES] + line[Metric.GM_WRITE_BYTES]
    mean = moved / max(line[Metric.GM_REQUESTS] * active_lanes(line), 1)
    return 1 << round(float(np.log2(max(mean, 1))))


def with_loads_grouped(counts: Counts, where: Position, group: int) -> Counts:
    """Makes the loop around that line issue the loads of `group` iterations before it waits."""
    sites = {site: row.astype(float) for site, row in _sites_in_loop(counts, where).items()}
    for row in sites.values():
        row[_WAIT_METRICS] /= group
    return _with_sites(counts, sites)


def with_wider_accesses(
    counts: Counts, where: Position, width: int, architecture: Architecture
) -> Counts:
    """Makes that line move `width` bytes per lane, and widens the rest of its loop to match."""
    factor = width // access_bytes(counts.lines[where])
    sites = {site: row.astype(float) for site, row in _sites_in_loop(counts, where).items()}
    for row in sites.values():
        overhead = _PER_ITERATION * row[Metric.ITERATIONS]
        row[_LOOP_METRICS] /= factor
        if row[Metric.GM_REQUESTS] and is_coalesced(row):
            overhead += _PER_ACCESS * row[Metric.GM_REQUESTS]
            _widen(row, factor, architecture)
        row[Metric.PLAIN] -= min(overhead, row[Metric.PLAIN]) * (1 - 1 / factor)
        row[Metric.CHAINED] /= factor  # a lane's elements do not wait for each other
    return _with_sites(counts, sites)


def _widen(row: Array, factor: int, architecture: Architecture) -> None:
    old = access_bytes(row)
    word = architecture.cache_word_bytes
    new = old * factor
    # Beyond the widest access it takes several, and each of them touches all the sectors.
    pieces = ceil_div(new, architecture.widest_access)
    row[[*_WAIT_METRICS, Metric.MISSES]] /= factor
    row[Metric.ACCESSES] *= pieces / factor
    row[Metric.L2_WRITES] *= pieces
    row[Metric.CACHE_TRANSFERS] *= ceil_div(new, word) / ceil_div(old, word)
    if new >= word:
        row[Metric.PARTIAL_WRITES] = 0


def iterations_around(counts: Counts, where: Position) -> float:
    """Estimates the trip count of the innermost loop near that line."""
    loops = [row[Metric.ITERATIONS] for row in _sites_in_stretch(counts, where).values()]
    inner = max(loops)
    outer = [count for count in loops if count <= inner / 2]
    return float(inner / max([counts.geometry.blocks * counts.geometry.warps, *outer]))


def has_atomics_around(counts: Counts, where: Position) -> bool:
    return any(row[Metric.GM_ATOMICS] for row in _sites_in_stretch(counts, where).values())


def _sites_in_stretch(counts: Counts, where: Position) -> dict[Site, Array]:
    """Returns the sites that run after the same barriers as that line."""
    openings = {opening for opening, line in counts.sites if line == where}
    return {site: row for site, row in counts.sites.items() if site[0] in openings}


def _sites_in_loop(counts: Counts, where: Position) -> dict[Site, Array]:
    """Returns the sites of its stretch that loop or access GM about as often as its inner loop."""
    sites = _sites_in_stretch(counts, where)
    often = 0.75 * max(row[Metric.ITERATIONS] for row in sites.values())
    return {
        site: row
        for site, row in sites.items()
        if max(row[Metric.ITERATIONS], row[Metric.GM_REQUESTS]) >= often
    }


def _with_sites(counts: Counts, changed: dict[Site, Array]) -> Counts:
    """Replaces these sites, and scales every block's counts in the same proportion."""

    def scale(stretch: Stretch) -> Stretch:
        sites = [site for site in changed if site[0] == stretch.opening]
        if not sites:
            return stretch
        old = np.sum([counts.sites[site][:PER_WARP] for site in sites], axis=0)
        new = np.sum([changed[site][:PER_WARP] for site in sites], axis=0)
        factors = np.divide(new, old, out=np.ones(PER_WARP), where=old > 0)
        return replace(stretch, total=stretch.total * factors, longest=stretch.longest * factors)

    stretches = tuple(map(scale, counts.stretches))
    return replace(counts, stretches=stretches, sites=counts.sites | changed)
