"""Predictions for launches that are not run as published, or were not timed as a whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from histostory.chips.chip import Chip
from histostory.runtime.device import Device
from histostory.timing.profile import PROFILE_KEYS, Advice, Profile, Work

# The figures of a profile that grow with the size of the data.
_ADDITIVE_KEYS = [key for key in PROFILE_KEYS if key.endswith(("_us", "cycles", "_bytes"))]
_ADDITIVE_KEYS.remove("stack_bytes")
_PIPES = "vec", "scalar", "mte2", "mte3"


@dataclass(frozen=True)
class _Derived(Work):
    """Adjusts the prediction of the work that was `run`. Being a `Work`, it can be refitted."""

    run: Work

    def caveats(self) -> list[str]:
        return self.run.caveats()

    def advise(self, profile: Profile) -> Iterator[Advice]:
        return self.run.advise(profile)

    def _with_figures(self, profile: Profile, figures: dict[str, Any]) -> Profile:
        """Returns the profile with these figures, and its range scaled to the new duration."""
        factor = figures["task_duration_us"] / profile.task_duration_us
        for key in "task_duration_low_us", "task_duration_high_us":
            figures[key] = getattr(profile, key) * factor
        return replace(profile, analysis=replace(profile.analysis, work=self), **figures)


def _fields_of(work: Work) -> dict[str, Any]:
    """Returns the arguments for a `_Derived` that wraps this work."""
    return {key.name: getattr(work, key.name) for key in fields(Work)} | {"run": work}


def _with_smaller_l2(chip: Chip, share: float) -> Chip:
    return replace(chip, l2_mib=chip.l2_mib * share)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Scaled(_Derived):
    half: Work  # the same launch on half the data of `run`
    share: float  # the size of `half`, over the published size

    def predict(self, chip: Chip) -> Profile:
        first = self.half.predict(_with_smaller_l2(chip, self.share))
        second = self.run.predict(_with_smaller_l2(chip, 2 * self.share))

        def extrapolate(at_half: float, at_run: float) -> float:
            return max(at_half + (at_run - at_half) * (1 / self.share - 1), at_half)

        figures: dict[str, Any] = {}
        for key in (*_ADDITIVE_KEYS, "l2_reads"):
            at_half = getattr(first, key)
            figure = extrapolate(at_half, getattr(second, key))
            figures[key] = type(at_half)(figure)  # a count stays an int
        for pipe in _PIPES:
            ratio = figures[f"aiv_{pipe}_time_us"] / figures["aiv_time_us"]
            figures[f"aiv_{pipe}_ratio"] = min(1.0, ratio)
        hits = extrapolate(first.l2_hit_rate * first.l2_reads, second.l2_hit_rate * second.l2_reads)
        figures["l2_hit_rate"] = min(1.0, hits / figures["l2_reads"])
        on_whole_chip = replace(second, analysis=replace(second.analysis, chip=chip))
        return self._with_figures(on_whole_chip, figures)


def scaled(run: Callable[[int, Device], Profile], device: Device, small: int, size: int) -> Profile:
    """Predicts a `size` that is too slow to run, linearly from the times at `small` and twice that.

    L2 shrinks with the data, so that the same share of the data fits into it. Pipe times are a
    block's, so if a larger size means more blocks, `run` should return them `per_core`.
    """
    chip = device.chip
    works = []
    for each in small, 2 * small:
        device.chip = _with_smaller_l2(chip, each / size)
        works.append(run(each, device).analysis.work)
    device.chip = chip
    return _Scaled(**_fields_of(works[1]), half=works[0], share=small / size).predict(chip)


@dataclass(frozen=True)
class _VectorTime(_Derived):
    def predict(self, chip: Chip) -> Profile:
        profile = self.run.predict(chip)
        return self._with_figures(profile, {"task_duration_us": profile.aiv_vec_time_us})


def vector_time(profile: Profile) -> Profile:
    """Takes the Vector pipe's time as the Task Duration, for a source that publishes only that."""
    return _VectorTime(**_fields_of(profile.analysis.work)).predict(profile.analysis.chip)


@dataclass(frozen=True)
class _PerCore(_Derived):
    def predict(self, chip: Chip) -> Profile:
        profile = self.run.predict(chip)
        blocks = max(1, self.geometry.blocks / chip.cores)
        keys = "aiv_time_us", *(f"aiv_{pipe}_time_us" for pipe in _PIPES)
        figures = {key: getattr(profile, key) * blocks for key in keys}
        return self._with_figures(profile, figures | {"task_duration_us": profile.task_duration_us})


def per_core(profile: Profile) -> Profile:
    """Sums the pipe times over a core's blocks, for a source that publishes them so."""
    return _PerCore(**_fields_of(profile.analysis.work)).predict(profile.analysis.chip)
