"""What a block-level kernel moves between GM and UB, and how fast."""

from histostory.report.document import ABSENT, Cell, Document, Line, Table, place
from histostory.timing.copy_lines import CopyLine, copy_lines
from histostory.timing.profile import Profile
from histostory.timing.works import BlockWork

_MOST_LINES = 12


def traffic(profile: Profile) -> Document:
    """Returns the table of a kernel's copies and its total bytes. A SIMT kernel gets neither."""
    work = profile.analysis.work
    if not isinstance(work, BlockWork):
        return []
    lines = copy_lines(work.record, profile.analysis.operations)
    largest = sorted(lines, key=lambda line: -line.total_bytes)[:_MOST_LINES]
    document: Document = []
    if lines:
        headers = (
            "Line",
            "<Pipe",
            "Copies",
            "Bytes\nin each",
            "Rows",
            "Bytes\nin all",
            "GB/s of\none core",
        )
        rows = [_cells(line, work.where.file) for line in lines if line in largest]
        document.append(Table(headers, rows))
    if len(lines) > len(largest):
        document.append(Line(f"These are the {len(largest)} largest of {len(lines)} that copy."))
    read = profile.gm_read_bytes
    written = profile.gm_write_bytes
    rate = _rate((read + written) / profile.task_duration_us / 1000)
    text = f"GM: {read:,} B read and {written:,} B written, {rate} GB/s over the whole launch"
    return [*document, Line(text)]


def _cells(line: CopyLine, home: str) -> list[Cell]:
    return [
        place(line.where, home),
        line.pipe,
        f"{line.copies:,}",
        _range(*line.sizes),
        _range(*line.rows),
        f"{line.total_bytes:,}",
        ABSENT if line.gb_per_s is None else _rate(line.gb_per_s),
    ]


def _range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}-{high:,}"


def _rate(gb_per_s: float) -> str:
    digits = 1 if gb_per_s >= 1 else 3
    return f"{gb_per_s:,.{digits}f}"
