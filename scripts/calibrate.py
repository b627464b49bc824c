"""Refits the chip file to the published measurements, and reports how well the fit generalises.

    python scripts/calibrate.py [--output FILE.toml]

Every launch runs once. Counts hold no costs, so each trial only repeats the prediction.
"""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy.optimize import approx_fprime, least_squares

from histostory.chips.chip import CHIP_FILE, PLAUSIBLE, Chip, builtin_chip
from histostory.files import write_all
from histostory.histogram.published import Measurement
from histostory.ir.types import Array
from histostory.labs import transpose
from histostory.labs.catalogue import EXPERIMENTS
from histostory.labs.transpose import BankProbe
from histostory.runtime.device import Device
from histostory.timing.profile import Profile, Work

LOW, HIGH = np.log(np.array(list(PLAUSIBLE.values())).T)
# Every fit starts from the middle of each plausible range, so a left-out experiment leaves no trace
# through the starting values. The range is also a prior, four standard deviations wide, weighed
# against measurements that repeat within about 7 %.
MIDDLE, PULL = (LOW + HIGH) / 2, 0.07 / ((HIGH - LOW) / 4)
TUTORIAL_WEIGHT = 3.0  # its table is the product's first promise
SECONDARY_WEIGHT = 0.5  # of block times, pipe times and hit rates, beside the Task Duration
PROBE_WEIGHT = 0.25  # the five bank-conflict probes repeat just two observations
# Repeats of a short launch differ by about this much, so its relative error says less.
JITTER_US = 1.0
# The model has kinks where one limit takes over from another. Coarse slopes step over them.
STEPS = 0.1, -0.02, 0.002


def chip_with(constants: Mapping[str, Any]) -> Chip:
    return replace(builtin_chip(), **constants)


@dataclass(frozen=True)
class Sample:
    experiment: str
    published: Measurement
    work: Work
    cores: int

    def predicted(self, constants: Mapping[str, float]) -> Profile:
        return self.work.predict(chip_with({**constants, "cores": self.cores}))

    def error(self, constants: Mapping[str, float]) -> float:
        return abs(self.predicted(constants).task_duration_us / self.published.time_us - 1)


def record() -> list[Sample]:
    samples = []
    for experiment in EXPERIMENTS:
        publication = experiment.publication
        for published, row in zip(publication.launches, experiment.run()):
            assert row.profile
            work = row.profile.analysis.work
            samples.append(Sample(experiment.name, published, work, publication.cores))
    return samples


def named(logarithms: Array) -> dict[str, float]:
    return dict(zip(PLAUSIBLE, np.exp(logarithms).tolist()))


def residuals(logarithms: Array, samples: Sequence[Sample], probes: Sequence[BankProbe]) -> Array:
    constants, misses = named(logarithms), []
    for sample in samples:
        profile, published = sample.predicted(constants), sample.published
        weight = TUTORIAL_WEIGHT if sample.experiment == "tutorial" else 1.0
        figures = [("task_duration_us", published.time_us, weight)]
        figures += [(key, value, SECONDARY_WEIGHT) for key, value in published.also.items()]
        for key, measured, weight in figures:
            slack = JITTER_US * (key == "task_duration_us")
            misses.append(weight * np.log((getattr(profile, key) + slack) / (measured + slack)))
    chip = chip_with(constants)
    misses += [PROBE_WEIGHT * np.log(p.cycles(chip) / p.measured_cycles) for p in probes]
    return np.concatenate([misses, PULL * (logarithms - MIDDLE)])


def fit(samples: Sequence[Sample], without: str | None = None) -> dict[str, float]:
    kept = [sample for sample in samples if sample.experiment != without]
    probes = [] if without == transpose.EXPERIMENTS[0].name else [*transpose.bank_probes(Device())]
    misses, found = partial(residuals, samples=kept, probes=probes), MIDDLE
    for step in STEPS:
        slopes = partial(approx_fprime, f=misses, epsilon=step)
        found = least_squares(
            misses, found, slopes, (LOW, HIGH), loss="soft_l1", f_scale=0.1, ftol=1e-4
        ).x
    return {name: float(f"{value:.3g}") for name, value in named(found).items()}


def rewritten(text: str, constants: Mapping[str, float]) -> str:
    for name, value in constants.items():
        text = re.sub(rf"^{name} = \S+", f"{name} = {value:g}", text, flags=re.M)
    return text


def report(
    samples: Sequence[Sample], best: dict[str, float], folds: dict[str, dict[str, float]]
) -> None:
    click.echo(f"{'Experiment':28}{'Launches':>9}{'Fitted':>9}{'Left out':>10}")
    for name in *folds, "all":
        own = [sample for sample in samples if name in (sample.experiment, "all")]
        fitted = np.mean([sample.error(best) for sample in own])
        left_out = np.mean([sample.error(folds[sample.experiment]) for sample in own])
        click.echo(f"{name:28}{len(own):9}{fitted:9.1%}{left_out:10.1%}")
    click.echo(f"\n{'Constant':24}{'Value':>7}  Determined by")
    for constant, value in best.items():
        # An experiment determines a constant if its times move by 2 % when that rises by half.
        nudged = {**best, constant: value * 1.5}
        users = {s.experiment for s in samples if _moves(s, best, nudged) > 0.02}
        verdict = f"{len(users)} experiments" if users else "none: it is hardly constrained"
        verdict = f"{users.pop()} alone" if len(users) == 1 else verdict
        click.echo(f"{constant:24}{value:7.3g}  {verdict}")


def _moves(sample: Sample, before: Mapping[str, float], after: Mapping[str, float]) -> float:
    a, b = sample.predicted(before), sample.predicted(after)
    keys = "task_duration_us", *sample.published.also
    return float(max(abs(getattr(b, key) / getattr(a, key) - 1) for key in keys))


@click.command(context_settings={"help_option_names": ["-h", "--help"]}, help=__doc__)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=CHIP_FILE)
def main(output: Path) -> None:
    samples, names = record(), [experiment.name for experiment in EXPERIMENTS]
    with ProcessPoolExecutor() as pool:
        best, *folds = pool.map(partial(fit, samples), [None, *names])
    report(samples, best, dict(zip(names, folds)))
    write_all({output: rewritten(CHIP_FILE.read_text("utf-8"), best).encode()})
    click.echo(f"\nWrote {output}")


if __name__ == "__main__":
    main()
