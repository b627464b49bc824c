"""Renders for the terminal, Markdown, CSV and JSON. A user's text stays text in each."""

import csv
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement, measure_renderables
from rich.table import Table as RichTable
from rich.text import Text

from histostory.errors import printable
from histostory.report.document import Bar, Cell, Code, Document, Line, Table
from histostory.report.rows import ERROR_KEYS, PIPE_KEYS

# The characters to escape. An underscore between two letters or digits is safe.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_ASCII = str.maketrans(
    {
        "µ": "u",
        "×": "x",
        "…": "~",
        "█": "#",
        "·": ".",
        "²": "^2",
        "⁸": "8",
        **dict.fromkeys("▏▎▍▌▋▊▉", "|"),
    }
)
_STYLES = {"PASSED": "green", "FAILED": "bold red", "best": "bold green"}
_NARROWEST_CONSOLE = 20


def show(document: Document) -> None:
    console = Console(highlight=False)
    console.width = max(console.width, _NARROWEST_CONSOLE)
    with console:  # one write, and in a notebook one output
        for index, part in enumerate(document):
            if isinstance(part, Line):
                console.print(_text(part.text, part.style, console), soft_wrap=part.verbatim)
                continue
            before = document[index - 1] if index else None
            if isinstance(before, Line) and before.style != "bold":
                console.print()
            console.print(_rich_table(part, console), crop=False)
            if index + 1 < len(document):
                console.print()


def _text(text: str, style: str, console: Console) -> Text:
    text = printable(text)
    return Text(text.translate(_ASCII) if console.options.ascii_only else text, style)


@dataclass(frozen=True)
class _ShrinkingBar:
    """A bar that fits its column. All bars of a column shrink by the same factor."""

    bar: Bar
    longest: int

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, self.longest)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = int(self.bar.width * min(1, options.max_width / self.longest))
        yield _text(str(Bar(self.bar.share, width)), "cyan", console)


def _rich_table(table: Table, console: Console) -> RichTable:
    """Lays out a table. In a narrow console words wrap and bars shrink, but numbers overflow."""
    headers = [header.removeprefix("<") for header in table.headers]
    columns = []
    rich = RichTable(box=box.SIMPLE_HEAD, show_header=any(headers), show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        cells = [row[index] for row in table.rows]
        title = _text(header, "", console)
        longest = max([1, *(len(str(cell)) for cell in cells if isinstance(cell, Bar))])
        shown = [
            _ShrinkingBar(c, longest) if isinstance(c, Bar) else _cell(c, console) for c in cells
        ]
        if _is_left(table, index):
            rich.add_column(title, overflow="fold")
        else:
            width = measure_renderables(console, console.options, [title, *shown]).maximum
            rich.add_column(title, justify="right", no_wrap=True, min_width=width)
        columns.append(shown)
    for row in zip(*columns):
        rich.add_row(*row)
    rich.padding = 0, 0, 0, 1
    if _widths(rich, console).maximum > console.width:
        rich.padding = 0
        _keep_words_whole(rich, console)
    return rich


def _widths(table: RichTable, console: Console) -> Measurement:
    return console.measure(table, options=console.options.update_width(10_000))


def _keep_words_whole(table: RichTable, console: Console) -> None:
    """Keeps one-word columns unbroken, if wrapping the others at their spaces makes room."""
    if _widths(table, console).minimum <= console.width:
        for column in table.columns:
            widths = measure_renderables(console, console.options, [column.header, *column.cells])
            if widths.minimum == widths.maximum:
                column.no_wrap = True


def _is_left(table: Table, column: int) -> bool:
    return table.headers[column][:1] == "<" or any(isinstance(r[column], Bar) for r in table.rows)


def _cell(cell: str, console: Console) -> Text:
    return _text(cell.replace("\n", "\\n").expandtabs(4), _STYLES.get(cell, ""), console)


def as_markdown(document: Document) -> str:
    def escape(cell: Cell) -> str:
        if isinstance(cell, Code):
            return _code_span(printable(cell).replace("\n", " ").replace("|", "\\|"))
        return _MARKDOWN.sub(r"\\\g<0>", printable(str(cell)).replace("\n", " "))

    blocks = []
    for part in document:
        if isinstance(part, Table):
            rule = ["---" if _is_left(part, i) else "--:" for i in range(len(part.headers))]
            head = [escape(h.removeprefix("<").replace("-\n", "-")) for h in part.headers]
            rows = [head, rule, *([escape(cell) for cell in row] for row in part.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif part.verbatim and "\n" in part.text:
            fence = "`" * max(3, 1 + _most_backticks(part.text))
            blocks.append(f"{fence}\n{printable(part.text)}\n{fence}")
        elif part.style == "bold":
            blocks.append(f"**{escape(part.text)}**")
        else:
            blocks.append(escape(part.text))
    return "\n\n".join(blocks) + "\n"


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`*", text)))


def _code_span(text: str) -> str:
    """Quotes text as code, so that a site like GitHub links no @name, #number or URL in it."""
    fence = "`" * (1 + _most_backticks(text))
    space = " " if "`" in text else ""
    return f"{fence}{space}{text}{space}{fence}"


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    rows = [_flatten(record) for record in records]
    out = io.StringIO()
    keys = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.DictWriter(out, keys, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def _flatten(record: Mapping[str, Any]) -> dict[str, object]:
    """Makes a CSV row. `error` holds the message, and its other keys become `error_kind` etc."""
    row = dict(record)
    if row.get("task_duration_us") and row.get("bound") is None:  # its chip has no pipes
        row = {key: value for key, value in row.items() if not key.startswith(PIPE_KEYS)}
    if "error" in row:
        error = row["error"] or dict.fromkeys(ERROR_KEYS)
        row |= {"error" if key == "message" else f"error_{key}": error[key] for key in error}
    if "warnings" in row:
        row["warnings"] = "; ".join(each["message"] for each in row["warnings"])
    if "caveats" in row:
        row["caveats"] = " ".join(row["caveats"])
    if "parts" in row:
        parts = (f"{each['name']}: {each['task_duration_us']}" for each in row["parts"])
        row["parts"] = "; ".join(parts)
    if "changes" in row:
        row["changes"] = " | ".join(map(_change_in_words, row["changes"]))
    for figures in row.pop("measured", []):
        for key, value in figures.items():
            row.setdefault(f"msprof_{key}", []).append(value)
    return {key: _csv_cell(value) for key, value in row.items()}


def _change_in_words(change: Mapping[str, Any]) -> str:
    place = f"{os.path.basename(change['file'])}:{change['line']}"
    times = f"{change['before_us']:.2f} to {change['after_us']:.2f} us"
    return f"{change['name']} {place}: {times}: {change['reason']}"


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        value = "; ".join(f"{key}: {item}" for key, item in value.items())
    if isinstance(value, tuple | list):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return value
    # A spreadsheet would run these as formulas.
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(value)}" if is_formula else printable(value)
