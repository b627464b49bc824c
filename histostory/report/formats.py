"""Renders for the terminal, Markdown, CSV and JSON. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from histostory.errors import printable
from histostory.report.document import Bar, Cell, Document, Line, Table
from histostory.report.rows import ERROR_KEYS

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_ASCII = str.maketrans({"µ": "u", "×": "x", "…": "~", "█": "#", **dict.fromkeys("▏▎▍▌▋▊▉", "|")})
_STYLES = {"PASSED": "green", "FAILED": "bold red", "best": "bold green"}
_WIDEST_WORD, _NARROWEST_BAR, _NARROWEST_CONSOLE = 19, 4, 20


def show(document: Document) -> None:
    console = Console(highlight=False)
    console.width = max(console.width, _NARROWEST_CONSOLE)
    with console:  # one write, and in a notebook one output
        for index, part in enumerate(document):
            if isinstance(part, Line):
                console.print(_text(part.text, part.style, console), soft_wrap=part.verbatim)
                continue
            if index and isinstance(before := document[index - 1], Line) and before.style != "bold":
                console.print()
            console.print(_rich_table(part, console), crop=False)
            if index + 1 < len(document):
                console.print()


def _text(text: str, style: str, console: Console) -> Text:
    text = printable(text)
    return Text(text.translate(_ASCII) if console.options.ascii_only else text, style)


def _layout(table: Table, console: Console) -> tuple[list[int], int]:
    """Column widths and their gap. Words wrap and bars shrink; numbers overflow instead."""
    widths, narrowest = [], []
    for index, header in enumerate(table.headers):
        title, cells = header.removeprefix("<").split("\n"), [row[index] for row in table.rows]
        column = [_cell(cell, console).plain for cell in cells]
        widths.append(max(map(cell_len, title + column)))
        if header[:1] == "<":
            words = [min(cell_len(word), _WIDEST_WORD) for text in column for word in text.split()]
            narrowest.append(max([*map(cell_len, title), *words]))
        else:
            narrowest.append(
                min(widths[-1], _NARROWEST_BAR) if _is_left(table, index) else widths[-1]
            )
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= console.width else 1
    while sum(widths) + gap * (len(widths) - 1) > console.width and widths != narrowest:
        widths[max(range(len(widths)), key=lambda i: widths[i] - narrowest[i])] -= 1
    return widths, gap


def _rich_table(table: Table, console: Console) -> RichTable:
    widths, gap = _layout(table, console)
    headers = [header.removeprefix("<") for header in table.headers]
    rich = RichTable(
        box=box.SIMPLE_HEAD,
        show_header=any(headers),
        show_edge=False,
        padding=0,
        width=sum(widths) + gap * (len(widths) - 1),
    )
    columns = []
    for index, (header, width) in enumerate(zip(headers, widths)):
        left, spare = _is_left(table, index), (gap - 1) * (index > 0)
        rich.add_column(
            _indented(_text(header, "", console), spare * left),
            justify="left" if left else "right",
            width=width + spare,
            overflow="fold",
        )
        cells = _shrunk([row[index] for row in table.rows], width)
        columns.append([_indented(_cell(cell, console), spare * left) for cell in cells])
    for row in zip(*columns):
        rich.add_row(*row)
    return rich


def _shrunk(cells: list[Cell], width: int) -> list[Cell]:
    """With the bars scaled so that the longest fits."""
    longest = max((len(str(cell)) for cell in cells if isinstance(cell, Bar)), default=0)
    scale = min(1, width / (longest or 1))
    return [Bar(c.share, int(c.width * scale)) if isinstance(c, Bar) else c for c in cells]


def _is_left(table: Table, column: int) -> bool:
    return table.headers[column][:1] == "<" or any(isinstance(r[column], Bar) for r in table.rows)


def _indented(text: Text, spaces: int) -> Text:
    return Text("\n".join(" " * spaces + line for line in text.plain.split("\n")), text.style)


def _cell(cell: Cell, console: Console) -> Text:
    style = "cyan" if isinstance(cell, Bar) else _STYLES.get(cell, "")
    return _text(str(cell).replace("\n", "\\n").expandtabs(4), style, console)


def as_markdown(document: Document) -> str:
    def escaped(cell: Cell) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(str(cell)).replace("\n", " "))

    blocks = []
    for part in document:
        if isinstance(part, Table):
            rule = ["---" if _is_left(part, i) else "--:" for i in range(len(part.headers))]
            head = [escaped(h.removeprefix("<").replace("-\n", "-")) for h in part.headers]
            rows = [head, rule, *([escaped(cell) for cell in row] for row in part.rows)]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif part.verbatim and "\n" in part.text:
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", part.text))))
            blocks.append(f"{fence}\n{printable(part.text)}\n{fence}")
        else:
            blocks.append(
                f"**{escaped(part.text)}**" if part.style == "bold" else escaped(part.text)
            )
    return "\n\n".join(blocks) + "\n"


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """`error` holds the message, and its other keys become `error_kind` and so on."""
    flat = []
    for record in records:
        row = dict(record)
        if "error" in row:
            error = row["error"] or dict.fromkeys(ERROR_KEYS)
            row |= {"error" if key == "message" else f"error_{key}": error[key] for key in error}
        if "warnings" in row:
            row["warnings"] = "; ".join(each["message"] for each in row["warnings"])
        for figures in row.pop("measured", []):
            for key, value in figures.items():
                row.setdefault(f"msprof_{key}", []).append(value)
        flat.append({key: _csv_cell(value) for key, value in row.items()})
    out = io.StringIO()
    keys = list(dict.fromkeys(key for row in flat for key in row))
    writer = csv.DictWriter(out, keys, lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    return out.getvalue()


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
