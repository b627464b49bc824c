"""Predictions for launches that are not run as published, or were not timed as a whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from histostory.chips.chip import Chip
from histostory.runtime.device import Device
from histostory.timing.profile import PROFILE_KEYS, Advice, Profile, Work

_GROWING = [key for key in PROFILE_KEYS if key.endswith(("_us", "cycles", "_bytes"))]
_GROWING.remove("stack_bytes")
_PIPES = "vec", "scalar", "mte2", "mte3"


@dataclass(frozen=True)
class _Derived(Work):
    run: Work

    def caveats(self) -> list[str]:
        return self.run.caveats()

    def advise(self, profile: Profile) -> Iterator[Advice]:
        return self.run.advise(profile)

    def _own(self, profile: Profile, figures: dict[str, Any]) -> Profile:
        """With a range as wide as that of the profile, in proportion."""
        factor = figures["task_duration_us"] / profile.task_duration_us
        for key in "task_duration_low_us", "task_duration_high_us":
            figures[key] = getattr(profile, key) * factor
        return replace(profile, analysis=replace(profile.analysis, work=self), **figures)


def _common(work: Work) -> dict[str, Any]:
    return {key.name: getattr(work, key.name) for key in fields(Work)} | {"run": work}


def _with_smaller_l2(chip: Chip, share: float) -> Chip:
    return replace(chip, l2_mib=chip.l2_mib * share)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Scaled(_Derived):
    half: Work  # the same launch on half the data of `run`
    share: float  # of the published size that `half` has

    def predict(self, chip: Chip) -> Profile:
        first = self.half.predict(_with_smaller_l2(chip, self.share))
        second = self.run.predict(_with_smaller_l2(chip, 2 * self.share))

        def grown(start: float, then: float) -> float:
            return max(start + (then - start) * (1 / self.share - 1), start)

        figures: dict[str, Any] = {}
        for key in (*_GROWING, "l2_reads"):
            start = getattr(first, key)
            figures[key] = type(start)(grown(start, getattr(second, key)))
        for pipe in _PIPES:
            ratio = figures[f"aiv_{pipe}_time_us"] / figures["aiv_time_us"]
            figures[f"aiv_{pipe}_ratio"] = min(1.0, ratio)
        hits = grown(*(each.l2_hit_rate * each.l2_reads for each in (first, second)))
        figures["l2_hit_rate"] = min(1.0, hits / figures["l2_reads"])
        return self._own(replace(second, analysis=replace(second.analysis, chip=chip)), figures)


def scaled(run: Callable[[int, Device], Profile], device: Device, small: int, size: int) -> Profile:
    """For a size that takes too long: the line through the times at `small` and twice that.

    L2 shrinks with the data, so that the same share of the data fits into it. Pipe times are a
    block's, so if a larger size means more blocks, `run` should return them `per_core`.
    """
    chip = device.chip
    works = []
    for each in small, 2 * small:
        device.chip = _with_smaller_l2(chip, each / size)
        works.append(run(each, device).analysis.work)
    device.chip = chip
    return _Scaled(**_common(works[1]), half=works[0], share=small / size).predict(chip)


@dataclass(frozen=True)
class _VectorTime(_Derived):
    def predict(self, chip: Chip) -> Profile:
        profile = self.run.predict(chip)
        return self._own(profile, {"task_duration_us": profile.aiv_vec_time_us})


def vector_time(profile: Profile) -> Profile:
    """Where only the Vector pipe's time is published, that stands in for the Task Duration."""
    return _VectorTime(**_common(profile.analysis.work)).predict(profile.analysis.chip)


@dataclass(frozen=True)
class _PerCore(_Derived):
    def predict(self, chip: Chip) -> Profile:
        profile = self.run.predict(chip)
        blocks = max(1, self.geometry.blocks / chip.cores)
        keys = "aiv_time_us", *(f"aiv_{pipe}_time_us" for pipe in _PIPES)
        figures = {key: getattr(profile, key) * blocks for key in keys}
        return self._own(profile, figures | {"task_duration_us": profile.task_duration_us})


def per_core(profile: Profile) -> Profile:
    """Where the published pipe times are sums over a core's blocks, and not one block's."""
    return _PerCore(**_common(profile.analysis.work)).predict(profile.analysis.chip)
