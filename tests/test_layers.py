"""Imports go one way, from the command line down to the errors."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import histostory

LAYERS = """errors files wording ir chips frontends simt core checks timing runtime asc aicore
hopper report harness host folders histogram labs cli __main__""".split()
PACKAGE = Path(histostory.__file__).parent


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("histostory"):
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[1]


def test_a_module_imports_only_from_its_own_layer_and_those_before_it():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = path.relative_to(PACKAGE).with_suffix("").parts[0]
        allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__"}
        assert set(imported_layers(path)) <= allowed, path


def imported_modules(path, modules):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield name if name in modules else node.module


def test_no_modules_import_each_other_in_a_circle():
    """Not even for annotations, or inside a function."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set(imported_modules(path, paths)) for name, path in paths.items()}
    assert paths.keys() <= set(TopologicalSorter(graph).static_order())


def test_no_two_classes_have_one_name():
    sources = (path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    names = Counter(name for each in sources for name in re.findall(r"(?m)^class _?(\w+)", each))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.xfail(strict=True, reason="it has over half as many again, most of them for C++")
def test_the_package_keeps_to_its_budget_of_lines():
    sources = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.h")]
    assert sum(path.read_bytes().count(b"\n") for path in sources) < 36_000
