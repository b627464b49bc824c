"""Imports go one way, from the command line down to the errors."""

import ast
from pathlib import Path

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
