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


def make_bench(session: Session, usual: str | Path | None = None) -> Bench:
    """Returns a function that makes a lab's devices.

    `usual` is the chip that the launches are for. A chip file may override its keys, but another
    kind of chip is refused.
    """
    options = session.options
    wanted = load_chip(usual)
    if options.chip and session.device.chip.base != wanted.base:
        needed = wanted.architecture.name
        given = session.device.chip.architecture.name
        raise click.UsageError(f"these launches are for the {needed}, and --chip is an {given}")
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
    with session.progress(name):
        bench = make_bench(session, getattr(LABS[name], "CHIP", None))
        lesson: Lesson = LABS[name].lesson(bench)
    note = FITTED if any(row.measured_us for row in lesson.rows) else PREDICTED
    document = [Line(topics[name], "bold"), *lesson.evidence, Line(note), Line("Lesson", "bold")]
    passed = session.finish([*document, Line(lesson.moral)], lesson.rows)
    if path := session.options.plot:
        if lesson.draw:
            lesson.draw(path)
        else:
            plots.comparison(lesson.rows, f"The {name} lab", path)
    return passed
