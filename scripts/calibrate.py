"""Refits the chip file to the published measurements, and again with each experiment left out.

    python scripts/calibrate.py [--output FILE.toml]

Every launch runs once. Counts hold no costs, so each trial only repeats the prediction.
`histostory accuracy --all` then reports the errors.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from scipy.optimize import least_squares

from histostory.chips.chip import CHIP_FILE, PLAUSIBLE, builtin_chip
from histostory.files import write_all
from histostory.histogram.published import Measurement
from histostory.ir.types import Array
from histostory.labs.accuracy import FOLDS_FILE, Sample, first_predictions
from histostory.labs.catalogue import EXPERIMENTS
from histostory.labs.probes import Microbenchmark, probes
from histostory.timing.profile import CAUSES, cause_shares, widening

LOW, HIGH = np.log(np.array(list(PLAUSIBLE.values())).T)
# The fit starts from the middle of each plausible range. The range is also a prior, four standard
# deviations wide, weighed against figures that a model like this one misses by about 14 %.
MIDDLE, PULL = (LOW + HIGH) / 2, 0.14 / ((HIGH - LOW) / 4)
# An experiment's launches share their errors, so it counts once, as does a group of
# microbenchmarks. But the tutorial and the lessons show users each launch, so there every one
# counts.
SHOWN = {
    "tutorial": 12.0,
    "aligned_types": 2.2,
    "atomic_add_perf": 2.2,
    "atomic_histogram": 2.2,
    "deterministic_reduce": 2.2,
    "warp_divergence": 2.2,
    "matrix_transpose_practice": 2.2,
    "grid_dim_config": 2.2,
}
# Of block times, pipe times and hit rates, beside the Task Duration. A copy's pipe is also busy
# while it waits for others, and Scalar's time is seldom what decides.
SECONDARY_WEIGHTS = {
    "aiv_time_us": 0.4,
    "aiv_vec_time_us": 0.6,
    "aiv_scalar_time_us": 0.3,
    "aiv_mte2_time_us": 0.3,
    "aiv_mte3_time_us": 0.3,
    "l2_hit_rate": 0.4,
}
# Repeats of a short launch differ by about this much, so its relative error says less.
JITTER_US = 1.0
# The model has kinks where one limit takes over from another. Coarse slopes step over them.
STEPS = 0.2, -0.1, 0.03, -0.01
HELD = 0.8
WIDEST = 0.32  # high / low is then 1.9. A wider range says too little, unless a caveat explains it.

Map = Callable[..., Iterable[Array]]  # the built-in `map`, or that of a pool of processes


class Term(NamedTuple):
    source: str
    weight: float


def named(logarithms: Array) -> dict[str, Any]:
    return dict(zip(PLAUSIBLE, np.exp(logarithms).tolist()))


class Evidence(NamedTuple):
    """All that the constants are fitted to."""

    samples: Sequence[Sample]
    probes: Sequence[Microbenchmark]

    def terms(self) -> list[Term]:
        """What each number of `misses` stands for."""
        sizes, found = Counter(sample.experiment for sample in self.samples), []
        for experiment, published, _, _ in self.samples:
            found += [Term(experiment, SHOWN.get(experiment, (3 / sizes[experiment]) ** 0.5))]
            found += [Term(experiment, SECONDARY_WEIGHTS[key]) for key in also(published)]
        groups = Counter(each.group for each in self.probes)
        return found + [Term("microbenchmarks", (3 / groups[e.group]) ** 0.5) for e in self.probes]

    def misses(self, logarithms: Array) -> Array:
        """The logarithm of predicted over measured, for every published figure."""
        constants, ratios = named(logarithms), []
        for sample in self.samples:
            profile, published = sample.predicted(constants), sample.published
            ratios.append((profile.task_duration_us + JITTER_US) / (published.time_us + JITTER_US))
            ratios += [
                getattr(profile, key) / published.other_figures[key] for key in also(published)
            ]
        chip = replace(builtin_chip(), **constants)
        ratios += [max(each.predicted_ns(chip), 1) / each.measured_ns for each in self.probes]
        return np.log(np.maximum(ratios, 1e-3))

    def slopes(self, logarithms: Array, step: float, mapped: Map = map) -> Array:
        """[figure, constant]. They take most of the time."""
        points = [logarithms, *(logarithms + step * np.eye(len(logarithms)))]
        here, *moved = mapped(self.misses, points)
        return np.asarray((np.array(moved) - here).T / step)


def also(published: Measurement) -> list[str]:
    return [key for key in SECONDARY_WEIGHTS if published.other_figures.get(key)]


def improved(evidence: Evidence, start: Array, slopes: Array, without: str | None = None) -> Array:
    """Some steps towards the least error, all along the same slopes."""
    weights = np.array([each.weight * (each.source != without) for each in evidence.terms()])
    jacobian = np.vstack([weights[:, None] * slopes, np.diag(PULL)])

    def residuals(logarithms: Array) -> Array:
        return np.append(weights * evidence.misses(logarithms), PULL * (logarithms - MIDDLE))

    options = {"loss": "soft_l1", "f_scale": 0.1, "ftol": 1e-3, "max_nfev": 8}
    found = least_squares(residuals, start, lambda _: jacobian.copy(), (LOW, HIGH), **options)
    return np.asarray(found.x)


def fit(evidence: Evidence, mapped: Map = map) -> Array:
    found: Array = MIDDLE
    for step in STEPS:
        found = improved(evidence, found, evidence.slopes(found, step, mapped))
    return found


def determining(evidence: Evidence, slopes: Array) -> dict[str, set[str]]:
    """A source determines a constant if one of its figures moves by 2 % when that rises by half."""
    sources = np.array([each.source for each in evidence.terms()])
    moves = abs(slopes) * np.log(1.5) > 0.02
    return {name: set(sources[own].tolist()) for name, own in zip(PLAUSIBLE, moves.T)}


def fit_without(evidence: Evidence, best: Array, slopes: Array, experiment: str) -> Array:
    """It starts from the whole fit, but for the constants that this experiment alone determines."""
    is_own = [sources <= {experiment} for sources in determining(evidence, slopes).values()]
    return improved(evidence, np.where(is_own, MIDDLE, best), slopes, experiment)


def rounded(logarithms: Array) -> dict[str, float]:
    return {name: float(f"{value:.3g}") for name, value in named(logarithms).items()}


def spreads(
    samples: Sequence[Sample], folds: Mapping[str, Mapping[str, float]]
) -> dict[str, float]:
    """For each cause, the error that four in five unseen launches stay within.

    That is the error of a launch's first prediction where there is a record of it, since a left-out
    error flatters. A launch counts by its share of that cause, and each experiment counts once.
    """
    sizes, errors, weights = Counter(sample.experiment for sample in samples), [], []
    first = {name: iter(times) for name, times in first_predictions().items()}
    for sample in samples:
        profile = sample.predicted(folds[sample.experiment])
        time, facts = profile.task_duration_us, profile.analysis
        shares = cause_shares(facts.causes, time, facts.chip)
        time = next(first[sample.experiment]) if sample.experiment in first else time
        errors.append(abs(np.log(time / sample.published.time_us)) / widening(len(facts.caveats)))
        weights.append([shares[cause] / sizes[sample.experiment] for cause in CAUSES])
    found = {}
    for cause, own in zip(CAUSES, np.array(weights).T):
        error = float(np.quantile(errors, HELD, weights=own, method="inverted_cdf"))
        found[f"{cause}_error"] = round(min(error, WIDEST), 3)
    return found


def rewritten(text: str, constants: Mapping[str, float]) -> str:
    for name, value in constants.items():
        text = re.sub(rf"^{name} = \S+", f"{name} = {value:g}", text, flags=re.M)
    return text


def as_toml(folds: Mapping[str, Mapping[str, float]]) -> str:
    keys = json.dumps(list(next(iter(folds.values()))))
    rows = (f"{name} = {json.dumps(list(own.values()))}" for name, own in folds.items())
    head = "# Written by scripts/calibrate.py: the chip's keys when an experiment is left out."
    return "\n".join([head, f"keys = {keys}", "", "[without]", *rows, ""])


def run(number: int) -> list[Sample]:
    return list(EXPERIMENTS[number].samples(EXPERIMENTS[number].run()))


@click.command(context_settings={"help_option_names": ["-h", "--help"]}, help=__doc__)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=CHIP_FILE)
def main(output: Path) -> None:
    with ProcessPoolExecutor() as pool:
        samples = [each for own in pool.map(run, range(len(EXPERIMENTS))) for each in own]
        evidence, names = Evidence(samples, probes()), [each.name for each in EXPERIMENTS]
        spread = partial(pool.map, chunksize=7)
        found = fit(evidence, spread)
        slopes = np.mean([evidence.slopes(found, step, spread) for step in (0.1, -0.1)], axis=0)
        others = pool.map(partial(fit_without, evidence, found, slopes), names)
        best, folds = rounded(found), dict(zip(names, map(rounded, others)))
    for name, sources in determining(evidence, slopes).items():
        verdict = f"{sources.pop()} alone" if len(sources) == 1 else f"{len(sources)} sources"
        click.echo(f"{name:26}{best[name]:8.3g}  {verdict}")
    whole = {
        name: own | spreads([each for each in samples if each.experiment != name], folds)
        for name, own in folds.items()
    }
    text = rewritten(CHIP_FILE.read_text("utf-8"), best | spreads(samples, folds))
    write_all({output: text.encode(), output.with_name(FOLDS_FILE.name): as_toml(whole).encode()})
    click.echo(f"\nWrote {output}, and {FOLDS_FILE.name} beside it")


if __name__ == "__main__":
    main()
