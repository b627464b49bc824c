"""Every row of the table that registers can reach has a case for each of its types."""

import re
from importlib import import_module
from pathlib import Path

from histostory.core.vector.outlining import DUMP_REGISTER
from histostory.core.vector.table import ANY, CASTS, TABLE
from histostory.frontends import cpp

FILES = "arithmetic", "casts", "across_lanes", "masks", "memory"
GROUPS = [
    group
    for name in FILES
    for kernel in import_module(f"core.vector.test_registers_{name}").KERNELS.values()
    for group in kernel
]
TESTED = {
    (row, group.kind, case.target)
    for group in GROUPS
    for case in group.cases
    for row in case.rows.split()
}


def reachable_rows():
    """The prelude runs a row by its name, in quotes."""
    headers = (Path(cpp.__file__).parent / "prelude").glob("registers*.h")
    text = "".join(each.read_text("utf-8") for each in headers)
    return set(re.findall(r'"(\w+)"', text)) - {DUMP_REGISTER}  # it prints, and is no instruction


def test_every_row_has_a_case():
    assert reachable_rows() == {row for row, _, _ in TESTED}


def test_every_type_of_a_row_has_a_case():
    typed = (row for row in reachable_rows() if TABLE[row].types != ANY)
    wanted = {(row, kind) for row in typed for kind in TABLE[row].types.split()}
    assert wanted - {(row, kind) for row, kind, _ in TESTED} == set()


def test_every_cast_has_a_case():
    wanted = {("Cast", source, target) for source in CASTS for target in CASTS[source].split()}
    assert wanted - TESTED == set()
