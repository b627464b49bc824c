"""`lab`: lessons that repeat published launches."""

from pathlib import Path

import click

from histostory.chips.chip import load_chip
from histostory.cli.session import Session, publish
from histostory.errors import suggestion
from histostory.labs.catalogue import LABS
from histostory.labs.experiment import Bench, Lesson
from histostory.report import plots
from histostory.report.document import Line, Table
from histostory.report.tables import FITTED, PREDICTED
from histostory.runtime.device import Device


def bench_of(session: Session, usual: str | Path | None = None) -> Bench:
    """`usual` is the chip that the launches are for, unless a chip file changes it."""
    options = session.options
    wanted = load_chip(usual)
    if options.chip and session.device.chip.base != wanted.base:
        chips = (each.architecture.name for each in (wanted, session.device.chip))
        raise click.UsageError("these launches are for the {}, and --chip is an {}".format(*chips))
    chip = options.chip if options.chip and options.chip.is_file() else usual

    def bench(cores: int | None = None, checks: bool = True, seed: int = 0) -> Device:
        checks &= not options.no_checks
        return Device(chip=chip, cores=options.cores or cores, seed=seed, checks=checks)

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
        lesson: Lesson = LABS[name].lesson(bench_of(session, getattr(LABS[name], "CHIP", None)))
    note = FITTED if any(row.measured_us for row in lesson.rows) else PREDICTED
    document = [Line(topics[name], "bold"), *lesson.evidence, Line(note), Line("Lesson", "bold")]
    passed = session.finish([*document, Line(lesson.moral)], lesson.rows)
    if path := session.options.plot:
        if lesson.draw:
            lesson.draw(path)
        else:
            plots.comparison(lesson.rows, f"The {name} lab", path)
    return passed
