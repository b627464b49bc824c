"""Refits the chip file to the published measurements, and again with each experiment left out.

    python scripts/calibrate.py [--output FILE.toml]

Every launch runs once. Counts hold no costs, so each trial only repeats the prediction.
`histostory accuracy --all` then reports the errors.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.optimize import approx_fprime, least_squares

from histostory.chips.chip import CHIP_FILE, PLAUSIBLE, builtin_chip
from histostory.files import write_all
from histostory.ir.types import Array
from histostory.labs.accuracy import FOLDS_FILE, Sample
from histostory.labs.catalogue import EXPERIMENTS
from histostory.labs.probes import Probe, probes
from histostory.timing.confidence import CAUSES, shares_of, widening

LOW, HIGH = np.log(np.array(list(PLAUSIBLE.values())).T)
# Every fit starts from the middle of each plausible range, so a left-out experiment leaves no trace
# through the starting values. The range is also a prior, four standard deviations wide, weighed
# against measurements that repeat within about 7 %.
MIDDLE, PULL = (LOW + HIGH) / 2, 0.07 / ((HIGH - LOW) / 4)
TUTORIAL_WEIGHT = 8.0  # its table is the product's first promise
SECONDARY_WEIGHT = 0.4  # of block times, pipe times and hit rates, beside the Task Duration
PROBE_WEIGHT = 0.3
FITTED_FIGURES = "aiv_time_us", "aiv_scalar_time_us", "aiv_mte2_time_us", "l2_hit_rate"
# Repeats of a short launch differ by about this much, so its relative error says less.
JITTER_US = 1.0
# The model has kinks where one limit takes over from another. Coarse slopes step over them.
STEPS = 0.2, -0.1, 0.03, -0.01
HELD = 0.8


def named(logarithms: Array) -> dict[str, Any]:
    return dict(zip(PLAUSIBLE, np.exp(logarithms).tolist()))


def residuals(logarithms: Array, samples: Sequence[Sample], probes: Sequence[Probe]) -> Array:
    constants, misses = named(logarithms), []
    sizes = Counter(sample.experiment for sample in samples)
    for sample in samples:
        profile, published = sample.predicted(constants), sample.published
        # An experiment's launches share their errors, so many of them say little more than few.
        weight = min(1.5, (6 / sizes[sample.experiment]) ** (1 / 3))
        weight = TUTORIAL_WEIGHT if sample.experiment == "tutorial" else weight
        ratio = (profile.task_duration_us + JITTER_US) / (published.time_us + JITTER_US)
        misses.append(weight * np.log(ratio))
        for key in filter(published.also.get, FITTED_FIGURES):
            misses.append(SECONDARY_WEIGHT * np.log(getattr(profile, key) / published.also[key]))
    chip = replace(builtin_chip(), **constants)
    misses += [PROBE_WEIGHT * np.log(max(p.predicted_ns(chip), 1) / p.measured_ns) for p in probes]
    return np.concatenate([misses, PULL * (logarithms - MIDDLE)])


def fit(
    samples: Sequence[Sample], probes: Sequence[Probe], without: str | None = None
) -> dict[str, float]:
    kept = [sample for sample in samples if sample.experiment != without]
    misses, found = partial(residuals, samples=kept, probes=probes), MIDDLE
    for step in STEPS:
        slopes = approx_fprime(found, misses, step)  # they take most of the time, so are kept
        options = {"loss": "soft_l1", "f_scale": 0.1, "ftol": 1e-3, "max_nfev": 10}
        found = least_squares(misses, found, partial(_copy, slopes), (LOW, HIGH), **options).x
    return {name: float(f"{value:.3g}") for name, value in named(found).items()}


def _copy(slopes: Array, _: Array) -> Array:
    return slopes.copy()


def spreads(
    samples: Sequence[Sample], folds: Mapping[str, Mapping[str, float]]
) -> dict[str, float]:
    """For each cause, the left-out error that four in five stay within.

    A launch counts by its share of that cause, and each experiment counts once.
    """
    sizes, errors, weights = Counter(sample.experiment for sample in samples), [], []
    for sample in samples:
        profile = sample.predicted(folds[sample.experiment])
        time, facts = profile.task_duration_us, profile.analysis
        shares = shares_of(facts.causes, time, facts.chip)
        errors.append(abs(np.log(time / sample.published.time_us)) / widening(len(facts.caveats)))
        weights.append([shares[cause] / sizes[sample.experiment] for cause in CAUSES])
    return {
        f"{cause}_error": round(
            float(np.quantile(errors, HELD, weights=own, method="inverted_cdf")), 3
        )
        for cause, own in zip(CAUSES, np.array(weights).T)
    }


def rewritten(text: str, constants: Mapping[str, float]) -> str:
    for name, value in constants.items():
        text = re.sub(rf"^{name} = \S+", f"{name} = {value:g}", text, flags=re.M)
    return text


def as_toml(folds: Mapping[str, Mapping[str, float]]) -> str:
    keys = json.dumps(list(next(iter(folds.values()))))
    rows = (f"{name} = {json.dumps(list(own.values()))}" for name, own in folds.items())
    head = "# Written by scripts/calibrate.py: the chip's keys when an experiment is left out."
    return "\n".join([head, f"keys = {keys}", "", "[without]", *rows, ""])


def report(samples: Sequence[Sample], probes: Sequence[Probe], best: Mapping[str, float]) -> None:
    """A source determines a constant if one of its figures moves by 2 % when that rises by half."""

    def figures(constants: Mapping[str, Any]) -> Array:
        chip, profiles = replace(builtin_chip(), **constants), []
        for sample in samples:
            profile, keys = sample.predicted(constants), FITTED_FIGURES
            also = (getattr(profile, key) if sample.published.also.get(key) else 1 for key in keys)
            profiles.append([profile.task_duration_us, *also])
        return np.array(profiles + [[each.predicted_ns(chip), 1, 1, 1, 1] for each in probes])

    sources = np.array([each.experiment for each in samples] + ["microbenchmarks"] * len(probes))
    usual = figures(best)
    for constant, value in best.items():
        moved = abs(figures({**best, constant: value * 1.5}) / usual - 1).max(axis=1) > 0.02
        users = set(sources[moved].tolist())
        verdict = f"{users.pop()} alone" if len(users) == 1 else f"{len(users)} sources"
        click.echo(f"{constant:26}{value:8.3g}  {verdict}")


@click.command(context_settings={"help_option_names": ["-h", "--help"]}, help=__doc__)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=CHIP_FILE)
def main(output: Path) -> None:
    samples = [each for experiment in EXPERIMENTS for each in experiment.samples(experiment.run())]
    names, micro = [experiment.name for experiment in EXPERIMENTS], probes()
    with ProcessPoolExecutor() as pool:
        best, *others = pool.map(partial(fit, samples, micro), [None, *names])
    folds = dict(zip(names, others))
    report(samples, micro, best)
    whole = {
        name: own | spreads([each for each in samples if each.experiment != name], folds)
        for name, own in folds.items()
    }
    text = rewritten(CHIP_FILE.read_text("utf-8"), best | spreads(samples, folds))
    write_all({output: text.encode(), output.with_name(FOLDS_FILE.name): as_toml(whole).encode()})
    click.echo(f"\nWrote {output}, and {FOLDS_FILE.name} beside it")


if __name__ == "__main__":
    main()
