"""One launch as the commands report it, with the keys of the JSON and CSV formats."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from histostory.errors import KernelError
from histostory.timing.profile import PROFILE_KEYS, Profile

Shape = int | tuple[int, ...]
ERROR_KEYS = "kind", "file", "line", "message"
PIPE_KEYS = "aiv_", "bound"  # the prefixes of the keys that only msprof has


@dataclass(frozen=True)
class Row:
    name: str
    profile: Profile | None = None
    error: KernelError | None = None
    grid: Shape | None = None
    block: Shape | None = None
    launch_bounds: int | None = None
    measured_us: float | None = None
    data_id: str | None = None
    chip_id: str | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    published: Mapping[str, float] = field(default_factory=dict)  # by the profile's keys

    @classmethod
    def of(cls, profile: Profile) -> "Row":
        """Returns the row of a launch that is known only by its profile."""
        work = profile.analysis.work
        chip = profile.analysis.chip
        grid = _trim_ones(work.geometry.grid)
        block = _trim_ones(work.geometry.block)
        bound = work.launch_bounds
        return cls(work.name, profile, None, grid, block if bound else None, bound, chip_id=chip.id)

    @property
    def passed(self) -> bool:
        return self.error is None

    @property
    def fault(self) -> str:
        """The error as it is printed, under the row's name."""
        return f"[{self.name}] {self.error}"

    @property
    def time_us(self) -> float | None:
        return self.profile.task_duration_us if self.profile else None

    @property
    def relative_error(self) -> float | None:
        """The prediction's error, as a share of the measurement."""
        return self.time_us / self.measured_us - 1 if self.time_us and self.measured_us else None

    @property
    def parts(self) -> list["Row"]:
        """A row for each launch, if it has several."""
        launches = self.profile.parts if self.profile else ()
        return [replace(Row.of(each), data_id=self.data_id) for each in launches]

    def with_extras(self, **extras: Any) -> "Row":
        return replace(self, extras={**self.extras, **extras})

    def _figures(self) -> dict[str, Any]:
        figures = {key: getattr(self.profile, key, None) for key in (*PROFILE_KEYS, "limited_by")}
        if self.profile and self.profile.analysis.chip.architecture.profiler != "msprof":
            figures |= {key: None for key in figures if key.startswith(PIPE_KEYS)}
        return figures

    def as_dict(self) -> dict[str, Any]:
        error = self.error
        details = error and (error.kind, error.file, error.line, str(error))
        return {
            "name": self.name,
            "passed": self.passed,
            "error": dict(zip(ERROR_KEYS, details)) if details else None,
            "grid": self.grid,
            "block": self.block,
            "launch_bounds": self.launch_bounds,
            **self._figures(),
            "warnings": [
                {key: getattr(warning, key) for key in ERROR_KEYS}
                for warning in (self.profile.warnings if self.profile else ())
            ],
            "caveats": self.profile.caveats if self.profile else [],
            "measured_us": self.measured_us,
            "data_id": self.data_id,
            "chip_id": self.chip_id,
            **({"parts": [each.as_dict() for each in self.parts]} if self.parts else {}),
            **self.extras,
        }


def _trim_ones(dims: tuple[int, ...]) -> Shape:
    """Drops trailing dimensions of 1: (4, 2, 1) becomes (4, 2), and (4, 1, 1) becomes 4."""
    if len(dims) == 1:
        return dims[0]
    return _trim_ones(dims[:-1]) if dims[-1] == 1 else dims
