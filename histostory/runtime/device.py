"""A simulated chip, and how strictly it runs kernels."""

import os

import numpy as np

from histostory.checks.hangs import DEFAULT_PASSES
from histostory.chips.chip import load_chip
from histostory.errors import InputError
from histostory.runtime.hooks import supervisor


def is_whole_number(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


class Device:
    """A simulated Ascend 950PR, or with `chip="h100"` an H100.

    `chip` may also be a TOML file whose keys override a built-in chip's. `seed` shuffles the order
    of atomics to the same address. `checks=False` drops the race and uninitialised checks.
    A loop that runs more than `max_passes` times is a hang, unless it counts towards a limit; the
    default is a million, or as many as take about a minute. With `strict`, a warning is a
    fault.
    """

    def __init__(
        self,
        *,
        chip: str | os.PathLike[str] | None = None,
        cores: int | None = None,
        seed: int = 0,
        checks: bool = True,
        max_passes: int | None = None,
        strict: bool = False,
    ) -> None:
        imposed = supervisor().device_options  # a command's options win over a script's
        limit = imposed.get("max_passes", max_passes)
        passes = DEFAULT_PASSES if limit is None else limit
        for name, value, least in ("seed", seed, 0), ("max_passes", passes, 1):
            if not is_whole_number(value) or value < least:
                raise InputError(f"`{name}` must be a whole number from {least}, not {value!r}")
        self.chip = load_chip(imposed.get("chip", chip), imposed.get("cores", cores))
        self.checks = bool(imposed.get("checks", checks))
        self.strict = bool(imposed.get("strict", strict))
        self.seed = int(seed)
        self.max_passes = int(passes)
        self._is_limit_given = limit is not None

    @property
    def pass_limit(self) -> int | None:
        """The iteration limit that the user has set, or None for each machine's default."""
        is_set = self._is_limit_given or self.max_passes != DEFAULT_PASSES
        return self.max_passes if is_set else None

    @property
    def cores(self) -> int:
        return self.chip.cores
