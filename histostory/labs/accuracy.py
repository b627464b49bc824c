"""How well the model does on launches that a fit has not seen."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import tomli

from histostory.chips.chip import CHIP_FILE, builtin_chip
from histostory.histogram.published import Measurement
from histostory.timing.profile import Profile, Work, are_too_close

FOLDS_FILE = CHIP_FILE.with_name("left_out.toml")
MIN_RANKED_RATIO = (
    1.05  # two launches are ranked only if their measured times differ by a larger factor
)
# Launches that differ in one of these do different work, and so are not ranked against each other.
_PROBLEM_KEYS = "size", "cores", "fields", "dim", "product", "active", "updates"


class Sample(NamedTuple):
    """A published launch, and what it did on the simulated device."""

    experiment: str
    published: Measurement
    work: Work
    cores: int

    def predicted(self, constants: Mapping[str, Any]) -> Profile:
        return self.work.predict(replace(builtin_chip(), cores=self.cores, **constants))


@cache
def folds() -> dict[str, dict[str, float]]:
    """Returns, for each experiment, the constants that scripts/calibrate.py finds without it."""
    table = tomli.loads(FOLDS_FILE.read_text("utf-8"))
    return {name: dict(zip(table["keys"], values)) for name, values in table["without"].items()}


@cache
def first_predictions() -> dict[str, list[float]]:
    """Returns, for some experiments, the times that were predicted before the fit saw them."""
    path = Path(__file__).with_name("published") / "first_predictions.toml"
    return tomli.loads(path.read_text("utf-8"))


class Score(NamedTuple):
    errors: dict[str, list[float]]  # each launch's |predicted / measured - 1|, by experiment
    ranked: list[bool]  # for each pair of variants, whether the faster is predicted faster
    trusted: list[bool]  # the same for the pairs that are not called too close
    held: float  # the share of the launches whose range holds the chip's time
    width: float  # high / low of the median launch

    @property
    def by_experiment(self) -> float:
        """The mean error, with the same weight for each experiment."""
        return fmean(map(fmean, self.errors.values()))

    @property
    def by_launch(self) -> float:
        """The mean error, with the same weight for each launch."""
        return fmean(error for errors in self.errors.values() for error in errors)


def score(samples: Sequence[Sample], profiles: Iterable[Profile]) -> Score:
    errors = defaultdict(list)
    held = []
    widths = []
    variants: dict[str, list[tuple[float, Profile]]] = defaultdict(list)
    for (experiment, published, _, _), profile in zip(samples, profiles):
        low = profile.task_duration_low_us
        high = profile.task_duration_high_us
        errors[experiment].append(abs(profile.task_duration_us / published.time_us - 1))
        held.append(low <= published.time_us <= high)
        widths.append(high / low)
        problem = str([experiment, *map(published.setup.get, _PROBLEM_KEYS)])
        variants[problem].append((published.time_us, profile))
    ranked = []
    trusted = []
    for launches in variants.values():
        for (measured_a, a), (measured_b, b) in combinations(launches, 2):
            if abs(math.log(measured_a / measured_b)) > math.log(MIN_RANKED_RATIO):
                is_right = (measured_a < measured_b) == (a.task_duration_us < b.task_duration_us)
                ranked.append(is_right)
                if not are_too_close(a, b):
                    trusted.append(is_right)
    return Score(dict(errors), ranked, trusted, fmean(held), median(widths))
