"""Advice on the size and the shape of the copies between GM and UB."""

from collections.abc import Iterator, Sequence

from histostory.core.pipes import Operation, Transfer
from histostory.ir.types import ceil_div
from histostory.timing.advice import traces
from histostory.timing.advice.blocks import BlockCode
from histostory.timing.profile import SATURATED, Advice

_SMALL_COPY = 16 * 1024  # bytes; a smaller copy is worth enlarging
_LARGE_COPY = 32 * 1024  # bytes; no copy is enlarged beyond this
_LONG_ROW = 512  # bytes


def advise_on_copies(code: BlockCode) -> Iterator[Advice]:
    yield from list(_advise_on_copy_runs(code)) or _advise_on_small_tiles(code)
    yield from _advise_on_short_rows(code)
    yield from _advise_on_atomic_copies(code)


def _mean_size(copies: Sequence[Transfer]) -> int:
    return sum(each.size for each in copies) // len(copies)


def _small_copy_sites(code: BlockCode) -> list[traces.CallSite]:
    return [
        site
        for site, copies in code.copies.items()
        if len(copies) >= traces.FEWEST_TILES
        and _mean_size(copies) < _SMALL_COPY
        and not copies[0].is_atomic
    ]


def _advise_on_copy_runs(code: BlockCode) -> Iterator[Advice]:
    """Finds a loop that fills or empties one tile with a copy for each row."""
    sites = traces.longest_runs(code.operations, set(_small_copy_sites(code)))
    if not sites:
        return
    saving = code.saving(
        lambda steps: traces.with_calls_merged(steps, sites, _merge_copies, code.setup_work)
    )
    if saving.is_notable:
        site = code.costliest(sites)
        size = _mean_size(code.copies[site])
        text = (
            f"This line makes {sites[site]:,} small copies of {size:,} B one after another. If "
            "they are evenly spaced, make them the rows of one copy, with a blockCount and "
            f"strides. {saving}"
        )
        yield Advice("small copies", site.where, text)


def _merge_copies(copies: list[Operation]) -> Operation:
    costs = [each.cost for each in copies if isinstance(each.cost, Transfer)]
    whole = costs[0]._replace(
        size=sum(each.size for each in costs),
        rows=sum(each.rows for each in costs),
        sectors=sum(each.sectors for each in costs),
    )
    return copies[0]._replace(cost=whole)


def _advise_on_small_tiles(code: BlockCode) -> Iterator[Advice]:
    tiles = traces.count_tiles(code.operations)
    # A site that copies twice or more for each tile is in an inner loop.
    sites = [site for site in _small_copy_sites(code) if len(code.copies[site]) < 2 * tiles]
    if not sites:
        return
    site = code.costliest(sites)
    size = _mean_size(code.copies[site])
    factor = _growth_factor(code, size, tiles)
    if factor < 2:
        return
    saving = code.saving(
        lambda steps: traces.with_larger_tiles(steps, factor, code.sector, code.setup_work)
    )
    if saving.is_notable:
        text = (
            f"A block makes {len(code.copies[site]):,} copies of only {size:,} B here, and each "
            f"has a cost of its own. Make the tiles {factor} times larger, so that it copies "
            f"{factor * size:,} B. {saving}"
        )
        yield Advice("small copies", site.where, text)


def _growth_factor(code: BlockCode, size: int, tiles: int) -> int:
    """Returns the largest power of two by which the tiles can grow, and still fit and overlap."""
    copied = sum(each.size for copies in code.copies.values() for each in copies)
    # What grows is two buffers for each copy of a tile, unless the kernel has less than that.
    growing = max(1, min(2 * copied // tiles, code.trace.ub_bytes))
    most = min(_LARGE_COPY // size, 1 + code.free_ub_bytes // growing, tiles // 2)
    if tiles >= 2 * traces.FEWEST_TILES:
        most = min(most, tiles // traces.FEWEST_TILES)
    return 1 << (max(most, 1).bit_length() - 1)


def _advise_on_short_rows(code: BlockCode) -> Iterator[Advice]:
    sites = {site for site, copies in code.copies.items() if _has_short_rows(copies[0])}
    if not sites:
        return

    def with_long_rows(operation: Operation) -> Operation:
        cost = operation.cost
        if not isinstance(cost, Transfer) or not _has_short_rows(cost):
            return operation
        rows = ceil_div(cost.size, _LONG_ROW)
        sectors = ceil_div(cost.size, code.sector)
        return operation._replace(cost=cost._replace(rows=rows, sectors=sectors))

    saving = code.saving(lambda steps: traces.map_operations(steps, with_long_rows))
    if saving.is_notable:
        site = code.costliest(sites)
        first = code.copies[site][0]
        used = first.size / (first.sectors * code.sector)
        text = (
            f"This copy has {first.rows:,} rows of only {first.size // first.rows:,} B, which fill "
            f"{used:.0%} of the {code.sector} B sectors that it moves. Give the tile fewer and "
            f"longer rows, of {_LONG_ROW} B or more. {saving}"
        )
        yield Advice("short rows", site.where, text)


def _has_short_rows(copy: Transfer) -> bool:
    return copy.rows > 1 and copy.size < copy.rows * _LONG_ROW


def _advise_on_atomic_copies(code: BlockCode) -> Iterator[Advice]:
    counts = {site: sum(e.is_atomic for e in copies) for site, copies in code.copies.items()}
    adds = sum(counts.values())
    if adds > 1 and code.profile.aiv_mte3_ratio >= SATURATED:
        site = code.costliest(site for site, count in counts.items() if count)
        text = f"A block makes {adds:,} atomic copies. Add up in UB, and copy once."
        yield Advice("hot atomics", site.where, text)
