"""What the commands that run a fixed experiment share."""

import argparse
from pathlib import Path

from scnn.cli import devices
from scnn.errors import TrainingError
from scnn.experiments.experiment import Experiment, Report, run_experiment


def print_report(report: Report, directory: Path) -> None:
    markdown_tables = [text for name, text in report.tables.items() if name.endswith(".md")]
    print("", *markdown_tables, f"Tables and figures: {directory}", sep="\n")


def report_unused_gpu(arguments: argparse.Namespace) -> None:
    """Print why the GPU is not used, if the command trains on this machine."""
    if not (arguments.report_only or arguments.scheduler):
        devices.report_unused_gpu()


def check_failure_count(failure_count: int) -> None:
    if failure_count:
        raise TrainingError(f"{failure_count} of the runs failed. Repeat the command to retry them.")


def run_and_print(experiment: Experiment, arguments: argparse.Namespace) -> int:
    """Run `experiment` with the command's options, print its report, and return the exit status."""
    directory = arguments.output_directory / "quick" if arguments.quick else arguments.output_directory
    report_unused_gpu(arguments)
    report, omitted_count, failure_count = run_experiment(
        experiment,
        directory,
        data_dir=arguments.data_dir,
        workers=arguments.workers,
        scheduler=arguments.scheduler,
        report_only=arguments.report_only,
    )
    print_report(report, directory)
    print(f"Records: {len(report.configs)} tabulated, {omitted_count} left out because they have other settings.")
    check_failure_count(failure_count)
    return 0
