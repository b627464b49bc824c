"""`lab` and `accuracy`: the commands that repeat published launches."""

from statistics import fmean

import click

from histostory.cli.session import Session, publish, warn
from histostory.errors import suggestion
from histostory.labs.catalogue import EXPERIMENTS, LABS
from histostory.labs.experiment import Bench, Lesson
from histostory.report import plots
from histostory.report.document import Bar, Cell, Document, Line, Table, micros, percent
from histostory.report.rows import Row
from histostory.report.tables import FITTED, PREDICTED
from histostory.runtime.device import Device


def _bench(session: Session) -> Bench:
    options = session.options

    def bench(cores: int | None = None, checks: bool = True, seed: int = 0) -> Device:
        checks &= not options.no_checks
        return Device(chip=options.chip, cores=options.cores or cores, seed=seed, checks=checks)

    return bench


def lab(session: Session, name: str | None) -> bool:
    topics = {key: str(module.__doc__) for key, module in LABS.items()}
    if name is None:
        listing = Table(["<Lab", "<Topic"], list(topics.items()))
        records = [{"name": key, "topic": topic} for key, topic in topics.items()]
        publish(session.options.format, [listing, Line("Run one: histostory lab NAME")], records)
        return True
    if name not in LABS:
        hint = suggestion(name, LABS) or f"; the labs are {', '.join(LABS)}"
        raise click.UsageError(f"there is no lab {name!r}{hint}")
    with session.working(name):
        lesson: Lesson = LABS[name].lesson(_bench(session))
    note = FITTED if any(row.measured_us for row in lesson.rows) else PREDICTED
    document = [Line(topics[name], "bold"), *lesson.evidence, Line(note), Line("Lesson", "bold")]
    return session.finish([*document, Line(lesson.moral)], lesson.rows)


def accuracy(session: Session) -> bool:
    if session.options.chip:
        warn("Note: the predictions are for your chip file; the measurements are of a real 950.")
    rows: list[Row] = []
    document: Document = []
    means: list[list[Cell]] = []
    for number, experiment in enumerate(EXPERIMENTS, 1):
        with session.working(f"{number}/{len(EXPERIMENTS)} {experiment.name}"):
            own = experiment.run(_bench(session))
        source = experiment.publication.source
        rows += [row.adding(error_percent=100 * (row.miss or 0), source=source) for row in own]
        document += [
            Line(f"{experiment.name}, {experiment.publication.cores} cores", "bold"),
            _launches(own),
        ]
        means.append(_mean(experiment.name, own))
    document += [
        Table(["<Experiment", "Launches", "Mean absolute error", ""], [*means, _mean("all", rows)]),
        Line(FITTED),
        Line("Random inputs are regenerated, and aligned_types copies 2 MiB, scaled to 512 MiB."),
    ]
    passed = session.finish(document, rows)
    if session.options.plot:
        plots.accuracy(rows, session.options.plot)
    return passed


def _launches(rows: list[Row]) -> Table:
    lines: list[list[Cell]] = [
        [
            row.name.ljust(30),
            micros(row.time_us),
            micros(row.measured_us),
            percent(row.miss, 1, signed=True).rjust(6),
            _bar(abs(row.miss or 0)),
        ]
        for row in rows
    ]
    return Table(["<Launch", "Predicted µs", "Measured µs", "Error", ""], lines)


def _mean(name: str, rows: list[Row]) -> list[Cell]:
    mean = fmean(abs(row.miss or 0) for row in rows)
    return [name, str(len(rows)), percent(mean, 1), _bar(mean)]


def _bar(error: float) -> Bar:
    return Bar(error / 0.25, 10)
