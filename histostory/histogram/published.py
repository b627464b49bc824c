"""Figures measured on real chips. They are shown beside predictions; the model never reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tomli


@dataclass(frozen=True)
class Measurement:
    """The published figures of one launch."""

    name: str
    time_us: float  # Task Duration
    other_figures: Mapping[str, float]  # other published figures, by their profile keys
    setup: Mapping[str, Any]  # what tells this launch from the experiment's others


@dataclass(frozen=True)
class Publication:
    """The measured launches of one experiment, as its TOML file lists them."""

    source: str
    cores: int
    launches: tuple[Measurement, ...]
    extras: Mapping[str, Any]  # the file's other top-level keys


@cache
def read_publication(path: Path) -> Publication:
    table = tomli.loads(path.read_text("utf-8"))
    launches = tuple(
        Measurement(entry.pop("name"), entry.pop("time_us"), entry.pop("also", {}), entry)
        for entry in table.pop("launch")
    )
    return Publication(table.pop("source"), table.pop("cores"), launches, table)
