"""`accuracy`: repeats the published launches, and says how far off the model is."""

from collections import defaultdict
from importlib.util import find_spec
from statistics import fmean

import click

from histostory.cli.lessons import make_bench
from histostory.cli.session import Session, warn
from histostory.labs import occupancy
from histostory.labs.accuracy import MIN_RANKED_RATIO, Sample, Score, folds, score
from histostory.labs.catalogue import EXPERIMENTS
from histostory.labs.probes import probes
from histostory.report import plots
from histostory.report.document import Cell, Document, Line, Table, format_range, micros, percent
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.timing.profile import Profile

_WARNING = (
    "A left-out error flatters, since the model's form was chosen with all of these in view. In "
    "the last blind test, on 24 experiments with threads in C++, the model missed by 38 %. It has "
    "been mended and refitted since, and its copies and vector code have had no blind test."
)


def accuracy(session: Session, everything: bool) -> bool:
    if not session.device.chip.architecture.is_fitted:
        if session.options.plot:
            raise click.UsageError("--plot draws left-out errors, and the H100 has none")
        bench = make_bench(session, occupancy.CHIP)
        return session.finish(*_h100_streams(session, bench()))
    if session.options.chip:
        warn("Note: the fitted figures are for your chip file; the measurements are of a real 950.")
    wanted = [each for each in EXPERIMENTS if everything or not each.is_slow]
    has_clang = find_spec("ziglang") is not None
    chosen = [each for each in wanted if has_clang or not each.is_cpp]
    rows: list[Row] = []
    samples: list[Sample] = []
    left_out: list[Profile] = []
    details: Document = []
    for number, experiment in enumerate(chosen, 1):
        with session.progress(f"{number}/{len(chosen)} {experiment.name}"):
            results = experiment.run(make_bench(session))
        new_samples = list(experiment.samples(results))
        # These are predicted with the constants of a fit that left this experiment out.
        unseen = [each.predicted(folds()[experiment.name]) for each in new_samples]
        samples += new_samples
        left_out += unseen
        for row, profile in zip(results, unseen):
            rows.append(_add_details(row, profile, experiment.publication.source))
        details += [Line(experiment.name, "bold"), _launch_table(results, unseen)]
    fitted = score(samples, (row.profile for row in rows if row.profile))
    document = [*_summary(score(samples, left_out), fitted), *details, *_microbenchmarks(session)]
    if lacking := len(wanted) - len(chosen):
        text = f"Not run: {lacking} experiments in Ascend C, which need the `cpp` extra."
        document.insert(1, Line(text))
    if slow := [each.name for each in EXPERIMENTS if each not in wanted]:
        document.insert(1, Line(f"Not run, as it takes long: {', '.join(slow)}. Add --all."))
    document.append(
        Line("Random inputs are regenerated, and long launches are scaled from short ones.")
    )
    device = Device(chip=occupancy.CHIP, checks=session.device.checks)
    h100_document, h100_rows = _h100_streams(session, device)
    passed = session.finish(document + h100_document, rows + h100_rows)
    if session.options.plot:
        plots.accuracy(rows, session.options.plot)
    return passed


def _h100_streams(session: Session, device: Device) -> tuple[Document, list[Row]]:
    with session.progress("gpu_stream"):
        rows = occupancy.streams(device)
    document: Document = [Line("H100: streams, apart from the figures for Ascend", "bold")]
    document.append(occupancy.bandwidths(rows))
    # `relative_error` is the error in time, and this table is of bandwidths.
    errors = [
        abs(1 / (1 + row.relative_error) - 1) for row in rows if row.relative_error is not None
    ]
    if errors:
        text = f"Mean error: {fmean(errors):.1%}. Three constants were set to this very table."
        document.append(Line(text))
    return document, [
        row.with_extras(
            chip="h100",
            error_percent=None if row.relative_error is None else 100 * row.relative_error,
        )
        for row in rows
    ]


def _add_details(row: Row, unseen: Profile, source: str) -> Row:
    return row.with_extras(
        chip="ascend950",
        error_percent=100 * (row.relative_error or 0),
        source=source,
        left_out_us=unseen.task_duration_us,
        left_out_low_us=unseen.task_duration_low_us,
        left_out_high_us=unseen.task_duration_high_us,
    )


def _summary(unseen: Score, fitted: Score) -> Document:
    def both(figure: str, digits: int = 1) -> list[Cell]:
        return [percent(getattr(each, figure), digits) for each in (unseen, fitted)]

    def right(pairs: list[bool]) -> str:
        return f"{sum(pairs)} of {len(pairs)}"

    headline = f"Mean error on an experiment that the fit has not seen: {unseen.by_experiment:.1%}"
    rows: list[list[Cell]] = [
        ["Mean error, each experiment counting once", *both("by_experiment")],
        ["Mean error, each launch counting once", *both("by_launch")],
        [
            f"Faster variant picked, {MIN_RANKED_RATIO - 1:.0%} apart",
            right(unseen.ranked),
            right(fitted.ranked),
        ],
        ["The same, unless called too close", right(unseen.trusted), right(fitted.trusted)],
        ["The range holds the chip's time", *both("held", 0)],
        ["Its high / low, for the median launch", f"{unseen.width:.2f}", f"{fitted.width:.2f}"],
    ]
    experiments: list[list[Cell]] = [
        [name, str(len(errors)), percent(fmean(errors), 1), percent(fmean(fitted.errors[name]), 1)]
        for name, errors in unseen.errors.items()
    ]
    return [
        Line(headline, "bold"),
        Table(["<Ascend 950", "Left out", "Fitted"], rows),
        Line(_WARNING),
        Table(["<Experiment", "Launches", "Left out", "Fitted"], experiments),
    ]


def _launch_table(rows: list[Row], unseen: list[Profile]) -> Table:
    lines: list[list[Cell]] = [
        [
            row.name,
            micros(row.measured_us),
            micros(row.time_us),
            format_range(row.profile),
            percent(row.relative_error, 1, signed=True),
            percent(other.task_duration_us / (row.measured_us or 1) - 1, 1, signed=True),
        ]
        for row, other in zip(rows, unseen)
    ]
    headers = ["<Launch", "Measured\nµs", "Predicted\nµs", "Range\nµs", "Error", "Left\nout"]
    return Table(headers, lines)


def _microbenchmarks(session: Session) -> Document:
    errors: dict[str, list[float]] = defaultdict(list)
    with session.progress("microbenchmarks"):
        for probe in probes():
            predicted_ns = probe.predicted_ns(session.device.chip)
            errors[probe.group].append(predicted_ns / probe.measured_ns - 1)
    rows: list[list[Cell]] = []
    for name, group in errors.items():
        mean = percent(fmean(map(abs, group)), 1)
        worst = percent(max(group, key=abs), signed=True)
        rows.append([name, str(len(group)), mean, worst])
    return [
        Line("Inside one core, which every fit has seen", "bold"),
        Table(["<Microbenchmark", "Figures", "Mean error", "Worst"], rows),
    ]
