"""Kernel files as people save them, and the names that people give them."""

import csv
import io
from pathlib import Path

import pytest
from support import changed_case

SOURCE = changed_case(1, "# one row per warp", "# 每个 warp 一行")
IMPORT = "from histostory import asc\n"


@pytest.mark.parametrize(
    "saved",
    [
        SOURCE.encode("utf-8-sig"),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("    ", "\t").encode(),
        SOURCE.replace("\n", "\r\n").encode("utf-16"),
        SOURCE.encode("gbk"),
        f"# coding: big5\n{SOURCE}".replace("个", "個").encode("big5"),
        f"{SOURCE}\nif __name__ == '__main__':\n    raise SystemExit(3)".encode(),
    ],
    ids=["BOM", "CRLF", "tabs", "UTF-16", "GBK", "declared", "main block"],
)
def test_a_file_runs_however_it_was_saved(cli, small, saved):
    Path("my 核").mkdir()
    Path("my 核/my kernel.py").write_bytes(saved)
    assert cli("run", "my 核/my kernel.py", *small).stdout.startswith("[my kernel] PASSED")


def test_each_file_imports_the_helper_beside_it(cli, small):
    for folder, grid in ("a", 2), ("b", 3):
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text(changed_case(1, "GRID = 4", f"GRID = {grid}"))
        Path(folder, "k.py").write_text("from helper import BLOCK, GRID, histogram")
    rows = cli.json("compare", "a/k.py", "b/k.py", *small)[4:]
    assert [(row["name"], row["grid"]) for row in rows] == [("a/k.py", 2), ("b/k.py", 3)]


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("def histogram", "def hist", 20, "defines no kernel"),
        ("@asc.kernel", "", 20, "is not a kernel"),
        (", n: int, bins: int) -> None:\n    t", "):\n    t", 20, "signature must be"),
        ("GRID = 4", "grid = 4", 20, "no constant `GRID`"),
        ("BLOCK = 1024", 'BLOCK = "1024"', 6, "must be an int"),
        ("GRID = 4", "GRID = 4 / 0", 5, "ZeroDivisionError"),
        ("GRID = 4", "GRID = = 4", 5, "SyntaxError"),
        (IMPORT, "import nothing_of_that_name\n", 3, "ModuleNotFoundError"),
        (IMPORT, "raise SystemExit\n", 3, "SystemExit"),
    ],
)
def test_a_file_that_cannot_be_loaded_gets_its_line_and_cause(cli, old, new, line, cause):
    Path("mine.py").write_text(changed_case(1, old, new))
    message = cli.refuses("run", "mine.py")
    assert f"mine.py:{line}:" in message
    assert cause in message


def test_what_a_file_prints_stays_out_of_json(cli, small):
    Path("mine.py").write_text(changed_case(1, "    row =", "    print(t)\n    row =") + "print(1)")
    assert cli.json("run", "mine.py", *small)["passed"]


def test_a_name_stays_text_in_every_format(cli, small):
    Path("=[red]a|*b*.py").write_text(SOURCE, "utf-8")

    def shown(format):
        return cli("compare", "=[red]a|*b*.py", "--format", format, *small).stdout

    assert shown("table").count("=[red]a|*b*") == 4  # its verdict, row, bar and closeness
    assert r"| =\[red\]a\|\*b\* |" in shown("markdown")
    assert list(csv.DictReader(io.StringIO(shown("csv"))))[-1]["name"] == "'=[red]a|*b*"


def test_a_name_cannot_drive_the_terminal(cli, small):
    Path("a\x1b[2J.py").write_text(SOURCE, "utf-8")
    assert "[a\\x1b[2J] PASSED" in cli("run", "a\x1b[2J.py", *small).stdout
