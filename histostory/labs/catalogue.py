"""Every lab and every experiment that the model is fitted to."""

from histostory.harness.target import check
from histostory.histogram.generate import tutorial_data
from histostory.histogram.problem import HistogramProblem
from histostory.histogram.target import load_case, tutorial
from histostory.labs import (
    alignment,
    atomics,
    buffering,
    clusters,
    copies,
    determinism,
    divergence,
    hash_tables,
    hybrids,
    launch,
    loops,
    occupancy,
    simd,
    spills,
    streams,
    transpose,
    vectors,
)
from histostory.labs.experiment import Bench, Experiment, Setup
from histostory.timing.profile import Profile

# A module may have a lesson, experiments or both.
_WITH_BOTH = alignment, atomics, determinism, divergence, transpose, launch
_WITH_LESSONS = *_WITH_BOTH, buffering, simd, occupancy, clusters
_WITH_EXPERIMENTS = *_WITH_BOTH, streams, hash_tables, spills, loops, copies, vectors, hybrids
LABS = {module.__name__.rpartition(".")[2]: module for module in _WITH_LESSONS}


def _tutorial(setup: Setup, bench: Bench) -> Profile:
    target = load_case(setup["case"]).with_launch_shape(setup["grid"], None, None)
    row, _ = check(target, HistogramProblem(tutorial_data()), bench())
    if row.error:
        raise row.error
    assert row.profile
    return row.profile


EXPERIMENTS: tuple[Experiment, ...] = (
    Experiment("tutorial", tutorial(), _tutorial),
    *(experiment for module in _WITH_EXPERIMENTS for experiment in module.EXPERIMENTS),
)
