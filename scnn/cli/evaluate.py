"""`scnn evaluate`: print a finished run's test metric, and plot its errors."""

import argparse
import re
import unicodedata
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

from scnn.cli.notes import print_notes
from scnn.data.segmentation.summary import get_position_name
from scnn.errors import ConfigError, OutputError
from scnn.inference import Run, load_run
from scnn.inference.map_plots import plot_label_maps
from scnn.inference.plots import plot_confusion_matrix, plot_regression_errors
from scnn.inference.reports import ClassificationReport, RegressionReport, Report
from scnn.inference.segmentation import SegmentationReport
from scnn.training.plots import save_figure
from scnn.training.records import format_metric
from scnn.training.segmentation.scores import format_scores
from scnn.utils.text import escape_unprintable

_PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_MAX_MATRIX_CLASSES = 30
"""The confusion matrix of more classes is plotted, but not printed."""


def _get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` takes. East Asian wide characters take two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _print_table(rows: list[list[str]]) -> None:
    """Print the first column aligned left, and the others aligned right."""
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        paddings = [" " * (width - _get_display_width(cell)) for cell, width in zip(row, widths, strict=True)]
        print(row[0] + paddings[0], *map(str.__add__, paddings[1:], row[1:]), sep="  ")


def _print_class_errors(counts: sparse.csr_array, class_names: list[str], unit: str) -> None:
    if len(class_names) <= _MAX_MATRIX_CLASSES:
        print("\nConfusion matrix: a row per true class, a column per predicted class")
        rows = [[name, *map(str, row)] for name, row in zip(class_names, counts.toarray(), strict=True)]
        _print_table([["", *class_names], *rows])

    totals = counts.sum(axis=1)
    error_counts = totals - counts.diagonal()
    mistakes = counts.copy()
    mistakes.data[np.equal(*mistakes.tocoo().coords)] = 0
    rows = [["Class", unit.capitalize(), "Error", "Most confused with"]]
    for name, total, error_count, other in zip(class_names, totals, error_counts, mistakes.argmax(axis=1), strict=True):
        error = f"{error_count / total:.2%}" if total else "-"
        rows.append([name, str(total), error, class_names[other] if error_count else "-"])
    print()
    _print_table(rows)


def _report_classification(report: ClassificationReport, title: str) -> Figure:
    print(f"{title} ({len(report.data.indices):,} examples: {escape_unprintable(report.data.description)})")
    class_names = [escape_unprintable(name) for name in report.class_names]
    _print_class_errors(report.confusion_matrix, class_names, "examples")
    return plot_confusion_matrix(report.confusion_matrix, class_names, title)


def _report_segmentation(report: SegmentationReport, title: str, unit: str) -> Figure:
    print(f"{title} ({report.confusion_matrix.sum():,} {unit}: {escape_unprintable(report.data.description)})")
    print(scores := format_scores(report.scores))
    _print_class_errors(sparse.csr_array(report.confusion_matrix), list(report.class_names), unit)
    return plot_label_maps(report, f"{title}. {scores}")


def _report_regression(report: RegressionReport, title: str) -> Figure:
    print(f"{title} ({report.value_count:,} values: {escape_unprintable(report.data.description)})")
    if report.baseline:
        print(
            f"Linear baseline NMSE {report.baseline_nmse:.2f} dB "
            f"(a least-squares filter with {report.baseline.tap_count} taps)"
        )
    return plot_regression_errors(report.outputs, report.targets, title)


def _print_phase_rotations(run: Run, report: Report) -> None:
    targets = run.spec.targets
    subject = "inputs and targets" if targets and targets.complex else "inputs"
    rows = [["Rotation", "NMSE", "Change of the outputs"] if targets else ["Rotation", "Error", "Predictions changed"]]
    for degrees, *values in run.evaluate_phase_rotations(report):
        rows.append([f"{degrees} degrees", *(f"{value:.2f}{' dB' if targets else '%'}" for value in values)])
    print(f"\nWith the global phase of the {subject} rotated:")
    _print_table(rows)


def _get_default_plot_name(data_path: Path | None) -> str:
    if data_path is None:
        return "evaluation.png"
    return "evaluation-" + re.sub(r"[^\w-]+", "_", data_path.resolve().name)[:64] + ".png"


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.plot and arguments.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise ConfigError(f"Expected --plot to end in one of {', '.join(_PLOT_SUFFIXES)}. Received: {arguments.plot}")
    run = load_run(arguments.run, compile=False)
    report = run.create_report(arguments.path, data_dir=arguments.data_dir)
    print_notes(report.data.notes)
    title = f"{'Test' if report.data.is_held_out else 'Training'} {format_metric(*report.metric)}"
    if isinstance(report, ClassificationReport):
        figure = _report_classification(report, title)
    elif isinstance(report, SegmentationReport):
        figure = _report_segmentation(report, title, get_position_name(run.spec))
    else:
        figure = _report_regression(report, title)
    if run.spec.is_complex:
        _print_phase_rotations(run, report)

    assert run.directory is not None
    plot_path = arguments.plot or run.directory / _get_default_plot_name(arguments.path)
    try:
        save_figure(figure, plot_path)
    except OutputError as error:
        if arguments.plot:
            raise
        print_notes([f"{error} Pass --plot to write the plot elsewhere."])
    else:
        print(f"\nPlot: {plot_path}")
    return 0
